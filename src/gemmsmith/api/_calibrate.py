"""Fitting a device to measured times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path

from gemmsmith.api._profile import chosen_device, estimate_of, launch_from, open_timed
from gemmsmith.devices import Calibration, Device, devices_of
from gemmsmith.emu import load_code_object
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import (
    Kind,
    beginning_with,
    guarding_inputs,
    require_replaceable,
    write_files,
)
from gemmsmith.hip.measurements import Row, at_line, read_times
from gemmsmith.hip.report import Report, read_report
from gemmsmith.timing import fit

_Path = str | PathLike[str]

_FEWEST_ROWS, _MOST_ROWS = 6, 2000
_HELD_OUT_EVERY = 3
_FITTED = Kind(
    "a fitted device",
    # As `to_toml` spells it, with no comment of anyone's.
    beginning_with(r'version = 1\nname = ".*"\n[^#]*\n\[calibration\]\n[^#]*\Z'),
)


@dataclass(frozen=True)
class CalibrationResult:
    device: Device
    before: Calibration
    """The errors of the device as it was, on the rows that `device.calibration` is from."""
    fitted_rows: int


@guarding_inputs()
def calibrate(
    measurements: _Path,
    device: Device | _Path | None = None,
    *,
    output: _Path | None = None,
    name: str | None = None,
    free: Sequence[str] = fit.FREE,
) -> CalibrationResult:
    """Refit a device to a CSV file with the columns `kernel`, `launch` or `size`, and `us`.

    It also takes the file of `bench --report`, which names the device to start from.
    Every third row is kept out of the fit, and gives the error that estimates are printed with.
    """
    require_replaceable(output, _FITTED)
    path = Path(measurements)
    report = read_report(path)
    if device is not None:
        start = chosen_device(device)
    elif report:
        start = report.gpu.as_device()
    else:
        raise GemmsmithError(f"{path} is no report, so give the device to start from: --device.")
    fit.check_free(free)
    rows = _reported(path, report, start) if report else _read_measurements(path, start)
    held_out = rows[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    del rows[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    fitted = fit.fit(rows, start, free)
    before, after = (fit.calibration_of(held_out, each) for each in (start, fitted))
    fitted = replace(fitted, name=name or f"{start.name} (refitted)", calibration=after)
    if output is not None:
        write_files({Path(output): fitted.to_toml().encode(errors="replace")}, _FITTED)
    return CalibrationResult(fitted, before, len(rows))


def _require_count(path: Path, count: int) -> None:
    if not _FEWEST_ROWS <= count <= _MOST_ROWS:
        raise GemmsmithError(
            f"{path} has {count:,} measurements. Give {_FEWEST_ROWS} to {_MOST_ROWS:,}."
        )


def _reported(path: Path, report: Report, device: Device) -> list[fit.Measured]:
    _require_count(path, sum(len(kernel.times) for kernel in report.kernels))
    theirs, ours = (report.gpu.arch, report.gpu.compute_units), device.constants.compute_units
    if theirs != (device.arch, ours):
        raise GemmsmithError(
            f"{path} was timed on a {theirs[0]} with {theirs[1]} compute units, and {device.name} "
            f"is a {device.arch} with {ours}. Leave out --device."
        )
    measured = []
    for kernel in report.kernels:
        try:
            code = load_code_object(kernel.code_object, name="its code object")
            device.require_arch(code.arch, code.name)
            for time in kernel.times:
                found = estimate_of(code, kernel.record, device, None, time.size, report.warm)
                row = fit.Measured(found.workloads, time.measured_us, report.warm, found.kind)
                measured.append(row)
        except GemmsmithError as error:
            raise GemmsmithError(f"{path}, kernel {kernel.name[:60]!r}: {error}") from error
    return measured


def _read_measurements(path: Path, device: Device) -> list[fit.Measured]:
    rows = read_times(path)
    _require_count(path, len(rows))
    _require_one_gpu(path, rows, device)
    opened = cache(lambda kernel, name: open_timed(kernel, None, name, device))
    measured = []
    for row in rows:
        with at_line(path, row.line):
            launch = launch_from(row.launch)
            code, record = opened(row.kernel, launch and launch.kernel)
            device.require_arch(code.arch, code.name)
            found = estimate_of(code, record, device, launch, row.size, row.warm)
        measured.append(fit.Measured(found.workloads, row.time_us, row.warm, found.kind))
    return measured


def _require_one_gpu(path: Path, rows: Sequence[Row], device: Device) -> None:
    """Rows that name no GPU count as the others'."""
    named = [row for row in rows if row.gpu]
    for row in named:
        if _model(row.gpu, device) != _model(named[0].gpu, device):
            raise GemmsmithError(
                f"{path}:{row.line}: this was timed on {row.gpu[:60]!r}, and line {named[0].line} "
                f"on {named[0].gpu[:60]!r}. Give each GPU's rows a file of their own."
            )
    # No fit changes the number of compute units. A user's own device may well have another.
    model = _model(named[0].gpu, device) if named and device.key else None
    if (
        isinstance(model, Device)
        and model.constants.compute_units != device.constants.compute_units
    ):
        raise GemmsmithError(
            f"{path} was timed on {model.name}, which has {model.constants.compute_units} compute "
            f"units, and {device.name} has {device.constants.compute_units}. "
            f"Use --device {model.key}, or a device file."
        )


def _model(gpu: str, like: Device) -> Device | str:
    """The known device of that target that the name ends with, or else the name."""
    name = "".join(filter(str.isalnum, gpu)).lower()
    return next((each for each in devices_of(like.arch) if name.endswith(str(each.key))), name)
