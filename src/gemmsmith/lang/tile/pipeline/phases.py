"""An iteration as a series of phases, each some steps long, and the events that supply them.

Neighbouring products that share a loaded tile are one phase, and take turns step by step, so that
its fragments are read once. Any other product or function is a phase of its own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.base import Fetch, Stream
from gemmsmith.lang.tile.pipeline.banks import Banks
from gemmsmith.lang.tile.pipeline.stages import (
    Conversion,
    Function,
    Iteration,
    OperandLoad,
    Product,
)
from gemmsmith.lang.tile.schedule.modulo import STEP, Event, ModuloSchedule, Rank
from gemmsmith.lang.tile.schedule.overlapped import Overlapped
from gemmsmith.lang.tile.schedule.routes import Action
from gemmsmith.lang.tile.schedule.timeline import Read, Timeline, sharing_barriers

_FUNCTION_STEPS = 4
"""A function's length is not known before it is written. This leaves room to read ahead in it."""
_FUNCTION_STEP_CYCLES = 128


class Barrier(NamedTuple):
    streams: Sequence[Stream]
    is_full: bool
    halves: tuple[int, int]
    """See `Timeline.barrier_halves`."""
    only: int | None = None
    """0 or 1, if this is just the signal or the wait."""


@dataclass(eq=False)
class Phase:
    start: int
    """In steps."""
    products: list[Product] = field(default_factory=list)
    function: Function | None = None
    reads_late: bool = False
    """To spare registers, each fragment is read just before it is needed."""

    @property
    def steps(self) -> int:
        return self.products[0].mma.tiling.b.steps if self.products else _FUNCTION_STEPS

    @property
    def step_cycles(self) -> float:
        cycles = sum(each.mma.tiling.step_cycles for each in self.products)
        return cycles or _FUNCTION_STEP_CYCLES

    @property
    def loads(self) -> list[OperandLoad]:
        return [*dict.fromkeys(load for each in self.products for load in each.loads if load)]

    @property
    def reads_ahead(self) -> int:
        """Steps."""
        sets = [load.feed.operand.sets for load in self.loads if load.feed.lds_bytes]
        return max(1, min(sets, default=1) - 1)

    @property
    def parts(self) -> int:
        """Of a step's multiplies, with events between them: columns, if registers are borrowed."""
        operands = (load.feed.operand for load in self.loads)
        return max((each.count for each in operands if each.borrowers), default=1)

    def part_before(self, time: int) -> int:
        """The last part of its step that an event follows."""
        return max(time % STEP * self.parts - 1, 0) // STEP

    def emit(self, iteration: Iteration, step: int) -> None:
        if self.function and step == 0:
            self.function.emit(iteration)
        for product in self.products:
            product.emit(iteration, step)


def phases_of(stages: Sequence[Function | Product]) -> list[Phase]:
    phases: list[Phase] = []
    for stage in stages:
        start = sum(phase.steps for phase in phases)
        if isinstance(stage, Function):
            phases.append(Phase(start, function=stage))
            continue
        sharing = [phase for phase in phases if set(phase.loads) & set(stage.loads)]
        if not sharing:
            phases.append(Phase(start, [stage]))
            continue
        results = [each for p in sharing[0].products for each in (p, p.accumulator)]
        taken = [x for each in stage.inputs if isinstance(each, Conversion) for x in each.others]
        if sharing != phases[-1:] or any(x is y for x in (*stage.inputs, *taken) for y in results):
            raise GemmsmithError(
                "only neighbouring products that do not depend on each other can share a loaded "
                "tile. Load it again for the later one."
            )
        phases[-1].products.append(stage)
    return phases


def schedule(
    k: Kernel,
    phases: Sequence[Phase],
    streams: Sequence[Stream],
    banks: Banks,
    barrier_cycles: float = 0,
) -> ModuloSchedule[Action | Barrier]:
    """`barrier_cycles` are to pass between a split barrier's signal and its wait."""
    numbers = {stream: number for number, stream in enumerate(streams)}
    steps = sum(phase.steps for phase in phases)
    waves, length = k.threads // k.target.wave_size, steps * STEP
    timelines = sharing_barriers([_timeline(k, each, length, numbers, banks) for each in phases])
    feeds = [load.feed for load in phases[0].loads if load.read_to]
    if len(phases) == 1 and feeds and all(feed.can_multicast for feed in feeds):
        timelines = [Overlapped.of(timelines[0], barrier_cycles * (waves > 1))]
    events: list[Event[Action | Barrier]] = []
    unclaimed = dict.fromkeys(streams)
    for phase, timeline in zip(phases, timelines, strict=True):
        own = [stream for each in phase.products for stream in each.packed.values()]
        own += [load.stream for load in phase.loads]
        unclaimed = {stream: None for stream in unclaimed if stream not in own}
        events += _lds_events(phase, timeline, numbers, barrier_cycles)
        events += _route_events(timeline, own, numbers)
    # What functions take must last the whole iteration.
    cycles = sum(phase.steps * phase.step_cycles for phase in phases) / steps
    whole = Timeline(k.target, waves, length, 0, steps, cycles)
    return ModuloSchedule(length, [*events, *_route_events(whole, [*unclaimed], numbers)])


def _timeline(
    k: Kernel, phase: Phase, length: int, numbers: Mapping[Stream, int], banks: Banks
) -> Timeline:
    loads = [load for load in phase.loads if load.read_to]
    supplies = [load.stream.supply for load in loads]
    return Timeline(
        k.target,
        k.threads // k.target.wave_size,
        length,
        phase.start * STEP,
        phase.steps,
        phase.step_cycles,
        sorted(read for load in loads for read in _reads(phase, load, numbers[load.stream], banks)),
        phase.reads_ahead,
        min((each.buffers for each in supplies), default=0),
        phase.steps * STEP < length or any(each.needs_two_barriers for each in supplies),
        is_banked=bool(banks.banks),
    )


def _reads(phase: Phase, load: OperandLoad, stream: int, banks: Banks) -> Iterator[Read]:
    """A product takes every fragment of A for each fragment of B in turn."""
    operand, bank = load.feed.operand, banks.of(load)
    uses: list[list[int]] = [[] for _ in range(operand.count)]
    total = 0
    for product in phase.products:
        down, across = (each.count for each in product.mma.tiling.operands)
        for n, places in enumerate(uses):
            if product.loads[0] is load:
                places += total + n, total + (across - 1) * down + n
            if product.loads[1] is load:
                places += total + n * down, total + (n + 1) * down - 1
        total += down * across
    own = operand.count - operand.borrowers
    for n, places in enumerate(uses):
        free = max(places) + 1 if operand.sets == 1 else 0
        if n < operand.borrowers:
            free = max(uses[n + own]) + 1
        elif n >= own:
            free = total + max(uses[n - own]) + 1
        if bank:
            # The bank's fragments are spread over the multiplies of its columns.
            count, number = len(bank.loads) * len(uses), bank.loads.index(load) * len(uses) + n
            place = bank.columns.start * count + len(bank.columns) * number
            free = place * phase.products[0].mma.tiling.a.count // count + 1
        needed = min(places) * STEP // total
        yield Read(free * STEP // total, needed, stream, n, operand.fragment.registers)


def _lds_events(
    phase: Phase, timeline: Timeline, numbers: Mapping[Stream, int], latency: float
) -> Iterator[Event[Action | Barrier]]:
    loads = {numbers[load.stream]: load for load in phase.loads if load.read_to}
    if not loads:
        return
    for number, load in loads.items():
        if isinstance(timeline, Overlapped):
            for pair, is_full in ((timeline.free_pair, False), (timeline.full_pair, True)):
                for half, time in enumerate(pair):
                    barrier = Barrier([load.stream], is_full, (0, 0), half)
                    yield Event(time, (Rank.BARRIER, half), barrier)
            continue
        for time, is_full in ((timeline.free_of(number), False), (timeline.full, True)):
            halves = timeline.barrier_halves(latency, is_full=is_full)
            yield Event(time, (Rank.BARRIER,), Barrier([load.stream], is_full, halves))
    for time, read, step in timeline.timed_reads():
        action = partial(_read, loads[read.stream], step, read.fragment)
        needed = timeline.start + step * STEP + read.needed
        delay = needed - time if phase.reads_late and time >= 0 else 0
        yield Event(time, (Rank.READ, read.stream, read.fragment, step), action, delay)


def _read(load: OperandLoad, step: int, fragment: int, block: Fetch) -> None:
    assert load.read_to is not None
    load.stream.read(block.number, step, fragment, load.read_to.at(block.number, step)[fragment])


def _route_events(
    timeline: Timeline, streams: Sequence[Stream], numbers: Mapping[Stream, int]
) -> Iterator[Event[Action | Barrier]]:
    for route in dict.fromkeys(stream.supply.route for stream in streams):
        movers = {numbers[stream]: stream for stream in streams if stream.supply.route is route}
        for time, order, action, delay in route.events(timeline, movers):
            yield Event(time, order, action, delay)
