"""Fetch a long kernel's instructions ahead of the wave, from gfx12 on.

Dispatch fetches at most the first 32 KiB. Past those, each 4 KiB of code outside loops asks for
what follows it. The timing model has no instruction cache, and sees only the cost.
"""

from gemmsmith.ir.flow import Graph, apply_insertions
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.isa.units import Unit, unit_of

FETCHED_AT_DISPATCH = 255 * 128
LINE, LINES = 128, 32
PREFETCH = "s_prefetch_inst_pc_rel"

_SHORTEST = 4
_USUAL_BYTES = {Unit.VMEM: 12, Unit.TENSOR: 12, Unit.MATRIX: 8, Unit.LDS: 8, Unit.SMEM: 8}


def prefetch_code(program: Program) -> None:
    if any(each.mnemonic.startswith("s_prefetch_inst") for each in program.instructions()):
        return
    graph = Graph(program)
    left = sum(len(block.instructions) for block in graph.blocks)
    offset, due = 0, FETCHED_AT_DISPATCH - LINE * LINES
    for at, block in enumerate(graph.blocks):
        insertions = {}
        for place, instruction in enumerate(block.instructions):
            lines = min(left * _SHORTEST // LINE, LINES)  # None that may lie past the end.
            if offset >= due and lines and not (block.frozen or graph.loops[at]):
                insertions[place] = [Instruction(PREFETCH, (0, "null", lines - 1))]
                due = offset + LINE * LINES
            offset, left = offset + _bytes(instruction), left - 1
        apply_insertions(block, insertions)


def _bytes(instruction: Instruction) -> int:
    """Roughly, since a prefetch in the wrong place does no harm."""
    unit = unit_of(instruction.mnemonic)
    is_long = unit is Unit.VALU and (len(instruction.operands) > 3 or instruction.partner)
    return _USUAL_BYTES.get(unit, 8 if is_long else _SHORTEST)
