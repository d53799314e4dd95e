"""A or B, made into what a kernel reads."""

from typing import Any, NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.runtime.calls import numbers, packing
from gemmsmith.runtime.calls.numbers import Array
from gemmsmith.runtime.calls.operands import by_rows
from gemmsmith.runtime.record import KernelRecord


class Prepared(NamedTuple):
    exact: Array
    """The values after rounding, as [batch, row, K] of float64."""
    stored: Array
    """The elements that are kept in memory, in the same order."""
    packed: dict[str, Array]
    """[batch, byte] of each argument that the kernel takes in its own order."""


def prepare(
    record: KernelRecord, side: str, values: Array, scales: Any, group_sizes: Array | None = None
) -> Prepared:
    """`values` is [batch, row, K]. `scales`, if given, is shaped as the logical matrix."""
    problem, name = record.problem, side.upper()
    if scales is not None:
        scales = by_rows(side, scales, f"the scales of {name}")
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
    for each in (each for each in record.packed if each.side == side):
        if each.holds not in held:
            raise GemmsmithError(f"kernel.json is damaged: {name} has no {each.holds}.")
        codes, (_, rows, stored_depth) = numbers.codes_of(held[each.holds]), held["values"].shape
        if side == "b" and group_sizes is not None:
            codes = packing.pad_groups(codes, group_sizes, each.chunk[0])
            rows = codes.shape[1]
        packed[each.argument] = packing.pack(each, codes, rows, stored_depth)
    return Prepared(rounded.exact, held["values"], packed)
