"""Where K is staggered, and how unevenly each operand's loads then fall on L2's channels."""

import numpy as np

from gemmsmith.gemm.ranking.grid import Grid
from gemmsmith.isa.targets import SIMDS, Feature, Target
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.feed.walk import CHANNEL_BYTES, CHANNELS
from gemmsmith.spec.operand import Operand
from gemmsmith.spec.problem import Problem

_USUAL = 8
"""More would cost the sharing of B in L2 what they gain."""
_CROWDED = 4
"""Channels."""
_LOADED_LATENCY = 3
"""Of a miss, in L2's latencies, with a margin for loops that only just keep up."""


def stagger_obstacle(problem: Problem, target: Target) -> str | None:
    if Feature.TENSOR_MOVER in target.features:
        return f"workgroups of {target.name} share their loads, and so keep to one K"
    if any(x.repacked or x.rows.is_gathered or x.scales_in_panels for x in problem.operands):
        return "quantised weights, gathered rows and panels of scales are loaded in order"
    return None


def channels(source: Operand, k: Column) -> Column:
    """That a block's rows fall on, if they lie dense."""
    if source.is_laid_out or not source.k_contiguous:
        return CHANNELS
    pitch, span = (
        np.int64(k * source.format.bits // 8 // source.k_per_element),
        CHANNELS * CHANNEL_BYTES,
    )
    return np.minimum(span // np.gcd(pitch, span), CHANNELS)


def staggers(grid: Grid) -> Column:
    """As the settings have it, or else where a loop waits for crowded channels."""
    if grid.stagger:
        return grid.stagger
    forecaster, c, needs = grid.forecaster, grid.constants, grid.needs
    if c.xcds == 1 or stagger_obstacle(forecaster.problem, forecaster.target):
        return 1
    # The larger operand comes from further away, and so sets the pace.
    a, b = (channels(each, grid.extents.k) for each in forecaster.problem.operands)
    is_crowded = np.where(grid.extents.m > grid.extents.n, a, b) <= _CROWDED
    block = sum(
        rows * own.line_bytes for rows, own in zip(grid.filled, needs.operands, strict=True)
    )
    multiplying = needs.matrix_cycles * grid.divisions.waves / SIMDS
    waits = block * _LOADED_LATENCY * c.l2_latency / c.window_bytes > multiplying
    has_room = (grid.walked_bytes >= 2 * _USUAL * CHANNEL_BYTES) & (grid.counts[0] >= _USUAL)
    waits &= grid.counts[1] > 1  # Or else it waits for memory's bandwidth.
    return np.where(is_crowded & waits & has_room & ~grid.is_streamed, _USUAL, 1)
