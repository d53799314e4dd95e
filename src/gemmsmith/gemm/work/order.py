"""The order of tiles, for the caches' sake.

The grid is flat, so no shape of problem meets a limit of one axis. The hardware deals
workgroups to chiplets in turn; renumbering gives each chiplet, and so each L2 cache, a run of
neighbouring tiles. A run goes down a band of rows and then across, so the tiles in flight
together cover a nearly square part of D and share their inputs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gemmsmith.gemm.job import Job, Share, Span, equals, size_of
from gemmsmith.gemm.remarks import remarked
from gemmsmith.isa.targets import Product
from gemmsmith.lang import Kernel, Kind, Scalar, Value
from gemmsmith.lang.division import SMALL_DIVIDEND

GRID_WIDTH = 1 << 21
"""Workgroups along x before the grid wraps to y. Work-items along an axis must fit 32 bits."""


def default_band(device: Product, tile_m: Any, tile_n: Any) -> Any:
    """The power of two that makes a chiplet's tiles squarest. The tile may be arrays of them."""
    squarest = np.sqrt(np.maximum(device.compute_units // device.chiplets * tile_n // tile_m, 1))
    return 2 ** np.floor(np.log2(squarest))


@dataclass(frozen=True)
class TileOrder:
    tile_m: int
    tile_n: int
    depth: int
    band: int
    chiplets: int
    batching: str

    def _counts(self, k: Kernel) -> tuple[Value, Value]:
        tiles_m = size_of(k, "m").ceil_div(self.tile_m).named("tiles_m")
        if self.batching == "grouped":
            # Each group can end in a ragged tile. Tiles that no group needs stay empty.
            return tiles_m, (size_of(k, "n") // self.tile_n + size_of(k, "batch")).named("tiles_n")
        return tiles_m, size_of(k, "n").ceil_div(self.tile_n).named("tiles_n")

    def tiles(self, k: Kernel) -> Value:
        """In all batches."""
        tiles_m, tiles_n = self._counts(k)
        total: Value = tiles_m * tiles_n
        return total if self.batching == "grouped" else total * size_of(k, "batch")

    def workgroup(self, k: Kernel, total: Value) -> Value:
        """This workgroup's number below `total`. Any beyond that ends here."""
        number: Value = k.group(0) + k.group(1) * GRID_WIDTH
        k.exit_if(number >= total)
        if self.chiplets == 1:
            return number
        with remarked(k, f"Renumber, so that each of {self.chiplets} chiplets has a run of tiles"):
            turn, chiplet = divmod(number, self.chiplets)
            share, spare = divmod(total, self.chiplets)
            renumbered: Value = chiplet * share + chiplet.min(spare) + turn
        return renumbered

    def job(
        self, k: Kernel, number: Value, k_begin: Value, k_end: Value, share: Share | None = None
    ) -> Job:
        tiles_m, tiles_n = self._counts(k)
        tile = k.variable(number, name="tile")
        batch = k.variable(0, name="batch_index")
        if self.batching != "grouped":
            with remarked(k, "Its batch"), k.when(size_of(k, "batch") > 1, "one_batch"):
                whole, rest = divmod(tile, tiles_m * tiles_n)
                batch.set(whole)
                tile.set(rest)
        with remarked(k, f"Its place: tiles go down a band of {self.band}, and then across"):
            down, across = self._place(k, tile, tiles_m, tiles_n)
        with remarked(k, "Its first row and column, and how many of each exist"):
            rows = _span(k, "m", down, self.tile_m)
            if self.batching == "grouped":
                columns = self._in_group(k, across, batch)
                k_end = k_end.where(columns.rows != 0, k_begin)
            else:
                columns = _span(k, "n", across, self.tile_n)
        spans, by_pointers = {"a": rows, "b": columns}, self.batching == "pointers"
        return Job(k, batch, spans, k_begin, k_end.named("k_end"), by_pointers, share)

    def _place(self, k: Kernel, tile: Value, tiles_m: Value, tiles_n: Value) -> tuple[Value, Value]:
        """In tiles, along M and along N. The last band may be lower than the others."""
        column, down = divmod(tile, self.band)
        band, across = quick_divmod(k, column, tiles_n)
        top = band * self.band
        if self.band > 1:
            in_band = across * self.band + down
            across, down = k.variable(across), k.variable(down)
            with k.when(tiles_m - top < self.band, "whole_band"):
                whole, rest = divmod(in_band, tiles_m - top)
                across.set(whole)
                down.set(rest)
        return top + down, across

    def _in_group(self, k: Kernel, index: Value, group: Value) -> Span:
        """Walk the groups' sizes to the one that has this column of tiles, and set `group`."""
        sizes, n = k.fetch("group_sizes"), size_of(k, "n")
        first, skipped = k.variable(0, name="first_n"), k.variable(0, name="tiles_skipped")
        columns = k.variable(0, name="rows_n")
        with k.loop("find_group") as loop:
            size = Scalar(group.times_wide(4, plus=sizes)).load(Kind.U32).min(n - first)
            tiles = size.at_most(n.high).ceil_div(self.tile_n)
            before = (index - skipped) * self.tile_n
            found = index - skipped < tiles
            columns.set((size - before).min(self.tile_n).where(found, 0))
            first.set(first + before.where(found, size))
            loop.exit_if(found | (group + 1 >= size_of(k, "batch")))
            skipped.set(skipped + tiles)
            group.set(group + 1)
            loop.repeat()
        return Span(index, first, columns.at_most(self.tile_n))


def quick_divmod(k: Kernel, x: Value, divisor: Value) -> tuple[Value, Value]:
    """Every workgroup's first load waits for these, and its numbers are nearly always small."""
    whole = k.variable(x.min(SMALL_DIVIDEND - 1) // divisor)
    with k.when(x >= SMALL_DIVIDEND, "small"):
        whole.set(x // divisor)
    quotient = whole.now().at_most(x.high)
    return quotient, (x - quotient * divisor).at_most(x.high)


def _span(k: Kernel, axis: str, index: Value, extent: int) -> Span:
    first = (index * extent).named(f"first_{axis}")
    return Span(index, first, (size_of(k, axis) - first).min(extent).named(f"rows_{axis}"))


def k_to_sum(k: Kernel) -> Value:
    """With alpha zero, A and B must not be read: they may be null."""
    return size_of(k, "k").where(~equals(k.fetch("alpha"), 0), 0)
