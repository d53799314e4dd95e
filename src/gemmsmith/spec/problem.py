"""What a GEMM kernel computes, in BLAS terms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.formats import F32, F64, I32, Format
from gemmsmith.spec.operand import DENSE, MX_SCALES, SCALES_128, SPARSE, Operand, Result
from gemmsmith.spec.rows import BATCHINGS, STRIDED, Rows
from gemmsmith.spec.schemes import ACTIVATIONS

LAYOUTS = ("NN", "NT", "TN", "TT")
USUAL_LAYOUT = "TN"
CONJUGATING = {"C": "T", "R": "N"}
"""The letters of a complex layout that also conjugate, each with the one that does not."""
SIZE_LIMIT = 2**31
"""Sizes, leading dimensions and the number of tiles in a launch stay below this."""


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


def flops_of(size: Size, batching: str, is_complex: bool = False) -> float:
    """Groups share N between them. A sparse product counts as the dense one that it stands for."""
    each = 8.0 if is_complex else 2.0
    return each * size.m * size.n * size.k * (1 if batching == "grouped" else size.batch)


def parse_size(text: str) -> Size:
    return Size(*parse_extents(text, "--size", "MxNxK[xBATCH], as in 4096x512x1024", range(3, 5)))


@dataclass(frozen=True)
class Problem:
    """D = alpha * op(A) * op(B) + beta * C, on column-major matrices."""

    a: Operand
    b: Operand
    result: Result
    scaled_in: Format | None = None
    """Overrides `scalars`: i32 output can be scaled in f32, and rounded."""

    def __post_init__(self) -> None:
        for check in (_complex, _weights, _types, _packings, _scales, _rows):
            if reason := next(check(self), None):
                raise GemmsmithError(reason)

    @property
    def operands(self) -> tuple[Operand, Operand]:
        return self.a, self.b

    def operand(self, name: str) -> Operand:
        return self.a if name == "a" else self.b

    def rows_of(self, name: str) -> Rows:
        """Of A, of B, of their scales, or of any matrix of the epilogue."""
        name = self.scale_matrices.get(name, name)
        return self.operand(name).rows if name in ("a", "b") else self.result.rows

    @property
    def scale_matrices(self) -> dict[str, str]:
        """The arguments that are row-major scales or indices, each with its operand's name."""
        return {each.rows_beside[0]: each.name for each in self.operands if each.rows_beside}

    @property
    def formats(self) -> tuple[Format, Format]:
        return self.a.format, self.b.format

    @property
    def out(self) -> Format:
        return self.result.format

    @property
    def layout(self) -> str:
        """As BLAS has it. What is gathered has none, and goes by the usual one."""
        if self.a.rows.is_gathered:
            return USUAL_LAYOUT
        plain = "NT"[self.a.k_contiguous], "TN"[self.b.k_contiguous]
        conjugating = {letter: other for other, letter in CONJUGATING.items()}
        sides = zip(plain, self.operands, strict=True)
        return "".join(conjugating[letter] if x.conjugated else letter for letter, x in sides)

    @property
    def stated(self) -> "Problem":
        """What a caller sees. It differs for the real product that stands for a complex one."""
        return self.result.rows.stands_for or self

    @property
    def order(self) -> tuple[str, str]:
        """The option that says how the matrices lie, and its value."""
        return self.result.rows.order(self.layout)

    @property
    def batching(self) -> str:
        return self.result.rows.batching

    @property
    def is_plain(self) -> bool:
        return self.a.is_plain and self.b.is_plain

    @property
    def sparse(self) -> bool:
        return self.a.packing == SPARSE

    @property
    def k_multiple(self) -> int:
        """What the operands require K to be a multiple of."""
        return lcm(self.a.k_multiple, self.b.k_multiple)

    @property
    def accumulator_type(self) -> Format:
        if all(form.is_integer for form in self.formats):
            return I32
        return F64 if F64 in (*self.formats, self.out.part) else F32

    @property
    def scalars(self) -> Format:
        """The type of alpha and beta, in which the epilogue works."""
        return self.scaled_in or _usual_scalars(self)


def _usual_scalars(problem: Problem) -> Format:
    return problem.accumulator_type if problem.out in (F64, I32) or problem.out.part else F32


def _complex(problem: Problem) -> Iterator[str]:
    types = (*problem.formats, problem.out)
    form = next((each for each in types if each.part), None)
    if form is None:
        if any(each.conjugated for each in problem.operands):
            yield f"layout {problem.layout} conjugates, and the types are real. Use T or N."
    elif set(types) != {form}:
        yield f"A, B and D are all {form} or all real. Use --type {form} alone."
    elif not problem.is_plain or any(each.shuffled for each in problem.operands):
        yield f"{form} matrices are dense, as they are. Leave out --sparse, scales and shuffling."
    elif problem.result.rows != STRIDED:
        yield f"{form} matrices have batches a stride apart. Leave out --einsum and batching."


def _weights(problem: Problem) -> Iterator[str]:
    a, b = problem.operands
    if a.repacked and b.format not in ACTIVATIONS:
        yield f"{a} weights multiply f16 or bf16 activations, not {b}. Use --type-b bf16."
    if b.format.is_code or b.repacked or (a.format.is_code and not a.repacked):
        form = b if b.format.is_code or b.repacked else a
        yield f"{form} is a type of weights, which are A. Use --type {form} --type-b bf16."
    if problem.out.is_code:
        yield f"{problem.out} is a type of weights only. Use --out-type bf16."
    if a.repacked and (problem.sparse or a.rows.is_gathered):
        yield "quantised weights are a dense matrix. Leave out --sparse and --einsum."
    if a.repacked and not a.k_contiguous:
        yield "quantised weights have their groups along K. Use --layout TN or TT."
    if a.repacked and a.scales_in_rows:
        yield "quantised weights hold their scales. Leave out scale_order."


def _types(problem: Problem) -> Iterator[str]:
    (a, b), out, summed = problem.formats, problem.out, problem.accumulator_type
    if I32 in (a, b):
        yield "i32 is an output type only. Use --type i8 with it."
    if out.scaled:
        yield f"{out} is an input type only: D has no block scales. Use --out-type bf16."
    if out.rounded_to:
        yield f"{out} is an input type only. Use --out-type {out.stored}."
    if out.is_integer and not summed.is_integer:
        yield f"{out} output needs i8 inputs, not {a} and {b}. Use --out-type f32."
    if ((out.part or out) == F64) != (summed == F64):
        yield (
            f"{a} products are summed in {summed}, which is not converted to {out}. "
            f"Use --out-type {'f64' if summed == F64 else 'f32'}."
        )
    usual = _usual_scalars(problem)
    if problem.scaled_in not in (None, usual) and (problem.scaled_in, out) != (F32, I32):
        yield (
            f"scalars={problem.scaled_in} is refused: with {out} output the epilogue works "
            f"in {usual}. Leave it out."
        )


def _packings(problem: Problem) -> Iterator[str]:
    for operand, served in zip(problem.operands, ((DENSE, SPARSE), (DENSE,)), strict=True):
        if operand.packing not in served:
            yield (
                f"{operand.name.upper()} is {operand.packing} sparse, and kernels take only an A "
                f"that is {SPARSE} sparse. Store it dense."
            )
    if problem.sparse:
        a, b = problem.formats
        if a.rounded_to or b.rounded_to:
            yield "--sparse takes inputs as they are stored. Use --type f16."
        same_width = a == b or (_is_plain_fp8(a) and _is_plain_fp8(b))
        if a.scaled or a.bits > 16 or not same_width:
            yield "--sparse needs A and B both f16, bf16, i8, or of 8-bit floats. Use --type f16."


def _scales(problem: Problem) -> Iterator[str]:
    operands = [each for each in problem.operands if not each.repacked]
    for operand in operands:
        if operand.zero_points:
            yield (
                f"{operand.name.upper()} has zero points ({operand.zero_points}), and no kernel "
                "subtracts them from such an operand. Use int4 or int8 weights."
            )
    if (problem.a.scales, problem.b.scales) == SCALES_128:
        if problem.sparse or not all(map(_is_plain_fp8, problem.formats)):
            yield "--block-scales needs dense fp8 or bf8 inputs. Use --type fp8 without --sparse."
        return
    for operand in operands:
        if operand.scales != (MX_SCALES if operand.format.scaled else None):
            yield (
                f"{operand.name.upper()} is {operand} with scales of {operand.scales}, which no "
                "kernel applies. Use an MX type with its own, or fp8 with --block-scales."
            )


def _rows(problem: Problem) -> Iterator[str]:
    a, b = problem.operands
    rows = a.rows, b.rows, problem.result.rows
    if all(each.is_gathered for each in rows) and len({each.order("") for each in rows}) == 1:
        if not problem.is_plain:
            yield "an einsum takes dense tensors without block scales. Reshape it to a GEMM."
    elif rows not in BATCHINGS.values():
        kinds = ", ".join(type(each).__name__ for each in rows)
        yield (
            f"no kernel finds the rows of A, B and D as {kinds}. "
            f"Use one einsum for all three, or a batching of {', '.join(BATCHINGS)}."
        )
    if b.rows.is_grouped and b.format.bits < 8 and not b.k_contiguous:
        yield f"a group of {b} columns can begin inside a byte. Use --layout TN."


def _is_plain_fp8(candidate: Format) -> bool:
    return candidate.bits == 8 and not candidate.is_integer and not candidate.scaled
