"""What accesses cost beyond the compute unit."""

import numpy as np
import pytest

from gemmsmith.devices import find_device
from gemmsmith.timing.accesses import Detail
from gemmsmith.timing.estimate import estimate
from gemmsmith.timing.walk import Walker
from tests.support import snippets
from tests.support.timed import HUGE, looped, timed


@pytest.mark.parametrize(("mask", "cluster", "near"), [(0, 4, 512), (0xF, 4, 128), (0xF, 1, 512)])
def test_l2_sends_a_multicast_once(mask, cluster, near):
    body = f"""
        s_mov_b32 m0, {mask}
        v_lshlrev_b32 v2, 4, v0
        cluster_load_b128 v[4:7], v2, s[8:9]
    """
    code = snippets.build("gfx1250", body)
    launch = snippets.launch(code, HUGE, groups=4, cluster=(cluster, 1, 1))
    workload = estimate(code, [launch], find_device("gfx1250")).sampled.workload
    assert workload.demand.near.sum() == near


@pytest.mark.parametrize(("shift", "far"), [(4, 512), (5, 1024), (7, 4096)])
def test_a_store_pays_for_whole_lines_where_the_device_says_so(shift, far):
    body = f"v_lshlrev_b32 v2, {shift}, v0\nglobal_store_b128 v2, v[4:7], s[8:9]"
    device = find_device("gfx1250").refitted({"partial_lines": 1})
    assert timed(body, "gfx1250", waves=1, device=device).timed.traffic.far.sum() == far


@pytest.fixture
def details(monkeypatch):
    """Of each walk."""
    seen, start = [], Walker.start
    monkeypatch.setattr(Walker, "start", lambda own, at: seen.append(own.detail) or start(own, at))
    return seen


def test_a_gather_is_traced_without_the_data(details):
    body = """
        global_load_dword v4, v1, s[8:9]
        WAIT
        global_load_dwordx4 v[8:11], v4, s[10:11]
    """
    rows = np.arange(64, dtype=np.uint32) * 4096
    workload = timed(body, waves=1, buffers=(rows, HUGE)).sampled.workload
    assert workload.demand.near.sum() == 256 + 64 * 128
    assert details == [Detail.WORDS, Detail.INDICES]


def test_a_branch_for_nan_needs_no_data(details):
    body = """
        global_load_dwordx4 v[4:7], v1, s[8:9]
        WAIT
        v_cmp_u_f32 vcc, v4, v5
        s_cbranch_vccz done
        global_store_dword v1, v4, s[10:11]
        done:
    """
    workload = timed(looped(body, 100_000), waves=1).sampled.workload
    assert "store" not in [each.action for each in workload.streams]
    assert len(workload.typical.steps) < 1000
    assert details == [Detail.WORDS]


def test_an_index_that_the_kernel_stored_is_not_read_stale():
    body = """
        v_lshlrev_b32 v2, 12, v0
        global_store_dword v1, v2, s[8:9]
        WAIT
        global_load_dword v4, v1, s[8:9]
        WAIT
        global_load_dwordx4 v[8:11], v4, s[10:11]
    """
    workload = timed(body, waves=1, buffers=(256, HUGE)).sampled.workload
    assert workload.demand.near.sum() == 2 * 256 + 64 * 128
