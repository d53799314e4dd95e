"""Handing a tuned library to hipBLASLt."""

from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

from gemmsmith.artifacts.library import Library, LibraryProblem, describe, open_library
from gemmsmith.devices import target_of
from gemmsmith.emu import Finding
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.releases import EARLIEST, RELEASES, Release, find_release
from gemmsmith.isa.targets import Generation
from gemmsmith.tensile.hipblaslt.custom import (
    Wanted,
    require_exportable,
    wanted_kernels,
    write_custom,
)
from gemmsmith.tensile.hipblaslt.folder import replacing, require_replaceable
from gemmsmith.tensile.hipblaslt.logic import logic_files
from gemmsmith.tensile.hipblaslt.stock import Stock, open_stock, write_merged
from gemmsmith.tune.pool import Pool

_Path = str | PathLike[str]
_MERGED = "library"


@dataclass(frozen=True)
class ExportResult:
    """Paths are relative to the output folder. With any finding, nothing was written."""

    kernels: list[str]
    logic: list[str]
    merged: str | None
    sizes: int
    reshared: int
    """Sizes whose kernel shares K otherwise than the tuned one, as hipBLASLt's launch requires."""
    skipped: list[str]
    """Each problem that hipBLASLt cannot take, with the reason."""
    findings: list[Finding]
    release: str = EARLIEST.title


def export(
    library: Library | _Path,
    output: _Path,
    *,
    merge: _Path | None = None,
    release: str | None = None,
    check: bool = True,
    workers: int | None = None,
) -> ExportResult:
    """Write a library's kernels again with TensileLite's ABI, and logic files that select them.

    `merge` is an installed hipBLASLt's library folder, of which a copy with those kernels is made.
    It shows its `release`. With neither, that is the earliest which takes most of the library.
    """
    opened = library if isinstance(library, Library) else open_library(library)
    index, folder = opened.index, Path(output)
    target = target_of(index.arch)
    require_replaceable(folder, *(() if merge is None else (Path(merge),)))
    if edits := opened.edits():
        raise GemmsmithError(
            f"{edits[0]} was edited, and export writes each kernel afresh with other arguments, "
            "which would lose the edit. Tune into a new folder, then edit what is exported."
        )
    stock = None if merge is None else open_stock(Path(merge), target.name)
    chosen, wanted, skipped = _wanted(opened, _releases(release, stock), stock)
    with Pool(workers) as pool:
        written = pool.map(partial(write_custom, check=check), wanted, "Writing", len(wanted))
        # A kernel with a bias also takes calls without one, so the plainest come first.
        kernels = sorted(written, key=lambda kernel: len(kernel.record.arguments))
    findings = [
        replace(finding, message=f"{kernel.name}: {finding.message}")
        for kernel in kernels
        for finding in kernel.findings
    ]
    # On RDNA, HIP counts pairs of compute units.
    is_counted = target.generation is Generation.GFX9
    logic = logic_files(target, chosen, index.compute_units if is_counted else None, kernels)
    sources = {f"CustomKernels/{kernel.name}.s": kernel.assembly for kernel in kernels}
    texts = sources | {f"Logic/{name}": text for name, text in logic.items()}
    if not findings:
        with replacing(folder) as new:
            for name, text in texts.items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_bytes(text.encode())
            if stock:
                units = index.compute_units
                write_merged(stock, new / _MERGED, kernels, units, only_that_many=is_counted)
    return ExportResult(
        list(sources),
        [name for name in texts if name not in sources],
        _MERGED if stock else None,
        sum(len(each.sizes) for each in wanted),
        sum(each.reshared for each in wanted),
        skipped,
        findings,
        chosen.title,
    )


def _releases(asked: str | None, stock: Stock | None) -> list[Release]:
    named = None if asked is None else find_release(asked)
    if stock and named not in (None, stock.loader.release):
        raise GemmsmithError(
            f"{stock.folder} is of the release {stock.loader.release.name}, not {asked}. "
            "Leave out --release."
        )
    only = stock.loader.release if stock else named
    return [only] if only else list(RELEASES.values())


def _wanted(
    library: Library, releases: list[Release], stock: Stock | None
) -> tuple[Release, list[Wanted], list[str]]:
    index = library.index
    arch = target_of(index.arch).name
    if any(
        kernel.request.device.arch != arch for each in index.problems for kernel in each.kernels
    ):
        raise GemmsmithError(f"{library.path} has kernels for other targets than {arch}.")
    possible = [each for each in releases if arch not in each.lacks] or releases
    outcomes = {
        each: [_obstacle(problem, each, stock) for problem in index.problems] for each in possible
    }
    release = max(possible, key=lambda each: outcomes[each].count(None))
    wanted: list[Wanted] = []
    skipped = []
    for problem, reason in zip(index.problems, outcomes[release], strict=True):
        if reason:
            skipped.append(f"{describe(problem.request)}: {reason}")
        else:
            wanted += wanted_kernels(problem, release, index.compute_units)
    if count := len(index.layers):
        layers = f"{count:,} MoE layer{'s' * (count > 1)}"
        skipped.append(f"{layers}: hipBLASLt launches single GEMMs, and has no call for a layer")
    if not wanted:
        reasons = "; ".join(skipped) or "it lists no sizes"
        raise GemmsmithError(
            f"{library.path} has nothing for hipBLASLt: {reasons}. Tune a plain GEMM."
        )
    return release, wanted, skipped


def _obstacle(problem: LibraryProblem, release: Release, stock: Stock | None) -> str | None:
    try:
        for kernel in problem.kernels:
            require_exportable(kernel.request, release)
    except GemmsmithError as error:
        return str(error).partition(". ")[0].rstrip(".")
    types = (problem.request.type, problem.request.type_b or "")
    if stock and stock.confuses_scales and any(name.startswith("mx") for name in types):
        return "this hipBLASLt would also give these kernels the calls whose scales are swizzled"
    return None
