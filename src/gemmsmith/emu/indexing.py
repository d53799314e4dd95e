"""Registers chosen at run time: `v_movrels` and its kin, and gfx9's `s_set_gpr_idx_on`.

Both become ordinary instructions with fixed registers, so the checks see what was really touched.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from gemmsmith.emu.decode import M0, File, Instruction, Operand
from gemmsmith.emu.op import Op
from gemmsmith.emu.site import sgpr
from gemmsmith.emu.state.cohort import Action, Waves

# For each role, the field of M0 that is added to its register: (lowest bit, mask).
_WHOLE, _LOW, _HIGH = (0, 0xFFFFFFFF), (0, 0x3FF), (16, 0x3FF)
_RELATIVE = {
    "movrels": {"src0": _WHOLE},
    "movreld": {"dst": _WHOLE},
    "movrelsd": {"src0": _WHOLE, "dst": _WHOLE},
    "movrelsd_2": {"src0": _LOW, "dst": _HIGH},
}
_INDEXED_ROLES = ("src0", "src1", "src2", "dst")
_FARTHEST = 2048  # past every register file, so that a wild index is refused when compiled


def is_relative(inst: Instruction) -> bool:
    """Whether M0 chooses one of the instruction's registers."""
    return inst.name[2:8] == "movrel"


def compile_relative(op: Op, compile_move: Callable[[Instruction], Op]) -> Action:
    """A move whose registers depend on M0: it runs the plain move for M0's value."""
    inst = op.inst
    stem, _, width = inst.name[2:].rpartition("_")
    fields = _RELATIVE[stem]
    m0 = op.read_scalar(sgpr(M0))
    op.steer("a register number")
    op.is_tied = True
    moves: dict[int, Op] = {}

    def step(batch: Waves) -> None:
        index = batch.uniform(m0(batch))
        if index not in moves:
            shifts = {role: index >> low & mask for role, (low, mask) in fields.items()}
            move = replace(_shifted(inst, shifts), name=f"{inst.name[0]}_mov_{width}")
            moves[index] = compile_move(move)
        batch.cohort.execute_within(moves[index], batch)

    return step


def indexed(inst: Instruction, numbering: int) -> Instruction:
    """A vector instruction in gfx9's indexing mode. `numbering` is laid out as M0 is."""
    if not inst.name.startswith("v_"):
        return inst
    roles = [
        role
        for bit, role in enumerate(_INDEXED_ROLES)
        if numbering >> 12 + bit & 1
        and role in inst.operands
        and inst.operands[role].file in (File.VGPR, File.AGPR)
    ]
    return _shifted(inst, dict.fromkeys(roles, numbering & 0xFF))


def _shifted(inst: Instruction, shifts: Mapping[str, int]) -> Instruction:
    operands: dict[str, Operand] = dict(inst.operands)
    for role, shift in shifts.items():
        number = min(operands[role].number + shift, _FARTHEST)
        operands[role] = operands[role]._replace(number=number)
    return replace(inst, operands=operands)
