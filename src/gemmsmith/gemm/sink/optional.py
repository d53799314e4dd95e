"""Epilogue inputs whose pointer may be null, and whose type may be an argument."""

from collections.abc import Iterator
from dataclasses import replace

from gemmsmith.gemm.job import is_given
from gemmsmith.gemm.sink.access import Access, AlongM, AlongN, Argument, Distance, Reader
from gemmsmith.gemm.sink.columns import Lanes
from gemmsmith.lang import Kernel, Kind, Lds, Value, convert
from gemmsmith.spec.epilogue import Tensor


def access_to(lanes: Lanes, tensor: Tensor, staged: Lds | None) -> Access:
    """A vector may be read only where it is given."""
    if tensor.shape == "scalar":
        return _Scalar(lanes, tensor)
    if tensor.shape == "m":
        return _AlongM(lanes, tensor)
    return _TypedAlongN(lanes, tensor) if tensor.types else AlongN(lanes, tensor, staged)


def _each_type(k: Kernel, tensor: Tensor) -> Iterator[Tensor]:
    """Loop over this to write the code for each type. `Stages` has refused unknown codes."""
    if len(tensor.types) < 2:
        yield tensor
        return
    (name, code), *others = tensor.types
    for matches in k.either(k.fetch(f"{tensor.name}_type") == code, f"{tensor.name}_not_{name}"):
        if matches:
            yield replace(tensor, type=name)
        else:
            yield from _each_type(k, replace(tensor, type=others[0][0], types=tuple(others)))


def _blank(access: Access, count: int) -> list[Value]:
    kind = convert.kind_of(access.form) if access.size >= 4 else Kind.F32
    return [access.k.registers(kind.size).view(kind) for _ in range(count)]


class _Scalar(Access):
    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        super().__init__(lanes, tensor)
        self._value = self.k.variable(1, convert.kind_of(self.form), tensor.name)
        with self.k.when(is_given(self.k, tensor.name), f"no_{tensor.name}"):
            self._value.set(Argument(lanes, tensor).value)

    def read(self, column: Distance) -> Reader:
        return lambda _: self._value


class _AlongM(Access):
    """Converted once, so that the columns' code is the same for every type."""

    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        super().__init__(lanes, tensor)
        k = self.k
        self._rows = _blank(self, len(lanes.layout.rows))
        with k.when(is_given(k, tensor.name), f"no_{tensor.name}"):
            for typed in _each_type(k, tensor):
                element = AlongM(lanes, typed).read(k.constant(0))
                for position, row in enumerate(self._rows):
                    row.set(element(position))

    def read(self, column: Distance) -> Reader:
        return lambda position: self._rows[position % len(self._rows)]


class _TypedAlongN(Access):
    def read(self, column: Distance) -> Reader:
        positions = {result.n: position for position, result in enumerate(self.results)}
        numbers = dict(zip(positions, _blank(self, len(positions)), strict=True))
        for typed in _each_type(self.k, self.tensor):
            element = AlongN(self.lanes, typed, None).read(column)
            for n, number in numbers.items():
                number.set(element(positions[n]))
        return lambda position: numbers[self.results[position].n]
