"""The parts of an epilogue that a user can ask for, and the stages that they come to.

The order is hipBLASLt's:

    x = alpha * scale_a * scale_b * alpha_vector * sum + beta * scale_c * C + bias
    E = x;  x = activation(x);  x = function(x);  amax;  bias gradient
    x = x * scale_d;  D = gate * x + gate
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any, cast, get_args

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.spec import formula
from gemmsmith.spec.activations import ACTIVATIONS, GRADIENTS, PARAMETERS, SELECTABLE
from gemmsmith.spec.epilogue import Choice, Epilogue, Shape, Stage, Tensor
from gemmsmith.spec.formats import F32, I32, Format, find_format
from gemmsmith.spec.formula import Term, X, named

RUN_TIME = "runtime"


@dataclass(frozen=True)
class Fusion:
    bias: str | None = None
    """The axis that it runs along: `m` or `n`."""
    bias_type: Format | None = None
    scale_a: str | None = None
    """`scalar` or `vector`."""
    scale_b: str | None = None
    scale_c: str | None = None
    scale_d: str | None = None
    alpha_vector: str | None = None
    activation: str | None = None
    aux: Format | None = None
    amax: bool = False
    bias_gradient: str | None = None
    """What is summed: `d`, `a` or `b`."""
    gate: Format | None = None
    rounding: str = "nearest"
    strided: bool = False
    function: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Fused(Epilogue):
    """An epilogue that remembers what was asked for, so that an ABI can spell it another way."""

    fusion: Fusion = field(compare=False)


@dataclass
class _Builder:
    fusion: Fusion
    out: Format
    scalars: Format
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def tensor(
        self, name: str, shape: str, form: Format | None = None, default: float | None = None
    ) -> Term:
        form = form or self.scalars
        if self.scalars != F32 and form != self.scalars:
            raise GemmsmithError(
                f"with {self.out} output the epilogue works in {self.scalars}, so {name} must be "
                f"{self.scalars}, not {form}."
            )
        is_lone_integer = form == I32 and self.scalars != I32 and name not in ("c", "d")
        if form.bits > self.scalars.bits or is_lone_integer:
            raise GemmsmithError(f"{name} cannot be {form} beside {self.out} output. Use f32.")
        strided = self.fusion.strided and shape == "mn"
        self.tensors[name] = Tensor(name, cast(Shape, shape), form.name, strided, default)
        return named(name)

    def apply(self, result: Term, unless: str = "", idle: float | None = None) -> Stage:
        return Stage("apply", unless, (self._recorded(result),), idle)

    def _recorded(self, result: Term) -> formula.Formula:
        nodes = formula.record(result)
        for name in formula.inputs_of(nodes):
            if name in PARAMETERS and name not in self.tensors:
                default = PARAMETERS[name]
                whole = not self.scalars.is_integer or default.is_integer()
                self.tensor(name, "value", default=default if whole else None)
        if not is_computable(nodes, self.scalars):
            way_out = "--out-type f32" if self.scalars == I32 else "relu, clamp or abs"
            raise GemmsmithError(
                f"that activation or function is computed in f32, and with {self.out} output the "
                f"epilogue works in {self.scalars}. Use {way_out}."
            )
        return nodes

    def stages(self) -> Iterator[Stage]:
        fusion = self.fusion
        yield from self._linear()
        if fusion.aux or fusion.activation in GRADIENTS:
            self.tensor("e", "mn", fusion.aux or self.out)
            if fusion.activation not in GRADIENTS:
                yield Stage("store", "e")
        yield from self._activation()
        if fusion.function:
            yield self.apply(self._traced(fusion.function))
        if fusion.amax:
            self.tensor("amax", "scalar")
            yield Stage("amax", "amax")
        if source := fusion.bias_gradient:
            self.tensor("bias_gradient", "n" if source == "b" else "m")
            yield Stage(cast(Any, "sum" if source == "d" else f"sum_{source}"), "bias_gradient")
        if fusion.scale_d:
            yield self.apply(X * self.tensor("scale_d", "scalar"))
        if fusion.gate:
            gate = self.tensor("gate", "mn", fusion.gate)
            yield self.apply(gate * X + gate)
        if fusion.rounding == "stochastic":
            if self.out.bits != 8:
                raise GemmsmithError("rounding=stochastic is for 8-bit output. Use --out-type fp8.")
            self.tensors["seed"] = Tensor("seed", "value", I32.name, default=0)
            yield Stage("dither", "seed")
        self.tensor("d", "mn", self.out)
        yield Stage("store", "d")

    def _linear(self) -> Iterator[Stage]:
        fusion = self.fusion
        alpha, beta = (
            self.tensor("alpha", "value", default=1),
            self.tensor("beta", "value", default=0),
        )
        shapes = {
            "scale_a": "m" if fusion.scale_a == "vector" else fusion.scale_a,
            "scale_b": "n" if fusion.scale_b == "vector" else fusion.scale_b,
            "alpha_vector": fusion.alpha_vector,
        }
        # Factors that vary least come first, so their product is shared by most elements.
        given = sorted(
            (get_args(Shape).index(shape), name) for name, shape in shapes.items() if shape
        )
        factors = [self.tensor(name, shapes[name] or "") for _, name in given]
        if factors:
            yield self.apply(X * reduce(mul, factors, alpha))
        else:
            yield self.apply(X * alpha, "alpha", 1)
        if fusion.scale_c:
            beta = beta * self.tensor("scale_c", "scalar")
        yield self.apply(self.tensor("c", "mn", self.out) * beta + X, "beta", 0)
        if fusion.bias:
            form = fusion.bias_type or (self.out if self.out.bits == 16 else self.scalars)
            yield self.apply(X + self.tensor("bias", fusion.bias, form))

    def _activation(self) -> Iterator[Stage]:
        asked = self.fusion.activation or "none"
        if asked == RUN_TIME:
            names = [
                name
                for name, activation in ACTIVATIONS.items()
                if is_computable(formula.record(activation(X)), self.scalars)
            ]
        else:
            names = list(dict.fromkeys(name.strip() for name in asked.split(",")))
        known = SELECTABLE if len(names) > 1 else SELECTABLE | GRADIENTS
        for name in names:
            if name not in known:
                raise unknown_name("activation", name, [*known, *[RUN_TIME] * (len(names) == 1)])
        if len(names) > 1:
            choices = tuple(Choice(name, [*SELECTABLE].index(name)) for name in names)
            selector = Tensor("activation", "value", I32.name, default=choices[0].code)
            self.tensors["activation"] = selector
            formulas = tuple(self._recorded(known[name](X)) for name in names)
            by_position = [choice.code for choice in choices] == [*range(len(names))]
            yield Stage("choose", "activation", formulas, choices=() if by_position else choices)
        elif names != ["none"]:
            yield self.apply(known[names[0]](X))

    def _traced(self, function: Callable[..., Any]) -> Term:
        """Each parameter after the first is annotated with its shape, and perhaps `:type`."""
        terms = {}
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            name = parameter.name
            shape, _, type_name = str(parameter.annotation).strip("'\"").partition(":")
            if shape not in get_args(Shape):
                raise GemmsmithError(
                    f"the epilogue's parameter {name} needs its shape as an annotation: "
                    f'{name}: "mn", "m", "n", "scalar" or "value", with a type as in "m:f16".'
                )
            if _is_taken(name) or name in self.tensors:
                raise GemmsmithError(f"the kernel has another use for the name {name}. Rename it.")
            if type_name and shape == "value":
                raise GemmsmithError(f"{name} is passed as alpha is, so it takes no type.")
            default = parameter.default if isinstance(parameter.default, int | float) else None
            terms[name] = self.tensor(
                name, shape, find_format(type_name) if type_name else None, default
            )
        try:
            return formula.as_term(function(X, **terms))
        except GemmsmithError:
            raise
        except Exception as error:  # The user's own code can raise anything.
            raise GemmsmithError(
                f"the epilogue cannot be traced: {type(error).__name__}: {error}. "
                "Write it with NumPy's elementwise functions."
            ) from error


def is_computable(nodes: formula.Formula, scalars: Format) -> bool:
    fractions = scalars.is_integer and any(
        node[0] == "constant" and not float(node[1]).is_integer() for node in nodes
    )
    return scalars == F32 or not (fractions or any(node[0] in formula.F32_ONLY for node in nodes))


_RESERVED = {
    *("m", "n", "k", "a", "b", "d", "e", "batch", "amax", "gate", "seed", "scale_d"),
    *("bias_gradient", "splits", "groups", "partials", "flags", "group_sizes", "activation"),
}


def _is_taken(name: str) -> bool:
    prefixes = ("ld", "inc", "stride_", "size_", "magic_", "shift_", "a_", "b_")
    return name in _RESERVED or name.startswith(prefixes) or not name.isascii()


def epilogue_of(fusion: Fusion, out: Format, scalars: Format) -> Fused:
    builder = _Builder(fusion, out, scalars)
    stages = tuple(builder.stages())
    return Fused(tuple(builder.tensors.values()), stages, fusion)
