"""The LDS reads and barriers around one run of multiplies.

LDS is handed over at two barriers:

    FREE(n - buffers)   writes or copies of n   FULL(n)   reads of n   FREE(n)

FREE(n) and FULL(n + 1) coincide where that leaves the writers a whole iteration. Otherwise FREE
comes as early as the reads allow and FULL as late, and the writers get the time between. Where an
iteration has several runs of multiplies, one's FREE waits for another's FULL. Where one operand
is read for much longer than the other, each has a FREE of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gemmsmith.isa.targets import SIMDS, Target
from gemmsmith.isa.units import timing
from gemmsmith.lang.tile.schedule.modulo import STEP

_LOADED_MEMORY = 1.6
"""How much longer a load takes than on a quiet machine."""
_LDS_HEADROOM = 1.4
_LEAST_RESPITE = 2 * STEP // 5
"""Of a lone step, without reads. Crowding them costs less than writes with no multiply beside."""
_WORTH_FREEING_APART = 1 / 6
"""Of an iteration, by which one operand's loads can then begin sooner."""
_BARRIER_TICKS = 4
"""Kept after a step's reads, for two barriers and the writes between them."""


class Read(NamedTuple):
    """Of one fragment, in every step."""

    free: int
    """When its registers, or their bank, are at hand, from the start of the step before its own."""
    needed: int
    stream: int
    fragment: int
    registers: int


@dataclass(frozen=True)
class Timeline:
    target: Target
    waves: int
    length: int
    """Of an iteration."""
    start: int
    """Of the first multiply."""
    steps: int
    step_cycles: float
    reads: Sequence[Read] = ()
    """In the order that their registers fall free, and then that they are needed."""
    reads_ahead: int = 1
    """Steps."""
    buffers: int = 0
    """Of the tile that has the fewest."""
    has_two_barriers: bool = False
    is_banked: bool = False
    postponed_free: int | None = None

    def ticks(self, cycles: float) -> int:
        return max(1, int(cycles * STEP / (self.step_cycles * self._waves_on_a_simd)))

    @property
    def lds_latency(self) -> int:
        return min(self.ticks(timing(self.target).lds + 8 * self.waves), STEP // 3)

    @property
    def memory_latency(self) -> int:
        return self.ticks(_LOADED_MEMORY * timing(self.target).vmem)

    @property
    def free(self) -> int:
        earliest = self.start + self._barriers[0]
        return earliest if self.postponed_free is None else self.postponed_free

    def free_of(self, stream: int) -> int:
        return self._own_frees.get(stream, self.free)

    @cached_property
    def _own_frees(self) -> dict[int, int]:
        """Reads to a single set of registers hold their buffer for long. The other operand's is
        then freed without it, and it waits for FULL."""
        if not (self.has_two_barriers and self.buffers > 1 and self.steps * STEP == self.length):
            return {}
        if self.length < 1.5 * self.memory_latency:  # From FULL to FULL, a block could not arrive.
            return {}
        ends: dict[int, int] = {}
        for time, read, _ in self.timed_reads():
            ends[read.stream] = max(ends.get(read.stream, time), time + self.lds_latency)
        first, following = min(ends.values()), self.full + self.length
        # No sooner than loads at an even pace need it, and so clear of the first column's waits.
        early = max(first, following - self.length // 2)
        if not early + self.length * _WORTH_FREEING_APART < self.free <= following:
            return {}
        return {stream: early if end == first else following for stream, end in ends.items()}

    @property
    def full(self) -> int:
        return self.start + self._barriers[1]

    def barrier_halves(self, latency: float, *, is_full: bool) -> tuple[int, int]:
        """Where a barrier is split, how much sooner it is best signalled, and later awaited."""
        gap = self.ticks(latency)
        if is_full and self.has_two_barriers:
            return gap, 0
        last_step = self.start + (self.steps - 1 - self.reads_ahead) * STEP
        slack = self.free - (last_step + self._last_reads[-1] + self.lds_latency)
        sooner = max(min(slack, gap, self.free % self.length), 0)
        return sooner, min(gap - sooner, STEP // 2)

    def timed_reads(self) -> Iterator[tuple[int, Read, int]]:
        """Each with its time and its step."""
        for step in range(self.steps):
            start = (step - self.reads_ahead) * STEP
            if step == self.steps - 1:
                times = self._last_reads
            else:
                first = max(self._barriers[1] - start, 0)
                times = self._read_times(first, STEP - self.lds_latency // 2)
            for time, read in zip(times, self.reads, strict=True):
                yield self.start + start + time, read, step

    @property
    def _waves_on_a_simd(self) -> int:
        return -(-self.waves // SIMDS)

    @cached_property
    def _read_burst(self) -> int:
        """The least time for a step's reads that neither fills LDS's queue nor crowds the issue."""
        words, target = sum(read.registers for read in self.reads), self.target
        lds = _LDS_HEADROOM * words * (self.waves * target.wave_size) / target.lds_banks
        issue = words * timing(target).issue * self._waves_on_a_simd
        return min(self.ticks(max(lds, issue)), STEP - self.lds_latency)

    def _read_times(self, start: int, end: int) -> list[int]:
        """From the start of the step in which they are made."""
        span = 0 if self.is_banked else end - start
        return [
            min(max(start + span * n // len(self.reads), read.free), STEP - _BARRIER_TICKS)
            for n, read in enumerate(self.reads)
        ]

    @cached_property
    def _borrows(self) -> bool:
        """Some fragments are read during their own step, to registers that it has done with."""
        return bool(self.reads) and self.reads[-1].free > STEP

    @cached_property
    def _just_in_time(self) -> list[int]:
        """Reads begin as late as the first column allows. The most urgent that can go is next."""
        words, latency = sum(read.registers for read in self.reads), self.lds_latency
        column = min(read.free for read in self.reads if read.free > STEP) - STEP
        urgent = sum(read.registers for read in self.reads if read.needed < column)
        # Only then has the buffer before been read, which matters if it is the only one.
        now = max(
            STEP - self._read_burst * urgent // words, self.reads[-1].free - STEP + latency + 2
        )
        waiting, times = list(self.reads), {}
        while waiting:
            now = max(now, waiting[0].free)
            read = min((r for r in waiting if r.free <= now), key=lambda r: r.needed)
            due = STEP - _BARRIER_TICKS if read.needed < column else STEP + read.needed - 1
            times[read] = min(now, due, self.reads[-1].free)
            now += self._read_burst * read.registers // words
            waiting.remove(read)
        return [times[read] for read in self.reads]

    @cached_property
    def _last_reads(self) -> list[int]:
        if self._borrows:
            return self._just_in_time
        if not self.has_two_barriers:
            return self._read_times(0, STEP - self.lds_latency)
        end = min(self._held_back + self._read_burst, STEP - self.lds_latency)
        return self._read_times(self._held_back, end)

    @cached_property
    def _held_back(self) -> int:
        """A lone step's first reads wait for its last, so that the buffer is not busy for long."""
        if self.steps > 1 or self.is_banked:
            return 0
        end = min(self.reads[-1].free, STEP - self.lds_latency)
        needs_respite = self.reads[-1].free == STEP and 2 * self.lds_latency < _LEAST_RESPITE
        return max(end - self._read_burst, _LEAST_RESPITE * needs_respite)

    @cached_property
    def _barriers(self) -> tuple[int, int]:
        """FREE and FULL, from the first multiply."""
        steps, ahead, latency = self.steps, self.reads_ahead, self.lds_latency
        first, last = -ahead * STEP, (steps - 1 - ahead) * STEP
        free = last + self._last_reads[-1] + latency
        if self._borrows:
            full = first + min(self._last_reads)
            return free if self.has_two_barriers else full + self.length, full
        if steps == 1 and not self.has_two_barriers:
            return 0, first
        if steps == 1:
            has_room = free + latency <= self._held_back
            return free if has_room else min(free, -3), first + self._held_back
        full = max(free - self.length, first)
        if not self.has_two_barriers:
            return full + self.length, full
        late = first if self.is_banked else first + STEP - self._read_burst - latency // 2
        return free, max(full + 2, late)


def sharing_barriers(timelines: Sequence[Timeline]) -> list[Timeline]:
    """Each FREE waits for the next FULL of any of them, if its buffer can still be filled."""
    fulls = [each.full for each in timelines if each.reads]

    def postponed(timeline: Timeline) -> Timeline:
        if not timeline.reads or timeline.steps * STEP == timeline.length:
            return timeline
        time = timeline.free + min((full - timeline.free) % timeline.length for full in fulls)
        # A load comes before its block's iteration, and a step or more before its FULL.
        latest = timeline.buffers * timeline.length + min(timeline.full - STEP, -1)
        return replace(timeline, postponed_free=time) if time <= latest else timeline

    return list(map(postponed, timelines))
