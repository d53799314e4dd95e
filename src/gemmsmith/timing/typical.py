"""Which of the sampled workgroups stand for the launch. They go by their number in the cohort."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Flags
from gemmsmith.emu.op import Op
from gemmsmith.timing.path import Path, Touch

_NOTABLY_HEAVIER = 1.03
_NEARLY_FULL = 0.9


class Typical(NamedTuple):
    group: int
    heaviest: int
    mean: float  # the average workgroup's instructions over the typical one's


def typical_of(
    paths: Sequence[Path],
    works: Flags,
    spread: list[int],
    counters: Mapping[int, int],
    *,
    has_everyone: bool,
) -> Typical:
    """`counters` has the address from which each workgroup drew a ticket."""
    work = _instructions(paths).reshape(len(works), -1).sum(axis=1)
    # A tile at an edge runs the instructions of the others, and loads much less.
    loaded = _bytes_loaded(paths, works)
    full = works & (loaded >= _NEARLY_FULL * loaded[works].max())
    among = [group for group in spread if full[group]] or np.flatnonzero(full).tolist()
    median = np.sort(work[among])[(len(among) - 1) // 2]
    group = int(np.flatnonzero(full & (work == median))[0])

    # What the last to draw a ticket does takes long, however few instructions it is beside a loop.
    heavier = (
        work > np.where(np.isin(np.arange(len(work)), [*counters]), 1, _NOTABLY_HEAVIER) * median
    )
    if (heavier & full).any():
        heavier &= full
    heaviest = int((work * heavier).argmax()) if heavier.any() else group
    if heaviest in counters and not has_everyone:
        # One of each counter's workgroups has more to do, but only where all of them were run.
        siblings = [each for each in counters if counters[each] == counters[heaviest]]
        if not heavier[siblings].all():
            spread = siblings
    return Typical(group, heaviest, float(work[spread].mean() / median))


def _instructions(paths: Sequence[Path]) -> Array:
    """By each wave. Most have the same path and iterations as many others."""
    skipped = {
        key: list(zip(*(leap.iterations.tolist() for leap in path.leaps.values()), strict=True))
        for key, path in {id(path): path for path in paths}.items()
    }
    counts, known = [], dict[object, float]()
    for wave, path in enumerate(paths):
        alike = id(path), skipped[id(path)][wave] if path.leaps else ()
        counts.append(known.get(alike) or known.setdefault(alike, path.instructions(wave)))
    return np.array(counts, np.float64)


def _bytes_loaded(paths: Sequence[Path], works: Flags) -> Array:
    """By each workgroup, at the first execution of the loads that all of them make."""
    waves = len(paths) // len(works)
    distinct = {id(path): path for wave, path in enumerate(paths) if works[wave // waves]}
    firsts = {key: _first_loads(path) for key, path in distinct.items()}
    starts = (np.flatnonzero(works) * waves).tolist()
    teams = {frozenset(map(id, paths[at : at + waves])) for at in starts}
    common = set.intersection(*({op for key in team for op in firsts[key]} for team in teams))
    touches = {
        id(touch): touch for each in firsts.values() for op, touch in each.items() if op in common
    }
    loaded = np.zeros(len(paths))
    for touch in touches.values():
        size, pieces = touch.lanes.size, touch.lanes.addresses.shape[1]
        loaded[touch.waves] += size * (pieces if touch.on is None else touch.on.sum(axis=1))
    return np.asarray(loaded.reshape(len(works), waves).sum(axis=1))


def _first_loads(path: Path) -> dict[Op, Touch]:
    firsts: dict[Op, Touch] = {}
    for position, touch in path.touches.items():
        op = path.ops[position]
        if touch.action == "load" and not touch.in_lds and op.queue != "scalar":
            firsts.setdefault(op, touch)
    return firsts
