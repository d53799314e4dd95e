"""The tiles and splits of K that suit a size, and those of them that a rough estimate favours.

A size has up to 100,000 divisions, and estimating them all would take longer than writing the
kernel. Most have a tile that loads far too much or leaves the device idle, which shows at a glance.
"""

import numpy as np

from gemmsmith.gemm.divisions import EXTENTS
from gemmsmith.gemm.ranking.grid import STREAMED, extents_of
from gemmsmith.gemm.ranking.listing import LARGE_TILE
from gemmsmith.gemm.ranking.needs import Forecaster
from gemmsmith.gemm.sink.partials import slot_bytes
from gemmsmith.gemm.work.counts import COLUMNS
from gemmsmith.isa.targets import SIMDS
from gemmsmith.lang.cluster import LEAST_REREAD
from gemmsmith.lang.tile.feed.forecast import CACHE_LINE, Column
from gemmsmith.spec.problem import Size

SPLITS = np.array((1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, STREAMED))
_MOST_PER_CU_IF_SHARED = 6
_MOST_WASTE = 1.35
_OF_EACH_KIND = 60
"""Tiles that have room for as many workgroups, and pairs of a tile and a split."""
_HOPELESS = 1.6, 1.2
"""Times the best whole tile's count, for whole tiles and for shared ones."""
_MISS = 2.5
"""In L2's latencies."""
_LESSER_COSTS = 0.08
"""What remains of those that hide behind the greatest."""
_SHARES = 0.1, 0.2, 0.8
"""The most of a compute unit's registers for the accumulators of one workgroup among several,
among two, and alone."""


def suitable_tiles(forecaster: Forecaster, size: Size) -> Column:
    """[tile, side]. Not if a smaller one of its kind covers as much, or much would be empty."""
    sides = []
    for source, kinds, wanted in zip(
        forecaster.problem.operands, forecaster.kinds, size, strict=False
    ):
        extents = np.array(EXTENTS)
        if not source.k_contiguous:
            # Its lines run along the tile, and others straddle cache lines and LDS banks.
            is_regular = extents & extents - 1 == 0
            if kinds[0].transposes:  # Its LDS lines are along K anyway.
                is_regular |= extents * source.format.bits % (4 * CACHE_LINE) == 0
            extents = extents[is_regular]
        counts = -(-max(wanted, 1) // extents)
        covered, evenness = counts * extents, np.minimum(extents & -extents, 64)
        beaten = (counts[:, None] == counts) & (extents[:, None] > extents)
        beaten &= evenness[:, None] <= evenness
        sides.append(extents[~beaten.any(axis=1) & (covered <= _MOST_WASTE * covered.min() + 16)])
    return np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1).reshape(-1, 2)


def useful_splits(forecaster: Forecaster, size: Size, tile_m: Column, tile_n: Column) -> Column:
    """[tile, split]: whether sharing K could fill a device that whole tiles leave idle."""
    m, n, _, batch = extents_of(forecaster, size)
    tile = tile_m[:, None], tile_n[:, None]
    per_cu = COLUMNS.tiles(m, n, batch, tile) / forecaster.device.constants.compute_units
    streams = (
        (per_cu > 1) & (per_cu < _MOST_PER_CU_IF_SHARED + 2) & (np.multiply(*tile) > LARGE_TILE)
    )
    fills = (per_cu * SPLITS <= _MOST_PER_CU_IF_SHARED) | (SPLITS == 1)
    return np.where(SPLITS == STREAMED, streams, fills)


def shortlist(forecaster: Forecaster, size: Size, tiles: Column) -> Column:
    """[tile, split]: whether it is among the best of its kind. Between kinds the count errs."""
    cycles = _rough_cycles(forecaster, size, *tiles.T[:, :, None])
    share = _share_of_registers(forecaster, *tiles.T[:, :, None])
    room, is_whole = np.digitize(share, _SHARES), SPLITS == 1
    cycles[(room == len(_SHARES)) | ~useful_splits(forecaster, size, *tiles.T)] = np.inf
    cycles[cycles > np.where(is_whole, *_HOPELESS) * cycles[:, is_whole].min()] = np.inf
    kinds = *(is_whole & (room == each) for each in range(len(_SHARES))), ~is_whole
    return np.any([_least(np.where(kind, cycles, np.inf)) for kind in kinds], axis=0)


def _least(cycles: Column) -> Column:
    return (cycles <= np.sort(cycles, axis=None)[:_OF_EACH_KIND][-1]) & np.isfinite(cycles)


def _share_of_registers(forecaster: Forecaster, tile_m: Column, tile_n: Column) -> Column:
    """Of a compute unit's, that the accumulators take."""
    target = forecaster.target
    words = slot_bytes(tile_m, tile_n, forecaster.problem.accumulator_type) / 4
    return words / (SIMDS * target.simd_vgprs * min(target.wave_sizes))


def _rough_cycles(forecaster: Forecaster, size: Size, tile_m: Column, tile_n: Column) -> Column:
    """Of the busiest compute unit, for each split."""
    c, problem = forecaster.device.constants, forecaster.problem
    atom, (m, n, k, batch) = forecaster.atom, extents_of(forecaster, size)
    parts, is_streamed, cycles_a_ns = np.maximum(SPLITS, 1), SPLITS == STREAMED, c.clock_mhz / 1e3
    per_cu = COLUMNS.tiles(m, n, batch, (tile_m, tile_n)) * parts / c.compute_units
    rounds = np.where(is_streamed, per_cu, np.ceil(per_cu))

    a, b = atom.inputs
    a_bytes, b_bytes = (source.bits_per_element / 8 for source in problem.operands)
    multiplying = tile_m * tile_n * atom.cycles / (a.rows * b.rows * b.step * SIMDS)
    down = across = 1
    if forecaster.multicasts:
        down, across = COLUMNS.cluster_sides((m, n, k, batch), (tile_m, tile_n), LEAST_REREAD)
    loaded = np.minimum(tile_m, m) * a_bytes / across + np.minimum(tile_n, n) * b_bytes / down
    loading = loaded * max(_MISS * c.l2_latency / c.window_bytes, 1 / c.l2_rate)
    looping = rounds * k / parts * _overlapped(multiplying, loading)
    in_memory = (m * a_bytes + n * b_bytes) * k * batch / c.memory_gbs * cycles_a_ns

    accumulators = slot_bytes(tile_m, tile_n, problem.accumulator_type)
    handed_over = accumulators * np.minimum(per_cu, np.where(is_streamed, 1, np.inf))
    sharing = 2 * _MISS * c.l2_latency + handed_over * c.compute_units / c.store_gbs * cycles_a_ns
    # A further tile's start and end take about a miss.
    later = (rounds - 1) * _MISS * c.l2_latency
    launch = 2 * c.launch_us * c.clock_mhz  # With the code's fetch and the first miss.
    stores = m * n * batch * problem.out.bits / 8 / c.store_gbs * cycles_a_ns
    return launch + _overlapped(looping, in_memory) + stores + later + (SPLITS != 1) * sharing


def _overlapped(first: Column, second: Column) -> Column:
    return np.maximum(first, second) + _LESSER_COSTS * np.minimum(first, second)
