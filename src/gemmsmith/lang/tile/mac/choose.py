"""The instructions that a target has for given inputs, best first."""

from collections.abc import Callable
from dataclasses import replace

from gemmsmith.isa.matrix import MatrixOp, matrix_ops
from gemmsmith.isa.targets import Target
from gemmsmith.lang.tile.mac.matrix import MatrixMac
from gemmsmith.spec.formats import F32, F64, I32, Format

Inputs = tuple[Format, Format]


def accumulator_format(inputs: Inputs) -> Format:
    if all(each.is_integer for each in inputs):
        return I32
    return F64 if F64 in inputs else F32


def can_multiply(taken: Inputs, inputs: Inputs) -> bool:
    """Whether an instruction that takes those formats gives the product of these."""
    alike = accumulator_format(taken) == accumulator_format(inputs)
    return alike and all(map(Format.holds, taken, inputs))


def matrix_ops_for(
    target: Target, inputs: Inputs, suits: Callable[[MatrixOp], bool]
) -> list[MatrixOp]:
    """Sparse, with no conversion, fastest, and then 16x16, which draws less power."""
    return sorted(
        (op for op in matrix_ops(target) if can_multiply(op.inputs, inputs) and suits(op)),
        key=lambda op: (
            not op.index_selector,
            op.inputs != inputs,
            op.cycles / (op.rows**2 * op.k),
            op.rows,
        ),
    )


def orientations(mac: MatrixMac, target: Target) -> list[MatrixMac]:
    """With B as the instruction's first input, where the target has that, and then as it is."""
    if mac.op.index_selector:
        return [mac]
    wanted = mac.op.inputs, mac.op.rows, mac.op.unit_scales, None
    mirrors = [
        replace(mac, op=op, exchanged=True)
        for op in matrix_ops(target)
        if (op.inputs[::-1], op.rows, op.unit_scales, op.index_selector) == wanted
    ]
    return [*reversed(mirrors), mac]
