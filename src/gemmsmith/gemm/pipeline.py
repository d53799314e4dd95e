"""The K loop, as `timetable` has it: a prologue, and iterations that each multiply one tile.

Fetches past the end of K read nothing, so there is no drain, and the loop is unrolled until
buffers and registers repeat, so every LDS offset is a constant.

A tile that needs careful loads (see `feed.window`) can only be the first of a sweep. K's ragged
end is therefore summed first, and the whole tiles follow it in the same sweep. If several tiles
are ragged, each but the last is a sweep of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, reduce
from math import lcm

from gemmsmith.gemm.feed.base import Fetch, Stream, Sweep
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.tiling import Tiling
from gemmsmith.gemm.timetable import STEP, Action, Event, Timetable
from gemmsmith.ir.program import Instruction
from gemmsmith.lang import Condition, Value
from gemmsmith.passes.lowering.compares import drop_repeated_compares
from gemmsmith.passes.lowering.interleave import interleave


@dataclass(frozen=True, eq=False)
class Pipeline:
    job: Job
    tiling: Tiling
    streams: Sequence[Stream]

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(self.job.k.target, self.tiling, [each.supply for each in self.streams])

    def run(self, clear: Callable[[], None], multiply: Callable[[int, int], None]) -> None:
        """Call `clear` once, and `multiply(tile, step)` for every step of the job's K."""
        k = self.job.k
        for sweep, is_first in self._sweeps():
            self._prologue(sweep, clear, is_first)
            unroll = lcm(*(stream.period for stream in self.streams))
            k.section("Main loop")
            with k.loop("main_loop") as loop:
                for tile in range(unroll):
                    block = k.start_block()
                    wishes: dict[Instruction, float] = {}
                    spine = self._iteration(sweep, tile, multiply, wishes)
                    if tile < unroll - 1:
                        loop.exit_if(sweep.beyond <= tile * sweep.depth)
                    else:
                        sweep.beyond.set(sweep.beyond - unroll * sweep.depth)
                        loop.repeat_if(sweep.beyond > -sweep.depth)
                    block.hot = True
                    drop_repeated_compares(block, k.target)
                    interleave(block, spine, wishes, k.target)

    def _sweeps(self) -> Iterator[tuple[Sweep, Condition | None]]:
        job, depth = self.job, self.tiling.depth
        k, begin, end = job.k, job.k_begin, job.k_end
        k.section("Divide K into whole tiles and ragged ones")
        limits = [limit for stream in self.streams if (limit := stream.wide_end()) is not None]
        if not limits:
            beyond = k.variable((end - begin - depth).signed, name="k_beyond")
            yield Sweep(begin, None, begin + depth, beyond, depth), None
            return
        wide_end = (reduce(Value.min, limits) & -depth).max(begin).named("k_wide_end")
        ragged = k.variable(wide_end, name="k_ragged")
        with k.loop("sweep") as loop:
            # An empty K is one ragged tile with nothing in it.
            is_ragged = (ragged < end) | (wide_end == begin)
            first = ragged.where(is_ragged, begin).named("k_first")
            following = begin.where(is_ragged, begin + depth).named("k_next")
            ragged.set(ragged + depth)
            is_last = ragged >= end
            remaining = (wide_end - following).where(is_last, 0)
            beyond = k.variable(remaining.signed, name="k_beyond")
            yield Sweep(first, is_ragged, following, beyond, depth), ragged == wide_end + depth
            loop.exit_if(is_last)
            k.barrier(comment="the next sweep fills LDS afresh")
            loop.repeat()

    def _prologue(
        self, sweep: Sweep, clear: Callable[[], None], is_first: Condition | None
    ) -> None:
        k, events = self.job.k, self.timetable.prologue()
        k.section("Fetch the first tile")
        for stream in self.streams:
            stream.fetch_first(sweep)
        k.section("While it is on its way: clear the sums, and find each lane's places in LDS")
        with nullcontext() if is_first is None else k.when(is_first, "sums_begun"):
            clear()
        for stream in self.streams:
            stream.prepare(sweep)
        k.section("Fill the pipeline")
        for tile, event in events:
            if event.action is Action.HAND_OVER and not tile:
                event = event._replace(action=Action.FULL)
            if tile or event.action is not Action.LOAD:
                self._emit(event, Fetch(sweep, tile))

    def _iteration(
        self,
        sweep: Sweep,
        tile: int,
        multiply: Callable[[int, int], None],
        wishes: dict[Instruction, float],
    ) -> set[Instruction]:
        """Emit each step's multiplies and then its events. Return the multiplies."""
        code, events = self.job.k.blocks[-1].instructions, self.timetable.iteration()
        spine: set[Instruction] = set()
        for step in range(self.tiling.b.steps):
            start = len(code)
            multiply(tile, step)
            spine.update(code[start:])
            for ahead, event in events:
                if event.time // STEP == step:
                    start = len(code)
                    self._emit(event, Fetch(sweep, tile + ahead))
                    wishes |= dict.fromkeys(code[start:], event.time / self.timetable.length)
        return spine

    def _emit(self, event: Event, tile: Fetch) -> None:
        stream, number = self.streams[event.stream], tile.number
        with self.job.k.scope():
            match event.action:
                case Action.FREE:
                    self._barrier(number, comment="every wave has read this tile")
                case Action.FULL:
                    self._barrier(number, comment="the next tile is in LDS")
                case Action.HAND_OVER:
                    self._barrier(number - 1, number, comment="the next tile is in LDS")
                case Action.WRITE:
                    stream.write(number, event.piece)
                case Action.LOAD:
                    stream.load(tile, event.piece)
                case Action.READ:
                    stream.read(number, event.step, event.piece)

    def _barrier(self, *tiles: int, comment: str) -> None:
        regions = (stream.region(tile) for tile in tiles for stream in self.streams)
        self.job.k.barrier(*filter(None, regions), comment=comment)
