"""What a search chose: as a library's index, and size by size for the user."""

from dataclasses import dataclass

from gemmsmith.gemm.request import Request
from gemmsmith.runtime.library import (
    LibraryIndex,
    LibraryKernel,
    LibraryProblem,
    TunedSize,
    describe,
    folder_for,
)
from gemmsmith.tune.search import Chosen, Search
from gemmsmith.tune.workshop import Workshop


@dataclass(frozen=True)
class TunedShape:
    """Sizes are BLAS's."""

    m: int
    n: int
    k: int
    batch: int
    calls: int
    problem: str
    """The types, the layout and the epilogue."""
    kernel: str
    """A folder, relative to the library's."""
    time_us: float
    best_us: float
    """Of any kernel that was timed at this size."""
    default_us: float | None
    """Of the planner's own choice."""


def listing(
    shop: Workshop, search: Search, chosen: Chosen, measured: bool
) -> tuple[LibraryIndex, list[TunedShape]]:
    folders = {each: folder_for(shop.kernel(each)) for own in chosen.values() for each in own}
    sizes: dict[Request, list[TunedSize]] = {problem: [] for problem in chosen}
    shapes = []
    for entry in search.entries:
        demand, problem = entry.demand, entry.demand.request
        kernel = entry.fastest(chosen[problem])
        figures = {**demand.size._asdict(), "calls": demand.calls, "time_us": entry.times[kernel]}
        position = chosen[problem].index(kernel)
        sizes[problem].append(TunedSize(**figures, kernel=position, measured=measured))
        shapes.append(
            TunedShape(
                **figures,
                problem=describe(problem),
                kernel=folders[kernel],
                best_us=entry.best_us,
                default_us=entry.times.get(entry.default),
            )
        )
    problems = [
        LibraryProblem(
            request=problem,
            kernels=[
                LibraryKernel(folder=folders[each], request=each, cost=search.ledger.cost(each))
                for each in kernels
            ],
            sizes=sizes[problem],
        )
        for problem, kernels in chosen.items()
    ]
    device = shop.device
    units = device.constants.compute_units
    index = LibraryIndex(
        arch=device.arch, device=device.name, compute_units=units, problems=problems
    )
    return index, shapes
