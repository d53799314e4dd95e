"""Every compiled kernel of the tests, by a name such as `gfx942/triton/gemm-bf16-TN-128x128x32`.

case = CATALOGUE[name].build()
case.run()                          # Result(findings=[], mismatch="")
case.run(edited(case.assembly))     # the same launch, with other code
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

from tests.support import opencl_cases, triton_cases
from tests.support.case import Case

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")


@dataclass(frozen=True)
class Entry:
    arch: str
    build: Callable[[], Case]
    contains: tuple[str, ...] = ()  # patterns that its assembly must match
    quick: bool = False  # part of the default tests


CATALOGUE: dict[str, Entry] = {}


def _add(builder, arch, *args, contains=(), quick=False, **options):
    words = [builder.__name__, *args, *(f"{name}={value}" for name, value in options.items())]
    label = "-".join("x".join(map(str, w)) if isinstance(w, tuple) else str(w) for w in words)
    compiler = builder.__module__.rpartition(".")[2].removesuffix("_cases")
    entry = Entry(arch, partial(builder, arch, *args, **options), tuple(contains), quick)
    CATALOGUE[f"{arch}/{compiler}/{label}"] = entry


def _add_opencl(arch):
    cases = opencl_cases
    _add(cases.gemm, arch, "f32", 32, quick=True)
    for kind, tile in (("f16", 64), ("f64", 16), ("i8", 32)):
        _add(cases.gemm, arch, kind, tile)
    _add(cases.reduction, arch, quick=arch in ("gfx942", "gfx1201"))
    _add(cases.softmax, arch, quick=arch in ("gfx90a", "gfx1100"))
    _add(cases.attention, arch)
    _add(cases.calls, arch, contains=[r"s_swap_?pc", "flat_load"], quick=arch == "gfx950")
    for dtype in ("int32", "uint64"):
        _add(cases.atomics, arch, dtype)
    for dtype in ("int8", "uint16", "int32", "uint32", "int64"):
        _add(cases.integers, arch, dtype)
    for dtype in ("int16", "uint32", "int64"):
        _add(cases.integers, arch, dtype, uniform=True)
    _add(cases.packed_integers, arch)
    if arch in TARGETS:
        _add(cases.narrow, arch)
        _add(cases.accesses, arch)
    if arch in ("gfx1100", "gfx1201"):
        _add(cases.narrow, arch, wave_size=64)
    for kind in ("f16", "f32", "f64"):
        _add(cases.floats, arch, kind)
    if arch in ("gfx1201", "gfx1250"):  # their scalar unit has floats
        _add(cases.floats, arch, "f16", uniform=True)
        _add(cases.floats, arch, "f32", uniform=True)
    if arch in ("gfx1030", "gfx1100", "gfx1201"):
        for builder in (cases.gemm, cases.softmax, cases.calls):
            _add(builder, arch, wave_size=64)


def _add_triton(arch):
    cases = triton_cases
    _add(cases.gemm, arch, "bf16", "TN", (128, 128, 32), out="bf16", quick=True)
    _add(cases.gemm, arch, "f16", "NN", (64, 32, 32), (70, 45, 77), out="f16")
    _add(cases.gemm, arch, "f16", "NT", (64, 128, 64), num_warps=8)
    _add(cases.gemm, arch, "i8", "TT", (64, 64, 64))
    _add(cases.reduction, arch)
    _add(cases.softmax, arch, "f32")
    _add(cases.softmax, arch, "bf16")
    _add(cases.attention, arch, quick=arch in ("gfx942", "gfx1250"))
    _add(cases.locked_sum, arch)
    _add(cases.order, arch)
    for kind in ("f32", "f64"):
        _add(cases.functions, arch, kind)
    small = ("fp8_fnuz", "bf8_fnuz") if arch == "gfx942" else ("fp8", "bf8")
    for kind in ("f16", "bf16", *small):
        _add(cases.convert, arch, "f32", kind)
    for kind in small:
        _add(cases.convert, arch, kind, "f16")


# The instructions that tl.dot can be made to emit: input types, then each shape that they come in.
_LEGACY_MFMA = {
    "f32": ("v_mfma_f32_{}f32", "16x16x4", "32x32x2", "4x4x1"),
    "f16": ("v_mfma_f32_{}f16", "16x16x16", "32x32x8", "4x4x4"),
    "i8": ("v_mfma_i32_{}i8", "16x16x16", "32x32x8", "4x4x4"),
}
_MFMA = {
    "f64": ("v_mfma_f64_{}_f64", "16x16x4"),
    "f32": ("v_mfma_f32_{}_f32", "16x16x4", "32x32x2", "4x4x1_16b"),
    "f16": ("v_mfma_f32_{}_f16", "16x16x16", "32x32x8", "4x4x4_16b"),
    "bf16": ("v_mfma_f32_{}_bf16", "16x16x16", "32x32x8", "4x4x4_16b"),
    "i8": ("v_mfma_i32_{}_i8", "16x16x32", "32x32x16", "4x4x4_16b"),
}
_WMMA = {
    "f16": ("v_wmma_f32_{}_f16", "16x16x16"),
    "bf16": ("v_wmma_f32_{}_bf16", "16x16x16"),
    "i8": ("v_wmma_i32_{}_iu8", "16x16x16"),
}


def _eight_bit(prefix, suffix, *shapes):
    # Triton swaps the operands, to store rows of D from neighbouring registers.
    return {
        f"{a}{suffix} {b}{suffix}": (f"{prefix}_f32_{{}}_{b}_{a}", *shapes)
        for a, b in product(("fp8", "bf8"), repeat=2)
    }


_DOTS = {
    "gfx908": _LEGACY_MFMA | {"bf16": ("v_mfma_f32_{}bf16", "16x16x8", "32x32x4", "4x4x2")},
    "gfx90a": _LEGACY_MFMA
    | {
        "f64": ("v_mfma_f64_{}f64", "16x16x4"),
        "bf16": ("v_mfma_f32_{}bf16_1k", "16x16x16", "32x32x8", "4x4x4"),
    },
    "gfx942": _MFMA
    | {"xf32": ("v_mfma_f32_{}_xf32", "16x16x8", "32x32x4")}
    | _eight_bit("v_mfma", "_fnuz", "16x16x32", "32x32x16"),
    "gfx950": _MFMA
    | {kind: (*_MFMA[kind], "16x16x32", "32x32x16") for kind in ("f16", "bf16")}
    | {"i8": (*_MFMA["i8"], "16x16x64", "32x32x32")}
    | _eight_bit("v_mfma", "", "16x16x32", "32x32x16")
    | {"fp8": ("v_mfma_f32_{}_f8f6f4", "16x16x128", "32x32x64")},
    "gfx1100": _WMMA,
    "gfx1201": _WMMA | _eight_bit("v_wmma", "", "16x16x16"),
    "gfx1250": {
        "f32": ("v_wmma_f32_{}_f32", "16x16x4"),
        "f16": ("v_wmma_f32_{}_f16", "16x16x32"),
        "bf16": ("v_wmma_f32_{}_bf16", "16x16x32"),
        "i8": ("v_wmma_i32_{}_iu8", "16x16x64"),
    }
    | _eight_bit("v_wmma", "", "16x16x64", "16x16x128"),
}


def _add_dot(arch, kinds, mnemonic, shape):
    """A tile as deep as the instruction, so that Triton can choose no deeper one."""
    kind, _, b_kind = kinds.partition(" ")
    m, _, k = (int(each) for each in shape.partition("_")[0].split("x"))
    tile = (4, 64, 64) if m == 4 else (32, 32, max(k, 8))
    options = {"b_kind": b_kind} if b_kind else {}
    if m > 4 and arch.startswith("gfx9"):
        options["matrix_instr_nonkdim"] = m
    contains = [rf"{mnemonic.format(shape)}\b"]
    _add(triton_cases.gemm, arch, kind, "TN", tile, contains=contains, num_warps=1, **options)


def _add_scaled(a, b):
    quick = (a, b) == ("fp8", "fp4")
    for side in (16, 32):
        contains = [f"v_mfma_scale_f32_{side}x{side}"]
        options = {"matrix_instr_nonkdim": side, "quick": quick and side == 16}
        _add(triton_cases.scaled_gemm, "gfx950", a, b, contains=contains, **options)
    _add(triton_cases.scaled_gemm, "gfx1250", a, b, contains=["v_wmma_scale_f32"], quick=quick)


def _add_data_paths():
    gemm, by_descriptor = triton_cases.gemm, triton_cases.descriptor_gemm
    direct = r"buffer_load_dwordx4 .* lds"
    asynchronous = "global_load_async_to_lds"
    for kind, tile, bits in (("bf16", (64, 64, 64), 16), ("fp8", (64, 64, 128), 8)):
        quick = bits == 16
        wanted = [f"ds_read_b64_tr_b{bits}", direct]
        _add(gemm, "gfx950", kind, "NT", tile, contains=wanted, quick=quick)
        wanted = [f"ds_load_tr{bits}_b", asynchronous]
        _add(gemm, "gfx1250", kind, "NT", tile, contains=wanted)
    _add(triton_cases.transposed_fp4_gemm, "gfx950", contains=["ds_read_b64_tr_b4"])
    _add(triton_cases.transposed_fp4_gemm, "gfx1250", contains=["ds_load_tr4_b64"])
    mover = ["tensor_load_to_lds", "tensor_store_from_lds"]
    _add(by_descriptor, "gfx1250", "bf16", "TN", contains=mover)
    _add(by_descriptor, "gfx1250", "f16", "TT", contains=[*mover, "ds_load_tr16"], quick=True)
    _add(by_descriptor, "gfx1250", "fp8", "TT", contains=[*mover, "ds_load_tr8"])
    for arch in ("gfx942", "gfx950"):  # two halves of the workgroup take turns: "ping-pong"
        _add(gemm, arch, "bf16", "TN", (256, 256, 64), (256, 256, 320), num_warps=8)
    for arch in ("gfx942", "gfx950", "gfx1250"):
        _add(gemm, arch, "f16", "TN", (64, 64, 64), (128, 64, 384), num_stages=3)


for _arch in ("gfx908", *TARGETS, "gfx1030"):
    _add_opencl(_arch)
for _arch in TARGETS:
    _add_triton(_arch)
for _arch, _rows in _DOTS.items():
    for _kinds, (_mnemonic, *_shapes) in _rows.items():
        for _shape in _shapes:
            _add_dot(_arch, _kinds, _mnemonic, _shape)
for _pair in (("fp8", "fp4"), ("fp4", "fp4"), ("fp4", "bf8"), ("fp8", "bf8")):
    _add_scaled(*_pair)
_add_data_paths()
