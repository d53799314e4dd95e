"""How each division's workgroups cover a problem, and how many of them a device holds."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from gemmsmith.devices import Constants
from gemmsmith.gemm.divisions import Divisions
from gemmsmith.gemm.ranking.needs import Forecaster, Needs
from gemmsmith.gemm.ranking.stores import Stores, forecast_stores
from gemmsmith.gemm.sink.partials import gathering_registers, has_owners, slot_bytes
from gemmsmith.gemm.work.counts import COLUMNS, Sharing
from gemmsmith.isa.targets import SIMDS, Feature, Target
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.spec.problem import Size

STREAMED = 0
"""In place of a number of splits."""
_ROOMY = 192
"""Registers in the main loop, up to which the epilogue is sure to fit 256 as well."""


def room_for(forecaster: Forecaster, waves: Column, registers: Column, lds_bytes: Column) -> Column:
    """Workgroups on a compute unit, by forecast. The timing model counts a real kernel's."""
    limits = forecaster.device.room(forecaster.target.wave_size, waves, registers, lds_bytes)
    return np.maximum(reduce(np.minimum, limits.values()), 1)


def prefers_vectors(target: Target, waves: Column, registers: Column) -> Column:
    """For accumulators, where they leave room enough: AGPRs take four times the code."""
    has_room = np.logical_or(waves > SIMDS, registers <= _ROOMY)
    return has_room & (Feature.UNIFIED_REGISTERS in target.features)


def extents_of(forecaster: Forecaster, size: Size) -> Size:
    """Of one batch or group."""
    m, n, k, batch = (np.maximum(extent, 1.0) for extent in size)
    if forecaster.problem.b.rows.is_grouped:
        return Size(m, np.ceil(n / batch), k, np.minimum(batch, n))  # an empty one costs little
    return Size(m, n, k, batch)


@dataclass(frozen=True, eq=False)
class Grid:
    forecaster: Forecaster
    size: Size
    divisions: Divisions
    needs: Needs
    splits: Column
    warm: bool
    stagger: int | None
    """None leaves it to each division."""

    @cached_property
    def constants(self) -> Constants:
        return self.forecaster.device.constants

    @cached_property
    def extents(self) -> Size:
        return extents_of(self.forecaster, self.size)

    @cached_property
    def counts(self) -> list[Column]:
        """Tiles along M and N."""
        m, n, _, batch = self.extents
        return list(COLUMNS.tiles_along(m, n, batch, self.divisions.tile))

    @cached_property
    def filled(self) -> list[Column]:
        """Rows and columns that exist in a tile at no edge."""
        return [
            np.minimum(self.extents[operand], self.divisions.tile[operand]) for operand in range(2)
        ]

    @cached_property
    def tiles(self) -> Column:
        m, n, _, batch = self.extents
        return COLUMNS.tiles(m, n, batch, self.divisions.tile)

    @cached_property
    def iterations(self) -> Column:
        """Of a tile."""
        return COLUMNS.iterations(self.extents.k, self.divisions.block_k)

    @cached_property
    def walked_bytes(self) -> Column:
        """Of a row of B, by one workgroup."""
        return self.iterations / np.maximum(self.splits, 1) * self.needs.b.line_bytes

    @cached_property
    def is_streamed(self) -> Column:
        return self.splits == STREAMED

    @cached_property
    def is_shared(self) -> Column:
        return self.splits != 1

    @cached_property
    def registers(self) -> Column:
        needs = self.needs
        gathering = gathering_registers(
            np.maximum(self.splits, 2), needs.column_registers, needs.columns, needs.spare
        )
        return np.maximum(needs.registers, self.is_shared * gathering)

    @cached_property
    def room(self) -> Column:
        return room_for(self.forecaster, self.divisions.waves, self.registers, self.needs.lds_bytes)

    @cached_property
    def filling(self) -> Column:
        """Workgroups on the device."""
        return self.constants.compute_units * self.room

    @cached_property
    def workgroups(self) -> Column:
        sharing = Sharing(self.splits, self.filling * self.is_streamed, self.is_streamed)
        return COLUMNS.workgroups(sharing, self.tiles, self.iterations)

    @cached_property
    def stores(self) -> Stores:
        return forecast_stores(self.forecaster, self.divisions)

    @cached_property
    def is_owned(self) -> Column:
        """See `sink.owning`."""
        divisions = self.divisions
        return (self.splits > 1) & has_owners(self.slot_bytes, divisions.waves, divisions.waves_k)

    @cached_property
    def finished_share(self) -> Column:
        """Of a tile, by the workgroup that finishes most."""
        waves = self.divisions.waves
        return np.where(self.is_owned, np.ceil(waves / np.maximum(self.splits, 1)) / waves, 1)

    @cached_property
    def handed_share(self) -> Column:
        """Of a shared tile, by the workgroup that hands over most."""
        waves = self.divisions.waves
        return 1 - self.is_owned * (waves // np.maximum(self.splits, 1)) / waves

    @cached_property
    def slot_bytes(self) -> Column:
        """Of a tile's partial sums."""
        return slot_bytes(*self.divisions.tile, self.forecaster.problem.accumulator_type)
