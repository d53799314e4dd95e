"""Taking turns with other processes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def holding(lock: Path) -> Iterator[None]:
    """Wait for the lock file, which is made if need be.

    Where there can be none, as on many a cluster's file system, the block runs unguarded. If the
    folder cannot be written at all, the block's own write says so.
    """
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(lock))
        yield
