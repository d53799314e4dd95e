"""Who knows that what has completed: the order that both race checks judge by.

Each wave counts ticks, one for every time it tells others of its progress (a barrier signal or a
flag). An access is stamped with the tick at which a wait saw it complete. Another wave is ordered
after that access only if it has heard of that tick. Nothing here depends on the order in which the
emulator ran the waves.

Within a workgroup, what a wave has heard is a vector with an entry for each wave. Between
workgroups it is a list of the flags it has read, which stays small however large the grid is.

A copy may signal a barrier in LDS, of which even its own wave knows nothing until it reads that
barrier. So the vector has a second entry for each wave, which counts those arrivals.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import NamedTuple, Protocol

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.core.issuing import Workgroups
from gemmsmith.emu.core.report import RANK_BITS

Heard = Mapping["Flag", int]
"""How many releases of each flag a wave is ordered after."""


class Horizon(NamedTuple):
    """For each wave of one workgroup, the last tick that is complete, and that is written back."""

    complete: Array
    written_back: Array
    teller: int  # the rank of the wave that says so
    event: int  # the access that set the flag: its reader has seen that, waited for or not


class Knowledge(NamedTuple):
    """What a wave has heard from other workgroups, and how much before its last invalidate."""

    heard: Heard
    fresh: Heard
    fresh_scalar: Heard  # the scalar cache is emptied by itself

    def merged(self, other: Knowledge) -> Knowledge:
        """What either knows."""
        return Knowledge(*map(merge, self, other))


NOTHING = Knowledge({}, {}, {})


class Flag:
    """A word through which workgroups pass on what they have completed."""

    def __init__(self) -> None:
        self._count = 0
        self._releases: dict[int, dict[int, list[tuple[int, Horizon]]]] = {}  # by group and rank
        self._by_event: dict[int, tuple[int, Horizon]] = {}
        self._upstream: Heard = {}

    def release(self, group: int, horizon: Horizon, heard: Heard) -> None:
        """Add a workgroup's progress, and what it has itself heard."""
        entry = self._by_event[horizon.event] = self._count, horizon
        self._releases.setdefault(group, {}).setdefault(horizon.teller, []).append(entry)
        self._count += 1
        self._upstream = merge(self._upstream, heard)

    def heard(self) -> Heard:
        """What a wave that reads it now is ordered after."""
        return {**self._upstream, self: self._count}

    def horizons(self, group: int, count: int, event: int) -> list[Horizon]:
        """What the first `count` releases say of a workgroup's access.

        A wave's last release says all that its earlier ones did, unless the access was one of them.
        """
        found = [self._by_event[event]] if event in self._by_event else []
        for releases in self._releases.get(group, {}).values():
            end = bisect_left(releases, count, key=itemgetter(0))
            found += releases[end - 1 : end]
        return [horizon for place, horizon in found if place < count]


def horizons_of(heard: Heard, group: int, event: int) -> list[Horizon]:
    """What all the flags that a wave has read say of that access."""
    return [each for flag, count in heard.items() for each in flag.horizons(group, count, event)]


def merge(one: Heard, other: Heard) -> Heard:
    """What either has heard."""
    if not one or one is other:
        return other
    return {**one, **{flag: n for flag, n in other.items() if n > one.get(flag, 0)}}


class BarrierClocks(Protocol):
    """What passes through a barrier."""

    def announce(self, waves: Indices, units: Indices, rounds: Indices) -> None:
        """The waves signal."""

    def learn(self, waves: Indices, units: Indices, rounds: Indices) -> None:
        """The waves finish waiting."""


class Clocks:
    """The clocks of one cohort."""

    def __init__(self, cohort: Workgroups) -> None:
        self.group, self.rank, self.wave_ids = cohort.group, cohort.rank, cohort.wave_ids
        self.group_waves = cohort.group_waves
        groups, width = len(cohort.coordinates), 2 * self.group_waves
        self.arrivals = np.zeros(cohort.size, np.int32)  # that each wave's copies have made
        self.seen = np.zeros((cohort.size, width), np.int32)  # [wave, rank of the other wave]
        self.written_back = np.zeros((groups, width), np.int32)
        self.seen_when_emptied = np.zeros_like(self.seen)  # at the last first-level invalidate
        self.seen_when_scalar_emptied = np.zeros_like(self.seen)
        self.knowledge: dict[int, Knowledge] = {}
        self._heard_when_emptied: dict[tuple[int, int], Heard] = {}
        self.tick(np.arange(cohort.size))

    def now(self, waves: Indices) -> Array:
        """Each wave's own tick."""
        return self.seen[waves, self.rank[waves]]

    def tick(self, waves: Indices | int) -> None:
        """Whatever these waves complete from here on is news to everyone."""
        self.seen[waves, self.rank[waves]] += 1

    def release(self, wave: int, flag: Flag, event: int = 0) -> None:
        """Put a wave's progress on a flag, with the access `event`."""
        written_back = self.written_back[self.group[wave]].copy()
        horizon = Horizon(self.seen[wave].copy(), written_back, int(self.rank[wave]), event)
        heard = self.knowledge.get(wave, NOTHING).heard
        flag.release(int(self.wave_ids[wave]) >> RANK_BITS, horizon, heard)
        self.tick(wave)

    def hear(self, wave: int, heard: Heard) -> None:
        """Order a wave after what it read from a flag."""
        self.knowledge[wave] = self.knowledge.get(wave, NOTHING).merged(Knowledge(heard, {}, {}))

    def invalidate(self, waves: Indices, level: int | None) -> None:
        """Empty the waves' own caches, or on gfx10 and gfx11 one of their two levels."""
        for wave in self.knowledge.keys() & waves.tolist():
            heard, fresh, fresh_scalar = self.knowledge[wave]
            if level is None:
                fresh = heard
            else:
                self._heard_when_emptied[wave, level] = heard
                fresh = merge(fresh, self._heard_when_emptied.get((wave, 1 - level), {}))
            self.knowledge[wave] = Knowledge(heard, fresh, fresh_scalar)

    def invalidate_scalar(self, waves: Indices) -> None:
        """Empty the waves' scalar caches."""
        self.seen_when_scalar_emptied[waves] = self.seen[waves]
        self.tick(waves)
        for wave in self.knowledge.keys() & waves.tolist():
            known = self.knowledge[wave]
            self.knowledge[wave] = known._replace(fresh_scalar=known.heard)

    def empty_first_level(self, waves: Indices) -> None:
        """Empty the cache that two waves of a workgroup may not share."""
        self.seen_when_emptied[waves] = self.seen[waves]

    def for_barrier(self, within_workgroup: bool) -> BarrierClocks:
        """The state of one more barrier."""
        return _WorkgroupClocks(self) if within_workgroup else _ClusterClocks(self)


class _WorkgroupClocks:
    """A wave can be one round ahead of another, so even and odd rounds are kept apart."""

    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        self._pool = np.zeros((2, *clocks.written_back.shape), np.int32)
        self._knowledge: dict[tuple[int, int], Knowledge] = {}

    def announce(self, waves: Indices, units: Indices, rounds: Indices) -> None:
        clocks = self._clocks
        np.maximum.at(self._pool, (rounds & 1, units), clocks.seen[waves])
        clocks.tick(waves)
        if clocks.knowledge:
            for wave, key in _keyed(waves, units, rounds):
                if known := clocks.knowledge.get(wave):
                    self._knowledge[key] = self._knowledge.get(key, NOTHING).merged(known)

    def learn(self, waves: Indices, units: Indices, rounds: Indices) -> None:
        clocks = self._clocks
        clocks.seen[waves] = np.maximum(clocks.seen[waves], self._pool[rounds & 1, units])
        if self._knowledge:
            for wave, key in _keyed(waves, units, rounds):
                if known := self._knowledge.get(key):
                    clocks.knowledge[wave] = clocks.knowledge.get(wave, NOTHING).merged(known)


class _ClusterClocks:
    """Each round of a cluster's barrier is a flag."""

    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        self._flags: dict[tuple[int, int], Flag] = defaultdict(Flag)

    def announce(self, waves: Indices, units: Indices, rounds: Indices) -> None:
        for wave, key in _keyed(waves, units, rounds):
            self._clocks.release(wave, self._flags[key])

    def learn(self, waves: Indices, units: Indices, rounds: Indices) -> None:
        for wave, key in _keyed(waves, units, rounds):
            self._clocks.hear(wave, self._flags[key].heard())


def _keyed(waves: Indices, units: Indices, rounds: Indices) -> list[tuple[int, tuple[int, int]]]:
    keys = zip((rounds & 1).tolist(), units.tolist(), strict=True)
    return list(zip(waves.tolist(), keys, strict=True))
