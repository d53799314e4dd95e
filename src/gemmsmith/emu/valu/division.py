"""The helpers around a Newton-Raphson division, and around reducing a large angle.

Where the manuals' pseudocode would not divide correctly, this follows what the sequence needs:
a huge denominator is scaled down, and `v_div_fmas` undoes whichever scaling the quotient had.
"""

from functools import cache

import numpy as np

from gemmsmith.emu.batch import Array, Batch
from gemmsmith.emu.site import Site
from gemmsmith.emu.valu.fused import fma, fma64
from gemmsmith.emu.valu.numbers import F16, F32, F64, NUMBERS, U32, Number, to_bits
from gemmsmith.emu.valu.operation import Operation, evaluator
from gemmsmith.emu.valu.results import Effect, in_turn, result_writer
from gemmsmith.emu.valu.sources import source

# The power of two that operands are scaled by, and the gap in exponents that risks overflow.
_SCALES = {F32: (64, 96), F64: (128, 768)}
_TWO_OVER_PI_BITS = 1201


def _exponent_field(values: Array) -> Array:
    info = np.finfo(values.dtype)
    bits: Array = values.view(f"u{values.itemsize}")
    field: Array = bits >> info.nmant & (1 << info.nexp) - 1
    return field.astype(np.int32)


def compile_scale(site: Site) -> Effect:
    """`v_div_scale`: an operand scaled so that the division meets no denormals."""
    number = NUMBERS[site.inst.name[-3:]]
    power, risky_gap = _SCALES[number]
    info = np.finfo(number.dtype)
    readers = [source(site, f"src{i}", number, flushes=False) for i in range(3)]

    def compute(batch: Batch) -> tuple[Array, Array]:
        value, below, above = (read(batch) for read in readers)
        huge_below = np.abs(1 / below) < info.smallest_normal
        tiny_quotient = np.abs(above / below) < info.smallest_normal
        conditions, powers, flags = zip(
            (
                _exponent_field(above) - _exponent_field(below) >= risky_gap,
                power * (value == below),
                1,
            ),
            (np.abs(below) < info.smallest_normal, power, 0),
            (huge_below & tiny_quotient, -power * (value == below), 1),
            (huge_below, -power, 0),
            (tiny_quotient, power * (value == above), 1),
            (_exponent_field(above) <= info.nmant + 1, power, 0),
            strict=True,
        )
        is_zero = (above == 0) | (below == 0)
        scaled = np.where(is_zero, np.nan, np.ldexp(value, np.select(conditions, powers)))
        return to_bits(scaled, number), (np.select(conditions, flags) != 0) & ~is_zero

    return Effect(compute, in_turn([result_writer(site, number), site.write_mask("sdst")]))


def compile_fmas(site: Site) -> Effect:
    """`v_div_fmas`: the last multiply-add, scaled back in the lanes that VCC marks."""
    number = NUMBERS[site.inst.name[-3:]]
    power = _SCALES[number][0]

    def function(a: Array, b: Array, c: Array, was_scaled: Array) -> Array:
        exponent = was_scaled * np.where(np.abs(c) >= 2, power, -power)
        return fma64(a, b, c, exponent) if number is F64 else np.ldexp(fma(a, b, c), exponent)

    readers = [source(site, f"src{i}", number, flushes=False) for i in range(3)]
    operation = Operation(number, (number,) * 3, function)
    compute = evaluator(site, operation, [*readers, site.read_mask(site.vcc)])
    return Effect(compute, result_writer(site, number))


def _fixup(number: Number) -> Operation:
    info = np.finfo(number.dtype)

    def function(quotient: Array, below: Array, above: Array) -> Array:
        ordinary = np.isfinite(below) & np.isfinite(above) & (below != 0) & (above != 0)
        exact = above / below
        size = np.abs(quotient)
        if number is not F16:
            gap = _exponent_field(above) - _exponent_field(below)
            size = np.where(gap < info.minexp - info.nmant - 1, 0, size)
            size = np.where(np.isfinite(size), size, np.inf)
        return np.where(ordinary, np.copysign(size, exact), exact)

    return Operation(number, (number,) * 3, function)


@cache
def _two_over_pi() -> int:
    """The first bits of 2 / pi, from Machin's formula."""
    one = 1 << _TWO_OVER_PI_BITS + 64

    def arctan_of_inverse(x: int) -> int:
        return sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(300))

    pi = 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)
    return (2 * one << _TWO_OVER_PI_BITS) // pi


def _segment_of_two_over_pi(exponent: int, segment: int) -> float:
    skipped = 53 * segment + max(exponent - 1077, 0)
    bits = (_two_over_pi() << skipped + 53) >> _TWO_OVER_PI_BITS & (1 << 53) - 1
    return float(np.ldexp(float(bits), -53 - skipped + 128 * (exponent >= 1968)))


def _trig_preop(angles: Array, segments: Array) -> Array:
    look_up = np.vectorize(lambda e, s: _segment_of_two_over_pi(int(e), int(s)), [np.float64])
    return np.asarray(look_up(_exponent_field(angles), segments & 31))


OPERATIONS = {
    "v_div_fixup_f16": _fixup(F16),
    "v_div_fixup_legacy_f16": _fixup(F16),
    "v_div_fixup_f32": _fixup(F32),
    "v_div_fixup_f64": _fixup(F64),
    "v_trig_preop_f64": Operation(F64, (F64, U32), _trig_preop),
}
