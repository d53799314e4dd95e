"""Results that gather many elements: the greatest magnitude, and bias gradients.

Each wave reduces its own share and updates the result atomically, so the result must be zero
before the launch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import add

from gemmsmith.gemm.job import Job, as_value
from gemmsmith.gemm.mac.base import Mac, Step
from gemmsmith.gemm.sink.access import vector_start
from gemmsmith.gemm.sink.arithmetic import magnitude
from gemmsmith.gemm.sink.window import Lanes
from gemmsmith.gemm.tiling import ROW, M, N, Tiling
from gemmsmith.lang import Global, Kernel, Value, convert
from gemmsmith.lang.atomics import atomic_add, atomic_max
from gemmsmith.spec.epilogue import Tensor
from gemmsmith.spec.formats import Format


def _across_lanes(
    k: Kernel, value: Value, distances: Sequence[int], combine: Callable[[Value, Value], Value]
) -> Value:
    for distance in distances:
        other = k.registers(value.reg.size)
        for word in range(value.reg.size):
            other.part(word).set(k.from_lane(value.part(word), k.lane ^ distance))
        value = combine(value, other.view(value.kind))
    return value


class RowTotals:
    """A sum, or a greatest magnitude, for each of a thread's rows over all its columns."""

    def __init__(self, lanes: Lanes, tensor: Tensor, *, is_amax: bool) -> None:
        self.lanes, self.tensor, self.is_amax = lanes, tensor, is_amax
        self.k, kind = lanes.job.k, convert.kind_of(tensor.format)
        self._totals = {m: self.k.variable(0, kind, per_lane=True) for m in lanes.shape.rows}

    def include(self, column: Value, numbers: Sequence[Value]) -> None:
        lanes = self.lanes
        for result, number in zip(lanes.shape.results, numbers, strict=True):
            total = self._totals[result.m]
            exists = lanes.column + (column + result.n) < lanes.job.spans["b"].rows
            counted = number.where(exists, 0)
            total.set(total.max(magnitude(counted)) if self.is_amax else total + counted)

    def publish(self) -> None:
        k, lanes = self.k, self.lanes
        distances = [1 << bit for bit in range(k.target.wave_size.bit_length() - 1)]
        if self.is_amax:
            first, *others = (t.where(lanes.rows_left > m, 0) for m, t in self._totals.items())
            for other in others:
                first = first.max(other)
            greatest = _across_lanes(k, first, distances, Value.max)
            place = Global(k.fetch(self.tensor.name))
            with k.when(k.lane == 0):
                atomic_max(k, place, greatest)
            return
        along_n = [distance for distance in distances if lanes.shape.threads(distance, N)]
        size = self.tensor.format.bits // 8
        start = Global(vector_start(lanes.job, self.tensor) + lanes.row * size)
        leads = as_value(k, k.lane & sum(along_n)).per_lane() == 0
        for m, total in self._totals.items():
            whole = _across_lanes(k, total, along_n, add)
            with k.when(leads & (lanes.rows_left > m)):
                atomic_add(k, start + m * size, whole)


@dataclass(frozen=True)
class InputSums:
    """A or B summed over K, by multiplying it with ones beside the real product."""

    tensor: Tensor
    tiling: Tiling
    sums: Format

    @property
    def of_a(self) -> bool:
        return self.tensor.shape == "m"

    @property
    def registers(self) -> int:
        side = self.tiling.a if self.of_a else self.tiling.b
        return side.count * self.tiling.result_elements.size * self.sums.bits // 32

    def bind(self, job: Job, mac: Mac) -> "_InputSummer":
        return _InputSummer(self, job, mac)


class _InputSummer:
    def __init__(self, plan: InputSums, job: Job, mac: Mac) -> None:
        self.plan, self.job, self.mac, self.k = plan, job, mac, job.k
        self.side, self.other = plan.tiling.sides[:: 1 if plan.of_a else -1]
        self._registers = self.k.registers(plan.registers, "input_sums", mac.shape.file)
        self._tiles = self._registers.split(plan.registers // self.side.count)
        form, words = self.other.port.format, self.other.port.registers
        one = 1 if form.bias is None else form.bias << form.mantissa
        bits = sum(one << at for at in range(0, 32 * words, form.bits))
        self._ones = self.k.registers(words, "ones")
        for word in range(words):
            self._ones.part(word).set(bits >> 32 * word & 0xFFFF_FFFF)

    def clear(self) -> None:
        self._registers.set(0)

    def multiply(self, step: Step) -> None:
        if self.plan.of_a:
            self.mac.multiply(self.k, [self._tiles], replace(step, b=[self._ones]))
        else:
            self.mac.multiply(
                self.k, [[each] for each in self._tiles], replace(step, a=[self._ones])
            )

    def publish(self) -> None:
        """Every column of that product is the same, so one tile and one column of it report."""
        k, job, plan = self.k, self.job, self.plan
        threads, elements = plan.tiling.result_threads, plan.tiling.result_elements
        own, other = (M, N) if plan.of_a else (N, M)
        size, kind = plan.tensor.format.bits // 8, convert.kind_of(plan.tensor.format)
        k.section(f"Add this tile's sums of {self.side.name.upper()} to the bias gradient")
        with k.when(job.spans[self.other.name].index == 0, "others_report"):
            row = as_value(k, threads(k.thread, own)).per_lane()
            leads = as_value(k, threads(k.thread, other)).per_lane() == 0
            left = (job.spans[self.side.name].rows - row).signed
            start = Global(vector_start(job, plan.tensor) + row * size)
            for first, tile in zip(self.side.fragments.coordinates(ROW), self._tiles, strict=True):
                for index in (n for n in range(elements.size) if elements(n, other) == 0):
                    at = first + elements(index, own)
                    total = convert.element(tile, plan.sums, index).per_lane().to(kind)
                    with k.when(leads & (left > at)):
                        atomic_add(k, start + at * size, total)
