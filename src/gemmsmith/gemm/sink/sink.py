"""From accumulators to D, through the epilogue's stages.

The code for one column of fragments is written once, and loops. Only the copy from that column's
accumulators into fixed registers differs between turns, so the size of the code does
not grow with the tile's width, and a choice at run time is a uniform branch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from operator import itemgetter
from typing import NamedTuple

from gemmsmith.gemm.job import Job, is_given
from gemmsmith.gemm.sink import access
from gemmsmith.gemm.sink.columns import ColumnLayout, Lanes, as_multiplied
from gemmsmith.gemm.sink.exchange import Remap, add_slices, slices_lds_bytes
from gemmsmith.gemm.sink.gathering import Gathering
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.gemm.sink.stages import Stages
from gemmsmith.lang import Kernel, Lds, Value, convert
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.mac.base import Accumulators
from gemmsmith.lang.tile.tiling import ROW, Tiling
from gemmsmith.spec.epilogue import Epilogue, Tensor
from gemmsmith.spec.problem import Problem

_SLICES, _REMAP = "slices of K", "remapped column"
"""Parts of LDS, beside those that have a tensor's name."""
_MOST_FETCHED_TOGETHER = 128
"""Bytes of arguments."""
_ALWAYS_NEEDED = ("beta", "c", "stride_c", "ldc", "d", "stride_d", "ldd", "partials", "flags")
_EPILOGUE_REGISTERS = 30
"""Besides two and a half columns: one in hand, and what is loaded for it."""
_LANE_REGISTERS = 6
"""A lane's row and column, its rows left, and its offset in D."""


class SinkNeeds(NamedTuple):
    registers: Column
    """Vector ones, besides the accumulators. They take the place of the main loop's."""
    lds_bytes: Column


def forecast_sink(
    column_registers: Column, columns: Column, threads: Column, slices: Column
) -> SinkNeeds:
    """For many tilings at once, before any is laid out."""
    return SinkNeeds(
        _EPILOGUE_REGISTERS + (5 * column_registers + 1) // 2,
        (slices > 1) * slices_lds_bytes(column_registers * columns, threads),
    )


class Prepared(NamedTuple):
    stages: Stages
    vectors: dict[Tensor, list[Value]]
    """Each thread's elements of those that go to LDS."""


@dataclass(frozen=True)
class Sink:
    problem: Problem
    epilogue: Epilogue
    tiling: Tiling
    partials: Partials | None
    through_lds: bool
    """Rearrange each column through LDS, for wider stores."""
    descriptors: bool
    """Reach matrices through buffer descriptors, where a tile allows it."""
    unstaged: frozenset[str] = frozenset()
    """Vectors along N that are not worth a copy in LDS."""
    prepares_early: bool = False
    """Load the vectors and find the addresses before the main loop, which then holds them."""

    @cached_property
    def multiplied(self) -> ColumnLayout:
        return as_multiplied(self.tiling, self.problem.out)

    @cached_property
    def remap(self) -> Remap | None:
        number_bytes = self.problem.accumulator_type.bits // 8
        return Remap(self.tiling, self.multiplied, number_bytes) if self.through_lds else None

    @property
    def layout(self) -> ColumnLayout:
        return self.remap.after if self.remap else self.multiplied

    @property
    def _staged(self) -> list[Tensor]:
        """The vectors that are copied to LDS."""
        if self.tiling.b.count == 1:  # One column is one trip to memory either way.
            return []
        return [t for t in self.epilogue.inputs if t.shape == "n" and t.name not in self.unstaged]

    @cached_property
    def _scratch_sizes(self) -> dict[str, int]:
        tiling = self.tiling
        sizes = {t.name: tiling.b.extent * t.format.bits // 8 for t in self._staged}
        if tiling.slices > 1:
            registers = tiling.column_registers(self.problem.accumulator_type) * tiling.b.count
            sizes[_SLICES] = slices_lds_bytes(registers, tiling.threads)
        if self.remap:
            sizes[_REMAP] = self.remap.lds_bytes
        return sizes

    @property
    def lds_bytes(self) -> int:
        """It takes the place of the main loop's."""
        return sum(self._scratch_sizes.values())

    @property
    def early_registers(self) -> int | None:
        """Vector ones that preparing early holds. None if this epilogue cannot."""
        epilogue, layout = self.epilogue, self.layout
        if self.partials and self.partials.reduction != "fused":
            return None
        if any(
            t.optional or t.types or (t.shape != "mn" and t.name in epilogue.outputs)
            for t in epilogue.tensors
        ):
            return None
        along_n = max(
            len({each.n for each in layout.results}),
            -(-self.tiling.b.extent // self.tiling.threads),
        )
        counts = {"m": len(layout.rows), "n": along_n, "scalar": 1}
        vectors = (counts.get(t.shape, 0) * -(-t.format.bits // 32) for t in epilogue.inputs)
        return _LANE_REGISTERS + sum(vectors)

    def prepare(self, job: Job) -> Prepared:
        """Emit what does not need the accumulators, and start the loads of vectors."""
        k, tiling = job.k, self.tiling
        k.section("Prepare the epilogue")
        late = [each for each in k.parameters if each.name not in k.arguments]
        if sum(each.size for each in late) > _MOST_FETCHED_TOGETHER:
            late = [each for each in late if each.name in _ALWAYS_NEEDED]
        # One wait then covers them all. Those that nothing uses are dropped.
        for parameter in late:
            k.fetch(parameter.name)
        if self.partials and self.prepares_early:
            k.arguments |= {name: k.fetch(name) for name in ("partials", "flags")}
        described = self.descriptors and self.layout.lanes_are_all_or_nothing
        tile = (tiling.a.extent, tiling.b.extent) if described else None
        with remarked(k, "Each lane's place in the tile"):
            lanes = Lanes(job, tiling, self.layout)
        vectors = {t: self._load_vector(job, t) for t in self._staged if not t.optional}
        return Prepared(Stages(self.problem, self.epilogue, lanes, self._scratch(k), tile), vectors)

    def accept(
        self, job: Job, accumulators: Accumulators, prepared: Prepared | None = None
    ) -> None:
        """In the kernel that multiplies."""
        k, partials = job.k, self.partials
        scratch = self._scratch(k)
        if scratch:
            k.section("LDS passes to the epilogue")
            k.barrier(comment="the main loop is done with it")
        if _SLICES in scratch:
            kind = convert.kind_of(self.problem.accumulator_type)
            with remarked(k, "Add up the slices of K that other threads summed"):
                add_slices(k, self.tiling, accumulators, kind, scratch[_SLICES])
        if partials and partials.reduction != "fused":
            k.section("Leave the partial sums to the second kernel")
            partials.hand_over(job, accumulators)
            return
        if partials:
            partials.share_out(job, accumulators)
        # While the partial sums are on their way.
        stages = self._stages(job, scratch, prepared or self.prepare(job))
        if not partials:
            self._finish(job, accumulators, None, stages, scratch)
            return
        with remarked(k, "Find the parts in the workspace"):
            parts = Gathering(partials, job)
        with remarked(k, "Count this wave in: the last to arrive finishes the tile"):
            finishes = partials.finishes(job)
        with k.when(finishes, "not_last"):
            if is_whole := partials.is_gathered_whole:
                with remarked(k, "Add up the tile's parts from the workspace"):
                    parts.add_up_all(accumulators)
            self._finish(job, accumulators, None if is_whole else parts, stages, scratch)

    def complete(self, job: Job) -> None:
        """In the second kernel."""
        assert self.partials is not None
        scratch = self._scratch(job.k)
        stages = self._stages(job, scratch, self.prepare(job))
        with remarked(job.k, "Find the parts in the workspace"):
            parts = Gathering(self.partials, job)
        self._finish(job, None, parts, stages, scratch)

    def _scratch(self, k: Kernel) -> dict[str, Lds]:
        places, start = {}, 0
        for name, size in self._scratch_sizes.items():
            places[name] = Lds(k, None, start, f"epilogue_{name}")
            start += size
        k.lds_bytes = max(k.lds_bytes, start)
        return places

    def _load_vector(self, job: Job, tensor: Tensor) -> list[Value]:
        k, size = job.k, tensor.format.bits // 8
        with remarked(k, f"Load the tile's part of {tensor.name}"):
            source = access.columns_buffer(job, tensor).at(k.thread * size)
            firsts = range(0, self.tiling.b.extent, k.threads)
            return [(source + first * size).load(size) for first in firsts]

    def _copy_to_lds(
        self, k: Kernel, vectors: dict[Tensor, list[Value]], scratch: dict[str, Lds]
    ) -> None:
        for tensor, elements in vectors.items():
            size, extent = tensor.format.bits // 8, self.tiling.b.extent
            with remarked(k, f"Copy {tensor.name} to LDS"):
                for first, element in zip(range(0, extent, k.threads), elements, strict=True):
                    with k.when(k.thread < extent - first):
                        scratch[tensor.name].at((k.thread + first) * size, size).store(
                            element, size
                        )
        k.barrier(*(scratch[t.name].region for t in vectors), comment="vectors along N are in LDS")

    def _stages(self, job: Job, scratch: dict[str, Lds], prepared: Prepared) -> Stages:
        k = job.k
        k.start_block().heading = "Epilogue, a column of fragments at a time"
        if prepared.vectors:
            self._copy_to_lds(k, prepared.vectors, scratch)
        for tensor in self._staged:
            if tensor.optional:
                with k.when(is_given(k, tensor.name), f"no_{tensor.name}"):
                    self._copy_to_lds(k, {tensor: self._load_vector(job, tensor)}, scratch)
        return prepared.stages

    def _finish(
        self,
        job: Job,
        accumulators: Accumulators | None,
        parts: Gathering | None,
        stages: Stages,
        scratch: dict[str, Lds],
    ) -> None:
        k = job.k
        values = k.registers(
            len(self.multiplied.results) * self.problem.accumulator_type.bits // 32, "x"
        )
        if parts:
            with remarked(k, "Load the first column's parts"):
                parts.start()
        for turn, column in self._each_column(k):
            stages.read_ahead(column)
            self._fill(job, accumulators, parts, values, turn)
            with remarked(k, "Rearrange the column through LDS, for wider stores"):
                arranged = self.remap.apply(k, values, scratch[_REMAP]) if self.remap else values
            stages.run(column, arranged)
        for name, totals in stages.totals.items():
            with remarked(k, f"Gather the wave's {name}, and update it atomically"):
                totals.publish()

    def _each_column(self, k: Kernel) -> Iterator[tuple[Value, Value]]:
        """Its number, and its distance from the first."""
        count = self.tiling.b.count
        if count == 1:
            yield as_value(k, 0), as_value(k, 0)
            return
        turn = k.variable(0, name="column_fragment")
        with k.loop("epilogue") as loop:
            yield turn, self.tiling.b.fragment_rows(turn.at_most(count - 1), ROW)
            with remarked(k, f"On to the next of {count} columns"):
                turn.set(turn + 1)
                loop.repeat_if(turn < count)

    def _fill(
        self,
        job: Job,
        accumulators: Accumulators | None,
        parts: Gathering | None,
        values: Value,
        turn: Value,
    ) -> None:
        k, kind = job.k, convert.kind_of(self.problem.accumulator_type)
        numbers = zip(self.multiplied.results, values.split(kind.size), strict=True)
        places = [
            number.view(kind) for _, number in sorted(numbers, key=lambda pair: pair[0].accumulator)
        ]
        ways: Iterator[bool] | list[bool] = [accumulators is None]
        if accumulators is not None and parts:
            ways = k.either(parts.share.parts > 1, "own_accumulators")
        for from_workspace in ways:
            if from_workspace:
                assert parts is not None
                with remarked(k, "Into x: add up this column's parts from the workspace"):
                    parts.add_up(turn, places)
                continue
            assert accumulators is not None
            with remarked(k, "Into x: copy this column's accumulators"):
                for j in k.switch(turn, len(accumulators), "column"):
                    self._copy_column(accumulators[j], values)

    def _copy_column(self, tiles: Sequence[Value], values: Value) -> None:
        """In runs, which the target may move two registers at a time."""
        results = self.multiplied.results
        length = gcd(self.multiplied.accumulator_run, self.tiling.result_elements.size)
        size = length * self.problem.accumulator_type.bits // 32
        firsts = (result.accumulator // length for result in results[::length])
        held = [run for tile in tiles for run in tile.split(size)]
        for first, place in sorted(zip(firsts, values.split(size), strict=True), key=itemgetter(0)):
            place.set(held[first])
