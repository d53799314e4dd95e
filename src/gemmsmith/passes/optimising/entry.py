"""What a kernel does first: the modes that it runs in, and gfx1250's opening prefetch."""

from gemmsmith.ir.effects import effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import File, Reg
from gemmsmith.ir.waits import SCHEDULING_REGISTER, register_write
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit, unit_of

_NULL = Reg(File.SGPR, 64, 2)
"""No argument arrives in registers as high as these."""


def open_with_prefetch(program: Program) -> None:
    """gfx1250's first vector memory instruction must stand in no clause, and must run.

    LLVM and StinkyTofu both see to that with a prefetch, which ignores EXEC.
    """
    accesses = (each for each in program.instructions() if unit_of(each.mnemonic) is Unit.VMEM)
    first = next(accesses, None)
    if first and effects(first, program.target).tags.isdisjoint((Tag.PREFETCH, Tag.CACHE)):
        prefetch = Instruction(
            "global_prefetch_b8",
            (Reg(File.VGPR, 0), _NULL),
            ("scope:SCOPE_SE",),
            "the first vector memory instruction must stand alone",
        )
        _begin_with(program, [Instruction("s_mov_b64", (_NULL, 0)), Instruction("v_nop"), prefetch])


def enter_expert_mode(program: Program) -> None:
    """Hardware then leaves it to `waits` to keep memory instructions apart from vector ones."""
    graph = Graph(program)
    is_whole = not any(block.frozen and block.instructions for block in graph.blocks[:-1])
    if not is_whole or graph.leaves & graph.reachable() or graph.calls:
        return
    for each in program.instructions():
        is_set = each.mnemonic.startswith("s_setreg")
        if is_set and register_write(each).register == SCHEDULING_REGISTER:
            return
        if unit_of(each.mnemonic) is Unit.BARRIER and effects(each, program.target).read_mask:
            return  # In that mode it needs a wait for M0, which is not derived.
    field = f"hwreg({SCHEDULING_REGISTER}, 0, 2)"
    _begin_with(program, [Instruction("s_setreg_imm32_b32", (field, 2), comment="expert mode")])


def _begin_with(program: Program, opening: list[Instruction]) -> None:
    first = program.blocks[0]
    if program.descriptor and not first.frozen and not Graph(program).predecessors[0]:
        first.instructions = opening + first.instructions
