"""Each target's wait counters: what they count, in what order it completes, and how to wait.

An instruction joins a queue. In an ordered queue, it has completed once a wait leaves no more on
the counter than were issued after it *in that queue*: other queues on the same counter may have
overtaken it. In an unordered queue only a wait for zero tells. A full counter stalls the next
issue, which also proves that the oldest entry has completed.

The source is LLVM's `SIInsertWaitcnts`. On gfx1250, `isXcntDrain` says what drains `xcnt`, and
`AMDGPULowerVGPREncoding` that a bank switch does too, which only the checker counts on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gemmsmith.emu.decode import Instruction

Field = tuple[tuple[int, int], ...]
"""The (lowest bit, width) of each part of a count in an instruction's immediate."""

SETTLE_REPLAYS = (
    "s_branch", "s_cbranch_scc", "s_cbranch_vcc", "s_cbranch_exec", "s_call", "s_setpc", "s_swappc",
    "s_add_pc", "s_barrier_signal", "s_barrier_wait", "s_getreg", "s_setreg", "s_set_vgpr_msb",
    "s_sendmsg",
)  # fmt: skip
"""How the names start of what gfx1250 does not let pass a pending translation."""


class Queue(NamedTuple):
    """Instructions that complete in a known order, or in none."""

    name: str
    counter: str
    capacity: int
    ordered: bool = True
    no_wait: int = 64  # a count from which a wait says nothing of this counter
    overwrites_in_order: bool = False  # a later load may take the same register with no wait


@dataclass(frozen=True)
class Counters:
    """One family's rules. `queues` is keyed by `Op.queue`."""

    queues: Mapping[str, Queue]
    waits: Mapping[str, Mapping[str, Field]]  # by instruction, then by counter
    spelling: str  # of a wait for a counter and a count
    flat_in_order: bool = True  # a flat access holds its place in both its queues
    spellings: Mapping[str, str] = field(default_factory=dict)  # exceptions, by counter

    def spell(self, counter: str, count: int | str) -> str:
        """The instruction that waits for a counter."""
        return self.spellings.get(counter, self.spelling).format(counter, count)

    def counts(self, inst: Instruction) -> dict[str, int]:
        """What a wait instruction lets stay on each counter."""
        immediate = inst.modifier("simm16")
        counts = {}
        for counter, parts in self.waits[inst.name].items():
            count = shift = 0
            for lowest, width in parts:
                count |= (immediate >> lowest & (1 << width) - 1) << shift
                shift += width
            counts[counter] = count
        return counts


def _legacy_queues(store: Queue | None, lgkm_capacity: int) -> dict[str, Queue]:
    load = Queue("vector", "vmcnt", 63, overwrites_in_order=True)
    return {
        "load": load,
        "store": store or load,
        "lds": Queue("lds", "lgkmcnt", lgkm_capacity, overwrites_in_order=True),
        "scalar": Queue("scalar", "lgkmcnt", lgkm_capacity, ordered=False),
    }


_LOW_6: Field = ((0, 6),)
_HIGH_6: Field = ((8, 6),)
_SPLIT_VMCNT: Field = ((0, 4), (14, 2))
_VSCNT = Queue("store", "vscnt", 63)
_SINGLE_WAITS = {f"s_waitcnt_{name}": {name: _LOW_6} for name in ("vmcnt", "vscnt", "lgkmcnt")}
_VSCNT_SPELLING = {"vscnt": "s_waitcnt_vscnt null, {1}"}

_GFX9 = Counters(
    _legacy_queues(None, 15),
    {"s_waitcnt": {"vmcnt": _SPLIT_VMCNT, "lgkmcnt": ((8, 4),)}},
    "s_waitcnt {}({})",
    flat_in_order=False,
)
_GFX10 = Counters(
    _legacy_queues(_VSCNT, 63),
    {"s_waitcnt": {"vmcnt": _SPLIT_VMCNT, "lgkmcnt": _HIGH_6}, **_SINGLE_WAITS},
    "s_waitcnt {}({})",
    spellings=_VSCNT_SPELLING,
)
_GFX11 = Counters(
    _legacy_queues(_VSCNT, 63),
    {"s_waitcnt": {"vmcnt": ((10, 6),), "lgkmcnt": ((4, 6),)}, **_SINGLE_WAITS},
    "s_waitcnt {}({})",
    spellings=_VSCNT_SPELLING,
)

_GFX12_QUEUES = {
    "load": Queue("load", "loadcnt", 63),
    "store": Queue("store", "storecnt", 63),
    "lds": Queue("lds", "dscnt", 63, overwrites_in_order=True),
    "scalar": Queue("scalar", "kmcnt", 31, ordered=False),
    "async load": Queue("async load", "asynccnt", 63),
    "async store": Queue("async store", "asynccnt", 63),
    "tensor": Queue("tensor", "tensorcnt", 63),
    # gfx1250 may replay an access until its address is translated, and reads its sources again.
    "vector replay": Queue("vector replay", "xcnt", 63),
    "scalar replay": Queue("scalar replay", "xcnt", 63, ordered=False),
    # In expert scheduling mode the hardware no longer interlocks the ALUs with the memory units.
    "result": Queue("result", "va_vdst", 15, no_wait=15),
    **{
        f"{unit} source": Queue(f"{unit} source", "vm_vsrc", 11, no_wait=7)
        for unit in ("ds", "flat", "buffer")
    },
}
_GFX12_COUNTERS = ("loadcnt", "storecnt", "dscnt", "kmcnt", "asynccnt", "tensorcnt", "xcnt")
_GFX12 = Counters(
    _GFX12_QUEUES,
    {
        **{f"s_wait_{name}": {name: _LOW_6} for name in _GFX12_COUNTERS},
        "s_wait_loadcnt_dscnt": {"loadcnt": _HIGH_6, "dscnt": _LOW_6},
        "s_wait_storecnt_dscnt": {"storecnt": _HIGH_6, "dscnt": _LOW_6},
        "s_wait_alu": {"va_vdst": ((12, 4),), "vm_vsrc": ((2, 3),)},
    },
    "s_wait_{} {}",
    spellings=dict.fromkeys(("va_vdst", "vm_vsrc"), "s_wait_alu depctr_{}({})"),
)

COUNTERS = {9: _GFX9, 10: _GFX10, 11: _GFX11, 12: _GFX12}
"""By generation."""
