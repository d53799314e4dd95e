"""The check with no launch. Each fault stands beside its mended form."""

import re

import pytest

from gemmsmith.emu.paths import prove
from tests.support.snippets import FAMILIES, build, run, source

LOAD = "global_load_dword v{}, v1, s[10:11]\n"
STORE = "global_store_dword v1, v0, s[8:9]\n"
USE = "v_mov_b32 v9, v2\n"
EITHER = "s_cmp_eq_u32 s12, 1\ns_cbranch_scc1 {}\n"
REPLAY = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1\n"
EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2\n"
POINT = "s_getpc_b64 s[20:21]\nfrom{0}: s_add_u32 s20, s20, {0}-from{0}\ns_addc_u32 s21, s21, 0\n"


def proof(arch, body, **options):
    code = build(arch, body, bare=True, **options)
    return prove(code, code.kernel())


def kinds(arch, body, **options):
    return [finding.kind for finding in proof(arch, body, **options).findings]


def assert_found_and_mended(arch, body, mend):
    (finding,) = proof(arch, body).findings
    assert re.search(rf"(Put `|Add ){re.escape(mend)}", finding.message)
    assert kinds(arch, body.replace("// HERE", mend)) == []
    return finding


@pytest.mark.parametrize("arch", FAMILIES)
def test_a_load_from_the_last_lap_is_followed_round_the_loop(arch):
    body = "again: LDS({})\n" + USE + "ds_read_b32 v2, v1\nds_read_b32 v3, v1\n"
    body += EITHER.format("again")
    assert kinds(arch, body.format(1)) == []
    (finding,) = proof(arch, body.format(2)).findings
    assert source(arch, body, bare=True).splitlines()[finding.line - 1] == USE.strip()
    assert f"v2, v1` (line {finding.line + 1})" in finding.message


def test_the_path_with_the_fewest_later_accesses_decides():
    body = LOAD.format(2) + EITHER.format("on") + STORE + "on: LOADS(1)\n// HERE\n" + USE
    assert_found_and_mended("gfx942", body, "s_waitcnt vmcnt(0)")
    both = LOAD.format(2) + EITHER.format("other") + STORE + "s_branch on\nother: "
    assert kinds("gfx942", both + LOAD.format(3) + "on: LOADS(1)\n" + USE) == []


def test_a_finding_names_the_twin_that_is_at_fault():
    body = LOAD.format(2) + "LOADS(0)\n" + LOAD.format(2) + "// HERE\n" + USE
    finding = assert_found_and_mended("gfx942", body, "s_waitcnt vmcnt(0)")
    assert f"(line {finding.line - 2})" in finding.message


def test_a_hazard_across_a_branch_and_a_block_boundary():
    for padding in range(122, 128):
        body = "s_nop 0\n" * padding + "v_mov_b32 v2, 0\ns_cbranch_scc1 on\ns_nop 7\non:\n// HERE\n"
        body += "v_mov_b32_dpp v3, v2 row_shr:1"
        finding = assert_found_and_mended("gfx942", body, "s_nop 0")
        assert f"v2, 0` (line {finding.line - 5})" in finding.message


def test_a_branch_that_constants_decide_goes_one_way():
    body = "s_mov_b32 s12, {}\n" + LOAD.format(2) + EITHER.format("on") + "LOADS(0)\non: " + USE
    assert kinds("gfx942", body.format(0)) == []
    assert kinds("gfx942", body.format(1)) == ["wait"]


def test_a_counter_is_no_constant_in_its_loop():
    body = "s_mov_b32 s12, 9\nagain: s_sub_u32 s12, s12, 1\n" + EITHER.format("out")
    assert kinds("gfx942", body + "s_branch again\nout: " + LOAD.format(2) + USE) == ["wait"]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
def test_a_function_returns_to_its_own_caller(arch):
    call = "s_swappc_b64 s[30:31], s[20:21]\n"
    body = POINT.format("f") + call + USE + LOAD.format(2) + call + "{}" + USE + "s_endpgm\n"
    body += "f: s_setpc_b64 s[30:31]"
    assert kinds(arch, body.format("LOADS(0)\n")) == []
    assert kinds(arch, body.format("")) == ["wait"]


def test_each_function_that_a_pointer_may_hold_is_checked():
    body = POINT.format("f") + EITHER.format("on") + POINT.format("g")
    body += f"on: {LOAD.format(2)}s_swappc_b64 s[30:31], s[20:21]\ns_endpgm\n"
    body += f"f: {USE}s_setpc_b64 s[30:31]\ng: {USE}s_setpc_b64 s[30:31]"
    assert kinds("gfx942", body) == ["wait", "wait"]


def test_a_return_address_may_be_kept_in_a_lane():
    body = f"s_call_b64 s[30:31], f\n{USE}s_endpgm\nf: v_writelane_b32 v8, s30, 0\n"
    body += "v_writelane_b32 v8, s31, 1\ns_call_b64 s[30:31], g\nv_readlane_b32 s30, v8, 0\n"
    body += (
        f"v_readlane_b32 s31, v8, 1\ns_setpc_b64 s[30:31]\ng: {LOAD.format(2)}s_setpc_b64 s[30:31]"
    )
    assert kinds("gfx942", body) == ["wait"]


@pytest.mark.parametrize(
    "body",
    [
        "s_setpc_b64 s[8:9]",
        "s_swappc_b64 s[30:31], s[8:9]",
        POINT.format("f") + "s_add_u32 s20, s20, s2\ns_setpc_b64 s[20:21]\nf:",
        "s_call_b64 s[30:31], f\nf: s_mov_b64 s[30:31], s[8:9]\ns_setpc_b64 s[30:31]",
        "f: s_call_b64 s[30:31], f",
        "s_cbranch_join s4",
    ],
)
def test_a_jump_that_cannot_be_followed_is_never_an_all_clear(body):
    assert kinds("gfx942", body) == ["unchecked"]


def test_a_path_that_leaves_the_code():
    assert kinds("gfx942", "s_cbranch_scc1 2000") == ["bounds"]


def test_a_skipped_access_does_not_count():
    body = LOAD.format(2) + "s_setvskip {}, 0\n" + STORE + "s_setvskip 0, 0\nLOADS(1)\n" + USE
    assert kinds("gfx942", body.format("0")) == []
    assert kinds("gfx942", body.format("s4")) == kinds("gfx942", body.format("1")) == ["wait"]


def test_a_flat_load_may_reach_lds_only_if_the_kernel_asks_for_its_aperture():
    body = "flat_load_dword v2, v[4:5]\nLOADS(0)\n// HERE\n" + USE
    assert kinds("gfx942", body) == []
    body = "s_mov_b64 s[4:5], src_shared_base\n" + body
    assert_found_and_mended("gfx942", body, "s_waitcnt lgkmcnt(0)")


def test_modes_and_banks_are_followed():
    body = LOAD.format(2) + "// HERE\nv_mov_b32 v1, 0"
    assert kinds("gfx1250", body) == []
    assert_found_and_mended("gfx1250", REPLAY + body, "s_wait_xcnt 0")
    assert kinds("gfx1250", REPLAY + body.replace("// HERE", "s_cbranch_scc1 on\non:")) == []
    body = "ds_store_b32 v1, v0\n// HERE\nv_mov_b32 v0, 0"
    assert_found_and_mended("gfx1250", EXPERT + body, "s_wait_alu depctr_vm_vsrc(0)")
    banked = "s_set_vgpr_msb 0x40\n" + LOAD.format(2) + "s_set_vgpr_msb {}\n" + USE
    assert kinds("gfx1250", banked.format(0)) == []
    assert kinds("gfx1250", banked.format(1)) == ["wait"]


def test_an_instruction_that_the_emulator_lacks_is_still_checked():
    body = "buffer_load_format_x v2, v1, s[8:11], 0 idxen\n// HERE\nv_cubeid_f32 v3, v2, v2, v2"
    assert_found_and_mended("gfx942", body, "s_waitcnt vmcnt(0)")


def test_a_fault_of_one_instruction():
    assert kinds("gfx942", "s_cbranch_scc1 on\nv_cvt_f32_fp8_e32 v2, v1\non:") == ["hazard"]


def test_registers_chosen_at_run_time_are_owned_up_to():
    (note,) = proof("gfx1100", "v_movrels_b32 v2, v4").notes
    assert "chooses registers at run time" in note


@pytest.mark.parametrize(
    ("skips_load", "skips_wait", "found"),
    [
        ("s_cmp_eq_u32 s12, 1", "s_cmp_eq_u32 s12, 1", []),
        ("s_cmp_eq_u32 s12, 1", "s_cmp_eq_u32 s12, 2", ["wait"]),
        ("s_cmp_eq_u32 s12, 1", "s_cmp_eq_u32 s13, 1", ["wait"]),
        ("s_cmp_eq_u32 s12, 1", "s_add_u32 s12, s12, 1\ns_cmp_eq_u32 s12, 1", ["wait"]),
        ("s_cmp_le_u32 s12, 2", "s_cmpk_eq_u32 s12, 2", []),
        ("s_cmp_lt_u32 s12, 2", "s_cmpk_eq_u32 s12, 2", ["wait"]),
        ("s_cmp_gt_i32 2, s12", "s_cmpk_eq_i32 s12, -1", []),
        ("s_cmp_gt_u32 2, s12", "s_cmpk_eq_i32 s12, -1", ["wait"]),
        ("s_cmp_le_i32 s12, s13", "s_cmp_gt_i32 s13, s12", []),
        ("s_cmp_lt_i32 s12, s13", "s_cmp_ge_i32 s13, s12", ["wait"]),
        ("s_cmp_le_i32 s12, s13", "s_cmp_gt_u32 s13, s12", ["wait"]),
        ("s_bitcmp1_b32 s12, 3", "", []),
    ],
)
def test_a_path_whose_branches_contradict_each_other_is_no_finding(skips_load, skips_wait, found):
    body = f"{skips_load}\ns_cbranch_scc1 on\n{LOAD.format(2)}on: {skips_wait}\n"
    assert kinds("gfx942", body + f"s_cbranch_scc1 use\nLOADS(0)\nuse: {USE}") == found


def test_a_pointer_may_serve_every_lap_of_a_loop():
    body = (
        POINT.format("f") + "s_branch f\nf: " + EITHER.format("out") + "s_setpc_b64 s[20:21]\nout:"
    )
    assert kinds("gfx942", body) == []


def test_a_move_to_a_register_that_m0_chooses_may_change_any_constant():
    body = f"s_mov_b32 s12, 0\ns_movreld_b32 s4, s3\n{LOAD.format(2)}" + EITHER.format("on")
    assert kinds("gfx942", body + "LOADS(0)\non: " + USE) == ["wait"]


@pytest.mark.parametrize(
    "between",
    [
        "s_nop 0",
        "s_branch on\non:",
        "s_cbranch_execz on\non:",
        "s_call_i64 s[4:5], on\non:",
        "s_barrier_signal -1",
        "s_getreg_b32 s4, hwreg(1)",
        "s_set_vgpr_msb 0",
        "s_sendmsg_rtn_b32 s4, sendmsg(MSG_RTN_GET_REALTIME)",
        "s_load_b32 s4, s[10:11], 0",
        "s_wait_idle",
    ],
)
def test_a_run_agrees_on_what_settles_a_replay(between):
    code = build("gfx1250", f"{REPLAY}{LOAD.format(2)}{between}\nv_mov_b32 v1, 0")
    found = [each.kind for each in prove(code, code.kernel()).findings]
    assert found == run(code, 1024, 1024).kinds


def test_a_call_through_the_loaders_table():
    body = f"""
        s_getpc_b64 s[20:21]
        s_add_u32 s20, s20, f@gotpcrel32@lo+4
        s_addc_u32 s21, s21, f@gotpcrel32@hi+12
        s_load_dwordx2 s[20:21], s[20:21], 0
        LDS(0)
        s_swappc_b64 s[30:31], s[20:21]
        {USE}s_endpgm
        .globl f
        f: {LOAD.format(2)}s_setpc_b64 s[30:31]
    """
    assert kinds("gfx942", body) == ["wait"]
