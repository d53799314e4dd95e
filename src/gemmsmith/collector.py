"""Sparing Python's cycle collector work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_seldom() -> None:
    """For our own processes. Importing the generator and writing a kernel then take none."""
    gc.set_threshold(150_000)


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
