"""Random operands, and NumPy's answers with the error that rounding allows."""

import ml_dtypes
import numpy as np

from tests.support.case import Output

TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "xf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
    "fp8_fnuz": ml_dtypes.float8_e4m3fnuz,
    "bf8_fnuz": ml_dtypes.float8_e5m2fnuz,
    "fp4": ml_dtypes.float4_e2m1fn,
    "i8": np.int8,
    "i32": np.int32,
}


def generator():
    return np.random.default_rng(2024)


def random(rng, shape, kind):
    """Normally distributed floats, or integers over the whole range of i8."""
    if kind == "i8":
        return rng.integers(-128, 128, shape, np.int8)
    values = rng.standard_normal(shape) * (2 if kind == "fp4" else 1)
    if kind == "f16":  # gfx90a's matrix unit flushes subnormals
        values[np.abs(values) < 2.0**-14] = 0
    return values.astype(TYPES[kind])


def wide(values):
    return values.astype(np.float64)


def pack_nibbles(values):
    """Two 4-bit elements to a byte along the last axis, the first in the low half."""
    codes = values.view(np.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4


def unpack_nibbles(pairs):
    codes = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], -1)
    return codes.view(TYPES["fp4"])


def mx_operand(rng, rows, k, kind):
    """Elements [rows, k], their E8M0 scales [rows, k / 32], and the values they stand for."""
    elements = random(rng, (rows, k), kind)
    scales = rng.integers(124, 130, (rows, k // 32), np.uint8)
    values = wide(elements) * np.repeat(2.0 ** (scales.astype(int) - 127), 32, axis=1)
    return pack_nibbles(elements) if kind == "fp4" else elements, scales, values


def epsilon(dtype):
    return 0.0 if np.dtype(dtype).kind in "iu" else float(ml_dtypes.finfo(dtype).eps)


def product(a, b, kind, *, addend=0.0, sum_error=None, rounding=0.5, **options):
    """a @ b + addend as an output of type `kind`, within `rounding` units in the last place.

    Sums may be off by `sum_error` times the sum of their terms' magnitudes. That is far less than
    one term, so a single misplaced element shows.
    """
    a, b, dtype = wide(a), wide(b), TYPES[kind]
    if sum_error is None:
        sum_error = {"f64": 2.0**-50, "i32": 0.0}.get(kind, 2.0**-21)
    expected = a @ b + addend
    magnitude = np.abs(a) @ np.abs(b) + np.abs(addend)
    tolerance = sum_error * magnitude + rounding * epsilon(dtype) * np.abs(expected)
    return Output(expected, dtype, tolerance, **options)


def near(expected, dtype, relative, absolute=0.0):
    return Output(expected, dtype, relative * np.abs(expected) + absolute)


def softmax(x):
    exponentials = np.exp(wide(x) - wide(x).max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def causal_attention(q, k, v):
    scores = wide(q) @ wide(k).T / np.sqrt(q.shape[1])
    return softmax(np.where(np.tri(len(q), dtype=bool), scores, -np.inf)) @ wide(v)


def tiles(length, tile):
    return -(-length // tile)
