"""Element by element from a tensor of any order, to LDS. This is the feed of contractions.

Rows and K are packed indices. Each lane unpacks its rows once and its K every iteration, so
unlike the other feeds this one does vector arithmetic in the loop.
"""

from dataclasses import dataclass

from gemmsmith.gemm.contraction import PackedAxis
from gemmsmith.gemm.feed.base import Feed, Fetch, Phase, Stream
from gemmsmith.gemm.feed.image import Image, LdsStream, Pattern
from gemmsmith.gemm.job import Job, as_value
from gemmsmith.gemm.tiling import ROW, K, Side
from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Buffer, Value, convert
from gemmsmith.lang.buffers import LARGEST


@dataclass(frozen=True)
class GatherFeed(Feed):
    threads: Layout
    loads: Layout
    image: Image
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

    @property
    def lds_bytes(self) -> int:
        return self.image.size * self.image.buffers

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
    return GatherFeed(side, threads, loads, image.swizzled())


class _GatherStream(LdsStream):
    phase = Phase.FILL

    _next: Value
    """Set by the first fetch of a sweep."""

    def __init__(self, feed: GatherFeed, job: Job) -> None:
        super().__init__(job.k, feed.image)
        k, side = job.k, feed.side
        contraction = side.source.contraction
        assert contraction is not None
        self.feed, self.job = feed, job
        self.lead = max(2, feed.image.buffers)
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
        self._writes = self.places(feed.writes, "write")
        words = -(-self._size // 4)
        self._staged = k.registers(feed.loads.size * words, f"{side.name}_staged").split(words)

    def _in_range(self, axis: PackedAxis, packed: Value, within: Value, limit: Value) -> Value:
        offset: Value = axis.offset(packed) * self._size
        return offset.per_lane().where(within.signed < limit.signed, LARGEST)

    def fetch(self, tile: Fetch) -> None:
        k, sweep, loads = self.k, tile.sweep, self.feed.loads
        if tile.ahead:
            left = tile.k_left
            self._next.set(self._next + sweep.depth)
            start = self._next
        else:
            start, left = sweep.first, self.job.k_end - sweep.first
            self._next = k.variable(sweep.next - sweep.depth, name=f"{self.side.name}_k")
        columns: dict[int, Value] = {}
        for number, staged in enumerate(self._staged):
            if tile.ahead:
                self._write(tile.number - 1, number)
            along_k = loads(number, K)
            if along_k not in columns:
                within = self._lane_k + along_k
                columns[along_k] = self._in_range(self._along_k, within + start, within, left)
            row = self._rows[loads(number, ROW)]
            # The sum saturates, so that two offsets out of range do not wrap into it.
            offset = k.valu("v_add_nc_u32", row.reg, columns[along_k].reg, modifiers=("clamp",))
            self._buffer.at(Value(k, offset)).load(self._size, into=staged)

    def _write(self, tile: int, number: int) -> None:
        stored, wanted = self.side.source.format, self.side.port.format
        element = self._staged[number]
        if stored != wanted:
            number_read = convert.element(element, stored, 0)
            element = self.k.registers(-(-wanted.bits // 32))
            convert.pack([number_read], wanted, element, exact=True)
        self._writes[self.buffer_index(tile)][number].store(element, wanted.bits // 8)
