"""A cluster's workgroups take a patch of tiles, and L2 sends them each shared block once.

    places of a 4x2 patch    0 4      A's block goes to a row of it:     mask 0b0001_0001 << row
                             1 5      B's block goes to a column of it:  mask 0b1111 << 4 * column
                             2 6
                             3 7

The host gives only the cluster's size. The patch is as tall as divides the tiles along M.
"""

from gemmsmith.gemm.work.counts import CLUSTER_SIDE
from gemmsmith.lang import Kernel, Value
from gemmsmith.lang.tile.grid import mapped
from gemmsmith.lang.tile.memory import Multicast


class Patch:
    def __init__(self, k: Kernel, tiles_m: Value) -> None:
        self.k, self.cluster = k, (cluster := k.find_cluster())
        evenness = Value(k, k.salu("s_ctz_i32_b32", (tiles_m | CLUSTER_SIDE).reg), high=2)
        self.log_rows = evenness.min(cluster.log_size).named("log_patch_rows")
        self.log_columns = (cluster.log_size - self.log_rows).at_most(4)
        self._last_row = Value(k, k.salu("s_bfm_b32", self.log_rows.reg, 0), high=CLUSTER_SIDE - 1)
        self.row = cluster.place & self._last_row
        self.column = cluster.place >> self.log_rows

    def mapped(
        self, tile: Value, tiles_m: Value, tiles_n: Value, workgroup_mapping: int
    ) -> tuple[Value, Value]:
        """The tile's row and column, where patches go in the order that tiles otherwise do."""
        patches = tiles_m >> self.log_rows, tiles_n >> self.log_columns
        down, across = mapped(self.k, tile >> self.cluster.log_size, *patches, workgroup_mapping)
        return (down << self.log_rows) + self.row, (across << self.log_columns) + self.column

    def multicasts(self) -> dict[str, Multicast]:
        """Of A and B. A block that has one reader has no mask, as it must outside a cluster."""
        k, cluster = self.k, self.cluster
        in_a_row = k.select(self.log_rows == 2, 0x1111, k.select(self.log_rows == 1, 0x5555, -1))
        everyone = (2 << cluster.last_place) - 1
        a = (in_a_row.view(everyone.kind) << self.row) & everyone
        b = ((2 << self._last_row) - 1) << (cluster.place - self.row)
        is_speaker = cluster.last_place.where(k.wave == 0, 0).named("speaks_for_workgroup")
        return {
            "a": Multicast(a.where(self.log_columns != 0, 0).named("a_receivers"), is_speaker),
            "b": Multicast(b.where(self.log_rows != 0, 0).named("b_receivers"), is_speaker),
        }
