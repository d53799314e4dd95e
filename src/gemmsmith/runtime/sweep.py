"""Checking a GEMM kernel on the emulator, at sizes around the edges of its tile and depth."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gemmsmith.emu import CodeObject, Finding, Limits
from gemmsmith.runtime.call import Call
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.runtime.reference import mismatches
from gemmsmith.runtime.samples import Case, operands_for
from gemmsmith.spec.problem import SIZE_LIMIT, Size

_SHRINK_RUNS = 40


def cases(record: KernelRecord, *, brief: bool = False) -> list[Case]:
    """The brief list has ragged and whole tiles, a K tail, the loop's back edge, C and gaps."""
    m, n, depth = record.tile
    unit = record.multiples.k
    groups = 3 if record.batching == "grouped" else 1
    listed = [Case(Size(m + 3, n + 1, 3 * depth + unit, groups), alpha=2, beta=-1, gap=3)]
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


def run_case(
    code: CodeObject,
    record: KernelRecord,
    case: Case,
    limits: Limits | None = None,
    seed: int | None = None,
) -> list[Finding]:
    call = Call(record, operands_for(record, case))
    findings, completed = call.run(code, limits, seed)
    return findings + (mismatches(call, exact_sums=True) if completed else [])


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
