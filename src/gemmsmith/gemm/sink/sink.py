"""From sums to D, through the epilogue's stages.

The code for one column of fragments is written once, and loops. Only the copy from that column's
accumulators into a fixed window of registers differs between turns, so the size of the code does
not grow with the tile's width, and a choice at run time is a uniform branch.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

from gemmsmith.gemm.job import Job, as_value, is_given
from gemmsmith.gemm.mac.base import Sums
from gemmsmith.gemm.remarks import remarked
from gemmsmith.gemm.sink import access
from gemmsmith.gemm.sink.exchange import Remap, add_slices
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.gemm.sink.stages import Stages
from gemmsmith.gemm.sink.window import Lanes, WindowShape, as_multiplied
from gemmsmith.gemm.tiling import ROW, Tiling
from gemmsmith.lang import Kernel, Lds, Value, convert
from gemmsmith.spec.epilogue import Epilogue, Tensor
from gemmsmith.spec.problem import Problem

_SLICES, _REMAP = "slices of K", "remapped window"
"""Parts of LDS, beside those that have a tensor's name."""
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
    """Reach matrices through buffer descriptors, where a tile allows it."""
    unstaged: frozenset[str] = frozenset()
    """Vectors along N that are not worth a copy in LDS."""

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
        """The vectors that are copied to LDS."""
        if self.tiling.b.count == 1:  # One window is one trip to memory either way.
            return []
        return [t for t in self.epilogue.inputs if t.shape == "n" and t.name not in self.unstaged]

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
            kind = convert.kind_of(self.problem.sums)
            with remarked(k, "Add up the slices of K that other threads summed"):
                add_slices(k, self.tiling, sums, kind, scratch[_SLICES])
        if partials and partials.reduction != "fused":
            k.section("Leave the partial sums to the second kernel")
            partials.hand_over(job, sums)
            return
        if partials:
            partials.share_out(job, sums)
        # While the partial sums are on their way.
        stages = self._stages(job, scratch)
        with remarked(k, "Count this wave in: the last to arrive finishes the tile"):
            finishes = partials.finishes(job) if partials else None
        with nullcontext() if finishes is None else k.when(finishes, "not_last"):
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
        if required := [tensor for tensor in self._staged if not tensor.optional]:
            self._copy_to_lds(job, required, scratch)
        for tensor in self._staged:
            if tensor.optional:
                with k.when(is_given(k, tensor.name), f"no_{tensor.name}"):
                    self._copy_to_lds(job, [tensor], scratch)

    def _copy_to_lds(self, job: Job, vectors: list[Tensor], scratch: dict[str, Lds]) -> None:
        k, extent = job.k, self.tiling.b.extent
        for tensor in vectors:
            with remarked(k, f"Copy the tile's part of {tensor.name} to LDS"):
                size, source = tensor.format.bits // 8, access.columns_buffer(job, tensor)
                for first in range(0, extent, k.threads):
                    with k.when(k.thread < extent - first):
                        offset = (k.thread + first) * size
                        source.at(offset).move_to(scratch[tensor.name].at(offset, size), size)
        k.barrier(*(scratch[t.name].region for t in vectors), comment="vectors along N are in LDS")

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
        with remarked(k, "Each lane's place in the tile"):
            lanes = Lanes(job, tiling, self.shape)
        stages = Stages(self.problem, self.epilogue, lanes, scratch, tile)
        self._stage_vectors(job, scratch)
        return stages

    def _finish(self, job: Job, sums: Sums | None, stages: Stages, scratch: dict[str, Lds]) -> None:
        k = job.k
        window = k.registers(len(self.multiplied.results) * self.problem.sums.bits // 32, "window")
        for column in self._each_column(job, sums, window):
            with remarked(k, "Deal the window anew through LDS, for wider stores"):
                dealt = self.remap.apply(k, window, scratch[_REMAP]) if self.remap else window
            stages.run(column, dealt)
        for name, totals in stages.totals.items():
            with remarked(k, f"Gather the wave's {name}, and update it atomically"):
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
            with remarked(k, f"On to the next of {count} columns"):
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
                with remarked(k, "The window, x: add up this column's parts from the workspace"):
                    self.partials.add_up(job, turn, places)
                continue
            assert sums is not None
            with remarked(k, "The window, x: copy this column's sums"):
                for j in k.switch(turn, len(sums), "column"):
                    held = [number for tile in sums[j] for number in tile.split(kind.size)]
                    for place, number in zip(places, held, strict=True):
                        place.set(number)
