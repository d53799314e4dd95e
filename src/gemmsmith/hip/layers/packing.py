"""Loaded weights as bytes that all of a target's kernels read, and a spec that says what they are.

A spec is text, so that it can be an argument of a PyTorch operator.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from gemmsmith import experts
from gemmsmith.artifacts.moe.record import OperandRecord, ProblemRecord
from gemmsmith.devices import Device
from gemmsmith.errors import GemmsmithError
from gemmsmith.experts.operands import MATRICES
from gemmsmith.gemm.activations import Quantising, if_worthwhile, is_by_row, operands_for
from gemmsmith.hip.views import ArrayShape, View
from gemmsmith.isa.targets import Target
from gemmsmith.launch.experts import weight_buffers, weight_bytes
from gemmsmith.launch.linear import Linear, linear_buffers
from gemmsmith.launch.moe.problem import common_operand, moe_for
from gemmsmith.launch.numbers import Array, codes_of, round_to
from gemmsmith.launch.quantised.matrix import QuantisedMatrix
from gemmsmith.launch.quantised.plain import plain_scales
from gemmsmith.spec.formats import U8, Format
from gemmsmith.spec.schemes import ACTIVATIONS
from gemmsmith.weights.value import Weights


class Packed(NamedTuple):
    spec: str
    arrays: list[Array]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    arch: str
    layer: Linear | ProblemRecord
    """An MoE layer's top_k and activation are a call's to give."""


def pack_linear(weights: Weights, out: Format, device: Device) -> Packed:
    """For inputs in `out`."""
    if len(weights.shape) != 2:
        raise GemmsmithError(f"{weights} are a stack. Give one of them, or use gemmsmith.moe.")
    target, matrix, asked = device.target, _matrix(weights, out), weights.activations
    is_in_order = matrix.k_order is None
    quantising = _quantising([(weights, 1)], out, target) if is_in_order else None
    a, b = operands_for(matrix.operand, quantising, out, target)
    scale = asked.scale if asked and is_by_row(b) else None
    layer = Linear(
        weights=OperandRecord.of(a),
        activations=OperandRecord.of(b),
        out_type=out.name,
        outputs=matrix.shape[0],
        inputs=matrix.shape[1],
        reordered=None if is_in_order else matrix.codes.shape[1],
        has_bias=weights.bias is not None,
        is_static=scale is not None,
        powers_of_two=bool(asked and asked.powers_of_two),
    )
    buffers = linear_buffers(layer, target, matrix, weights.bias, scale)
    return Packed(Spec(arch=target.name, layer=layer).model_dump_json(), list(buffers.values()))


def pack_experts(gate_up: Weights, down: Weights, out: Format, device: Device) -> Packed:
    """For tokens in `out`."""
    target, sizes = device.target, sizes_of(gate_up.shape, down.shape)
    first, second = (_matrix(each, out) for each in (gate_up, down))
    biases = gate_up.bias is not None or down.bias is not None
    operand = common_operand(first.operand, second.operand)
    quantising = _quantising(
        list(zip((gate_up, down), MATRICES.values(), strict=True)), out, target
    )
    rounded = bool(quantising and gate_up.activations and gate_up.activations.powers_of_two)
    rest = {"top_k": 1, "biases": biases, "powers_of_two": rounded}
    layer = moe_for(operand, quantising, out, target, **sizes, **rest)
    plan = experts.plan(layer, device, 1)
    buffers = weight_buffers(plan, first, second, gate_up.bias, down.bias)
    spec = Spec(arch=target.name, layer=ProblemRecord.of(layer))
    return Packed(spec.model_dump_json(), [buffers[name].ravel() for name in weight_bytes(plan)])


def _matrix(weights: Weights, out: Format) -> QuantisedMatrix:
    """Weights that are not quantised get the input's type, as when a model is loaded in it."""
    if out not in ACTIVATIONS:
        raise GemmsmithError(f"x is {out.dtype}. Convert it, or the model, to bfloat16 or float16.")
    if weights.is_quantised or weights.matrix.format == out:
        return weights.matrix
    return QuantisedMatrix(out, codes_of(round_to(weights.dequantise(), out)))


def _quantising(
    stacks: Sequence[tuple[Weights, int]], out: Format, target: Target
) -> Quantising | None:
    """What all of them ask for and can have. Each comes with its count of parts."""
    asked = {own and replace(own, scale=None) for own in (x.activations for x, _ in stacks)}
    operands = {weights.matrix.operand for weights, _ in stacks}
    if len(asked) > 1 or not (own := asked.pop()):
        return None
    operand, depths = common_operand(*operands), [weights.shape[-1] for weights, _ in stacks]
    if quantising := if_worthwhile(operand, (own.format, own.per), out, target, *depths):
        plain, _ = operands_for(operand, quantising, out, target)
        for weights, parts in stacks:
            stack = weights.matrix if len(weights.shape) > 2 else weights.matrix[None]
            if plain_scales(stack, plain, parts) is None:
                return None
    return quantising


def sizes_of(gate_up: ArrayShape, down: ArrayShape) -> dict[str, int]:
    if len(down) != 3 or gate_up != (down[0], 2 * down[2], down[1]):
        raise GemmsmithError(
            f"gate_up has shape {gate_up} and down {down}. Give them (experts, 2 * intermediate, "
            "hidden) and (experts, hidden, intermediate)."
        )
    return dict(zip(("experts", "hidden", "intermediate"), down, strict=True))


@lru_cache(maxsize=1024)
def read_spec(spec: str) -> Spec:
    try:
        return Spec.model_validate_json(spec)
    except ValidationError:
        raise GemmsmithError(f"spec is {spec!r:.40}. Give that of a packed layer.") from None


def layer_in(spec: str, kind: type, device: Device) -> Any:
    read = read_spec(spec)
    if not isinstance(read.layer, kind):
        raise GemmsmithError("spec is of another kind of layer. Give that of these weights.")
    if read.arch != device.target.name:
        raise GemmsmithError(
            f"these weights were packed for {read.arch}, and the call is for "
            f"{device.target.name}. Load them again for that."
        )
    return read.layer


def packed_arguments(views: Mapping[str, View], sizes: Mapping[str, int]) -> dict[str, str]:
    """The kernels' name for each of the arrays, which must have those sizes."""
    given = [(view.shape, view.format) for view in views.values()]
    if given != [((size,), U8) for size in sizes.values()]:
        raise GemmsmithError(
            f"the spec is of arrays of {', '.join(map(str, sizes.values()))} bytes, and these are "
            "not. Give those that were packed with it."
        )
    return dict(zip(views, sizes, strict=True))
