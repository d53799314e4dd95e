"""From a group's largest magnitude to its scale, and from numbers to codes, in a kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from gemmsmith.isa.opcodes import mnemonics
from gemmsmith.isa.targets import Feature
from gemmsmith.lang import Kind, Value, convert
from gemmsmith.lang.places import pack_halves
from gemmsmith.quantise.plan import limit_of
from gemmsmith.spec import formats
from gemmsmith.spec.formats import Format

LEAST_SCALE = 2.0**-126
"""Of a group of zeros. Its reciprocal is finite."""
_EXPONENT, _FRACTION, _QUIET_NAN = 0x7F80_0000, 0x007F_FFFF, 0x7FC0_0000
_NAN_E8M0, _BIAS = 255, 127
_PAIR_CONVERSIONS = {
    formats.FP8_FNUZ: (Feature.FP8_FNUZ, "v_cvt_pk_fp8_f32"),
    formats.BF8_FNUZ: (Feature.FP8_FNUZ, "v_cvt_pk_bf8_f32"),
    formats.FP8: (Feature.FP8_OCP, "v_cvt_pk_fp8_f32"),
    formats.MXFP8: (Feature.FP8_OCP, "v_cvt_pk_fp8_f32"),
    formats.BF8: (Feature.FP8_OCP, "v_cvt_pk_bf8_f32"),
}
_TO_FP4 = "v_cvt_scalef32_pk_fp4_f32"
_ROUNDER = 1.5 * 2.0**23
"""A sum with it has the nearest integer in its low bits."""
_LOW_BYTES = 0x0C0C_0400


class Scale(NamedTuple):
    stored: Value
    """An f32, or an MX format's E8M0 byte."""
    reciprocal: Value
    divisor: Value | None = None
    """None for a power of two, whose reciprocal is exact."""
    fits: bool = True
    """Whether it keeps every finite quotient within the format."""

    def divide(self, number: Value, limit: float) -> Value:
        """Within the limit, and NaN for an infinity."""

        def limited(x: Value) -> Value:
            return x if self.fits else x.clamp(-limit, limit)

        quotient = limited(number * self.reciprocal)
        if self.divisor is not None:
            quotient = limited(_corrected(quotient, number, self.divisor, self.reciprocal))
        return quotient if self.fits else number.fma(0.0, quotient)


def _corrected(quotient: Value, number: Value, divisor: Value, reciprocal: Value) -> Value:
    """16-bit numbers often fall just between two codes, so a quotient's last bit matters."""
    return quotient.fma(-divisor, number).fma(reciprocal, quotient)


def given_scale(scale: Value, *, fits: bool = False) -> Scale:
    rough = 1 / scale
    return Scale(scale, rough.fma(-scale, 1.0).fma(rough, rough), scale, fits)


def magnitude_bits(number: Value) -> Value:
    """They compare as magnitudes do, with NaN after infinity."""
    bits: Value = number.view(Kind.U32) & (_EXPONENT | _FRACTION)
    return bits


def scale_for(largest: Value, form: Format, *, powers_of_two: bool = False) -> Scale:
    """From a group's largest magnitude in f32. It is NaN unless that is finite."""
    bits, limit = largest.view(Kind.U32), limit_of(form)
    is_finite = bits < _EXPONENT
    if form.scaled:
        # As in Quark and compressed-tensors, the magnitude is first rounded to the format.
        rounded = bits + (1 << 22 - form.mantissa) >> 23
        top = int(limit).bit_length() - 1
        exponent = rounded.max(top) - top
        reciprocal = (2 * _BIAS - exponent << 23).where(is_finite, _QUIET_NAN).view(Kind.F32)
        return Scale(exponent.where(is_finite, _NAN_E8M0), reciprocal, fits=False)
    scale = _corrected(largest * (1 / limit), largest, largest.like(limit), largest.like(1 / limit))
    word = scale.max(LEAST_SCALE).view(Kind.U32)
    if powers_of_two:
        word = word + _FRACTION & _EXPONENT
    return given_scale(word.where(is_finite, _QUIET_NAN).view(Kind.F32), fits=True)


def codes_of(numbers: Sequence[Value], scale: Scale, form: Format) -> Value:
    """Numbers in f32, divided by the scale and packed. They must fill whole registers."""
    k, limit = scale.reciprocal.k, limit_of(form)
    feature, mnemonic = _PAIR_CONVERSIONS.get(form, (None, ""))
    if form.is_integer:
        words = _bytes([_integer_quotient(x, scale, limit) + _ROUNDER for x in numbers])
    elif form == formats.MXFP4 and _TO_FP4 in mnemonics(k.target.name):
        power = (scale.stored << 23).reg
        words = _bytes(
            [a.compute(_TO_FP4, a.reg, b.reg, power, kind=Kind.U32) for a, b in _pairs(numbers)]
        )
    elif feature in k.target.features:
        pairs = _pairs([scale.divide(x, limit) for x in numbers])
        words = _joined([a.compute(mnemonic, a.reg, b.reg, kind=Kind.U32) for a, b in pairs])
    else:
        words = list(convert.narrowed([scale.divide(x, limit) for x in numbers], form))
    if len(words) == 1:
        return words[0]
    return Value(k, k.join(*(word.reg for word in words)), Kind.BITS)


def _integer_quotient(number: Value, scale: Scale, limit: float) -> Value:
    """No code stands for NaN, so under a given scale it is 0, and an infinity saturates."""
    if scale.fits or scale.divisor is None:
        return scale.divide(number, limit)
    most = scale.divisor * (limit + 1)
    held = number.clamp(-most, most).where(number == number, 0.0)
    return scale._replace(fits=True).divide(held, limit).min(limit)


def _bytes(values: Sequence[Value]) -> list[Value]:
    """The lowest of each, side by side."""
    pairs = _pairs(values)
    return _joined(
        [a.compute("v_perm_b32", b.reg, a.reg, _LOW_BYTES, kind=Kind.U32) for a, b in pairs]
    )


def _joined(halves: Sequence[Value]) -> list[Value]:
    return [pack_halves(*pair) for pair in _pairs(halves)]


def _pairs(values: Sequence[Value]) -> list[tuple[Value, Value]]:
    return list(zip(values[::2], values[1::2], strict=True))
