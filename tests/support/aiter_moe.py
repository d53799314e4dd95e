"""AITER's MoE kernels: choosing experts, a layer's first product, and a whole layer.

Each function takes a code object's path under `hsa`, and gives its `Case`.
"""

import re
from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.support import reference
from tests.support.aiter_cases import factors, gfx950_scales, in_tiles
from tests.support.aiter_launch import fp8_of, launched
from tests.support.case import Output
from tests.support.reference import TYPES, generator, random, wide

TOKENS, EXPERTS, CHOICES, HIDDEN = 37, 3, 2, 1024


class Routing(NamedTuple):
    experts: np.ndarray  # [token, choice]
    weights: np.ndarray
    slots: np.ndarray  # sorted by expert and padded to blocks: choice << 24 | token
    slot_weights: np.ndarray
    block_experts: np.ndarray
    counts: np.ndarray  # of slots and of tokens


def _routing(rng, block):
    experts = np.argsort(rng.random((TOKENS, EXPERTS)) * [0.2, 1, 1], axis=1)[:, :CHOICES]
    weights = factors(rng, TOKENS, CHOICES) / 2
    slots, slot_weights, block_experts = [], [], []
    for expert in range(EXPERTS):
        tokens, choices = np.nonzero(experts == expert)
        padding = -len(tokens) % block
        slots += [*(choices << 24 | tokens), *[CHOICES << 24 | TOKENS] * padding]
        slot_weights += [*weights[tokens, choices], *[0] * padding]
        block_experts += [expert] * ((len(tokens) + padding) // block)
    sorted_ = np.int32(slots), np.float32(slot_weights), np.int32(block_experts)
    return Routing(experts, weights, *sorted_, np.int32([len(slots), TOKENS]))


def _kind(name):
    if "MXfp4" in name:
        return "fp4"
    return "i8" if "Int8" in name else fp8_of(name) if "Fp8" in name else "bf16"


def _operand(rng, name, shape, size):
    """Elements, their scales, and values of about `size`. Blocks are 1 or 128 by 128."""
    kind = _kind(name)
    if kind == "fp4":
        elements, scales, values = reference.mx_operand(rng, prod(shape[:-1]), shape[-1], kind)
        shift = round(np.log2(4 / size))
        parts = elements, scales - np.uint8(shift), values / 2**shift
        return [each.reshape(*shape[:-1], -1) for each in parts]
    elements = random(rng, shape, kind)
    if kind == "bf16":
        elements = (wide(elements) * size).astype(elements.dtype)
        return elements, None, wide(elements)
    rows, columns = (128 if len(shape) > 2 else 1, 128) if "blockscale" in name else (1, shape[-1])
    scales = factors(rng, *shape[:-2], shape[-2] // rows, shape[-1] // columns)
    scales *= size / (74 if kind == "i8" else 1)
    return elements, scales, wide(elements) * scales.repeat(rows, -2).repeat(columns, -1)


def _shuffled(weights):
    return in_tiles(weights.reshape(-1, weights.shape[-1]), 16, 16)


def _weighs_first(name):
    return "tkw1" in name or "doweight" in name


def _activated(name, x, gate_up, routing):
    """[token, choice, intermediate]"""
    sums = np.stack([x @ each.T for each in gate_up], 1)[
        np.arange(TOKENS)[:, None], routing.experts
    ]
    if _weighs_first(name):
        sums = sums * routing.weights[..., None]
    gate, up = np.split(sums, 2, axis=-1) if "g1u1" in name else (sums, 1)
    return gate / (1 + np.exp(-gate)) * up


def _requantised(values, kind, group):
    if kind == "bf16":
        return wide(values.astype(TYPES[kind]))
    groups = values.reshape(-1, group)
    largest = 127 if kind == "i8" else float(ml_dtypes.finfo(TYPES[kind]).max)
    scales = np.abs(groups).max(axis=1, keepdims=True) / largest
    if kind == "fp4":
        scales = 2 ** np.ceil(np.log2(scales))
    elements = np.trunc(groups / scales) if kind == "i8" else (groups / scales).astype(TYPES[kind])
    return (wide(elements) * scales).reshape(values.shape)


def _tile(name):
    return map(int, re.search(r"_(\d+)x(\d+)", name).groups())


def _expert_stride(scales):
    return 0 if scales is None else scales[0].nbytes


def layer(name):
    """Each workgroup quantises its part of the intermediate again, and adds to the result."""
    rng, (block, width), is_gated = generator(), _tile(name), "g1u1" in name
    routing, inner = _routing(rng, block), 2 * width
    x, x_scales, x_values = _operand(rng, name, (TOKENS, HIDDEN), 1)
    shape = EXPERTS, inner * (1 + is_gated), HIDDEN
    gate_up, gate_up_scales, gate_up_values = _operand(rng, name, shape, HIDDEN**-0.5)
    down, down_scales, down_values = _operand(rng, name, (EXPERTS, HIDDEN, inner), inner**-0.5)
    middle = _activated(name, x_values, gate_up_values, routing)
    middle = _requantised(
        middle, _kind(name), 32 if "MX" in name else 128 if "blockscale" in name else width
    )
    middle = middle if _weighs_first(name) else middle * routing.weights[..., None]
    shares = np.zeros((TOKENS, EXPERTS, inner))
    shares[np.arange(TOKENS)[:, None], routing.experts] = middle
    expected = shares.reshape(TOKENS, -1) @ down_values.swapaxes(1, 2).reshape(-1, HIDDEN)
    # Four parts are cut to bf16 and added in it, and an element of the middle may round otherwise.
    typical = np.sqrt((expected**2).mean(axis=1, keepdims=True))
    tolerance = (np.abs(expected) + 3 * typical) / 64
    out = Output(expected, TYPES["bf16"], tolerance, np.zeros(expected.shape, TYPES["bf16"]))
    strides = _expert_stride(gate_up_scales), _expert_stride(down_scales)
    scales = x_scales if x_scales is None else x_scales.T, gate_up_scales, down_scales
    if "Int8_g1u0" in name:  # It takes a copy of each token for each choice.
        x, scales = np.tile(x, (CHOICES, 1)), (np.tile(scales[0], CHOICES), *scales[1:])
    if "MX" in name:  # The tokens' scales are sorted as the slots are.
        scales = x_scales[np.minimum(routing.slots & 0xFFFFFF, TOKENS - 1)], *scales[1:]
        scales = [gfx950_scales(each.reshape(-1, each.shape[-1])) for each in scales]
    groups = 4 if "_ps_" in name else 0  # persistent ones
    return launched(
        name,
        (groups,) if groups else (2, len(routing.block_experts)),
        256,
        [
            *(out, x, _shuffled(gate_up), routing.counts, _shuffled(down)),
            *(*scales, np.ones((EXPERTS, inner), np.float32)),
            *(routing.slots, routing.slot_weights, routing.block_experts),
            *(HIDDEN, inner, TOKENS, EXPERTS, x[0].nbytes, x[0].nbytes, down[0, 0].nbytes),
            *(2 * HIDDEN, gate_up[0].nbytes, down[0].nbytes),
            *(*strides, 4 * inner),
            *(CHOICES, groups, 2),
        ],
    )


def first_stage(name):
    rng, (block, width) = generator(), _tile(name)
    routing, inner = _routing(rng, block), 2 * width
    x, x_scales, x_values = _operand(rng, name, (TOKENS, HIDDEN), 1)
    gate_up, scales, values = _operand(rng, name, (EXPERTS, 2 * inner, HIDDEN), HIDDEN**-0.5)
    out = reference.near(_activated(name, x_values, values, routing), TYPES["bf16"], 2**-7, 2**-12)
    return launched(
        name,
        (2, len(routing.block_experts)),
        256,
        [
            *(out, x, _shuffled(gate_up), routing.counts, x_scales, scales, None),
            *(routing.slots, routing.block_experts, HIDDEN, inner, TOKENS, EXPERTS),
            *(HIDDEN, HIDDEN, CHOICES * inner * 2, gate_up[0].nbytes, scales[0].nbytes, 4 * inner),
            *(CHOICES, 0, 0, routing.slot_weights),  # K is not split, and the activation is SiLU
        ],
    )


def top_k_softmax(name):
    rows, experts, choices = map(int, re.search(r"(\d+)x(\d+)x(\d+)", name).groups())
    logits = random(generator(), (TOKENS, experts), "f32")
    chosen = np.argsort(-logits, axis=1)[:, :choices]
    weights = reference.softmax(np.take_along_axis(logits, chosen, axis=1))
    outputs = Output(chosen, np.int32), reference.near(weights, np.float32, 2**-18)
    values = [*outputs, logits, TOKENS, experts, choices, 1, 4 * choices]
    return launched(name, (reference.tiles(TOKENS, rows),), 256, values)


CASES = {
    "gfx942/fmoe/silu/fmoe_bf16_blockscaleFp8_g1u1_vs_silu_1tg_32x256": layer,
    "gfx942/fmoe/silu/fmoe_bf16_pertokenFp8_g1u1_vs_silu_1tg_ps_32x128": layer,
    "gfx942/fmoe/silu/fmoe_bf16_pertokenInt8_g1u1_vs_silu_1tg_32x128": layer,
    "gfx942/fmoe/silu/fmoe_bf16_noquantBf16_g1u0_vs_atm_inlv_silu_1tg_32x512": layer,
    "gfx950/fmoe/silu/fmoe_bf16_blockscaleFp8_g1u1_vs_silu_1tg_32x256": layer,
    "gfx950/fmoe/silu/fmoe_bf16_pertokenMXfp4_g1u1_vs_silu_2tg_32x256": layer,
    "gfx942/fmoe/silu/fmoe_bf16_pertokenFp8_g1u1_vs_tkw1_silu_1tg_32x128": layer,
    "gfx942/fmoe/silu/fmoe_bf16_pertokenInt8_g1u0_vs_silu_1tg_32x128": layer,
    "gfx942/fmoe_2stages/fmoe_stage1_bf16_pertokenInt8_g1u1_16x128_4tg_pf2": first_stage,
    "gfx942/fmoe_2stages/fmoe_stage1_bf16_pertokenFp8_doweight_g1u1_16x128_4tg_pf2": first_stage,
    "gfx942/fmoe_2stages/fmoe_stage1_bf16_pertokenFp8_g1u1_16x128_4tg_pf2": first_stage,
    "gfx950/fmoe_2stages/fmoe_stage1_bf16_pertokenFp8_g1u1_16x128_4tg_pf2": first_stage,
    "gfx942/topksoftmax/topksoftmax_4x128x6": top_k_softmax,
    "gfx950/topksoftmax/topksoftmax_4x256x8": top_k_softmax,
}
