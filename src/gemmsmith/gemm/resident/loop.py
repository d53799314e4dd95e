"""The loop over blocks of B's columns.

While a column is multiplied, the one before goes through the epilogue. A block has one barrier,
between its last read of LDS and the next block's first. It frees this block's buffer, which the
next iteration fills again. The loop is unrolled until buffers and registers repeat.
"""

from collections.abc import Iterator
from itertools import count

from gemmsmith.gemm.inputs import input_tile
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.resident.feeds import (
    Columns,
    ColumnScales,
    load_resident,
    load_resident_scales,
)
from gemmsmith.gemm.resident.products import Products, ScaledProducts
from gemmsmith.gemm.resident.stages import StreamedStages
from gemmsmith.gemm.sink.walk import ColumnWalk
from gemmsmith.ir.program import Instruction
from gemmsmith.isa.units import Unit, unit_of
from gemmsmith.lang import Value
from gemmsmith.lang.fences import wait_for_loads
from gemmsmith.passes.lowering.interleave import interleave

Timed = tuple[float, list[Instruction]]
"""Code, and when it is due in steps from the block's start."""


class ColumnLoop:
    def __init__(self, plan: Plan, job: Job) -> None:
        """Emit all that comes before the loop."""
        resident = plan.resident
        assert resident is not None
        self.plan, self.job, self.resident = plan, job, resident
        self.k = k = job.k
        blocks = resident.k // plan.tiling.block_k
        self.side, self.steps = plan.tiling.b.fragment.rows, blocks * plan.tiling.b.steps
        self.width, self.length = resident.columns * self.side, resident.columns * self.steps
        self.unroll = resident.unroll
        self.ahead = resident.sets - 1
        assert self.unroll * self.length % resident.sets == 0

        a, b = input_tile(plan, job, "a"), input_tile(plan, job, "b")
        k.section("Fetch the first columns of B")
        is_scaled = plan.problem.a.product_scales is not None
        self.feeds: list[Columns | ColumnScales] = [Columns(plan, job, b)]
        if is_scaled:
            self.feeds.append(ColumnScales(plan, job, b))
        self.conveyors = [feed.conveyor for feed in self.feeds]
        # The loop waits for A, and so for all that is loaded before it.
        for block in range(1 if resident.is_staged else resident.lead):
            self._fetch(block)
        k.section("Prepare the epilogue")
        self.stages = StreamedStages(plan, job, self.unroll * resident.columns)
        self.walk = ColumnWalk(self.stages, plan.tiling, plan.sink.multiplied, None)
        for turn in range(self.unroll * resident.columns - 1):
            self.stages.fetch(turn, turn * self.side)
        scales = load_resident_scales(plan, job, a, blocks) if is_scaled else None
        k.section("Load the wave's rows of A, for the whole K")
        fragments = load_resident(plan, job, a, blocks)
        k.section("Fill the pipeline")
        if resident.is_staged:
            for conveyor in self.conveyors:
                for piece in range(len(conveyor.pieces)):
                    conveyor.write(0, piece)
            self._fetch(1)
        self.products = (
            Products(plan, k, fragments)
            if scales is None
            else ScaledProducts(plan, k, fragments, scales)
        )
        sizes = {"b_fragments": plan.tiling.b.fragment.registers}
        sizes |= {"b_scales": 1} if is_scaled else {}
        self.sets = [
            k.registers(resident.sets * size, name).split(size) for name, size in sizes.items()
        ]
        for feed in self.feeds:
            feed.prepare()
        # Else the loop's waits would count what is under way now, and not its own accesses.
        wait_for_loads(k)
        self._barrier(0)
        for number in range(self.ahead):
            self._read(number)

    def _fetch(self, block: int) -> None:
        for conveyor in self.conveyors:
            with self.k.scope():
                for piece, place in enumerate(conveyor.places(self.k.constant(block * self.width))):
                    conveyor.load(place, block, piece)

    def _barrier(self, *blocks: int) -> None:
        buffers = [each.buffers[n % len(each.buffers)] for each in self.conveyors for n in blocks]
        self.k.barrier(*buffers, comment="the next columns are in LDS")

    def _set(self, number: int) -> list[Value]:
        return [sets[number % len(sets)] for sets in self.sets]

    def _read(self, number: int) -> None:
        """For a step, counted through the unrolled loop."""
        block, within = divmod(number, self.length)
        for feed, registers in zip(self.feeds, self._set(number), strict=True):
            feed.read(block, *divmod(within, self.steps), registers)

    def run(self) -> None:
        k, columns = self.k, self.job.spans["b"].rows
        first = k.variable(0, name="first_column")
        # At first there is none, and its stores are out of range.
        before = k.variable(columns, name="column_before")
        endings = [k.label("last_column") for _ in range(self.unroll)]
        k.section("Main loop: multiply a column of fragments, and store the one before")
        with self.stages.usual_way():
            with k.loop("resident_loop") as loop:
                for block in range(self.unroll):
                    code = k.start_block()
                    with k.skippable():
                        spine, times = self._block(block, first.now(), before.now())
                    before.set(first + (self.width - self.side))
                    first.set(first + self.width)
                    if block < self.unroll - 1:
                        k.jump(endings[block], first >= columns)
                    else:
                        loop.repeat_if(first < columns)
                    code.hot = True
                    k.settle([code])
                    interleave(code, spine, times, k.target)
            for block in reversed(range(self.unroll)):
                k.start_block(endings[block]).heading = "Store the last column"
                with k.skippable():
                    self.products.finish((block + 1) * self.length)
                    self._store((block + 1) * self.resident.columns - 1, before.now())
                if block:
                    k.emit("s_endpgm")

    def _store(self, turn: int, column: Value) -> None:
        self.stages.take_turn(turn)
        self.walk.straight(column, self.products.sums(turn))

    def _block(
        self, block: int, first: Value, before: Value
    ) -> tuple[dict[Instruction, int], dict[Instruction, float]]:
        """Emit it, and return what `interleave` must know."""
        k = self.k
        later = [*self._refills(block, first), *self._epilogues(block, first, before)]
        later.sort(key=lambda each: each[0])
        spine: dict[Instruction, int] = {}
        times: dict[Instruction, float] = {}
        for step in range(self.length):
            number = block * self.length + step
            with k.recording() as code:
                if step + self.ahead == self.length:
                    self._barrier(block, block + 1)
                self._read(number + self.ahead)
            times |= dict.fromkeys(code, step)
            with k.recording() as code:
                self.products.multiply(number, self._set(number))
            spine |= dict.fromkeys(code, step)
            while later and later[0][0] < step + 1:
                time, code = later.pop(0)
                k.blocks[-1].instructions += code
                times |= dict.fromkeys(code, time)
        return spine, times

    def _refills(self, block: int, first: Value) -> Iterator[Timed]:
        """Evenly, up to the barrier."""
        spacing = (self.length - self.ahead) / sum(len(each.pieces) for each in self.conveyors)
        times = count(0, spacing)
        for conveyor in self.conveyors:
            with self.k.aside() as addresses:
                places = conveyor.places(first + self.resident.lead * self.width)
            for piece, place in enumerate(places):
                with self.k.aside() as code:
                    conveyor.write(block + 1, piece)
                    conveyor.load(place, block + self.resident.lead, piece)
                yield next(times), code if piece else addresses + code

    def _epilogues(self, block: int, first: Value, before: Value) -> Iterator[Timed]:
        """Each spread over the next column's steps."""
        k, columns = self.k, self.resident.columns
        start = min(self.products.settling, self.steps - 0.5)
        for column in range(columns):
            turn = block * columns + column - 1
            with k.aside() as code:
                self._store(turn, first + (column - 1) * self.side if column else before)
                self.stages.fetch(turn, first + (column - 1 + self.unroll * columns) * self.side)
            parts = list(_parts(code))
            for number, part in enumerate(parts):
                share = number / len(parts)
                yield column * self.steps + start + share * (self.steps - start), part


def _parts(code: list[Instruction]) -> Iterator[list[Instruction]]:
    """Scalar code stays with what follows it, since other code would change SCC."""
    first = 0
    for end, instruction in enumerate(code, 1):
        if unit_of(instruction.mnemonic) is not Unit.SALU or end == len(code):
            yield code[first:end]
            first = end
