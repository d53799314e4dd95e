"""What a search has learnt of its kernels: estimates at sizes, and formulas fitted to those."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from gemmsmith.artifacts.pick import Cost
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from gemmsmith.tune import fitting
from gemmsmith.tune.worker import Trial, Worker

_COMPARED = 4
"""Of a kernel's estimates, with the planner's times."""


class Estimates:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.times_us: dict[Request, dict[Size, float]] = defaultdict(dict)
        self.refusals: dict[Trial, str] = {}
        self.unmeasured: dict[Trial, str] = {}
        """Why the device's error says nothing of an estimate."""
        self.forecasts_us: dict[Trial, float] = {}
        """The planner's times."""
        self._resident: dict[Request, int] = {}
        self._probed: dict[Request, dict[Size, float]] = {}
        self._unfitted: dict[Request, Cost] = {}

    def tried(self, kernel: Request, size: Size) -> bool:
        return size in self.times_us[kernel] or (kernel, size) in self.refusals

    def estimate(self, trials: Iterable[Trial], label: str) -> None:
        new = (trial for trial in trials if not self.tried(*trial))
        for (kernel, size), timing in self._worker.times(new, label):
            if isinstance(timing, str):
                self.refusals[kernel, size] = timing
            else:
                self.times_us[kernel][size], self._resident[kernel], unmeasured = timing
                if unmeasured:
                    self.unmeasured[kernel, size] = unmeasured

    def forecast(self, trials: Iterable[Trial]) -> None:
        sizes_of: dict[Request, list[Size]] = defaultdict(list)
        for kernel, size in trials:
            if (kernel, size) not in self.forecasts_us:
                sizes_of[kernel].append(size)
        for kernel, forecasts in zip(sizes_of, self._worker.forecasts(sizes_of), strict=True):
            self.forecasts_us |= {(kernel, size): us for size, us in forecasts.items()}

    def probe(self, kernels: Sequence[Request]) -> None:
        """Have the planner say how they fare where that tells most about their formulas."""
        new = [each for each in kernels if each not in self._probed]
        sizes_of = {
            each: [
                *fitting.probes(self._unfitted_cost(each)),
                *islice(self.times_us[each], _COMPARED),
            ]
            for each in new
        }
        for kernel, forecasts in zip(sizes_of, self._worker.forecasts(sizes_of), strict=True):
            self._probed[kernel] = fitting.corrected(forecasts, self.times_us[kernel])

    def cost(self, kernel: Request) -> Cost:
        times = self._probed.get(kernel, {}) | self.times_us[kernel]
        # No formula can single out one K, and a gain that other K lack must not be promised them.
        resident_k = int(dict(kernel.settings).get("resident_k", 0))
        usual = {size: us for size, us in times.items() if size.k != resident_k}
        return fitting.fitted(self._unfitted_cost(kernel), usual or times)

    def _unfitted_cost(self, kernel: Request) -> Cost:
        if kernel not in self._unfitted:
            record, constants = self._worker.kernel(kernel).record, self._worker.device.constants
            resident = self._resident[kernel]
            self._unfitted[kernel] = fitting.unfitted(record, constants.compute_units, resident)
        return self._unfitted[kernel]
