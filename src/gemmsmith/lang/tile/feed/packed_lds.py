"""A shuffled operand by way of LDS, where waves share it or registers cannot hold two blocks of it.

Its chunks are copied as they lie. Neighbouring lanes then read neighbouring bytes, with no swizzle.
"""

from dataclasses import dataclass
from math import gcd

import numpy as np

from gemmsmith.isa.targets import Target
from gemmsmith.lang.buffers import Buffer
from gemmsmith.lang.copies import load_to_lds_after
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.tile.feed.base import BlockRange, Feed, Stream
from gemmsmith.lang.tile.feed.forecast import Column, FeedNeeds, Share, copied_to_lds
from gemmsmith.lang.tile.feed.lds_layout import REACH
from gemmsmith.lang.tile.feed.packed import ChunkStream, PackedFeed, plan_shuffled
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.layouts import WIDEST_ACCESS, as_value
from gemmsmith.lang.tile.schedule.routes import COPIED, Supply
from gemmsmith.lang.tile.tiling import MmaOperand
from gemmsmith.lang.values import Value

_LONGEST_RUN = 4
"""Of loads that share M0 and an address register."""


@dataclass(frozen=True)
class PackedToLdsFeed(Feed):
    packed: PackedFeed
    buffers: int
    unit: int = 1
    """What a buffer's size must be a multiple of: a last load writes zeros past the chunk."""
    kind = PackedFeed.kind

    @property
    def loads(self) -> int:
        return -(-self.packed.chunk_bytes // (self.operand.threads.size * WIDEST_ACCESS))

    @property
    def buffer_bytes(self) -> int:
        return -(-self.packed.chunk_bytes // self.unit) * self.unit

    @property
    def run(self) -> int:
        return gcd(self.loads, _LONGEST_RUN)

    @property
    def registers(self) -> int:
        addresses = self.loads // self.run + self.buffers
        return self.operand.held * self.operand.fragment.registers + addresses

    @property
    def lds_bytes(self) -> int:
        return self.buffers * self.buffer_bytes

    @property
    def packed_inputs(self) -> tuple[PackedFeed, ...]:
        return (self.packed,)

    def bind(self, strip: Strip) -> Stream:
        return _PackedToLdsStream(self, strip)


def plan_shuffled_to_lds(target: Target, operand: MmaOperand, buffers: int) -> PackedToLdsFeed:
    unit = operand.threads.size * WIDEST_ACCESS
    return PackedToLdsFeed(operand, plan_shuffled(target, operand, buffers), buffers, unit)


def forecast_shuffled_to_lds(share: Share) -> FeedNeeds:
    unit = share.threads * WIDEST_ACCESS
    size = -(-chunk_buffer_bytes(share, WIDEST_ACCESS) // unit) * unit
    return copied_to_lds(share, share.loads_of(WIDEST_ACCESS), size)


def chunk_buffer_bytes(share: Share, unit: Column) -> Column:
    """More than LDS has, unless a chunk is whole units, and whole reads of the greatest width."""
    fragment = share.fragment
    is_wide = fragment.run * fragment.format.bits % (8 * WIDEST_ACCESS) == 0
    fits = is_wide & (share.block_bytes % unit == 0) & (share.block_bytes <= REACH)
    return np.where(fits, share.block_bytes, share.target.lds_bytes + 1)


class ChunksInLds(Stream):
    """The half of a feed that takes fragments from the chunks. Subclasses fill the buffers."""

    def __init__(self, feed: PackedToLdsFeed, strip: Strip) -> None:
        self.k, self.feed, self.period = strip.k, feed.packed, feed.buffers
        size, name = feed.buffer_bytes, feed.operand.name
        self.buffers = [self.k.shared(size, f"{name}{n}") for n in range(feed.buffers)]

    def prepare(self, blocks: BlockRange) -> None:
        k, name = self.k, f"{self.feed.argument}_read"
        lanes = as_value(k, self.feed.threads.rank(k.thread) * WIDEST_ACCESS).per_lane()
        self._reads = [(lanes + buffer.offset).named(name) for buffer in self.buffers]

    def region(self, block: int) -> str:
        return self.buffers[block % self.period].region

    def read(self, block: int, step: int, fragment: int, into: Value) -> None:
        feed, pieces = self.feed, into.split(WIDEST_ACCESS // 4)
        first = (step * feed.operand.count + fragment) * len(pieces)
        for repeat, piece in enumerate(pieces, first):
            offset = repeat * feed.chunk_bytes // feed.repeats.size
            address = self._reads[block % self.period]
            place = Lds(self.k, address, offset, self.region(block), WIDEST_ACCESS)
            place.load(WIDEST_ACCESS, into=piece)


class _PackedToLdsStream(ChunkStream, ChunksInLds):
    def __init__(self, feed: PackedToLdsFeed, strip: Strip) -> None:
        ChunkStream.__init__(self, feed.packed, strip)
        ChunksInLds.__init__(self, feed, strip)
        k, name = strip.k, feed.operand.name
        self.supply = Supply(
            COPIED, feed.loads, feed.buffers, run=feed.run, rows=feed.operand.extent
        )
        self._wave_bytes = k.target.wave_size * WIDEST_ACCESS
        self._run_bytes = feed.run * k.threads * WIDEST_ACCESS
        self._wave_start = k.wave * (feed.run * self._wave_bytes)
        lanes = k.lane * WIDEST_ACCESS + self._wave_start
        self._offsets = [
            (lanes + start).named(f"{name}_offset")
            for start in range(0, feed.buffer_bytes, self._run_bytes)
        ]

    def prepare(self, blocks: BlockRange) -> None:
        ChunkStream.prepare(self, blocks)
        ChunksInLds.prepare(self, blocks)

    def _load(self, buffer: Buffer, block: int, piece: int) -> None:
        run, within = divmod(piece, self.supply.run)
        source, lds = buffer.at(self._offsets[run]), self.buffers[block % self.period]
        if within:
            load_to_lds_after(source, lds.region, WIDEST_ACCESS, within * self._wave_bytes)
        else:
            source.load_to_lds(lds.at(self._wave_start) + run * self._run_bytes, WIDEST_ACCESS)
