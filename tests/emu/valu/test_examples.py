"""One worked example for each behaviour of the vector ALU, from the manuals' definitions."""

import re

import numpy as np
import pytest

from gemmsmith.emu.decode import EXEC, VCC
from gemmsmith.emu.valu import is_modelled
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.opcodes import instructions
from tests.support.instructions import DENORMALS, announce, execute

OLD = 0xAAAABBBB
NAN, INF = float("nan"), float("inf")
DX10_CLAMP, IEEE, FP16_OVERFLOW = 1 << 8, 1 << 9, 1 << 23

# The instruction, the values of v1, v2 and v3, and what v0 then holds. It starts as OLD.
GFX942 = [
    ("v_add_u32_e64 v0, v1, v2 clamp", (0xFFFFFFF0, 0x20), 0xFFFFFFFF),
    ("v_sub_i32 v0, v1, v2 clamp", (-(2**31), 1), 0x80000000),
    ("v_subrev_u32 v0, v1, v2", (5, 3), -2),
    ("v_mul_i32_i24 v0, v1, v2", (0x55FFFFFE, 3), -6),
    ("v_mul_hi_i32 v0, v1, v2", (-(2**31), 4), -2),
    ("v_mad_u32_u24 v0, v1, v2, v3 clamp", (0xFFFFFF, 0xFFFFFF, 1), 0xFFFFFFFF),
    ("v_ashrrev_i32 v0, v1, v2", (36, -64), -4),
    ("v_bfe_i32 v0, v1, v2, v3", (0x00000B00, 8, 4), -5),
    ("v_bfe_u32 v0, v1, v2, v3", (-1, 4, 32), 0),
    ("v_bfm_b32 v0, v1, v2", (4, 8), 0xF00),
    ("v_bfrev_b32 v0, v1", (0x12345678,), 0x1E6A2C48),
    ("v_ffbh_u32 v0, v1", (0x0000FFFF,), 16),
    ("v_ffbh_i32 v0, v1", (0xFFFF3333,), 16),
    ("v_ffbh_i32 v0, v1", (-1,), -1),
    ("v_ffbl_b32 v0, v1", (0xFF000000,), 24),
    ("v_ffbl_b32 v0, v1", (0,), -1),
    ("v_alignbit_b32 v0, v1, v2, v3", (0x11223344, 0x55667788, 40), 0x44556677),
    ("v_perm_b32 v0, v1, v2, v3", (0x80776655, 0x44332211, 0x0C0D0B04), 0x00FFFF55),
    ("v_sad_u8 v0, v1, v2, v3", (0x01020304, 0x04030201, 100), 108),
    ("v_msad_u8 v0, v1, v2, v3", (0x09090909, 0x00000701, 0), 10),
    ("v_lerp_u8 v0, v1, v2, v3", (0x01FF, 0x02FF, 0x0100), 0x02FF),
    ("v_med3_i32 v0, v1, v2, v3", (7, -3, 2), 2),
    ("v_cndmask_b32_e64 v0, -|v1|, v2, s[0:1]", (2.0, 3.0), -2.0),
    # gfx9 clears the upper half, except in instructions that came with op_sel.
    ("v_add_u16 v0, v1, v2", (0x1FFFF, 3), 2),
    ("v_add_f16 v0, 1.0, v1", (0x4000,), 0x4200),
    ("v_fma_f16 v0, v1, v2, v3", (0x4000, 0x4200, 0x3C00), 0xAAAA4700),
    ("v_mad_u16 v0, v1, v2, v3 op_sel:[1,0,0,1]", (0x30000, 5, 1), 0x0010BBBB),
    (
        "v_mov_b32_sdwa v0, sext(v1) dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_1",
        (0x8000,),
        0xFF800000,
    ),
    (
        "v_mov_b32_sdwa v0, v1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:DWORD",
        (0x181,),
        0xFFFF8100,
    ),
    (
        "v_or_b32_sdwa v0, v1, v2 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE src1_sel:WORD_1",
        (1, 0x20000),
        0xAA03BBBB,
    ),
    ("v_cvt_f32_f16_sdwa v0, -v1 src0_sel:WORD_1", (0x3E000000,), -1.5),
    ("v_add_f32_e64 v0, v1, -v2 clamp", (3.0, 0.5), 1.0),
    ("v_min_f32 v0, v1, v2", (0.0, -0.0), -0.0),
    ("v_max_f32 v0, v1, v2", (-0.0, 0.0), 0.0),
    ("v_max_f32 v0, v1, v2", (NAN, -2.0), -2.0),
    ("v_med3_f32 v0, v1, v2, v3", (NAN, 2.0, 1.0), 1.0),
    ("v_mul_legacy_f32 v0, v1, v2", (0.0, INF), 0.0),
    ("v_fmamk_f32 v0, v1, 0x40400000, v2", (2.0, 1.0), 7.0),
    ("v_fract_f32 v0, v1", (-1e-20,), 0x3F7FFFFF),
    ("v_rndne_f32 v0, v1", (2.5,), 2.0),
    ("v_ldexp_f32 v0, v1, v2", (1.5, -149), 2),
    ("v_frexp_exp_i32_f32 v0, v1", (8.0,), 4),
    ("v_frexp_mant_f32 v0, v1", (-INF,), -INF),
    ("v_exp_f32 v0, v1", (-140.0,), 0),
    ("v_log_f32 v0, v1", (1,), -INF),
    ("v_rsq_f32 v0, v1", (-0.0,), -INF),
    ("v_sin_f32 v0, v1", (0.25,), 1.0),
    ("v_sin_f32 v0, v1", (0xFF7FFFFF,), 0.0),
    ("v_cos_f32 v0, v1", (0.5,), -1.0),
    ("v_cvt_i32_f32 v0, v1", (3e9,), 0x7FFFFFFF),
    ("v_cvt_u32_f32 v0, v1", (NAN,), 0),
    ("v_cvt_rpi_i32_f32 v0, v1", (-2.5,), -2),
    ("v_cvt_f32_u32 v0, v1", (2**24 + 3,), 16777220.0),
    ("v_cvt_f32_ubyte2 v0, v1", (0x00FE0000,), 254.0),
    ("v_cvt_off_f32_i4 v0, v1", (0b1001,), -0.4375),
    ("v_cvt_pkrtz_f16_f32 v0, v1, v2", (1e9, -1.9999), 0xBFFF7BFF),
    ("v_cvt_pknorm_i16_f32 v0, v1, v2", (-2.0, 0.25), 0x20008001),
    ("v_cvt_pk_i16_i32 v0, v1, v2", (-70000, 5), 0x00058000),
    (
        "v_pk_add_f16 v0, v1, 1.0 op_sel:[1,0] op_sel_hi:[0,0] neg_hi:[1,0]",
        (0x44004000,),
        0xBC004500,
    ),
    ("v_pk_add_f16 v0, v1, 1.0", (0x44004000,), 0x44004200),
    ("v_pk_sub_i16 v0, v1, v2 clamp", (0x80000005, 0x00010007), 0x8000FFFE),
    ("v_pk_ashrrev_i16 v0, v1, v2", (0x00010004, 0x8000F000), 0xC000FF00),
    (
        "v_fma_mix_f32 v0, v1, |v2|, v3 op_sel:[1,0,0] op_sel_hi:[1,0,1]",
        (0x40000000, -3.0, 0x3C00),
        7.0,
    ),
    ("v_fma_mixhi_f16 v0, v1, v2, 1.0", (2.0, 3.0), 0x4700BBBB),
    ("v_dot2_f32_f16 v0, v1, v2, v3", (0x40003C00, 0x44004200, 0.5), 11.5),
    ("v_dot4_i32_i8 v0, v1, v2, v3 clamp", (0x80808080, 0x80808080, 0x7FFFFF00), 0x7FFFFFFF),
    ("v_dot8_u32_u4 v0, v1, v2, v3", (0xF0000021, 0xF0000043, 1), 237),
    ("v_dot4c_i32_i8 v0, v1, v2", (0x02FF, 0x0305), OLD + 1),
    ("v_cvt_f32_fp8_sdwa v0, v1 src0_sel:BYTE_2", (0x007F0000,), 240.0),
    ("v_cvt_pk_fp8_f32 v0, v1, v2 op_sel:[0,0,1]", (1.0, 1000.0), 0x8040BBBB),
    ("v_cvt_sr_fp8_f32 v0, v1, v2 op_sel:[0,0,1,0]", (1.0625, 0x80000000), 0xAAAA41BB),
    ("v_cvt_sr_fp8_f32 v0, v1, v2", (1.0625, 0x7FFFFFFF), 0xAAAABB40),
]
GFX950 = [
    ("v_bitop3_b32 v0, v1, v2, v3 bitop3:0xca", (0xF0, 0xCC, 0xAA), 0xCA),
    ("v_prng_b32 v0, v1", (0x80000001,), 2 ^ 197),
    ("v_maximum3_f32 v0, v1, v2, v3", (1.0, NAN, 2.0), NAN),
    ("v_cvt_pk_bf16_f32 v0, v1, v2", (0x3F808000, 0x3F818000), 0x3F823F80),
    ("v_cvt_f32_fp8 v0, v1", (0x7E,), 448.0),
    ("v_cvt_scalef32_f32_bf8 v0, v1, v2 op_sel:[0,1,0]", (0x003C0000, 12.0), 8.0),
    ("v_cvt_scalef32_pk_bf16_fp4 v0, v1, v2 op_sel:[1,0,0]", (0xF100, 2.0), 0xC1403F80),
    ("v_cvt_scalef32_pk_fp4_f32 v0, v1, v2, v3 op_sel:[0,0,1,1]", (10.0, -1e9, 4.0), 0xF4AABBBB),
    ("v_cvt_scalef32_pk_fp8_f16 v0, v1, v2", (0x44004000, 2.0), 0xAAAA4038),
]
GFX1100 = [
    ("v_add_f16 v0, v1, v2", (0x3C00, 0x4000), 0xAAAA4200),
    ("v_add_nc_u16 v0, v1, v2 op_sel:[0,1,1]", (1, 0x20000), 0x0003BBBB),
    (".long 0x65010381", (0x40000000,), 0x4400BBBB),  # v_add_f16 v0.h, v1.h, v1.h
    ("v_maxmin_f32 v0, v1, v2, v3", (1.0, 5.0, 3.0), 3.0),
    ("v_dot4_i32_iu8 v0, v1, v2, v3 neg_lo:[1,0,0]", (0xFF, 0xFF, 0), -255),
    ("v_dot2_bf16_bf16 v0, v1, v2, v3", (0x40003F80, 0x40804040, 0x3F80), 0xAAAA4140),
    ("v_dual_mov_b32 v1, v0 :: v_dual_mov_b32 v0, v1", (7,), 7),
    ("v_dual_cndmask_b32 v0, v1, v2 :: v_dual_add_nc_u32 v1, v2, v3", (1, 2, 3), 1),
]
GFX1250 = [
    ("v_add_max_i32 v0, v1, v2, v3 clamp", (-5, 1, -9), 0),
    ("v_ashr_pk_i8_i32 v0, v1, v2, v3", (-4096, 48, 4), 0xAAAA0380),
    ("v_pk_mul_bf16 v0, v1, v2", (0x40004040, 0x40804040), 0x41004110),
    ("v_pk_mul_f32 v[0:1], v[2:3], 2.0 op_sel:[1,0]", (0, 1.0, 3.0), 6.0),
    ("v_fma_mix_f32_bf16 v0, v1, v2, v3 op_sel:[1,0,0] op_sel_hi:[1,0,0]", (2.0, 3.0, 1.0), 7.0),
    ("v_cvt_f32_fp8_e64 v0, v1 byte_sel:1", (0x3800,), 1.0),
    ("v_cvt_pk_f16_f32 v0, v1, v2", (1.0, 65520.0), 0x7C003C00),
    ("v_cvt_sr_pk_bf16_f32 v0, v1, v2, v3", (0x3F804000, 0x3F804000, 0xC000BFFF), 0x3F813F80),
    ("v_dual_add_f32 v3, v1, v2 :: v_dual_bitop2_b32 v0, v2, v3 bitop3:0x14", (0, 6, 3), 5),
    ("v_perm_pk16_b4_u4 v[0:1], v1, v2, v[2:3]", (0xFEDCBA97, 0x00000218, 0), 0x88888217),
    ("v_s_rcp_f32 s0, 4.0; v_mov_b32 v0, s0", (), 0.25),
]
EXAMPLES = {"gfx942": GFX942, "gfx950": GFX950, "gfx1100": GFX1100, "gfx1250": GFX1250}
for _arch, _rows in EXAMPLES.items():
    announce(_arch, [text for text, _, _ in _rows])


def bits(value):
    return int(np.float32(value).view(np.uint32)) if isinstance(value, float) else value % 2**32


def result(arch, text, inputs, **options):
    registers = {f"v{number}": value for number, value in enumerate(inputs, 1)}
    return hex(execute(arch, text, v0=OLD, **registers, **options).v()[0])


@pytest.mark.parametrize(
    ("arch", "text", "inputs", "expected"),
    [(arch, *row) for arch, rows in EXAMPLES.items() for row in rows],
)
def test_example(arch, text, inputs, expected):
    assert result(arch, text, inputs) == hex(bits(expected))


@pytest.mark.parametrize(
    ("mode", "text", "inputs", "expected"),
    [
        (0x00, "v_add_f32 v0, v1, v2", (5, 6), 0),
        (0x10, "v_add_f32 v0, v1, v2", (0x400000, 0x400000), 0x800000),
        (0x10, "v_sub_f32 v0, v1, v2", (0x800000, 0x800001), -0.0),
        (0x30, "v_mul_f16 v0, v1, v2", (1, 0x7000), 0),
        (0x00, "v_mul_f32_e64 v0, v1, v2 div:2", (3.0, 2.0), 3.0),
        (IEEE, "v_mul_f32_e64 v0, v1, v2 div:2", (3.0, 2.0), 6.0),
        (IEEE, "v_max_f32 v0, v1, v2", (0x7F800001, 2.0), 0x7FC00001),
        (0x00, "v_max_f32 v0, v1, v2", (0x7F800001, 2.0), 2.0),
        (DX10_CLAMP, "v_add_f32_e64 v0, v1, v2 clamp", (NAN, 0.5), 0.0),
        (0x00, "v_add_f32_e64 v0, v1, v2 clamp", (NAN, 0.5), NAN),
        (DENORMALS | 1, "v_add_f32 v0, v1, v2", (1.0, 1e-30), 0x3F800001),
        (DENORMALS | 2, "v_sub_f32 v0, v1, v2", (1.0, 1.0), -0.0),
        (DENORMALS | 3, "v_mul_f32 v0, v1, v2", (3e38, -2.0), 0xFF7FFFFF),
        (DENORMALS | 12, "v_cvt_f16_f32 v0, v1", (1.9999,), 0x3FFF),
        (FP16_OVERFLOW, "v_cvt_f16_f32 v0, v1", (-1e9,), 0xFBFF),
        (FP16_OVERFLOW, "v_cvt_f16_f32 v0, v1", (INF,), 0x7C00),
        (FP16_OVERFLOW, "v_cvt_pk_fp8_f32 v0, v1, v2", (-INF, 1000.0), 0xAAAA7FFF),
    ],
)
def test_mode(mode, text, inputs, expected):
    assert result("gfx942", text, inputs, mode=mode) == hex(bits(expected))


def test_a_carry_runs_through_a_wide_sum():
    a, b = np.array([2**64 - 1, 2**32 - 1, 5], np.uint64), np.array([1, 1, 6], np.uint64)
    text = "v_add_co_u32 v0, vcc, v2, v4; v_addc_co_u32 v1, vcc, v3, v5, vcc"
    ran = execute("gfx942", text, v2=a, v4=b, lanes_on=0b111)
    assert (ran.v(0, np.uint64).tolist(), ran.mask(VCC)) == ([0, 2**32, 11], 0b001)


def test_a_wide_product_keeps_its_sign():
    text = "v_mad_i64_i32 v[0:1], s[0:1], v2, v3, v[4:5]"
    assert execute("gfx942", text, v2=-3, v3=2**30, v4=np.int64(1)).v(0, np.int64) == 1 - 3 * 2**30


@pytest.mark.parametrize(("arch", "vcc"), [("gfx942", 0b0100), ("gfx1100", 0)])
def test_cmpx_writes_exec_and_on_gfx9_its_result(arch, vcc):
    text = "v_cmpx_lt_i32 vcc, v1, v2" if vcc else "v_cmpx_lt_i32 v1, v2"
    ran = execute(arch, text, v1=[-1, 5, -1, 0], v2=0, lanes_on=0b1110)
    assert (ran.mask(EXEC), ran.mask(VCC)) == (0b0100, vcc)


@pytest.mark.parametrize("place", range(10))
def test_each_class_of_float_has_its_own_bit(place):
    classes = [0x7F800001, 0x7FC00000, 0xFF800000, 0x80800000, 0x807FFFFF, 1 << 31, 0, 1, 1 << 23]
    values = [*classes, 0x7F800000]
    ran = execute("gfx942", "v_cmp_class_f32 vcc, v1, v2", v1=values, v2=1 << place, lanes_on=1023)
    assert ran.mask(VCC) == 1 << place


@pytest.mark.parametrize(
    ("relation", "holds"),  # for less, equal, greater and unordered, from the lowest bit
    [("lg", 0b0101), ("neq", 0b1101), ("nlg", 0b1010), ("nge", 0b1001), ("o", 0b0111)],
)
def test_float_relations_with_nan(relation, holds):
    text = f"v_cmp_{relation}_f32 vcc, v1, v2"
    assert execute("gfx942", text, v1=[0.0, 1.0, 2.0, NAN], v2=1.0, lanes_on=15).mask(VCC) == holds


@pytest.mark.parametrize(
    ("arch", "text", "options", "named"),
    [
        ("gfx942", "v_cubeid_f32 v0, v1, v2, v3", {}, "v_cubeid_f32"),
        ("gfx942", "v_add_f64 v[0:1], v[2:3], v[4:5]", {"mode": 4}, "rounding"),
        ("gfx1250", "v_cvt_f32_fp8_e64 v0, v1 clamp", {}, "E5M3"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(arch, text, options, named):
    with pytest.raises(GemmsmithError, match=named):
        execute(arch, text, **options)


@pytest.mark.parametrize("arch", ["gfx908", "gfx950", "gfx1030", "gfx1151", "gfx1201", "gfx1250"])
def test_only_the_listed_instructions_are_not_modelled(arch):
    elsewhere = "mfma|wmma|mmac|movrel"
    left_out = "cube|interp|mullit|qsad|screen|illegal|swaprel|(exp|log)_legacy"
    names = {forms[0].name for forms in instructions(arch).values() if forms[0].name[0] == "v"}
    missing = [name for name in names if not is_modelled(name)]
    assert [name for name in missing if not re.search(f"{elsewhere}|{left_out}", name)] == []
