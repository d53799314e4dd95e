"""Accumulators passed through LDS once the main loop is done with it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from math import gcd
from operator import mul

from gemmsmith.gemm.sink.columns import STORE_BYTES, ColumnLayout, Result
from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import File
from gemmsmith.lang import Kernel, Kind, Lds, Value
from gemmsmith.lang.pairs import add_numbers
from gemmsmith.lang.tile.feed.forecast import CACHE_LINE, Column
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.mac.base import Accumulators
from gemmsmith.lang.tile.tiling import SLICE, M, N, Tiling


def piece_size(words: int) -> int:
    return next(size for size in (4, 2, 1) if words % size == 0)


def pieces(registers: Value) -> list[Value]:
    """The runs of registers that single accesses move."""
    return registers.split(piece_size(registers.reg.size))


def slices_lds_bytes(accumulator_registers: Column, threads: Column) -> Column:
    return 4 * accumulator_registers * threads


def add_slices(
    k: Kernel, tiling: Tiling, accumulators: Accumulators, kind: Kind, scratch: Lds
) -> None:
    """Give every thread the total over the threads that took other slices of K, in one order."""
    threads = tiling.result_threads
    runs = [piece for column in accumulators for tile in column for piece in pieces(tile)]
    width = 4 * runs[0].reg.size
    # A thread's number, split into the digits that pick the slice and the others.
    places = accumulate((digit.size for digit in threads.digits), mul, initial=1)
    numbering = Layout.of(
        *(
            (digit.size, "slice" if digit.axis == SLICE else "rest", place)
            for digit, place in zip(threads.digits, places, strict=False)
        )
    )
    own = scratch.at(k.thread * width, width)
    for index, run in enumerate(runs):
        (own + index * threads.size * width).store(run)
    k.barrier(scratch.region, comment="every slice of K is in LDS")
    first = scratch.at(as_value(k, numbering(k.thread, "rest")) * width, width)
    partners = sorted(set(numbering.coordinates("slice")))
    for index, run in enumerate(runs):
        parts = [
            (first + (index * threads.size + partner) * width).load(width) for partner in partners
        ]
        totals = run if run.reg.file is File.VGPR else k.registers(run.reg.size)
        sums = [each.view(kind) for each in totals.split(kind.size)]
        head, *rest = (part.split(kind.size) for part in parts)
        for number, addends in enumerate(rest):
            add_numbers(sums, sums if number else head, addends)
        k.move(run.reg, totals.reg)


@dataclass(frozen=True)
class Remap:
    """A column rearranged within its wave, so that a store covers as much of a line as it can.

    Each lane has a full store of neighbours, and the lanes go along M before they go along N.
    """

    tiling: Tiling
    before: ColumnLayout
    number_bytes: int

    @property
    def _run(self) -> int:
        return 8 * STORE_BYTES // self.before.out.bits

    @property
    def _rows(self) -> int:
        """The wave's, in whole runs."""
        return -(-self.tiling.a.wave_extent // self._run) * self._run

    @cached_property
    def _along_m(self) -> int:
        """Lanes. If the rows are no whole lines, one store takes them all with lanes to spare."""
        runs, lanes = self._rows // self._run, self.tiling.result_lanes.size
        dividing = runs & -runs
        wanted = dividing if dividing * STORE_BYTES >= CACHE_LINE else 1 << (runs - 1).bit_length()
        return min(max(wanted, lanes // self.tiling.b.fragment.rows), lanes)

    @cached_property
    def _lanes(self) -> Layout:
        along_n = self.tiling.result_lanes.size // self._along_m
        return Layout.of((self._along_m, M, self._run), (along_n, N, 1))

    @cached_property
    def after(self) -> ColumnLayout:
        reach, wave_rows = self._along_m * self._run, self.tiling.a.wave_extent
        places = product(
            range(0, self.tiling.b.fragment.rows, self._lanes.size // self._along_m),
            range(0, self._rows, reach),
            range(self._run),
        )
        return ColumnLayout(
            self._lanes.then(self.tiling.wave_starts),
            tuple(Result(n, start + m, index) for index, (n, start, m) in enumerate(places)),
            self.before.out,
            wave_rows if wave_rows % reach else None,
        )

    @property
    def _pitch(self) -> int:
        return self._rows * self.number_bytes + 16

    @property
    def _wave_bytes(self) -> int:
        return self.tiling.b.fragment.rows * self._pitch

    @property
    def lds_bytes(self) -> int:
        return self._wave_bytes * self.tiling.wave_starts.size

    def apply(self, k: Kernel, column: Sequence[Value], scratch: Lds) -> Value:
        """From equal runs of registers. A wave's LDS accesses keep their order: no barrier."""

        def place(lanes: Layout, row: Value | int, align: int) -> Lds:
            offset = lanes(k.lane, N) * self._pitch + row * self.number_bytes
            return scratch.at(offset + k.wave * self._wave_bytes, align)

        run = gcd(self.before.run, len(self.before.results) // len(column))
        own = self.tiling.result_lanes
        source = place(own, own(k.lane, M), min(16, run * self.number_bytes))
        runs = [each for values in column for each in values.split(run * self.number_bytes // 4)]
        # Of the lanes that share a place, only the first has partial sums from the workspace.
        slice_number = self.tiling.result_lanes(k.lane, SLICE)
        with k.when(slice_number == 0) if isinstance(slice_number, Value) else nullcontext():
            for result, registers in zip(self.before.results[::run], runs, strict=True):
                (source + result.n * self._pitch + result.m * self.number_bytes).store(registers)
        remapped = k.registers(len(self.after.results) * self.number_bytes // 4, "remapped")
        size = self._run * self.number_bytes
        for result, into in zip(
            self.after.results[:: self._run], remapped.split(size // 4), strict=True
        ):
            # Lanes past the wave's rows repeat its last, since nothing was written for them.
            row, last = as_value(k, self._lanes(k.lane, M)), self._rows - self._run - result.m
            first = place(self._lanes, row.min(last) if row.high > last else row, 16)
            (first + result.n * self._pitch + result.m * self.number_bytes).load(size, into=into)
        return remapped
