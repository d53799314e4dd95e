"""Keep instructions as far apart as `isa.hazards` asks, with the fewest no-ops.

Assumes physical registers and final order. Only adding instructions is safe afterwards.
"""

from collections.abc import Iterable
from functools import cache

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import add_landings, apply_insertions, parting_place
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import SCALARS
from gemmsmith.isa.hazards import (
    Hazard,
    Part,
    counts_vector_slots,
    hazards_of,
    is_one_of,
    states_after,
)
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Traits
from gemmsmith.passes.lowering.hazard_parts import PARTS, factor_sizes

LONGEST_NOP = 8
"""Wait states that one `s_nop` gives on every target."""
LONGEST_HAZARD = 24
"""More instructions than any hazard spans."""

History = dict[Effects, int]
"""The recent instructions that can still cause a hazard, and the states since each."""


class _Rules:
    """A target's hazards, sorted by mnemonic as mnemonics turn up."""

    def __init__(self, hazards: tuple[Hazard, ...]) -> None:
        self.hazards = hazards
        self.reach = cache(self._reach)
        self.between = cache(self._between)

    def _reach(self, first: Traits) -> tuple[int, int, bool]:
        """The states for which it matters, if it writes no scalar and if it does, and whether it
        matters to instructions that share no register with it."""
        rows = [row for row in self.hazards if is_one_of(first, row.first)]
        plain = (row for row in rows if row.earlier is not Part.SCALAR_WRITES)
        return (
            max((states_after(row, first) for row in plain), default=0),
            max((states_after(row, first) for row in rows), default=0),
            any(row.earlier is Part.ANY for row in rows),
        )

    def _between(self, first: Traits, second: Traits) -> list[tuple[int, Hazard]]:
        rows = [
            (states_after(row, first), row)
            for row in self.hazards
            if is_one_of(first, row.first)
            and is_one_of(second, row.second)
            and (row.pair is None or row.pair(first, second))
        ]
        return sorted(rows, key=lambda row: -row[0])


_rules_for = cache(_Rules)


class HazardState:
    """The instructions that are recent enough to matter, as a walk through code goes on."""

    def __init__(self, target: Target, history: History) -> None:
        self.target = target
        self.rules = _rules_for(hazards_of(target))
        self.vector_slots = counts_vector_slots(target)
        self.now = 0
        self.recent: list[tuple[int, int, int, int, Effects]] = []
        """For each: when it ends, when it issued, what it writes and reads, and its effects."""
        for found, since in history.items():
            self._note(found, -since)

    def history(self) -> History:
        return {found: self.now - time for end, time, _, _, found in self.recent if end > self.now}

    def _note(self, found: Effects, time: int) -> None:
        plain, scalar, blind = self.rules.reach(found.traits)
        written = found.write_mask
        if reach := scalar if written & SCALARS else plain:
            if len(self.recent) > 8:
                now = self.now
                self.recent = [entry for entry in self.recent if entry[0] > now]
            self.recent.append(
                (time + reach, time, -1 if blind else written, found.read_mask, found)
            )

    def shortfall(self, second: Effects) -> int:
        """The states that must pass before the instruction."""
        written, now = second.write_mask, self.now
        touched = second.read_mask | written
        short = 0
        for end, time, writes, reads, first in self.recent:
            if end > now and (writes & touched or reads & written):
                for states, row in self.rules.between(first.traits, second.traits):
                    if states - (now - time) <= short:
                        break
                    if self._applies(row, first, time, second):
                        short = states - (now - time)
        return short

    def _applies(self, row: Hazard, first: Effects, time: int, second: Effects) -> bool:
        earlier = PARTS[row.earlier](first)
        if not earlier or not earlier & (later := PARTS[row.later](second)):
            return False
        if row.resized:
            return factor_sizes(first) != factor_sizes(second)
        if row.across:
            between = (found for _, issued, _, _, found in self.recent if issued > time)
            return any(row.across in found.tags for found in between)
        return row.chained is None or row.chained == (earlier == later)

    def states_in(self, found: Effects) -> int:
        if self.vector_slots:
            return found.is_alu
        if found.traits.name == "s_nop" and isinstance(extra := found.instruction.operands[0], int):
            return (extra & 15) + 1
        return 1

    def advance(self, found: Effects) -> None:
        self.now += self.states_in(found)
        self._note(found, self.now)

    def run(self, instructions: Iterable[Instruction]) -> "HazardState":
        for instruction in instructions:
            self.advance(effects(instruction, self.target))
        return self

    def filler(self, states: int) -> list[Instruction]:
        if self.vector_slots:
            return [Instruction("v_nop") for _ in range(states)]
        runs = range(states, 0, -LONGEST_NOP)
        return [Instruction("s_nop", (min(left, LONGEST_NOP) - 1,)) for left in runs]


def insert_nops(program: Program) -> None:
    """Add the no-ops that are missing."""
    target = program.target
    if not hazards_of(target):
        return
    graph = add_landings(program)
    found: dict[int, dict[int, int]] = {}

    def transfer(at: int, history: History) -> History:
        block = graph.blocks[at]
        tracked = HazardState(target, history)
        if block.frozen:
            return tracked.run(block.instructions).history()
        gaps = found[at] = {}
        for place, instruction in enumerate(block.instructions):
            current = effects(instruction, target)
            if short := tracked.shortfall(current):
                gaps[place] = short
                tracked.now += short
            tracked.advance(current)
        if short := parting_shortfall(at, tracked):
            gaps[parting_place(block)] = short
            tracked.now += short
        return tracked.history()

    def parting_shortfall(at: int, tracked: HazardState) -> int:
        """What code outside the region was given before, and what entering a loop needs."""
        short = 0
        history = tracked.history()
        if handover := graph.blocks[at].handover:
            before = HazardState(target, {}).run(handover.tail).history()
            for end, time, _, _, first in tracked.recent:
                short = max(
                    short, min(before.get(first, end - time), end - time) + time - tracked.now
                )
        for successor in graph.successors[at] if graph.loops_entered(at) else ():
            ahead = HazardState(target, history)
            for instruction in graph.blocks[successor].instructions[:LONGEST_HAZARD]:
                current = effects(instruction, target)
                short = max(short, ahead.shortfall(current))
                ahead.now += ahead.states_in(current)
        return short

    def join(_: int, histories: list[History], former: History | None) -> History:
        nearest = dict(former or {})
        for history in histories:
            for first, since in history.items():
                nearest[first] = min(since, nearest.get(first, since))
        return nearest

    graph.forward(History(), transfer, join)
    filler = HazardState(target, {}).filler
    for at, gaps in found.items():
        apply_insertions(graph.blocks[at], {place: filler(gaps[place]) for place in gaps})
