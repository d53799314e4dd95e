"""Checking a GEMM kernel on the emulator, at sizes around the edges of its tile and depth."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gemmsmith import emu
from gemmsmith.emu import CodeObject, Finding, Limits
from gemmsmith.runtime.call import Call, Operands
from gemmsmith.runtime.numbers import Array
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.runtime.reference import mismatches
from gemmsmith.spec.formats import Format
from gemmsmith.spec.problem import SIZE_LIMIT, Size

_STEPS_PER_ITERATION = 40_000
_SHRINK_RUNS = 40


@dataclass(frozen=True)
class Case:
    size: Size
    alpha: float = 1
    beta: float = 0
    gap: int = 0
    """Added to every leading dimension, as far as the limit allows."""

    def __str__(self) -> str:
        changed = [
            f"{name} {value}"
            for name, value, usual in (
                ("alpha", self.alpha, 1),
                ("beta", self.beta, 0),
                ("leading dimensions wider by", self.gap, 0),
            )
            if value != usual
        ]
        return ", ".join((str(self.size), *changed))


def cases(record: KernelRecord, *, brief: bool = False) -> list[Case]:
    """The brief list has ragged and whole tiles, a K tail, the loop's back edge, C and gaps."""
    m, n, depth = record.tile
    unit = record.multiples.k
    listed = [Case(Size(m + 3, n + 1, 3 * depth + unit), alpha=2, beta=-1, gap=3)]
    if not brief:
        listed += [
            Case(Size(m, n, 7 * depth)),
            Case(Size(1, 1, unit)),
            Case(Size(m - 1, n - 1, max(depth - unit, unit)), beta=3),
            Case(Size(m // 2 + 1, n + 8, depth, batch=2), alpha=-1, gap=8),
            Case(Size(m + 8, 3, depth + 2 * unit), beta=1),
            Case(Size(2, n, 2 * depth - unit, batch=3), gap=1),
            Case(Size(5 * m + 1, n + 1, 2 * depth)),
            Case(Size(m + 1, 2, 0), beta=2),
            Case(Size(3, 2, depth, batch=2), alpha=0, beta=2),
            Case(Size(0, n, depth)),
            Case(Size(9, 5, 2 * depth + unit, batch=2), beta=1, gap=SIZE_LIMIT),
        ]
    return listed


def operands_for(record: KernelRecord, case: Case, seed: int = 0) -> Operands:
    """Small whole numbers and scales near 1, so every sum is exact and so is the comparison."""
    problem, (m, n, k, batch) = record.problem, case.size
    random = np.random.default_rng([seed, m, n, k])
    a, b = _whole(random, (batch, m, k), problem.a), _whole(random, (batch, k, n), problem.b)
    if problem.sparse:
        keep = random.random((batch, m, k // 4, 4)).argsort(axis=-1) < 2
        a *= keep.reshape(a.shape)
    scales = {}
    for side, matrix in (("a", a), ("b", b)):
        if block := problem.scale_block(side):
            down, across = block if side == "a" else block[::-1]
            _, rows, columns = matrix.shape
            scales[side] = 2.0 ** random.integers(
                -1, 2, (batch, -(-rows // down), -(-columns // across))
            )
            matrix *= scales[side].repeat(down, 1).repeat(across, 2)[:, :rows, :columns]
    c = _whole(random, (batch, m, n), problem.out) if case.beta else None
    return Operands(a, b, c, case.alpha, case.beta, _leading(record, case), scales)


def _whole(random: np.random.Generator, shape: tuple[int, ...], form: Format) -> Array:
    most = min(2 << form.mantissa, 8)
    return random.integers(-most, most + 1, shape).astype(np.float64)


def _leading(record: KernelRecord, case: Case) -> dict[str, int]:
    problem, size = record.problem, case.size
    lengths = {"c": size.m, "d": size.m}
    for side, rows in (("a", size.m), ("b", size.n)):
        if not any(packed.argument == side for packed in record.packed):
            along_k = size.k // problem.k_per_element(side)
            lengths[side] = along_k if problem.k_contiguous(side) else rows
    leading = {}
    for name, length in lengths.items():
        multiple = getattr(record.multiples, f"ld{name}", 1)
        wide = min(max(length + case.gap, 1), SIZE_LIMIT - multiple)
        leading[name] = wide + -wide % multiple
    return leading


def limits_for(call: Call, limits: Limits | None = None) -> Limits:
    """Unless they are given, limits whose step count grows with K."""
    if limits is not None:
        return limits
    iterations = call.size.k // call.record.tile[2] + 2
    return Limits(steps=max(Limits().steps, iterations * _STEPS_PER_ITERATION))


def run_case(
    code: CodeObject,
    record: KernelRecord,
    case: Case,
    limits: Limits | None = None,
    seed: int | None = None,
) -> list[Finding]:
    call = Call(record, operands_for(record, case))
    outcome = emu.run(code, call.launch(), limits=limits_for(call, limits), seed=seed)
    return outcome.findings + (mismatches(call, exact_sums=True) if outcome.completed else [])


def sweep(
    code: CodeObject,
    record: KernelRecord,
    listed: Sequence[Case],
    limits: Limits | None = None,
    seed: int | None = None,
) -> tuple[list[Finding], list[Case]]:
    """The findings of the first case that has any, at its smallest, and the cases that were run."""
    for count, case in enumerate(listed, 1):
        if findings := run_case(code, record, case, limits, seed):
            case, findings = _shrink(
                case,
                findings,
                record,
                lambda smaller: run_case(code, record, smaller, limits, seed),
            )
            placed = [replace(each, message=f"{each.message} (at {case})") for each in findings]
            return placed, list(listed[:count])
    return [], list(listed)


def _shrink(
    case: Case, findings: list[Finding], record: KernelRecord, run: Callable[[Case], list[Finding]]
) -> tuple[Case, list[Finding]]:
    """Keep any simpler case with the same first kind of finding, until none has it."""
    kind, tried = findings[0].kind, {case}
    while len(tried) <= _SHRINK_RUNS:
        simpler = next((each for each in _simpler(case, record) if each not in tried), None)
        if simpler is None:
            break
        tried.add(simpler)
        found = run(simpler)
        if any(each.kind == kind for each in found):
            case, findings = simpler, found
    return case, findings


def _simpler(case: Case, record: KernelRecord) -> Iterator[Case]:
    """The boldest steps first."""
    size, units = case.size, (1, 1, record.multiples.k, 1)
    yield Case(Size(*map(min, size, units)))
    yield replace(case, gap=0)
    yield replace(case, alpha=1)
    yield replace(case, beta=0)
    for name, now, unit, tile in zip(size._fields, size, units, (*record.tile, 1), strict=True):
        edges = {edge for n in range(1, 4) for edge in (n * tile, n * tile + unit)}
        for smaller in sorted({unit, *edges, now // unit // 2 * unit, now - unit}):
            if unit <= smaller < now:
                yield replace(case, size=size._replace(**{name: smaller}))
