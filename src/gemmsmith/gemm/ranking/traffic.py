"""The bytes that each division moves through the caches, and how long a load takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.divisions import Column
from gemmsmith.gemm.ranking.grid import Grid
from gemmsmith.gemm.ranking.weights import Weights
from gemmsmith.gemm.work.order import default_band

_SIDES = range(2)


class Memory(NamedTuple):
    """In cycles."""

    latency: Column
    per_byte: Column
    """Through one compute unit's window of misses."""
    shared: Column
    """For an iteration of one workgroup, if it had the fabric and memory to itself."""


@dataclass(frozen=True, eq=False)
class Traffic:
    grid: Grid
    weights: Weights

    @cached_property
    def written(self) -> Column:
        grid = self.grid
        m, n, _, batch = grid.extents
        partial = grid.is_shared * grid.workgroups * grid.slot_bytes
        return grid.forecaster.problem.out.bits / 8 * m * n * batch + partial

    @cached_property
    def loaded(self) -> list[Column]:
        """Of each operand, by all workgroups."""
        grid = self.grid
        per_row = [
            side.line_bytes / grid.divisions.depth * grid.extents.k for side in grid.needs.sides
        ]
        return [
            per_row[n] * grid.extents[n] * grid.counts[1 - n] * grid.extents.batch for n in _SIDES
        ]

    @cached_property
    def near(self) -> list[Column]:
        """From L2, in an iteration of a workgroup at no edge."""
        grid, w, c, found = self.grid, self.weights, self.grid.constants, []
        filled = grid.extents.k / (grid.iterations * grid.divisions.depth)
        for side, rows, source in zip(
            grid.needs.sides, grid.filled, grid.forecaster.sources, strict=True
        ):
            waste = source.k_contiguous * np.maximum(c.line_bytes / side.line_bytes - 1, 0)
            found.append(side.line_bytes * filled * rows * (1 + w.split_lines * waste))
        return found

    @cached_property
    def far(self) -> list[Column]:
        """The share of each operand's loads that miss L2."""
        grid, c = self.grid, self.grid.constants
        (down, across), running = grid.counts, np.minimum(grid.workgroups, grid.filling)
        together = np.clip(running / c.chiplets, 1, down * across)
        band = default_band(grid.forecaster.target.device, *grid.divisions.tile)
        rows = np.minimum(np.maximum(np.minimum(band, together), together / across), down)
        # Workgroups at different K share nothing.
        apart = grid.is_streamed * np.minimum(
            2 * self.weights.streamed_misses * running / grid.tiles, 1
        )
        shares = []
        for side, distinct in enumerate((rows, np.minimum(together / rows, across))):
            share, readers = distinct / together * (1 - apart) + apart, grid.counts[1 - side]
            stays = self.loaded[side] / readers <= c.l2_bytes / 2
            shares.append(np.where(stays, np.minimum(share, c.chiplets / readers), share))
        return shares

    @cached_property
    def beyond(self) -> list[Column]:
        """From memory: each operand once, and again what leaves the last cache."""
        c, found = self.grid.constants, []
        for every, far, readers in zip(self.loaded, self.far, self.grid.counts[::-1], strict=True):
            once = every / readers
            evicted = np.maximum(1 - c.last_level_bytes / (2 * once), 0)
            found.append(once + np.maximum(every * far - once, 0) * evicted / c.chiplets**0.5)
        return found

    @cached_property
    def in_memory(self) -> Column:
        return sum(self.beyond) + self.written

    @cached_property
    def _cold(self) -> list[Column]:
        share = np.maximum(1 - self.grid.constants.warm_bytes / self.in_memory, 1e-3)
        return [each * share for each in self.beyond]

    @cached_property
    def _miss_ns(self) -> Column:
        """Loads return in order, so all wait as long as the slower operand's."""
        c = self.grid.constants
        return np.maximum(
            *(
                c.fabric_ns * far**c.shared_miss + c.memory_ns * (cold / every) ** c.shared_miss
                for far, cold, every in zip(self.far, self._cold, self.loaded, strict=True)
            )
        )

    @cached_property
    def _shared_ns(self) -> Column:
        grid, c = self.grid, self.grid.constants
        fabric = sum(self.loaded[side] * self.far[side] for side in _SIDES) / c.fabric_gbs
        memory = sum(self._cold) / (c.memory_gbs * c.memory_efficiency)
        return np.maximum(fabric, memory) / (grid.tiles * grid.iterations)

    def at(self, clock: Column, load: Column) -> Memory:
        """`load` is the share of memory's bandwidth in use."""
        c = self.grid.constants
        latency = c.l2_latency + self._miss_ns * clock / 1e3 * (1 + c.loaded_latency * load)
        per_byte = np.maximum(self.weights.window * latency / c.window_bytes, 1 / c.l2_rate)
        return Memory(latency, per_byte, self._shared_ns * clock / 1e3)
