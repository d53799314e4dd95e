"""The expert kernels' weights as buffers, and what the timing model should know of a launch."""

from collections.abc import Mapping
from math import prod

import numpy as np

from gemmsmith.emu import Buffer
from gemmsmith.errors import GemmsmithError
from gemmsmith.experts import Plan
from gemmsmith.experts.operands import (
    MATRICES,
    scale_bytes,
    scale_offset,
    shape_of,
    weight_arguments,
)
from gemmsmith.lang.tile.feed.weights.layout import layout_of
from gemmsmith.launch.numbers import Array, round_to
from gemmsmith.launch.quantised.matrix import QuantisedMatrix
from gemmsmith.launch.quantised.plain import plain_codes, plain_scales
from gemmsmith.launch.quantised.repacking import repack, require_range
from gemmsmith.spec.operand import Operand
from gemmsmith.timing.workload import Known


def weight_bytes(plan: Plan) -> dict[str, int]:
    """Of one expert, by argument."""
    moe, operand = plan.moe, plan.weights
    sizes: dict[str, int] = {}
    for name, count in MATRICES.items():
        rows, k = shape_of(moe, name)
        own = {name: count * rows * k * operand.format.bits // 8}
        if operand.repacked:
            own = {name: layout_of(operand, plan.device.target).size(count * rows, k)}
        elif operand.scales:
            own[f"{name}_scales"] = count * scale_bytes(operand, rows, k)
        own[f"{name}_bias"] = count * rows * moe.out.bits // 8
        sizes |= {argument: own[argument] for argument in weight_arguments(moe, name)}
    return sizes


def weight_buffers(
    plan: Plan,
    gate_up: QuantisedMatrix,
    down: QuantisedMatrix,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
) -> dict[str, Array]:
    """[expert, byte] by argument, from stacks of any count. They serve all of a target's plans."""
    moe, buffers = plan.moe, {}
    for name, stack, bias in (("gate_up", gate_up, gate_up_bias), ("down", down, down_bias)):
        rows, k = shape_of(moe, name)
        shape = len(stack.codes), MATRICES[name] * rows, k
        if stack.k_order is not None:
            raise GemmsmithError(
                f"{name} has GPTQ's activation order, which no MoE kernel follows. Use a "
                "checkpoint that was quantised without desc_act."
            )
        if stack.shape != shape:
            raise GemmsmithError(f"{name} has shape {stack.shape}, and the layer needs {shape}.")
        if plan.weights.repacked:
            require_range(stack, moe.out)
            buffers[name] = repack(stack, plan.device.target, plan.weights)
        else:
            buffers[name] = plain_codes(name, stack, plan.weights)
            if plan.weights.scales:
                buffers[f"{name}_scales"] = _scales(name, stack, plan.weights)
        if moe.biases:
            given = np.zeros(shape[:2]) if bias is None else bias
            buffers[f"{name}_bias"] = round_to(given, moe.out)
    return {
        name: np.ascontiguousarray(array).reshape(len(array), prod(array.shape[1:])).view(np.uint8)
        for name, array in buffers.items()
    }


def _scales(name: str, stack: QuantisedMatrix, operand: Operand) -> Array:
    if (stored := plain_scales(stack, operand, MATRICES[name])) is None:
        raise GemmsmithError(
            f"the scales of {name} are not one {operand.scales}, which quantised activations "
            "need. Leave the activations in 16 bits."
        )
    k = stack.shape[-1]
    if not operand.scales_in_panels:
        return stored
    panels = np.zeros((*stored.shape[:2], scale_bytes(operand, stored.shape[2], k)), np.uint8)
    panels[:, :, scale_offset(operand, k, *np.indices(stored.shape[2:]))] = stored.view(np.uint8)
    return panels


def known(plan: Plan, ids: Array, buffers: Mapping[str, Buffer]) -> list[Known]:
    """For each kernel. `ids` are each token's local experts, and `buffers` go by argument."""
    moe, tokens = plan.moe, len(ids)
    counts = np.bincount(ids[(ids >= 0) & (ids < moe.experts)], minlength=moe.experts)
    slots, chosen = int(counts.sum()), np.count_nonzero(counts) / moe.experts
    blocks = int((-(-counts // plan.block)).sum()) if plan.sorts else slots
    shares = dict.fromkeys(weight_bytes(plan), chosen) | {"results": slots / ids.size}
    shares |= dict.fromkeys(plan.block_bytes, slots / (plan.blocks(tokens) * plan.block))
    reached = {buffers[name]: share for name, share in shares.items() if name in buffers}
    return [
        Known(blocks / plan.blocks(tokens), frozenset({buffers[name]}), reached)
        if name in MATRICES
        else Known(None, frozenset(), reached)
        for name in plan.across
    ]
