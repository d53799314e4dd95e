"""The K loop. Streams say how far ahead they fetch; the prologue and the barriers follow.

An iteration multiplies one tile, step by step, while each next step's fragments are read. Its
barrier comes after the last read of this tile and before the first of the next:

    step 0 | read 1 | ... | read last | (barrier) | fill | barrier | refill | last step | read 0

The first barrier is there only with a single LDS buffer. Fetches past the end of K read nothing,
so there is no drain, and the loop is unrolled until buffers and registers repeat, so every LDS
offset is a constant.

A tile that needs careful loads (see `feed.window`) can only be the first of a sweep. K's ragged
end is therefore summed first, and the whole tiles follow it in the same sweep. If several tiles
are ragged, each but the last is a sweep of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from math import lcm

from gemmsmith.gemm.feed.base import Fetch, Phase, Stream, Sweep
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.tiling import Tiling
from gemmsmith.ir.program import Instruction
from gemmsmith.lang import Condition, Value
from gemmsmith.passes.interleave import interleave


@dataclass(frozen=True, eq=False)
class Pipeline:
    job: Job
    tiling: Tiling
    a: Stream
    b: Stream
    others: Sequence[Stream]

    @property
    def streams(self) -> list[Stream]:
        return [*self.others, self.a, self.b]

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
                    spine = self._iteration(sweep, tile, multiply)
                    sweep.beyond.set(sweep.beyond - sweep.depth)
                    more = sweep.beyond > -sweep.depth
                    if tile < unroll - 1:
                        loop.exit_if(~more)
                    else:
                        loop.repeat_if(more)
                    block.hot = True
                    interleave(block, spine, k.target)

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
        k = self.job.k
        for tile in range(max(stream.lead for stream in self.streams)):
            k.section(f"Fetch tile {tile}")
            for stream in self.streams:
                if tile < stream.lead:
                    stream.fetch(Fetch(sweep, tile, ahead=tile))
            if tile == 0:
                k.section("Clear the sums while it is on its way")
                with nullcontext() if is_first is None else k.when(is_first, "sums_begun"):
                    clear()
        k.section("Read the first fragments")
        self._barrier(0, comment="the first tile is in LDS")
        self._read(0, 0)

    def _iteration(
        self, sweep: Sweep, tile: int, multiply: Callable[[int, int], None]
    ) -> set[Instruction]:
        """Emit one iteration in a plain order, and return its multiplies."""
        k, steps = self.job.k, self.tiling.b.steps
        code = k.blocks[-1].instructions
        spine: set[Instruction] = set()

        def fetch(phase: Phase) -> None:
            for stream in self.streams:
                if stream.phase is phase:
                    stream.fetch(Fetch(sweep, tile + stream.lead, stream.lead))

        def step(index: int) -> None:
            start = len(code)
            multiply(tile, index)
            spine.update(code[start:])

        fetch(Phase.EARLY)
        with k.aside() as fill:
            fetch(Phase.FILL)
        single_buffer = self._regions(tile) == self._regions(tile + 1)
        for index in range(1, steps):
            step(index - 1)
            self._read(tile, index)
            if not single_buffer:
                share = len(fill) // (steps - index + 1)
                code += fill[:share]
                del fill[:share]
        if single_buffer:
            self._barrier(tile, comment="every wave has read this tile")
        code += fill
        self._barrier(tile, tile + 1, comment="the next tile is in LDS")
        fetch(Phase.REFILL)
        step(steps - 1)
        self._read(tile + 1, 0)
        return spine

    def _regions(self, *tiles: int) -> list[str]:
        regions = (stream.region(tile) for tile in tiles for stream in self.streams)
        return [region for region in regions if region]

    def _barrier(self, *tiles: int, comment: str) -> None:
        if regions := self._regions(*tiles):
            self.job.k.barrier(*regions, comment=comment)

    def _read(self, tile: int, step: int) -> None:
        """In the order that their registers fall free, and then that they are needed."""
        a, b = self.tiling.sides
        order = [
            ((b.count - 1) * a.count + i if a.sets == 1 else -1, i, 1, i) for i in range(a.count)
        ]
        order += [
            ((j + 1) * a.count - 1 if b.sets == 1 else -1, j * a.count, 0, j)
            for j in range(b.count)
        ]
        for _, _, is_a, fragment in sorted(order):
            (self.a if is_a else self.b).read(tile, step, fragment)
