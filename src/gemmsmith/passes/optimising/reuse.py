"""Tell gfx1250's matrix unit to keep A or B where the next matrix instruction has the same.

That spares reading the registers again, which costs power but no cycle of the timing model.
Assumes the final order of matrix instructions.
"""

from gemmsmith.ir.effects import effects
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import Reg
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit

_HINTS = {1: "matrix_a_reuse", 2: "matrix_b_reuse"}
"""By the operand's place."""
_FOLLOW_THE_HINTS = ("neg_lo", "neg_hi", "clamp")


def mark_reuse(program: Program) -> None:
    for block in program.blocks:
        code = [] if block.frozen else block.instructions
        last, written = None, 0
        for place, instruction in enumerate(tuple(code)):
            found = effects(instruction, program.target)
            if found.unit is Unit.MATRIX and Tag.XDL in found.tags:
                if last is not None:
                    code[last] = _hinted(code[last], instruction, written)
                last, written = place, 0
            elif found.unit is Unit.MATRIX or Tag.ORDERED in found.tags:
                last = None
            written |= found.write_mask


def _hinted(first: Instruction, second: Instruction, written: int) -> Instruction:
    own, theirs = (
        [each for each in x.modifiers if each not in _HINTS.values()] for x in (first, second)
    )
    # StinkyTofu leaves these two kinds without hints.
    is_barred = first.mnemonic.endswith("_f4") or (
        "f8f6f4" in first.mnemonic and "scale" not in first.mnemonic
    )
    if is_barred or (first.mnemonic, own) != (second.mnemonic, theirs):
        return first
    hints = [
        hint
        for place, hint in _HINTS.items()
        if type(kept := first.operands[place]) is Reg
        and type(other := second.operands[place]) is Reg
        and kept.bare == other.bare
        and not kept.mask & written
    ]
    at = sum(not each.startswith(_FOLLOW_THE_HINTS) for each in own)
    modifiers = (*own[:at], *hints, *own[at:])
    return first if {*modifiers} == {*first.modifiers} else first.changed(modifiers=modifiers)
