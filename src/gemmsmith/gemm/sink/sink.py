"""From accumulators to D: what the epilogue needs, and when each part of it is emitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gemmsmith.gemm.job import Job, is_given
from gemmsmith.gemm.sink.arithmetic import instructions_for, instructions_to_pack
from gemmsmith.gemm.sink.columns import ColumnLayout, Lanes, as_multiplied
from gemmsmith.gemm.sink.exchange import Remap, add_slices, slices_lds_bytes
from gemmsmith.gemm.sink.gathering import Gathering
from gemmsmith.gemm.sink.owning import Owning
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.gemm.sink.stages import Stages, can_be_straight, usual_names
from gemmsmith.gemm.sink.staging import Loaded, copy_to_lds, load_vector, staged_bytes
from gemmsmith.gemm.sink.walk import ColumnWalk
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Kernel, Lds, Value, convert
from gemmsmith.lang.fences import wait_for_loads
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.mac.base import Accumulators
from gemmsmith.lang.tile.tiling import M, Tiling
from gemmsmith.spec.epilogue import Epilogue, Tensor
from gemmsmith.spec.problem import Problem

_SLICES, _REMAP = "slices of K", "remapped column"
"""Parts of LDS, beside those that have a tensor's name."""
_MOST_FETCHED_TOGETHER = 128
"""Bytes of arguments."""
_ALWAYS_NEEDED = ("beta", "c", "stride_c", "ldc", "d", "stride_d", "ldd", "partials", "flags")
_KEPT = ("beta", "d", "ldd", "partials", "flags")
"""Arguments that the main loop holds even where the epilogue is prepared after it."""
_EPILOGUE_REGISTERS = 30
"""Besides two and a half columns: one in hand, and what is loaded for it."""
_LANE_REGISTERS = 5
"""A lane's row and column and its rows left, besides its offsets in D."""
_MOST_HELD = 8
"""Elements of a vector along N that a lane keeps for all columns."""
_LONGEST_UNROLLED = 64
"""Instructions of a column. A longer one takes more time to fetch than to loop over."""
_MOST_UNROLLED = 96
"""Accumulators of a lane. The stores of more take longer than any loop."""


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


def is_unrolled(instructions: float, results: Column, columns: Column) -> Column:
    """For so many instructions on each of a column's results, if the stages allow it."""
    is_short = (instructions * results <= _LONGEST_UNROLLED) & (results * columns <= _MOST_UNROLLED)
    return is_short | (columns == 1)


class Prepared(NamedTuple):
    """What was emitted ahead of the main loop."""

    stages: Stages | None
    vectors: Loaded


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
    loads_early: bool = True
    """Failing that, load the arguments there, and the vectors for their way through LDS."""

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
    def _can_start_early(self) -> bool:
        if self.partials and self.partials.reduction != "fused":
            return False
        return not any(
            t.optional or t.types or (t.shape != "mn" and t.name in self.epilogue.outputs)
            for t in self.epilogue.tensors
        )

    @property
    def starts_early(self) -> bool:
        return self.prepares_early or (self.loads_early and self._can_start_early)

    @property
    def _has_few_columns(self) -> bool:
        columns = self.tiling.b.count
        return columns == 1 or columns * len(self.layout.columns) <= _MOST_HELD

    @cached_property
    def _held(self) -> list[Tensor]:
        """The vectors along N that stay in registers."""
        if not self._has_few_columns or (self.starts_early and not self.prepares_early):
            return []
        return [t for t in self.epilogue.inputs if t.shape == "n" and not t.optional]

    @cached_property
    def _staged(self) -> dict[Tensor, int]:
        """The vectors that are copied to LDS, and the elements of each that lanes read."""
        inputs, layout = self.epilogue.inputs, self.layout
        lengths = {"n": self.tiling.b.extent}
        if self.starts_early and not self.prepares_early:
            lengths["m"] = layout.threads.extent(M) + layout.rows[-1]
        elif self.tiling.b.count == 1:  # One column is one trip to memory either way.
            return {}
        wanted = (t for t in inputs if t not in self._held and t.name not in self.unstaged)
        return {t: lengths[t.shape] for t in wanted if t.shape in lengths}

    @property
    def _is_described(self) -> bool:
        return self.descriptors and self.layout.runs_are_all_or_nothing

    def _unrolls(self, target: Target) -> bool:
        """Whether the usual call has straight code of its own."""
        epilogue, layout, needed = self.epilogue, self.layout, usual_names(self.epilogue)
        if self.partials and not self.partials.is_gathered_whole:
            return False
        if not self._is_described or self.problem.result.rows.is_gathered:
            return False
        if not can_be_straight(epilogue):
            return False
        formulas = [f for each in epilogue.stages if each.idle is None for f in each.formulas]
        matrices = [t for t in epilogue.tensors if t.shape == "mn" and t.name in needed]
        each = sum(map(instructions_for, formulas))
        each += sum(instructions_to_pack(t.format, target) for t in matrices)
        return bool(is_unrolled(each, len(layout.results), self.tiling.b.count))

    @cached_property
    def _scratch_sizes(self) -> dict[str, int]:
        tiling = self.tiling
        sizes = {t.name: staged_bytes(t, n, tiling.threads) for t, n in self._staged.items()}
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
        if not self._can_start_early:
            return None
        along_n = max(len(layout.columns), -(-self.tiling.b.extent // self.tiling.threads))
        if self._has_few_columns:
            along_n = len(layout.columns) * self.tiling.b.count
        counts = {"m": len(layout.rows), "n": along_n, "scalar": 1}
        vectors = (counts.get(t.shape, 0) * -(-t.format.bits // 32) for t in epilogue.inputs)
        offsets = len(layout.rows) // layout.run if layout.masks_runs else 1
        return _LANE_REGISTERS + offsets + sum(vectors)

    def start(self, job: Job) -> Prepared:
        """For the wait on the main loop's first loads, if it `starts_early`."""
        k = job.k
        k.section("Prepare the epilogue")
        arguments = self._fetch(k)
        vectors = self._load_vectors(job)
        if not self.prepares_early:
            k.arguments |= {name: arguments[name] for name in _KEPT if name in arguments}
            return Prepared(None, vectors)
        k.arguments |= {name: k.fetch(name) for name in ("partials", "flags") if self.partials}
        return Prepared(self._new_stages(job), vectors)

    def _fetch(self, k: Kernel) -> dict[str, Value]:
        """One wait then covers them all. Those that nothing uses are dropped."""
        late = [each for each in k.parameters if each.name not in k.arguments]
        if sum(each.size for each in late) > _MOST_FETCHED_TOGETHER:
            late = [each for each in late if each.name in _ALWAYS_NEEDED]
        names = [each.name for each in late]
        if self._unrolls(k.target):
            names = [n for n in names if n not in ("c", "ldc") and not n.startswith("stride_")]
        return {name: k.fetch(name) for name in names}

    def _load_vectors(self, job: Job) -> Loaded:
        return {t: load_vector(job, t, n) for t, n in self._staged.items() if not t.optional}

    def _new_stages(self, job: Job) -> Stages:
        """Emit what does not need the accumulators."""
        k, tiling = job.k, self.tiling
        tile = (tiling.a.extent, tiling.b.extent) if self._is_described else None
        with remarked(k, "Each lane's place in the tile"):
            lanes = Lanes(job, tiling, self.layout)
        given = self.problem, self.epilogue, lanes, self._scratch(k), tile, self._held
        return Stages(*given, has_usual_way=self._unrolls(k.target))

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
        if not partials:
            self._finish(accumulators, None, self._stages(job, scratch, prepared), scratch)
            return
        # Else a wait for the loop's last, empty loads would have to be one for the stores too.
        wait_for_loads(k)
        if partials.is_owned:
            stages = self._stages(job, scratch, prepared)
            with k.when(Owning(partials, job, accumulators).finishes(), "not_finishing"):
                self._finish(accumulators, None, stages, scratch)
            return
        partials.share_out(job, accumulators)
        # While the partial sums are on their way.
        stages = self._stages(job, scratch, prepared)
        with remarked(k, "Find the parts in the workspace"):
            parts = Gathering(partials, job)
        with remarked(k, "Count this wave in: the last to arrive finishes the tile"):
            finishes = partials.finishes(job)
        with k.when(finishes, "not_last"):
            if is_whole := partials.is_gathered_whole:
                with remarked(k, "Add up the tile's parts from the workspace"):
                    parts.add_up_all(accumulators)
            self._finish(accumulators, None if is_whole else parts, stages, scratch)

    def complete(self, job: Job) -> None:
        """In the second kernel."""
        assert self.partials is not None
        scratch = self._scratch(job.k)
        stages = self._stages(job, scratch, None)
        with remarked(job.k, "Find the parts in the workspace"):
            parts = Gathering(self.partials, job)
        self._finish(None, parts, stages, scratch)

    def _scratch(self, k: Kernel) -> dict[str, Lds]:
        places, start = {}, 0
        for name, size in self._scratch_sizes.items():
            places[name] = Lds(k, None, start, f"epilogue_{name}")
            start += size
        k.lds_bytes = max(k.lds_bytes, start)
        return places

    def _stages(self, job: Job, scratch: dict[str, Lds], prepared: Prepared | None) -> Stages:
        k = job.k
        stages, vectors = prepared or (None, {})
        if not stages:
            k.section("Prepare the epilogue")
            self._fetch(k)
        if not prepared:
            vectors = self._load_vectors(job)
            stages = self._new_stages(job)
        k.start_block().heading = "Epilogue, a column of fragments at a time"
        if vectors:
            copy_to_lds(k, vectors, scratch)
        for tensor, length in self._staged.items():
            if tensor.optional:
                with k.when(is_given(k, tensor.name), f"no_{tensor.name}"):
                    copy_to_lds(k, {tensor: load_vector(job, tensor, length)}, scratch)
        return stages or self._new_stages(job)

    def _finish(
        self,
        accumulators: Accumulators | None,
        parts: Gathering | None,
        stages: Stages,
        scratch: dict[str, Lds],
    ) -> None:
        remap = (self.remap, scratch[_REMAP]) if self.remap else None
        ColumnWalk(stages, self.tiling, self.multiplied, remap).run(accumulators, parts)
