"""Pipelines of every kind of stage, against NumPy and under the checker."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmsmith.errors import GemmsmithError
from gemmsmith.lang import GlobalTile, Kernel, Pipeline, copy, full, load, plan_mma, row_major
from tests.support.tiles import FAMILIES, MAIN, Matrices, small


def product(arch, size, block, layout="TN", kind="f16", threads=128, start=0, **options):
    """a @ b of whole numbers, with NaN between the rows of each."""
    (m, n, depth), given = size, Matrices(arch, threads)
    a, b = small((m, depth), kind), small((depth, n), kind, seed=1)
    given.add(a, kind, transposed=layout[0] == "N")
    given.add(b, kind, transposed=layout[1] == "N")
    wanted = a[:, start:].astype(float) @ b[start:].astype(float)
    given.add(np.zeros((m, n)), "f32")
    k, (left, right, out) = given.kernel()
    mma = plan_mma(k, kind, block)
    with Pipeline(k, left.shape[1], block[2], start) as loop:
        total = loop.accumulator(mma)
        loop.mma(total, loop.load(left, mma.a, **options), loop.load(right, mma.b, **options))
    copy(out, total)
    np.testing.assert_array_equal(given.run()[-1], wanted)


@pytest.mark.parametrize("arch", FAMILIES)
def test_a_product_at_a_ragged_size(arch):
    product(arch, (61, 30, 171), (64, 32, 32))


@pytest.mark.sweep
@pytest.mark.parametrize("arch", MAIN)
@pytest.mark.parametrize("layout", ["NN", "NT", "TT"])
@pytest.mark.parametrize("size", [(64, 64, 300), (59, 37, 256)])
def test_every_layout(arch, layout, size):
    product(arch, size, (64, 64, 64), layout)


@pytest.mark.sweep
@pytest.mark.parametrize("arch", MAIN)
@pytest.mark.parametrize("kind", ["bf16", "f32", "f64", "fp8", "i8"])
def test_every_type(arch, kind):
    product(arch, (30, 31, 300), (32, 32, 128 if kind in ("fp8", "i8") else 32), kind=kind)


@pytest.mark.parametrize(
    ("arch", "via", "buffers"),
    [
        ("gfx942", "lds", 3),
        ("gfx942", "direct", None),
        ("gfx950", "lds", 1),
        ("gfx1250", "staged", 1),
    ],
)
def test_a_feed_by_name(arch, via, buffers):
    product(arch, (32, 32, 200), (32, 32, 32), via=via, buffers=buffers)


@pytest.mark.parametrize(("depth", "start"), [(0, 0), (100, 64), (40, 64)])
def test_a_loop_that_is_empty_or_starts_late(depth, start):
    product("gfx942", (32, 32, depth), (32, 32, 32), start=start)


def dequantised(arch, depth, transposed=False, group=64):
    """int8 weights with a scale for each group along K, converted in registers."""
    given = Matrices(arch, 128)
    x, weights = small((30, depth), "f16"), small((depth, 45), "i8", seed=1)
    scales = 2.0 ** small((-(-depth // group), 45), "f16", seed=2)
    given.add(x, "f16")
    given.add(weights, "i8", transposed=not transposed)
    given.add(scales, "f16")
    given.add(np.zeros((30, 45)), "f32")
    k, (left, right, factors, out) = given.kernel()
    mma = plan_mma(k, "f16", (32, 64, group))
    with Pipeline(k, left.shape[1], group) as loop:
        total = loop.accumulator(mma)
        scale = loop.load(factors, mma.b.reduced(0), axis=0)
        converted = loop.convert(lambda w, s: w * s, loop.load(right, mma.b), scale)
        loop.mma(total, loop.load(left, mma.a), converted)
    copy(out, total)
    wanted = x.astype(float) @ (weights * np.repeat(scales, group, axis=0)[:depth].astype(float))
    np.testing.assert_array_equal(given.run()[-1], wanted)


@pytest.mark.parametrize("arch", ["gfx950", "gfx1201"])
@pytest.mark.sweep
def test_weights_are_dequantised_in_registers(arch):
    dequantised(arch, 300)


@pytest.mark.sweep
@pytest.mark.parametrize("arch", MAIN)
@pytest.mark.parametrize("transposed", [False, True])
def test_dequantising_on_every_target(arch, transposed):
    dequantised(arch, 333, transposed)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
@pytest.mark.parametrize("columns", [0, 200])
def test_a_function_sees_each_block_once_with_its_index(arch, columns):
    given, x = Matrices(arch, 128), small((13, columns), "f32")
    given.add(x, "f32")
    given.add(np.zeros((13, 1)), "f32")
    k, (matrix, out) = given.kernel()
    layout = row_major(k, (16, 32))
    total = full(k, layout.reduced(1), 0.5)

    def add(block, index):
        total.set(total + (block.sum(1) + 1) * (index + 1).to("f32"))

    with Pipeline(k, matrix.shape[1], 32) as loop:
        loop.stage(add, loop.load(matrix, layout), loop.index)
    copy(out, total)
    wanted = sum((x[:, n : n + 32].sum(1) + 1) * (n + 1) for n in range(0, columns, 32)) + 0.5
    np.testing.assert_array_equal(given.run()[-1][:, 0], wanted)


def two_products(arch, length, keys_length, width, **options):
    """relu(q @ keys.T) @ values, where either matrix may end before the loop does."""
    given = Matrices(arch, 128)
    q, keys = small((50, width), "f16"), small((keys_length, width), "f16", seed=1)
    values = small((length, 27), "f16", seed=2)
    for each in (q, keys, values):
        given.add(each, "f16")
    given.add(np.zeros((50, 27)), "f32")
    k, (left, middle, right, out) = given.kernel()
    waves = (128 // k.target.wave_size, 1)
    first, second = (plan_mma(k, "f16", (64, 32, 32), waves) for _ in range(2))
    resident = load(left, first.a)
    with Pipeline(k, right.shape[0], 32) as loop:
        total = loop.accumulator(second)
        scores = loop.mma(first, resident, loop.load(middle.T, first.b, axis=1, **options))
        weights = loop.stage(lambda tile: tile.max(0.0) + 1, scores)
        loop.mma(total, weights, loop.load(right, second.b, **options))
    copy(out, total)
    scores = np.zeros((50, max(length, keys_length)))
    scores[:, :keys_length] = q.astype(float) @ keys.astype(float).T
    wanted = (np.maximum(scores[:, :length], 0) + 1) @ values.astype(float)
    np.testing.assert_array_equal(given.run()[-1], wanted)


@pytest.mark.parametrize("arch", ["gfx950", "gfx1250"])
def test_past_a_matrixs_edges_blocks_hold_zero(arch):
    two_products(arch, 150, 70, 29)


@pytest.mark.sweep
@settings(max_examples=12)
@given(
    st.sampled_from(FAMILIES),
    st.integers(0, 200),
    st.integers(0, 200),
    st.sampled_from([1, 24, 29, 32]),
    st.sampled_from([None, 1, 2, 3]),
)
def test_two_products_at_any_size(arch, length, keys_length, width, buffers):
    two_products(arch, length, keys_length, width, buffers=buffers)


def test_a_pipeline_inside_a_loop():
    given, a, b = Matrices("gfx950", 128), small((70, 96), "f16"), small((96, 32), "f16", seed=1)
    given.add(a, "f16")
    given.add(b, "f16", transposed=True)
    given.add(np.zeros((70, 32)), "f32")
    k, (left, right, out) = given.kernel()
    mma = plan_mma(k, "f16", (32, 32, 32))
    for row in k.each(0, left.shape[0], 32):
        with Pipeline(k, 96, 32) as loop:
            total = loop.accumulator(mma)
            loop.mma(total, loop.load(left.at(row), mma.a), loop.load(right, mma.b))
        copy(out.at(row), total)
    np.testing.assert_array_equal(given.run()[-1], a.astype(float) @ b.astype(float))


def leak(loop, mma, x):
    kept = []
    loop.stage(lambda tile: kept.append(tile + 1), loop.load(x, row_major(loop.k, (32, 32))))
    return lambda: copy(x, kept[0])


def branch(loop, mma, x):
    with loop.k.when(x.shape[0] > 1):
        loop.load(x, mma.a)


def late_sharing(loop, mma, x):
    a = loop.load(x, mma.a)
    loop.stage(lambda tile: None, loop.mma(mma, a, loop.load(x, mma.b)))
    loop.mma(mma, a, loop.load(x, mma.b))


def both(loop, mma, x, **options):
    loop.mma(loop.accumulator(mma), loop.load(x, mma.a, **options), loop.load(x, mma.b))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda loop, mma, x: None, "does nothing"),
        (lambda loop, mma, x: loop.accumulator(mma).set(0), "exists in its stages"),
        (lambda loop, mma, x: loop.mma(mma, *[loop.load(x, mma.a)] * 2), "another product"),
        (lambda loop, mma, x: loop.mma(mma, x, x), "loop.load first"),
        (lambda loop, mma, x: loop.stage(print, loop.load(x, mma.a)), "a step at a time"),
        (lambda loop, mma, x: loop.load(x, row_major(loop.k, (8, 64))), "step of 32"),
        (lambda loop, mma, x: [loop.load(x, mma.a), both(loop, mma, x)], "nothing takes"),
        (lambda *given: both(*given, via="tensor"), "via=tensor is refused"),
        (lambda *given: both(*given, via="shuffled"), "unknown feed"),
        (lambda *given: both(*given, via="direct", buffers=2), "uses no LDS"),
        (lambda loop, mma, x: both(loop, mma, GlobalTile(x.address, "f32", (9, 9))), "rounded"),
        (leak, "may not exist here"),
        (branch, "directly in"),
        (late_sharing, "Load it again"),
    ],
)
def test_misuse_is_refused(declare, message):
    k = Kernel("misused", "gfx942", 64, {"x": "pointer", "n": "u32"})
    x = GlobalTile(k.arguments["x"], "f16", (k.arguments["n"], 64))
    with pytest.raises(GemmsmithError, match=message):
        with Pipeline(k, 64, 32) as loop:
            afterwards = declare(loop, plan_mma(k, "f16", (32, 32, 32)), x)
        afterwards()


def test_a_range_that_cannot_be_divided_is_refused():
    k = Kernel("misused", "gfx942", 64, {"n": "u32"})
    with pytest.raises(GemmsmithError, match="power of two"):
        Pipeline(k, 96, 48)
    with pytest.raises(GemmsmithError, match="multiple of its step"):
        Pipeline(k, 96, 32, k.arguments["n"])
