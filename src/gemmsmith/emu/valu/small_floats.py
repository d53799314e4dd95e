"""Floats of 8, 6 and 4 bits: their codes, rounding and packing."""

from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.machine import Machine
from gemmsmith.emu.valu.numbers import float_info


class SmallFloat(NamedTuple):
    """One format."""

    bits: int
    dtype: Any


_OCP = {
    "fp8": SmallFloat(8, ml_dtypes.float8_e4m3fn),
    "bf8": SmallFloat(8, ml_dtypes.float8_e5m2),
    "fp6": SmallFloat(6, ml_dtypes.float6_e2m3fn),
    "bf6": SmallFloat(6, ml_dtypes.float6_e3m2fn),
    "fp4": SmallFloat(4, ml_dtypes.float4_e2m1fn),
}
_FNUZ = {
    "fp8": SmallFloat(8, ml_dtypes.float8_e4m3fnuz),
    "bf8": SmallFloat(8, ml_dtypes.float8_e5m2fnuz),
}
NAMES = tuple(_OCP)


def small_float(name: str, machine: Machine) -> SmallFloat:
    """The format that a name means on a target."""
    return (_FNUZ if machine.fnuz else _OCP)[name]


@cache
def values_of(form: SmallFloat) -> Array:
    """The float32 value of each code."""
    codes: Array = np.arange(1 << form.bits, dtype=np.uint8).view(form.dtype)
    return codes.astype(np.float32)


def encode(values: Array, form: SmallFloat, *, saturates: bool) -> Array:
    """The nearest codes. Formats with no infinity and no NaN always saturate."""
    largest = float(float_info(form.dtype).max)
    if form.bits < 8:
        values = np.where(np.isnan(values), np.copysign(largest, values), values)
    if saturates or form.bits < 8:
        values = np.clip(values, -largest, largest)
    return values.astype(np.float32).astype(form.dtype).view(np.uint8).astype(np.uint32)


def round_randomly(values: Array, random: Array, dtype: Any) -> Array:
    """Add `random / 2**32` of a step of the type to the magnitude, and truncate."""
    info = float_info(dtype)
    exponents = np.maximum(np.frexp(values)[1] - 1, info.minexp)
    step = np.ldexp(1.0, exponents - info.nmant)
    rounded: Array = np.copysign(np.floor(np.abs(values) / step + random / 2**32) * step, values)
    return rounded


def unpack(words: list[Array], bits: int, count: int) -> list[Array]:
    """Fields that run on from one word into the next, lowest first."""
    fields = []
    for first in range(0, bits * count, bits):
        word, shift = divmod(first, 32)
        field = words[word] >> shift
        if shift + bits > 32:
            field = field | words[word + 1] << 32 - shift
        fields.append(field & (1 << bits) - 1)
    return fields


def pack(fields: list[Array], bits: int) -> list[Array]:
    """The inverse of `unpack`."""
    words: list[Array] = [np.zeros((1, 1), np.uint32)] * -(-bits * len(fields) // 32)
    for i, field in enumerate(fields):
        word, shift = divmod(bits * i, 32)
        words[word] = words[word] | field << shift
        if shift + bits > 32:
            words[word + 1] = words[word + 1] | field >> 32 - shift
    return words
