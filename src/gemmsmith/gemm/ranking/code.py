"""How much code each division executes, since a launch fetches all of it once."""

import numpy as np

from gemmsmith.gemm.ranking.grid import Grid, prefers_vectors
from gemmsmith.gemm.ranking.weights import Weights
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.tile.feed.forecast import Column


def code_bytes(grid: Grid, weights: Weights) -> Column:
    """That a workgroup executes."""
    needs, buffers = grid.needs, grid.divisions.buffers
    unroll = np.where((needs.lds_operands < 2) & (buffers % 2 == 1), 2 * buffers, buffers)
    unrolled = np.minimum(unroll, np.ceil(grid.iterations / np.maximum(grid.splits, 1)))
    count = unrolled * (needs.multiplies + needs.instructions + weights.loop_instructions)
    count += weights.prologue_loads * needs.loads * (buffers + 1)
    per_sum = weights.bytes_per_sum + weights.bytes_per_agpr * in_agprs(grid)
    per_sum = per_sum + weights.bytes_per_sliced_sum * (grid.divisions.waves_k > 1)
    per_sum = per_sum + grid.is_owned * (
        weights.bytes_per_owned_sum + weights.bytes_per_owned_agpr * in_agprs(grid)
    )
    per_column = weights.bytes_per_column_sum + weights.bytes_per_rounded_sum * is_rounded(grid)
    return (
        weights.code_bytes
        + weights.bytes_per_instruction * count
        + per_sum * needs.accumulators
        + np.where(grid.is_shared, weights.shared_bytes, per_column * needs.column_registers)
    )


def in_agprs(grid: Grid) -> Column:
    forecaster = grid.forecaster
    is_roomy = prefers_vectors(forecaster.target, grid.divisions.waves, grid.registers)
    return (forecaster.atom.file is File.AGPR) & ~is_roomy


def is_rounded(grid: Grid) -> bool:
    out, target = grid.forecaster.problem.out, grid.forecaster.target
    return out.bits == 16 and Feature.PACK_TO_16_BITS not in target.features
