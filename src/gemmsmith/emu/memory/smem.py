"""Scalar memory: loads, and gfx9's and gfx10's stores and atomics."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gemmsmith.emu.batch import members
from gemmsmith.emu.core.access import Access, Data
from gemmsmith.emu.core.scopes import is_coherent
from gemmsmith.emu.memory.atomics import atomic_of
from gemmsmith.emu.memory.caches import compile_cache_control
from gemmsmith.emu.memory.descriptors import descriptor_reader
from gemmsmith.emu.memory.transfer import action_of
from gemmsmith.emu.op import Op
from gemmsmith.emu.scalar.state import compile_clock
from gemmsmith.emu.state.cohort import Action, Waves

_NARROW = {"u8": "u1", "i8": "i1", "u16": "u2", "i16": "i2"}


def compile_smem(op: Op) -> Action:
    """Any instruction of the SMEM encoding."""
    name = op.inst.name
    if step := compile_cache_control(op):
        return step
    op.queue = "scalar"
    if name in ("s_memtime", "s_memrealtime"):
        return compile_clock(op)
    if not name.startswith(("s_load", "s_store", "s_atomic", "s_buffer")):
        raise op.unsupported()
    action = action_of(op)
    op.coherent = is_coherent(op.inst, op.machine.family, action)
    dtype = np.dtype(_NARROW.get(name.rpartition("_")[2], "u4"))
    if action == "atomic":
        size = atomic_of(op).size
    else:
        size = dtype.itemsize * op.operand("dst" if action == "load" else "data").width
    locate = _locator(op, size)
    op.steer()
    if action == "load":
        receive = _receiver(op, size, dtype)
        return lambda batch: receive(batch, batch.cohort.memory.load(batch, locate(batch)))
    words = op.read_block("data")
    op.steer("an address or a result")

    def send(batch: Waves) -> Data:
        return Data(np.ascontiguousarray(words(batch).T).view(np.uint8))

    if action == "store":
        return lambda batch: batch.cohort.memory.store(batch, locate(batch), send(batch))
    update = atomic_of(op)
    returns = _receiver(op, size, dtype) if "dst" in op.inst.operands else None

    def atomic(batch: Waves) -> None:
        found = batch.cohort.memory.update(batch, locate(batch), update, send(batch))
        if returns:
            returns(batch, found)

    return atomic


def _locator(op: Op, size: int) -> Callable[[Waves], Access]:
    inst = op.inst
    aligned = -min(size, 4)  # the low bits of each part of the address are ignored
    immediate = np.full((1, 1), inst.modifier("offset") & aligned, np.int64)
    soffset = op.read("soffset") if "soffset" in inst.operands else None
    scale = np.int64(size if inst.modifier("scale_offset") else 1)

    def offset(batch: Waves) -> np.ndarray:
        return immediate + (soffset(batch) * scale & aligned) if soffset else immediate

    if not inst.name.startswith("s_buffer"):
        base = op.read64("saddr")
        return lambda batch: Access((base(batch).view(np.int64) & aligned) + offset(batch), size)
    descriptor_of = descriptor_reader(op, "saddr")
    piece = size if action_of(op) == "atomic" else min(size, 4)

    def locate(batch: Waves) -> Access:
        base, records, shape = descriptor_of(batch)
        offsets = offset(batch) + np.arange(0, size, piece)
        return Access((base & aligned) + offsets, piece, offsets < records * max(shape.stride, 1))

    return locate


def _receiver(op: Op, size: int, dtype: np.dtype[np.integer]) -> Callable[[Waves, Data], None]:
    writers = [op.write_scalar("dst", word) for word in range(max(size // 4, 1))]

    def receive(batch: Waves, data: Data) -> None:
        for write, value in zip(writers, data.values.view(dtype).T, strict=True):
            write(batch, value)
        if data.undefined is not None and (checker := batch.cohort.checker):
            places, marks = members(op.writes), data.undefined.view(dtype).T.astype(np.uint32)
            kept = checker.undefined.marks.scalar

            def mark(_: object) -> None:
                for place, words in zip(places, marks, strict=False):
                    kept[place, batch.select] = words

            checker.undefined.mark_loaded(batch, mark, data.source)

    return receive
