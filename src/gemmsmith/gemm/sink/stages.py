"""The epilogue's stages, on one window of sums."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from gemmsmith.gemm.job import equals, size_of
from gemmsmith.gemm.sink import access, arithmetic, optional
from gemmsmith.gemm.sink.totals import RowTotals
from gemmsmith.gemm.sink.window import Lanes
from gemmsmith.lang import Kind, Lds, Value, convert
from gemmsmith.spec.epilogue import Epilogue, Stage, Tensor
from gemmsmith.spec.formula import Formula, inputs_of
from gemmsmith.spec.problem import Problem
from gemmsmith.spec.terms import X, record

_UNCHANGED = record(X)


class Stages:
    """Made before the columns' loop, where it emits what every window shares."""

    def __init__(
        self,
        problem: Problem,
        epilogue: Epilogue,
        lanes: Lanes,
        scratch: dict[str, Lds],
        described_tile: tuple[int, int] | None,
    ) -> None:
        """Matrices are reached through descriptors only if `described_tile` gives its extents."""
        self.problem, self.epilogue, self.lanes = problem, epilogue, lanes
        self.job, self.k, self._described_tile = lanes.job, lanes.job.k, described_tile
        gathered = {
            stage.name: stage.kind
            for stage in epilogue.stages
            if stage.kind.startswith(("sum", "amax"))
        }
        self.totals = {
            name: RowTotals(self.lanes, epilogue[name], is_amax=kind == "amax")
            for name, kind in gathered.items()
            if kind in ("sum", "amax")
        }
        self.tensors = {
            tensor.name: self._access(tensor, scratch.get(tensor.name))
            for tensor in epilogue.tensors
            if tensor.name not in gathered
        }
        # With K of 0 there are no products, and an infinite alpha must not make NaN of them.
        alpha = self.tensors["alpha"]
        assert isinstance(alpha, access.Argument)
        has_products, given = size_of(self.k, "k") != 0, alpha.value
        alpha.value = self.k.registers(given.reg.size, "alpha", given.reg.file).view(given.kind)
        for word in range(given.reg.size):
            alpha.value.part(word).set(given.part(word).where(has_products, 0))

    def _access(self, tensor: Tensor, staged: Lds | None) -> access.Access:
        lanes = self.lanes
        if tensor.optional and tensor.shape != "mn":
            return optional.access_to(lanes, tensor, staged)
        if tensor.shape in ("value", "scalar"):
            return access.Argument(lanes, tensor)
        if tensor.shape == "m":
            return access.AlongM(lanes, tensor)
        if tensor.shape == "n":
            return access.AlongN(lanes, tensor, staged)
        if self.problem.contraction:
            return access.Contracted(lanes, tensor, self.problem.contraction)
        if tensor.strided:
            return access.Strided(lanes, tensor)
        return access.Dense(lanes, tensor, self._described_tile)

    def run(self, column: Value, window: Value) -> None:
        k, problem = self.k, self.problem
        kind = convert.kind_of(problem.scalars)
        numbers = [number.view(kind) for number in window.split(kind.size)]
        if problem.sums != problem.scalars:
            for number in numbers:
                number.set(number.view(Kind.I32).to(kind))
        for stage in self.epilogue.stages:
            with k.scope(), self._if_needed(stage):
                self._stage(stage, column, window, numbers)

    def _if_needed(self, stage: Stage) -> AbstractContextManager[None]:
        k, name = self.k, stage.name
        if stage.idle is not None:
            return k.when(~equals(self._value(name), stage.idle), f"without_{name}")
        if name and self.epilogue[name].optional:
            return k.when(optional.is_given(k, name), f"without_{name}")
        return nullcontext()

    def _stage(self, stage: Stage, column: Value, window: Value, numbers: list[Value]) -> None:
        if stage.kind == "apply":
            self._apply(stage.formulas[0], column, numbers)
        elif stage.kind == "choose":
            for formula in self._each_choice(stage):
                self._apply(formula, column, numbers)
        elif stage.kind == "dither":
            self._dither(self._value(stage.name), column, numbers)
        elif stage.kind == "store":
            matrix = self.tensors[stage.name]
            assert isinstance(matrix, access.Matrix)
            matrix.write(column, window, numbers)
        elif stage.name in self.totals:
            self.totals[stage.name].include(column, numbers)

    def _each_choice(self, stage: Stage) -> Iterator[Formula]:
        k, selector = self.k, self._value(stage.name).view(Kind.U32)
        if not stage.choices:
            for number in k.switch(selector, len(stage.formulas), stage.name):
                yield stage.formulas[number]
            return
        for choice, formula in zip(stage.choices, stage.formulas, strict=True):
            if formula != _UNCHANGED:
                with k.when(selector == choice.code, f"not_{choice.name}"):
                    yield formula

    def _value(self, name: str) -> Value:
        argument = self.tensors[name]
        assert isinstance(argument, access.Argument)
        return argument.value

    def _apply(self, formula: Formula, column: Value, numbers: list[Value]) -> None:
        inputs = {name: self.tensors[name].read(column) for name in inputs_of(formula)}
        arithmetic.apply(self.k, formula, numbers, inputs)

    def _dither(self, seed: Value, column: Value, numbers: list[Value]) -> None:
        job, lanes = self.job, self.lanes
        row, first_column = lanes.row + job.spans["a"].first, lanes.column + job.spans["b"].first
        for result, number in zip(lanes.shape.results, numbers, strict=True):
            key = arithmetic.element_key(seed, job.batch, row, first_column + (column + result.n))
            arithmetic.dither(number, self.problem.out, key + result.m)
