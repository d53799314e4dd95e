"""Results that gather many elements: the greatest magnitude, and bias gradients.

Each wave reduces its own share and updates the result atomically, so the result must be zero
before the launch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import add

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.sink.access import vector_start
from gemmsmith.gemm.sink.arithmetic import magnitude
from gemmsmith.gemm.sink.columns import Lanes
from gemmsmith.ir.registers import File
from gemmsmith.lang import (
    Accumulator,
    Global,
    Kernel,
    Kind,
    Mma,
    Pipeline,
    RegisterTile,
    Value,
    convert,
)
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.pipeline.stages import Stage
from gemmsmith.lang.tile.tiling import ROW, M, N, Tiling
from gemmsmith.lang.tile.types import word_size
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
        self._totals = {m: self.k.variable(0, kind, per_lane=True) for m in lanes.layout.rows}

    def include(self, column: Value, numbers: Sequence[Value]) -> None:
        lanes = self.lanes
        for result, number in zip(lanes.layout.results, numbers, strict=True):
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
                # It is not negative, so its bits are in the order of its numbers.
                k.atomic("max", place, greatest.view(Kind.BITS))
            return
        along_n = [distance for distance in distances if lanes.layout.threads(distance, N)]
        size = self.tensor.format.bits // 8
        start = Global(vector_start(lanes.job, self.tensor) + lanes.row * size)
        leads = as_value(k, k.lane & sum(along_n)).per_lane() == 0
        for m, total in self._totals.items():
            whole = _across_lanes(k, total, along_n, add)
            with k.when(leads & (lanes.rows_left > m)):
                k.atomic("add", start + m * size, whole)


@dataclass(frozen=True)
class InputTotals:
    """A or B summed over K, by multiplying it with ones beside the real product."""

    tensor: Tensor
    tiling: Tiling
    accumulator_type: Format

    @property
    def of_a(self) -> bool:
        return self.tensor.shape == "m"

    @property
    def registers(self) -> int:
        operand = self.tiling.a if self.of_a else self.tiling.b
        return operand.count * self.tiling.result_elements.size * self.accumulator_type.bits // 32

    def declare(self, loop: Pipeline, plan: Mma, a: Stage, b: Stage) -> Accumulator:
        """A second product in the loop, with one fragment of ones for the other operand."""
        k, other = loop.k, self.tiling.b if self.of_a else self.tiling.a
        one_fragment = replace(other, extent=other.extent // other.count, interleaved=1)
        first, second = (
            (self.tiling.a, one_fragment) if self.of_a else (one_fragment, self.tiling.b)
        )
        plan = replace(plan, tiling=replace(self.tiling, a=first, b=second))
        form, words = other.fragment.format, other.fragment.registers
        one = 1 if form.bias is None else form.bias << form.mantissa
        bits = sum(one << at for at in range(0, 32 * words, form.bits))
        registers = k.join(*(bits >> 32 * n & 0xFFFF_FFFF for n in range(words)), file=File.VGPR)
        fragment = Value(k, registers, Kind.BITS).split(word_size(form))
        ones = RegisterTile(k, plan.b if self.of_a else plan.a, form, fragment * other.steps)
        totals = loop.accumulator(plan, "input_totals")
        loop.mma(totals, *((a, ones) if self.of_a else (ones, b)))
        return totals

    def publish(self, job: Job, totals: Accumulator) -> None:
        self.report(job, totals, self.tensor.format)

    def deliver(self, k: Kernel, place: Global, total: Value, form: Format) -> None:
        k.atomic("add", place, total)

    def report(self, job: Job, totals: Accumulator, form: Format) -> None:
        """Every column of that product is the same, so one tile and one column of it report."""
        k = job.k
        summed, ones = self.tiling.operands[:: 1 if self.of_a else -1]
        tiles = [tile for column in totals.columns for tile in column]
        threads, elements = self.tiling.result_threads, self.tiling.result_elements
        own, other = (M, N) if self.of_a else (N, M)
        size, kind = form.bits // 8, convert.kind_of(self.tensor.format)
        k.section(f"Add this tile's totals of {summed.name.upper()} to the bias gradient")
        with k.when(job.spans[ones.name].index == 0, "others_report"):
            row = as_value(k, threads(k.thread, own)).per_lane()
            leads = as_value(k, threads(k.thread, other)).per_lane() == 0
            left = (job.spans[summed.name].rows - row).signed
            start = Global(vector_start(job, replace(self.tensor, type=form.name)) + row * size)
            for first, tile in zip(summed.fragment_rows.coordinates(ROW), tiles, strict=True):
                for index in (n for n in range(elements.size) if elements(n, other) == 0):
                    at = first + elements(index, own)
                    total = convert.element(tile, self.accumulator_type, index).per_lane().to(kind)
                    with k.when(leads & (left > at)):
                        self.deliver(k, start + at * size, total, form)
