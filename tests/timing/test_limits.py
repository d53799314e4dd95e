"""Estimates respect the power limit and hard floors, and follow a kernel's work alone."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import timing_floors
from gemmsmith import api
from gemmsmith.devices import find_device
from gemmsmith.devices.power import clock_share
from tests.support.timed import HUGE, MULTIPLIES, looped, streaming, timed

MI300X = find_device("mi300x")


def test_fewer_cycles_buy_little_at_the_power_limit():
    """On MI300X, a GEMM with 9% fewer cycles an iteration was 1% faster."""
    busy = MULTIPLIES.replace("\n", "\nv_mov_b32 v20, v21\nv_mov_b32 v22, v21\n")
    loose, tight = (timed(looped(busy + idle, 5000), groups=304) for idle in ("\ns_nop 12", ""))
    assert loose.loop_cycles / tight.loop_cycles > 1.06
    assert 1 < loose.time_us / tight.time_us < 1.02


def test_more_activity_never_gives_a_higher_clock_or_less_work():
    activity = np.linspace(0.01, 2, 200)
    share = clock_share(MI300X.constants, activity)
    assert share[0] == 1 and (np.diff(share) <= 0).all() and (np.diff(share * activity) > 0).all()


@pytest.mark.parametrize("name", ["mi300x", "mi355x"])
def test_nothing_is_quicker_than_the_shortest_launch_measured(name):
    device = find_device(name)
    empty, longer = (timed(body, device.arch, device=device) for body in ("s_nop 0", "s_nop 15"))
    assert timing_floors.SHORTEST_US[name] <= empty.time_us < longer.time_us


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("device", "kind"), [("mi300x", "bf16"), ("mi300x", "fp8 block"), ("mi355x", "mxfp4")]
)
def test_our_kernels_beat_no_floor(device, kind):
    for size in timing_floors.SIZES:
        ratios = timing_floors.over_floors(device, kind, size)
        assert ratios.pop("best") > 0.95 and min(ratios.values()) >= 1


def test_an_oversized_buffer_adds_no_traffic():
    """Every workgroup streams the same 16 MiB, which is more than L2 keeps between rounds."""
    exact, oversized = (
        timed(streaming(0, 4096), groups=6000, buffers=(size,) * 3) for size in (16 << 20, HUGE)
    )
    assert exact.memory_bytes == 16 << 20
    assert oversized.memory_bytes == pytest.approx(exact.memory_bytes, rel=0.01)
    assert oversized.time_us == pytest.approx(exact.time_us, rel=0.01)


def test_rows_a_power_of_two_apart_crowd_a_channel():
    def with_pitch(pitch):
        rows = f"v_mul_u32_u24 v2, {pitch}, v0"
        load = "global_load_dwordx4 v[4:7], v2, s[8:9]\ns_add_u32 s8, s8, 128\nWAIT"
        return timed(looped(load, 24, rows), waves=1, groups=304).time_us

    assert with_pitch(4096) > 1.02 * with_pitch(4096 + 256)


def test_stream_k_skips_its_steady_tiles():
    settings = {"stream": "all", "workgroups": 8}
    kernel = api.gemm(
        "gfx942", size=(512, 512, 256), tile="64x64", stream_k=True, settings=settings, check=False
    ).kernel
    few, many = (api.profile(kernel, size=(1024, n, 256)) for n in (512, 16384))
    assert len(many.sampled.workload.typical.steps) < 2 * len(few.sampled.workload.typical.steps)
    assert many.executed_flops == pytest.approx(many.flops, rel=0.01)


@pytest.mark.parametrize(
    ("instruction", "kind"),
    [
        ("v_smfmac_f32_16x16x32_f16 a[0:3], v[8:9], v[12:15], v16", "sparse GEMM"),
        ("v_mfma_f64_16x16x4_f64 a[0:7], v[8:9], v[10:11], a[0:7]", "f64 GEMM"),
        ("v_mfma_f32_16x16x4_f32 a[0:3], v8, v10, a[0:3]", "f32 GEMM"),
    ],
)
def test_a_kind_of_gemm_that_was_not_timed_claims_no_error(instruction, kind):
    result, dense = (
        replace(timed(looped(body)), is_gemm=True) for body in (instruction, MULTIPLIES)
    )
    assert (result.kind, result.error) == (kind, None)
    assert dense.error.left_out and "left out of the fit" in dense.accuracy
