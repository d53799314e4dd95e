"""Place the fewest `s_set_vgpr_msb` that reach every register, in place of any that are there.

A switch stands before the first instruction that needs it, and its setting is chosen to serve the
longest run that follows, through branches and round loops. In straight code that is optimal.
Assumes physical registers and final order.
"""

from collections.abc import Iterator

from gemmsmith.ir.banks import (
    ANY,
    AT_ENTRY,
    DST,
    SRC0,
    SRC1,
    SRC2,
    SWITCH,
    Banks,
    banks_after,
    require_banks,
)
from gemmsmith.ir.effects import effects
from gemmsmith.ir.flow import add_landings, apply_insertions
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import VECTORS
from gemmsmith.ir.waits import MODE_REGISTER, register_write
from gemmsmith.isa.targets import Feature
from gemmsmith.isa.units import Unit

BLOCKS_AHEAD = 16


def switch_banks(program: Program) -> None:
    if Feature.REGISTER_BANKS in program.target.features:
        _Switches(program).run()


def _sets_banks(instruction: Instruction) -> bool:
    return instruction.mnemonic == SWITCH or instruction.mnemonic.startswith("s_setreg")


class _Switches:
    def __init__(self, program: Program) -> None:
        self.target = program.target
        for block in program.blocks:
            if not block.frozen:
                block.instructions = [
                    each for each in block.instructions if each.mnemonic != SWITCH or each.anchored
                ]
        self.graph = add_landings(program)
        self.needs = [list(self._needs_of(at)) for at in range(len(program.blocks))]
        self.found: dict[int, dict[int, tuple[Banks, Banks]]] = {}
        self.unprepared: set[int] = set()
        """Loops that begin with a switch of their own, so one before them would be wasted."""

    def _needs_of(self, at: int) -> Iterator[tuple[int, Banks | None]]:
        """Places and what they ask for. None stands for an instruction that changes the setting."""
        block = self.graph.blocks[at]
        for place, instruction in enumerate(block.instructions):
            found = effects(instruction, self.target)
            if (found.read_mask | found.write_mask) & VECTORS:
                if not block.frozen:
                    yield place, require_banks(instruction, self.target)
            elif _sets_banks(instruction):
                yield place, None
        if block.handover:
            yield self._end(at), Banks(*block.handover.banks)

    def _end(self, at: int) -> int:
        instructions = self.graph.blocks[at].instructions
        branches = instructions and effects(instructions[-1], self.target).unit is Unit.BRANCH
        return len(instructions) - bool(branches)

    def run(self) -> None:
        self.graph.forward(AT_ENTRY, self._transfer, self._join)
        for at, loop in enumerate(self.graph.loops):
            if loop and self.needs[at] and self.needs[at][0][0] in self.found.get(at, ()):
                self.unprepared.add(at)
        if self.unprepared:
            self.graph.forward(AT_ENTRY, self._transfer, self._join)
        for at, found in self.found.items():
            insertions = {place: self._switch(at, place, *found[place]) for place in found}
            apply_insertions(self.graph.blocks[at], insertions)

    def _join(self, _: int, states: list[Banks], former: Banks | None) -> Banks:
        shared = states[0] if former is None else former
        for state in states:
            shared = shared.shared_with(state)
        return shared

    def _transfer(self, at: int, state: Banks) -> Banks:
        block = self.graph.blocks[at]
        found = self.found[at] = {}
        for index, (place, need) in enumerate(self.needs[at]):
            if need is None:
                state = self._after(block.instructions[place], state)
            elif (~state.known | state.value ^ need.value) & need.known:
                new = self._wish(at, index).plus(state).plus(AT_ENTRY)
                found[place] = (state, new)
                state = new
        if block.frozen or block.handover or not self.graph.loops_entered(at):
            return state
        first = self.graph.successors[at][0]
        if first not in self.unprepared and not state.covers(wish := self._wish(first, 0)):
            new = wish.plus(state).plus(AT_ENTRY)
            found[self._end(at)] = (state, new)
            return new
        return state

    def _after(self, instruction: Instruction, state: Banks) -> Banks:
        state = banks_after(instruction, state)
        if instruction.mnemonic != SWITCH and register_write(instruction).register == MODE_REGISTER:
            # LLVM takes any write to MODE to overwrite the banks with bits of its own value.
            return state.shared_with(AT_ENTRY)
        return state

    def _wish(self, at: int, index: int) -> Banks:
        """The setting that serves the longest run from here."""
        wish = ANY
        for _ in range(BLOCKS_AHEAD):
            needs = self.needs[at]
            for position in range(index, len(needs)):
                need = needs[position][1]
                if need is None or not wish.agrees(need):
                    return wish
                if need.known & ~wish.known:
                    wish = wish.plus(need)
                    if wish.known == AT_ENTRY.known:
                        return wish
            if not self.graph.successors[at]:
                break
            at, index = min(self.graph.successors[at]), 0  # Round a loop, else straight on.
        return wish

    def _switch(self, at: int, place: int, old: Banks, new: Banks) -> list[Instruction]:
        fields = {"dst": DST, "src0": SRC0, "src1": SRC1, "src2": SRC2}
        banks = ", ".join(f"{name} {new.value >> shift & 3}" for name, shift in fields.items())
        # The high byte records the setting before, as LLVM's does.
        switch = Instruction(SWITCH, (old.value << 8 | new.value,), comment=f"banks: {banks}")
        if self._follows_setreg(at, place):
            return [Instruction("s_nop", (0,)), switch]  # The two must not issue together.
        return [switch]

    def _follows_setreg(self, at: int, place: int) -> bool:
        before = self.graph.blocks[at].instructions[:place][-1:]
        while not before and at:
            at -= 1
            before = self.graph.blocks[at].instructions[-1:]
        return any(each.mnemonic.startswith("s_setreg") for each in before)
