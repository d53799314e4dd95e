"""How much code each division executes, since a launch fetches all of it once."""

import numpy as np

from gemmsmith.gemm.ranking.grid import Grid, prefers_vectors
from gemmsmith.gemm.ranking.weights import Weights
from gemmsmith.gemm.sink.arithmetic import instructions_to_pack
from gemmsmith.gemm.sink.sink import is_unrolled
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.pipeline.emission import drain_depth

_SCALING = 0.5
"""Instructions for each result. Ranking does not know the epilogue, which has from none to one."""


def code_bytes(grid: Grid, weights: Weights) -> Column:
    """That a workgroup executes."""
    count = _loop_instructions(grid, weights)
    count = count + weights.prologue_loads * grid.needs.loads * (grid.divisions.buffers + 1)
    return weights.code_bytes + weights.bytes_per_instruction * count + _end_bytes(grid, weights)


def _loop_instructions(grid: Grid, weights: Weights) -> Column:
    """Of the unrolled iterations and of the drain, as far as K lasts."""
    needs, buffers = grid.needs, grid.divisions.buffers
    unroll = np.where((needs.lds_operands < 2) & (buffers % 2 == 1), 2 * buffers, buffers)
    blocks = np.ceil(grid.iterations / np.maximum(grid.splits, 1))
    drained = np.minimum(drain_depth(needs.matrix_cycles), blocks)
    looped = np.minimum(unroll, blocks - drained)
    each = needs.multiplies + weights.read_instructions * needs.reads + needs.arithmetic
    fetching = weights.load_instructions * needs.loads + needs.writes + weights.loop_instructions
    return (looped + drained) * each + (looped + weights.drain_fetches * (drained > 1)) * fetching


def _end_bytes(grid: Grid, weights: Weights) -> Column:
    """With the accumulators' clearing. Most workgroups of a tile with no owners only hand over."""
    needs, forecaster = grid.needs, grid.forecaster
    packing = instructions_to_pack(forecaster.problem.out, forecaster.target)
    is_straight = is_unrolled(packing + _SCALING, needs.column_registers, needs.columns)
    finishes = ~grid.is_shared | grid.is_owned
    written = finishes * np.where(is_straight, needs.accumulators, needs.column_registers)
    per_written = weights.bytes_per_column_sum + weights.bytes_per_rounded_sum * is_rounded(grid)
    per_written = per_written + weights.bytes_per_remapped_sum * grid.stores.through_lds
    per_sum = weights.bytes_per_sum + weights.bytes_per_agpr * in_agprs(grid)
    per_sum = per_sum + weights.bytes_per_sliced_sum * (grid.divisions.waves_k > 1)
    per_sum = per_sum + grid.is_owned * (
        weights.bytes_per_owned_sum + weights.bytes_per_owned_agpr * in_agprs(grid)
    )
    sharing = grid.is_shared * weights.shared_bytes + grid.is_owned * weights.owned_bytes
    return per_sum * needs.accumulators + per_written * written + sharing


def in_agprs(grid: Grid) -> Column:
    forecaster = grid.forecaster
    is_roomy = prefers_vectors(forecaster.target, grid.divisions.waves, grid.registers)
    return (forecaster.atom.file is File.AGPR) & ~is_roomy


def is_rounded(grid: Grid) -> bool:
    out, target = grid.forecaster.problem.out, grid.forecaster.target
    return out.bits == 16 and Feature.PACK_TO_16_BITS not in target.features
