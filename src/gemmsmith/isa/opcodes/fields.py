"""The vocabulary for describing an encoding: bit fields, operand fields and formats."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "scalar",  # a scalar register or, with 8 bits, a constant
    "vector",  # a vector register
    "source",  # 9 bits: a scalar register, a constant or a vector register
    "sdwa",  # as `source`, with the top bit inverted
    "immediate",  # a number that is printed among the operands
]


class Bits:
    """Bits of an instruction, most significant first: `14,60:59` is bit 14 above 60 and 59."""

    __slots__ = ("mask", "positions", "spans")

    def __init__(self, text: str | int, shift: int = 0) -> None:
        self.positions: list[int] = []
        self.spans: list[tuple[int, int, int]] = []  # lowest bit, mask, place in the value
        self.mask = 0
        for part in reversed(str(text).split(",")):
            high, _, low = part.partition(":")
            first, last = int(low or high) + shift, int(high) + shift
            ones = (1 << last - first + 1) - 1
            self.spans.append((first, ones, len(self.positions)))
            self.positions += range(first, last + 1)
            self.mask |= ones << first

    def read(self, word: int) -> int:
        """The value that these bits hold in `word`."""
        value = 0
        for first, ones, place in self.spans:
            value |= (word >> first & ones) << place
        return value

    def place(self, value: int) -> int:
        """A word that holds `value` in these bits and zero elsewhere."""
        return sum((value >> place & ones) << first for first, ones, place in self.spans)


@dataclass(frozen=True, eq=False)
class Field:
    """A place where an operand may be encoded."""

    kind: Kind
    bits: Bits
    flags: Mapping[str, int] = field(default_factory=dict)  # neg, abs, sext, high, acc, sve: bit
    scale: int = 1  # aligned registers leave out their low bits


@dataclass(frozen=True, eq=False)
class Format:
    """An encoding, with every field and modifier that some opcode of it may use.

    The opcode tables say which of them each opcode does use. A modifier's key is LLVM's name for
    it, followed by `.something` where a format has two layouts for one name.
    """

    name: str  # the encoding, followed by `.variant` if any
    size: int  # in bytes, without a literal
    mask: int
    match: int
    opcode: Bits
    fields: Mapping[str, Field]
    modifiers: Mapping[str, Bits]
    one_of: int = 0  # bits of which exactly one must be set, if any

    def matches(self, word: int) -> bool:
        """Whether a word is in this format."""
        if word & self.mask != self.match:
            return False
        return not self.one_of or (word & self.one_of).bit_count() == 1

    @property
    def encoding(self) -> str:
        """The name without its variant."""
        return self.name.partition(".")[0]

    @property
    def variant(self) -> str:
        """`dpp`, `sdwa` and the like, or nothing."""
        return self.name.partition(".")[2]

    def varied(
        self,
        variant: str,
        marks: Mapping[str, int],
        fields: Mapping[str, Field],
        extra: Mapping[str, Bits],
    ) -> Format:
        """This format with one more dword, which `marks` announces."""
        mask, match = _pattern(marks.items())
        return Format(
            f"{self.name}.{variant}",
            self.size + 4,
            self.mask | mask,
            self.match | match,
            self.opcode,
            {**self.fields, **fields},
            {**self.modifiers, **extra},
        )


def modifiers(text: str, shift: int = 0) -> dict[str, Bits]:
    """Modifiers from `name=bits` pairs, in the order that LLVM prints them."""
    pairs = (pair.split("=") for pair in text.split())
    return {name: Bits(bits, shift) for name, bits in pairs}


def define(
    name: str,
    size: int,
    marks: Mapping[str, int],
    opcode: str,
    fields: Mapping[str, Field],
    modifier_text: str = "",
) -> Format:
    """A format that is recognised by the values `marks` gives for some of its bits."""
    mask, match = _pattern(marks.items())
    return Format(name, size, mask, match, Bits(opcode), fields, modifiers(modifier_text))


def scalar(bits: str, scale: int = 1) -> Field:
    """A scalar register field."""
    return Field("scalar", Bits(bits), scale=scale)


def vector(bits: str, scale: int = 1, **flags: int) -> Field:
    """A vector register field."""
    return Field("vector", Bits(bits), flags, scale)


def source(bits: str, **flags: int) -> Field:
    """A field that takes either kind of register, or a constant."""
    return Field("source", Bits(bits), flags)


def immediate(bits: str) -> Field:
    """A number among the operands."""
    return Field("immediate", Bits(bits))


def _pattern(marks: Iterable[tuple[str, int]]) -> tuple[int, int]:
    mask = match = 0
    for text, value in marks:
        bits = Bits(text)
        mask |= bits.mask
        match |= bits.place(value)
    return mask, match
