"""A value before it has operators: its registers, its kind and what is known of it.

A value is uniform (one for the wave, in scalar registers) until something per-lane flows into
it. An unsigned value carries an upper bound, which decides the cheapest multiply and proves a
constant division exact.
"""

from dataclasses import dataclass, replace
from typing import NoReturn, Self, TypeVar

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File, Reg
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.kinds import FLOAT_KINDS, WORD, Kind, kind_for, words_of
from gemmsmith.lang.names import require_name
from gemmsmith.lang.sources import INLINE_FLOATS, Source

# An enum's members are slow to look up.
_U32, _BITS, _SGPR = Kind.U32, Kind.BITS, File.SGPR


def alignment(number: int) -> int:
    """The greatest power of two that divides a word."""
    return number & -number or 1 << 32


@dataclass(slots=True, eq=False)
class Registers:
    k: Emitter
    reg: Reg
    kind: Kind = Kind.U32
    high: int = WORD
    """No lane's value, read as unsigned, is greater."""
    align: int = 1
    """A power of two that every lane's value is a multiple of."""
    is_readonly: bool = False
    """Whether it is an address in memory that nothing writes while the kernel runs."""

    # NumPy scalars on the left of an operator must hand over to the reflected method.
    __array_ufunc__ = None

    @classmethod
    def constant(cls, k: Emitter, number: float, kind: Kind | None = None) -> Self:
        """In scalar registers. A float is f32, and an integer u32 or, if negative, i32."""
        kind = Kind(kind) if kind else kind_for(number)
        words = words_of(number, kind)
        value = cls(k, k.join(*words), kind)
        if kind in (Kind.U32, Kind.I32):
            return value.result(value.reg, int(words[0]), alignment(int(words[0])))
        return value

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
        return self.reg.file is _SGPR

    # Views: the same registers, so they follow a variable when it is set.

    def named(self, name: str) -> Self:
        """Give its register a symbol in the assembly."""
        require_name(name, "a register")
        if self.reg.virtual and not self.reg.virtual.name:
            self.reg.virtual.name = name
        return self

    def view(self, kind: Kind) -> Self:
        """The same bits as another kind."""
        return self.part(0, self.reg.size, kind)

    @property
    def signed(self) -> Self:
        return self.view(Kind.I32)

    def part(self, first: int, size: int | None = None, kind: Kind | None = None) -> Self:
        """Some of its registers: as many as `kind` takes, unless `size` says."""
        if type(kind) is not Kind:
            kind = Kind(kind) if kind else _U32 if size in (None, 1) else _BITS
        size = kind.size if size is None else size
        if not 0 <= first < first + size <= self.reg.size:
            raise GemmsmithError(
                f"a value of {self.reg.size} registers has no run of {size} from number {first}."
            )
        if size != kind.size and kind is not _BITS:
            raise GemmsmithError(
                f"{kind} takes {4 * kind.size} bytes, not {4 * size}. Use .part() or .to()."
            )
        return type(self)(self.k, self.reg.part(first, size), kind)

    def split(self, size: int) -> list[Self]:
        """Its registers in runs of `size`."""
        return [self.part(first, size) for first in range(0, self.reg.size, size)]

    def at_most(self, high: int) -> Self:
        """The same value as u32, with a promise about its range."""
        if self.kind in FLOAT_KINDS or self.reg.size != 1 or high < 0:
            raise GemmsmithError(
                f"{self!r} cannot be at most {high}. Give a 32-bit integer a bound of 0 or more."
            )
        return type(self)(self.k, self.reg, Kind.U32, min(int(high), self.high), self.align)

    def readonly(self) -> Self:
        """The same address, with a promise that nothing writes there while the kernel runs."""
        if self.kind is not Kind.U64:
            raise GemmsmithError(f"{self!r} is no address. Only a u64 can be readonly.")
        return replace(self, is_readonly=True)

    # New values, which never change.

    def result(self, reg: Reg, high: int = WORD, align: int = 1) -> Self:
        """A value of this kind, with what is known of it."""
        high = min(high, WORD) if self.kind is _U32 else WORD
        return type(self)(self.k, reg, self.kind, high, min(align, 1 << 32))

    def like(self, number: float) -> Self:
        """A constant of this kind."""
        return self.constant(self.k, number, self.kind)

    def now(self) -> Self:
        """What it holds at this point, even if it is a variable that is set later."""
        return self._moved(self.k.snapshot(self.reg))

    def _moved(self, reg: Reg) -> Self:
        return type(self)(self.k, reg, self.kind, self.high, self.align, self.is_readonly)

    def first_lane(self) -> Self:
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

    def per_lane(self) -> Self:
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

    def source(self, other: Self | float) -> Source:
        """`other` as an operand of an instruction on this value."""
        if isinstance(other, Registers):
            return other.reg
        words = words_of(other, self.kind)
        if self.kind is Kind.F64 and (other in INLINE_FLOATS or not any(words)):
            return float(other) or 0
        return words[0] if len(words) == 1 else self.k.join(*words)

    def compute(self, mnemonic: str, *sources: Source, kind: Kind | None = None) -> Self:
        """The result of any vector instruction that reads only its own lane."""
        kind = kind or self.kind
        return type(self)(self.k, self.k.valu(mnemonic, *sources, size=kind.size), kind)


R = TypeVar("R", bound=Registers)
