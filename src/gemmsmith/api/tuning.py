"""Tuning kernels for a list of sizes, and opening the library that results."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gemmsmith.devices import Device, find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request, joined_settings
from gemmsmith.runtime.cache import cache_folder
from gemmsmith.runtime.library import (
    Library,
    describe,
    open_library,
    require_writable,
    write_library,
)
from gemmsmith.tune.reading import Skipped, Source, read_demands

if TYPE_CHECKING:
    from gemmsmith.emu import Finding
    from gemmsmith.tune.listing import TunedShape
    from gemmsmith.tune.search import Measure

__all__ = ["open_library", "tune"]

CANDIDATES = 6
MOST_CANDIDATES = 1000


@dataclass(frozen=True)
class TuneResult:
    library: Library
    device: Device
    shapes: "list[TunedShape]"
    skipped: list[Skipped]
    findings: "list[Finding]"
    """Of kernels that failed the checker, and were left out."""
    work: dict[str, int]
    """The plans, kernels, estimates and checks that the cache did not have."""


def tune(
    shapes: Source | Iterable[Source],
    device: Device | str | PathLike[str],
    *,
    output: str | PathLike[str],
    type: str = "bf16",
    layout: str = "TN",
    type_b: str | None = None,
    out_type: str | None = None,
    block_scales: bool = False,
    sparse: bool = False,
    bias: bool = False,
    activation: str | None = None,
    settings: Mapping[str, object] | None = None,
    max_kernels: int | None = None,
    candidates: int = CANDIDATES,
    measure: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cache: bool = True,
) -> TuneResult:
    """Find few kernels that are close to the best at each size, and write them as a library.

    `shapes` are sizes in BLAS order (`"4096x512x1024"` or a tuple), tables and logs. The types,
    layout and epilogue given here apply wherever a file names none.
    """
    # The emulator is slow to import, and opening a library does not need it.
    from gemmsmith.tune.listing import listing
    from gemmsmith.tune.pool import Pool
    from gemmsmith.tune.search import Search
    from gemmsmith.tune.store import Store
    from gemmsmith.tune.workshop import Workshop

    if not isinstance(device, Device):
        device = find_device(device if isinstance(device, str) else Path(device))
    if not 1 <= candidates <= MOST_CANDIDATES:
        raise GemmsmithError(f"--candidates is {candidates}. Give 1 to {MOST_CANDIDATES:,}.")
    defaults = Request(device.arch, type, layout, type_b, out_type, None, sparse, block_scales)
    given = joined_settings(settings, activation=activation or None)
    if bias:
        given.setdefault("bias", "m")
    defaults = defaults.with_settings(given)
    demands, skipped = read_demands(shapes, defaults)
    problems = len({each.request for each in demands})
    if max_kernels is not None and max_kernels < problems:
        raise GemmsmithError(
            f"--max-kernels is {max_kernels}, and each combination of types, layout and epilogue "
            f"needs a kernel of its own. Give {problems} or more."
        )
    on_gpu = _measurer(device) if measure else None
    require_writable(Path(output))
    with (
        Pool(workers, scheduler) as pool,
        closing(Store(cache_folder() / "tune" if cache else None)) as store,
    ):
        shop = Workshop(device, store, pool)
        search = Search(shop)
        chosen = search.run(demands, candidates, max_kernels, on_gpu)
        index, tuned = listing(shop, search, chosen, measure)
        library = write_library(Path(output), index, lambda kernel: shop.kernel(kernel.request))
    findings = [
        replace(each, message=f"{describe(kernel)}: {each.message}")
        for kernel, found in search.findings.items()
        for each in found
    ]
    return TuneResult(library, device, tuned, skipped + search.skipped, findings, dict(shop.done))


def _measurer(device: Device) -> "Measure":
    from gemmsmith.gpu.device import open_gpu
    from gemmsmith.gpu.timing import time_kernel

    gpu = open_gpu()
    gpu.require_arch(device.arch, f"a library for {device.name}")
    return lambda kernel, size: time_kernel(kernel, size, gpu).time_us
