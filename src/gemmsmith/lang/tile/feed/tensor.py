"""From memory to LDS by the tensor data mover, each wave copying a share of the lines.

The mover takes 64-bit strides and fills with zero past the matrix's edges, so no block is special.
But nothing confirms that it reads from an odd address, so a matrix with lines that begin at one
has all its blocks loaded as ragged ones are, through registers.
"""

from dataclasses import dataclass, replace
from math import gcd

from gemmsmith.isa.targets import Target
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tensor import PAD_INTERVALS, TensorCopy
from gemmsmith.lang.tile.feed.base import BlockRange, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import FeedNeeds, Share, copied_to_lds
from gemmsmith.lang.tile.feed.lds_layout import LdsFeed, LdsLayout, LdsStream, as_in_memory
from gemmsmith.lang.tile.feed.strip import Chunk, Strip
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.memory import in_bytes, line_address
from gemmsmith.lang.tile.schedule.routes import COPIED
from gemmsmith.lang.tile.tiling import MmaOperand
from gemmsmith.lang.values import Value

_PADDINGS = range(0, 144, 16)
_USUAL_PADDING = 16
_MASKED_BATCH = 4
"""Loads in flight together, from odd addresses."""


@dataclass(frozen=True)
class TensorFeed(LdsFeed):
    line_bytes: int
    kind = "tensor"
    can_multicast = True

    @property
    def registers(self) -> int:
        return self.lds.reader_registers

    def bind(self, strip: Strip) -> Stream:
        return _TensorStream(self, strip)


def plan_tensor(target: Target, operand: MmaOperand, buffers: int) -> TensorFeed:
    tight = as_in_memory(target, operand, buffers)
    lines = tight.lines + -tight.lines % operand.waves.size
    tried = []
    for padding in _PADDINGS:
        tried.append(lds := replace(tight, lines=lines, pitch=tight.pitch + padding))
        if not lds.conflicts():
            break
    else:
        lds = min(tried, key=LdsLayout.conflicts)
    return TensorFeed(operand, lds, tight.pitch)


def forecast_tensor(share: Share) -> FeedNeeds:
    lines = share.extent if share.source.k_contiguous else share.block_k
    needs = copied_to_lds(share, 1, share.block_bytes + lines * _USUAL_PADDING)
    return needs._replace(is_whole=True)


class _TensorStream(LdsStream):
    def __init__(self, feed: TensorFeed, strip: Strip) -> None:
        super().__init__(strip.k, feed.lds, COPIED, pieces=1)
        k, operand = strip.k, feed.operand
        self.feed, self._strip, self.multicast = feed, strip, strip.tile.multicast
        self._lines = feed.lds.lines // operand.waves.size
        self._first_line = as_value(k, k.wave * self._lines).named(f"{operand.name}_first_line")
        self._lds_start = (self._first_line * feed.lds.pitch).named(f"{operand.name}_lds_start")
        self._leading = strip.matrix.stride
        self._may_be_odd = operand.source.format.bits <= 8

    def wide_end(self) -> Value | None:
        strip = self._strip
        # The mover takes a block that the loop's end cuts short as it takes any other.
        if not (self._may_be_odd or strip.may_end_early):
            return None
        end = strip.end if strip.may_end_early else strip.end + (strip.length * strip.spacing - 1)
        return end.where(~strip.is_odd, 0) if self._may_be_odd else end

    def fetch_first(self, blocks: BlockRange) -> None:
        self._describe(blocks.first)
        left = (self._strip.end - blocks.first).signed
        if not self._may_be_odd:
            self._load_first(left)
            return
        name = self.operand.name
        for is_odd in self.k.either(self._strip.is_odd, f"{name}_even"):
            if is_odd:
                with remarked(self.k, f"{name.upper()}, at odd addresses: load with lane masks"):
                    self._load_through_registers(blocks.first)
            else:
                self._load_first(left)

    def _load_through_registers(self, index: Value) -> None:
        """The wave's own lines. Lanes past their end repeat the last chunk."""
        k, line_bytes, lanes = self.k, self.feed.line_bytes, self.k.target.wave_size
        width = gcd(line_bytes, 16)
        in_line = line_bytes // width
        count = self._lines * in_line
        batch = min(_MASKED_BATCH, -(-count // lanes))
        start, done = self._strip.at(index), k.variable(0, name="chunks_done")
        with k.loop(f"{self.operand.name}_chunks") as loop:
            chunks = []
            for number in range(batch):
                line, place = divmod((k.lane + done + number * lanes).min(count - 1), in_line)
                chunks.append(Chunk(line + self._first_line, as_value(k, place * width)))
            words = [k.registers(width // 4) for _ in chunks]
            self._strip.load_masked(start, index, chunks, words, width)
            for (line, byte, *_), registers in zip(chunks, words, strict=True):
                self.buffers[0].at(line * self.lds.pitch + byte, align=width).store(registers)
            done.set(done + batch * lanes)
            loop.repeat_if(done < count)

    def prepare(self, blocks: BlockRange) -> None:
        super().prepare(blocks)
        self._copy.move_to(self._address(blocks.next))
        self._aim(1, Fetch(blocks, 1).left)

    def load(self, block: Fetch, piece: int) -> None:
        self._copy.load(self._place(block.number), is_aimed=True)
        self._copy.advance(self._stride)
        self._aim(block.number + 1, block.following.left)

    def _load_first(self, left: Value) -> None:
        self._aim(0, left)
        self._copy.load(self._place(0), is_aimed=True)

    def _place(self, block: int) -> Lds:
        return self.buffers[self.buffer_index(block)].at(self._lds_start)

    def _aim(self, block: int, left: Value) -> None:
        strip = self._strip
        left = left >> strip.spacing.bit_length() - 1
        if strip.along_lines:
            self._copy.limit(columns=self._in_units(left.max(0).min(strip.length)))
        else:
            self._copy.limit(rows=self._own_lines(left.min(strip.length)))
        self._copy.aim(self._place(block))

    def _describe(self, index: Value) -> None:
        operand, form, pitch = self.operand, self.operand.source.format, self.lds.pitch
        unit = max(1, form.bits // 8)
        # The mover pads only rows of certain sizes. Others are copied too wide, and the excess
        # lies past the column limit. The manual calls the least of those sizes unpredictable.
        skips = self.feed.line_bytes in PAD_INTERVALS[1:]
        self._copy = TensorCopy(
            self._address(index),
            element_bytes=unit,
            rows=self._lines,
            columns=(self.feed.line_bytes if skips else pitch) // unit,
            stride=self._in_units(self._leading),
            lds_padding=pitch - self.feed.line_bytes if skips else 0,
            receivers=self.multicast.receivers if self.multicast else None,
            name=operand.name,
        )
        strip = self._strip
        self._stride: Value | int = strip.length * form.bits // 8
        if strip.along_lines:
            self._copy.limit(rows=self._own_lines(strip.existing.signed))
        else:
            self._copy.limit(columns=strip.existing)
            self._stride = self._leading.times_wide(self._stride).named(f"{operand.name}_stride")

    def _address(self, index: Value) -> Value:
        start = self._strip.at(index)
        return line_address(start, self._first_line, self._leading, self.operand.source.format)

    def _own_lines(self, lines: Value) -> Value:
        return (lines - self._first_line).max(0).min(self._lines)

    def _in_units(self, elements: Value) -> Value:
        """Elements narrower than a byte are moved as bytes."""
        form = self.operand.source.format
        return elements if form.bits >= 8 else in_bytes(elements, form)
