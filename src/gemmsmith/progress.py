"""How far long work has come. Work says how to find out, and a display asks when it likes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_under_way: list[Callable[[], str]] = []


@contextmanager
def showing(describe: Callable[[], str]) -> Iterator[None]:
    """`describe` is called from another thread, and only if someone watches."""
    _under_way.append(describe)
    try:
        yield
    finally:
        _under_way.remove(describe)


def current() -> list[str]:
    """The outermost work first."""
    return [describe() for describe in _under_way.copy()]
