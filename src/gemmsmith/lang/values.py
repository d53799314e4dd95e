"""Values in registers, with Python's operators.

A value is uniform (one for the wave, in scalar registers) until something per-lane flows into
it. Constants are plain Python numbers. An unsigned value carries an upper bound, which decides
the cheapest multiply and proves a constant division exact.
"""

import struct
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from gemmsmith.ir.registers import File, Reg
from gemmsmith.lang import division, wide
from gemmsmith.lang.conditions import Condition, compare
from gemmsmith.lang.emitter import INLINE_FLOATS, Emitter, Source, is_vector

WORD = 0xFFFF_FFFF


class Kind(StrEnum):
    U32 = "u32"
    I32 = "i32"
    U64 = "u64"
    F32 = "f32"
    F64 = "f64"
    BITS = "bits"
    """Any number of registers that are only loaded, stored and taken apart."""

    @property
    def size(self) -> int:
        return 2 if self in (Kind.U64, Kind.F64) else 1


_INTEGER_OPS = {
    "add": ("s_add_u32", "v_add_nc_u32"),
    "sub": ("s_sub_u32", "v_sub_nc_u32"),
    "and": ("s_and_b32", "v_and_b32"),
    "or": ("s_or_b32", "v_or_b32"),
    "xor": ("s_xor_b32", "v_xor_b32"),
    "mul": ("s_mul_i32", "v_mul_lo_u32"),
    "mul24": ("s_mul_i32", "v_mul_u32_u24"),
    "mul_high": ("s_mul_hi_u32", "v_mul_hi_u32"),
    "shl": ("s_lshl_b32", "v_lshlrev_b32"),
    "shr_u32": ("s_lshr_b32", "v_lshrrev_b32"),
    "shr_i32": ("s_ashr_i32", "v_ashrrev_i32"),
    **{
        f"{op}_{kind}": (f"s_{op}_{kind}", f"v_{op}_{kind}")
        for op in ("min", "max")
        for kind in ("u32", "i32")
    },
}
_FLOAT_KINDS = (Kind.F32, Kind.F64)


def f32_source(number: float) -> Source:
    if number in INLINE_FLOATS:
        return float(number)
    return int.from_bytes(struct.pack("<f", number), "little")


@dataclass(slots=True, eq=False)
class Value:
    k: Emitter
    reg: Reg
    kind: Kind = Kind.U32
    high: int = WORD
    """No lane's value, read as unsigned, is greater."""

    # NumPy scalars on the left of an operator must hand over to the reflected method.
    __array_ufunc__ = None

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is known only when it runs: compare it and use k.when")

    @property
    def uniform(self) -> bool:
        return self.reg.file is File.SGPR

    def named(self, name: str) -> "Value":
        """Give its register a symbol in the assembly."""
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} cannot name a register: use letters, digits and _")
        if self.reg.virtual and not self.reg.virtual.name:
            self.reg.virtual.name = name
        return self

    def view(self, kind: Kind) -> "Value":
        """The same bits as another kind."""
        return Value(self.k, self.reg, kind)

    def part(self, first: int, size: int = 1, kind: Kind | None = None) -> "Value":
        """Some of its registers."""
        kind = kind or (Kind.U32 if size == 1 else Kind.BITS)
        return Value(self.k, self.reg.part(first, size), kind)

    def split(self, size: int) -> list["Value"]:
        """Its registers in runs of `size`."""
        return [self.part(first, size) for first in range(0, self.reg.size, size)]

    def at_most(self, high: int) -> "Value":
        """The same value, with a promise about its range."""
        return Value(self.k, self.reg, Kind.U32, min(high, self.high))

    @property
    def signed(self) -> "Value":
        return self.view(Kind.I32)

    def first_lane(self) -> "Value":
        """The first active lane's value, as a uniform one."""
        if self.uniform:
            return self
        return replace(self, reg=self.k.valu("v_readfirstlane_b32", self.reg, file=File.SGPR))

    def per_lane(self) -> "Value":
        return replace(self, reg=self.k.in_vector(self.reg))

    def set(self, source: "Number") -> None:
        """Write a variable."""
        if self.k.is_constant(self.reg):
            raise TypeError("only a value from k.variable or k.registers can be set")
        if isinstance(source, Value):
            if not self.k.redirect(source.reg, self.reg):
                self.k.move(self.reg, source.reg)
        elif self.kind.size == 2 and source:
            packed = struct.pack("<d" if self.kind is Kind.F64 else "<Q", source)
            for index, word in enumerate(struct.unpack("<II", packed)):
                self.k.move(self.reg.part(index), word)
        else:
            self.k.move(self.reg, self.source(source))

    def source(self, other: "Number") -> Source:
        """`other` as an operand of an instruction on this value."""
        if isinstance(other, Value):
            if (
                other.kind in _FLOAT_KINDS or self.kind in _FLOAT_KINDS
            ) and other.kind != self.kind:
                raise TypeError(f"cannot combine {self.kind} with {other.kind}: convert one first")
            return other.reg
        if self.kind is Kind.F32:
            return f32_source(other)
        if self.kind is Kind.F64 and other:
            pair = Value(self.k, self.k.new(File.SGPR, 2), Kind.F64)
            pair.set(other)
            return pair.reg
        if other != int(other):
            raise TypeError(f"cannot combine {self.kind} with {other}: convert it to f32 first")
        return int(other)

    def _integer(self, op: str, left: Source, right: Source, high: int = WORD) -> "Value":
        if self.kind not in (Kind.U32, Kind.I32):
            raise TypeError(f"{self.kind} values have no `{op}` operation")
        scalar, vector = _INTEGER_OPS[op]
        if not is_vector(left) and not is_vector(right):
            reg = self.k.salu(scalar, left, right)
        elif "rev" in vector:
            reg = self.k.valu(vector, right, left)
        else:
            reg = self.k.valu(vector, left, right)
        return Value(self.k, reg, self.kind, min(high, WORD) if self.kind is Kind.U32 else WORD)

    def compute(self, mnemonic: str, *sources: Source, kind: Kind | None = None) -> "Value":
        """The result of any vector instruction."""
        kind = kind or self.kind
        return Value(self.k, self.k.valu(mnemonic, *sources, size=kind.size), kind)

    def _float(self, op: str, other: "Number") -> "Value":
        return self.compute(f"v_{op}_{self.kind}", self.reg, self.source(other))

    def __add__(self, other: "Number") -> "Value":
        if self.kind in _FLOAT_KINDS:
            return self._float("add", other)
        if not isinstance(other, Value) and other == 0:
            return self
        if isinstance(other, Value) and other.kind is Kind.U64 and self.kind is not Kind.U64:
            return other + self
        addend = self.source(other)
        if self.kind is Kind.U64:
            signed = isinstance(other, Value) and other.kind is Kind.I32
            return Value(self.k, wide.add(self.k, self.reg, addend, signed=signed), Kind.U64)
        high = self.high + _high(other)
        for shifted, plain in ((self.reg, addend), (addend, self.reg)):
            mnemonic, sources = self.k.origin(shifted) if type(shifted) is Reg else ("", ())
            if mnemonic == "v_lshlrev_b32" and type(plain) is Reg:
                fused = self.compute("v_lshl_add_u32", sources[1], sources[0], plain)
                return fused.at_most(high) if self.kind is Kind.U32 else fused
        return self._integer("add", self.reg, addend, high)

    __radd__ = __add__

    def __sub__(self, other: "Number") -> "Value":
        if self.kind is Kind.F32:
            return self._float("sub", other)
        if not isinstance(other, Value) and (other == 0 or self.kind is Kind.U64):
            return self + -other
        return self._integer("sub", self.reg, self.source(other))

    def __rsub__(self, other: float) -> "Value":
        if self.kind is Kind.F32:
            return self.compute("v_sub_f32", self.source(other), self.reg)
        return self._integer("sub", self.source(other), self.reg)

    def __neg__(self) -> "Value":
        return self * -1.0 if self.kind in _FLOAT_KINDS else 0 - self

    def __mul__(self, other: "Number") -> Any:
        if self.kind in _FLOAT_KINDS:
            return self._float("mul", other)
        if isinstance(other, Value) and other.kind is Kind.U64:
            self, other = other, self
        factor = self.source(other)
        if factor in (0, 1):
            return self if factor else 0
        if self.kind is Kind.U64:
            return Value(self.k, wide.multiply(self.k, self.reg, factor), Kind.U64)
        if type(factor) is int and factor > 0 and factor & factor - 1 == 0:
            return self << factor.bit_length() - 1
        narrow = max(self.high, _high(other)) < 1 << 24
        return self._integer(
            "mul24" if narrow else "mul", self.reg, factor, self.high * _high(other)
        )

    __rmul__ = __mul__

    def times_high(self, other: "Number") -> "Value":
        """The upper word of the unsigned 64-bit product."""
        high = self.high * _high(other) >> 32
        return self._integer("mul_high", self.reg, self.source(other), high)

    def times_wide(self, other: "Number", plus: "Value | None" = None) -> "Value":
        """The unsigned 64-bit product, added to `plus` if given."""
        product = wide.multiply_add(
            self.k, self.reg, self.source(other), plus.reg if plus is not None else None
        )
        return Value(self.k, product, Kind.U64)

    def __truediv__(self, other: "Number") -> "Value":
        """Multiplication by the reciprocal, which is right to one unit in the last place."""
        if self.kind is not Kind.F32:
            raise TypeError(f"`/` is for f32; divide {self.kind} values with `//`")
        inverse = self.compute("v_rcp_f32", other.reg) if isinstance(other, Value) else 1 / other
        return self._float("mul", inverse)

    def __floordiv__(self, other: "Value | int") -> Any:
        return division.quotient(self._unsigned("//"), other)

    def __mod__(self, other: "Value | int") -> Any:
        return division.remainder(self._unsigned("%"), other)

    def __divmod__(self, other: "Value | int") -> tuple[Any, Any]:
        if isinstance(other, Value):
            return division.by_value(self._unsigned("divmod"), other)
        return self // other, self % other

    def ceil_div(self, other: "Value | int") -> Any:
        return division.ceiling(self._unsigned("ceil_div"), other)

    def _unsigned(self, operation: str) -> "Value":
        if self.kind is not Kind.U32:
            raise TypeError(f"{operation} is for u32 values, not {self.kind}")
        return self

    def __lshift__(self, other: "Value | int") -> "Value":
        if isinstance(other, Value):
            return self._integer("shl", self.reg, other.reg)
        if other == 0:
            return self
        if self.kind is Kind.U64:
            return Value(self.k, wide.shift(self.k, self.reg, other), Kind.U64)
        base, total = self._shifted("v_lshlrev_b32", other)
        return self._integer("shl", base, total, self.high << other)

    def __rshift__(self, other: "Value | int") -> Any:
        if isinstance(other, Value):
            return self._integer(f"shr_{self.kind}", self.reg, other.reg, self.high)
        if other == 0:
            return self
        if self.kind is Kind.U64:
            return Value(self.k, wide.shift(self.k, self.reg, -other), Kind.U64)
        if self.kind is Kind.U32 and self.high >> other == 0:
            return 0
        return self._integer(f"shr_{self.kind}", self.reg, other, self.high >> other)

    def _shifted(self, mnemonic: str, more: int) -> tuple[Source, int]:
        """Two constant shifts the same way are one."""
        made_by, sources = self.k.origin(self.reg)
        if made_by == mnemonic and type(sources[0]) is int and sources[0] + more < 32:
            return sources[1], sources[0] + more
        return self.reg, more

    def __and__(self, other: "Value | int") -> Any:
        if not isinstance(other, Value):
            possible = (1 << self.high.bit_length()) - 1
            if other & possible in (0, possible):
                return self if other & possible else 0
            made_by, sources = self.k.origin(self.reg)
            if made_by == "v_lshrrev_b32" and other & other + 1 == 0:
                field = self.compute("v_bfe_u32", sources[1], sources[0], other.bit_length())
                return field.at_most(other)
        return self._integer("and", self.reg, self.source(other), min(self.high, _high(other)))

    def _merge(self, op: str, other: "Value | int") -> "Value":
        if not isinstance(other, Value) and other == 0:
            return self
        high = (1 << max(self.high, _high(other)).bit_length()) - 1
        return self._integer(op, self.reg, self.source(other), high)

    def __or__(self, other: "Value | int") -> "Value":
        return self._merge("or", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self._merge("xor", other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def min(self, other: "Number") -> "Value":
        if self.kind in _FLOAT_KINDS:
            return self._float("min", other)
        high = min(self.high, _high(other))
        return self._integer(f"min_{self.kind}", self.reg, self.source(other), high)

    def max(self, other: "Number") -> "Value":
        if self.kind in _FLOAT_KINDS:
            return self._float("max", other)
        high = max(self.high, _high(other))
        return self._integer(f"max_{self.kind}", self.reg, self.source(other), high)

    def fma(self, factor: "Number", addend: "Number") -> "Value":
        """self * factor + addend; for floats with one rounding."""
        if self.kind not in _FLOAT_KINDS:
            return Value.__add__(self * factor, addend)
        return self.compute(f"v_fma_{self.kind}", self.reg, *map(self.source, (factor, addend)))

    def exp2(self) -> "Value":
        return self.compute("v_exp_f32", self.source(self))

    def to(self, kind: Kind) -> "Value":
        """The same number as another kind. Floats are cut towards zero to make integers."""
        if kind is self.kind:
            return self
        return self.compute(f"v_cvt_{kind}_{self.kind}", self.reg, kind=kind)

    def where(self, condition: Condition, otherwise: "Number") -> "Value":
        """This value where `condition` holds, else `otherwise`."""
        if self.reg.size != 1:
            raise TypeError("`where` takes one register at a time: use it on each .part()")
        reg = condition.choose(self.reg, self.source(otherwise))
        high = max(self.high, _high(otherwise)) if self.kind is Kind.U32 else WORD
        return Value(self.k, reg, self.kind, high)

    def _compare(self, relation: str, other: "Number") -> Condition:
        return compare(self.k, relation, self.kind, self.reg, self.source(other))

    def __lt__(self, other: "Number") -> Condition:
        return self._compare("lt", other)

    def __le__(self, other: "Number") -> Condition:
        return self._compare("le", other)

    def __gt__(self, other: "Number") -> Condition:
        return self._compare("gt", other)

    def __ge__(self, other: "Number") -> Condition:
        return self._compare("ge", other)

    def __eq__(self, other: "Number") -> Condition:  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: "Number") -> Condition:  # type: ignore[override]
        return self._compare("lg", other)


Number = Value | int | float


def _high(number: Number) -> int:
    return number.high if isinstance(number, Value) else int(number) & WORD
