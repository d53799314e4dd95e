"""Who last touched each part of a memory, and when: the records of both race checks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.buffer import PAGE_BITS
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.core.access import Pieces
from gemmsmith.emu.core.issuing import Completion
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.op import Op

PENDING = np.iinfo(np.int32).max
WIDEST_CELL = 16
_EVENT_BYTES = 26

# What an access is, as bits.
WRITE, ATOMIC, COHERENT, FLAG, COMPARE, DIRECT = 1, 2, 4, 8, 16, 32


class Source(NamedTuple):
    """The execution of an instruction that some events came from."""

    code: CodeObject
    op: Op
    completion: Completion


class Events:
    """One row for each wave's part in each access. Row 0 is the access that never happened."""

    def __init__(self, spend: Callable[[int], None]) -> None:
        self._spend = spend
        self.wave = np.zeros(256, np.int64)
        self.issued = np.zeros(256, np.int32)
        self.done = np.zeros(256, np.int32)
        self.arrived = np.zeros(256, np.int32)  # a copy's first arrival at a barrier in LDS, or 0
        self.kind = np.zeros(256, np.int16)
        self._instruction = np.zeros(256, np.int32)
        self._numbers: dict[Op, int] = {}
        self._count = 1
        self._firsts: list[int] = []
        self._sources: list[Source] = []

    def add(self, batch: Checked, kind: int, queue: str) -> int:
        """Record the current instruction, and return the row of the batch's first wave."""
        cohort, waves, clocks = batch.cohort, batch.waves, batch.clocks
        first = self._count
        self._count += batch.count
        if self._count > len(self.wave):
            self._spend((2 * self._count - len(self.wave)) * _EVENT_BYTES)
            for column in ("wave", "issued", "done", "arrived", "kind", "_instruction"):
                old = getattr(self, column)
                grown = np.zeros(2 * self._count, old.dtype)  # takes memory only as it is filled
                grown[:first] = old[:first]
                setattr(self, column, grown)
        rows = slice(first, self._count)
        self.wave[rows] = cohort.wave_ids[batch.select]
        self.issued[rows] = clocks.now(waves)
        self.done[rows] = PENDING
        self.kind[rows] = kind
        self._instruction[rows] = self._numbers.setdefault(batch.op, len(self._numbers) + 1)

        def complete(rows: Indices) -> None:
            self.done[first + rows] = np.minimum(self.done[first + rows], clocks.now(waves[rows]))

        def arrive(rows: Indices) -> None:
            rows = rows[self.arrived[first + rows] == 0]
            self.arrived[first + rows] = clocks.arrivals[waves[rows]]

        completion = Completion(batch, queue, complete, arrive)
        self._firsts.append(first)
        self._sources.append(Source(cohort.code, batch.op, completion))
        return first

    def have_arrived(self, events: Array, heard: Array) -> Array:
        """Which are copies that the first `heard` arrivals of their own wave tell of."""
        arrived = self.arrived[events]
        known: Array = (arrived != 0) & (arrived <= heard)
        return known

    def source(self, event: int) -> Source:
        """Where an event came from."""
        return self._sources[bisect_right(self._firsts, event) - 1]

    def instructions(self, events: Array) -> list[Op]:
        """Those that these events came from."""
        numbers = set(np.flatnonzero(np.bincount(self._instruction[events])).tolist())
        return [op for op, number in self._numbers.items() if number in numbers]

    def from_instruction(self, events: Array, op: Op) -> Array:
        """Which of these events came from `op`."""
        same: Array = self._instruction[events] == self._numbers.get(op, -1)
        return same

    def from_one_instruction(self, some: Array, others: Array) -> Array:
        """Which pairs of events came from the same instruction."""
        same: Array = self._instruction[some] == self._instruction[others]
        return same


class Shadow:
    """For each cell of a memory, the event that last wrote it, and tables of other visitors.

    Cells start 16 bytes wide, and narrow to the finest alignment that the kernel uses.
    """

    def __init__(self, size: int, spend: Callable[[int], None]) -> None:
        self.cell = WIDEST_CELL
        self._spend = spend
        self.writer: Array = np.zeros(0, np.int32)
        self.visitors: dict[int, Array] = {}  # by kind of access, then [cell, rank of the wave]
        self._cover(size)

    def visitors_of(self, kind: int, waves: int) -> Array:
        """The table for one kind of access, made on first use."""
        if kind not in self.visitors:
            self._spend(self.writer.nbytes * waves)
            self.visitors[kind] = np.zeros((len(self.writer), waves), np.int32)
        return self.visitors[kind]

    def _cover(self, size: int) -> None:
        """Grow to shadow the writers of `size` bytes."""
        if (missing := -(-size // self.cell) - len(self.writer)) > 0:
            self._spend(4 * missing)
            writer = np.zeros(len(self.writer) + missing, np.int32)
            writer[: len(self.writer)] = self.writer
            self.writer = writer

    def cells(self, pieces: Pieces) -> tuple[Indices, Indices]:
        """The cells that the pieces cover, in the order of their bytes, and each one's row."""
        alignment = int(np.bitwise_or.reduce(pieces.places)) | pieces.size | self.cell
        finest = alignment & -alignment
        if finest < self.cell:
            parts = self.cell // finest
            tables = (self.writer, *self.visitors.values())
            self._spend((parts - 1) * sum(table.nbytes for table in tables))
            self.writer = self.writer.repeat(parts)
            for kind, table in self.visitors.items():
                self.visitors[kind] = table.repeat(parts, axis=0)
            self.cell = finest
        cells = pieces.places >> self.cell.bit_length() - 1
        each = pieces.size // self.cell
        if each == 1:
            return cells, pieces.rows
        covered = np.empty((len(cells), each), np.int64)
        for part in range(each):
            np.add(cells, part, out=covered[:, part])
        return covered.ravel(), pieces.rows.repeat(each)


class PagedShadow(Shadow):
    """A shadow that keeps writers only for the pages touched. Its cells are numbered by arrival."""

    def __init__(self, spend: Callable[[int], None]) -> None:
        super().__init__(0, spend)
        self._slots = np.zeros(0, np.int64)  # by page; 0 for one not yet touched
        self._used = 1

    def cells(self, pieces: Pieces) -> tuple[Indices, Indices]:
        """The records of the cells that the pieces cover, and each one's row."""
        cells, rows = super().cells(pieces)
        cell_bits = PAGE_BITS - (self.cell.bit_length() - 1)
        pages = cells >> cell_bits
        if (missing := int(pages.max()) + 1 - len(self._slots)) > 0:
            self._slots = np.pad(self._slots, (0, missing + len(self._slots)))
        slots = self._slots.take(pages)
        if not slots.all():
            new = np.unique(pages[slots == 0])
            self._slots[new] = np.arange(self._used, self._used + len(new))
            self._used += len(new)
            if self._used << cell_bits > len(self.writer):
                self._cover(self._used * 3 // 2 << PAGE_BITS)
            slots = self._slots.take(pages)
        return slots << cell_bits | cells & (1 << cell_bits) - 1, rows
