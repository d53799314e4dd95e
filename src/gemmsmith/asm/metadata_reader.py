"""The YAML between `.amdgpu_metadata` and its end, as values that keep LLVM's typing."""

import json
import re
from typing import Any

import yaml

from gemmsmith.asm.lines import Line, syntax_error
from gemmsmith.asm.metadata import Tagged, is_guessed

DEEPEST_NESTING = 32

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INTEGER = re.compile(r"0|-?[1-9]\d{0,18}")
_TRUTH = {"true": True, "false": False}


def read_metadata(body: list[Line], opening: Line, name: str) -> dict[str, Any]:
    """LLVM types scalars by its own rules, so the document is built from the parser's events."""
    documents: list[Any] = []
    open_nodes: list[list[Any]] = [documents]
    at, reason = None, ""
    try:
        for event in yaml.parse("\n".join(line.code for line in body), _LOADER):
            at = event.start_mark
            if isinstance(event, yaml.ScalarEvent):
                open_nodes[-1].append(_scalar(event))
            elif isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append([])
            elif isinstance(event, yaml.SequenceEndEvent):
                items = open_nodes.pop()
                open_nodes[-1].append(items)
            elif isinstance(event, yaml.MappingEndEvent):
                items = open_nodes.pop()
                open_nodes[-1].append(dict(zip(items[::2], items[1::2], strict=True)))
            if isinstance(event, yaml.AliasEvent) or len(open_nodes) > DEEPEST_NESTING:
                reason = f"aliases and nesting past {DEEPEST_NESTING} levels are not allowed"
                break
    except yaml.YAMLError as error:
        at, reason = getattr(error, "problem_mark", at), getattr(error, "problem", "bad character")
    except TypeError:
        reason = "a key must be a scalar"
    if not reason and documents and isinstance(documents[0], dict):
        return documents[0]
    line = body[min(at.line, len(body) - 1)] if at and reason else opening
    column = line.code[at.column :] if at and reason else ""
    raise syntax_error(name, line, f"bad metadata: {reason or 'expected a mapping'}", column)


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag == "!str":
        return text
    if event.tag and event.tag.startswith("!"):
        return Tagged(f"{event.tag} {json.dumps(text)}")
    if _INTEGER.fullmatch(text):
        return int(text)
    if text in _TRUTH:
        return _TRUTH[text]
    if not is_guessed(text):
        return text
    return Tagged(json.dumps(text, ensure_ascii=False) if event.style else text)
