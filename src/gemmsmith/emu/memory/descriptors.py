"""Buffer descriptors: each generation's fields, addressing and range check."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Batch, Flags, Indices
from gemmsmith.emu.op import Op
from gemmsmith.emu.state.cohort import Waves


class Range(Enum):
    """What must hold for an access to take place."""

    BYTES = auto()  # it ends within `records` bytes
    INDEX = auto()  # its index is below `records`
    INDEX_AND_STRIDE = auto()  # that, and it ends within the stride
    ALL_BYTES = auto()  # with index times stride added, it ends within `records` bytes
    ALL_BYTES_AND_STRIDE = auto()
    NOT_EMPTY = auto()
    ALWAYS = auto()
    NEVER = auto()  # the descriptor is not bound to anything


class Addressing(NamedTuple):
    """The fields on which the waves of a batch agree."""

    range: Range
    stride: int
    counts_soffset: bool  # whether the scalar offset is part of what is checked
    adds_lane: bool = False
    element: int = 0  # bytes that stay together in a swizzled buffer; 0 if it is linear
    index_stride: int = 0


class Descriptor(NamedTuple):
    """A descriptor, for each wave of a batch."""

    base: Indices  # [wave, 1]
    records: Indices
    shape: Addressing

    def in_range(self, index: Indices | int, offset: Indices, size: int) -> Flags:
        """Which accesses of `size` bytes pass. `offset` has the scalar one where that counts."""
        rule, stride, records = self.shape.range, self.shape.stride, self.records
        if rule is Range.BYTES:
            return offset <= records - size
        if rule in (Range.ALL_BYTES, Range.ALL_BYTES_AND_STRIDE):
            passes = index * stride + offset <= records - size
        elif rule in (Range.INDEX, Range.INDEX_AND_STRIDE):
            passes = index < records
        else:
            passes = records > 0 if rule is Range.NOT_EMPTY else np.array(rule is Range.ALWAYS)
        if rule in (Range.INDEX_AND_STRIDE, Range.ALL_BYTES_AND_STRIDE):
            passes = passes & (offset <= stride - size)
        return np.broadcast_to(passes, offset.shape)


def descriptor_reader(op: Op, role: str) -> Callable[[Waves], Descriptor]:
    """Reads the four registers of a descriptor."""
    words = op.read_block(op.operand(role))
    indexed, generation = bool(op.inst.modifier("idxen")), op.machine.generation

    is_wide = op.machine.family == "gfx1250"
    return lambda batch: _descriptor(words(batch).tobytes(), is_wide, generation, indexed)


@lru_cache(maxsize=32)
def _descriptor(words: bytes, is_wide: bool, generation: int, indexed: bool) -> Descriptor:
    """A run of accesses mostly goes through one."""
    low, high, records, flags = np.frombuffer(words, np.uint32).reshape(4, -1).astype(np.int64)
    if is_wide:
        shape = _wide_addressing(Batch.uniform(flags >> 12))
        base = (high & 0x1FFFFFF) << 32 | low
        records = high >> 25 | records << 7 | (flags & 0x3F) << 39
    else:
        upper = Batch.uniform(high >> 16 | flags << 16)
        shape = _addressing(generation, upper & 0xFFFF, upper >> 16, indexed)
        base = (high & 0xFFFF) << 32 | low
    return Descriptor(base[:, None], records[:, None], shape)


@lru_cache(maxsize=256)
def _addressing(generation: int, upper: int, flags: int, indexed: bool) -> Addressing:
    """`upper` is the top half of the second word, and `flags` the fourth word."""
    stride, adds_lane = upper & 0x3FFF, bool(flags >> 23 & 1)
    element = (0, 4, 8, 16)[upper >> 14] if generation >= 11 else 4 * (upper >> 15)
    if generation == 9:
        data_format = flags >> 15 & 15
        if adds_lane:
            stride |= 0 if element else data_format << 14
        rule = Range.INDEX if indexed and stride else Range.BYTES
        if adds_lane and not indexed:
            rule = Range.ALWAYS
    else:
        data_format = flags >> 12 & 0x7F
        raw = Range.INDEX_AND_STRIDE if element and stride else Range.BYTES
        rule = (Range.INDEX_AND_STRIDE, Range.INDEX, Range.NOT_EMPTY, raw)[flags >> 28 & 3]
    if flags >> 30 or not (data_format or adds_lane):
        rule = Range.NEVER
    counts_soffset = rule is Range.BYTES  # on gfx9 too, though its manuals say otherwise
    return Addressing(rule, stride, counts_soffset, adds_lane, element, 8 << (flags >> 21 & 3))


@lru_cache(maxsize=256)
def _wide_addressing(fields: int) -> Addressing:
    """gfx1250's, from bit 108 up."""
    stride = (fields & 0x3FFF) * (1, 4, 8, 32)[fields >> 14 & 3]
    if fields >> 18:
        return Addressing(Range.NEVER, stride, True)
    if fields >> 16 & 1:
        return Addressing(Range.ALWAYS, stride, True, element=16, index_stride=32)
    return Addressing(
        Range.ALL_BYTES_AND_STRIDE if fields >> 17 & 1 else Range.ALL_BYTES, stride, True
    )
