"""The generator's rules for effects and hazards, against LLVM's tables and its own output."""

import pytest

from gemmsmith.asm.parser import parse
from gemmsmith.ir.effects import effects
from gemmsmith.ir.registers import EXEC, EXEC_LO, M0, MODE, SCC, VCC, VCC_LO, File, Reg
from gemmsmith.isa import opcodes
from gemmsmith.isa.targets import find_target
from gemmsmith.isa.traits import Tag, traits_of
from gemmsmith.isa.units import Unit


def v(start, size=1):
    return Reg(File.VGPR, start, size)


@pytest.mark.parametrize("arch", ["gfx908", "gfx950", "gfx1010", "gfx1151", "gfx1201", "gfx1250"])
def test_results_are_those_of_the_opcode_tables(arch):
    target, wrong, known = find_target(arch), [], 0
    for mnemonic, forms in opcodes.instructions(arch).items():
        traits = traits_of(mnemonic, target)
        # Modifiers or the operand count decide these.
        if (
            traits is None
            or Tag.COMPARE in traits.tags
            or (Tag.ATOMIC in traits.tags and traits.unit is not Unit.LDS)
        ):
            continue
        known += 1
        operands = max(forms, key=lambda form: len(form.operands)).operands
        written = [at for at, each in enumerate(operands) if each.written]
        adds_in = any(each.written and each.read for each in operands)
        keeps = not traits.tags.isdisjoint((Tag.ACCUMULATES, Tag.MERGES, Tag.NARROW))
        if written != list(range(traits.results)) or (adds_in and not keeps):
            wrong.append(mnemonic)
    assert known > 500
    assert wrong == []


@pytest.mark.parametrize(
    ("arch", "text", "reads", "writes"),
    [
        ("gfx942", "v_fmac_f32 v0, v1, v2", [v(0), v(1), v(2), EXEC, MODE], [v(0)]),
        ("gfx942", "v_cmpx_eq_u32 v1, v2", [v(1), v(2), EXEC, MODE], [EXEC, VCC]),
        ("gfx1100", "v_cmpx_eq_u32 v1, v2", [v(1), v(2), EXEC_LO, MODE], [EXEC_LO]),
        ("gfx1100", "v_cndmask_b32 v0, v1, v2", [v(1), v(2), VCC_LO, EXEC_LO, MODE], [v(0)]),
        ("gfx1100", "v_mov_b16 v0.h, v1.l", [v(0), v(1), EXEC_LO, MODE], [v(0)]),
        ("gfx942", "s_addc_u32 m0, m0, 0", [M0, SCC], [M0, SCC]),
        ("gfx942", "global_load_lds_dword v[0:1], off", [v(0, 2), M0, EXEC], []),
        ("gfx942", "global_atomic_add v[0:1], v2, off", [v(0, 2), v(2), EXEC], []),
        ("gfx942", "global_atomic_add v3, v[0:1], v2, off sc0", [v(0, 2), v(2), EXEC], [v(3)]),
        (
            "gfx1201", "v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v3",
            [v(2), v(3), EXEC_LO, MODE], [v(0), v(1)],
        ),
    ],
)  # fmt: skip
def test_unnamed_registers_are_included(arch, text, reads, writes):
    (program,) = parse(text, arch=arch).programs
    found = effects(next(program.instructions()), program.target)
    for listed, mask, expected in (
        (found.reads, found.read_mask, reads),
        (found.writes, found.write_mask, writes),
    ):
        assert {each.mask for each in listed} == {each.mask for each in expected}
        assert mask == sum(each.mask for each in expected)
