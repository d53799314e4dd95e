"""What a value can be, and how a Python number of each kind is written as operands."""

import struct
from enum import StrEnum
from functools import cached_property
from numbers import Real
from typing import SupportsInt, cast

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.lang.sources import INLINE_FLOATS

WORD = 0xFFFF_FFFF


class Kind(StrEnum):
    U32 = "u32"
    I32 = "i32"
    U64 = "u64"
    F32 = "f32"
    F64 = "f64"
    BITS = "bits"
    """Any number of registers that are only loaded, stored and taken apart."""

    @cached_property
    def size(self) -> int:
        """In registers."""
        return 2 if self in _PAIRS else 1

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise unknown_name("kind", str(value), cls)


_PAIRS = (Kind.U64, Kind.F64)
FLOAT_KINDS = (Kind.F32, Kind.F64)
_EXACT = {Kind.I32: range(-1 << 31, 1 << 31), Kind.U64: range(1 << 64)}


def checked(number: object, kind: Kind, *, wraps: bool = True) -> int | float:
    """A Python or NumPy number as a constant of `kind`.

    Where arithmetic `wraps`, an integer may be negative, as `~mask` is.
    """
    if type(number) is int and 0 <= number < 1 << 31 and kind not in FLOAT_KINDS:
        return number
    if type(number) is not int and not isinstance(number, Real):
        raise GemmsmithError(f"{type(number).__name__} is neither a kernel's value nor a number.")
    if kind in FLOAT_KINDS:
        return float(number)
    if type(number) is not int:
        if not float(number).is_integer():
            raise GemmsmithError(
                f"{number} is not a {kind}. Convert with .to(Kind.F32), or divide with `//`."
            )
        number = int(cast(SupportsInt, number))
    assert isinstance(number, int)
    bits = 32 * kind.size
    allowed = range(-1 << bits, 1 << bits) if wraps else _EXACT.get(kind, range(1 << bits))
    if number not in allowed:
        way_out = "Use .signed." if -1 << 31 <= number < 0 else "Use a kind that holds it."
        raise GemmsmithError(f"{number:,} is outside the range of {kind}. {way_out}")
    return number


def f32_source(number: float) -> int | float:
    if number in INLINE_FLOATS:
        return float(number)
    try:
        return int.from_bytes(struct.pack("<f", number), "little")
    except OverflowError:
        raise GemmsmithError(f"{number} is outside the range of f32. Use f64.") from None


def words_of(number: object, kind: Kind) -> tuple[int | float, ...]:
    """An operand for each register."""
    constant = checked(number, kind)
    if kind is Kind.F32:
        return (f32_source(constant),)
    if kind is Kind.F64:
        return struct.unpack("<II", struct.pack("<d", constant))
    low = int(constant) & WORD
    return (low,) if kind.size == 1 else (low, int(constant) >> 32 & WORD)


def kind_for(number: float) -> Kind:
    if not hasattr(number, "__index__"):
        return Kind.F32
    return Kind.I32 if number < 0 else Kind.U32
