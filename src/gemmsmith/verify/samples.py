"""Operands for checking a kernel: small whole numbers and scales near 1.

Every sum of products is then exact, so a plain kernel's result is compared bit for bit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.launch.binding import tight_matrices
from gemmsmith.launch.numbers import Array
from gemmsmith.launch.operands import Operands
from gemmsmith.spec.epilogue import Tensor
from gemmsmith.spec.formats import Format
from gemmsmith.spec.parts import FACTORS
from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.spec.rows import GROUP_SIZES
from gemmsmith.verify.weights import sampled_weights

NULL = "null"
_WIDEST_COMPLEX_GAP = 1 << 15
"""A complex input has offsets of 32 bits."""


@dataclass(frozen=True)
class Case:
    size: Size
    alpha: float = 1
    beta: float = 0
    gap: int = 0
    """Added to every leading dimension, as far as the limit allows."""
    chosen: tuple[tuple[str, str], ...] = ()
    """Inputs that are not left to chance: an activation, a type, or `NULL` for a pointer."""
    sharers: int = 0
    """The splits of K or the Stream-K workgroups, where the host is not to choose them."""
    as_if_huge: bool = False
    """Whether the divisions are those for millions of tiles."""
    in_clusters: bool = False
    """However small it is."""
    in_turn: bool = False
    """Whether a workgroup starts only once the one before has ended."""
    with_nan: bool = False
    """Whether NaNs reach every column: from B or its scales, or else A or the epilogue."""

    def __str__(self) -> str:
        changed = [
            f"{name} {value}"
            for name, value, usual in (
                ("alpha", self.alpha, 1),
                ("beta", self.beta, 0),
                ("leading dimensions wider by", self.gap, 0),
                ("K shared by", self.sharers, 0),
            )
            if value != usual
        ]
        changed += ["dividing as for millions of tiles"] * self.as_if_huge
        changed += ["in clusters"] * self.in_clusters
        changed += ["with NaNs"] * self.with_nan + ["one workgroup at a time"] * self.in_turn
        return ", ".join((str(self.size), *changed, *map(" ".join, self.chosen)))


class _Sampler:
    def __init__(self, record: KernelRecord, case: Case) -> None:
        self.record, self.case, self.problem = record, case, record.problem
        self.random = np.random.default_rng(case.size)
        size, self.extents = self.problem.result.rows.sampled(case.size)
        self.size = Size(*size)
        self.grouped = self.problem.result.rows.is_grouped

    def whole(self, shape: tuple[int, ...], form: Format) -> Array:
        if form.part:
            return self.whole(shape, form.part) + 1j * self.whole(shape, form.part)
        most = int(min(2 << form.mantissa, 8, form.largest))
        return self.random.integers(-most, most + 1, shape).astype(np.float64)

    def matrix(self, name: str, form: Format) -> Array:
        m, n, k, batch = self.size
        rows, matrix = self.problem.rows_of(name), {"a": (m, k), "b": (k, n)}.get(name, (m, n))
        return self.whole(
            rows.shape(self.extents, (1 if rows.is_grouped else batch, *matrix)), form
        )

    def scaled(self, side: str, matrix: Array, block: tuple[int, int]) -> Array:
        """Multiply `matrix` by new scales, and return them."""
        down, across = block if side == "a" else block[::-1]
        batch, rows, columns = matrix.shape
        scales = 2.0 ** self.random.integers(
            -1, 2, (batch, -(-rows // down), -(-columns // across))
        )
        if self.case.with_nan and side == "b":
            scales[:, 0] = np.nan
        matrix *= scales.repeat(down, 1).repeat(across, 2)[:, :rows, :columns]
        return scales

    def tensor(self, tensor: Tensor) -> Any:
        form, size = tensor.format, self.size
        if tensor.name == "activation":
            choices = self.record.epilogue.activations
            return choices[self.random.integers(len(choices))].code
        if tensor.shape in ("value", "scalar"):
            is_usable = tensor.default and not (form.is_integer and tensor.default % 1)
            return tensor.default if is_usable else int(self.random.choice([-3, -2, 2, 3]))
        if tensor.shape == "mn":
            return self.matrix(tensor.name, form)
        shared = self.grouped and tensor.shape == "n"
        batch = size.batch if self.record.takes(f"stride_{tensor.name}") and not shared else 1
        return self.whole((batch, size.m if tensor.shape == "m" else size.n), form)

    def leading(self, increments: dict[str, int]) -> dict[str, int]:
        record, problem, size = self.record, self.problem, self.size
        if problem.result.rows.is_gathered:
            return {}
        matrices = [tensor.name for tensor in record.epilogue.tensors if tensor.shape == "mn"]
        lengths = {name: size.m * increments.get(name, 1) for name in matrices}
        for name in tight_matrices(record):
            del lengths[name]
        for operand, rows in zip(problem.operands, size[:2], strict=True):
            if not operand.is_laid_out:
                lengths[operand.name] = operand.lines(rows, size.k)[1]
            if operand.rows_beside:
                name, block = operand.rows_beside
                lengths[name] = block.lines(rows, size.k)[1]
        leading = {}
        for number, (name, length) in enumerate(lengths.items()):
            multiple = getattr(record.multiples, f"ld{name}", 1)
            # No two are alike, so that using one for another shows.
            wide = min(max(length + self.case.gap * (1 + 2 * number), 1), SIZE_LIMIT - multiple)
            if problem.out.part and name in "ab":
                wide = min(wide, length + _WIDEST_COMPLEX_GAP)
            leading[name] = wide + -wide % multiple
        return leading


def _holds_nan(form: Format) -> bool:
    return form.bits >= 8 and not (form.is_integer or form.scaled)


def operands_for(record: KernelRecord, case: Case) -> Operands:
    sampler, problem = _Sampler(record, case), record.problem
    random, size = sampler.random, sampler.size
    matrices = {each.name: sampler.matrix(each.name, each.format) for each in problem.operands}
    holders = [x.name for x in problem.operands if _holds_nan(x.format) and not x.repacked]
    if case.with_nan and holders:
        matrices[holders[-1]][:, :4] = np.nan  # A sparse A takes two of every four.
    if problem.sparse:
        keep = random.random((size.batch, size.m, size.k // 4, 4)).argsort(axis=-1) < 2
        matrices["a"] *= keep.reshape(matrices["a"].shape)
    scales = {
        each.name: sampler.scaled(each.name, matrices[each.name], each.scales.shape)
        for each in problem.operands
        if each.scales and not each.repacked
    }
    shape = matrices["a"].shape
    a = sampled_weights(random, problem.a, shape) if problem.a.repacked else matrices["a"]
    inputs = {tensor.name: sampler.tensor(tensor) for tensor in record.epilogue.inputs}
    del inputs["alpha"], inputs["beta"]
    if case.with_nan and not holders:
        vectors = [t for t in record.epilogue.inputs if t.shape in ("m", "n", "scalar")]
        inputs |= {t.name: inputs[t.name] * np.nan for t in vectors if _holds_nan(t.format)}
    if problem.out.part:
        inputs |= {FACTORS["alpha"]: 3 * case.alpha, FACTORS["beta"]: -2 * case.beta}
    inputs |= {name: None if value == NULL else value for name, value in case.chosen}
    c = inputs.pop("c")
    if sampler.grouped:
        inputs[GROUP_SIZES] = random.multinomial(size.n, random.dirichlet(np.full(size.batch, 0.7)))
    strided = [tensor.name for tensor in record.epilogue.tensors if tensor.strided]
    increments = {name: 2 + number for number, name in enumerate(strided)}
    for name in increments.keys() & tight_matrices(record):
        increments[name] = min(increments[name] + size.n + case.gap, SIZE_LIMIT - 1)
    leading = sampler.leading(increments)
    return Operands(
        a,
        matrices["b"],
        c if case.beta else None,
        alpha=case.alpha,
        beta=case.beta,
        leading=leading,
        scales=scales,
        inputs=inputs,
        increments=increments,
    )
