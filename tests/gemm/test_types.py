"""Number formats, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.targets import TARGETS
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

EIGHT_BITS = {
    "fp8ocp": ml_dtypes.float8_e4m3fn,
    "bf8ocp": ml_dtypes.float8_e5m2,
    "fp8fnuz": ml_dtypes.float8_e4m3fnuz,
    "bf8fnuz": ml_dtypes.float8_e5m2fnuz,
}
MX = {
    "mxfp8": (ml_dtypes.float8_e4m3fn, 8),
    "mxfp6": (ml_dtypes.float6_e2m3fn, 2),
    "mxfp4": (ml_dtypes.float4_e2m1fn, 2),
}


@pytest.mark.parametrize("arch", partly_in_sweep(TARGETS, *list(TARGETS)[::4]))
def test_every_target(arch):
    assert findings_at(kernel(arch, "f16", "NN", "32x32x32"), 35, 33, 70, beta=1) == []


@pytest.mark.parametrize("arch", ["gfx1030", "gfx1100", "gfx1201"])
def test_wave64_where_it_is_not_the_default(arch):
    built = kernel(arch, "f16", "TT", "32x32x32", wave=64)
    assert "waves of 64" in built.record.plan["tile"]
    assert findings_at(built, 35, 33, 70, beta=1) == []


@pytest.mark.parametrize("kind", EIGHT_BITS)
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
@pytest.mark.sweep
def test_every_8_bit_code_is_multiplied_as_its_specification_says(arch, kind):
    with np.errstate(invalid="ignore"):
        column = np.arange(256, dtype=np.uint8).view(EIGHT_BITS[kind]).astype(np.float32)[:, None]
    built = kernel(arch, kind, tile="64x16", out_type="f32")
    assert np.array_equal(matmul(built, column, np.ones((1, 1))).d, column, equal_nan=True)


def test_fp8_is_the_targets_own_kind():
    assert kernel("gfx942", "fp8").record.a_type == "fp8fnuz"
    assert kernel("gfx950", "fp8").record.a_type == "fp8ocp"


@pytest.mark.parametrize("kind", EIGHT_BITS)
def test_8_bit_results_saturate_and_keep_nan(kind):
    dtype = EIGHT_BITS[kind]
    top = float(ml_dtypes.finfo(dtype).max)
    column = np.array([0.3, -17, 0.001, 1e6, -1e6, np.inf, np.nan], np.float32)[:, None]
    d = matmul(kernel("gfx942", "f32", out_type=kind), column, np.ones((1, 1))).d
    assert np.array_equal(d, rounded(np.clip(column, -top, top), dtype), equal_nan=True)


@pytest.mark.parametrize("arch", ["gfx908", "gfx942", "gfx1030", "gfx1100", "gfx1250"])
def test_i8_is_signed_and_exact(arch):
    a, b, c = whole(35, 150, most=127), whole(150, 17, most=127), whole(35, 17, most=2**20)
    a[0] = b[:, 0] = -128
    result = matmul(kernel(arch, "i8", "NN"), a, b, c=c, alpha=3, beta=-2)
    assert result.d.dtype == np.int32
    assert np.array_equal(result.d, 3 * (a.astype(int) @ b.astype(int)) - 2 * c.astype(int))


def test_i8_results_saturate():
    d = matmul(
        kernel("gfx942", "i8", out_type="i8"), np.array([[100], [-100], [5]]), [[5]], alpha=0.5
    )
    assert d.d.ravel().tolist() == [127, -128, 12]


@pytest.mark.parametrize("arch", ["gfx90a", "gfx950", "gfx1100"])
def test_f64_keeps_its_digits(arch):
    a, b = normal(20, 37).astype(np.float64) / 3, normal(37, 18).astype(np.float64) / 7
    assert np.allclose(
        matmul(kernel(arch, "f64", "NT"), a, b, alpha=0.1).d, 0.1 * a @ b, 1e-13, 1e-14
    )


@pytest.mark.parametrize(
    ("arch", "kinds", "dtypes"),
    [
        ("gfx942", ("f16", "bf16"), (np.float16, BF16)),
        ("gfx942", ("fp8", "f16"), (ml_dtypes.float8_e4m3fnuz, np.float16)),
        ("gfx1201", ("bf16", "i8"), (BF16, np.int8)),
        ("gfx950", ("bf8", "fp8"), (ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn)),
    ],
)
@pytest.mark.sweep
def test_inputs_of_different_types(arch, kinds, dtypes):
    a, b = rounded(4 * normal(33, 70), dtypes[0]), rounded(4 * normal(70, 20), dtypes[1])
    built = kernel(arch, kinds[0], "NN", type_b=kinds[1], out_type="f32")
    assert np.allclose(matmul(built, a, b).d, a @ b, atol=1e-3)


def by_the_ocp_rule(values, dtype, top_exponent):
    blocks = values.reshape(len(values), -1, 32).astype(np.float64)
    scale = 2 ** (np.floor(np.log2(np.abs(blocks).max(2, keepdims=True))) - top_exponent)
    top = float(ml_dtypes.finfo(dtype).max)
    return (rounded(np.clip(blocks / scale, -top, top), dtype) * scale).reshape(values.shape)


@pytest.mark.parametrize("kind", MX)
@pytest.mark.parametrize(
    ("arch", "layout"), [("gfx950", "TN"), ("gfx1250", "TN"), ("gfx942", "NT")]
)
def test_mx_formats(arch, layout, kind):
    spread = 2.0 ** whole(36, 5, most=6).repeat(32, axis=1)
    a, b = normal(36, 160) * spread, normal(160, 20) / 100
    expected = by_the_ocp_rule(a, *MX[kind]) @ by_the_ocp_rule(b.T, *MX[kind]).T
    result = matmul(kernel(arch, kind, layout, out_type="f32"), a, b)
    assert np.allclose(result.d, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("arch", ["gfx950", "gfx942"])
def test_given_mx_scales_are_used_and_a_nan_scale_spoils_its_block(arch):
    scales = np.array([[4.0, 0.25], [np.nan, 1]])
    a = np.array([[5.0] * 32 + [1.25] * 32, [1.0] * 64])
    d = matmul(kernel(arch, "mxfp4", out_type="f32"), a, np.ones((64, 1)), a_scales=scales).d
    assert np.array_equal(d, [[32 * 4 + 32 * 1.0], [np.nan]], equal_nan=True)


def test_a_formats_constraints_are_stated_and_enforced():
    built = kernel("gfx950", "mxfp4")
    assert (built.record.multiples.k, built.record.multiples.lda) == (32, 2)
    with pytest.raises(GemmsmithError, match="to K = 64"):
        api.matmul(built, np.ones((2, 33)), np.ones((33, 2)))
    with pytest.raises(GemmsmithError, match="in steps of 2"):
        api.matmul(built, np.ones((2, 32)), np.ones((32, 2)), lda=33)
    with pytest.raises(GemmsmithError, match="power of two"):
        api.matmul(built, np.ones((1, 32)), np.ones((32, 1)), a_scales=[[3.0]])


@pytest.mark.parametrize(
    ("arch", "options"),
    [
        *((arch, {"tile": "64x32"}) for arch in ("gfx908", "gfx942", "gfx1201", "gfx1250")),
        ("gfx950", {"tile": "64x32x128", "lds_buffers": 4}),  # as many blocks of scales
        ("gfx950", {"tile": "256x256x128"}),  # it fits only if fragments borrow registers
        ("gfx950", {"tile": "256x256x128", "feed_a": "shuffled"}),  # and A passes through LDS
        ("gfx1250", {"tile": "64x32x128", "feed_a": "shuffled"}),  # by the tensor data mover
    ],
)
@pytest.mark.sweep
def test_scales_for_blocks_of_128(arch, options):
    a_scales, b_scales = 1 + np.abs(normal(2, 6)), 1 + np.abs(normal(6, 130))
    a = whole(140, 700) * a_scales.repeat(128, 0).repeat(128, 1)[:140, :700].astype(np.float64)
    b = whole(700, 130) * b_scales.repeat(128, 0)[:700].astype(np.float64)
    built = kernel(arch, "fp8", out_type="f32", block_scales=True, **options)
    assert np.allclose(
        matmul(built, a, b, a_scales=a_scales, b_scales=b_scales).d, a @ b, 1e-5, 1e-3
    )


@pytest.mark.parametrize(
    ("arch", "tile", "waves", "order"),
    [
        ("gfx950", "96x32x128", "1x2", "packed"),
        ("gfx942", "160x16x256", "2x1", "rows"),
        *(
            pytest.param(arch, "48x16x128", "1x1", order, marks=pytest.mark.sweep)
            for arch, order in (("gfx908", "rows"), ("gfx1100", "packed"), ("gfx1250", "rows"))
        ),
    ],
)
def test_a_waves_rows_may_reach_into_several_scale_blocks(arch, tile, waves, order):
    a_scales, b_scales = 1 + np.abs(normal(4, 3)), 1 + np.abs(normal(3, 20))
    a = whole(400, 384) * a_scales.repeat(128, 0).repeat(128, 1)[:400].astype(np.float64)
    b = whole(384, 20) * b_scales.repeat(128, 0).astype(np.float64)
    options = {"tile": tile, "waves": waves, "scale_order": order}
    built = kernel(arch, "fp8", out_type="f32", block_scales=True, **options)
    assert np.allclose(
        matmul(built, a, b, a_scales=a_scales, b_scales=b_scales).d, a @ b, 1e-5, 1e-3
    )


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
def test_rdna_issues_f32_multiplies_in_pairs(arch):
    built = kernel(arch, "f32", tile="48x48x8", waves="2x4")  # 3x3 sums a lane: one is left over
    assert built.assembly.count(":: v_dual_fmac_f32") >= 4 * 2 * 4
    a, b = whole(50, 37), whole(37, 30)
    assert np.array_equal(matmul(built, a, b).d, a @ b)


@pytest.mark.parametrize("kind", ["f16", "i8"])
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "gfx1201", "gfx1250"])
@pytest.mark.sweep
def test_sparse_a(arch, kind):
    keep = np.random.default_rng(0).random((35, 39, 4)).argsort(2) < 2
    a, b = whole(35, 156) * keep.reshape(35, 156), whole(156, 20)
    assert np.array_equal(matmul(kernel(arch, kind, sparse=True), a, b).d, a @ b)


def test_a_dense_matrix_is_refused_by_a_sparse_kernel():
    a = np.zeros((3, 8))
    a[2, 4:7] = 1
    with pytest.raises(GemmsmithError, match=r"row 2 .* columns 4 to 7"):
        api.matmul(kernel(sparse=True), a, np.ones((8, 1)))


@pytest.mark.parametrize(
    ("arch", "feed", "buffers"),
    [
        *[("gfx942", "staged", 3), ("gfx942", "lds", 1), ("gfx950", "lds", 3)],
        *[("gfx1250", "tensor", 1), ("gfx1250", "tensor", 3), ("gfx1250", "staged", 2)],
        *[("gfx1100", "direct", None), ("gfx950", "shuffled", None)],
    ],
)
@pytest.mark.sweep
def test_feeds_and_buffers(arch, feed, buffers):
    options = {"lds_buffers": buffers} if buffers else {}
    built = kernel(arch, tile="32x32x64", feed=feed, **options)
    assert built.record.plan["feeds"] == f"A {feed}, B {feed}"
    assert findings_at(built, 35, 33, 7 * 64 + 5, seed=1) == []


@pytest.mark.sweep
def test_shuffle_gives_the_order_that_kernel_json_states():
    built = kernel("gfx942", "f16", tile="32x32x32", feed_b="shuffled")
    b = np.arange(40 * 33, dtype=np.float32).reshape(40, 33)
    shuffled = api.shuffle(built, "b", b).view(np.float16).reshape(2, 2, -1)
    (packed,) = built.record.packed
    padded = np.pad(b, ((0, 24), (0, 31)))
    for position in range(shuffled.shape[2]):
        rest, place = position, {"row": 0, "k": 0}
        for size, axis, stride in packed.vector + packed.vectors:
            rest, digit = divmod(rest, size)
            place[axis] += digit * stride
        assert np.array_equal(
            shuffled[:, :, position], padded[place["k"] :: 32, place["row"] :: 32].T
        )
