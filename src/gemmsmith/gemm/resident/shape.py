"""A workgroup's rows and K, and the registers, LDS and instructions that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from gemmsmith.gemm.plan import Plan, Resident
from gemmsmith.gemm.settings import MOST_RESIDENT_BYTES, Settings
from gemmsmith.gemm.sink.arithmetic import instructions_for, instructions_to_pack
from gemmsmith.gemm.work.kinds import Persistent
from gemmsmith.isa.targets import SIMDS, Feature, Target
from gemmsmith.lang.convert import rounds_by_adding
from gemmsmith.lang.tile.feed.forecast import CACHE_LINE
from gemmsmith.lang.tile.layouts import WIDEST_ACCESS
from gemmsmith.lang.tile.tiling import Atom
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.problem import Problem

SIDE = 16
"""Rows of a fragment."""
OVERRUN = 512
"""Columns past a workgroup's last, more than its loop ever forms an address for."""
MAPPING = 16
"""Rows of tiles that neighbouring workgroups take, with the same columns."""
ROWS = (256, 128)
"""Of a workgroup. With fewer, B alone would be more to load than a large tile's operands."""
COLUMNS = (256, 128, 64)
"""Of the tile that serves other calls, best first."""
_STAGED_BYTES = 16 << 10
"""A block that is staged is loaded only one block ahead, so it must take long enough."""
_MOST_COLUMNS = min(COLUMNS) // SIDE
_SPARE_REGISTERS = 28
"""For addresses, and the epilogue's numbers in passing."""
_PARTIAL_REGISTERS = 18
_TESTING_FOR_NAN = 2
"""Instructions for each result, where rounding cannot branch."""


def block_k(problem: Problem) -> int:
    return max(8 * CACHE_LINE // problem.b.format.bits, 1)


@dataclass(frozen=True)
class Shape:
    problem: Problem
    epilogue: Epilogue
    target: Target
    atom: Atom
    k: int
    rows: int

    @property
    def row_bytes(self) -> int:
        return self.k * self.problem.b.format.bits // 8

    @property
    def steps(self) -> int:
        return self.k // self.atom.inputs[1].step

    @property
    def fragments(self) -> int:
        """Of A in a wave, for one step."""
        return self.rows // SIMDS // SIDE

    @property
    def results(self) -> int:
        """A lane's, from one fragment of B."""
        return self.fragments * self.atom.result_elements.size

    @property
    def is_scaled(self) -> bool:
        return self.problem.a.product_scales is not None

    @property
    def _threads(self) -> int:
        return SIMDS * self.target.wave_size

    def loads(self, rows: int) -> float:
        """A thread's, for so many rows of A or B."""
        return rows * self.row_bytes / (self._threads * WIDEST_ACCESS)

    def _vectors(self, shape: str) -> int:
        return sum(each.shape == shape for each in self.epilogue.inputs)

    @property
    def arithmetic(self) -> float:
        """Vector instructions for one fragment of B."""
        epilogue, target = self.epilogue, self.target
        working = [stage for stage in epilogue.stages if stage.idle is None]
        each = sum(instructions_for(f, in_pairs=False) for s in working for f in s.formulas)
        for form in (epilogue[stage.name].format for stage in working if stage.kind == "store"):
            each += instructions_to_pack(form, target)
            each += _TESTING_FOR_NAN * rounds_by_adding(form, target)
        each += self.problem.accumulator_type != self.problem.scalars
        return self.results * each + self.is_scaled * self.steps * (self.results + 1)

    @cached_property
    def resident(self) -> Resident | None:
        """The first that fits."""
        if self.k % block_k(self.problem) or not 0 < self.row_bytes <= MOST_RESIDENT_BYTES:
            return None
        return next(filter(self._fits, self._residents()), None)

    def _residents(self) -> Iterator[Resident]:
        is_staged = Feature.DIRECT_TO_LDS_16 not in self.target.features
        columns = 1 if self.loads(SIDE).is_integer() else 2
        room = min(_STAGED_BYTES // (SIDE * self.row_bytes), _MOST_COLUMNS)
        while is_staged and 2 * columns <= room:
            columns *= 2
        length = columns * self.steps
        for buffers in (2,) if is_staged else (4, 3):
            for sets in (4, 2):
                resident = Resident(self.k, columns, buffers, sets, is_staged)
                if sets <= max(length, 2) and resident.unroll * length % sets == 0:
                    yield resident

    def _fits(self, resident: Resident) -> bool:
        block = resident.columns * SIDE * self.row_bytes
        scales = self.is_scaled * -(-resident.columns * SIDE * self.steps // self._threads)
        lds_bytes = resident.buffers * (block + 4 * scales * self._threads)
        of_a = self.rows * self.row_bytes // 4 // self._threads
        registers = (
            max(of_a - self.target.agprs, 0)
            + (2 + self._vectors("m") + (self.problem.out.bits > 16)) * self.results
            + self._vectors("n") * resident.unroll * resident.columns
            + resident.sets * (self.atom.inputs[1].registers + self.is_scaled)
            + resident.is_staged * (block // 4 // self._threads + scales)
            + self.is_scaled * _PARTIAL_REGISTERS
            + _SPARE_REGISTERS
        )
        return lds_bytes <= self.target.lds_bytes and registers <= self.target.vgprs

    def other_calls(self, settings: Settings) -> Iterator[Settings]:
        """For the loop that serves every other call. It shares A's layout, and so the waves."""
        tiles = [(self.rows, each) for each in COLUMNS if self._has_room_for(each)]
        for tile in [settings.tile] if settings.tile else tiles:
            named = replace(settings, tile=tile, block_k=block_k(self.problem), waves=(SIMDS, 1))
            yield replace(named, split_k=1, resident_k=0, workgroups=None)

    def _has_room_for(self, columns: int) -> bool:
        """With block scales the accumulators share the vector registers."""
        return self.results * columns // SIDE <= self.target.vgprs // (1 + self.is_scaled)

    def added_to(self, plan: Plan, workgroups: int) -> Plan:
        return replace(plan, resident=self.resident, work=Persistent(plan.work.order, workgroups))
