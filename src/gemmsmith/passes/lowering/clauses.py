"""Mark runs of loads as clauses, which gfx10 and later issue without another wave between them.

Assumes that nothing is added inside a run afterwards.
"""

from itertools import groupby

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit

CLAUSE = "s_clause"
LONGEST_CLAUSE = 32


def _kind(found: Effects) -> str:
    """Loads of one kind may share a clause."""
    if Tag.LOAD not in found.tags or found.unit not in (Unit.VMEM, Unit.SMEM):
        return ""
    return "" if Tag.COPY in found.tags else found.traits.name.partition("_")[0]


def place_clauses(program: Program) -> None:
    """Replace the clauses that are there."""
    for block in program.blocks:
        if block.frozen:
            continue
        code = [each for each in block.instructions if each.mnemonic != CLAUSE]
        block.instructions = []
        for kind, group in groupby(code, lambda each: _kind(effects(each, program.target))):
            run = list(group)
            for start in range(0, len(run), LONGEST_CLAUSE):
                members = run[start : start + LONGEST_CLAUSE]
                if kind and len(members) > 1:
                    block.instructions.append(Instruction(CLAUSE, (len(members) - 1,)))
                block.instructions += members
