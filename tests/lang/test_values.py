"""Floats, conversions and constants. Integer operators are in test_expressions."""

import operator

import numpy as np
import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.lang import Kind
from tests.support.language import DTYPES, Table, kernel, mostly_in_sweep

RELATIONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@mostly_in_sweep("gfx908", "gfx1250")
@pytest.mark.parametrize("kind", [Kind.F32, Kind.F64])
def test_float_arithmetic(family, kind):
    table = Table(family)
    k, dtype = table.k, DTYPES[kind]
    a, b = (np.random.default_rng(4).integers(-40, 40, (2, 64)) / 8).astype(dtype)
    a[1:4], b[4:6] = (np.nan, np.inf, -0.0), a[4:6]
    x, y = table.input(a, kind), table.input(b, kind)
    one_for_all = np.repeat(b[:: k.target.wave_size], k.target.wave_size)
    pairs = [(y, b), (y.first_lane(), one_for_all), *((c, dtype(c)) for c in (0, 2, -0.5, 0.1))]
    for right, numbers in pairs:
        with k.scope():
            for op in (operator.add, operator.sub, operator.mul):
                table.expect(op(x, right), op(a, numbers))
                table.expect(op(right, y.first_lane()), op(numbers, one_for_all))
            table.expect(x.min(right), np.fmin(a, numbers))
            table.expect(x.max(right), np.fmax(a, numbers))
            table.expect(x.fma(4, right), a * 4 + numbers)
            table.expect(x.where(k.thread % 2 == 0, right), np.where(np.arange(64) % 2, numbers, a))
    for relation in RELATIONS:
        table.expect(k.select(relation(x, y), 1, 0), relation(a, b) * 1)
        table.expect(k.select(~relation(x, 0.125), 1.0, -1), np.where(relation(a, 0.125), -1, 1))
    table.expect(abs(x), np.abs(a))
    table.expect(
        (-x).view(Kind.BITS).part(kind.size - 1) >> 31 & k.select(x == x, 1, 0),
        ~np.signbit(a) * (a == a) * 1,
    )
    table.check()


@mostly_in_sweep("gfx942", "gfx1201")
def test_approximate_functions(family):
    table = Table(family)
    a, b = np.random.default_rng(5).uniform(0.01, 30, (2, 64)).astype(np.float32)
    x, y = table.input(a, Kind.F32), table.input(b, Kind.F32)
    for value in (x / y, x / 3, 1 / x, 5 / x, x.exp2(), x.log2(), x.sqrt(), x / 0):
        table.record(value)
    expected = a / b, a / 3, 1 / a, 5 / a, 2**a, np.log2(a), np.sqrt(a), a / 0
    np.testing.assert_allclose(table.results(), expected, rtol=4e-7)


@mostly_in_sweep("gfx90a", "gfx1100")
def test_conversions_and_numpy_constants(family):
    table, numbers = Table(family), np.arange(-32, 32)
    signed = table.input(numbers, Kind.I32)
    for kind in (Kind.F32, Kind.F64):
        table.expect(signed.to(kind), numbers)
        table.expect((signed.to(kind) * 0.75).to(Kind.I32), np.trunc(numbers * 0.75).astype(int))
        table.expect(abs(signed).view(Kind.U32).to(kind).to(Kind.U32), abs(numbers))
    table.expect((signed.to(Kind.F64) * 0.1).to(Kind.F32).to(Kind.F64), np.float32(numbers * 0.1))
    thread = table.k.thread
    table.expect(np.int64(3) * thread // np.int32(5) << np.uint8(1), 3 * np.arange(64) // 5 << 1)
    table.expect(~thread & ~0x8000_0000, ~np.arange(64) & 0x7FFF_FFFF)
    table.expect((thread // 64).to(Kind.F32) + np.float32(0.5), np.full(64, 0.5))
    table.expect(1 << thread % 32, 1 << np.arange(64) % 32)
    table.check()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x, f: x + f, r"cannot combine u32 with f32\. Convert one with \.to"),
        (lambda x, f: f.fma(x, 1), "cannot combine f32 with u32"),
        (lambda x, f: x + "1", "str is neither"),
        (lambda x, f: x + (1 << 32), "outside the range of u32"),
        (lambda x, f: x > -1, r"outside the range of u32\. Use \.signed"),
        (lambda x, f: x.signed < 1 << 31, "outside the range of i32"),
        (lambda x, f: x << -1, "cannot shift by -1"),
        (lambda x, f: f * 1e39, "outside the range of f32"),
        (lambda x, f: f & 1, "f32 values have no `&`"),
        (lambda x, f: x.exp2(), "u32 values have no `exp2`"),
        (lambda x, f: f.to(Kind.F64) / 2, "f64 values have no `/`"),
        (lambda x, f: f.to(Kind.U64), "Go through u32"),
        (lambda x, f: f.view(Kind.F64), "f64 takes 8 bytes, not 4"),
        (lambda x, f: f.at_most(4), "32-bit integer"),
        (lambda x, f: f.times_wide(4), "32-bit integers"),
        (lambda x, f: x.part(1), "no run of 1 from number 1"),
        (lambda x, f: x.k.registers(2) + 1, r"bits values have no `\+`"),
        (lambda x, f: x + kernel().thread, "different kernels"),
        (lambda x, f: f**2, r"no `\*\*`\. Multiply"),
        (lambda x, f: x[0], "cannot be indexed"),
        (lambda x, f: x.k.shared(x, "tile"), "a Python number is needed"),
        (lambda x, f: x.k.shared(4, "tile").load(np.float32), "Give a Kind"),
        (lambda x, f: x.named("a b"), "cannot name a register"),
    ],
)
def test_refusals(act, message):
    k = kernel()
    with pytest.raises(GemmsmithError, match=message):
        act(k.thread, k.constant(1.5))
