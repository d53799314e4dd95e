"""A short K, with A in registers."""

import json
from unittest.mock import Mock

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.artifacts.library import ANY_SIZE
from gemmsmith.emu import load_code_object
from gemmsmith.emu.reach import coverage
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.candidates import candidates, cheap_us, pinned
from gemmsmith.gemm.request import Request
from gemmsmith.hip import kernels
from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.tune.fitting import unfitted
from gemmsmith.verify.cases import check_paths, run_case
from gemmsmith.verify.samples import Case
from tests.support.gemms import BF16, code_of, kernel, matmul, rounded, whole

SHORT = Size(8192, 8192, 512)
ROW_SCALES = {"scale_a": "vector", "scale_b": "vector"}


def resident(arch="gfx950", kind="bf16", k=128, tile="128x64", workgroups=6, **options):
    return kernel(arch, kind, tile=tile, resident_k=k, workgroups=workgroups, **options)


def first_plan(request, size):
    return next(request.planner(Size(*size)).plans())


def keeps_a(built, *size, **case):
    """Whether a call, which must be right, loads A to AGPRs, as only that loop does."""
    code = load_code_object(built.code_object)
    assert run_case(code, built.record, Case(Size(*size), **case)) == []
    missed = coverage(code, [code.kernel(built.record.name)]).missed
    return not any(str(each).startswith("buffer_load_dwordx4 a[") for each in missed)


def test_ragged_rows_and_columns():
    a, b = whole(136, 128), whole(128, 90)
    assert np.array_equal(matmul(resident(), a, b, seed=1).d, rounded(a @ b, BF16))


@pytest.mark.parametrize(
    ("size", "case", "is_served"),
    [
        ((8, 20, 128), {"gap": 3}, True),
        ((8, 20, 128, 2), {}, True),
        ((8, 20, 192), {}, False),
        ((9, 20, 128), {}, False),
        ((8, 20, 128), {"beta": 1}, False),
        ((8, 20, 128), {"alpha": 2}, False),
        ((8, 5, 128), {"gap": SIZE_LIMIT}, False),
        ((136, 5, 128), {"sharers": 1}, False),
    ],
    ids=str,
)
def test_other_calls_go_tile_by_tile(size, case, is_served):
    assert keeps_a(resident(), *size, **case) == is_served


@pytest.mark.parametrize(
    ("arch", "kind", "k", "options"),
    [
        ("gfx942", "fp8", 256, {"block_scales": True, "feed_a": "shuffled"}),
        pytest.param(
            "gfx950",
            "fp8",
            1536,
            {"block_scales": True, "scale_order": "rows", "tile": "256x64"},
            marks=pytest.mark.sweep,
        ),
        pytest.param(
            "gfx950",
            "i8",
            128,
            {"out_type": "f32", "tile": "256x64", **ROW_SCALES},
            marks=pytest.mark.sweep,
        ),
        pytest.param(
            "gfx90a",
            "f16",
            320,
            {"bias": "n", "activation": "gelu", "batching": "pointers"},
            marks=pytest.mark.sweep,
        ),
    ],
    ids=str,
)
def test_types_scales_and_epilogues(arch, kind, k, options):
    built = resident(arch, kind, k, **options)
    assert keeps_a(built, built.record.tile[0] + 16, 269, k, gap=8, sharers=4)


def bounded(x, gain: "n", floor: "value" = -1):  # noqa: F821
    return np.where(floor < 0, np.maximum(x * gain, floor), x)


@pytest.mark.sweep
def test_a_users_function():
    assert keeps_a(resident(epilogue=bounded), 24, 100, 128, sharers=1)


@pytest.mark.sweep
def test_a_nan_of_any_payload_stays_one():
    built = resident("gfx942", "fp8", 128, **ROW_SCALES)
    scales = np.array([0x7FFF_FFFF, 0xFFFF_FFFF] * 4, np.uint32).view(np.float32)
    inputs = {"scale_a": scales, "scale_b": np.ones(5, np.float32)}
    assert np.isnan(matmul(built, whole(8, 128), whole(128, 5), inputs=inputs).d).all()


@pytest.mark.sweep
def test_the_check_reaches_all_of_both_loops():
    built = resident("gfx950", "fp8", 256, **ROW_SCALES)
    checked = check_paths(code_of(built.code_object), built.record, brief=True)
    assert (checked.findings, checked.coverage.unreached) == ([], 0)


def test_the_record_needs_no_workspace_and_no_share_of_k():
    record = resident().record
    assert record.schedule(Size(300, 300, 128)) == ({"groups": 6}, [6], {}, None)
    assert json.loads(record.to_json())["work"]["resident_k"] == 128
    assert unfitted(record, 256, 1).work == "tiles"


def test_it_is_planned_where_it_gains():
    request = Request("mi355x")
    plan = first_plan(request, SHORT)
    assert (plan.resident.k, plan.tile[0], plan.work.groups) == (512, 256, 256)
    assert next(candidates(request, SHORT)) == pinned(request, plan)
    assert first_plan(pinned(request, plan), ANY_SIZE) == plan
    without = request.with_settings({"resident_k": 0})
    assert cheap_us(pinned(request, plan), SHORT) < 0.8 * cheap_us(without, SHORT)
    assert not first_plan(without, SHORT).resident
    for size in ((8192, 16, 512), (8192, 8192, 520), (8191, 8192, 512), (8192, 8192, 4096)):
        assert not first_plan(request, size).resident


def test_a_class_of_sizes_is_planned_for_as_its_members_are():
    for size in (Size(8192, 8000, 768), Size(8192, 8000, 1000), Size(8191, 8000, 512)):
        own, similar = (
            first_plan(Request("mi355x"), x).resident for x in (size, kernels.size_class(size))
        )
        assert own == similar


def test_a_call_that_adds_c_gets_a_kernel_without_the_loop(monkeypatch):
    monkeypatch.setattr(kernels, "_cached", lambda pinned: Mock(pinned=dict(pinned.settings)))
    monkeypatch.setattr(kernels, "_for_class", kernels._for_class.__wrapped__)
    for is_usual, k in ((True, "512"), (False, "0")):
        chosen = kernels.kernel_for(Request("mi355x"), SHORT, None, is_usual=is_usual)
        assert chosen.pinned["resident_k"] == k


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"arch": "gfx1100"}, "CDNA 2 to 4"),
        ({"layout": "NN"}, "layout TN"),
        ({"kind": "mxfp4", "k": 256}, "not MX"),
        ({"k": 200}, "multiple of 64 that fits the registers and LDS, such as 192"),
        ({"split_k": 2}, "does not share K"),
        ({"amax": True}, "its epilogue"),
        ({"batching": "grouped"}, "no groups"),
    ],
    ids=str,
)
def test_refusals(options, reason):
    with pytest.raises(GemmsmithError, match=f"resident_k=.* is refused: .*{reason}"):
        resident(**options)


def test_a_tile_that_cannot_hold_k_is_refused():
    with pytest.raises(GemmsmithError, match="resident_k=1024 needs 128 rows"):
        resident(k=1024, tile="256x64")


@pytest.mark.sweep
def test_the_forecast_is_near_the_timing_model():
    built = api.gemm("mi355x", size=SHORT, check=False).kernel
    time_us = api.profile(built, "mi355x", size=SHORT).time_us
    assert cheap_us(Request("mi355x"), SHORT) == pytest.approx(time_us, rel=0.1)
