"""What the hazard rules need to know of an instruction.

Sets of registers are integers with one bit a register, as in `emu.batch`.
"""

import re
from typing import Any

from gemmsmith.emu.batch import ACCUMULATORS, FIRST_VECTOR_BIT, scalar_bits, vector_bits
from gemmsmith.emu.decode import EXEC, M0, MATRIX_NAMES, NULL, VCC, File, Instruction, Operand

SCALARS = scalar_bits(0, 128)
VECTORS = ~scalar_bits(0, FIRST_VECTOR_BIT)
ACCUMULATOR_FILE = vector_bits(ACCUMULATORS, 256)
EXEC_PAIR, VCC_PAIR, M0_BIT = scalar_bits(EXEC, 2), scalar_bits(VCC, 2), scalar_bits(M0)

Facts = dict[object, Any]
"""What is worked out once for all instructions with the same bytes."""

_UNITS = {
    **dict.fromkeys(("sop1", "sop2", "sopc", "sopk", "sopp"), "salu"),
    **dict.fromkeys(("vop1", "vop2", "vopc", "vop3", "vop3p", "vopd", "interp"), "valu"),
    **dict.fromkeys(("buffer", "tbuffer", "flat", "global", "scratch", "image"), "vmem"),
}
_TRANSCENDENTAL = re.compile(r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_")
_TAKES_MASK = re.compile(r"v_cndmask_|v_(add|sub|subrev)_co_ci_")
_ALU_COUNTERS = {
    "sa_sdst": 0x1, "va_vcc": 0x2, "vm_vsrc": 0x1C, "va_sdst": 0xE00, "va_vdst": 0xF000
}  # fmt: skip


def registers(operand: Operand | None) -> int:
    """The registers of an operand."""
    if operand is None:
        return 0
    if operand.file is File.SGPR:
        return 0 if operand.number == NULL else scalar_bits(operand.number, operand.width)
    if operand.file is File.VGPR:
        return vector_bits(operand.number, operand.width)
    if operand.file is File.AGPR:
        return vector_bits(operand.number + ACCUMULATORS, operand.width)
    return 0


class Traits:
    """An instruction's unit and registers. EXEC counts as read only where it is named."""

    __slots__ = (
        "facts",
        "inst",
        "is_matrix",
        "is_memory",
        "is_transcendental",
        "is_valu",
        "mask_reads",
        "name",
        "reads",
        "under_rules",
        "unit",
        "values_read",
        "wait_states",
        "writes",
    )  # fmt: skip

    def __init__(self, inst: Instruction, wave_size: int, facts: Facts | None = None) -> None:
        self.inst, self.name = inst, inst.name
        self.facts = {} if facts is None else facts
        self.unit = _UNITS.get(inst.encoding, inst.encoding)  # or smem, ds, tensor, export
        self.is_valu = self.unit == "valu"
        self.is_memory = self.unit in ("vmem", "ds", "export")
        self.is_matrix = inst.name.startswith(MATRIX_NAMES) and "dst" in inst.operands
        self.is_transcendental = bool(_TRANSCENDENTAL.match(inst.name))
        self.wait_states = (inst.modifier("simm16") & 15) + 1 if inst.name == "s_nop" else 1
        self.values_read = self.mask_reads = self.writes = 0
        for half in filter(None, (inst, inst.second)):
            self._note(half, scalar_bits(VCC, wave_size // 32))
        self.reads = self.values_read | self.mask_reads
        self.under_rules: Any = None  # kept here by the one `windows.Windows` that sees it

    def _note(self, inst: Instruction, vcc: int) -> None:
        takes_mask = _TAKES_MASK.match(inst.name)
        for role in inst.reads:
            if takes_mask and role == "src2":
                self.mask_reads |= registers(inst.operands[role])
            else:
                self.values_read |= registers(inst.operands[role])
        for role in inst.writes:
            self.writes |= registers(inst.operands[role])
        if (takes_mask and "src2" not in inst.operands) or inst.name.startswith("v_div_fmas"):
            self.mask_reads |= vcc
        if inst.name.startswith("v_cmpx") or "exec_b" in inst.name:
            self.writes |= EXEC_PAIR
        if inst.name in ("s_set_gpr_idx_on", "s_set_gpr_idx_idx", "s_set_gpr_idx_mode"):
            self.writes |= M0_BIT

    def role(self, name: str) -> int:
        """The registers in one role."""
        return registers(self.inst.operands.get(name))

    def drains(self, counter: str) -> bool:
        """Whether it waits for zero on a counter of `s_wait_alu` (`s_waitcnt_depctr`)."""
        return self.name == "s_wait_idle" or (
            self.name == "s_wait_alu" and not self.inst.modifier("simm16") & _ALU_COUNTERS[counter]
        )

    @property
    def loads_to_lds(self) -> bool:
        """Whether it moves data between memory and LDS, at the address in M0."""
        return self.unit == "vmem" and ("_lds_" in self.name or bool(self.inst.modifier("lds")))

    @property
    def hardware_register(self) -> int:
        """The number of the register of an `s_getreg` or `s_setreg`."""
        return self.inst.modifier("simm16") & 63

    @property
    def matrix_factors(self) -> int:
        """What a matrix instruction reads besides its sums: A, B, scales and a sparse index."""
        index = self.role("src2") if "mac_" in self.name else 0
        return (
            self.role("src0")
            | self.role("src1")
            | self.role("scale0")
            | self.role("scale1")
            | index
        )

    @property
    def matrix_sums(self) -> int:
        """A matrix instruction's C."""
        return self.role("dst" if "mac_" in self.name else "src2")
