"""What the K loop asks of a feed.

A `Feed` is part of the plan. Bound to a kernel it becomes a `Stream`, which says by what route and
in how many pieces a tile travels. The timetable decides when each piece goes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.tiling import Side
from gemmsmith.gemm.timetable import Supply
from gemmsmith.lang import Condition, Value

if TYPE_CHECKING:
    from gemmsmith.gemm.feed.packed import PackedFeed


@dataclass(frozen=True, eq=False)
class Sweep:
    """One run of the K loop: a first tile from anywhere in K, then a range of tiles in order."""

    first: Value
    first_is_ragged: Condition | None
    """Whether the first tile needs careful loads. None if no stream has such a thing."""
    next: Value
    beyond: Value
    """How much of K is still to come after the first tile of this lap of the loop, as i32."""
    depth: int


@dataclass(frozen=True, eq=False)
class Fetch:
    """A tile to be fetched."""

    sweep: Sweep
    number: int
    """Counts from the first tile of the loop's lap, or in the prologue of the sweep."""

    @property
    def exists(self) -> Condition:
        return self.sweep.beyond > (self.number - 1) * self.sweep.depth

    @property
    def k_left(self) -> Value:
        """From this tile's start to the end of the range, as i32."""
        return self.sweep.beyond - (self.number - 1) * self.sweep.depth


class Stream(ABC):
    supply: Supply
    period: int
    """After how many iterations its registers and buffers repeat."""

    def wide_end(self) -> Value | None:
        """The K up to which full-width loads stay inside the operand. None if any is fine."""
        return None

    @abstractmethod
    def fetch_first(self, sweep: Sweep) -> None:
        """Load all pieces of the sweep's first tile."""

    @abstractmethod
    def prepare(self, sweep: Sweep) -> None:
        """Emit what only later events need, so that the first loads do not wait for it."""

    @abstractmethod
    def load(self, tile: Fetch, piece: int) -> None:
        """Tiles come in order, and so do their pieces."""

    def write(self, tile: int, piece: int) -> None:
        """Pass a staged piece to LDS."""
        raise NotImplementedError

    def region(self, tile: int) -> str | None:
        """The LDS buffer that holds a tile."""
        return None

    def read(self, tile: int, step: int, fragment: int) -> None:
        """Bring a fragment from LDS, if that is where it is."""
        return

    @abstractmethod
    def fragments(self, tile: int, step: int) -> list[Value]: ...


@dataclass(frozen=True)
class Feed(ABC):
    side: Side
    kind: ClassVar[str]

    @property
    @abstractmethod
    def registers(self) -> int:
        """Vector registers that it holds throughout the loop."""

    @property
    def lds_bytes(self) -> int:
        return 0

    @property
    def packed_inputs(self) -> tuple["PackedFeed", ...]:
        """What the host must lay out for it."""
        return ()

    @abstractmethod
    def bind(self, job: Job) -> Stream:
        """Emit what is computed once for a job, such as each lane's addresses."""


def fragments_of_step(whole_tile: Value, side: Side, step: int) -> list[Value]:
    """For a feed that holds all steps of a tile in registers."""
    size = side.count * side.port.registers
    return whole_tile.part(step * size, size).split(side.port.registers)
