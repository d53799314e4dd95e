"""Estimating a kernel's time on a device."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.api._check import require_file_for
from gemmsmith.api.unfamiliar import self_described
from gemmsmith.artifacts.folder import GemmKernel, read_record
from gemmsmith.artifacts.load import load_kernel
from gemmsmith.artifacts.moe.detect import is_layer
from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.devices import Device, DeviceLike, modelled_device, target_of
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import (
    Kind,
    beginning_with,
    guarding_inputs,
    locked,
    require_replaceable,
    write_files,
)
from gemmsmith.launch.files.file import read_launch
from gemmsmith.launch.work import grouped_size, sized_launches, work_of
from gemmsmith.report.page import page
from gemmsmith.spec.problem import Size, flops_of, parse_size
from gemmsmith.timing.estimate import Estimate, estimate
from gemmsmith.timing.workload import NOTHING_KNOWN

_Path = str | PathLike[str]
_LaunchLike = _Path | emu.Launch
_SizeLike = str | Sequence[int]

PAGE = Kind(
    "a profile's page",
    beginning_with(r"<!doctype html>\n<html [^\n]*Content-Security-Policy[^\n]*<title>Profile of "),
)


@guarding_inputs()
def profile(
    kernel: GemmKernel | emu.CodeObject | _Path,
    device: DeviceLike | None = None,
    *,
    launch: _LaunchLike | None = None,
    size: _SizeLike | None = None,
    name: str | None = None,
    arch: str | None = None,
    html: _Path | None = None,
    warm: bool = False,
    group_sizes: Sequence[int] | None = None,
) -> Estimate:
    """Estimate one launch of any kernel, or a GEMM kernel at a `size` (m, n, k and batch).

    Beside a launch, `size` only says how much work it does. `device` is a name, an architecture or
    a device file; without one, it is `arch` or the usual device of the kernel's target. `name`
    picks a TensileLite kernel from a file of many. Operands come from memory, unless `warm`.
    `group_sizes` are the columns of a grouped kernel's groups.
    """
    require_file_for(name, kernel, launch)
    if is_layer(kernel):
        raise GemmsmithError(f"{kernel} is an MoE layer. Give it alone, or to api.profile_moe.")
    require_replaceable(html, PAGE)
    chosen = None if device is None else chosen_device(device)
    given = launch_from(launch)
    code, record = open_timed(kernel, arch, name or (given.kernel if given else None), chosen)
    chosen = chosen or modelled_device(arch or code.arch)
    chosen.require_arch(code.arch, code.name)
    result = estimate_of(code, record, chosen, given, size, warm, name, group_sizes)
    if html is not None:
        write_report(html, result)
    return result


def write_report(path: _Path, *estimates: Estimate) -> None:
    """One self-contained HTML page, with the estimates side by side."""
    write_files({Path(path): page(estimates).encode(errors="replace")}, PAGE)


def chosen_device(device: DeviceLike) -> Device:
    return modelled_device(device)


def launch_from(launch: _LaunchLike | None) -> emu.Launch | None:
    if launch is None or isinstance(launch, emu.Launch):
        return launch
    return read_launch(Path(launch)).launch


def open_timed(
    kernel: GemmKernel | emu.CodeObject | _Path,
    arch: str | None,
    name: str | None = None,
    device: Device | None = None,
) -> tuple[emu.CodeObject, KernelRecord | None]:
    """The code to time, with its kernel.json if it has one. The rest choose in a bundle."""
    if isinstance(kernel, GemmKernel):
        return open_timed(emu.load_code_object(kernel.code_object), arch)[0], kernel.record
    if isinstance(kernel, emu.CodeObject):
        if arch and target_of(arch).name != kernel.arch:
            raise GemmsmithError(f"{kernel.name} is built for {kernel.arch}. Leave out `arch`.")
        return kernel, None
    path = Path(kernel)
    with locked(path, shared=True):
        code = load_kernel(
            path, arch, name=name, device=device.target.processor if device else None
        )
        return code, read_record(path) if (path / "kernel.json").is_file() else None


def estimate_of(
    code: emu.CodeObject,
    record: KernelRecord | None,
    device: Device,
    launch: emu.Launch | None,
    size: _SizeLike | None,
    warm: bool,
    name: str | None = None,
    group_sizes: Sequence[int] | None = None,
) -> Estimate:
    launches, stated = launches_of(code, record, launch, size, name, group_sizes, device)
    flops, known = stated and flops_of(stated, "strided"), NOTHING_KNOWN
    if record and (work := work_of(record, code.kernel(launches[0].kernel), launches[0])):
        if stated in (None, work.size):
            flops, known = work.flops, work.known
        elif launch is not None:
            raise GemmsmithError(f"the launch is of {work.size}, not {stated}. Leave out --size.")
    is_gemm = bool(record or stated)
    result = estimate(code, launches, device, flops, warm=warm, known=known, is_gemm=is_gemm)
    if launch and stated:
        result.require_possible("--size")
    return result


def launches_of(
    code: emu.CodeObject,
    record: KernelRecord | None,
    launch: emu.Launch | None,
    size: _SizeLike | None,
    name: str | None = None,
    group_sizes: Sequence[int] | None = None,
    device: Device | None = None,
) -> tuple[list[emu.Launch], Size | None]:
    """The launches to time, and the size if one is given."""
    known = None
    if size is not None:
        known = parse_size(size if isinstance(size, str) else "x".join(map(str, size)))
    if group_sizes is not None and launch is not None:
        raise GemmsmithError("a launch file has its own group sizes. Leave out --group-sizes.")
    if group_sizes is not None and not (record and record.batching == "grouped"):
        raise GemmsmithError(
            f"{code.name} is no kernel folder with batching=grouped. Leave out --group-sizes."
        )
    if launch is not None:
        return [launch], known
    launchable = record or self_described(code, name)
    if known is None:
        raise GemmsmithError("a kernel's time depends on the problem. Give --size, or --launch.")
    if not all(known[:2]) or not known.batch:
        raise GemmsmithError(f"--size {known} has no output, so there is nothing to time.")
    if group_sizes is not None:
        known = grouped_size(known, group_sizes)
    if isinstance(launchable, KernelRecord):
        return sized_launches(_hosted_on(device, launchable), known, group_sizes), known
    for note in launchable.notes:
        warnings.warn(f"{code.name}: {note}", stacklevel=3)
    hosted = replace(launchable, record=_hosted_on(device, launchable.record))
    return [hosted.blank_launch(known)], known


def _hosted_on(device: Device | None, record: KernelRecord) -> KernelRecord:
    """hipBLASLt starts one Stream-K workgroup for each compute unit of the GPU that it finds."""
    if not (device and record.tensile and record.tensile.stream_k):
        return record
    host = record.tensile.model_copy(update={"workgroups": device.constants.compute_units})
    return record.model_copy(update={"tensile": host})
