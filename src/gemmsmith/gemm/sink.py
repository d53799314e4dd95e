"""Where the sums go: D = alpha * sums + beta * C.

The code for one column of fragments is written once, and loops. Only the copy from that column's
accumulators into a fixed window of registers differs between turns. Addresses are 64-bit and
lanes are masked, so one body serves interior tiles, edges and any leading dimension.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from gemmsmith.gemm.job import Job, as_value, is_zero, line_address
from gemmsmith.gemm.mac.base import Sums
from gemmsmith.gemm.tiling import ROW, M, N, Tiling
from gemmsmith.lang import Condition, Global, Kernel, Kind, Value, convert
from gemmsmith.lang.ragged import Vector, load_ragged, store_ragged
from gemmsmith.spec.formats import Format
from gemmsmith.spec.problem import Problem

STORE_BYTES = 16


class Result(NamedTuple):
    """One of a thread's sums, in the order that D has them."""

    n: int
    m: int
    fragment: int
    element: int


def column_results(tiling: Tiling) -> list[Result]:
    """The sums that a thread has from one fragment of B."""
    elements = tiling.result_elements
    return sorted(
        Result(elements(e, N), elements(e, M) + first_row, i, e)
        for i, first_row in enumerate(tiling.a.fragments.coordinates(ROW))
        for e in range(elements.size)
    )


def run_length(results: list[Result], out: Format) -> int:
    """How many sums one store takes: the most that are always neighbours in D."""
    length = STORE_BYTES * 8 // out.bits
    while len(results) % length or any(
        (result.n, result.m)
        != (results[at - at % length].n, results[at - at % length].m + at % length)
        for at, result in enumerate(results)
    ):
        length //= 2
    return length


@dataclass(frozen=True)
class Epilogue:
    problem: Problem
    tiling: Tiling

    @cached_property
    def results(self) -> list[Result]:
        return column_results(self.tiling)

    @cached_property
    def run(self) -> int:
        return run_length(self.results, self.problem.out)

    @property
    def store_bytes(self) -> int:
        return self.run * self.problem.out.bits // 8

    def accept(self, job: Job, sums: Sums) -> None:
        k, tiling = job.k, self.tiling
        k.section("Epilogue: D = alpha * sums + beta * C, a column of fragments at a time")
        lane_row = as_value(k, tiling.result_threads(k.thread, M))
        lane_column = as_value(k, tiling.result_threads(k.thread, N))
        size = self.problem.out.bits // 8
        bytes_left = ((job.rows("a") - lane_row) * size).signed.named("bytes_left")
        columns = job.rows("b").named("columns")
        starts = {
            matrix: (
                job.address(matrix, self.problem.out, job.first_row("a"), job.first_row("b"))
                + lane_row * size
            ).named(f"{matrix}_start")
            for matrix in "cd"
        }
        kind = convert.kind_of(self.problem.sums)
        window = k.registers(len(self.results) * kind.size, "window")
        for first_column in self._each_column(k, sums, window):
            tile = _Columns(self, k, lane_column + first_column, columns, bytes_left)
            numbers = self._scaled(k, window)
            with k.when(~is_zero(k.arguments["beta"]), "without_c"):
                self._add_c(k, numbers, tile.vectors("c", starts["c"]))
            self._store(k, numbers, window, tile, starts["d"])

    def _each_column(self, k: Kernel, sums: Sums, window: Value) -> Iterator[Value | int]:
        def fill(j: int) -> None:
            words = window.reg.size // len(self.results)
            for into, result in zip(window.split(words), self.results, strict=True):
                into.set(sums[j][result.fragment].part(result.element * words, words))

        if len(sums) == 1:
            fill(0)
            yield 0
            return
        turn = k.variable(0, name="column_fragment")
        with k.loop("epilogue") as loop:
            for j in k.switch(turn, len(sums), "column"):
                fill(j)
            yield self.tiling.b.fragments(turn.at_most(len(sums) - 1), ROW)
            turn.set(turn + 1)
            loop.repeat_if(turn < len(sums))

    def _scaled(self, k: Kernel, window: Value) -> list[Value]:
        """The window times alpha, in place."""
        problem, alpha = self.problem, k.arguments["alpha"]
        numbers = [convert.element(window, problem.sums, n) for n in range(len(self.results))]
        if problem.sums != problem.scalars:
            for number in numbers:
                number.set(number.to(alpha.kind))
            numbers = [number.view(alpha.kind) for number in numbers]
        # With K of 0 there are no products, and an infinite alpha must not make NaN of them.
        with k.when(~_is_one(alpha) & (k.arguments["k"] != 0), "unscaled"):
            for number in numbers:
                number.set(number * alpha)
        return numbers

    def _add_c(self, k: Kernel, numbers: list[Value], vectors: list[Vector]) -> None:
        out = self.problem.out
        load_ragged(k, vectors, self.store_bytes, out.bits // 8)
        for index, number in enumerate(numbers):
            old = convert.element(vectors[index // self.run].data, out, index % self.run)
            number.set(old.fma(k.arguments["beta"], number))

    def _store(
        self, k: Kernel, numbers: list[Value], window: Value, tile: "_Columns", start: Value
    ) -> None:
        out = self.problem.out
        vectors = tile.vectors("d", start)
        if out.bits >= 32:
            runs = window.split(self.store_bytes // 4)
            vectors = [v._replace(data=run) for v, run in zip(vectors, runs, strict=True)]
        else:
            for index, vector in enumerate(vectors):
                convert.pack(numbers[index * self.run : (index + 1) * self.run], out, vector.data)
        store_ragged(k, vectors, self.store_bytes, out.bits // 8)


@dataclass(frozen=True, eq=False)
class _Columns:
    """Where the window's sums lie in C and D."""

    epilogue: Epilogue
    k: Kernel
    first: Value
    count: Value
    bytes_left: Value

    def vectors(self, matrix: str, start: Value) -> list[Vector]:
        """One for each store, with registers of its own."""
        k, epilogue = self.k, self.epilogue
        out, leading = epilogue.problem.out, self.k.arguments[f"ld{matrix}"]
        vectors = []
        for n, runs in groupby(epilogue.results[:: epilogue.run], key=lambda result: result.n):
            column = (self.first + n).per_lane()
            place = Global(line_address(start, column, leading, out))
            for run in runs:
                at = run.m * out.bits // 8
                registers = k.registers(-(-epilogue.store_bytes // 4))
                vectors.append(
                    Vector(place + at, registers, self.bytes_left - at, column < self.count)
                )
        return vectors


def _is_one(scalar: Value) -> Condition:
    if scalar.kind is Kind.F64:
        return (scalar.part(1) ^ 0x3FF0_0000 | scalar.part(0)) == 0
    return scalar.view(Kind.U32) == (1 if scalar.kind is Kind.I32 else 0x3F80_0000)
