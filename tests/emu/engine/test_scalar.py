"""Scalar instructions against the same arithmetic in Python's integers, a workgroup a case."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from gemmsmith.errors import GemmsmithError
from tests.support.snippets import build, run

M32, M64 = (1 << 32) - 1, (1 << 64) - 1
EDGES = (0, 1, 31, 32, 0x80, 0x70004, 0x280010, 0x7FFFFFFF, 0x80000000, M32, 1 << 63, M64)
EDGES += (0x123456789ABCDEF0, 0xFFFF0000_0000FFFF)


def signed(value, bits=32):
    value &= (1 << bits) - 1
    return value - (value >> bits - 1 << bits)


def nonzero(value, mask=M32):
    return value & mask, value & mask != 0


def field(value, spec, bits, is_signed):
    width = min(spec >> 16 & 127, bits)
    value = (signed(value, bits) if is_signed else value) >> spec % bits & (1 << width) - 1
    return nonzero(signed(value, width) if is_signed and width else value, (1 << bits) - 1)


def overflows(value):
    return value, value != signed(value)


def leading(value, bits):
    return bits - value.bit_length() if value else -1


# The operands' widths (d, a, b: one register; D, A, B: two), then result and SCC from a, b and SCC.
# The result's register starts with b's value.
INTEGERS = {
    "s_add_u32 d, a, b": lambda a, b, c: (a + b, a + b > M32),
    "s_addc_u32 d, a, b": lambda a, b, c: (a + b + c, a + b + c > M32),
    "s_sub_u32 d, a, b": lambda a, b, c: (a - b, b > a),
    "s_subb_u32 d, a, b": lambda a, b, c: (a - b - c, b + c > a),
    "s_add_i32 d, a, b": lambda a, b, c: overflows(signed(a) + signed(b)),
    "s_sub_i32 d, a, b": lambda a, b, c: overflows(signed(a) - signed(b)),
    "s_addk_i32 d, 0xfffe": lambda a, b, c: overflows(signed(b) - 2),
    "s_mulk_i32 d, 0x8001": lambda a, b, c: (b * -0x7FFF, c),
    "s_movk_i32 d, 0x8000": lambda a, b, c: (-0x8000, c),
    "s_cmovk_i32 d, 0xffff": lambda a, b, c: (-1 if c else b, c),
    "s_mul_i32 d, a, b": lambda a, b, c: (a * b, c),
    "s_mul_hi_u32 d, a, b": lambda a, b, c: (a * b >> 32, c),
    "s_mul_hi_i32 d, a, b": lambda a, b, c: (signed(a) * signed(b) >> 32, c),
    "s_min_i32 d, a, b": lambda a, b, c: (min(signed(a), signed(b)), signed(a) < signed(b)),
    "s_max_u32 d, a, b": lambda a, b, c: (max(a, b), a >= b),
    "s_abs_i32 d, a": lambda a, b, c: nonzero(abs(signed(a))),
    "s_absdiff_i32 d, a, b": lambda a, b, c: nonzero(abs(signed(a - b))),
    "s_lshl3_add_u32 d, a, b": lambda a, b, c: (8 * a + b, 8 * a + b > M32),
    "s_andn2_b32 d, a, b": lambda a, b, c: nonzero(a & ~b),
    "s_orn2_b64 D, A, B": lambda a, b, c: nonzero(a | ~b, M64),
    "s_xnor_b64 D, A, B": lambda a, b, c: nonzero(~(a ^ b), M64),
    "s_and_b64 D, A, -2": lambda a, b, c: nonzero(a & -2, M64),
    "s_cselect_b64 D, A, B": lambda a, b, c: (a if c else b, c),
    "s_cmov_b32 d, a": lambda a, b, c: (a if c else b, c),
    "s_lshl_b32 d, a, b": lambda a, b, c: nonzero(a << b % 32),
    "s_lshl_b64 D, A, b": lambda a, b, c: nonzero(a << b % 64, M64),
    "s_lshr_b64 D, A, b": lambda a, b, c: nonzero(a >> b % 64, M64),
    "s_ashr_i32 d, a, b": lambda a, b, c: nonzero(signed(a) >> b % 32),
    "s_ashr_i64 D, A, b": lambda a, b, c: nonzero(signed(a, 64) >> b % 64, M64),
    "s_bfe_u32 d, a, b": lambda a, b, c: field(a, b, 32, False),
    "s_bfe_i32 d, a, b": lambda a, b, c: field(a, b, 32, True),
    "s_bfe_i64 D, A, b": lambda a, b, c: field(a, b, 64, True),
    "s_bfm_b64 D, a, b": lambda a, b, c: ((1 << a % 64) - 1 << b % 64, c),
    "s_brev_b32 d, a": lambda a, b, c: (int(f"{a:032b}"[::-1], 2), c),
    "s_bcnt1_i32_b64 d, A": lambda a, b, c: nonzero(a.bit_count()),
    "s_bcnt0_i32_b32 d, a": lambda a, b, c: nonzero(32 - a.bit_count()),
    "s_ff1_i32_b64 d, A": lambda a, b, c: ((a & -a).bit_length() - 1, c),
    "s_flbit_i32_b64 d, A": lambda a, b, c: (leading(a, 64), c),
    "s_flbit_i32 d, a": lambda a, b, c: (leading(a ^ M32 * (a >> 31), 32), c),
    "s_sext_i32_i8 d, a": lambda a, b, c: (signed(a, 8), c),
    "s_bitset1_b64 D, a": lambda a, b, c: (b | 1 << a % 64, c),
    "s_bitset0_b32 d, a": lambda a, b, c: (b & ~(1 << a % 32), c),
    "s_bitcmp1_b64 A, b": lambda a, b, c: (None, a >> b % 64 & 1),
    "s_quadmask_b32 d, a": lambda a, b, c: nonzero(
        sum((a >> 4 * n & 15 > 0) << n for n in range(8))
    ),
    "s_bitreplicate_b64_b32 D, a": lambda a, b, c: (3 * int(f"{a:b}", 4), c),
    "s_pack_lh_b32_b16 d, a, b": lambda a, b, c: (a & 0xFFFF | b >> 16 << 16, c),
    "s_cmp_lt_i32 a, b": lambda a, b, c: (None, signed(a) < signed(b)),
    "s_cmp_ge_u32 a, b": lambda a, b, c: (None, a >= b),
    "s_cmp_lg_u64 A, B": lambda a, b, c: (None, a != b),
}
GFX9_ONLY = {
    "s_cmpk_gt_i32 a, 0xffff": lambda a, b, c: (None, signed(a) > -1),
    "s_cmpk_gt_u32 a, 0xffff": lambda a, b, c: (None, a > 0xFFFF),
}
GFX12_ONLY = {
    "s_add_nc_u64 D, A, B": lambda a, b, c: (a + b, c),
    "s_sub_nc_u64 D, A, B": lambda a, b, c: (a - b, c),
    "s_mul_u64 D, A, B": lambda a, b, c: (a * b, c),
}
REGISTERS = {"d": "s20", "D": "s[20:21]", "a": "s16", "A": "s[16:17]", "b": "s18", "B": "s[18:19]"}


def evaluate(arch, patterns, cases):
    """[case, pattern] of (result, SCC), for cases of (a, b, SCC)."""
    lines = [
        "s_lshl_b32 s4, s2, 5",
        "s_load_dwordx4 s[16:19], s[10:11], s4",
        "s_add_u32 s5, s4, 16",
        "s_load_dword s24, s[10:11], s5",
        f"s_mul_i32 s4, s2, {16 * len(patterns)}",
        "v_mov_b32 v2, s4",
        "WAIT",
    ]
    for number, pattern in enumerate(patterns):
        name, operands = pattern.split(" ", 1)
        operands = ", ".join(REGISTERS.get(word, word) for word in operands.split(", "))
        lines += ["s_mov_b64 s[20:21], s[18:19]", "s_cmp_lg_u32 s24, 0", f"{name} {operands}"]
        lines += ["s_cselect_b32 s22, 1, 0", *(f"v_mov_b32 v{4 + n}, s{20 + n}" for n in range(3))]
        lines += [f"global_store_dwordx3 v2, v[4:6], s[8:9] offset:{16 * number}"]
    inputs = np.array([(*case, 0) for case in cases], np.uint64)
    size = 16 * len(patterns) * len(cases)
    ran = run(build(arch, "\n".join(lines)), size, inputs, groups=len(cases))
    return ran.result(dtype=np.uint64).reshape(len(cases), len(patterns), 2).tolist()


@pytest.mark.parametrize(("arch", "extra"), [("gfx942", GFX9_ONLY), ("gfx1250", GFX12_ONLY)])
def test_integers(arch, extra):
    table = INTEGERS | extra
    cases = list(itertools.product(EDGES, EDGES, (0, 1)))
    for (a, b, scc), results in zip(cases, evaluate(arch, table, cases), strict=True):
        for (pattern, reference), (value, flag) in zip(table.items(), results, strict=True):
            words = pattern.replace(",", "").split()
            wide_b = "B" in words or ("D" in words and "b" not in words)
            expected, expected_flag = reference(
                a if "A" in words else a & M32, b if wide_b else b & M32, scc
            )
            mask = M64 if "D" in words else M32
            assert flag == expected_flag, (pattern, a, b, scc)
            assert expected is None or value & mask == expected & mask, (pattern, a, b, scc)


def test_floats():
    values = np.array(
        [0.0, -0.0, 1 + 2**-23, -2.5, 3e9, 65520.0, 1e-40, np.inf, np.nan], np.float32
    )
    with np.errstate(all="ignore"):
        table = {
            "s_add_f32 d, a, b": lambda a, b: a + b,
            "s_mul_f32 d, a, b": lambda a, b: a * b,
            "s_max_num_f32 d, a, b": np.fmax,
            "s_minimum_f32 d, a, b": np.minimum,
            "s_rndne_f32 d, a": lambda a, b: np.rint(a),
            "s_cvt_f16_f32 d, a": lambda a, b: np.float16(a),
            "s_cvt_i32_f32 d, a": lambda a, b: np.int32(
                np.clip(np.nan_to_num(float(a)), -(2**31), 2**31 - 1)
            ),
            "s_cmp_nge_f32 a, b": lambda a, b: np.bool_(not a >= b),
        }
        pairs = list(itertools.product(values, values))
        cases = [(int(a.view(np.uint32)), int(b.view(np.uint32)), 0) for a, b in pairs]
        for (a, b), results in zip(pairs, evaluate("gfx1201", table, cases), strict=True):
            for (pattern, reference), (value, flag) in zip(table.items(), results, strict=True):
                expected = reference(a, b)
                got = np.array([flag if "cmp" in pattern else value], np.uint64).view(
                    expected.dtype
                )
                np.testing.assert_equal(got[0] + 0, expected + 0, err_msg=f"{pattern} {a} {b}")


def test_a_fused_sum_is_rounded_once():
    a, b = 1 + 2**-23, 2**-24 - 2**-47  # a * b + 1 + 2^-23 is a hair below a tie
    bits = [int(np.float32(value).view(np.uint32)) for value in (a, b)]
    ((value, _),) = evaluate("gfx1201", ["s_fmaak_f32 d, a, b, 0x3f800001"], [(*bits, 0)])[0]
    exact = Fraction(a) * Fraction(b) + Fraction(a)
    assert exact < Fraction(a) + Fraction(1, 2**24) and math.isclose(exact, a + 2**-24)
    assert value & M32 == 0x3F800001


def test_saveexec_masks_lanes_and_restores_them():
    body = """
        v_mov_b32 v2, 1
        v_cmp_gt_u32 vcc, 10, v0
        s_and_saveexec_b64 s[4:5], vcc
        v_mov_b32 v2, 2
        s_andn2_saveexec_b64 s[6:7], s[4:5]
        v_mov_b32 v2, 3
        s_mov_b64 exec, s[4:5]
        global_store_dword v1, v2, s[8:9]
    """
    assert run(build("gfx942", body), 256).result().tolist() == [2] * 10 + [3] * 54


@pytest.mark.parametrize(
    ("arch", "move"),
    [
        ("gfx942", "s_set_gpr_idx_on s2, gpr_idx(SRC0)\nv_mov_b32 v2, v4\ns_set_gpr_idx_off"),
        ("gfx1100", "s_mov_b32 m0, s2\nv_movrels_b32 v2, v4"),
        ("gfx1100", "s_mov_b32 m0, s2\ns_movrels_b32 s4, s20\nv_mov_b32 v2, s4"),
    ],
)
def test_each_workgroup_indexes_its_own_register(arch, move):
    fill = "\n".join(f"v_mov_b32 v{4 + n}, {7 * n}\ns_mov_b32 s{20 + n}, {7 * n}" for n in range(3))
    body = f"{fill}\n{move}\nv_lshlrev_b32 v3, 2, s2\nglobal_store_dword v3, v2, s[8:9]"
    assert run(build(arch, body), 12, groups=3).result().tolist() == [0, 7, 14]


def test_calls_return_to_their_callers():
    body = """
        v_mov_b32 v2, 1
        s_call_b64 s[30:31], double
        s_getpc_b64 s[4:5]
        here: s_add_u32 s4, s4, double - here
        s_addc_u32 s5, s5, 0
        s_swappc_b64 s[30:31], s[4:5]
        global_store_dword v1, v2, s[8:9]
        s_endpgm
        double: v_lshlrev_b32 v2, 1, v2
        s_setpc_b64 s[30:31]
    """
    assert set(run(build("gfx942", body), 256).result()) == {4}


@pytest.mark.parametrize(
    ("arch", "register", "simd", "unit"), [("gfx942", 4, 4, 8), ("gfx1201", 23, 8, 10)]
)
def test_waves_of_a_workgroup_share_a_compute_unit_and_no_simd(arch, register, simd, unit):
    body = f"""
        s_getreg_b32 s4, hwreg({register}, {simd}, 2)
        s_getreg_b32 s5, hwreg({register}, {unit}, 4)
        s_lshl2_add_u32 s4, s5, s4
        s_lshl2_add_u32 s5, s2, s3
        v_lshlrev_b32 v2, 2, s5
        v_mov_b32 v3, s4
        global_store_dword v2, v3, s[8:9]
    """
    assert run(build(arch, body), 32, waves=4, groups=2).result().tolist() == list(range(8))


def test_register_banks_follow_the_instruction_and_the_mode_register():
    body = """
        v_mov_b32 v2, 1
        s_set_vgpr_msb 0x80
        v_mov_b32 v2, 2
        s_getreg_b32 s4, hwreg(HW_REG_WAVE_MODE, 12, 8)
        s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 12, 8), 0x08
        v_lshl_add_u32 v3, v2, 4, v2
        s_set_vgpr_msb 0
        v_lshl_add_u32 v3, s4, 8, v3
        global_store_dword v1, v3, s[8:9]
    """
    assert set(run(build("gfx1250", body, next_free_vgpr=528), 128).result()) == {0x221}


@pytest.mark.parametrize(("value", "banks"), [(0x3, 0), (0x2003, 2)])
def test_an_immediate_for_any_field_of_mode_sets_the_banks_of_gfx1250(value, banks):
    """FeatureSetregVGPRMSBFixup in LLVM."""
    body = f"""
        s_set_vgpr_msb 0x40
        s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 0, 4), {value}
        s_getreg_b32 s4, hwreg(HW_REG_WAVE_MODE, 12, 8)
        s_set_vgpr_msb 0
        v_mov_b32 v2, s4
        global_store_b32 v1, v2, s[8:9]
    """
    assert set(run(build("gfx1250", body), 128).result()) == {banks}


def test_vskip_skips_the_vector_instructions_of_waves_whose_bit_is_set():
    body = """
        s_mov_b32 s20, 0b0110
        v_mov_b32 v2, 7
        s_setvskip s20, s3
        v_mov_b32 v2, 9
        {}
        s_setvskip 0, 0
        global_store_dword v1, v2, s[8:9]
    """
    assert run(build("gfx942", body.format("")), 1024, waves=4).result()[::64].tolist() == [
        9,
        7,
        7,
        9,
    ]
    with pytest.raises(GemmsmithError, match="a scalar instruction before the next s_setvskip"):
        run(build("gfx942", body.format("s_mov_b32 s21, 0")), 1024)
