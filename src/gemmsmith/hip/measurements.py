"""The CSV file of measured times, which `calibrate` reads. Its paths are relative to it."""

import csv
import io
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.files import (
    Kind,
    beginning_with,
    extend_file,
    read_text,
    require_replaceable,
    write_files,
)
from gemmsmith.files.reading import not_as_input
from gemmsmith.files.tables import (
    Columns,
    Header,
    decimal,
    decimal_marks,
    has_no_content,
    header_in,
    is_summary,
)
from gemmsmith.spec.problem import Size, flops_of

COLUMNS = ("kernel", "size", "launch", "us", "tflops", "spread", "gpu", "cache")
_TIMES = Kind("a table of measured times", beginning_with(",".join(COLUMNS[:-1]) + "(,cache)?\n"))
_LARGEST_TABLE, _LONGEST_HEADER = 16 << 20, 1 << 16
_MOST_ROWS = 100_000
_NUMBERS = ("us", "tflops", "spread")
_NAMES = {name: name for name in COLUMNS} | {"device": "gpu", "gpuname": "gpu"}
_NAMES |= dict.fromkeys(("timeus", "\u03bcs", "time\u03bcs"), "us")


@dataclass(frozen=True)
class Measurement:
    kernel: Path
    size: Size | None
    launch: Path | None
    time_us: float
    spread: float
    """The slowest round less the fastest, over the median."""
    warm: bool = False
    batching: str = "strided"
    estimated_us: float | None = None
    """The timing model's, in a report."""
    is_complex: bool = False

    @property
    def tflops(self) -> float | None:
        flops = self.size and flops_of(self.size, self.batching, self.is_complex)
        return flops / self.time_us / 1e6 if flops is not None and self.time_us else None


class Row(NamedTuple):
    """A measurement as a file gives it."""

    line: int
    kernel: Path
    size: str | None
    launch: Path | None
    time_us: float
    gpu: str
    warm: bool


class _Table(NamedTuple):
    text: str
    header: Header
    rows: list[tuple[int, dict[str, str]]]

    @property
    def decimal_marks(self) -> set[str]:
        return decimal_marks(cells.get(name, "") for _, cells in self.rows for name in _NUMBERS)


_EMPTY = _Table(",".join(COLUMNS), Header(",", COLUMNS), [])


def read_times(path: Path) -> list[Row]:
    if not (table := _parsed(path, read_text(path, _LARGEST_TABLE))):
        raise GemmsmithError(f"{path} needs the column names kernel, us, and launch or size.")
    marks, rows = table.decimal_marks, []
    for number, cells in table.rows:
        name = cells.get("kernel", "")
        # A kernel may well be called `sum`.
        if is_summary(cells.values()) and not (name and os.path.lexists(path.parent / name)):
            warnings.warn(f"skipped {path}:{number}: it sums up other rows.", stacklevel=2)
            continue
        with at_line(path, number):
            time_us = decimal("us", text := cells.get("us", ""), marks)
            if not time_us or time_us == inf:
                raise GemmsmithError(
                    f"us is {text[:40]!r}. Give the time in microseconds, above 0."
                )
            if not name:
                raise GemmsmithError("the kernel is blank. Name it in every row.")
            if (cache := cells.get("cache", "cold").lower()) not in ("cold", "warm"):
                raise GemmsmithError(f"cache is {cache[:40]!r}. Give cold or warm.")
        launch = path.parent / cells["launch"] if "launch" in cells else None
        gpu, warm = cells.get("gpu", ""), cache == "warm"
        rows.append(Row(number, path.parent / name, cells.get("size"), launch, time_us, gpu, warm))
    return rows


@contextmanager
def at_line(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except GemmsmithError as error:
        raise GemmsmithError(f"{path}:{number}: {error}") from error


def _parsed(path: Path, text: str) -> _Table | None:
    """None if it has no header. Files that were joined have several."""
    header = None
    rows: list[tuple[int, dict[str, str]]] = []
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if found := header_in(line[:_LONGEST_HEADER], ",;\t|", _columns):
            header = found
        elif header and not has_no_content(line):
            with at_line(path, number):
                if len(rows) == _MOST_ROWS:
                    raise GemmsmithError(f"the table has over {_MOST_ROWS:,} rows. Split it.")
                rows.append((number, header.named(header.cells(header.whole_row(line, lines)))))
    return _Table(text.rstrip("\n "), header, rows) if header else None


def _columns(names: list[str], separator: str) -> Columns | None:
    columns = tuple(_NAMES.get(re.sub(r"[\W_]", "", name)) for name in names)
    return columns if {"kernel", "us"} <= set(columns) and {"launch", "size"} & {*columns} else None


def _table_at(path: Path, place: str, warm: bool) -> _Table:
    """A file that someone may have edited. It needs the column `place`: size, or launch."""
    if not (text := read_text(path, _LARGEST_TABLE) if path.exists() else "").strip():
        return _EMPTY
    if not (table := _parsed(path, text)) or place not in table.header.columns:
        raise GemmsmithError(
            f"cannot append to {path}: its header must name the columns kernel, {place} and "
            "us. Choose another file."
        )
    if warm and "cache" not in table.header.columns:
        raise GemmsmithError(
            f"cannot append to {path}: without the column cache, warm times would pass for cold "
            "ones. Add that column, or choose another file."
        )
    return table


def write_times(path: Path, times: Sequence[Measurement], gpu: str, append: bool) -> None:
    def content() -> bytes:
        place = "launch" if times[0].launch else "size"
        table = _table_at(path, place, times[0].warm) if append else _EMPTY
        mark = "," if table.decimal_marks == {","} else "."
        rows = io.StringIO()
        writer = csv.writer(rows, delimiter=table.header.separator, lineterminator="\n")
        for each in times:
            cells = _cells(each, gpu, path.parent)
            cells |= {name: str(cells[name] or "").replace(".", mark) for name in _NUMBERS}
            writer.writerow(cells.get(name or "") for name in table.header.columns)
        return f"{table.text}\n{rows.getvalue()}".encode(errors="replace")

    if append:  # One process for each GPU may be adding to the same file.
        extend_file(path, content, _TIMES)
    else:
        write_files({path: content()}, _TIMES)


def require_room(path: Path, place: str, append: bool, warm: bool) -> None:
    """Refuse before anything is timed what `write_times` would refuse."""
    if append:
        with not_as_input():
            _table_at(path, place, warm)
    else:
        require_replaceable(path, _TIMES)


def _cells(measured: Measurement, gpu: str, folder: Path) -> dict[str, object]:
    return {
        "kernel": _relative(measured.kernel, folder),
        "size": measured.size,
        "launch": measured.launch and _relative(measured.launch, folder),
        "us": f"{measured.time_us:.3f}",
        "tflops": measured.tflops and f"{measured.tflops:.4g}",
        "spread": f"{measured.spread:.3f}",
        "gpu": gpu,
        "cache": "warm" if measured.warm else "cold",
    }


def _relative(path: Path, folder: Path) -> str:
    """A spreadsheet would take a leading = + - or @ for a formula."""
    try:
        text = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(path.resolve())
    return text if text[0].isalnum() or text[0] == "." else f"./{text}"
