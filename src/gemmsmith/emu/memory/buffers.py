"""Buffer instructions: an address is a descriptor's base, an index and offsets."""

from __future__ import annotations

import numpy as np

from gemmsmith.emu.batch import Indices
from gemmsmith.emu.core.access import Access, as_addresses
from gemmsmith.emu.memory.caches import compile_cache_control
from gemmsmith.emu.memory.descriptors import Addressing, descriptor_reader
from gemmsmith.emu.memory.transfer import Locator, Space, action_of, compile_transfer, size_of
from gemmsmith.emu.op import Op
from gemmsmith.emu.state.cohort import Action, Waves


def compile_buffer(op: Op) -> Action:
    """Any untyped buffer instruction."""
    if op.inst.name.startswith("buffer_store_lds"):
        raise op.unsupported()
    return compile_cache_control(op) or compile_transfer(op, _locator(op))


def _locator(op: Op) -> Locator:
    inst, size = op.inst, size_of(op)
    descriptor_of = descriptor_reader(op, "rsrc")
    soffset_of = op.read("soffset") if "soffset" in inst.operands else None
    index_of = op.read("vaddr") if inst.modifier("idxen") else None
    offset_of = op.read("vaddr", inst.modifier("idxen")) if inst.modifier("offen") else None
    immediate = np.full((1, 1), inst.modifier("offset"), np.int64)
    if offset_of and immediate.item() and op.machine.generation == 9:
        # There the lane's offset and the immediate are added in 32 bits, and wrap.
        unwrapped, addend = offset_of, immediate.astype(np.uint32)
        offset_of, immediate = (lambda batch: unwrapped(batch) + addend), 0 * immediate
    lanes = np.arange(op.wave_size)
    by_word = size > 4 and action_of(op) != "atomic"

    def locate(batch: Waves) -> tuple[Space, Access]:
        descriptor = descriptor_of(batch)
        base, shape = descriptor.base, descriptor.shape
        constant = immediate
        if soffset_of and shape.counts_soffset:
            constant = constant + soffset_of(batch)
        elif soffset_of:
            base = base + soffset_of(batch)
        offset = as_addresses(offset_of(batch) + constant if offset_of else constant, batch)
        index: Indices | int = index_of(batch).astype(np.int64) if index_of else 0
        if shape.adds_lane:
            index = as_addresses(index + lanes, batch)

        piece, on = size, batch.active
        passes = descriptor.in_range(index, offset, size)
        passing = np.count_nonzero(passes)
        all_pass = passing == passes.size
        # Each word of a wide access is checked, and swizzled, by itself.
        if by_word and (
            shape.element
            or not (all_pass or np.count_nonzero(descriptor.in_range(index, offset, 4)) == passing)
        ):
            offset, piece, on = Access(offset, size, on).split(4)
            if not isinstance(index, int):
                index = index.repeat(size // 4, axis=1)
            passes = descriptor.in_range(index, offset, 4)
        if not all_pass:
            on = passes if on is None else passes & on
        return batch.cohort.memory, Access(base + _within(shape, index, offset), piece, on)

    return locate


def _within(shape: Addressing, index: Indices | int, offset: Indices) -> Indices:
    if not shape.element:
        return offset if isinstance(index, int) else index * shape.stride + offset
    block, neighbour = divmod(index, shape.index_stride)
    element, byte = np.divmod(offset, shape.element)
    row = block * shape.stride + element * shape.element
    within: Indices = row * shape.index_stride + neighbour * shape.element + byte
    return within
