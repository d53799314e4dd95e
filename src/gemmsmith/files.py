"""Reading and writing users' files: clear errors in, atomic replacement out."""

import codecs
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import takewhile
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
    """Write every file beside its place, then move them all in: a failure replaces nothing.

    A link is replaced, never followed. Two processes that write to one folder take turns.
    """
    staged: dict[Path, Path] = {}
    with ExitStack() as cleanup:
        for path, content in contents.items():
            if path == Path(os.devnull):
                continue
            with _writing(path):
                _require_replaceable(path)
                for folder in reversed([*takewhile(lambda each: not each.exists(), path.parents)]):
                    cleanup.callback(_quietly, folder.rmdir)  # Succeeds only if it stays empty.
                    folder.mkdir(exist_ok=True)
                staged[path] = _hidden_beside(path, cleanup)
                _stage(content, staged[path], path)
        if len(staged) > 1:
            with _turn_in({path.parent for path in staged}):
                _move_together(staged, cleanup)
            return
        for path, new in staged.items():
            with _writing(path):
                new.replace(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise GemmsmithError(f"cannot write {path}: {reason}. Choose another place.") from error


def _quietly(remove: Callable[[], object]) -> None:
    with suppress(OSError, ValueError):
        remove()


def _require_replaceable(path: Path) -> None:
    """A device or a pipe would be destroyed, and so would a link such as /dev/stdout."""
    if path.is_dir():
        raise GemmsmithError(f"cannot write {path}: it is a folder. Choose another name.")
    if path.exists() and (not path.is_file() or (path.is_symlink() and _is_stream(path))):
        raise GemmsmithError(f"cannot write {path}: it is no ordinary file. Choose another name.")


def _is_stream(path: Path) -> bool:
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False


def _hidden_beside(path: Path, cleanup: ExitStack) -> Path:
    hidden = path.with_name(f".{path.name[:32]}.{os.urandom(4).hex()}.part")
    cleanup.callback(_quietly, hidden.unlink)
    return hidden


def _stage(content: Content, new: Path, path: Path) -> None:
    with new.open("xb") as file:
        if path.is_file() and not path.is_symlink():
            _quietly(lambda: new.chmod(path.stat().st_mode & 0o777))
        if isinstance(content, bytes):
            file.write(content)
        else:
            content(file)


def _move_together(staged: Mapping[Path, Path], cleanup: ExitStack) -> None:
    """Each file is set aside as it is replaced, and put back on a failure or an interrupt."""
    with ExitStack() as undo:
        for path, new in staged.items():
            with _writing(path):
                _require_replaceable(path)
                if os.path.lexists(path):
                    old = _hidden_beside(path, cleanup)
                    undo.callback(_quietly, partial(old.replace, path))
                    try:
                        os.link(path, old, follow_symlinks=False)
                    except (OSError, NotImplementedError):  # Then it is absent for a moment.
                        path.replace(old)
                else:
                    undo.callback(_quietly, path.unlink)
                new.replace(path)
        undo.pop_all()


@contextmanager
def _turn_in(folders: Iterable[Path]) -> Iterator[None]:
    """Lock the folders, leaving no file in them. A file system without locks goes unguarded."""
    with ExitStack() as held:
        for folder in sorted({folder.resolve() for folder in folders}):
            with suppress(OSError):
                if sys.platform == "win32":
                    from filelock import FileLock  # On Windows it removes its file.

                    held.enter_context(FileLock(folder / ".gemmsmith.lock"))
                else:
                    import fcntl

                    descriptor = os.open(folder, os.O_RDONLY)
                    held.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
