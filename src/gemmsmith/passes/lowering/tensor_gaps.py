"""Keep a tensor instruction eight cycles from the scalar arithmetic that wrote its descriptor.

No manual asks for this gap, and LLVM leaves none. StinkyTofu, which finishes hipBLASLt's gfx1250
kernels, does. Assumes physical registers and final order.
"""

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph, apply_insertions, join_masks
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import GENERAL_SCALARS
from gemmsmith.isa.units import Unit, unit_of

GAP = 8

Written = tuple[int, ...]
"""The scalars written in each of the last cycles, the latest first."""


def insert_tensor_gaps(program: Program) -> None:
    mnemonics = {each.mnemonic for each in program.instructions()}
    if Unit.TENSOR not in map(unit_of, mnemonics):
        return
    graph = Graph(program)
    nops: dict[int, dict[int, list[Instruction]]] = {}

    def transfer(at: int, written: Written) -> Written:
        nops[at] = {}
        for place, instruction in enumerate(graph.blocks[at].instructions):
            found = effects(instruction, program.target)
            if found.unit is Unit.TENSOR and not graph.blocks[at].frozen:
                ages = (age for age, mask in enumerate(written) if mask & found.read_mask)
                if short := GAP - next(ages, GAP):
                    nops[at][place] = [Instruction("s_nop", (short - 1,))]
                    written = ((0,) * short + written)[:GAP]
            own = found.write_mask & GENERAL_SCALARS if found.unit is Unit.SALU else 0
            written = ((own,) * _cycles(found) + written)[:GAP]
        return written

    graph.forward((0,) * GAP, transfer, join_masks)
    for at, insertions in nops.items():
        apply_insertions(graph.blocks[at], insertions)


def _cycles(found: Effects) -> int:
    """Hints and bank switches count for nothing, since later passes may take them out."""
    name = found.traits.name
    if name == "s_nop" and isinstance(more := found.instruction.operands[0], int):
        return (more & 15) + 1
    if found.unit is Unit.MATRIX:
        return found.cycles
    return name not in ("s_delay_alu", "s_clause", "s_set_vgpr_msb")
