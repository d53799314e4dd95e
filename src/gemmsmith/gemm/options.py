"""Reading `NAME=VALUE` settings: the planner's, the epilogue's and the problem's."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.gemm.macs import KINDS as MACS
from gemmsmith.gemm.settings import MOST_WORKGROUPS, Settings
from gemmsmith.gemm.sink.partials import REDUCTIONS
from gemmsmith.gemm.work.kinds import STREAM_FORMS
from gemmsmith.lang.tile.feed.kinds import KINDS as FEEDS
from gemmsmith.spec.fields import SCALE_ORDERS, ProblemFields
from gemmsmith.spec.formats import Format
from gemmsmith.spec.fusion import Fusion
from gemmsmith.spec.problem import parse_extents
from gemmsmith.spec.rows import BATCHINGS

MOST_SPLITS = 1024
Parser = Callable[[str, str], Any]


def _number(low: int, high: int) -> Parser:
    def parse(name: str, text: str) -> int:
        if re.fullmatch(r"[0-9]{1,9}", text) and low <= int(text) <= high:
            return int(text)
        raise GemmsmithError(f"{name}={text} is refused: use a whole number from {low} to {high}.")

    return parse


def _one_of(*choices: str) -> Parser:
    def parse(name: str, text: str) -> str:
        if text not in choices:
            raise unknown_name(f"value for {name},", text, choices)
        return text

    return parse


def _flag(name: str, text: str) -> bool:
    yes = ("true", "yes", "on", "1")
    return _one_of(*yes, "false", "no", "off", "0")(name, text) in yes


def _pair(name: str, text: str) -> tuple[int, ...]:
    extents = parse_extents(text, name, "MxN, as in 2x2", range(2, 3))
    if 0 in extents:
        raise GemmsmithError(f"{name}={text} is refused: use numbers from 1 up.")
    return extents


def _power_of_two(name: str, text: str) -> int:
    return int(_one_of("1", "2", "4", "8", "16")(name, text))


def _square(name: str, text: str) -> int:
    return int(_one_of("16x16", "32x32")(name, text)[:2])


def _parsers(find_format: Callable[[str], Format]) -> dict[str, Parser]:
    def a_format(name: str, text: str) -> Format:
        return find_format(text)

    return {
        "waves": _pair,
        **dict.fromkeys(("k_waves", "stagger"), _power_of_two),
        "wave": lambda name, text: int(_one_of("32", "64")(name, text)),
        "mac": _one_of(*MACS),
        "instruction": _square,
        "unroll": _number(1, 16),
        "k_lanes": _number(1, 8),
        **dict.fromkeys(("feed", "feed_a", "feed_b"), _one_of(*FEEDS)),
        "lds_buffers": _number(1, 8),
        **dict.fromkeys(("workgroup_mapping", "band"), _number(1, 1024)),
        "split_k": _number(1, MOST_SPLITS),
        "reduction": _one_of(*REDUCTIONS),
        **dict.fromkeys(("stream_k", "multicast"), _flag),
        "stream": _one_of(*STREAM_FORMS),
        "resident_k": _number(0, 1 << 16),
        "workgroups": _number(1, MOST_WORKGROUPS),
        "stores": _one_of("direct", "lds"),
        "addressing": _one_of("buffer", "global"),
        "scale_type": lambda name, text: text,
        "batching": _one_of(*BATCHINGS),
        "scale_order": _one_of(*SCALE_ORDERS),
        "abi": lambda name, text: text,
        **dict.fromkeys(("bias", "alpha_vector"), _one_of("m", "n")),
        **dict.fromkeys(("bias_type", "aux", "gate", "scalars"), a_format),
        **dict.fromkeys(("scale_a", "scale_b"), _one_of("scalar", "vector")),
        **dict.fromkeys(("scale_c", "scale_d"), _one_of("scalar")),
        "activation": lambda name, text: text.replace("-", "_"),
        **dict.fromkeys(("amax", "strided"), _flag),
        "bias_gradient": _one_of("d", "a", "b"),
        "rounding": _one_of("nearest", "stochastic"),
    }


class Options(NamedTuple):
    settings: Settings
    fusion: Fusion
    problem: dict[str, Any]
    """Those of `ProblemFields` that are settings."""
    scalars: Format | None


def parse_values(given: Mapping[str, str], find_format: Callable[[str], Format]) -> dict[str, Any]:
    """Each setting by itself, whatever the others are."""
    parsers = _parsers(find_format)
    for name in given:
        if name not in parsers:
            raise unknown_name("setting", name, parsers)
    return {name: parsers[name](name, text) for name, text in given.items()}


def parse_options(
    tile: str | None, given: Mapping[str, str], find_format: Callable[[str], Format]
) -> Options:
    """From `--tile` and `--set`."""
    values = parse_values(given, find_format)
    if tile is not None:
        m, n, *block_k = parse_extents(tile, "--tile", "MxN[xK], as in 256x128x64", range(2, 4))
        if 0 in (m, n, *block_k):
            raise GemmsmithError(f"--tile {tile} is empty. The smallest is 16x16.")
        values |= {"tile": (m, n), "block_k": block_k[0] if block_k else None}
    if "feed" in values:
        if "feed_a" in values or "feed_b" in values:
            raise GemmsmithError("feed sets both feed_a and feed_b. Give either it or those.")
        values |= dict.fromkeys(("feed_a", "feed_b"), values["feed"])
    if "band" in values:
        if "workgroup_mapping" in values:
            raise GemmsmithError("band is another name for workgroup_mapping. Give one of them.")
        values["workgroup_mapping"] = values["band"]
    _require_companions(values)
    settings, fusion = (
        {field.name: values[field.name] for field in fields(kind) if field.name in values}
        for kind in (Settings, Fusion)
    )
    problem = {name: values[name] for name in ProblemFields.model_fields if name in values}
    return Options(Settings(**settings), Fusion(**fusion), problem, values.get("scalars"))


def _require_companions(values: Mapping[str, Any]) -> None:
    is_split = values.get("split_k", 1) > 1
    if values.get("stream_k") and "split_k" in values:
        raise GemmsmithError("--split-k and --stream-k are two ways to share K. Keep one.")
    needs = {
        "reduction": (is_split, "--split-k 2 or more"),
        "stream": (values.get("stream_k"), "--stream-k"),
        "workgroups": (
            values.get("stream_k") or values.get("resident_k"),
            "--stream-k or resident_k",
        ),
        "bias_type": (values.get("bias"), "--bias"),
    }
    for name, (present, companion) in needs.items():
        if name in values and not present:
            raise GemmsmithError(
                f"{name} applies only with {companion}. Add that, or leave it out."
            )
