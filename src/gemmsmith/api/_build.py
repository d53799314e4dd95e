"""Building the kernels of Tensile's configurations and logic files."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from gemmsmith.devices import Device, DeviceLike, find_device
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.files import guarding_inputs
from gemmsmith.gemm.abi.hosts import ABIS
from gemmsmith.gemm.options import parse_values
from gemmsmith.gemm.request import joined_settings
from gemmsmith.spec.formats import find_format
from gemmsmith.tensile.builder import Builder
from gemmsmith.tensile.planning import read_sources
from gemmsmith.tensile.result import BuildResult
from gemmsmith.tune.pool import Pool

_Path = str | PathLike[str]
CHECKED_SAMPLE = 4


@guarding_inputs()
def build(
    files: _Path | Sequence[_Path],
    output: _Path,
    *,
    arch: DeviceLike | None = None,
    max_kernels: int | None = None,
    abi: str | None = None,
    settings: Mapping[str, object] | None = None,
    check: bool = True,
    check_all: bool = False,
    seed: int = 0,
    timed_sizes: int = 16,
    finalists: int = 8,
    workers: int | None = None,
    scheduler: str | None = None,
) -> BuildResult:
    """Write a kernel folder for each distinct candidate, and a logic file for each configuration's
    problem type, under `output`.

    A seeded sample of the kernels runs on the emulator, and one with a finding is not written.
    """
    paths = [Path(files)] if isinstance(files, str | PathLike) else list(map(Path, files))
    if not paths:
        raise GemmsmithError("there is no file to build. Give a configuration or a logic file.")
    counts = {"max-kernels": max_kernels, "timed-sizes": timed_sizes, "finalists": finalists}
    for flag, count in counts.items():
        if count is not None and count < 1:
            raise GemmsmithError(f"--{flag} is {count}. Give 1 or more.")
    if check_all and not check:
        raise GemmsmithError("--check-all and --no-check contradict each other. Keep one.")
    if (folder := Path(output)).exists() and not folder.is_dir():
        raise GemmsmithError(f"{folder} is a file. Give a folder to write into.")
    given = joined_settings(settings, abi=abi)
    parse_values(given, find_format)
    if given.get("abi", ABIS[0]) not in ABIS:
        raise unknown_name("ABI", given["abi"], ABIS)
    chosen = None if arch is None else _briefly(find_device(arch))
    sources = read_sources(list(dict.fromkeys(paths)), chosen)
    checked = None if check_all else CHECKED_SAMPLE * check
    with Pool(workers, scheduler) as pool:
        builder = Builder(
            folder,
            pool,
            max_kernels=max_kernels,
            checked=checked,
            seed=seed,
            timed_sizes=timed_sizes,
            finalists=finalists,
        )
        return builder.run(sources, given)


def _briefly(device: Device) -> str | Device:
    """An architecture stands for its usual device, and a name for any other that we know."""
    return device.arch if device == find_device(device.arch) else device.key or device
