"""AITER's attention over whole sequences, forward and backward.

Each function takes a code object's path under `hsa`, and gives its `Case`. Tensors are
[batch, head, position, channel].
"""

from dataclasses import replace

import numpy as np

from tests.support import reference
from tests.support.aiter_launch import fp8_of, launched
from tests.support.case import Output
from tests.support.reference import TYPES, generator, random, tiles, wide

BF16 = TYPES["bf16"]
WIDTH = 128
SCALE = 2 / WIDTH**0.5  # twice the usual, so that a few keys decide each result


def probabilities(q, k, scale, *, causal=False, sinks=None):
    """With the logarithm of each row's sum. `sinks` are further scores, of keys with no value."""
    scores = wide(q) @ wide(k).swapaxes(-1, -2) * scale
    if causal:
        rows, columns = scores.shape[-2:]
        scores = np.where(np.tri(rows, columns, columns - rows, dtype=bool), scores, -np.inf)
    totals = np.logaddexp.reduce(scores, axis=-1)
    totals = totals if sinks is None else np.logaddexp(totals, sinks)
    return np.exp(scores - totals[..., None]), totals


def weighted(p, v, kind="bf16", dtype=BF16):
    """p @ v, where each of p is first cut to bf16, or rounded to 8 bits."""
    error = 2**-7 if kind == "bf16" else 2**-4
    expected = p @ wide(v)
    tolerance = error * np.abs(p) @ np.abs(wide(v)) + 2**-7 * np.abs(expected)
    if kind != "bf16":  # The many that fp8 holds only as subnormals, with errors of either sign.
        tolerance += 2**-10 * p.max(axis=-1, keepdims=True) * np.sqrt((p > 0) @ wide(v) ** 2)
    return Output(expected, dtype, tolerance)


def _strides(tensor):
    """In bytes: of a position, a head and a batch."""
    return tensor.strides[2::-1]


def _inputs(kinds, length, keys, heads=2, key_heads=1):
    rng = generator()
    shapes = [(1, heads, length, WIDTH), *[(1, key_heads, keys, WIDTH)] * 2]
    return [random(rng, shape, kind) for shape, kind in zip(shapes, kinds, strict=True)]


def _log_sums(totals):
    return reference.near(totals, np.float32, 0, 2**-7)


def _forward_arguments(q, k, v, out, sums, tuning):
    (_, heads, length, _), (_, key_heads, keys, _) = q.shape, k.shape
    return [
        *(out, q, k, v, sums, SCALE, length, q.strides[2], 256 * q.strides[2], *_strides(q)[1:]),
        *(heads // key_heads, *_strides(k), tuning, int(sums is not None), keys, WIDTH, WIDTH),
        *(heads, *_strides(v), *_strides(np.empty(q.shape, BF16))),
        *(None, None, 4 * length, None, None),
    ]


def forward(name):
    causal = "causal" in name
    q, k, v = _inputs(["bf16"] * 3, 300, 300)
    p, totals = probabilities(q, k, SCALE, causal=causal)
    values = _forward_arguments(q, k, v, weighted(p, v), _log_sums(totals), 3 if causal else 5)
    return launched(name, (1 if causal else 2, 2), 512, values)


def forward_8_bit(name):
    kinds = ["i8" if "i8" in name else fp8_of(name)] * 2 + [fp8_of(name)]
    q, k, v = _inputs(kinds, 256, 384, key_heads=2)
    size = 1 / 74 if "i8" in name else 1
    scales = [np.float32([each]) for each in (0.8 * size, 1.25 * size, 0.5)]
    p, _ = probabilities(q, k, SCALE * size**2)
    values = _forward_arguments(q, k, v, weighted(p, wide(v) / 2, "fp8"), None, 5)
    return launched(name, (1, 2), 512, [*values, *scales, *[0] * 6])


def gfx1250_forward(name):
    q, k, v = _inputs(["bf16"] * 3, 256, 512)
    p, totals = probabilities(q, k, SCALE, causal="mask" in name)
    values = [
        *(weighted(p, v), q, k, v, _log_sums(totals), SCALE, 256),
        *(q.strides[2], 128 * q.strides[2], *_strides(q)[1:], 2, *_strides(k), 7, 1, 512, 2),
        *(*_strides(v), *_strides(q), 4 * 256, None),
    ]
    return launched(name, (2,), 128, values, packed=True)


def gfx1250_ragged_forward(name):
    """Two sequences, in tensors of [position, head, channel]."""
    ends = np.int32([0, 150, 220])
    q, k, v = (each[0] for each in _inputs(["bf16"] * 3, 220, 220))
    p, totals = np.zeros((2, 220, 220)), np.zeros((2, 220))
    for own in map(slice, ends, ends[1:]):
        found = probabilities(q[:, own], k[:, own], SCALE, causal="mask" in name)
        p[:, own, own], totals[:, own] = found
    out = weighted(p.swapaxes(0, 1), v[0])
    values = [out, q.swapaxes(0, 1), k, v, _log_sums(totals.T), ends, ends]
    values += [SCALE, 2, 2, 7, 1, 150, None]
    return launched(name, (2, 1, 2), 128, values, packed=True)


def gfx1250_mx_forward(name):
    """32 channels of Q and K share a scale, and 32 positions of V."""
    rng = generator()
    q, k, v = _inputs(["fp8"] * 3, 256, 384)
    shapes = (1, 2, 256, 4), (1, 1, 384, 4), (1, 1, 12, WIDTH)
    q_scales, k_scales, v_scales = (rng.integers(126, 128, each, np.uint8) for each in shapes)

    def values_of(elements, scales, axis):
        return wide(elements) * (2.0 ** (wide(scales) - 127)).repeat(32, axis)

    def interleaved(scales):
        return scales.reshape(-1, 2, 16, 4).swapaxes(1, 2).ravel()

    p, totals = probabilities(values_of(q, q_scales, 3), values_of(k, k_scales, 3), 2 * SCALE)
    values = [
        *(weighted(p, values_of(v, v_scales, 2), "fp8"), q, k, v, _log_sums(totals), 2 * SCALE),
        *(256, *_strides(q), 2, *_strides(k), 384, 2, *_strides(v), interleaved(q_scales)),
        np.pad(interleaved(k_scales), (0, 1024), constant_values=127),  # It reads two tiles ahead.
        v_scales.reshape(-1, 4, 2, 64).swapaxes(1, 2),
        *(256 * WIDTH, 0, 1, *_strides(np.empty(q.shape, BF16)), 4 * 256),
    ]
    return launched(name, (1, 2), 128, values, packed=True)


def _untangled(sums):
    """gfx1250 swaps two blocks of 8 x 16 in each 16 x 32, and the next kernel swaps them back."""
    return sums.reshape(-1, 2, 8, WIDTH // 32, 2, 16).swapaxes(1, 4).ravel()


def backward(name):
    """Workgroups share out the keys, and add to the gradient of Q in f32."""
    tile = {"gfx942": 192, "gfx950": 256, "gfx1250": 128}[name.partition("/")[0]]
    is_gfx1250 = "gfx1250" in name  # which takes only equal lengths, in whole tiles
    length, keys = (2 * tile, 2 * tile) if is_gfx1250 else (96, tile + 64)
    q, k, v = _inputs(["bf16"] * 3, length, keys, key_heads=2)
    d_out = random(np.random.default_rng(1), q.shape, "bf16")
    p, totals = probabilities(q, k, SCALE)
    d_p = wide(d_out) @ wide(v).swapaxes(2, 3)
    dots = (p * d_p).sum(axis=-1)
    d_scores = p * (d_p - dots[..., None]) * SCALE
    d_q = weighted(d_scores, k, dtype=np.float32)
    d_q = replace(d_q, initial=np.zeros(q.shape, "f4"), decode=_untangled if is_gfx1250 else None)
    d_k, d_v = weighted(d_scores.swapaxes(2, 3), q), weighted(p.swapaxes(2, 3), d_out)
    row, of_q, of_k = 2 * WIDTH, q.strides[1::-1], k.strides[1::-1]  # a head's and a batch's
    values = [
        *(d_q, d_k, d_v, q, k, v, d_out, np.float32(totals), np.float32(dots)),
        *(SCALE, float(np.log2(np.e)), length, tile * row, *of_q, row, 1, *of_k, row, row),
        *(keys, WIDTH, WIDTH, 2, *of_k, row, *of_q, row, *of_k, *of_k, row, 4 * length),
        *(None, None, None, None, length, 0, 0),
    ]
    return launched(name, (tiles(keys, tile), 2), 128 if is_gfx1250 else 256, values)


CASES = {
    "gfx942/fmha_v3_fwd/MI300/fwd_hd128_bf16_causal_rtna": forward,
    "gfx950/fmha_v3_fwd/fwd_hd128_bf16": forward,
    "gfx942/fmha_v4_fwd/MI300/fwd_hd128_i8fp8": forward_8_bit,
    "gfx950/fmha_v4_fwd/fwd_hd128_fp8": forward_8_bit,
    "gfx1250/fmha_fwd_bf16/fmha_bf16_pertokenBf16_hd128_128x256_mask": gfx1250_forward,
    "gfx1250/fmha_fwd_bf16_varlen/fmha_bf16_pertokenBf16_hd128_128x256_mask_varlen": (
        gfx1250_ragged_forward
    ),
    "gfx1250/fmha_fwd_mxfp8/fmha_fwd_mxfp8_d128": gfx1250_mx_forward,
    "gfx942/fmha_v3_bwd/bwd_hd128_bf16_a32_rtna_psskddv": backward,
    "gfx950/fmha_v3_bwd/bwd_hd128_bf16_a32_psskddv": backward,
    "gfx1250/fmha_v3_bwd/bwd_hd128_bf16_a32_pssk": backward,
}
