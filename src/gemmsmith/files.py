"""Reading and writing users' files: clear errors in, atomic replacement out."""

import codecs
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from gemmsmith.errors import GemmsmithError

Content = bytes | Callable[[BinaryIO], object]
"""A file's bytes, or a function that writes them to an open file."""


def read_bytes(path: Path, limit: int) -> bytes:
    """The file's content, refused when it is longer than `limit` bytes."""
    try:
        if path.stat().st_size <= limit:
            with path.open("rb") as file:
                # Pipes and devices have no size, so the read itself is bounded too.
                data = file.read() if path.is_file() else file.read(limit + 1)
            if len(data) <= limit:
                return data
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise GemmsmithError(f"cannot read {path}: {reason}. Check the path.") from error
    raise GemmsmithError(f"{path} is larger than the limit of {limit:,} bytes for such a file.")


def read_text(path: Path, limit: int) -> str:
    """UTF-8 text, or UTF-16 after a byte-order mark, with every line ending made a newline."""
    data = read_bytes(path, limit)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_files(contents: Mapping[Path, Content]) -> None:
    """Write every file beside its place, then move them all in: a failure replaces nothing."""
    staged: dict[Path, Path] = {}
    path = Path()
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise GemmsmithError(f"cannot write {path}: it is a folder. Choose another name.")
            path.parent.mkdir(parents=True, exist_ok=True)
            staged[path] = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
            with staged[path].open("xb") as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    content(file)
        for path, partial in staged.items():
            partial.replace(path)
    except OSError as error:
        raise GemmsmithError(
            f"cannot write {path}: {error.strerror or error}. Choose another place."
        ) from error
    finally:
        for partial in staged.values():
            partial.unlink(missing_ok=True)
