"""Taking the accumulators through the stages, a column of fragments at a time.

The code for one column is written once, and loops. Only the copy from that column's accumulators
into fixed registers differs between turns, so the size of the code does not grow with the tile's
width, and a choice at run time is a uniform branch.

Where a column takes little code, those branches would cost more than its work. Then the usual call,
with no C and no ragged run, has straight code of its own, which works in the accumulators.
"""

from collections.abc import Iterator, Sequence
from math import gcd

from gemmsmith.gemm.sink.access import Distance
from gemmsmith.gemm.sink.columns import ColumnLayout
from gemmsmith.gemm.sink.exchange import Remap
from gemmsmith.gemm.sink.gathering import Gathering
from gemmsmith.gemm.sink.stages import Stages
from gemmsmith.ir.registers import File
from gemmsmith.lang import Lds, Value, convert
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.mac.base import Accumulators
from gemmsmith.lang.tile.tiling import ROW, Tiling


class ColumnWalk:
    def __init__(
        self,
        stages: Stages,
        tiling: Tiling,
        multiplied: ColumnLayout,
        remap: tuple[Remap, Lds] | None,
    ) -> None:
        self.k, self.stages, self.tiling = stages.k, stages, tiling
        self.multiplied, self.remap = multiplied, remap
        self.accumulator_type = stages.problem.accumulator_type

    def run(self, accumulators: Accumulators | None, parts: Gathering | None) -> None:
        stages = self.stages
        if stages.is_unusual is None:
            self._loop(accumulators, parts)
            return
        assert accumulators is not None
        for is_unusual in self.k.either(stages.is_unusual, "usual", rare=True):
            if is_unusual:
                stages.find_the_rest()
                self._loop(accumulators, parts)
                continue
            with stages.usual_way():
                for column, tiles in zip(stages.lanes.distances, accumulators, strict=True):
                    self.straight(column, tiles)

    def straight(self, column: Distance, tiles: Sequence[Value]) -> None:
        """One column, in the stages' usual way."""
        self.stages.read_ahead(column)
        self._column(column, self._workable(tiles))

    def _workable(self, tiles: Sequence[Value]) -> list[Value]:
        """A column's own accumulators, if the stages can work on them where they lie."""
        runs, tensors = self._in_order(tiles), self.stages.epilogue.tensors
        is_packed = all(t.format.bits < 32 for t in tensors if t.shape == "mn")
        is_paired = runs[0].reg.size % 2 == 0
        if runs[0].reg.file is File.VGPR and is_paired and (is_packed or self.remap):
            return runs
        values = self._registers()
        with remarked(self.k, "Into x: copy this column's accumulators"):
            self._copy(tiles, values)
        return [values]

    def _column(self, column: Distance, runs: list[Value]) -> None:
        if self.remap:
            remap, scratch = self.remap
            with remarked(self.k, "Rearrange the column through LDS, for wider stores"):
                runs = [remap.apply(self.k, runs, scratch)]
        self.stages.run(column, runs)

    def _registers(self) -> Value:
        bits = len(self.multiplied.results) * self.accumulator_type.bits
        return self.k.registers(bits // 32, "x")

    def _loop(self, accumulators: Accumulators | None, parts: Gathering | None) -> None:
        k, stages, values = self.k, self.stages, self._registers()
        if parts:
            with remarked(k, "Load the first column's parts"):
                parts.start()
        for turn, column in self._each_column():
            stages.read_ahead(column)
            self._fill(accumulators, parts, values, turn)
            self._column(column, [values])
            stages.next_column()
        for name, totals in stages.totals.items():
            with remarked(k, f"Gather the wave's {name}, and update it atomically"):
                totals.publish()

    def _each_column(self) -> Iterator[tuple[Value, Value]]:
        """Its number, and its distance from the first."""
        k, count = self.k, self.tiling.b.count
        if count == 1:
            yield as_value(k, 0), as_value(k, 0)
            return
        turn = k.variable(0, name="column_fragment")
        with k.loop("epilogue") as loop:
            yield turn, self.tiling.b.fragment_rows(turn.at_most(count - 1), ROW)
            with remarked(k, f"On to the next of {count} columns"):
                turn.set(turn + 1)
                loop.repeat_if(turn < count)

    def _fill(
        self, accumulators: Accumulators | None, parts: Gathering | None, values: Value, turn: Value
    ) -> None:
        k, kind = self.k, convert.kind_of(self.accumulator_type)
        numbers = zip(self.multiplied.results, values.split(kind.size), strict=True)
        places = [
            number.view(kind) for _, number in sorted(numbers, key=lambda pair: pair[0].accumulator)
        ]
        ways: Iterator[bool] | list[bool] = [accumulators is None]
        if accumulators is not None and parts:
            ways = k.either(parts.share.parts > 1, "own_accumulators")
        for from_workspace in ways:
            if from_workspace:
                assert parts is not None
                with remarked(k, "Into x: add up this column's parts from the workspace"):
                    parts.add_up(turn, places)
                continue
            assert accumulators is not None
            with remarked(k, "Into x: copy this column's accumulators"):
                for j in k.switch(turn, len(accumulators), "column"):
                    self._copy(accumulators[j], values)

    def _copy(self, tiles: Sequence[Value], values: Value) -> None:
        runs = self._in_order(tiles)
        pairs = zip(runs, values.split(runs[0].reg.size), strict=True)
        for run, place in sorted(pairs, key=lambda pair: pair[0].reg.start):
            place.set(run)

    def _in_order(self, tiles: Sequence[Value]) -> list[Value]:
        """A column's accumulators in the order of D, as runs of neighbouring registers."""
        length = gcd(self.multiplied.accumulator_run, self.tiling.result_elements.size)
        size = length * self.accumulator_type.bits // 32
        held = [run for tile in tiles for run in tile.split(size)]
        return [held[result.accumulator // length] for result in self.multiplied.results[::length]]
