"""A bias gradient of A or B as hipBLASLt takes it: stored, in a type that an argument names."""

from dataclasses import dataclass

from gemmsmith.gemm.job import Job, is_given
from gemmsmith.gemm.sink.totals import InputTotals
from gemmsmith.lang import Accumulator, Global, Kernel, Value, convert
from gemmsmith.spec.formats import Format, find_format


@dataclass(frozen=True)
class StoredTotals(InputTotals):
    """The host clears nothing, so one lane must hold all of a total: K is not shared."""

    def publish(self, job: Job, totals: Accumulator) -> None:
        k, name = job.k, self.tensor.name
        with k.when(is_given(k, name), "no_bias_gradient"):
            for held, code in self.tensor.types:
                with k.when(k.fetch(f"{name}_type") == code, f"not_{held}"):
                    self.report(job, totals, find_format(held))

    def deliver(self, k: Kernel, place: Global, total: Value, form: Format) -> None:
        if form.bits < 32:
            halves = k.registers(1)
            convert.pack([total, total], form, halves)
            total = halves
        place.store(total, form.bits // 8)
