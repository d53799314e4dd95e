"""Matrices in global memory: the ways in which a kernel finds their rows."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from gemmsmith.errors import GemmsmithError
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.places import require_address
from gemmsmith.lang.ragged import load_ragged, store_ragged
from gemmsmith.lang.tile.layouts import (
    TileLayout,
    as_value,
)
from gemmsmith.lang.tile.runs import GlobalRuns
from gemmsmith.lang.tile.types import Type, find_type
from gemmsmith.lang.tile.words import gathered, scattered
from gemmsmith.lang.values import Value
from gemmsmith.spec.formats import Format
from gemmsmith.spec.problem import SIZE_LIMIT

Extent = Value | int


@dataclass(frozen=True, eq=False)
class Packed:
    """Arrays that the host has laid out for this kernel: see `feed.packed`."""

    address: Callable[[str], Value]
    """Of the argument with that name."""
    strip: Value
    """The number of the strip of rows that this tile is."""


@dataclass(frozen=True, eq=False)
class RowScales:
    """A tile's scales as a row-major matrix, from the block that holds the tile's corner on."""

    matrix: "GlobalTile"
    rows_before: Extent = 0
    """Of that block, before the tile's first."""


@dataclass(frozen=True, eq=False)
class Multicast:
    """The workgroups of the cluster that load the same blocks: see `lang.cluster`."""

    receivers: Value
    """A bit for each, or 0 if there is no other."""
    is_speaker: Value
    """Not 0 in the wave that arrives at the cluster's barrier for its workgroup."""


class MemoryTile:
    """A matrix from some corner on. What is copied to or from it says how much of it is meant."""

    zero_fill = False
    scales: RowScales | None = None
    multicast: Multicast | None = None
    is_picked = False
    """Whether its lines are some of a matrix's, in any order."""

    def __init__(
        self, k: Kernel, type: Type, shape: Sequence[Extent], packed: Packed | None = None
    ) -> None:
        if len(shape) != 2:
            raise GemmsmithError("a matrix has rows and columns. Give its shape as those two.")
        self.k, self.format, self.packed = k, find_type(k, type), packed
        self.shape = (
            as_extent(k, shape[0], "a count of rows"),
            as_extent(k, shape[1], "a count of columns"),
        )
        self.is_transposed = False

    def with_scales(self, matrix: "GlobalTile", rows_before: Extent = 0) -> Self:
        """`matrix` has a row for each block of an operand's rows, and goes along K in each."""
        view = copy(self)
        view.scales = RowScales(matrix, rows_before)
        return view

    @property
    def T(self) -> Self:
        """The same memory."""
        view = copy(self)
        view.shape, view.is_transposed = self.shape[::-1], not self.is_transposed
        return view


class GatheredTile(MemoryTile):
    def __init__(
        self,
        k: Kernel,
        address: Value,
        type: Type,
        shape: Sequence[Extent],
        offsets: Sequence[Callable[[Value], Value]],
    ) -> None:
        """`offsets` give the elements before a row, and those before a column."""
        super().__init__(k, type, shape)
        self.address, self.offsets = address, offsets


class GlobalTile(MemoryTile):
    def __init__(
        self,
        address: Value,
        type: Type,
        shape: Sequence[Extent],
        stride: Extent | None = None,
        *,
        zero_fill: bool = True,
        packed: Packed | None = None,
    ) -> None:
        """Row-major, with rows `stride` elements apart.

        Without `zero_fill`, the author keeps a pipeline's range inside the matrix, and ignores what
        its blocks hold past the other edge.
        """
        require_address(address, "GlobalTile", uniform=True)
        assert isinstance(address.k, Kernel)
        super().__init__(address.k, type, shape, packed)
        self.address, self.zero_fill = address.now(), zero_fill
        self.stride = self.shape[1] if stride is None else as_extent(self.k, stride, "a stride")

    def at(self, row: Extent, column: Extent = 0) -> "GlobalTile":
        """The rest of the matrix, from that element on."""
        if self.is_transposed:
            return self.T.at(column, row).T
        view, k = copy(self), self.k
        row, column = as_extent(k, row, "a row"), as_extent(k, column, "a column")
        view.address, view.scales = self.address_of(row, column), None
        rows, columns = (
            whole.max(first) - first if first.high else whole
            for whole, first in zip(self.shape, (row, column), strict=True)
        )
        view.shape = rows.at_most(self.shape[0].high), columns.at_most(self.shape[1].high)
        return view

    def line(self, row: Value) -> Value:
        """How many strides on that line of memory begins."""
        return row

    def lines_spanned(self, lines: int) -> Value | int:
        """The strides within which so many lines lie."""
        return lines

    def address_of(self, line: Extent, inner: Extent) -> Value:
        """`line` counts strides, whether or not this is a transposed view."""
        form, address = self.format, self.address
        if isinstance(line, Value) and line.high:
            address = address + in_bytes(line.times_wide(self.stride), form)
        if isinstance(inner, Value) and inner.high:
            address = (inner // form.pack_elements).times_wide(form.pack_bytes, plus=address)
        return address

    def read(self, layout: TileLayout) -> list[Value]:
        """Zero where the matrix has no element."""
        if self.is_transposed:
            return self.T.read(layout.T)
        k, runs = self.k, self._runs(layout)
        data = [k.registers(-(-runs.width // 4)) for _ in runs.runs]
        for place, registers in zip(runs.described(), data, strict=True):
            place.load(runs.width, into=registers)
        for vectors in runs.masked(data):
            load_ragged(k, vectors, runs.width, runs.element_bytes)
        for registers in data:
            k.never_changes(registers.reg)
        loaded = [(run.elements, each) for run, each in zip(runs.runs, data, strict=True)]
        return scattered(loaded, self.format)

    def write(self, layout: TileLayout, words: Sequence[Value]) -> None:
        """Only where the matrix has elements."""
        if self.is_transposed:
            return self.T.write(layout.T, words)
        runs = self._runs(layout, layout.first_holder(self.k))
        data = [gathered(words, self.format, run.elements) for run in runs.runs]
        for place, registers in zip(runs.described(), data, strict=True):
            place.store(registers, runs.width)
        for vectors in runs.masked(data):
            store_ragged(self.k, vectors, runs.width, runs.element_bytes)

    def _runs(self, layout: TileLayout, only: Condition | None = None) -> GlobalRuns:
        size = self.format.bits // 8
        return GlobalRuns(self.k, self.address, self.shape, self.stride, size, layout, only)


def as_extent(k: Kernel, extent: Extent, what: str) -> Value:
    if isinstance(extent, int) and extent >= SIZE_LIMIT:
        raise GemmsmithError(f"{what} must be below {SIZE_LIMIT:,}. Split the matrix.")
    is_number = isinstance(extent, Value) or (isinstance(extent, Integral) and extent >= 0)
    value = as_value(k, extent) if is_number else None
    if value is None or not value.uniform or value.kind is not Kind.U32:
        raise GemmsmithError(f"{what} cannot be {extent!r}. Give a uniform u32 or a whole number.")
    return value.now().at_most(SIZE_LIMIT - 1)


def in_bytes(elements: Value, form: Format) -> Value:
    """For a count of elements that fills whole bytes."""
    size: Value = (elements >> form.pack_elements.bit_length() - 1) * form.pack_bytes
    return size


def line_address(start: Value, line: Value, stride: Value, form: Format) -> Value:
    """`line` strides on from `start`. A small `line` cannot overflow a word."""
    scaled: Value = line * form.pack_bytes
    return scaled.times_wide(stride // form.pack_elements, plus=start)
