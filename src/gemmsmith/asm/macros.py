"""Macros, conditionals, repeats and includes, expanded as LLVM's assembler expands them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from gemmsmith.asm.expressions import Symbols, Unresolved
from gemmsmith.asm.lines import LONGEST_LINE, Line, read_lines, syntax_error
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text

LARGEST_FILE = 128 << 20
DEEPEST_EXPANSION = 20
MOST_EXPANDED_LINES = 1_000_000

LABEL = re.compile(r'\s*([\w.$@]+|"[^"]*")\s*:(?!:)')
_FIRST_WORD = re.compile(r"\s*([\w.$@]*)")
_PARAMETER = re.compile(r"([\w.$]+)(?:\s*:\s*(req|vararg))?(?:\s*=\s*(\"[^\"]*\"|[^\s,]*))?")
_REFERENCE = re.compile(r"\\(\(\)|@|[\w.$]+)")
_ARGUMENT_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*"|\s*,\s*|\s+[-+~/*=|^&!<>]+\s*|\s+|[()]|[^\s,()"]+|"'
)
_NUMBERED_LABEL = re.compile(r"\n[ \t]*+\d+[ \t]*:")
_NUMBERED_USE = re.compile(r'(?<![\w.$"])(\d+)([bf])\b')
REPEATS = (".rept", ".rep", ".irp", ".irpc")
_UNCERTAIN = (".if", ".exitm", ".macro", *REPEATS)
MACRO_ENDS = (".endm", ".endmacro")
_NUMERIC_TESTS: dict[str, Callable[[int], bool]] = {
    "": bool,
    "ne": bool,
    "eq": lambda value: value == 0,
    "gt": lambda value: value > 0,
    "ge": lambda value: value >= 0,
    "lt": lambda value: value < 0,
    "le": lambda value: value <= 0,
}


class PastLimit(GemmsmithError):
    """The file is too large once expanded, whatever else may be wrong with it."""


class _Macro(NamedTuple):
    parameters: list[tuple[str, str, str]]
    """Name, qualifier and default."""
    body: list[Line]


class _Condition(NamedTuple):
    line: Line
    active: bool
    decided: bool
    """Whether no later branch may be taken."""


def first_word(code: str) -> tuple[str, str]:
    """A statement's directive or mnemonic, and the rest."""
    words = code.split(None, 1)
    if len(words) == 2 and words[0].isidentifier():
        return words[0], words[1].rstrip()
    match = _FIRST_WORD.match(code)
    assert match is not None
    return match[1], code[match.end() :].strip()


class Expander:
    """Yields plain lines, a label on one of its own. `symbols` must be kept up between them."""

    def __init__(self, name: str, symbols: Symbols, folder: Path | None) -> None:
        self.name, self.symbols, self.folder = name, symbols, folder
        self.included = False
        self._macros: dict[str, _Macro] = {}
        self._sizes: dict[str, int] = {}
        self._uses = self._definitions = self._lines = self._characters = 0
        self._numbered: Counter[str] | None = None

    def expand(self, source: str) -> Iterator[Line]:
        if _NUMBERED_LABEL.search(f"\n{source}"):
            self._numbered = Counter()
        return self._run(iter(read_lines(source, self.name)), 0, 1)

    def _run(self, lines: Iterator[Line], depth: int, times: int) -> Iterator[Line]:
        """`times` is how often the repeats around these lines will run them."""
        conditions: list[_Condition] = []
        active = True
        is_plain = self._numbered is None
        for line in lines:
            word, rest = first_word(line.code)
            is_instruction = word[:1] > "." and rest[:1] != ":" and word not in self._macros
            if is_instruction and active and is_plain:
                yield line
                continue
            while active and (rest[:1] == ":" or not word) and (label := LABEL.match(line.code)):
                head, line = self._split_label(line, label)
                yield head
                word, rest = first_word(line.code)
            directive = word.lower() if word[:1] == "." else ""
            if directive.startswith((".if", ".else", ".endif")):
                self._branch(line, directive, rest, conditions)
                active = not conditions or conditions[-1].active
            elif not active or line.number == 0:
                continue
            elif word in self._macros:
                yield from self._used(line, word, rest, depth, times)
            elif not directive:
                yield line if self._numbered is None else self._renumbered(line)
            elif directive in (".exitm", ".end"):
                return
            elif directive == ".amdgpu_metadata":
                yield from (line, *self._body(line, lines, (), (".end_amdgpu_metadata",)))
                yield Line(line.number, ".end_amdgpu_metadata", "")
            else:
                yield from self._directive(line, lines, depth, times)
        if conditions:
            raise self._error(conditions[-1].line, "this condition is never closed. Add .endif")

    def _error(self, line: Line, reason: str, at: str = "") -> GemmsmithError:
        return syntax_error(self.name, line, reason, at)

    def _past_limit(self, line: Line, reason: str) -> PastLimit:
        return PastLimit(str(self._error(line, reason)))

    def _used(self, line: Line, name: str, rest: str, depth: int, times: int) -> Iterator[Line]:
        if times * self._least_size(name) > MOST_EXPANDED_LINES:
            raise self._too_many(line)
        yield Line(line.number, "", f"// {' '.join(line.text.split())}")
        yield from self._nested(line, self._use(line, name, rest), depth, times)

    def _split_label(self, line: Line, label: re.Match[str]) -> tuple[Line, Line]:
        """The label's line and the rest, which has the number 0 if there is none."""
        name, end = label[1], label.end()
        if numbered := name.isdigit() and self._numbered is not None:
            assert self._numbered is not None
            self._numbered[name] += 1
            name = f".Lnumbered{name}_{self._numbered[name]}"
        if not line.code[end:].strip():
            text = f"{name}:{line.text[end:]}" if numbered else line.text
            return Line(line.number, f"{name}:", text), Line(0, "", "")
        rest = Line(
            line.number, " " * end + line.code[end:], " " * end + line.text[end:], line.comment
        )
        return Line(line.number, f"{name}:", f"{name}:"), rest

    def _renumbered(self, line: Line) -> Line:
        """Give `1b` and `1f` the names of the labels that they mean."""
        counts = self._numbered or Counter()
        code = _NUMBERED_USE.sub(
            lambda use: f".Lnumbered{use[1]}_{counts[use[1]] + (use[2] == 'f')}", line.code
        )
        return line if code == line.code else _rewritten(line, code)

    def _directive(
        self, line: Line, lines: Iterator[Line], depth: int, times: int
    ) -> Iterator[Line]:
        word, rest = first_word(line.code)
        directive = word.lower()
        if directive == ".macro":
            name, parameters = first_word(rest)
            body = self._body(line, lines, (".macro",), MACRO_ENDS)
            self._macros[name] = _Macro(_PARAMETER.findall(parameters), body)
            self._sizes.clear()
            self._definitions += 1
        elif directive in REPEATS:
            body = self._body(line, lines, REPEATS, (".endr",))
            count, copies = self._copies(line, directive, rest, body)
            lines_added = max(times * count * max(len(body), 1), self._lines + count * len(body))
            characters = times * count * sum(len(each.text) for each in body)
            if lines_added > MOST_EXPANDED_LINES or characters > LARGEST_FILE:
                raise self._too_many(line)
            yield from self._repeated(line, body, count, copies, depth, times)
        elif directive == ".include":
            yield from self._nested(line, self._include(line, rest.strip('"')), depth, times)
        elif directive == ".purgem":
            self._macros.pop(rest, None)
        elif directive in (".error", ".err"):
            raise self._error(line, f"the file stops itself here: {rest or directive}")
        elif directive in (".endr", *MACRO_ENDS):
            raise self._error(line, f"{word} has nothing to close")
        elif directive == ".altmacro":
            raise self._error(line, "the alternate macro syntax is not supported. Remove .altmacro")
        else:
            yield line

    def _repeated(
        self,
        line: Line,
        body: list[Line],
        count: int,
        copies: Iterable[Line],
        depth: int,
        times: int,
    ) -> Iterator[Line]:
        return self._nested(line, copies if body else (), depth, times * max(count, 1))

    def _nested(self, line: Line, body: Iterable[Line], depth: int, times: int) -> Iterator[Line]:
        if depth >= DEEPEST_EXPANSION:
            reason = (
                f"macros, repeats and includes nest deeper than the limit of {DEEPEST_EXPANSION}"
            )
            raise self._past_limit(line, f"{reason}. Look for one that uses itself")
        return self._run(self._counted(line, body), depth + 1, times)

    def _counted(self, cause: Line, body: Iterable[Line]) -> Iterator[Line]:
        for line in body:
            self._count(cause, 1, len(line.text))
            yield line

    def _count(self, cause: Line, lines: int, characters: int) -> None:
        self._lines += lines
        self._characters += characters
        if self._lines > MOST_EXPANDED_LINES or self._characters > LARGEST_FILE:
            raise self._too_many(cause)

    def _least_size(self, name: str, depth: int = 0) -> int:
        """Lines that a macro is sure to give, so that one which explodes is refused at once."""
        if name not in self._sizes and depth < DEEPEST_EXPANSION:
            self._sizes[name] = 1
            words = (first_word(line.code)[0] for line in self._macros[name].body)
            certain = takewhile(lambda word: not word.startswith(_UNCERTAIN), words)
            sizes = [self._least_size(w, depth + 1) if w in self._macros else 1 for w in certain]
            self._sizes[name] = sum(sizes)
        return self._sizes.get(name, 1)

    def _too_many(self, line: Line) -> GemmsmithError:
        limit = f"{MOST_EXPANDED_LINES:,} lines or {LARGEST_FILE >> 20} MiB"
        return self._past_limit(line, f"macros and repeats expand past the limit of {limit}")

    def _body(
        self, opening: Line, lines: Iterator[Line], opens: tuple[str, ...], ends: tuple[str, ...]
    ) -> list[Line]:
        body: list[Line] = []
        depth = 0
        for line in lines:
            word = first_word(line.code)[0].lower()
            depth += (word in opens) - (word in ends)
            if depth < 0:
                return body
            body.append(line)
        raise self._error(opening, f"this is never closed. Add {ends[0]}")

    def _copies(
        self, line: Line, directive: str, rest: str, body: list[Line]
    ) -> tuple[int, Iterator[Line]]:
        if directive in (".rept", ".rep"):
            count = self._number(line, rest)
            if count < 0:
                raise self._error(line, f"the repeat count is {count}. Give 0 or more", rest)
            return count, (each for _ in range(count) for each in body)
        name, listed = first_word(rest)
        listed = listed.removeprefix(",").strip()
        values = list(listed.strip('"')) if directive == ".irpc" else _arguments(listed)
        copies = (self._filled(each, {name: value}, each) for value in values for each in body)
        return len(values), copies

    def _include(self, line: Line, file: str) -> Iterator[Line]:
        path = (self.folder or Path()) / file
        if not path.is_file():
            raise self._error(line, f"there is no file {path} to include", file)
        self.included = True
        lines = read_lines(read_text(path, LARGEST_FILE), str(path))
        return (each._replace(number=line.number) for each in lines)

    def _use(self, line: Line, name: str, rest: str) -> Iterator[Line]:
        parameters, body = self._macros[name]
        names = [parameter[0] for parameter in parameters]
        given = _arguments(rest)
        if parameters and parameters[-1][1] == "vararg":
            given[len(names) - 1 :] = [", ".join(given[len(names) - 1 :])]
        if len(given) > len(names):
            raise self._error(line, f"{name} takes {len(names)} arguments, not {len(given)}")
        values = {}
        for parameter, argument in zip(names, given, strict=False):
            keyword, equals, value = argument.partition("=")
            named = equals and keyword in names and value[:1] != "="
            values[keyword if named else parameter] = value if named else argument
        for parameter, qualifier, default in parameters:
            values[parameter] = values.get(parameter) or default.strip('"')
            if qualifier == "req" and not values[parameter]:
                raise self._error(line, f"{name} needs a value for {parameter}")
        values["@"] = str(self._uses)
        self._uses += 1
        return (self._filled(each, values, line) for each in body)

    def _filled(self, line: Line, values: Mapping[str, str], cause: Line) -> Line:
        line = line._replace(number=cause.number)
        if "\\" not in line.code:
            return line
        pieces = _REFERENCE.split(line.code)
        pieces[1::2] = ["" if n == "()" else values.get(n, f"\\{n}") for n in pieces[1::2]]
        if sum(map(len, pieces)) > LONGEST_LINE:
            reason = f"a line expands past the limit of {LONGEST_LINE:,} characters"
            raise self._past_limit(cause, reason)
        return _rewritten(line, "".join(pieces))

    def _number(self, line: Line, expression: str) -> int:
        try:
            return self.symbols.evaluate(expression)
        except Unresolved as unresolved:
            raise self._error(line, str(unresolved), unresolved.name or expression) from None

    def _branch(self, line: Line, directive: str, rest: str, conditions: list[_Condition]) -> None:
        if directive.startswith(".if"):
            skipped = bool(conditions) and not conditions[-1].active
            taken = not skipped and self._test(line, directive[3:], rest)
            conditions.append(_Condition(line, taken, taken or skipped))
        elif not conditions:
            raise self._error(line, f"{directive} follows no .if")
        elif directive == ".endif":
            conditions.pop()
        else:
            opening, _, decided = conditions.pop()
            taken = not decided and (directive == ".else" or self._test(line, "", rest))
            conditions.append(_Condition(opening, taken, taken or decided))

    def _test(self, line: Line, kind: str, rest: str) -> bool:
        if kind in _NUMERIC_TESTS:
            return _NUMERIC_TESTS[kind](self._number(line, rest))
        if kind in ("def", "ndef", "notdef"):
            return (rest in self.symbols.defined) == (kind == "def")
        if kind in ("b", "nb"):
            return (not rest) == (kind == "b")
        if kind in ("c", "nc", "eqs", "nes"):
            left, _, right = rest.partition(",")
            return (left.strip() == right.strip()) == (kind in ("c", "eqs"))
        raise self._error(line, f".if{kind} is not a kind of condition")


def _rewritten(line: Line, code: str) -> Line:
    text = f"{code.rstrip()} // {line.comment}" if line.comment else code
    return Line(line.number, code, text, line.comment)


def _arguments(text: str) -> list[str]:
    """Commas part arguments, and so does a space that no operator follows."""
    arguments, depth = [""], 0
    for token in _ARGUMENT_TOKEN.findall(text):
        depth += (token == "(") - (token == ")")
        if depth > 0:
            arguments[-1] += token
        elif token.strip() in ("", ","):
            arguments.append("")
        else:
            arguments[-1] += token[1:-1] if token[0] == '"' else token.strip()
    return arguments if text else []
