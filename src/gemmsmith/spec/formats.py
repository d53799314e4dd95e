"""Number formats, as data."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from math import gcd

from gemmsmith.errors import GemmsmithError, unknown_name

MX_BLOCK = 32
"""Elements along K that share one power-of-two scale in the MX formats."""
_AS = "_as_"


class Specials(Enum):
    """How a floating-point format spends its top encodings."""

    IEEE = auto()
    ONE_NAN = auto()
    """No infinity; every exponent and mantissa bit set is NaN."""
    NAN_FOR_MINUS_ZERO = auto()
    """No infinity; the sign bit alone is NaN."""
    NONE = auto()


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    dtype: str
    """The NumPy or ml_dtypes type of one element."""
    mantissa: int
    """Stored fraction bits, or for an integer the bits of its magnitude."""
    bias: int | None = None
    """The exponent bias. Integers have none."""
    specials: Specials = Specials.IEEE
    scaled: bool = False
    """Each block of `MX_BLOCK` elements along K has an E8M0 scale."""
    rounded_to: "Format | None" = None
    """A kernel rounds each element to this before it multiplies. The rest describes memory."""
    signed: bool = True
    is_code: bool = False
    """An element means nothing without the rest of its scheme, in `spec.schemes`."""
    part: "Format | None" = None
    """A complex number is two of these, the real one first."""

    def __str__(self) -> str:
        return self.name

    @property
    def stored(self) -> "Format":
        return FORMATS[self.name.partition(_AS)[0]] if self.rounded_to else self

    @property
    def multiplied(self) -> "Format":
        return self.rounded_to or self

    def rounded(self, to: "Format") -> "Format":
        """An input in this format, rounded to another first. Itself if that changes nothing."""
        if to.holds(self):
            return self
        if self not in (F32, F16, BF16) or to not in (F16, BF16, FP8, BF8, FP8_FNUZ, BF8_FNUZ):
            raise GemmsmithError(
                f"{self} is not rounded to {to} before multiplying: kernels round f32, f16 and "
                f"bf16 to f16, bf16, fp8 or bf8. Store the input as {to}."
            )
        return replace(self, name=f"{self}{_AS}{to}", rounded_to=to)

    @property
    def is_integer(self) -> bool:
        return self.bias is None

    @property
    def pack_elements(self) -> int:
        """The fewest elements that fill whole bytes: four of 6 bits, two of 4, else one."""
        return 8 // gcd(self.bits, 8)

    @property
    def pack_bytes(self) -> int:
        return self.pack_elements * self.bits // 8

    @property
    def largest(self) -> float:
        if self.part:
            return self.part.largest
        if self.bias is None:
            return float(2**self.mantissa - 1)
        top = (1 << self.bits - self.signed) - 1
        lost = {Specials.IEEE: 1 << self.mantissa, Specials.ONE_NAN: 1}.get(self.specials, 0)
        exponent, fraction = divmod(top - lost, 1 << self.mantissa)
        return (1 + fraction / (1 << self.mantissa)) * 2.0 ** (exponent - self.bias)

    @property
    def smallest(self) -> float:
        """The least positive value."""
        if self.bias is None:
            return 1.0
        return 2.0 ** (bool(self.mantissa) - self.bias - self.mantissa)

    def holds(self, other: "Format") -> bool:
        """Whether every value of `other` is exactly a value of this format."""
        if self in (other, XF32) or self.scaled or self.part or other.part:
            return self == other
        if other.scaled:
            # Scales span the f32 exponent range, so only a format with that range can take them.
            return self.largest > 2.0**127
        if self.is_integer:
            return other.is_integer and self.bits >= other.bits
        has_infinity = not other.is_integer and other.specials is Specials.IEEE
        return (
            self.mantissa >= other.mantissa
            and self.largest >= other.largest
            and self.smallest <= other.smallest
            and (self.specials is Specials.IEEE or not has_infinity)
        )


F64 = Format("f64", 64, "float64", 52, 1023)
F32 = Format("f32", 32, "float32", 23, 127)
XF32 = Format("xf32", 32, "float32", 23, 127)
"""Stored as f32. The multiplier may drop all but the top ten fraction bits."""
F16 = Format("f16", 16, "float16", 10, 15)
BF16 = Format("bf16", 16, "bfloat16", 7, 127)
FP8 = Format("fp8ocp", 8, "float8_e4m3fn", 3, 7, Specials.ONE_NAN)
BF8 = Format("bf8ocp", 8, "float8_e5m2", 2, 15)
FP8_FNUZ = Format("fp8fnuz", 8, "float8_e4m3fnuz", 3, 8, Specials.NAN_FOR_MINUS_ZERO)
BF8_FNUZ = Format("bf8fnuz", 8, "float8_e5m2fnuz", 2, 16, Specials.NAN_FOR_MINUS_ZERO)
I8 = Format("i8", 8, "int8", 7)
I32 = Format("i32", 32, "int32", 31)
MXFP8 = Format("mxfp8", 8, "float8_e4m3fn", 3, 7, Specials.ONE_NAN, scaled=True)
MXFP6 = Format("mxfp6", 6, "float6_e2m3fn", 3, 1, Specials.NONE, scaled=True)
MXBF8 = Format("mxbf8", 8, "float8_e5m2", 2, 15, scaled=True)
MXBF6 = Format("mxbf6", 6, "float6_e3m2fn", 2, 3, Specials.NONE, scaled=True)
MXFP4 = Format("mxfp4", 4, "float4_e2m1fn", 1, 1, Specials.NONE, scaled=True)
E8M0 = Format("e8m0", 8, "float8_e8m0fnu", 0, 127, Specials.ONE_NAN, signed=False)
"""Of scales only. With no fraction it has no subnormals, and no zero."""
U8 = Format("u8", 8, "uint8", 8, signed=False)
"""Of zero points, and of scales that have scales of their own."""


def _integer_codes(name: str, bits: int) -> Format:
    return Format(name, bits, "uint8", bits, signed=False, is_code=True)


INT4, INT8 = _integer_codes("int4", 4), _integer_codes("int8", 8)
Q4_0, Q8_0 = _integer_codes("q4_0", 4), _integer_codes("q8_0", 8)
Q4_K, Q6_K = _integer_codes("q4_k", 4), _integer_codes("q6_k", 6)
NVFP4 = replace(MXFP4, name="nvfp4", scaled=False, is_code=True)

FORMATS = {
    each.name: each
    for each in (
        F64,
        F32,
        XF32,
        F16,
        BF16,
        FP8,
        BF8,
        FP8_FNUZ,
        BF8_FNUZ,
        I8,
        I32,
        MXFP8,
        MXBF8,
        MXFP6,
        MXBF6,
        MXFP4,
        INT4,
        INT8,
        NVFP4,
        Q8_0,
        Q4_0,
        Q4_K,
        Q6_K,
    )
}
COMPLEX = {
    each.name: each
    for each in (
        replace(F32, name="c32", bits=64, dtype="complex64", part=F32),
        replace(F64, name="c64", bits=128, dtype="complex128", part=F64),
    )
}
"""Named by the width of a part. Only a plain GEMM takes them."""


def find_format(name: str, *, fnuz: bool = False) -> Format:
    """The format of that name. Plain `fp8` and `bf8` are the FNUZ kinds if `fnuz`, else OCP.

    `f32_as_bf16` is stored as f32 and multiplied as bf16.
    """
    own = {"fp8": FP8_FNUZ, "bf8": BF8_FNUZ} if fnuz else {"fp8": FP8, "bf8": BF8}
    known = FORMATS | COMPLEX | own
    stored, is_rounded, multiplied = name.strip().lower().partition(_AS)
    if stored not in known or (is_rounded and multiplied not in known):
        raise unknown_name("type", name, known)
    return known[stored].rounded(known[multiplied]) if is_rounded else known[stored]
