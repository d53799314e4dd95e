"""From the named fields of a log line or a table's row to the kernel and the size it asks for.

Every reader gives its fields here, so one name means one thing in every format.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import SIZE_LIMIT, Size

Fields = Mapping[str, str]
"""By `field_name`, in lower case. Sizes are in BLAS order. What is not known here is ignored."""

LARGEST_K = 1 << 24
"""The timing model's own time grows with K, to minutes for the largest."""


class Call(NamedTuple):
    request: Request
    size: Size
    calls: int


_SYNONYMS = {
    "m": "m sizem",
    "n": "n sizen",
    "k": "k sizek",
    "batch": "batch b batchcount batches",
    "calls": "calls callcount count numcalls",
    "layout": "layout",
    "trans_a": "transa transposea",
    "trans_b": "transb transposeb",
    "type": "type dtype datatype indtype qdtypew",
    "precision": "precision r",
    "type_a": "atype typea",
    "type_b": "btype typeb",
    "type_c": "ctype",
    "out_type": "outtype outdtype otype outputdtype",
    "compute": "computetype",
    "math_mode": "mathmode",
    "bias": "bias biasvector",
    "bias_type": "biastype",
    "bias_source": "biassource",
    "activation": "activation activationtype",
    "gradient": "gradient",
    "use_e": "usee",
    "aux_type": "auxtype",
    "amax": "amaxd",
    "scale_ab": "scaleab",
    "scale_a": "scalea",
    "scale_b": "scaleb",
    "scale_c": "scalec",
    "scale_d": "scaled",
    "alpha_vector": "scalealphavector",
    "shuffle_a": "bpreshuffle swizzlea",  # AITER's B is the weights, which are BLAS A
    "shuffle_b": "swizzleb",
    "function": "function f rocblasfunction",
    "grouped": "groupedgemm",
    "batch_mode": "batchmode",
}
_NAMES = {word: name for name, words in _SYNONYMS.items() for word in words.split()}

_TYPE_SYNONYMS = {
    "f64": "d double float64 fp64",
    "f32": "s float float32 fp32",
    "xf32": "tf32",
    "f16": "h half float16 fp16",
    "bf16": "bfloat16",
    "i8": "int8",
    "i32": "int32",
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

_YES, _NO = ("true", "1", "1.0", "yes", "y", "t"), ("false", "0", "0.0", "no", "n", "f", "none")
_SCALES = {
    **dict.fromkeys(_NO),
    **dict.fromkeys((*_YES, "s", "scalar", "f32_r"), "scalar"),
    **dict.fromkeys(("2", "v", "vector"), "vector"),
    **dict.fromkeys(("3", "1001"), "block"),
}
_SWITCHES = {
    "bias": ("bias", "m"),
    "scale_c": ("scale_c", "scalar"),
    "scale_d": ("scale_d", "scalar"),
    "alpha_vector": ("alpha_vector", "m"),
    "amax": ("amax", "true"),
    "shuffle_a": ("feed_a", "shuffled"),
    "shuffle_b": ("feed_b", "shuffled"),
}
"""Fields that turn a setting on or off."""
_WHOLE = re.compile(r"\+?([0-9]+)(?:[.,](?!000$)0*)?|([1-9][0-9]{0,2}(?:[,.'_\s][0-9]{3})+)")


def field_name(text: str) -> str | None:
    """What we call a flag, a key or a column, if we know it."""
    word = text.strip().lower()
    # hipBLASLt's d_type is the output's, and PyTorch's dtype the inputs'.
    return "type_d" if word == "d_type" else _NAMES.get(re.sub(r"[\W_]+", "", word))


def call_of(fields: Fields, defaults: Request) -> Call:
    """`defaults` has the target, and whatever the fields leave open."""
    size = Size._make(_extent({"batch": "1", **fields}, name) for name in Size._fields)
    if size.k > LARGEST_K:
        raise GemmsmithError(
            f"k is {size.k:,}, and tuning stops at {LARGEST_K:,}. List that instead."
        )
    calls = whole_number("the call count", fields.get("calls", "1"))
    if not calls:
        raise GemmsmithError("the call count is 0.")
    type_a, type_b, out_type = _types(fields, defaults)
    request = replace(
        defaults,
        type=type_a,
        type_b=type_b,
        out_type=out_type,
        layout=_layout(fields) or defaults.layout,
        settings=_settings(fields, dict(defaults.settings), out_type or type_a),
    )
    return Call(request, size, calls)


def whole_number(name: str, text: str) -> int:
    """As a spreadsheet may write it: 8192, 8192.0, 8.192e+03 or 8,192."""
    if re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
        raise GemmsmithError(f"{name} is {text}, which reads two ways. Leave out the point.")
    if re.fullmatch(r"[0-9](\.[0-9]{1,18})?e\+?0?[0-9]", text) and float(text).is_integer():
        return int(float(text))
    if len(text) > 24 or not (match := _WHOLE.fullmatch(text)):
        raise GemmsmithError(f"{name} is {text[:40]!r}, not a whole number.")
    return int(re.sub(r"\D", "", match[1] or match[2]))


def _extent(fields: Fields, name: str) -> int:
    if (text := fields.get(name)) is None:
        raise GemmsmithError(f"it gives no {name}.")
    if not 1 <= (extent := whole_number("a size", text)) < SIZE_LIMIT:
        raise GemmsmithError(f"a size is {extent}, and must be from 1 to {SIZE_LIMIT - 1:,}.")
    return extent


def _type(text: str) -> str:
    word = re.sub(r"^(torch|at|dtypes|np)\.|_r$", "", text)
    if word in ("c", "z") or word.endswith("_c") or "complex" in word:
        raise GemmsmithError(f"{text} is complex, and gemmsmith multiplies real numbers.")
    return _TYPES.get(word, word)


def _types(fields: Fields, defaults: Request) -> tuple[str, str | None, str | None]:
    def first(*names: str) -> str | None:
        return next((_type(fields[name]) for name in names if name in fields), None)

    a, b = (first(name, "type", "precision") for name in ("type_a", "type_b"))
    inputs = [a or defaults.type, b or a or defaults.type_b or defaults.type]
    out = first("type_d", "out_type", "type_c", "precision") or defaults.out_type
    if first("type_c") not in (None, out):
        raise GemmsmithError("C and D are of different types, and a kernel has one for both.")
    if "xf32" in fields.get("compute", "") or fields.get("math_mode") == "1":
        inputs = ["xf32" if each == "f32" else each for each in inputs]
    for side, name in enumerate(("scale_a", "scale_b")):
        if _SCALES.get(fields.get(name, "0")) == "block":
            if inputs[side] not in _WITH_BLOCK_SCALES:
                raise GemmsmithError(f"gemmsmith has no MX format of {inputs[side]}.")
            inputs[side] = _WITH_BLOCK_SCALES[inputs[side]]
    return inputs[0], inputs[1], "f32" if out == "xf32" else out


def _layout(fields: Fields) -> str | None:
    if "trans_a" not in fields and "trans_b" not in fields:
        return fields.get("layout")
    letters = {"c": "t", "true": "t", "1": "t", "false": "n", "0": "n"}
    given = (fields.get(name, "n") for name in ("trans_a", "trans_b"))
    return "".join(letters.get(each, each) for each in given)


def _is_on(fields: Fields, name: str) -> bool:
    if (text := fields.get(name, "0")) not in _YES + _NO:
        raise GemmsmithError(f"{name} is {text[:40]!r}. Write True or False.")
    return text in _YES


def _settings(fields: Fields, defaults: dict[str, str], out: str) -> tuple[tuple[str, str], ...]:
    settings: dict[str, str | None] = dict(defaults)
    for name, (setting, value) in _SWITCHES.items():
        if _is_on(fields, name):
            settings[setting] = value
        elif name in fields and settings.get(setting) == value:
            settings[setting] = None
    for name in ("scale_a", "scale_b"):
        if (text := fields.get(name, fields.get("scale_ab"))) is not None:
            if text not in _SCALES:
                raise GemmsmithError(f"{name} is {text[:40]!r}, a scaling that gemmsmith lacks.")
            settings[name] = None if _SCALES[text] == "block" else _SCALES[text]
    if activation := fields.get("activation"):
        settings["activation"] = {"none": None, "swish": "silu"}.get(activation, activation)
    if _is_on(fields, "use_e"):
        settings["aux"] = _optional_type(fields, "aux_type") or out
    if _is_on(fields, "gradient"):
        if settings.get("activation"):
            settings["activation"] = f"d{settings['activation']}"
        if settings.pop("bias", None):
            settings["bias_gradient"] = fields.get("bias_source", "d")
    # Logs name a bias type even where there is no bias.
    bias_type = _optional_type(fields, "bias_type") or settings.get("bias_type")
    settings["bias_type"] = settings.get("bias") and bias_type
    settings["batching"] = _batching(fields) or settings.get("batching")
    return tuple(sorted((name, value) for name, value in settings.items() if value))


def _optional_type(fields: Fields, name: str) -> str | None:
    text = fields.get(name, "default")
    return None if text in ("default", "none", "invalid", "non-supported") else _type(text)


def _batching(fields: Fields) -> str | None:
    if _is_on(fields, "grouped"):
        return "grouped"
    by_pointers = "gemm_batched" in fields.get("function", "") or fields.get("batch_mode") == "1"
    return "pointers" if by_pointers else None
