"""Numbers of every format, packed in registers, to and from f32.

Narrowing rounds to nearest even. f16 and bf16 overflow to infinity; other formats saturate at
their largest finite value. NaN stays NaN, or becomes zero in a format that has none.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import partial

from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.kinds import FLOAT_KINDS, Kind
from gemmsmith.lang.values import Value
from gemmsmith.spec import formats
from gemmsmith.spec.formats import Format, Specials

_SIGN = 0x8000_0000
_EXPONENT = 0x7F80_0000
QUIET_NAN = 0x7FC0_0000
UPPER_HALVES = 0x0706_0302
_KINDS = {
    formats.F64: Kind.F64,
    formats.F32: Kind.F32,
    formats.XF32: Kind.F32,
    formats.I32: Kind.I32,
}


def kind_of(form: Format) -> Kind:
    """The kind that a format of 32 or 64 bits is computed in."""
    return _KINDS[form]


def element(packed: Value, form: Format, index: int) -> Value:
    """Element `index` of `packed`: as its own kind if it has one, else as f32."""
    if form in _KINDS:
        kind = _KINDS[form]
        return packed.part(index * kind.size, kind.size, kind)
    number, bit = divmod(index * form.bits, 32)
    word = packed.part(number)
    if form.is_integer:
        return word.compute("v_bfe_i32", word.reg, bit, form.bits, kind=Kind.I32).to(Kind.F32)
    if form == formats.F16:
        return word.compute("v_cvt_f32_f16", (word >> 16 if bit else word).reg, kind=Kind.F32)
    if form == formats.BF16:
        return (word & 0xFFFF_0000 if bit else word << 16).view(Kind.F32)
    if bit + form.bits > 32:
        top = word.compute(
            "v_alignbit_b32", packed.part(number + 1).reg, word.reg, bit + form.bits - 32
        )
    elif bit + form.bits == 32:
        top = word
    else:
        top = word << 32 - form.bits - bit
    return _small_float(top, form)


def _small_float(top: Value, form: Format) -> Value:
    """Move the fields to their places in an f32, and multiply to correct the bias."""
    assert form.bias is not None
    exponent_bits = form.bits - 1 - form.mantissa
    fields = (1 << form.bits - 1) - 1 << 23 - form.mantissa
    placed = (top.signed >> 8 - exponent_bits).view(Kind.U32) & (_SIGN | fields)
    number = placed.view(Kind.F32) * 2.0 ** (127 - form.bias)
    bits = number.view(Kind.U32)
    if form.specials is Specials.NAN_FOR_MINUS_ZERO:
        return bits.where(placed != _SIGN, QUIET_NAN).view(Kind.F32)
    if form.specials is Specials.NONE:
        return number
    finite = (bits & ~_SIGN).view(Kind.F32) <= form.largest
    return bits.where(finite, bits | _EXPONENT).view(Kind.F32)


def pack(
    numbers: Sequence[Value], form: Format, into: Value, *, exact: bool = False, plain: bool = False
) -> None:
    """Round `numbers` to `form`, side by side in `into`.

    `exact` promises that none needs it, and `plain` that every NaN is `QUIET_NAN`.
    """
    if form in _KINDS:
        for index, number in enumerate(numbers):
            element(into, form, index).set(rounded_to(number, _KINDS[form]))
        return
    for index, word in enumerate(narrowed(numbers, form, exact=exact, plain=plain)):
        into.part(index).set(word)


def narrowed(
    numbers: Sequence[Value],
    form: Format,
    *,
    exact: bool = False,
    plain: bool = False,
    saturate: bool = True,
) -> Iterator[Value]:
    """The registers of f32 `numbers` in a format of under 32 bits, each as it is computed."""
    if other := next((each.kind for each in numbers if each.kind is not Kind.F32), None):
        raise GemmsmithError(f"{form} is made from f32, not {other}. Convert with .to(Kind.F32).")
    if form.bits != 16:
        return _small_codes(numbers, form, saturate)
    pack_pair = _exact_halves if exact else partial(_halves, plain=plain)
    return (pack_pair(numbers[first : first + 2], form) for first in range(0, len(numbers), 2))


def rounded_to(number: Value, kind: Kind) -> Value:
    if kind is Kind.I32 and number.kind in FLOAT_KINDS:
        number = number.compute(f"v_rndne_{number.kind}", number.reg)
    return number if number.kind is kind else number.to(kind)


def _exact_halves(pair: Sequence[Value], form: Format) -> Value:
    low, high = pair[0], pair[-1]
    if form == formats.F16:
        return low.compute("v_cvt_pkrtz_f16_f32", low.reg, high.reg, kind=Kind.U32)
    return low.compute("v_perm_b32", high.reg, low.reg, UPPER_HALVES, kind=Kind.U32)


def _halves(pair: Sequence[Value], form: Format, *, plain: bool) -> Value:
    low, high = pair[0], pair[-1]
    if Feature.PACK_TO_16_BITS in low.k.target.features:
        return low.compute(f"v_cvt_pk_{form}_f32", low.reg, high.reg, kind=Kind.U32)
    if form == formats.BF16:
        return _exact_halves([_round_to_bf16(number, plain=plain) for number in pair], form)
    halves = [number.compute("v_cvt_f16_f32", number.reg).reg for number in pair]
    return low.compute("v_pack_b32_f16", halves[0], halves[-1], kind=Kind.U32)


def rounds_by_adding(form: Format, target: Target) -> bool:
    """Then numbers that are known to be `plain` take half the instructions."""
    return form == formats.BF16 and Feature.PACK_TO_16_BITS not in target.features


def _round_to_bf16(number: Value, *, plain: bool) -> Value:
    """The result is in the upper half. Rounding a NaN could make it infinite, or zero."""
    is_number = None if plain else number == number
    bits = number.view(Kind.U32)
    odd = bits.compute("v_bfe_u32", bits.reg, 16, 1)
    rounded = bits.compute("v_add3_u32", bits.reg, odd.reg, 0x7FFF)
    return rounded if is_number is None else rounded.where(is_number, -1)


def _small_codes(numbers: Sequence[Value], form: Format, saturate: bool) -> Iterator[Value]:
    to_float = partial(_round_to_small_float, saturate=saturate)
    to_code = _round_to_integer if form.is_integer else to_float
    word = None
    for index, number in enumerate(numbers):
        code, bit = to_code(number, form), index * form.bits % 32
        word = code if word is None else code.compute("v_lshl_or_b32", code.reg, bit, word.reg)
        if bit + form.bits >= 32:
            yield word
            word = code >> 32 - bit if bit + form.bits > 32 else None
    if word is not None:
        yield word


def _round_to_integer(number: Value, form: Format) -> Value:
    whole = rounded_to(number, Kind.I32)
    return whole.max(-int(form.largest) - 1).min(int(form.largest)).view(Kind.U32) & 0xFF


def _round_to_small_float(number: Value, form: Format, *, saturate: bool) -> Value:
    assert form.bias is not None
    dropped = 23 - form.mantissa
    bits = number.view(Kind.U32)
    magnitude = bits & ~_SIGN
    largest = int.from_bytes(struct.pack("<f", form.largest), "little")
    # In every 8-bit format, the code after the largest number's is infinity or NaN.
    clamped = magnitude.min(largest if saturate else largest + (1 << dropped))
    # Adding and removing a large power of two rounds to a multiple of its last place.
    binade = (clamped & _EXPONENT).max(128 - form.bias << 23)
    rounder = (binade + (dropped << 23)).view(Kind.F32)
    rounded = clamped.view(Kind.F32) + rounder - rounder
    code = (rounded * 2.0 ** (form.bias - 127)).view(Kind.U32) >> dropped
    sign = 1 << form.bits - 1
    signed = code | bits >> 32 - form.bits & sign
    if form.specials is Specials.NAN_FOR_MINUS_ZERO:
        return signed.where(code != 0, 0).where(magnitude <= _EXPONENT, sign)
    return signed.where(magnitude <= _EXPONENT, 0 if form.specials is Specials.NONE else sign - 1)


def dequantise(
    packed: Value, source: Format, target: Format, into: Value, scales: Sequence[Value] = ()
) -> None:
    """Fill `into` with the same numbers in a format that holds them, each times its scale."""
    count = into.reg.size * 32 // target.bits
    if target == formats.F16 and source in (formats.FP8, formats.BF8):
        for pair in range(count // 2):
            into.part(pair).set(_fp8_pair_to_f16(packed.part(pair // 2), pair % 2, source))
        return
    numbers = [element(packed, source, index) for index in range(count)]
    if scales:
        numbers = [number * scale for number, scale in zip(numbers, scales, strict=True)]
    pack(numbers, target, into, exact=True)


def round_input(packed: Value, count: int, source: Format, target: Format, into: Value) -> None:
    """Round elements as `source` says, and put them in `target`, which holds the results.

    Nothing saturates: an input that is out of range must show in the product.
    """
    numbers = [element(packed, source.stored, index) for index in range(count)]
    words = narrowed(numbers, source.multiplied, saturate=False)
    if target == source.multiplied:
        for index, word in enumerate(words):
            into.part(index).set(word)
        return
    listed, in_word = list(words), 32 // source.multiplied.bits
    rounded = [element(listed[n // in_word], source.multiplied, n % in_word) for n in range(count)]
    pack(rounded, target, into, exact=True)


def _fp8_pair_to_f16(word: Value, half: int, source: Format) -> Value:
    """Both elements at once. E5M2 is the upper byte of an f16; E4M3 is one bit short of it."""
    pair = word.compute("v_perm_b32", 0, word.reg, 0x030C_020C if half else 0x010C_000C)
    if source == formats.BF8:
        return pair
    fields = pair >> 1 & 0x3F80_3F80
    # Only the NaN, all ones, carries into the exponent's top bit.
    nan = fields + 0x0080_0080 & 0x4000_4000
    unscaled = pair.compute("v_or3_b32", (pair & 0x8000_8000).reg, fields.reg, nan.reg)
    times_256 = word.k.salu("s_mov_b32", 0x5C00_5C00)
    return pair.compute("v_pk_mul_f16", unscaled.reg, times_256)


def mx_scale(packed: Value, index: int) -> Value:
    """The E8M0 byte `index` as f32."""
    exponent = packed.part(index // 4) >> 8 * (index % 4) & 0xFF
    # The bit below the exponent makes 0 into 2**-127, and 255 into NaN.
    at_either_end = (exponent - 1) >= 254
    bits = exponent << 23
    return (bits | 1 << 22).where(at_either_end, bits).view(Kind.F32)
