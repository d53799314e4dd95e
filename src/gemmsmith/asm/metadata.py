"""Writing the YAML between `.amdgpu_metadata` and its end, without loading a YAML library."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_PLAIN = re.compile(r"[A-Za-z_.][\w.*-]*( [\w.*-]+)*", re.ASCII)
_NOT_A_STRING = re.compile(
    r"y|n|yes|no|true|false|on|off|null|\.?(inf|infinity|nan)|\.\d.*", re.IGNORECASE
)


class Tagged(str):
    """A scalar that is written back exactly as it was read."""


def metadata_lines(document: Mapping[str, Any]) -> list[str]:
    return [".amdgpu_metadata", "---", *_lines(document, ""), "...", ".end_amdgpu_metadata"]


def _lines(value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if _is_nested(item):
                yield f"{indent}{_scalar(key)}:"
                yield from _lines(item, indent + "  ")
            else:
                yield f"{indent}{_scalar(key)}: {_scalar(item)}"
        return
    for item in value:
        if _is_nested(item):
            first, *rest = _lines(item, indent + "  ")
            yield f"{indent}- {first.lstrip()}"
            yield from rest
        else:
            yield f"{indent}- {_scalar(item)}"


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple) and bool(value)


def is_guessed(text: str) -> bool:
    """Whether LLVM may take it for something other than a string, as it does even in quotes."""
    return bool(_NOT_A_STRING.fullmatch(text)) or not (text[:1].isalpha() or _PLAIN.fullmatch(text))


def _scalar(value: Any) -> str:
    if isinstance(value, Tagged):
        return value
    if not isinstance(value, str):
        return json.dumps(value)
    quoted = json.dumps(value, ensure_ascii=False)
    if is_guessed(value):
        return f"!str {quoted}"
    return value if _PLAIN.fullmatch(value) else quoted
