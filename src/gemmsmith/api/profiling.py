"""Estimating a kernel's time on a device."""

import math
import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.api.checking import require_file_for
from gemmsmith.api.unfamiliar import self_described
from gemmsmith.devices import Device, find_device
from gemmsmith.emu.launch import placed_arguments
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import write_files
from gemmsmith.isa.targets import find_target
from gemmsmith.report.page import page
from gemmsmith.runtime.calls.binding import blank_launches
from gemmsmith.runtime.folder import GemmKernel, read_record
from gemmsmith.runtime.launches.file import read_launch
from gemmsmith.runtime.load import load_kernel
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.spec.problem import Size, parse_size
from gemmsmith.timing.estimate import Estimate, estimate

_Path = str | PathLike[str]
_LaunchLike = _Path | emu.Launch
_SizeLike = str | Sequence[int]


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
    chosen = None if device is None else chosen_device(device)
    code, record = open_timed(kernel, arch)
    chosen = chosen or find_device(arch or code.arch)
    chosen.require_arch(code.arch, code.name)
    launches, known = launches_of(code, record, launch, size, name)
    result = estimate(code, launches, chosen, known and 2.0 * math.prod(known[:4]))
    if html is not None:
        write_report(html, result)
    return result


def write_report(path: _Path, *estimates: Estimate) -> None:
    """One self-contained HTML page, with the estimates side by side."""
    write_files({Path(path): page(estimates).encode(errors="replace")})


def chosen_device(device: Device | _Path) -> Device:
    if isinstance(device, Device):
        return device
    return find_device(device if isinstance(device, str) else Path(device))


def open_timed(
    kernel: GemmKernel | emu.CodeObject | _Path, arch: str | None
) -> tuple[emu.CodeObject, KernelRecord | None]:
    """The code to time, with its kernel.json if it has one."""
    if isinstance(kernel, GemmKernel):
        return open_timed(emu.load_code_object(kernel.code_object), arch)[0], kernel.record
    if isinstance(kernel, emu.CodeObject):
        if arch and find_target(arch).name != kernel.arch:
            raise GemmsmithError(f"{kernel.name} is built for {kernel.arch}. Leave out `arch`.")
        return kernel, None
    path = Path(kernel)
    code = load_kernel(path, arch)
    return code, read_record(path) if (path / "kernel.json").is_file() else None


def launches_of(
    code: emu.CodeObject,
    record: KernelRecord | None,
    launch: _LaunchLike | None,
    size: _SizeLike | None,
    name: str | None = None,
) -> tuple[list[emu.Launch], Size | None]:
    """The launches to time, and the size of their problem if that is known."""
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
