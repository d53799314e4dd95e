"""Who last touched each part of a memory, and when: the records of both race checks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.buffer import PAGE_BITS
from gemmsmith.emu.checks.waits import Completion
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.memory.access import Pieces
from gemmsmith.emu.op import Op

if TYPE_CHECKING:
    from gemmsmith.emu.engine.waves import Waves

PENDING = np.iinfo(np.int32).max
WIDEST_CELL = 16
_EVENT_BYTES = 20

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
        self.kind = np.zeros(256, np.int32)
        self._count = 1
        self._firsts: list[int] = []
        self._sources: list[Source] = []

    def add(self, batch: Waves, kind: int, queue: str) -> int:
        """Record the current instruction, and return the row of the batch's first wave."""
        cohort, waves = batch.cohort, batch.waves
        assert cohort.checker is not None
        clocks = cohort.checker.clocks
        first = self._count
        self._count += batch.count
        if self._count > len(self.wave):
            self._spend((2 * self._count - len(self.wave)) * _EVENT_BYTES)
            for column in ("wave", "issued", "done", "kind"):
                setattr(self, column, np.resize(getattr(self, column), 2 * self._count))
        rows = slice(first, self._count)
        self.wave[rows] = cohort.wave_ids[batch.select]
        self.issued[rows] = clocks.now(waves)
        self.done[rows] = PENDING
        self.kind[rows] = kind

        def complete(rows: Indices) -> None:
            self.done[first + rows] = np.minimum(self.done[first + rows], clocks.now(waves[rows]))

        self._firsts.append(first)
        self._sources.append(
            Source(cohort.dispatch.code, batch.op, Completion(batch, queue, complete))
        )
        return first

    def source(self, event: int) -> Source:
        """Where an event came from."""
        return self._sources[bisect_right(self._firsts, event) - 1]

    def from_instruction(self, events: Array, op: Op) -> Array:
        """Which of these events came from `op`."""
        sources, which = np.unique(
            np.searchsorted(self._firsts, events, "right"), return_inverse=True
        )
        return np.array([at > 0 and self._sources[at - 1].op is op for at in sources], bool)[which]


class Shadow:
    """For each cell of a memory, the event that last wrote it and a few that visited it since.

    Cells start 16 bytes wide, and narrow to the finest alignment that the kernel uses.
    """

    def __init__(self, size: int, planes: int, spend: Callable[[int], None]) -> None:
        self.cell = WIDEST_CELL
        self._spend = spend
        self.writer: Array = np.zeros(0, np.int32)
        self.visitors: Array = np.zeros((0, planes), np.int32)
        self.has_atomics = False
        self._cover(size)

    def _cover(self, size: int) -> None:
        """Grow to shadow `size` bytes."""
        cells, planes = self.visitors.shape
        needed = -(-size // self.cell)
        if needed > cells:
            self._spend((needed - cells) * 4 * (planes + 1))
            writer, visitors = np.zeros(needed, np.int32), np.zeros((needed, planes), np.int32)
            writer[:cells], visitors[:cells] = self.writer, self.visitors
            self.writer, self.visitors = writer, visitors

    def cells(self, pieces: Pieces) -> tuple[Indices, Indices]:
        """The cells that the pieces cover, in the order of their bytes, and each one's row."""
        alignment = int(np.bitwise_or.reduce(pieces.places)) | pieces.size | self.cell
        finest = alignment & -alignment
        if finest < self.cell:
            parts = self.cell // finest
            self._spend((parts - 1) * (self.writer.nbytes + self.visitors.nbytes))
            self.writer = self.writer.repeat(parts)
            self.visitors = self.visitors.repeat(parts, axis=0)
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
    """A shadow that keeps records only for the pages touched. Its cells are numbered by arrival."""

    def __init__(self, planes: int, spend: Callable[[int], None]) -> None:
        super().__init__(0, planes, spend)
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
