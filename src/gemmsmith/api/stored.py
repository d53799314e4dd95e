"""The code objects behind what a user names, for commands that hand them to HIP."""

from pathlib import Path

from gemmsmith.artifacts.edits import assembled
from gemmsmith.artifacts.library import INDEX
from gemmsmith.artifacts.load import load_kernel
from gemmsmith.files import locked


def is_library(path: Path) -> bool:
    return (path / INDEX).is_file()


def code_object_at(
    path: Path, arch: str | None = None, *, name: str | None = None, device: str | None = None
) -> bytes:
    """Of the file that `run` would run, without the line table that the emulator adds."""
    with locked(path, shared=True):
        code = load_kernel(path, arch, name=name, device=device)
    return code.data if code.assembly is None else assembled(code.assembly, code.arch, code.name)
