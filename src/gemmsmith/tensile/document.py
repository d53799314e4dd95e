"""A YAML file as a tree that knows its lines.

Scalars stay text until a caller asks for the type that the key declares. So `"False"` is false,
`010` is ten, and a name such as `no` or `1e3` stays a name. Tags construct nothing.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Union

import yaml

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.files import read_text
from gemmsmith.tensile.refusals import refuse

LARGEST_FILE = 128 << 20
DEEPEST_NESTING = 32
MOST_ALIASED = 2_000_000
"""Values that a file's aliases may stand for, all told."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TRUTH = dict.fromkeys(("true", "yes", "on"), 1) | dict.fromkeys(("false", "no", "off"), 0)
_WHOLE = re.compile(r"([-+]?[0-9]{1,19})(?:\.0*)?")
_HEX = re.compile(r"0x[0-9a-f]{1,16}")
_REAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?")

_Content = Union[str, list["Node"], dict[str, "Node"], None]  # noqa: UP007


@dataclass(slots=True)
class Node:
    content: _Content
    file: str
    line: int
    """Of its key, if it has one."""
    key: str
    """The nearest key above it, for messages."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_list(self) -> bool:
        return isinstance(self.content, list)

    @property
    def is_map(self) -> bool:
        return isinstance(self.content, dict)

    def error(self, message: object) -> GemmsmithError:
        return GemmsmithError(f"{self.place}: {message}")

    def expected(self, what: str) -> GemmsmithError:
        content = self.content
        found = "a list" if self.is_list else "a map" if self.is_map else "nothing"
        found = repr(content[:40]) if isinstance(content, str) else found
        return self.error(f"{self.key or 'the file'} has {found} where it needs {what}.")

    def items(self) -> list["Node"]:
        """Null is an empty list."""
        if isinstance(self.content, list | None):
            return self.content or []
        raise self.expected("a list")

    def entries(self, known: Iterable[str] | None = None, kind: str = "key") -> dict[str, "Node"]:
        """Null is an empty map. A key outside `known` is refused, with the nearest name."""
        if not isinstance(self.content, dict | None):
            raise self.expected("a map of keys and values")
        entries = self.content or {}
        if known is None:
            return entries
        for key, node in entries.items():
            if key not in known:
                node.refuse_unknown(kind, known)
        return {key: node for key, node in entries.items() if key in known}

    def refuse_unknown(self, kind: str, known: Iterable[str]) -> None:
        refuse(f"{kind} {self.key}", lambda: self.error(unknown_name(kind, self.key[:80], known)))

    def need(self, key: str) -> "Node":
        if key not in self.entries():
            raise self.error(f"{key} is missing here. Add it.")
        return self.entries()[key]

    def text(self) -> str:
        if isinstance(self.content, str | None):
            return self.content or ""
        raise self.expected("text")

    def integer(self, low: int = -(2**63), high: int = 2**63) -> int:
        """Tensile's files write 0 and 1 as false and true too."""
        text = self.content.strip().lower() if isinstance(self.content, str) else ""
        if match := _WHOLE.fullmatch(text):
            value = int(match[1])
        elif _HEX.fullmatch(text):
            value = int(text, 16)
        elif text in _TRUTH:
            value = _TRUTH[text]
        else:
            raise self.expected("a whole number")
        if not low <= value <= high:
            raise self.expected(f"a whole number from {low:,} to {high:,}")
        return value

    def integers(self, low: int = -(2**63), high: int = 2**63) -> tuple[int, ...]:
        return tuple(item.integer(low, high) for item in self.items())

    def number(self) -> float:
        if isinstance(self.content, str) and _REAL.fullmatch(self.content.strip().lower()):
            return float(self.content)
        raise self.expected("a number")

    def flag(self) -> bool:
        try:
            return bool(self.integer(0, 1))
        except GemmsmithError:
            raise self.expected("true or false") from None

    def choice(self, names: Iterable[str]) -> str:
        """One of `names`, written in any letter case."""
        by_lower = {name.lower(): name for name in names}
        if (text := self.text().strip()).lower() not in by_lower:
            raise self.error(unknown_name(f"value for {self.key},", text[:80], by_lower.values()))
        return by_lower[text.lower()]


def read_document(path: Path) -> Node:
    return parse_document(read_text(path, LARGEST_FILE), str(path))


def parse_document(text: str, file: str, first_line: int = 1) -> Node:
    """`first_line` is where `text` begins in the file, if it is only a part."""
    try:
        return _Composer(file, first_line).compose(yaml.parse(text, _LOADER))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        reason = getattr(error, "problem", None) or "it has a character that text may not have"
        if "nesting depth" in reason:
            # Some builds of libyaml look ahead, and meet their own limit before ours.
            raise _too_deep(Node(None, file, line + first_line, ""), "far more") from None
        raise GemmsmithError(
            f"{file}:{line + first_line}: this is not valid YAML: {reason}. Check the brackets and "
            "the indentation, which takes spaces and no tabs."
        ) from None


def as_node(value: Any, file: str, key: str = "") -> Node:
    """Values that are already in memory, for the same readers."""
    content: _Content = None if value is None else str(value)
    if isinstance(value, dict):
        content = {str(name): as_node(item, file, str(name)) for name, item in value.items()}
    elif isinstance(value, list | tuple):
        content = [as_node(item, file, key) for item in value]
    return Node(content, file, 1, key)


@dataclass(slots=True)
class _Open:
    """A list or map whose end has not come yet."""

    node: Node
    anchor: str | None
    key: Node | None = None
    size: int = 1
    depth: int = 1
    """With `size`, as they would be with every alias written out."""


@dataclass
class _Composer:
    """Aliases share what they name, so a bomb is counted and never expanded."""

    file: str
    first_line: int
    aliased: int = 0
    anchors: dict[str, _Open] = field(default_factory=dict)

    def compose(self, events: Iterator[Any]) -> Node:
        root = Node([], self.file, self.first_line, "")
        stack = [_Open(root, None)]
        for event in events:
            kind, parent = type(event), stack[-1]
            if kind is yaml.ScalarEvent:
                is_null = not event.style and event.value in _NULLS
                node = self._node(None if is_null else sys.intern(event.value), event, parent)
                if event.anchor:
                    self.anchors[event.anchor] = _Open(node, None, depth=0)
                self._add(parent, node, 1, 0)
            elif kind is yaml.AliasEvent:
                self._alias(event, parent, len(stack))
            elif kind is yaml.SequenceStartEvent or kind is yaml.MappingStartEvent:
                node = self._node([] if kind is yaml.SequenceStartEvent else {}, event, parent)
                _check_depth(node, len(stack))
                stack.append(_Open(node, event.anchor))
            elif kind is yaml.SequenceEndEvent or kind is yaml.MappingEndEvent:
                done = stack.pop()
                if done.anchor:
                    self.anchors[done.anchor] = done
                self._add(stack[-1], done.node, done.size, done.depth)
        documents = [node for node in root.items() if node.content is not None]
        if len(documents) > 1:
            raise documents[1].error("a second YAML document begins here. Give it its own file.")
        return documents[0] if documents else Node(None, self.file, self.first_line, "")

    def _node(self, content: _Content, event: Any, parent: _Open) -> Node:
        if key := parent.key:
            return Node(content, self.file, key.line, key.text())
        return Node(content, self.file, event.start_mark.line + self.first_line, parent.node.key)

    def _alias(self, event: Any, parent: _Open, level: int) -> None:
        named = self.anchors.get(event.anchor)
        node = self._node(named.node.content if named else None, event, parent)
        if named is None:
            raise node.error(f"the alias *{event.anchor} names nothing that ends above it.")
        self.aliased += named.size
        if self.aliased > MOST_ALIASED:
            raise node.error(
                f"by this line, aliases expand to {self.aliased:,} values, and the limit is "
                f"{MOST_ALIASED:,}. Use fewer aliases inside aliases."
            )
        _check_depth(node, level + named.depth - 1)
        self._add(parent, node, named.size, named.depth)

    def _add(self, parent: _Open, node: Node, size: int, depth: int) -> None:
        parent.size += size
        if depth >= parent.depth:
            parent.depth = depth + 1
        content = parent.node.content
        if isinstance(content, list):
            content.append(node)
        elif parent.key is None:
            if depth:
                raise node.error("a key must be a name, not a list or a map.")
            parent.key = node
        else:
            assert isinstance(content, dict)
            parent.key = None
            if node.key != "<<":
                content[node.key] = node
                return
            for merged in node.items() if node.is_list else [node]:
                for key, value in merged.entries().items():
                    content.setdefault(key, value)


def _check_depth(node: Node, depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise _too_deep(node, depth)


def _too_deep(node: Node, depth: int | str) -> GemmsmithError:
    return node.error(
        f"the limit is {DEEPEST_NESTING} levels of nesting, and lists and maps have {depth} here. "
        "Tensile's files need about 10."
    )
