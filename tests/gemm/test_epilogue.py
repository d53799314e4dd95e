"""Each part of the epilogue, against its definition."""

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from tests.support.gemms import BF16, findings_at, kernel, matmul, normal, rounded, whole

M, N, K = 37, 70, 24
A, B, C = whole(M, K) / 4, whole(K, N) / 4, whole(M, N)
PRODUCT = A.astype(np.float64) @ B


def fused(arch="gfx942", **options):
    return kernel(arch, "f16", tile="32x64", out_type=options.pop("out_type", "f32"), **options)


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


DEFINITIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.25 * x),
    "clipped_relu": lambda x: np.clip(x, 0, 1.5),
    "abs": np.abs,
    "gelu": gelu,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "clamp": lambda x: np.clip(x, -0.5, 2),
}
PARAMETERS = {
    "leaky_relu": {"slope": 0.25},
    "clipped_relu": {"ceiling": 1.5},
    "clamp": {"low": -0.5, "high": 2},
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_activations_fixed_and_chosen_at_run_time(name):
    inputs, expected = PARAMETERS.get(name, {}), DEFINITIONS[name](PRODUCT)
    fixed = matmul(fused(activation=name), A, B, inputs=inputs).d
    chosen = matmul(fused(activation="runtime"), A, B, inputs={"activation": name, **inputs}).d
    assert np.allclose(fixed, expected, rtol=1e-5, atol=1e-6)
    assert np.array_equal(chosen, fixed)


@pytest.mark.parametrize("name", ["gelu", "silu", "sigmoid", "tanh"])
def test_activations_at_the_ends_of_the_range(name):
    x = np.array([[0, 1e-20, -1e-4, 0.124, 0.126, 30, -30, 200, -200, 1e10, -1e10]]).T
    with np.errstate(over="ignore"):
        expected = DEFINITIONS[name](x)
    built = kernel("gfx1250", "f32", activation=name)
    assert np.allclose(matmul(built, x, np.ones((1, 1))).d, expected, rtol=2e-5, atol=1e-30)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
def test_everything_in_its_order(arch):
    names = {"scale_a": (M,), "scale_b": (N,), "alpha_vector": (M,), "gate": (M, N)}
    inputs = {name: whole(*shape, seed=len(name)) for name, shape in names.items()}
    inputs |= {"scale_c": 0.5, "scale_d": 4.0, "ldgate": 50, "lde": 41}
    bias = whole(N, seed=3)
    built = fused(
        arch, scale_a="vector", scale_b="vector", alpha_vector="m", scale_c="scalar",
        scale_d="scalar", bias="n", bias_type="bf16", aux="f16", activation="relu", amax=True,
        gate="bf16", bias_gradient="d",
    )  # fmt: skip
    result = matmul(built, A, B, c=C, alpha=2, beta=3, bias=bias, inputs=inputs)
    by_row = (inputs["scale_a"] * inputs["alpha_vector"])[:, None]
    linear = 2 * by_row * inputs["scale_b"] * PRODUCT + 3 * 0.5 * C + bias
    active = np.maximum(linear, 0)
    assert np.array_equal(result.outputs["e"], rounded(linear, np.float16))
    assert result.outputs["amax"] == active.max() != np.abs(linear).max()
    assert np.array_equal(result.outputs["bias_gradient"], active.sum(1))
    assert np.array_equal(result.d, inputs["gate"] * 4 * active + inputs["gate"])


def test_the_gate_follows_amax_as_in_tensilelite():
    built = kernel("gfx942", "f32", activation="relu", amax=True, gate="f32")
    a, c, gate = [[-4], [2], [3]], [[0], [2], [-2]], np.full((3, 1), 10)
    result = matmul(built, a, [[1]], c=c, alpha=2, inputs={"gate": gate})
    assert (result.d.ravel().tolist(), result.outputs["amax"]) == ([10, 70, 50], 6)


@pytest.mark.parametrize("axis", ["m", "n"])
def test_a_bias_for_each_batch(axis):
    a, bias = whole(3, M, K), whole(3, M if axis == "m" else N)
    expected = a @ B + (bias[:, :, None] if axis == "m" else bias[:, None, :])
    assert np.array_equal(matmul(fused(bias=axis), a, B, bias=bias).d, expected)


@pytest.mark.sweep
def test_gradients_of_activations():
    e = normal(M, N).astype(np.float64)
    slope = (gelu(e + 1e-6) - gelu(e - 1e-6)) / 2e-6
    assert np.allclose(
        matmul(fused(activation="dgelu"), A, B, inputs={"e": e}).d, PRODUCT * slope, 1e-5, 1e-5
    )
    assert np.array_equal(
        matmul(fused(activation="drelu"), A, B, inputs={"e": e}).d, PRODUCT * (e > 0)
    )


@pytest.mark.parametrize(("arch", "options"), [("gfx942", {"split_k": 2}), ("gfx1030", {})])
@pytest.mark.sweep
def test_bias_gradients_over_the_inputs(arch, options):
    a, b = whole(M, 150), whole(150, N)
    for side, expected in (("a", a.sum(1)), ("b", b.sum(0))):
        result = matmul(fused(arch, bias_gradient=side, **options), a, b)
        assert np.array_equal(result.outputs["bias_gradient"], expected)
        assert np.array_equal(result.d, a @ b)


@pytest.mark.parametrize(("out", "below", "above"), [("fp8ocp", 1, 1.125), ("i8", -3, -2)])
def test_stochastic_rounding_is_unbiased_and_repeatable(out, below, above):
    built = kernel("gfx942", "i8", tile="64x64", out_type=out, rounding="stochastic")
    a, b, value = np.ones((64, 1)), np.ones((1, 128)), below + 0.3 * (above - below)
    first, again, other = (
        matmul(built, a, b, alpha=value, inputs={"seed": s}).d for s in (1, 1, 2)
    )
    assert set(np.unique(first)) == {below, above}
    assert abs((first == above).mean() - 0.3) < 0.02
    assert np.array_equal(first, again)
    assert abs((first != other).mean() - 2 * 0.3 * 0.7) < 0.03
    assert (matmul(built, a, b, alpha=below).d == below).all()


def test_a_stride_along_m():
    built = fused(strided=True, out_type="bf16")
    result = matmul(built, A, B, c=C, inputs={"incc": 3, "incd": 5})
    assert np.array_equal(result.d, rounded(PRODUCT + C, BF16))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
@pytest.mark.sweep
def test_stores_through_lds_are_wider(arch):
    plain, remapped = (kernel(arch, "f16", tile="48x32", **o) for o in ({}, {"stores": "lds"}))
    assert "16 bytes" not in plain.record.plan["stores"]
    assert "16 bytes" in remapped.record.plan["stores"]
    assert np.array_equal(matmul(remapped, A, B, c=C).d, matmul(plain, A, B, c=C).d)


def test_global_addressing_uses_no_descriptor_for_d():
    built = fused(addressing="global")
    assert "buffer_store" not in built.assembly
    assert "buffer_store" in fused().assembly
    assert np.array_equal(matmul(built, A, B, c=C).d, PRODUCT + C)


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        (
            {"bias": "m", "gate": "f16"},
            {},
            r"takes bias \(M of f32\), gate \(MxN of f16\). Give --bias FILE --input gate=FILE",
        ),
        ({"bias": "m", "gate": "f16"}, {"inputs": {"gait": C}}, "Did you mean gate"),
        ({"gate": "f16"}, {"inputs": {"gate": C.T}}, "Transpose it"),
        ({"gate": "f16"}, {"inputs": {"gate": "g.bin"}}, "'g.bin'. Give a number, an array or"),
        ({"gate": "f16"}, {"inputs": {"gate": [[1, 2], [3]]}}, "GATE is no array"),
        ({}, {"bias": np.ones(M)}, "written without it"),
        ({"bias": "m"}, {"bias": np.ones(N)}, "It needs 37, as M is"),
        ({}, {"inputs": {"incd": 2}}, "no use for incd"),
        ({"activation": "runtime"}, {"inputs": {"activation": "gelo"}}, "Did you mean gelu"),
    ],
)
def test_inputs_must_fit_the_epilogue(options, call, message):
    with pytest.raises(GemmsmithError, match=message):
        api.matmul(fused(**options), A, B, **call)


@pytest.mark.parametrize(
    ("arch", "tile", "waves"),
    [("gfx1250", "128x32", "1x2"), ("gfx1250", "224x32", "2x1"), ("gfx942", "48x32", "1x2")],
)
def test_stores_through_lds_go_along_m_and_no_unwritten_row_is_tested(arch, tile, waves):
    fused = {"bias": "m", "scale_b": "vector", "bias_gradient": "d"}
    built = kernel(arch, tile=tile, waves=waves, stores="lds", **fused)
    assert "buffer_store" in built.assembly
    assert findings_at(built, 2 * built.record.tile[0] + 19, 37, 40, 1, beta=2) == []
