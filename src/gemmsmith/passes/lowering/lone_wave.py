"""A workgroup of one wave needs the waits that its split barriers asked for, and no barriers.

Assumes that those waits are in place. A barrier also waits for addresses to be translated, so waits
must be derived again afterwards.
"""

from gemmsmith.ir.program import Instruction, Program

_WORKGROUP = (-1,)


def drop_lone_barriers(program: Program) -> bool:
    """Whether there were any."""
    if program.metadata.get(".max_flat_workgroup_size") != program.target.wave_size:
        return False
    if not any(map(_is_barrier, program.instructions())):
        return False
    for block in program.blocks:
        block.instructions = [each for each in block.instructions if not _is_barrier(each)]
    return True


def _is_barrier(instruction: Instruction) -> bool:
    is_half = instruction.mnemonic in ("s_barrier_signal", "s_barrier_wait")
    return is_half and instruction.operands == _WORKGROUP
