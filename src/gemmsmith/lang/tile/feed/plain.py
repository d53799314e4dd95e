"""From memory straight to registers, in any layout: scales, a bias, or a tile that no MMA takes."""

from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.feed.loads import Loads
from gemmsmith.lang.tile.feed.strip import Chunk, Strip
from gemmsmith.lang.tile.layouts import COLUMN, ROW, WIDEST_ACCESS, TileLayout, as_value
from gemmsmith.lang.tile.schedule.routes import HELD, Supply
from gemmsmith.lang.tile.words import scattered
from gemmsmith.lang.values import Value


class PlainStream(Stream):
    period = 2
    can_stagger = True

    def __init__(self, strip: Strip, layout: TileLayout) -> None:
        """The rows of `layout` are lines in memory."""
        k, size = strip.k, strip.format.bits // 8
        self._format, self._runs = strip.format, layout.runs(WIDEST_ACCESS // size)
        self.supply = Supply(HELD, len(self._runs))
        width = len(self._runs[0].elements) * size

        def chunks() -> list[Chunk]:
            line, column = (as_value(k, layout.threads(k.thread, axis)) for axis in (ROW, COLUMN))
            byte = column * size
            return [Chunk(line, byte, run.row, run.column * size) for run in self._runs]

        self._loads = Loads(strip, width, chunks)
        self._copies = [
            [k.registers(-(-width // 4), strip.name) for _ in self._runs]
            for _ in range(self.period)
        ]

    def wide_end(self) -> Value:
        return self._loads.wide_end()

    def fetch_first(self, blocks: BlockRange) -> None:
        self._loads.load_first_block(blocks, self._copies[0])

    def prepare(self, blocks: BlockRange) -> None:
        self._loads.prepare(blocks)

    def load(self, block: Fetch, piece: int) -> None:
        with self._loads.place(block, piece) as place:
            place.load(self._loads.width, into=self._copies[block.number % self.period][piece])

    def words(self, block: int) -> list[Value]:
        loaded = zip(self._runs, self._copies[block % self.period], strict=True)
        return scattered([(run.elements, registers) for run, registers in loaded], self._format)
