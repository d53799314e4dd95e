"""Each hazard rule at its edge: reported one step too early, and not at the distance it needs."""

import pytest

from gemmsmith import emu
from gemmsmith.emu.hazards import hazard_rules
from gemmsmith.emu.machine import machine_for
from tests.support import snippets
from tests.support.instructions import announce, decoded

DPP = "v_mov_b32_dpp v2, v1 row_shr:1 row_mask:0xf bank_mask:0xf"
READ_A0, WRITE_A0 = "v_accvgpr_read_b32 v0, a0", "v_accvgpr_write_b32 a0, 0"


def mfma(name, sums, factors=2, c=None, tail=""):
    a = "v40" if factors == 1 else f"v[40:{39 + factors}]"
    return f"v_mfma_{name} a[0:{sums - 1}], {a}, {a}, {c or f'a[0:{sums - 1}]'} {tail}"


F16_4_PASSES = mfma("f32_16x16x16_f16", 4)
F16_16_PASSES = mfma("f32_32x32x4_2b_f16", 32)
LEGACY_F16 = mfma("f32_16x16x16f16", 4)
FP6 = mfma("f32_16x16x128_f8f6f4", 4, 6, tail="cbsz:2 blgp:2")
F64 = mfma("f64_16x16x4_f64", 8)

# The target, the two instructions, and the wait states between them.
WAIT_STATES = [
    ("gfx90a", "s_setreg_b32 hwreg(1, 0, 4), s0", "s_getreg_b32 s1, hwreg(1)", 2),
    ("gfx90a", "s_setreg_b32 hwreg(1, 28, 1), s0", "v_mov_b32 v0, 0", 2),
    ("gfx90a", "v_cmp_eq_u32 vcc, 0, v0", "v_mov_b32 v0, src_vccz", 5),
    ("gfx90a", "v_readfirstlane_b32 s4, v0", "v_readlane_b32 s5, v1, s4", 4),
    ("gfx90a", "v_cmp_eq_u32 vcc, 0, v0", "v_div_fmas_f32 v0, v1, v2, v3", 4),
    ("gfx90a", "v_readfirstlane_b32 s5, v0", "global_load_dword v0, v1, s[4:5]", 5),
    ("gfx90a", "v_readfirstlane_b32 s5, v0", "v_mov_b32 v0, s5", 0),
    ("gfx942", "v_readfirstlane_b32 s5, v0", "v_mov_b32 v0, s5", 2),
    ("gfx942", "v_add_co_u32 v0, vcc, v0, v1", "v_addc_co_u32 v2, vcc, v2, v3, vcc", 0),
    ("gfx942", "s_mov_b32 m0, 0", "global_load_lds_dword v1, s[4:5]", 1),
    ("gfx942", "s_mov_b32 m0, 0", "buffer_load_dword v1, s[4:7], 0 offen lds", 0),
    ("gfx90a", "v_mov_b32 v1, 0", DPP, 2),
    ("gfx90a", "v_cmpx_eq_u32 vcc, 0, v0", DPP, 5),
    ("gfx90a", "global_store_dwordx4 v0, v[4:7], s[4:5]", "v_mov_b32 v7, 0", 1),
    ("gfx942", "buffer_store_dwordx3 v[4:6], v0, s[4:7], 0 offen", "v_mov_b32 v6, 0", 2),
    ("gfx942", "buffer_store_dwordx3 v[4:6], v0, s[4:7], s8 offen", "v_mov_b32 v6, 0", 1),
    ("gfx950", "buffer_store_dwordx4 v[4:7], v0, s[4:7], m0 offen", "v_mov_b32 v6, 0", 1),
    ("gfx90a", "buffer_store_dwordx4 v[4:7], v0, s[4:7], s8 offen", "v_mov_b32 v6, 0", 0),
    ("gfx942", "v_fma_mixhi_f16 v1, v2, v3, v4", "v_fma_mixlo_f16 v1, v2, v3, v4", 1),
    ("gfx942", F16_4_PASSES, mfma("f32_16x16x16_bf16", 4), 5),
    ("gfx950", mfma("f32_16x16x32_f16", 4, 4), F16_4_PASSES, 6),
    ("gfx950", mfma("f32_16x16x128_f8f6f4", 4, 4, tail="cbsz:4 blgp:4"), FP6, 6),
    ("gfx950", mfma("f32_16x16x128_f8f6f4", 4, 6, tail="cbsz:3 blgp:3"), FP6, 0),
    ("gfx90a", LEGACY_F16, mfma("f32_16x16x16bf16_1k", 4), 0),
    ("gfx942", "v_cmpx_eq_u32 vcc, 0, v0", "v_readfirstlane_b32 s0, v1", 4),
    ("gfx942", "v_mov_b32 v1, 0", "v_readfirstlane_b32 s0, v1", 1),
    ("gfx942", "v_cvt_pk_fp8_f32 v1, v2, v3 op_sel:[0,0,1]", "v_mov_b32 v0, v1", 1),
    ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v1, v2, v3, v4", "v_mov_b32 v0, v1", 0),
    ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v1, v2, v3, v4 op_sel:[0,0,1,0]", "v_mov_b32 v0, v1", 1),
    ("gfx950", "v_cvt_scalef32_sr_pk_fp4_f32 v1, v[2:3], v4, v5", "v_mov_b32 v0, v1", 1),
    ("gfx942", "v_exp_f32 v1, v0", "v_mov_b32 v0, v1", 1),
    ("gfx942", "v_exp_f32 v1, v0", "v_rcp_f32 v0, v1", 0),
    ("gfx950", "v_mov_b32 v1, 0", "v_permlane32_swap_b32 v1, v2", 2),
    ("gfx942", "v_dot4_i32_i8 v1, v2, v3, v1", "v_mov_b32 v0, v1", 3),
    ("gfx942", "v_dot4_i32_i8 v1, v2, v3, v1", "v_dot4_i32_i8 v1, v4, v5, v1", 0),
    ("gfx942", "v_mov_b32 v41, 0", F16_4_PASSES, 2),
    ("gfx942", WRITE_A0, F16_4_PASSES, 2),
    ("gfx942", "v_cmpx_eq_u32 vcc, 0, v0", F16_4_PASSES, 4),
    ("gfx942", F16_4_PASSES, F16_4_PASSES, 0),
    ("gfx942", F16_4_PASSES, READ_A0, 7),
    ("gfx950", F16_4_PASSES, WRITE_A0, 8),
    ("gfx90a", LEGACY_F16, "ds_write_b32 v0, a3", 11),
    ("gfx942", F16_16_PASSES, READ_A0, 19),
    ("gfx950", mfma("f32_32x32x2_f32", 16, 1), READ_A0, 18),
    ("gfx950", mfma("f32_4x4x4_16b_f16", 4), READ_A0, 5),
    ("gfx942", mfma("f32_4x4x4_16b_f16", 4), mfma("f32_4x4x4_16b_f16", 4), 2),
    ("gfx950", mfma("f32_32x32x64_f8f6f4", 16, 8), READ_A0, 20),
    ("gfx950", mfma("f32_32x32x64_f8f6f4", 16, 4, tail="cbsz:4 blgp:4"), READ_A0, 12),
    ("gfx942", F16_16_PASSES, F16_4_PASSES, 17),
    ("gfx942", F16_4_PASSES, "v_mfma_f32_16x16x16_f16 a[4:7], a[0:1], v[0:1], 0", 7),
    ("gfx942", mfma("f32_16x16x16_f16", 4, c="a[8:11]"), "v_accvgpr_write_b32 a9, 0", 3),
    ("gfx942", F64, READ_A0, 11),
    ("gfx950", F64, READ_A0, 19),
    ("gfx942", F64, "ds_write_b32 v0, a3", 18),
    ("gfx942", F64, "v_fma_f64 v[0:1], v[0:1], v[0:1], v[0:1]", 2),
    ("gfx908", LEGACY_F16, READ_A0, 10),
    ("gfx908", LEGACY_F16, WRITE_A0, 7),
    ("gfx908", WRITE_A0, READ_A0, 3),
    ("gfx908", READ_A0, "ds_write_b32 v1, v0", 2),
    ("gfx1030", "global_atomic_fmin v0, v1, s[4:5]", "s_denorm_mode 0", 3),
    ("gfx1250", "s_setreg_b32 hwreg(1, 25, 1), s0", "s_set_vgpr_msb 1", 1),
    ("gfx1250", "v_rcp_f32 v1, v0", "v_mov_b32 v0, 0", 1),
]

WMMA = "v_wmma_f32_16x16x32_bf16 v[0:7], v[8:15], v[16:23], v[0:7]"
WMMA_OF_RESULT = "v_wmma_f32_16x16x32_bf16 v[24:31], v[0:7], v[16:23], 0"

# The target, the two instructions, and the vector ALU instructions between them.
VECTOR_INSTRUCTIONS = [
    ("gfx1100", WMMA.replace("x32", "x16"), WMMA_OF_RESULT.replace("x32", "x16"), 1),
    ("gfx1100", "v_rcp_f32 v1, v0", "v_mov_b32 v2, v1", 6),
    ("gfx1151", "v_rcp_f32 v1, v0", "v_mov_b32 v2, v1", 0),
    ("gfx1201", "v_cmpx_eq_u32 0, v0", "v_permlane16_b32 v0, v1, 0, 0", 1),
    ("gfx1250", WMMA, WMMA, 0),
    ("gfx1250", WMMA, WMMA_OF_RESULT, 5),
    ("gfx1250", WMMA, "v_mov_b32 v40, v7", 4),
    ("gfx1250", WMMA, "v_mov_b32 v23, 0", 4),
    ("gfx1250", WMMA.replace("f32_16x16x32_bf16", "i32_16x16x64_iu8"), "v_mov_b32 v40, v7", 8),
    ("gfx1250", WMMA.replace("x32_bf16", "x64_fp8_fp8"), "v_mov_b32 v40, v7", 1),
    ("gfx1250-strict", WMMA.replace("x32_bf16", "x64_fp8_fp8"), "v_mov_b32 v40, v7", 4),
]

TENSOR_LOAD = "tensor_load_to_lds s[16:19], s[20:27]"

# The target, its wave size, what comes before and after, and what must come between.
SEQUENCES = [
    (
        "gfx942",
        64,
        "v_cmpx_eq_u32 vcc, 0, v0; s_mov_b32 exec_lo, -1",
        "v_readfirstlane_b32 s0, v1",
        "s_mov_b64 exec, -1",
    ),
    (
        "gfx90a",
        64,
        "v_readfirstlane_b32 s5, v0; s_mov_b32 s4, s5",
        "global_load_dword v0, v1, s[4:5]",
        "s_and_b32 s5, s5, 7",
    ),
    (
        "gfx1250",
        32,
        f"{WMMA}; v_nop",
        "v_mov_b32 v23, 0",
        "v_wmma_f32_16x16x32_bf16 v[40:47], v[48:55], v[48:55], v[40:47]",
    ),
    (
        "gfx1010",
        32,
        "global_load_dword v0, v1, s[4:5]",
        "s_mov_b32 s5, 0",
        "s_waitcnt_depctr 0xffe3",
    ),
    (
        "gfx1010",
        32,
        "s_load_dword s0, s[4:5], 0",
        "v_readfirstlane_b32 s4, v0",
        "s_mov_b32 null, 0",
    ),
    ("gfx1010", 32, "s_mov_b32 s0, exec_lo", "v_cmpx_eq_u32 0, v0", "s_waitcnt_depctr 0xfffe"),
    (
        "gfx1010",
        32,
        "v_cmpx_eq_u32 0, v0; v_nop",
        "v_permlane16_b32 v0, v1, 0, 0",
        "v_mov_b32 v1, v1",
    ),
    (
        "gfx1010",
        32,
        "ds_read_b32 v0, v1; s_branch 0",
        "global_load_dword v2, v1, s[4:5]",
        "s_waitcnt_vscnt null, 0",
    ),
    ("gfx1100", 32, "v_rcp_f32 v1, v0", "v_mov_b32 v2, v1", "s_waitcnt_depctr 0x0fff"),
    (
        "gfx1100",
        64,
        "v_cndmask_b32 v0, 0, 1, s[4:5]; s_mov_b32 s4, 0",
        "s_mov_b32 s0, s4",
        "s_waitcnt_depctr 0xfffe",
    ),
    (
        "gfx1100",
        64,
        "v_mov_b32 v0, 0; s_mov_b64 exec, -1; v_mov_b32 v1, 0",
        "v_add_f32 v2, v0, v1",
        "s_waitcnt_depctr 0x0fff",
    ),
    ("gfx1201", 32, "v_mov_b32 v0, s5; s_mov_b32 s4, 0", "s_mov_b32 s0, s4", "s_wait_alu 0xfffe"),
    (
        "gfx1201",
        32,
        "v_mov_b32 v0, s4; v_readfirstlane_b32 s4, v1",
        "v_mov_b32 v0, s4",
        "s_wait_alu 0xf1ff",
    ),
    (
        "gfx1201",
        32,
        "v_mov_b32 v0, s4; v_readfirstlane_b32 s4, v1",
        "v_mov_b32 v0, s4",
        "s_mov_b32 s0, s20",
    ),
    (  # AMDGPUWaitSGPRHazards counts on a buffer access, but not on a global one.
        "gfx1201",
        32,
        "v_mov_b32 v0, s4; s_mov_b32 s4, 0; global_load_b32 v2, v[0:1], off",
        "s_mov_b32 s0, s4",
        "buffer_load_b32 v3, v1, s[8:11], null offen",
    ),
    (
        "gfx1201",
        32,
        "v_cndmask_b32 v0, 0, v1; v_cmp_eq_u32 0, v1",
        "v_cndmask_b32 v0, 0, v1",
        "s_wait_alu 0xfffd",
    ),
    ("gfx908", 64, f"v_mov_b32 v0, 0; {WRITE_A0}", "ds_write_b32 v1, v0", "s_nop 0"),
    (
        "gfx90a",
        64,
        f"v_mov_b32 v0, 0; {mfma('f64_16x16x4f64', 8)}",
        "ds_write_b32 v1, v0",
        "s_nop 0",
    ),
    (
        "gfx1201",
        32,
        "global_load_b32 v2, v1, s[4:5]",
        "global_store_b32 v1, v3, s[4:5] scope:SCOPE_SYS",
        "s_wait_loadcnt 0",
    ),
    ("gfx1250", 32, "; ".join([TENSOR_LOAD] * 11), TENSOR_LOAD, "s_wait_tensorcnt 10"),
    ("gfx1250", 32, "v_mov_b32 v0, 0", "s_getreg_b32 s0, hwreg(2)", "s_wait_alu 0"),
    (
        "gfx1250",
        32,
        "s_mov_b32 s102, 0",
        "s_mov_b32 s0, src_flat_scratch_base_lo",
        "s_wait_alu depctr_sa_sdst(0) depctr_va_sdst(0)",
    ),
    (
        "gfx1250",
        32,
        "ds_store_b32 v0, v1",
        "ds_atomic_async_barrier_arrive_b64 v2",
        "s_wait_alu depctr_vm_vsrc(0)",
    ),
]

DISTANCES = [
    (arch, f"{first}; {second}; {filler}", needed)
    for rows, filler in ((WAIT_STATES, "s_nop 0"), (VECTOR_INSTRUCTIONS, "v_nop"))
    for arch, first, second, needed in rows
]
for _arch, _text, _ in DISTANCES:
    announce(_arch, [_text])


def hazards(arch, instructions, wave_size=None):
    tracker = hazard_rules(arch, wave_size or machine_for(arch).wave_sizes[0])
    history, messages = tracker.start, []
    for inst in instructions:
        history, found = tracker.step(history, inst)
        messages += [message for _, message in found]
    return messages


@pytest.mark.parametrize(("arch", "text", "needed"), DISTANCES)
def test_distance(arch, text, needed):
    first, second, filler = decoded(arch, text)
    assert hazards(arch, [first, *[filler] * needed, second]) == []
    if needed:
        assert len(hazards(arch, [first, *[filler] * (needed - 1), second])) == 1


@pytest.mark.parametrize(("arch", "wave_size", "before", "after", "mend"), SEQUENCES)
def test_sequence(arch, wave_size, before, after, mend):
    *before, mend, after = decoded(arch, f"{before}; {mend}; {after}", wave_size)
    assert len(hazards(arch, [*before, after], wave_size)) == 1
    assert hazards(arch, [*before, mend, after], wave_size) == []


@pytest.mark.parametrize("replays", [False, True])
def test_with_xnack_a_run_of_loads_must_keep_its_addresses(replays):
    tracker = hazard_rules("gfx942", 64, replays=replays)
    first, second = decoded("gfx942", "s_load_dword s0, s[4:5], 0; s_load_dword s4, s[6:7], 0")
    history, _ = tracker.step(tracker.start, first)
    assert len(tracker.step(history, second)[1]) == replays


def test_scalar_no_ops_do_not_cover_a_wmma():
    (message,) = hazards(
        "gfx1250", decoded("gfx1250", f"{WMMA}; s_nop 15; v_nop; v_mov_b32 v40, v7")
    )
    assert message.endswith("needs 4 vector ALU instructions in between and has 1. Add 3 v_nop")


def test_registers_in_different_banks_do_not_meet():
    wmma, move = decoded("gfx1250", f"{WMMA}; v_mov_b32 v40, v7")
    assert hazards("gfx1250", [wmma.in_banks(0x50), move]) == []
    assert len(hazards("gfx1250", [wmma.in_banks(0x50), move.in_banks(0x01)])) == 1


def test_joined_paths_keep_the_hazards_of_both():
    tracker = hazard_rules("gfx942", 64)
    product, other, read = decoded("gfx942", f"{F16_4_PASSES}; s_mov_b32 s0, 0; {READ_A0}")
    a, b = (tracker.step(tracker.start, inst)[0] for inst in (other, product))
    assert [earlier for earlier, _ in tracker.step(tracker.merge(a, b), read)[1]] == [product]


@pytest.mark.parametrize(("wait_states", "is_hazard"), [(19, True), (20, False)])
def test_a_16_pass_result_on_gfx950_needs_20_wait_states(wait_states, is_hazard):
    body = f"""
        v_mov_b64 v[40:41], 0
        s_nop 1
        {mfma("f32_32x32x4_2b_f16", 32, c="0")}
        s_nop 15
        s_nop {wait_states - 17}
        {READ_A0}
    """
    code = snippets.build("gfx950", body)
    findings = emu.run(code, snippets.launch(code, 4, 4, 4)).findings
    assert [finding.kind for finding in findings] == ["hazard"] * is_hazard
    for finding in findings:
        assert "v_mfma_f32_32x32x4_2b_f16" in finding.message
        assert "needs 20 wait states and has 19. Add s_nop 0" in finding.message
