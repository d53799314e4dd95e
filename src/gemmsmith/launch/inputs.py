"""A or B, made into what a kernel reads."""

from typing import Any, NamedTuple

import numpy as np

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.targets import find_target
from gemmsmith.launch import numbers, packing
from gemmsmith.launch.numbers import Array
from gemmsmith.launch.operands import by_rows
from gemmsmith.launch.quantised.matrix import QuantisedMatrix
from gemmsmith.launch.quantised.repacking import repack, require_range
from gemmsmith.launch.weights import as_weights
from gemmsmith.spec.operand import SPARSE


class Prepared(NamedTuple):
    exact: Array
    """The values after rounding, as [batch, row, K] of float64."""
    stored: Array
    """The elements that are kept in memory, in the same order."""
    scales: Array | None
    """Likewise, one for each block. Of a sparse operand, its indices if they lie in rows."""
    packed: dict[str, Array]
    """[batch, byte] of each argument that the kernel takes in its own order."""


def prepare(
    record: KernelRecord, side: str, values: Array, scales: Any, group_sizes: Array | None = None
) -> Prepared:
    """`values` is [batch, row, K]. `scales`, if given, is shaped as the logical matrix."""
    operand, name = record.problem.operand(side), side.upper()
    if scales is not None:
        scales = by_rows(side, scales, f"the scales of {name}")
    if operand.repacked:
        return prepare_weights(record, as_weights(values, operand, scales))
    k, unit = values.shape[2], record.multiples.k
    if k % unit:
        raise GemmsmithError(
            f"K is {k}, and this kernel's format comes in blocks of {unit}. "
            f"Pad A and B with zeros to K = {k + -k % unit}."
        )
    rounded = numbers.round_input(values, operand, scales)
    held = {"values": rounded.elements}
    if rounded.scales is not None:
        held["scales"] = rounded.scales
    if operand.packing == SPARSE:
        held["values"], held["indices"] = numbers.compress(rounded.elements)
    packed = {}
    for each in (each for each in record.packed if each.side == side):
        if each.holds not in held:
            raise GemmsmithError(f"kernel.json is damaged: {name} has no {each.holds}.")
        codes, (_, rows, stored_depth) = numbers.codes_of(held[each.holds]), held["values"].shape
        if side == "b" and group_sizes is not None:
            codes = packing.pad_groups(codes, group_sizes, each.chunk[0])
            rows = codes.shape[1]
        packed[each.argument] = packing.pack(each, codes, rows, stored_depth)
    beside = _in_bytes(held["indices"]) if operand.indices_in_rows else rounded.scales
    return Prepared(rounded.exact, held["values"], beside, packed)


def _in_bytes(indices: Array) -> Array:
    fours = indices.astype(np.uint8).reshape(*indices.shape[:2], indices.shape[2] // 4, 4)
    joined: Array = (fours << np.arange(0, 8, 2, dtype=np.uint8)).sum(3, dtype=np.uint8)
    return joined


def prepare_weights(record: KernelRecord, weights: QuantisedMatrix) -> Prepared:
    stack = weights if weights.codes.ndim > 2 else weights[None]
    packed = repack(stack, find_target(record.arch), record.problem.a)
    require_range(stack, record.problem.b.format)
    return Prepared(stack.as_stored(), stack.codes, None, {"a": packed})
