"""The CSV file of measured times, which `calibrate` reads. Its paths are relative to it."""

import csv
import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text, write_files
from gemmsmith.runtime.cache import cache_folder
from gemmsmith.runtime.locks import holding
from gemmsmith.spec.problem import Size

COLUMNS = ("kernel", "size", "launch", "us", "tflops", "spread", "gpu")
_LARGEST_TABLE, _LONGEST_HEADER = 16 << 20, 1 << 16


@dataclass(frozen=True)
class Measurement:
    kernel: Path
    size: Size | None
    launch: Path | None
    time_us: float
    spread: float
    """The slowest round less the fastest, over the median."""

    @property
    def tflops(self) -> float | None:
        return 2e-6 * prod(self.size) / self.time_us if self.size and self.time_us else None


class Table(NamedTuple):
    """What new rows follow, and how they are to be spelt."""

    text: str = ",".join(COLUMNS)
    separator: str = ","
    columns: Sequence[str] = COLUMNS


def table_at(path: Path, place: str) -> Table:
    """A file that someone may have edited. It needs the column `place`: size, or launch."""
    if not (text := read_text(path, _LARGEST_TABLE).strip("\n ") if path.exists() else ""):
        return Table()
    header = text.partition("\n")[0][:_LONGEST_HEADER]
    separator = max(",;\t", key=header.count)
    cells = next(csv.reader([header], delimiter=separator, skipinitialspace=True))
    columns = [cell.strip().lower() for cell in cells]
    if not {"kernel", "us", place} <= set(columns):
        raise GemmsmithError(
            f"cannot append to {path}: its first line must name the columns kernel, {place} and "
            "us. Choose another file."
        )
    return Table(text, separator, columns)


def write_times(path: Path, times: Sequence[Measurement], gpu: str, append: bool) -> None:
    # One process for each GPU may be adding to the same file.
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:24]
    with holding(cache_folder() / "locks" / name) if append else nullcontext():
        table = table_at(path, "launch" if times[0].launch else "size") if append else Table()
        rows = io.StringIO()
        writer = csv.writer(rows, delimiter=table.separator, lineterminator="\n")
        for each in times:
            writer.writerow(map(_cells(each, gpu, path.parent).get, table.columns))
        write_files({path: f"{table.text}\n{rows.getvalue()}".encode(errors="replace")})


def _cells(measured: Measurement, gpu: str, folder: Path) -> dict[str, object]:
    return {
        "kernel": _relative(measured.kernel, folder),
        "size": measured.size,
        "launch": measured.launch and _relative(measured.launch, folder),
        "us": f"{measured.time_us:.3f}",
        "tflops": measured.tflops and f"{measured.tflops:.4g}",
        "spread": f"{measured.spread:.3f}",
        "gpu": gpu,
    }


def _relative(path: Path, folder: Path) -> str:
    """A spreadsheet would take a leading = + - or @ for a formula."""
    try:
        text = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(path.resolve())
    return text if text[0].isalnum() or text[0] == "." else f"./{text}"
