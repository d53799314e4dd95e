"""Matrix instructions against the manuals' own formulas, and what their modifiers do."""

import re

import numpy as np
import pytest

from gemmsmith.emu.decode import File, Operand
from gemmsmith.errors import GemmsmithError
from tests.support.matrix_bench import FORMATS, WAVES, Bench, Operands, bits_of, kinds_of, mnemonics

FP16_OVFL = 1 << 23
MX_KINDS = ("fp8", "bf8", "fp6", "bf6", "fp4")


def shape_of(mnemonic):
    m, n, k, blocks = re.search(r"(\d+)x(\d+)x(\d+)(?:_(\d+)b)?", mnemonic).groups()
    return int(m), int(n), int(k), int(blocks or 1)


def transposed(places):
    return tuple(each.swapaxes(1, 2) for each in places)


def cdna_operands(arch, mnemonic, kinds=None):
    """Sections 7.1.4 and 7.5 of the CDNA4 manual."""
    m, n, k, blocks = shape_of(mnemonic)
    kinds, sparse = kinds or kinds_of(arch, mnemonic), "smfmac" in mnemonic

    def inputs(depth, bits):
        b, i, at = np.indices((blocks, m, depth))
        per_lane = depth // (64 // (m * blocks))
        if per_lane * bits == 256:  # registers 4 to 7 hold the second half of K
            half, at = np.divmod(at, depth // 2)
            return i + m * (at // (per_lane // 2)), 128 * half + at % (per_lane // 2) * bits
        return i + m * (b + blocks * (at // per_lane)), at % per_lane * bits

    b, i, j = np.indices((blocks, m, n))
    height = 1 if kinds[3] == "f64" else 4
    blocks_in_item = -(-64 // (n * m // height))
    rows_in_item = 64 // blocks_in_item // n
    groups = m // (height * rows_in_item)
    item = i % height + height * (i // (height * rows_in_item) + groups * (b // blocks_in_item))
    # The manual has rows before blocks here. That differs only for f64 4x4x4, where the calculator
    # has them this way round.
    lane = j + n * (b % blocks_in_item + blocks_in_item * (i // height % rows_in_item))
    d = (lane, item * bits_of(kinds[3]))
    a = inputs(k // 2 if sparse else k, bits_of(kinds[0]))
    index = (a[0], a[1] // bits_of(kinds[0]) * 2) if sparse else None
    return Operands(kinds, a, transposed(inputs(k, bits_of(kinds[1]))), d, d, index)


def gfx1250_operands(mnemonic, kinds=None):
    """Section 7.12 of the CDNA5 manual, where a bit of K chooses the half of the wave."""
    m, _, k, _ = shape_of(mnemonic)
    kinds, sparse = kinds or kinds_of("gfx1250", mnemonic), "swmmac" in mnemonic

    def places(rows, depth, bits, half_bit):
        _, row, at = np.indices((1, rows, depth))
        item = at >> half_bit + 1 << half_bit | at & (1 << half_bit) - 1
        return row % 16 + 16 * (at >> half_bit & 1), (item + row // 16 * depth // 2) * bits

    a_bits, b_bits, c_bits, d_bits = map(bits_of, kinds)
    half_bit = {32: 1, 16: 3, 8: 4, 6: 5, 4: 5}
    a = places(m, k // 2 if sparse else k, a_bits, half_bit[a_bits])
    b = transposed(places(16, k, b_bits, half_bit[b_bits] + sparse))
    c, d = (transposed(places(16, m, bits, 3)) for bits in (c_bits, d_bits))
    index = places(16, k // 2, 2, half_bit[a_bits] + 1) if sparse else None
    return Operands(kinds, a, b, c, d, index)


def setup(arch, mnemonic, kinds=None, **options):
    bench = Bench(arch, mnemonic, **options)
    if arch == "gfx1250":
        return bench, gfx1250_operands(mnemonic, kinds)
    return bench, cdna_operands(arch, mnemonic, kinds)


def is_gfx12_only(mnemonic):
    """LLVM's disassembler takes these on gfx1250 too, whose manual does not have them."""
    return mnemonic in mnemonics("gfx1201")


@pytest.mark.parametrize(
    ("arch", "mnemonic"),
    [
        (arch, mnemonic)
        for arch in ("gfx950", "gfx1250")
        for mnemonic in mnemonics(arch)
        if "scale" not in mnemonic and not is_gfx12_only(mnemonic)
    ],
)
def test_layout(arch, mnemonic):
    bench, operands = setup(arch, mnemonic)
    a, b, c = operands.load(bench)
    np.testing.assert_array_equal(operands.result(bench), a @ b + c)


def every_code(bench, kind, shape):
    values = np.arange(1 << bits_of(kind), dtype=np.uint8).view(FORMATS[kind]).astype(float)
    return bench.rng.choice(values[np.isfinite(values)], (WAVES, *shape))


def assert_scaled(bench, operands, a_factors, b_factors):
    """The factors are [wave, row, block of K], for B too."""
    a = every_code(bench, operands.kinds[0], operands.a[0].shape)
    b = every_code(bench, operands.kinds[1], operands.b[0].shape)
    a, b, c = operands.load(bench, a, b)
    a = a * a_factors.repeat(a.shape[3] // a_factors.shape[2], 2)[:, None]
    b = b * b_factors.repeat(b.shape[2] // b_factors.shape[2], 2)[:, None].swapaxes(2, 3)
    np.testing.assert_allclose(operands.result(bench), a @ b + c, rtol=1e-7)


@pytest.mark.parametrize("shape", ["16x16x128", "32x32x64"])
@pytest.mark.parametrize("a_format", range(5))
def test_gfx950_scales_and_formats(shape, a_format):
    b_format, (m, _, k, _) = (a_format + 2) % 5, shape_of(shape)
    kinds = (MX_KINDS[a_format], MX_KINDS[b_format], "f32", "f32")
    selectors = {"op_sel": 0b01, "op_sel_hi": 0b10}  # byte 1 for A, byte 2 for B
    mnemonic = f"v_mfma_scale_f32_{shape}_f8f6f4"
    bench, operands = setup("gfx950", mnemonic, kinds, cbsz=a_format, blgp=b_format, **selectors)
    row, block = np.indices((m, k // 32))
    # Either scale alone takes its operand beyond float32.
    a_scales, b_scales = (bench.rng.integers(n, n + 5, (WAVES, *row.shape)) for n in (250, 0))
    bench.put("scale0", "u8", row + m * block, 8 + 0 * row, a_scales)
    bench.put("scale1", "u8", row + m * block, 16 + 0 * row, b_scales)
    assert_scaled(bench, operands, 2.0 ** (a_scales - 127), 2.0 ** (b_scales - 127))


SCALE_FORMATS = {  # code in the instruction: (bytes, their values)
    0: ([125, 127, 130], [0.25, 1, 8]),
    1: ([0x78, 0x7C, 0x01, 0xFE], [1, 1.5, 2.0**-17, 114688]),
    2: ([0x38, 0x3C, 0x01, 0x7E], [1, 1.5, 2.0**-9, 448]),
}


@pytest.mark.parametrize(
    ("mnemonic", "formats", "scale_formats"),
    [
        *(("v_wmma_scale_f32_16x16x128_f8f6f4", (n, (n + 2) % 5), (0, 0)) for n in range(5)),
        ("v_wmma_scale16_f32_16x16x128_f8f6f4", (0, 4), (0, 1)),
        ("v_wmma_scale_f32_32x16x128_f4", (4, 4), (1, 1)),
        ("v_wmma_scale16_f32_32x16x128_f4", (4, 4), (2, 2)),
    ],
)
def test_gfx1250_scales_and_formats(mnemonic, formats, scale_formats):
    modifiers = {"matrix_b_scale": 1}  # B's scales are in lanes 16 to 31
    modifiers |= dict(zip(("matrix_a_scale_fmt", "matrix_b_scale_fmt"), scale_formats, strict=True))
    if "f8f6f4" in mnemonic:
        modifiers |= dict(zip(("matrix_a_fmt", "matrix_b_fmt"), formats, strict=True))
    kinds = (*(MX_KINDS[n] for n in formats), "f32", "f32")
    bench, operands = setup("gfx1250", mnemonic, kinds, **modifiers)
    factors = []
    for side, rows in enumerate(shape_of(mnemonic)[:2]):
        row, block = np.indices((rows, 8 if "scale16" in mnemonic else 4))
        codes, values = map(np.array, SCALE_FORMATS[scale_formats[side]])
        chosen = bench.rng.integers(len(codes), size=(WAVES, *row.shape))
        bench.put(f"scale{side}", "u8", row + 16 * side, 8 * block, codes[chosen])
        factors.append(values[chosen])
    assert_scaled(bench, operands, *factors)


def constant(value):
    return Operand(File.CONSTANT, 0, value=value)


def test_scales_that_are_not_vectors():
    ones = np.ones((WAVES, 1, 1))
    given = {"scale0": constant(0), "scale1": Operand(File.SGPR, 4)}
    bench, operands = setup("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4", operands=given)
    bench.registers.scalar[4] = [0x1180, 0x2281, 0x3382]
    assert_scaled(bench, operands, ones, ones * np.reshape([2, 4, 8], (-1, 1, 1)))
    given = {"scale0": constant(0x40800000), "scale1": constant(0xBF000000)}  # 4.0 and -0.5
    bench, operands = setup("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", operands=given)
    assert_scaled(bench, operands, 4 * ones, ones / 2)


@pytest.mark.parametrize(
    ("arch", "mnemonic", "bits", "value"),
    [
        ("gfx942", "v_mfma_f32_16x16x16_f16", 0xC0000000, -2),
        ("gfx942", "v_mfma_i32_16x16x32_i8", 0xFFFFFFFB, -5),
        ("gfx942", "v_mfma_f64_16x16x4_f64", 0x3FE0000000000000, 0.5),
        ("gfx1250", "v_wmma_f16_16x16x32_f16", 0x4400, 4),
    ],
)
def test_constant_c(arch, mnemonic, bits, value):
    bench, operands = setup(arch, mnemonic, operands={"src2": constant(bits)})
    a, b, _ = operands.load(bench)
    np.testing.assert_array_equal(operands.result(bench), a @ b + value)


@pytest.mark.parametrize(
    ("arch", "mnemonic", "modifiers", "expected"),
    [
        ("gfx942", "v_mfma_f64_16x16x4_f64", {"neg": 1}, lambda ab, c: c - ab),
        ("gfx942", "v_mfma_f64_16x16x4_f64", {"neg": 7}, lambda ab, c: ab - c),
        ("gfx1250", "v_wmma_f32_16x16x32_f16", {"neg_lo": 4}, lambda ab, c: ab - c),
        ("gfx1250", "v_wmma_f32_16x16x32_f16", {"neg_hi": 4}, lambda ab, c: ab + abs(c)),
        (
            "gfx1250",
            "v_wmma_f32_16x16x4_f32",
            {"neg_lo": 4, "neg_hi": 4},
            lambda ab, c: ab - abs(c),
        ),
    ],
)
def test_signs(arch, mnemonic, modifiers, expected):
    bench, operands = setup(arch, mnemonic, **modifiers)
    a, b, c = operands.load(bench)
    np.testing.assert_array_equal(operands.result(bench), expected(a @ b, c))


def uniform_result(bench, a, b, c):
    """D's words, where every register of an operand holds the same word."""
    for rows, word in ((slice(0, 16), a), (slice(16, 32), b), (slice(32, 64), c)):
        bench.registers.vector[rows] = word
    bench.run()
    return bench.registers.vector[64]


def as_word(value):
    return np.float32(value).view(np.uint32)


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(("modifiers", "expected"), [({"neg_lo": 1}, 8), ({"neg_hi": 2}, -8)])
def test_halves_are_negated_apart(arch, modifiers, expected):
    bench = Bench(arch, "v_wmma_f32_16x16x16_f16", **modifiers)
    one_and_two, ones = 0x40003C00, 0x3C003C00
    assert (uniform_result(bench, one_and_two, ones, 0) == as_word(expected)).all()


@pytest.mark.parametrize(("signed", "product"), [(0, 255 * 254), (1, -254), (2, -510), (3, 2)])
def test_neg_makes_integers_signed(signed, product):
    bench = Bench("gfx1201", "v_wmma_i32_16x16x16_iu8", neg_lo=signed)
    assert (uniform_result(bench, 0xFFFFFFFF, 0xFEFEFEFE, 0).view(np.int32) == 16 * product).all()


@pytest.mark.parametrize(
    ("arch", "mnemonic", "options", "expected"),
    [
        ("gfx1100", "v_wmma_i32_16x16x16_iu8", {}, 0x8000000F),
        ("gfx1100", "v_wmma_i32_16x16x16_iu8", {"clamp": 1}, 0x7FFFFFFF),
        ("gfx942", "v_mfma_i32_32x32x16_i8", {}, 0x8000000F),
        ("gfx942", "v_mfma_i32_32x32x16_i8", {"mode": FP16_OVFL}, 0x7FFFFFFF),
    ],
)
def test_integers_wrap_or_saturate(arch, mnemonic, options, expected):
    bench = Bench(arch, mnemonic, **options)
    assert (uniform_result(bench, 0x01010101, 0x01010101, 0x7FFFFFFF) == expected).all()


@pytest.mark.parametrize(
    ("mode", "a", "expected"),
    [
        (0, 0x7B007B00, 0x7C007C00),
        (FP16_OVFL, 0x7B007B00, 0x7BFF7BFF),
        (FP16_OVFL, 0x7C00, 0x7C007C00),
    ],
)
def test_overflow_mode_spares_true_infinities(mode, a, expected):
    bench = Bench("gfx1250", "v_wmma_f16_16x16x32_f16", mode=mode)
    assert (uniform_result(bench, a, 0x3C003C00, 0) == expected).all()


@pytest.mark.parametrize(
    ("arch", "mnemonic", "mode", "b", "expected"),
    [
        ("gfx908", "v_mfma_f32_16x16x16f16", 0, 0x3C00, 2.0**-21),
        ("gfx90a", "v_mfma_f32_16x16x16f16", 0xF0, 0x3C00, 0),
        ("gfx942", "v_mfma_f32_16x16x16_f16", 0, 0x3C00, 2.0**-21),
        ("gfx942", "v_mfma_f32_16x16x4_f32", 0xF0, 0x3F800000, 2.0**-147),
        ("gfx942", "v_mfma_f32_16x16x4_f32", 0xC0, 0x3F800000, 0),
    ],
)
def test_subnormal_inputs(arch, mnemonic, mode, b, expected):
    assert (uniform_result(Bench(arch, mnemonic, mode=mode), 1, b, 0) == as_word(expected)).all()


def test_xf32_keeps_ten_bits_of_the_fraction():
    bench = Bench("gfx942", "v_mfma_f32_16x16x8_xf32")
    result = uniform_result(bench, as_word(1 + 2.0**-10 + 2.0**-11), as_word(1), 0)
    assert (result == as_word(8 + 2.0**-7)).all()


def test_gfx942_has_its_own_fp8():
    for arch, one in (("gfx942", 0x40), ("gfx950", 0x38)):
        bench = Bench(arch, "v_mfma_f32_16x16x32_fp8_fp8")
        assert (uniform_result(bench, one, one, 0) == as_word(8)).all()


def test_sparse_a_never_meets_the_rows_it_skips():
    bench = Bench("gfx942", "v_smfmac_f32_16x16x32_f16")
    vector = bench.registers.vector
    vector[:2], vector[32], vector[64:68] = 0x3C003C00, 0x44, 0  # the first two of every four
    vector[16:20:2], vector[17:20:2] = 0x3C003C00, 0x7E007E00  # ones, then NaN
    bench.run()
    assert (vector[64:68] == as_word(16)).all()


@pytest.mark.parametrize(("op_sel", "expected"), [(0, 0x3C004C80), (4, 0x4C401234)])
def test_gfx11_keeps_the_other_half_of_d(op_sel, expected):
    bench = Bench("gfx1100", "v_wmma_f16_16x16x16_f16", op_sel=op_sel)
    bench.registers.vector[64:72] = 0x3C001234
    assert (uniform_result(bench, 0x3C003C00, 0x3C003C00, 0x3C004000) == expected).all()


def test_gfx11_needs_its_second_copy_of_the_inputs():
    bench = Bench("gfx1100", "v_wmma_f32_16x16x16_f16")
    ones = np.repeat(np.uint32([0x3C003C00, 0]), 16)
    result = uniform_result(bench, ones, 0x3C003C00, 0)
    assert (result == np.repeat([as_word(16), 0], 16)).all()


@pytest.mark.parametrize(
    ("arch", "mnemonic", "modifiers", "named"),
    [
        ("gfx942", "v_mfma_f32_16x16x16_f16", {"cbsz": 1}, "cbsz:1"),
        ("gfx942", "v_mfma_f32_4x4x1_16b_f32", {"cbsz": 1, "abid": 2}, "abid:2"),
        ("gfx90a", "v_mfma_f64_16x16x4f64", {"blgp": 1}, "blgp"),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4", {"blgp": 5}, "blgp:5"),
        ("gfx950", "v_mfma_ld_scale_b32", {}, "no matrix instruction after it"),
        ("gfx1100", "v_wmma_i32_16x16x16_iu8", {"neg_hi": 1}, "neg_hi"),
        ("gfx1201", "v_swmmac_f32_16x16x32_f16", {"index_key": 2}, "index_key:2"),
        ("gfx1250", "v_wmma_f32_16x16x32_f16", {"neg_lo": 1}, "neg_lo"),
        ("gfx1250", "v_wmma_f32_16x16x16_f16", {}, "v_wmma_f32_16x16x16_f16"),
    ],
)
def test_undefined_forms_are_refused(arch, mnemonic, modifiers, named):
    with pytest.raises(GemmsmithError, match=f"{named}.* not modelled"):
        Bench(arch, mnemonic, **modifiers)
