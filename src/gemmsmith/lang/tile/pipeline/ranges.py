"""Dividing a loop's blocks into ranges, so that only a range's first block can be ragged.

Masked loads (see `feed.loads`) are in the prologue alone. A ragged last block is therefore taken
first, and the whole blocks follow it in the same range. If several blocks are ragged, each but the
last is a range of its own.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.fences import wait_for_loads
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.base import BlockRange, Stream
from gemmsmith.lang.values import Value


def block_ranges(
    k: Kernel, streams: Sequence[Stream], start: Value, stop: Value, step: int
) -> Iterator[tuple[BlockRange, Condition | None]]:
    """Loop over this to write the code for a range. With it comes whether it is the first."""
    k.section("Divide the loop into whole blocks and ragged ones")
    limits = [limit for stream in streams if (limit := stream.wide_end()) is not None]
    if not limits:
        beyond = k.variable((stop - start - step).signed, name="k_beyond")
        yield BlockRange(start, None, start + step, beyond, step), None
        return
    wide_end = reduce(Value.min, limits) & -step
    wide_end = (wide_end.max(start) if start.high else wide_end).named("k_wide_end")
    # An empty loop is one ragged block with nothing in it.
    some = stop.max(start + 1 if start.high else 1)
    ragged, latest = k.variable(wide_end, name="k_ragged"), start.high + step
    with k.loop("range") as loop:
        is_ragged = ragged < some
        first = k.variable(start, name="k_first")
        following = k.variable(start + step, name="k_next")
        beyond = k.variable((stop - following).signed, name="k_beyond")
        with k.when(is_ragged, "whole_blocks", rare=True):
            first.set(ragged)
            following.set(start)
            beyond.set((wide_end.min(stop) - start).where(ragged + step >= stop, 0).signed)
        known = first.now().at_most(stop.high), is_ragged, following.now().at_most(latest)
        yield BlockRange(*known, beyond, step), ragged == wide_end
        ragged.set(ragged + step)
        with k.when(ragged < stop, "last_range", rare=True):
            k.barrier(comment="the next range fills LDS afresh")
            wait_for_loads(k)
            loop.repeat()
