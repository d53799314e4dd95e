import pytest

from gemmsmith.ir.program import Block, Instruction
from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import find_target
from gemmsmith.passes.lowering.compares import drop_repeated_compares

S0, S1, BOTH = Reg(File.SGPR, 0), Reg(File.SGPR, 1), Reg(File.SGPR, 0, 2)


@pytest.mark.parametrize(
    ("between", "is_dropped"),
    [
        (("s_cselect_b32", (S0, 1, 0)), True),
        (("s_cselect_b32", (S1, 1, 0)), False),
        (("s_mov_b64", (BOTH, 0)), False),
        (("s_add_u32", (S0, S0, 1)), False),
        (("s_cmp_gt_i32", (S1, 5)), False),
    ],
)
def test_a_repeat_goes_only_while_its_result_stands(between, is_dropped):
    first, again = (Instruction("s_cmp_gt_i32", (S1, 4)) for _ in range(2))
    block = Block(None, [first, Instruction(*between), again])
    drop_repeated_compares(block, find_target("gfx942"))
    assert len(block.instructions) == 3 - is_dropped
    assert block.instructions[0] is first
