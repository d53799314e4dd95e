"""Operands for AITER's GEMMs, shuffled as each kernel wants them, and NumPy's answers."""

from dataclasses import replace

import numpy as np

from tests.support import reference
from tests.support.aiter_launch import Problem, pack, padded
from tests.support.case import Output
from tests.support.reference import TYPES, generator, mx_operand, random, wide


def problems(kernel):
    """Small sizes that the kernel accepts: several tiles, ragged where it may be, K split."""
    tile_m, tile_n = kernel.tile
    if kernel.arch == "gfx1250":
        across, down, _ = kernel.cluster
        return [Problem(tile_m * down, tile_n * across, 768)]
    m, n = tile_m + 19, 2 * tile_n
    if kernel.family == "f4gemm" and not kernel.shuffles_b:  # it stores whole tiles, unmasked
        m = 2 * tile_m
    if kernel.family == "bf16gemm":
        if kernel.row["bias"] == "0":
            return [Problem(m, n, 448)]
        split = 3 if kernel.splits_k else 1
        return [Problem(m, n, 448 * split, split, bias=True), Problem(m, n, 128 * split, split, 4)]
    k = 1280 if kernel.family == "f4gemm" else 640
    return [Problem(m, n, k), *([Problem(m, n, 2 * k, 2)] if kernel.splits_k else [])]


def case(kernel, problem):
    return pack(kernel, problem, _FAMILIES[kernel.family](kernel, problem, generator()))


def in_tiles(matrix, rows, columns):
    """Tiles of `rows` by `columns` bytes, one after another along each band of rows."""
    data = np.ascontiguousarray(matrix).view(np.uint8)
    return data.reshape(len(data) // rows, rows, -1, columns).swapaxes(1, 2)


def _b_operand(kernel, b):
    return in_tiles(b, 16, 16) if kernel.shuffles_b else b


def _product(problem, a, b, addend=0.0, *, zeroed=False, rows=None):
    """D. Some kernels cut the last bits off, and each part of a split K is rounded again."""
    kind = "bf16" if problem.out_bytes == 2 else "f32"
    d = reference.product(a, b.T, kind, addend=addend, rounding=1)
    if problem.split > 1:
        parts = zip(*(np.array_split(wide(each), problem.split, 1) for each in (a, b)), strict=True)
        reach = sum(np.abs(a_part @ b_part.T) for a_part, b_part in parts) + np.abs(addend)
        d = replace(d, tolerance=d.tolerance + reach * problem.split * reference.epsilon(d.dtype))
    start = 0 if zeroed and problem.split > 1 else np.nan
    initial = np.full((rows or problem.m, problem.n), start, d.dtype)
    return replace(d, initial=initial, decode=lambda got: got[: problem.m * problem.n])


def _bf16gemm(kernel, problem, rng):
    m, n, k = problem[:3]
    a, b, bias = (random(rng, shape, "bf16") for shape in ((m, k), (n, k), n))
    d = _product(problem, a, b, wide(bias) * problem.bias)
    return {"a": a, "b": _b_operand(kernel, b), "bias": bias, "d": d}


def factors(rng, *shape):
    return rng.uniform(0.5, 2, shape).astype(np.float32)


def _i8gemm(kernel, problem, rng):
    m, n, k = problem[:3]
    a, b, bias = random(rng, (m, k), "i8"), random(rng, (n, k), "i8"), random(rng, n, "f32")
    a_scales, b_scales = factors(rng, m, 1) / 256, factors(rng, n, 1) / 256
    d = _product(problem, wide(a) * a_scales, wide(b) * b_scales, bias, zeroed=True)
    scales = {"a_scales": a_scales, "b_scales": b_scales}
    return {"a": a, "b": _b_operand(kernel, b), "bias": bias, "d": d, **scales}


def _fp8gemm_blockscale(kernel, problem, rng):
    m, n, k = problem[:3]
    kind = "fp8_fnuz" if kernel.arch == "gfx942" else "fp8"
    a, b, bias = random(rng, (m, k), kind), random(rng, (n, k), kind), random(rng, n, "f32")
    a_scales, b_scales = factors(rng, m, k // 128), factors(rng, n // 128, k // 128)
    a_values = wide(a) * a_scales.repeat(128, 1)
    b_values = wide(b) * b_scales.repeat(128, 0).repeat(128, 1)
    d = _product(problem, a_values, b_values, bias, zeroed=True)
    scales = {"a_scales": a_scales.T, "b_scales": b_scales}
    return {"a": a, "b": _b_operand(kernel, b), "bias": bias, "d": d, **scales}


def gfx950_scales(scales):
    """In 32 rows by 8 blocks, each lane finds the four scales it needs in one word."""
    rows, blocks = scales.shape
    whole = np.pad(scales, ((0, padded(rows, 256) - rows), (0, padded(blocks, 8) - blocks)))
    return whole.reshape(len(whole) // 32, 2, 16, -1, 2, 4).transpose(0, 3, 5, 2, 4, 1)


def _f4gemm(kernel, problem, rng):
    a, a_scales, a_values = mx_operand(rng, problem.m, problem.k, "fp4")
    b, b_scales, b_values = mx_operand(rng, problem.n, problem.k, "fp4")
    d = _product(problem, a_values, b_values, zeroed=True, rows=padded(problem.m, 32))
    scales = {"a_scales": gfx950_scales(a_scales), "b_scales": gfx950_scales(b_scales)}
    return {"a": a, "b": _b_operand(kernel, b), "d": d, **scales}


def _fp4_operand(kernel, rng, rows, k):
    """As `mx_operand`, for gfx1250's kernels with NVFP4 scales, or none."""
    if kernel.row["scale"] == "0":
        elements = (rng.standard_normal((rows, k)) / 4).astype(TYPES["fp4"])
        return reference.pack_nibbles(elements), np.zeros((rows, k // 32), np.uint8), wide(elements)
    if kernel.row["intype"] == "mxfp4":
        return mx_operand(rng, rows, k, "fp4")
    elements, scales = random(rng, (rows, k), "fp4"), factors(rng, rows, k // 16)
    scales = scales.astype(TYPES["fp8"])
    return reference.pack_nibbles(elements), scales, wide(elements) * wide(scales).repeat(16, 1)


def _fp4_output(exact):
    initial = np.zeros(exact.size // 2, np.uint8)
    expected = exact.astype(TYPES["fp4"])
    return {"d": Output(expected, np.uint8, initial=initial, decode=reference.unpack_nibbles)}


def _fp8_output(exact):
    """128 columns share the least power of two that brings them all below 384."""
    m, n = exact.shape
    peaks = np.abs(exact).reshape(m, -1, 128).max(axis=2)
    exponents = np.floor(np.log2(peaks / 384)) + 1
    elements = (exact / 2.0 ** exponents.repeat(128, 1)).astype(TYPES["fp8"])
    scales = (exponents + 127).reshape(m // 64, 4, 16, n // 128).transpose(0, 3, 2, 1)
    return {"d": Output(elements, TYPES["fp8"]), "d_scales": Output(scales, np.uint8)}


def _gfx1250_f4gemm(kernel, problem, rng):
    a, a_scales, a_values = _fp4_operand(kernel, rng, problem.m, problem.k)
    b, b_scales, b_values = _fp4_operand(kernel, rng, problem.n, problem.k)
    d = _product(problem, a_values, b_values)
    narrow = {"fp4": _fp4_output, "fp8": _fp8_output}.get(kernel.row["outtype"])
    per_step = 8 if kernel.row["intype"] == "nvfp4" else 4
    return {
        **(narrow(d.expected) if narrow else {"d": d}),
        **{"a": in_tiles(a, 16, 16), "a_scales": in_tiles(a_scales, 32, per_step)},
        **{"b": in_tiles(b, 16, 16), "b_scales": in_tiles(b_scales, 32, per_step)},
    }


def _gfx1250_mxfp8fp4gemm(kernel, problem, rng):
    b_kind = "fp4" if kernel.row["bintype"] == "1" else "fp8"
    a, a_scales, a_values = mx_operand(rng, problem.m, problem.k, "fp8")
    b, b_scales, b_values = mx_operand(rng, problem.n, problem.k, b_kind)
    return {
        "d": _product(problem, a_values, b_values),
        **{"a": in_tiles(a, 2, 128), "a_scales": in_tiles(a_scales, 32, 4)},
        **{"b": in_tiles(b, 16, 16), "b_scales": in_tiles(b_scales, 32, 4)},
    }


_FAMILIES = {
    "bf16gemm": _bf16gemm,
    "i8gemm": _i8gemm,
    "fp8gemm_blockscale": _fp8gemm_blockscale,
    "f4gemm": _f4gemm,
    "gfx1250 f4gemm": _gfx1250_f4gemm,
    "gfx1250 mxfp8fp4gemm": _gfx1250_mxfp8fp4gemm,
}
