"""The misses of a loop that moves by part of a cache line.

With 64 bytes an iteration and lines of 128, every second iteration misses. The one iteration that
stands for all the skipped ones would show twice the true traffic or none, so it gets the average of
a whole period.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.core.access import Access
from gemmsmith.timing.footprint import Cache
from gemmsmith.timing.path import Path
from gemmsmith.timing.probe import NOWHERE


class _Load(NamedTuple):
    turn: int
    rank: int
    position: int
    access: Access
    stride: int  # bytes an iteration


def average_over_lines(
    paths: Sequence[Path], first_wave: int, waves: list[Array], like: Cache
) -> None:
    """Mend `near` and `fresh` in the steps of each of a workgroup's `waves`."""
    loops: dict[int, list[_Load]] = defaultdict(list)
    for rank, path in enumerate(paths):
        for nth, end in enumerate(path.leaps):
            loops[nth] += _loads(path, end, rank, first_wave + rank)
    for loads in loops.values():
        period = like.line // gcd(like.line, *(load.stride for load in loads))
        if period == 1:
            continue
        loads.sort(key=lambda load: (load.turn, load.rank))
        cache, misses = Cache(like.size, like.line), np.zeros((len(loads), 2))
        for iteration in range(period + 1):
            for number, (*_, access, stride) in enumerate(loads):
                moved = access._replace(addresses=access.addresses + iteration * stride)
                lines = cache.visit(*cache.patterns(moved)[0], "load")
                if iteration:  # the first only fills the cache
                    misses[number] += lines.near, lines.fresh
        for load, (near, fresh) in zip(loads, misses / period, strict=True):
            steps = waves[load.rank]
            steps["near"][load.position], steps["fresh"][load.position] = near, fresh


def _loads(path: Path, end: int, rank: int, wave: int) -> Iterator[_Load]:
    """Of the iteration that ends here, if it has no loop inside it."""
    length = path.leaps[end].length
    iteration = range(end + 1 - length, end + 1)
    if any(position in path.leaps for position in iteration[:-1]):
        return
    vector = (at for at in iteration if path.ops[at].inst.encoding not in ("ds", "smem"))
    for turn, at in enumerate(at for at in vector if at in path.touches):
        now, before = path.touches[at], path.touches.get(at - length)
        if now.action == "load" and not now.in_lds and before:
            first, earlier = now.first_of(wave), before.first_of(wave)
            stride = 0 if NOWHERE in (first, earlier) else first - earlier
            addresses, size, on = now.of_rank(rank)
            alone = Access(addresses[None], size, None if on is None else on[None])
            yield _Load(turn, rank, at, alone, stride)
