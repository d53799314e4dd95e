"""Sparing Python's cycle collector work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_seldom() -> None:
    """For our own processes. At the usual pace, collections are a fifth of the imports' time."""
    gc.set_threshold(20_000)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work whose objects only pile up, which each collection would walk again in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
