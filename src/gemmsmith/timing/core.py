"""One compute unit, cycle by cycle. Numba compiles the loop, so it keeps to arrays and tuples.

The wave that is ready soonest goes next. Its instruction starts once its operands, its wait and
its unit allow; if that is later, the wave is put back, so units serve in order of time. Each unit
is a clock that says when it is next free. Vector memory is a pipeline of them, in order:

    issue -> queue -> addresses and L1 -> misses in flight -> L2 -> fabric -> memory
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import TypeVar

import numba
import numpy as np

from gemmsmith.devices import Constants
from gemmsmith.emu.batch import Array
from gemmsmith.isa.targets import SIMDS
from gemmsmith.timing.costs import COUNTER_NAMES, NO_PRIORITY, Kind
from gemmsmith.timing.trace import HISTORY

_Function = TypeVar("_Function", bound=Callable[..., object])


def _compiled(function: _Function) -> _Function:
    # Inlined, or calls would count references to their arrays at every step.
    compiler = partial(numba.njit, error_model="numpy", inline="always")
    try:
        return compiler(cache=True)(function)  # type: ignore[return-value]
    except RuntimeError:  # there is nowhere to keep the machine code
        return compiler()(function)  # type: ignore[return-value]


class Stall(IntEnum):
    """Why an instruction started later than its wave was ready."""

    NONE = 0
    DEPENDENCE = 1
    MATRIX = 2
    VECTOR = 3
    MEMORY = 4
    LDS = 5
    SCALAR_MEMORY = 6
    BARRIER = 7
    LDS_QUEUE = 8
    MEMORY_QUEUE = 9
    FLAG = 10


_DERIVED = ("slot", "lds_rate", "lds_return")
UNIT = np.dtype([(name, "f8") for name in (*Constants.__annotations__, *_DERIVED)])
"""A device's constants, the cycles between a wave's instructions, LDS's bytes a cycle, and the
cycles in which a pair of SIMDs receives what LDS reads in one."""

ROUTE = np.dtype([("latency", "f8"), ("near", "f8"), ("far", "f8"), ("cold", "f8")])
"""For a stream: cycles until a miss returns, and what a byte takes of L2, fabric and memory."""

EVENT = np.dtype(
    [
        ("start", "f8"),  # by the simulation's clock
        ("elapsed", "f8"),  # by the wave's own, which counts the skipped iterations
        ("end", "f4"),  # cycles from the start until its unit is done with it
        ("stall", "f4"),  # cycles that it waited while the SIMD's matrix unit was idle
        ("reason", "i4"),
    ],
    align=True,
)

_WAVE = np.dtype(
    [
        *[("next", "i8"), ("end", "i8"), ("since", "f8"), ("last", "f8"), ("elapsed", "f8")],
        *[("drained", "f8"), ("reason", "i8"), ("signalled", "i8"), ("passed", "i8")],
        ("priority", "i8"),
    ]
)
_SIMD = np.dtype([("matrix", "f8"), ("vector", "f8"), ("scalar", "f8")])
_PAIR = np.dtype([("sending", "f8"), ("receiving", "f8")])  # two SIMDs share their buses to LDS
_BARRIER = np.dtype([("members", "i8"), ("arrived", "i8"), ("generation", "i8"), ("opens", "f8")])
_MEMORY = np.dtype(
    [
        *[("lds", "f8"), ("l1", "f8"), ("near", "f8"), ("far", "f8"), ("cold", "f8")],
        *[("returned", "f8"), ("in_flight", "f8"), ("oldest", "i8"), ("requests", "i8")],
    ]
)
_REQUEST = np.dtype([("started", "f8"), ("done", "f8"), ("size", "f8")])
_PENDING = np.dtype([("done", "f8"), ("reason", "i8")])

_COUNTERS, _COUNTED = len(COUNTER_NAMES), 64
_TENSOR = COUNTER_NAMES.index("tensorcnt")
_REQUESTS = 1024
_LDS_QUEUE = 64.0  # cycles of work that LDS accepts ahead
_NEVER = np.inf


def simulate(
    costs: Array,
    steps: Array,
    starts: Array,
    floors: Array,
    resident: int,
    constants: Array,
    routes: Array,
    events: Array,
) -> float:
    """The cycles that `resident` copies of a workgroup take. Fills in the first one's `events`.

    `floors`, unless empty, holds the elapsed time before which each step cannot start. `constants`
    holds one `UNIT`, since Numba takes a millisecond to recognise a bare record.
    """
    size = len(starts) - 1
    count = size * resident
    # Made here, since in compiled code each type of array would add half a second of compiling.
    waves, barriers = np.zeros(count, _WAVE), np.zeros(resident, _BARRIER)
    waves["next"], waves["end"] = np.tile(starts[:-1], resident), np.tile(starts[1:], resident)
    barriers["members"] = size
    ends, totals = np.zeros(resident), np.zeros(resident)  # without and with skipped iterations
    _run(
        *(costs, steps, floors, constants, routes, events, waves, barriers, ends, totals),
        ready=np.zeros(count),
        simds=np.zeros(SIMDS, _SIMD),
        pairs=np.zeros(SIMDS // 2, _PAIR),
        memories=np.zeros(1, _MEMORY),
        requests=np.zeros(_REQUESTS, _REQUEST),
        results=np.zeros((count, HISTORY)),
        pending=np.zeros((count, _COUNTERS, _COUNTED), _PENDING),
        counted=np.zeros((count, _COUNTERS), np.int64),
    )
    # One workgroup's luck in the few simulated iterations is another's loss, and would not last.
    return float(ends.max() + (totals - ends).mean())


@_compiled
def _run(
    costs: Array,
    steps: Array,
    floors: Array,
    constants: Array,
    routes: Array,
    events: Array,
    waves: Array,
    barriers: Array,
    ends: Array,
    totals: Array,
    ready: Array,
    simds: Array,
    pairs: Array,
    memories: Array,
    requests: Array,
    results: Array,
    pending: Array,
    counted: Array,
) -> None:
    unit, count, resident = constants[0], len(waves), len(barriers)
    size, memory = count // resident, memories[0]
    living, number, goes_on = count, 0, False
    alone = count <= SIMDS  # a wave then needs no turn for what stays within its SIMD
    while living:
        if not goes_on:
            number = _soonest(waves, ready)
        now, goes_on = ready[number], False
        if now == _NEVER:  # the waves' barriers do not pair up: let them all go on
            for group in range(resident):
                _open(barriers[group], waves, ready, group * size, size)
            continue
        wave, simd, group = waves[number], simds[number % SIMDS], number // size
        at, barrier, pair = wave["next"], barriers[group], pairs[number % SIMDS // 2]
        if at == wave["end"]:
            end = max(wave["drained"], now)
            ends[group] = max(ends[group], end)
            totals[group] = max(totals[group], wave["elapsed"] + end - wave["last"])
            living, ready[number], wave["next"] = living - 1, _NEVER, -1
            barrier["members"] -= 1
            if 0 < barrier["members"] <= barrier["arrived"]:
                _open(barrier, waves, ready, group * size, size)
            continue
        step = steps[at]
        cost = costs[step["op"]]
        kind = cost["kind"]

        # When can it start?
        start, reason = _operands_ready(step, results, number, at, now)
        if cost["counter"] >= 0:
            start, reason = _counters_allow(cost, pending, counted, number, start, reason)
        free, why = _unit_free(cost, simd, pair, memory, requests, unit)
        if Kind.BARRIER <= kind <= Kind.BARRIER_WAIT:
            if kind != Kind.BARRIER_WAIT and wave["signalled"] <= wave["passed"]:
                wave["signalled"] += 1
                barrier["arrived"] += 1
                barrier["opens"] = max(barrier["opens"], now + unit["barrier_cycles"])
                if barrier["arrived"] >= barrier["members"]:
                    _open(barrier, waves, ready, group * size, size)
            if kind != Kind.SIGNAL:
                if barrier["generation"] <= wave["passed"]:
                    ready[number], wave["reason"] = _NEVER, Stall.BARRIER.value
                    continue
                if wave["reason"] != Stall.BARRIER:
                    free, why = barrier["opens"], Stall.BARRIER.value
        if free > start:
            start, reason = free, why
        if len(floors) and floors[at] > wave["elapsed"] + start - wave["last"] + 1:
            start, reason = floors[at] - wave["elapsed"] + wave["last"], Stall.FLAG.value
        if start > now:
            now = ready[number] = start
            wave["reason"] = reason
            if not alone or kind > Kind.WAIT:
                continue

        # It starts now.
        stall = max(now - max(wave["since"], simd["matrix"]), 0.0)
        issue, done = float(cost["issue"]), now + cost["issue"]
        if kind == Kind.MATRIX:
            held = max(min(unit["matrix_holds_vector"], cost["matrix"]), cost["vector"])
            done = simd["matrix"] = now + cost["matrix"]
            simd["vector"] = now + held
            results[number, at % HISTORY] = done
        elif kind == Kind.VECTOR:
            done = simd["vector"] = now + cost["vector"]
            if cost["matrix"]:
                simd["matrix"] = done
            results[number, at % HISTORY] = done + unit["vector_latency"] - unit["slot"]
        elif kind == Kind.SCALAR:
            simd["scalar"] = done
            if cost["priority"] != NO_PRIORITY:
                wave["priority"] = cost["priority"]
        elif kind == Kind.BRANCH:
            jumps = at + 1 < wave["end"] and steps[at + 1]["op"] != step["op"] + 1
            issue += unit["branch_cycles"] * jumps
        elif kind == Kind.BARRIER or kind == Kind.BARRIER_WAIT:
            wave["passed"] += 1
        elif Kind.SCALAR_MEMORY <= kind <= Kind.ATOMIC:
            if kind == Kind.SCALAR_MEMORY:
                done, why = now + unit["scalar_latency"], Stall.SCALAR_MEMORY.value
                done += cost["coherent"] * routes[0]["latency"]
            elif kind == Kind.LDS:
                done, why = _through_lds(memory, pair, step, issue, unit, now), Stall.LDS.value
            else:
                route, is_tensor = routes[step["stream"]], cost["counter"] == _TENSOR
                done = _request(memory, requests, step, route, unit, now, is_tensor)
                issue, why = max(issue, unit["memory_issue"]), Stall.MEMORY.value
                if cost["through_lds"]:
                    memory["lds"] = max(memory["lds"], now) + step["size"] / unit["lds_rate"]
            _count(pending, counted, number, cost["counter"], done, why)
            wave["drained"] = max(wave["drained"], done)

        wave["elapsed"] += step["weight"] * (now - wave["last"])
        if group == 0:
            event = events[at]
            event["start"], event["elapsed"], event["end"] = now, wave["elapsed"], done - now
            event["stall"], event["reason"] = stall, wave["reason"]
        wave["last"], wave["next"], wave["reason"] = now, at + 1, 0
        ready[number] = wave["since"] = now + issue
        goes_on = alone and at + 1 < wave["end"] and costs[steps[at + 1]["op"]]["kind"] <= Kind.WAIT


@_compiled
def _operands_ready(
    step: Array, results: Array, number: int, at: int, now: float
) -> tuple[float, int]:
    """When the results of earlier arithmetic are there, and the stall if that is after `now`."""
    start, reason = now, 0
    for back in (step["after_vector"], step["after_matrix"]):
        if back and results[number, (at - back) % HISTORY] > start:
            start, reason = results[number, (at - back) % HISTORY], Stall.DEPENDENCE.value
    return start, reason


@_compiled
def _counters_allow(
    cost: Array, pending: Array, counted: Array, number: int, start: float, reason: int
) -> tuple[float, int]:
    """`start` and `reason`, put off until few enough of the wave's accesses are under way."""
    first, second = (cost["counter"], cost["most"]), (cost["second_counter"], cost["second_most"])
    for counter, most in (first, second):
        if counter >= 0 and counted[number, counter] > most:
            entry = pending[number, counter, (counted[number, counter] - most - 1) % _COUNTED]
            if entry["done"] > start:
                start, reason = entry["done"], entry["reason"]
    return start, reason


@_compiled
def _unit_free(
    cost: Array, simd: Array, pair: Array, memory: Array, requests: Array, unit: Array
) -> tuple[float, int]:
    """When the instruction's unit can take it, and what waiting for that is called."""
    kind, free, why = cost["kind"], 0.0, 0
    if kind == Kind.MATRIX or kind == Kind.VECTOR:
        free, why = float(simd["vector"]), Stall.VECTOR.value
        if cost["matrix"] and simd["matrix"] >= free:
            free, why = float(simd["matrix"]), Stall.MATRIX.value
    elif kind == Kind.SCALAR:
        free = float(simd["scalar"])
    elif kind == Kind.LDS:
        free = float(max(max(memory["lds"], pair["receiving"]) - _LDS_QUEUE, pair["sending"]))
        why = Stall.LDS_QUEUE.value
    elif Kind.LOAD <= kind <= Kind.ATOMIC:
        free = requests[(memory["requests"] - int(unit["memory_queue"])) % _REQUESTS]["started"]
        why = Stall.MEMORY_QUEUE.value
    return free, why


@_compiled
def _through_lds(
    memory: Array, pair: Array, step: Array, issue: float, unit: Array, now: float
) -> float:
    """When an LDS instruction completes. One that sends no data along with its addresses reads."""
    if unit["lds_return"]:  # only CDNA is known to share these buses
        pair["sending"] = now + issue
    done = memory["lds"] = max(memory["lds"], now) + max(step["size"], 2.0) / unit["lds_ports"]
    if issue <= unit["slot"]:
        received = max(pair["receiving"], now) + step["tags"] * unit["lds_return"]
        done = pair["receiving"] = max(done, received)
    return float(done + unit["lds_latency"])


@_compiled
def _count(
    pending: Array, counted: Array, number: int, counter: int, done: float, why: int
) -> None:
    """Put an access on a counter, which it leaves no sooner than the one before."""
    before = pending[number, counter, (counted[number, counter] - 1) % _COUNTED]
    entry = pending[number, counter, counted[number, counter] % _COUNTED]
    entry["reason"] = why if done >= before["done"] else before["reason"]
    entry["done"] = max(done, before["done"])
    counted[number, counter] += 1


@_compiled
def _soonest(waves: Array, ready: Array) -> int:
    """Of waves that are ready together, the highest in priority, and then the longest waiting."""
    chosen = 0
    for other in range(1, len(ready)):
        if ready[other] < ready[chosen]:
            chosen = other
        elif ready[other] == ready[chosen]:
            ahead = waves[other]["priority"] - waves[chosen]["priority"]
            if ahead > 0 or (ahead == 0 and waves[other]["since"] < waves[chosen]["since"]):
                chosen = other
    return chosen


@_compiled
def _open(barrier: Array, waves: Array, ready: Array, first: int, size: int) -> None:
    """Complete a generation of a workgroup's barrier, and wake the waves that stand at it."""
    barrier["generation"] += 1
    barrier["arrived"] = 0
    for number in range(first, first + size):
        if ready[number] == _NEVER and waves[number]["next"] >= 0:
            ready[number] = max(barrier["opens"], waves[number]["since"])


@_compiled
def _request(
    memory: Array,
    requests: Array,
    step: Array,
    route: Array,
    unit: Array,
    now: float,
    is_tensor: bool,
) -> float:
    """Send a vector memory instruction down the pipeline, and say when it completes."""
    start, size = max(now, memory["l1"]), step["near"]
    while memory["oldest"] < memory["requests"]:
        oldest = requests[memory["oldest"] % _REQUESTS]
        crowded = memory["requests"] - memory["oldest"] >= _REQUESTS - 1
        fits = memory["in_flight"] + size <= unit["window_bytes"]
        if oldest["done"] > start and fits and not crowded:
            break
        start = max(start, oldest["done"])
        memory["in_flight"] -= oldest["size"]
        memory["oldest"] += 1
    in_l1 = max(step["size"] / unit["l1_rate"], step["tags"] / unit["tag_rate"])
    # The tensor data mover makes its own addresses, and is as fast as LDS.
    memory["l1"] = start + (step["size"] / unit["lds_rate"] if is_tensor else in_l1)
    done = memory["l1"] + unit["l1_latency"]
    if size:
        memory["near"] = max(memory["near"], start) + size * route["near"]
        memory["far"] = max(memory["far"], start) + step["fresh"] * route["far"]
        memory["cold"] = max(memory["cold"], start) + step["fresh"] * route["cold"]
        served = max(memory["l1"], memory["near"], memory["far"], memory["cold"])
        done = served + (route["latency"] if step["fresh"] else unit["l2_latency"])
    done = memory["returned"] = max(done, memory["returned"])
    request = requests[memory["requests"] % _REQUESTS]
    request["started"], request["done"], request["size"] = start, done, size
    memory["requests"] += 1
    memory["in_flight"] += size
    return float(done)
