"""The bytes that each division moves through the caches, and how long a load takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.ranking.grid import Grid
from gemmsmith.gemm.ranking.stagger import channels, staggers
from gemmsmith.gemm.ranking.weights import Weights
from gemmsmith.gemm.work.counts import COLUMNS
from gemmsmith.lang.cluster import LEAST_REREAD
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.feed.walk import CHANNEL_BYTES, CHANNELS
from gemmsmith.lang.tile.grid import squarest_mapping
from gemmsmith.lang.tile.schedule.routes import COPIED, ROUTES, copies_in_runs
from gemmsmith.spec.operand import Operand

_OPERANDS = range(2)


class Memory(NamedTuple):
    """In cycles."""

    latency: Column
    per_byte: Column
    """Through one compute unit's misses in flight."""
    shared: Column
    """For an iteration of one workgroup, if it had the fabric and memory to itself."""
    shared_by_operand: list[Column]


@dataclass(frozen=True, eq=False)
class Traffic:
    grid: Grid
    weights: Weights

    @cached_property
    def stagger(self) -> Column:
        return staggers(self.grid)

    @cached_property
    def _results(self) -> Column:
        m, n, _, batch = self.grid.extents
        return self.grid.forecaster.problem.out.bits / 8 * m * n * batch

    @cached_property
    def written(self) -> Column:
        grid = self.grid
        return self._results + grid.is_shared * grid.workgroups * grid.slot_bytes

    @cached_property
    def written_far(self) -> Column:
        """With the rest of the lines that stores fill in part."""
        return self.written + self._results * (self.grid.stores.traffic - 1)

    @cached_property
    def _filled(self) -> list[Column]:
        """The share of its blocks that each operand loads. A shuffled one is padded."""
        grid = self.grid
        share = grid.extents.k / (grid.iterations * grid.divisions.block_k)
        return [1 if source.is_laid_out else share for source in grid.forecaster.problem.operands]

    @cached_property
    def loaded(self) -> list[Column]:
        """Of each operand, by all workgroups."""
        grid = self.grid
        per_row = [
            operand.line_bytes * grid.iterations * filled
            for operand, filled in zip(grid.needs.operands, self._filled, strict=True)
        ]
        return [
            per_row[n] * grid.extents[n] * grid.counts[1 - n] * grid.extents.batch
            for n in _OPERANDS
        ]

    @cached_property
    def receivers(self) -> list[Column]:
        """The workgroups that one load of each operand from L2 serves."""
        grid = self.grid
        if not grid.forecaster.multicasts:
            return [1, 1]
        sides = COLUMNS.cluster_sides(grid.extents, grid.divisions.tile, LEAST_REREAD)
        return [
            np.where(operand.multicasts & ~grid.is_streamed, side, 1)
            for operand, side in zip(grid.needs.operands, sides[::-1], strict=True)
        ]

    @cached_property
    def near(self) -> list[Column]:
        """From L2, in an iteration of a workgroup at no edge."""
        grid, w, c, found = self.grid, self.weights, self.grid.constants, []
        sources = grid.forecaster.problem.operands
        for operand, rows, extent, source, filled in zip(
            grid.needs.operands, grid.filled, grid.extents, sources, self._filled, strict=False
        ):
            run = operand.line_bytes if source.k_contiguous else rows * source.format.bits / 8
            waste = np.maximum(c.line_bytes / run - 1, 0)
            if not source.k_contiguous:  # Unless the tile has every row, and so the whole line.
                waste = waste * (rows < extent)
            along_k = operand.line_bytes * (1 + w.split_lines * waste) + self._straddled(source)
            found.append(along_k * filled * rows)
        return list(map(np.divide, found, self.receivers))

    def _straddled(self, source: Operand) -> Column:
        """A dense row that begins within a cache line takes that line again in each iteration."""
        grid, c = self.grid, self.grid.constants
        if source.is_laid_out or not source.k_contiguous:
            return 0
        pitch = np.int64(grid.extents.k * source.format.bits // 8 // source.k_per_element)
        is_evicted = 2 * c.line_bytes * sum(grid.filled) > c.l1_bytes
        return is_evicted * (c.line_bytes - np.gcd(pitch, c.line_bytes))

    @cached_property
    def far(self) -> list[Column]:
        """The share of each operand's loads that miss L2."""
        grid, c = self.grid, self.grid.constants
        (down, across), running = grid.counts, np.minimum(grid.workgroups, grid.filling)
        together = np.clip(running / c.xcds, 1, down * across)
        mapping = np.maximum(squarest_mapping(c, *grid.divisions.tile), self.stagger)
        rows = np.minimum(np.maximum(np.minimum(mapping, together), together / across), down)
        # Workgroups at different K share nothing.
        apart = grid.is_streamed * np.minimum(
            2 * self.weights.streamed_misses * running / grid.tiles, 1
        )
        # Rows of tiles that begin at different K share less of B.
        spread = (np.minimum(self.stagger, rows) - 1) * CHANNEL_BYTES / grid.walked_bytes
        columns = np.minimum(together / rows, across) * (1 + spread)
        shares = []
        for operand, distinct in enumerate((rows, columns)):
            share, readers = distinct / together * (1 - apart) + apart, grid.counts[1 - operand]
            stays = self.loaded[operand] / readers <= c.l2_bytes / 2
            shares.append(np.where(stays, np.minimum(share, c.xcds / readers), share))
        return shares

    @cached_property
    def beyond(self) -> list[Column]:
        """From memory: each operand once, and again what leaves the last cache."""
        c, found = self.grid.constants, []
        for every, far, readers in zip(self.loaded, self.far, self.grid.counts[::-1], strict=True):
            once = every / readers
            evicted = np.maximum(1 - c.last_level_bytes / (2 * once), 0)
            found.append(once + np.maximum(every * far - once, 0) * evicted / c.xcds**0.5)
        return found

    @cached_property
    def in_memory(self) -> Column:
        return sum(self.beyond) + self.written

    @cached_property
    def _cold(self) -> list[Column]:
        cached = self.grid.warm * self.grid.constants.warm_bytes
        share = np.maximum(1 - cached / self.in_memory, 1e-3)
        return [each * share for each in self.beyond]

    @cached_property
    def _miss_ns(self) -> list[Column]:
        c = self.grid.constants
        return [
            c.fabric_ns * far**c.shared_miss + c.memory_ns * (cold / every) ** c.shared_miss
            for far, cold, every in zip(self.far, self._cold, self.loaded, strict=True)
        ]

    @cached_property
    def _queueing(self) -> list[Column]:
        """What a full load adds to L2's latency for each operand. Crowded channels add more."""
        grid, c, found = self.grid, self.grid.constants, []
        for source, own in zip(grid.forecaster.problem.operands, grid.needs.operands, strict=True):
            reach = np.maximum(
                own.line_bytes * grid.divisions.buffers / CHANNEL_BYTES, self.stagger
            )
            crowding = np.maximum(1 - channels(source, grid.extents.k) * reach / CHANNELS, 0)
            conflicts = self.weights.crowded_channels * c.channel_conflicts * crowding
            found.append(self.weights.l2_queueing * c.loaded_l2_latency + conflicts)
        return found

    @cached_property
    def in_runs(self) -> Column:
        """Whether one operand's loads of a block all come before the other's."""
        a, b = (each.route == ROUTES.index(COPIED) for each in self.grid.needs.operands)
        is_tall = copies_in_runs(np.minimum(*self.grid.divisions.tile))
        return a & b & is_tall & ~self.grid.needs.is_whole

    @cached_property
    def _unhindered(self) -> list[Column]:
        """The share of a block that keeps each operand's own pace, if that is the quicker one.

        Loads return in order, so only those far enough into a run of their own do.
        """
        grid, w = self.grid, self.weights
        start = grid.constants.window_bytes * np.where(self.in_runs, w.run_start, w.mixed_run_start)
        return [own / sum(self.near) * own**2 / (own**2 + start**2) for own in self.near]

    @cached_property
    def _shared_ns(self) -> list[Column]:
        """For both operands together, and then for each."""
        grid, c = self.grid, self.grid.constants
        fabric = [self.loaded[n] * self.far[n] / c.fabric_gbs for n in _OPERANDS]
        memory = [each / (c.memory_gbs * c.memory_efficiency) for each in self._cold]
        pairs = (sum(fabric), sum(memory)), *zip(fabric, memory, strict=True)
        return [np.maximum(*pair) / (grid.tiles * grid.iterations) for pair in pairs]

    @cached_property
    def serial(self) -> Column:
        """How far the operands take turns, so that one's wait for memory holds the other up."""
        w, run = self.weights, np.minimum(*self.near)
        start = self.grid.constants.window_bytes * np.where(
            self.in_runs, w.serial_start, w.mixed_serial_start
        )
        return w.serial * run / (run + start)

    @cached_property
    def least_ns(self) -> Column:
        """What the fabric allows, which passes loads and stores in turn."""
        c = self.grid.constants
        loads = sum(map(np.multiply, self.loaded, self.far)) / c.fabric_gbs
        return self.weights.fabric * (loads + self.written_far / c.store_gbs)

    def at(self, clock: Column, l2_load: Column, load: Column) -> Memory:
        """The loads are the shares of L2's and of memory's bandwidth in use."""
        c = self.grid.constants
        slowed = clock / 1e3 * (1 + c.loaded_latency * load)
        each = [
            c.l2_latency * (1 + queueing * l2_load) + beyond * slowed
            for queueing, beyond in zip(self._queueing, self._miss_ns, strict=True)
        ]
        latency = np.maximum(*each)
        gains = (share * (latency - own) for share, own in zip(self._unhindered, each, strict=True))
        in_flight = self.weights.misses_in_flight * (latency - sum(gains))
        per_byte = np.maximum(in_flight / c.window_bytes, 1 / c.l2_rate)
        shared, *by_operand = (ns * clock / 1e3 for ns in self._shared_ns)
        return Memory(latency, per_byte, shared, by_operand)
