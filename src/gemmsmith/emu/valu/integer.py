"""Integer and bitwise operations."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.valu.numbers import I16, I32, I64, U16, U32, U64, Number, saturated
from gemmsmith.emu.valu.operation import Function, Operation

_PRNG_TAPS = 197


def next_random(state: Array) -> Array:
    """One step of the hardware's shift-register generator."""
    stepped: Array = state << 1 ^ (state >> 31) * _PRNG_TAPS
    return stepped


def truth_table(table: int) -> Function:
    """The bitwise function of three values that `bitop3` names."""
    rows = [row for row in range(8) if table >> row & 1]

    def apply(a: Array, b: Array, c: Array) -> Array:
        terms = (
            (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in rows
        )
        return reduce(np.bitwise_or, terms, np.zeros_like(a))

    return apply


def elements(words: Array, bits: int, *, signed: bool = False) -> list[Array]:
    """The fields of 32-bit words as int64, lowest first."""
    sign = signed << bits - 1
    wide = words.astype(np.int64)
    return [((wide >> first & (1 << bits) - 1) ^ sign) - sign for first in range(0, 32, bits)]


def packed(fields: list[Array], bits: int) -> Array:
    """The inverse of `elements`."""
    parts = (
        (field.astype(np.uint32) & (1 << bits) - 1) << bits * i for i, field in enumerate(fields)
    )
    return reduce(np.bitwise_or, parts)


def _low24(values: Array) -> Array:
    return (values & 0xFFFFFF).astype(np.int64)


def _signed24(values: Array) -> Array:
    return (_low24(values) ^ 0x800000) - 0x800000


def _pair(high: Array, low: Array) -> Array:
    pair: Array = high.astype(np.uint64) << 32 | low
    return pair


def _leading_zeros(values: Array) -> Array:
    return np.where(values == 0, -1, 32 - np.frexp(values.astype(np.float64))[1])


def _reversed_bits(values: Array) -> Array:
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F)):
        values = values >> shift & mask | (values & mask) << shift
    return values.byteswap()


def _signed_field(values: Array, first: Array, length: Array) -> Array:
    mask = (np.int64(1) << (length & 31)) - 1
    sign = mask + 1 >> 1
    field: Array = ((values >> (first & 31) & mask) ^ sign) - sign
    return field


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Array:
    if (selectors == selectors.flat[0]).all():
        return _permute_alike(high, low, int(selectors.flat[0]))
    pair, picked = _pair(high, low), []
    for selector in elements(selectors, 8):
        index = selector.astype(np.uint64)
        sign = (pair >> (16 * (index & 3) + 15) & 1) * 0xFF
        constant = np.where(index > 12, 0xFF, 0).astype(np.uint64)
        byte = np.where(index < 8, pair >> 8 * (index & 7), np.where(index < 12, sign, constant))
        picked.append(byte)
    return packed(picked, 8)


def _permute_alike(high: Array, low: Array, selectors: int) -> Array:
    """The usual case, where all lanes share the selectors."""
    result: Array = np.zeros((1, 1), np.uint32)
    moves: dict[tuple[bool, int], int] = {}
    for place, index in enumerate(selectors.to_bytes(4, "little")):
        mask = 0xFF << 8 * place
        if index < 8:
            move = (index >= 4, 8 * (place - index % 4))
            moves[move] = moves.get(move, 0) | mask
        elif index < 12:
            result = result | ((high if index >= 10 else low) >> 15 + 16 * (index & 1) & 1) * mask
        elif index > 12:
            result = result | mask
    for (from_high, up), mask in moves.items():
        word = high if from_high else low
        result = result | (word << up if up >= 0 else word >> -up) & mask
    return result


def _differences(bits: int, *, shift: int = 0, skips_zero: bool = False) -> Function:
    def add_up(a: Array, b: Array, c: Array) -> Array:
        pairs = zip(elements(a, bits), elements(b, bits), strict=True)
        total = sum(np.abs(x - y) * (y != 0 if skips_zero else 1) for x, y in pairs)
        return c + (total << shift)

    return add_up


def _average_bytes(a: Array, b: Array, c: Array) -> Array:
    triples = zip(elements(a, 8), elements(b, 8), elements(c, 8), strict=True)
    return packed([x + y + (z & 1) >> 1 for x, y, z in triples], 8)


def _limited(fields: list[Array], bits: int, *, signed: bool) -> Array:
    least = -(signed << bits - 1)
    return packed([np.clip(field, least, least + (1 << bits) - 1) for field in fields], bits)


def _median(a: Array, b: Array, c: Array) -> Array:
    median: Array = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return median


def _same(number: Number, count: int, function: Function) -> Operation:
    return Operation(number, (number,) * count, function)


def _saturating(number: Number, count: int, function: Function) -> Operation:
    return Operation(number, (number,) * count, function, clamp="saturates")


def _for_each_type(number: Number) -> Iterator[tuple[str, Operation]]:
    """Operations that exist for several integer types. Not every target has each."""
    name = number.name
    yield f"v_add_nc_{name}", _saturating(number, 2, np.add)
    yield f"v_sub_nc_{name}", _saturating(number, 2, np.subtract)
    yield f"v_subrev_nc_{name}", _saturating(number, 2, lambda a, b: b - a)
    yield f"v_mad_{name}", _saturating(number, 3, lambda a, b, c: a * b + c)
    yield f"v_mad_legacy_{name}", _saturating(number, 3, lambda a, b, c: a * b + c)
    yield f"v_mul_lo_{name}", _same(number, 2, np.multiply)
    yield f"v_med3_{name}", _same(number, 3, _median)
    yield f"v_minmax_{name}", _same(number, 3, lambda a, b, c: np.maximum(np.minimum(a, b), c))
    yield f"v_maxmin_{name}", _same(number, 3, lambda a, b, c: np.minimum(np.maximum(a, b), c))
    for stem, pick in (("min", np.minimum), ("max", np.maximum)):
        yield from _selections(number, stem, pick)


def _selections(number: Number, stem: str, pick: Function) -> Iterator[tuple[str, Operation]]:
    def after_sum(a: Array, b: Array, c: Array) -> Array:
        return pick(saturated(a.astype(np.int64) + b, number), c)

    three = (number,) * 3
    yield f"v_{stem}_{number.name}", _same(number, 2, pick)
    yield f"v_{stem}3_{number.name}", _same(number, 3, lambda a, b, c: pick(pick(a, b), c))
    yield f"v_add_{stem}_{number.name}", Operation(number, three, after_sum, clamp="relu")


def _for_each_size(unsigned: Number, signed: Number) -> Iterator[tuple[str, Operation]]:
    bits = unsigned.bits
    count = U32 if bits == 64 else unsigned
    yield f"v_mov_b{bits}", _same(unsigned, 1, lambda a: a)
    yield f"v_not_b{bits}", _same(unsigned, 1, np.invert)
    yield f"v_and_b{bits}", _same(unsigned, 2, np.bitwise_and)
    yield f"v_or_b{bits}", _same(unsigned, 2, np.bitwise_or)
    yield f"v_xor_b{bits}", _same(unsigned, 2, np.bitwise_xor)
    for name, number, shift in (
        (f"v_lshlrev_b{bits}", unsigned, np.left_shift),
        (f"v_lshrrev_b{bits}", unsigned, np.right_shift),
        (f"v_ashrrev_i{bits}", signed, np.right_shift),
    ):
        yield name, Operation(number, (count, number), _shifter(shift, bits))


def _shifter(shift: Function, bits: int) -> Function:
    return lambda count, values: shift(values, (count & bits - 1).astype(values.dtype, copy=False))


def _shift_add64(a: Array, count: Array, c: Array) -> Array:
    shifted: Array = a << np.where(count & 7 > 4, 0, count & 7)
    return shifted + c


def _shift_and_pack(*, signed: bool) -> Operation:
    def function(a: Array, b: Array, count: Array) -> Array:
        return _limited([a >> (count & 31), b >> (count & 31)], 8, signed=signed)

    return Operation(U16, (I32, I32, U32), function)


_ON_WORDS: dict[str, Function] = {
    "accvgpr_read_b32": lambda a: a,
    "accvgpr_write_b32": lambda a: a,
    "accvgpr_mov_b32": lambda a: a,
    "bfrev_b32": _reversed_bits,
    "clz_i32_u32": _leading_zeros,
    "cls_i32": lambda a: _leading_zeros(a ^ (a >> 31) * 0xFFFFFFFF),
    "ctz_i32_b32": lambda a: np.frexp((a & -a).astype(np.float64))[1] - 1,
    "prng_b32": lambda state: next_random(state),
    "xnor_b32": lambda a, b: ~(a ^ b),
    "bcnt_u32_b32": lambda a, b: np.bitwise_count(a) + b,
    "bfm_b32": lambda length, first: (1 << (length & 31)) - 1 << (first & 31),
    "mul_hi_u32": lambda a, b: a.astype(np.uint64) * b >> 32,
    "mul_hi_i32": lambda a, b: a.view(np.int32).astype(np.int64) * b.view(np.int32) >> 32,
    "mul_hi_u32_u24": lambda a, b: _low24(a) * _low24(b) >> 32,
    "mul_hi_i32_i24": lambda a, b: _signed24(a) * _signed24(b) >> 32,
    "mad_u32": lambda a, b, c: a * b + c,
    "add3_u32": lambda a, b, c: a + b + c,
    "or3_b32": lambda a, b, c: a | b | c,
    "xor3_b32": lambda a, b, c: a ^ b ^ c,
    "xad_u32": lambda a, b, c: (a ^ b) + c,
    "and_or_b32": lambda a, b, c: a & b | c,
    "lshl_add_u32": lambda a, count, c: (a << (count & 31)) + c,
    "add_lshl_u32": lambda a, b, count: a + b << (count & 31),
    "lshl_or_b32": lambda a, count, c: a << (count & 31) | c,
    "bfi_b32": lambda mask, a, b: mask & a | ~mask & b,
    "bfe_u32": lambda a, first, length: a >> (first & 31) & (1 << (length & 31)) - 1,
    "perm_b32": _permute_bytes,
    "lerp_u8": _average_bytes,
}

OPERATIONS: dict[str, Operation] = {
    **{k: v for number in (U16, I16, U32, I32, U64, I64) for k, v in _for_each_type(number)},
    **{k: v for pair in ((U16, I16), (U32, I32), (U64, I64)) for k, v in _for_each_size(*pair)},
    **{f"v_{name}": _same(U32, f.__code__.co_argcount, f) for name, f in _ON_WORDS.items()},
    "v_mul_u64": _same(U64, 2, np.multiply),
    "v_mul_u32_u24": _saturating(U32, 2, lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF)),
    "v_mul_i32_i24": _saturating(I32, 2, lambda a, b: _signed24(a) * _signed24(b)),
    "v_mad_u32_u24": _saturating(U32, 3, lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF) + c),
    "v_mad_i32_i24": _saturating(I32, 3, lambda a, b, c: _signed24(a) * _signed24(b) + c),
    **{
        name: Operation(
            wide, (half, half, wide), lambda a, b, c: a.astype(c.dtype) * b + c, clamp="saturates"
        )
        for name, wide, half in (
            ("v_mad_u32_u16", U32, U16),
            ("v_mad_i32_i16", I32, I16),
            ("v_mad_nc_u64_u32", U64, U32),
            ("v_mad_nc_i64_i32", I64, I32),
        )
    },
    "v_lshl_add_u64": Operation(U64, (U64, U32, U64), _shift_add64),
    "v_bfe_i32": Operation(I32, (I32, U32, U32), _signed_field),
    "v_alignbit_b32": Operation(U32, (U32, U32, U16), lambda a, b, n: _pair(a, b) >> (n & 31)),
    "v_alignbyte_b32": Operation(U32, (U32, U32, U16), lambda a, b, n: _pair(a, b) >> 8 * (n & 3)),
    "v_sad_u8": _saturating(U32, 3, _differences(8)),
    "v_sad_hi_u8": _saturating(U32, 3, _differences(8, shift=16)),
    "v_sad_u16": _saturating(U32, 3, _differences(16)),
    "v_sad_u32": _saturating(U32, 3, _differences(32)),
    "v_msad_u8": _saturating(U32, 3, _differences(8, skips_zero=True)),
    "v_cvt_u32_u16": Operation(U32, (U16,), lambda a: a),
    "v_cvt_i32_i16": Operation(I32, (I16,), lambda a: a),
    "v_cvt_pk_u16_u32": Operation(U32, (U32, U32), lambda *a: _limited([*a], 16, signed=False)),
    "v_cvt_pk_i16_i32": Operation(U32, (I32, I32), lambda *a: _limited([*a], 16, signed=True)),
    "v_sat_pk_u8_i16": Operation(
        U16, (U32,), lambda a: _limited(elements(a, 16, signed=True), 8, signed=False)
    ),
    "v_sat_pk4_u4_u8": Operation(U16, (U32,), lambda a: _limited(elements(a, 8), 4, signed=False)),
    "v_sat_pk4_i4_i8": Operation(
        U16, (U32,), lambda a: _limited(elements(a, 8, signed=True), 4, signed=True)
    ),
    "v_ashr_pk_u8_i32": _shift_and_pack(signed=False),
    "v_ashr_pk_i8_i32": _shift_and_pack(signed=True),
}
