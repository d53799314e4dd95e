"""Exact unsigned division, by a constant in the cheapest form that the dividend's range allows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemmsmith.lang.values import Value

_WORD = 1 << 32
_JUST_UNDER_2_TO_32 = 0x4F7F_FFFE
"""As f32. It keeps the estimate of 2**32 / divisor from being too high."""


def magic(divisor: int, high: int) -> tuple[int, int]:
    """The least (multiplier, shift) with x * multiplier >> shift == x // divisor up to `high`.

    Rounding the multiplier up adds x * excess / 2**shift to x, which is harmless below 1.
    """
    shift = 0
    while True:
        multiplier = -(-(1 << shift) // divisor)
        if (multiplier * divisor - (1 << shift)) * high < 1 << shift:
            return multiplier, shift
        shift += 1


def quotient(x: "Value", divisor: "Value | int") -> Any:
    if not isinstance(divisor, int):
        return by_value(x, divisor)[0]
    if divisor <= 0:
        raise ZeroDivisionError(f"a kernel cannot divide by {divisor}: use a positive divisor")
    if divisor > x.high:
        return 0
    twos = (divisor & -divisor).bit_length() - 1
    if divisor == 1 << twos:
        return x >> twos
    multiplier, shift = magic(divisor, x.high)
    if multiplier * x.high < _WORD:
        result = x * multiplier >> shift
    elif multiplier < _WORD:
        spare = max(0, 32 - shift)
        result = x.times_high(multiplier << spare) >> shift + spare - 32
    elif twos:
        result = quotient(x >> twos, divisor >> twos)
    else:
        # The multiplier has 33 bits. Its top bit adds x, by an average that cannot overflow.
        rest = x.times_high(multiplier - _WORD)
        result = ((x - rest >> 1) + rest) >> shift - 33
    return result.at_most(x.high // divisor)


def remainder(x: "Value", divisor: "Value | int") -> Any:
    if not isinstance(divisor, int):
        return by_value(x, divisor)[1]
    if divisor > x.high:
        return x
    if divisor > 0 and divisor & divisor - 1 == 0:
        return x & divisor - 1
    return (x - quotient(x, divisor) * divisor).at_most(divisor - 1)


def ceiling(x: "Value", divisor: "Value | int") -> Any:
    if isinstance(divisor, int) and x.high + divisor <= _WORD:
        return quotient(x + (divisor - 1), divisor)
    whole, rest = divmod(x, divisor)
    return whole + rest.min(1)


def by_value(x: "Value", divisor: "Value") -> tuple["Value", "Value"]:
    """Quotient and remainder for a divisor known only at run time, which must not be zero.

    A float reciprocal and one Newton step in integers leave the quotient at most 2 too low.
    """
    k = x.k
    inverse = k.valu("v_rcp_iflag_f32", k.valu("v_cvt_f32_u32", divisor.reg))
    scaled = k.valu("v_cvt_u32_f32", k.valu("v_mul_f32", _JUST_UNDER_2_TO_32, inverse))
    estimate = replace(x, reg=scaled, high=_WORD - 1)
    if divisor.uniform:
        estimate = estimate.first_lane()
    estimate += estimate.times_high(estimate * -divisor)
    whole = x.times_high(estimate)
    rest = x - whole * divisor
    for _ in range(2):
        too_low = rest >= divisor
        whole = (whole + 1).where(too_low, whole)
        rest = (rest - divisor).where(too_low, rest)
    return whole.at_most(x.high), rest.at_most(min(x.high, divisor.high - 1))
