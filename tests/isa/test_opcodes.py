"""The query interface of the opcode tables."""

import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.opcodes import canonical_name, forms_of, instructions, mnemonics


def described(form):
    return [
        f"{each.role}*{each.width} {'r' * each.read}{'w' * each.written}" for each in form.operands
    ]


@pytest.mark.parametrize(
    ("arch", "mnemonic", "expected"),
    [
        ("gfx942", "ds_read_b128", ["dst*4 w", "vaddr*1 r"]),
        ("gfx942", "v_addc_co_u32", ["dst*1 w", "sdst*2 w", "src0*1 r", "src1*1 r", "src2*2 r"]),
        ("gfx1100", "v_fmac_f32", ["dst*1 rw", "src0*1 r", "src1*1 r"]),
        ("gfx1100", "v_swap_b32", ["dst*1 rw", "src0*1 rw"]),
        ("gfx1201", "s_setreg_b32", ["simm16*1 ", "src0*1 r"]),
        ("gfx1250", "global_load_async_to_lds_b128", ["lds_addr*1 r", "vaddr*1 r", "saddr*2 r"]),
    ],
)
def test_roles_widths_and_directions(arch, mnemonic, expected):
    assert described(forms_of(arch, mnemonic)[0]) == expected


def test_widths_depend_on_the_wave_size():
    forms = (forms_of("gfx1201", "v_wmma_f32_16x16x16_f16", size)[0] for size in (32, 64))
    assert [form.operands[0].width for form in forms] == [8, 4]


@pytest.mark.parametrize(
    ("suffix", "formats"),
    [("_e32", {"vop2"}), ("_e64", {"vop3"}), ("_e64_dpp", {"vop3.dpp", "vop3.dpp8"})],
)
def test_a_suffix_narrows_the_encodings(suffix, formats):
    assert {form.format.name for form in forms_of("gfx1100", f"V_ADD_F32{suffix}")} == formats


def test_another_generations_spelling_is_understood():
    assert forms_of("gfx1201", "buffer_load_dwordx4")[0].mnemonic == "buffer_load_b128"


def test_gfx12_spells_every_name_canonically():
    mnemonics = [name for name in instructions("gfx1201") if not name.startswith("v_dual_")]
    assert [name for name in mnemonics if canonical_name(name) != name] == []


@pytest.mark.parametrize("arch", ["gfx908", "gfx950", "gfx1010", "gfx1030", "gfx1100", "gfx1250"])
def test_no_two_instructions_of_a_target_share_a_name(arch):
    mnemonics = [name for name in instructions(arch) if not name.startswith("v_dual_")]
    assert len(set(map(canonical_name, mnemonics))) == len(mnemonics)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gfx942", "v_add_f33"), "Did you mean v_add_f32"),
        (("gfx942", "v_wmma_f32_16x16x16_f16"), "unknown gfx942 instruction"),
        (("gfx1100", "v_add_f32_sdwa"), "v_add_f32_e32"),
        (("gfx9000", "s_nop"), "unknown target"),
        (("gfx942", "s_nop", 32), "Use 64"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(GemmsmithError, match=message):
        forms_of(*arguments)


@pytest.mark.parametrize("arch", ["gfx950", "gfx1100", "gfx1250"])
def test_the_mnemonics_alone_are_those_of_the_whole_table(arch):
    assert mnemonics(arch) == instructions(arch).keys()
