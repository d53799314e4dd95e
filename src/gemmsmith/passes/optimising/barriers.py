"""Remove a barrier that another follows before any wave touches memory.

The later one stays, since it also hands over whatever the waits between the two were for.
"""

from gemmsmith.ir.effects import effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.passes.analysis.traffic import access_kinds
from gemmsmith.passes.analysis.uniformity import barriers_are_uniform


def merge_barriers(program: Program) -> None:
    idle = {
        each
        for block in program.blocks
        if not block.frozen
        for each in idle_barriers(block.instructions, program.target)
    }
    # Waves that pass different barriers count them, to run out of step on purpose.
    if idle and barriers_are_uniform(Graph(program)):
        for block in program.blocks:
            block.instructions = [each for each in block.instructions if each not in idle]


def is_of_another_barrier(instruction: Instruction) -> bool:
    """A cluster's barrier or a named one has other members than the workgroup's."""
    is_part = instruction.mnemonic in ("s_barrier_signal", "s_barrier_wait")
    return is_part and instruction.operands[0] not in (-1, 0xFFFF, 0xFFFF_FFFF)


def idle_barriers(code: list[Instruction], target: Target) -> list[Instruction]:
    idle: list[Instruction] = []
    passed: list[Instruction] = []
    """The last barrier, in its one or two parts, if no access has followed it."""
    signal: list[Instruction] = []
    for instruction in code:
        found = effects(instruction, target)
        if is_of_another_barrier(instruction):
            passed, signal = [], []
        elif instruction.mnemonic == "s_barrier_signal":
            signal = [instruction]
        elif instruction.mnemonic in ("s_barrier", "s_barrier_wait"):
            is_whole = bool(signal) or instruction.mnemonic == "s_barrier"
            idle += passed * is_whole
            passed, signal = [*signal, instruction] * is_whole, []
        elif access_kinds(found) or Tag.ORDERED in found.tags:
            passed = []
    return idle
