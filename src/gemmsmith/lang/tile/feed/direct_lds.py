"""From memory straight to LDS, with no registers in between.

The hardware lays the lanes' data side by side, so the swizzle is applied to where each lane
reads instead of where it writes. An instruction's offset moves both addresses, so a run of loads
to neighbouring places can share one value of M0.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import gcd

import numpy as np

from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.buffers import InBuffer
from gemmsmith.lang.copies import load_to_lds_after
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import FeedNeeds, Share, copied_to_lds
from gemmsmith.lang.tile.feed.lds_layout import BYTE, LdsFeed, LdsLayout, LdsStream, as_in_memory
from gemmsmith.lang.tile.feed.loads import Loads
from gemmsmith.lang.tile.feed.strip import Chunk, Strip
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.runs import RAGGED_BATCH
from gemmsmith.lang.tile.schedule.routes import COPIED
from gemmsmith.lang.tile.tiling import MmaOperand
from gemmsmith.lang.values import Value


@dataclass(frozen=True)
class DirectToLdsFeed(LdsFeed):
    width: int
    longest_run: int = 4
    kind = "lds"

    @property
    def loads(self) -> int:
        return self.lds.size // (self.operand.threads.size * self.width)

    @property
    def run(self) -> int:
        """Loads that share M0. That costs address arithmetic, which only a long loop repays."""
        return gcd(self.loads, self.longest_run) if self.operand.count >= self.longest_run else 1

    @property
    def wave_bytes(self) -> int:
        return self.lds.target.wave_size * self.width

    @cached_property
    def thread_places(self) -> Layout:
        lanes = Layout.of((self.lds.target.wave_size, BYTE, self.width))
        return lanes.then(Layout.of((self.operand.waves.size, BYTE, self.run * self.wave_bytes)))

    @cached_property
    def load_places(self) -> list[int]:
        run, apart = self.run, self.run * self.operand.waves.size * self.wave_bytes
        loads = Layout.of((run, BYTE, self.wave_bytes), (self.loads // run, BYTE, apart))
        return [loads(number, BYTE) for number in range(self.loads)]

    @property
    def registers(self) -> int:
        return self.loads + self.lds.reader_registers

    def interruptible(self) -> "DirectToLdsFeed":
        return replace(self, longest_run=1)

    def bind(self, strip: Strip) -> Stream:
        return _DirectToLdsStream(self, strip)


def _copy_width(target: Target) -> int:
    return 16 if Feature.DIRECT_TO_LDS_16 in target.features else 4


def plan_direct_to_lds(target: Target, operand: MmaOperand, buffers: int) -> DirectToLdsFeed:
    width = _copy_width(target)
    tight = replace(as_in_memory(target, operand, buffers), unit=operand.threads.size * width)
    lds = tight.swizzled(granule=width)
    if lds.conflicts():
        roomy = replace(tight, pitch=1 << (tight.pitch - 1).bit_length()).swizzled(granule=width)
        lds = min(lds, roomy, key=LdsLayout.conflicts)
    return DirectToLdsFeed(operand, lds, width)


def forecast_direct_to_lds(share: Share) -> FeedNeeds:
    width = _copy_width(share.target)
    loads = share.loads_of(width)
    return copied_to_lds(share, loads, loads * share.threads * width)


def _chunks(k: Kernel, feed: DirectToLdsFeed) -> list[Chunk]:
    """Loads that differ by whole lines share their arithmetic."""
    lds = feed.lds
    every = feed.thread_places(np.arange(feed.operand.threads.size), BYTE)
    own = as_value(k, feed.thread_places(k.thread, BYTE))
    seen: dict[bytes, tuple[int, Chunk]] = {}
    chunks = []
    for start in feed.load_places:
        lines, at = np.divmod(lds.swizzle(every + start), lds.pitch)
        shape = (lines - lines[0]).tobytes() + at.tobytes()
        if shape not in seen:
            line, byte = divmod(lds.swizzle.of_sum(own, every, start), lds.pitch)
            chunk = Chunk(as_value(k, line).at_most(int(lines.max())), byte.at_most(int(at.max())))
            seen[shape] = int(lines[0]), chunk
        first_line, chunk = seen[shape]
        chunks.append(chunk._replace(lines_on=int(lines[0]) - first_line))
    return chunks


class _DirectToLdsStream(LdsStream):
    can_stagger = True

    def __init__(self, feed: DirectToLdsFeed, strip: Strip) -> None:
        super().__init__(strip.k, feed.lds, COPIED, feed.loads)
        k = strip.k
        self.feed, self.supply = feed, self.supply._replace(run=feed.run)
        self._immediates = [n % feed.run * feed.wave_bytes for n in range(feed.loads)]
        chunks = partial(_chunks, k, feed)
        self._loads = Loads(strip, feed.width, chunks, self._immediates)
        self._wave_start = k.wave * (feed.run * feed.wave_bytes)

    def wide_end(self) -> Value:
        return self._loads.wide_end()

    def fetch_first(self, blocks: BlockRange) -> None:
        # Masked loads pass through registers, and so the next block's would wait for them.
        for places in self._loads.first_block(blocks, masks_are_slow=True):
            if places is None:
                self._load_ragged(blocks)
            for number, place in enumerate(places or ()):
                self._load(place, 0, number)

    def prepare(self, blocks: BlockRange) -> None:
        super().prepare(blocks)
        self._loads.prepare(blocks)

    def load(self, block: Fetch, piece: int) -> None:
        with self._loads.place(block, piece) as place:
            self._load(place, block.number, piece)

    def _load(self, place: InBuffer, block: int, number: int) -> None:
        buffer, feed = self.buffers[self.buffer_index(block)], self.feed
        if immediate := self._immediates[number]:
            load_to_lds_after(place, buffer.region, feed.width, immediate)
        else:
            place.load_to_lds(buffer.at(self._wave_start) + feed.load_places[number], feed.width)

    def _load_ragged(self, blocks: BlockRange) -> None:
        k, feed = self.k, self.feed
        start = self.buffers[0].at(feed.thread_places(k.thread, BYTE))
        for first in range(0, feed.loads, RAGGED_BATCH):
            places = feed.load_places[first : first + RAGGED_BATCH]
            batch = [k.registers(feed.width // 4) for _ in places]
            self._loads.load_ragged(blocks, first, batch)
            for place, registers in zip(places, batch, strict=True):
                (start + place).store(registers)
