"""Which thread holds which part of a workgroup's tile.

A and B are treated alike, as two sides. A side's rows are the M of A or the N of B. A wave holds
its rows in fragments, each the operand of one multiply, for one step along K at a time.

Take a 64x32x32 tile on 2x1 waves, and an instruction of 16x16x16. Side A has an `extent` of 64, a
`wave_extent` of 32 and a `count` of 2 fragments; so has B a count of 2. An iteration is 2 `steps`,
each of 2x2 multiplies. The sums from one fragment of B are a column.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from gemmsmith.index.layout import Layout
from gemmsmith.spec.contraction import Contraction
from gemmsmith.spec.formats import Format

ROW, K = "row", "k"
M, N = "m", "n"
SLICE = "slice"
"""Threads that differ only along this axis sum different parts of K for the same place in D."""


@dataclass(frozen=True)
class Port:
    """How a multiplier wants one fragment. K counts stored elements."""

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
class Source:
    """An input matrix as it lies in memory."""

    name: str
    format: Format
    k_contiguous: bool
    k_per_element: int
    contraction: Contraction | None = None


class Bank(NamedTuple):
    """A bank of registers that holds a side's fragments and some columns of sums."""

    number: int
    columns: range


@dataclass(frozen=True)
class Side:
    source: Source
    port: Port
    extent: int
    depth: int
    """Stored elements along K in one iteration."""
    waves: Layout
    """The first row of each wave, and where its slice of the depth begins."""
    granule: int
    interleaved: int
    """That many fragments take turns along the rows, `granule` rows at a time. A lane's
    results from them are then neighbours in D, and can be stored together."""
    sets: int
    """With more sets of registers, a step's fragments arrive while earlier steps' are in use."""
    bank: Bank | None = None

    @property
    def name(self) -> str:
        return self.source.name

    def waves_along(self, axis: str) -> int:
        return prod(digit.size for digit in self.waves.digits if digit.axis == axis)

    @property
    def steps(self) -> int:
        return self.depth // self.waves_along(K) // self.port.step

    @property
    def wave_extent(self) -> int:
        return self.extent // self.waves_along(ROW)

    @property
    def count(self) -> int:
        """Fragments in a wave."""
        return self.wave_extent // self.port.rows

    @cached_property
    def fragments(self) -> Layout:
        """The first row of each fragment."""
        return Layout.of(
            (self.interleaved, ROW, self.granule),
            (self.count // self.interleaved, ROW, self.port.rows * self.interleaved),
        )

    def spread(self, within_fragment: Layout, axis: str = ROW) -> Layout:
        """Rows of one fragment, as rows of the tile."""
        return within_fragment.spread(axis, self.granule, self.interleaved)

    @cached_property
    def threads(self) -> Layout:
        """Where each thread's part of a fragment begins."""
        return self.spread(self.port.lanes).then(self.waves)

    @property
    def all_steps(self) -> Layout:
        return Layout.of((self.steps, K, self.port.step))


@dataclass(frozen=True)
class Tiling:
    a: Side
    b: Side
    wave_starts: Layout
    result_lanes: Layout
    """From its wave's start, the M and N of each lane's first sum."""
    result_elements: Layout
    """From there, the M and N of each sum that a thread has from one pair of fragments."""
    pair_cycles: float
    """To multiply one pair of fragments."""

    @property
    def step_cycles(self) -> float:
        return self.a.count * self.b.count * self.pair_cycles

    def column_registers(self, sums: Format) -> int:
        """A thread's, for the sums from one fragment of B."""
        return self.a.count * self.result_elements.size * sums.bits // 32

    @cached_property
    def result_threads(self) -> Layout:
        return self.result_lanes.then(self.wave_starts)

    @property
    def slices(self) -> int:
        return prod(digit.size for digit in self.result_threads.digits if digit.axis == SLICE)

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.a, self.b

    @property
    def depth(self) -> int:
        return self.b.depth

    @property
    def threads(self) -> int:
        return self.result_threads.size
