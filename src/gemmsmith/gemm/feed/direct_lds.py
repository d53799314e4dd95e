"""From memory straight to LDS, with no registers in between.

The hardware lays the lanes' data side by side, so the swizzle is applied to where each lane
reads instead of where it writes.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gemmsmith.gemm.feed.base import Feed, Fetch, Phase, Stream
from gemmsmith.gemm.feed.image import Image, LdsStream, unchanged_image
from gemmsmith.gemm.feed.window import RAGGED_BATCH, Chunk, Window
from gemmsmith.gemm.job import Job, as_value
from gemmsmith.gemm.tiling import Side
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang import Kernel, Value
from gemmsmith.lang.buffers import InBuffer


@dataclass(frozen=True)
class DirectToLdsFeed(Feed):
    image: Image
    width: int
    kind = "lds"

    @property
    def loads(self) -> int:
        return self.image.size // (self.side.threads.size * self.width)

    @property
    def registers(self) -> int:
        return self.loads + self.image.reader_registers

    @property
    def lds_bytes(self) -> int:
        return self.image.size * self.image.buffers

    def bind(self, job: Job) -> Stream:
        return _DirectToLdsStream(self, job)


def plan_direct_to_lds(target: Target, side: Side, buffers: int) -> DirectToLdsFeed:
    width = 16 if Feature.DIRECT_TO_LDS_16 in target.features else 4
    tight = replace(unchanged_image(target, side, buffers), unit=side.threads.size * width)
    image = tight.swizzled(granule=width)
    if image.conflicts():
        roomy = replace(tight, pitch=1 << (tight.pitch - 1).bit_length()).swizzled(granule=width)
        image = min(image, roomy, key=Image.conflicts)
    return DirectToLdsFeed(side, image, width)


def _chunks(k: Kernel, feed: DirectToLdsFeed) -> list[Chunk]:
    """Loads that differ by whole lines share their arithmetic."""
    image, threads = feed.image, feed.side.threads.size
    seen: dict[bytes, tuple[int, Chunk]] = {}
    chunks = []
    for load in range(feed.loads):
        numbers = np.arange(threads) + load * threads
        lines, at = np.divmod(image.swizzle(numbers * feed.width), image.pitch)
        shape = (lines - lines[0]).tobytes() + at.tobytes()
        if shape not in seen:
            wanted = image.swizzle(k.thread * feed.width + load * threads * feed.width)
            line, byte = divmod(wanted, image.pitch)
            chunk = Chunk(as_value(k, line).at_most(int(lines.max())), byte.at_most(int(at.max())))
            seen[shape] = int(lines[0]), chunk
        first_line, chunk = seen[shape]
        chunks.append(Chunk(chunk.line + (int(lines[0]) - first_line), chunk.byte))
    return chunks


class _DirectToLdsStream(LdsStream):
    def __init__(self, feed: DirectToLdsFeed, job: Job) -> None:
        super().__init__(job.k, feed.image)
        k = job.k
        self.feed = feed
        self.lead = feed.image.buffers
        self.phase = Phase.REFILL if feed.image.buffers > 1 else Phase.FILL
        self._window = Window(job, feed.side, feed.width, partial(_chunks, k, feed))
        self._wave_start = k.wave * (k.target.wave_size * feed.width)
        self._per_load = k.threads * feed.width

    def wide_end(self) -> Value:
        return self._window.wide_end()

    def fetch(self, tile: Fetch) -> None:
        if tile.ahead:
            with self._window.next_tile(tile) as places:
                self._load(places, tile.number)
            return
        for first_places in self._window.first_tile(tile):
            if first_places is None:
                self._load_ragged(tile)
            else:
                self._load(first_places, 0)

    def _load(self, places: list[InBuffer], tile: int) -> None:
        start = self.buffers[self.buffer_index(tile)].at(self._wave_start)
        for number, place in enumerate(places):
            place.load_to_lds(start + number * self._per_load, self.feed.width)

    def _load_ragged(self, tile: Fetch) -> None:
        k, feed = self.k, self.feed
        start = self.buffers[0].at(k.thread * feed.width)
        for first in range(0, feed.loads, RAGGED_BATCH):
            count = min(RAGGED_BATCH, feed.loads - first)
            batch = [k.registers(feed.width // 4) for _ in range(count)]
            self._window.load_ragged(tile.sweep, first, batch)
            for number, registers in enumerate(batch, first):
                (start + number * self._per_load).store(registers)
