"""Arrays in emulator buffers of exactly their size.

Every kind of storage takes and gives codes as [batch, line, element], a line being a column of a
column-major matrix.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from gemmsmith.emu import Buffer
from gemmsmith.launch.numbers import Array, code_type, pack_bits

POISON = 0xFF
"""Fills the gaps between lines, and outputs before a run. Repeated, it is a NaN of most formats."""
_GUARD = 64
"""Bytes of poison after each line, where lines are too far apart to fill the gaps."""
_WASTE_ALLOWED = 1 << 20


class Storage(ABC):
    @abstractmethod
    def buffer(self, codes: Array | None, name: str) -> Buffer:
        """Holding `codes`, or else poison."""

    @abstractmethod
    def blank(self, name: str) -> Buffer:
        """Zeros, which cost no memory."""

    @abstractmethod
    def read(self, buffer: Buffer) -> tuple[Array, bool]:
        """The codes, and whether the gaps between them are still poison."""


@dataclass(frozen=True)
class Strided(Storage):
    """`lines` lines of `length` elements, `leading` apart. Batches follow each other."""

    batch: int
    lines: int
    length: int
    leading: int
    bits: int
    step: int = 1
    """Between the elements of a line."""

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
        return -(-max(0, (self.length - 1) * self.step + 1) * self.bits // 8)

    @property
    def size(self) -> int:
        return (self._count - 1) * self._pitch + self._line_bytes if self._count else 0

    def _poisoned(self) -> Array:
        """[line, byte], of all that is written for each line."""
        gap = self._pitch - self._line_bytes
        filled = gap <= max(_GUARD, 3 * self._line_bytes) or gap * self._count <= _WASTE_ALLOWED
        span = self._pitch if filled else self._line_bytes + _GUARD
        return np.full((self._count, span), POISON, np.uint8)

    def _elements(self, spans: Array) -> Array:
        content = spans[:, : self._line_bytes]
        return (
            content if self.bits % 8 else content.view(code_type(self.bits // 8))[:, :: self.step]
        )

    def buffer(self, codes: Array | None, name: str) -> Buffer:
        spans = self._poisoned()
        if codes is not None and self._count:
            content = pack_bits(codes, self.bits) if self.bits % 8 else codes
            self._elements(spans)[...] = content.reshape(self._count, -1)
        if spans.shape[1] == self._pitch:
            return Buffer.from_bytes(spans.reshape(-1)[: self.size], name)
        buffer = self.blank(name)
        for line, span in enumerate(spans):
            buffer.write(line * self._pitch, span[: self.size - line * self._pitch])
        return buffer

    def blank(self, name: str) -> Buffer:
        return Buffer(self.size, name)

    def read(self, buffer: Buffer) -> tuple[Array, bool]:
        spans = self._poisoned()
        if spans.shape[1] == self._pitch:
            spans.reshape(-1)[: self.size] = buffer.read(0, self.size)
        else:
            for line, span in enumerate(spans):
                size = min(len(span), self.size - line * self._pitch)
                span[:size] = buffer.read(line * self._pitch, size)
        elements = self._elements(spans)
        codes = elements.copy().reshape(self.batch, self.lines, self.length)
        elements[...] = np.full(elements.itemsize, POISON, np.uint8).view(elements.dtype)
        return codes, bool((spans == POISON).all())


@dataclass(frozen=True)
class ByPointers(Storage):
    """A table with each batch's address, and a buffer for each."""

    one: Strided
    batch: int

    def _table(self, matrices: list[Buffer], name: str) -> Buffer:
        table = Buffer(8 * self.batch, name)
        for index in range(self.batch):
            table.write_pointer(8 * index, matrices[index % len(matrices)])
        return table

    def buffer(self, codes: Array | None, name: str) -> Buffer:
        each = [None] * self.batch if codes is None else list(codes[:, None])
        return self._table([self.one.buffer(x, f"{name}[{n}]") for n, x in enumerate(each)], name)

    def blank(self, name: str) -> Buffer:
        return self._table([self.one.blank(f"{name}[{n}]") for n in range(self.batch)], name)

    def read(self, buffer: Buffer) -> tuple[Array, bool]:
        each = [self.one.read(buffer.pointers[8 * index][0]) for index in range(self.batch)]
        none = np.zeros((0, self.one.lines, self.one.length), f"<u{self.one.bits // 8}")
        return np.concatenate([none, *(codes for codes, _ in each)]), all(ok for _, ok in each)


@dataclass(frozen=True, eq=False)
class Indexed(Storage):
    """An einsum's tensor, dense and in NumPy's order."""

    indices: str
    packed: tuple[str, str, str]
    """The indices that make up the batch, the lines and the elements."""
    extents: Mapping[str, int]
    bits: int

    @property
    def shape(self) -> list[int]:
        return [self.extents[index] for index in self.indices]

    @property
    def size(self) -> int:
        return prod(self.shape) * self.bits // 8

    def fold(self, tensor: Array) -> Array:
        in_order = tensor.transpose([self.indices.index(index) for index in "".join(self.packed)])
        return in_order.reshape([prod(map(self.extents.__getitem__, axis)) for axis in self.packed])

    def unfold(self, folded: Array) -> Array:
        order = "".join(self.packed)
        split = folded.reshape([self.extents[index] for index in order])
        return split.transpose([order.index(index) for index in self.indices]).copy()

    def buffer(self, codes: Array | None, name: str) -> Buffer:
        content = np.full(self.size, POISON, np.uint8) if codes is None else self.unfold(codes)
        return Buffer.from_bytes(content, name)

    def blank(self, name: str) -> Buffer:
        return Buffer(self.size, name)

    def read(self, buffer: Buffer) -> tuple[Array, bool]:
        codes = buffer.read(0, self.size).view(f"<u{self.bits // 8}")
        return self.fold(codes.reshape(self.shape)), True


@dataclass(frozen=True)
class Transposed(Storage):
    """A matrix whose lines are the other's elements."""

    rows: Strided

    def buffer(self, codes: Array | None, name: str) -> Buffer:
        return self.rows.buffer(None if codes is None else codes.swapaxes(1, 2), name)

    def blank(self, name: str) -> Buffer:
        return self.rows.blank(name)

    def read(self, buffer: Buffer) -> tuple[Array, bool]:
        codes, intact = self.rows.read(buffer)
        return codes.swapaxes(1, 2), intact
