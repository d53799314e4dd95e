"""From the named fields of a log line or a table's row to the kernel and the size it asks for."""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.files.tables import whole_number
from gemmsmith.gemm.request import Request
from gemmsmith.spec.fields import SWITCHES
from gemmsmith.spec.formats import find_format
from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.tune.names import NO, YES, Fields, require_understood
from gemmsmith.tune.types import MX_SCALES, optional_type, types_of

LARGEST_K = 1 << 24
"""The timing model's own time grows with K, to minutes for the largest."""


class Call(NamedTuple):
    request: Request
    size: Size
    calls: int
    reads_c: bool = False
    """Whether beta is other than 0."""


_SCALES = {
    **dict.fromkeys(NO),
    **dict.fromkeys((*YES, "s", "scalar", "f32_r"), "scalar"),
    **dict.fromkeys(("2", "v", "vector"), "vector"),
    **dict.fromkeys(MX_SCALES, "block"),
}
_OTHER_SCALES = {
    str(number): f"a scaling by {form} for each {block} elements"
    for number, (form, block) in enumerate(product(("E8M0", "E4M3", "E5M3"), (32, 16)), 3)
}
"""By hipblaslt-bench's numbers."""
_SWITCHES = {
    "bias": ("bias", "m"),
    "scale_c": ("scale_c", "scalar"),
    "scale_d": ("scale_d", "scalar"),
    "alpha_vector": ("alpha_vector", "m"),
    "amax": ("amax", "true"),
    "shuffle_weights": ("feed_a", "shuffled"),
    "shuffle_a": ("feed_a", "shuffled"),
    "shuffle_b": ("feed_b", "shuffled"),
}
"""Fields that turn a setting on or off."""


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
    require_understood(fields)
    type_a, type_b, out_type, scalars = types_of(fields, defaults)
    settings = dict(defaults.settings) | ({"scalars": scalars} if scalars else {})
    switched: dict[str, Any] = {name: _is_on(fields, name) for name in SWITCHES if name in fields}
    request = replace(
        defaults,
        type=type_a,
        type_b=type_b,
        out_type=out_type,
        layout=_layout(fields, bool(find_format(type_a).part)) or defaults.layout,
        settings=_settings(fields, settings, out_type or type_a.partition("_as_")[0]),
        **switched,
    )
    return Call(request, size, calls, _reads_c(fields.get("beta", "0")))


def _reads_c(beta: str) -> bool:
    if beta in YES + NO:
        return beta in YES
    try:
        return float(beta.replace(",", ".")) != 0
    except ValueError:
        raise GemmsmithError(f"beta is {beta[:40]!r}. Write a number.") from None


def _extent(fields: Fields, name: str) -> int:
    if (text := fields.get(name)) is None:
        raise GemmsmithError(f"it gives no {name}.")
    if not 1 <= (extent := whole_number("a size", text)) < SIZE_LIMIT:
        raise GemmsmithError(f"a size is {extent}, and must be from 1 to {SIZE_LIMIT - 1:,}.")
    return extent


def _layout(fields: Fields, is_complex: bool) -> str | None:
    if "trans_a" not in fields and "trans_b" not in fields:
        return fields.get("layout")
    letters = {"c": "c" if is_complex else "t", "true": "t", "1": "t", "false": "n", "0": "n"}
    given = (fields.get(name, "n") for name in ("trans_a", "trans_b"))
    return "".join(letters.get(each, each) for each in given)


def _is_on(fields: Fields, name: str) -> bool:
    if (text := fields.get(name, "0")) not in YES + NO:
        raise GemmsmithError(f"{name} is {text[:40]!r}. Write True or False.")
    return text in YES


def _settings(fields: Fields, defaults: dict[str, str], out: str) -> tuple[tuple[str, str], ...]:
    settings: dict[str, str | None] = dict(defaults)
    turned_on = {setting for name, (setting, _) in _SWITCHES.items() if _is_on(fields, name)}
    for name, (setting, value) in _SWITCHES.items():
        if _is_on(fields, name):
            settings[setting] = value
        elif name in fields and defaults.get(setting) == value and setting not in turned_on:
            settings[setting] = None
    for name in ("scale_a", "scale_b"):
        if (text := fields.get(name, fields.get("scale_ab"))) is not None:
            if text not in _SCALES:
                kind = _OTHER_SCALES.get(text, "a scaling")
                raise GemmsmithError(f"{name} is {text[:40]!r}, {kind} that gemmsmith lacks.")
            settings[name] = None if _SCALES[text] == "block" else _SCALES[text]
    if activation := fields.get("activation"):
        settings["activation"] = {"none": None, "swish": "silu"}.get(activation, activation)
    if _is_on(fields, "use_e"):
        settings["aux"] = optional_type(fields, "aux_type") or out
    if _is_on(fields, "gradient"):
        if settings.get("activation"):
            settings["activation"] = f"d{settings['activation']}"
        if settings.pop("bias", None):
            settings["bias_gradient"] = fields.get("bias_source", "d")
    # Logs name a bias type even where there is no bias.
    bias_type = optional_type(fields, "bias_type") or settings.get("bias_type")
    settings["bias_type"] = settings.get("bias") and bias_type
    settings["batching"] = _batching(fields) or settings.get("batching")
    return tuple(sorted((name, value) for name, value in settings.items() if value))


def _batching(fields: Fields) -> str | None:
    if _is_on(fields, "grouped"):
        return "grouped"
    if (mode := fields.get("batch_mode", "0")) not in ("0", "1"):
        raise GemmsmithError(f"batch_mode is {mode[:40]!r}. Use 0 for strides, or 1 for pointers.")
    by_pointers = "gemm_batched" in fields.get("function", "") or mode == "1"
    return "pointers" if by_pointers else None
