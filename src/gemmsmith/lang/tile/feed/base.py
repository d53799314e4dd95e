"""What a pipeline asks of a feed.

A `Feed` is part of a plan. Bound to a matrix it becomes a `Stream`, which says by what route and
in how many pieces a block travels. The schedule decides when each piece goes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.memory import Multicast
from gemmsmith.lang.tile.schedule.routes import Supply
from gemmsmith.lang.tile.tiling import MmaOperand
from gemmsmith.lang.values import Value


@dataclass(frozen=True, eq=False)
class Stagger:
    """See `feed.walk`."""

    skipped: Value
    before_end: Value
    """The number of the block after which the walk goes back, counted as `Fetch.number` is."""


@dataclass(frozen=True, eq=False)
class BlockRange:
    """One run of the main loop: a first block from anywhere, then a range of blocks in order."""

    first: Value
    first_is_ragged: Condition | None
    """Whether the first block needs masked loads. None if no stream has such a thing."""
    next: Value
    beyond: Value
    """How much is still to come after the first block of the unrolled loop, as i32."""
    step: int
    stagger: Stagger | None = None


@dataclass(frozen=True, eq=False)
class Fetch:
    """A block to be fetched."""

    blocks: BlockRange
    number: int
    """Counts from the first block of the unrolled loop, or in the prologue of the range."""

    @property
    def following(self) -> "Fetch":
        return Fetch(self.blocks, self.number + 1)

    @property
    def exists(self) -> Condition:
        return self.blocks.beyond > (self.number - 1) * self.blocks.step

    @property
    def left(self) -> Value:
        """From this block's start to the end of the range, as i32."""
        return self.blocks.beyond - (self.number - 1) * self.blocks.step


class Stream(ABC):
    supply: Supply
    period: int
    """After how many iterations its registers and buffers repeat."""
    free_places: int | None = None
    """Blocks that the prologue can load before it waits, if not as many as `period`."""
    can_stagger: bool = False
    """Whether all its loads go by a `Walk`."""
    multicast: Multicast | None = None
    """Set if its loads are shared, which they are only while the workgroups keep in step."""

    def wide_end(self) -> Value | None:
        """Up to where full-width loads are right. None if they are everywhere.

        It may lie past the end, if a block that the end cuts short needs no care.
        """
        return None

    @abstractmethod
    def fetch_first(self, blocks: BlockRange) -> None:
        """Load all pieces of the range's first block."""

    @abstractmethod
    def prepare(self, blocks: BlockRange) -> None:
        """Emit what only later events need, so that the first loads do not wait for it."""

    @abstractmethod
    def load(self, block: Fetch, piece: int) -> None:
        """Blocks come in order, and so do their pieces."""

    def write(self, block: Fetch, piece: int) -> None:
        """Pass a staged piece to LDS."""
        raise NotImplementedError

    def region(self, block: int) -> str:
        """The LDS buffer that holds a block."""
        raise NotImplementedError

    def read(self, block: int, step: int, fragment: int, into: Value) -> None:
        """Bring a fragment from LDS."""
        raise NotImplementedError

    def registers(self, block: int) -> Value:
        """Those that hold a block which passes LDS by: its steps, each with its fragments."""
        raise NotImplementedError

    def fragments(self, block: int, step: int, operand: MmaOperand) -> Sequence[Value]:
        """Those of one step, for a block that passes LDS by."""
        return operand.of_step(self.registers(block).split(operand.fragment.registers), step)


@dataclass(frozen=True)
class Feed(ABC):
    operand: MmaOperand
    kind: ClassVar[str]
    can_multicast: ClassVar[bool] = False

    @property
    @abstractmethod
    def registers(self) -> int:
        """Vector registers that it holds throughout the loop."""

    @property
    def lds_bytes(self) -> int:
        return 0

    @property
    def packed_inputs(self) -> tuple["Feed", ...]:
        """What the host must lay out for it."""
        return ()

    def interruptible(self) -> "Feed":
        """For a loop in which any code may come between its pieces."""
        return self

    @abstractmethod
    def bind(self, strip: Strip) -> Stream:
        """Emit what is computed once, such as each lane's addresses."""
