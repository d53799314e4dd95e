"""Refuse assembly that expands past a limit, before LLVM spends minutes and gigabytes on it.

Only the lines that can make a file grow are read, and repeats are counted where they need not be
run. Any other fault is left for LLVM to report.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gemmsmith.asm.expressions import Symbols, predefined
from gemmsmith.asm.growth import FILLS, may_grow
from gemmsmith.asm.lines import Line
from gemmsmith.asm.macros import LABEL, MACRO_ENDS, REPEATS, Expander, PastLimit, first_word
from gemmsmith.errors import GemmsmithError

LARGEST_DATA = 256 << 20
"""Bytes that fills, alignments and `.incbin` may give in all."""

_FILL = re.compile(rf"\.(?:{FILLS}|(?:p2|b)?align(?:[wl]|32)?)")
_UNIT_BYTES = {"": 2, "b": 1, "w": 2, "l": 4, "s": 4, "d": 8, "p": 12, "x": 12}
_COMMENT = re.compile(r""""(?:\\.|[^"\\\n])*"|'\\?.'|;.*|//.*|/\*(?s:.*?)(?:\*/|\Z)""")
_MACRO_NAME = re.compile(r"\.macro\s+([\w.$@]+)", re.IGNORECASE)
_SECTIONS = (".section", ".pushsection", ".popsection", ".previous", ".text", ".data", ".rodata")


def refuse_runaway(source: str, name: str, arch: str) -> bool:
    """Returns whether the whole expansion could be followed."""
    if not may_grow(source):
        return True
    meter = _Meter(name, predefined(arch), Path(name).parent)
    try:
        meter.measure(source)
    except PastLimit:
        raise
    except GemmsmithError:
        return False
    return meter.is_exact


def _outline(source: str) -> Iterator[Line]:
    """The lines without their comments, less the plain instructions outside macros and repeats."""
    code = _COMMENT.sub(lambda x: x[0] if x[0][0] in "\"'" else "\n" * x[0].count("\n"), source)
    macros = tuple(_MACRO_NAME.findall(code))
    keeps_all = ".include" in code.lower()  # That file may define macros.
    depth = 0
    for number, text in enumerate(code.split("\n"), 1):
        start = text.lstrip()
        if start[:1] == "." or (":" in start and _is_labelled(start)):
            word = first_word(start.rpartition(":")[2] if _is_labelled(start) else start)[0].lower()
            depth += (word in (".macro", *REPEATS)) - (word in (".endr", *MACRO_ENDS))
        elif not (depth or keeps_all or "=" in start or start.startswith(macros)):
            continue
        yield Line(number, "" if start[:1] == "#" else text, text)


def _is_labelled(code: str) -> bool:
    return LABEL.match(code) is not None


class _Meter(Expander):
    def __init__(self, name: str, symbols: Symbols, folder: Path) -> None:
        super().__init__(name, symbols, folder)
        self.is_exact = True
        self._data = 0
        self._takes_room = True
        self._later: list[Line] = []
        self._costs: dict[tuple[object, ...], tuple[int, int, int]] = {}

    def measure(self, source: str) -> None:
        for line in self._run(_outline(source), 0, 1):
            word, rest = first_word(line.code)
            directive = word.lower()
            if rest[:1] == ":":
                self.symbols.defined.add(word)
            elif rest[:1] == "=":
                self.symbols.assign(word, rest[1:].strip())
            elif directive in (".set", ".equ", ".equiv"):
                name, _, expression = rest.partition(",")
                self.symbols.assign(name.strip(), expression.strip())
            elif directive in (*_SECTIONS, ".bss"):
                self._takes_room = not re.search(r"\.bss|nobits", line.code)
            elif directive == ".incbin":
                self._add_data(line, self._file(line, rest).stat().st_size if rest else 0)
            elif self._takes_room and _FILL.fullmatch(directive) and not self._fills(line):
                self._later.append(line)
        # A count may rest on a symbol that is set further on.
        known = [self._fills(line) for line in self._later]
        self.is_exact &= all(known)

    def _fills(self, line: Line) -> bool:
        word, rest = first_word(line.code)
        directive, (count, unit, *_) = word.lower(), f"{rest},".split(",")
        if (size := self.symbols.value_of(count.strip())) is None:
            return False
        if directive.startswith(".p2"):
            size = 1 << min(max(size, 0), 62)
        elif directive == ".fill":
            size *= min(self.symbols.value_of(unit.strip()) or 1, 8)
        elif directive.startswith(".d"):
            size *= _UNIT_BYTES.get(directive[1:].partition(".")[2], 1)
        self._add_data(line, size - self._data if directive == ".org" else size)
        return True

    def _add_data(self, line: Line, size: int) -> None:
        self._data += max(size, 0)
        if self._data > LARGEST_DATA:
            limit = f"{LARGEST_DATA >> 20} MiB"
            raise self._past_limit(line, f"fills and included data pass the limit of {limit}")

    def _file(self, line: Line, rest: str) -> Path:
        path = (self.folder or Path()) / rest.strip('"').partition('"')[0]
        with suppress(OSError, ValueError):
            if path.is_file():
                return path
            if path.exists():
                raise self._past_limit(line, f"{path} is not an ordinary file, and may have no end")
        raise self._error(line, f"there is no file {path}")

    def _include(self, line: Line, file: str) -> Iterator[Line]:
        self._file(line, file)
        return super()._include(line, file)

    def _number(self, line: Line, expression: str) -> int:
        value = self.symbols.value_of(expression)
        self.is_exact &= value is not None
        return 1 if value is None else value

    def _directive(
        self, line: Line, lines: Iterator[Line], depth: int, times: int
    ) -> Iterator[Line]:
        if first_word(line.code)[0].lower() == ".altmacro":
            self.is_exact = False
            return iter(())
        return super()._directive(line, lines, depth, times)

    def _repeated(
        self,
        line: Line,
        body: list[Line],
        count: int,
        copies: Iterable[Line],
        depth: int,
        times: int,
    ) -> Iterator[Line]:
        if not all(self._is_inert(each.code) for each in body):
            return super()._repeated(line, body, count, copies, depth, times)
        self._count(line, count * len(body), count * sum(len(each.text) for each in body))
        return iter(())

    def _is_inert(self, code: str) -> bool:
        word = first_word(code)[0]
        is_plain = word[:1] != "." and word not in self._macros and not _is_labelled(code)
        return is_plain and "=" not in code and "\\" not in code

    def _used(self, line: Line, name: str, rest: str, depth: int, times: int) -> Iterator[Line]:
        """A use that finds and leaves the symbols as an earlier one did costs what that one did."""
        state = self._state()
        key = (name, rest, state)
        if cost := self._costs.get(key):
            self._count(line, *cost[:2])
            self._add_data(line, cost[2])
            return
        before = (self._lines, self._characters, self._data)
        yield from super()._used(line, name, rest, depth, times)
        if self._state() == state:
            self._costs[key] = (
                self._lines - before[0], self._characters - before[1], self._data - before[2],
            )  # fmt: skip

    def _state(self) -> tuple[int, ...]:
        return self.symbols.changes, len(self.symbols.defined), self._definitions
