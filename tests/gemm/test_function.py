"""A user's own epilogue function, against itself on NumPy arrays."""

# ruff: noqa: F821, F722

import json
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.formula import spelled
from gemmsmith.spec.terms import Term, X, named, record
from tests.support.gemms import kernel, matmul, normal, whole

M, N, K = 37, 70, 24
A, B, C = whole(M, K) / 4, whole(K, N) / 4, whole(M, N)
PRODUCT = A.astype(np.float64) @ B


def fused(function, arch="gfx942", kind="f16", **options):
    return kernel(arch, kind, tile="32x64", **{"out_type": "f32", **options}, epilogue=function)


def swish_with_a_residual(x, residual: "mn:bf16", gain: "m", shift: "n", floor: "value" = -1):
    y = x * gain + shift
    return np.where(y > floor, y / (1 + np.exp(-y)), np.sqrt(np.abs(y)) ** 3) + residual


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_a_function_is_its_own_reference(arch, tmp_path):
    fused(swish_with_a_residual, arch).save(tmp_path)
    inputs = {"residual": C, "gain": normal(M, 1), "shift": normal(1, N)}
    expected = swish_with_a_residual(PRODUCT, **inputs)
    assert np.allclose(matmul(tmp_path, A, B, inputs=inputs).d, expected, rtol=1e-5, atol=1e-5)


def erf(x):
    """NumPy hands scipy.special.erf to a term under that name. SciPy is no dependency."""
    if isinstance(x, Term):
        return x.__array_ufunc__(SimpleNamespace(__name__="erf"), "__call__", x)
    return np.vectorize(math.erf)(x)


SPELLINGS = {
    "powers": lambda x: abs(x) ** 0.5 + (x * x + 1) ** -0.5 + (abs(x) + 1) ** -2 + 3**x,
    "conditions": lambda x: (
        x * (x > 0)
        + np.where((x > -1) & (x <= 2) | ~(x < 5), 3, 7)
        + 16 * (x == 1)
        + 32 * (x != 2).astype(np.float32)
        + 64 * ((x > 1) + (x > 2))
        + np.where(x, 128, 0)
    ),
    "clip and sign": lambda x: np.clip(x, None, 2) * 8 + x.clip(-1) + np.sign(x) * 64,
    "expm1": np.expm1,
    "log1p": lambda x: np.log1p(np.maximum(x, -0.99)),
    "erf": erf,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_what_is_spelled_in_other_operations_keeps_its_digits(name):
    sizes = np.concatenate([np.geomspace(1e-12, 8, 40), np.linspace(0.1, 0.3, 21), [0, 1, 2, 5]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)[:, None]
    built = kernel("gfx942", "f32", tile="64x16", epilogue=lambda x: SPELLINGS[name](x))
    expected = SPELLINGS[name](x.astype(np.float64))
    assert np.allclose(matmul(built, x, [[1]]).d, expected, rtol=4e-6, atol=0)


def test_names_types_and_defaults_as_people_write_them():
    def scaled(x, a_scale: "M:FP8", slices: "n" = 2, gate: "mn" = np.float32(3)):  # noqa: B008
        return x * a_scale * slices + gate

    built = fused(scaled, k_waves=1)
    assert built.record.plan["also takes"].startswith("a_scale (M of fp8fnuz), slices (N of f32)")
    assert "slices of K" not in built.assembly
    result = matmul(built, A, B, inputs={"a_scale": whole(M)})
    assert np.array_equal(result.d, scaled(PRODUCT, whole(M)[:, None]))


def test_an_infinite_default_is_stored_as_standard_json(tmp_path):
    def masked(x, keep: "mn:i8", floor: "value" = -np.inf):
        return np.where(keep, x, floor)

    fused(masked).save(tmp_path)
    json.loads((tmp_path / "kernel.json").read_bytes(), parse_constant=pytest.fail)
    assert np.array_equal(matmul(tmp_path, A, B, inputs={"keep": C}).d, masked(PRODUCT, C))


def taking(name, annotation="m"):
    defined = {}
    exec(f"def f(x, {name}: {annotation!r}): return x", defined)
    return defined["f"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else 0, "Use numpy.where"),
        (lambda x: np.sin(x), "cannot use numpy.sin"),
        (lambda x: math.exp(x), "`math` cannot take"),
        (lambda x: x - np.max(x), "one element at a time"),
        (lambda x: x[:, None], "cannot index"),
        (lambda x: x.astype(np.float16), "Leave out astype"),
        (lambda x: x**x, "Use numpy.exp and log"),
        (lambda x: x * np.ones(3), "Make arrays parameters"),
        (lambda x: np.maximum(x, -np.inf), "constants are finite"),
        (lambda x: x + undefined, "cannot be traced: NameError"),
        (lambda x, y: x + y, "needs its shape as an annotation"),
        (lambda x: None, "must return one value"),
        (lambda: 1, "takes the sum first"),
    ],
)
def test_what_cannot_be_traced_is_refused_at_its_line(function, message):
    place = f"{__file__}:{function.__code__.co_firstlineno}: "
    with pytest.raises(GemmsmithError, match=f"^{re.escape(place)}.*{re.escape(message)}"):
        fused(function)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (taking("activation", "value"), {}, "another use for the name activation"),
        (taking("gate", "mn"), {"gate": "f16"}, "another use for the name gate"),
        (taking("income"), {}, "are for strides"),
        (taking("größe"), {}, "ASCII"),
        (lambda x: np.minimum(x, 2**40), {"kind": "i8", "out_type": "i32"}, "cannot hold"),
        ("relu", {}, "Give a Python function"),
    ],
)
def test_what_the_kernel_cannot_take_is_refused(function, options, message):
    with pytest.raises(GemmsmithError, match=message):
        fused(function, **options)


def test_a_formula_is_spelled_with_the_brackets_it_needs():
    y = (X - named("low")) * 2
    assert spelled(record(np.where(y < 0, y / (X * X), X - (y - 1)))) == [
        "t1 = (x - low) * 2",
        "x = where(t1 < 0, t1 / (x * x), x - (t1 - 1))",
    ]


def test_the_assembly_says_what_it_computes_above_the_code_that_does():
    built = fused(swish_with_a_residual, activation="relu")
    assert "// applies:    relu, then swish_with_a_residual\n" in built.assembly
    assert "\0" not in built.assembly
    parts = built.assembly.split("\n\n")
    assert "v_cndmask" in next(
        part for part in parts if part.startswith("// x = where(x < 0, 0, x)\n")
    )
    headings = [part.partition("\n")[0] for part in parts if "v_exp_f32" in part]
    assert headings == ["// t1 = x * gain + shift"] * 2, "the usual call's, and the general one"
