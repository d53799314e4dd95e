"""Moves between lanes that go through the LDS unit but touch no memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gemmsmith.emu.batch import Array, Batch, Indices
from gemmsmith.emu.op import Op
from gemmsmith.emu.site import Reader, Step


def _lane_reader(op: Op) -> Reader:
    """The lane that each address names. Before gfx12, RDNA permutes each half of a wave64 alone."""
    address, offset = op.read("vaddr"), np.uint32(op.inst.modifier("offset"))
    span = 32 if op.machine.generation in (10, 11) else op.wave_size
    half = np.arange(op.wave_size) & -span
    return lambda batch: (address(batch) + offset >> 2) % span + half


def _values(op: Op, role: str, every_lane: bool = False) -> Reader:
    """Lanes that are off give zero."""
    data = op.read(role)
    if every_lane:
        return data
    return lambda batch: data(batch) if batch.active is None else data(batch) * batch.active


def _gather(op: Op) -> Step:
    lanes, write = _lane_reader(op), op.write("dst")
    values = _values(op, "data", every_lane="_fi_" in op.inst.name)
    return lambda batch: write(batch, np.take_along_axis(values(batch), lanes(batch), axis=1))


def _scatter(op: Op) -> Step:
    lanes, values, write = _lane_reader(op), op.read("data"), op.write("dst")

    def step(batch: Batch) -> None:
        result: Array = np.zeros((batch.count, batch.lanes), np.uint32)
        on = batch.exec_mask
        result[np.nonzero(on)[0], lanes(batch)[on]] = values(batch)[on]
        write(batch, result)

    return step


def _swizzle(op: Op) -> Step:
    sources = _swizzle_sources(op.inst.modifier("offset"), np.arange(op.wave_size))
    values, write = _values(op, "vaddr"), op.write("dst")
    return lambda batch: write(batch, values(batch).take(sources, axis=1))


def _swizzle_sources(pattern: int, lane: Indices) -> Indices:
    low, mask = lane & 31, pattern & 31
    if pattern >= 0xE000:  # the steps of an FFT
        reversed_bits = sum((low >> bit & 1) << 4 - bit for bit in range(5))
        low = reversed_bits >> mask.bit_count() | low & mask
    elif pattern >= 0xC000:  # a rotation
        distance = (pattern >> 5 & 31) * (-1 if pattern >> 10 & 1 else 1)
        low = low & mask | low + distance & ~mask & 31
    elif pattern >= 0x8000:  # any order within four lanes
        low = low & ~3 | pattern >> 2 * (low & 3) & 3
    else:
        low = (low & mask | pattern >> 5 & 31) ^ pattern >> 10 & 31
    return lane & ~31 | low


PERMUTES: dict[str, Callable[[Op], Step]] = {
    "ds_bpermute_b32": _gather,
    "ds_bpermute_fi_b32": _gather,
    "ds_permute_b32": _scatter,
    "ds_swizzle_b32": _swizzle,
}
