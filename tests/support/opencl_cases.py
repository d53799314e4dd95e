"""Launches of the kernels in `opencl/`, each with NumPy's answer."""

import ml_dtypes
import numpy as np

from tests.support import reference
from tests.support.case import Case, Output
from tests.support.compilers import compile_opencl, native_wave_size
from tests.support.reference import generator, near, random, tiles, wide

THREADS = 256

# The types of the inputs, the sums and the result in C, and the result's name here.
_GEMM_TYPES = {
    "f64": ("double", "double", "double", "f64"),
    "f32": ("float", "float", "float", "f32"),
    "f16": ("half", "float", "half", "f16"),
    "i8": ("char", "int", "int", "i32"),
}
_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


def _case(file, arch, grid, arguments, wave_size, **defines):
    compiled = compile_opencl(file, arch, defines, wave_size)
    return Case(arch, compiled, (*grid, 1, 1)[:3], (THREADS, 1, 1), arguments)


def _c_type(dtype):
    unsigned = _UNSIGNED[dtype.itemsize]
    return unsigned if dtype.kind == "u" else unsigned[1:]


def gemm(arch, kind="f32", tile=32, size=(70, 45, 37), wave_size=None):
    m, n, k = size
    inputs, sums, result, out = _GEMM_TYPES[kind]
    rng = generator()
    a, b = random(rng, (m, k), kind), random(rng, (k, n), kind)
    arguments = [a, b, reference.product(a, b, out), *np.int32(size)]
    defines = {"IN": inputs, "SUM": sums, "OUT": result, "EACH": tile // 16}
    return _case("gemm", arch, (tiles(m, tile), tiles(n, tile)), arguments, wave_size, **defines)


def reduction(arch, wave_size=None):
    groups, length = 5, 3000
    x = random(generator(), length, "f32")
    total = Output(wide(x).sum(keepdims=True), np.float32, 1e-4)
    arguments = [x, np.full(groups, np.nan, np.float32), np.zeros(1, np.int32), total]
    return _case("reduction", arch, (groups,), [*arguments, np.int32(length)], wave_size)


def softmax(arch, wave_size=None):
    x = random(generator(), (11, 77), "f32")
    arguments = [x, near(reference.softmax(x), np.float32, 2e-6), *np.int32(x.shape)]
    return _case("softmax", arch, (tiles(len(x) * 32, THREADS),), arguments, wave_size)


def attention(arch, wave_size=None):
    length, width = 70, 8
    q, k, v = random(generator(), (3, length, width), "f16")
    out = near(reference.causal_attention(q, k, v), np.float16, 2.0**-11, 1e-5)
    return _case("attention", arch, (1,), [q, k, v, out, np.int32(length)], wave_size, WIDTH=width)


def calls(arch, wave_size=None):
    x = generator().integers(-1000, 1000, (THREADS, 7), np.int32)
    arguments = [Output(np.sort(x), np.int32, initial=x), np.int32(x.shape[1])]
    return _case("calls", arch, (1,), arguments, wave_size)


def integers(arch, dtype, uniform=False, wave_size=None):
    dtype, rng = np.dtype(dtype), generator()
    count, bits, limits = 32 if uniform else THREADS, 8 * dtype.itemsize, np.iinfo(dtype)
    a, b = rng.integers(limits.min + 1, limits.max, (2, count), dtype)
    b >>= rng.integers(0, bits, count, dtype)
    b[b == 0] = 3
    a >>= rng.integers(0, bits // 2, count, dtype)
    unsigned = a.view(f"u{dtype.itemsize}").tolist()
    shift, remainder = b & (bits - 1), np.fmod(a, b)
    columns = [
        a + b, a - b, a * b, (a - remainder) // b, remainder,
        np.minimum(a, b), np.maximum(a, b), a & ~b, a | ~b, ~(a ^ b),
        a << shift, a >> shift, a >> 2 & 15,
        [each.bit_count() for each in unsigned],
        [bits - each.bit_length() for each in unsigned],
        [(each & -each).bit_length() - 1 if each else bits for each in unsigned],
        (a <= b) + 2 * (a == (b | 1)) + 4 * (b >= 9), np.trunc((a >> (bits - 7)) * 0.75),
    ]  # fmt: skip
    out = Output(np.stack([np.asarray(each).astype(dtype) for each in columns], axis=1), dtype)
    defines = {"T": _c_type(dtype), "U": _UNSIGNED[dtype.itemsize], "UNIFORM": int(uniform)}
    return _case("integers", arch, (count if uniform else 1,), [a, b, out], wave_size, **defines)


def floats(arch, kind, uniform=False, wave_size=None):
    count = 32 if uniform else THREADS
    a, b = random(generator(), (2, count, 2), kind) * 3
    size, low, high = np.abs(a), np.minimum, np.maximum
    columns = [
        a + b, a - b[:, ::-1], -a * b, a * 4 + b, a[:, [0, 0]] + b[:, [1, 1]],
        low(a, b), high(a, b), high(high(a, b), a[:, ::-1]), a.clip(0, 1), b.clip(-1, 2),
        np.floor(a), np.ceil(a), np.trunc(a), np.rint(a), np.copysign(a, b),
        np.where(a < b, a, 1), np.where(a >= b, b, 1), np.where(a > b, b, size),
        np.where(np.floor(a) == 0, b, a),
        *(a.astype(each) for each in ("f2", "f4", "f8", "i2")), size.astype("u4"), a.astype("i8"),
    ]  # fmt: skip
    out = Output(np.stack(columns, axis=1).astype(a.dtype), a.dtype)
    defines = {"T": _GEMM_TYPES[kind][0], "UNIFORM": int(uniform)}
    return _case("floats", arch, (count if uniform else 1,), [a, b, out], wave_size, **defines)


def packed_integers(arch, wave_size=None):
    a, b = generator().integers(0, 1 << 32, (2, THREADS, 1), np.uint32)

    def exact(dtype):
        return a.view(dtype).astype(np.int64), b.view(dtype).astype(np.int64)

    def saturated(operation, dtype):
        return operation(*exact(dtype)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def dot(dtype):
        return np.multiply(*exact(dtype)).sum(axis=1, keepdims=True).astype(np.uint32) + a

    p, q, c, d = a.view("i2"), b.view("i2"), a.view("i1"), b.view("i1")
    reversed_bits = np.packbits(np.unpackbits(a.byteswap().view("u1"), 1), 1, bitorder="little")
    columns = [
        p + q, p - q[:, ::-1], p * q, p >> (q & 15),
        np.minimum(p, q), np.maximum(a.view("u2"), b.view("u2")),
        saturated(np.add, "i2"), saturated(np.subtract, "u2"),
        saturated(np.add, "i4"), saturated(np.subtract, "u4"),
        c + d, np.hstack([c, d])[:, [3, 4, 1, 5]], dot("i1"), dot("u1"),
        a >> (b & 31) | a << (-b & 31), reversed_bits, a.byteswap(),
        (a.astype("u8") * b >> 32).astype("u4"), (a & 0xFFFFFF) * (b & 0xFFFFFF) + a,
    ]  # fmt: skip
    out = Output(np.hstack([each.copy().view(np.uint32) for each in columns]), np.uint32)
    return _case("bytes", arch, (1,), [a, b, out], wave_size)


def atomics(arch, dtype, wave_size=None):
    dtype, groups = np.dtype(dtype), 3
    x = generator().integers(np.iinfo(dtype).min, np.iinfo(dtype).max, groups * THREADS, dtype)
    bins = np.zeros((5, 8), dtype)
    for row, update in enumerate((np.add, np.minimum, np.maximum, np.bitwise_or, np.bitwise_xor)):
        update.at(bins[row], (x & 7).astype(int), x)
    sums = np.add.outer(np.arange(8.0), np.arange(groups)).sum(axis=1).astype(np.float32)
    outputs = [Output(each, each.dtype, initial=np.zeros_like(each)) for each in (bins, sums)]
    return _case("atomics", arch, (groups,), [x, *outputs], wave_size, T=_c_type(dtype))


def narrow(arch, wave_size=None):
    """Floats are multiples of 1/8, so that no sum depends on its order."""
    rng, types, same = generator(), reference.TYPES, np.float32(0.375)
    a, b = words = rng.integers(0, 1 << 32, (2, THREADS, 1), np.uint32)
    fg = random(rng, (THREADS, 2), "f32")
    (p, q), (r, s) = rng.integers(-40, 40, (2, 2, THREADS, 2)).astype(np.float32) / 8
    r /= 128  # so that no sum is clamped
    f, g, codes = fg[:, :1], fg[:, 1:], (a & 0xB7B7B7B7 | 0x01010101).view(np.uint8)
    thread = np.arange(THREADS)
    lane = thread % (wave_size or native_wave_size(arch))
    products = (p * q).sum(1, keepdims=True)
    nearest = fg.astype(np.float16)
    dot = (a.view("i1").astype("i8") * b.view("i1")).sum(1, keepdims=True) + a.view("i4")
    columns = [
        a.view("u1")[:, 1:].astype("f4"), a.view("u2") >> (b.view("u2") & 15), f - same,
        np.where(f <= g, a, b), np.where(a.view("i4") >= b.view("i4"), f.view("u4"), 1),
        ((a.astype("u8") << 32 | b) >> (b & 63)).astype("u4"),
        ((a & 0xFFFFFF).astype("u8") * (b & 0xFFFFFF) >> 32).astype("u4"),
        nearest.view("u2") - (abs(nearest) > abs(fg)), (p * same + q[:, ::-1]).astype("f2"),
        np.hstack([p[:, :1], q[:, :1] * same + q[:, 1:]]).astype("f2"),
        np.hstack([q[:, 1:] * same + p[:, :1], g - same]).astype("f2").view("u2").astype("u4"),
        np.hstack([f * g, f + g]).astype("f2"),
        *[products + same, products / 128 + 0.5] * (arch != "gfx1250"),
        np.minimum(fg.min(1, keepdims=True), same),
        np.where(lane[:, None] == 5, same.view("u4"), a), *[a[thread ^ 32]] * bool(wave_size),
        dot.clip(-(1 << 31), (1 << 31) - 1).astype("i4"),
    ]  # fmt: skip
    defines = {
        "BF16_DOT": arch not in ("gfx90a", "gfx942", "gfx1250"),
        "FP8": arch not in ("gfx90a", "gfx1100"),
    }
    if defines["BF16_DOT"]:
        columns.append((r * s).sum(1, keepdims=True) + np.hstack([p[:, :1], 0 * f + 0.5]))
    small = [types[kind + "_fnuz" * (arch == "gfx942")] for kind in ("fp8", "bf8")]
    for dtype in small * defines["FP8"]:
        columns.append(codes.view(dtype)[:, 1::2].astype("f4"))
        columns.append(np.hstack([a.view("u1")[:, :2], fg.astype(dtype).view("u1")]))
    if arch == "gfx950":
        nibbles = (codes[:, 1:2] >> np.uint8([0, 4]) & 15).view(ml_dtypes.float4_e2m1fn)
        for pair in (nibbles, *(codes.view(dtype)[:, :2] for dtype in small)):
            scaled = pair.astype("f4") * 4
            columns += [scaled.astype("f2"), scaled.astype(types["bf16"]), scaled[:, 1:]]
        low, high = (fg * 2).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view("u1").T.astype("u4")
        columns.append(a & 0xFF00FFFF | (low << 16 | high << 20)[:, None])
    out = Output(np.hstack([each.copy().view(np.uint32) for each in columns]), np.uint32)
    pairs = np.stack([p, q]).astype("f2"), np.stack([r, s]).astype(types["bf16"])
    flags = {name: int(value) for name, value in defines.items()}
    return _case("narrow", arch, (1,), [words, fg, *pairs, out, same], wave_size, **flags)


def accesses(arch):
    x, number = generator().integers(0, 1 << 32, (THREADS, 3), np.uint32), 0x9E3779B97F4A7C1D
    in_range, flat = x * (np.arange(THREADS) < THREADS - 1)[:, None], x.ravel()
    words = x + in_range[:, [2, 0, 1]]
    words[:, 2] += flat.view("u1")[:THREADS].astype("u4") * flat.view("u2")[:THREADS]
    words[:, 2] += flat.view("u1")[1 : THREADS + 1]
    small = np.stack([x[:, 0] >> 16, x[:, 1] + (number >> number % 64 & 255), x[:, 2]])
    counts = np.uint32([THREADS % 10, x[:, 0].max(), *[1] * THREADS])
    pairs = x[:, 0].reshape(-1, 2)
    totals = [counts, (pairs & 255).sum(0).astype("f4"), pairs.sum(0).astype("f8")]
    outputs = [Output(np.stack([words, in_range]), np.uint32), Output(small.astype("u1"), np.uint8)]
    outputs += [Output(each, each.dtype, initial=np.zeros_like(each)) for each in totals]
    return _case("accesses", arch, (1,), [x, *outputs, np.uint64(number)], None)
