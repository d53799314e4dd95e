"""The assembly that `opt` works on. Only a compiled file brings in the decoder, and NumPy."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gemmsmith.asm.macros import LARGEST_FILE
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text

if TYPE_CHECKING:
    from gemmsmith.emu import Launch

_BUNDLE = "__CLANG_OFFLOAD_BUNDLE__"
_COMPILED = (b"\x7fELF", b"CCOB", b"!<arch>\n", _BUNDLE.encode())
_HOST_SUFFIXES = (".o", ".so", ".a", ".hipfb")


def assembly_from(
    path: Path,
    arch: str | None = None,
    name: str | None = None,
    launch: "str | PathLike[str] | Launch | None" = None,
    output: str | PathLike[str] | None = None,
) -> str:
    """A file's text, or the disassembly of its kernel `name`, or else of a whole code object.

    In a library, that is the one with the kernel of `launch`.
    """
    if not _is_compiled(path):
        if name is not None:
            raise GemmsmithError(
                f"--kernel takes one kernel out of a compiled file, and {path} is assembly. "
                "Choose code with --from-label and --to-label."
            )
        return _one_target(read_text(path, LARGEST_FILE), path, arch)
    if output is not None and Path(output).suffix.lower() in _HOST_SUFFIXES:
        raise GemmsmithError(
            f"opt cannot write {output}, since it does not pack code into a host's file again. "
            "Write assembly (.s), or a code object (.co) for hipModuleLoad."
        )
    from gemmsmith.artifacts.disassembly.listing import disassemble
    from gemmsmith.artifacts.load import load_kernel
    from gemmsmith.launch.files.file import kernel_in

    code = load_kernel(path, arch, name=name or kernel_in(launch))
    return disassemble(code, list(code.kernels.values()) if name is None else [code.kernel(name)])


def _is_compiled(path: Path) -> bool:
    if not path.is_file():
        return not path.exists() and "#" in path.name  # one of a library's bundles
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_BUNDLE)).startswith(_COMPILED)
    return False


def _one_target(text: str, path: Path, arch: str | None) -> str:
    if _BUNDLE not in text:
        return text
    from gemmsmith.artifacts.load import target_id
    from gemmsmith.emu.loading.bundle import unbundle_text

    return unbundle_text(text, str(path), target_id(arch))
