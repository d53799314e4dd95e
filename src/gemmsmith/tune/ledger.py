"""What a search has learnt of its kernels: estimates at sizes, and formulas fitted to those."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gemmsmith.gemm.request import Request
from gemmsmith.runtime.pick import Cost
from gemmsmith.spec.problem import Size
from gemmsmith.tune import fitting
from gemmsmith.tune.workshop import Trial, Workshop


class Ledger:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self.estimates: dict[Request, dict[Size, float]] = defaultdict(dict)
        self.refusals: dict[Trial, str] = {}
        self._resident: dict[Request, int] = {}
        self._unfitted: dict[Request, Cost] = {}

    def tried(self, kernel: Request, size: Size) -> bool:
        return size in self.estimates[kernel] or (kernel, size) in self.refusals

    def estimate(self, trials: Iterable[Trial], label: str) -> None:
        new = (trial for trial in trials if not self.tried(*trial))
        for (kernel, size), timing in self._shop.times(new, label):
            if isinstance(timing, str):
                self.refusals[kernel, size] = timing
            else:
                self.estimates[kernel][size], self._resident[kernel] = timing

    def probe(self, kernels: Sequence[Request]) -> None:
        """Time them where that tells most about their formulas."""
        trials = ((each, size) for each in kernels for size in fitting.probes(self._shape(each)))
        self.estimate(trials, "Probing kernels")

    def cost(self, kernel: Request) -> Cost:
        return fitting.fitted(self._shape(kernel), self.estimates[kernel])

    def _shape(self, kernel: Request) -> Cost:
        if kernel not in self._unfitted:
            record, constants = self._shop.kernel(kernel).record, self._shop.device.constants
            resident = self._resident[kernel]
            self._unfitted[kernel] = fitting.unfitted(record, constants.compute_units, resident)
        return self._unfitted[kernel]
