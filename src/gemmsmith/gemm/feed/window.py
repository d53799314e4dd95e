"""The part of an input matrix that a tile's threads load, as it slides along K.

Whole tiles come through a buffer descriptor that the scalar unit moves on, so the loop has no
vector arithmetic. Rows past the edge have an offset that is out of range, and read as zero. A
tile that K cuts short, or whose span does not fit the descriptor, is loaded with 64-bit addresses
and lane masks instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import gcd
from typing import NamedTuple

from gemmsmith.gemm.feed.base import Fetch, Sweep
from gemmsmith.gemm.job import Job, as_value, in_bytes, line_address, size_of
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


def tile_address(job: Job, side: Side, k_index: Value) -> Value:
    source = side.source
    along_k, row = as_value(job.k, k_index // source.k_per_element), job.spans[side.name].first
    inner, line = (along_k, row) if source.k_contiguous else (row, along_k)
    return job.address(side.name, source.format, inner, line)


class Window:
    def __init__(
        self, job: Job, side: Side, width: int, chunks: Callable[[], Sequence[Chunk]]
    ) -> None:
        """`chunks` emits each load's coordinates. They are computed again where needed."""
        self.job, self.side, self.width, self._chunks = job, side, width, chunks
        self.k = job.k
        self._leading = job.k.fetch(f"ld{side.name}")
        self._rows = job.spans[side.name].rows
        pitch = in_bytes(self._leading, side.source.format)
        self._stride: Value | int = side.depth * side.source.format.bits // 8
        if not side.source.k_contiguous:
            self._stride = (pitch * side.depth).named(f"{side.name}_stride")
        lines, size = self._limits(side.depth)
        self._offsets = []
        for line, byte in chunks():
            offset = (line * pitch + byte).per_lane()
            for coordinate, limit in ((line, lines), (byte, size)):
                if isinstance(limit, Value) or coordinate.high >= limit:
                    offset = offset.where(coordinate < limit, LARGEST)
            self._offsets.append(offset.named(f"{side.name}_offset"))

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
        widest = (8 * LARGEST // source.format.bits - inner) // lines
        return end.where(self._leading <= widest, 0)

    def first_tile(self, tile: Fetch) -> Iterator[list[InBuffer] | None]:
        """Loop over this to write both ways: None for `load_ragged`, then each load's place."""
        sweep = tile.sweep
        assert sweep.first_is_ragged is not None
        start = tile_address(self.job, self.side, sweep.first)
        self._ragged_start = start
        for ragged in self.k.either(sweep.first_is_ragged, f"{self.side.name}_whole"):
            yield None if ragged else self._places(Buffer(start))
        following = tile_address(self.job, self.side, sweep.next)
        self._buffer = Buffer(following, name=f"{self.side.name}_buffer")

    def load_first_tile(self, tile: Fetch, into: Sequence[Value]) -> None:
        for places in self.first_tile(tile):
            if places is None:
                for first in range(0, len(into), RAGGED_BATCH):
                    self.load_ragged(tile.sweep, first, into[first : first + RAGGED_BATCH])
            else:
                for place, registers in zip(places, into, strict=True):
                    place.load(self.width, into=registers)

    def load_ragged(self, sweep: Sweep, first: int, into: Sequence[Value]) -> None:
        """Chunks from number `first` on, with zero wherever the matrix has no element."""
        k, source = self.k, self.side.source
        with k.scope():
            along_k = (self.job.k_end - sweep.first) // source.k_per_element
            lines, size = self._limits(along_k.min(self.side.depth))
            vectors = []
            for (line, byte), registers in zip(self._chunks()[first:], into, strict=False):
                k.move(registers.reg, 0)
                start = self._ragged_start + byte
                address = line_address(start, line.per_lane(), self._leading, source.format)
                left = (size - byte.per_lane()).signed
                vectors.append(Vector(Global(address), registers, left, line.per_lane() < lines))
            whole_blocks = source.format.scaled and source.k_contiguous
            granule = source.format.bits * (MX_BLOCK if whole_blocks else 1) // 8
            load_ragged(k, vectors, self.width, gcd(max(granule, 1), self.width))

    @contextmanager
    def next_tile(self, tile: Fetch) -> Iterator[list[InBuffer]]:
        """Each load's place. Past the last tile they read nothing, so the loop needs no drain."""
        self._buffer.empty_unless(tile.exists)
        yield self._places(self._buffer)
        self._buffer.advance(self._stride)

    def _places(self, buffer: Buffer) -> list[InBuffer]:
        return [buffer.at(offset) for offset in self._offsets]


def chunks_of(job: Job, side: Side, threads: Layout, loads: Layout) -> list[Chunk]:
    """For loads whose rows and K are a thread's part plus a constant."""
    k, source = job.k, side.source
    line_axis, inner_axis = (ROW, K) if source.k_contiguous else (K, ROW)
    line = as_value(k, threads(k.thread, line_axis))
    byte = in_bytes(as_value(k, threads(k.thread, inner_axis)), source.format)
    return [
        Chunk(
            line + loads(n, line_axis),
            as_value(k, byte) + loads(n, inner_axis) * source.format.bits // 8,
        )
        for n in range(loads.size)
    ]
