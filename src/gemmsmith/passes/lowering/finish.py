"""Derive everything that the hardware needs between the instructions of allocated code."""

from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Generation
from gemmsmith.passes.lowering.banks import switch_banks
from gemmsmith.passes.lowering.delays import place_delays
from gemmsmith.passes.lowering.errata import avoid_errata
from gemmsmith.passes.lowering.hazards import insert_nops
from gemmsmith.passes.lowering.interlocks import insert_interlocks
from gemmsmith.passes.lowering.lone_wave import drop_lone_barriers
from gemmsmith.passes.lowering.tensor_gaps import insert_tensor_gaps
from gemmsmith.passes.lowering.waits import insert_waits


def finish(program: Program) -> None:
    """Waits that the code already has are kept, so a release or an acquire can be written out."""
    avoid_errata(program)
    if program.target.generation is Generation.GFX125:
        _set_up_wave(program)
    insert_waits(program)
    if drop_lone_barriers(program):
        insert_waits(program)
    insert_interlocks(program)
    insert_nops(program)
    insert_tensor_gaps(program)
    switch_banks(program)
    place_delays(program)


def _set_up_wave(program: Program) -> None:
    """Begin as LLVM begins a gfx1250 kernel. No argument arrives in registers as high as these."""
    null = Reg(File.SGPR, 64, 2)
    opening = [
        Instruction(
            "s_setreg_imm32_b32",
            ("hwreg(HW_REG_WAVE_MODE, 25, 1)", 1),
            comment="let memory instructions run ahead of address translation",
        ),
        Instruction("s_mov_b64", (null, 0)),
        Instruction("v_nop"),
        Instruction(
            "global_prefetch_b8",
            (Reg(File.VGPR, 0), null),
            ("scope:SCOPE_SE",),
            "the first vector memory instruction must stand alone",
        ),
    ]
    program.blocks.insert(0, Block(None, opening, heading="Wave set-up"))
