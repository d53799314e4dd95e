"""Floating-point results against exact fractions and ml_dtypes."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.support.instructions import DENORMALS, execute

PAIRS = {np.float32: lambda n: f"v{n}", np.float64: lambda n: f"v[{n}:{n + 1}]"}


def finite(dtype, count, seed):
    """Floats from the whole range, denormals included."""
    raw = np.random.default_rng(seed).bytes(2 * count * np.dtype(dtype).itemsize)
    values = np.frombuffer(raw, dtype)
    return values[np.isfinite(values)][:count].copy()


def rounded(exact, dtype, direction=0):
    """`exact` rounded to nearest even, up, down or towards zero."""
    info = np.finfo(dtype)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (size < Fraction(2) ** exponent), info.minexp)
    step = Fraction(2) ** (exponent - info.nmant)
    steps = exact / step
    result = step * (round(steps), -(-steps // 1), steps // 1, int(steps))[direction]
    if abs(result) <= Fraction(float(info.max)):
        return float(result)
    overflows = direction == 0 or direction == (1 if exact > 0 else 2)
    return (1 if exact > 0 else -1) * (np.inf if overflows else float(info.max))


def hard_sums(dtype):
    """Sums that cancel, that fall just beside a midpoint, and that span the whole range."""
    rng, nmant = np.random.default_rng(1), np.finfo(dtype).nmant
    a, b = (rng.uniform(1, 2, 300).astype(dtype) for _ in range(2))
    odd = (2 * rng.integers(2 ** (nmant // 2), 2 ** (nmant // 2 + 1), (2, 300)) + 1) / 2 ** (
        nmant // 2
    )
    odd[1] = 3  # many of these products need exactly one bit too many
    odd[0] = (2 * rng.integers(2 ** (nmant - 1), 2**nmant, 300) + 1) / 2**nmant
    tiny = rng.choice([-1, 1], 300) * float(np.finfo(dtype).smallest_subnormal)
    wide = [finite(dtype, 600, seed) for seed in range(3)]
    columns = zip((a, b, -a * b), (*odd, tiny), wide, strict=True)
    return [np.concatenate(column).astype(dtype) for column in columns]


@pytest.mark.parametrize(
    ("dtype", "direction"),
    [(np.float64, 0), *((each, d) for each in (np.float16, np.float32) for d in range(4))],
)
def test_multiply_add_rounds_once(dtype, direction):
    a, b, c = hard_sums(dtype)
    operands = ", ".join(map(PAIRS.get(dtype, PAIRS[np.float32]), (0, 2, 4, 6)))
    text = f"v_fma_f{np.finfo(dtype).bits} {operands}"
    got = execute("gfx942", text, v2=a, v4=b, v6=c, mode=DENORMALS | 5 * direction).v(0, dtype)
    triples = zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in triples]
    assert got.tolist() == [rounded(each, dtype, direction) for each in exact]


DIVISION = """
    v_div_scale_{t} {d}, s[0:1], {b}, {b}, {a}
    v_div_scale_{t} {n}, vcc, {a}, {b}, {a}
    v_rcp_{t} {r}, {d}
    v_fma_{t} {e}, -{d}, {r}, 1.0
    v_fma_{t} {r}, {e}, {r}, {r}
    v_mul_{t} {q}, {n}, {r}
    v_fma_{t} {e}, -{d}, {q}, {n}
    v_fma_{t} {q}, {e}, {r}, {q}
    v_fma_{t} {e}, -{d}, {q}, {n}
    v_div_fmas_{t} {q}, {e}, {r}, {q}
    v_div_fixup_{t} {q}, {q}, {b}, {a}
"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_division_sequence_gives_the_ieee_quotient(dtype):
    info = np.finfo(dtype)
    edges = np.array([0, -0.0, 1, -3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal])
    a = np.concatenate([finite(dtype, 2000, 1), edges.repeat(len(edges))]).astype(dtype)
    b = np.concatenate([finite(dtype, 2000, 2), np.tile(edges, len(edges))]).astype(dtype)
    names = {name: PAIRS[dtype](2 * place) for place, name in enumerate("qabdnre")}
    got = execute("gfx942", DIVISION.format(t=f"f{info.bits}", **names), v2=a, v4=b).v(0, dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got, a / b)


def test_the_segments_of_two_over_pi_add_up():
    text = "v_trig_preop_f64 v[0:1], v[2:3], v4"
    first, second = execute("gfx942", text, v2=np.float64(1), v4=[0, 1]).v(0, np.float64)
    two_over_pi = Fraction("0.63661977236758134307553505349005744813783858296")
    assert 0 <= two_over_pi - Fraction(first) - Fraction(second) < Fraction(1, 2**106)


@pytest.mark.parametrize(
    ("arch", "name", "dtype"),
    [
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx1201", "bf8", ml_dtypes.float8_e5m2),
    ],
)
def test_every_eight_bit_float_survives_a_round_trip(arch, name, dtype):
    codes = np.arange(256, dtype=np.uint8)
    codes = codes[~np.isnan(codes.view(dtype))]
    pairs = codes.astype(np.uint32) << 8 | codes[::-1]
    text = f"v_cvt_pk_f32_{name} v[2:3], v1; v_cvt_pk_{name}_f32 v0, v2, v3"
    ran = execute(arch, text, v1=pairs)
    assert ran.v(3, np.float32).tolist() == codes.view(dtype).astype(np.float32).tolist()
    assert ran.v(0).tolist() == pairs.tolist()


def test_six_bit_floats_are_interleaved_and_packed_across_words():
    values = np.arange(32, dtype=np.uint8).view(ml_dtypes.float6_e2m3fn).astype(np.float32) * 4
    registers = {f"v{16 + i // 2 + 16 * (i % 2)}": value for i, value in enumerate(values)}
    text = "v_cvt_scalef32_2xpk16_fp6_f32 v[0:5], v[16:31], v[32:47], 4.0;"
    text += "v_cvt_scalef32_pk32_f32_fp6 v[16:47], v[0:5], 4.0"
    ran = execute("gfx950", text, **registers)
    assert sum(int(ran.v(i)[0]) << 32 * i for i in range(6)) == sum(i << 6 * i for i in range(32))
    assert [ran.v(16 + i, np.float32)[0] for i in range(32)] == values.tolist()


@pytest.mark.parametrize(
    ("kind", "select", "lower", "upper"),  # the lane and byte of the scales of lanes 1 and 17
    [
        ("fp4", 0, (1, 0), (1, 1)),
        ("fp4", 3, (17, 2), (17, 3)),
        ("fp4", 6, (1, 1), (1, 3)),
        ("fp8", 0, (1, 0), (1, 0)),
        ("fp8", 8, (1, 0), (1, 1)),
    ],
)
def test_gfx1250_shares_scales_between_lanes(kind, select, lower, upper):
    scales = (4 * np.arange(32)[:, None] + np.arange(4) + 30).astype(np.uint8)
    codes, second_is_one = {"fp4": ("v0", 0x20), "fp8": ("v[0:1]", 0x3800)}[kind]
    text = f"v_cvt_scale_pk8_f32_{kind} v[8:15], {codes}, v2 scale_sel:{select}"
    got = execute("gfx1250", text, v0=second_is_one, v2=scales.view(np.uint32).ravel())
    assert (np.log2(got.v(9, np.float32)[[1, 17]]) + 127).tolist() == [scales[lower], scales[upper]]


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("v_cvt_sr_bf8_f32 v0, v1, v2", ml_dtypes.float8_e5m2),
        ("v_cvt_sr_bf16_f32 v0, v1, v2", ml_dtypes.bfloat16),
        ("v_cvt_scalef32_sr_fp8_f32 v0, v1, v2, 1.0", ml_dtypes.float8_e4m3fn),
    ],
)
def test_stochastic_rounding_has_no_bias(text, dtype):
    value, step = np.float32(-1.3), float(ml_dtypes.finfo(dtype).eps)
    seeds = np.random.default_rng(1).integers(0, 2**32, 20_000, np.uint32)
    got = execute("gfx950", text, v1=value, v2=seeds).v(0, dtype).astype(np.float64)
    assert np.ptp(got) == step
    assert abs(got.mean() - value) < step / 50
