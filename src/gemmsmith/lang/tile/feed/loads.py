"""Each lane's loads from a strip, block after block.

Whole blocks come through a buffer descriptor that the scalar unit moves on, so the loop has no
vector arithmetic. Rows past the edge are out of its range, and read as zero. A block that the end
cuts short, or whose span does not fit the descriptor, is loaded with 64-bit addresses and lane
masks instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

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
            self._offsets = self._picked_offsets(chunks(), immediates)

    def _find_offsets(self) -> None:
        """As late as can be, so that the operand before has its first loads under way."""
        strip, immediates = self.strip, self._immediates
        name, pitch = strip.name, strip.pitch
        lines, size = strip.limits(strip.length)
        self._stride = size
        if strip.along_lines:
            self._size = ((lines - 1) * pitch + (size + self._early)).named(f"{name}_span")
        else:
            self._stride = (pitch * strip.length).named(f"{name}_stride")
        self._offsets = []
        for number, (line, byte, lines_on) in enumerate(self._chunks()):
            offset = (line * pitch + byte).per_lane()
            if isinstance(size, Value) or byte.high >= size:
                offset = offset.where(byte < size, LARGEST)
            offset += pitch * lines_on + (self._early - (immediates[number] if immediates else 0))
            if isinstance(lines, int) and line.high + lines_on >= lines:
                offset = offset.where(line + lines_on < lines, LARGEST)
            self._offsets.append(offset.per_lane().named(f"{name}_offset"))

    def _picked_offsets(self, chunks: Sequence[Chunk], immediates: Sequence[int]) -> list[Value]:
        """No size keeps out the rows past the last, so their offsets are out of every range."""
        strip, offsets = self.strip, []
        rows = {(line.reg, lines_on): line + lines_on for line, _, lines_on in chunks}
        numbers = {key: strip.matrix.line(row) for key, row in rows.items()}
        for number, (line, byte, lines_on) in enumerate(chunks):
            key = line.reg, lines_on
            early = self._early - (immediates[number] if immediates else 0)
            offset = (numbers[key] * strip.pitch + (byte + early)).per_lane()
            if byte.high >= (size := strip.length * strip.format.bits // 8):
                offset = offset.where(byte.per_lane() < size, LARGEST)
            offset = offset.where(rows[key].per_lane() < strip.existing, LARGEST)
            offsets.append(offset.named(f"{strip.name}_offset"))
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
                    start = self.strip.at(blocks.first)
                    yield list(map(self._described(start).at, self._offsets))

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
        pairs = zip(self._offsets, self._chunks(), strict=True)
        return [buffer.at(at.where(chunk.byte.per_lane() < left, LARGEST)) for at, chunk in pairs]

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
        yield self._walk.buffer.at(self._offsets[load if chunk is None else chunk])
        if load == (loads or len(self._offsets)) - 1:
            self._walk.leave(block)


def chunks_of(k: Kernel, source: Operand, threads: Layout, loads: Layout) -> list[Chunk]:
    """For loads whose rows and K are a thread's part plus a constant."""
    line_axis, inner_axis = (ROW, K) if source.k_contiguous else (K, ROW)
    line = as_value(k, threads(k.thread, line_axis))
    byte = in_bytes(as_value(k, threads(k.thread, inner_axis)), source.format)
    return [
        Chunk(
            line,
            as_value(k, byte) + loads(n, inner_axis) * source.format.bits // 8,
            loads(n, line_axis),
        )
        for n in range(loads.size)
    ]
