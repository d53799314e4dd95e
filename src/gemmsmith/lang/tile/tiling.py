"""Which thread holds which part of a workgroup's tile.

A and B are treated alike. An operand's rows are the M of A or the N of B. A wave holds its rows in
fragments, each the input of one multiply, for one step along K at a time.

Take a 64x32x32 tile on 2x1 waves, and an instruction of 16x16x16. A has an `extent` of 64, a
`wave_extent` of 32 and a `count` of 2 fragments; so has B a count of 2. An iteration is 2 `steps`,
each of 2x2 multiplies. The accumulators from one fragment of B are a column.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod

from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import File
from gemmsmith.lang.values import Value
from gemmsmith.spec.formats import Format
from gemmsmith.spec.operand import Operand

ROW, K = "row", "k"
M, N = "m", "n"
SETS = ((2, 2), (2, 1), (1, 2), (1, 1))
"""Of fragments for A and B, best first."""
SLICE = "slice"
"""Threads that differ only along this axis sum different parts of K for the same place in D."""


@dataclass(frozen=True)
class FragmentLayout:
    """How an instruction wants one fragment. K counts stored elements."""

    format: Format
    lanes: Layout
    elements: Layout
    """The K of each element in a lane's registers."""

    @property
    def rows(self) -> int:
        return self.lanes.extent(ROW)

    @property
    def step(self) -> int:
        return self.lanes.extent(K) + self.elements.extent(K) - 1

    @property
    def run(self) -> int:
        """Elements of a lane that are neighbours along K."""
        first = self.elements.digits[:1]
        return first[0].size if first and first[0].stride == 1 else 1

    @property
    def registers(self) -> int:
        return self.elements.size * self.format.bits // 32


@dataclass(frozen=True)
class MmaOperand:
    source: Operand
    fragment: FragmentLayout
    extent: int
    block_k: int
    """Stored elements along K in one iteration."""
    waves: Layout
    """The first row of each wave, and where its slice of K begins."""
    granule: int
    interleaved: int
    """That many fragments take turns along the rows, `granule` rows at a time. A lane's
    results from them are then neighbours in D, and can be stored together."""
    sets: int
    """With more sets of registers, a step's fragments arrive while earlier steps' are in use."""
    borrowers: int = 0
    """With one set and one step, so many of the last fragments use the registers of the first."""

    @property
    def name(self) -> str:
        return self.source.name

    def waves_along(self, axis: str) -> int:
        return prod(digit.size for digit in self.waves.digits if digit.axis == axis)

    @property
    def steps(self) -> int:
        return self.block_k // self.waves_along(K) // self.fragment.step

    @property
    def wave_extent(self) -> int:
        return self.extent // self.waves_along(ROW)

    @property
    def count(self) -> int:
        """Fragments in a wave."""
        return self.wave_extent // self.fragment.rows

    @property
    def held(self) -> int:
        """Fragments that have registers of their own, if they come from LDS."""
        return self.sets * self.count - self.borrowers

    @cached_property
    def fragment_rows(self) -> Layout:
        """The first row of each fragment."""
        return Layout.of(
            (self.interleaved, ROW, self.granule),
            (self.count // self.interleaved, ROW, self.fragment.rows * self.interleaved),
        )

    def of_step(self, fragments: Sequence[Value], step: int) -> Sequence[Value]:
        return fragments[step * self.count : (step + 1) * self.count]

    def spread(self, within_fragment: Layout, axis: str = ROW) -> Layout:
        """Rows of one fragment, as rows of the tile."""
        return within_fragment.spread(axis, self.granule, self.interleaved)

    @cached_property
    def threads(self) -> Layout:
        """Where each thread's part of a fragment begins."""
        return self.spread(self.fragment.lanes).then(self.waves)

    @property
    def all_steps(self) -> Layout:
        return Layout.of((self.steps, K, self.fragment.step))


def column_registers(a_count: int, result_elements: Layout, form: Format) -> int:
    """A thread's, for the accumulators from one fragment of B."""
    return a_count * result_elements.size * form.bits // 32


@dataclass(frozen=True)
class Tiling:
    a: MmaOperand
    b: MmaOperand
    wave_starts: Layout
    result_lanes: Layout
    """From its wave's start, the M and N of each lane's first accumulator."""
    result_elements: Layout
    """From there, the M and N of each accumulator that a thread has from one pair of fragments."""
    pair_cycles: float
    """To multiply one pair of fragments."""

    @property
    def step_cycles(self) -> float:
        return self.a.count * self.b.count * self.pair_cycles

    def column_registers(self, form: Format) -> int:
        return column_registers(self.a.count, self.result_elements, form)

    @cached_property
    def result_threads(self) -> Layout:
        return self.result_lanes.then(self.wave_starts)

    @property
    def slices(self) -> int:
        return prod(digit.size for digit in self.result_threads.digits if digit.axis == SLICE)

    @property
    def operands(self) -> tuple[MmaOperand, MmaOperand]:
        return self.a, self.b

    @property
    def block_k(self) -> int:
        return self.b.block_k

    @property
    def threads(self) -> int:
        return self.result_threads.size


@dataclass(frozen=True)
class Atom:
    """One fragment of A times one of B, for one step."""

    name: str
    inputs: tuple[FragmentLayout, FragmentLayout]
    result_lanes: Layout
    result_elements: Layout
    instructions: int
    cycles: float
    file: File
    """Where the accumulators are kept."""
    scratch_file: File | None = None
    """Where a second set of them is kept, if it needs one."""
    least_block_k: int = 1
    row_block: int | None = None
    """Interleaved fragments of A must lie within one block of this many rows."""
    b_is_first: bool = False
    """Among the instruction's inputs."""

    def registers(self, accumulators: int, beside: int) -> dict[File, int]:
        """In each file, for so many accumulator registers and so many other vector registers."""
        counts = {File.VGPR: beside, File.AGPR: 0}
        for file in filter(None, (self.file, self.scratch_file)):
            counts[file] += accumulators
        return counts

    def run(self, axis: str) -> int:
        """A lane's results that are neighbours along M or N."""
        first = self.result_elements.digits[:1]
        return first[0].size if first and first[0][1:] == (axis, 1) else 1

    def tiling(
        self,
        sources: Sequence[Operand],
        block: tuple[int, int, int],
        waves: tuple[int, int, int],
        interleavings: Sequence[tuple[int, int]],
        sets: tuple[int, int],
        borrowers: int = 0,
    ) -> Tiling:
        """An interleaving is a granule, and how many fragments should take turns.

        Only B has `borrowers`, since each fragment of A serves every column.
        """
        grid = Layout.of((waves[0], M, block[0] // waves[0]), (waves[1], N, block[1] // waves[1]))
        operands = []
        for index, (axis, other) in enumerate(((M, N), (N, M))):
            source, fragment, extent = sources[index], self.inputs[index], block[index]
            (granule, wanted), block_k = interleavings[index], block[2] // source.k_per_element
            starts = grid.renamed(**{axis: ROW, other: None})
            starts = starts.then(Layout.of((waves[2], K, block_k // waves[2])))
            turns = gcd(wanted, extent // waves[index] // fragment.rows)
            operands.append(
                MmaOperand(source, fragment, extent, block_k, starts, granule, turns, sets[index])
            )
        a, b = operands[0], replace(operands[1], borrowers=borrowers)
        lanes, elements = (
            b.spread(a.spread(layout, M), N) for layout in (self.result_lanes, self.result_elements)
        )
        starts = grid.then(Layout.of((waves[2], SLICE, 1)))
        return Tiling(a, b, starts, lanes, elements, self.cycles)
