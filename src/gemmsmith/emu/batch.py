"""Waves that stand at the same instruction, and the registers they compute with.

The waves of a few workgroups share one `Registers`. A `Batch` selects some of them and steps them
together, so Python's cost for an instruction is paid once, however many waves run it. A branch
that the waves disagree on splits the batch; splitting and joining copy no registers.

Sets of registers are Python integers with one bit a register: see `scalar_bits` and `vector_bits`.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmsmith.emu.decode import EXEC

Array = NDArray[Any]
Words = NDArray[np.uint32]
Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]

SCC = 128  # kept after the 128 scalar places, as 0 or 1
SCALAR_PLACES = 129
ACCUMULATORS = 256  # the row of a0 among the vector registers
FIRST_VECTOR_BIT = 160


def scalar_bits(first: int, count: int = 1) -> int:
    """The set of `count` scalar places from `first`."""
    return ((1 << count) - 1) << first


def vector_bits(row: int, count: int = 1) -> int:
    """The set of `count` vector rows from `row`."""
    return ((1 << count) - 1) << (FIRST_VECTOR_BIT + row)


def members(registers: int) -> list[int]:
    """The bit numbers in a set of registers, lowest first."""
    found = []
    while registers:
        lowest = registers & -registers
        found.append(lowest.bit_length() - 1)
        registers ^= lowest
    return found


class Diverge(Exception):
    """The batch must be split by `keys`, one for each wave, and the instruction tried again."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


class Registers:
    """Scalar places as [place, wave] and vector registers as [row, wave, lane]."""

    def __init__(self, waves: int, rows: int, lanes: int) -> None:
        self.scalar: Array = np.zeros((SCALAR_PLACES, waves), np.uint32)
        self.vector: Array = np.zeros((rows, waves, lanes), np.uint32)


class Batch:
    """What an arithmetic instruction sees of the waves that execute it."""

    def __init__(self, registers: Registers, waves: Indices, mode: int = 0) -> None:
        self.scalar = registers.scalar
        self.vector = registers.vector
        self.lanes: int = registers.vector.shape[2]
        self.mode = mode  # the MODE hardware register, on which the waves of a batch agree
        self.choose(waves)

    def choose(self, waves: Indices) -> None:
        """Make this the batch of `waves`, which are ascending."""
        self.waves = waves
        self.count = len(waves)
        self.select: slice | Indices = _as_slice(waves)
        self.derived: dict[Hashable, tuple[int, Array]] = {}
        self.derived_from = 0
        self.exec_changed()

    def exec_changed(self) -> None:
        """Drop what was worked out from EXEC."""
        self._exec_known = False
        self._active: Flags | None = None

    @property
    def active(self) -> Flags | None:
        """EXEC as [wave, lane], or None where every lane of every wave is on."""
        if not self._exec_known:
            words = self.scalar[EXEC : EXEC + self.lanes // 32, self.select]
            self._active = unpack_mask(words) if words.tobytes().strip(b"\xff") else None
            self._exec_known = True
        return self._active

    @property
    def exec_mask(self) -> Flags:
        """EXEC as [wave, lane]."""
        active = self.active
        return np.ones((self.count, self.lanes), np.bool_) if active is None else active

    @staticmethod
    def uniform(values: Array) -> int:
        """The value that all waves share. Call it before any write: it may split the batch."""
        # NumPy's reductions take several times as long on arrays this short.
        raw = values.tobytes()
        if raw != raw[: values.itemsize] * len(values):
            raise Diverge(values.copy())
        return int(values[0])

    def forget(self, registers: int) -> None:
        """Drop the values derived from registers that have been written."""
        self.derived = {key: kept for key, kept in self.derived.items() if not kept[0] & registers}
        self.derived_from = 0
        for sources, _ in self.derived.values():
            self.derived_from |= sources


def unpack_mask(words: Words) -> Flags:
    """A lane mask, from [word, wave] to [wave, lane]."""
    packed = np.ascontiguousarray(words.T).view(np.uint8)
    return np.unpackbits(packed, axis=1, bitorder="little").view(np.bool_)


def pack_mask(flags: Flags) -> Words:
    """A lane mask, from [wave, lane] to [word, wave]."""
    return np.ascontiguousarray(np.packbits(flags, axis=1, bitorder="little")).view(np.uint32).T


def _as_slice(waves: Indices) -> slice | Indices:
    """Evenly spaced waves become a slice, which reads registers without copying them."""
    first, last = int(waves[0]), int(waves[-1])
    if last - first + 1 == len(waves):
        return slice(first, last + 1)
    stride = int(waves[1]) - first
    return slice(first, last + 1, stride) if (np.diff(waves) == stride).all() else waves
