"""The routes by which a tile's pieces travel from memory, and when each piece goes.

Loads are spread evenly, because a compute unit keeps only so many cache misses in flight. Every
load comes before its block's iteration, since the prologue loads the first block.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

from gemmsmith.isa.units import timing
from gemmsmith.lang.tile.schedule.modulo import STEP, Event, Rank
from gemmsmith.lang.tile.schedule.overlapped import Overlapped
from gemmsmith.lang.tile.schedule.timeline import Timeline

_BUSIEST_MEMORY = 2.25
"""How much longer a load takes at full bandwidth. A staged one waits only if that leaves time."""
_SKINNY = 64
_STARVED = 100
"""Cycles of multiplies for each held piece, below which they wait for memory."""

Action = Callable[[Any], None]
"""Takes the block that it is for."""


class Supply(NamedTuple):
    """What a stream does for each block."""

    route: "Route"
    pieces: int
    buffers: int = 0
    parts: int = 1
    """Held pieces serve that many runs of steps in turn."""
    run: int = 1
    """Pieces that go together, with no other stream's between them."""
    loads: int = 1
    """Of a staged piece. `Mover.load` counts these."""
    copies: int = 2
    """Sets of registers that held pieces go to in turn."""
    rows: int = 0
    """Of a block that is copied."""

    @property
    def needs_two_barriers(self) -> bool:
        return self.buffers > 0 and self.route.needs_two_barriers(self.buffers)


class Mover(Protocol):
    supply: Supply

    def load(self, block: Any, piece: int) -> None: ...

    def write(self, block: Any, piece: int) -> None: ...


Movers = Mapping[int, Mover]
"""By their numbers, which order events at the same time."""


@dataclass(frozen=True)
class Route:
    events: Callable[[Timeline, Movers], Iterator[Event[Action]]]
    """For all the streams that take it to one run of multiplies."""
    buffers_for_one_barrier: int
    """In LDS. 0 if it passes LDS by."""
    usual_buffers: tuple[int, ...] = (2, 1)
    """The counts that are worth trying, in order of preference."""

    @property
    def uses_lds(self) -> bool:
        return self.buffers_for_one_barrier > 0

    def needs_two_barriers(self, buffers: Any) -> Any:
        """For a count, or a NumPy array of them."""
        return buffers < self.buffers_for_one_barrier


def _load(time: int, movers: Movers, stream: int, piece: int) -> Event[Action]:
    action = partial(movers[stream].load, piece=piece)
    return Event(min(time, -1), (Rank.LOAD, stream, piece), action)


def _pieces(movers: Movers) -> list[tuple[int, int]]:
    """The streams take turns, so that one from memory and one from the cache overlap."""
    places = sorted(
        ((piece // supply.run + 0.5) * supply.run / supply.pieces, stream, piece)
        for stream, mover in movers.items()
        for supply in [mover.supply]
        for piece in range(supply.pieces)
    )
    return [(stream, piece) for _, stream, piece in places]


def _staged(timeline: Timeline, movers: Movers) -> Iterator[Event[Action]]:
    pieces, length, full = _pieces(movers), timeline.length, timeline.full
    slowest = timeline.ticks(_BUSIEST_MEMORY * timing(timeline.target).vmem)
    counts = [movers[stream].supply.loads for stream, _ in pieces]
    total = sum(counts)
    for number, count, (stream, piece) in zip(
        accumulate(counts, initial=0), counts, pieces, strict=False
    ):
        start = timeline.free_of(stream) - min(movers[stream].supply.buffers, 2) * length
        room = max(full - start - timeline.lds_latency, (full - start) // 2)
        write = start + min(room, length) * number // total
        yield Event(write, (Rank.WRITE, stream, piece), partial(movers[stream].write, piece=piece))
        # The registers are loaded again after the write, and in time for the next.
        if room < length // 2:
            start += room
        for own in range(count):
            even = start + length * (number + own) // total
            load = max(write, min(even, write + length - slowest))
            yield _load(load - length, movers, stream, piece * count + own)


def _copied(timeline: Timeline, movers: Movers) -> Iterator[Event[Action]]:
    if isinstance(timeline, Overlapped):
        for stream, time in zip(movers, timeline.copy_times(len(movers)), strict=True):
            yield _load(time, movers, stream, 0)
        return
    pieces, length = _copies_in_order(timeline, movers), timeline.length
    # The pace is even, and no stream's turn comes before its buffer is free.
    free = max(
        timeline.free_of(stream) - length * number // len(pieces)
        for number, (stream, _) in enumerate(pieces)
    )
    for number, (stream, piece) in enumerate(pieces):
        supply = movers[stream].supply
        start, own = (time - supply.buffers * length for time in (free, timeline.free_of(stream)))
        span = min(max(timeline.full - start - timeline.memory_latency, 0), length)
        if supply.pieces == 1:
            # It takes most of an iteration to arrive, and holds LDS up: keep it from the reads.
            can_wait = not timeline.has_two_barriers and length >= timeline.memory_latency
            start, span = start + can_wait * STEP // 2, 0
        yield _load(max(start + span * number // len(pieces), own), movers, stream, piece)


def _copies_in_order(timeline: Timeline, movers: Movers) -> list[tuple[int, int]]:
    """Loads return in order, so only in a run of its own does the quicker stream keep its pace."""
    pieces = _pieces(movers)
    if copies_in_runs(min(mover.supply.rows for mover in movers.values())):
        pieces.sort()
    return sorted(pieces, key=lambda piece: timeline.free_of(piece[0]))


def copies_in_runs(fewest_rows: Any) -> Any:
    """Not in a skinny tile, whose other operand waits for memory's bandwidth instead."""
    return fewest_rows > _SKINNY


def _held(timeline: Timeline, movers: Movers) -> Iterator[Event[Action]]:
    length, busy = timeline.length, timeline.steps * STEP
    # Blocks that are used all at once would travel one at a time. A tick sooner, the next one
    # leaves before the wait for this one.
    supplies = [mover.supply for mover in movers.values()]
    is_starved = timeline.steps * timeline.step_cycles < _STARVED * sum(x.pieces for x in supplies)
    sooner = is_starved and all(each.parts == 1 for each in supplies)
    for stream, mover in movers.items():
        # A piece is loaded once the steps that it served in the same registers are over.
        supply = mover.supply
        served, cycle = busy // supply.parts, supply.copies * length
        span = min(max(cycle - served - timeline.memory_latency, 0), served)
        for piece in range(supply.pieces):
            first = piece - piece % supply.run
            part, rest = divmod(first * busy // supply.pieces, served)
            time = timeline.start + (part + 1) * served - cycle + rest * span // served
            yield _load(time - sooner, movers, stream, piece)


STAGED = Route(_staged, 2)
"""To registers, and an iteration later to LDS."""
COPIED = Route(_copied, 3, usual_buffers=(2, 3, 4, 1))
"""Straight to LDS."""
HELD = Route(_held, 0)
"""To one of several sets of registers, where it is used."""
ROUTES = (STAGED, COPIED, HELD)
