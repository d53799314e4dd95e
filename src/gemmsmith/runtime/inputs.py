"""A logical input matrix, made into what a kernel reads."""

from typing import NamedTuple

import numpy as np

from gemmsmith.errors import GemmsmithError
from gemmsmith.runtime import numbers, storage
from gemmsmith.runtime.numbers import Array
from gemmsmith.runtime.record import KernelRecord


class Prepared(NamedTuple):
    exact: Array
    """The values after rounding, as [batch, row, K] of float64."""
    stored: Array
    """The elements that are kept in memory, in the same order."""
    packed: dict[str, Array]
    """[batch, byte] of each argument that the kernel takes in its own order."""


def require_matrix(name: str, array: Array) -> None:
    if array.ndim not in (2, 3) or array.dtype.kind in "cSUOMm" or array.dtype.type is np.void:
        raise GemmsmithError(
            f"{name} is a {array.dtype} array of shape {array.shape}. "
            "Give a matrix of real numbers, or a batch of them along a leading axis."
        )


def by_rows(side: str, matrix: Array) -> Array:
    """[batch, row, K], where the rows of B are its logical columns."""
    batched = matrix if matrix.ndim == 3 else matrix[None]
    return batched if side == "a" else batched.swapaxes(1, 2)


def prepare(record: KernelRecord, side: str, matrix: Array, scales: Array | None) -> Prepared:
    problem, name = record.problem, side.upper()
    require_matrix(name, matrix)
    if scales is not None:
        require_matrix(f"the scales of {name}", scales)
        scales = by_rows(side, scales)
    values = by_rows(side, matrix)
    depth, unit = values.shape[2], record.multiples.k
    if depth % unit:
        raise GemmsmithError(
            f"K is {depth}, and this kernel's format comes in blocks of {unit}. "
            f"Pad A and B with zeros to K = {depth + -depth % unit}."
        )
    form = problem.input(side)
    rounded = numbers.round_input(values, form, problem.scale_block(side), scales, name)
    held = {"values": rounded.elements}
    if rounded.scales is not None:
        held["scales"] = rounded.scales
    if problem.k_per_element(side) > 1:
        held["values"], held["indices"] = numbers.compress(rounded.elements)
    packed = {}
    for each in record.packed:
        if each.side == side:
            if each.holds not in held:
                raise GemmsmithError(f"kernel.json is damaged: {name} has no {each.holds}.")
            codes = numbers.codes_of(held[each.holds])
            packed[each.argument] = storage.pack(each, codes, *held["values"].shape[1:])
    return Prepared(rounded.exact, held["values"], packed)
