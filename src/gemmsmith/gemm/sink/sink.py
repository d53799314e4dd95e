"""From sums to D, through the epilogue's stages.

The code for one column of fragments is written once, and loops. Only the copy from that column's
accumulators into a fixed window of registers differs between turns, so the size of the code does
not grow with the tile's width, and a choice at run time is a uniform branch.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

from gemmsmith.gemm.job import Job, as_value
from gemmsmith.gemm.mac.base import Sums
from gemmsmith.gemm.sink import access
from gemmsmith.gemm.sink.exchange import Remap, add_slices
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.gemm.sink.stages import Stages
from gemmsmith.gemm.sink.window import Lanes, WindowShape, as_multiplied
from gemmsmith.gemm.tiling import ROW, Tiling
from gemmsmith.lang import Kernel, Lds, Value, convert
from gemmsmith.spec.epilogue import Epilogue, Tensor
from gemmsmith.spec.problem import Problem

_SLICES, _REMAP = "slices", "remap"
_MOST_FETCHED_TOGETHER = 128
"""Bytes of arguments."""
_ALWAYS_NEEDED = ("beta", "c", "stride_c", "ldc", "d", "stride_d", "ldd", "partials", "flags")


@dataclass(frozen=True)
class Sink:
    problem: Problem
    epilogue: Epilogue
    tiling: Tiling
    partials: Partials | None
    through_lds: bool
    """Deal each window anew for wider stores."""
    descriptors: bool

    @cached_property
    def multiplied(self) -> WindowShape:
        return as_multiplied(self.tiling, self.problem.out)

    @cached_property
    def remap(self) -> Remap | None:
        number_bytes = self.problem.sums.bits // 8
        return Remap(self.tiling, self.multiplied, number_bytes) if self.through_lds else None

    @property
    def shape(self) -> WindowShape:
        return self.remap.after if self.remap else self.multiplied

    @property
    def _staged(self) -> list[Tensor]:
        """With one window there is one trip to memory either way."""
        along_n = [tensor for tensor in self.epilogue.inputs if tensor.shape == "n"]
        return along_n if self.tiling.b.count > 1 else []

    @cached_property
    def _scratch_sizes(self) -> dict[str, int]:
        tiling = self.tiling
        sizes = {t.name: tiling.b.extent * t.format.bits // 8 for t in self._staged}
        if tiling.slices > 1:
            sizes[_SLICES] = (
                tiling.a.extent * tiling.b.extent * tiling.slices * self.problem.sums.bits // 8
            )
        if self.remap:
            sizes[_REMAP] = self.remap.lds_bytes
        return sizes

    @property
    def lds_bytes(self) -> int:
        """It takes the place of the main loop's."""
        return sum(self._scratch_sizes.values())

    def accept(self, job: Job, sums: Sums) -> None:
        """In the kernel that multiplies."""
        k, partials = job.k, self.partials
        scratch = self._scratch(k)
        if scratch:
            k.section("LDS passes to the epilogue")
            k.barrier(comment="the main loop is done with it")
        if _SLICES in scratch:
            add_slices(k, self.tiling, sums, convert.kind_of(self.problem.sums), scratch[_SLICES])
        if partials and partials.reduction != "fused":
            k.section("Leave the partial sums to the second kernel")
            partials.hand_over(job, sums)
            return
        if partials:
            partials.share_out(job, sums)
        # While the partial sums are on their way.
        stages = self._stages(job, scratch)
        with k.when(partials.finishes(job), "not_last") if partials else nullcontext():
            self._finish(job, sums, stages, scratch)

    def complete(self, job: Job) -> None:
        """In the second kernel."""
        scratch = self._scratch(job.k)
        self._finish(job, None, self._stages(job, scratch), scratch)

    def _scratch(self, k: Kernel) -> dict[str, Lds]:
        places, start = {}, 0
        for name, size in self._scratch_sizes.items():
            places[name] = Lds(k, None, start, f"epilogue_{name}")
            start += size
        k.lds_bytes = max(k.lds_bytes, start)
        return places

    def _stage_vectors(self, job: Job, scratch: dict[str, Lds]) -> None:
        k = job.k
        for tensor in self._staged:
            size, source = tensor.format.bits // 8, access.columns_buffer(job, tensor)
            for first in range(0, self.tiling.b.extent, k.threads):
                with k.when(k.thread < self.tiling.b.extent - first):
                    offset = (k.thread + first) * size
                    source.at(offset).move_to(scratch[tensor.name].at(offset, size), size)
        if self._staged:
            k.barrier(
                *(scratch[t.name].region for t in self._staged),
                comment="vectors along N are in LDS",
            )

    def _stages(self, job: Job, scratch: dict[str, Lds]) -> Stages:
        k, tiling = job.k, self.tiling
        k.section("Epilogue, a column of fragments at a time")
        late = [each for each in k.parameters if each.name not in k.arguments]
        if sum(each.size for each in late) > _MOST_FETCHED_TOGETHER:
            late = [each for each in late if each.name in _ALWAYS_NEEDED]
        # One wait then covers them all. Those that nothing uses are dropped.
        for parameter in late:
            k.fetch(parameter.name)
        described = self.descriptors and not self.shape.wave_rows
        tile = (tiling.a.extent, tiling.b.extent) if described else None
        stages = Stages(self.problem, self.epilogue, Lanes(job, tiling, self.shape), scratch, tile)
        self._stage_vectors(job, scratch)
        return stages

    def _finish(self, job: Job, sums: Sums | None, stages: Stages, scratch: dict[str, Lds]) -> None:
        k = job.k
        window = k.registers(len(self.multiplied.results) * self.problem.sums.bits // 32, "window")
        for column in self._each_column(job, sums, window):
            stages.run(
                column, self.remap.apply(k, window, scratch[_REMAP]) if self.remap else window
            )
        for totals in stages.totals.values():
            totals.publish()

    def _each_column(self, job: Job, sums: Sums | None, window: Value) -> Iterator[Value]:
        """Fill the window and yield its distance from the first."""
        k, count = job.k, self.tiling.b.count
        if count == 1:
            self._fill(job, sums, window, as_value(k, 0))
            yield as_value(k, 0)
            return
        turn = k.variable(0, name="column_fragment")
        with k.loop("epilogue") as loop:
            self._fill(job, sums, window, turn)
            yield self.tiling.b.fragments(turn.at_most(count - 1), ROW)
            turn.set(turn + 1)
            loop.repeat_if(turn < count)

    def _fill(self, job: Job, sums: Sums | None, window: Value, turn: Value) -> None:
        k, kind = job.k, convert.kind_of(self.problem.sums)
        numbers = zip(self.multiplied.results, window.split(kind.size), strict=True)
        places = [
            number.view(kind) for _, number in sorted(numbers, key=lambda pair: pair[0].accumulator)
        ]
        ways: Iterator[bool] | list[bool] = [sums is None]
        if sums is not None and job.share:
            ways = k.either(job.share.parts > 1, "own_sums")
        for from_workspace in ways:
            if from_workspace:
                assert self.partials is not None
                self.partials.add_up(job, turn, places)
                continue
            assert sums is not None
            for j in k.switch(turn, len(sums), "column"):
                held = [number for tile in sums[j] for number in tile.split(kind.size)]
                for place, number in zip(places, held, strict=True):
                    place.set(number)
