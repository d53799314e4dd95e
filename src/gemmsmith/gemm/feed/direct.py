"""From memory straight to the multiplier's registers, for an operand contiguous along K."""

from dataclasses import dataclass

from gemmsmith.gemm.feed.base import Feed, Fetch, Stream, Sweep, fragments_of_step
from gemmsmith.gemm.feed.window import Window, chunks_of
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.tiling import Side
from gemmsmith.gemm.timetable import Route, Supply
from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Value


@dataclass(frozen=True)
class DirectFeed(Feed):
    kind = "direct"

    @property
    def elements(self) -> int:
        """In one load."""
        return min(self.side.port.run, 128 // self.side.port.format.bits)

    @property
    def loads(self) -> Layout:
        side = self.side
        return side.port.elements.every(self.elements).then(side.fragments).then(side.all_steps)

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
        self.supply = Supply(Route.HELD, feed.loads.size, by_step=True)
        self._width = feed.elements * side.port.format.bits // 8
        self._window = Window(
            job, side, self._width, lambda: chunks_of(job, side, side.threads, feed.loads)
        )
        words = side.steps * side.count * side.port.registers
        self._copies = [job.k.registers(words, f"{side.name}_fragments") for _ in range(2)]

    def wide_end(self) -> Value:
        return self._window.wide_end()

    def fetch_first(self, sweep: Sweep) -> None:
        self._window.load_first_tile(sweep, self._copies[0].split(self._width // 4))

    def prepare(self, sweep: Sweep) -> None:
        self._window.prepare(sweep)

    def load(self, tile: Fetch, piece: int) -> None:
        words = self._width // 4
        with self._window.place(tile, piece) as place:
            place.load(self._width, into=self._copies[tile.number % 2].part(piece * words, words))

    def fragments(self, tile: int, step: int) -> list[Value]:
        return fragments_of_step(self._copies[tile % 2], self.side, step)
