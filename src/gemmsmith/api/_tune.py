"""Tuning kernels for a list of sizes, and opening the library that results."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gemmsmith.artifacts.library import (
    Library,
    describe,
    open_library,
    require_writable,
    write_library,
)
from gemmsmith.devices import Device, DeviceLike, modelled_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request, joined_settings
from gemmsmith.tune.reading import Serving, Skipped, Source, read_demands, sizes_reading_c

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
    warm: bool = False


def tune(
    shapes: Source | Iterable[Source],
    device: DeviceLike,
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
    tensor_parallel: int | None = None,
    tokens: Sequence[int] | None = None,
    max_kernels: int | None = None,
    candidates: int | None = None,
    measure: bool = False,
    warm: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cache: bool = True,
) -> TuneResult:
    """Find few kernels that are close to the best at each size, and write them as a library.

    `shapes` are sizes in BLAS order (`"4096x512x1024"` or a tuple), tables, logs and models.
    The types, layout and epilogue given here apply wherever a file names none. A model is divided
    among `tensor_parallel` GPUs, and tuned for each count of `tokens`. Operands are timed as coming
    from memory, unless `warm`. Each size times so many `candidates`, or by default those of the
    planner's first six that could still win.
    """
    # The emulator is slow to import, and opening a library does not need it.
    from gemmsmith.artifacts.cache import Store
    from gemmsmith.tune.layers import tune_layers
    from gemmsmith.tune.listing import listing
    from gemmsmith.tune.pool import Pool
    from gemmsmith.tune.search import Search
    from gemmsmith.tune.worker import Worker

    device = modelled_device(device)
    # A GPU may overrule the planner by more than the timing model does.
    skipping = candidates is None and not measure
    candidates = CANDIDATES if candidates is None else candidates
    if not 1 <= candidates <= MOST_CANDIDATES:
        raise GemmsmithError(f"--candidates is {candidates}. Give 1 to {MOST_CANDIDATES:,}.")
    defaults = Request(device, type, layout, type_b, out_type, None, sparse, block_scales)
    given = joined_settings(settings, activation=activation or None)
    if bias:
        given.setdefault("bias", "m")
    defaults = defaults.with_settings(given)
    read = read_demands(shapes, defaults, _serving(tensor_parallel, tokens))
    demands = read.sizes
    if measure and read.layers:
        raise GemmsmithError("MoE layers are only estimated, not measured. Leave out --measure.")
    problems = len({each.request for each in demands})
    if max_kernels is not None and max_kernels < problems:
        raise GemmsmithError(
            f"--max-kernels is {max_kernels}, and each combination of types, layout and epilogue "
            f"needs a kernel of its own. Give {problems} or more."
        )
    on_gpu = _measurer(device, warm) if measure else None
    require_writable(Path(output))
    with (
        Pool(workers, scheduler) as pool,
        closing(Store("tune" if cache else None)) as store,
    ):
        worker = Worker(device, store, pool, warm, sizes_reading_c(demands))
        search = Search(worker)
        chosen = search.run(demands, candidates, max_kernels, on_gpu, skipping=skipping)
        index, tuned = listing(worker, search, chosen, measure)
        layers = tune_layers(read.layers, worker, candidates)
        index = index.model_copy(update={"layers": layers.listed})
        library = write_library(
            Path(output), index, lambda kernel: worker.kernel(kernel.request), layers.folders
        )
    findings = [
        replace(each, message=f"{describe(kernel)}: {each.message}")
        for kernel, found in search.findings.items()
        for each in found
    ]
    findings += layers.findings
    skipped = read.skipped + search.skipped
    return TuneResult(library, device, tuned, skipped, findings, dict(worker.done), warm)


def _serving(tensor_parallel: int | None, tokens: Sequence[int] | None) -> Serving | None:
    if tensor_parallel is None and tokens is None:
        return None
    if tensor_parallel is not None and tensor_parallel < 1:
        raise GemmsmithError(f"--tensor-parallel is {tensor_parallel}. Give 1 or more.")
    if tokens is not None and min(tokens, default=0) < 1:
        raise GemmsmithError(f"--tokens is {list(tokens)}. Give counts of 1 or more.")
    return Serving(tensor_parallel or 1, sorted(set(tokens or Serving().tokens)))


def _measurer(device: Device, warm: bool) -> "Measure":
    from gemmsmith.hip.device import open_gpu
    from gemmsmith.hip.timing import time_kernel

    gpu = open_gpu()
    gpu.require_arch(device.arch, f"a library for {device.name}")
    return lambda kernel, size, reads_c: time_kernel(kernel, size, gpu, warm, reads_c).time_us
