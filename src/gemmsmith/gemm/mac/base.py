"""What the K loop asks of a multiplier."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.tiling import Port, Tiling
from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import File
from gemmsmith.lang import Kernel, Value

Sums = Sequence[Sequence[Value]]
"""The accumulators of each fragment of B with each fragment of A."""


@dataclass(frozen=True, eq=False)
class Step:
    """The operands of one step along K."""

    tiling: Tiling
    index: int
    a: Sequence[Value]
    b: Sequence[Value]
    packed: Mapping[str, Value]
    """This iteration's scales and indices, by argument name."""
    scratch: Sums = ()
    """Registers for partial sums, if the multiplier asked for them."""
    fresh: bool = False
    """The products replace the sums instead of adding to them."""


@dataclass(frozen=True)
class Shape:
    """One fragment of A times one of B, for one step."""

    name: str
    ports: tuple[Port, Port]
    result_lanes: Layout
    result_elements: Layout
    instructions: int
    cycles: float
    file: File
    """Where the sums are kept."""
    scratch_file: File | None = None
    """Where a second set of sums is kept, if it needs one."""
    least_depth: int = 1
    row_block: int | None = None
    """A wave's rows of A must lie within one block of this many."""
    b_is_first: bool = False
    """Among the instruction's inputs."""
    arithmetic_per_register: int = 0
    """Vector instructions to prepare each register of A."""

    def registers(self, sums: int, beside: int) -> dict[File, int]:
        """In each file, for so many registers of sums and so many other vector registers."""
        counts = {File.VGPR: beside, File.AGPR: 0}
        for file in filter(None, (self.file, self.scratch_file)):
            counts[file] += sums
        return counts


class Mac(ABC):
    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    def packed_feeds(self, tiling: Tiling) -> tuple[PackedFeed, ...]:
        """What it reads besides A and B."""
        return ()

    def registers(self, tiling: Tiling) -> int:
        """Vector registers that it needs besides fragments, packed inputs and sums."""
        return 0

    @abstractmethod
    def multiply(self, k: Kernel, sums: Sums, step: Step) -> None:
        """Add a step's products: every fragment of A, for each fragment of B in turn."""


def clear(k: Kernel, sums: Sums) -> None:
    for column in sums:
        for tile in column:
            k.move(tile.reg, 0)
