"""Move a global store down past some vector arithmetic, for a kernel in expert scheduling mode.

Right behind the instruction that made its data, a store waits for the vector ALU to empty. Later,
it waits only for what is long done. Waits and hazards must be derived afresh afterwards.
"""

from gemmsmith.ir.effects import effects
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.waits import alu_counts
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.traffic import Kind, Traffic, access_kinds

DISTANCE = 10
"""In vector instructions."""


def sink_stores(program: Program) -> None:
    for block in program.blocks if Traffic(program).expert else ():
        for place in reversed(range(0 if block.frozen else len(block.instructions))):
            if access_kinds(effects(block.instructions[place], program.target)) == Kind.WRITE:
                _sink(block.instructions, place, program.target)


def _sink(code: list[Instruction], place: int, target: Target) -> None:
    store, passed, last = effects(code[place], target), 0, place
    for at in range(place + 1, len(code)):
        found = effects(code[at], target)
        is_inert = found.unit in (Unit.SALU, Unit.VALU) or alu_counts(code[at])
        is_fixed = Tag.ORDERED in found.tags or code[at].anchored
        if passed == DISTANCE or not is_inert or is_fixed or found.write_mask & store.read_mask:
            break
        if found.unit is Unit.VALU:
            passed, last = passed + 1, at
    code.insert(last, code.pop(place))
