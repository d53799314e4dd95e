"""A file of any length as numbered lines, with those that belong together joined."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from gemmsmith.errors import GemmsmithError

LONGEST_LINE = 1 << 16
"""A longer line is cut just past this."""

_BLOCK_ITEM = re.compile(r"\s*- +\w+:\s")
_BLOCK_ENTRY = re.compile(r"\s+\w+:\s")
_WRAPPED = re.compile(r"\s+[^\s{-][^{]*$")


def numbered_lines(name: str) -> Iterator[tuple[int, str]]:
    """A command that goes on after a backslash is one line, and so is a map of YAML."""
    first, held = 0, ""
    for number, line in enumerate(_lines(name), 1):
        if held and len(held) <= LONGEST_LINE and (joined := _joined(held, line)):
            held = joined
            continue
        if held:
            yield first, held
        first, held = number, line
    if held:
        yield first, held


def _joined(held: str, line: str) -> str | None:
    if held.endswith("\\"):
        return f"{held[:-1]} {line}"
    if not line[:1].isspace():
        return None
    if "{" in held and "}" not in held and _WRAPPED.match(line):
        return held + line
    if _BLOCK_ENTRY.match(line) and (_BLOCK_ITEM.match(held) or held.startswith("-{")):
        return f"-{{{held.lstrip(' -{').removesuffix('}')},{line}}}"
    return None


def _lines(name: str) -> Iterator[str]:
    try:
        with ExitStack() as stack:
            opened = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            raw = cast(io.BufferedReader, opened)
            wide = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", errors="replace")
            stack.callback(text.detach)  # or it would close standard input
            while line := text.readline(LONGEST_LINE + 1):
                yield line.removesuffix("\n")
                while line and not line.endswith("\n"):
                    line = text.readline(LONGEST_LINE)
    except (OSError, ValueError) as error:
        raise GemmsmithError(
            f"cannot read {name}: {getattr(error, 'strerror', None) or error}. "
            "Give a file, or a size such as 4096x512x1024."
        ) from error
