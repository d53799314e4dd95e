"""Multiply-add with a single rounding, which NumPy lacks."""

import math
from fractions import Fraction

import numpy as np

from gemmsmith.emu.batch import Array

_SPLITTER = 2.0**27 + 1
_BELOW_FLOAT32_MIDPOINT = (1 << 28) - 1
_SAFE_EXPONENTS = 450


def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c` as float64: rounded to odd for float32 inputs, and to nearest for float64."""
    if a.dtype == np.float64:
        return fma64(a, b, c)
    product = a.astype(np.float64) * b
    total: Array = product + c
    # Rounding twice can only go wrong for a sum that lands on a float32 or midway between two.
    if (total.view(np.uint64) & _BELOW_FLOAT32_MIDPOINT).all():
        return total
    return odd_sum(product, c.astype(np.float64))


def odd_sum(a: Array, b: Array) -> Array:
    """`a + b` in float64, with its last bit set if the sum is not exact."""
    total, error = _two_sum(a, b)
    inexact = np.abs(error) > 0
    if not inexact.any():
        return total
    too_large = inexact & (np.signbit(error) != np.signbit(total))
    odd: Array = (total.view(np.uint64) - too_large) | inexact
    return odd.view(np.float64)


def fma64(a: Array, b: Array, c: Array, exponent: Array | int = 0) -> Array:
    """`(a * b + c) * 2 ** exponent`, correctly rounded (Boldo and Melquiond's method)."""
    a, b, c, scale = np.broadcast_arrays(a, b, c, exponent)
    high = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    low = ((a_high * b_high - high) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = _two_sum(c, high)
    rest = odd_sum(error, low)
    result = np.where(rest == 0, total, total + rest)
    factors_finite = np.isfinite(a) & np.isfinite(b)
    finite = factors_finite & np.isfinite(c)
    if not finite.all():
        result = np.where(finite, result, np.where(factors_finite, c, high + c))
    # The method fails near overflow and underflow. Those rare lanes use exact fractions.
    extreme = scale != 0
    for values in (a, b, c):
        extreme = extreme | (np.abs(np.frexp(values)[1]) > _SAFE_EXPONENTS)
    for place in zip(*np.nonzero(extreme & finite), strict=True):
        exact = Fraction(a[place]) * Fraction(b[place]) + Fraction(c[place])
        if exact:
            result[place] = _nearest(exact * Fraction(2) ** int(scale[place]))
        else:
            result[place] = high[place] + c[place]
    return result


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _split(values: Array) -> tuple[Array, Array]:
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high


def _nearest(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
