"""Matrices in emulator buffers of exactly their size: strided as BLAS has them, or packed."""

from dataclasses import dataclass

import numpy as np

from gemmsmith.emu import Buffer
from gemmsmith.runtime.numbers import Array, pack_bits
from gemmsmith.runtime.record import PackedRecord

POISON = 0xFF
"""Fills the gaps between lines, and D before a run. Repeated, it is a NaN of most formats."""
_GUARD = 64
"""Bytes of poison after each line, where lines are too far apart to fill the gaps."""
_WASTE_ALLOWED = 1 << 20


@dataclass(frozen=True)
class Strided:
    """`lines` lines of `length` elements, `leading` apart. Batches follow each other."""

    batch: int
    lines: int
    length: int
    leading: int
    bits: int

    @property
    def batch_stride(self) -> int:
        """In elements. A single matrix serves every batch."""
        return self.lines * self.leading if self.batch > 1 else 0

    @property
    def _count(self) -> int:
        return self.batch * self.lines if self.length else 0

    @property
    def _pitch(self) -> int:
        return self.leading * self.bits // 8

    @property
    def _line_bytes(self) -> int:
        return -(-self.length * self.bits // 8)

    @property
    def size(self) -> int:
        return (self._count - 1) * self._pitch + self._line_bytes if self._count else 0

    @property
    def _span(self) -> int:
        """Bytes written for each line."""
        gap = self._pitch - self._line_bytes
        if gap <= max(_GUARD, 3 * self._line_bytes) or gap * self._count <= _WASTE_ALLOWED:
            return self._pitch
        return self._line_bytes + _GUARD

    def buffer(self, codes: Array | None, name: str) -> Buffer:
        """Holding `codes`, [batch, line, element], or else poison."""
        spans = np.full((self._count, self._span), POISON, np.uint8)
        if codes is not None and self._count:
            spans[:, : self._line_bytes] = pack_bits(codes, self.bits).reshape(self._count, -1)
        if self._span == self._pitch:
            return Buffer.from_bytes(spans.reshape(-1)[: self.size], name)
        buffer = Buffer(self.size, name)
        for line, span in enumerate(spans):
            buffer.write(line * self._pitch, span[: self.size - line * self._pitch])
        return buffer

    def read(self, buffer: Buffer) -> tuple[Array, bool]:
        """The bytes of each line, and whether the gaps between them are still poison."""
        spans = np.full((self._count, self._span), POISON, np.uint8)
        if self._span == self._pitch:
            spans.reshape(-1)[: self.size] = buffer.read(0, self.size)
        else:
            for line, span in enumerate(spans):
                size = min(self._span, self.size - line * self._pitch)
                span[:size] = buffer.read(line * self._pitch, size)
        content = np.ascontiguousarray(spans[:, : self._line_bytes])
        shape = self.batch, self.lines, self._line_bytes
        return content.reshape(shape), bool((spans[:, self._line_bytes :] == POISON).all())


def pack(record: PackedRecord, codes: Array, rows: int, depth: int) -> Array:
    """[batch, byte] in a kernel's own order.

    `codes` is [batch, row, K] in blocks of `record.block`, for a matrix of `rows` x `depth`.
    """
    tiles, iterations = -(-rows // record.chunk[0]), -(-depth // record.chunk[1])
    shape = codes.shape[0], tiles * record.chunk[0], iterations * record.chunk[1]
    block_rows, block_depth = record.block
    padded = np.zeros(
        (shape[0], -(-shape[1] // block_rows), -(-shape[2] // block_depth)), codes.dtype
    )
    if record.holds == "indices":
        # The two places of a pair must ascend, even among zeros.
        padded[:, :, 1::2] = 1
    padded[:, : codes.shape[1], : codes.shape[2]] = codes

    vector, vectors = record.layouts
    items = np.arange(vector.size * vectors.size).reshape(vectors.size, vector.size)
    within = vector.then(vectors)
    row = np.arange(tiles)[:, None, None, None] * record.chunk[0] + within(items, "row") + 0 * items
    k = np.arange(iterations)[None, :, None, None] * record.chunk[1] + within(items, "k")
    if not padded.size:
        return np.zeros((shape[0], 0), np.uint8)
    gathered = padded[:, np.minimum(row // block_rows, padded.shape[1] - 1), k // block_depth]
    packed = pack_bits(gathered, record.bits)
    whole_words = np.pad(packed, [(0, 0)] * 4 + [(0, -packed.shape[-1] % 4)])
    return whole_words.reshape(shape[0], -1)
