"""Element by element from a tensor of any order, to LDS. This is the feed of contractions.

Rows and K are packed indices. Each lane unpacks its rows once and its K every iteration, so
unlike the other feeds this one does vector arithmetic in the loop.
"""

from dataclasses import dataclass

from gemmsmith.gemm.contraction import PackedAxis
from gemmsmith.gemm.feed.base import Fetch, Stream, Sweep
from gemmsmith.gemm.feed.image import Image, LdsFeed, LdsStream, Pattern
from gemmsmith.gemm.job import Job, as_value
from gemmsmith.gemm.tiling import ROW, K, Side
from gemmsmith.gemm.timetable import Route
from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Buffer, Value, convert
from gemmsmith.lang.buffers import LARGEST


@dataclass(frozen=True)
class GatherFeed(LdsFeed):
    threads: Layout
    loads: Layout
    kind = "gather"

    @property
    def writes(self) -> Pattern:
        width = self.side.port.format.bits // 8
        return self.image.pattern(self.threads, self.loads, width, write=True)

    @property
    def registers(self) -> int:
        words = -(-self.side.source.format.bits // 32)
        offsets = len(set(self.loads.coordinates(ROW))) + 8
        addresses = self.image.address_registers(self.writes)
        return self.loads.size * words + offsets + addresses + self.image.reader_registers

    def bind(self, job: Job) -> Stream:
        return _GatherStream(self, job)


def plan_gather(target: Target, side: Side, buffers: int) -> GatherFeed:
    """Neighbouring lanes go along whichever of K and the rows has the tensor's fastest index."""
    count = side.threads.size
    if side.source.k_contiguous:
        along_k = min(side.depth, count)
        down = count // along_k
        threads = Layout.of((along_k, K, 1), (down, ROW, 1))
    else:
        down = max(min(side.extent & -side.extent, count), count // side.depth)
        along_k = count // down
        threads = Layout.of((down, ROW, 1), (along_k, K, 1))
    passes = -(-side.extent // down)
    loads = Layout.of((passes, ROW, down), (side.depth // along_k, K, along_k))
    image = Image(target, side, passes * down, side.depth * side.port.format.bits // 8, buffers)
    return GatherFeed(side, image.swizzled(), threads, loads)


class _GatherStream(LdsStream):
    def __init__(self, feed: GatherFeed, job: Job) -> None:
        # A piece is the loads at one K.
        self._in_piece = len(set(feed.loads.coordinates(ROW)))
        super().__init__(job.k, feed.image, Route.STAGED, feed.loads.size // self._in_piece)
        k, side = job.k, feed.side
        contraction = side.source.contraction
        assert contraction is not None
        self.feed, self.job = feed, job
        self._size = side.source.format.bits // 8
        batch, rows, self._along_k = (
            PackedAxis(k, contraction, side.name, axis)
            for axis in ("batch", "m" if side.name == "a" else "n", "k")
        )
        start = batch.offset(job.batch).times_wide(self._size, plus=k.fetch(side.name))
        self._buffer = Buffer(start, name=f"{side.name}_buffer")
        span, lane_row = job.spans[side.name], as_value(k, feed.threads(k.thread, ROW)).per_lane()
        self._rows = {
            row: self._in_range(rows, span.first + lane_row + row, lane_row + row, span.rows)
            for row in dict.fromkeys(feed.loads.coordinates(ROW))
        }
        self._lane_k = as_value(k, feed.threads(k.thread, K)).per_lane()
        words = -(-self._size // 4)
        self._staged = k.registers(feed.loads.size * words, f"{side.name}_staged").split(words)

    def _in_range(self, axis: PackedAxis, packed: Value, within: Value, limit: Value) -> Value:
        offset: Value = axis.offset(packed) * self._size
        return offset.per_lane().where(within.signed < limit.signed, LARGEST)

    def fetch_first(self, sweep: Sweep) -> None:
        for piece in range(self.supply.pieces):
            self._load(piece, sweep.first, self.job.k_end - sweep.first)

    def prepare(self, sweep: Sweep) -> None:
        super().prepare(sweep)
        self._writes = self.places(self.feed.writes, "write")
        self._next = self.k.variable(sweep.next - sweep.depth, name=f"{self.side.name}_k")

    def load(self, tile: Fetch, piece: int) -> None:
        if piece == 0:
            self._next.set(self._next + tile.sweep.depth)
        self._load(piece, self._next, tile.k_left)

    def write(self, tile: int, piece: int) -> None:
        for number in self._numbers(piece):
            self._write(tile, number)

    def _numbers(self, piece: int) -> range:
        return range(piece * self._in_piece, (piece + 1) * self._in_piece)

    def _load(self, piece: int, start: Value, left: Value) -> None:
        k, loads, numbers = self.k, self.feed.loads, self._numbers(piece)
        within = self._lane_k + loads(numbers[0], K)
        column = self._in_range(self._along_k, within + start, within, left)
        for number in numbers:
            row = self._rows[loads(number, ROW)]
            # The sum saturates, so that two offsets out of range do not wrap into it.
            offset = k.valu("v_add_nc_u32", row.reg, column.reg, modifiers=("clamp",))
            self._buffer.at(Value(k, offset)).load(self._size, into=self._staged[number])

    def _write(self, tile: int, number: int) -> None:
        stored, wanted = self.side.source.format, self.side.port.format
        element = self._staged[number]
        if stored != wanted:
            number_read = convert.element(element, stored, 0)
            element = self.k.registers(-(-wanted.bits // 32))
            convert.pack([number_read], wanted, element, exact=True)
        self._writes[self.buffer_index(tile)][number].store(element, wanted.bits // 8)
