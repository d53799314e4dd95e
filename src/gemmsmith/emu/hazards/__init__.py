"""Hazards: pairs of instructions that the hardware does not keep far enough apart by itself.

They depend only on the path of instructions that a wave takes, so the checker is an automaton. It
works out each transition once, and a loop then costs one dictionary look-up an instruction.

A `windows.Rule` is a pair of instructions, told apart by their `traits`. `cdna`, `mfma` and `rdna`
list those. `sequences` has what takes more than two, `in_flight` what depends on unfinished memory
accesses, and `faults` what takes only one.

The rules follow AMD's ISA manuals and LLVM's `GCNHazardRecognizer` and `AMDGPUWaitSGPRHazards`, and
stepping A0's follow comgr's HotSwap, which rewrites B0 code for it. They share nothing with the
pass that inserts no-ops. LLVM separates these pairs too, but they are no finding:

- On gfx942 and gfx950, a VALU write of an SGPR and its use as a carry or mask. The manuals ask for
  no wait before a carry, and AITER's selects wait less than LLVM's.
- M0 and a buffer load to LDS. The manuals do not list it, and AITER does not wait.
- A VALU write and a DPP instruction's other sources, or a load and DPP. The manuals name only VALU
  writes, and AITER does not wait for other sources.
- Packed arithmetic and the next use of its result, which newer LLVM no longer separates.
- `v_cmpx` and `v_permlane*` with a `v_nop` between them from gfx11 on, and a transcendental and its
  use with an `s_nop` between them on gfx1250. The manuals allow both.
- On gfx11, the halves of a dual-issue pair whose sources are both odd or both even. The manuals
  allow it, LLVM 22 forms such pairs, and only later LLVM avoids them. `opt` forms none.
"""

from functools import cache
from typing import Any

from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.hazards import cdna, mfma, rdna
from gemmsmith.emu.hazards.in_flight import ReplayedClause, SystemStores, TensorTransfers
from gemmsmith.emu.hazards.sequences import (
    BranchBetweenMemories,
    MemoryReadAcross,
    PartialForwarding,
    ScalarRewrites,
)
from gemmsmith.emu.hazards.traits import Facts, Traits
from gemmsmith.emu.hazards.windows import Found, Rule, Watcher, Windows
from gemmsmith.emu.machine import machine_for

_MOST_REMEMBERED = 50_000

_GFX90A = cdna.common_rules(store_gap=1, offset_store_gap=0)
_GFX942 = [*cdna.common_rules(store_gap=2, offset_store_gap=1), *cdna.FORWARDING_RULES]
_GFX11 = [rdna.PERMLANE_RULE, rdna.WMMA_RULE]

# Both tables go by `Machine.hazards`.
_RULES: dict[str, list[Rule]] = {
    "gfx908": [*_GFX90A, *mfma.GFX908_RULES],
    "gfx90a": [*_GFX90A, *mfma.matrix_rules(mfma.GFX90A)],
    "gfx942": [*_GFX942, *mfma.matrix_rules(mfma.GFX942)],
    "gfx950": [*_GFX942, *cdna.PERMLANE_RULES, *mfma.matrix_rules(mfma.GFX950)],
    "gfx101": [*rdna.GFX10_RULES, *rdna.GFX101_RULES],
    "gfx103": rdna.GFX10_RULES,
    "gfx110": [*_GFX11, rdna.TRANSCENDENTAL_USE_RULE],
    "gfx115": _GFX11,
    "gfx120": _GFX11,
    "gfx125": [rdna.PERMLANE_RULE, *rdna.GFX1250_RULES, *rdna.wmma_rules(rdna.B0)],
    "gfx125-a0": [rdna.PERMLANE_RULE, *rdna.GFX1250_RULES, *rdna.wmma_rules(rdna.A0)],
}
_GFX11_IN_WAVE64: list[Watcher[Any]] = [ScalarRewrites(masks_only=True), PartialForwarding()]
_SEQUENCES: dict[tuple[str, int], list[Watcher[Any]]] = {
    ("gfx908", 64): [MemoryReadAcross(("v_accvgpr_",), "an accumulator's copy")],
    ("gfx90a", 64): [MemoryReadAcross(("v_mfma_f64",), "an f64 matrix instruction")],
    **{("gfx101", wave_size): [BranchBetweenMemories()] for wave_size in (32, 64)},
    ("gfx110", 64): _GFX11_IN_WAVE64,
    ("gfx115", 64): _GFX11_IN_WAVE64,
    **{("gfx120", size): [ScalarRewrites(masks_only=False), SystemStores()] for size in (32, 64)},
    **{(row, 32): [TensorTransfers()] for row in ("gfx125", "gfx125-a0")},
}
_REPLAYS_CLAUSES = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx101")

Hazards = tuple[tuple[Instruction, str], ...]
"""For each hazard, the earlier instruction, and the rule with its mend."""


class History:
    """What the recent instructions of a wave still put at risk. It hashes by identity."""

    __slots__ = ("parts",)

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self.parts = parts


class Tracker:
    """One target's hazard rules."""

    def __init__(self, watchers: list[Watcher[Any]], wave_size: int) -> None:
        self._watchers, self._wave_size = watchers, wave_size
        self._traits: dict[Instruction, Traits] = {}
        self._histories: dict[tuple[Any, ...], History] = {}
        self._steps: dict[tuple[History, Instruction], tuple[History, Hazards]] = {}
        self.start = self._history(tuple(watcher.start for watcher in watchers))

    def step(
        self, history: History, inst: Instruction, facts: Facts | None = None
    ) -> tuple[History, Hazards]:
        """The history after `inst`, and the hazards that it runs into."""
        return self._steps.get((history, inst)) or self._first_step(history, inst, facts)

    def merge(self, a: History, b: History) -> History:
        """The history of waves that came by two paths."""
        if a is b:
            return a
        triples = zip(self._watchers, a.parts, b.parts, strict=True)
        return self._history(tuple(watcher.merge(x, y) for watcher, x, y in triples))

    def _first_step(
        self, history: History, inst: Instruction, facts: Facts | None
    ) -> tuple[History, Hazards]:
        if len(self._steps) >= _MOST_REMEMBERED:
            self._traits, self._histories, self._steps = {}, {}, {}
        if inst not in self._traits:
            self._traits[inst] = Traits(inst, self._wave_size, facts)
        found: Found = []
        pairs = zip(self._watchers, history.parts, strict=True)
        parts = tuple(watcher.step(part, self._traits[inst], found) for watcher, part in pairs)
        step = self._steps[history, inst] = (self._history(parts), tuple(found))
        return step

    def _history(self, parts: tuple[Any, ...]) -> History:
        return self._histories.setdefault(parts, History(parts))


@cache
def hazard_rules(arch: str, wave_size: int, *, replays: bool = False) -> Tracker:
    """The shared tracker of a target. `replays` is for code built with `xnack+`."""
    return Tracker(watchers_for(arch, wave_size, replays=replays), wave_size)


def watchers_for(arch: str, wave_size: int, *, replays: bool) -> list[Watcher[Any]]:
    """All that follows a target's hazards."""
    row = machine_for(arch).hazards
    watchers: list[Watcher[Any]] = [Windows(_RULES[row]), *_SEQUENCES.get((row, wave_size), ())]
    if replays and row in _REPLAYS_CLAUSES:
        watchers.append(ReplayedClause(("smem", "vmem") if row.startswith("gfx9") else ("smem",)))
    return watchers
