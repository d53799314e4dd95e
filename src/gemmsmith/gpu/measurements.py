"""The CSV file of measured times, which `calibrate` reads. Its paths are relative to it."""

import csv
import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

from filelock import FileLock

from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text, write_files
from gemmsmith.runtime.cache import cache_folder
from gemmsmith.spec.problem import Size

COLUMNS = ("kernel", "size", "launch", "us", "tflops", "spread", "gpu")
_LARGEST_TABLE = 16 << 20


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


def rows_before(path: Path) -> str:
    """The text that new rows would follow."""
    header = ",".join(COLUMNS)
    text = read_text(path, _LARGEST_TABLE).strip() if path.exists() else ""
    if text and text.partition("\n")[0] != header:
        raise GemmsmithError(
            f"cannot append to {path}: its first line is not {header}. Choose another file."
        )
    return f"{text or header}\n"


def write_times(path: Path, times: Sequence[Measurement], gpu: str, append: bool) -> None:
    rows = io.StringIO()
    csv.writer(rows, lineterminator="\n").writerows(
        (
            _relative(each.kernel, path.parent),
            each.size or "",
            _relative(each.launch, path.parent) if each.launch else "",
            f"{each.time_us:.3f}",
            "" if each.tflops is None else f"{each.tflops:.4g}",
            f"{each.spread:.3f}",
            gpu,
        )
        for each in times
    )
    with ExitStack() as stack:
        if append:
            # One process for each GPU may be adding to the same file.
            name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:24]
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(cache_folder() / "locks" / name))
        before = rows_before(path) if append else ",".join(COLUMNS) + "\n"
        write_files({path: (before + rows.getvalue()).encode(errors="replace")})


def _relative(path: Path, folder: Path) -> str:
    """A spreadsheet would take a leading = + - or @ for a formula."""
    try:
        text = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(path.resolve())
    return text if text[0].isalnum() or text[0] == "." else f"./{text}"
