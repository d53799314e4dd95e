"""How the rows of a matrix are found in memory.

A row is one M of A, or one N of B or the result. A kind says here what a kernel takes for it.
`gemm.rows` has its addresses in a kernel, and `launch.rows` its arrays on the host.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

Extents = Mapping[str, int]
"""The length of each index that a kind has beside M, N, K and the batch."""
GROUP_SIZES = "group_sizes"


@dataclass(frozen=True)
class Rows:
    """What every kind answers. The answers here are for a matrix with a leading dimension."""

    batching: ClassVar[str] = "strided"
    """The value of that setting which goes with this kind."""
    is_gathered: ClassVar[bool] = False
    """Each element has an address of its own, so a run of them is no single access."""
    is_grouped: ClassVar[bool] = False
    """All batches lie side by side in one matrix, and share N between them."""

    @property
    def has_batches(self) -> bool:
        return True

    @property
    def stands_for(self) -> Any:
        """The problem that a caller sees, if this matrix is of another that computes it."""
        return None

    def arguments(self, name: str) -> dict[str, str]:
        """The type of each kernel argument that the matrix `name` has beside its pointer."""
        return {f"stride_{name}": "u64", f"ld{name}": "u32"}

    def shared_arguments(self) -> dict[str, str]:
        """Those that a kernel takes once for all its matrices."""
        return {}

    def order(self, layout: str) -> tuple[str, str]:
        """The option that says how the matrices lie, and its value."""
        return "layout", layout

    @property
    def axes(self) -> range:
        """How many a caller's array may have."""
        return range(2, 4)

    def shape(self, extents: Extents, matrix: Sequence[int]) -> tuple[int, ...]:
        """Of a caller's array, where a plain matrix would have the shape `matrix`."""
        return tuple(matrix)

    def measured(self, shape: Sequence[int], known: Extents) -> Extents:
        """`known`, and what a caller's array of this shape adds to it."""
        return known

    def extents_for(self, size: Sequence[int]) -> Extents:
        """Some that give exactly this M, N, K and batch."""
        return {}

    def sampled(self, size: Sequence[int]) -> tuple[tuple[int, ...], Extents]:
        """About this M, N, K and batch, with extents that put every index to use."""
        return tuple(size), {}


@dataclass(frozen=True)
class StridedRows(Rows):
    """Batches lie a stride apart."""


@dataclass(frozen=True)
class PointerRows(StridedRows):
    """The matrix's argument points to an array of pointers, one for each batch."""

    batching = "pointers"


@dataclass(frozen=True)
class GroupedRows(StridedRows):
    """Each group of rows meets its own matrix of the other operand."""

    batching = "grouped"
    is_grouped = True

    def shared_arguments(self) -> dict[str, str]:
        return {GROUP_SIZES: "pointer"}


STRIDED = StridedRows()
BATCHINGS: dict[str, tuple[Rows, Rows, Rows]] = {
    "strided": (STRIDED, STRIDED, STRIDED),
    "pointers": (PointerRows(), PointerRows(), PointerRows()),
    "grouped": (STRIDED, GroupedRows(), GroupedRows()),
}
"""The rows of A, B and the result."""
