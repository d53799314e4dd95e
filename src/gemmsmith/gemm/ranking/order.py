"""The divisions of a problem in order of their estimated time at a size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.divisions import EXTENTS, Divisions, wave_grids
from gemmsmith.gemm.ranking.estimate import microseconds
from gemmsmith.gemm.ranking.grid import STREAMED, Grid, extents_of, room_for
from gemmsmith.gemm.ranking.iteration import overrun
from gemmsmith.gemm.ranking.needs import Forecaster, Needs
from gemmsmith.gemm.settings import Settings
from gemmsmith.gemm.sink.partials import can_gather
from gemmsmith.gemm.work.counts import COLUMNS
from gemmsmith.ir.registers import BANK_SIZE
from gemmsmith.isa.targets import SIMDS
from gemmsmith.lang.tile.feed.forecast import CACHE_LINE, Column
from gemmsmith.spec.problem import Size

_BLOCK_KS = tuple(1 << power for power in range(2, 13))
_SHALLOW = 64
"""A block K that is no waste, however short K is."""
_SPLITS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, STREAMED)
_LINES = (64, 1024)
"""The fewest and most bytes along K that a wave takes in an iteration, unless the user says."""
_MOST_INSTRUCTIONS = 1500
"""In one iteration. A deeper loop only fills the instruction cache."""
_MOST_PER_CU_IF_SHARED = 6
_MOST_THREADS = 512
_MOST_WASTE = 1.35
_ALIKE_IN_A_TILE = 1.08
"""For a tile that the user names, the leanest loop within the estimate's error goes first."""
_LOOP_INSTRUCTIONS = 16
_SKINNY = 64
"""Past so many rows and columns, a named tile gets a wave for each SIMD, and uses LDS."""
_FULL_DEVICE = 0.9
"""Tiles for each compute unit, from which a problem is large."""
_LARGE_TILE = 128 * 128
_NUDGE = 0.99
_ALIKE_IF_LARGE = 1.015
"""In a large problem, the tile that loads least does: the model omits the power that LDS draws."""


class Choice(NamedTuple):
    division: Divisions
    splits: int
    microseconds: float


def block_ks(forecaster: Forecaster, slices: int) -> list[int]:
    """Those that the MAC and the feeds can take."""
    atom, problem = forecaster.atom, forecaster.problem
    # A thread loads at least a word, and along K a whole scale block or none.
    least = max(slices * max(atom.inputs[1].step, atom.least_block_k), 32 / _bits(forecaster))
    return [block_k for block_k in _BLOCK_KS if block_k >= max(least, problem.k_multiple)]


def _bits(forecaster: Forecaster) -> float:
    return min(source.format.bits / source.k_per_element for source in forecaster.problem.operands)


@lru_cache(maxsize=16)
def _listed(forecaster: Forecaster, settings: Settings) -> tuple[Divisions, Needs]:
    feeds = [1 if kinds[0].stand_ins else len(kinds) for kinds in forecaster.kinds]
    found = wave_grids(forecaster.target, forecaster.atom, settings, feeds)
    if not (settings.tile or settings.waves or settings.k_waves):
        # Fewer waves than SIMDs are for tiles that cannot use more.
        found = found.where((found.waves >= SIMDS) | (found.tile_m * found.tile_n <= 32 * 48))
        found = found.where(found.waves * forecaster.target.wave_size <= _MOST_THREADS)
    for operand, source in enumerate(forecaster.problem.operands):
        if not (settings.tile or source.k_contiguous):
            # Its lines run along the tile, and others straddle cache lines and LDS banks.
            extent = found.tile[operand]
            is_regular = extent & extent - 1 == 0
            if forecaster.kinds[operand][0].transposes:  # Its LDS lines are along K anyway.
                is_regular |= extent * source.format.bits % (4 * CACHE_LINE) == 0
            found = found.where(is_regular)
    found = found.with_each(block_k=[settings.block_k] if settings.block_k else _BLOCK_KS)
    least = np.array([0, *(min(block_ks(forecaster, n), default=np.inf) for n in range(1, 17))])
    least = least[found.waves_k]
    line = found.block_k / found.waves_k * _bits(forecaster) / 8
    usual = (
        (_LINES[0] <= line) & (line <= _LINES[1])
        | (found.block_k == least)
        | bool(settings.block_k)
    )
    found = found.where(np.isin(found.block_k, _BLOCK_KS) & (found.block_k >= least) & usual)
    own_buffers = max((kinds[0].route.usual_buffers for kinds in forecaster.kinds), key=len)
    found = found.with_each(buffers=[settings.lds_buffers] if settings.lds_buffers else own_buffers)
    found = _with_stand_ins(forecaster, found)
    needs = forecaster.needs(found)
    uses_lds = needs.lds_operands > 0
    kept = uses_lds if settings.lds_buffers else uses_lds | (found.buffers == 2)
    # LDS is skipped unasked only where the cache keeps a line until both its halves are loaded.
    room = room_for(forecaster, found.waves, needs.registers, needs.lds_bytes)
    kept &= needs.reuse_bytes * room < forecaster.device.constants.l1_bytes
    if not settings.block_k:
        kept &= (needs.multiplies + needs.arithmetic <= _MOST_INSTRUCTIONS) | (needs.steps == 1)
    if not settings.tile and (kept & needs.fits).any():
        kept &= needs.fits
        # Half a cache line at a time can double the traffic, and only RDNA has need of it.
        whole_lines = kept & (found.block_k * _bits(forecaster) >= 8 * CACHE_LINE)
        has_room = forecaster.target.wave_size == 64 or forecaster.target.vgprs > BANK_SIZE
        if has_room and whole_lines.any():
            kept = whole_lines
    return found.where(kept), needs.where(kept)


def _with_stand_ins(forecaster: Forecaster, found: Divisions) -> Divisions:
    """For the feeds that have one, where `FeedKind` says. No size has a say in it."""
    a, b = (int(kinds[-1] in kinds[0].stand_ins) for kinds in forecaster.kinds)
    if not (a or b):
        return found
    always = any(kinds[-1].always_stands_in for kinds in forecaster.kinds)
    is_large = found.tile_m * found.tile_n > 2 * _LARGE_TILE
    # Only beside an operand in LDS, so that the number of buffers applies with or without them.
    in_lds = sum(
        np.array([kind.uses_lds for kind in kinds])[chosen]
        for kinds, chosen in zip(forecaster.kinds, found.feeds, strict=True)
    )
    is_shared = (a * found.waves_n > 1) | (b * found.waves_m > 1)
    wanted = always | is_shared
    rows = np.flatnonzero((in_lds > 0) & (wanted | is_large))
    own = found.where(rows)
    changed = own._replace(feed_a=own.feed_a | a, feed_b=own.feed_b | b)
    gains = np.zeros(len(found.tile_m), np.int64)
    gains[rows] = forecaster.needs(changed).fits & (wanted[rows] | ~forecaster.needs(own).fits)
    return found._replace(feed_a=found.feed_a | a * gains, feed_b=found.feed_b | b * gains)


@dataclass(frozen=True)
class Ranking:
    forecaster: Forecaster
    settings: Settings
    size: Size
    warm: bool = False

    def __iter__(self) -> Iterator[Choice]:
        """Best first. Those that are not expected to fit come last, the smallest first."""
        divisions, splits, times, order = self._ranked
        for index in order:
            yield Choice(divisions.one(index), int(splits[index]), float(times[index]))

    @cached_property
    def _ranked(self) -> tuple[Divisions, Column, Column, Column]:
        grid = self._grid()
        divisions, needs, times = grid.divisions, grid.needs, microseconds(grid)
        preference = self._preference(grid, times) if needs.fits.any() else times
        wanting = needs.registers + needs.lds_bytes / 1024 + 4096 * sum(divisions.feeds)
        order = np.lexsort((times, np.where(needs.fits, preference, wanting), ~needs.fits))
        return divisions, grid.splits, times, order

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
            is_large &= divisions.tile_m * divisions.tile_n >= _LARGE_TILE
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

    def _grid(self) -> Grid:
        settings = self.settings
        divisions, needs = _listed(self.forecaster, settings)
        rows = np.arange(len(divisions.block_k))
        rows = _unless_none(rows, divisions.block_k < 2 * max(self.size.k, _SHALLOW))
        if not settings.tile:
            rows = _unless_none(rows, self._suits(divisions)[rows])
        if settings.stream_k or settings.split_k:
            splits = np.full(len(rows), STREAMED if settings.stream_k else settings.split_k)
        else:
            rows, splits = self._with_splits(divisions, needs, rows)
        return self._covering(divisions.where(rows), needs.where(rows), splits)

    def _covering(self, divisions: Divisions, needs: Needs, splits: Column) -> Grid:
        settings = self.settings
        # A named tile gives one kernel for all sizes, and Tensile's records state no stagger.
        stagger = settings.stagger or (1 if settings.tile or settings.abi else None)
        return Grid(self.forecaster, self.size, divisions, needs, splits, self.warm, stagger)

    def _suits(self, divisions: Divisions) -> Column:
        """Not if a smaller tile of the same kind covers as much, or much of it would be empty."""
        suits, extents = np.ones(len(divisions.block_k), np.bool_), np.array(EXTENTS)
        for tile, wanted in zip(divisions.tile, self.size, strict=False):
            counts = -(-max(wanted, 1) // extents)
            covered, evenness = counts * extents, np.minimum(extents & -extents, 64)
            beaten = (counts[:, None] == counts) & (extents[:, None] > extents)
            beaten &= evenness[:, None] <= evenness
            useful = ~beaten.any(axis=1) & (covered <= _MOST_WASTE * covered.min() + 16)
            suits &= np.isin(tile, extents[useful])
        return suits

    def _with_splits(
        self, divisions: Divisions, needs: Needs, rows: Column
    ) -> tuple[Column, Column]:
        m, n, k, batch = extents_of(self.forecaster, self.size)
        units = self.forecaster.device.constants.compute_units
        tile_m, tile_n, block_k = (
            each[rows, None] for each in (*divisions.tile, divisions.block_k)
        )
        per_cu = COLUMNS.tiles(m, n, batch, (tile_m, tile_n)) / units
        splits, iterations = np.array(_SPLITS), COLUMNS.iterations(k, block_k)
        each = np.ceil(iterations / np.maximum(splits, 1))
        # More splits must shorten the longest part.
        useful = (each < np.roll(each, 1, axis=1)) & (per_cu * splits <= _MOST_PER_CU_IF_SHARED)
        useful[:, -1:] = (per_cu > 1) & (per_cu < _MOST_PER_CU_IF_SHARED + 2) & (iterations > 4)
        useful[:, -1:] &= tile_m * tile_n > _LARGE_TILE
        useful &= can_gather(needs.column_registers, needs.spare)[rows, None]
        useful[:, 0] = True
        row, column = np.nonzero(useful)
        return rows[row], splits[column]


def _unless_none(rows: Column, chosen: Column) -> Column:
    return rows[chosen] if chosen.any() else rows
