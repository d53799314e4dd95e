"""Where each tile lies in D, in the order that `lang.tile.grid` gives for the caches' sake.

The grid is flat, so no shape of problem meets a limit of one axis.
"""

from dataclasses import dataclass

from gemmsmith.gemm.job import Job, Share, Span, equals, size_of
from gemmsmith.gemm.work.clusters import Patch
from gemmsmith.gemm.work.counts import VALUES
from gemmsmith.lang import Kernel, Kind, Scalar, Value
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.grid import mapped, renumbered
from gemmsmith.spec.rows import GROUP_SIZES, Rows

GRID_WIDTH = 1 << 21
"""Workgroups along x before the grid wraps to y. Work-items along an axis must fit 32 bits."""


@dataclass(frozen=True)
class TileOrder:
    tile_m: int
    tile_n: int
    block_k: int
    workgroup_mapping: int
    xcds: int
    rows: Rows
    """Of D."""
    takes_clusters: bool = False
    """Whether it may be launched in clusters, whose workgroups then take a patch of tiles."""

    def _extents(self, k: Kernel) -> tuple[Value, Value, Value, tuple[int, int], bool]:
        m, n, batch = (size_of(k, axis) for axis in ("m", "n", "batch"))
        return m, n, batch, (self.tile_m, self.tile_n), self.rows.is_grouped

    def tiles(self, k: Kernel) -> Value:
        """In all batches."""
        total: Value = VALUES.tiles(*self._extents(k))
        return total

    def workgroup(self, k: Kernel, total: Value) -> Value:
        """This workgroup's number below `total`. Any beyond that ends here."""
        number = k.group(0) + k.group(1) * GRID_WIDTH
        if not self.takes_clusters:
            return renumbered(k, number, total, self.xcds)
        cluster = k.find_cluster()
        first = renumbered(k, number, total >> cluster.log_size, self.xcds) << cluster.log_size
        return (first + cluster.place).at_most(total.high)

    def job(
        self, k: Kernel, number: Value, k_begin: Value, k_end: Value, share: Share | None = None
    ) -> Job:
        tiles_m, tiles_n = VALUES.tiles_along(*self._extents(k))
        patch = Patch(k, tiles_m) if self.takes_clusters else None
        tile = k.variable(number, name="tile")
        batch = k.variable(0, name="batch_index")
        if self.rows.has_batches and not self.rows.is_grouped:
            with remarked(k, "Its batch"), k.when(size_of(k, "batch") > 1, "one_batch", rare=True):
                whole, rest = divmod(tile, tiles_m * tiles_n)
                batch.set(whole)
                tile.set(rest)
        with remarked(
            k,
            f"Its place: tiles go {self.workgroup_mapping} down (workgroup mapping), then across",
        ):
            if patch:
                down, across = patch.mapped(tile, tiles_m, tiles_n, self.workgroup_mapping)
            else:
                down, across = mapped(k, tile, tiles_m, tiles_n, self.workgroup_mapping)
        with remarked(k, "Its first row and column, and how many of each exist"):
            rows = _span(k, "m", down, self.tile_m)
            if self.rows.is_grouped:
                columns = self._in_group(k, across, batch)
                k_end = k_end.where(columns.rows != 0, k_begin)
            else:
                columns = _span(k, "n", across, self.tile_n)
        spans = {"a": rows, "b": columns}
        multicasts = patch.multicasts() if patch else {}
        return Job(k, batch, spans, k_begin, k_end.named("k_end"), self.rows, share, multicasts)

    def _in_group(self, k: Kernel, index: Value, group: Value) -> Span:
        """Walk the groups' sizes to the one that has this column of tiles, and set `group`."""
        sizes, n = k.fetch(GROUP_SIZES), size_of(k, "n")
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


def _span(k: Kernel, axis: str, index: Value, extent: int) -> Span:
    first = (index * extent).named(f"first_{axis}")
    return Span(index, first, (size_of(k, axis) - first).min(extent).named(f"rows_{axis}"))


def k_to_sum(k: Kernel) -> Value:
    """With alpha zero, A and B must not be read: they may be null."""
    return size_of(k, "k").where(~equals(k.fetch("alpha"), 0), 0)
