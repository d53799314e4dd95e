"""A shuffled operand by way of LDS, each wave's share of a chunk copied by the tensor data mover.

Waves that take the same rows then load them once between them.
"""

from dataclasses import dataclass

from gemmsmith.isa.targets import Target
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.tensor import TensorCopy
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import FeedNeeds, Share, copied_to_lds
from gemmsmith.lang.tile.feed.packed import Chunks, plan_shuffled
from gemmsmith.lang.tile.feed.packed_lds import ChunksInLds, PackedToLdsFeed, chunk_buffer_bytes
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.layouts import WIDEST_ACCESS, as_value
from gemmsmith.lang.tile.schedule.routes import COPIED, Supply
from gemmsmith.lang.tile.tiling import MmaOperand

_ELEMENT_BYTES = 4


@dataclass(frozen=True)
class PackedTensorFeed(PackedToLdsFeed):
    can_multicast = True

    @property
    def registers(self) -> int:
        return self.operand.held * self.operand.fragment.registers + self.buffers

    def bind(self, strip: Strip) -> Stream:
        return _PackedTensorStream(self, strip)


def plan_shuffled_by_tensor(target: Target, operand: MmaOperand, buffers: int) -> PackedTensorFeed:
    return PackedTensorFeed(operand, plan_shuffled(target, operand, buffers), buffers)


def forecast_shuffled_by_tensor(share: Share) -> FeedNeeds:
    size = chunk_buffer_bytes(share, share.waves * WIDEST_ACCESS)
    return copied_to_lds(share, 1, size)._replace(is_whole=True)


class _PackedTensorStream(ChunksInLds):
    def __init__(self, feed: PackedTensorFeed, strip: Strip) -> None:
        super().__init__(feed, strip)
        self.supply, self._strip = Supply(COPIED, 1, feed.buffers), strip
        self.multicast = strip.tile.multicast
        self._share = feed.packed.chunk_bytes // feed.operand.waves.size
        start = as_value(self.k, self.k.wave * self._share)
        self._start = start.named(f"{feed.operand.name}_wave_start")

    def fetch_first(self, blocks: BlockRange) -> None:
        self._chunks, words = Chunks(self.feed, self._strip), self._share // _ELEMENT_BYTES
        self._copy = TensorCopy(
            self._chunks.at(blocks.first) + self._start,
            element_bytes=_ELEMENT_BYTES,
            rows=1,
            columns=words,
            stride=words,
            receivers=self.multicast.receivers if self.multicast else None,
            name=self.feed.argument,
        )
        self._aim(0, blocks.first < self._strip.end)
        self._copy.load(self._place(0), is_aimed=True)

    def prepare(self, blocks: BlockRange) -> None:
        super().prepare(blocks)
        self._copy.move_to(self._chunks.at(blocks.next) + self._start)
        self._aim(1, Fetch(blocks, 1).exists)

    def load(self, block: Fetch, piece: int) -> None:
        self._copy.load(self._place(block.number), is_aimed=True)
        self._copy.advance(self.feed.chunk_bytes)
        self._aim(block.number + 1, block.following.exists)

    def _place(self, block: int) -> Lds:
        return self.buffers[block % self.period].at(self._start)

    def _aim(self, block: int, exists: Condition) -> None:
        self._copy.empty_unless(exists)
        self._copy.aim(self._place(block))
