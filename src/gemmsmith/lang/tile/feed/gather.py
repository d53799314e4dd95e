"""Element by element from a tensor of any order, to LDS. This is the feed of a `GatheredTile`.

Each lane finds its rows' offsets once and its K's every iteration, so unlike the other feeds this
one does vector arithmetic in the loop.
"""

from dataclasses import dataclass

from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import convert
from gemmsmith.lang.buffers import LARGEST, Buffer
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import FeedNeeds, Share
from gemmsmith.lang.tile.feed.lds_layout import LdsFeed, LdsLayout, LdsStream, Pattern
from gemmsmith.lang.tile.feed.staged import forecast_staged
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.memory import GatheredTile
from gemmsmith.lang.tile.schedule.routes import STAGED
from gemmsmith.lang.tile.tiling import ROW, K, MmaOperand
from gemmsmith.lang.values import Value


@dataclass(frozen=True)
class GatherFeed(LdsFeed):
    threads: Layout
    loads: Layout
    kind = "gather"

    @property
    def writes(self) -> Pattern:
        width = self.operand.fragment.format.bits // 8
        return self.lds.pattern(self.threads, self.loads, width, write=True)

    @property
    def registers(self) -> int:
        words = -(-self.operand.source.format.bits // 32)
        offsets = len(set(self.loads.coordinates(ROW))) + 8
        addresses = self.lds.address_registers(self.writes)
        return self.loads.size * words + offsets + addresses + self.lds.reader_registers

    def bind(self, strip: Strip) -> Stream:
        return _GatherStream(self, strip)


def plan_gather(target: Target, operand: MmaOperand, buffers: int) -> GatherFeed:
    """Neighbouring lanes go along whichever of K and the rows has the tensor's fastest index."""
    count = operand.threads.size
    if operand.source.k_contiguous:
        along_k = min(operand.block_k, count)
        down = count // along_k
        threads = Layout.of((along_k, K, 1), (down, ROW, 1))
    else:
        down = max(min(operand.extent & -operand.extent, count), count // operand.block_k)
        along_k = count // down
        threads = Layout.of((down, ROW, 1), (along_k, K, 1))
    passes = -(-operand.extent // down)
    loads = Layout.of((passes, ROW, down), (operand.block_k // along_k, K, along_k))
    lds = LdsLayout(
        target, operand, passes * down, operand.block_k * operand.fragment.format.bits // 8, buffers
    )
    return GatherFeed(operand, lds.swizzled(), threads, loads)


def forecast_gather(share: Share) -> FeedNeeds:
    return forecast_staged(share, by_element=True)


class _GatherStream(LdsStream):
    free_places = 1

    def __init__(self, feed: GatherFeed, strip: Strip) -> None:
        # A piece is the loads at one K.
        self._in_piece = len(set(feed.loads.coordinates(ROW)))
        super().__init__(strip.k, feed.lds, STAGED, feed.loads.size // self._in_piece)
        k, operand = strip.k, feed.operand
        tile = strip.tile
        assert isinstance(tile, GatheredTile)
        self.feed, self._end = feed, strip.end
        self._size = operand.source.format.bits // 8
        rows, self._along_k = tile.offsets
        self._buffer = Buffer(tile.address, name=f"{operand.name}_buffer")
        lane_row = as_value(k, feed.threads(k.thread, ROW)).per_lane()
        self._rows = {
            row: self._in_range(rows(lane_row + row), lane_row + row, strip.existing)
            for row in dict.fromkeys(feed.loads.coordinates(ROW))
        }
        self._lane_k = as_value(k, feed.threads(k.thread, K)).per_lane()
        words = -(-self._size // 4)
        self._staged = k.registers(feed.loads.size * words, f"{operand.name}_staged").split(words)

    def _in_range(self, elements: Value, within: Value, limit: Value) -> Value:
        offset: Value = elements * self._size
        return offset.per_lane().where(within.signed < limit.signed, LARGEST)

    def fetch_first(self, blocks: BlockRange) -> None:
        for piece in range(self.supply.pieces):
            self._load(piece, blocks.first, self._end - blocks.first)

    def prepare(self, blocks: BlockRange) -> None:
        super().prepare(blocks)
        self._writes = self.places(self.feed.writes, "write")
        self._next = self.k.variable(blocks.next - blocks.step, name=f"{self.operand.name}_k")

    def load(self, block: Fetch, piece: int) -> None:
        if piece == 0:
            self._next.set(self._next + block.blocks.step)
        self._load(piece, self._next, block.left)

    def write(self, block: Fetch, piece: int) -> None:
        for number in self._numbers(piece):
            self._write(block.number, number)

    def _numbers(self, piece: int) -> range:
        return range(piece * self._in_piece, (piece + 1) * self._in_piece)

    def _load(self, piece: int, start: Value, left: Value) -> None:
        k, loads, numbers = self.k, self.feed.loads, self._numbers(piece)
        within = self._lane_k + loads(numbers[0], K)
        column = self._in_range(self._along_k(within + start), within, left)
        for number in numbers:
            row = self._rows[loads(number, ROW)]
            # The sum saturates, so that two offsets out of range do not wrap into it.
            offset = k.valu("v_add_nc_u32", row.reg, column.reg, modifiers=("clamp",))
            self._buffer.at(Value(k, offset)).load(self._size, into=self._staged[number])

    def _write(self, block: int, number: int) -> None:
        stored, wanted = self.operand.source.format, self.operand.fragment.format
        element = self._staged[number]
        if stored.rounded_to:
            element = self.k.registers(-(-wanted.bits // 32))
            convert.round_input(self._staged[number], 1, stored, wanted, element)
        elif stored != wanted:
            number_read = convert.element(element, stored, 0)
            element = self.k.registers(-(-wanted.bits // 32))
            convert.pack([number_read], wanted, element, exact=True)
        self._writes[self.buffer_index(block)][number].store(element, wanted.bits // 8)
