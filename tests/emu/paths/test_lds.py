"""Waits that guard LDS, with no launch. A run of the same code must agree."""

import pytest

from gemmsmith.emu.paths import prove
from tests.support.snippets import build, run

NEIGHBOUR = "v_xor_b32 v3, 256, v1\n"  # the same lane of another wave
COPY = "s_lshl_b32 s4, s3, 8\ns_add_u32 m0, s4, {}\ns_nop 0\nglobal_load_lds_dword v1, s[10:11]\n"


def assert_finds(arch, body, kinds):
    code = build(arch, body, lds=8192)
    found = prove(code, code.kernel()).findings
    assert sorted({each.kind for each in found} - {"hazard"}) == kinds
    assert run(code, 4096, 4096, waves=4).kinds == kinds


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
@pytest.mark.parametrize(("offset", "kinds"), [(0, []), (2048, ["lds-race"])])
def test_a_store_that_is_under_way_at_a_barrier(arch, offset, kinds):
    body = "ds_write_b32 v1, v0\nds_write_b32 v1, v0 offset:2048\nLDS(1)\nBARRIER\n"
    assert_finds(arch, NEIGHBOUR + body + f"ds_read_b32 v2, v3 offset:{offset}", kinds)


@pytest.mark.parametrize(("wait", "kinds"), [("", ["lds-race"]), ("LDS(0)", [])])
def test_a_load_that_is_under_way_when_the_next_lap_stores(wait, kinds):
    body = f"""
        s_mov_b32 s4, 3
        again: ds_write_b32 v1, v0
        LDS(0)
        BARRIER
        ds_read_b32 v2, v3
        {wait}
        BARRIER
        s_sub_u32 s4, s4, 1
        s_cmp_lg_u32 s4, 0
        s_cbranch_scc1 again
    """
    assert_finds("gfx942", NEIGHBOUR + body, kinds)


def test_a_wave_may_read_back_its_own_store():
    assert_finds("gfx942", "ds_write_b32 v1, v0\nBARRIER\nds_read_b32 v2, v1", [])


@pytest.mark.parametrize(
    ("read", "kinds"),
    [("v1", []), ("v3", []), ("v1 offset:2048", ["wait"]), ("v3 offset:2048", ["lds-race"])],
)
def test_a_copy_into_lds(read, kinds):
    body = COPY.format(0) + COPY.format(2048) + f"LOADS(1)\nBARRIER\nds_read_b32 v2, {read}"
    assert_finds("gfx942", NEIGHBOUR + body, kinds)


def test_each_wave_takes_its_own_branch():
    body = "ds_write_b32 v1, v0\ns_cmp_eq_u32 s3, {}\ns_cbranch_scc1 on\nLDS(0)\non: BARRIER\n"
    assert_finds("gfx942", NEIGHBOUR + body.format(9) + "ds_read_b32 v2, v3", [])


def test_lanes_that_an_argument_may_leave_on_are_taken_to_be_on():
    body = """
        v_cmp_ne_u32 vcc, s8, v0
        s_and_saveexec_b64 s[4:5], vcc
        v_lshlrev_b32 v4, 2, v0
        ds_write_b32 v4, v0
        s_or_b64 exec, exec, s[4:5]
        BARRIER
        ds_read_b32 v2, v3
    """
    assert_finds("gfx942", NEIGHBOUR + body, ["lds-race"])


def test_a_result_for_some_lanes_says_nothing_of_the_others():
    body = """
        v_mov_b32 v3, v1
        v_cmp_eq_u32 vcc, s8, v0
        s_and_saveexec_b64 s[4:5], vcc
        v_xor_b32 v3, 256, v1
        s_or_b64 exec, exec, s[4:5]
        ds_write_b32 v1, v0
        BARRIER
        ds_read_b32 v2, v3
    """
    assert_finds("gfx942", body, [])


def test_the_code_after_a_long_loop_is_reached():
    loop = "s_mov_b32 s4, 9\nagain: s_sub_u32 s4, s4, 1\ns_cmp_lg_u32 s4, 0\ns_cbranch_scc1 again\n"
    body = "ds_write_b32 v1, v0\nBARRIER\nds_read_b32 v2, v3"
    assert_finds("gfx942", NEIGHBOUR + loop + body, ["lds-race"])


def test_two_tests_of_an_argument_may_contradict_each_other():
    body = """
        ds_write_b32 v1, v0
        s_bitcmp1_b32 s8, 0
        s_cbranch_scc1 on
        LDS(0)
        on: BARRIER
        s_and_b32 s4, s8, 1
        s_cbranch_scc1 out
        ds_read_b32 v2, v3
        out:
    """
    assert_finds("gfx942", NEIGHBOUR + body, [])


@pytest.mark.parametrize(
    "address",
    [
        "v_dual_mov_b32 v4, v1 :: v_dual_mov_b32 v5, s8",
        "s_cmp_lg_u64 s[8:9], 0\ns_cselect_b32 vcc_lo, -1, 0\nv_cndmask_b32 v4, 0x7fffffff, v1",
    ],
)
def test_an_address_may_share_an_instruction_with_what_is_unknown(address):
    body = f"{address}\nds_write_b32 v4, v0\nBARRIER\nds_read_b32 v2, v3"
    assert_finds("gfx1250", NEIGHBOUR + body, ["lds-race"])
