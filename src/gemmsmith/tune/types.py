"""The types that a log line or a table's row asks for: those stored, and those multiplied."""

import re
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.spec.formats import Format, find_format
from gemmsmith.tune.names import NO, UNSET, Fields

_TYPE_SYNONYMS = {
    "f64": "d double float64 fp64",
    "f32": "s float float32 fp32",
    "c32": "c f32_c complex64 c10::complex<float>",
    "c64": "z f64_c complex128 c10::complex<double>",
    "xf32": "x tf32",
    "f16": "h half float16 fp16",
    "bf16": "bfloat16",
    "i8": "int8",
    "i32": "i int32",
    "fp8": "f8",
    "fp8ocp": "float8_e4m3fn",
    "bf8ocp": "float8_e5m2",
    "fp8fnuz": "f8_fnuz float8_e4m3fnuz",
    "bf8fnuz": "bf8_fnuz float8_e5m2fnuz",
    "mxfp6": "f6",
    "mxfp4": "f4 fp4 fp4x2 float4_e2m1fn_x2",
}
_TYPES = {word: name for name, words in _TYPE_SYNONYMS.items() for word in words.split()}
_WITH_BLOCK_SCALES = {"fp8": "mxfp8", "fp8ocp": "mxfp8", "mxfp6": "mxfp6", "mxfp4": "mxfp4"}

MX_SCALES = ("3", "1001")

_HIPBLAS_WORDS = {"16bf": "bf16", "16f": "f16", "32f": "f32", "64f": "f64", "32i": "i32"}
_EIGHT_BIT_PAIR = re.compile(r"(b?f8)(b?f8)?(?:_(fnuz|ocp))?")
_ALTERNATE_F16, _PACKED_I8, _STOCHASTIC = 4 | 16, 1, 32
"""Bits of `rocblas_gemm_flags`."""


class Types(NamedTuple):
    a: str
    b: str
    out: str | None
    scalars: str | None


def type_named(text: str) -> str:
    word = re.sub(r"^(torch|at|dtypes|np)\.|_r$", "", text)
    if word not in _TYPES and (word.endswith("_c") or "complex" in word):
        raise GemmsmithError(f"{text} is complex, and kernels take only those of f32 and f64.")
    return _TYPES.get(word, word)


def optional_type(fields: Fields, name: str) -> str | None:
    text = fields.get(name, UNSET[0]).removesuffix(" type")
    return None if text in UNSET else type_named(text)


def types_of(fields: Fields, defaults: Request) -> Types:
    inputs, out = _stored(fields, defaults)
    _require_plain_flags(fields, inputs)
    accumulator, multiplied = _computed(fields, inputs)
    a, b = (_as_multiplied(*pair) for pair in zip(inputs, multiplied, strict=True))
    for name, form in (("scale_a", find_format(a)), ("scale_b", find_format(b))):
        _require_scaled_after(form, fields.get(name, fields.get("scale_ab", "0")))
    is_whole = inputs == ["i8", "i8"] and out in (None, "i32")
    in_floats = is_whole and "f32" in (accumulator, optional_type(fields, "scale_type"))
    return Types(a, b, "f32" if out == "xf32" else out, "f32" if in_floats else None)


def _stored(fields: Fields, defaults: Request) -> tuple[list[str], str | None]:
    def first(*names: str) -> str | None:
        return next((type_named(fields[name]) for name in names if name in fields), None)

    a, b = first("type_a", "type_weights"), first("type_b", "type_tokens")
    both, out = first("type", "precision"), first("type_d", "out_type", "type_c")
    # Beside a type for each input, a plain one can only be the output's.
    out = out or (both if a and b else first("precision")) or defaults.out_type
    if first("type_c") not in (None, out):
        raise GemmsmithError("C and D are of different types, and a kernel has one for both.")
    if not (both or defaults.type_b):
        # As with --type, the type of what the line calls A is also the other's.
        both = (b or first("type_weights")) if "order" in fields else a
    inputs = [a or both or defaults.type, b or both or defaults.type_b or defaults.type]
    for side, name in enumerate(("scale_a", "scale_b")):
        if fields.get(name, fields.get("scale_ab")) in MX_SCALES:
            if inputs[side] not in _WITH_BLOCK_SCALES:
                raise GemmsmithError(f"gemmsmith has no MX format of {inputs[side]}.")
            inputs[side] = _WITH_BLOCK_SCALES[inputs[side]]
    return inputs, out


def _require_scaled_after(form: Format, scale: str) -> None:
    if form.rounded_to and form.rounded_to.bits == 8 and scale not in (*NO, "2", "v", "vector"):
        raise GemmsmithError(
            f"hipBLASLt scales {form.stored} before it rounds it to 8 bits, and our kernels scale "
            "the accumulators. Store the input in 8 bits, or give --compute_type f32_f16_r."
        )


def _require_plain_flags(fields: Fields, inputs: list[str]) -> None:
    text = fields.get("flags", "0")
    flags = int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0
    if "f16" in inputs and (flags & _ALTERNATE_F16 or "alt_impl" in text):
        raise GemmsmithError(
            f"flags {text[:40]} cuts f16 to bf16, and kernels round only to nearest. "
            "For that, give --compute_type f32_bf16_r in its place."
        )
    if flags & _STOCHASTIC or (flags & _PACKED_I8 and "i8" in inputs):
        what = "stochastic rounding of inputs" if flags & _STOCHASTIC else "i8 packed in fours"
        raise GemmsmithError(f"flags {flags} asks for {what}, which gemmsmith lacks.")


def _computed(fields: Fields, inputs: list[str]) -> tuple[str | None, list[str | None]]:
    """The type of the accumulators, and what each input is multiplied as, where the line says."""
    accumulator, within = _compute_type(fields["compute"]) if "compute" in fields else (None, "")
    if fields.get("math_mode", "0") not in ("0", "1", "default"):
        raise GemmsmithError(f"math_mode is {fields['math_mode'][:40]!r}. Use 0, or 1 for xf32.")
    multiplied: list[str | None] = [None, None]
    if fields.get("math_mode") == "1":
        multiplied = ["xf32"] * 2
    elif pair := _EIGHT_BIT_PAIR.fullmatch(within):
        multiplied = [
            _TYPES.get(each, each) + (pair[3] or "") for each in (pair[1], pair[2] or pair[1])
        ]
    elif within:
        multiplied = [type_named(within)] * 2
    elif accumulator == "f32" and "order" not in fields:
        # Of two widths, hipBLASLt multiplies the narrower, unless the compute type names another.
        narrow, wide = sorted(map(find_format, inputs), key=lambda form: form.bits)
        if narrow.bits < wide.bits <= 32 and not (narrow.scaled or narrow.is_integer):
            multiplied = [min(inputs, key=lambda name: find_format(name).bits)] * 2
    if accumulator:
        _require_accumulator(accumulator, inputs)
    given = (optional_type(fields, f"compute_{side}") for side in "ab")
    return accumulator, [own or usual for own, usual in zip(given, multiplied, strict=True)]


def _compute_type(text: str) -> tuple[str, str]:
    """The type of the accumulators, and perhaps of what is multiplied: `f32_bf16_r` has both."""
    word = re.sub(r"^(c_|c(?=[0-9])|(hip|cu)blas_compute_)|_r$|_pedantic|_fast", "", text)
    first, _, rest = word.partition("_")
    accumulator = type_named(_HIPBLAS_WORDS.get(first, first))
    within = _HIPBLAS_WORDS.get(rest, rest)
    if within == "c":  # Each part of a complex sum.
        within = ""
    if accumulator in ("xf32", "f16", "bf16") and not within:
        return "f32", accumulator  # Accumulators in f32 lose nothing that narrower ones would keep.
    if accumulator not in ("f32", "f64", "i32") or (within and accumulator != "f32"):
        raise GemmsmithError(f"the compute type is {text[:40]!r}, which gemmsmith lacks.")
    return accumulator, within


def _require_accumulator(accumulator: str, inputs: list[str]) -> None:
    own = "f64" if {"f64", "c64"} & {*inputs} else "i32" if inputs == ["i8", "i8"] else "f32"
    # With i8, a compute type of f32 is that of the epilogue.
    if accumulator != own and (accumulator, own) != ("f32", "i32"):
        raise GemmsmithError(
            f"the compute type is {accumulator}, and kernels sum "
            f"{' and '.join(dict.fromkeys(inputs))} "
            f"in {own}."
        )


def _as_multiplied(stored: str, multiplied: str | None) -> str:
    if multiplied == "xf32":
        return "xf32" if stored == "f32" else stored
    form = find_format(stored)
    # An MX input's elements have a type of their own, which may be what the line names.
    if multiplied in (None, stored) or (
        form.scaled and _WITH_BLOCK_SCALES.get(multiplied or "") == stored
    ):
        return stored
    return f"{form.stored if form.rounded_to else stored}_as_{multiplied}"
