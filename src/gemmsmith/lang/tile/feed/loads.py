"""Each lane's loads from a strip, block after block.

Whole blocks come through a buffer descriptor that the scalar unit moves on, so the loop has no
vector arithmetic. Rows past the edge are out of its range, and read as zero. A block that the end
cuts short, or whose span does not fit the descriptor, is loaded with 64-bit addresses and lane
masks instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gemmsmith.index.layout import Layout
from gemmsmith.lang.buffers import LARGEST, Buffer, InBuffer
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch
from gemmsmith.lang.tile.feed.strip import Chunk, Strip
from gemmsmith.lang.tile.feed.walk import Walk
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.memory import in_bytes
from gemmsmith.lang.tile.runs import RAGGED_BATCH
from gemmsmith.lang.tile.tiling import ROW, K
from gemmsmith.lang.values import Value
from gemmsmith.spec.operand import Operand


class _Offset(NamedTuple):
    lanes: Value
    constant: int

    def within(self, buffer: Buffer) -> InBuffer:
        return buffer.at(self.lanes) + self.constant


class Loads:
    def __init__(
        self,
        strip: Strip,
        width: int,
        chunks: Callable[[], Sequence[Chunk]],
        immediates: Sequence[int] = (),
    ) -> None:
        """`chunks` emits each load's coordinates. They are computed again where needed.

        `immediates` are offsets that each load's instruction will add, and must be made up for.
        """
        self.k, self.strip, self.width, self._chunks = strip.k, strip, width, chunks
        self._early, self._immediates = max(immediates, default=0), immediates
        self._stride: Value | int = strip.length * strip.format.bits // 8
        self._size: Value | int = LARGEST
        if strip.tile.is_picked:
            self._offsets = self._picked_offsets()

    def _find_offsets(self) -> None:
        """As late as can be, so that the operand before has its first loads under way."""
        strip = self.strip
        name, pitch = strip.name, strip.pitch
        lines, size = strip.limits(strip.length)
        self._stride = size
        if strip.along_lines:
            self._size = ((lines - 1) * pitch + (size + self._early)).named(f"{name}_span")
        else:
            self._stride = (pitch * strip.length).named(f"{name}_stride")

        def offset_of(chunk: Chunk, early: int) -> Value:
            line, byte, lines_on, _ = chunk
            offset = (line * pitch + byte).per_lane()
            if isinstance(size, Value) or byte.high >= size:
                offset = offset.where(byte < size, LARGEST)
            offset += pitch * lines_on + early
            if isinstance(lines, int) and line.high + lines_on >= lines:
                offset = offset.where(line + lines_on < lines, LARGEST)
            return offset.per_lane()

        self._offsets = self._shared(self._chunks(), size, offset_of)

    def _picked_offsets(self) -> list[_Offset]:
        """No size keeps out the rows past the last, so their offsets are out of every range."""
        strip, chunks = self.strip, self._chunks()
        size = strip.length * strip.format.bits // 8
        rows = {(x.line.reg, x.lines_on): x.line + x.lines_on for x in chunks}
        numbers = {key: strip.matrix.line(row) for key, row in rows.items()}

        def offset_of(chunk: Chunk, early: int) -> Value:
            key, byte = (chunk.line.reg, chunk.lines_on), chunk.byte
            offset = (numbers[key] * strip.pitch + (byte + early)).per_lane()
            if byte.high >= size:
                offset = offset.where(byte.per_lane() < size, LARGEST)
            return offset.where(rows[key].per_lane() < strip.existing, LARGEST)

        return self._shared(chunks, size, offset_of)

    def _shared(
        self, chunks: Sequence[Chunk], size: Value | int, offset_of: Callable[[Chunk, int], Value]
    ) -> list[_Offset]:
        """One register serves the loads along a line, unless some lane's end lies between them."""
        registers: dict[object, Value] = {}
        offsets, reach = [], self.k.dialect.buffer_offsets.stop
        for number, (line, byte, lines_on, bytes_on) in enumerate(chunks):
            is_within = isinstance(size, int) and byte.high + bytes_on < size
            constant = bytes_on % reach if is_within else 0
            early = self._early - (self._immediates[number] if self._immediates else 0)
            key = line.reg, byte.reg, lines_on, bytes_on - constant, early
            if key not in registers:
                chunk = Chunk(line, byte + (bytes_on - constant), lines_on)
                registers[key] = offset_of(chunk, early).named(f"{self.strip.name}_offset")
            offsets.append(_Offset(registers[key], constant))
        return offsets

    def wide_end(self) -> Value:
        strip, matrix, bits = self.strip, self.strip.matrix, self.strip.format.bits
        end, (lines, inner) = strip.end, (strip.width, strip.length)
        if not strip.along_lines:
            # A load that straddles the edge runs into the next line, which the last few lack.
            lines, inner, per_load = inner, lines, -(-8 * self.width // bits)
            safe: Value | int = 0
            if not matrix.zero_fill:
                safe = end.min((matrix.shape[1].max(per_load - 1) - (per_load - 1)) * strip.spacing)
            end = end.where(strip.existing % per_load == 0, safe)
        elif matrix.zero_fill:
            # The descriptor's size keeps out the lines past the last only if lines do not overlap.
            end = end.where((strip.existing != 0) & (matrix.stride >= inner), 0)
        widest = (8 * (LARGEST - self._early) // bits - inner) // matrix.lines_spanned(lines)
        return end.where(matrix.stride <= widest, 0)

    def first_block(
        self, blocks: BlockRange, *, masks_are_slow: bool = False
    ) -> Iterator[list[InBuffer] | None]:
        """Loop over this to write both ways: None for `load_ragged`, then each load's place.

        If `masks_are_slow`, it is worth more code to find out whether this end needs them.
        """
        assert blocks.first_is_ragged is not None
        k, name = self.k, self.strip.name
        if not self.strip.tile.is_picked:
            with remarked(k, f"Each lane's offsets in {name.upper()}"):
                self._find_offsets()
        with remarked(k, f"{name.upper()}, if the block is ragged: load with lane masks"):
            for ragged in k.either(blocks.first_is_ragged, f"{name}_whole", rare=True):
                if ragged:
                    self._ragged_start = self.strip.at(blocks.first)
                    yield from self._ragged_block(blocks, masks_are_slow)
                    continue
                with remarked(k, f"{name.upper()}, if the block is whole: load by descriptor"):
                    buffer = self._described(self.strip.at(blocks.first))
                    yield [offset.within(buffer) for offset in self._offsets]

    def _ragged_block(self, blocks: BlockRange, asks: bool) -> Iterator[list[InBuffer] | None]:
        """A descriptor serves for a block that the end cuts short, if it cuts no load."""
        strip, align = self.strip, self.strip.end.align
        per_load, spare = divmod(8 * self.width, strip.format.bits)
        is_plain = strip.along_lines and strip.spacing == 1 and not strip.may_end_early
        cuts_no_load = align * strip.format.bits % (8 * self.width) == 0
        if not (is_plain and align < blocks.step and (cuts_no_load or (asks and not spare))):
            yield None
            return
        # With no lines, as in a workgroup that has no tile, the descriptor's size would wrap.
        end = self.wide_end().where(strip.existing != 0, 0)
        if not cuts_no_load:
            end = end.where(strip.end % per_load == 0, 0)
        for is_described in self.k.either(end != 0, f"{strip.name}_masked"):
            yield self._cut(blocks.first) if is_described else None

    def _cut(self, index: Value) -> list[InBuffer]:
        strip, size = self.strip, self._size
        left = in_bytes((strip.end - index).min(strip.length), strip.format)
        if not strip.tile.is_picked:
            # Lines may be shorter than a block, whose span would then let in those past the last.
            size = size - self._stride + left
        buffer = Buffer(self._ragged_start - self._early, size)
        return [
            buffer.at(lanes.where((chunk.byte + chunk.bytes_on).per_lane() < left, LARGEST))
            + constant
            for (lanes, constant), chunk in zip(self._offsets, self._chunks(), strict=True)
        ]

    def load_first_block(self, blocks: BlockRange, into: Sequence[Value]) -> None:
        for places in self.first_block(blocks, masks_are_slow=True):
            if places is None:
                for first in range(0, len(into), RAGGED_BATCH):
                    self.load_ragged(blocks, first, into[first : first + RAGGED_BATCH])
            else:
                for place, registers in zip(places, into, strict=True):
                    place.load(self.width, into=registers)

    def prepare(self, blocks: BlockRange) -> None:
        buffer = self._described(self.strip.at(blocks.next), f"{self.strip.name}_buffer")
        self._walk = Walk(blocks, buffer, self._stride)

    def _described(self, start: Value, name: str = "") -> Buffer:
        return Buffer(start - self._early, self._size, name)

    def load_ragged(self, blocks: BlockRange, first: int, into: Sequence[Value]) -> None:
        """Chunks from number `first` on, with zero wherever the matrix has no element."""
        with self.k.scope():
            chunks = self._chunks()[first:]
            self.strip.load_masked(self._ragged_start, blocks.first, chunks, into, self.width)

    @contextmanager
    def place(
        self, block: Fetch, load: int, chunk: int | None = None, loads: int | None = None
    ) -> Iterator[InBuffer]:
        """A block has a load for each chunk, or so many `loads`, which each name their `chunk`."""
        if load == 0:
            self._walk.enter(block)
        yield self._offsets[load if chunk is None else chunk].within(self._walk.buffer)
        if load == (loads or len(self._offsets)) - 1:
            self._walk.leave(block)


def chunks_of(k: Kernel, source: Operand, threads: Layout, loads: Layout) -> list[Chunk]:
    """For loads whose rows and K are a thread's part plus a constant."""
    line_axis, inner_axis = (ROW, K) if source.k_contiguous else (K, ROW)
    line = as_value(k, threads(k.thread, line_axis))
    byte = as_value(k, in_bytes(as_value(k, threads(k.thread, inner_axis)), source.format))
    return [
        Chunk(line, byte, loads(n, line_axis), loads(n, inner_axis) * source.format.bits // 8)
        for n in range(loads.size)
    ]
