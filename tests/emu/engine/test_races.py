"""Races in LDS and in device memory, found whatever order the waves ran in."""

import numpy as np
import pytest

from gemmsmith import emu
from tests.support.snippets import FAMILIES, build, lanes, launch, run

SEEDS = (None, 0, 1, 2, 3)


def kinds_in_any_order(code, *buffers, **options):
    (kinds,) = {tuple(run(code, *buffers, seed=seed, **options).kinds) for seed in SEEDS}
    return list(kinds)


def exchange(arch, between):
    """Each wave reads what the other wrote."""
    body = f"""
        v_xor_b32 v2, {4 * lanes(arch)}, v1
        ds_write_b32 v1, v0
        {between}
        ds_read_b32 v3, v2
    """
    return build(arch, body, lds=512)


@pytest.mark.parametrize("arch", FAMILIES)
def test_an_exchange_needs_a_wait_and_then_a_barrier(arch):
    assert kinds_in_any_order(exchange(arch, "LDS(0)\nBARRIER"), waves=2, groups=3) == []
    assert kinds_in_any_order(exchange(arch, "LDS(0)"), waves=2) == ["lds-race"]
    late = run(exchange(arch, "BARRIER\nLDS(0)"), waves=2)
    assert late.kinds == ["lds-race"] and "A barrier lies between them" in late.message


@pytest.mark.parametrize(
    ("between", "mend"),
    [
        ("", "Put `s_waitcnt lgkmcnt(0)` and then a barrier on the way from that write to this"),
        ("LDS(0)", "Put a barrier on the way from that write to this read, after the wait"),
    ],
)
def test_the_mend_asks_only_for_what_is_missing(between, mend):
    assert mend in run(exchange("gfx942", between), waves=2).message


def test_no_barrier_mends_one_store_of_different_values():
    code = build("gfx942", "v_and_b32 v4, 0xfc, v1\nds_write_b32 v4, v0", lds=256)
    assert "give each wave its own place" in run(code, waves=2).message


def test_a_split_barrier_covers_what_precedes_its_signal():
    code = exchange("gfx1201", "s_barrier_signal -1\nLDS(0)\ns_barrier_wait -1")
    assert kinds_in_any_order(code, waves=2) == ["lds-race"]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
@pytest.mark.parametrize("missing", [None, 0, 1, 2])
def test_three_rotating_buffers_need_every_barrier(arch, missing):
    size = 8 * lanes(arch)
    steps = [
        f"""
        ds_write_b32 v1, v0 offset:{size * ((step + 2) % 3)}
        ds_read_b32 v3, v2 offset:{size * step}
        LDS(0)
        {"" if step == missing else "BARRIER"}
        """
        for step in range(3)
    ]
    body = f"""
        v_xor_b32 v2, {size // 2}, v1
        ds_write_b32 v1, v0
        ds_write_b32 v1, v0 offset:{size}
        LDS(0)
        BARRIER
        s_mov_b32 s4, 2
        again: {"".join(steps)}
        s_sub_u32 s4, s4, 1
        s_cmp_lg_u32 s4, 0
        s_cbranch_scc1 again
    """
    expected = [] if missing is None else ["lds-race"]
    assert kinds_in_any_order(build(arch, body, lds=3 * size), waves=2) == expected


def test_a_later_reader_does_not_hide_an_earlier_one():
    body = """
        v_and_b32 v2, 0xfc, v1
        ds_read_b32 v3, v2
        LDS(0)
        s_cmp_eq_u32 s3, 3
        s_cbranch_scc0 done
        ds_write_b32 v2, v0
        done:
    """
    assert kinds_in_any_order(build("gfx942", body, lds=256), waves=4) == ["lds-race"]


def test_neighbouring_bytes_do_not_race():
    body = (
        "v_and_b32 v2, 63, v0\nv_lshl_add_u32 v2, v2, 2, s3\nds_write_b8 v2, v0\nds_read_u8 v3, v2"
    )
    assert kinds_in_any_order(build("gfx942", body, lds=256), waves=4) == []


@pytest.mark.parametrize(("value", "expected"), [("v2", []), ("v0", ["lds-race"])])
def test_waves_may_store_to_one_place_only_the_same_value(value, expected):
    code = build("gfx942", f"v_and_b32 v2, 0xfc, v1\nds_write_b32 v2, {value}", lds=256)
    assert kinds_in_any_order(code, waves=2) == expected


@pytest.mark.parametrize(("barrier", "expected"), [("BARRIER", []), ("", ["lds-race"])])
def test_atomics_may_meet_each_other_but_not_a_load(barrier, expected):
    body = f"""
        v_and_b32 v2, 0xfc, v1
        ds_write_b32 v2, v2
        LDS(0)
        BARRIER
        ds_add_u32 v2, v0
        LDS(0)
        {barrier}
        ds_read_b32 v3, v2
    """
    assert kinds_in_any_order(build("gfx942", body, lds=256), waves=2) == expected


@pytest.mark.parametrize(("wait", "expected"), [("s_wait_asynccnt 0", []), ("WAIT", ["lds-race"])])
def test_an_asynchronous_write_needs_its_own_counter(wait, expected):
    body = f"""
        global_load_async_to_lds_b32 v1, v1, s[8:9]
        v_xor_b32 v2, 128, v1
        {wait}
        BARRIER
        ds_load_b32 v3, v2
    """
    assert kinds_in_any_order(build("gfx1250", body, lds=256), 256, waves=2) == expected


@pytest.mark.parametrize(("other", "expected"), [(128, []), (256, ["lds-race"])])
def test_a_named_barrier_orders_only_its_members(other, expected):
    body = f"""
        s_lshr_b32 s4, s3, 1
        s_add_u32 m0, s4, 0x20001
        s_barrier_init m0
        s_barrier_join m0
        BARRIER
        ds_store_b32 v1, v0
        LDS(0)
        s_barrier_signal m0
        s_barrier_wait 1
        v_xor_b32 v2, {other}, v1
        ds_load_b32 v3, v2
    """
    assert kinds_in_any_order(build("gfx1250", body, lds=512), waves=4) == expected


def pass_by_flag(arch, signal="ds_write_b32 v4, v5", step="", data_first=True):
    """Wave 0 fills LDS and raises a flag. Wave 1 polls it, after a first look as compilers take."""
    look = "ds_read_b32 v6, v4\nLDS(0)\nv_readfirstlane_b32 s4, v6\ns_cmp_eq_u32 s4, 0"
    fill = "ds_write_b32 v2, v0"
    body = f"""
        v_and_b32 v2, {4 * lanes(arch) - 4}, v1
        v_mov_b32 v4, 256
        v_mov_b32 v5, 1
        v_mov_b32 v7, 0
        ds_write_b32 v4, v7
        LDS(0)
        BARRIER
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 consume
        {fill if data_first else signal}
        {signal if data_first else fill}
        s_endpgm
        consume: {look}
        s_cbranch_scc0 ready
        poll: s_sleep 1
        {step}
        {look}
        s_cbranch_scc1 poll
        ready: ds_read_b32 v3, v2
        LDS(0)
        global_store_dword v2, v3, s[8:9]
    """
    return build(arch, body, lds=512)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("signal", ["ds_write_b32 v4, v5", "ds_add_u32 v4, v5"])
def test_a_polled_flag_in_lds_orders_what_came_before_it(arch, signal):
    for seed in SEEDS:
        ran = run(pass_by_flag(arch, signal), 4 * lanes(arch), waves=2, seed=seed)
        assert ran.result().tolist() == list(range(lanes(arch)))
    late = pass_by_flag(arch, signal, data_first=False)
    assert all("lds-race" in run(late, 256, waves=2, seed=seed).kinds for seed in SEEDS)


def test_a_loop_that_walks_through_lds_polls_nothing():
    code = pass_by_flag("gfx942", step="v_add_u32 v4, 0, v4")
    assert "lds-race" in run(code, 256, waves=2).kinds


def exchange_in_memory(arch, between, *, read_first=False):
    accesses = ["global_store_dword v1, v0, s[8:9]", "global_load_dword v3, v2, s[8:9]"]
    first, second = accesses[:: -1 if read_first else 1]
    return build(arch, f"v_xor_b32 v2, {4 * lanes(arch)}, v1\n{first}\n{between}\n{second}")


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
@pytest.mark.parametrize("read_first", [False, True])
def test_waves_of_a_workgroup_share_memory_across_a_barrier(arch, read_first):
    """In LLVM's memory model, only gfx9 keeps their accesses in order without a wait."""

    def kinds(between):
        code = exchange_in_memory(arch, between, read_first=read_first)
        return kinds_in_any_order(code, 512, waves=2)

    assert kinds("WAIT\nBARRIER") == []
    assert kinds("WAIT") == ["global-race"]
    assert kinds("BARRIER") == ([] if arch == "gfx942" else ["global-race"])


def test_a_waves_own_read_does_not_hide_its_neighbours():
    body = """
        v_and_b32 v2, 0xfc, v1
        global_load_dword v3, v2, s[8:9]
        WAIT
        s_cmp_eq_u32 s3, 1
        s_cbranch_scc0 done
        global_store_dword v2, v3, s[8:9]
        done:
    """
    assert kinds_in_any_order(build("gfx942", body), 256, waves=2) == ["global-race"]
    assert "Put a barrier between them" in run(build("gfx942", body), 256, waves=2).message


@pytest.mark.parametrize(
    ("access", "expected"),
    [
        ("global_store_b32 v2, v2, s[8:9]", []),
        ("global_store_b32 v2, v0, s[8:9]", ["global-race"]),
        ("global_atomic_add_u32 v2, v0, s[8:9]", []),
    ],
)
def test_waves_of_a_workgroup_may_meet_with_one_value_or_atomically(access, expected):
    code = build("gfx1201", f"v_and_b32 v2, 0x7c, v1\n{access}")
    assert kinds_in_any_order(code, 128, waves=2) == expected


@pytest.mark.parametrize("arch", FAMILIES)
def test_workgroups_that_write_one_place_race(arch):
    code = build(arch, "v_mov_b32 v2, 0\nv_mov_b32 v3, s2\nglobal_store_dword v2, v3, s[8:9]")
    assert kinds_in_any_order(code, 4, groups=2) == ["global-race"]
    assert run(code, 4, groups=2, limits=emu.Limits(resident=1)).kinds == ["global-race"]


def test_a_tile_that_is_computed_twice_races_though_the_values_agree():
    code = build("gfx942", "global_store_dword v1, v0, s[8:9]")
    assert kinds_in_any_order(code, 256, groups=2) == ["global-race"]


def test_workgroups_may_raise_the_same_flag():
    code = build(
        "gfx942", "v_mov_b32 v2, 0\nv_mov_b32 v3, 1\nglobal_store_dword v2, v3, s[8:9] sc1"
    )
    assert kinds_in_any_order(code, 4, groups=3) == []


def test_a_read_races_with_a_later_workgroups_write():
    body = """
        global_load_dword v2, v1, s[8:9]
        WAIT
        s_cmp_eq_u32 s2, 2
        s_cbranch_scc0 done
        global_store_dword v1, v2, s[8:9]
        done:
    """
    code = build("gfx942", body)
    assert kinds_in_any_order(code, 256, groups=3) == ["global-race"]
    assert run(code, 256, groups=3, limits=emu.Limits(resident=1)).kinds == ["global-race"]


def test_atomics_from_every_workgroup_sum_without_a_race():
    code = build("gfx942", "v_mov_b32 v2, 1.0\nglobal_atomic_add_f32 v1, v2, s[8:9]")
    assert set(run(code, 256, groups=600).result(dtype=np.float32)) == {600}


DEVICE = "scope:SCOPE_DEV"
# The modifier of a flag's store, that of its load, then the write-back and the invalidate.
PROTOCOLS = {
    "gfx90a": ("", "glc", "", "buffer_wbinvl1_vol"),
    "gfx942": ("sc1", "sc1", "buffer_wbl2 sc1", "buffer_inv sc1"),
    "gfx1030": ("", "glc dlc", "", "buffer_gl1_inv\nbuffer_gl0_inv"),
    "gfx1100": ("", "glc", "", "buffer_gl1_inv\nbuffer_gl0_inv"),
    "gfx1201": (DEVICE, DEVICE, "", f"global_inv {DEVICE}"),
    "gfx1250": (DEVICE, DEVICE, f"global_wb {DEVICE}", f"global_inv {DEVICE}"),
}


def hand_over(arch, **changes):
    """As in Stream-K: workgroup 1 passes partial sums to workgroup 0, which resets the flag."""
    store, load, write_back, invalidate = PROTOCOLS[arch]
    parts = {"store": store, "load": load, "write_back": write_back, "invalidate": invalidate}
    parts |= {"wait": "WAIT", "barrier": "BARRIER", "data_store": "", "data_load": ""}
    body = """
        v_mov_b32 v2, 0
        v_mov_b32 v3, 1
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc1 consume
        global_store_dword v1, v0, s[10:11] {data_store}
        {write_back}
        {wait}
        {barrier}
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 done
        global_store_dword v2, v3, s[12:13] {store}
        s_endpgm
        consume: s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 ready
        poll: global_load_dword v4, v2, s[12:13] {load}
        WAIT
        v_readfirstlane_b32 s4, v4
        s_cmp_eq_u32 s4, 0
        s_cbranch_scc1 poll
        {invalidate}
        global_store_dword v2, v2, s[12:13] {store}
        ready: BARRIER
        global_load_dword v5, v1, s[10:11] {data_load}
        WAIT
        global_store_dword v1, v5, s[8:9]
        done:
    """
    return build(arch, body.format(**parts | changes))


@pytest.mark.parametrize("arch", PROTOCOLS)
def test_a_flag_passes_data_with_fences_or_with_scoped_accesses(arch):
    store, load, _, _ = PROTOCOLS[arch]
    scoped = hand_over(arch, data_store=store, data_load=load, write_back="", invalidate="")
    size = 8 * lanes(arch)
    for code in (hand_over(arch), scoped):
        for seed in SEEDS:
            ran = run(code, size, size, 4, waves=2, groups=2, seed=seed)
            assert ran.result().tolist() == list(range(size // 4))


@pytest.mark.parametrize(
    ("arch", "left_out", "mend"),
    [
        ("gfx942", "write_back", "buffer_wbl2 sc1"),
        ("gfx942", "invalidate", "buffer_inv sc1"),
        ("gfx1201", "wait", "a wait must cover"),
        ("gfx942", "barrier", "order them by a flag"),
        ("gfx942", "store", "`sc1`"),
        ("gfx942", "load", "`sc1`"),
        ("gfx90a", "invalidate", "buffer_wbinvl1_vol"),
        ("gfx1100", "load", "`glc`"),
        ("gfx1201", "store", DEVICE),
        ("gfx1250", "write_back", "global_wb"),
    ],
)
def test_each_step_of_the_hand_over_is_needed(arch, left_out, mend):
    ran = run(hand_over(arch, **{left_out: ""}), 512, 512, 4, waves=2, groups=2)
    assert ran.kinds == ["global-race"]
    assert any(mend in finding.message for finding in ran.outcome.findings)


@pytest.mark.parametrize(("arch", "kinds"), [("gfx942", []), ("gfx1201", ["global-race"])])
def test_on_gfx9_a_barrier_alone_orders_another_waves_stores(arch, kinds):
    code = hand_over(arch, write_back="", wait="", barrier=f"BARRIER\n{PROTOCOLS[arch][2]}\nWAIT")
    assert run(code, 512, 512, 4, waves=2, groups=2).kinds == kinds


@pytest.mark.parametrize("only", ["buffer_gl0_inv", "buffer_gl1_inv"])
def test_rdna_has_two_caches_to_invalidate(only):
    ran = run(hand_over("gfx1100", invalidate=only), 256, 256, 4, waves=2, groups=2)
    assert ran.kinds == ["global-race"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shared", [False, True])
def test_two_launches_need_a_workspace_each(seed, shared):
    code = hand_over("gfx942")
    workspaces = [(emu.Buffer(512), emu.Buffer(4)) for _ in range(2)]
    launches = [
        launch(code, 512, *workspaces[0 if shared else n], waves=2, groups=2) for n in (0, 1)
    ]
    outcome = emu.run_together([(code, each) for each in launches], seed=seed)
    kinds = {finding.kind for finding in outcome.findings} - {"hazard"}
    if shared:
        assert "global-race" in kinds and kinds <= {"global-race", "deadlock"}
    else:
        assert kinds == set()
        for each in launches:
            assert each.args[0].value.read(0, 512).view(np.uint32).tolist() == list(range(128))


def test_the_last_workgroup_to_count_may_read_what_all_wrote():
    body = """
        v_mov_b32 v2, 0
        v_mov_b32 v3, 1
        v_lshl_add_u32 v4, s2, 3, v1
        s_mov_b64 exec, 3
        global_store_dword v4, v4, s[10:11] sc1
        WAIT
        s_mov_b64 exec, 1
        global_atomic_add v5, v2, v3, s[12:13] sc0
        WAIT
        v_readfirstlane_b32 s4, v5
        s_cmp_eq_u32 s4, {}
        s_cbranch_scc0 done
        s_mov_b64 exec, -1
        global_load_dword v5, v1, s[10:11] sc1
        WAIT
        global_store_dword v1, v5, s[8:9]
        done:
    """
    for seed in SEEDS:
        ran = run(build("gfx942", body.format(31)), 256, 256, 4, groups=32, seed=seed)
        assert ran.result().tolist() == list(range(0, 256, 4))
    assert run(build("gfx942", body.format(30)), 256, 256, 4, groups=32).kinds == ["global-race"]


def test_race_records_cost_what_is_touched():
    code = build("gfx942", "v_lshlrev_b32 v2, 21, v0\nglobal_store_byte v2, v0, s[8:9]")
    assert run(code, 1 << 27, limits=emu.Limits(memory=1 << 22)).kinds == []


def test_a_read_is_remembered_after_millions_of_others():
    body = """
        s_cmp_eq_u32 s2, 1
        s_cbranch_scc1 write
        s_mov_b32 s4, 0
        v_add_u32 v2, 2048, v1
        again: global_load_dword v3, v2, s[8:9]
        s_add_u32 s4, s4, 1
        s_cmp_lt_u32 s4, 4200
        s_cbranch_scc1 again
        global_load_dword v3, v1, s[8:9]
        s_endpgm
        write: global_store_dword v1, v0, s[8:9]
    """
    limits = emu.Limits(resident=1, memory=1 << 24)
    ran = run(build("gfx942", body), 4096, waves=8, groups=2, limits=limits)
    assert ran.kinds == ["global-race"]


@pytest.mark.parametrize(
    ("store", "kind"),
    [("global_store_dword v2, {}, s[8:9]", "global-race"), ("ds_write_b32 v2, {}", "lds-race")],
)
@pytest.mark.parametrize("wave", [0, 1])
def test_a_repeated_store_does_not_hide_the_one_it_repeats(store, kind, wave):
    body = f"""
        v_and_b32 v2, 0xfc, v1
        {store.format("v2")}
        WAIT
        s_cmp_eq_u32 s3, {wave}
        s_cbranch_scc0 done
        v_mov_b32 v3, -1
        {store.format("v3")}
        done:
    """
    assert kinds_in_any_order(build("gfx942", body, lds=256), 256, waves=2) == [kind]


@pytest.mark.parametrize(("wait", "expected"), [("WAIT", []), ("", ["global-race"])])
def test_a_store_of_one_word_needs_its_wait_like_any_other(wait, expected):
    body = f"""
        v_mov_b32 v2, 0
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 read
        global_store_b32 v2, v2, s[8:9]
        {wait}
        BARRIER
        s_endpgm
        read: BARRIER
        global_load_b32 v3, v2, s[8:9]
    """
    assert kinds_in_any_order(build("gfx1100", body), 4, waves=2) == expected


@pytest.mark.parametrize(
    ("arch", "invalidate", "bypass"),
    [
        ("gfx1030", "buffer_gl0_inv", "glc"),
        ("gfx1100", "buffer_gl0_inv", "glc"),
        ("gfx1201", "global_inv scope:SCOPE_SE", "scope:SCOPE_SE"),
    ],
)
def test_the_other_half_of_a_workgroup_processor_may_keep_an_old_copy(arch, invalidate, bypass):
    def ran(between="", modifier="", **directives):
        body = f"""
            v_xor_b32 v2, 128, v1
            global_load_dword v3, v2, s[8:9]
            WAIT
            BARRIER
            global_store_dword v1, v0, s[8:9]
            WAIT
            BARRIER
            {between}
            global_load_dword v3, v2, s[8:9] {modifier}
        """
        return run(build(arch, body, **directives), 256, waves=2)

    assert f"put `{invalidate}` after the barrier" in ran().message
    assert ran(invalidate).kinds == ran(modifier=bypass).kinds == []
    assert ran(workgroup_processor_mode=0).kinds == []


@pytest.mark.parametrize(("wait", "expected"), [("s_wait_asynccnt 0", []), ("", ["lds-race"])])
def test_a_load_does_not_hide_the_same_waves_copy_out_of_lds(wait, expected):
    body = f"""
        ds_store_b32 v1, v0
        LDS(0)
        global_store_async_from_lds_b32 v1, v1, s[8:9]
        ds_load_b32 v3, v1
        LDS(0)
        {wait}
        BARRIER
        v_xor_b32 v2, 128, v1
        ds_store_b32 v2, v0
    """
    assert kinds_in_any_order(build("gfx1250", body, lds=256), 256, waves=2) == expected


POLL = (
    "poll: ds_load_b32 v4, v2 offset:256\nLDS(0)\nv_cmp_eq_u32 vcc_lo, 0, v4\ns_cbranch_vccnz poll"
)


@pytest.mark.parametrize(
    ("between", "other", "expected"),
    [(f"{POLL}\nBARRIER", 128, []), ("BARRIER", 128, ["lds-race"]), ("", 0, ["wait"])],
)
def test_a_copy_that_signals_a_barrier_in_lds_needs_a_reader_of_it(between, other, expected):
    body = f"""
        v_mov_b32 v2, 0
        v_mov_b32 v3, 0
        v_lshlrev_b32 v5, 3, s3
        ds_store_b64 v5, v[2:3] offset:256
        v_mov_b32 v2, v5
        LDS(0)
        global_load_async_to_lds_b32 v1, v1, s[8:9]
        s_mov_b32 exec_lo, 1
        ds_atomic_async_barrier_arrive_b64 v2 offset:256
        s_mov_b32 exec_lo, -1
        {between}
        v_xor_b32 v2, {other}, v1
        ds_load_b32 v3, v2
    """
    assert kinds_in_any_order(build("gfx1250", body, lds=272), 256, waves=2) == expected


def test_a_load_of_data_just_before_a_polling_loop_is_checked():
    body = f"""
        v_mov_b32 v2, 0
        v_mov_b32 v3, 1
        ds_store_b32 v2, v3 offset:256
        LDS(0)
        BARRIER
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 read
        ds_store_b32 v1, v0
        s_endpgm
        read: ds_load_b32 v5, v2
        {POLL}
    """
    assert kinds_in_any_order(build("gfx1201", body, lds=260), waves=2) == ["lds-race"]


def test_emptying_the_scalar_cache_does_nothing_for_a_vector_load():
    ran = run(hand_over("gfx942", invalidate="s_dcache_inv"), 512, 512, 4, waves=2, groups=2)
    assert "buffer_inv sc1" in ran.message


@pytest.mark.parametrize(("distance", "expected"), [(32, ["global-race"]), (64, [])])
def test_a_load_of_the_bytes_beside_it_leaves_an_old_copy_too(distance, expected):
    body = f"""
        v_mov_b32 v2, 0
        s_mov_b32 exec_lo, 3
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 reader
        global_store_dword v1, v0, s[8:9] offset:{distance}
        WAIT
        BARRIER
        s_endpgm
        reader:
        global_load_dword v3, v2, s[8:9]
        WAIT
        BARRIER
        global_load_dword v3, v2, s[8:9]
        global_load_dword v4, v2, s[8:9] offset:{distance}
    """
    assert kinds_in_any_order(build("gfx1100", body), 256, waves=2) == expected


@pytest.mark.parametrize(
    ("before", "between", "modifier", "mend"),
    [
        ("", "", "", "a wait must cover"),
        ("", "", "glc", "a wait must cover"),
        ("", "WAIT", "", None),
        ("s_load_dword s5, s[8:9], 60", "WAIT", "", "s_dcache_inv"),
        ("s_load_dword s5, s[8:9], 60\nWAIT\ns_dcache_inv", "WAIT", "", "s_dcache_inv"),
        ("s_load_dword s5, s[8:9], 64", "WAIT", "", None),
        ("s_load_dword s5, s[8:9], 60", "WAIT\ns_dcache_inv\nWAIT", "", None),
        ("s_load_dword s5, s[8:9], 60", "WAIT", "glc", None),
        ("global_load_dword v3, v1, s[8:9]", "WAIT", "", None),
    ],
)
@pytest.mark.parametrize("waves", [1, 2])
def test_a_scalar_load_of_what_the_workgroup_stored(before, between, modifier, mend, waves):
    body = f"""
        {before}
        WAIT
        BARRIER
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 stored
        s_mov_b64 exec, 3
        global_store_dword v1, v0, s[8:9]
        stored:
        {between.partition("WAIT")[1]}
        BARRIER
        {between.partition("WAIT")[2]}
        s_cmp_eq_u32 s3, {waves - 1}
        s_cbranch_scc0 done
        s_load_dword s6, s[8:9], 0 {modifier}
        s_load_dword s7, s[8:9], 4 {modifier}
        done:
    """
    ran = run(build("gfx942", body), 512, waves=waves)
    assert ran.kinds == ["global-race"] * bool(mend)
    assert all(mend in each.message for each in ran.outcome.findings)


@pytest.mark.parametrize(
    ("atomic", "expected"),
    [("v2, v3, s[12:13]", ["global-race"]), ("v5, v2, v3, s[12:13] sc0", [])],
)
def test_only_an_atomic_that_returns_a_value_tells_its_wave_anything(atomic, expected):
    body = f"""
        v_mov_b32 v2, 0
        v_mov_b32 v3, 1
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc0 count
        global_store_dword v1, v0, s[8:9] sc1
        WAIT
        count:
        s_mov_b64 exec, 1
        global_atomic_add {atomic}
        WAIT
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc1 done
        global_load_dword v6, v1, s[8:9] sc1
        done:
    """
    # Workgroup 0 ends before the other starts.
    limits = emu.Limits(resident=1)
    assert run(build("gfx942", body), 256, 4, 4, groups=2, limits=limits).kinds == expected


def test_lockstep_gives_the_result_that_a_race_has_when_waves_keep_pace():
    body = """
        v_mov_b32 v2, 0
        ds_write_b32 v2, v2
        WAIT
        BARRIER
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 early
        .fill 40, 4, 0xbf800000
        v_mov_b32 v3, 7
        ds_write_b32 v2, v3
        s_endpgm
        early:
        ds_read_b32 v3, v2
        WAIT
        global_store_dword v2, v3, s[8:9]
    """
    code = build("gfx942", body, lds=4)
    for lockstep, value in ((False, 7), (True, 0)):
        assert run(code, 4, waves=2, check=False, lockstep=lockstep).result()[0] == value
        assert run(code, 4, waves=2, lockstep=lockstep).kinds == ["lds-race"]


@pytest.mark.parametrize(("barrier", "expected"), [("BARRIER", []), ("", ["global-race"])])
def test_a_repeated_store_must_follow_what_the_first_replaced(barrier, expected):
    """Wave 0 of the second workgroup takes the flag, and both its waves store one value."""
    body = f"""
        v_and_b32 v1, 255, v1
        v_mov_b32 v2, 0
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc0 second
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 done
        global_store_dword v1, v2, s[8:9] sc1
        WAIT
        v_mov_b32 v3, 1
        global_store_dword v2, v3, s[10:11] sc1
        s_endpgm
        second:
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc0 other
        poll:
        global_load_dword v3, v2, s[10:11] sc1
        WAIT
        v_cmp_eq_u32 vcc, 0, v3
        s_cbranch_vccnz poll
        {barrier}
        store:
        global_store_dword v1, v1, s[8:9] sc1
        done:
        s_endpgm
        other:
        {barrier}
        s_branch store
    """
    assert kinds_in_any_order(build("gfx942", body), 256, 4, waves=2, groups=2) == expected
