"""Drop a scalar comparison that only repeats the one whose result is still in SCC."""

from gemmsmith.ir.effects import effects
from gemmsmith.ir.program import Block, Instruction
from gemmsmith.ir.registers import SCC, Reg
from gemmsmith.isa.targets import Target


def drop_repeated_compares(block: Block, target: Target) -> None:
    """Works on virtual or physical registers."""
    kept: list[Instruction] = []
    standing: Instruction | None = None
    for instruction in block.instructions:
        if instruction.mnemonic.startswith("s_cmp_"):
            if standing and _same(standing, instruction):
                continue
            standing = instruction
        elif standing:
            compared = [SCC, *(each for each in standing.operands if type(each) is Reg)]
            written = effects(instruction, target).writes
            if any(_overlap(one, other) for one in written for other in compared):
                standing = None
        kept.append(instruction)
    block.instructions = kept


def _same(one: Instruction, other: Instruction) -> bool:
    return (one.mnemonic, one.operands) == (other.mnemonic, other.operands)


def _overlap(one: Reg, other: Reg) -> bool:
    together = one.file is other.file and one.virtual is other.virtual
    return together and one.start < other.start + other.size and other.start < one.start + one.size
