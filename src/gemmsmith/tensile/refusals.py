"""Gathering what a run cannot take, so that one message names all of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from gemmsmith.errors import GemmsmithError

_MOST_NAMED = 100
_gathered: ContextVar[dict[str, str] | None] = ContextVar("refusals", default=None)


class _TooManyError(Exception):
    pass


@contextmanager
def gathering() -> Iterator[None]:
    """Raises at its end whatever was refused inside it, a line for each."""
    found: dict[str, str] = {}
    token = _gathered.set(found)
    try:
        with suppress(_TooManyError), carrying_on():
            yield
    finally:
        _gathered.reset(token)
    if found:
        raise GemmsmithError("\n".join(found.values()))


def refuse(topic: str, error: Callable[[], GemmsmithError]) -> None:
    """Returns only while gathering. The first error on a topic stands for all of them."""
    found = _gathered.get()
    if found is None:
        raise error()
    if topic in found:
        return
    if len(found) == _MOST_NAMED:
        found[topic] = f"There are more. Mend these {_MOST_NAMED} first."
        raise _TooManyError
    found[topic] = str(error())


@contextmanager
def carrying_on() -> Iterator[None]:
    """While gathering, an error ends only this block."""
    try:
        yield
    except GemmsmithError as caught:
        error = caught
        refuse(str(error).partition(": ")[2] or str(error), lambda: error)
