"""Which tile, and which range of K, is this workgroup's?

The grid is flat, so no shape of problem meets a limit of one axis. The hardware deals
workgroups to chiplets in turn; renumbering gives each chiplet, and so each L2 cache, a run of
neighbouring tiles. A run goes down a band of rows and then across, so the tiles in flight
together cover a nearly square part of D and share their inputs.
"""

from dataclasses import dataclass

from gemmsmith.gemm.job import Job, as_value, is_zero
from gemmsmith.lang import Kernel, Value
from gemmsmith.spec.problem import SIZE_LIMIT

GRID_WIDTH = 1 << 21
"""Workgroups along x before the grid wraps to y. Work-items along an axis must fit 32 bits."""


@dataclass(frozen=True)
class WholeTiles:
    """One workgroup for each tile of each batch, with all of K."""

    tile_m: int
    tile_n: int
    band: int
    chiplets: int

    def job(self, k: Kernel) -> Job:
        k.section("Find this workgroup's tile")
        m, n, batches = (k.arguments[name].at_most(SIZE_LIMIT - 1) for name in ("m", "n", "batch"))
        tiles_m = m.ceil_div(self.tile_m).named("tiles_m")
        tiles_n = n.ceil_div(self.tile_n).named("tiles_n")
        per_batch = tiles_m * tiles_n
        total = per_batch * batches
        number = k.group(0) + k.group(1) * GRID_WIDTH
        k.exit_if(number >= total)

        tile = k.variable(self._grouped_by_chiplet(number, total), name="tile")
        batch = k.variable(0, name="batch_index")
        with k.when(batches > 1, "one_batch"):
            whole, rest = divmod(tile, per_batch)
            batch.set(whole)
            tile.set(rest)

        band, in_band = divmod(tile, tiles_n * self.band)
        top = band * self.band
        across, down = divmod(in_band, (tiles_m - top).min(self.band))
        return Job(
            k,
            batch,
            {"a": (top + down).named("tile_row"), "b": across.named("tile_column")},
            {"a": self.tile_m, "b": self.tile_n},
            as_value(k, 0),
            _k_to_sum(k).named("k_end"),
        )

    def _grouped_by_chiplet(self, number: Value, total: Value) -> Value:
        if self.chiplets == 1:
            return number
        turn, chiplet = divmod(number, self.chiplets)
        share, spare = divmod(total, self.chiplets)
        renumbered: Value = chiplet * share + chiplet.min(spare) + turn
        return renumbered


def _k_to_sum(k: Kernel) -> Value:
    """With alpha zero, A and B must not be read: they may be null."""
    return k.arguments["k"].at_most(SIZE_LIMIT - 1).where(~is_zero(k.arguments["alpha"]), 0)
