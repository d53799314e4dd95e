"""The part of an input matrix that a tile's threads load, as it slides along K.

Whole tiles come through a buffer descriptor that the scalar unit moves on, so the loop has no
vector arithmetic. Rows past the edge are out of its range, and read as zero. A tile that K cuts
short, or whose span does not fit the descriptor, is loaded with 64-bit addresses and lane masks
instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import gcd
from typing import NamedTuple

from gemmsmith.gemm.feed.base import Fetch, Sweep
from gemmsmith.gemm.job import Job, as_value, in_bytes, line_address, size_of
from gemmsmith.gemm.remarks import remarked
from gemmsmith.gemm.tiling import ROW, K, Side
from gemmsmith.index.layout import Layout
from gemmsmith.lang import Buffer, Global, Value
from gemmsmith.lang.buffers import LARGEST, InBuffer
from gemmsmith.lang.ragged import Vector, load_ragged
from gemmsmith.spec.formats import MX_BLOCK

RAGGED_BATCH = 8
"""Careful loads in flight together. Each holds an address and a lane mask."""


class Chunk(NamedTuple):
    """Where one load of a thread begins in the tile."""

    line: Value
    byte: Value
    lines_on: int = 0
    """Adds to `line`. Loads that differ only in this share their arithmetic."""


class Origin:
    """Where a tile's rows begin, and so its address at any K."""

    def __init__(self, job: Job, side: Side) -> None:
        self._k, self._source = job.k, side.source
        source = side.source
        self.leading = job.k.fetch(f"ld{side.name}")
        start, row = job.matrix(side.name, source.format), job.spans[side.name].first
        self._start = self._moved(start, row, along_lines=not source.k_contiguous)

    def at(self, k_index: Value) -> Value:
        source = self._source
        along_k = as_value(self._k, k_index // source.k_per_element)
        return self._moved(self._start, along_k, along_lines=source.k_contiguous)

    def _moved(self, start: Value, count: Value, *, along_lines: bool) -> Value:
        form = self._source.format
        if not along_lines:
            return start + in_bytes(count.times_wide(self.leading), form)
        return (count // form.pack_elements).times_wide(form.pack_bytes, plus=start)


class Window:
    def __init__(
        self,
        job: Job,
        side: Side,
        width: int,
        chunks: Callable[[], Sequence[Chunk]],
        immediates: Sequence[int] = (),
    ) -> None:
        """`chunks` emits each load's coordinates. They are computed again where needed.

        `immediates` are offsets that each load's instruction will add, and must be made up for.
        """
        self.job, self.side, self.width, self._chunks = job, side, width, chunks
        self.k = job.k
        self._origin = Origin(job, side)
        self._leading = self._origin.leading
        self._rows = job.spans[side.name].rows
        self._early = max(immediates, default=0)
        pitch = in_bytes(self._leading, side.source.format)
        lines, size = self._limits(side.depth)
        self._stride: Value | int = size
        self._size: Value | int = LARGEST
        if side.source.k_contiguous:
            self._size = ((lines - 1) * pitch + (size + self._early)).named(f"{side.name}_span")
        else:
            self._stride = (pitch * side.depth).named(f"{side.name}_stride")
        self._offsets = []
        for number, (line, byte, lines_on) in enumerate(chunks()):
            offset = (line * pitch + byte).per_lane()
            if isinstance(size, Value) or byte.high >= size:
                offset = offset.where(byte < size, LARGEST)
            offset += pitch * lines_on + (self._early - (immediates[number] if immediates else 0))
            if isinstance(lines, int) and line.high + lines_on >= lines:
                offset = offset.where(line + lines_on < lines, LARGEST)
            self._offsets.append(offset.per_lane().named(f"{side.name}_offset"))

    def _limits(self, along_k: Value | int) -> tuple[Value | int, Value | int]:
        """How many lines exist, and how many bytes of each."""
        contiguous = self.side.source.k_contiguous
        lines, inner = (self._rows, along_k) if contiguous else (along_k, self._rows)
        bits = self.side.source.format.bits
        return lines, (inner * bits + 7) // 8 if bits % 8 else inner * (bits // 8)

    def wide_end(self) -> Value:
        side, source = self.side, self.side.source
        end = self.job.k_end
        lines, inner = (
            (side.extent, side.depth) if source.k_contiguous else (side.depth, side.extent)
        )
        if not source.k_contiguous:
            # A load that straddles the last row runs into the next line, which the last few lack.
            per_load = -(-8 * self.width // source.format.bits)
            overrun = (per_load - 1) * source.k_per_element
            safe = size_of(self.k, "k").max(overrun) - overrun
            end = end.where(self._rows % per_load == 0, end.min(safe))
        widest = (8 * (LARGEST - self._early) // source.format.bits - inner) // lines
        return end.where(self._leading <= widest, 0)

    def first_tile(self, sweep: Sweep) -> Iterator[list[InBuffer] | None]:
        """Loop over this to write both ways: None for `load_ragged`, then each load's place."""
        assert sweep.first_is_ragged is not None
        k, name = self.k, self.side.name
        with remarked(k, f"{name.upper()}, if K cuts the tile short: load with lane masks"):
            self._ragged_start = start = self._origin.at(sweep.first)
            for ragged in k.either(sweep.first_is_ragged, f"{name}_whole"):
                if ragged:
                    yield None
                    continue
                with remarked(k, f"{name.upper()}, if the tile is whole: load by descriptor"):
                    yield list(map(self._described(start).at, self._offsets))

    def load_first_tile(self, sweep: Sweep, into: Sequence[Value]) -> None:
        for places in self.first_tile(sweep):
            if places is None:
                for first in range(0, len(into), RAGGED_BATCH):
                    self.load_ragged(sweep, first, into[first : first + RAGGED_BATCH])
            else:
                for place, registers in zip(places, into, strict=True):
                    place.load(self.width, into=registers)

    def prepare(self, sweep: Sweep) -> None:
        self._buffer = self._described(self._origin.at(sweep.next), f"{self.side.name}_buffer")

    def _described(self, start: Value, name: str = "") -> Buffer:
        return Buffer(start - self._early, self._size, name)

    def load_ragged(self, sweep: Sweep, first: int, into: Sequence[Value]) -> None:
        """Chunks from number `first` on, with zero wherever the matrix has no element."""
        k, source = self.k, self.side.source
        with k.scope():
            along_k = (self.job.k_end - sweep.first) // source.k_per_element
            lines, size = self._limits(along_k.min(self.side.depth))
            vectors = []
            for chunk, registers in zip(self._chunks()[first:], into, strict=False):
                line, byte = chunk.line + chunk.lines_on, chunk.byte
                k.move(registers.reg, 0)
                start = self._ragged_start + byte
                address = line_address(start, line.per_lane(), self._leading, source.format)
                left = (size - byte.per_lane()).signed
                vectors.append(Vector(Global(address), registers, left, line.per_lane() < lines))
            whole_blocks = source.format.scaled and source.k_contiguous
            granule = source.format.bits * (MX_BLOCK if whole_blocks else 1) // 8
            load_ragged(k, vectors, self.width, gcd(max(granule, 1), self.width))

    @contextmanager
    def place(self, tile: Fetch, load: int) -> Iterator[InBuffer]:
        """Past the last tile it reads nothing, so the loop needs no drain."""
        if load == 0:
            self._buffer.empty_unless(tile.exists)
        yield self._buffer.at(self._offsets[load])
        if load == len(self._offsets) - 1:
            self._buffer.advance(self._stride)


def chunks_of(job: Job, side: Side, threads: Layout, loads: Layout) -> list[Chunk]:
    """For loads whose rows and K are a thread's part plus a constant."""
    k, source = job.k, side.source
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
