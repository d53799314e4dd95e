"""From what a user names as a kernel to loaded code: a folder, assembly, a code object, or what
hipcc packed those in."""

import mmap
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gemmsmith.artifacts.edits import (
    LARGEST_ASSEMBLY,
    LARGEST_CODE_OBJECT,
    assembled,
    file_that_runs,
)
from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.artifacts.record import KernelRecord, read_record
from gemmsmith.artifacts.seal import ASSEMBLY
from gemmsmith.asm import llvm
from gemmsmith.devices import target_of
from gemmsmith.emu import CodeObject, load_code_object
from gemmsmith.emu.loading.bundle import holds_bundles, unbundle, unbundle_text
from gemmsmith.emu.loading.elf import Data, Elf
from gemmsmith.emu.loading.names import source_name, symbol_for
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import locked, note_input, read_bytes, read_text

ASSEMBLY_SUFFIXES = (".s", ".asm", ".amdgcn")
_NUMBERED = re.compile(r"(.+)#([0-9]{1,9})")


def load_kernel(
    path: Path, arch: str | None = None, *, name: str | None = None, device: str | None = None
) -> CodeObject:
    """Load the code that holds the kernel `name`. Its own `name` is the file that will run.

    `arch` is an architecture or a device, for a file that names no target or several. Without
    it, the processor `device` chooses among several. Code from assembly knows its source lines.
    """
    first, *others = load_kernels(path, arch, name=name, device=device)
    if others:
        symbols = dict.fromkeys(each for code in (first, *others) for each in code.kernels)
        symbol = symbol_for(name, symbols, str(path))
        # A template is compiled once for each source that uses it, but a static kernel may differ.
        if any(code.code_of(symbol) != first.code_of(symbol) for code in others):
            files = ", ".join(code.name for code in (first, *others)[:8])
            raise GemmsmithError(
                f"{1 + len(others)} sources of {path} have a kernel {source_name(symbol)}, and "
                f"their code differs. Choose one by its number: {files}."
            )
    return first


def load_kernels(
    path: Path, arch: str | None = None, *, name: str | None = None, device: str | None = None
) -> list[CodeObject]:
    """As `load_kernel`, with a code object for each of a library's sources that has kernels."""
    processor = target_of(arch).processor if arch else None
    if path.is_dir():
        with locked(path, shared=True):
            return load_kernels(file_that_runs(path, processor), processor)
    if path.suffix.lower() in ASSEMBLY_SUFFIXES:
        source = read_text(path, LARGEST_ASSEMBLY)
        source = unbundle_text(source, str(path), target_id(arch) or device)
        return [load_assembly(source, processor, name=str(path))]
    numbered = None if path.exists() else _NUMBERED.fullmatch(str(path))
    file = Path(numbered[1]) if numbered else path
    with _content(file) as data:
        if holds_bundles(data):
            held = _unbundled(data, file, target_id(arch) or device, numbered and int(numbered[2]))
        elif numbered:
            raise GemmsmithError(f"{file} has no bundles to count. Leave out #{numbered[2]}.")
        else:
            return [load_code_object(_code_object(data, path), name=str(path), arch=processor)]
    symbols = {each: Elf(code, each).kernel_names() for each, code in held.items()}
    if not (known := dict.fromkeys(each for own in symbols.values() for each in own)):
        raise GemmsmithError(f"{path} holds no kernel. Give a file with a __global__ function.")
    wanted = known if name is None else [symbol_for(name, known, str(path))]
    return [
        load_code_object(code, name=each, arch=processor or device)
        for each, code in held.items()
        if any(symbol in wanted for symbol in symbols[each])
    ]


def load_assembly(source: str, arch: str | None = None, *, name: str = "kernel.s") -> CodeObject:
    """Assemble and load a kernel, so that findings name its lines."""
    data = assembled(source, arch, name, lines=True)
    return load_code_object(data, name=name, arch=arch, assembly=source)


def load_gemm(kernel: GemmKernel | Path) -> tuple[KernelRecord, CodeObject]:
    """A record and the code that goes with it, from its assembly if that is what runs."""
    if isinstance(kernel, GemmKernel):
        if kernel.runs == ASSEMBLY:
            return kernel.record, load_assembly(kernel.assembly)
        return kernel.record, load_code_object(kernel.code_object)
    with locked(kernel, shared=True):
        return read_record(kernel), load_kernel(kernel)


def target_id(arch: str | None) -> str | None:
    """A device or an architecture as bundles name it, with any features."""
    return arch and target_of(arch).processor + "".join(arch.partition(":")[1:])


@contextmanager
def _content(path: Path) -> Iterator[Data]:
    """Mapped where it can be, since a library may be gigabytes of which little is wanted."""
    with ExitStack() as stack:
        mapped = None
        if path.is_file():
            with suppress(OSError, ValueError), path.open("rb") as file:
                mapped = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if mapped and holds_bundles(mapped):
            note_input(path)
            yield mapped
        else:
            yield read_bytes(path, LARGEST_CODE_OBJECT)


def _unbundled(data: Data, file: Path, target: str | None, number: int | None) -> dict[str, bytes]:
    """By a name that this module takes as a path."""
    packed = unbundle(data, str(file), target)
    if number is None and len(packed) == 1:
        return {str(file): packed[0].data}
    chosen = [each for each in packed if number in (None, each.bundle)]
    if not chosen:
        raise GemmsmithError(
            f"{file} has no bundle {number} for this target. They go from #{packed[0].bundle} to "
            f"#{packed[-1].bundle}."
        )
    return {f"{file}#{each.bundle}": each.data for each in chosen}


def _code_object(data: Data, path: Path) -> bytes:
    if data[:8] == b"!<arch>\n":
        raise GemmsmithError(f"{path} is an archive. Take its objects out with: ar x {path}")
    if path.suffix.lower() not in llvm.CODE_OBJECT_SUFFIXES and data[:4] != b"\x7fELF":
        raise GemmsmithError(
            f"{path} is not a kernel. Give a kernel folder, assembly (.s), a code object "
            "(.co, .hsaco), or an object or library from hipcc. Compile source code first, with -g."
        )
    return bytes(data)
