"""The matrix instructions that the generator uses, and how lanes hold their operands.

An instruction multiplies `rows` x `k` by `k` x `rows`. Lane `l` holds row `l % rows` of either
input, and the groups of `rows` lanes divide K between them. Which k goes where does not matter
to a dot product as long as both inputs agree, so it is recorded only where they differ in
width or density. The emulator keeps tables of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from gemmsmith.isa.targets import Target
from gemmsmith.spec import formats as f
from gemmsmith.spec.formats import Format

Digits = tuple[tuple[int, str, int], ...]
"""(size, axis, stride), least significant first. `i` follows the first input, `j` the second."""


@dataclass(frozen=True)
class MatrixOp:
    mnemonic: str
    inputs: tuple[Format, Format]
    rows: int
    k: int
    cycles: int
    result_lanes: Digits
    result_registers: Digits
    modifiers: tuple[str, ...] = ()
    runs: tuple[int, int] | None = None
    """For each input, the consecutive stored elements in a lane before the next group's."""
    repeats_inputs: bool = False
    """Every group of lanes holds all of K."""
    index_selector: str | None = None
    """Set if the first input holds two of every four k, and the last operand says which: the
    modifier that picks a part of that register."""
    indices_in_order: bool = False
    """Each group of lanes has the indices of one run of K, whichever elements it holds."""
    scales_per_lane: int = 0
    """Bytes of each scale register in use: one, picked by `op_sel`, or all four."""
    unit_scales: bool = False
    """It takes scales, and is given the constant 0, which stands for a scale of 1."""
    stepping: str = ""
    """Set if it is used only in code whose oldest stepping is this."""


_FP8_OCP = {"fp8": f.FP8, "bf8": f.BF8}
_FP8_FNUZ = {"fp8": f.FP8_FNUZ, "bf8": f.BF8_FNUZ}
_HALVES = {"f16": f.F16, "bf16": f.BF16}
_MX_CODES = {
    **{f.MXFP8: (0, "FP8"), f.MXBF8: (1, "BF8"), f.MXFP6: (2, "FP6"), f.MXBF6: (3, "BF6")},
    f.MXFP4: (4, "FP4"),
}
_FP8_KS = {"A0": 64, "B0": 128}
"""Of gfx1250's deepest WMMA on 8-bit floats."""
_SIGNED = ("neg_lo:[1,1,0]",)

_MFMA_RESULTS: dict[int, tuple[Digits, Digits]] = {
    16: (((16, "j", 1), (4, "i", 4)), ((4, "i", 1),)),
    32: (((32, "j", 1), (2, "i", 4)), ((4, "i", 1), (4, "i", 8))),
}


def _interleaved_results(groups: int) -> tuple[Digits, Digits]:
    return ((16, "j", 1), (groups, "i", 1)), ((16 // groups, "i", groups),)


_WMMA_RESULTS: dict[int, tuple[Digits, Digits]] = {
    32: (((16, "j", 1), (2, "i", 8)), ((8, "i", 1),)),
    64: (((16, "j", 1), (2, "i", 8), (2, "i", 4)), ((4, "i", 1),)),
}


def _pairs(kinds: dict[str, Format]) -> Iterator[tuple[str, Format, Format]]:
    for (a_name, a), (b_name, b) in product(kinds.items(), repeat=2):
        yield f"{a_name}_{b_name}", a, b


def _mx_runs(a: Format, b: Format) -> tuple[int, int]:
    return 16 if a.bits == 8 else 32, 16 if b.bits == 8 else 32


def _mfma(pattern: str, a: Format, b: Format, k: int, cycles: int) -> list[MatrixOp]:
    """The 16x16 instruction, and the 32x32 one that has half its K and twice its cycles."""
    return [
        MatrixOp(
            pattern.format(f"{rows}x{rows}x{k * 16 // rows}"),
            (a, b),
            rows,
            k * 16 // rows,
            cycles * rows // 16,
            *_MFMA_RESULTS[rows],
        )
        for rows in (16, 32)
    ]


def _smfmac(pattern: str, a: Format, b: Format, scale: int) -> list[MatrixOp]:
    # Where the dense input takes eight registers, it is laid out as two of four.
    runs = (128 // a.bits, 128 // b.bits) if scale > 1 else None
    ops = _mfma(pattern, a, b, 512 * scale // a.bits, 16)
    return [replace(op, index_selector="abid", runs=runs) for op in ops]


def _f64_mfma(mnemonic: str, cycles: int) -> MatrixOp:
    return MatrixOp(mnemonic, (f.F64, f.F64), 16, 4, cycles, *_interleaved_results(4))


def _cdna1(wave: int) -> Iterator[MatrixOp]:
    yield from _mfma("v_mfma_f32_{}f32", f.F32, f.F32, 4, 32)
    yield from _mfma("v_mfma_f32_{}f16", f.F16, f.F16, 16, 32)
    yield from _mfma("v_mfma_f32_{}bf16", f.BF16, f.BF16, 8, 32)
    yield from _mfma("v_mfma_i32_{}i8", f.I8, f.I8, 16, 32)


def _cdna2(wave: int) -> Iterator[MatrixOp]:
    yield from (op for op in _cdna1(wave) if f.BF16 not in op.inputs)
    yield from _mfma("v_mfma_f32_{}bf16_1k", f.BF16, f.BF16, 16, 32)
    yield _f64_mfma("v_mfma_f64_16x16x4f64", 32)


def _since_cdna3(scale: int, fp8: dict[str, Format]) -> Iterator[MatrixOp]:
    """CDNA 4 has CDNA 3's instructions with `scale` times the K, and slower f64."""
    yield _f64_mfma("v_mfma_f64_16x16x4_f64", 32 * scale)
    yield from _mfma("v_mfma_f32_{}_f32", f.F32, f.F32, 4, 32)
    yield from _mfma("v_mfma_i32_{}_i8", f.I8, f.I8, 32 * scale, 16)
    yield from _smfmac("v_smfmac_i32_{}_i8", f.I8, f.I8, scale)
    for name, half in _HALVES.items():
        yield from _mfma("v_mfma_f32_{}_" + name, half, half, 16 * scale, 16)
        yield from _smfmac("v_smfmac_f32_{}_" + name, half, half, scale)
    for name, a, b in _pairs(fp8):
        yield from _smfmac("v_smfmac_f32_{}_" + name, a, b, scale)


def _cdna3(wave: int) -> Iterator[MatrixOp]:
    yield from _since_cdna3(1, _FP8_FNUZ)
    yield from _mfma("v_mfma_f32_{}_xf32", f.XF32, f.XF32, 8, 16)
    for name, a, b in _pairs(_FP8_FNUZ):
        yield from _mfma("v_mfma_f32_{}_" + name, a, b, 32, 16)


def _cdna4(wave: int) -> Iterator[MatrixOp]:
    yield from _since_cdna3(2, _FP8_OCP)
    for _, a, b in _pairs(_FP8_OCP):
        kinds = tuple(name for name, x in (("cbsz:1", a), ("blgp:1", b)) if x == f.BF8)
        for op in _mfma("v_mfma_f32_{}_f8f6f4", a, b, 128, 32):
            yield replace(op, modifiers=kinds)
    for a, b in product(_MX_CODES, repeat=2):
        kinds = (f"cbsz:{_MX_CODES[a][0]}", f"blgp:{_MX_CODES[b][0]}")
        cycles = 32 if 8 in (a.bits, b.bits) else 16
        for op in _mfma("v_mfma_scale_f32_{}_f8f6f4", a, b, 128, cycles):
            yield replace(op, modifiers=kinds, runs=_mx_runs(a, b), scales_per_lane=1)


def _wmma(pattern: str, a: Format, b: Format, k: int, cycles: int, wave: int) -> MatrixOp:
    return MatrixOp(
        pattern.format(f"16x16x{k}"),
        (a, b),
        16,
        k,
        cycles,
        *_WMMA_RESULTS[wave],
        modifiers=_SIGNED if a.is_integer else (),
    )


def _narrow_types(fp8: dict[str, Format]) -> Iterator[tuple[str, Format, Format]]:
    """The endings of WMMA names, for inputs of 16 bits and less."""
    yield from ((f"f32_{{}}_{name}", half, half) for name, half in _HALVES.items())
    yield from ((f"f32_{{}}_{name}", a, b) for name, a, b in _pairs(fp8))
    yield "i32_{}_iu8", f.I8, f.I8


def _rdna3(wave: int) -> Iterator[MatrixOp]:
    lanes, registers = _interleaved_results(wave // 16)
    for ending, a, b in _narrow_types({}):
        op = _wmma("v_wmma_" + ending, a, b, 16, 32, wave)
        yield replace(op, result_lanes=lanes, result_registers=registers, repeats_inputs=True)


def _rdna4(wave: int) -> Iterator[MatrixOp]:
    for ending, a, b in _narrow_types(_FP8_OCP):
        yield _wmma("v_wmma_" + ending, a, b, 16, a.bits, wave)
        sparse = _wmma("v_swmmac_" + ending, a, b, 32, a.bits, wave)
        yield replace(sparse, index_selector="index_key")


def _cdna5(wave: int) -> Iterator[MatrixOp]:
    yield _wmma("v_wmma_f32_{}_f32", f.F32, f.F32, 4, 16, wave)
    for ending, a, b in _narrow_types(_FP8_OCP):
        cycles = 16 if a.is_integer else 8
        if a.is_integer or a.bits == 16:
            yield _wmma("v_wmma_" + ending, a, b, 512 // a.bits, cycles, wave)
        else:
            for stepping, k in _FP8_KS.items():
                yield replace(_wmma("v_wmma_" + ending, a, b, k, k // 16, wave), stepping=stepping)
        sparse = _wmma("v_swmmac_" + ending, a, b, 1024 // a.bits, cycles, wave)
        runs = 128 // a.bits, 256 // a.bits
        yield replace(sparse, index_selector="index_key", runs=runs, indices_in_order=True)
    for a, b in product(_MX_CODES, repeat=2):
        cycles = 4 if a == b == f.MXFP4 else 8
        kinds = tuple(
            f"matrix_{side}_fmt:MATRIX_FMT_{_MX_CODES[x][1]}" for side, x in (("a", a), ("b", b))
        )
        op = _wmma("v_wmma_scale_f32_{}_f8f6f4", a, b, 128, cycles, wave)
        yield replace(op, modifiers=kinds, runs=_mx_runs(a, b), scales_per_lane=4)
        if a.bits == b.bits == 8:  # A0's only way to multiply 128 of plain fp8 at once
            first, second = (_FP8_OCP[_MX_CODES[each][1].lower()] for each in (a, b))
            plain = first, second
            yield replace(op, inputs=plain, modifiers=kinds, unit_scales=True, stepping="A0")


_FAMILIES = {
    "cdna1": _cdna1,
    "cdna2": _cdna2,
    "cdna3": _cdna3,
    "cdna4": _cdna4,
    "cdna5": _cdna5,
    "rdna3": _rdna3,
    "rdna4": _rdna4,
}


@cache
def matrix_ops(target: Target) -> tuple[MatrixOp, ...]:
    ops = _FAMILIES[target.matrix](target.wave_size) if target.matrix else ()
    return tuple(op for op in ops if op.stepping in ("", target.stepping.oldest))
