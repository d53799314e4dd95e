"""The number formats of matrix operands, and how a lane's registers unpack into elements."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
"""Registers of a batch of waves, indexed [register, wave, lane]."""

Values = NDArray[Any]


def unpack(words: Words, bits: int) -> Values:
    """Each lane's registers as one little-endian string of unsigned codes: [wave, lane, item]."""
    lanes = np.ascontiguousarray(words.transpose(1, 2, 0))
    if bits >= 8:
        return lanes.view(f"u{bits // 8}")
    waves, wave_size, _ = lanes.shape
    packed: Values = lanes.view(np.uint8)
    per_group = 8 // bits
    if bits == 6:  # three bytes hold four codes
        low, middle, high = (packed[..., n::3].astype(np.uint32) for n in range(3))
        packed, per_group = low | middle << 8 | high << 16, 4
    codes = np.empty((*packed.shape, per_group), np.uint8)
    for n in range(per_group):
        codes[..., n] = packed >> n * bits & (1 << bits) - 1
    return codes.reshape(waves, wave_size, -1)


@dataclass(frozen=True, eq=False)
class Element:
    """One format. Every value of a format below 64 bits is exact in float32."""

    bits: int
    dtype: Any

    def decode(self, codes: Values) -> Values:
        """The values of unsigned codes."""
        values: Values
        if self.bits >= 32:
            values = codes.view(self.dtype)
        elif self.dtype is ml_dtypes.bfloat16:
            values = np.left_shift(codes, 16, dtype=np.uint32).view(np.float32)
        else:
            values = self.values.take(codes, mode="wrap")
        return values

    @cached_property
    def limits(self) -> Any:
        """The format's `min` and `max`, and a float's smallest normal value, `tiny`."""
        limits_of: Any = np.iinfo if self.dtype is np.int32 else ml_dtypes.finfo
        return limits_of(self.dtype)

    @cached_property
    def values(self) -> Values:
        """The value of every code. A look-up beats NumPy's conversions, even from float16."""
        codes = np.arange(1 << self.bits, dtype=np.uint16 if self.bits > 8 else np.uint8)
        with np.errstate(invalid="ignore"):
            values: Values = codes.view(self.dtype).astype(np.float32)
        return values


class _TruncatedFloat(Element):
    """xf32: a float32 of which only ten bits of the fraction count."""

    def decode(self, codes: Values) -> Values:
        truncated = (codes & np.uint32(0xFFFFE000)).view(np.float32)
        return np.where(np.isnan(codes.view(np.float32)), np.float32("nan"), truncated)


class _UnsignedE5M3(Element):
    """A scale with float16's exponent, no sign and no infinity."""

    @cached_property
    def values(self) -> Values:
        exponent, fraction = np.divmod(np.arange(256), 8)
        values: Values = np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 18)
        values[255] = np.nan
        return values.astype(np.float32)


ELEMENTS = {
    "f64": Element(64, np.float64),
    "f32": Element(32, np.float32),
    "xf32": _TruncatedFloat(32, np.float32),
    "i32": Element(32, np.int32),
    "f16": Element(16, np.float16),
    "bf16": Element(16, ml_dtypes.bfloat16),
    "fp8": Element(8, ml_dtypes.float8_e4m3fn),
    "bf8": Element(8, ml_dtypes.float8_e5m2),
    "fp8_fnuz": Element(8, ml_dtypes.float8_e4m3fnuz),
    "bf8_fnuz": Element(8, ml_dtypes.float8_e5m2fnuz),
    "fp6": Element(6, ml_dtypes.float6_e2m3fn),
    "bf6": Element(6, ml_dtypes.float6_e3m2fn),
    "fp4": Element(4, ml_dtypes.float4_e2m1fn),
    "i8": Element(8, np.int8),
    "u8": Element(8, np.uint8),
    "i4": Element(4, ml_dtypes.int4),
    "u4": Element(4, ml_dtypes.uint4),
    "e8m0": Element(8, ml_dtypes.float8_e8m0fnu),
    "e5m3": _UnsignedE5M3(8, None),
}
