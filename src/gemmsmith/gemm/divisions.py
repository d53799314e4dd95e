"""The ways to divide a tile's work that the settings leave open, as columns of numbers.

There are thousands, so they are listed and estimated together, in NumPy arrays.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.settings import Settings
from gemmsmith.isa.targets import SIMDS, Feature, Target
from gemmsmith.lang.kernel import MAX_THREADS
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.tiling import Atom

EXTENTS = (*range(16, 257, 16), 288, 320, 384, 512)
"""The planner's own choices for a tile's sides."""
MAX_EXTENT = 512
_WAVE_COUNTS = (1, 2, 4, 8, 16)
_MOST_BESIDE_DIRECT = 64
"""Beside more rows than this, an operand is worth its passage through LDS."""

Tiles = tuple[tuple[int, int], ...]


class Divisions(NamedTuple):
    tile_m: Column
    tile_n: Column
    waves_m: Column
    waves_n: Column
    waves_k: Column
    feed_a: Column
    """An index into that operand's kinds of feed. The first is the usual one."""
    feed_b: Column
    block_k: Column
    buffers: Column

    @property
    def tile(self) -> tuple[Column, Column]:
        return self.tile_m, self.tile_n

    @property
    def grid(self) -> tuple[Column, Column]:
        return self.waves_m, self.waves_n

    @property
    def feeds(self) -> tuple[Column, Column]:
        return self.feed_a, self.feed_b

    @property
    def waves(self) -> Column:
        return self.waves_m * self.waves_n * self.waves_k

    def where(self, chosen: Column) -> "Divisions":
        return Divisions._make(column[chosen] for column in self)

    def one(self, index: int) -> "Divisions":
        return Divisions._make(int(column[index]) for column in self)

    def with_each(self, **options: Sequence[int]) -> "Divisions":
        """Every division with every combination of these."""
        combinations = np.array(list(product(*options.values())))
        count = len(self.tile_m)
        repeated = self.where(np.repeat(np.arange(count), len(combinations)))
        return repeated._replace(**dict(zip(options, np.tile(combinations.T, count), strict=True)))


def wave_grids(
    target: Target, atom: Atom, settings: Settings, tiles: Tiles, feeds: Sequence[int]
) -> Divisions:
    """Waves and feeds for these tiles, given how many kinds of feed each operand may have."""
    waves, ones = settings.waves, np.ones((len(Divisions._fields), len(tiles)), np.int64)
    ones[:2] = np.transpose(tiles)
    found = Divisions._make(ones)
    found = found.with_each(
        waves_m=[n for n in _WAVE_COUNTS if not waves or n == waves[0]] or [0],
        waves_n=[n for n in _WAVE_COUNTS if not waves or n == waves[1]] or [0],
    )
    fits = found.waves > 0
    for extent, count, fragment in zip(found.tile, found.grid, atom.inputs, strict=True):
        share = np.maximum(count, 1) * fragment.rows
        fits &= (extent <= MAX_EXTENT) & (extent % 16 == 0) & (extent % share == 0)
    found = found.where(fits)

    own_slices = (1,) if settings.block_k else (1, 2, 4)
    found = found.with_each(waves_k=[settings.k_waves] if settings.k_waves else own_slices)
    fits = found.waves * target.wave_size <= MAX_THREADS
    if not settings.k_waves:
        # Waves that the tile has no rows for can take slices of K.
        fits &= (found.waves_k == 1) | (found.waves == SIMDS)
    found = found.where(fits).with_each(feed_a=range(feeds[0]), feed_b=range(feeds[1]))
    # Where LDS is filled through registers, A gains by passing it by in a tile of any size.
    is_staged = target.agprs and Feature.DIRECT_TO_LDS_16 not in target.features
    limits = MAX_EXTENT if is_staged else _MOST_BESIDE_DIRECT, _MOST_BESIDE_DIRECT
    unshared = [
        (feed == 0) | ((sharers == 1) & (beside <= most))
        for feed, sharers, beside, most in zip(
            found.feeds, found.grid[::-1], found.tile[::-1], limits, strict=True
        )
    ]
    return found.where(unshared[0] & unshared[1])


def why_none(atom: Atom, settings: Settings) -> str:
    a, b = atom.inputs
    if max(settings.tile or (0,)) > MAX_EXTENT:
        return f"a side of a tile is at most {MAX_EXTENT}"
    return (
        f"each side must be a multiple of 16 and divide into whole {a.rows}x{b.rows} fragments "
        f"among 1, 2, 4, 8 or 16 waves, of at most {MAX_THREADS} threads in all"
    )
