"""The epilogue that goes with TensileLite's arguments.

Its host picks one kernel for many calls, so any pointer but the matrices' may be null, and the
bias's type and the activation are arguments.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple, cast

from gemmsmith.gemm.abi.signature import Signature
from gemmsmith.spec.activations import GRADIENTS, PARAMETERS, SELECTABLE
from gemmsmith.spec.epilogue import Choice, Epilogue, Stage, Tensor, TensorShape
from gemmsmith.spec.formats import I32, Format
from gemmsmith.spec.formula import Formula, is_computable
from gemmsmith.spec.terms import Term, X, fmax, fmin, named, record, where

BIAS_CODES = {"f32": 0, "f64": 1, "f16": 4, "i32": 6, "bf16": 7}
"""As the host's C++ numbers the types."""
_SLOTS = ("activation_alpha", "activation_beta")


class Activation(NamedTuple):
    formula: str
    """Its name in `spec.activations`."""
    parameters: tuple[str, ...] = ()


ACTIVATIONS = {
    **{name: Activation(name) for name in ("none", "abs", "gelu", "relu", "sigmoid", "silu")},
    **{name: Activation(name) for name in GRADIENTS},
    "clipped_relu": Activation("thresholded_relu", ("threshold", "ceiling")),
    "leaky_relu": Activation("leaky_relu", ("slope",)),
    "tanh": Activation("scaled_tanh", ("steepness", "gain")),
    "scaled_gelu": Activation("scaled_gelu", ("gain",)),
    "swish": Activation("swish", ("steepness",)),
    "clamp": Activation("clamp", ("low", "high")),
}

Formulas = Mapping[str, Callable[[Term], Term]]
_DROPPING_NAN: Formulas = {
    "relu": lambda x: fmax(x, 0),
    "thresholded_relu": lambda x: where(x > named("threshold"), fmin(x, named("ceiling")), 0),
    "clamp": lambda x: fmax(fmin(x, named("high")), named("low")),
}
"""TensileLite's make a number of it, and its host takes any solution to give the same."""


def epilogue_for(
    signature: Signature, out: Format, activation: str = "none", formulas: Formulas | None = None
) -> Epilogue:
    """`activation` is the one that a call gets by default. `formulas` replace ours by name."""
    choices = _choices(signature, {**SELECTABLE, **GRADIENTS, **_DROPPING_NAN, **(formulas or {})})
    usual = "dgelu" if signature.gradient and activation not in GRADIENTS else activation
    tensors = tuple(
        replace(each, strided=signature.exchanged and each.shape == "mn")
        for each in _tensors(signature, out, usual)
    )
    return Epilogue(tensors, tuple(_stages(signature, choices)))


def _tensors(signature: Signature, out: Format, usual: str) -> Iterator[Tensor]:
    scalars = signature.scalars.name
    yield Tensor("alpha", "value", scalars, default=1)
    yield Tensor("beta", "value", scalars, default=0)
    yield Tensor("c", "mn", out.name)
    for name, shape in _factors(signature).items():
        yield Tensor(name, cast(TensorShape, shape), scalars, optional=True)
    types = tuple((form.name, BIAS_CODES[form.name]) for form in signature.bias_types)
    if signature.bias_source == "d":
        yield Tensor("bias_terms", "mn", scalars, optional=True)
    elif signature.bias_source:
        axis: TensorShape = "m" if signature.bias_source == "a" else "n"
        yield Tensor("bias_gradient", axis, types[0][0], optional=True, types=types)
    elif signature.bias:
        axis = cast(TensorShape, signature.bias)
        yield Tensor("bias", axis, types[0][0], optional=True, types=types)
    if signature.e:
        yield Tensor("e", "mn", signature.e.name, optional=not signature.gradient)
    if signature.activations:
        code = signature.release.activations.index(usual)
        yield Tensor("activation", "value", I32.name, default=code)
        for slot, parameter in zip_longest(_SLOTS, ACTIVATIONS[usual].parameters):
            yield Tensor(slot, "value", scalars, default=PARAMETERS.get(parameter, 0))
    if signature.amax:
        yield Tensor("amax", "scalar", scalars)
    yield Tensor("d", "mn", out.name)


def _factors(signature: Signature) -> dict[str, str]:
    a, b = ("m", "n") if signature.scale_ab == "vector" else (signature.scale_ab,) * 2
    shapes = {"scale_a": a, "scale_b": b, "alpha_vector": signature.alpha_vector}
    shapes |= dict.fromkeys(("scale_c", "scale_d") * signature.scale_cd, "scalar")
    return {name: shape for name, shape in shapes.items() if shape}


def _stages(signature: Signature, choices: dict[Choice, Formula]) -> Iterator[Stage]:
    def apply(result: Term, name: str = "", idle: float | None = None) -> Stage:
        return Stage("apply", name, (record(result),), idle)

    if signature.scale_ab == "scalar":
        yield apply(X * (named("alpha") * named("scale_a") * named("scale_b")))
    else:
        yield apply(X * named("alpha"), "alpha", 1)
    for name, shape in _factors(signature).items():
        if shape != "scalar":
            yield apply(X * named(name), name)
    beta = named("beta") * named("scale_c") if signature.scale_cd else named("beta")
    yield apply(named("c") * beta + X, "beta", 0)
    if signature.bias:
        yield apply(X + named("bias"), "bias")
    if signature.e and not signature.gradient:
        yield Stage("store", "e")
    if choices:
        yield Stage("choose", "activation", tuple(choices.values()), choices=tuple(choices))
    if signature.amax:
        yield Stage("amax", "amax")
    if signature.bias_source == "d":
        yield Stage("store", "bias_terms")
    elif signature.bias_source:
        yield Stage("sum_a" if signature.bias_source == "a" else "sum_b", "bias_gradient")
    if signature.scale_cd:
        yield apply(X * named("scale_d"), "scale_d")
    yield Stage("store", "d")


def _choices(signature: Signature, formulas: Formulas) -> dict[Choice, Formula]:
    release, choices = signature.release, {}
    offered = {None: (), "all": release.activations, "hipblaslt_all": release.own_activations}
    for name in offered[signature.activations]:
        code, (own_name, parameters) = release.activations.index(name), ACTIVATIONS[name]
        nodes = record(formulas[own_name](X))
        if (name in GRADIENTS) == signature.gradient and is_computable(nodes, signature.scalars):
            slots = dict(zip(parameters, _SLOTS, strict=False))
            choices[Choice(name, code, tuple(zip(_SLOTS, parameters, strict=False)))] = tuple(
                ("input", slots[str(node[1])]) if node[0] == "input" and node[1] in slots else node
                for node in nodes
            )
    return choices
