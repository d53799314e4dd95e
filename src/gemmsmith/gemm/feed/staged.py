"""From memory to registers, and an iteration later to LDS.

It works on every target, and is the feed that can change the data on the way: it widens a
format that the multiplier lacks, and transposes an operand that is not contiguous along K.
"""

from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from gemmsmith.gemm.feed.base import Fetch, Stream, Sweep
from gemmsmith.gemm.feed.image import Image, LdsFeed, LdsStream, Pattern
from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.feed.window import Window, chunks_of
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.tiling import ROW, K, Side
from gemmsmith.gemm.timetable import Route
from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Value, convert, transpose
from gemmsmith.spec.formats import MX_BLOCK


class Deal(NamedTuple):
    """How a tile is dealt to threads, in blocks of `lines` loads of `elements` each."""

    threads: Layout
    blocks: Layout
    lines: int
    elements: int

    @property
    def rows(self) -> int:
        """Threads left over at the edge fill rows that nobody reads."""
        return self.threads.extent(ROW) + self.blocks.extent(ROW) - 1


@dataclass(frozen=True)
class StagedFeed(LdsFeed):
    deal: Deal
    scales: PackedFeed | None
    kind = "staged"

    @property
    def loads(self) -> Layout:
        return Layout.of((self.deal.lines, K, 1)).then(self.deal.blocks)

    @property
    def width(self) -> int:
        return self.deal.elements * self.side.source.format.bits // 8

    @property
    def writes(self) -> Pattern:
        return _writes(self.image, self.deal)

    @property
    def registers(self) -> int:
        side, deal = self.side, self.deal
        held = self.loads.size * (self.width // 4 + 1) + self.image.address_registers(self.writes)
        passing = 0 if side.source.k_contiguous else 8
        if side.source.format != side.port.format:
            passing += deal.elements + deal.lines * deal.elements * side.port.format.bits // 32
        scales = self.scales.registers if self.scales else 0
        return held + passing + scales + self.image.reader_registers

    @property
    def packed_inputs(self) -> tuple[PackedFeed, ...]:
        return (self.scales,) if self.scales else ()

    def bind(self, job: Job) -> Stream:
        return _StagedStream(self, job)


def plan_staged(target: Target, side: Side, buffers: int) -> StagedFeed:
    source = side.source
    elements = min(16 if source.format.bits == 6 else 128 // source.format.bits, side.depth)
    if source.k_contiguous:
        deal = _deal_along_k(side, elements)
        rows, per_block = deal.rows, Layout()
    else:
        deal = _deal_across_k(side, elements)
        rows, per_block = deal.rows + deal.elements - 1, Layout.of((deal.elements, ROW, 1))
    image = Image(target, side, rows, side.depth * side.port.format.bits // 8, buffers)
    scales = None
    if source.format.scaled and not side.port.format.scaled:
        items = per_block.then(deal.blocks)
        scales = PackedFeed(side, "scales", 8, deal.threads, items, block=(1, MX_BLOCK))
    return StagedFeed(side, image.swizzled(_writes(image, deal)), deal, scales)


def _deal_along_k(side: Side, elements: int) -> Deal:
    threads = side.threads.size
    across = min(side.depth // elements, threads)
    down = threads // across
    return Deal(
        Layout.of((across, K, elements), (down, ROW, 1)),
        Layout.of(
            (side.depth // elements // across, K, across * elements),
            (-(-side.extent // down), ROW, down),
        ),
        1,
        elements,
    )


def _deal_across_k(side: Side, widest: int) -> Deal:
    """A thread takes several lines, so that it can write whole words along K."""
    threads, bits = side.threads.size, side.port.format.bits
    options = []
    for lines in (16, 8, 4, 2, 1):
        if not 32 <= lines * bits <= 128 or lines > side.depth:
            continue
        for elements in (widest, widest // 2):
            if elements * side.source.format.bits % 32:
                continue
            for down in (1 << power for power in range(threads.bit_length())):
                across = threads // down
                if down * lines <= side.depth:
                    blocks = Layout.of(
                        (side.depth // lines // down, K, lines * down),
                        (-(-side.extent // (across * elements)), ROW, across * elements),
                    )
                    # The swizzle moves 16-byte pieces, so neighbours fill one between them.
                    near, together = min(across, 8), min(down, 128 // (lines * bits))
                    layout = Layout.of(
                        (near, ROW, elements),
                        (together, K, lines),
                        (across // near, ROW, near * elements),
                        (down // together, K, together * lines),
                    )
                    options.append(Deal(layout, blocks, lines, elements))

    def cost(deal: Deal) -> tuple[int, int]:
        words = deal.lines * deal.elements * bits // 32
        instructions = deal.blocks.size * (4 * deal.lines + 2 * deal.elements + words // 2)
        # Loads of less than a cache line along the rows waste the rest of it.
        span = (deal.threads.extent(ROW) + deal.elements - 1) * side.source.format.bits // 8
        scattered = span < min(128, side.extent * side.source.format.bits // 8)
        return instructions * (2 if scattered else 1), -span

    return min(options, key=cost)


def _writes(image: Image, deal: Deal) -> Pattern:
    bits = image.side.port.format.bits
    if image.side.source.k_contiguous:
        size = deal.elements * bits // 8
        width = next(width for width in (16, 8, 4) if size % width == 0)
        block = image.pattern(deal.threads, deal.blocks, width, write=True)
        offsets = (start + at for start in block.offsets for at in range(0, size, width))
        return block._replace(offsets=tuple(offsets))
    repeats = Layout.of((deal.elements, ROW, 1)).then(deal.blocks)
    return image.pattern(deal.threads, repeats, deal.lines * bits // 8, write=True)


class _StagedStream(LdsStream):
    def __init__(self, feed: StagedFeed, job: Job) -> None:
        super().__init__(job.k, feed.image, Route.STAGED, feed.deal.blocks.size)
        k, side, deal = job.k, feed.side, feed.deal
        self.feed = feed
        self._window = Window(
            job, side, feed.width, lambda: chunks_of(job, side, deal.threads, feed.loads)
        )
        self._write_width = feed.writes.width
        words = feed.width // 4
        # Each load has an even start, which a run of three would break.
        spacing = words + words % 2 if words > 1 else 1
        every = k.registers(feed.loads.size * spacing, f"{side.name}_staged")
        self._staged = [every.part(n * spacing, words) for n in range(feed.loads.size)]
        self._scales = feed.scales and feed.scales.bind(job)
        if self._scales:
            self.period = lcm(self.period, self._scales.period)

    def wide_end(self) -> Value:
        return self._window.wide_end()

    def fetch_first(self, sweep: Sweep) -> None:
        self._window.load_first_tile(sweep, self._staged)
        if self._scales:
            self._scales.fetch_first(sweep)

    def prepare(self, sweep: Sweep) -> None:
        super().prepare(sweep)
        self._writes = self.places(self.feed.writes, "write")
        self._window.prepare(sweep)
        if self._scales:
            self._scales.prepare(sweep)

    def load(self, tile: Fetch, piece: int) -> None:
        if self._scales and piece == 0:
            for part in range(self._scales.supply.pieces):
                self._scales.load(tile, part)
        lines = self.feed.deal.lines
        for load in range(piece * lines, (piece + 1) * lines):
            with self._window.place(tile, load) as place:
                place.load(self.feed.width, into=self._staged[load])

    def write(self, tile: int, piece: int) -> None:
        deal, side = self.feed.deal, self.side
        loaded = self._staged[piece * deal.lines : (piece + 1) * deal.lines]
        if side.source.format != side.port.format:
            scales = self._block_scales(tile, piece)
            loaded = [self._widened(line, scales) for line in loaded]
        if side.source.k_contiguous:
            runs = iter(loaded[0].split(self._write_width // 4))
        else:
            runs = transpose.columns(loaded, side.port.format.bits)
        places = self._writes[self.buffer_index(tile)]
        for number, run in enumerate(runs, piece * len(places) // deal.blocks.size):
            places[number].store(run)

    def _block_scales(self, tile: int, block: int) -> list[Value]:
        """One for each element of a line."""
        if not self._scales:
            return []
        packed, count = self._scales.registers(tile), self.feed.deal.elements
        if self.side.source.k_contiguous:
            return [convert.mx_scale(packed, block)] * count
        return [convert.mx_scale(packed, block * count + index) for index in range(count)]

    def _widened(self, line: Value, scales: list[Value]) -> Value:
        wider = self.side.port.format
        result = self.k.registers(self.feed.deal.elements * wider.bits // 32)
        convert.widen(line, self.side.source.format, wider, result, scales)
        return result
