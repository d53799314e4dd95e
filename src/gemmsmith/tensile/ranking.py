"""Choosing a kernel for each size of a configuration, as Tensile does by running them all.

The cheap estimate picks finalists for a spread of the sizes, and the timing model ranks those.
Any other size takes the winner of the nearest.
"""

from collections.abc import Sequence
from functools import partial
from math import inf, log, prod
from typing import Any, NamedTuple

from gemmsmith.artifacts.build import build
from gemmsmith.devices import target_of
from gemmsmith.gemm.abi.releases import RELEASES, Release
from gemmsmith.gemm.abi.tensile import TensileAbi
from gemmsmith.gemm.candidates import cheap_cycles
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.request import Request
from gemmsmith.ir.program import Program
from gemmsmith.spec.formats import find_format
from gemmsmith.spec.problem import Size
from gemmsmith.tensile.document import as_node
from gemmsmith.tensile.fitting import PLANNING_SIZE
from gemmsmith.tensile.hipblaslt.custom import custom_solution, named_uniquely
from gemmsmith.tensile.logic_writer import solution_for
from gemmsmith.tensile.planning import Contest
from gemmsmith.tensile.problem import ProblemType, read_problem
from gemmsmith.tensile.sizes import Extents, size_of, spread
from gemmsmith.tune.jobs import timings
from gemmsmith.tune.pool import Pool


class Entry(NamedTuple):
    """A kernel as a logic file has it."""

    problem: ProblemType
    solution: dict[str, Any]
    files: dict[str, str]
    """The custom kernel that the solution names, if it does."""
    release: Release


class Winner(NamedTuple):
    request: Request
    entry: Entry
    time_us: float | None
    """None where the size was not timed."""


class _Timed(NamedTuple):
    entry: Entry
    times_us: list[float]


def rank(
    contest: Contest, requests: Sequence[Request], sizes: int, finalists: int, pool: Pool
) -> dict[Extents, Winner]:
    """Among `requests`, for every size of the contest."""
    timed_at = {each: size_of(contest.problem, each) for each in spread(contest.sizes, sizes)}
    jobs = [(list(requests), size, finalists) for size in timed_at.values()]
    shortlists = map(_shortlist, jobs) if len(requests) <= finalists else pool.map(_shortlist, jobs)
    heats: dict[Request, list[Extents]] = {}
    for extents, shortlist in zip(timed_at, shortlists, strict=True):
        for request in shortlist:
            heats.setdefault(request, []).append(extents)
    runs = [(request, [timed_at[each] for each in own]) for request, own in heats.items()]
    best: dict[Extents, tuple[float, Winner]] = {}
    results = pool.map(partial(_time, contest.problem, _release_for(contest)), runs, "Timing")
    for (request, own), timed in zip(heats.items(), results, strict=True):
        for extents, us in zip(own, timed.times_us, strict=True):
            if extents not in best or us < best[extents][0]:
                best[extents] = us, Winner(request, timed.entry, us if us < inf else None)
    return {
        extents: best[extents][1]
        if extents in best
        else best[_nearest(extents, list(timed_at))][1]._replace(time_us=None)
        for extents in contest.sizes
    }


def gflops(extents: Extents, time_us: float | None) -> float:
    """0 where there is no estimate, as in Tensile's own files."""
    return round(2 * prod(extents) / time_us / 1e3, 3) if time_us else 0.0


def _nearest(extents: Extents, among: list[Extents]) -> Extents:
    def distance(other: Extents) -> float:
        return sum(abs(log((a + 1) / (b + 1))) for a, b in zip(extents, other, strict=True))

    return min(among, key=distance)


def _shortlist(job: tuple[list[Request], Size, int]) -> list[Request]:
    requests, size, count = job
    if len(requests) <= count:
        return requests
    return sorted(requests, key=lambda request: cheap_cycles(request, size))[:count]


def _release_for(contest: Contest) -> Release:
    """The earliest that could have read the file, whose spelling the logic file then has."""
    source, problem = contest.source, contest.problem
    is_later = source.numbers_kinds or "FNUZ" in problem.kinds
    is_mx = any(find_format(problem.input(side)).scaled for side in "ab")
    return next(
        each
        for each in RELEASES.values()
        if target_of(source.arch).name not in each.lacks
        and (each.tensile >= 5 or not is_later)
        and (each.has_mx or not is_mx)
    )


def _time(problem: ProblemType, release: Release, job: tuple[Request, list[Size]]) -> _Timed:
    """Writing the kernel again costs no more than one estimate, and a worker then needs no file."""
    request, sizes = job
    plan, programs = generate(request.planner(PLANNING_SIZE))
    kernel = build(plan, programs)
    whole = [size._replace(k=size.k + -size.k % kernel.record.multiples.k) for size in sizes]
    found = timings(request.device, kernel, whole)
    # An empty size, or one past the model's limits, has no time. Its row then says so.
    times = [inf if isinstance(each, str) else each.time_us for each in found]
    return _Timed(_entry(problem, release, plan, programs), times)


def _entry(problem: ProblemType, release: Release, plan: Plan, programs: list[Program]) -> Entry:
    """Tensile can use a kernel with its ABI as it is, and wants its problem type to the letter."""
    if not isinstance(plan.abi, TensileAbi):
        return Entry(problem, solution_for(plan, problem, release), {}, release)
    name, renamed = named_uniquely(plan, plan.abi.assembly(plan, programs))
    solution = custom_solution(plan, name)
    own = read_problem(as_node(solution["ProblemType"], name))
    return Entry(own, solution, {f"CustomKernels/{name}.s": renamed}, plan.abi.signature.release)
