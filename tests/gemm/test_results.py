"""Plain GEMMs against NumPy."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmsmith import api
from tests.support.gemms import (
    BF16,
    findings_at,
    kernel,
    matmul,
    normal,
    partly_in_sweep,
    rounded,
    whole,
)

TWO = ["gfx942", "gfx1250"]
LAYOUTS = ["NN", "NT", "TN", "TT"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("arch", TWO)
def test_ragged_batches_with_alpha_beta_and_gaps(arch, layout):
    a, b, c = whole(2, 71, 139), whole(2, 139, 45), whole(2, 71, 45)
    built = kernel(arch, "f16", layout, "64x32x64", out_type="f32")
    gaps = {"lda": 150, "ldb": 141, "ldc": 72, "ldd": 77}
    result = matmul(built, a, b, c=c, alpha=0.5, beta=-3, **gaps)
    assert np.array_equal(result.d, 0.5 * a @ b - 3 * c)


@pytest.mark.parametrize(("kind", "dtype"), [("bf16", BF16), ("f16", np.float16)])
@pytest.mark.parametrize("arch", TWO)
def test_results_round_to_nearest_even(arch, kind, dtype):
    a, b = whole(40, 96, most=30), whole(96, 33, most=30)
    exact = a.astype(np.float64) @ b
    spacing = np.spacing(np.abs(exact).astype(dtype)).astype(np.float64)
    assert np.count_nonzero(np.abs(exact - rounded(exact, dtype)) == spacing / 2) > 20, "no ties"
    assert np.array_equal(matmul(kernel(arch, kind), a, b).d, rounded(exact, dtype))


@pytest.mark.parametrize("arch", TWO)
def test_the_planners_own_kernel_on_random_numbers(arch):
    a, b = normal(301, 203), normal(203, 270)
    d = matmul(kernel(arch, tile=None), a, b).d
    assert np.allclose(d, rounded(a, BF16) @ rounded(b, BF16), rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("arch", TWO)
def test_nan_and_infinity_reach_only_their_own_results(arch):
    a, b = np.ones((33, 40), np.float32), np.ones((40, 35), np.float32)
    a[32, 39], a[3, 0], b[7, 34] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,kn->mn", a, b)
    assert np.array_equal(matmul(kernel(arch, "bf16", "NT"), a, b).d, expected, equal_nan=True)


@pytest.mark.parametrize("arch", TWO)
def test_an_empty_k_leaves_beta_times_c_even_with_an_infinite_alpha(arch):
    c = whole(5, 3)
    result = matmul(kernel(arch), np.zeros((5, 0)), np.zeros((0, 3)), c=c, alpha=np.inf, beta=2)
    assert np.array_equal(result.d, 2 * c)


def test_one_matrix_serves_a_whole_batch():
    a, b = whole(20, 33), whole(3, 33, 17)
    assert np.array_equal(matmul(kernel(out_type="f32"), a, b).d, a @ b)


@pytest.mark.parametrize("arch", TWO)
@settings(max_examples=25)
@given(
    layout=st.sampled_from(LAYOUTS),
    size=st.tuples(*[st.integers(0, 70)] * 2, st.integers(0, 140), st.integers(1, 2)),
    gap=st.sampled_from([0, 0, 1, 5]),
    beta=st.sampled_from([0, 1]),
)
def test_any_size(arch, layout, size, gap, beta):
    assert findings_at(kernel(arch, "bf16", layout, "32x32x32"), *size, gap=gap, beta=beta) == []


@pytest.mark.parametrize("layout", ["NT", "TN"])
@pytest.mark.parametrize("arch", [*TWO, "gfx950"])
def test_the_widest_leading_dimensions(arch, layout):
    built = kernel(arch, "bf16", layout, "32x32x32")
    assert findings_at(built, 35, 33, 70, 2, beta=1, gap=2**31) == []


@pytest.mark.parametrize("leading", [2**25 - 2, 2**25 - 1, 2**25, 2**25 + 1])
def test_where_a_tile_stops_fitting_one_descriptor(leading):
    a, b = whole(33, 64), whole(64, 33)
    built = kernel("gfx942", "bf16", "TN", "32x32x32", out_type="f32")
    assert np.array_equal(matmul(built, a, b, lda=leading, ldb=leading, ldd=leading // 2).d, a @ b)


TILES = ["16x16", "48x96", "96x32", "192x224", "16x256"]


@pytest.mark.sweep
@pytest.mark.parametrize(("tile", "layout"), list(zip(TILES, LAYOUTS * 2, strict=False)))
@pytest.mark.parametrize("arch", TWO)
def test_the_whole_check_of_each_tile(arch, tile, layout):
    result = api.check(kernel(arch, "bf16", layout, tile))
    assert result.findings == []
    assert len(result.checked) > 10


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_a_nan_with_a_full_payload_stays_nan_in_bf16(arch):
    scales = np.ones(32, np.float32)
    scales.view(np.uint32)[[0, 13, 31]] = 0x7FFF_FFFF, 0xFFFF_FFFF, 0x7FFF_8000
    built = kernel(arch, tile="32x32", scale_a="vector")
    d = matmul(built, np.ones((32, 16)), np.ones((16, 20)), inputs={"scale_a": scales}).d
    assert np.array_equal(d, 16 * scales[:, None] * np.ones(20), equal_nan=True)


@pytest.mark.parametrize("k", [8, 72, 73, 124])
def test_a_ragged_block_goes_to_lds_whether_or_not_its_end_cuts_a_load(k):
    a, b = whole(37, k), whole(k, 21)
    built = kernel("gfx950", tile="64x32x64", feed="lds", out_type="f32")
    assert np.array_equal(matmul(built, a, b, lda=130, ldb=k).d, a @ b)


@pytest.mark.parametrize(
    ("arch", "options"),
    [
        ("gfx950", {"lds_buffers": 3}),
        pytest.param("gfx942", {"feed_a": "shuffled"}, marks=pytest.mark.sweep),
        pytest.param("gfx1250", {"lds_buffers": 4}, marks=pytest.mark.sweep),
    ],
)
def test_a_short_loop_is_left_for_its_drain_from_every_iteration(arch, options):
    built = kernel(arch, "f16", tile="32x32x64", out_type="f32", **options)
    last = built.assembly.partition(".Lonly_block:")[2].partition(".Ldrained:")[0]
    assert "mma" in last or "mfma" in last
    assert not re.findall(r"(?:buffer|tensor)_load", last)
    for k in (*range(0, 7 * 64, 64), 200):
        a, b = whole(8, k), whole(k, 3)
        assert np.array_equal(matmul(built, a, b).d, a @ b)


@pytest.mark.parametrize("arch", partly_in_sweep(["gfx942", "gfx1250"], "gfx942"))
def test_an_edge_that_cuts_no_run_takes_the_usual_way(arch):
    scales = {"scale_a": "vector", "scale_b": "vector"}
    built = kernel(arch, "i8", tile="96x48x64", waves="1x1", out_type="bf16", **scales)
    usual, _, rare = built.assembly.partition("What rarely runs")
    assert "global_store" in rare
    assert "global_store" not in usual
    for m in (8, 40, 96 + 56):
        assert findings_at(built, m, 35, 64, gap=8) == []
