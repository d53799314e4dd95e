"""Elementwise formulas, traced from Python functions that are written for NumPy arrays.

Calling such a function on `Term`s records its arithmetic. The record is what the kernel is
written from, what `kernel.json` stores, and what the reference evaluates.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from gemmsmith.errors import GemmsmithError

Node = tuple[str | int | float, ...]
"""An operation and the positions of its operands, or `x`, an input's name, or a constant."""
Formula = tuple[Node, ...]
"""The last node is the result."""

ARITIES = {
    **dict.fromkeys(("abs", "exp2", "log2", "sqrt"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "min", "max"), 2),
    **dict.fromkeys(("less", "less_equal"), 4),
}
"""A comparison's last two operands are its results where it holds and where it does not."""
F32_ONLY = frozenset({"exp2", "log2", "sqrt", "div"})
MOST_NODES = 200
_TANH_SERIES_BELOW = 0.125


@dataclass(frozen=True, eq=False)
class Term:
    op: str
    operands: tuple[Any, ...] = ()

    def __bool__(self) -> bool:
        raise GemmsmithError("an epilogue cannot branch on its values. Use numpy.where.")

    def __add__(self, other: Any) -> "Term":
        return _apply("add", self, other)

    def __sub__(self, other: Any) -> "Term":
        return _apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Term":
        return _apply("sub", other, self)

    def __mul__(self, other: Any) -> "Term":
        return _apply("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Term":
        return _apply("div", self, other)

    def __rtruediv__(self, other: Any) -> "Term":
        return _apply("div", other, self)

    def __neg__(self) -> "Term":
        return self * -1

    def __abs__(self) -> "Term":
        return _apply("abs", self)

    def __pow__(self, exponent: Any) -> "Term":
        if exponent not in range(1, 9):
            raise GemmsmithError(
                "an epilogue takes whole powers from 1 to 8. Use numpy.exp and log."
            )
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __lt__(self, other: Any) -> "Comparison":
        return Comparison("less", self, other)

    def __le__(self, other: Any) -> "Comparison":
        return Comparison("less_equal", self, other)

    def __gt__(self, other: Any) -> "Comparison":
        return Comparison("less", other, self)

    def __ge__(self, other: Any) -> "Comparison":
        return Comparison("less_equal", other, self)

    def __eq__(self, other: object) -> bool:
        raise GemmsmithError("an epilogue compares with <, <=, > and >= only.")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return _call_numpy(ufunc.__name__ if method == "__call__" else method, operands, options)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        return _call_numpy(function.__name__, operands, options)


@dataclass(frozen=True, eq=False)
class Comparison:
    op: str
    left: Any
    right: Any

    __bool__ = Term.__bool__
    __array_function__ = Term.__array_function__


X = Term("x")
"""The value so far."""


def named(name: str) -> Term:
    return Term("input", (name,))


def _apply(op: str, *operands: Any) -> Term:
    return Term(op, tuple(map(as_term, operands)))


def as_term(operand: Any) -> Term:
    if isinstance(operand, Term):
        return operand
    number = operand.item() if getattr(operand, "shape", None) == () else operand
    if not isinstance(number, Real) or not math.isfinite(number):
        raise GemmsmithError(
            "an epilogue works on its parameters and finite numbers, "
            f"not {type(operand).__name__}. Make arrays parameters, "
            "and use comparisons in numpy.where."
        )
    return Term("constant", (float(number),))


def where(condition: Any, yes: Any, no: Any) -> Term:
    if not isinstance(condition, Comparison):
        raise GemmsmithError("numpy.where in an epilogue takes one comparison, such as x > 0.")
    return _apply(condition.op, condition.left, condition.right, yes, no)


def maximum(left: Any, right: Any) -> Term:
    return _apply("max", left, right)


def minimum(left: Any, right: Any) -> Term:
    return _apply("min", left, right)


def sigmoid(x: Term, steepness: float = 1.0) -> Term:
    return 1 / (1 + _apply("exp2", x * (-steepness / math.log(2))))


def tanh(x: Term) -> Term:
    # Near zero the difference loses its digits, and three terms of the series have them all.
    square = x * x
    series = x * (1 + square * (square * (2 / 15) - 1 / 3))
    return where(abs(x) < _TANH_SERIES_BELOW, series, 2 * sigmoid(x, 2) - 1)


def _term_first(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda first, *rest: operation(as_term(first), *rest)


_NUMPY: dict[str, Callable[..., Any]] = {
    **{
        name: _term_first(operation)
        for name, operation in {
            "add": Term.__add__,
            "subtract": Term.__sub__,
            "multiply": Term.__mul__,
            "divide": Term.__truediv__,
            "power": Term.__pow__,
            "less": Term.__lt__,
            "less_equal": Term.__le__,
            "greater": Term.__gt__,
            "greater_equal": Term.__ge__,
        }.items()
    },
    "negative": Term.__neg__,
    "absolute": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "maximum": maximum,
    "minimum": minimum,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "where": where,
    "exp": lambda x: _apply("exp2", x * (1 / math.log(2))),
    "exp2": lambda x: _apply("exp2", x),
    "log": lambda x: _apply("log2", x) * math.log(2),
    "log2": lambda x: _apply("log2", x),
    "sqrt": lambda x: _apply("sqrt", x),
    "tanh": tanh,
}


def _call_numpy(name: str, operands: Any, options: Any) -> Any:
    if name not in _NUMPY or options:
        what = f"numpy.{name}" + (" with keywords" if name in _NUMPY else "")
        raise GemmsmithError(f"an epilogue cannot use {what}. It can use: {', '.join(_NUMPY)}.")
    return _NUMPY[name](*operands)


def record(result: Any) -> Formula:
    """The nodes that `result` depends on, each once, operands first."""
    nodes: dict[Node, int] = {}
    places: dict[int, int] = {}
    pending = [as_term(result)]
    while pending:
        term = pending[-1]
        inner = term.operands if term.op in ARITIES else ()
        if missing := [operand for operand in inner if id(operand) not in places]:
            pending += reversed(missing)
            continue
        node = (term.op, *([places[id(operand)] for operand in inner] or term.operands))
        places[id(pending.pop())] = nodes.setdefault(node, len(nodes))
        if len(nodes) > MOST_NODES:
            raise GemmsmithError(f"the epilogue has more than {MOST_NODES} operations. Shorten it.")
    return tuple(nodes)


def inputs_of(formula: Formula) -> list[str]:
    return [str(node[1]) for node in formula if node[0] == "input"]


def require_valid(formula: Formula) -> None:
    """For a formula that was read from a file."""
    for place, (op, *rest) in enumerate(node or ("",) for node in formula):
        if op in ARITIES:
            valid = len(rest) == ARITIES[str(op)] and all(
                isinstance(each, int) and 0 <= each < place for each in rest
            )
        else:
            kinds = [isinstance(each, str) for each in rest]
            valid = kinds == {"x": [], "input": [True], "constant": [False]}.get(str(op))
        if not valid:
            raise GemmsmithError(f"node {place} of an epilogue's formula is not an operation.")
    if not 0 < len(formula) <= MOST_NODES:
        raise GemmsmithError(f"an epilogue's formula has 1 to {MOST_NODES} nodes.")
