"""The `wait` check, under each target's counters. Each fault stands beside its mended form."""

import re

import pytest

from tests.support.snippets import FAMILIES, build, run, source

LOAD = "global_load_dword v{}, v1, s[10:11]\n"
STORE = "global_store_dword v1, v0, s[8:9]\n"
USE = "v_mov_b32 v9, v2\n"
REPLAY = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1\n"
EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2\n"


def check(arch, body, **options):
    return run(build(arch, body, lds=1024), 1024, 1024, **options)


def mended(body, message):
    """The body with the wait that the finding asks for, where it has HERE."""
    return body.replace("// HERE", re.search(r"Put `(.*?)`", message)[1])


def assert_found_and_mended(arch, body, mend):
    ran = check(arch, body)
    assert ran.kinds == ["wait"]
    assert f"`{mend}`" in ran.message
    assert check(arch, mended(body, ran.message)).kinds == []


@pytest.mark.parametrize("arch", FAMILIES)
def test_a_count_one_too_high_in_a_loop_names_the_load_and_its_use(arch):
    body = """
        ds_write_b32 v1, v0
        s_mov_b32 s4, 4
        again: ds_read_b32 v2, v1
        ds_read_b32 v3, v1
        LDS({})
        v_mov_b32 v9, v2
        LDS(0)
        s_sub_u32 s4, s4, 1
        s_cmp_lg_u32 s4, 0
        s_cbranch_scc1 again
    """
    assert check(arch, body.format(1)).kinds == []
    (finding,) = check(arch, body.format(2)).outcome.findings
    lines = source(arch, body.format(2)).splitlines()
    assert (finding.kind, lines[finding.line - 1]) == ("wait", "v_mov_b32 v9, v2")
    assert f"v2, v1` (line {finding.line - 3})" in finding.message
    assert re.search(r"lgkmcnt\(1\)|dscnt 1", finding.message)
    assert "wave 0 of workgroup (0, 0, 0)" in finding.message and "Seen 4 times" in finding.message
    assert check(arch, body.format(2), check=False).kinds == []


@pytest.mark.parametrize(
    ("arch", "wait", "mend"),
    [("gfx942", "LDS(1)", "s_waitcnt lgkmcnt(0)"), ("gfx1201", "s_wait_kmcnt 1", "s_wait_kmcnt 0")],
)
def test_a_count_above_zero_covers_no_scalar_load(arch, wait, mend):
    loads = "s_load_dword s4, s[10:11], 0\ns_load_dword s5, s[10:11], 4\n"
    assert_found_and_mended(arch, f"{loads}{wait}\n// HERE\ns_mov_b32 s6, s4", mend)


def test_a_scalar_load_does_not_push_an_lds_load_along():
    body = (
        "ds_write_b32 v1, v0\nds_read_b32 v2, v1\ns_load_dword s4, s[10:11], 0\nLDS(1)\n// HERE\n"
    )
    assert_found_and_mended("gfx942", body + USE, "s_waitcnt lgkmcnt(0)")


def test_stores_count_with_loads_only_on_gfx9():
    body = f"{LOAD.format(2)}{STORE}LOADS(1)\n// HERE\n{USE}"
    assert check("gfx942", body).kinds == []
    assert_found_and_mended("gfx1100", body, "s_waitcnt vmcnt(0)")
    assert_found_and_mended("gfx1201", body, "s_wait_loadcnt 0")


def test_a_store_that_a_branch_skips_does_not_count():
    body = f"{LOAD.format(2)}s_cmp_eq_u32 s3, 1\ns_cbranch_scc1 on\n{STORE}on: LOADS(1)\n{USE}"
    assert check("gfx942", body).kinds == []
    assert "In wave 1 of" in check("gfx942", body, waves=2).message


@pytest.mark.parametrize(
    ("arch", "returning", "mend"),
    [
        ("gfx942", "sc0", "s_waitcnt vmcnt(0)"),
        ("gfx1201", "th:TH_ATOMIC_RETURN\ns_wait_storecnt 0", "s_wait_loadcnt 0"),
    ],
)
def test_an_atomics_result_is_a_load(arch, returning, mend):
    body = f"global_atomic_add v2, v1, v0, s[8:9] {returning}\n// HERE\n{USE}"
    assert_found_and_mended(arch, body, mend)


def test_overwriting_a_pending_result():
    assert_found_and_mended(
        "gfx942", f"{LOAD.format(2)}// HERE\nv_mov_b32 v2, 0", "s_waitcnt vmcnt(0)"
    )
    twice = f"{LOAD.format(2)}// HERE\n{LOAD.format(2)}"
    assert check("gfx942", twice).kinds == check("gfx1100", twice).kinds == []
    assert_found_and_mended("gfx1201", twice, "s_wait_loadcnt 0")


def test_loads_may_fill_the_two_halves_of_a_register():
    body = "global_load_d16_b16 v2, v1, s[10:11]\nglobal_load_d16_hi_b16 v2, v1, s[10:11]"
    assert check("gfx1201", body).kinds == []


@pytest.mark.parametrize(("later", "kinds"), [(14, ["wait"]), (15, [])])
def test_a_full_counter_proves_its_oldest_entry(later, kinds):
    body = "ds_read_b32 v2, v1\n" + "ds_write_b32 v1, v0\n" * later + USE
    assert check("gfx942", body).kinds == kinds


def test_a_flat_load_from_lds_needs_the_lds_counter():
    body = """
        s_mov_b64 s[4:5], src_shared_base
        v_mov_b32 v4, v1
        v_mov_b32 v5, s5
        flat_load_dword v2, v[4:5]
        LOADS(0)
        // HERE
    """
    assert_found_and_mended("gfx942", body + USE, "s_waitcnt lgkmcnt(0)")


def test_a_wave_waits_for_its_own_direct_load():
    body = "s_mov_b32 m0, 0\nglobal_load_lds_dword v1, s[10:11]\n" + LOAD.format(3)
    assert_found_and_mended("gfx942", f"{body}// HERE\nds_read_b32 v2, v1", "s_waitcnt vmcnt(1)")


def test_in_replay_mode_only_atomics_may_be_under_way_before_an_atomic():
    atomic = "global_atomic_add_u32 v1, v0, s[8:9]\n"
    body = f"{REPLAY}{LOAD.format(2)}// HERE\n{atomic}{atomic}"
    assert_found_and_mended("gfx1250", body, "s_wait_xcnt 0")


def test_sources_stay_until_translation_in_replay_mode():
    body = f"{LOAD.format(2)}global_load_dword v3, v0, s[10:11]\n// HERE\nv_mov_b32 v1, 0"
    assert check("gfx1250", body).kinds == []
    assert_found_and_mended("gfx1250", REPLAY + body, "s_wait_xcnt 1")
    assert check("gfx1250", REPLAY + body.replace("// HERE", "LOADS(1)")).kinds == []


PRODUCT = "v_wmma_f32_16x16x32_bf16 v[{}:{}], v[16:23], v[16:23], 0\n"
OVERTAKES = "v_mov_b32 v3, 0\ns_wait_alu depctr_va_vdst(1)\n"


@pytest.mark.parametrize(
    ("body", "mend"),
    [
        ("v_mov_b32 v2, v1\nv_mov_b32 v3, 0\n// HERE\nds_store_b32 v2, v0", "va_vdst(1)"),
        ("v_rcp_f32 v2, v1\n// HERE\nds_store_b32 v1, v2", "va_vdst(0)"),
        ("v_mov_b32 v2, v0\n// HERE\nds_load_b32 v0, v1", "va_vdst(0)"),
        ("ds_store_b32 v1, v0\n// HERE\nv_mov_b32 v0, 0", "vm_vsrc(0)"),
        (f"v_rcp_f32 v2, v1\n{OVERTAKES}// HERE\nds_store_b32 v1, v2", "va_vdst(0)"),
        (f"{PRODUCT.format(8, 15)}{OVERTAKES}// HERE\nds_store_b32 v1, v8", "va_vdst(0)"),
        (
            f"{PRODUCT.format(8, 15)}v_mov_b32 v2, 0\n{PRODUCT.format(24, 31)}v_mov_b32 v3, 0\n"
            "s_wait_alu depctr_va_vdst(3)\n// HERE\nds_store_b32 v1, v8",
            "va_vdst(2)",
        ),
        (
            "ds_store_b32 v1, v0\n"
            + "ds_store_b32 v1, v1\n" * 10
            + "s_wait_alu depctr_va_vdst(0)\n"
            "// HERE\nv_mov_b32 v0, 0",
            "vm_vsrc(6)",
        ),
    ],
)
def test_expert_mode_leaves_the_interlocks_to_the_kernel(body, mend):
    assert check("gfx1250", body).kinds == []
    assert_found_and_mended("gfx1250", EXPERT + body, f"s_wait_alu depctr_{mend}")


@pytest.mark.parametrize(("finished", "kinds"), [(7, ["wait"]), (8, [])])
def test_a_product_is_done_once_eight_later_instructions_are(finished, kinds):
    body = PRODUCT.format(8, 15) + OVERTAKES * (finished + 1) + "ds_store_b32 v1, v8"
    assert check("gfx1250", EXPERT + body).kinds == kinds


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("v_cvt_f16_i16 v0.h, v0.l\nds_store_b16 v1, v0", []),
        ("v_cvt_f16_i16 v0.l, v0.h\nds_store_b16_d16_hi v1, v0", []),
        ("v_cvt_f16_i16 v0.h, v0.l\nds_store_b16_d16_hi v1, v0", ["wait"]),
        ("v_cvt_f16_i16 v0.h, v0.l\nds_store_b32 v1, v0", ["wait"]),
        ("global_store_b8 v1, v0, s[8:9]\nv_cvt_f16_i16 v0.h, v0.l", []),
        ("global_store_b8 v1, v0, s[8:9]\nv_cvt_f16_i16 v0.l, v0.h", ["wait"]),
        ("ds_store_b8 v1, v1\nv_cvt_f16_i16 v1.h, v0.l", ["wait"]),
    ],
)
def test_expert_mode_goes_by_halves_of_registers(body, kinds):
    assert check("gfx1250", EXPERT + body).kinds == kinds


@pytest.mark.parametrize(("later", "kinds"), [(11, ["wait"]), (12, [])])
def test_a_full_matrix_pipeline_stands_for_a_wait(later, kinds):
    product = "v_wmma_f32_16x16x32_bf16 v[8:15], v[{0}:{1}], v[{0}:{1}], 0\n"
    body = product.format(16, 23) + product.format(24, 31) * later + "ds_load_b32 v16, v1"
    assert check("gfx1250", EXPERT + body).kinds == kinds


@pytest.mark.parametrize(("filled", "kinds"), [(4, []), (5, ["wait"])])
def test_a_load_over_an_address_settles_the_replays_up_to_it(filled, kinds):
    body = f"v_mov_b32 v4, v1\n{REPLAY}{LOAD.format(2)}global_load_dword v3, v4, s[10:11]\n"
    body += f"global_load_u8 v{filled}, v0, s[10:11]\nv_mov_b32 v1, 0"
    assert check("gfx1250", body).kinds == kinds
