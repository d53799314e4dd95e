"""The bytes of LDS that an instruction touches, as sets with one bit a byte."""

from __future__ import annotations

from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import unpack_mask
from gemmsmith.emu.decode import M0
from gemmsmith.emu.memory.transfer import action_of, size_of
from gemmsmith.emu.op import Op
from gemmsmith.emu.paths.lanes import Lanes
from gemmsmith.emu.site import sgpr
from gemmsmith.errors import GemmsmithError

_M0_ADDRESS = 0x3FFFF


class Shape(NamedTuple):
    """How an instruction reaches LDS."""

    role: str  # of the register with the address, or "m0"
    offsets: tuple[int, ...]
    size: int
    writes: bool
    is_copy: bool  # between memory and LDS, so not in order with the wave's own accesses


class Footprint(NamedTuple):
    shape: Shape
    base: bytes
    lanes_on: tuple[bytes, ...]
    op: Op

    def by_wave(self) -> list[int]:
        return [self._shifted(each) for each in self._spread()[1:]]

    def in_all(self) -> int:
        return self._shifted(self._spread()[0])

    def _spread(self) -> list[int]:
        shape, op = self.shape, self.op
        return _spread(self.base, self.lanes_on, shape.role, shape.size, op.machine.lds_bytes)

    def _shifted(self, places: int) -> int:
        return reduce(or_, [places << offset for offset in self.shape.offsets])


@lru_cache(1 << 14)
def shape_of(op: Op) -> Shape | None:
    """None for what is no plain load, store or copy of LDS."""
    inst, action = op.inst, action_of(op)
    offsets: tuple[int, ...] = (inst.modifier("offset"),)
    loads = action == "load"
    if inst.encoding == "tensor":  # only its first byte is certain without the whole descriptor
        return Shape("group0", (0,), 1, loads, is_copy=True)
    if action == "atomic" or offsets[0] < 0 or "addtid" in inst.name or inst.modifier("gds"):
        return None
    try:
        size = size_of(op)
    except GemmsmithError:
        return None
    if "2addr" in inst.name:
        unit = size * (64 if "stride64" in inst.name else 1)
        offsets = (inst.modifier("offset0") * unit, inst.modifier("offset1") * unit)
    if inst.encoding == "ds":
        return Shape("vaddr", offsets, size, not loads, is_copy=False)
    if "lds_addr" in inst.operands:
        return Shape("lds_addr", offsets, size, loads, is_copy=True)
    if loads and (inst.modifier("lds") or "_load_lds_" in inst.name):
        return Shape("m0", offsets, max(size, 4), writes=True, is_copy=True)
    return None


def footprint_of(op: Op, lanes: Lanes) -> Footprint | None:
    """None where the instruction leaves LDS alone, or its addresses are not known."""
    if (shape := shape_of(op)) is None:
        return None
    if shape.role == "group0":  # its first word is zero in a descriptor that moves nothing
        group = op.operand(shape.role)
        base, on = lanes.word(group, 1), lanes.word(group)
        return Footprint(shape, base, (on,), op) if base and on else None
    base = lanes.word(sgpr(M0) if shape.role == "m0" else op.operand(shape.role))
    return Footprint(shape, base, lanes.lanes_on, op) if base else None


@lru_cache(1 << 10)
def _spread(
    base: bytes, lanes_on: tuple[bytes, ...], role: str, size: int, limit: int
) -> list[int]:
    """Before any offset: the bytes of all waves, and then those of each."""
    on = unpack_mask(np.array([np.frombuffer(each, np.uint32) for each in lanes_on]))
    starts = np.frombuffer(base, np.uint32).astype(np.int64).reshape(len(on), -1)
    if role == "m0":
        starts = (starts & _M0_ADDRESS) + np.arange(on.shape[1]) * (16 if size > 4 else 4)
    elif role == "group0":
        on = on[:, :1]
    on = on & (starts < limit)  # compilers switch a lane off with a huge address
    flags = np.zeros((len(on), starts[on].max(initial=0) + size), np.bool_)
    flags[np.nonzero(on)[0][:, None], starts[on][:, None] + np.arange(size)] = True
    rows = np.packbits(flags, axis=1, bitorder="little")
    waves = [int.from_bytes(row.tobytes(), "little") for row in rows]
    return [reduce(or_, waves), *waves]
