"""The divisions of a problem in order of their estimated time at a size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.divisions import Divisions
from gemmsmith.gemm.ranking.estimate import microseconds
from gemmsmith.gemm.ranking.grid import STREAMED, Grid, extents_of
from gemmsmith.gemm.ranking.iteration import overrun
from gemmsmith.gemm.ranking.listing import LARGE_TILE, listed
from gemmsmith.gemm.ranking.needs import Forecaster, Needs
from gemmsmith.gemm.ranking.shortlist import SPLITS, shortlist, suitable_tiles, useful_splits
from gemmsmith.gemm.settings import Settings
from gemmsmith.gemm.sink.partials import can_gather
from gemmsmith.gemm.work.counts import COLUMNS
from gemmsmith.isa.targets import SIMDS
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.spec.problem import Size

_SHALLOW = 64
"""A block K that is no waste, however short K is."""
_ALIKE_IN_A_TILE = 1.08
"""For a tile that the user names, the leanest loop within the estimate's error goes first."""
_LOOP_INSTRUCTIONS = 16
_SKINNY = 64
"""Past so many rows and columns, a named tile gets a wave for each SIMD, and uses LDS."""
_FULL_DEVICE = 0.9
"""Tiles for each compute unit, from which a problem is large."""
_NUDGE = 0.99
_ALIKE_IF_LARGE = 1.007
"""In a large problem, the tile that loads least does: it leans least on the model of memory."""


class Choice(NamedTuple):
    division: Divisions
    splits: int
    microseconds: float


@dataclass(frozen=True)
class _Ranked:
    divisions: Divisions
    splits: Column
    times: Column
    order: Column

    def __iter__(self) -> Iterator[Choice]:
        for n in self.order:
            yield Choice(self.divisions.one(n), int(self.splits[n]), float(self.times[n]))


@dataclass(frozen=True)
class Ranking:
    forecaster: Forecaster
    settings: Settings
    size: Size
    warm: bool = False

    def __iter__(self) -> Iterator[Choice]:
        """The shortlist and then the rest, each best first. Those that are not expected to fit come
        last, the smallest first."""
        seen = set()
        for choice in self._shortlisted or ():
            seen.add(choice[:2])
            yield choice
        yield from (choice for choice in self._every if choice[:2] not in seen)

    @cached_property
    def _tiles(self) -> Column:
        tile = self.settings.tile
        return np.array([tile]) if tile else suitable_tiles(self.forecaster, self.size)

    @cached_property
    def _every(self) -> _Ranked:
        return self._ranked(self._grid(self._tiles, None))

    @cached_property
    def _shortlisted(self) -> _Ranked | None:
        """The rough estimate knows nothing of settings that narrow the choice."""
        narrowing = replace(self.settings, feed_a=None, feed_b=None, abi=None, resident_k=None)
        if narrowing != Settings():
            return None
        chosen = shortlist(self.forecaster, self.size, self._tiles)
        kept = chosen.any(axis=1)
        if not kept.any():
            return None
        grid = self._grid(self._tiles[kept], chosen[kept])
        return self._ranked(grid) if len(grid.splits) and grid.needs.fits.all() else None

    def _ranked(self, grid: Grid) -> _Ranked:
        divisions, needs, times = grid.divisions, grid.needs, microseconds(grid)
        preference = self._preference(grid, times) if needs.fits.any() else times
        wanting = needs.registers + needs.lds_bytes / 1024 + 4096 * sum(divisions.feeds)
        order = np.lexsort((times, np.where(needs.fits, preference, wanting), ~needs.fits))
        return _Ranked(divisions, grid.splits, times, order)

    def _preference(self, grid: Grid, times: Column) -> Column:
        """Close estimates are decided by what no model can flatter."""
        divisions, best = grid.divisions, times[grid.needs.fits].min()
        if self.settings.tile:
            usual = grid.needs.fits & (divisions.waves >= SIMDS) & (sum(divisions.feeds) == 0)
            is_skinny = min(self.size.m, self.size.n) <= _SKINNY
            best = times[usual].min() if usual.any() and not is_skinny else best
            alike = usual & (times <= _ALIKE_IN_A_TILE * best)
            overhead = _LOOP_INSTRUCTIONS + 2 * grid.needs.needs_two_barriers
            cost = (grid.needs.instructions + overhead) * divisions.waves / divisions.block_k
        else:
            is_large = grid.tiles >= _FULL_DEVICE * grid.constants.compute_units
            is_large &= divisions.tile_m * divisions.tile_n >= LARGE_TILE
            alike = (times <= _ALIKE_IF_LARGE * best) & is_large
            cost = 1 / divisions.tile_m + 1 / divisions.tile_n
            # With two waves on a SIMD, one multiplies while the other issues a load.
            takes_turns = (divisions.waves > SIMDS) & (grid.needs.sets <= 1) & (overrun(grid) > 0)
            cost = cost * np.where(takes_turns, _NUDGE, 1)
        return np.where(alike, -1 / cost, times)

    def grid_of(self, divisions: Sequence[Divisions], splits: Sequence[int]) -> Grid:
        columns = Divisions._make(np.array(divisions).T)
        needs = self.forecaster.needs(columns)
        return self._covering(columns, needs, np.array(splits))

    def _grid(self, tiles: Column, chosen: Column | None) -> Grid:
        """`chosen` says for each of the tiles which splits to keep to."""
        settings = self.settings
        divisions, needs = listed(self.forecaster, settings, tuple(map(tuple, tiles.tolist())))
        rows = np.arange(len(divisions.block_k))
        rows = _unless_none(rows, divisions.block_k < 2 * max(self.size.k, _SHALLOW))
        if settings.stream_k or settings.split_k:
            splits = np.full(len(rows), STREAMED if settings.stream_k else settings.split_k)
        else:
            useful = self._useful_splits(divisions.where(rows), needs.where(rows))
            if chosen is not None:
                is_tile = np.transpose(divisions.tile)[rows, None] == tiles
                useful &= chosen[is_tile.all(axis=2).argmax(axis=1)]
            row, column = np.nonzero(useful)
            rows, splits = rows[row], SPLITS[column]
        return self._covering(divisions.where(rows), needs.where(rows), splits)

    def _covering(self, divisions: Divisions, needs: Needs, splits: Column) -> Grid:
        settings = self.settings
        # A named tile gives one kernel for all sizes, and Tensile's records state no stagger.
        stagger = settings.stagger or (1 if settings.tile or settings.abi else None)
        return Grid(self.forecaster, self.size, divisions, needs, splits, self.warm, stagger)

    def _useful_splits(self, divisions: Divisions, needs: Needs) -> Column:
        """[division, split]."""
        k = extents_of(self.forecaster, self.size).k
        iterations = COLUMNS.iterations(k, divisions.block_k[:, None])
        each = np.ceil(iterations / np.maximum(SPLITS, 1))
        # More splits must shorten the longest part.
        useful = np.where(SPLITS == STREAMED, iterations > 4, each < np.roll(each, 1, axis=1))
        useful &= useful_splits(self.forecaster, self.size, *divisions.tile)
        useful &= can_gather(needs.column_registers, needs.spare)[:, None]
        return useful | (SPLITS == 1)


def _unless_none(rows: Column, chosen: Column) -> Column:
    return rows[chosen] if chosen.any() else rows
