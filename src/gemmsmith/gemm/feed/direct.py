"""From memory straight to the multiplier's registers, for an operand contiguous along K."""

from dataclasses import dataclass

from gemmsmith.gemm.feed.base import Feed, Fetch, Stream, Sweep, fragments_of_step
from gemmsmith.gemm.feed.window import Window, chunks_of
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.tiling import K, Side
from gemmsmith.gemm.timetable import Route, Supply
from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Value

CACHE_LINE = 128
_WORD = "word"


@dataclass(frozen=True)
class DirectFeed(Feed):
    kind = "direct"

    @property
    def elements(self) -> int:
        """In one load."""
        return min(self.side.port.run, 128 // self.side.port.format.bits)

    @property
    def steps_in_a_line(self) -> int:
        """They are loaded together, before the cache drops the line."""
        port = self.side.port
        return min(max(8 * CACHE_LINE // (port.step * port.format.bits), 1), self.side.steps)

    @property
    def loads(self) -> Layout:
        side, together = self.side, self.steps_in_a_line
        pieces = side.port.elements.every(self.elements)
        steps = Layout.of((together, K, side.port.step))
        return pieces.then(steps).then(side.fragments).then(side.all_steps.every(together))

    @property
    def first_registers(self) -> list[int]:
        side, together = self.side, self.steps_in_a_line
        words = self.elements * side.port.format.bits // 32
        of_step = side.count * side.port.registers
        places = Layout.of(
            (side.port.registers // words, _WORD, words),
            (together, _WORD, of_step),
            (side.count, _WORD, side.port.registers),
            (side.steps // together, _WORD, together * of_step),
        )
        return list(places.coordinates(_WORD))

    @property
    def registers(self) -> int:
        side = self.side
        return 2 * side.steps * side.count * side.port.registers + self.loads.size

    def bind(self, job: Job) -> Stream:
        return _DirectStream(self, job)


def plan_direct(target: Target, side: Side, buffers: int) -> DirectFeed:
    return DirectFeed(side)


class _DirectStream(Stream):
    period = 2

    def __init__(self, feed: DirectFeed, job: Job) -> None:
        self.side = side = feed.side
        parts = side.steps // feed.steps_in_a_line
        run = feed.loads.size // parts // side.count
        self.supply = Supply(Route.HELD, feed.loads.size, parts=parts, run=run)
        self._width = feed.elements * side.port.format.bits // 8
        self._window = Window(
            job, side, self._width, lambda: chunks_of(job, side, side.threads, feed.loads)
        )
        words = side.steps * side.count * side.port.registers
        self._copies = [job.k.registers(words, f"{side.name}_fragments") for _ in range(2)]
        self._targets = [
            [copy.part(first, self._width // 4) for first in feed.first_registers]
            for copy in self._copies
        ]

    def wide_end(self) -> Value:
        return self._window.wide_end()

    def fetch_first(self, sweep: Sweep) -> None:
        self._window.load_first_tile(sweep, self._targets[0])

    def prepare(self, sweep: Sweep) -> None:
        self._window.prepare(sweep)

    def load(self, tile: Fetch, piece: int) -> None:
        with self._window.place(tile, piece) as place:
            place.load(self._width, into=self._targets[tile.number % 2][piece])

    def fragments(self, tile: int, step: int) -> list[Value]:
        return fragments_of_step(self._copies[tile % 2], self.side, step)
