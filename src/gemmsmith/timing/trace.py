"""One workgroup's instructions as arrays, ready to simulate on any device of its architecture.

Skipped iterations survive as weights. If a loop runs 100 iterations and the trace keeps 7, of which
2 are steady, each step of those two weighs 47.5: time and traffic are sums of weight times cost.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.op import Op
from gemmsmith.isa.targets import Target
from gemmsmith.timing.costs import Kind, costs_of
from gemmsmith.timing.footprint import Banks, Cache, Lines, banks_of
from gemmsmith.timing.path import Path, Touch
from gemmsmith.timing.period import average_over_lines

STEP = np.dtype(
    [
        ("op", "i4"),
        ("weight", "f4"),
        ("size", "f4"),  # cycles of LDS, or bytes of a vector memory access
        ("tags", "f4"),  # for LDS, its cycles with no conflict
        ("near", "f4"),
        ("fresh", "f4"),
        ("lines", "f4"),
        ("stream", "i2"),
        ("after_vector", "u1"),  # how far back the result that it needs was started, or 0
        ("after_matrix", "u1"),
    ],
    align=True,
)
HISTORY = 256
"""Results started longer ago than this many instructions are taken as ready."""

# A short iteration is simulated several times, since queues take more than one to settle.
_STEADY_STEPS, _MOST_COPIES = 900, 9
_COPIES_IN_A_CROWD = 9  # workgroups that share a unit take turns to be ahead, which must even out
_RECENT_RESULTS = 4


class Loop(NamedTuple):
    """The steady iterations of a wave's main loop, as (first step, last step)."""

    iterations: list[tuple[int, int]]
    total: float  # iterations, with the skipped ones
    exists: bool = True  # if not, the one iteration is a stretch of straight code


class Wait(NamedTuple):
    """A step that reads what another workgroup writes at a step of its own."""

    step: int
    writer: Trace
    writers_step: int


@dataclass(frozen=True, eq=False)
class Trace:
    costs: Array  # COST, for each distinct instruction
    steps: Array  # STEP, wave after wave
    starts: Indices  # of each wave in `steps`, and then their end
    loop: Loop  # of the first of the waves that multiply most
    code_bytes: int
    waits: Sequence[Wait] = ()

    @cached_property
    def executions(self) -> Array:
        """Of each distinct instruction, by the whole workgroup."""
        return np.bincount(self.steps["op"], self.steps["weight"], len(self.costs))

    def total(self, column: str, *kinds: Kind) -> float:
        """The sum of a column of `costs`, over all that is executed or over some kinds."""
        values = self.costs[column] * self.executions
        return float(values[np.isin(self.costs["kind"], kinds)].sum() if kinds else values.sum())


class Traced(NamedTuple):
    """A trace, with what reports and other traces need to refer to it."""

    trace: Trace
    ops: list[Op]  # for each row of `costs`
    places: list[Indices]  # for each wave, the step of each position of its path
    lds: dict[Op, list[tuple[int, Touch]]]  # each wave's rank and access


def trace_of(
    paths: Sequence[Path],
    first_wave: int,
    target: Target,
    cache: Cache,
    stream_of: Callable[[Touch], int],
    resident: int = 1,
) -> Traced:
    """From the path of each wave of a workgroup. `stream_of` numbers an access's stream."""
    distinct = list({id(path): path for path in paths}.values())
    ops = list(dict.fromkeys(op for path in distinct for op in path.ops))
    costs = costs_of(ops, target)
    number = {op: row for row, op in enumerate(ops)}
    shared = {id(path): _plain_steps(path, number, costs) for path in distinct}
    waves = [shared[id(path)].copy() for path in paths]
    lds = _add_lds(paths, waves, number, banks_of(target))
    _add_memory(paths, waves, cache, stream_of)
    average_over_lines(paths, first_wave, waves, cache)
    _share_multicasts(paths, waves)

    paired: list[int] = []
    places, starts = [], [0]
    for rank, path in enumerate(paths):
        copies = _copies(
            path,
            costs["kind"][waves[rank]["op"]],
            paired,
            _COPIES_IN_A_CROWD if resident > 1 else 1,
        )
        order, weights, place = _unrolled(path, first_wave + rank, copies)
        waves[rank] = waves[rank][order]
        waves[rank]["weight"] = weights
        places.append(place + starts[-1])
        starts.append(starts[-1] + len(order))
    lead = int(np.argmax([costs["flops"][wave["op"]] @ wave["weight"] for wave in waves]))
    loop, at = _main_loop(waves[lead], ops, costs), starts[lead]
    loop = loop._replace(iterations=[(at + first, at + last) for first, last in loop.iterations])
    code_bytes = sum(op.inst.size for op in ops)
    steps = np.concatenate(waves, dtype=STEP)
    return Traced(Trace(costs, steps, np.array(starts), loop, code_bytes), ops, places, lds)


def _plain_steps(path: Path, number: dict[Op, int], costs: Array) -> Array:
    """Each step's instruction and dependences. Memory's results are the waits' business."""
    steps = np.zeros(len(path.ops), STEP)
    steps["op"] = [number[op] for op in path.ops]
    kinds, reads = costs["kind"][steps["op"]], [op.reads for op in path.ops]
    for column, producer in (("after_vector", Kind.VECTOR), ("after_matrix", Kind.MATRIX)):
        recent: deque[tuple[int, int]] = deque(maxlen=_RECENT_RESULTS)
        distances = [0] * len(steps)
        for position, produces in enumerate((kinds == producer).tolist()):
            for earlier, written in recent:
                if reads[position] & written:
                    distances[position] = (position - earlier) * (position - earlier < HISTORY)
                    break
            if produces:
                recent.appendleft((position, path.ops[position].writes))
        steps[column] = distances
    return steps


def _add_lds(
    paths: Sequence[Path], waves: list[Array], number: dict[Op, int], banks: Banks
) -> dict[Op, list[tuple[int, Touch]]]:
    seen: dict[Op, list[tuple[int, Touch]]] = {}
    for rank, (path, steps) in enumerate(zip(paths, waves, strict=True)):
        if not rank or path is not paths[rank - 1]:
            latest = {path.ops[at]: touch for at, touch in path.touches.items() if touch.in_lds}
            touches = [
                (op, touch, banks.of_waves(touch.lanes, touch.action != "load"))
                for op, touch in (latest | path.lds_touches).items()
                if op in number and op.inst.encoding == "ds"
            ]
        cycles = [(0, 0)] * len(number)
        for op, touch, conflicts in touches:
            cycles[number[op]] = conflicts[touch.ranks.index(rank)]
            seen.setdefault(op, []).append((rank, touch))
        table = np.fromiter(chain.from_iterable(cycles), np.float64).reshape(-1, 2)
        steps["size"], steps["tags"] = table[steps["op"]].T
    return seen


def _add_memory(
    paths: Sequence[Path], waves: list[Array], cache: Cache, stream_of: Callable[[Touch], int]
) -> None:
    """The waves reach the cache in turn, an access each."""
    turns = []
    for rank, path in enumerate(paths):
        if not rank or path is not paths[rank - 1]:
            vector = [
                (at, touch, cache.patterns(touch.lanes))
                for at, touch in path.touches.items()
                if path.ops[at].inst.encoding not in ("ds", "smem")
            ]
        turns += [(turn, rank, each) for turn, each in enumerate(vector)]
    found: list[list[tuple[int, ...]]] = [[] for _ in paths]
    for _, rank, (position, touch, patterns) in sorted(turns):
        action = "store" if touch.in_lds else touch.action  # a copy out of LDS
        lines = cache.visit(*patterns[touch.ranks.index(rank)], action)
        found[rank].append((position, *lines, stream_of(touch)))
    for steps, rows in zip(waves, found, strict=True):
        positions, *columns = np.array(rows, np.int64).reshape(-1, len(Lines._fields) + 2).T
        for name, column in zip((*Lines._fields, "stream"), columns, strict=True):
            steps[name][positions] = column


def _share_multicasts(paths: Sequence[Path], waves: list[Array]) -> None:
    """L2 sends the bytes once to all the workgroups that asked for them."""
    for rank, (path, steps) in enumerate(zip(paths, waves, strict=True)):
        for position, touch in path.touches.items():
            if touch.receivers:
                steps["near"][position] /= touch.receivers[touch.ranks.index(rank)]


def _copies(path: Path, kinds: Array, paired: list[int], fewest: int) -> list[int]:
    """How often to simulate each leap's iteration. With a barrier, as often as `paired` has it."""
    copies, nth = [], 0
    for position, leap in path.leaps.items():
        count = min(max(-(-_STEADY_STEPS // leap.length), fewest), _MOST_COPIES)
        iteration = kinds[position + 1 - leap.length : position + 1]
        if ((iteration == Kind.BARRIER) | (iteration == Kind.SIGNAL)).any():
            if nth == len(paired):
                paired.append(count)
            count, nth = paired[nth], nth + 1
        copies.append(count)
    return copies


def _unrolled(path: Path, wave: int, copies: list[int]) -> tuple[Indices, Array, Indices]:
    """The position and weight of each step, and the step of each position."""
    order, weights = np.zeros(0, np.int64), np.zeros(0)
    places, done = np.zeros(len(path.ops), np.int64), 0

    def extend(end: int) -> None:
        nonlocal order, weights
        places[done:end] = len(order) + np.arange(end - done)
        order = np.append(order, np.arange(done, end))
        weights = np.append(weights, np.ones(end - done))

    for count, (position, leap) in zip(copies, path.leaps.items(), strict=True):
        extend(position + 1)
        done, skipped = position + 1, int(leap.iterations[wave])
        iteration = slice(places[done - leap.length], None)
        added = min(count - 1, skipped)
        steady = added + 1 - (added + 1) // 3
        factors = np.ones(added + 1)
        factors[-steady:] += (skipped - added) / steady
        order = np.append(order[: iteration.start], np.tile(order[iteration], added + 1))
        weights = np.append(weights[: iteration.start], np.outer(factors, weights[iteration]))
    extend(len(path.ops))
    return order, weights, places


def _main_loop(steps: Array, ops: list[Op], costs: Array) -> Loop:
    """The loop that multiplies and goes round most. With none, the span of all that multiplies."""
    addresses = np.array([op.inst.address for op in ops])[steps["op"]]
    flops = np.append(0, np.cumsum(costs["flops"][steps["op"]], dtype=np.float64))
    loops: dict[int, list[tuple[int, int]]] = {}
    for last in np.flatnonzero(addresses[1:] <= addresses[:-1]).tolist():
        heads = np.flatnonzero(addresses[: last + 1] == addresses[last + 1])
        if len(heads):
            loops.setdefault(int(addresses[last + 1]), []).append((int(heads[-1]), last))

    def merit(iterations: list[tuple[int, int]]) -> float:
        # An outer loop's iteration holds the inner one's once only here, so the inner one wins.
        work = (flops[b + 1] - flops[a] + (b - a) / len(steps) for a, b in iterations)
        return sum(each * steps["weight"][b] for each, (_, b) in zip(work, iterations, strict=True))

    multiplying = np.flatnonzero(np.diff(flops))
    iterations = max(loops.values(), key=merit, default=[])
    if not iterations or (
        len(multiplying) and flops[iterations[-1][1]] == flops[iterations[-1][0]]
    ):
        span = multiplying if len(multiplying) else np.arange(len(steps))
        return Loop([(int(span[0]), int(span[-1]))], 1, exists=False)
    weights = [float(steps["weight"][last]) for _, last in iterations]
    steady = [
        iteration
        for iteration, weight in zip(iterations, weights, strict=True)
        if weight == max(weights)
    ]
    return Loop(steady[len(steady) // 2 :] if max(weights) == 1 else steady, sum(weights) + 1)
