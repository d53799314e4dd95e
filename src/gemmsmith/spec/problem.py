"""What a GEMM kernel computes, in BLAS terms."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.spec.contraction import Contraction
from gemmsmith.spec.formats import F32, F64, I32, MX_BLOCK, Format

LAYOUTS = ("NN", "NT", "TN", "TT")
BATCHINGS = ("strided", "pointers", "grouped")
"""Batches a stride apart; matrices by arrays of pointers; or one A for each group of columns."""
SIZE_LIMIT = 2**31
"""Sizes, leading dimensions and the number of tiles in a launch stay below this."""
SCALE_BLOCK = 128
"""With block scales, A has one per 128 x 128 block and B one per 128 of K in each column."""


class Size(NamedTuple):
    m: int
    n: int
    k: int
    batch: int = 1

    def __str__(self) -> str:
        return "x".join(map(str, self if self.batch != 1 else self[:3]))


def parse_extents(text: str, flag: str, form: str, counts: range) -> tuple[int, ...]:
    """Whole numbers joined by `x`, as in `--size` and `--tile`."""
    parts = re.split(r"\s*[xX]\s*", text.strip())
    if len(parts) not in counts or not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise GemmsmithError(f"{flag} {text!r} is not of the form {form}.")
    extents = tuple(map(int, parts))
    if max(extents) >= SIZE_LIMIT:
        raise GemmsmithError(f"{flag} {text}: each number must be below {SIZE_LIMIT:,}.")
    return extents


def parse_size(text: str) -> Size:
    return Size(*parse_extents(text, "--size", "MxNxK[xBATCH], as in 4096x512x1024", range(3, 5)))


@dataclass(frozen=True)
class Problem:
    """D = alpha * op(A) * op(B) + beta * C, on column-major matrices."""

    a: Format
    b: Format
    out: Format
    layout: str = "TN"
    sparse: bool = False
    """Two of every four elements of A along K are zero, and A is stored without them."""
    block_scales: bool = False
    batching: str = "strided"
    """One of `BATCHINGS`."""
    contraction: Contraction | None = None
    scaled_in: Format | None = None
    """Overrides `scalars`: i32 output can be scaled in f32, and rounded."""

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS:
            raise unknown_name("layout", self.layout, LAYOUTS)
        if I32 in (self.a, self.b):
            raise GemmsmithError("i32 is an output type only. Use --type i8 with it.")
        if self.out.scaled:
            raise GemmsmithError(
                f"{self.out} is an input type only: D has no block scales. Use --out-type bf16."
            )
        if self.out.is_integer and not self.sums.is_integer:
            raise GemmsmithError(
                f"{self.out} output needs i8 inputs, not {self.a} and {self.b}. Use --out-type f32."
            )
        if (self.out == F64) != (self.sums == F64):
            nearest = "f64" if self.sums == F64 else "f32"
            raise GemmsmithError(
                f"{self.a} products are summed in {self.sums}, which is not converted to "
                f"{self.out}. Use --out-type {nearest}."
            )
        if self.scaled_in not in (None, self._usual_scalars) and (
            (self.scaled_in, self.out) != (F32, I32)
        ):
            raise GemmsmithError(
                f"scalars={self.scaled_in} is refused: with {self.out} output the epilogue works "
                f"in {self._usual_scalars}. Leave it out."
            )
        if self.block_scales and (self.sparse or not all(map(_is_plain_fp8, (self.a, self.b)))):
            raise GemmsmithError(
                "--block-scales needs dense fp8 or bf8 inputs. Use --type fp8 without --sparse."
            )
        same_width = self.a == self.b or (_is_plain_fp8(self.a) and _is_plain_fp8(self.b))
        if self.sparse and (self.is_mx or self.a.bits > 16 or not same_width):
            raise GemmsmithError(
                "--sparse needs A and B both f16, bf16, i8, or of 8-bit floats. Use --type f16."
            )
        self._check_addressing()

    def _check_addressing(self) -> None:
        if self.batching not in BATCHINGS:
            raise unknown_name("batching", self.batching, BATCHINGS)
        if self.batching == "grouped" and self.b.bits < 8 and not self.k_contiguous("b"):
            raise GemmsmithError(
                f"a group of {self.b} columns can begin inside a byte. Use --layout TN."
            )
        plain = self.batching == "strided" and not (self.is_mx or self.sparse or self.block_scales)
        if self.contraction and not plain:
            raise GemmsmithError(
                "an einsum takes dense tensors without block scales, and has its own batch "
                "indices. Reshape to a GEMM for the others."
            )

    @property
    def is_mx(self) -> bool:
        return self.a.scaled or self.b.scaled

    @property
    def k_multiple(self) -> int:
        """What the inputs' formats require K to be a multiple of."""
        return MX_BLOCK if self.is_mx else 4 if self.sparse else 1

    @property
    def sums(self) -> Format:
        if self.a.is_integer and self.b.is_integer:
            return I32
        return F64 if F64 in (self.a, self.b) else F32

    @property
    def scalars(self) -> Format:
        """The type of alpha and beta, in which the epilogue works."""
        return self.scaled_in or self._usual_scalars

    @property
    def _usual_scalars(self) -> Format:
        return self.sums if self.out in (F64, I32) else F32

    def input(self, side: str) -> Format:
        return self.a if side == "a" else self.b

    def k_contiguous(self, side: str) -> bool:
        return self.layout[0] == "T" if side == "a" else self.layout[1] == "N"

    def scale_block(self, side: str) -> tuple[int, int] | None:
        """The rows, and the length of K, that share a scale."""
        if self.block_scales:
            return SCALE_BLOCK if side == "a" else 1, SCALE_BLOCK
        return (1, MX_BLOCK) if self.input(side).scaled else None

    def k_per_element(self, side: str) -> int:
        """How much of K one stored element stands for."""
        return 2 if self.sparse and side == "a" else 1


def _is_plain_fp8(candidate: Format) -> bool:
    return candidate.bits == 8 and not candidate.is_integer and not candidate.scaled
