"""A call's logical arrays, checked against each other and against the kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.launch.binding import Geometry
from gemmsmith.launch.numbers import Array
from gemmsmith.launch.quantised.matrix import QuantisedMatrix
from gemmsmith.launch.ranges import require_held
from gemmsmith.launch.rows import folded
from gemmsmith.spec.activations import PARAMETERS
from gemmsmith.spec.epilogue import Choice, Tensor
from gemmsmith.spec.parts import FACTORS
from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.spec.rows import GROUP_SIZES, STRIDED, Extents

_FACTORS = ("scale_a", "scale_b", "scale_c", "scale_d", "alpha_vector")
"""They are 1 unless given."""


@dataclass(frozen=True)
class Operands:
    """A is M x K, B is K x N and C is M x N, each with or without a leading batch axis."""

    a: ArrayLike | QuantisedMatrix
    b: ArrayLike
    c: ArrayLike | None = None
    alpha: complex = 1.0
    beta: complex = 0.0
    leading: Mapping[str, int] = field(default_factory=dict)
    scales: Mapping[str, ArrayLike] = field(default_factory=dict)
    """Of A and B, shaped as their matrix is, with one value for each block."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """The epilogue's other tensors and values, and the groups' sizes."""
    increments: Mapping[str, int] = field(default_factory=dict)


def real_array(name: str, given: Any, dimensions: range, *, or_complex: bool = False) -> Array:
    if isinstance(given, str):
        raise GemmsmithError(f"{name} is {given!r}. Give a number, an array or a .npy file.")
    if np.ma.is_masked(given):
        raise GemmsmithError(f"{name} has a mask, which would be lost. Give its .filled(0).")
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:  # Ragged lists, or a GPU's tensor.
        raise GemmsmithError(f"{name} is no array: {error} Give a NumPy array.") from error
    refused = "SUOMm" if or_complex else "cSUOMm"
    if array.ndim not in dimensions or array.dtype.kind in refused or array.dtype.type is np.void:
        axes = " or ".join(map(str, dimensions)) if len(dimensions) < 3 else "at most 2"
        raise GemmsmithError(
            f"{name} is a {array.dtype} array of shape {array.shape}. "
            f"Give {'' if or_complex else 'real '}numbers, with {axes} axes."
        )
    return array


def by_rows(side: str, matrix: Any, name: str = "") -> Array:
    """[batch, row, K] for A. For any other matrix, its columns are the rows."""
    return folded(STRIDED, side, real_array(name or side.upper(), matrix, STRIDED.axes), {})


def with_chosen_types(record: KernelRecord, operands: Operands) -> tuple[KernelRecord, Operands]:
    """Take each `<tensor>_type` from the inputs, and make it that tensor's type."""
    inputs, tensors = dict(operands.inputs), list(record.epilogue.tensors)
    for place, tensor in enumerate(tensors):
        if tensor.types:
            chosen = str(inputs.pop(f"{tensor.name}_type", tensor.type)).lower()
            if chosen not in dict(tensor.types):
                raise unknown_name(f"{tensor.name}_type", chosen, dict(tensor.types))
            tensors[place] = replace(tensor, type=chosen)
    epilogue = replace(record.epilogue, tensors=tuple(tensors))
    return record.model_copy(update={"epilogue": epilogue}), replace(operands, inputs=inputs)


def _choice(choices: tuple[Choice, ...], wanted: Any) -> Choice:
    for choice in choices:
        if str(wanted).lower() == choice.name or np.array_equal(np.ravel(wanted), [choice.code]):
            return choice
    raise unknown_name("activation", str(wanted).lower(), [choice.name for choice in choices])


def _flag_for(tensor: Tensor) -> str:
    if tensor.name == "bias":
        return "--bias FILE"
    return f"--input {tensor.name}={'NUMBER' if tensor.shape in ('value', 'scalar') else 'FILE'}"


class Arranged:
    """Every array as [batch, line, element]: A by its rows, the others by their columns."""

    def __init__(self, record: KernelRecord, operands: Operands) -> None:
        self.record, self.problem = record, record.problem
        given = {"alpha": operands.alpha, "beta": operands.beta, **operands.inputs}
        self._is_complex = bool(self.problem.out.part)
        for name, imaginary in FACTORS.items() if self._is_complex else ():
            number = real_array(name, given[name], range(2), or_complex=True)
            given = {imaginary: number.imag} | given | {name: number.real}
        if operands.c is not None:
            given["c"] = operands.c
        self.extents: Extents = {}
        arrays = {}
        for side, matrix in (("a", operands.a), ("b", operands.b)):
            rows = self.problem.rows_of(side)
            arrays[side] = real_array(side.upper(), matrix, rows.axes, or_complex=self._is_complex)
            self.extents = rows.measured(arrays[side].shape, self.extents)
        self.arrays = {side: self._matrix(side, array) for side, array in arrays.items()}
        (_, self._m, k), (_, self._n, b_rows) = self.arrays["a"].shape, self.arrays["b"].shape
        if k != b_rows:
            hint = "Transpose B." if k == self._n else f"B needs {k} rows."
            raise GemmsmithError(
                f"A is {self._m}x{k} and B is {b_rows}x{self._n}: A must be MxK and B KxN, "
                f"whatever the kernel's layout. {hint}"
            )
        self.values: dict[str, float] = {}
        self.group_sizes = self._groups(given) if self.problem.b.rows.is_grouped else None
        if record.epilogue.activations:
            self._activation(given)
        for tensor, value in self._completed(given).items():
            self._take(tensor, value)
        if self.factor("beta") and "c" not in self.arrays:
            raise GemmsmithError(f"beta is {operands.beta}, and there is no C. Give it with --c.")
        size = Size(self._m, self._n, k, self._batch())
        if max(size) >= SIZE_LIMIT:
            raise GemmsmithError(f"{size} is too large: each size must be below {SIZE_LIMIT:,}.")
        shared = frozenset(name for name, array in self.arrays.items() if len(array) == 1)
        self.geometry = Geometry(size, operands.leading, operands.increments, shared, self.extents)
        matrices: tuple[Any, ...] = (operands.a, operands.b, operands.c)
        has_axis = size.batch != 1 or any(np.ndim(x) == 3 for x in matrices if x is not None)
        self.batched = has_axis and self.group_sizes is None

    def _matrix(self, name: str, given: Any) -> Array:
        rows = self.problem.rows_of(name)
        array = real_array(name.upper(), given, rows.axes, or_complex=self._is_complex)
        return folded(rows, name, array, self.extents)

    def factor(self, name: str) -> complex:
        """Alpha or beta."""
        return complex(self.values[name], self.values.get(FACTORS[name], 0))

    def _groups(self, given: dict[str, Any]) -> Array:
        if len(self.arrays["a"]) == 1:
            given.setdefault(GROUP_SIZES, [self._n])
        if GROUP_SIZES not in given:
            raise GemmsmithError(
                f"a grouped kernel needs its sizes: --input {GROUP_SIZES}=FILE.npy."
            )
        sizes = real_array(GROUP_SIZES, given.pop(GROUP_SIZES), range(1, 2))
        if sizes.sum() != self._n or (sizes < 0).any() or (sizes % 1).any() or not len(sizes):
            raise GemmsmithError(
                f"{GROUP_SIZES} must be whole numbers that add up to B's {self._n} columns."
            )
        return sizes.astype(np.int64)

    def _activation(self, given: dict[str, Any]) -> None:
        """Replace its name by its code, and its parameters' names by their arguments'."""
        epilogue = self.record.epilogue
        wanted = given.get("activation", epilogue["activation"].default)
        choice = _choice(epilogue.activations, wanted)
        given["activation"] = choice.code
        for argument, parameter in choice.parameters:
            if argument not in given:
                given[argument] = given.pop(parameter, PARAMETERS.get(parameter))
        # An integer slope has no default, and only the activation that reads it needs one.
        for tensor in epilogue.inputs:
            if tensor.name == "slope" and tensor.default is None and choice.name != "leaky_relu":
                given.setdefault("slope", 0)

    def _completed(self, given: dict[str, Any]) -> dict[Tensor, Any]:
        """With the defaults of what is not given. C and null pointers are left out."""
        inputs = self.record.epilogue.inputs
        known = [tensor.name for tensor in inputs]
        if unknown := next((name for name in given if name not in known), None):
            error = unknown_name("input", unknown, known)
            raise GemmsmithError(f"this kernel was written without it: {error}")
        values, missing = {}, []
        for tensor in inputs:
            default = 1.0 if tensor.default is None and tensor.name in _FACTORS else tensor.default
            if given.get(tensor.name) is not None:
                values[tensor] = given[tensor.name]
            elif tensor.optional or tensor.name == "c":
                continue
            elif default is None:
                missing.append(tensor)
            else:
                values[tensor] = np.full(self._shape(tensor), default)
        if missing:
            flags = (_flag_for(tensor) for tensor in missing)
            raise GemmsmithError(
                f"this kernel takes {', '.join(map(str, missing))}. Give {' '.join(flags)}."
            )
        return values

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        """As a user gives it, for one batch."""
        if tensor.shape == "mn":
            return self.problem.result.rows.shape(self.extents, (self._m, self._n))
        return ({"m": self._m, "n": self._n}.get(tensor.shape, 1),)

    def _take(self, tensor: Tensor, given: Any) -> None:
        name = tensor.name
        if tensor.shape == "value":
            self.values[name] = self._value(tensor, given)
        elif tensor.shape == "mn":
            self.arrays[name] = self._matrix(name, given)
            _, columns, rows = self.arrays[name].shape
            if (rows, columns) != (self._m, self._n):
                wanted = f"{self._m}x{self._n}"
                way_out = "Transpose it" if f"{columns}x{rows}" == wanted else f"Make it {wanted}"
                raise GemmsmithError(
                    f"{name.upper()} is {rows}x{columns}, and A times B is {wanted}. {way_out}."
                )
        else:
            self.arrays[name] = self._vector(tensor, given)

    def _vector(self, tensor: Tensor, given: Any) -> Array:
        name, shape, (length,) = tensor.name, tensor.shape, self._shape(tensor)
        array = np.atleast_1d(real_array(name, given, range(2 if shape == "scalar" else 3)))
        if array.shape == (length, 1):  # As it is shaped to broadcast.
            array = array.T
        if array.shape[-1] != length:
            along = "" if shape == "scalar" else f", as {shape.upper()} is"
            raise GemmsmithError(f"{name} has shape {array.shape}. It needs {length}{along}.")
        batches = prod(array.shape[:-1])
        if batches != 1 and not self.record.takes(f"stride_{name}"):
            raise GemmsmithError(f"one {name} serves every batch here. Give just one.")
        return array.reshape(batches, 1, length)

    def _value(self, tensor: Tensor, given: Any) -> float:
        name, form = tensor.name, tensor.format
        array = real_array(name, given, range(2))
        if array.size != 1:
            raise GemmsmithError(f"{name} is one number, not {array.size}.")
        number = float(array.item())
        if not form.is_integer:
            require_held(array, form, name, "Give a smaller one.")
            return float(np.array(number).astype(form.dtype))
        if not (number.is_integer() and -form.largest - 1 <= number <= form.largest):
            hint = " For fractions, write it with --out-type f32." if name != "seed" else ""
            raise GemmsmithError(
                f"{name} is {number:.12g}, and this kernel takes a whole number of 32 bits, from "
                f"{-form.largest - 1:.0f} to {form.largest:.0f}.{hint}"
            )
        return int(number)

    def _batch(self) -> int:
        batches = {name: len(array) for name, array in self.arrays.items() if len(array) != 1}
        if self.group_sizes is not None:
            by_group = {"a", *(t.name for t in self.record.epilogue.inputs if t.shape == "m")}
            if name := next((name for name in batches if name not in by_group), None):
                raise GemmsmithError(f"{name} has a batch axis, and groups lie side by side in it.")
            batches[GROUP_SIZES] = len(self.group_sizes)
        if len(set(batches.values())) > 1:
            listed = ", ".join(f"{name.upper()} has {count}" for name, count in batches.items())
            raise GemmsmithError(f"the batches differ: {listed}. Give each as many, or just one.")
        return next(iter(batches.values()), 1)
