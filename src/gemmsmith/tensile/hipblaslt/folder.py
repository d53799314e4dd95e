"""An export's folder, which is replaced whole or not at all."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text

INDEX = "export.json"
_FORMAT = {"format": "gemmsmith-export", "version": 1}
_LARGEST_INDEX = 16 << 20


def require_replaceable(folder: Path, *inputs: Path) -> None:
    """It may be missing, empty, or an earlier export to which nothing was added."""
    for given in inputs:
        a, b = folder.resolve(), given.resolve()
        if a.is_relative_to(b) or b.is_relative_to(a):
            raise GemmsmithError(
                f"{folder} overlaps {given}, which is never changed. Give -o another folder."
            )
    if folder.exists() and not folder.is_dir():
        raise GemmsmithError(f"cannot write {folder}: it is a file. Choose another name.")
    listed: set[str] = set()
    with suppress(GemmsmithError, ValueError, LookupError, TypeError, RecursionError):
        index = json.loads(read_text(folder / INDEX, _LARGEST_INDEX))
        if index["format"] == _FORMAT["format"]:
            listed = {INDEX, *index["files"]}
    if others := [name for name in _files(folder) if name not in listed]:
        raise GemmsmithError(
            f"{folder} has {others[0]}, which no export wrote. Give -o a new or empty folder."
        )


def _files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty folder beside it, which takes its place if the block ends well."""
    real = folder.resolve()
    new, old = (real.parent / f".{real.name}.{secrets.token_hex(4)}.{n}" for n in ("part", "old"))
    try:
        new.mkdir(parents=True)
        yield new
        index = _FORMAT | {"files": _files(new)}
        (new / INDEX).write_text(json.dumps(index, indent=2) + "\n", encoding="utf-8", newline="")
        require_replaceable(folder)
        with suppress(FileNotFoundError):
            real.rename(old)
        new.rename(real)
    except OSError as error:
        raise GemmsmithError(
            f"cannot write {folder}: {error.strerror or error}. Choose another place."
        ) from error
    finally:
        if old.exists() and not real.exists():
            old.rename(real)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
