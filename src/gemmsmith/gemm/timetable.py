"""When each part of a tile's journey happens: a modulo schedule of the K loop, with no code.

Time counts ticks from the tile's first multiply, so most of it is negative. An iteration is the
events of several tiles, each shifted by whole iterations. LDS is handed over at two barriers:

    FREE(n - buffers)   writes or copies of n   FULL(n)   reads of n   FREE(n)

FREE(n) and FULL(n + 1) are one barrier where that leaves the writers a whole iteration. Otherwise
FREE comes as early as the reads allow and FULL as late, and the writers get the time between.
Loads are spread evenly, because a compute unit keeps only so many cache misses in flight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import NamedTuple

from gemmsmith.gemm.tiling import Side, Tiling
from gemmsmith.isa.targets import SIMDS, Target
from gemmsmith.isa.units import timing

STEP = 1 << 16
"""Ticks in the multiplies of one step."""
_LOADED_MEMORY = 1.6
"""How much longer a load takes than on a quiet machine."""
_BUSIEST_MEMORY = 3
"""The same at full bandwidth. A staged load is put off only where even that leaves time."""
_LDS_HEADROOM = 1.4
_BARRIER_TICKS = 4
"""Kept after a step's reads, for two barriers and the writes between them."""


class Route(Enum):
    """How a stream's pieces travel."""

    STAGED = auto()
    """To registers, and an iteration later to LDS."""
    COPIED = auto()
    """Straight to LDS."""
    HELD = auto()
    """To one of two sets of the multiplier's registers."""


class Supply(NamedTuple):
    """What a stream does for each tile."""

    route: Route
    pieces: int
    buffers: int = 0
    side: Side | None = None
    """Whose fragments it reads from LDS."""
    parts: int = 1
    """Held pieces serve that many runs of steps in turn."""
    run: int = 1
    """Pieces that go together, with no other stream's between them."""


class Action(IntEnum):
    """Events at the same time go in this order."""

    FREE = auto()
    FULL = auto()
    HAND_OVER = auto()
    """FULL, and FREE of the tile before."""
    WRITE = auto()
    LOAD = auto()
    READ = auto()


class Event(NamedTuple):
    time: int
    action: Action
    stream: int = 0
    piece: int = 0
    """For a read, the fragment."""
    step: int = 0


class _Read(NamedTuple):
    free: int
    """When its registers, or their bank, are at hand, from the start of the step before its own."""
    needed: int
    stream: int
    fragment: int


@dataclass(frozen=True)
class Timetable:
    target: Target
    tiling: Tiling
    supplies: Sequence[Supply]

    @property
    def length(self) -> int:
        """Of an iteration."""
        return self.tiling.b.steps * STEP

    def prologue(self) -> list[tuple[int, Event]]:
        """Each event before the first multiply, with its tile."""
        tiles = [(n, e) for e in self.events for n in range(-(e.time // self.length))]
        return sorted(tiles, key=lambda pair: (pair[1].time + pair[0] * self.length, *pair[1][1:]))

    def iteration(self) -> list[tuple[int, Event]]:
        """Each event at its time in the iteration, with how many tiles ahead it is."""
        shifted = (
            (-(event.time // self.length), event._replace(time=event.time % self.length))
            for event in self.events
        )
        return sorted(shifted, key=lambda pair: pair[1])

    @cached_property
    def events(self) -> list[Event]:
        if not self._reads:
            return list(self._held())
        free, full = self._barriers
        if self._has_two_barriers:
            barriers = [Event(free, Action.FREE), Event(full, Action.FULL)]
        else:
            barriers = [Event(full, Action.HAND_OVER)]
        return [*barriers, *self._read_events(), *self._staged(), *self._copied(), *self._held()]

    @property
    def _waves(self) -> int:
        return self.tiling.threads // self.target.wave_size

    def _ticks(self, cycles: float) -> int:
        step_cycles = self.tiling.step_cycles * -(-self._waves // SIMDS)
        return max(1, int(cycles * STEP / step_cycles))

    @property
    def _lds_latency(self) -> int:
        return min(self._ticks(timing(self.target).lds + 8 * self._waves), STEP // 3)

    @property
    def _memory_latency(self) -> int:
        return self._ticks(_LOADED_MEMORY * timing(self.target).vmem)

    @cached_property
    def _has_two_barriers(self) -> bool:
        return any(
            supply.buffers == 1 or (supply.buffers == 2 and supply.route is Route.COPIED)
            for supply in self.supplies
        )

    @cached_property
    def _reads(self) -> list[_Read]:
        """Of one step, in the order that their registers fall free and then that they are needed.

        The multiplies take every fragment of A for each fragment of B in turn.
        """
        a, b = self.tiling.sides
        total, reads = a.count * b.count, []
        for stream, side in enumerate(each.side for each in self.supplies):
            if side is None:
                continue
            for n in range(side.count):
                if side.name == "a":
                    first, last = n, total - a.count + n
                else:
                    first, last = n * a.count, (n + 1) * a.count - 1
                free = last + 1 if side.sets == 1 else 0
                if side.bank:
                    columns = side.bank.columns
                    # The side's fragments are spread over the multiplies of its bank's columns.
                    place = columns.start * side.count + len(columns) * n
                    free = place * a.count // side.count + 1
                reads.append(_Read(free * STEP // total, first * STEP // total, stream, n))
        return sorted(reads)

    @cached_property
    def _reads_ahead(self) -> int:
        """Steps."""
        return max(1, min(each.side.sets for each in self.supplies if each.side) - 1)

    @cached_property
    def _read_burst(self) -> int:
        """The least time for a step's reads that neither fills LDS's queue nor crowds the issue."""
        sides = [each.side for each in self.supplies if each.side]
        words = sum(side.count * side.port.registers for side in sides)
        lds = _LDS_HEADROOM * words * self.tiling.threads / self.target.lds_banks
        issue = words * timing(self.target).issue * -(-self._waves // SIMDS)
        return min(self._ticks(max(lds, issue)), STEP - self._lds_latency)

    def _read_times(self, start: int, end: int) -> list[int]:
        """From the start of the step in which they are made."""
        count = len(self._reads)
        if self.tiling.a.bank:
            end = start
        return [
            min(max(start + (end - start) * n // count, read.free), STEP - _BARRIER_TICKS)
            for n, read in enumerate(self._reads)
        ]

    @cached_property
    def _last_reads(self) -> list[int]:
        early = self._has_two_barriers
        return self._read_times(0, self._read_burst if early else STEP - self._lds_latency)

    @cached_property
    def _barriers(self) -> tuple[int, int]:
        """FREE and FULL."""
        steps, ahead, latency = self.tiling.b.steps, self._reads_ahead, self._lds_latency
        first, last = -ahead * STEP, (steps - 1 - ahead) * STEP
        free = last + self._last_reads[-1] + latency
        if steps == 1:
            return min(free, -3) if self._has_two_barriers else 0, first
        full = max(free - self.length, first)
        if not self._has_two_barriers:
            return full + self.length, full
        late = first if self.tiling.a.bank else first + STEP - self._read_burst - latency // 2
        return free, max(full + 2, late)

    def _read_events(self) -> Iterator[Event]:
        steps, full = self.tiling.b.steps, self._barriers[1]
        for step in range(steps):
            start = (step - self._reads_ahead) * STEP
            if step == steps - 1:
                times = self._last_reads
            else:
                times = self._read_times(max(full - start, 0), STEP - self._lds_latency // 2)
            for time, read in zip(times, self._reads, strict=True):
                yield Event(start + time, Action.READ, read.stream, read.fragment, step)

    def _pieces(self, route: Route) -> list[tuple[int, int]]:
        """The streams take turns, so that one from memory and one from the cache overlap."""
        places = sorted(
            ((piece // supply.run + 0.5) * supply.run / supply.pieces, stream, piece)
            for stream, supply in enumerate(self.supplies)
            if supply.route is route
            for piece in range(supply.pieces)
        )
        return [(stream, piece) for _, stream, piece in places]

    def _staged(self) -> Iterator[Event]:
        pieces, (free, full) = self._pieces(Route.STAGED), self._barriers
        slowest = self._ticks(_BUSIEST_MEMORY * timing(self.target).vmem)
        for number, (stream, piece) in enumerate(pieces):
            start = free - min(self.supplies[stream].buffers, 2) * self.length
            room = max(full - start - self._lds_latency, (full - start) // 2)
            write = start + min(room, self.length) * number // len(pieces)
            yield Event(write, Action.WRITE, stream, piece)
            # The registers are loaded again after the write, and in time for the next.
            if room < self.length // 2:
                start += room
            even = start + self.length * number // len(pieces)
            load = max(write, min(even, write + self.length - slowest))
            yield Event(load - self.length, Action.LOAD, stream, piece)

    def _copied(self) -> Iterator[Event]:
        pieces, (free, full) = self._pieces(Route.COPIED), self._barriers
        for number, (stream, piece) in enumerate(pieces):
            start = free - self.supplies[stream].buffers * self.length
            span = min(max(full - start - self._memory_latency, 0), self.length)
            if self.supplies[stream].pieces == 1:
                # It takes most of an iteration to arrive, and holds LDS up: keep it from the reads.
                start, span = start + (0 if self._has_two_barriers else STEP // 2), 0
            yield Event(start + span * number // len(pieces), Action.LOAD, stream, piece)

    def _held(self) -> Iterator[Event]:
        for stream, supply in enumerate(self.supplies):
            if supply.route is Route.HELD:
                # A piece is loaded once the steps that it served two tiles ago are over.
                served = self.length // supply.parts
                slack = 2 * self.length - served - self._memory_latency
                span = min(max(slack, 0), served)
                for piece in range(supply.pieces):
                    first = piece - piece % supply.run
                    part, rest = divmod(first * self.length // supply.pieces, served)
                    time = (part + 1) * served - 2 * self.length + rest * span // served
                    yield Event(time, Action.LOAD, stream, piece)
