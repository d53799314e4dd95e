"""From files to the kernels that their candidates come to, without writing any."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from math import log
from pathlib import Path
from typing import NamedTuple, TypeVar

from gemmsmith.devices import Device
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.releases import RELEASES
from gemmsmith.gemm.candidates import cheap_cycles
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from gemmsmith.tensile.config import read_config
from gemmsmith.tensile.document import read_document
from gemmsmith.tensile.fitting import PLANNING_SIZE, Fit, fit, impossibility, with_own_tile
from gemmsmith.tensile.logic import is_logic, read_logic
from gemmsmith.tensile.notes import Note, Tally, Verdict
from gemmsmith.tensile.parameters import PARAMETERS
from gemmsmith.tensile.problem import ProblemType
from gemmsmith.tensile.refusals import carrying_on, gathering
from gemmsmith.tensile.sizes import Extents, size_of, spread
from gemmsmith.tensile.solutions import SolutionRequest
from gemmsmith.tensile.source import Section, Source
from gemmsmith.tensile.translation import request_for
from gemmsmith.tune.pool import Pool

_IN_ONE_JOB = 200
_SCORED_SIZES = 3
_Item = TypeVar("_Item")
_Job = TypeVar("_Job")


@dataclass(eq=False)
class Contest:
    """The candidates for one problem type: from any configurations, or from one logic file."""

    source: Source
    problem: ProblemType
    base: Request
    solution_requests: Counter[SolutionRequest] = field(default_factory=Counter)
    sizes: list[Extents] = field(default_factory=list)
    requests: dict[SolutionRequest, Request] = field(default_factory=dict)
    """For each solution that is not rejected."""
    notes: dict[SolutionRequest, tuple[Note, ...]] = field(default_factory=dict)

    def sample(self, count: int) -> list[Size]:
        sizes = [size_of(self.problem, extents) for extents in spread(self.sizes, count)]
        return sizes or [PLANNING_SIZE]


class Entrant(NamedTuple):
    contest: Contest
    asked: SolutionRequest

    @property
    def request(self) -> Request:
        return self.contest.requests[self.asked]

    @property
    def candidates(self) -> int:
        return self.contest.solution_requests[self.asked]


def read_sources(paths: Sequence[Path], arch: str | Device | None) -> list[Source]:
    """One error names every key and value that cannot be read, in any of the files."""
    sources = []
    with gathering():
        for path in paths:
            with carrying_on():
                sources.append(read_source(path, arch))
    return sources


def read_source(path: Path, arch: str | Device | None) -> Source:
    document = read_document(path)
    if is_logic(document):
        return read_logic(document, arch)
    if document.is_map:
        return read_config(document, arch)
    raise document.expected("a Tensile configuration (a map) or logic file (a list)")


def splits_of(request: Request) -> int:
    return int(dict(request.settings).get("split_k", 1))


def with_splits(request: Request, splits: int) -> Request:
    """The number of splits is an argument, so all above 1 have the same code."""
    both_split = min(splits, splits_of(request)) > 1
    return request.with_settings({"split_k": splits}) if both_split else request


def contests_of(
    sources: Sequence[Source], settings: Mapping[str, object], tally: Tally
) -> list[Contest]:
    found: dict[object, Contest] = {}
    for position, source in enumerate(sources):
        for section in source.sections:
            try:
                base, notes = request_for(section.problem, source.arch, section.usage, settings)
                base = _for_one_release(base, source)
            except GemmsmithError as reason:
                tally.rejected[str(reason).rstrip(".")] += section.solution_requests.total()
                continue
            _count_parameters(section, notes, tally)
            key = section.problem, base, None if source.solutions is None else position
            contest = found.setdefault(key, Contest(source, section.problem, base))
            contest.solution_requests += section.solution_requests
            contest.sizes = list(dict.fromkeys(contest.sizes + section.sizes))
    return list(found.values())


def _for_one_release(base: Request, source: Source) -> Request:
    """The kernels of one logic file must agree on it, and a file of Tensile 5 is not for 6.4."""
    if dict(base.settings).get("abi") != "tensile":
        return base
    refusal = None
    for release in RELEASES.values():
        request = base.with_settings({"abi": f"tensile-{release.name}"})
        try:
            if release.tensile >= 5 or not source.numbers_kinds:
                request.planner(PLANNING_SIZE).under_abi()
                return request
        except GemmsmithError as error:
            refusal = error
    raise GemmsmithError(str(refusal).split(". ")[0])


def _count_parameters(section: Section, notes: Sequence[Note], tally: Tally) -> None:
    count = section.solution_requests.total()
    tally.supersede(notes, count)
    for name in section.named:
        verdict, reason, _ = PARAMETERS[name]
        if verdict is not Verdict.REJECTED:
            tally.parameters[verdict, reason, name] += count


class _Fitting(NamedTuple):
    base: Request
    size: Size
    solution_requests: list[SolutionRequest]


def _fit_all(job: _Fitting) -> list[Fit | str]:
    def outcome(asked: SolutionRequest) -> Fit | str:
        try:
            return fit(job.base, with_own_tile(asked, job.base, job.size))
        except GemmsmithError as reason:
            return str(reason).rstrip(".")

    return list(map(outcome, job.solution_requests))


def plan(contests: Sequence[Contest], pool: Pool, tally: Tally) -> None:
    """Fill in each contest's requests."""
    waiting: dict[tuple[Request, Size | None], dict[SolutionRequest, list[Entrant]]] = {}
    for contest in contests:
        for asked, count in contest.solution_requests.items():
            # Tensile drops such a candidate too. A logic file's solution is one that it has built.
            is_candidate = contest.source.solutions is None
            reason = asked.rejection or (
                is_candidate and impossibility(asked, contest.problem, contest.base.arch)
            )
            if reason:
                tally.rejected[reason] += count
                continue
            key = contest.base, None if asked.tile else contest.sample(1)[0]
            merged = asked._replace(splits=min(asked.splits, 2))
            waiting.setdefault(key, {}).setdefault(merged, []).append(Entrant(contest, asked))
    jobs = [
        _Fitting(base, size or PLANNING_SIZE, part)
        for (base, size), solution_requests in waiting.items()
        for part in _parts(list(solution_requests))
    ]
    entrants = chain.from_iterable(
        solution_requests.values() for solution_requests in waiting.values()
    )
    outcomes = chain.from_iterable(_mapped(pool, _fit_all, jobs, sum(map(len, waiting.values()))))
    for alike, outcome in zip(entrants, outcomes, strict=True):
        for contest, asked in alike:
            if isinstance(outcome, str):
                tally.rejected[outcome] += contest.solution_requests[asked]
                continue
            tally.supersede(outcome.notes, contest.solution_requests[asked])
            contest.notes[asked] = outcome.notes
            splits = splits_of(contest.base) if "split_k" in dict(contest.base.settings) else 0
            contest.requests[asked] = with_splits(outcome.request, splits or asked.splits)


def _parts(items: list[_Item]) -> Iterator[list[_Item]]:
    return (items[first : first + _IN_ONE_JOB] for first in range(0, len(items), _IN_ONE_JOB))


def _mapped(
    pool: Pool, function: Callable[[_Job], _Item], jobs: list[_Job], items: int
) -> Iterator[_Item]:
    """A few items are done before workers could start."""
    return pool.map(function, jobs, "Planning") if items > _IN_ONE_JOB else map(function, jobs)


def kernels_of(contests: Sequence[Contest]) -> dict[Request, list[Entrant]]:
    """Each distinct kernel, in the files' order, with all that it stands for."""
    kernels: dict[Request, list[Entrant]] = {}
    for contest in contests:
        for asked, request in contest.requests.items():
            kernels.setdefault(with_splits(request, 2), []).append(Entrant(contest, asked))
    return kernels


def _scores(job: tuple[list[Request], list[Size]]) -> list[float]:
    requests, sizes = job
    return [sum(log(cheap_cycles(request, size)) for size in sizes) for request in requests]


def best_kernels(
    contests: Sequence[Contest], most: int, pool: Pool
) -> dict[Request, list[Entrant]]:
    """By the cheap estimate over a few of each problem type's sizes.

    Times of different problem types do not compare, so each gives its best, then its second best.
    """
    kernels = kernels_of(contests)
    if len(kernels) <= most:
        return kernels
    entered = [contest for contest in contests if contest.requests]
    if len(kernels_of(entered[:most])) >= most:
        del entered[most:]
    requests = [list(dict.fromkeys(contest.requests.values())) for contest in entered]
    jobs = [
        (part, contest.sample(_SCORED_SIZES))
        for contest, own in zip(entered, requests, strict=True)
        for part in _parts(own)
    ]
    scores = chain.from_iterable(_mapped(pool, _scores, jobs, sum(map(len, requests))))
    rankings = []
    for own in requests:
        score = dict(zip(own, islice(scores, len(own)), strict=True))
        best_first: dict[Request, Request] = {}
        for request in sorted(own, key=score.__getitem__):
            best_first.setdefault(with_splits(request, 2), request)
        rankings.append(best_first.values())
    chosen: dict[Request, list[Entrant]] = {}
    for request in filter(None, chain.from_iterable(zip_longest(*rankings))):
        if len(chosen) < most and (key := with_splits(request, 2)) not in chosen:
            chosen[key] = sorted(kernels[key], key=lambda entrant: entrant.request != request)
    return chosen
