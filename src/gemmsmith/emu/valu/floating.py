"""Floating-point arithmetic.

The hardware's transcendental functions are approximations that no manual specifies. Here they are
computed in float64 and rounded, which lies within each one's stated error.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.valu.fused import fma
from gemmsmith.emu.valu.numbers import (
    BF16,
    F16,
    F32,
    F64,
    I16,
    I32,
    Number,
    Rounding,
    flushed,
    narrow,
)
from gemmsmith.emu.valu.operation import Function, Operation

_ONE = np.ones((1, 1), np.float32)
_FARTHEST_EXPONENT = 4096


def _directed_fma(rounding: int, a: Array, b: Array, c: Array) -> Array:
    # Rounding down gives an exact cancellation the negative zero.
    return -fma(-a, b, -c) if rounding == Rounding.DOWN else fma(a, b, c)


def _legacy_factors(a: Array, b: Array) -> tuple[Array, Array]:
    """Under DX9's rules zero times anything is zero."""
    zero = (a == 0) | (b == 0)
    return np.where(zero, 0, a), np.where(zero, 0, b)


def _selector(*, largest: bool, passes_nan: bool) -> Function:
    pick = [[np.fmin, np.fmax], [np.minimum, np.maximum]][passes_nan][largest]

    def select(a: Array, b: Array) -> Array:
        # NumPy treats the two zeros alike, and may pass a signalling NaN on.
        chosen = np.where(a == b, np.where(np.signbit(a) == largest, b, a), pick(a, b))
        if not passes_nan and np.isnan(chosen).any():
            chosen = np.where(np.isnan(a), b, np.where(np.isnan(b), a, chosen))
        return chosen

    return select


def _is_signalling(values: Array) -> Array:
    quiet = 1 << np.finfo(values.dtype).nmant - 1
    signalling: Array = np.isnan(values) & (values.view(f"u{values.itemsize}") & quiet == 0)
    return signalling


def _passing_signalling(select: Function) -> Function:
    def in_ieee_mode(a: Array, b: Array) -> Array:
        chosen = select(a, b)
        if not (np.isnan(a).any() or np.isnan(b).any()):
            return chosen
        return np.where(_is_signalling(a), a + a, np.where(_is_signalling(b), b + b, chosen))

    return in_ieee_mode


_MIN, _MAX = (_selector(largest=largest, passes_nan=False) for largest in (False, True))
_MINIMUM, _MAXIMUM = (_selector(largest=largest, passes_nan=True) for largest in (False, True))
_SELECTIONS = {
    "min_num": [_MIN],
    "max_num": [_MAX],
    "min3_num": [_MIN, _MIN],
    "max3_num": [_MAX, _MAX],
    "minmax_num": [_MIN, _MAX],
    "maxmin_num": [_MAX, _MIN],
    "minimum": [_MINIMUM],
    "maximum": [_MAXIMUM],
    "minimum3": [_MINIMUM, _MINIMUM],
    "maximum3": [_MAXIMUM, _MAXIMUM],
    "minimummaximum": [_MINIMUM, _MAXIMUM],
    "maximumminimum": [_MAXIMUM, _MINIMUM],
}


def _in_turn(steps: list[Function]) -> Function:
    def fold(first: Array, *rest: Array) -> Array:
        return reduce(lambda a, pair: pair[0](a, pair[1]), zip(steps, rest, strict=True), first)

    return fold


def _median(a: Array, b: Array, c: Array) -> Array:
    median = _MAX(_MIN(a, b), _MIN(_MAX(a, b), c))
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), _MIN(_MIN(a, b), c), median)


def _sine_of_turns(turns: Array) -> Array:
    """Exact at multiples of a quarter turn."""
    part = turns - np.rint(turns)
    folded = np.where(np.abs(part) > 0.25, np.copysign(0.5, part) - part, part)
    return np.where(turns == 0, turns, np.sin(2 * np.pi * folded))


_TRANSCENDENTALS: dict[str, Function] = {
    "exp": np.exp2,
    "log": np.log2,
    "rcp": np.reciprocal,
    "rcp_iflag": np.reciprocal,
    "rsq": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
    "sin": _sine_of_turns,
    "cos": lambda x: _sine_of_turns(x - np.rint(x) + 0.25),
    "tanh": np.tanh,
}
_KEEP_DENORMALS = ("sin", "cos", "tanh")


def _transcendental(stem: str, number: Number) -> Operation:
    function = _TRANSCENDENTALS[stem]
    if number is F32 and stem not in _KEEP_DENORMALS:
        return Operation(
            F32, (F32,), lambda x: flushed(function(flushed(x, F32).astype(np.float64)), F32)
        )
    return Operation(number, (number,), lambda x: function(x.astype(np.float64)))


def _arithmetic(number: Number) -> Iterator[tuple[str, Operation]]:
    def operation(count: int, function: Function, directed: Function | None = None) -> Operation:
        return Operation(number, (number,) * count, function, directed=directed)

    def unfused(a: Array, b: Array, c: Array) -> Array:
        product = flushed(narrow(flushed(a, number) * flushed(b, number), number), number)
        return flushed(product.astype(c.dtype) + flushed(c, number), number)

    def fraction(x: Array) -> Array:
        below_one = 1 - 2.0 ** -(np.finfo(number.dtype).nmant + 1)
        part: Array = np.minimum(x - np.floor(x), below_one)
        return part

    yield "add", operation(2, np.add, lambda r, a, b: _directed_fma(r, a, _ONE, b))
    yield "sub", operation(2, np.subtract, lambda r, a, b: _directed_fma(r, a, _ONE, -b))
    yield "subrev", operation(2, lambda a, b: b - a, lambda r, a, b: _directed_fma(r, b, _ONE, -a))
    yield "mul", operation(2, np.multiply, lambda _, a, b: a.astype(np.float64) * b)
    fused, plain = operation(3, fma, _directed_fma), operation(3, unfused)
    yield from ((stem, fused) for stem in ("fma", "fmaak", "fmamk", "fma_legacy"))
    yield from ((stem, plain) for stem in ("mad", "madak", "madmk", "mad_legacy"))
    yield "fmac", replace(fused, accumulates=True)
    yield "mac", replace(plain, accumulates=True)
    legacy_fused = operation(3, lambda a, b, c: fma(*_legacy_factors(a, b), c))
    legacy_plain = operation(3, lambda a, b, c: unfused(*_legacy_factors(a, b), c))
    yield "mul_dx9_zero", operation(2, lambda a, b: np.multiply(*_legacy_factors(a, b)))
    yield "fma_dx9_zero", legacy_fused
    yield "mad_dx9_zero", legacy_plain
    yield "fmac_dx9_zero", replace(legacy_fused, accumulates=True)
    yield "mac_dx9_zero", replace(legacy_plain, accumulates=True)
    yield "trunc", operation(1, np.trunc)
    yield "ceil", operation(1, np.ceil)
    yield "floor", operation(1, np.floor)
    yield "rndne", operation(1, np.rint)
    yield "fract", operation(1, fraction)
    yield "frexp_mant", operation(1, lambda x: np.frexp(x)[0])
    yield "med3_num", operation(3, _median)


def _scaled(values: Array, exponents: Array) -> Array:
    limit = _FARTHEST_EXPONENT if values.dtype == np.float64 else 512
    scaled: Array = np.ldexp(values.astype(np.float64), np.clip(exponents, -limit, limit))
    return scaled


def _for_each_type(number: Number) -> Iterator[tuple[str, Operation]]:
    """Operations that exist for several float types. Not every target has each."""
    yield from _arithmetic(number)
    for stem, steps in _SELECTIONS.items():
        in_ieee_mode = _in_turn([_passing_signalling(step) for step in steps])
        sources = (number,) * (len(steps) + 1)
        yield stem, Operation(number, sources, _in_turn(steps), in_ieee_mode=in_ieee_mode)
    for stem in _TRANSCENDENTALS:
        yield stem, _transcendental(stem, number)
        yield f"s_{stem}", _transcendental(stem, number)
    exponent = I16 if number.bits == 16 else I32
    yield "ldexp", Operation(number, (number, exponent), _scaled)
    yield (
        f"frexp_exp_{exponent.name}",
        Operation(exponent, (number,), lambda x: np.where(np.isfinite(x), np.frexp(x)[1], 0)),
    )


OPERATIONS: dict[str, Operation] = {
    f"v_{stem}_{number.name}": operation
    for number in (F16, BF16, F32, F64)
    for stem, operation in _for_each_type(number)
}
