"""Fitting a device to measured times."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.api.profiling import chosen_device, launches_of, open_timed
from gemmsmith.devices import Calibration, Device
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text, write_files
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.timing import fit
from gemmsmith.timing.sample import sample

_Path = str | PathLike[str]

_LARGEST_TABLE = 16 << 20
_FEWEST_ROWS, _MOST_ROWS = 6, 2000
_HELD_OUT_EVERY = 3


@dataclass(frozen=True)
class CalibrationResult:
    device: Device
    before: Calibration
    """The errors of the device as it was, on the rows that `device.calibration` is from."""
    fitted_rows: int


def calibrate(
    measurements: _Path,
    device: Device | _Path,
    *,
    output: _Path | None = None,
    name: str | None = None,
    free: Sequence[str] = fit.FREE,
) -> CalibrationResult:
    """Refit a device to a CSV file with the columns `kernel`, `launch` or `size`, and `us`.

    Every third row is kept out of the fit, and gives the error that estimates are printed with.
    """
    start = chosen_device(device)
    fit.check_free(free)
    rows = _read_measurements(Path(measurements), start)
    held_out = rows[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    del rows[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    fitted = fit.fit(rows, start, free)
    before, after = (fit.calibration_of(fit.errors(held_out, each)) for each in (start, fitted))
    fitted = replace(fitted, name=name or f"{start.name} (refitted)", calibration=after)
    if output is not None:
        write_files({Path(output): fitted.to_toml().encode(errors="replace")})
    return CalibrationResult(fitted, before, len(rows))


def _read_measurements(path: Path, device: Device) -> list[fit.Measured]:
    text = read_text(path, _LARGEST_TABLE)
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    table = csv.reader(text.split("\n"), delimiter=separator, skipinitialspace=True)
    try:
        lines = [(table.line_num, cells) for cells in table if any(map(str.strip, cells))]
    except csv.Error as error:
        raise GemmsmithError(f"{path}:{table.line_num}: {error}. Give a CSV file.") from error
    columns = [name.strip().lower() for name in lines.pop(0)[1]] if lines else []
    if not {"kernel", "us"} <= set(columns) or not {"launch", "size"} & set(columns):
        raise GemmsmithError(
            f"{path} must start with the column names kernel, us, and launch or size."
        )
    if not _FEWEST_ROWS <= len(lines) <= _MOST_ROWS:
        raise GemmsmithError(
            f"{path} has {len(lines):,} measurements. Give {_FEWEST_ROWS} to {_MOST_ROWS:,}."
        )
    opened: dict[str, tuple[emu.CodeObject, KernelRecord | None]] = {}
    rows = []
    for number, cells in lines:
        row = dict.fromkeys(("kernel", "launch", "size", "us"), "")
        row |= zip(columns, map(str.strip, cells), strict=False)
        try:
            if any(map(str.strip, cells[len(columns) :])):
                raise GemmsmithError("the row has more cells than columns. Write 4.5, not 4,5.")
            time_us = _microseconds(row["us"])
            if not row["kernel"]:
                raise GemmsmithError("the kernel is blank. Name it in every row.")
            if row["kernel"] not in opened:
                opened[row["kernel"]] = open_timed(path.parent / row["kernel"], None)
            code, record = opened[row["kernel"]]
            device.require_arch(code.arch, code.name)
            launch = path.parent / row["launch"] if row["launch"] else None
            launches, _ = launches_of(code, record, launch, row["size"] or None)
            workloads = [sample(code, each, device).workload for each in launches]
        except GemmsmithError as error:
            raise GemmsmithError(f"{path}:{number}: {error}") from error
        rows.append(fit.Measured(workloads, time_us))
    return rows


def _microseconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise GemmsmithError(f"us is {text!r}. Give the time in microseconds, above 0.")
