"""From memory to registers, and an iteration later to LDS.

It works on every target, and is the feed that can change the data on the way: it converts a
format that no instruction multiplies, rounds one that is to be multiplied as another, and
transposes an operand that is not contiguous along K.
"""

from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import convert, transpose
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import FeedNeeds, Share, through_lds
from gemmsmith.lang.tile.feed.lds_layout import LdsFeed, LdsLayout, LdsStream, Pattern
from gemmsmith.lang.tile.feed.loads import Loads, chunks_of
from gemmsmith.lang.tile.feed.scales import SideFeed, byte_position, mx_scale_needs, scales_feed
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.layouts import WIDEST_ACCESS
from gemmsmith.lang.tile.schedule.routes import STAGED
from gemmsmith.lang.tile.tiling import ROW, FragmentLayout, K, MmaOperand
from gemmsmith.lang.values import Value
from gemmsmith.spec.operand import Operand

_INSTRUCTIONS_PER_ELEMENT = 12
"""Where they are handled one by one."""
_PASSING_REGISTERS = 20
"""To transpose or convert."""


class ThreadLayout(NamedTuple):
    """How threads share a block, in pieces of `lines` loads of `elements` each."""

    threads: Layout
    pieces: Layout
    lines: int
    elements: int

    @property
    def rows(self) -> int:
        """Threads left over at the edge fill rows that nobody reads."""
        return self.threads.extent(ROW) + self.pieces.extent(ROW) - 1


@dataclass(frozen=True)
class StagedFeed(LdsFeed):
    layout: ThreadLayout
    scales: SideFeed | None
    kind = "staged"

    @property
    def loads(self) -> Layout:
        return Layout.of((self.layout.lines, K, 1)).then(self.layout.pieces)

    @property
    def width(self) -> int:
        return self.layout.elements * self.operand.source.format.bits // 8

    @property
    def writes(self) -> Pattern:
        return _writes(self.lds, self.layout)

    @property
    def registers(self) -> int:
        operand, layout = self.operand, self.layout
        held = self.loads.size * (self.width // 4 + 1) + self.lds.address_registers(self.writes)
        passing = 0 if operand.source.k_contiguous else 8
        if operand.source.format != operand.fragment.format:
            passing += (
                layout.elements
                + layout.lines * layout.elements * operand.fragment.format.bits // 32
            )
        scales = self.scales.registers if self.scales else 0
        return held + passing + scales + self.lds.reader_registers

    @property
    def packed_inputs(self) -> tuple[SideFeed, ...]:
        return (self.scales,) if self.scales else ()

    def bind(self, strip: Strip) -> Stream:
        return _StagedStream(self, strip)


def plan_staged(target: Target, operand: MmaOperand, buffers: int) -> StagedFeed:
    source = operand.source
    elements = min(16 if source.format.bits == 6 else 128 // source.format.bits, operand.block_k)
    if source.k_contiguous:
        layout = _layout_along_k(operand, elements)
        rows, per_piece = layout.rows, Layout()
    else:
        layout = _layout_across_k(operand, elements)
        rows, per_piece = layout.rows + layout.elements - 1, Layout.of((layout.elements, ROW, 1))
    lds = LdsLayout(
        target, operand, rows, operand.block_k * operand.fragment.format.bits // 8, buffers
    )
    scales = None
    if source.scales and _dequantises(source, operand.fragment):
        scales = scales_feed(operand, layout.threads, per_piece.then(layout.pieces))
    return StagedFeed(operand, lds.swizzled(_writes(lds, layout)), layout, scales)


def forecast_staged(share: Share, *, by_element: bool = False) -> FeedNeeds:
    source, bits = share.source, share.source.format.bits
    loads = share.loads_of(WIDEST_ACCESS)
    writes = loads * share.fragment.format.bits / bits
    needs = through_lds(share, loads, writes * share.threads * WIDEST_ACCESS)
    per_element = 0.0
    if by_element or source.format != share.fragment.format:
        per_element = _INSTRUCTIONS_PER_ELEMENT
    elif not source.k_contiguous and bits < 32:  # A permute for each word, and two for bytes.
        per_element = bits / 32 * (1 + (bits < 16))
    registers = needs.registers + loads * WIDEST_ACCESS / 4 + _PASSING_REGISTERS * (per_element > 0)
    if _dequantises(source, share.fragment):
        each = loads if source.k_contiguous else share.elements / 4
        groups = each if source.scales_in_rows else share.count * share.steps
        scale_loads, scale_registers = mx_scale_needs(share, groups)
        loads, registers = loads + scale_loads, registers + scale_registers
    return needs._replace(
        loads=loads, registers=registers, writes=writes, arithmetic=per_element * share.elements
    )


def _dequantises(source: Operand, fragment: FragmentLayout) -> bool:
    return source.format.scaled and not fragment.format.scaled


def _layout_along_k(operand: MmaOperand, elements: int) -> ThreadLayout:
    threads = operand.threads.size
    across = min(operand.block_k // elements, threads)
    down = threads // across
    return ThreadLayout(
        Layout.of((across, K, elements), (down, ROW, 1)),
        Layout.of(
            (operand.block_k // elements // across, K, across * elements),
            (-(-operand.extent // down), ROW, down),
        ),
        1,
        elements,
    )


def _layout_across_k(operand: MmaOperand, widest: int) -> ThreadLayout:
    """A thread takes several lines, so that it can write whole words along K."""
    threads, bits = operand.threads.size, operand.fragment.format.bits
    options = []
    for lines in (16, 8, 4, 2, 1):
        if not 32 <= lines * bits <= 128 or lines > operand.block_k:
            continue
        for elements in (widest, widest // 2):
            if elements * operand.source.format.bits % 32 or elements * bits < 32:
                continue
            for down in (1 << power for power in range(threads.bit_length())):
                across = threads // down
                if down * lines <= operand.block_k:
                    pieces = Layout.of(
                        (operand.block_k // lines // down, K, lines * down),
                        (-(-operand.extent // (across * elements)), ROW, across * elements),
                    )
                    # The swizzle moves 16-byte pieces, so neighbours fill one between them.
                    near, together = min(across, 8), min(down, 128 // (lines * bits))
                    layout = Layout.of(
                        (near, ROW, elements),
                        (together, K, lines),
                        (across // near, ROW, near * elements),
                        (down // together, K, together * lines),
                    )
                    options.append(ThreadLayout(layout, pieces, lines, elements))

    def cost(layout: ThreadLayout) -> tuple[int, int]:
        words = layout.lines * layout.elements * bits // 32
        instructions = layout.pieces.size * (4 * layout.lines + 2 * layout.elements + words // 2)
        # Loads of less than a cache line along the rows waste the rest of it.
        span = (layout.threads.extent(ROW) + layout.elements - 1) * operand.source.format.bits // 8
        scattered = span < min(128, operand.extent * operand.source.format.bits // 8)
        return instructions * (2 if scattered else 1), -span

    return min(options, key=cost)


def _writes(lds: LdsLayout, layout: ThreadLayout) -> Pattern:
    bits = lds.operand.fragment.format.bits
    if lds.operand.source.k_contiguous:
        size = layout.elements * bits // 8
        width = next(width for width in (16, 8, 4) if size % width == 0)
        block = lds.pattern(layout.threads, layout.pieces, width, write=True)
        offsets = (start + at for start in block.offsets for at in range(0, size, width))
        return block._replace(offsets=tuple(offsets))
    repeats = Layout.of((layout.elements, ROW, 1)).then(layout.pieces)
    return lds.pattern(layout.threads, repeats, layout.lines * bits // 8, write=True)


class _StagedStream(LdsStream):
    def __init__(self, feed: StagedFeed, strip: Strip) -> None:
        super().__init__(strip.k, feed.lds, STAGED, feed.layout.pieces.size)
        k, operand, layout = strip.k, feed.operand, feed.layout
        self.feed, self.supply = feed, self.supply._replace(loads=layout.lines)
        self._loads = Loads(
            strip, feed.width, lambda: chunks_of(k, operand.source, layout.threads, feed.loads)
        )
        self._write_width = feed.writes.width
        self._staged = self._first = self._registers(f"{operand.name}_staged")
        # No fragment is read until the first block is in LDS, so their registers can hold it.
        has_room = feed.loads.size * feed.width <= 4 * operand.held * operand.fragment.registers
        self.free_places = 1 + has_room
        self._scales = feed.scales.bind(strip) if feed.scales else None
        self.can_stagger = not self._scales or self._scales.can_stagger
        if self._scales:
            self.period = lcm(self.period, self._scales.period)

    def _registers(self, name: str) -> list[Value]:
        """For each load of a block."""
        count, words = self.feed.loads.size, self.feed.width // 4
        # Each load has an even start, which a run of three would break.
        spacing = words + words % 2 if words > 1 else 1
        every = self.k.registers(count * spacing, name)
        return [every.part(n * spacing, words) for n in range(count)]

    def wide_end(self) -> Value:
        end, of_scales = self._loads.wide_end(), self._scales.wide_end() if self._scales else None
        return end if of_scales is None else end.min(of_scales)

    def fetch_first(self, blocks: BlockRange) -> None:
        if self.free_places == 2:
            self._first = self._registers(f"{self.operand.name}_first")
        self._loads.load_first_block(blocks, self._first)
        if self._scales:
            self._scales.fetch_first(blocks)

    def prepare(self, blocks: BlockRange) -> None:
        super().prepare(blocks)
        self._writes = self.places(self.feed.writes, "write")
        self._loads.prepare(blocks)
        if self._scales:
            self._scales.prepare(blocks)

    def load(self, block: Fetch, piece: int) -> None:
        if self._scales and piece == 0:
            for part in range(self._scales.supply.pieces):
                self._scales.load(block, part)
        with self._loads.place(block, piece) as place:
            place.load(self.feed.width, into=self._staged[piece])

    def write(self, block: Fetch, piece: int) -> None:
        layout, operand = self.feed.layout, self.operand
        held = self._staged if block.number else self._first
        loaded = held[piece * layout.lines : (piece + 1) * layout.lines]
        if operand.source.format != operand.fragment.format:
            scales = self._block_scales(block.number, piece)
            loaded = [self._converted(line, scales) for line in loaded]
        if operand.source.k_contiguous:
            runs = iter(loaded[0].split(self._write_width // 4))
        else:
            runs = transpose.columns(loaded, operand.fragment.format.bits)
        places = self._writes[self.buffer_index(block.number)]
        for number, run in enumerate(runs, piece * len(places) // layout.pieces.size):
            places[number].store(run)

    def _block_scales(self, block: int, piece: int) -> list[Value]:
        """One for each element of a line."""
        if not self._scales:
            return []
        packed, count = self._scales.registers(block), self.feed.layout.elements
        source = self.operand.source
        if source.k_contiguous:
            return [convert.mx_scale(packed, byte_position(source, piece))] * count
        own = range(piece * count, (piece + 1) * count)
        return [convert.mx_scale(packed, byte_position(source, index)) for index in own]

    def _converted(self, line: Value, scales: list[Value]) -> Value:
        stored, wanted = self.operand.source.format, self.operand.fragment.format
        count = self.feed.layout.elements
        result = self.k.registers(count * wanted.bits // 32)
        if stored.rounded_to:
            convert.round_input(line, count, stored, wanted, result)
        else:
            convert.dequantise(line, stored, wanted, result, scales)
        return result
