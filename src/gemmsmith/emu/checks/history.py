"""Every access of one kind to a buffer, however many waves made it, found again by place.

Recording is cheap, since most buffers are only read: a loop's accesses are one pattern at many
bases. They are sorted by place only once an access that could clash with them comes near.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.checks.shadow import Events
from gemmsmith.emu.core.access import Pieces

_PAIRS_AT_ONCE = 1 << 18
_ENTRY_BYTES = 12


class _Unsorted(NamedTuple):
    """One execution of an instruction."""

    base: int
    offsets: Array
    taking_part: Array | None  # the `index` of its `Pieces`
    width: int
    first: int  # the event of the batch's first wave

    def entries(self) -> "_Run":
        index = np.arange(len(self.offsets)) if self.taking_part is None else self.taking_part
        events = self.first + index.astype(np.int32) // self.width
        return _Run(self.offsets.astype(np.int64) + self.base, events)


class _Run(NamedTuple):
    places: Indices
    events: Array


class History:
    """Accesses of `size` bytes that complete in order, so a wave's last stands for the rest."""

    def __init__(self, size: int, events: Events, spend: Callable[[int], None]) -> None:
        self._size, self._events, self._spend = size, events, spend
        self._patterns: dict[bytes, bytes] = {}
        self._unsorted: list[_Unsorted] = []
        self._lowest = self._highest = 0  # of the places in `_unsorted`
        self._runs: list[_Run] = []  # oldest first, each less than half as long as the one before

    def add(self, pieces: Pieces, first: int) -> None:
        """Record an instruction whose events start at `first`."""
        lowest, highest = int(pieces.places.min()), int(pieces.places.max())
        offsets = self._shared(pieces.places - lowest, highest - lowest)
        index = pieces.index
        if index is not None:
            index = self._shared(index, int(index[-1]))
        if self._unsorted:
            self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
        else:
            self._lowest, self._highest = lowest, highest
        self._unsorted.append(_Unsorted(lowest, offsets, index, pieces.width, first))

    def insert(self, places: Indices, events: Array) -> None:
        """Record accesses one by one."""
        self._spend(len(places) * _ENTRY_BYTES)
        runs = [_Run(places, events.astype(np.int32, copy=False))]
        length = len(places)
        while self._runs and len(self._runs[-1].places) <= 2 * length:
            runs.insert(0, self._runs.pop())
            length += len(runs[0].places)
        self._runs.append(self._merged(runs))
        self._spend((len(self._runs[-1].places) - length) * _ENTRY_BYTES)

    def overlapping(self, pieces: Pieces) -> Iterator[tuple[Indices, Array, Indices]]:
        """Pairs that overlap, some at a time: the piece, the event, and their first byte."""
        places = pieces.places
        lowest, highest = int(places.min()) - self._size, int(places.max()) + pieces.size
        if self._unsorted and lowest < self._highest and self._lowest < highest:
            self._sort()
        runs = [run for run in self._runs if lowest < run.places[-1] and run.places[0] < highest]
        if not runs:
            return
        distinct = np.flatnonzero(np.diff(places, prepend=-1) | np.diff(pieces.rows, prepend=-1))
        places = places[distinct]
        for run in runs:
            starts = np.searchsorted(run.places, places - self._size, "right")
            counts = np.searchsorted(run.places, places + pieces.size) - starts
            hits = np.flatnonzero(counts)
            chunks = np.cumsum(counts[hits]) // _PAIRS_AT_ONCE
            for some in np.split(hits, np.flatnonzero(np.diff(chunks)) + 1) if len(hits) else ():
                each = counts[some]
                piece = some.repeat(each)
                entry = np.arange(len(piece)) + (starts[some] - np.cumsum(each) + each).repeat(each)
                shared = np.maximum(places[piece], run.places[entry])
                yield distinct[piece], run.events[entry], shared

    def _shared(self, numbers: Indices, largest: int) -> Array:
        """An equal array, in memory that all its equals share."""
        dtype = np.min_scalar_type(largest)
        content = numbers.astype(dtype).tobytes()
        known = len(self._patterns)
        kept = self._patterns.setdefault(content, content)
        if len(self._patterns) > known:
            self._spend(len(content))
        return np.frombuffer(kept, dtype)

    def _sort(self) -> None:
        unsorted, self._unsorted = self._unsorted, []
        waiting: list[_Run] = []
        length = 0
        for each in unsorted:
            waiting.append(each.entries())
            length += len(each.offsets)
            if length >= _PAIRS_AT_ONCE or each is unsorted[-1]:
                self.insert(*map(np.concatenate, zip(*waiting, strict=True)))
                waiting, length = [], 0
        self._spend(-sum(map(len, self._patterns)))
        self._patterns = {}

    def _merged(self, runs: list[_Run]) -> _Run:
        """In order of place, with only each wave's last access there, and its first for `stale`."""
        places, events = map(np.concatenate, zip(*runs, strict=True))
        order = np.argsort(places, kind="stable")
        places, events = places[order], events[order]
        if not np.diff(places).all():
            waves = self._events.wave[events]
            order = np.lexsort((waves, places))
            is_last = np.diff(places[order], append=-1) | np.diff(waves[order], append=-1)
            order = order[is_last | np.roll(is_last, 1) != 0]
            places, events = places[order], events[order]
        return _Run(places, events)
