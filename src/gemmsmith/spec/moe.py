"""What a mixture-of-experts layer computes.

A slot is one of a token's choices: number `token * top_k + rank`. With its expert's matrices,

    intermediate = gate(x @ W_gate.T + b_gate) * up(x @ W_up.T + b_up)
    result       = intermediate @ W_down.T + b_down

and a token's output is the sum of its slots' results, each times its routing weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.spec.activations import ACTIVATIONS
from gemmsmith.spec.formats import BF16, F16, Format
from gemmsmith.spec.operand import Operand
from gemmsmith.spec.terms import Term, at_least, at_most, sigmoid

_LIMIT, _STEEPNESS = 7.0, 1.702
"""Of gpt-oss."""
_LARGEST_SIZE = 1 << 16


class Gating(NamedTuple):
    gate: Callable[[Term], Term]
    up: Callable[[Term], Term] = ACTIVATIONS["none"]


def _clamped_gate(x: Term) -> Term:
    gate = at_most(x, _LIMIT)
    return gate * sigmoid(gate, _STEEPNESS)


GATINGS = {
    "silu": Gating(ACTIVATIONS["silu"]),
    "gelu": Gating(ACTIVATIONS["gelu"]),
    "swiglu_oai": Gating(_clamped_gate, lambda x: at_most(at_least(x, -_LIMIT), _LIMIT) + 1),
}


@dataclass(frozen=True)
class Moe:
    """The count of tokens is no part of it: every kernel takes any."""

    weights: Operand
    """Of all three matrices of each expert."""
    activations: Operand
    """The tokens as they are multiplied: plainly `out`, or quantised with scales."""
    out: Format
    """Of the tokens as they come and go, of biases, and of the slots' results."""
    hidden: int
    intermediate: int
    experts: int
    """Those whose weights are here."""
    top_k: int
    activation: str = "silu"
    biases: bool = False
    powers_of_two: bool = False
    """The f32 scales of the tokens and of the intermediate are rounded up to one."""

    def __post_init__(self) -> None:
        if self.activation not in GATINGS:
            raise unknown_name("activation", self.activation, GATINGS)
        if self.out not in (F16, BF16):
            raise GemmsmithError(f"an MoE layer's tokens cannot be {self.out}. Use bf16 or f16.")
        for name in ("hidden", "intermediate", "experts", "top_k"):
            if not 0 < (size := getattr(self, name)) <= _LARGEST_SIZE:
                raise GemmsmithError(f"{name} cannot be {size}. Give 1 to {_LARGEST_SIZE:,}.")
        multiple = lcm(self.weights.k_multiple, self.activations.k_multiple)
        if self.hidden % multiple or self.intermediate % multiple:
            raise GemmsmithError(
                f"hidden and intermediate must be multiples of {multiple} for {self.weights}, and "
                f"are {self.hidden} and {self.intermediate}. Pad the weights with zeros."
            )

    def flops(self, tokens: int) -> float:
        return 6.0 * tokens * self.top_k * self.hidden * self.intermediate
