"""From a buffer that the host has laid out for this kernel, straight to registers.

Scales, sparse indices and an operand shuffled beforehand all come this way. The buffer is a
series of chunks, one for each tile along the operand and each iteration along K, padded at the
edges, so every load is whole and neighbouring lanes read neighbouring bytes.
"""

from abc import abstractmethod
from dataclasses import dataclass, field

from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang.buffers import Buffer
from gemmsmith.lang.places import split_offset
from gemmsmith.lang.tile.feed.base import BlockRange, Feed, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import FeedNeeds, Share, in_registers
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.feed.walk import Walk
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.schedule.routes import HELD, Supply
from gemmsmith.lang.tile.tiling import FragmentLayout, K, MmaOperand
from gemmsmith.lang.values import Value

VALUES = "values"


@dataclass(frozen=True)
class PackedFeed(Feed):
    holds: str
    """`values`, `scales` or `indices`."""
    bits: int
    threads: Layout
    vector: Layout
    """The items that lie together for one thread, padded to whole words."""
    repeats: Layout = field(default_factory=Layout)
    """Further vectors of a thread, each after those of all threads."""
    block: tuple[int, int] = (1, 1)
    """How many rows, and how much of K, one item stands for."""
    bank: int | None = None
    copies: int = 2
    """Blocks that its registers hold."""
    kind = "shuffled"

    @property
    def argument(self) -> str:
        return self.operand.name if self.holds == VALUES else f"{self.operand.name}_{self.holds}"

    @property
    def vector_bytes(self) -> int:
        return -(-self.vector.size * self.bits // 32) * 4

    @property
    def words(self) -> int:
        return self.vector_bytes // 4 * self.repeats.size

    @property
    def chunk_bytes(self) -> int:
        return 4 * self.words * self.threads.distinct().size

    @property
    def registers(self) -> int:
        return self.copies * self.words + 1

    @property
    def packed_inputs(self) -> tuple["PackedFeed", ...]:
        return (self,)

    def bind(self, strip: Strip) -> "PackedStream":
        return PackedStream(self, strip)


def plan_shuffled(target: Target, operand: MmaOperand, buffers: int) -> PackedFeed:
    fragment = operand.fragment
    together = (
        fragment.run
        if fragment.format.bits == 6
        else min(fragment.run, 128 // fragment.format.bits)
    )
    repeats = fragment.elements.every(together).then(operand.fragment_rows).then(operand.all_steps)
    vector = Layout.of((together, K, 1))
    return PackedFeed(operand, VALUES, fragment.format.bits, operand.threads, vector, repeats)


def forecast_shuffled(share: Share) -> FeedNeeds:
    return in_registers(share)


def sparse_indices(operand: MmaOperand, fragment: FragmentLayout) -> PackedFeed:
    """Two bits for each stored element of A, laid out as `fragment` says: its place among four."""
    items = fragment.elements.then(operand.fragment_rows).then(operand.all_steps)
    return PackedFeed(
        operand, "indices", 2, operand.spread(fragment.lanes).then(operand.waves), items
    )


class Chunks:
    """Where a strip's chunks lie in a packed buffer."""

    def __init__(self, feed: PackedFeed, strip: Strip) -> None:
        packed = strip.tile.packed
        assert packed is not None
        before = packed.strip.times_wide(strip.tile.shape[1].ceil_div(strip.length))
        self._start = packed.address(feed.argument) + before * feed.chunk_bytes
        self._strip, self._bytes = strip, feed.chunk_bytes

    def at(self, index: Value) -> Value:
        """The chunk of the block that begins there."""
        strip = self._strip
        chunk = as_value(strip.k, index // (strip.length * strip.spacing))
        return chunk.times_wide(self._bytes, plus=self._start)


class ChunkStream(Stream):
    """The walk along a packed buffer. Subclasses say where a chunk's pieces go."""

    can_stagger = True

    def __init__(self, feed: PackedFeed, strip: Strip) -> None:
        self.feed, self._strip = feed, strip
        self._chunks = Chunks(feed, strip)

    def fetch_first(self, blocks: BlockRange) -> None:
        first = Buffer(self._chunks.at(blocks.first), self.feed.chunk_bytes)
        first.empty_unless(blocks.first < self._strip.end)
        for piece in range(self.supply.pieces):
            self._load(first, 0, piece)

    def prepare(self, blocks: BlockRange) -> None:
        size, name = self.feed.chunk_bytes, f"{self.feed.argument}_buffer"
        self._walk = Walk(blocks, Buffer(self._chunks.at(blocks.next), size, name), size)

    def load(self, block: Fetch, piece: int) -> None:
        if piece == 0:
            self._walk.enter(block)
        self._load(self._walk.buffer, block.number, piece)
        if piece == self.supply.pieces - 1:
            self._walk.leave(block)

    @abstractmethod
    def _load(self, buffer: Buffer, block: int, piece: int) -> None: ...


class PackedStream(ChunkStream):
    def __init__(self, feed: PackedFeed, strip: Strip) -> None:
        super().__init__(feed, strip)
        self.period = feed.copies
        parts = feed.operand.steps if feed.holds == VALUES else 1
        self.supply = Supply(HELD, feed.repeats.size, parts=parts, copies=feed.copies)
        k = strip.k
        lanes = as_value(k, feed.threads.rank(k.thread) * feed.vector_bytes).per_lane()
        per_repeat = feed.chunk_bytes // feed.repeats.size
        self._loads = []
        for repeat in range(feed.repeats.size):
            excess, _ = split_offset(
                repeat * per_repeat + feed.vector_bytes, k.dialect.buffer_offsets
            )
            excess = min(excess, repeat * per_repeat)
            offset = (lanes + excess).named(f"{feed.argument}_offset")
            self._loads.append((offset, repeat * per_repeat - excess))
        name = f"{feed.argument}_packed"
        self._copies = [k.registers(feed.words, name, bank=feed.bank) for _ in range(self.period)]

    def registers(self, block: int) -> Value:
        return self._copies[block % self.period]

    def _load(self, buffer: Buffer, block: int, piece: int) -> None:
        size, (lanes, offset) = self.feed.vector_bytes, self._loads[piece]
        into = self.registers(block).part(piece * size // 4, size // 4)
        (buffer.at(lanes) + offset).load(size, into=into)
