"""Planning, building, timing and checking kernels in bulk: from the store, or else by the pool.

Each result is stored as it arrives, so a run that is interrupted resumes where it was. The store
only saves work: what a search sees does not depend on what it holds.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

from gemmsmith.artifacts.cache import Store
from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.artifacts.kept import Packed
from gemmsmith.artifacts.library import purpose
from gemmsmith.devices import Device
from gemmsmith.emu import Finding
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from gemmsmith.tune import jobs
from gemmsmith.tune.jobs import ForecastJob, KernelJob, PlanJob, Timing
from gemmsmith.tune.pool import Pool

Trial = tuple[Request, Size]
"""A kernel at a size."""

_SIZES_IN_A_JOB = 32
_purpose = lru_cache(maxsize=4096)(purpose)


@dataclass
class Worker:
    device: Device
    store: Store
    pool: Pool
    warm: bool = False
    reading_c: Mapping[Hashable, frozenset[Size]] = field(default_factory=dict)
    """For each `purpose`, the sizes that are called with a beta other than 0."""
    done: Counter[str] = field(default_factory=Counter)
    """What this run has worked out, as against found in the store."""

    def candidates(self, wanted: Sequence[Trial], count: int) -> Iterator[list[Request] | str]:
        """For each request at its size: pinned requests, or why there are none."""
        listed = [PlanJob(request, size, count, self.warm) for request, size in wanted]
        firsts = [None if isinstance(plan, str) else plan[0] for plan in self._plans(listed)]
        refused = self._build(filter(None, firsts))
        pairs = zip(listed, firsts, strict=True)
        return self._plans([job._replace(favourite_fits=own not in refused) for job, own in pairs])

    def _plans(self, listed: Sequence[PlanJob]) -> Iterator[list[Request] | str]:
        missing = [job for job in listed if self.store.get(("plan", job)) is None]
        for job, planned in self.pool.as_completed(jobs.plan, missing, "Planning"):
            self._keep("plans", [(("plan", job), planned)])
        known: dict[Request, Request] = {}  # one object for each kernel, however many sizes list it
        for job in listed:
            if isinstance(stored := self.store.get(("plan", job)), str):
                yield stored
            else:
                found = [
                    replace(job.request, tile=tile, settings=tuple(map(tuple, settings)))
                    for tile, settings in stored
                ]
                yield [known.setdefault(each, each) for each in found]

    def kernel(self, request: Request) -> GemmKernel:
        """One that has been timed."""
        return self._packed(request).kernel()

    def sizes_reading_c(self, request: Request) -> frozenset[Size]:
        return self.reading_c.get(_purpose(request), frozenset()) if self.reading_c else frozenset()

    def times(self, trials: Iterable[Trial], label: str) -> Iterator[tuple[Trial, Timing | str]]:
        """The timing model's estimate for each, or why it has none."""
        sizes_of: dict[Request, list[Size]] = defaultdict(list)
        for request, size in trials:
            sizes_of[request].append(size)
        refused = self._build(sizes_of)
        lots = []
        for request, sizes in sizes_of.items():
            if request not in refused:
                missing = [s for s in sizes if self.store.get(self._timed(request, s)) is None]
                starts = range(0, len(missing), _SIZES_IN_A_JOB)
                lots += [(request, missing[at : at + _SIZES_IN_A_JOB]) for at in starts]
        # The longest first, so that workers finish together.
        lots.sort(key=lambda lot: -len(lot[1]))
        work = (
            KernelJob(request, self._packed(request), sizes, self.sizes_reading_c(request))
            for request, sizes in lots
        )
        timed = self.pool.as_completed(
            partial(jobs.time, self.device, self.warm), work, label, len(lots)
        )
        for job, timings in timed:
            keys = (self._timed(job.request, size) for size in job.sizes)
            self._keep("estimates", list(zip(keys, timings, strict=True)))
        for request, sizes in sizes_of.items():
            for size in sizes:
                found = refused.get(request) or self.store.get(self._timed(request, size))
                yield (request, size), found if isinstance(found, str) else Timing(*found)

    def forecasts(self, sizes_of: Mapping[Request, Sequence[Size]]) -> Iterator[dict[Size, float]]:
        """The planner's microseconds for each kernel, which cost a twentieth of the model's."""
        listed = [ForecastJob(each, tuple(sizes), self.warm) for each, sizes in sizes_of.items()]
        missing = [job for job in listed if self.store.get(("forecast", job)) is None]
        for job, times in self.pool.as_completed(jobs.forecast, missing, "Comparing kernels"):
            self.store.put([(("forecast", job), times)])
        for job in listed:
            yield dict(zip(job.sizes, self.store.get(("forecast", job)), strict=True))

    def findings(self, requests: Sequence[Request]) -> dict[Request, list[Finding]]:
        """Of those kernels that fail the checker."""
        missing = [each for each in requests if self.store.get(("check", each)) is None]
        work = (KernelJob(each, self._packed(each)) for each in missing)
        for job, found in self.pool.as_completed(jobs.check, work, "Checking", len(missing)):
            self._keep("checks", [(("check", job.request), found)])
        checked = {each: self.store.get(("check", each)) for each in requests}
        return {each: [Finding(*row) for row in rows] for each, rows in checked.items() if rows}

    def _build(self, requests: Iterable[Request]) -> dict[Request, str]:
        """Why some cannot be built."""
        refusals = {each: self.store.get(("refusal", each)) for each in requests}
        missing = [each for each, reason in refusals.items() if reason is None]
        for request, built in self.pool.as_completed(jobs.build, missing, "Writing kernels"):
            refusals[request] = reason = built if isinstance(built, str) else ""
            self._keep("kernels", [(("refusal", request), reason)], (("kernel", request), built))
        return {request: reason for request, reason in refusals.items() if reason}

    def _packed(self, request: Request) -> Packed:
        return Packed(*self.store.get(("kernel", request)))

    @cached_property
    def _constants(self) -> str:
        return repr((self.device.constants, self.device.calibration))

    def _timed(self, request: Request, size: Size) -> object:
        reads_c = size in self.sizes_reading_c(request)
        return "time", self._constants, self.warm, request, size, reads_c

    def _keep(
        self, kind: str, counted: Sequence[tuple[object, object]], *others: tuple[object, object]
    ) -> None:
        self.store.put([*counted, *others])
        self.done[kind] += len(counted)
