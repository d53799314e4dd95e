"""A pipeline's code, as its schedule has it: a prologue, and iterations that each take one block.

Fetches past the end read nothing, so there is no drain, and the loop is unrolled until buffers and
registers repeat, so every LDS offset is a constant.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, takewhile
from operator import attrgetter

from gemmsmith.ir.program import Instruction
from gemmsmith.isa.units import Unit, timing, unit_of
from gemmsmith.lang import cluster
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.pipeline.phases import Barrier, Phase
from gemmsmith.lang.tile.pipeline.stages import Index, Iteration
from gemmsmith.lang.tile.schedule.modulo import STEP, ModuloSchedule, Placed, Rank
from gemmsmith.lang.tile.schedule.routes import STAGED, Action
from gemmsmith.passes.lowering.compares import drop_repeated_compares
from gemmsmith.passes.lowering.interleave import interleave

_FULL, _FREE = "the next tile is in LDS", "every wave has read this tile"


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
        for stream in self.streams:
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
    def _is_bound_by_latency(self) -> bool:
        """Then the first multiplies may as well wait until every buffer's load has gone."""
        cycles = sum(phase.steps * phase.step_cycles for phase in self.phases)
        return cycles < timing(self.k.target).vmem

    def _goes_at_once(self, event: Placed[Action | Barrier], awaited: bool) -> bool:
        if event.order[0] != Rank.LOAD:
            return False
        stream = self.streams[event.order[1]]
        is_urgent = self._is_bound_by_latency or (awaited and stream.supply.route is STAGED)
        return is_urgent and event.block < (stream.free_places or stream.period)

    def loop(self, blocks: BlockRange) -> None:
        k, unroll, step = self.k, self.unroll, blocks.step
        if self.index:
            index = k.variable(blocks.first, name="block")
            following = k.variable(blocks.next, name="next_block")
        k.section("Main loop")
        multicast = next((each.multicast for each in self.streams if each.multicast), None)
        with k.loop("main_loop") as loop:
            if multicast:
                cluster.arrive(k, multicast.is_speaker)
                if unroll == 1:
                    cluster.await_others(k)
            for number in range(unroll):
                k.start_block()
                first, iteration = len(k.blocks) - 1, Iteration(number)
                spine: dict[Instruction, int] = {}
                times: dict[Instruction, float] = {}
                # What the author's functions make ends with the iteration.
                with k.skippable() if self.runs_functions else nullcontext():
                    if self.index:
                        iteration.results[self.index] = index.now().at_most(blocks.first.high)
                    self._iteration(blocks, iteration, spine, times)
                    if self.index:
                        index.set(following)
                        following.set(following + step)
                if multicast and number == 0 and unroll > 1:
                    cluster.await_others(k)
                written = k.blocks[first:]
                if number < unroll - 1:
                    loop.exit_if(blocks.beyond <= number * step)
                else:
                    if blocks.stagger:
                        blocks.stagger.before_end.set(blocks.stagger.before_end - unroll)
                    blocks.beyond.set(blocks.beyond - unroll * step)
                    loop.repeat_if(blocks.beyond > -step)
                if self.runs_functions:
                    k.settle(written)
                for block in written:
                    block.hot = True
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
    ) -> None:
        """Emit each step and then its events, and note what `interleave` must know of them."""
        starts = [phase.start * STEP for phase in self.phases]
        for number, phase in enumerate(self.phases):
            for step in range(phase.steps):
                events = self._by_step.get(phase.start + step, [])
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
            with k.recording() as code:
                for _, _, ahead, action, _ in together:
                    if isinstance(action, Barrier):
                        regions += [stream.region(block + ahead) for stream in action.streams]
                        is_full |= action.is_full
                        halves = min(halves, action.halves)
                        continue
                    with k.scope():
                        action(Fetch(blocks, block + ahead))
                if regions:
                    k.barrier(*regions, comment=_FULL if is_full else _FREE)
            if regions and len(k.dialect.barrier) > 1:
                # Multiplies go on between the signal and the wait.
                yield max(time - halves[0], 0), code[:-1]
                yield time + halves[1], code[-1:]
            else:
                yield time + delay, code
