"""The `global-race` check: who has touched each part of a buffer. `ordering` has the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.buffer import Buffer, Bytes
from gemmsmith.emu.checks import stale
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.checks.clocks import Flag, Heard
from gemmsmith.emu.checks.history import History
from gemmsmith.emu.checks.ordering import behind_barrier, conflicts, missing_step
from gemmsmith.emu.checks.replicas import Replicas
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
from gemmsmith.emu.core.access import Pieces
from gemmsmith.emu.core.issuing import Completion
from gemmsmith.emu.core.report import RANK_BITS, quote
from gemmsmith.emu.op import Op


class _Sort(NamedTuple):
    """What the accesses of one `History` have in common."""

    kind: int
    size: int
    queue: str
    store: Op | None = None  # for stores that another wave repeated, the instruction
    is_scalar: bool = False  # of loads


class _Pairs(NamedTuple):
    """Earlier events, each with a wave of the batch that touches one of its bytes."""

    theirs: Array
    rows: Indices
    offsets: Indices

    def keep(self, kept: Array) -> _Pairs:
        return _Pairs(self.theirs[kept], self.rows[kept], self.offsets[kept])


class BufferRaces:
    """The records of one buffer: each cell's last store, and every load and atomic.

    A store stands for those before it, which it is ordered after or is reported with. Only one
    that repeats another wave's is neither, so that one is kept too, as is what it replaced.
    """

    def __init__(
        self,
        buffer: Buffer,
        name: str,
        events: Events,
        replicas: Replicas | None,
        spend: Callable[[int], None],
    ) -> None:
        self._replicas = replicas
        self._buffer, self._name, self._events, self._spend = buffer, name, events, spend
        self._shadow: Shadow | None = None
        self._replaced: Shadow | None = None  # by the same cells: the last store of another wave
        self._histories: dict[_Sort, History] = {}
        self._flags: dict[int, Flag] = {}

    def read(self, batch: Checked, pieces: Pieces) -> None:
        """Check a load. Its places are offsets in the buffer."""
        op = batch.op
        kind = COHERENT if op.coherent else 0
        if self._shadow:
            shadow, cells, rows = self._cells(pieces)
            stores = self._stores(pieces, rows, shadow.writer.take(cells))
            if stores and not self._judge(batch, kind, stores):
                self._require_fresh(batch, kind, stores)
        for pairs in self._visitors(kind, pieces):
            if self._judge(batch, kind, pairs) or self._require_fresh(batch, kind, pairs):
                break
        first = self._events.add(batch, kind, op.queue)
        sort = _Sort(kind, pieces.size, op.queue, is_scalar=stale.is_scalar(batch))
        self._history(sort).add(pieces, first)
        if kind and self._flags:
            self._acquire(batch, pieces)

    def write(self, batch: Checked, pieces: Pieces, data: Bytes | None) -> None:
        """Check a store of `data` before it happens, or with None an atomic."""
        op = batch.op
        kind = WRITE | (ATOMIC if data is None else 0) | (COHERENT if op.coherent else 0)
        if "cmpswap" in op.inst.name:
            kind |= COMPARE
        is_sum = data is None and op.inst.name.endswith(("f16", "f32", "f64"))
        if op.coherent and not is_sum and pieces.one_word_a_wave():
            kind |= FLAG
        first = self._events.add(batch, kind, op.queue)
        if data is None:
            # Recorded first, since this very instruction's other waves may clash with it.
            self._history(_Sort(kind, pieces.size, op.queue)).add(pieces, first)
        reported = False
        # Behind a lock, a store would otherwise be paired with the loads of all earlier holders.
        is_handed_over = batch.clocks.knowledge and not kind & FLAG
        for pairs in self._visitors(kind, pieces, data if is_handed_over else None):
            reported = reported or self._judge(batch, kind, pairs)
            replicas = self._replicas if kind == WRITE else None
            if replicas and replicas.note_store(self._events, batch, pairs.rows, pairs.theirs):
                continue
            if reported:
                break
        self._judge_repeated(batch, kind, pieces, data)
        if data is not None:
            self._store(batch, kind, pieces, data, first)
        elif self._shadow:
            shadow, cells, rows = self._cells(pieces)
            if stores := self._stores(pieces, rows, shadow.writer.take(cells)):
                self._judge(batch, kind, stores)
        if kind & FLAG:
            self._release(batch, pieces, first, is_atomic=data is None)

    def _store(self, batch: Checked, kind: int, pieces: Pieces, data: Bytes, first: int) -> None:
        shadow, cells, rows = self._cells(pieces)
        values, events = data.reshape(-1, shadow.cell), first + rows
        earlier = shadow.writer.take(cells)
        if stores := self._stores(pieces, rows, earlier):
            at = np.flatnonzero(earlier)
            repeats = self._may_repeat(batch, kind, stores)
            if repeats.any():
                held = self._buffer.gather(pieces.places, pieces.size).reshape(values.shape)
                repeats &= (held[at] == values[at]).all(axis=1)
                self._keep_repeated(batch, kind, shadow.cell, stores.keep(repeats))
                again = stores._replace(theirs=self._replaced_at(cells[at])).keep(repeats)
                self._judge(batch, kind, again.keep(again.theirs != 0))
            self._judge(batch, kind, stores.keep(~repeats))
            mine = batch.cohort.wave_ids[batch.select][stores.rows]
            if (is_new := ~repeats & (self._events.wave[stores.theirs] != mine)).any():
                self._replaced = self._replaced or PagedShadow(self._spend)
                places = self._places_in(self._replaced, cells[at[is_new]])
                self._replaced.writer[places] = stores.theirs[is_new]
        shadow.writer[cells] = events
        if len(at := np.flatnonzero((winners := shadow.writer.take(cells)) != events)):
            ties = _Pairs(winners[at], rows[at], _offsets(pieces, len(cells), at))
            repeats = self._may_repeat(batch, kind, ties) & _equals_last(cells, values, at)
            self._keep_repeated(
                batch, kind, shadow.cell, ties._replace(theirs=events[at]).keep(repeats)
            )
            self._judge(batch, kind, ties.keep(~repeats))

    def _replaced_at(self, cells: Indices) -> Array:
        if self._replaced is None:
            return np.zeros(len(cells), np.int32)
        places = self._places_in(self._replaced, cells)
        return self._replaced.writer.take(places)

    def _places_in(self, other: Shadow, cells: Indices) -> Indices:
        assert self._shadow
        return other.cells(Pieces(cells * self._shadow.cell, self._shadow.cell, 1, None))[0]

    def _may_repeat(self, batch: Checked, kind: int, stores: _Pairs) -> Array:
        """With one instruction, a workgroup's waves may store one value and a launch's a flag."""
        theirs = self._events.wave[stores.theirs]
        mine = batch.cohort.wave_ids[batch.select][stores.rows]
        repeats: Array = theirs != mine
        if not self._all_may_store(batch, kind):
            repeats &= theirs >> RANK_BITS == mine >> RANK_BITS
        if repeats.any():
            repeats[repeats] = self._events.from_instruction(stores.theirs[repeats], batch.op)
        return repeats

    def _all_may_store(self, batch: Checked, kind: int) -> bool:
        """Whether all workgroups may repeat this store. Those of interleaved launches may not."""
        return self._replicas is not None or bool(kind & FLAG and not batch.cohort.label)

    def _keep_repeated(self, batch: Checked, kind: int, size: int, stores: _Pairs) -> None:
        if len(stores.theirs):
            sort = _Sort(kind, size, batch.op.queue, batch.op)
            self._history(sort).insert(stores.offsets, stores.theirs)

    def _judge_repeated(
        self, batch: Checked, kind: int, pieces: Pieces, data: Bytes | None
    ) -> None:
        for sort, history in self._histories.items():
            if sort.store is None:
                continue
            same = np.zeros(len(pieces.places), np.bool_)
            if sort.store is batch.op and data is not None:
                held = self._buffer.gather(pieces.places, pieces.size).reshape(len(same), -1)
                same = (held == data.reshape(held.shape)).all(axis=1)
                if same.all() and self._all_may_store(batch, kind):
                    continue  # a whole grid may raise it, and they need not be paired
            for at, theirs, offsets in history.overlapping(pieces):
                pairs = _Pairs(theirs, pieces.rows[at], offsets)
                repeats = same[at] & self._may_repeat(batch, kind, pairs)
                if self._judge(batch, kind, pairs.keep(~repeats)):
                    return

    def _history(self, sort: _Sort) -> History:
        if sort not in self._histories:
            self._histories[sort] = History(sort.size, self._events, self._spend)
        return self._histories[sort]

    def _visitors(self, kind: int, pieces: Pieces, data: Bytes | None = None) -> Iterator[_Pairs]:
        """The loads and atomics of these bytes that an access of this kind must follow.

        A store of `data` must also follow the last one, which stands for what came before it.
        """
        settled = None
        for sort, history in self._histories.items():
            if sort.store is None and conflicts(kind)[sort.kind]:
                for at, theirs, offsets in history.overlapping(pieces):
                    pairs = _Pairs(theirs, pieces.rows[at], offsets)
                    if data is not None and self._shadow:
                        settled = self._last_stores(pieces, data) if settled is None else settled
                        pairs = pairs.keep(theirs > settled[at])
                    yield pairs

    def _last_stores(self, pieces: Pieces, data: Bytes) -> Array:
        """For each piece, the oldest of its cells' last stores that it does not repeat."""
        shadow, cells, _ = self._cells(pieces)
        held = self._buffer.gather(pieces.places, pieces.size).reshape(-1, shadow.cell)
        differs = (held != data.reshape(held.shape)).any(axis=1)
        stores = np.where(differs, shadow.writer.take(cells), self._replaced_at(cells))
        return np.asarray(stores.reshape(len(pieces.places), -1).min(axis=1))

    def _stores(self, pieces: Pieces, rows: Indices, writers: Array) -> _Pairs | None:
        """From the last store to each cell, if there is any."""
        if not writers.any():
            return None
        at = np.flatnonzero(writers)
        return _Pairs(writers[at], rows[at], _offsets(pieces, len(rows), at))

    def _cells(self, pieces: Pieces) -> tuple[Shadow, Indices, Indices]:
        if self._shadow is None:
            self._shadow = PagedShadow(self._spend)
        before = self._buffer.storage.size
        located = pieces.moved(*self._buffer.locate(pieces.places, pieces.size, allocate=True))
        self._spend(self._buffer.storage.size - before)
        return self._shadow, *self._shadow.cells(located)

    def _judge(self, batch: Checked, kind: int, pairs: _Pairs) -> bool:
        """Report an event that clashes with this access and is not ordered before, and say so."""
        events = self._events
        mine = batch.cohort.wave_ids[batch.select][pairs.rows]
        waves = events.wave[pairs.theirs]
        real = (waves != mine) & conflicts(kind)[events.kind[pairs.theirs]]
        if not real.any():
            return False
        near = real & (waves >> RANK_BITS == mine >> RANK_BITS)
        real[near] = ~behind_barrier(events, batch, kind, pairs.rows[near], pairs.theirs[near])
        if self._replicas and not kind and (rows := pairs.rows[real & near]).size:
            self._replicas.note_load(batch, rows)
        theirs, rows, offsets = pairs.keep(real)
        _, distinct = np.unique(theirs * np.int64(batch.count) + rows, return_index=True)
        for at in distinct.tolist():
            event, row = int(theirs[at]), int(rows[at])
            if mend := missing_step(events, batch, row, kind, event):
                self._report(batch, row, kind, event, int(offsets[at]), mend)
                return True
        return False

    def _require_fresh(self, batch: Checked, kind: int, writes: _Pairs) -> bool:
        """Report a load that may not get what a wave of its own workgroup wrote."""
        events = self._events
        writes = writes.keep(stale.takes_another_path(events, batch, writes.rows, writes.theirs))
        if not len(writes.rows):
            return False
        writes = writes.keep(conflicts(kind)[events.kind[writes.theirs]])
        found, mend = writes.keep(stale.unfinished(events, batch, writes.rows, writes.theirs)), ""
        if not len(found.rows):
            exposed = writes.keep(stale.not_invalidated(events, batch, writes.rows, writes.theirs))
            found, mend = exposed.keep(self._cached(batch, exposed)), stale.mend(batch)
        if len(found.rows):
            event, row, offset = (int(column[0]) for column in found)
            self._report(batch, row, 0, event, offset, mend or stale.UNFINISHED)
        return len(found.rows) > 0

    def _cached(self, batch: Checked, writes: _Pairs) -> Array:
        """Which lie in a line that an earlier load may have left in this load's cache."""
        found = np.zeros(len(writes.rows), np.bool_)
        lines = Pieces(writes.offsets & -stale.LINE_BYTES, stale.LINE_BYTES, 1, None)
        for sort, history in self._histories.items():
            if len(found) and not sort.kind and sort.is_scalar == stale.is_scalar(batch):
                for at, loads, _ in history.overlapping(lines):
                    early = stale.may_have_cached(self._events, batch, loads, writes.theirs[at])
                    found[at[early]] = True
        return found

    def _report(
        self, batch: Checked, row: int, kind: int, event: int, offset: int, mend: str
    ) -> None:
        report, events = batch.cohort.run.report, self._events
        if batch.folds("global-race"):
            return
        code, op, _ = events.source(event)
        batch.report(
            "global-race",
            f"{_verb(kind)} byte {offset:,} of {self._name}, which {quote(code, op.inst)} "
            f"{_verb(events.kind[event])} in {report.who(events.wave[event])}. {mend}",
            row,
        )

    def _release(self, batch: Checked, pieces: Pieces, first: int, *, is_atomic: bool) -> None:
        clocks, waves = batch.clocks, batch.waves
        rows, piece = np.unique(pieces.rows, return_index=True)
        heard: dict[int, list[Heard]] = {}
        for row, offset in zip(rows.tolist(), pieces.places[piece].tolist(), strict=True):
            if not is_atomic or offset not in self._flags:
                self._flags[offset] = Flag()
            heard[row] = [self._flags[offset].heard()]
            clocks.release(int(waves[row]), self._flags[offset], first + row)
        if is_atomic and batch.op.inst.writes:  # One that returns nothing tells its wave nothing.
            _hear_on_completion(batch, heard)

    def _acquire(self, batch: Checked, pieces: Pieces) -> None:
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


def write_back(batch: Checked) -> None:
    """Once complete, it has written back the wave's own stores and those it was ordered after."""
    clocks, waves = batch.clocks, batch.waves
    covered = clocks.seen[waves]

    def complete(rows: Indices) -> None:
        covered[rows, clocks.rank[waves[rows]]] = clocks.now(waves[rows])
        np.maximum.at(clocks.written_back, clocks.group[waves[rows]], covered[rows])
        clocks.tick(waves[rows])

    Completion(batch, batch.op.queue, complete)


def _hear_on_completion(batch: Checked, heard: dict[int, list[Heard]]) -> None:
    clocks, waves = batch.clocks, batch.waves

    def complete(rows: Indices) -> None:
        for row in rows.tolist():
            for each in heard.get(row, ()):
                clocks.hear(int(waves[row]), each)

    Completion(batch, batch.op.queue, complete)


def _offsets(pieces: Pieces, cells: int, at: Indices) -> Indices:
    """Where some of the pieces' `cells` lie in the buffer."""
    each = cells // len(pieces.places)
    if each == 1:
        return pieces.places[at]
    return pieces.places[at // each] + at % each * (pieces.size // each)


def _equals_last(cells: Indices, values: Bytes, at: Indices) -> Array:
    """Whether these values are the ones that stay, where a store names a cell several times."""
    order = np.argsort(cells, kind="stable")
    last = order[np.searchsorted(cells[order], cells[at], "right") - 1]
    return np.asarray((values[at] == values[last]).all(axis=1))


def _verb(kind: int) -> str:
    return "updates" if kind & ATOMIC else "writes" if kind & WRITE else "reads"
