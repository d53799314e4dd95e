"""Unpacking a contraction's packed M, N, K or batch into each tensor's offset."""

from gemmsmith.gemm.job import as_value
from gemmsmith.lang import Kernel, Value
from gemmsmith.spec.contraction import Contraction
from gemmsmith.spec.problem import SIZE_LIMIT


class PackedAxis:
    """Its arguments are fetched when it is made, so it can be used inside a loop."""

    def __init__(self, k: Kernel, contraction: Contraction, tensor: str, axis: str) -> None:
        self.k = k
        indices = contraction.packed(axis)
        owner = tensor if tensor in "ab" else "d"
        self._strides = [k.fetch(f"stride_{owner}_{index}") for index in reversed(indices)]
        self._divisors = [
            [k.fetch(f"{kind}_{index}") for kind in ("size", "magic", "shift")]
            for index in reversed(indices[1:])
        ]

    def offset(self, packed: Value) -> Value:
        """In elements. The slowest index takes what is left, so it needs no division."""
        offset: Value | int = 0
        rest = packed.at_most(SIZE_LIMIT - 1)
        for (size, magic, shift), stride in zip(self._divisors, self._strides, strict=False):
            above = (rest << 1).times_high(magic) >> shift
            offset = (rest - above * size) * stride + offset
            rest = above
        if self._strides:
            offset = rest * self._strides[-1] + offset
        return as_value(self.k, offset)
