"""A pipeline's code, as its schedule has it: a prologue, and iterations that each take one block.

The loop is unrolled until buffers and registers repeat, so every LDS offset is a constant. Fetches
past the end read nothing, so it needs no drain. It has one where its iterations are too short to
hide those fetches and their barriers.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, takewhile
from operator import attrgetter

from gemmsmith.ir.program import Instruction, Label
from gemmsmith.isa.units import Unit, timing, unit_of
from gemmsmith.lang import cluster
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.pipeline.phases import Barrier, Phase
from gemmsmith.lang.tile.pipeline.stages import Index, Iteration
from gemmsmith.lang.tile.schedule.modulo import STEP, ModuloSchedule, Placed, Rank
from gemmsmith.lang.tile.schedule.routes import STAGED, Action
from gemmsmith.lang.values import Value
from gemmsmith.passes.lowering.compares import drop_repeated_compares
from gemmsmith.passes.lowering.interleave import interleave

_FULL, _FREE = "the next tile is in LDS", "every wave has read this tile"
_DRAINED_UP_TO = 512, 256
"""An iteration's cycles of multiplies, for a drain of one block and of two."""


def drain_depth(cycles: Column) -> Column:
    """In blocks, for an iteration whose multiplies take so long."""
    return sum(cycles <= most for most in _DRAINED_UP_TO)


def _is_in_drain(event: Placed[Action | Barrier], to_come: int) -> bool:
    """After the last block no buffer is filled again, so none needs freeing."""
    frees = isinstance(event.action, Barrier) and not event.action.is_full
    return event.block <= to_come and not (frees and to_come == 0)


@dataclass(frozen=True, eq=False)
class Emission:
    k: Kernel
    phases: Sequence[Phase]
    streams: Sequence[Stream]
    schedule: ModuloSchedule[Action | Barrier]
    unroll: int
    index: Index | None
    """If a stage takes it."""
    runs_functions: bool

    def prologue(
        self,
        blocks: BlockRange,
        clear: Callable[[], None],
        is_first: Condition | None,
        meanwhile: Callable[[], None],
    ) -> None:
        k = self.k
        k.section("Fetch the first block")
        # The operands take longest to arrive, so the addresses of scales are found meanwhile.
        beside = [each for p in self.phases for x in p.products for each in x.packed.values()]
        for stream in sorted(self.streams, key=beside.__contains__):
            stream.fetch_first(blocks)
        k.section("While it is on its way: clear the accumulators, and find each lane's places")
        with nullcontext() if is_first is None else k.when(is_first, "cleared"):
            clear()
        for stream in self.streams:
            stream.prepare(blocks)
        k.section("Fill the pipeline")
        events = [e for e in self.schedule.prologue() if e.block or e.order[0] != Rank.LOAD]
        # A later block that is written before the loop would cost it a second trip to memory.
        awaited = any(event.block and event.order[0] == Rank.WRITE for event in events)
        events.sort(key=lambda event: not self._goes_at_once(event, awaited))
        loads = list(takewhile(lambda event: event.order[0] == Rank.LOAD, events))
        for _ in self._emit(loads, blocks, 0):
            pass
        meanwhile()
        k.start_block().heading = "Wait for the first block"
        for _ in self._emit(events[len(loads) :], blocks, 0):
            pass

    @cached_property
    def _cycles(self) -> float:
        return sum(phase.steps * phase.step_cycles for phase in self.phases)

    @property
    def _is_bound_by_latency(self) -> bool:
        """Then the first multiplies may as well wait until every buffer's load has gone."""
        return self._cycles < timing(self.k.target).vmem

    def _goes_at_once(self, event: Placed[Action | Barrier], awaited: bool) -> bool:
        if event.order[0] != Rank.LOAD:
            return False
        stream = self.streams[event.order[1]]
        is_urgent = self._is_bound_by_latency or (awaited and stream.supply.route is STAGED)
        return is_urgent and event.block < (stream.free_places or stream.period)

    def loop(self, blocks: BlockRange) -> None:
        k, unroll, step, beyond = self.k, self.unroll, blocks.step, blocks.beyond
        is_plain = not (self.index or self.runs_functions)
        depth = drain_depth(self._cycles) if is_plain else 0
        drains, only_block = [k.label("drain") for _ in range(unroll)], k.label("only_block")
        indices = None
        if self.index:
            indices = (
                k.variable(blocks.first, name="block"),
                k.variable(blocks.next, name="next_block"),
            )

        def leaves_at(number: int) -> Condition:
            """Whether only the drain's blocks are left from that iteration on."""
            return beyond <= (number + depth - 1) * step

        if depth > 1:
            k.jump(only_block, beyond <= 0)
        if depth:
            k.jump(drains[0], leaves_at(0))
        k.section("Main loop")
        multicast = next((each.multicast for each in self.streams if each.multicast), None)
        with k.loop("main_loop") as loop:
            if multicast:
                cluster.arrive(k, multicast.is_speaker)
                if unroll == 1:
                    cluster.await_others(k)
            for number in range(unroll):
                with self._iterating(blocks, number, indices):
                    if multicast and number == 0 and unroll > 1:
                        cluster.await_others(k)
                    if number == unroll - 1:
                        if blocks.stagger:
                            blocks.stagger.before_end.set(blocks.stagger.before_end - unroll)
                        beyond.set(beyond - unroll * step)
                        loop.repeat_if(~leaves_at(0))
                    elif depth:
                        k.jump(drains[number + 1], leaves_at(number + 1))
                    else:
                        loop.exit_if(leaves_at(number + 1))
        if depth:
            self._drain(blocks, depth, drains, only_block)

    def _drain(self, blocks: BlockRange, depth: int, labels: list[Label], only: Label) -> None:
        """The last `depth` blocks, once for each iteration that they may begin at."""
        k, done = self.k, self.k.label("drained")
        for first, label in enumerate(labels):
            k.start_block(label).heading = "The last blocks, with no fetch past the end"
            for number in range(first, first + depth):
                if number == self.unroll:
                    k.start_block(only)
                with k.scope(), self._iterating(blocks, number, None, first + depth - 1 - number):
                    pass
            if first < self.unroll - 1:
                k.jump(done)
        k.start_block(done)

    @contextmanager
    def _iterating(
        self,
        blocks: BlockRange,
        number: int,
        indices: tuple[Value, Value] | None,
        to_come: int | None = None,
    ) -> Iterator[None]:
        """Emit an iteration, and arrange it together with the ending that the caller then emits.

        `indices` are this block's and the next one's. A drain's has so many blocks `to_come`.
        """
        k = self.k
        k.start_block()
        first, iteration = len(k.blocks) - 1, Iteration(number)
        spine: dict[Instruction, int] = {}
        times: dict[Instruction, float] = {}
        # What the author's functions make ends with the iteration.
        with k.skippable() if self.runs_functions else nullcontext():
            if indices:
                iteration.results[self.index] = indices[0].now().at_most(blocks.first.high)
            self._iteration(blocks, iteration, spine, times, to_come)
            if indices:
                indices[0].set(indices[1])
                indices[1].set(indices[1] + blocks.step)
        written = k.blocks[first:]
        yield
        if self.runs_functions:
            k.settle(written)
        for block in written:
            block.hot = to_come is None
            drop_repeated_compares(block, k.target)
            interleave(block, spine, times, k.target)

    @cached_property
    def _by_step(self) -> dict[int, list[Placed[Action | Barrier]]]:
        steps = groupby(self.schedule.iteration(), lambda event: event.time // STEP)
        return {step: list(events) for step, events in steps}

    def _iteration(
        self,
        blocks: BlockRange,
        iteration: Iteration,
        spine: dict[Instruction, int],
        times: dict[Instruction, float],
        to_come: int | None,
    ) -> None:
        """Emit each step and then its events, and note what `interleave` must know of them."""
        starts = [phase.start * STEP for phase in self.phases]
        for number, phase in enumerate(self.phases):
            for step in range(phase.steps):
                events = self._by_step.get(phase.start + step, [])
                if to_come is not None:
                    events = [each for each in events if _is_in_drain(each, to_come)]
                for part, code in enumerate(self._parts(phase, iteration, step)):
                    spine |= dict.fromkeys(code, number)
                    own = [each for each in events if phase.part_before(each.time) == part]
                    for time, code in self._emit(own, blocks, iteration.block):
                        at = bisect_right(starts, time) - 1
                        share = (time - starts[at]) / (self.phases[at].steps * STEP)
                        times |= dict.fromkeys(code, at + share)

    def _parts(self, phase: Phase, iteration: Iteration, step: int) -> Iterator[list[Instruction]]:
        """Emit a step, and pause after each of its parts."""
        k = self.k
        with k.recording() if phase.parts == 1 else k.aside() as code:
            phase.emit(iteration, step)
        if phase.parts == 1:
            yield code
            return
        multiplies = [n for n, each in enumerate(code) if unit_of(each.mnemonic) is Unit.MATRIX]
        size = len(multiplies) // phase.parts
        for start, end in pairwise((0, *multiplies[size::size], len(code))):
            k.blocks[-1].instructions += code[start:end]
            yield code[start:end]

    def _emit(
        self, events: Iterable[Placed[Action | Barrier]], blocks: BlockRange, block: int
    ) -> Iterator[tuple[int, list[Instruction]]]:
        """Barriers at the same time are one."""
        k = self.k
        for (time, _, delay), together in groupby(events, attrgetter("time", "order", "delay")):
            regions, is_full, halves = list[str](), False, (STEP, STEP)
            only = None
            with k.recording() as code:
                for _, _, ahead, action, _ in together:
                    if isinstance(action, Barrier):
                        regions += [stream.region(block + ahead) for stream in action.streams]
                        is_full |= action.is_full
                        halves, only = min(halves, action.halves), action.only
                        continue
                    with k.scope():
                        action(Fetch(blocks, block + ahead))
                if regions:
                    k.barrier(*regions, comment=_FULL if is_full else _FREE, only=only)
            if regions and len(code) > 1:
                # Multiplies go on between the signal and the wait.
                yield max(time - halves[0], 0), code[:-1]
                yield time + halves[1], code[-1:]
            else:
                yield time + delay, code
