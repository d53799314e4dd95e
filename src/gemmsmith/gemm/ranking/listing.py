"""The divisions of some tiles that are worth estimating, whatever the problem's size."""

from functools import lru_cache

import numpy as np

from gemmsmith.gemm.divisions import Divisions, Tiles, wave_grids
from gemmsmith.gemm.ranking.grid import room_for
from gemmsmith.gemm.ranking.needs import Forecaster, Needs
from gemmsmith.gemm.settings import Settings
from gemmsmith.ir.registers import BANK_SIZE
from gemmsmith.isa.targets import SIMDS, Feature
from gemmsmith.lang.tile.feed.forecast import CACHE_LINE

LARGE_TILE = 128 * 128
_BLOCK_KS = tuple(1 << power for power in range(2, 13))
_LINES = (64, 1024)
"""The fewest and most bytes along K that a wave takes in an iteration, unless the user says."""
_MOVER_BUFFERS = (2, 3, 4, 5, 6)
"""A wave has at most 11 of the tensor data mover's copies under way."""
_MOST_INSTRUCTIONS = 1500
"""In one iteration. A deeper loop only fills the instruction cache."""
_MOST_THREADS = 512
_WIDE_SIDE = 64


def block_ks(forecaster: Forecaster, slices: int) -> list[int]:
    """Those that the MAC and the feeds can take."""
    atom, problem = forecaster.atom, forecaster.problem
    # A thread loads at least a word, and along K a whole scale block or none.
    least = max(slices * max(atom.inputs[1].step, atom.least_block_k), 32 / _bits(forecaster))
    return [block_k for block_k in _BLOCK_KS if block_k >= max(least, problem.k_multiple)]


def _bits(forecaster: Forecaster) -> float:
    return min(source.format.bits / source.k_per_element for source in forecaster.problem.operands)


@lru_cache(maxsize=16)
def listed(forecaster: Forecaster, settings: Settings, tiles: Tiles) -> tuple[Divisions, Needs]:
    feeds = [1 if kinds[0].stand_ins else len(kinds) for kinds in forecaster.kinds]
    found = wave_grids(forecaster.target, forecaster.atom, settings, tiles, feeds)
    if not (settings.tile or settings.waves or settings.k_waves):
        # Fewer waves than SIMDs are for tiles that cannot use more.
        found = found.where((found.waves >= SIMDS) | (found.tile_m * found.tile_n <= 32 * 48))
        found = found.where(found.waves * forecaster.target.wave_size <= _MOST_THREADS)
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
    has_mover = Feature.TENSOR_MOVER in forecaster.target.features and len(own_buffers) > 2
    if has_mover:
        own_buffers = (*_MOVER_BUFFERS, 1)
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
    if has_mover and (kept & needs.fits & (found.buffers > 1)).any():
        kept &= found.buffers > 1  # One leaves the copies and the multiplies to take turns.
    if not settings.tile and (kept & needs.fits).any():
        kept &= needs.fits
        # Half a cache line at a time can double the traffic, and only RDNA's larger tiles need it.
        whole_lines = kept & (found.block_k * _bits(forecaster) >= 8 * CACHE_LINE)
        has_room = forecaster.target.wave_size == 64 or forecaster.target.vgprs > BANK_SIZE
        if has_room and whole_lines.any():
            kept = whole_lines
        elif whole_lines.any() and not forecaster.problem.a.is_laid_out:
            kept = whole_lines | kept & (np.minimum(*found.tile) >= _WIDE_SIDE)
    return found.where(kept), needs.where(kept)


def _with_stand_ins(forecaster: Forecaster, found: Divisions) -> Divisions:
    """For the feeds that have one, where `FeedKind` says. No size has a say in it."""
    a, b = (int(kinds[-1] in kinds[0].stand_ins) for kinds in forecaster.kinds)
    if not (a or b):
        return found
    always = any(kinds[-1].always_stands_in for kinds in forecaster.kinds)
    is_large = found.tile_m * found.tile_n > 2 * LARGE_TILE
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
