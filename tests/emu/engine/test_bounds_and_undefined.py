"""The `bounds` and `uninitialised` checks."""

import pytest

from tests.support.snippets import build, run

STORE = "\nglobal_store_dword v1, v2, s[8:9]"


def test_one_byte_past_a_buffer_is_found():
    code = build("gfx942", "global_load_dword v2, v1, s[8:9]")
    assert run(code, 256).kinds == []
    ran = run(code, 255)
    assert ran.kinds == ["bounds"]
    assert "offset 252 of the buffer of argument 0, which has 255 bytes" in ran.message


@pytest.mark.parametrize(
    ("body", "stops"),
    [
        ("global_load_dword v2, v1, s[8:9] offset:-4", False),
        ("global_store_dword v1, v0, s[8:9] offset:4", True),
        ("global_load_dword v2, v1, s[10:11]", True),  # a null pointer
        ("global_atomic_add v0, v0, s[8:9]", True),  # not aligned
        ("s_setpc_b64 s[8:9]", True),
        ("s_branch 1", True),  # over the end of the code
    ],
)
def test_without_checks_only_what_stops_a_gpu_is_reported(body, stops):
    code = build("gfx942", body)
    assert run(code, 256).kinds == ["bounds"]
    unchecked = run(code, 256, check=False)
    assert (unchecked.kinds, unchecked.outcome.completed) == (["bounds"] * stops, not stops)


def test_the_address_that_masks_a_lane_is_not_out_of_bounds():
    body = "v_mov_b32 v2, {}\nds_store_b32 v2, v0 offset:8"
    assert run(build("gfx1250", body.format(0x7FFFFFFF), lds=4)).kinds == []
    assert run(build("gfx1250", body.format(-12), lds=4)).kinds == ["bounds"]


@pytest.mark.parametrize(
    ("load", "size", "use", "kinds"),
    [
        ("dword s20", 2, "s20, 0xffff", []),
        ("dword s20", 2, "s20, 0x1ffff", ["uninitialised"]),
        ("dword s20", 0, "s20, 0", ["bounds"]),
        ("dwordx4 s[20:23]", 12, "s22, -1", []),
        ("dwordx4 s[20:23]", 12, "s23, -1", ["uninitialised"]),
        ("dwordx4 s[20:23]", 8, "s20, -1", ["bounds"]),
        ("dwordx2 s[20:21]", 4, "s20, -1", ["bounds"]),
    ],
)
def test_a_scalar_load_may_be_widened_if_the_rest_is_not_used(load, size, use, kinds):
    body = f"""
        s_load_{load}, s[10:11], 0
        WAIT
        s_and_b32 s4, {use}
        v_mov_b32 v2, s4
        global_store_dword v1, v2, s[8:9]
    """
    assert run(build("gfx942", body), 256, size).kinds == kinds


def test_a_prefetch_is_never_out_of_bounds():
    assert run(build("gfx1250", "global_prefetch_b8 v1, s[10:11]")).kinds == []


@pytest.mark.parametrize(
    ("arch", "inside", "outside"),
    [
        ("gfx942", "v_mov_b32 v95, 0", "v_mov_b32 v96, 0"),
        (
            "gfx942",
            "v_accvgpr_write_b32 a0, 0\nv_mov_b32 v63, 0",
            "v_accvgpr_write_b32 a0, 0\nv_mov_b32 v64, 0",
        ),
        ("gfx942", "v_accvgpr_write_b32 a31, 0", "v_accvgpr_write_b32 a32, 0"),
        ("gfx942", "s_mov_b32 s63, 0", "s_mov_b32 s80, 0"),
        ("gfx1100", "v_mov_b32 v63, 0", "v_mov_b32 v64, 0"),
        ("gfx1250", "v_mov_b32 v63, 0", "s_set_vgpr_msb 0x40\nv_mov_b32 v0, 0"),
        ("gfx942", "ds_write_b32 v1, v0", "ds_write_b32 v1, v0 offset:1"),
        (
            "gfx942",
            "scratch_store_dword off, v0, off offset:4",
            "scratch_store_dword off, v0, off offset:8",
        ),
    ],
)
def test_the_descriptor_limits_registers_lds_and_scratch(arch, inside, outside):
    sizes = {"lds": 256, "private_segment_fixed_size": 8}
    assert run(build(arch, inside, **sizes)).kinds == []
    assert run(build(arch, outside, **sizes)).kinds == ["bounds"]


HALF = "s_mov_b64 exec, 0xffff\nv_mov_b32 v2, 1\n"
SPILL = "scratch_store_dword off, v{}, off\nscratch_load_dword v2, off, off\nWAIT"
MATRIX = """
    v_mov_b32 v6, 0
    v_mov_b32 v7, 0
    s_mov_b32 exec_lo, 0x7fff7fff
    s_mov_b32 exec_hi, 0x7fff7fff
    v_mov_b32 v4, 0
    v_mov_b32 v5, 0
    s_mov_b64 exec, -1
    v_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[6:7], 0
    global_store_dword v1, v{}, s[8:9]
"""


@pytest.mark.parametrize(
    ("harmless", "faulty", "use"),
    [
        ("v_add_f32 v3, v20, v0", "v_add_f32 v2, v20, v0" + STORE, "a result"),
        (HALF + STORE, HALF + "s_mov_b64 exec, -1" + STORE, "a result"),
        ("v_and_b32 v2, 0, v20" + STORE, "v_and_b32 v2, 1, v20" + STORE, "a result"),
        (
            "v_lshlrev_b32 v2, 16, v20\nglobal_store_short v1, v2, s[8:9]",
            "v_max_f32 v2, 1.0, v20" + STORE,
            "a result",
        ),
        (
            "s_mov_b64 vcc, 0\nv_cndmask_b32 v2, v0, v20, vcc" + STORE,
            "v_cndmask_b32 v2, v0, v1, vcc" + STORE,
            "a result",
        ),
        (
            "ds_write_b32 v1, v0\nds_read_b32 v2, v1\nWAIT" + STORE,
            "ds_write_b16 v1, v0\nds_read_b32 v2, v1\nWAIT" + STORE,
            "a result",
        ),
        (
            "ds_write_b32 v1, v20",
            "ds_write_b32 v1, v20\nds_read_b32 v2, v1\nWAIT" + STORE,
            "a result",
        ),
        (SPILL.format(0) + STORE, SPILL.format(20) + STORE, "a result"),
        (MATRIX.format(10), MATRIX.format(11), "a result"),  # row 15 of A reaches row 15 of D
        ("v_mov_b32 v20, 0\nds_read_b32 v2, v20", "ds_read_b32 v2, v20", "an address"),
        ("s_cmp_eq_u32 s30, 5", "s_cmp_eq_u32 s30, 5\ns_cbranch_scc1 0", "a branch"),
        (
            "s_mov_b32 vcc_lo, 1\ns_cbranch_vccz 0",
            "v_cmp_eq_u32 vcc, 5, v20\ns_cbranch_vccz 0",
            "a branch",
        ),
    ],
)
def test_undefined_bits_count_only_where_they_reach_something(harmless, faulty, use):
    sizes = {"lds": 256, "private_segment_fixed_size": 4}
    assert run(build("gfx942", harmless, **sizes), 256).kinds == []
    ran = run(build("gfx942", faulty, **sizes), 256)
    assert ran.kinds == ["uninitialised"] and f"for {use}" in ran.message


def test_the_finding_leads_back_to_the_first_read():
    message = run(build("gfx942", "v_not_b32 v3, v20\nv_not_b32 v2, v3" + STORE), 256).message
    assert "comes from v20, which `v_not_b32" in message


def test_only_the_waves_that_skipped_the_write_are_at_fault():
    body = "s_cmp_eq_u32 s3, 2\ns_cbranch_scc1 on\nv_mov_b32 v2, 1\non:" + STORE
    assert run(build("gfx942", body), 1024, waves=2).kinds == []
    assert "In wave 2 of" in run(build("gfx942", body), 1024, waves=4).message


@pytest.mark.parametrize(
    "use",
    [
        "v_cmp_gt_f32 vcc, 0, v20\nv_cndmask_b32 v2, 0, 1, vcc",
        "v_cmp_lt_u32 vcc, v20, v21\nv_cndmask_b32 v2, 0, 1, vcc",
        "v_cmp_class_f32 vcc, v20, 4\nv_cndmask_b32 v2, 0, 1, vcc",
        "v_min_i32 v2, -5, v20",
        "v_min_f32 v2, -4.0, v20",
        "v_sub_u32 v2, v20, v21",
        "v_xor_b32 v2, v20, v21",
        "v_add_u32 v2, 5, v20\nv_lshrrev_b32 v2, 31, v2",
    ],
)
def test_a_dependence_that_a_nan_and_a_huge_number_do_not_show_is_found(use):
    assert run(build("gfx942", use + STORE), 256).kinds == ["uninitialised"]


@pytest.mark.parametrize("use", ["v_xor_b32 v2, v20, v20", "v_min_u32 v2, 0, v20"])
def test_a_result_that_no_value_of_its_source_changes_is_defined(use):
    assert run(build("gfx942", use + STORE), 256).kinds == []


@pytest.mark.parametrize(
    ("access", "lds", "words"),
    [
        ("ds_write_b32 v1, v0 offset:{}", 256, "29 more instructions. This launch reaches 7,936"),
        (
            "global_store_dword v1, v0, s[8:9] offset:{}",
            0,
            "14 more instructions. This launch reaches 4,096",
        ),
        ("ds_read_b32 v2, v1 offset:{}\nWAIT" + STORE, 8192, "`block` is too small"),
    ],
)
def test_faults_with_one_cause_make_one_finding(access, lds, words):
    offsets = range(256, 7936 if lds else 4096, 256)
    ran = run(build("gfx942", "\n".join(map(access.format, offsets)), lds=lds), 256)
    assert len(ran.outcome.findings) == 1
    assert words in ran.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("v_mov_b32 v20, 1\nv_mov_b32 v21, v20\nv_accvgpr_write_b32 a0, 1", None),
        ("v_mov_b32 v20, 1\nv_accvgpr_write_b32 a4, 1", "uses a4, which the kernel also uses"),
        ("v_accvgpr_write_b32 a4, 1\nv_mov_b32 v20, 1", "uses v20, which the kernel also uses"),
        ("v_mov_b32 v32, 1", "uses v32, but"),
    ],
)
def test_an_accumulator_serves_as_a_vector_register_but_not_as_both(body, words):
    ran = run(build("gfx942", body, next_free_vgpr=32, accum_offset=16))
    assert words in ran.message if words else ran.kinds == []
