"""The choices that a user can take away from the planner."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.spec.problem import parse_extents


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the planner."""

    tile: tuple[int, int] | None = None
    depth: int | None = None
    waves: tuple[int, int] | None = None
    wave: int | None = None
    mac: str | None = None
    instruction: int | None = None
    unroll: int | None = None
    feed_a: str | None = None
    feed_b: str | None = None
    lds_buffers: int | None = None
    band: int | None = None


def _number(low: int, high: int) -> Callable[[str, str], int]:
    def parse(name: str, text: str) -> int:
        if re.fullmatch(r"[0-9]{1,9}", text) and low <= int(text) <= high:
            return int(text)
        raise GemmsmithError(f"{name}={text} is refused: use a whole number from {low} to {high}.")

    return parse


def _pair(name: str, text: str) -> tuple[int, ...]:
    extents = parse_extents(text, name, "MxN, as in 2x2", range(2, 3))
    if 0 in extents:
        raise GemmsmithError(f"{name}={text} is refused: use numbers from 1 up.")
    return extents


def _square(name: str, text: str) -> int:
    rows, columns = _pair(name, text)
    if rows != columns:
        raise GemmsmithError(f"{name}={text} is refused: use 16x16 or 32x32.")
    return rows


def _word(name: str, text: str) -> str:
    return text


_PARSERS: dict[str, Callable[[str, str], Any]] = {
    "waves": _pair,
    "wave": _number(32, 64),
    "mac": _word,
    "instruction": _square,
    "unroll": _number(1, 16),
    "feed_a": _word,
    "feed_b": _word,
    "lds_buffers": _number(1, 3),
    "band": _number(1, 1024),
}
_BOTH_FEEDS = "feed"


def parse_settings(tile: str | None, given: Mapping[str, str]) -> Settings:
    """From `--tile` and `--set`."""
    values: dict[str, Any] = {}
    if tile is not None:
        m, n, *depth = parse_extents(tile, "--tile", "MxN[xK], as in 256x128x64", range(2, 4))
        if 0 in (m, n, *depth):
            raise GemmsmithError(f"--tile {tile} is empty. The smallest is 16x16.")
        values |= {"tile": (m, n), "depth": depth[0] if depth else None}
    if _BOTH_FEEDS in given:
        if "feed_a" in given or "feed_b" in given:
            raise GemmsmithError("feed sets both feed_a and feed_b. Give either it or those.")
        values |= dict.fromkeys(("feed_a", "feed_b"), given[_BOTH_FEEDS])
    for name, text in given.items():
        if name in _PARSERS:
            values[name] = _PARSERS[name](name, text)
        elif name != _BOTH_FEEDS:
            raise unknown_name("setting", name, [*_PARSERS, _BOTH_FEEDS])
    return Settings(**values)
