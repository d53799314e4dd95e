"""From sizes, tables and logs to one list of what to tune, with repeats merged.

Files are read a line at a time, since a log has a line for every call. The format is told line by
line, so one file may mix them.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral
from os import PathLike, fspath
from os.path import isdir
from pathlib import Path
from typing import Any, NamedTuple

from gemmsmith.artifacts.library import ANY_SIZE, purpose
from gemmsmith.errors import GemmsmithError
from gemmsmith.files.tables import Header, has_no_content
from gemmsmith.gemm.request import Request, as_text
from gemmsmith.spec.moe import Moe
from gemmsmith.spec.problem import Size, parse_size
from gemmsmith.tune.fields import Call, call_of
from gemmsmith.tune.lines import LONGEST_LINE, numbered_lines
from gemmsmith.tune.logs import logged_calls
from gemmsmith.tune.tables import Totals, calls_in_row, table_of

Source = str | PathLike[str] | Sequence[int]
"""A size as MxNxK or as numbers, a file, a model's folder, or `-` for standard input."""

MOST_SIZES = 20_000
MOST_PROBLEMS = 256
MOST_REPORTS = 1000
_OTHER_LINES_NAMED = 8
_SIZE = re.compile(r"\s*[0-9]+(\s*x\s*[0-9]+)+\s*", re.IGNORECASE)
_PREAMBLE = re.compile(r"validator\W|sep=.?\W*$")
"""TunableOp's, and a spreadsheet's."""
_NOISE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\ufeff")
"""A terminal's colours, and the byte-order marks of files that were joined."""
_FORMS = (
    " Give a table with a header that names M, N and K, a log written with HIPBLASLT_LOG_MASK=32 "
    "or ROCBLAS_LAYER=2, or a TunableOp file."
)


class Skipped(NamedTuple):
    """A line, or a size, that could not be used."""

    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


@dataclass
class Demand:
    request: Request
    size: Size
    calls: int
    file: str
    line: int | None
    """Where it first stands."""
    calls_reading_c: int = 0

    @property
    def reads_c(self) -> bool:
        """A size is timed as most of its calls are made."""
        return 2 * self.calls_reading_c >= self.calls


class Serving(NamedTuple):
    """How a model is run."""

    tensor_parallel: int = 1
    tokens: Sequence[int] = (1, 4, 16, 64, 256, 1024, 4096)
    """In one step: from a single reply to a whole prompt."""


@dataclass
class Demands:
    """What to tune, in the order in which it first appears."""

    defaults: Request
    serving: Serving
    merged: dict[tuple[Request, Size], Demand] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    layers: Counter[tuple[Moe, int]] = field(default_factory=Counter)
    """The calls of each MoE layer, with a count of tokens."""
    _spellings: dict[Hashable, Request] = field(default_factory=dict)

    @property
    def sizes(self) -> list[Demand]:
        return list(self.merged.values())

    def read(self, source: Source) -> None:
        text = fspath(source) if isinstance(source, str | PathLike) else as_text(tuple(source))
        is_file = isinstance(source, PathLike) or (
            isinstance(source, str) and not _SIZE.fullmatch(source)
        )
        if is_file and is_model(source):
            self._read_model(text)
            return
        if is_file:
            self._read_file(text)
            return
        try:
            size = parse_size(text)
            self._add(_call(self.defaults, **size._asdict()), text, None)
        except GemmsmithError as error:
            reason = str(error).replace("--size ", "")
            raise GemmsmithError(f"cannot tune {text}: {reason}") from None

    def _read_model(self, name: str) -> None:
        from gemmsmith.tune.models.serving import served  # Slow to import, and seldom needed.

        found = served(Path(name), self.defaults, self.serving.tensor_parallel)
        for tokens in self.serving.tokens:
            self.layers.update({(moe, tokens): calls for moe, calls in found.layers.items()})
            for (request, m, k), calls in found.gemms.items():
                call = _call(self.defaults, m=m, n=tokens, k=k)
                self._add(call._replace(request=_canonical(request), calls=calls), name, None)

    def _read_file(self, name: str) -> None:
        table: Header | None = None
        totals, lines = Totals(), numbered_lines(name)
        used = unusable = others = 0
        named: list[str] = []
        for number, line in lines:
            try:
                whole = table.whole_row(line, lines) if table else line
                header, calls, is_row = _understood(whole, table, self.defaults)
                if header:
                    table, totals = header, Totals()
                if calls and is_row:
                    totals.require_other(calls[0].size)
                for call in calls or ():
                    self._add(call, name, number)
                    used += 1
            except _TooMany:
                raise
            except GemmsmithError as error:
                calls, unusable = (), unusable + 1
                if unusable <= MOST_REPORTS:
                    self.skipped.append(Skipped(name, number, str(error)))
            if calls is None and (others := others + 1) <= _OTHER_LINES_NAMED:
                named.append(str(number))
        if not used:
            first = next((f" {each}" for each in self.skipped if each.file == name), _FORMS)
            raise GemmsmithError(f"{name} holds no size that can be tuned.{first}")
        if unusable > MOST_REPORTS:
            more = f"{unusable - MOST_REPORTS:,} more lines cannot be used."
            self.skipped.append(Skipped(name, None, more))
        if others:
            rest = f" and {others - len(named):,} more" if others > len(named) else ""
            reason = f"no GEMM in line{'s' * (others > 1)} {', '.join(named)}{rest}."
            self.skipped.append(Skipped(name, None, reason))

    def _add(self, call: Call, file: str, line: int | None) -> None:
        request = self._spellings.setdefault(_purpose(call.request), call.request)
        new = Demand(request, call.size, 0, file, line)
        demand = self.merged.setdefault((request, call.size), new)
        demand.calls += call.calls
        demand.calls_reading_c += call.calls * call.reads_c
        for count, most, noun in (
            (len(self.merged), MOST_SIZES, "different sizes"),
            (len(self._spellings), MOST_PROBLEMS, "combinations of types, layout and epilogue"),
        ):
            if count > most:
                raise _TooMany(
                    f"{Skipped(file, line, 'that')} makes more than {most:,} {noun}, the limit for "
                    "one library. Keep the most frequent: a library picks a kernel for any size."
                )


class _TooMany(GemmsmithError):
    pass


def is_model(source: object) -> bool:
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source)
    is_folder = isdir(path)  # noqa: PTH112  # Path's own raises for a name that is too long.
    return is_folder or path.suffix.lower() == ".gguf" or path.name.endswith("config.json")


def read_demands(
    sources: Source | Iterable[Source], defaults: Request, serving: Serving | None = None
) -> Demands:
    """One source, or several."""
    _canonical(defaults)
    demands = Demands(defaults, serving or Serving())
    listed: list[Any] = [sources] if isinstance(sources, str | PathLike) else list(sources)
    if serving and not any(map(is_model, listed)):
        raise GemmsmithError(
            "--tensor-parallel and --tokens are for a model's folder, config.json or .gguf file. "
            "Give one, or leave them out."
        )
    for source in [listed] if listed and isinstance(listed[0], Integral) else listed:
        demands.read(source)
    if not demands.merged:
        raise GemmsmithError(
            "there is nothing to tune. Give sizes such as 4096x512x1024, or files."
        )
    return demands


def sizes_reading_c(demands: Iterable[Demand]) -> dict[Hashable, frozenset[Size]]:
    """By the `purpose` of their problem."""
    sizes = defaultdict(set)
    for each in demands:
        if each.reads_c:
            sizes[_purpose(each.request)].add(each.size)
    return {problem: frozenset(own) for problem, own in sizes.items()}


class _Line(NamedTuple):
    header: Header | None = None
    calls: Sequence[Call] | None = ()
    """None if it is other output."""
    is_row: bool = False


@lru_cache(maxsize=1024)
def _understood(line: str, table: Header | None, defaults: Request) -> _Line:
    if len(line) > LONGEST_LINE:
        raise GemmsmithError(f"it is longer than {LONGEST_LINE:,} characters.")
    line = unicodedata.normalize("NFKC", _NOISE.sub("", line)).lower()
    if not line.lstrip().startswith("#") and (logged := logged_calls(line)):
        return _Line(calls=[_call(defaults, **fields) for fields in logged])
    # A header may be written as a comment, and a comment may name M, N and K in passing.
    header = table_of(line.lstrip(" #") if line.startswith("#") else line)
    if header and (table is None or not line.startswith("#")):
        return _Line(header)
    if has_no_content(line) or _PREAMBLE.match(line):
        return _Line()
    if _SIZE.fullmatch(line) and line.count("x") in (2, 3):
        return _Line(calls=[_call(defaults, **parse_size(line)._asdict())])
    if table:
        return _Line(calls=[_call(defaults, **x) for x in calls_in_row(table, line)], is_row=True)
    return _Line(calls=None)


def _call(defaults: Request, /, **fields: object) -> Call:
    call = call_of({name: str(each) for name, each in fields.items()}, defaults)
    return call._replace(request=_canonical(call.request))


_purpose = lru_cache(maxsize=1024)(purpose)


@lru_cache(maxsize=1024)
def _canonical(request: Request) -> Request:
    """Checked, and with one spelling for its types and layout."""
    return request.spelled_as(request.planner(ANY_SIZE).problem)
