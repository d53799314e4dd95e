"""Conversions between integers and floats of 16 bits and more."""

from collections.abc import Iterator

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.site import Site
from gemmsmith.emu.valu.integer import packed
from gemmsmith.emu.valu.numbers import (
    BF16,
    F16,
    F32,
    F64,
    I16,
    I32,
    NUMBERS,
    U16,
    U32,
    Number,
    Rounding,
    narrow,
    to_bits,
    truncated,
)
from gemmsmith.emu.valu.operation import Function, Operation
from gemmsmith.emu.valu.results import Effect, float_finisher, result_writer
from gemmsmith.emu.valu.sources import source


def compile_float_pair(site: Site) -> Effect:
    """`v_cvt_pk_bf16_f32` and `v_cvt_pk_f16_f32`: two values rounded into one register."""
    number = NUMBERS[site.inst.name.split("_")[3]]
    low, high = (source(site, role, F32, flushes=number is F16) for role in ("src0", "src1"))
    finish = float_finisher(site, number)
    return Effect(
        lambda batch: finish(low(batch), batch.mode) | finish(high(batch), batch.mode) << 16,
        result_writer(site, U32),
    )


def _normalised(number: Number) -> Function:
    most = np.iinfo(number.dtype).max
    least = -1 if number is I16 else 0
    return lambda x: truncated(np.rint(np.clip(x.astype(np.float64), least, 1) * most), number)


def _truncating(number: Number) -> Function:
    return lambda x: truncated(x, number)


def _pair(sources: Number, convert: Function) -> Operation:
    return Operation(U32, (sources, sources), lambda a, b: packed([convert(a), convert(b)], 16))


def _insert_byte(values: Array, place: Array, old: Array) -> Array:
    byte, shift = np.clip(np.rint(np.nan_to_num(values)), 0, 255).astype(np.uint32), 8 * (place & 3)
    merged: Array = old & ~(0xFF << shift) | byte << shift
    return merged


def _from_byte(place: int) -> Operation:
    return Operation(F32, (U32,), lambda word: (word >> 8 * place & 0xFF).astype(np.float32))


def _families() -> Iterator[tuple[str, Operation]]:
    for real, integers in ((F16, (I16, U16)), (F32, (I32, U32)), (F64, (I32, U32))):
        for integer in integers:
            to_real = Operation(real, (integer,), lambda n: n.astype(np.float64))
            yield f"{real.name}_{integer.name}", to_real
            yield f"{integer.name}_{real.name}", Operation(integer, (real,), _truncating(integer))
    for result, given in ((F16, F32), (F32, F16), (F32, F64), (F64, F32)):
        yield f"{result.name}_{given.name}", Operation(result, (given,), lambda x: x)
    for integer in (I16, U16):
        yield f"norm_{integer.name}_f16", Operation(integer, (F16,), _normalised(integer))
        yield f"pk_norm_{integer.name}_f16", _pair(F16, _normalised(integer))
        yield f"pk_norm_{integer.name}_f32", _pair(F32, _normalised(integer))
        yield f"pk_{integer.name}_f32", _pair(F32, _truncating(integer))
    yield from ((f"f32_ubyte{place}", _from_byte(place)) for place in range(4))


OPERATIONS: dict[str, Operation] = {
    **{f"v_cvt_{name}": operation for name, operation in _families()},
    "v_cvt_f32_bf16": Operation(F32, (BF16,), lambda x: x, flushes=False),
    "v_cvt_floor_i32_f32": Operation(I32, (F32,), lambda x: truncated(np.floor(x), I32)),
    "v_cvt_nearest_i32_f32": Operation(
        I32, (F32,), lambda x: truncated(np.floor(x.astype(np.float64) + 0.5), I32)
    ),
    "v_cvt_off_f32_i4": Operation(F32, (I32,), lambda n: (n << 28 >> 28) / 16),
    "v_cvt_pk_rtz_f16_f32": _pair(F32, lambda x: to_bits(narrow(x, F16, Rounding.ZERO), F16)),
    "v_cvt_pk_u8_f32": Operation(U32, (F32, U32, U32), _insert_byte),
    "v_cvt_pkaccum_u8_f32": Operation(U32, (F32, U32, U32), _insert_byte, accumulates=True),
    "v_pack_b32_f16": _pair(F16, lambda x: to_bits(x, F16)),
}
