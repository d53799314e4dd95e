"""The epilogue's stages, on one column of accumulators."""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from operator import or_

from gemmsmith.gemm.job import difference, equals, is_given, size_of
from gemmsmith.gemm.sink import access, arithmetic, optional
from gemmsmith.gemm.sink.columns import Lanes
from gemmsmith.gemm.sink.totals import RowTotals
from gemmsmith.lang import Condition, Kind, Lds, Value, convert
from gemmsmith.lang.remarks import remarked
from gemmsmith.spec.epilogue import Epilogue, Stage, Tensor
from gemmsmith.spec.formula import Formula, inputs_of, spelled
from gemmsmith.spec.problem import Problem
from gemmsmith.spec.terms import X, record

_UNCHANGED = record(X)
_NONE = 0
"""The number of no activation, in every ABI. A kernel that does not list it applies none."""
_ABORT = 2
"""The trap of `llvm.trap`."""
_PREPARING = {
    "value": "Load the argument {}",
    "scalar": "Load {}",
    "m": "Load {} for each lane's rows, once for the tile",
    "n": "Find the tile's part of {}",
    "mn": "Find the tile in {}",
}


def usual_names(epilogue: Epilogue) -> set[str]:
    """Of the tensors that are needed even if every stage that can idle does."""
    working = [each for each in epilogue.stages if each.idle is None]
    read = {name for each in working for formula in each.formulas for name in inputs_of(formula)}
    return read | {each.name for each in working}


def can_be_straight(epilogue: Epilogue) -> bool:
    """Whether its usual way needs no branch and keeps nothing from column to column."""
    varies = any(t.optional or t.types or t.strided for t in epilogue.tensors)
    return not varies and all(each.kind in ("apply", "store") for each in epilogue.stages)


class Stages:
    """Made before the columns' loop, where it emits what every column shares."""

    is_among_multiplies = False
    """Then it has no branch, and no packed arithmetic, which would hold up the matrix unit."""

    def __init__(
        self,
        problem: Problem,
        epilogue: Epilogue,
        lanes: Lanes,
        scratch: dict[str, Lds],
        described_tile: tuple[int, int] | None,
        held: Container[Tensor] = (),
        *,
        has_usual_way: bool = False,
    ) -> None:
        """Matrices are reached through descriptors only if `described_tile` gives its extents.

        The vectors along N that are `held` are loaded whole. See `usual_way` for the last.
        """
        self._held, self._is_usual = held, False
        self.problem, self.epilogue, self.lanes = problem, epilogue, lanes
        self.job, self.k, self._described_tile = lanes.job, lanes.job.k, described_tile
        self.totals = {
            stage.name: RowTotals(lanes, epilogue[stage.name], is_amax=stage.kind == "amax")
            for stage in epilogue.stages
            if stage.kind in ("sum", "amax")
        }
        self.tensors: dict[str, access.Access] = {}
        self._ahead: dict[str, access.Reader] = {}
        needed = usual_names(epilogue)
        self._rare = [
            t
            for t in epilogue.tensors
            if has_usual_way and t.shape == "mn" and t.name not in needed
        ]
        self._find([t for t in epilogue.tensors if t not in self._rare], scratch)
        with remarked(
            self.k, "If K is 0 so is alpha: an infinite one would make NaN of the accumulators"
        ):
            self._zero_alpha_without_k()
        if epilogue.activations:
            self._refuse_other_activations()
        self.is_unusual: Condition | None = None
        if has_usual_way:
            with remarked(self.k, "Whether the call can take the usual way"):
                self.is_unusual = self._flaws().named("unusual") != 0

    def _find(self, tensors: Iterable[Tensor], scratch: dict[str, Lds]) -> None:
        for tensor in tensors:
            if tensor.types:
                self._refuse_other_types(tensor)
            # Of the outputs, all but the matrices are totals.
            if tensor.shape == "mn" or tensor.name not in self.epilogue.outputs:
                with remarked(self.k, _PREPARING[tensor.shape].format(tensor.name)):
                    self.tensors[tensor.name] = self._access(tensor, scratch.get(tensor.name))

    def find_the_rest(self) -> None:
        """What the usual way does without."""
        self._find(self._rare, {})

    @property
    def _usual_matrices(self) -> list[access.Dense]:
        found = (each for each in self.tensors.values() if each.tensor not in self._rare)
        return [each for each in found if isinstance(each, access.Dense)]

    def _flaws(self) -> Value:
        idling = [(each.name, each.idle) for each in self.epilogue.stages if each.idle is not None]
        flaws = [difference(self._value(name), idle) for name, idle in idling]
        return reduce(or_, flaws + [each.flaw for each in self._usual_matrices])

    @contextmanager
    def usual_way(self) -> Iterator[None]:
        """For code that runs unless `is_unusual`: what can idle does, and descriptors serve."""
        with ExitStack() as stack:
            for matrix in self._usual_matrices:
                stack.enter_context(matrix.in_reach())
            self._is_usual = True
            yield
            self._is_usual = False

    def _zero_alpha_without_k(self) -> None:
        alpha = self.tensors["alpha"]
        assert isinstance(alpha, access.Argument)
        has_products, given = size_of(self.k, "k") != 0, alpha.value
        alpha.value = self.k.registers(given.reg.size, "alpha", given.reg.file).view(given.kind)
        for word in range(given.reg.size):
            alpha.value.part(word).set(given.part(word).where(has_products, 0))

    def _refuse_other_activations(self) -> None:
        """A kernel cannot return an error, so it makes sure that nobody takes D for a result."""
        codes = _NONE, *(choice.code for choice in self.epilogue.activations)
        has_nan = not self.problem.out.is_integer
        outcome = "alpha and so D are NaN" if has_nan else "abort the launch"
        with remarked(self.k, f"If the activation is not one of this kernel's, {outcome}"):
            is_held = self._is_among(self._value("activation"), codes)
            if has_nan:
                top = self._value("alpha").split(1)[-1].view(Kind.U32)
                top.set(top.where(is_held, -1))
            else:
                with self.k.when(~is_held, "known_activation"):
                    self.k.emit("s_trap", _ABORT)

    def _refuse_other_types(self, tensor: Tensor) -> None:
        """Reading it as a wider type would run past its end."""
        k, name = self.k, f"{tensor.name}_type"
        with (
            remarked(k, f"If {name} is not one of this kernel's, abort the launch"),
            k.when(is_given(k, tensor.name), f"no_{name}"),
            k.when(~self._is_among(k.fetch(name), dict(tensor.types).values()), f"known_{name}"),
        ):
            k.emit("s_trap", _ABORT)

    def _is_among(self, number: Value, codes: Iterable[int]) -> Condition:
        mask = self.k.constant(sum(1 << code for code in set(codes)))
        return (mask >> number.view(Kind.U32).min(31)) & 1 != 0

    def _access(self, tensor: Tensor, staged: Lds | None) -> access.Access:
        lanes = self.lanes
        if tensor.optional and tensor.shape != "mn":
            return optional.access_to(lanes, tensor, staged)
        if tensor.shape in ("value", "scalar"):
            return access.Argument(lanes, tensor)
        if tensor.shape == "m":
            return access.AlongM(lanes, tensor, staged)
        if tensor in self._held:
            return access.HeldAlongN(lanes, tensor)
        if tensor.shape == "n":
            return access.AlongN(lanes, tensor, staged)
        if (rows := self.problem.result.rows).is_gathered:
            return access.Gathered(lanes, tensor, rows)
        if tensor.strided:
            return access.Strided(lanes, tensor)
        return access.Dense(lanes, tensor, self._described_tile, is_usual=tensor.name == "d")

    def read_ahead(self, column: access.Distance) -> None:
        """Start the column's loads of vectors along N, which then arrive while it is copied."""
        usual = (each for each in self.epilogue.stages if each.idle is None and not each.name)
        names = {n for stage in usual for formula in stage.formulas for n in inputs_of(formula)}
        for name, tensor in self.tensors.items():
            if name in names and type(tensor) is access.AlongN and not tensor.tensor.optional:
                with remarked(self.k, f"Load {name} for this column"):
                    self._ahead[name] = tensor.read(column)

    def next_column(self) -> None:
        """At the end of a loop's turn."""
        for tensor in self.tensors.values():
            if isinstance(tensor, access.HeldAlongN):
                tensor.next_column()

    def run(self, column: access.Distance, runs: Sequence[Value]) -> None:
        """`runs` of registers hold the column in order. A result of 32 bits or more needs one."""
        k, problem = self.k, self.problem
        kind = convert.kind_of(problem.scalars)
        numbers = [number.view(kind) for run in runs for number in run.split(kind.size)]
        values = runs[0] if len(runs) == 1 else None
        if problem.accumulator_type != problem.scalars:
            with remarked(k, f"Convert x from {problem.accumulator_type} to {problem.scalars}"):
                for number in numbers:
                    number.set(number.view(Kind.I32).to(kind))
        for stage in self.epilogue.stages:
            if not self._is_usual:
                with k.scope(), self._if_needed(stage):
                    self._stage(stage, column, values, numbers)
            elif stage.idle is None:
                self._stage(stage, column, values, numbers)

    @contextmanager
    def _if_needed(self, stage: Stage) -> Iterator[None]:
        k, name = self.k, stage.name
        if stage.idle is None and not (name and self.epilogue[name].optional):
            yield
            return
        idle = "null" if stage.idle is None else f"{stage.idle:g}"
        with remarked(k, f"Unless {name} is {idle}:"):
            if stage.idle is None:
                is_needed = is_given(k, name)
            else:
                is_needed = ~equals(self._value(name), stage.idle)
            with k.when(is_needed, f"without_{name}", rare=stage.idle is not None):
                yield

    def _stage(
        self, stage: Stage, column: access.Distance, values: Value | None, numbers: list[Value]
    ) -> None:
        if stage.kind == "apply":
            self._apply(stage.formulas[0], column, numbers)
        elif stage.kind == "choose":
            for formula in self._each_choice(stage):
                self._apply(formula, column, numbers)
        elif stage.kind == "dither":
            with remarked(self.k, f"Round x to {self.problem.out}, up or down at random"):
                self._dither(self._value(stage.name), column, numbers)
        elif stage.kind == "store":
            matrix = self.tensors[stage.name]
            assert isinstance(matrix, access.Matrix)
            with remarked(self.k, f"Round x to {matrix.form}, and store it in {stage.name}"):
                are_whole, may_branch = self._keeps_integers, not self.is_among_multiplies
                matrix.write(column, values, numbers, are_whole=are_whole, may_branch=may_branch)
        elif stage.name in self.totals:
            with remarked(self.k, f"Take x into {stage.name}"):
                assert isinstance(column, Value)
                self.totals[stage.name].include(column, numbers)

    @property
    def _keeps_integers(self) -> bool:
        """Whether the code at hand stores the sums of integers as they are."""
        working = (each for each in self.epilogue.stages if each.idle is None)
        only_stores = all(each.kind == "store" for each in working)
        return self._is_usual and only_stores and self.problem.accumulator_type.is_integer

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

    def _apply(self, formula: Formula, column: access.Distance, numbers: list[Value]) -> None:
        inputs = {}
        for name in inputs_of(formula):
            with remarked(self.k, f"Load {name} for this column"):
                inputs[name] = self._ahead.get(name) or self.tensors[name].read(column)
        with remarked(self.k, "\n".join(spelled(formula))):
            arithmetic.apply(
                self.k, formula, numbers, inputs, in_pairs=not self.is_among_multiplies
            )

    def _dither(self, seed: Value, column: access.Distance, numbers: list[Value]) -> None:
        job, lanes = self.job, self.lanes
        row, first_column = lanes.row + job.spans["a"].first, lanes.column + job.spans["b"].first
        for result, number in zip(lanes.layout.results, numbers, strict=True):
            key = arithmetic.element_key(seed, job.batch, row, first_column + (column + result.n))
            arithmetic.dither(number, self.problem.out, key + result.m)
