"""What a search chose: as a library's index, and size by size for the user."""

from dataclasses import dataclass

from gemmsmith.artifacts.library import (
    LibraryIndex,
    LibraryKernel,
    LibraryProblem,
    TunedSize,
    describe,
    folder_for,
)
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import flops_of
from gemmsmith.tune.search import Chosen, Search
from gemmsmith.tune.worker import Worker


@dataclass(frozen=True)
class TunedShape:
    """Sizes are BLAS's."""

    m: int
    n: int
    k: int
    batch: int
    calls: int
    reads_c: bool
    """Whether it was timed with a beta other than 0."""
    problem: str
    """The types, the layout and the epilogue."""
    kernel: str
    """A folder, relative to the library's."""
    time_us: float
    tflops: float
    best_us: float
    """Of any kernel that was timed at this size."""
    default_us: float | None
    """Of the kernel that `gemm` writes for this size."""
    accuracy: str
    """What `profile` prints beside that time, or "measured"."""


def listing(
    worker: Worker, search: Search, chosen: Chosen, measured: bool
) -> tuple[LibraryIndex, list[TunedShape]]:
    folders = {each: folder_for(worker.kernel(each)) for own in chosen.values() for each in own}
    sizes: dict[Request, list[TunedSize]] = {problem: [] for problem in chosen}
    shapes = []
    for entry in search.entries:
        demand, problem = entry.demand, entry.demand.request
        kernel = entry.fastest(chosen[problem])
        figures = {**demand.size._asdict(), "calls": demand.calls, "time_us": entry.times[kernel]}
        record = worker.kernel(kernel).record
        flops = flops_of(demand.size, record.batching, bool(record.problem.out.part))
        unmeasured = search.estimates.unmeasured.get((kernel, demand.size))
        position = chosen[problem].index(kernel)
        sizes[problem].append(TunedSize(**figures, kernel=position, measured=measured))
        shapes.append(
            TunedShape(
                **figures,
                reads_c=demand.reads_c,
                problem=describe(problem),
                kernel=folders[kernel],
                tflops=flops / entry.times[kernel] / 1e6,
                best_us=entry.best_us,
                default_us=entry.times.get(entry.default),
                accuracy="measured" if measured else unmeasured or worker.device.accuracy,
            )
        )
    problems = [
        LibraryProblem(
            request=problem,
            kernels=[
                LibraryKernel(folder=folders[each], request=each, cost=search.estimates.cost(each))
                for each in kernels
            ],
            sizes=sizes[problem],
        )
        for problem, kernels in chosen.items()
    ]
    device = worker.device
    units = device.constants.compute_units
    index = LibraryIndex(
        arch=device.arch, device=device.name, compute_units=units, problems=problems
    )
    return index, shapes
