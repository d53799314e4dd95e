"""From a buffer that the host has laid out for this kernel, straight to registers.

Scales, sparse indices and an operand shuffled beforehand all come this way. The buffer is a
series of chunks, one for each tile along the side and each iteration along K, padded at the
edges, so every load is whole and neighbouring lanes read neighbouring bytes.
"""

from dataclasses import dataclass, field

from gemmsmith.gemm.feed.base import Feed, Fetch, Stream, Sweep, fragments_of_step
from gemmsmith.gemm.job import Job, as_value, size_of
from gemmsmith.gemm.tiling import K, Port, Side
from gemmsmith.gemm.timetable import Route, Supply
from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Buffer, Value
from gemmsmith.lang.places import split_offset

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
    kind = "shuffled"

    @property
    def argument(self) -> str:
        return self.side.name if self.holds == VALUES else f"{self.side.name}_{self.holds}"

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
        return 2 * self.words + 1

    @property
    def packed_inputs(self) -> tuple["PackedFeed", ...]:
        return (self,)

    def bind(self, job: Job) -> "PackedStream":
        return PackedStream(self, job)


def plan_shuffled(target: Target, side: Side, buffers: int) -> PackedFeed:
    port = side.port
    together = port.run if port.format.bits == 6 else min(port.run, 128 // port.format.bits)
    repeats = port.elements.every(together).then(side.fragments).then(side.all_steps)
    vector = Layout.of((together, K, 1))
    return PackedFeed(side, VALUES, port.format.bits, side.threads, vector, repeats)


def sparse_indices(side: Side, port: Port) -> PackedFeed:
    """Two bits for each stored element of A, dealt as `port` says: its place among four."""
    items = port.elements.then(side.fragments).then(side.all_steps)
    return PackedFeed(side, "indices", 2, side.spread(port.lanes).then(side.waves), items)


class PackedStream(Stream):
    period = 2

    def __init__(self, feed: PackedFeed, job: Job) -> None:
        self.feed, self.job = feed, job
        parts = feed.side.steps if feed.holds == VALUES else 1
        self.supply = Supply(Route.HELD, feed.repeats.size, parts=parts)
        k = job.k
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

    def registers(self, tile: int) -> Value:
        return self._copies[tile % self.period]

    def fragments(self, tile: int, step: int) -> list[Value]:
        return fragments_of_step(self.registers(tile), self.feed.side, step)

    def fetch_first(self, sweep: Sweep) -> None:
        job, feed = self.job, self.feed
        k = job.k
        chunk = job.spans[feed.side.name].index.times_wide(size_of(k, "k").ceil_div(sweep.depth))
        start = k.fetch(feed.argument) + k.fetch(f"stride_{feed.argument}") * job.batch
        self._start = start + chunk * feed.chunk_bytes
        first = Buffer(self._address(sweep.first, sweep.depth))
        first.empty_unless(sweep.first < job.k_end)
        for piece in range(self.supply.pieces):
            self._load(first, 0, piece)

    def prepare(self, sweep: Sweep) -> None:
        name = f"{self.feed.argument}_buffer"
        self._buffer = Buffer(self._address(sweep.next, sweep.depth), name=name)

    def load(self, tile: Fetch, piece: int) -> None:
        if piece == 0:
            self._buffer.empty_unless(tile.exists)
        self._load(self._buffer, tile.number, piece)
        if piece == self.supply.pieces - 1:
            self._buffer.advance(self.feed.chunk_bytes)

    def _load(self, buffer: Buffer, tile: int, piece: int) -> None:
        size, (lanes, offset) = self.feed.vector_bytes, self._loads[piece]
        into = self.registers(tile).part(piece * size // 4, size // 4)
        (buffer.at(lanes) + offset).load(size, into=into)

    def _address(self, k_index: Value, depth: int) -> Value:
        chunk = as_value(self.job.k, k_index // depth)
        return chunk.times_wide(self.feed.chunk_bytes, plus=self._start)
