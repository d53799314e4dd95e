"""A loop that never stands at a barrier, for blocks that one instruction each copies to LDS.

gfx1250's barrier takes as long as 18 multiplies, but it has a signal and a wait, and reads and
multiplies go on between the two. An iteration may have two such pairs:

    signal .... wait FULL(n+1)    signal .... wait FREE(n)    copy n + buffers
    reads of n --------------| reads of n+1 ---------------------------------

Or FREE(n) is the later FULL(n+2), which takes a buffer from the copies on their way. Either way a
pair lies within one iteration, so that the loop can end after any.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from math import inf
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.lang.tile.schedule.modulo import STEP
from gemmsmith.lang.tile.schedule.timeline import Read, Timeline

_GAP = 1.15
"""Barrier latencies from a signal to its wait. The waves do not all signal at once."""
_ALIKE = 1.04
_WIDER, _RESPITE = 1.1, 0.3
"""Where it costs nothing, gaps grow, since a signal among crowded reads may go late. So many
latencies then lie between the pairs, for the slowest wave to pass the last wait."""
LDS_LOAD = 1.5
"""A step's cycles in LDS over those of its reads: the copies pass through it too."""
_READ_CYCLES, _COPY_CYCLES = 75, 1000
"""Until one has arrived, in a busy loop."""
_BETWEEN_COPIES = 128
"""Cycles."""
_MOST_LEAD_LOST = 0.15


def periods(cycles: Any, buffers: Any, barrier: Any) -> tuple[Any, Any, Any]:
    """An iteration that stands at its barrier, one with one pair, and one with two.

    It has so many `cycles` of work. Any of these may be arrays.
    """
    trip, gap, tiny = _COPY_CYCLES, _GAP * barrier, 1e-3
    return (
        np.maximum(
            cycles + barrier + 2 * _READ_CYCLES, (trip + barrier) / np.maximum(buffers - 1, tiny)
        ),
        np.maximum(np.maximum(cycles, gap), (trip + gap) / np.maximum(buffers - 2, tiny)),
        np.maximum(
            np.maximum(cycles, 2 * gap + _READ_CYCLES),
            (trip + 2 * gap + _READ_CYCLES) / np.maximum(buffers - 1, tiny),
        ),
    )


class Pair(NamedTuple):
    signal: int
    wait: int

    def later(self, ticks: int) -> "Pair":
        return Pair(self.signal + ticks, self.wait + ticks)


@dataclass(frozen=True)
class Overlapped(Timeline):
    barrier_cycles: float = 0
    own_free: float = 0
    """If FREE is a pair of its own, the least share of a gap that it takes."""
    is_early: bool = False
    """FULL is at the end of the iteration before, since its own has too little ahead of it."""
    is_roomy: bool = False

    @staticmethod
    def of(timeline: Timeline, barrier_cycles: float) -> Timeline:
        """The timeline as it is, where its copies need all the time that they can get."""
        own = {each.name: getattr(timeline, each.name) for each in fields(Timeline)}
        base = replace(Overlapped(**own), has_two_barriers=False, barrier_cycles=barrier_cycles)
        choices = product((0, 0.9, 0.65), (False, True))
        found = min(
            (replace(base, own_free=own, is_early=early) for own, early in choices),
            key=lambda each: each._period() * _ALIKE**each.is_early,
        )
        cycles = base._step_cycles * base.steps
        if found._period() > periods(cycles, base.buffers, barrier_cycles)[0]:
            return timeline
        roomy = replace(found, barrier_cycles=_WIDER * barrier_cycles, is_roomy=True)
        return roomy if roomy._period() <= _ALIKE * cycles else found

    def timed_reads(self) -> Iterator[tuple[int, Read, int]]:
        for step in range(self.steps):
            for time, read in zip(self._in_a_step, self.reads, strict=True):
                yield (step - self.reads_ahead) * STEP + time, read, step

    @cached_property
    def full_pair(self) -> Pair:
        wait = min(self._in_a_step) - self.reads_ahead * STEP - 1
        if self.is_early:
            wait -= wait % self.length + 1
        return Pair(wait - min(self._gap, wait % self.length), wait)

    @cached_property
    def free_pair(self) -> Pair:
        length, full = self.length, self.full_pair
        last_read = (self.steps - 1 - self.reads_ahead) * STEP + max(self._in_a_step)
        done = min(last_read + self._paced(_READ_CYCLES), max(length - 3, last_read + 1))
        turns = -((full.signal - done) // length)
        respite = max(self._paced(_RESPITE * self.barrier_cycles * self.is_roomy), 1)
        for turn in range(turns if self.own_free else 0):
            signal, wait = full.later(turn * length)
            end = wait - wait % length + length
            for first, last in ((wait, end - 1), (end, signal + length - respite)):
                start = max(first, done, wait + respite)
                if last - start >= max(self.own_free * self._gap, 1):
                    return Pair(start, min(start + self._gap, last))
        return full.later(turns * length)

    def copy_times(self, count: int) -> list[int]:
        """For a block of each stream. A copy holds LDS up, so reads pass between them."""
        spare = int(_MOST_LEAD_LOST * self._lead(self.free_pair))
        apart = min(self._paced(_BETWEEN_COPIES), self.length // count, spare)
        first = self.free_pair.wait - self.buffers * self.length
        return [first + number * apart for number in range(count)]

    def _period(self) -> float:
        """An iteration's cycles, with its stalls at barriers and for copies."""
        full, free, length = self.full_pair, self.free_pair, self.length
        if self._lead(free) <= 0 or full.signal == full.wait:
            return inf
        lengths = {pair.wait % length: pair.wait - pair.signal for pair in (full, free)}
        stalls = sum(max(self._gap - ticks, 0) for ticks in lengths.values())
        turns = -(-self._lead(free) // length)
        # From a signal of FULL, by way of the next copy, to the signal that awaits that.
        circuit = (free.wait - full.signal) % length + stalls + self._paced(_COPY_CYCLES)
        return max(length + stalls, circuit / turns) * self._step_cycles / STEP

    def _lead(self, free: Pair) -> int:
        """For which a copy can be on its way."""
        return self.buffers * self.length + self.full_pair.signal - free.wait

    @cached_property
    def _in_a_step(self) -> list[int]:
        if self._borrows:
            return self._just_in_time
        early = self._paced(_READ_CYCLES) * (self.reads_ahead == 1)
        return self._read_times(0, max(STEP - early, 0))

    @cached_property
    def _gap(self) -> int:
        return max(self._paced(_GAP * self.barrier_cycles), 1)

    def _paced(self, cycles: float) -> int:
        """In ticks."""
        return int(cycles * STEP / self._step_cycles)

    @cached_property
    def _step_cycles(self) -> float:
        """A step lasts as long as its multiplies, or its use of LDS."""
        words = sum(read.registers for read in self.reads) * self.waves * self.target.wave_size
        in_lds = LDS_LOAD * words / (2 * self.target.lds_banks)
        return max(self.step_cycles * self._waves_on_a_simd, in_lds)
