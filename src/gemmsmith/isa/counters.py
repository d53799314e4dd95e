"""Wait counters: what each one counts, in which order it falls, and how a wait is spelled."""

from enum import IntEnum, auto
from typing import NamedTuple

from gemmsmith.isa.targets import Generation


class Counter(IntEnum):
    LOAD = auto()
    STORE = auto()
    DS = auto()
    SCALAR = auto()
    EXPORT = auto()
    ASYNC = auto()
    TENSOR = auto()
    TRANSLATION = auto()
    """gfx1250's xcnt: instructions that a page fault could still repeat."""
    ALU_RESULT = auto()
    """va_vdst. Hardware watches this one and the next itself, except in expert mode."""
    MEMORY_SOURCE = auto()
    """vm_vsrc."""


class Queue(IntEnum):
    """Operations that share a counter and a rule of order."""

    LOADS = 0
    STORES = auto()
    LDS = auto()
    SCALAR = auto()
    FLAT_LOADS = auto()
    FLAT_STORES = auto()
    FLAT_LDS = auto()
    INVALIDATIONS = auto()
    WRITE_BACKS = auto()
    ASYNC_LOADS = auto()
    ASYNC_STORES = auto()
    TENSOR = auto()
    VECTOR_ADDRESSES = auto()
    SCALAR_ADDRESSES = auto()
    ALU = auto()
    ALU_DOUBLE = auto()
    ALU_TRANS = auto()
    ALU_MATRIX = auto()
    LDS_SOURCES = auto()
    BUFFER_SOURCES = auto()
    FLAT_SOURCES = auto()


CACHE_OPERATIONS = frozenset({Queue.INVALIDATIONS, Queue.WRITE_BACKS})
"""Not every generation counts these, and none lets them upset the order of the others."""
UNORDERED = CACHE_OPERATIONS.union(
    (Queue.SCALAR, Queue.FLAT_LOADS, Queue.FLAT_STORES, Queue.FLAT_LDS, Queue.SCALAR_ADDRESSES)
)
"""Only a count of zero says anything about these."""

TENSORS_IN_FLIGHT = 10
"""The most tensor operations that may be outstanding when another one issues."""

_SPLIT = {
    Counter.LOAD: (Queue.LOADS, Queue.FLAT_LOADS, Queue.INVALIDATIONS),
    Counter.STORE: (Queue.STORES, Queue.FLAT_STORES, Queue.WRITE_BACKS),
    Counter.DS: (Queue.LDS, Queue.FLAT_LDS),
    Counter.SCALAR: (Queue.SCALAR,),
    Counter.ASYNC: (Queue.ASYNC_LOADS, Queue.ASYNC_STORES),
    Counter.TENSOR: (Queue.TENSOR,),
    Counter.TRANSLATION: (Queue.VECTOR_ADDRESSES, Queue.SCALAR_ADDRESSES),
    Counter.ALU_RESULT: (Queue.ALU, Queue.ALU_DOUBLE, Queue.ALU_TRANS, Queue.ALU_MATRIX),
    Counter.MEMORY_SOURCE: (Queue.LDS_SOURCES, Queue.BUFFER_SOURCES, Queue.FLAT_SOURCES),
}
_LGKM = (Queue.LDS, Queue.FLAT_LDS, Queue.SCALAR)
_GFX9 = {Counter.LOAD: _SPLIT[Counter.LOAD], Counter.DS: _LGKM}
_GFX10 = _GFX9 | {Counter.STORE: _SPLIT[Counter.STORE]}

Field = tuple[tuple[int, int], ...]
"""Runs of bits in an immediate, as (lowest bit, width), least significant first."""


class Counters(NamedTuple):
    """One generation's counters."""

    queues: dict[Counter, tuple[Queue, ...]]
    packed: dict[Counter, Field]
    """The fields of `s_waitcnt`."""
    loads_write_in_order: bool
    """Whether a load may aim at registers that an earlier one has yet to fill."""

    def largest(self, counter: Counter) -> int:
        """The count that waits for nothing."""
        field = self.packed.get(counter) or ALU_FIELDS.get(ALU_COUNTERS.get(counter, ""))
        bits = sum(width for _, width in field) if field else 5 if counter is Counter.SCALAR else 6
        return (1 << bits) - 1


def _packed(load: Field, export: Field, ds: Field) -> dict[Counter, Field]:
    return {Counter.LOAD: load, Counter.EXPORT: export, Counter.DS: ds}


_GFX11_PACKED = _packed(((10, 6),), ((0, 3),), ((4, 6),))
COUNTERS = {
    Generation.GFX9: Counters(_GFX9, _packed(((0, 4), (14, 2)), ((4, 3),), ((8, 4),)), True),
    Generation.GFX10: Counters(_GFX10, _packed(((0, 4), (14, 2)), ((4, 3),), ((8, 6),)), True),
    Generation.GFX11: Counters(_GFX10, _GFX11_PACKED, True),
    Generation.GFX12: Counters(_SPLIT, _GFX11_PACKED, False),
    Generation.GFX125: Counters(_SPLIT, _GFX11_PACKED, False),
}

PACKED_NAMES = {Counter.LOAD: "vmcnt", Counter.EXPORT: "expcnt", Counter.DS: "lgkmcnt"}
SINGLE_WAITS = {
    Counter.LOAD: "s_wait_loadcnt",
    Counter.STORE: "s_wait_storecnt",
    Counter.DS: "s_wait_dscnt",
    Counter.SCALAR: "s_wait_kmcnt",
    Counter.ASYNC: "s_wait_asynccnt",
    Counter.TENSOR: "s_wait_tensorcnt",
    Counter.TRANSLATION: "s_wait_xcnt",
}
REGISTER_WAITS = {
    Counter.LOAD: "s_waitcnt_vmcnt",
    Counter.STORE: "s_waitcnt_vscnt",
    Counter.DS: "s_waitcnt_lgkmcnt",
}
"""Waits of gfx10 and gfx11 that add a register, usually `null`, to their count."""
PAIRED_WAITS = {Counter.LOAD: "s_wait_loadcnt_dscnt", Counter.STORE: "s_wait_storecnt_dscnt"}
"""Waits with this counter in the high byte and DS in the low one."""

ALU_WAITS = ("s_waitcnt_depctr", "s_wait_alu")
ALU_FIELDS: dict[str, Field] = {
    "sa_sdst": ((0, 1),),
    "va_vcc": ((1, 1),),
    "vm_vsrc": ((2, 3),),
    "hold_cnt": ((7, 1),),
    "va_ssrc": ((8, 1),),
    "va_sdst": ((9, 3),),
    "va_vdst": ((12, 4),),
}
ALU_COUNTERS = {Counter.ALU_RESULT: "va_vdst", Counter.MEMORY_SOURCE: "vm_vsrc"}


def field_value(immediate: int, field: Field) -> int | None:
    """The count in a field, or None where it is all ones and so waits for nothing."""
    value = bits = 0
    for low, width in field:
        value |= (immediate >> low & (1 << width) - 1) << bits
        bits += width
    return None if value == (1 << bits) - 1 else value
