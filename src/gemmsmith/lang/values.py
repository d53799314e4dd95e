"""Values in registers, with Python's operators.

A value is uniform (one for the wave, in scalar registers) until something per-lane flows into
it. Constants are plain Python numbers. An unsigned value carries an upper bound, which decides
the cheapest multiply and proves a constant division exact. `operations` picks the instructions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import NoReturn

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File, Reg
from gemmsmith.lang import integers, operations
from gemmsmith.lang.conditions import Condition, as_condition
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.kinds import FLOAT_KINDS, WORD, Kind, checked, words_of
from gemmsmith.lang.names import require_name
from gemmsmith.lang.sources import INLINE_FLOATS, Source


def _operator(symbol: str) -> Callable[["Value", "Number"], "Value"]:
    def operate(self: "Value", other: "Number") -> "Value":
        result: Value = operations.apply(symbol, self, other)
        return result

    return operate


def _reflected(symbol: str) -> Callable[["Value", float], "Value"]:
    def operate(self: "Value", other: float) -> "Value":
        result: Value = operations.apply(symbol, self.like(other), self)
        return result

    return operate


def _augmented(symbol: str) -> Callable[["Value", "Number"], "Value"]:
    """In a block, `total += x` would seem to change a variable and only rebind its name."""
    operate = _operator(symbol)

    def rebind(self: "Value", other: "Number") -> "Value":
        if self.reg.virtual in self.k.variables and self.k.lifetimes.open:
            raise GemmsmithError(
                f"`{symbol}=` does not change a variable. Write x.set(x {symbol} y)."
            )
        return operate(self, other)

    return rebind


def _comparison(symbol: str) -> Callable[["Value", "Number"], Condition]:
    def relate(self: "Value", other: "Number") -> Condition:
        result: Condition = operations.apply(symbol, self, other)
        return result

    return relate


@dataclass(slots=True, eq=False)
class Value:
    k: Emitter
    reg: Reg
    kind: Kind = Kind.U32
    high: int = WORD
    """No lane's value, read as unsigned, is greater."""
    align: int = 1
    """A power of two that every lane's value is a multiple of."""

    # NumPy scalars on the left of an operator must hand over to the reflected method.
    __array_ufunc__ = None

    def __repr__(self) -> str:
        return f"<{'uniform' if self.uniform else 'per-lane'} {self.kind} value>"

    def __bool__(self) -> bool:
        raise GemmsmithError(
            "a value is known only when the kernel runs. Compare it, and use `with k.when(...)`."
        )

    def __index__(self) -> int:
        raise GemmsmithError(
            "a value is known only when the kernel runs, and a Python number is needed here. "
            "For `range`, use k.each."
        )

    def __getitem__(self, index: object) -> NoReturn:
        raise GemmsmithError(
            "a value cannot be indexed. For memory, use Global(pointer, byte_offset).load(kind). "
            "For its own registers, use .part() or .split()."
        )

    @property
    def uniform(self) -> bool:
        return self.reg.file is File.SGPR

    # Views: the same registers, so they follow a variable when it is set.

    def named(self, name: str) -> "Value":
        """Give its register a symbol in the assembly."""
        require_name(name, "a register")
        if self.reg.virtual and not self.reg.virtual.name:
            self.reg.virtual.name = name
        return self

    def view(self, kind: Kind) -> "Value":
        """The same bits as another kind."""
        return self.part(0, self.reg.size, kind)

    @property
    def signed(self) -> "Value":
        return self.view(Kind.I32)

    def part(self, first: int, size: int | None = None, kind: Kind | None = None) -> "Value":
        """Some of its registers: as many as `kind` takes, unless `size` says."""
        kind = Kind(kind) if kind else Kind.U32 if size in (None, 1) else Kind.BITS
        size = kind.size if size is None else size
        if not 0 <= first < first + size <= self.reg.size:
            raise GemmsmithError(
                f"a value of {self.reg.size} registers has no run of {size} from number {first}."
            )
        if size != kind.size and kind is not Kind.BITS:
            raise GemmsmithError(
                f"{kind} takes {4 * kind.size} bytes, not {4 * size}. Use .part() or .to()."
            )
        return Value(self.k, self.reg.part(first, size), kind)

    def split(self, size: int) -> list["Value"]:
        """Its registers in runs of `size`."""
        return [self.part(first, size) for first in range(0, self.reg.size, size)]

    def at_most(self, high: int) -> "Value":
        """The same value as u32, with a promise about its range."""
        if self.kind in FLOAT_KINDS or self.reg.size != 1 or high < 0:
            raise GemmsmithError(
                f"{self!r} cannot be at most {high}. Give a 32-bit integer a bound of 0 or more."
            )
        return Value(self.k, self.reg, Kind.U32, min(int(high), self.high), self.align)

    # New values, which never change.

    def result(self, reg: Reg, high: int = WORD, align: int = 1) -> "Value":
        """A value of this kind, with what is known of it."""
        high = min(high, WORD) if self.kind is Kind.U32 else WORD
        return Value(self.k, reg, self.kind, high, min(align, 1 << 32))

    def like(self, number: float) -> "Value":
        """A constant of this kind."""
        return constant(self.k, number, self.kind)

    def now(self) -> "Value":
        """What it holds at this point, even if it is a variable that is set later."""
        return self._moved(self.k.snapshot(self.reg))

    def _moved(self, reg: Reg) -> "Value":
        return Value(self.k, reg, self.kind, self.high, self.align)

    def first_lane(self) -> "Value":
        """The first active lane's value, as a uniform one."""
        k = self.k
        if self.uniform:
            return self.now()
        # Which lane is first depends on the mask, so no earlier result will do under one.
        words = [
            k.valu(
                "v_readfirstlane_b32",
                word.reg,
                file=File.SGPR,
                into=k.never_changes(k.new(File.SGPR)) if k.lane_mask else None,
            )
            for word in self.split(1)
        ]
        return self._moved(k.join(*words) if len(words) > 1 else words[0])

    def per_lane(self) -> "Value":
        """The value in vector registers."""
        if self.reg.file is File.VGPR and self.reg.virtual in self.k.variables:
            return self.now()
        return self._moved(self.k.in_vector(self.reg))

    def require_writable(self) -> None:
        k = self.k
        if k.is_constant(self.reg):
            raise GemmsmithError(
                "a computed value cannot be changed. Make one with k.variable or k.registers."
            )
        if self.uniform and k.variables.get(self.reg.virtual) is not k.lane_mask:
            raise GemmsmithError(
                "a uniform variable cannot be set in only some lanes. Make it with per_lane=True."
            )

    def set(self, source: "Number") -> None:
        """Write a variable. A constant fills every register of a longer value."""
        k = self.k
        self.require_writable()
        if not isinstance(source, Value):
            words = words_of(source, self.kind)
            if len(words) == 1:
                k.move(self.reg, words[0])
            else:
                for index, word in enumerate(words):
                    k.move(self.reg.part(index), word)
            return
        if source.k is not k:
            raise GemmsmithError("these values belong to different kernels.")
        if self.kind is Kind.U64 and source.kind in (Kind.U32, Kind.I32):
            source = source.to(Kind.U64)
        one_is_float = (self.kind in FLOAT_KINDS) != (source.kind in FLOAT_KINDS)
        if source.reg.size != self.reg.size or (one_is_float and self.reg.virtual in k.variables):
            raise GemmsmithError(
                f"{self.kind} of {4 * self.reg.size} bytes cannot be set to {source.kind} of "
                f"{4 * source.reg.size}. Convert it with .to(kind), or take a .part()."
            )
        if not k.redirect(source.reg, self.reg):
            k.move(self.reg, source.reg)

    def source(self, other: "Number") -> Source:
        """`other` as an operand of an instruction on this value."""
        if isinstance(other, Value):
            operations.agree("fma", self, other)
            return other.reg
        words = words_of(other, self.kind)
        if self.kind is Kind.F64 and (other in INLINE_FLOATS or not any(words)):
            return float(other) or 0
        return words[0] if len(words) == 1 else self.k.join(*words)

    def compute(self, mnemonic: str, *sources: Source, kind: Kind | None = None) -> "Value":
        """The result of any vector instruction that reads only its own lane."""
        kind = kind or self.kind
        return Value(self.k, self.k.valu(mnemonic, *sources, size=kind.size), kind)

    __add__ = __radd__ = _operator("+")
    __sub__ = _operator("-")
    __mul__ = __rmul__ = _operator("*")
    __truediv__ = _operator("/")
    __floordiv__, __rfloordiv__ = _operator("//"), _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")
    __xor__ = __rxor__ = _operator("^")
    __iadd__, __isub__, __imul__ = _augmented("+"), _augmented("-"), _augmented("*")
    __itruediv__, __ifloordiv__, __imod__ = _augmented("/"), _augmented("//"), _augmented("%")
    __iand__, __ior__, __ixor__ = _augmented("&"), _augmented("|"), _augmented("^")
    __ilshift__, __irshift__ = _augmented("<<"), _augmented(">>")
    __pow__, __rpow__ = _operator("**"), _reflected("**")  # Only to be refused.
    ceil_div = _operator("ceil_div")
    times_high = _operator("times_high")
    """The upper word of the unsigned 64-bit product."""
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")

    def min(self, other: "Number") -> "Value":
        result: Value = operations.apply("min", self, other)
        return result

    def max(self, other: "Number") -> "Value":
        result: Value = operations.apply("max", self, other)
        return result

    def __eq__(self, other: "Number") -> Condition:  # type: ignore[override]
        return self._equality("==", other)

    def __ne__(self, other: "Number") -> Condition:  # type: ignore[override]
        return self._equality("!=", other)

    def _equality(self, symbol: str, other: "Number") -> Condition:
        comparable = isinstance(other, Value | Real)
        result: Condition = operations.apply(symbol, self, other) if comparable else NotImplemented
        return result

    def __rsub__(self, other: float) -> "Value":
        if self.kind is Kind.F32:
            return self.compute("v_sub_f32", self.source(other), self.reg)
        if self.kind in (Kind.U32, Kind.I32):
            return integers.subtract_from(self, int(checked(other, self.kind)))
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        reciprocal = operations.unary("/", self)
        return reciprocal if other == 1 else reciprocal * other

    def __divmod__(self, other: "Value | int") -> tuple["Value", "Value"]:
        result: tuple[Value, Value] = operations.apply("divmod", self, other)
        return result

    def __neg__(self) -> "Value":
        return self * -1.0 if self.kind in FLOAT_KINDS else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return operations.unary("abs", self)

    def exp2(self) -> "Value":
        return operations.unary("exp2", self)

    def log2(self) -> "Value":
        return operations.unary("log2", self)

    def sqrt(self) -> "Value":
        return operations.unary("sqrt", self)

    def times_wide(self, other: "Value | int", plus: "Value | None" = None) -> "Value":
        """The unsigned 64-bit product of two 32-bit values, added to `plus` if given."""
        return operations.times_wide(self, other, plus)

    def fma(self, factor: "Number", addend: "Number") -> "Value":
        """self * factor + addend; for floats with one rounding."""
        if self.kind not in FLOAT_KINDS:
            return self * factor + addend
        return self.compute(f"v_fma_{self.kind}", self.reg, *map(self.source, (factor, addend)))

    def to(self, kind: Kind) -> "Value":
        """The same number as another kind. Floats are cut towards zero to make integers."""
        return operations.convert(self, Kind(kind))

    def where(self, condition: Condition | bool, otherwise: "Number") -> "Value":
        """This value where `condition` holds, else `otherwise`."""
        return operations.select(self, as_condition(self.k, condition), otherwise)


Number = Value | int | float


def constant(k: Emitter, number: float, kind: Kind | None = None) -> Value:
    """A number in scalar registers. A float is f32, and an integer u32 or, if negative, i32."""
    kind = Kind(kind) if kind else kind_for(number)
    words = words_of(number, kind)
    value = Value(k, k.join(*words), kind)
    if kind in (Kind.U32, Kind.I32):
        return value.result(value.reg, int(words[0]), integers.align_of(int(words[0])))
    return value


def kind_for(number: float) -> Kind:
    if not hasattr(number, "__index__"):
        return Kind.F32
    return Kind.I32 if number < 0 else Kind.U32
