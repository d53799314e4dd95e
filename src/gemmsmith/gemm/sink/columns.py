"""The accumulators in the epilogue's hand: those from one fragment of B, in the order of D."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gemmsmith.gemm.job import Job
from gemmsmith.index.layout import Layout
from gemmsmith.lang import Value
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.tiling import ROW, SLICE, M, N, Tiling
from gemmsmith.spec.formats import Format

STORE_BYTES = 16
_MOST_MASKED_RUNS = 8


class Result(NamedTuple):
    """Where one of a thread's accumulators lies, from the thread's first."""

    n: int
    m: int
    accumulator: int
    """Among the accumulators of its column of fragments."""


@dataclass(frozen=True)
class ColumnLayout:
    threads: Layout
    results: tuple[Result, ...]
    out: Format
    wave_rows: int | None = None
    """Set if some lanes reach past their wave's rows, and must stop there."""

    @cached_property
    def run(self) -> int:
        """How many accumulators one store takes: the most that are always neighbours in D."""
        results = self.results

        def in_runs(length: int) -> bool:
            return len(results) % length == 0 and all(
                (result.n, result.m - at % length) == results[at - at % length][:2]
                for at, result in enumerate(results)
            )

        return next(
            n for n in (16, 8, 4, 2, 1) if n * self.out.bits <= 8 * STORE_BYTES and in_runs(n)
        )

    @cached_property
    def accumulator_run(self) -> int:
        """How many results at a time are always neighbouring accumulators, and aligned so."""
        numbers = [result.accumulator for result in self.results]

        def in_runs(length: int) -> bool:
            starts = (n for n in numbers[::length] if n % length == 0)
            return [start + at for start in starts for at in range(length)] == numbers

        return next(filter(in_runs, (4, 2, 1)))

    @property
    def store_bytes(self) -> int:
        return self.run * self.out.bits // 8

    @property
    def piece_bytes(self) -> int:
        """That one store writes side by side, with the first lanes if they go along M."""
        first = self.threads.digits[0]
        return self.store_bytes * (first.size if first[1:] == (M, self.run) else 1)

    @property
    def runs_are_all_or_nothing(self) -> bool:
        """Whether the rows of each run are all its wave's, or none is."""
        return not self.wave_rows or self.wave_rows % self.run == 0

    @property
    def masks_runs(self) -> bool:
        """Whether each run of rows is worth an offset of its own, out of range past the edge."""
        return len(self.rows) <= _MOST_MASKED_RUNS * self.run

    @cached_property
    def columns(self) -> list[int]:
        return sorted({result.n for result in self.results})

    @cached_property
    def rows(self) -> list[int]:
        return sorted({result.m for result in self.results})


def as_multiplied(tiling: Tiling, out: Format) -> ColumnLayout:
    elements = tiling.result_elements
    results = (
        Result(elements(e, N), elements(e, M) + first_row, i * elements.size + e)
        for i, first_row in enumerate(tiling.a.fragment_rows.coordinates(ROW))
        for e in range(elements.size)
    )
    return ColumnLayout(tiling.result_threads, tuple(sorted(results)), out)


class Lanes:
    """Where each thread's accumulators lie in a job's tile."""

    def __init__(self, job: Job, tiling: Tiling, layout: ColumnLayout) -> None:
        k = job.k
        self.job, self.layout = job, layout
        self.distances = tiling.b.fragment_rows.coordinates(ROW)
        """Along N, from the first column of fragments to each."""
        self.row = as_value(k, layout.threads(k.thread, M)).per_lane().named("lane_row")
        self.column = as_value(k, layout.threads(k.thread, N)).per_lane().named("lane_column")
        end = job.spans["a"].rows
        if layout.wave_rows:
            end = end.min(tiling.wave_starts(k.wave, M) + layout.wave_rows)
        # Threads that summed slices of K each have the total, and the first stores it.
        slice_number = layout.threads(k.thread, SLICE)
        self.is_owner = slice_number == 0 if isinstance(slice_number, Value) else None
        self.rows_left = self.if_owner((end - self.row).signed, 0).named("rows_left")

    def if_owner(self, value: Value, otherwise: int) -> Value:
        return value if self.is_owner is None else value.where(self.is_owner, otherwise)
