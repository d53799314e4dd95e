"""A tensor contraction, given as an einsum string, as a GEMM over packed indices."""

import re
from dataclasses import dataclass

from gemmsmith.errors import GemmsmithError

MOST_INDICES = 4
"""Of each kind."""


@dataclass(frozen=True)
class Contraction:
    """Each tensor's indices, slowest first as NumPy has them. C has those of D."""

    a: str
    b: str
    d: str

    def __str__(self) -> str:
        return f"{self.a},{self.b}->{self.d}"

    def of(self, tensor: str) -> str:
        return {"a": self.a, "b": self.b}.get(tensor, self.d)

    def packed(self, axis: str) -> str:
        """The indices that make up `m`, `n`, `k` or `batch`, slowest first."""
        wanted = {"m": (1, 0, 1), "n": (0, 1, 1), "k": (1, 1, 0), "batch": (1, 1, 1)}[axis]
        tensors = self.a, self.b, self.d
        order = self.a if axis == "k" else self.d
        return "".join(i for i in order if tuple(i in tensor for tensor in tensors) == wanted)

    def arguments(self) -> dict[str, str]:
        """The sizes with their magic numbers, and each tensor's strides in elements."""
        names = [
            f"{kind}_{index}"
            for axis in ("m", "n", "k", "batch")
            for index in self.packed(axis)[1:]
            for kind in ("size", "magic", "shift")
        ]
        names += [f"stride_{tensor}_{index}" for tensor in "abd" for index in self.of(tensor)]
        return dict.fromkeys(names, "u32")


def parse_contraction(text: str) -> Contraction:
    match = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", text.replace(" ", ""))
    if not match:
        raise GemmsmithError(
            f"einsum {text!r} is not two inputs and an output in letters, as in 'bmk,bkn->bmn'."
        )
    tensors = match.groups()
    for index in dict.fromkeys("".join(tensors)):
        counts = [tensor.count(index) for tensor in tensors]
        if max(counts) > 1 or sum(counts) < 2:
            raise GemmsmithError(
                f"einsum {text!r}: index {index} must be in two or three tensors, once in each. "
                "Take diagonals and plain sums beforehand."
            )
    contraction = Contraction(*tensors)
    for axis in ("m", "n", "k", "batch"):
        if len(contraction.packed(axis)) > MOST_INDICES:
            raise GemmsmithError(
                f"einsum {text!r}: {contraction.packed(axis)} are more than {MOST_INDICES} indices "
                "of one kind. Merge neighbours by reshaping."
            )
    return contraction


def magic_number(size: int) -> tuple[int, int]:
    """(magic, shift) with (2 * x * magic >> 32) >> shift == x // size for x below 2**31."""
    shift = (max(size, 1) - 1).bit_length()
    return -(-(1 << 31 + shift) // max(size, 1)), shift
