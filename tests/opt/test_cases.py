"""Each file in `cases` is a test in FileCheck's style: `RUN` lines of arguments, and `CHECK` lines.

Comments are removed from the output before it is matched, and warnings come first.
"""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gemmsmith.asm.llvm import diagnose
from gemmsmith.cli.commands import app

RUNS = [
    pytest.param(path, arguments, id=f"{path.stem}-{number}")
    for path in sorted(Path(__file__).with_name("cases").glob("*.s"))
    for number, arguments in enumerate(re.findall(r"^# RUN: opt (.*)", path.read_text(), re.M))
]


def first_failure(checks, lines):
    at, forbidden = 0, []
    for kind, text in checks:
        parts = re.split(r"\{\{(.*?)\}\}", text)
        parts[::2] = map(re.escape, parts[::2])
        pattern = re.compile("".join(parts) + r"(?!\d)")
        if kind == "-NOT":
            forbidden.append(pattern)
            continue
        reach = range(at, min(at + 1, len(lines)) if kind == "-NEXT" else len(lines))
        found = next((place for place in reach if pattern.search(lines[place])), None)
        if found is None or any(each.search(x) for each in forbidden for x in lines[at:found]):
            return f"CHECK{kind}: {text}"
        at, forbidden = found + 1, []
    return next((each.pattern for each in forbidden for x in lines[at:] if each.search(x)), None)


@pytest.mark.parametrize(("path", "arguments"), RUNS)
def test_case(path, arguments):
    arguments, _, prefix = arguments.partition(" | FileCheck %s --check-prefix=")
    words = shlex.split(arguments)
    result = CliRunner().invoke(app, ["opt", *[str(path) if w == "%s" else w for w in words]])
    assert result.exit_code == 0, result.exception
    lines = [
        " ".join(x.split("//")[0].split()) for x in (result.stderr + result.stdout).split("\n")
    ]
    lines = [line for line in lines if line and not line.startswith("#")]
    checks = re.findall(rf"^# {prefix or 'CHECK'}(-NEXT|-NOT)?: *(.*)", path.read_text(), re.M)
    assert checks
    assert first_failure(checks, lines) is None, "\n".join(lines)
    arch = words[words.index("--arch") + 1]
    errors = diagnose(result.stdout, arch, wave64="64" in words, name=path.name)
    assert [each for each in errors if "undefined" not in each.message] == []


@pytest.mark.parametrize(
    "checks",
    [
        [("", "b"), ("", "a")],
        [("", "a"), ("-NEXT", "c")],
        [("-NOT", "b"), ("", "c")],
        [("-NOT", "c")],
    ],
)
def test_the_matcher_can_fail(checks):
    assert first_failure(checks, ["a", "b", "c"])
