"""Estimating a kernel's time on a device, and fitting a device to measured times."""

import csv
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.api.checking import require_file_for
from gemmsmith.api.unfamiliar import self_described
from gemmsmith.devices import Calibration, Device, find_device
from gemmsmith.emu.launch import placed_arguments
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text, write_files
from gemmsmith.isa.targets import find_target
from gemmsmith.report.page import Subject, page
from gemmsmith.runtime.calls.binding import blank_launches
from gemmsmith.runtime.folder import GemmKernel, read_record
from gemmsmith.runtime.launches.file import read_launch
from gemmsmith.runtime.load import LARGEST_ASSEMBLY, load_kernel
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.spec.problem import Size, parse_size
from gemmsmith.timing import fit
from gemmsmith.timing.estimate import Estimate, estimate
from gemmsmith.timing.sample import sample

_Path = str | PathLike[str]
_LaunchLike = _Path | emu.Launch
_SizeLike = str | Sequence[int]

_LARGEST_TABLE = 16 << 20
_FEWEST_ROWS, _MOST_ROWS = 6, 2000
_HELD_OUT_EVERY = 3


def profile(
    kernel: GemmKernel | emu.CodeObject | _Path,
    device: Device | _Path | None = None,
    *,
    launch: _LaunchLike | None = None,
    size: _SizeLike | None = None,
    name: str | None = None,
    arch: str | None = None,
    html: _Path | None = None,
) -> Estimate:
    """Estimate one launch of any kernel, or a GEMM kernel at a `size` (m, n, k and batch).

    Beside a launch, `size` only says how much work it does. `device` is a name, an architecture or
    a device file; without one, it is `arch` or the usual device of the kernel's target. `name`
    picks a TensileLite kernel from a file of many.
    """
    require_file_for(name, kernel, launch)
    chosen = None if device is None else _device(device)
    code, record = _open(kernel, arch)
    chosen = chosen or find_device(arch or code.arch)
    chosen.require_arch(code.arch, code.name)
    launches, known = _launches(code, record, launch, size, name)
    result = estimate(code, launches, chosen, known and 2.0 * math.prod(known[:4]))
    if html is not None:
        write_report(html, result)
    return result


def write_report(path: _Path, *estimates: Estimate) -> None:
    """One self-contained HTML page, with the estimates side by side."""
    subjects = [Subject(each, _source(each.code)) for each in estimates]
    write_files({Path(path): page(subjects).encode(errors="replace")})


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
    start = _device(device)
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


def _device(device: Device | _Path) -> Device:
    if isinstance(device, Device):
        return device
    return find_device(device if isinstance(device, str) else Path(device))


def _open(
    kernel: GemmKernel | emu.CodeObject | _Path, arch: str | None
) -> tuple[emu.CodeObject, KernelRecord | None]:
    if isinstance(kernel, GemmKernel):
        return _open(emu.load_code_object(kernel.code_object), arch)[0], kernel.record
    if isinstance(kernel, emu.CodeObject):
        if arch and find_target(arch).name != kernel.arch:
            raise GemmsmithError(f"{kernel.name} is built for {kernel.arch}. Leave out `arch`.")
        return kernel, None
    path = Path(kernel)
    code = load_kernel(path, arch)
    return code, read_record(path) if (path / "kernel.json").is_file() else None


def _launches(
    code: emu.CodeObject,
    record: KernelRecord | None,
    launch: _LaunchLike | None,
    size: _SizeLike | None,
    name: str | None = None,
) -> tuple[list[emu.Launch], Size | None]:
    known = None
    if size is not None:
        known = parse_size(size if isinstance(size, str) else "x".join(map(str, size)))
    if launch is not None:
        given = launch if isinstance(launch, emu.Launch) else read_launch(Path(launch)).launch
        return [given], known or (_size_in(given, code, record) if record else None)
    launchable = record or self_described(code, name)
    if known is None:
        raise GemmsmithError("a kernel's time depends on the problem. Give --size, or --launch.")
    if not all(known[:2]) or not known.batch:
        raise GemmsmithError(f"--size {known} has no output, so there is nothing to time.")
    if isinstance(launchable, KernelRecord):
        return blank_launches(launchable, known), known
    for note in launchable.notes:
        warnings.warn(f"{code.name}: {note}", stacklevel=3)
    return [launchable.blank_launch(known)], known


def _size_in(launch: emu.Launch, code: emu.CodeObject, record: KernelRecord) -> Size | None:
    """What the launch passes for the record's m, n, k and batch."""
    values = dict(placed_arguments(launch, code.kernel(launch.kernel)))
    given = {each.name: values.get(each.offset) for each in record.arguments}
    numbers = {
        name: int.from_bytes(value[:4], "little")
        for name, value in given.items()
        if name in Size._fields and isinstance(value, bytes)
    }
    return Size(**numbers) if numbers.keys() >= {"m", "n", "k"} else None


def _source(code: emu.CodeObject) -> list[str]:
    """The lines of the assembly file that the code was made from, if it was."""
    path = Path(code.name)
    if path.suffix.lower() not in (".s", ".asm", ".amdgcn") or not path.is_file():
        return []
    return read_text(path, LARGEST_ASSEMBLY).split("\n")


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
            if row["kernel"] not in opened:
                opened[row["kernel"]] = _open(path.parent / row["kernel"], None)
            code, record = opened[row["kernel"]]
            device.require_arch(code.arch, code.name)
            launch = path.parent / row["launch"] if row["launch"] else None
            launches, _ = _launches(code, record, launch, row["size"] or None)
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
