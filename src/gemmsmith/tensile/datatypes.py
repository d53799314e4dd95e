"""Tensile's data types, and the formats that they are here."""

from dataclasses import dataclass, field, replace

from gemmsmith.errors import GemmsmithError
from gemmsmith.tensile.document import Node


@dataclass(frozen=True, order=True)
class DataType:
    number: int
    """As logic files have it. An 8-bit float has that of its FNUZ kind."""
    letters: str
    name: str
    formats: tuple[str, ...] = ()
    """For A and B, which a mixed type sets apart. Empty if gemmsmith has no such format."""
    kind: str | None = field(default=None, compare=False)
    """`FNUZ` or `OCP`, if a file says which 8-bit floats it means. Otherwise the target's own."""

    def __str__(self) -> str:
        return self.letters

    def format(self, side: str = "a") -> str:
        if not (name := self.formats[-1 if side == "b" else 0] if self.formats else ""):
            raise GemmsmithError(f"gemmsmith has no {self.name} type ({self})")
        return name

    def of(self, side: str) -> "DataType":
        """A's or B's part of a mixed type."""
        if len(self.formats) < 2:
            return self
        return replace(TYPES[self.letters[2:] if side == "b" else self.letters[:2]], kind=self.kind)

    @property
    def is_8_bit_float(self) -> bool:
        return self.number in _FNUZ_NUMBERS

    def numbered(self, *, ocp: bool) -> int:
        """`ocp` is for a release that numbers the two kinds apart, and a target with that kind."""
        return self.number + len(_FNUZ_NUMBERS) * (ocp and self.is_8_bit_float)


_FNUZ_NUMBERS = range(11, 15)
"""Before Tensile 5 they stood for the target's own kind. The OCP kinds now follow them."""
_ROWS = (
    (0, "S", "single", "f32"),
    (1, "D", "double", "f64"),
    (2, "C", "complexSingle", "c32"),
    (3, "Z", "complexDouble", "c64"),
    (4, "H", "half", "f16"),
    (5, "4xi8", "int8x4", "i8"),
    (6, "I", "int32", "i32"),
    (7, "B", "bfloat16", "bf16"),
    (8, "I8", "int8", "i8"),
    (9, "I64", "int64"),
    (10, "X", "xfloat32", "xf32"),
    (11, "F8", "float8", "fp8"),
    (12, "B8", "bfloat8", "bf8"),
    (13, "F8B8", "float8Bfloat8", "fp8", "bf8"),
    (14, "B8F8", "bfloat8Float8", "bf8", "fp8"),
    (19, "F6", "float6", "mxfp6"),
    (20, "B6", "bfloat6", "mxbf6"),
    (21, "F4", "float4", "mxfp4"),
    (22, "E8", "E8M0"),
    (23, "E5M3", "E5M3"),
    (24, "I4", "int4"),
)
TYPES = {row[1]: DataType(row[0], row[1], row[2], row[3:]) for row in _ROWS}
SINGLE, PACKED_I8 = TYPES["S"], TYPES["4xi8"]

_EIGHT_BIT = [each for each in TYPES.values() if each.is_8_bit_float]
_BY_NUMBER = {each.number: each for each in TYPES.values()} | {
    each.numbered(ocp=True): replace(each, kind="OCP") for each in _EIGHT_BIT
}
_SPELLINGS = {
    **TYPES,
    **{each.name: each for each in TYPES.values()},
    **{
        name: replace(each, kind="FNUZ")
        for each in _EIGHT_BIT
        for name in (f"{each}N", f"{each.name}_fnuz")
    },
    **{"Float": SINGLE, "ComplexFloat": TYPES["C"], "ComplexDouble": TYPES["Z"]},
}


def read_type(node: Node) -> DataType:
    """From its letters, its name or its number."""
    if node.text().strip().isdecimal():
        return _BY_NUMBER[node.integer(0, max(_BY_NUMBER))]
    return _SPELLINGS[node.choice(_SPELLINGS)]
