"""How each division's workgroups cover a problem, and how many of them a device holds."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from gemmsmith.devices import Constants, find_device, known_devices, nearest_device
from gemmsmith.gemm.divisions import Column, Divisions
from gemmsmith.gemm.ranking.needs import Forecaster, Needs
from gemmsmith.gemm.sink.partials import parts_in_flight
from gemmsmith.isa.targets import SIMDS, Target
from gemmsmith.spec.problem import Size

STREAMED = 0
"""In place of a number of splits."""
_BESIDE_PARTS = 12
"""Registers, while partial sums are added up."""


@cache
def constants_for(target: Target) -> Constants:
    """Of the device that the planner aims at, or else of one like it."""
    device = target.device
    if device.name in known_devices():
        return find_device(device.name).constants
    like = nearest_device(target.name).constants
    return replace(like, compute_units=device.compute_units, chiplets=device.chiplets)


def room_for(target: Target, waves: Column, registers: Column, lds_bytes: Column) -> Column:
    """Workgroups on a compute unit, by forecast. The timing model counts a real kernel's."""
    constants = constants_for(target)
    granted = registers + -registers % 8
    on_a_simd = np.minimum(target.register_file // granted, constants.wave_slots)
    by_lds = constants.lds_bytes // np.maximum(lds_bytes, 1)
    return np.maximum(np.minimum(on_a_simd * SIMDS // waves, by_lds), 1)


@dataclass(frozen=True, eq=False)
class Grid:
    forecaster: Forecaster
    size: Size
    divisions: Divisions
    needs: Needs
    splits: Column

    @cached_property
    def constants(self) -> Constants:
        return constants_for(self.forecaster.target)

    @cached_property
    def extents(self) -> Size:
        """Of one batch or group."""
        m, n, k, batch = (np.maximum(extent, 1.0) for extent in self.size)
        grouped = self.forecaster.problem.batching == "grouped"
        return Size(m, np.ceil(n / batch) if grouped else n, k, batch)

    @cached_property
    def counts(self) -> list[Column]:
        """Tiles along M and N."""
        return [np.ceil(self.extents[side] / self.divisions.tile[side]) for side in range(2)]

    @cached_property
    def filled(self) -> list[Column]:
        """Rows and columns that exist in a tile at no edge."""
        return [np.minimum(self.extents[side], self.divisions.tile[side]) for side in range(2)]

    @cached_property
    def tiles(self) -> Column:
        return self.counts[0] * self.counts[1] * self.extents.batch

    @cached_property
    def iterations(self) -> Column:
        """Of a tile."""
        return np.ceil(self.extents.k / self.divisions.depth)

    @cached_property
    def is_streamed(self) -> Column:
        return self.splits == STREAMED

    @cached_property
    def is_shared(self) -> Column:
        return self.splits != 1

    @cached_property
    def room(self) -> Column:
        target, needs = self.forecaster.target, self.needs
        parts = self.is_shared * parts_in_flight(
            np.maximum(self.splits, 2), needs.window, needs.spare
        )
        gathering = needs.sums + (parts + 1) * needs.window + _BESIDE_PARTS
        registers = np.maximum(needs.registers, gathering)
        return room_for(target, self.divisions.waves, registers, needs.lds_bytes)

    @cached_property
    def filling(self) -> Column:
        """Workgroups on the device."""
        return self.constants.compute_units * self.room

    @cached_property
    def workgroups(self) -> Column:
        return np.where(self.is_streamed, self.filling, self.tiles * self.splits)

    @cached_property
    def slot_bytes(self) -> Column:
        """Of a tile's partial sums."""
        return self.divisions.tile_m * self.divisions.tile_n * self.forecaster.problem.sums.bits / 8
