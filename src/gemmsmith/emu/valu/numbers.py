"""The types that vector instructions compute in, and the bits of MODE that steer them.

A 16-bit float is computed as float32. An operation whose exact result does not fit its type may
return float64 rounded to odd, which `narrow` can round again, in any direction, without error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import ml_dtypes
import numpy as np

from gemmsmith.emu.batch import Array

DX10_CLAMP = 1 << 8
IEEE = 1 << 9
FP16_OVERFLOW = 1 << 23

float_info: Callable[[Any], Any] = ml_dtypes.finfo


class Rounding(IntEnum):
    """The values of a rounding field of MODE."""

    NEAREST = 0
    UP = 1
    DOWN = 2
    ZERO = 3


@dataclass(frozen=True, eq=False)
class Number:
    """A type of operand."""

    name: str
    bits: int
    dtype: Any  # as stored
    is_float: bool = False
    rounding_bit: int = -1  # where its field of MODE starts; its denormal field is 4 higher

    @property
    def unsigned(self) -> Any:
        """The unsigned integer type of the same size."""
        return np.dtype(f"u{self.bits // 8}")

    @property
    def sign(self) -> int:
        """The sign bit."""
        return 1 << self.bits - 1

    def rounding(self, mode: int) -> int:
        """The direction in which results of this type are rounded."""
        return mode >> self.rounding_bit & 3 if self.rounding_bit >= 0 else 0

    @property
    def keeps_input_denormals(self) -> int:
        """The bit of MODE that lets denormal inputs through; the next bit is for results."""
        return 16 << self.rounding_bit if self.rounding_bit >= 0 else 0


U16, I16 = Number("u16", 16, np.uint16), Number("i16", 16, np.int16)
U32, I32 = Number("u32", 32, np.uint32), Number("i32", 32, np.int32)
U64, I64 = Number("u64", 64, np.uint64), Number("i64", 64, np.int64)
F16 = Number("f16", 16, np.float16, is_float=True, rounding_bit=2)
BF16 = Number("bf16", 16, ml_dtypes.bfloat16, is_float=True)
F32 = Number("f32", 32, np.float32, is_float=True, rounding_bit=0)
F64 = Number("f64", 64, np.float64, is_float=True, rounding_bit=2)
NUMBERS = {each.name: each for each in (U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64)}


def interpreter(number: Number) -> Callable[[Array], Array]:
    """From register bits (uint32, or uint64 for a pair) to values to compute with."""
    dtype = number.dtype
    if number.bits >= 32:
        return lambda bits: bits.view(dtype)
    if number is BF16:
        return lambda bits: (bits << 16).view(np.float32)
    if number is F16:
        return lambda bits: bits.astype(np.uint16).view(dtype).astype(np.float32)
    return lambda bits: bits.astype(dtype)


def to_bits(values: Array, number: Number) -> Array:
    """Register bits of values of the type, with zeros above a 16-bit one."""
    bits: Array = values.astype(number.dtype, copy=False).view(number.unsigned)
    return bits.astype(np.uint32) if number.bits == 16 else bits


def flushed(values: Array, number: Number) -> Array:
    """With denormals replaced by zeros of the same sign."""
    smallest = values.dtype.type(float_info(number.dtype).smallest_normal)
    return np.where(np.abs(values) < smallest, np.copysign(np.zeros_like(values), values), values)


def narrow(values: Array, number: Number, rounding: int = Rounding.NEAREST) -> Array:
    """Floats rounded to a type."""
    if number is BF16 and values.dtype == np.float64:
        values = _odd_float32(values)
    nearest = values.astype(number.dtype, copy=False)
    if rounding == Rounding.NEAREST or values.dtype == nearest.dtype:
        return nearest
    outward = {Rounding.UP: values > 0, Rounding.DOWN: values < 0}.get(Rounding(rounding), False)
    size, wanted = np.abs(nearest.astype(values.dtype)), np.abs(values)
    step = np.where(outward, size < wanted, -(size > wanted).astype(np.int8))
    return np.asarray(nearest.view(number.unsigned) + step.astype(number.unsigned)).view(
        nearest.dtype
    )


def without_overflow(narrowed: Array, exact: Array, number: Number) -> Array:
    """What FP16_OVFL asks for: the largest finite value where rounding made an infinity."""
    overflowed = np.isinf(narrowed) & np.isfinite(exact)
    return np.asarray(narrowed.view(number.unsigned) - overflowed).view(narrowed.dtype)


def saturated(values: Array, number: Number) -> Array:
    """Wide integers, limited to a type's range."""
    limits = np.iinfo(number.dtype)
    limited: Array = np.clip(values, limits.min, limits.max).astype(number.dtype)
    return limited


def truncated(values: Array, number: Number) -> Array:
    """Floats as integers: towards zero, saturated, and zero for NaN."""
    return saturated(np.nan_to_num(values.astype(np.float64)), number)


def _odd_float32(values: Array) -> Array:
    toward_zero = narrow(values, F32, Rounding.ZERO)
    odd: Array = toward_zero.view(np.uint32) | (np.abs(toward_zero) < np.abs(values))
    return odd.view(np.float32)
