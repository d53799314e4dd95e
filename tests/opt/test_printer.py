"""Generated programs as assembly files."""

import pytest

from gemmsmith import emu
from gemmsmith.asm import llvm
from gemmsmith.asm.printer import print_program
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.ir.registers import File, Reg, Symbol
from gemmsmith.isa.targets import TARGETS
from gemmsmith.passes.lowering.finish import finish


def kernel(arch, name="k", register=9, comment=""):
    symbol = Symbol("value", register - 1)
    move = Instruction("v_mov_b32", (Reg(File.VGPR, register, symbol=symbol), 1), comment=comment)
    block = Block(None, [move, Instruction("s_endpgm")], heading=comment)
    program = Program(name, TARGETS[arch], [block], symbols=[symbol], preamble=comment)
    finish(program)
    return program


def test_one_file_holds_several_kernels():
    text = print_program(kernel("gfx1250", "one"), kernel("gfx1250", "two", 600))
    assert "v_mov_b32 v[value+1-512], 1" in text
    code = emu.load_code_object(llvm.assemble(text, "gfx1250"))
    assert {name: each.metadata[".vgpr_count"] for name, each in code.kernels.items()} == {
        "one": 10,
        "two": 601,
    }


def test_text_in_comments_stays_text():
    plain = llvm.assemble(print_program(kernel("gfx942")), "gfx942")
    noisy = kernel("gfx942", comment='a */ "b\ns_trap 2\r.error /* \\')
    assert llvm.assemble(print_program(noisy), "gfx942") == plain


def test_the_last_register_is_accepted_and_one_more_is_refused():
    assert ".amdhsa_next_free_vgpr 256" in print_program(kernel("gfx1100", register=255))
    with pytest.raises(GemmsmithError, match="needs 257 vector registers, and gfx1100 has 256"):
        print_program(kernel("gfx1100", register=256))
