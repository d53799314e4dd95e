"""From what a user names as a kernel (a folder, assembly or a code object) to loaded code."""

import re
from pathlib import Path

from gemmsmith.asm import llvm
from gemmsmith.emu import CodeObject, load_code_object
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_bytes, read_text
from gemmsmith.isa.targets import find_target

LARGEST_CODE_OBJECT = 512 << 20
LARGEST_ASSEMBLY = 128 << 20

_ASSEMBLY_SUFFIXES = (".s", ".asm", ".amdgcn")
_METADATA_TARGET = re.compile(r"^\s*amdhsa\.target:.*?-(gfx\w+)", re.MULTILINE)
_ELF_HEADER_BYTES = 64


def load_kernel(path: Path, arch: str | None = None) -> CodeObject:
    """Load a kernel folder, assembly or a code object. Its `name` is the file that will run.

    `arch` is an architecture or a device, for a file that names no target. Code from assembly
    knows its source lines.
    """
    arch = find_target(arch).name if arch else None
    if path.is_dir():
        return _load_folder(path, arch)
    if path.suffix.lower() in _ASSEMBLY_SUFFIXES:
        return load_assembly(read_text(path, LARGEST_ASSEMBLY), arch, name=str(path))
    data = read_bytes(path, LARGEST_CODE_OBJECT)
    if path.suffix.lower() not in llvm.CODE_OBJECT_SUFFIXES and not data.startswith(b"\x7fELF"):
        raise GemmsmithError(
            f"{path} is not a kernel. Give a kernel folder, assembly (.s) or a code object "
            "(.co, .hsaco). Compile source code first, with -S -g."
        )
    return load_code_object(data, name=str(path), arch=arch)


def load_assembly(source: str, arch: str | None = None, *, name: str = "kernel.s") -> CodeObject:
    """Assemble and load a kernel, so that findings name its lines."""
    in_metadata = _METADATA_TARGET.search(source)
    target = arch or llvm.declared_target(source) or (in_metadata and in_metadata[1])
    if not target:
        raise GemmsmithError(f"{name} has no .amdgcn_target line. Give its target with --arch.")
    data = llvm.assemble(source, target.split(":")[0], name=name, lines=True)
    return load_code_object(data, name=name, assembly=source)


def _load_folder(folder: Path, arch: str | None) -> CodeObject:
    """The assembly, for its line numbers, unless the code object differs and is the newer."""
    paths = [path for path in (folder / "kernel.s", folder / "kernel.co") if path.is_file()]
    if not paths:
        raise GemmsmithError(
            f"{folder} holds neither kernel.s nor kernel.co. "
            "Give a folder that `gemmsmith gemm` wrote, or the kernel's own file."
        )
    loaded = [load_kernel(path, arch) for path in paths]
    if loaded[0].image[_ELF_HEADER_BYTES:] == loaded[-1].image[_ELF_HEADER_BYTES:]:
        return loaded[0]
    return max(loaded, key=lambda code: Path(code.name).stat().st_mtime_ns)
