"""The code objects behind what a user names, for commands that hand them to HIP."""

from pathlib import Path

from gemmsmith.asm.llvm import assemble
from gemmsmith.files import read_bytes, read_text
from gemmsmith.runtime.library import INDEX
from gemmsmith.runtime.load import LARGEST_ASSEMBLY, LARGEST_CODE_OBJECT, load_kernel


def is_library(path: Path) -> bool:
    return (path / INDEX).is_file()


def code_object_at(path: Path, arch: str | None = None) -> bytes:
    """Of the file that `run` would run, without the line table that the emulator adds."""
    code = load_kernel(path, arch)
    source = Path(code.name)
    if (data := read_bytes(source, LARGEST_CODE_OBJECT)).startswith(b"\x7fELF"):
        return data
    return assemble(read_text(source, LARGEST_ASSEMBLY), code.arch, name=code.name)
