"""Activations, and the gradients of those that have one here.

Each treats NaN as PyTorch's does.
"""

import math
from collections.abc import Callable

from gemmsmith.spec.terms import Term, at_least, at_most, named, sigmoid, tanh, where

PARAMETERS = {
    "slope": 0.01,
    "ceiling": 6.0,
    "low": -1.0,
    "high": 1.0,
    "threshold": 0.0,
    "steepness": 1.0,
    "gain": 1.0,
}
"""Kernel arguments that some activations take, and their defaults."""

_GELU_SCALE = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def gelu_gate(x: Term) -> Term:
    """The tanh approximation, as hipBLASLt has it: (1 + tanh(u)) / 2 is sigmoid(2 u)."""
    return sigmoid(x * (x * x * _GELU_CUBIC + 1), _GELU_SCALE)


def gelu_slope(e: Term) -> Term:
    gate = gelu_gate(e)
    inner_slope = e * e * (3 * _GELU_CUBIC * _GELU_SCALE) + _GELU_SCALE
    return gate * (1 - gate) * e * inner_slope + gate


ACTIVATIONS: dict[str, Callable[[Term], Term]] = {
    "none": lambda x: x,
    "abs": abs,
    "clipped_relu": lambda x: at_most(at_least(x, 0), named("ceiling")),
    "gelu": lambda x: x * gelu_gate(x),
    "leaky_relu": lambda x: where(x < 0, x * named("slope"), x),
    "relu": lambda x: at_least(x, 0),
    "sigmoid": sigmoid,
    "tanh": tanh,
    "silu": lambda x: x * sigmoid(x),
    "clamp": lambda x: at_most(at_least(x, named("low")), named("high")),
}
"""Those that `activation=runtime` holds."""

SELECTABLE: dict[str, Callable[[Term], Term]] = ACTIVATIONS | {
    "thresholded_relu": lambda x: where(x <= named("threshold"), 0, at_most(x, named("ceiling"))),
    "scaled_tanh": lambda x: tanh(x * named("steepness")) * named("gain"),
    "scaled_gelu": lambda x: x * gelu_gate(x) * named("gain"),
    "swish": lambda x: x * sigmoid(x * named("steepness")),
}

GRADIENTS: dict[str, Callable[[Term], Term]] = {
    "dgelu": lambda x: x * gelu_slope(named("e")),
    "drelu": lambda x: where(named("e") <= 0, 0, x),
}

_IN_ORDER = (*ACTIVATIONS, "thresholded_relu", "scaled_tanh", "scaled_gelu", *GRADIENTS, "swish")
CODES = {name: code for code, name in enumerate(_IN_ORDER)}
"""What a kernel that chooses at run time is given. Callers store them, so add only at the end."""
