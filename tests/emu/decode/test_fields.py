"""What the decoder gives its users beyond LLVM's text: roles, values, banks and refusals."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith.emu.decode import M0, VCC, decoder_for
from gemmsmith.errors import GemmsmithError
from tests.support.instructions import decoded


def texts(inst):
    return {role: operand.text for role, operand in inst.operands.items()}


@pytest.mark.parametrize("arch", ["gfx942", "gfx1030", "gfx1100", "gfx1250"])
def test_names_and_special_registers_are_the_same_on_every_target(arch):
    load, move = decoded(arch, "ds_read2_b32 v[2:3], v1 offset1:4; s_andn2_b32 m0, vcc_lo, -1")
    assert (load.name, load.modifiers, load.writes) == (
        "ds_load_2addr_b32",
        {"offset1": 4},
        ("dst",),
    )
    assert move.name == "s_and_not1_b32"
    assert [move.operands[role].number for role in ("dst", "src0")] == [M0, VCC]


@pytest.mark.parametrize(
    ("arch", "text", "value"),
    [
        ("gfx942", "v_mov_b64 v[0:1], -2", 2**64 - 2),
        ("gfx942", "v_cvt_f32_f16 v0, -4.0", 0xC400),
        ("gfx942", "v_cvt_f32_f64 v0, 1.0", 0x3FF << 52),
        ("gfx942", "v_cvt_f32_f64 v0, 3.0", 0x4008 << 48),
        ("gfx942", "s_mov_b64 s[0:1], 0x80000000", 0x80000000),
        ("gfx1250", "s_mov_b64 s[0:1], 0x123456789a", 0x123456789A),
    ],
)
def test_a_constant_has_the_bits_of_its_operands_type(arch, text, value):
    (inst,) = decoded(arch, text)
    assert inst.operands["src0"].value == value


def test_an_atomic_has_a_result_only_when_it_returns_one():
    text = "buffer_atomic_cmpswap v[2:3], v1, s[4:7], 0 offen"
    silent, returning = decoded("gfx942", f"{text}; {text} sc0")
    assert (silent.writes, texts(returning)["dst"]) == ((), "v2")


def test_compare_and_store_has_one_order_of_roles():
    (old,) = decoded("gfx942", "ds_cmpst_b32 v0, v1, v2")
    (new,) = decoded("gfx1100", "ds_cmpstore_b32 v0, v2, v1")
    assert (old.name, texts(old)) == (new.name, texts(new))


def test_the_second_result_of_a_pair_follows_the_first_ones_parity():
    lines = [
        "v_dual_mov_b32 v4, s0 :: v_dual_mov_b32 v1, s0",
        "v_dual_mov_b32 v5, s0 :: v_dual_mov_b32 v0, s0",
    ]
    assert list(map(str, decoded("gfx1100", ";".join(lines)))) == lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v_fma_f32 v0, v1, s2, v3", "v_fma_f32 v768, v257, s2, v3"),
        ("ds_store_b64 v1, v[254:255]", "ds_store_b64 v257, v[766:767]"),
        (
            "buffer_store_b32 v2, v1, s[4:7], null offen",
            "buffer_store_b32 v770, v257, s[4:7], null offen",
        ),
    ],
)
def test_banks_follow_the_operands_place(text, expected):
    (inst,) = decoded("gfx1250", text)
    assert str(inst.in_banks(0b11_00_10_01)) == expected


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("010071d00000007c00047c7c", "tensor_load_to_lds s[0:3], s[4:11]"),
        ("010071d00000000000047c7c", "tensor_load_to_lds s[0:3], s[4:11]"),
        ("00002cd701050202", "v_mul_lo_u32 v0, v1, v2"),
        ("00002cd701050200", "v_mul_lo_u32 v0, v1, v2"),
    ],
)
def test_unused_fields_may_be_filled_as_llvm_22_or_24_does(code, text):
    assert str(decoder_for("gfx1250", 32).decode(bytes.fromhex(code))) == text


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("ffffffff", "no instruction"),
        ("ff02007e", "middle"),
        ("d102007e", "reserved"),
        ("", "middle"),
    ],
)
def test_bad_bytes_are_refused_with_their_address(code, problem):
    with pytest.raises(GemmsmithError, match=f"at 0x40 .*{problem}.* gfx942"):
        decoder_for("gfx942", 64).decode(bytes.fromhex(code), 0, 0x40)


@given(
    st.sampled_from(["gfx950", "gfx1010", "gfx1100", "gfx1201", "gfx1250"]),
    st.binary(min_size=4, max_size=20),
)
def test_any_bytes_are_decoded_or_refused(arch, code):
    try:
        inst = decoder_for(arch, 64 if arch == "gfx950" else 32).decode(code)
    except GemmsmithError as error:
        assert arch in str(error)
    else:
        assert inst.size <= len(code)
        assert str(inst).startswith(inst.mnemonic)
