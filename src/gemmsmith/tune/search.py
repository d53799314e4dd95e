"""From sizes to the few kernels that serve them.

Each size first times its own candidates. The fewest kernels that are close to the best everywhere
are then fitted with a formula, which with the planner shows where else they are worth timing; that
finds better kernels for some sizes and lets others share. A kernel goes in a library only once it
is checked.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nsmallest

import numpy as np

from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.artifacts.pick import Cost
from gemmsmith.emu import Finding
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from gemmsmith.tune.cover import cheapest_few, smallest_cover
from gemmsmith.tune.estimates import Estimates
from gemmsmith.tune.pool import Pool
from gemmsmith.tune.reading import Demand, Skipped
from gemmsmith.tune.worker import Worker

CLOSE_ENOUGH = 1.02
FINALISTS = 5
_SHARING_PASSES = 3
_GUESTS = 2
"""Other sizes' kernels that a size times in one pass."""
_NEAR, _PROMISING = 4, 1.12
"""So many are put to the planner, if their formulas are at most so far above a size's best."""
_ROUNDS = (1, 2, None)
"""How many candidates a size times before it looks again at which are left open."""
_DOUBT, _LEAST_DOUBT_US, _MOST_DOUBT_US = 0.06, 1.5, 6
"""By how much the planner may overrate a time: a share of it, within these bounds."""
_MOST_STREAMED_TILES_EACH = 16
"""Of a workgroup. Stream-K saves less than one tile's time, and each makes its estimate slower."""

Measure = Callable[[GemmKernel, Size, bool], float]
"""The last says whether C is read."""


@dataclass(eq=False)
class Entry:
    """A size, and the kernels that have been timed on it."""

    demand: Demand
    candidates: Sequence[Request]
    times: dict[Request, float] = field(default_factory=dict)
    """Microseconds: estimates, until the finalists are measured."""

    @property
    def default(self) -> Request:
        """What `gemm` writes for this size."""
        return self.candidates[0]

    @property
    def best_us(self) -> float:
        return min(self.times.values())

    def fastest(self, among: Iterable[Request]) -> Request:
        return min(among, key=lambda kernel: self.times.get(kernel, math.inf))

    def good(self) -> dict[Request, float]:
        """Kernels close to the best and no slower than untuned, with the time of all the calls."""
        limit = min(CLOSE_ENOUGH * self.best_us, self.times.get(self.default, math.inf))
        return {each: us * self.demand.calls for each, us in self.times.items() if us <= limit}


Chosen = dict[Request, list[Request]]
"""Kernels by problem."""


class Search:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.estimates = Estimates(worker)
        self.entries: list[Entry] = []
        self.skipped: list[Skipped] = []
        self.findings: dict[Request, list[Finding]] = {}
        self._measure: Measure | None = None

    def run(
        self,
        demands: Sequence[Demand],
        candidates: int,
        max_kernels: int | None,
        measure: Measure | None,
        *,
        skipping: bool = False,
    ) -> Chosen:
        """If `skipping`, candidates that the planner rules out are neither written nor timed."""
        self._time_candidates(demands, candidates, skipping)
        for _ in range(_SHARING_PASSES):
            self._time(list(self._guests(self._cover())), "Sharing kernels")
        if measure:
            self._measure_finalists(measure)
        while True:
            chosen = self._cover()
            if max_kernels is not None and sum(map(len, chosen.values())) > max_kernels:
                chosen = self._few(chosen, max_kernels)
            if self._pass_checks([each for kernels in chosen.values() for each in kernels]):
                self._probe(chosen)
                return chosen

    def _time_candidates(self, demands: Sequence[Demand], count: int, skipping: bool) -> None:
        plans = self._worker.candidates([(each.request, each.size) for each in demands], count)
        listed = list(zip(demands, plans, strict=True))
        planned = [(plan, demand.size) for demand, plan in listed if not isinstance(plan, str)]
        every = [(each, size) for plan, size in planned for each in plan]
        if skipping:
            self.estimates.forecast(every)
            for most in _ROUNDS:
                turn = [(x, size) for plan, size in planned for x in self._open(plan, size)[:most]]
                self.estimates.estimate(turn, "Timing candidates")
        else:
            self.estimates.estimate(every, "Timing candidates")
        for demand, plan in listed:
            if isinstance(plan, str):
                self._skip(demand, plan)
            elif times := dict(self._estimated(plan, demand.size)):
                self.entries.append(Entry(demand, plan, times))
            else:
                self._skip(demand, self.estimates.refusals[plan[0], demand.size])
        self._require_entries()

    def _open(self, plan: Sequence[Request], size: Size) -> list[Request]:
        """The untimed candidates that may yet beat those that were timed."""
        best_us = min((us for _, us in self._estimated(plan, size)), default=math.inf)
        return [
            each
            for each in plan
            if not self.estimates.tried(each, size)
            and self.estimates.forecasts_us[each, size] <= _within_doubt(best_us)
        ]

    def _estimated(self, kernels: Iterable[Request], size: Size) -> Iterator[tuple[Request, float]]:
        known = self.estimates.times_us
        return ((each, known[each][size]) for each in kernels if size in known[each])

    def _skip(self, demand: Demand, reason: str) -> None:
        self.skipped.append(Skipped(demand.file, demand.line, reason))

    def _require_entries(self) -> None:
        if not self.entries:
            raise GemmsmithError(f"no size can be tuned. {self.skipped[0]}")

    def _cover(self) -> Chosen:
        good = defaultdict(list)
        for entry in self.entries:
            good[entry.demand.request].append(entry.good())
        return {problem: smallest_cover(sizes) for problem, sizes in good.items()}

    def _probe(self, chosen: Chosen) -> None:
        """A problem's only kernel is never compared with another, and needs no good formula."""
        self.estimates.probe([each for rivals in chosen.values() if rivals[1:] for each in rivals])

    def _guests(self, chosen: Chosen) -> Iterator[tuple[Entry, Request]]:
        self._probe(chosen)
        costs = {each: self.estimates.cost(each) for kernels in chosen.values() for each in kernels}
        near = {entry: _near(entry, chosen[entry.demand.request], costs) for entry in self.entries}
        self.estimates.forecast((each, entry.demand.size) for entry in near for each in near[entry])
        for entry, kernels in near.items():
            size, best_us = entry.demand.size, entry.best_us
            forecasts = {each: self.estimates.forecasts_us[each, size] for each in kernels}
            for kernel in nsmallest(_GUESTS, forecasts, key=forecasts.__getitem__):
                # Stream-K is too slow to time on the chance of sharing it.
                limit = best_us if costs[kernel].work == "stream" else _within_doubt(best_us)
                if forecasts[kernel] <= limit:
                    yield entry, kernel

    def _time(self, pairs: Sequence[tuple[Entry, Request]], label: str) -> None:
        """A kernel that cannot run at a size takes for ever there."""
        self.estimates.estimate(((kernel, entry.demand.size) for entry, kernel in pairs), label)

        def time(pair: tuple[Entry, Request]) -> float:
            entry, kernel = pair
            size = entry.demand.size
            estimate = self.estimates.times_us[kernel].get(size, math.inf)
            if self._measure and estimate < math.inf:
                return self._measure(self._worker.kernel(kernel), size, entry.demand.reads_c)
            return estimate

        # In this process, one at a time: there is one GPU.
        shown = "Measuring" if self._measure else ""
        for (entry, kernel), time_us in Pool(1).as_completed(time, pairs, shown):
            entry.times[kernel] = time_us

    def _measure_finalists(self, measure: Measure) -> None:
        """From here on, choices go by measurements alone."""
        while True:
            chosen, pairs = self._cover(), []
            for entry in self.entries:
                shared = entry.fastest(chosen[entry.demand.request])
                best = nsmallest(FINALISTS, entry.times, key=entry.times.__getitem__)
                finalists = dict.fromkeys([*best, shared, entry.default])
                pairs += [(entry, each) for each in finalists if each in entry.times]
            if self._pass_checks(list(dict.fromkeys(kernel for _, kernel in pairs))):
                break
        self._measure = measure
        for entry in self.entries:
            entry.times = {}
        self._time(pairs, "")

    def _few(self, cover: Chosen, most: int) -> Chosen:
        """The kernels of the cover with the least time over all calls.

        The formulas stand in for times that are not known, until every size's choice is timed.
        """
        self._probe(cover)
        problems = [problem for problem, kernels in cover.items() for _ in kernels]
        pool = [each for kernels in cover.values() for each in kernels]
        # Nothing unchecked runs on a GPU.
        if self._measure and not self._pass_checks(pool):
            return self._few(self._cover(), most)
        while True:
            costs = np.array(list(map(self._weighed, problems, pool)))
            rows = cheapest_few(costs, most)
            if np.isinf(costs[rows].min(axis=0)).any():
                raise GemmsmithError(f"no {most} of the kernels take all sizes. Allow more.")
            picks = [rows[at] for at in costs[rows].argmin(axis=0)]
            pairs = zip(self.entries, (pool[row] for row in picks), strict=True)
            untimed = [(entry, kernel) for entry, kernel in pairs if kernel not in entry.times]
            if not untimed:
                used = sorted(set(picks))
                return {
                    each: [pool[row] for row in used if problems[row] == each] for each in cover
                }
            self._time(untimed, "Sharing kernels")

    def _weighed(self, problem: Request, kernel: Request) -> list[float]:
        """The time of all of each entry's calls."""
        cost, row = self.estimates.cost(kernel), []
        for entry in self.entries:
            size, time_us = entry.demand.size, entry.times.get(kernel)
            if time_us is None and entry.demand.request == problem:
                # Measurements are not on the model's scale.
                best = entry.fastest(entry.times)
                time_us = cost.time_us(size) * entry.best_us / self.estimates.times_us[best][size]
            row.append((time_us or math.inf) * entry.demand.calls)
        return row

    def _pass_checks(self, kernels: Sequence[Request]) -> bool:
        """Those that fail are struck from every entry."""
        failed = self._worker.findings(kernels)
        self.findings |= failed
        if failed and not self._measure:
            # They may have ruled out the next best.
            bereft = (entry for entry in self.entries if not failed.keys().isdisjoint(entry.times))
            skipped = [
                (entry, each)
                for entry in bereft
                for each in entry.candidates
                if not (self.estimates.tried(each, entry.demand.size) or each in self.findings)
            ]
            self._time(skipped, "Timing candidates")
        for entry in self.entries if failed else ():
            entry.times = {each: us for each, us in entry.times.items() if each not in failed}
            if min(entry.times.values(), default=math.inf) >= math.inf:
                self._skip(entry.demand, "all its candidates fail the checker. Please report this.")
                entry.times = {}
        if failed:
            self.entries = [entry for entry in self.entries if entry.times]
            self._require_entries()
        return not failed


def _within_doubt(best_us: float) -> float:
    """The highest time from the planner at which a kernel may still prove the best."""
    return best_us + min(max(_DOUBT * best_us, _LEAST_DOUBT_US), _MOST_DOUBT_US)


def _near(entry: Entry, kernels: Iterable[Request], costs: Mapping[Request, Cost]) -> list[Request]:
    """Of those that the size has not timed, the best few by their formulas."""
    size = entry.demand.size
    guesses = {
        each: costs[each].time_us(size)
        for each in kernels
        if each not in entry.times and not _streams_in_vain(costs[each], size)
    }
    best = nsmallest(_NEAR, guesses, key=guesses.__getitem__)
    return [each for each in best if guesses[each] <= _PROMISING * entry.best_us]


def _streams_in_vain(cost: Cost, size: Size) -> bool:
    groups = cost.groups or cost.units
    return cost.work == "stream" and cost.tiles(size) > _MOST_STREAMED_TILES_EACH * groups
