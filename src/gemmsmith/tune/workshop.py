"""Planning, building, timing and checking kernels in bulk: from the store, or else by the pool.

Each result is stored as it arrives, so a run that is interrupted resumes where it was. The store
only saves work: what a search sees does not depend on what it holds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from pydantic import TypeAdapter

from gemmsmith.devices import Device
from gemmsmith.emu import Finding
from gemmsmith.gemm.request import Request
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.spec.problem import Size
from gemmsmith.tune import jobs
from gemmsmith.tune.jobs import KernelJob, Packed, PlanJob, Timing
from gemmsmith.tune.pool import Pool
from gemmsmith.tune.store import Store

Trial = tuple[Request, Size]
"""A kernel at a size."""

_SIZES_IN_A_JOB = 32
_REQUESTS = TypeAdapter(list[Request])


@dataclass
class Workshop:
    device: Device
    store: Store
    pool: Pool
    done: Counter[str] = field(default_factory=Counter)
    """What this run has worked out, as against found in the store."""

    def candidates(self, wanted: Sequence[Trial], count: int) -> Iterator[list[Request] | str]:
        """For each request at its size: pinned requests, or why there are none."""
        listed = [PlanJob(request, size, count) for request, size in wanted]
        missing = [job for job in listed if self.store.get(("plan", job)) is None]
        for job, found in self.pool.as_completed(jobs.plan, missing, "Planning"):
            self._keep("plans", [(("plan", job), found)])
        known: dict[Request, Request] = {}  # one object for each kernel, however many sizes list it
        for job in listed:
            if isinstance(stored := self.store.get(("plan", job)), str):
                yield stored
            else:
                yield [known.setdefault(each, each) for each in _REQUESTS.validate_python(stored)]

    def kernel(self, request: Request) -> GemmKernel:
        """One that has been timed."""
        return self._packed(request).kernel()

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
        work = (KernelJob(request, self._packed(request), sizes) for request, sizes in lots)
        timed = self.pool.as_completed(partial(jobs.time, self.device), work, label, len(lots))
        for job, timings in timed:
            keys = (self._timed(job.request, size) for size in job.sizes)
            self._keep("estimates", list(zip(keys, timings, strict=True)))
        for request, sizes in sizes_of.items():
            for size in sizes:
                found = refused.get(request) or self.store.get(self._timed(request, size))
                yield (request, size), found if isinstance(found, str) else Timing(*found)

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
        return repr(self.device.constants)

    def _timed(self, request: Request, size: Size) -> object:
        return "time", self._constants, request, size

    def _keep(
        self, kind: str, counted: Sequence[tuple[object, object]], *others: tuple[object, object]
    ) -> None:
        self.store.put([*counted, *others])
        self.done[kind] += len(counted)
