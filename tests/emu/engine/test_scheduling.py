"""Divergence, polling, limits, and watching a run. Nothing here may hang."""

import numpy as np
import pytest

from gemmsmith import emu
from gemmsmith.errors import GemmsmithError
from tests.support.snippets import build, run

TRIANGLE = """
    s_lshl1_add_u32 s4, s2, s3
    s_mov_b32 s5, 0
    v_lshlrev_b32 v2, 2, s4
    again: s_add_u32 s5, s5, s4
    s_sub_u32 s4, s4, 1
    s_cbranch_scc0 again
    BARRIER
    v_mov_b32 v3, s5
    global_store_dword v2, v3, s[8:9]
"""
# Every workgroup but the last waits for the next one's flag, and then sets its own.
CHAIN = """
    s_lshl_b32 s4, s2, 2
    s_mov_b32 s6, 0
    s_cmp_eq_u32 s2, {last}
    s_cbranch_scc1 set
    poll: s_load_dword s5, s[8:9], s4 offset:4 glc
    {each_lap}
    WAIT
    s_cmp_eq_u32 s5, 0
    s_cbranch_scc1 poll
    set: s_mov_b32 s5, 1
    s_store_dword s5, s[8:9], s4 glc
"""


@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize("check", [False, True])
def test_waves_that_loop_differently_each_get_their_own_result(seed, check):
    ran = run(build("gfx942", TRIANGLE), 80, waves=2, groups=10, seed=seed, check=check)
    assert ran.result().tolist() == [n * (n + 1) // 2 for n in range(20)]


def test_waves_that_part_step_together_again():
    counts = []
    run(
        build("gfx942", TRIANGLE),
        80,
        waves=2,
        groups=10,
        observer=lambda each: counts.append(len(each.waves)),
    )
    assert min(counts) == 1 and counts[-1] == 20


def test_seeds_give_different_orders_and_repeat_them():
    def order(seed):
        seen = []
        run(build("gfx942", TRIANGLE), 80, waves=2, groups=4, seed=seed, observer=seen.append)
        return [(each.instruction.address, each.waves.tolist()) for each in seen]

    assert order(1) == order(1) != order(2)


@pytest.mark.parametrize("each_lap", ["", "s_add_u32 s6, s6, 1"])
def test_workgroups_may_wait_for_those_that_have_not_started(each_lap):
    body = CHAIN.format(last=599, each_lap=each_lap).replace("s4 offset:4 glc", "2396 glc")
    assert run(build("gfx942", body), 2400, groups=600).result().all()


def test_the_holder_of_a_lock_runs_before_those_that_spin_on_it():
    body = """
        s_mov_b64 exec, 1
        v_mov_b32 v2, 1
        v_mov_b32 v3, 0
        again: global_atomic_cmpswap v4, v3, v[2:3], s[10:11] sc0
        WAIT
        v_cmp_eq_u32 vcc, 1, v4
        s_cbranch_vccnz again
        global_load_dword v4, v3, s[8:9] sc1
        WAIT
        v_add_u32 v4, 1, v4
        global_store_dword v3, v4, s[8:9] sc1
        WAIT
        global_atomic_swap v3, v3, s[10:11]
    """
    seen, groups = [], 70
    ran = run(
        build("gfx942", body),
        4,
        4,
        groups=groups,
        check=False,
        observer=seen.append,
    )
    assert ran.result().tolist() == [groups]
    tries = sum(len(each.waves) for each in seen if "cmpswap" in each.instruction.name)
    assert tries <= 3 * groups


def test_a_chain_of_waits_needs_its_workgroups_resident():
    code = build("gfx942", CHAIN.format(last=5, each_lap=""))
    assert run(code, 24, groups=6).result().all()
    crowded = run(code, 24, groups=6, limits=emu.Limits(resident=5))
    assert crowded.kinds == ["deadlock"] and "cannot start" in crowded.message
    alone = run(code, 24, groups=6, workgroups=[(2, 0, 0)], check=False)
    assert "run that one too" in alone.message and not alone.outcome.completed


@pytest.mark.parametrize(
    ("arch", "body", "words"),
    [
        ("gfx942", "again: s_branch again", "loops for ever"),
        ("gfx942", "again: s_not_b32 s8, s8\nBARRIER\ns_branch again", "loops for ever"),
        ("gfx942", "again: s_add_u32 s8, s8, 1\ns_branch again", "limit of 5,000"),
        ("gfx942", "again: v_add_u32 v0, 1, v0\ns_branch again", "limit of 5,000"),
        ("gfx1201", "s_barrier_wait -1", "waits at the workgroup barrier"),
    ],
)
@pytest.mark.parametrize("seed", [None, 0])
def test_what_never_ends_is_a_deadlock(arch, body, words, seed):
    ran = run(build(arch, body), waves=2, limits=emu.Limits(steps=5000), seed=seed)
    assert ran.kinds == ["deadlock"] and not ran.outcome.completed
    assert words in ran.message or seed is not None


def test_a_barrier_does_not_wait_for_waves_that_have_ended():
    body = (
        "s_cmp_eq_u32 s3, 0\ns_cbranch_scc0 done\nBARRIER\nglobal_store_dword v1, v0, s[8:9]\ndone:"
    )
    assert run(build("gfx942", body), 256, waves=3).result().tolist() == list(range(64))


def test_a_cluster_knows_its_members_and_shares_a_barrier():
    body = """
        s_and_b32 s4, ttmp6, 15
        s_lshl2_add_u32 s4, ttmp9, s4
        v_lshlrev_b32 v2, 2, s4
        v_mov_b32 v3, s4
        global_store_b32 v2, v3, s[10:11] scope:SCOPE_DEV
        WAIT
        s_barrier_signal -3
        s_barrier_wait -3
        v_xor_b32 v4, 12, v2
        global_load_b32 v3, v4, s[10:11] scope:SCOPE_DEV
        WAIT
        global_store_b32 v2, v3, s[8:9]
    """
    for seed in (None, 0):
        ran = run(build("gfx1250", body), 32, 32, groups=8, cluster=(4, 1, 1), seed=seed)
        assert ran.result().tolist() == [3, 2, 1, 0, 7, 6, 5, 4]


def test_chosen_workgroups_of_a_huge_grid():
    code = build("gfx942", "v_mov_b32 v2, s2\nglobal_store_dword v1, v2, s[8:9]")
    assert set(run(code, 256, groups=13_312_000, workgroups=[(13_311_999, 0, 0)]).result()) == {
        13_311_999
    }
    with pytest.raises(GemmsmithError, match="13,312,000 waves, and the limit is"):
        run(code, 256, groups=13_312_000)


def test_the_memory_limit_stops_a_kernel_that_touches_too_much():
    body = """
        v_lshlrev_b32 v2, 12, v0
        again: global_store_dword v2, v0, s[8:9]
        s_add_u32 s8, s8, 1 << 18
        s_branch again
    """
    with pytest.raises(GemmsmithError, match="memory limit of 2,000,000 bytes"):
        run(build("gfx942", body), 1 << 34, limits=emu.Limits(memory=2_000_000))


def test_a_trace_shows_one_waves_registers():
    events = []
    trace = emu.Trace(events.append, workgroup=(1, 0, 0), wave=1)
    run(build("gfx942", TRIANGLE), 80, waves=2, groups=3, trace=trace)
    assert [int(event.written["s5"][0]) for event in events if "s5" in event.written] == [
        0,
        3,
        5,
        6,
        6,
    ]
    assert events[-1].text == "s_endpgm" and events[-1].line
    assert np.array_equal(
        next(e for e in events if "v1" in e.written).written["v1"], 4 * np.arange(64, 128)
    )


def test_an_observer_sees_addresses_and_the_outcome_counts_bytes():
    seen = []
    code = build(
        "gfx942", "global_load_dword v2, v1, s[8:9]\nds_write_b32 v1, v0 offset:8", lds=520
    )
    ran = run(code, 512, waves=2, groups=3, observer=seen.append)
    ((action, access),) = seen[-2].accesses
    assert action == "lds store" and access.addresses[1, :2].tolist() == [264, 268]
    assert ran.outcome.traffic[ran.buffers[0]].read == 3 * 512
    assert ran.outcome.instructions == 6 * len(seen)
