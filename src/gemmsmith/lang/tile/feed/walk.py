"""A descriptor's way from block to block, in order or staggered.

Rows that lie a multiple of 4 KiB apart are all in one channel of L2 at any one K. Workgroups that
begin at different K use different channels. A staggered range takes its first block as usual,
leaves out some, and comes back for them at the end: with 2 left out, 0 3 4 5 1 2.
"""

from dataclasses import replace
from typing import cast

from gemmsmith.ir.registers import File
from gemmsmith.lang.buffers import Buffer
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.kinds import WORD, Kind
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stagger
from gemmsmith.lang.values import Value

CHANNELS, CHANNEL_BYTES = 16, 256
"""Of an XCD's L2, which take addresses in turn."""


def staggered(blocks: BlockRange, skipped: Value) -> BlockRange:
    """A range that has too few blocks stays in order."""
    k, step = cast(Kernel, skipped.k), blocks.step
    later = ((blocks.beyond + (step - 1)) >> step.bit_length() - 1).view(Kind.I32)
    skipped = skipped.where(skipped.signed < later, 0).named("skipped_blocks")
    before_end = k.variable(later - skipped.signed, name="blocks_to_wrap")
    return replace(blocks, stagger=Stagger(skipped, before_end))


class Walk:
    def __init__(self, blocks: BlockRange, buffer: Buffer, stride: Value | int) -> None:
        """`buffer` is at `blocks.next`, and a block is `stride` bytes from the one before."""
        self.buffer, self._stride, self._stagger = buffer, stride, blocks.stagger
        if blocks.stagger:
            self._address = buffer.descriptor.part(0, 2)
            self._second = buffer.k.new(File.SGPR, 2)
            buffer.k.move(self._second, self._address)
            skipped = blocks.stagger.skipped
            is_narrow = isinstance(stride, int) and skipped.high * stride <= WORD
            buffer.advance(skipped * stride if is_narrow else skipped.times_wide(stride))

    def enter(self, block: Fetch) -> None:
        """Past the last block a load reads nothing, so the loop can do without a drain."""
        self.buffer.empty_unless(block.exists)

    def leave(self, block: Fetch) -> None:
        self.buffer.advance(self._stride)
        if self._stagger:
            wraps = self._stagger.before_end == block.number
            wraps.choose(self._second, self._address, size=2, into=self._address)
