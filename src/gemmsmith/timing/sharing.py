"""How much of what neighbouring workgroups read is the same, and so comes from their L2.

A load in a loop walks from its first address in even steps. Two workgroups share data where their
walks overlap: with the same tile of A they overlap wholly, with staggered starts mostly, and with
different parts of K not at all.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

import numpy as np

from gemmsmith.emu.batch import Flags, Indices
from gemmsmith.emu.op import Op
from gemmsmith.timing.path import Path, Touch
from gemmsmith.timing.probe import NOWHERE

_LOADS_COMPARED = 32
_CHANNELS, _CHANNEL_BYTES, _LINE = 16, 256, 128  # of an XCD's L2, which take addresses in turn


def distinct_share(op: Op, executions: int, waves: Sequence[tuple[Path, int]]) -> float:
    """The addresses that these waves, one from each workgroup, load with `op`, over their loads."""
    positions: dict[int, list[int]] = {}
    starts, steps = [], []
    for path, wave in waves:
        if id(path) not in positions:
            positions[id(path)] = [at for at in path.touches if path.ops[at] is op][:3]
        walk = [path.touches[at].first_of(wave) for at in positions[id(path)]]
        if walk and walk[0] != NOWHERE:
            starts.append(walk[0])
            steps += [b - a for a, b in pairwise(walk) if NOWHERE not in (a, b)]
    if not starts:
        return 1
    step = abs(median_low(steps)) if steps else 0
    if not step:
        return len(set(starts)) / len(starts)
    covered, reached = 0, (NOWHERE, 0)
    for lane, first in sorted((start % step, start // step) for start in starts):
        overlap = max(reached[1] - first, 0) if reached[0] == lane else 0
        covered += executions - overlap
        reached = (lane, first + executions)
    return covered / (executions * len(starts))


def crowding(op: Op, loads: Sequence[Touch], waves: Sequence[tuple[Path, int]]) -> float:
    """How idle the average channel of L2 is beside the busiest, in one iteration's `loads`.

    Rows that lie a multiple of 4 KiB apart share a channel, unless workgroups stagger their starts.
    """
    firsts = {
        key: next((touch for at, touch in path.touches.items() if path.ops[at] is op), None)
        for key, path in {id(path): path for path, _ in waves}.items()
    }
    starts = {touch.first_of(wave) for path, wave in waves if (touch := firsts[id(path)])}
    moves = np.array(sorted(starts - {NOWHERE}) or [0]) // _LINE
    active = [a.ravel() if on is None else a[on] for a, _, on in (each.lanes for each in loads)]
    lines = _distinct(np.concatenate(active) // _LINE)
    lines = _distinct(lines + (moves - moves[0])[:, None])
    counts = np.bincount(lines * _LINE // _CHANNEL_BYTES % _CHANNELS, minlength=_CHANNELS)
    even = max(counts.mean(), _CHANNEL_BYTES / _LINE)
    return float(1 - even / max(counts.max(), even))


def _distinct(numbers: Indices) -> Indices:
    """`np.unique` hashes, which takes ten times as long on numbers that are nearly in order."""
    ordered = np.sort(numbers, axis=None)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def fill(loads: Sequence[Touch], wanted: Flags, waves: int) -> float:
    """The active lanes of the `wanted` waves over the traced ones': those at an edge have fewer.

    Workgroups, of so many `waves`, that ran a load apart from the traced one count as like it.
    """
    traced = average = 0.0
    for touch in loads[:_LOADS_COMPARED]:
        chosen = wanted[touch.waves]
        if touch.on is None or touch.lanes.on is None or not chosen.any():
            traced, average = traced + 1, average + 1
            continue
        own = np.count_nonzero(touch.lanes.on) / touch.lanes.on.size
        theirs = np.count_nonzero(touch.on[chosen]) / touch.on[chosen].size
        seen = len(_distinct(touch.waves[chosen] // waves)) * waves / np.count_nonzero(wanted)
        traced, average = traced + own, average + own + seen * (theirs - own)
    return float(min(average / traced, 1)) if traced else 1
