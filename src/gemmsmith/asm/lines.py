"""A source file as lines, each with its comments set apart."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError

LONGEST_LINE = 32_768

_MARK = re.compile(r""""(?:\\.|[^"\\])*"|'\\?.'|//|;|/\*""")
_MAY_MARK = re.compile("[\"'/;#]")
_RUN_LINE = re.compile(r"[ \t]*(?:#|;|//)+[ \t]*RUN:(.*)")
_TEST_LINE = r"\s*(#|;|//)+\s*(RUN|REQUIRES|XFAIL|({})(-[A-Z]+(-\d+)?)?):"
_PREFIXES = re.compile(r"RUN:.*?check-prefix(?:es)?[= ]([\w,-]+)")


class Line(NamedTuple):
    number: int
    """In the file, where a macro's lines count as the line that used it."""
    code: str
    """With comments blanked out, so that columns are those of `text`."""
    text: str
    comment: str = ""


def syntax_error(name: str, line: Line, reason: str, at: str = "") -> GemmsmithError:
    """An error that points at `at`, or else at the start of the statement."""
    column = line.code.find(at) if at else -1
    column = column if column >= 0 else len(line.code) - len(line.code.lstrip())
    shown = line.text.strip()[:200]
    return GemmsmithError(f"{name}:{line.number}:{column + 1}: {reason}\n    {shown}")


def test_command(source: str) -> str | None:
    """The first `RUN:` line, if the source is a FileCheck test."""
    at = source.find("RUN:")
    found = _RUN_LINE.match(source, source.rfind("\n", 0, at) + 1) if at >= 0 else None
    return found[1] if found else None


def read_lines(source: str, name: str) -> Iterator[Line]:
    """Every line but the directives of a FileCheck test.

    A comment that spans lines becomes a line comment on each, so that any line can stand alone.
    """
    prefixes = [
        "CHECK",
        *(each for found in _PREFIXES.findall(source) for each in found.split(",")),
    ]
    is_test = re.compile(_TEST_LINE.format("|".join(map(re.escape, prefixes)))).match
    numbered = enumerate(source.removesuffix("\n").split("\n"), 1)
    for number, text in numbered:
        if len(text) > LONGEST_LINE:
            reason = f"this line is longer than the limit of {LONGEST_LINE:,} characters"
            raise syntax_error(name, Line(number, "", text), reason)
        code, _, comment = text.partition("//")
        if not _MAY_MARK.search(code) and code.strip():
            # Nearly every line. The generated constructor takes twice as long.
            yield tuple.__new__(Line, (number, code, text, comment.strip()))
            continue
        mark = _MARK.search(text)
        if text.lstrip()[:1] == "#":
            line = Line(number, "", text)
        elif mark is None:
            line = Line(number, text, text)
        elif mark[0] in ("//", ";"):
            line = Line(number, text[: mark.start()], text, text[mark.end() :].strip())
        else:
            *before, line = _with_block_comments(Line(number, text, text), numbered, name)
            yield from before
        if line.code.strip() or not is_test(text):
            yield line


def _with_block_comments(
    first: Line, following: Iterator[tuple[int, str]], name: str
) -> Iterator[Line]:
    code, comments, rest = "", [], first.text
    spans_lines = False
    while mark := _MARK.search(rest):
        if mark[0] in ("//", ";"):
            comments.append(rest[mark.end() :])
            rest = rest[: mark.start()]
            break
        if mark[0] != "/*":
            code, rest = code + rest[: mark.end()], rest[mark.end() :]
            continue
        code, rest = code + rest[: mark.start()], rest[mark.end() :]
        while "*/" not in rest:
            spans_lines = True
            yield Line(first.number, "", f"//{rest}".rstrip())
            more, rest = next(following, (0, ""))
            if not more:
                raise syntax_error(name, first, "this comment is never closed. Add */", "/*")
        comment, _, rest = rest.partition("*/")
        comments.append(comment)
        code += " " * (len(comment) + 4)
    code += rest
    comment = " ".join(" ".join(comments).split())
    text = (
        f"{code.rstrip()} // {comment}".removesuffix("// ").strip() if spans_lines else first.text
    )
    yield Line(first.number, code, text, comment)
