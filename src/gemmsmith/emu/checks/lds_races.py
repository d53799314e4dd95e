"""The `lds-race` check, and `wait` for a wave's own asynchronous copies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gemmsmith.emu.batch import Array, Flags, Indices
from gemmsmith.emu.buffer import Bytes
from gemmsmith.emu.checks.clocks import Clocks
from gemmsmith.emu.checks.report import RANK_MASK, quote
from gemmsmith.emu.checks.shadow import ATOMIC, DIRECT, PENDING, WRITE, Events, Shadow
from gemmsmith.emu.memory.access import Pieces

if TYPE_CHECKING:
    from gemmsmith.emu.engine.waves import Waves
    from gemmsmith.emu.memory.lds import Lds

_DIRECT_QUEUES = ("load", "async load", "async store", "tensor")
_QUEUE_SHIFT = 8


class LdsRaces:
    """Keeps each cell's last write, and each wave's last access to it."""

    def __init__(self, lds: Lds, clocks: Clocks) -> None:
        self._lds = lds
        self._clocks = clocks
        self._events = Events(lds.spend)
        self.shadow = Shadow(lds.storage.size, clocks.seen.shape[1], lds.spend)
        self._counters: dict[int, Array] = {}  # the clock that each synchronising word carries

    def read(self, batch: Waves, pieces: Pieces) -> Flags | None:
        """Check a load. Returns which of its bytes were never written, if any."""
        shadow = self.shadow
        cells, rows = shadow.cells(pieces)
        writers = shadow.writer.take(cells)
        self._judge(batch, 0, writers[:, None], cells, rows)
        if shadow.has_atomics:
            self._judge(batch, 0, shadow.visitors.take(cells, axis=0), cells, rows)
        self._visit(batch, cells, rows, self._record(batch, 0))
        return self._unwritten(writers)

    def unwritten(self, pieces: Pieces) -> Flags | None:
        """Which bytes were never written, if any."""
        cells, _ = self.shadow.cells(pieces)
        return self._unwritten(self.shadow.writer.take(cells))

    def write(self, batch: Waves, pieces: Pieces, data: Bytes | None) -> None:
        """Check a store of `data` before it happens, or with None an atomic."""
        shadow = self.shadow
        kind = WRITE | (ATOMIC if data is None else 0)
        cells, rows = shadow.cells(pieces)
        self._judge(batch, kind, shadow.writer.take(cells)[:, None], cells, rows, data)
        self._judge(batch, kind, shadow.visitors.take(cells, axis=0), cells, rows, data)
        events = self._record(batch, kind)[rows]
        shadow.writer[cells] = events
        shadow.visitors.reshape(-1)[self._planes(batch, cells, rows)] = events
        shadow.has_atomics |= data is None
        if data is not None and not np.array_equal(shadow.writer.take(cells), events):
            self._judge_together(batch, cells, rows, data)

    def synchronise(self, batch: Waves, pieces: Pieces, *, release: bool, acquire: bool) -> None:
        """Pass clocks through the words that an atomic or an LDS barrier's reader touches."""
        clocks = self._clocks
        rows, first = np.unique(pieces.rows, return_index=True)
        for wave, place in zip(batch.waves[rows], pieces.places[first].tolist(), strict=True):
            joined = np.maximum(clocks.seen[wave], self._counters.get(place, 0))
            if acquire:
                clocks.seen[wave] = joined
            if release:
                self._counters[place] = joined
                clocks.tick(wave)

    def _unwritten(self, writers: Array) -> Flags | None:
        return None if writers.all() else (writers == 0).repeat(self.shadow.cell)

    def _record(self, batch: Waves, kind: int) -> Array:
        queue = _queue_of(batch)
        first = self._events.add(batch, kind | _queue_bits(queue), queue)
        return np.arange(first, first + batch.count, dtype=np.int32)

    def _visit(self, batch: Waves, cells: Indices, rows: Indices, events: Array) -> None:
        self.shadow.visitors.reshape(-1)[self._planes(batch, cells, rows)] = events.take(rows)

    def _planes(self, batch: Waves, cells: Indices, rows: Indices) -> Indices:
        ranks = batch.cohort.rank[batch.select]
        planes: Indices = cells * self.shadow.visitors.shape[1] + ranks.take(rows)
        return planes

    def _judge(
        self,
        batch: Waves,
        kind: int,
        earlier: Array,
        cells: Indices,
        rows: Indices,
        data: Bytes | None = None,
    ) -> None:
        """Report an event among `earlier` [cell, any] that clashes and is not ordered before."""
        events, seen = self._events, self._clocks.seen[batch.select]
        late = events.done.take(earlier) > seen.min()
        if not late.any():
            return
        at = np.flatnonzero(late) // late.shape[1]
        suspects, row = earlier[late], rows[at]
        rank, their_kind = events.wave[suspects] & RANK_MASK, events.kind[suspects]
        clash = events.done[suspects] > seen[row, rank]
        clash &= ((their_kind | kind) & WRITE != 0) & (their_kind & kind & ATOMIC == 0)
        # A wave's accesses stay in order within a queue, and a copy into LDS is too slow to
        # overtake an ordinary read.
        own = rank == batch.cohort.rank[batch.waves[row]]
        other_queue = their_kind >> _QUEUE_SHIFT != _queue_bits(_queue_of(batch)) >> _QUEUE_SHIFT
        clash &= ~own | other_queue & (their_kind & (WRITE | DIRECT) != 0)
        if clash.any():
            at, suspects, own = at[clash], suspects[clash], own[clash]
            real = own | ~self._replicated(batch, suspects, cells[at], rows[at], data, at)
            for found in np.flatnonzero(real)[:1]:
                self._report(batch, kind, suspects[found], cells[at[found]], rows[at[found]])

    def _replicated(
        self,
        batch: Waves,
        theirs: Array,
        cells: Indices,
        rows: Indices,
        data: Bytes | None,
        at: Indices,
    ) -> Flags:
        """Compilers let several waves store one value with one instruction, which is harmless."""
        events, cell = self._events, self.shadow.cell
        if data is None:
            # A wave may read back what it stored, though another has stored the same since.
            mine = self.shadow.visitors[cells, batch.cohort.rank[batch.waves[rows]]]
            op = events.source(theirs[0]).op
            harmless: Flags = events.from_instruction(theirs, op) & events.from_instruction(
                mine, op
            )
            harmless &= events.kind[mine] & (WRITE | ATOMIC) == WRITE
            harmless &= events.issued[mine] == events.issued[theirs]
        else:
            stored = self._lds.storage.reshape(-1, cell)[cells]
            harmless = events.from_instruction(theirs, batch.op)
            harmless &= (data.reshape(-1, cell)[at] == stored).all(axis=1)
        return harmless

    def _judge_together(self, batch: Waves, cells: Indices, rows: Indices, data: Bytes) -> None:
        """Waves of this very batch wrote the same cells. That is a race if their values differ."""
        values = data.reshape(-1, self.shadow.cell)
        order = np.argsort(cells, kind="stable")
        one, other = order[:-1], order[1:]
        clash = (cells[one] == cells[other]) & (rows[one] != rows[other])
        clash &= (values[one] != values[other]).any(axis=1)
        for found in np.flatnonzero(clash)[:1]:
            cell, ranks = cells[one[found]], batch.cohort.rank[batch.select]
            theirs = self.shadow.visitors[cell, ranks[rows[one[found]]]]
            self._report(batch, WRITE, theirs, cell, rows[other[found]])

    def _report(self, batch: Waves, kind: int, event: int, cell: int, row: int) -> None:
        events, report = self._events, batch.cohort.device.report
        wave, rank = batch.waves[row], events.wave[event] & RANK_MASK
        own = rank == batch.cohort.rank[wave]
        finding = "wait" if own else "lds-race"
        if report.folds(finding, batch):
            return
        code, op, completion = events.source(event)
        mine = "write" if kind & WRITE else "read"
        theirs = "write" if events.kind[event] & WRITE else "read"
        counters = batch.waits.counters
        wait = counters.spell(counters.queues[completion.queue].counter, 0)
        # Only of a wave that stands here too is it known which access comes first in the program.
        in_step = wave - batch.cohort.rank[wave] + rank in batch.waves
        way = f"on the way from that {theirs} to this {mine}" if in_step else "between them"
        if own:
            mend = f"Put `{batch.waits.mend(completion) or wait}` before it."
        elif completion in batch.completions:
            mend = "They store different values, so give each wave its own place."
        elif events.issued[event] <= self._clocks.seen[wave, rank]:
            mend = (
                f"A barrier lies between them, but no wait covers that {theirs} before it. "
                f"Put `{wait}` there, or the highest count that covers it."
            )
        elif events.done[event] == PENDING:
            mend = f"Put `{wait}` and then a barrier {way}."
        else:
            mend = f"Put a barrier {way}, after the wait for that {theirs}."
        fault = (
            f"{mine}s LDS byte {cell * self.shadow.cell % self._lds.stride} while "
            f"{quote(code, op.inst)}{'' if own else f' in wave {rank}'} may be "
            f"{theirs.removesuffix('e')}ing it"
        )
        report.add(finding, batch, f"{fault}. {mend}", row)


def _queue_of(batch: Waves) -> str:
    return "lds" if batch.op.inst.encoding == "flat" else batch.op.queue


def _queue_bits(queue: str) -> int:
    return 0 if queue == "lds" else DIRECT | _DIRECT_QUEUES.index(queue) + 1 << _QUEUE_SHIFT
