"""What a workgroup has been given to do, in registers."""

from dataclasses import dataclass
from math import gcd

from gemmsmith.lang import Condition, Kernel, Kind, Value
from gemmsmith.spec.formats import Format


@dataclass(frozen=True, eq=False)
class Job:
    """One tile of D and a range of K, which begins at a multiple of the depth."""

    k: Kernel
    batch: Value
    tiles: dict[str, Value]
    """Which tile it is along each side."""
    extents: dict[str, int]
    k_begin: Value
    k_end: Value

    def first_row(self, side: str) -> Value:
        row: Value = self.tiles[side] * self.extents[side]
        return row

    def rows(self, side: str) -> Value:
        """How many of the tile's rows along a side exist: at least one."""
        size = self.k.arguments["m" if side == "a" else "n"]
        return (size - self.first_row(side)).min(self.extents[side])

    def address(self, matrix: str, form: Format, inner: Value, line: Value) -> Value:
        """Of an element of this batch's matrix. `line` counts leading dimensions."""
        arguments = self.k.arguments
        start = arguments[f"stride_{matrix}"] * self.batch
        elements = line.times_wide(arguments[f"ld{matrix}"], plus=start) + inner
        return arguments[matrix] + in_bytes(elements, form)


def in_bytes(elements: Value, form: Format) -> Value:
    """For a count of elements that fills whole bytes."""
    common = gcd(form.bits, 8)
    size: Value = (elements >> (8 // common).bit_length() - 1) * (form.bits // common)
    return size


def line_address(start: Value, line: Value, leading: Value, form: Format) -> Value:
    """`line` leading dimensions on from `start`. A small `line` cannot overflow a word."""
    common = gcd(form.bits, 8)
    scaled: Value = line * (form.bits // common)
    return scaled.times_wide(leading // (8 // common), plus=start)


def as_value(k: Kernel, index: Value | int) -> Value:
    """A layout gives a plain 0 for an axis that no digit moves along."""
    if isinstance(index, Value):
        return index
    return Value(k, k.salu("s_mov_b32", index), Kind.U32, index)


def is_zero(scalar: Value) -> Condition:
    """For alpha or beta, of any type and either sign."""
    if scalar.kind is Kind.I32:
        return scalar == 0
    magnitude: Value = scalar.part(scalar.reg.size - 1) << 1
    return (magnitude | scalar.part(0) if scalar.reg.size == 2 else magnitude) == 0
