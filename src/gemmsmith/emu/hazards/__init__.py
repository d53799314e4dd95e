"""Hazards: pairs of instructions that the hardware does not keep far enough apart by itself.

They depend only on the path of instructions that a wave takes, so the checker is an automaton. It
works out each transition once, and a loop then costs one dictionary look-up an instruction.

A `windows.Rule` is a pair of instructions, told apart by their `traits`. `cdna`, `mfma` and `rdna`
list those, and `sequences` has what takes more than two. docs/hazards.md gives them in words.
"""

from functools import cache
from typing import Any

from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.hazards import cdna, mfma, rdna
from gemmsmith.emu.hazards.sequences import BranchBetweenMemories, PartialForwarding, ScalarRewrites
from gemmsmith.emu.hazards.traits import Traits
from gemmsmith.emu.hazards.windows import Found, Rule, Watcher, Windows
from gemmsmith.emu.machine import machine_for

_MOST_REMEMBERED = 50_000

_GFX90A = cdna.common_rules(store_gap=1)
_GFX942 = [*cdna.common_rules(store_gap=2), *cdna.FORWARDING_RULES]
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
    "gfx125": [rdna.PERMLANE_RULE, *rdna.GFX1250_RULES],
}
_GFX11_IN_WAVE64: list[Watcher[Any]] = [ScalarRewrites(masks_only=True), PartialForwarding()]
_SEQUENCES: dict[tuple[str, int], list[Watcher[Any]]] = {
    **{("gfx101", wave_size): [BranchBetweenMemories()] for wave_size in (32, 64)},
    ("gfx110", 64): _GFX11_IN_WAVE64,
    ("gfx115", 64): _GFX11_IN_WAVE64,
    **{("gfx120", wave_size): [ScalarRewrites(masks_only=False)] for wave_size in (32, 64)},
}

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

    def step(self, history: History, inst: Instruction) -> tuple[History, Hazards]:
        """The history after `inst`, and the hazards that it runs into."""
        return self._steps.get((history, inst)) or self._first_step(history, inst)

    def merge(self, a: History, b: History) -> History:
        """The history of waves that came by two paths."""
        if a is b:
            return a
        triples = zip(self._watchers, a.parts, b.parts, strict=True)
        return self._history(tuple(watcher.merge(x, y) for watcher, x, y in triples))

    def _first_step(self, history: History, inst: Instruction) -> tuple[History, Hazards]:
        if len(self._steps) >= _MOST_REMEMBERED:
            self._traits, self._histories, self._steps = {}, {}, {}
        if inst not in self._traits:
            self._traits[inst] = Traits(inst, self._wave_size)
        found: Found = []
        pairs = zip(self._watchers, history.parts, strict=True)
        parts = tuple(watcher.step(part, self._traits[inst], found) for watcher, part in pairs)
        step = self._steps[history, inst] = (self._history(parts), tuple(found))
        return step

    def _history(self, parts: tuple[Any, ...]) -> History:
        return self._histories.setdefault(parts, History(parts))


@cache
def hazard_rules(arch: str, wave_size: int) -> Tracker:
    """The shared tracker of a target."""
    row = machine_for(arch).hazards
    return Tracker([Windows(_RULES[row]), *_SEQUENCES.get((row, wave_size), ())], wave_size)
