"""An input of a product, as a value: everything about how it lies in memory.

Element (row, k) stands for `(stored - zero_point) * scale`. DeepSeek's weights, for example, are
`Operand("a", FP8, scales=PerBlock(F32, 128, 128))`. An operand may say more than any kernel serves:
`Problem` refuses that.
"""

from dataclasses import dataclass, replace
from math import lcm

from gemmsmith.spec.formats import E8M0, F32, MX_BLOCK, U8, Format
from gemmsmith.spec.rows import STRIDED, Rows

WHOLE_ROW = 1 << 31
"""As a block's length: longer than any K."""


@dataclass(frozen=True)
class PerBlock:
    """One number for each block of `rows` by `k` elements: a scale, or a zero point."""

    format: Format
    rows: int
    k: int

    def __str__(self) -> str:
        block = "row" if self.k == WHOLE_ROW else f"{self.rows}x{self.k} block"
        return f"{self.format} for each {block}"

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.k

    def lines(self, rows: int, k: int) -> tuple[int, int]:
        """The shape of their matrix."""
        return -(-rows // self.rows), -(-k // self.k)


MX_SCALES = PerBlock(E8M0, 1, MX_BLOCK)
SCALES_128 = PerBlock(F32, 128, 128), PerBlock(F32, 1, 128)
"""Of A and B, as DeepSeek's fp8 models have them."""


@dataclass(frozen=True)
class Packing:
    """Of each `group` elements along K, `kept` are stored and the others are zero."""

    kept: int
    group: int

    def __str__(self) -> str:
        return f"{self.kept}:{self.group}"


DENSE = Packing(1, 1)
SPARSE = Packing(2, 4)
SPARSE_INDICES = PerBlock(U8, 1, 8)
"""In rows, a byte has the places of four kept elements, two bits each, from its low end."""


@dataclass(frozen=True)
class Operand:
    name: str
    format: Format
    k_contiguous: bool = True
    """Whether neighbours in memory are neighbours along K, and not along the rows."""
    rows: Rows = STRIDED
    packing: Packing = DENSE
    shuffled: bool = False
    """The caller has put it in the order in which one kernel's threads read it."""
    scales: PerBlock | None = None
    """An MX format brings its own."""
    zero_points: PerBlock | None = None
    scales_in_rows: bool = False
    """Its scales are a row-major matrix, with a row for each block of rows, and are not packed."""
    indices_in_rows: bool = False
    """So are its sparse indices."""
    scales_in_panels: bool = False
    """Its MX scales lie as `lang.tile.feed.scale_panels` says."""
    minimums: PerBlock | None = None
    """Subtracted after scaling."""
    super_scales: PerBlock | None = None
    """Of the scales, and as many of the minimums, as GGUF's K-quants have them."""
    repacked: bool = False
    """Quantised weights in the one layout that all of a target's kernels read. One buffer holds
    their codes, all of the above, and an f32 scale for each row."""
    conjugated: bool = False

    def __post_init__(self) -> None:
        if self.format.scaled and self.scales is None:
            object.__setattr__(self, "scales", MX_SCALES)

    def __str__(self) -> str:
        return self.format.name

    @property
    def is_plain(self) -> bool:
        """Whether every element is stored, and stands for itself."""
        return self.packing == DENSE and not (self.scales or self.zero_points or self.repacked)

    @property
    def is_laid_out(self) -> bool:
        """Whether the host puts it in an order of the kernel's, which has no leading dimension."""
        return self.shuffled or self.repacked

    @property
    def k_per_element(self) -> int:
        """How much of K one stored element stands for."""
        return self.packing.group // self.packing.kept

    @property
    def k_multiple(self) -> int:
        """What K must be a multiple of. Only an MX format's last block cannot be short."""
        group = SPARSE_INDICES.k if self.indices_in_rows else self.packing.group
        return lcm(group, MX_BLOCK if self.format.scaled and not self.repacked else 1)

    @property
    def rows_beside(self) -> tuple[str, PerBlock] | None:
        """The argument that is its scales or indices as a row-major matrix, and what that holds."""
        if self.scales and self.scales_in_rows:
            return f"{self.name}_scales", self.scales
        return (f"{self.name}_indices", SPARSE_INDICES) if self.indices_in_rows else None

    def with_rows_beside(self) -> "Operand":
        is_sparse = self.packing == SPARSE
        return replace(self, scales_in_rows=bool(self.scales), indices_in_rows=is_sparse)

    @property
    def product_scales(self) -> PerBlock | None:
        """Scales that are no part of the format, and so apply to each block's partial product."""
        return None if self.format.scaled or self.repacked else self.scales

    @property
    def bits_per_element(self) -> float:
        """Of one that is stored, with its share of the scales that are part of its format."""
        is_own = self.format.scaled or self.repacked
        own = [each for each in (self.scales, self.super_scales) if each and is_own]
        fields = 2 if self.zero_points or self.minimums else 1
        return self.format.bits + sum(fields * x.format.bits / (x.rows * x.k) for x in own)

    def scale_lines(self, rows: int, k: int) -> tuple[int, int]:
        """The shape of its matrix of scales."""
        assert self.scales is not None
        return self.scales.lines(rows, k)

    def lines(self, rows: int, k: int) -> tuple[int, int]:
        """The count and the length of its lines of memory, with so many rows and so long a K."""
        stored = k // self.k_per_element
        return (rows, stored) if self.k_contiguous else (stored, rows)


@dataclass(frozen=True)
class Result:
    """D. Every other matrix of the epilogue is found as its rows are."""

    format: Format
    rows: Rows = STRIDED
