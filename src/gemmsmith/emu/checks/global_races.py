"""The `global-race` check: who last touched each part of a buffer. `ordering` has the rules."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.buffer import Buffer, Bytes
from gemmsmith.emu.checks.clocks import Flag, Heard
from gemmsmith.emu.checks.ordering import behind_barrier, clocks_of, conflicts, missing_step
from gemmsmith.emu.checks.report import RANK_BITS, quote
from gemmsmith.emu.checks.shadow import (
    ATOMIC,
    COHERENT,
    COMPARE,
    FLAG,
    WRITE,
    Events,
    PagedShadow,
    Shadow,
)
from gemmsmith.emu.checks.waits import Completion
from gemmsmith.emu.memory.access import Pieces

if TYPE_CHECKING:
    from gemmsmith.emu.engine.waves import Waves

READS_REMEMBERED = 1 << 21  # pieces of a buffer that nothing has written yet


class BufferRaces:
    """The records of one buffer. They cost almost nothing until something writes to it."""

    def __init__(
        self, buffer: Buffer, name: str, events: Events, spend: Callable[[int], None]
    ) -> None:
        self._buffer, self._name, self._events, self._spend = buffer, name, events, spend
        self._shadow: Shadow | None = None
        self._early_reads: list[tuple[Pieces, int]] = []
        self._early_pieces = 0
        self._flags: dict[int, Flag] = {}

    def read(self, batch: Waves, pieces: Pieces) -> None:
        """Check a load. Its places are offsets in the buffer."""
        kind = COHERENT if batch.op.coherent else 0
        if self._shadow is None:
            if self._early_pieces < READS_REMEMBERED:
                self._early_pieces += len(pieces.places) + 64
                self._early_reads.append((pieces, self._events.add(batch, kind, batch.op.queue)))
            return
        shadow, cells, rows = self._cells(pieces)
        self._judge(batch, kind, shadow.writer.take(cells)[:, None], pieces, rows)
        if shadow.has_atomics:
            self._judge(batch, kind, shadow.visitors.take(cells, axis=0), pieces, rows)
        self._visit(shadow, cells, self._events.add(batch, kind, batch.op.queue) + rows)
        if kind and self._flags:
            self._acquire(batch, pieces)

    def write(self, batch: Waves, pieces: Pieces, data: Bytes | None) -> None:
        """Check a store of `data` before it happens, or with None an atomic."""
        op = batch.op
        kind = WRITE | (ATOMIC if data is None else 0) | (COHERENT if op.coherent else 0)
        if "cmpswap" in op.inst.name:
            kind |= COMPARE
        is_sum = data is None and op.inst.name.endswith(("f16", "f32", "f64"))
        if op.coherent and not is_sum and pieces.one_word_a_wave():
            kind |= FLAG
        shadow, cells, rows = self._cells(pieces)
        values = None if data is None else data.reshape(-1, shadow.cell)
        unchanged = None if values is None else partial(self._unchanged, pieces, values)
        self._judge(batch, kind, shadow.writer.take(cells)[:, None], pieces, rows, unchanged)
        self._judge(batch, kind, shadow.visitors.take(cells, axis=0), pieces, rows)
        first = self._events.add(batch, kind, op.queue)
        events = first + rows
        if values is None:
            shadow.has_atomics = True
            self._visit(shadow, cells, events)
            if not op.coherent:
                self._judge(batch, kind, shadow.visitors.take(cells, axis=0), pieces, rows)
        else:
            shadow.writer[cells] = events
            if not np.array_equal(winners := shadow.writer.take(cells), events):
                tied = partial(_equals_last, cells, values)
                self._judge(batch, kind, winners[:, None], pieces, rows, tied)
        if kind & FLAG:
            self._release(batch, pieces, first, is_atomic=data is None)

    def _cells(self, pieces: Pieces) -> tuple[Shadow, Indices, Indices]:
        if self._shadow is None:
            self._shadow = PagedShadow(2, self._spend)
            for early, first in self._early_reads:
                shadow, cells, rows = self._cells(early)
                self._visit(shadow, cells, first + rows)
            self._early_reads = []
        before = self._buffer.storage.size
        located = pieces.moved(*self._buffer.locate(pieces.places, pieces.size, allocate=True))
        self._spend(self._buffer.storage.size - before)
        return self._shadow, *self._shadow.cells(located)

    def _visit(self, shadow: Shadow, cells: Indices, events: Indices) -> None:
        """Keep each cell's last visitor, and the last from another workgroup or else wave."""
        wave, visitors = self._events.wave, shadow.visitors
        displaced = visitors[cells, 0]
        visitors[cells, 0] = events
        winners = wave[visitors[cells, 0]]
        for others in (displaced, events):
            at = np.flatnonzero((wave[others] != winners) & (others != 0))
            if len(at):
                group, kept = winners[at] >> RANK_BITS, visitors[cells[at], 1]
                has_room = (kept == 0) | (wave[kept] >> RANK_BITS == group)
                for chosen in (at[has_room], at[wave[others[at]] >> RANK_BITS != group]):
                    visitors[cells[chosen], 1] = others[chosen]

    def _unchanged(self, pieces: Pieces, values: Bytes, at: Indices) -> Array:
        stored = self._buffer.gather(pieces.places, pieces.size).reshape(values.shape)[at]
        return np.asarray((stored == values[at]).all(axis=1))

    def _judge(
        self,
        batch: Waves,
        kind: int,
        earlier: Array,
        pieces: Pieces,
        rows: Indices,
        same_value: Callable[[Indices], Array] | None = None,
    ) -> None:
        """Report an event among `earlier` [cell, any] that clashes and is not ordered before."""
        if not earlier.any():
            return
        events, cohort = self._events, batch.cohort
        at = np.flatnonzero(earlier) // earlier.shape[1]
        theirs = earlier[earlier != 0]
        mine = cohort.wave_ids[batch.select][rows[at]]
        clash = (events.wave[theirs] != mine) & conflicts(kind)[events.kind[theirs]]
        if not clash.any():
            return
        at, theirs = at[clash], theirs[clash]
        near = events.wave[theirs] >> RANK_BITS == mine[clash] >> RANK_BITS
        real = ~near
        real[near] = ~behind_barrier(events, batch, kind, rows[at[near]], theirs[near])
        # With one instruction, a workgroup's waves may store one value and a launch's raise a flag.
        alike = real & (near | bool(kind & FLAG and not cohort.dispatch.label))
        if same_value and alike.any():
            real[alike] = ~(
                same_value(at[alike]) & events.from_instruction(theirs[alike], batch.op)
            )
        at, theirs = at[real], theirs[real]
        _, distinct = np.unique(theirs * np.int64(batch.count) + rows[at], return_index=True)
        for cell, event in zip(at[distinct].tolist(), theirs[distinct].tolist(), strict=True):
            if mend := missing_step(events, batch, rows[cell], kind, event):
                byte = cell * (pieces.places.size * pieces.size // len(rows))
                offset = pieces.places[byte // pieces.size] + byte % pieces.size
                self._report(batch, rows[cell], kind, event, offset, mend)
                return

    def _report(
        self, batch: Waves, row: int, kind: int, event: int, offset: int, mend: str
    ) -> None:
        report, events = batch.cohort.device.report, self._events
        if report.folds("global-race", batch):
            return
        code, op, _ = events.source(event)
        report.add(
            "global-race",
            batch,
            f"{_verb(kind)} byte {offset:,} of {self._name}, which {quote(code, op.inst)} "
            f"{_verb(events.kind[event])} in {report.who(events.wave[event])}. {mend}",
            row,
        )

    def _release(self, batch: Waves, pieces: Pieces, first: int, *, is_atomic: bool) -> None:
        clocks, waves = clocks_of(batch), batch.waves
        rows, piece = np.unique(pieces.rows, return_index=True)
        # Whoever reads the flag has seen this very access, waited for or not.
        self._events.done[first + rows] = clocks.now(waves[rows])
        heard: dict[int, list[Heard]] = {}
        for row, offset in zip(rows.tolist(), pieces.places[piece].tolist(), strict=True):
            if not is_atomic or offset not in self._flags:
                self._flags[offset] = Flag()
            heard[row] = [self._flags[offset].heard()]
            clocks.release(int(waves[row]), self._flags[offset])
        if is_atomic:
            _hear_on_completion(batch, heard)

    def _acquire(self, batch: Waves, pieces: Pieces) -> None:
        places = pieces.places
        if len(places) > 64:
            hits = np.flatnonzero(np.isin(places, np.fromiter(self._flags, np.int64)))
        else:
            hits = np.arange(len(places))
        heard: dict[int, list[Heard]] = {}
        for row, offset in set(zip(pieces.rows[hits].tolist(), places[hits].tolist(), strict=True)):
            for word in range(offset, offset + pieces.size, 4):
                if flag := self._flags.get(word):
                    heard.setdefault(row, []).append(flag.heard())
        _hear_on_completion(batch, heard)


def write_back(batch: Waves) -> None:
    """Once complete, it has written back the wave's own stores and those it was ordered after."""
    clocks, waves = clocks_of(batch), batch.waves
    covered = clocks.seen[waves]

    def complete(rows: Indices) -> None:
        covered[rows, clocks.rank[waves[rows]]] = clocks.now(waves[rows])
        np.maximum.at(clocks.written_back, clocks.group[waves[rows]], covered[rows])
        clocks.tick(waves[rows])

    Completion(batch, batch.op.queue, complete)


def _hear_on_completion(batch: Waves, heard: dict[int, list[Heard]]) -> None:
    clocks, waves = clocks_of(batch), batch.waves

    def complete(rows: Indices) -> None:
        for row in rows.tolist():
            for each in heard.get(row, ()):
                clocks.hear(int(waves[row]), each)

    Completion(batch, batch.op.queue, complete)


def _equals_last(cells: Indices, values: Bytes, at: Indices) -> Array:
    """Whether these values are the ones that stay, where a store names a cell several times."""
    order = np.argsort(cells, kind="stable")
    last = order[np.searchsorted(cells[order], cells[at], "right") - 1]
    return np.asarray((values[at] == values[last]).all(axis=1))


def _verb(kind: int) -> str:
    return "updates" if kind & ATOMIC else "writes" if kind & WRITE else "reads"
