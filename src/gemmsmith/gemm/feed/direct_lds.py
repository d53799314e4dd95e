"""From memory straight to LDS, with no registers in between.

The hardware lays the lanes' data side by side, so the swizzle is applied to where each lane
reads instead of where it writes. An instruction's offset moves both addresses, so a run of loads
to neighbouring places can share one value of M0.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import gcd

import numpy as np

from gemmsmith.gemm.feed.base import Fetch, Stream, Sweep
from gemmsmith.gemm.feed.image import BYTE, Image, LdsFeed, LdsStream, unchanged_image
from gemmsmith.gemm.feed.window import RAGGED_BATCH, Chunk, Window
from gemmsmith.gemm.job import Job, as_value
from gemmsmith.gemm.tiling import Side
from gemmsmith.gemm.timetable import Route
from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang import Kernel, Value
from gemmsmith.lang.buffers import InBuffer
from gemmsmith.lang.copies import load_to_lds_after

_LONGEST_RUN = 4


@dataclass(frozen=True)
class DirectToLdsFeed(LdsFeed):
    width: int
    kind = "lds"

    @property
    def loads(self) -> int:
        return self.image.size // (self.side.threads.size * self.width)

    @property
    def run(self) -> int:
        """Loads that share M0. That costs address arithmetic, which only a long loop repays."""
        return gcd(self.loads, _LONGEST_RUN) if self.side.count >= _LONGEST_RUN else 1

    @property
    def wave_bytes(self) -> int:
        return self.image.target.wave_size * self.width

    @cached_property
    def thread_places(self) -> Layout:
        lanes = Layout.of((self.image.target.wave_size, BYTE, self.width))
        return lanes.then(Layout.of((self.side.waves.size, BYTE, self.run * self.wave_bytes)))

    @cached_property
    def load_places(self) -> list[int]:
        run, apart = self.run, self.run * self.side.waves.size * self.wave_bytes
        loads = Layout.of((run, BYTE, self.wave_bytes), (self.loads // run, BYTE, apart))
        return [loads(number, BYTE) for number in range(self.loads)]

    @property
    def registers(self) -> int:
        return self.loads + self.image.reader_registers

    def bind(self, job: Job) -> Stream:
        return _DirectToLdsStream(self, job)


def copy_width(target: Target) -> int:
    return 16 if Feature.DIRECT_TO_LDS_16 in target.features else 4


def plan_direct_to_lds(target: Target, side: Side, buffers: int) -> DirectToLdsFeed:
    width = copy_width(target)
    tight = replace(unchanged_image(target, side, buffers), unit=side.threads.size * width)
    image = tight.swizzled(granule=width)
    if image.conflicts():
        roomy = replace(tight, pitch=1 << (tight.pitch - 1).bit_length()).swizzled(granule=width)
        image = min(image, roomy, key=Image.conflicts)
    return DirectToLdsFeed(side, image, width)


def _chunks(k: Kernel, feed: DirectToLdsFeed) -> list[Chunk]:
    """Loads that differ by whole lines share their arithmetic."""
    image = feed.image
    every = feed.thread_places(np.arange(feed.side.threads.size), BYTE)
    own = as_value(k, feed.thread_places(k.thread, BYTE))
    seen: dict[bytes, tuple[int, Chunk]] = {}
    chunks = []
    for start in feed.load_places:
        lines, at = np.divmod(image.swizzle(every + start), image.pitch)
        shape = (lines - lines[0]).tobytes() + at.tobytes()
        if shape not in seen:
            line, byte = divmod(image.swizzle.of_sum(own, every, start), image.pitch)
            chunk = Chunk(as_value(k, line).at_most(int(lines.max())), byte.at_most(int(at.max())))
            seen[shape] = int(lines[0]), chunk
        first_line, chunk = seen[shape]
        chunks.append(chunk._replace(lines_on=int(lines[0]) - first_line))
    return chunks


class _DirectToLdsStream(LdsStream):
    def __init__(self, feed: DirectToLdsFeed, job: Job) -> None:
        super().__init__(job.k, feed.image, Route.COPIED, feed.loads)
        k = job.k
        self.feed, self.supply = feed, self.supply._replace(run=feed.run)
        self._immediates = [n % feed.run * feed.wave_bytes for n in range(feed.loads)]
        chunks = partial(_chunks, k, feed)
        self._window = Window(job, feed.side, feed.width, chunks, self._immediates)
        self._wave_start = k.wave * (feed.run * feed.wave_bytes)

    def wide_end(self) -> Value:
        return self._window.wide_end()

    def fetch_first(self, sweep: Sweep) -> None:
        for places in self._window.first_tile(sweep):
            if places is None:
                self._load_ragged(sweep)
            for number, place in enumerate(places or ()):
                self._load(place, 0, number)

    def prepare(self, sweep: Sweep) -> None:
        super().prepare(sweep)
        self._window.prepare(sweep)

    def load(self, tile: Fetch, piece: int) -> None:
        with self._window.place(tile, piece) as place:
            self._load(place, tile.number, piece)

    def _load(self, place: InBuffer, tile: int, number: int) -> None:
        buffer, feed = self.buffers[self.buffer_index(tile)], self.feed
        if immediate := self._immediates[number]:
            load_to_lds_after(place, buffer.region, feed.width, immediate)
        else:
            place.load_to_lds(buffer.at(self._wave_start) + feed.load_places[number], feed.width)

    def _load_ragged(self, sweep: Sweep) -> None:
        k, feed = self.k, self.feed
        start = self.buffers[0].at(feed.thread_places(k.thread, BYTE))
        for first in range(0, feed.loads, RAGGED_BATCH):
            places = feed.load_places[first : first + RAGGED_BATCH]
            batch = [k.registers(feed.width // 4) for _ in places]
            self._window.load_ragged(sweep, first, batch)
            for place, registers in zip(places, batch, strict=True):
                (start + place).store(registers)
