"""A cluster's workgroups take a patch of tiles, and L2 sends them each shared block once.

    places of a 4x2 patch    0 4      A's block goes to a row of it:     mask 0b0001_0001 << row
                             1 5      B's block goes to a column of it:  mask 0b1111 << 4 * column
                             2 6
                             3 7

The host gives only the cluster's size. The patch is as tall as divides the tiles along M.
"""

from gemmsmith.gemm.work.counts import CLUSTER_SIDE
from gemmsmith.lang import Kernel, Value
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.grid import mapped
from gemmsmith.lang.tile.memory import Multicast


class Patch:
    def __init__(self, k: Kernel, tiles_m: Value) -> None:
        """The shortest launches have no clusters, and pass all this by."""
        self.k, self.cluster = k, (cluster := k.find_cluster())
        names = "log_patch_rows", "patch_row", "a_receivers", "b_receivers", "speaks_for_workgroup"
        values = [k.variable(0, name=name) for name in names]
        with (
            remarked(k, "In a cluster: the tile's place in a patch, and who shares its blocks"),
            k.when(cluster.last_place != 0, "no_cluster", rare=True),
        ):
            for variable, value in zip(values, self._in_cluster(tiles_m), strict=True):
                variable.set(value)
        self._log_rows, self._row, a, b, is_speaker = (each.now() for each in values)
        self._multicasts = {"a": Multicast(a, is_speaker), "b": Multicast(b, is_speaker)}

    def multicasts(self) -> dict[str, Multicast]:
        """Of A and B."""
        return self._multicasts

    def _in_cluster(self, tiles_m: Value) -> tuple[Value, ...]:
        """A block that has one reader has no mask."""
        k, cluster = self.k, self.cluster
        evenness = Value(k, k.salu("s_ctz_i32_b32", (tiles_m | CLUSTER_SIDE).reg), high=2)
        log_rows = evenness.min(cluster.log_size)
        last_row = (1 << log_rows) - 1
        row, everyone = cluster.place & last_row, (2 << cluster.last_place) - 1
        in_a_row = k.select(log_rows == 2, 0x1111, k.select(log_rows == 1, 0x5555, 0xFFFF))
        a = ((in_a_row << row) & everyone).where(log_rows != cluster.log_size, 0)
        b = (((2 << last_row) - 1) << (cluster.place - row)).where(log_rows != 0, 0)
        return log_rows, row, a, b, k.select(k.wave == 0, 1, 0)

    def mapped(
        self, tile: Value, tiles_m: Value, tiles_n: Value, workgroup_mapping: int
    ) -> tuple[Value, Value]:
        """The tile's row and column, where patches go in the order that tiles otherwise do."""
        cluster, log_rows = self.cluster, self._log_rows
        log_columns, column = cluster.log_size - log_rows, cluster.place >> log_rows
        patches = tiles_m >> log_rows, tiles_n >> log_columns
        down, across = mapped(self.k, tile >> cluster.log_size, *patches, workgroup_mapping)
        return (down << log_rows) + self._row, (across << log_columns) + column
