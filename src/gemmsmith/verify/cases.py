"""Checking a GEMM kernel on the emulator, at sizes around the edges of its tile and block K."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice, product

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.emu import CodeObject, Finding, Limits
from gemmsmith.emu.reach import Coverage, coverage
from gemmsmith.launch.call import Call
from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.verify import paths
from gemmsmith.verify.reference import mismatches
from gemmsmith.verify.samples import NULL, Case, operands_for

_SHRINK_RUNS = 40
_PATIENCE = (3, 32)
"""Cases in a row that run nothing new, after which a series is left: at first, and for good."""


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    ran: list[Case]
    coverage: Coverage


def cases(record: KernelRecord, *, brief: bool = False) -> list[Case]:
    """The brief list has ragged and whole tiles, a K tail, the loop's back edge, C and gaps.

    Both lists have every activation.
    """
    m, n, block_k = record.tile
    unit = record.multiples.k
    groups = 3 if record.batching == "grouped" else 1
    # TensileLite's batch strides have 32 bits.
    far_apart = 1 if record.tensile else 2
    listed = [Case(Size(m + 3, n + 1, 3 * block_k + unit, groups), alpha=2, beta=-1, gap=3)]
    if record.cluster_from is not None:
        ragged = Size(m + 3, n + 1, (1 if brief else 5) * block_k + unit)
        listed.append(Case(ragged, in_clusters=True))
    listed += islice(paths.resident_runs(record), 1)
    if not brief:
        listed += [
            Case(Size(m, n, 7 * block_k)),
            Case(Size(1, 1, unit)),
            Case(Size(m - 1, n - 1, max(block_k - unit, unit)), beta=3),
            Case(Size(m // 2 + 1, n + 8, block_k, batch=2), alpha=-1, gap=8),
            Case(Size(m + 8, 3, block_k + 2 * unit), beta=1),
            Case(Size(2, n, 2 * block_k - unit, batch=3), gap=1),
            Case(Size(5 * m + 1, n + 1, 2 * block_k)),
            Case(Size(m + 1, 2, 0), beta=2),
            Case(Size(3, 2, block_k, batch=2), alpha=0, beta=2),
            Case(Size(0, n, block_k)),
            Case(Size(9, 5, 2 * block_k + unit, batch=far_apart), beta=1, gap=SIZE_LIMIT),
        ]
    return [*with_choices(record, listed), *paths.choices(record, brief=brief)]


def with_choices(record: KernelRecord, listed: Sequence[Case]) -> list[Case]:
    """Take turns at what a host may vary between calls. The first case has all as it is usually."""
    if not record.tensile:
        return list(listed)
    epilogue, varied = record.epilogue, []
    optional = [tensor for tensor in epilogue.tensors if tensor.optional]
    turns = count()
    for case in listed:
        if case.chosen:
            varied.append(case)
            continue
        turn = next(turns) if case.size.m else 0
        chosen = {}
        for place, tensor in enumerate(optional):
            if turn and (turn + place) % 4 == 3 and tensor in epilogue.inputs:
                chosen[tensor.name] = NULL
            elif len(tensor.types) > 1:
                chosen[f"{tensor.name}_type"] = tensor.types[turn % len(tensor.types)][0]
        if choices := epilogue.activations:
            usual = epilogue["activation"].default
            first = next((n for n, each in enumerate(choices) if each.code == usual), 0)
            chosen["activation"] = choices[(first + turn) % len(choices)].name
        varied.append(replace(case, chosen=tuple(chosen.items())))
    return varied


def run_case(
    code: CodeObject,
    record: KernelRecord,
    case: Case,
    limits: Limits | None = None,
    seed: int | None = None,
) -> list[Finding]:
    if case.sharers:
        record = paths.hosted(record, case.sharers)
    if case.in_clusters:
        record = record.model_copy(update={"cluster_from": 0})
    if case.in_turn:
        limits = replace(limits or Limits(), resident=1)
    call = Call(record, operands_for(record, case))
    findings, completed = call.run(code, limits, seed)
    return findings + (mismatches(call, exact_sums=True) if completed else [])


def check_cases(
    code: CodeObject,
    record: KernelRecord,
    listed: Sequence[Case],
    limits: Limits | None = None,
    seed: int | None = None,
) -> tuple[list[Finding], list[Case]]:
    """The findings of the first case that has any, at its smallest, and the cases that were run."""
    for ran, case in enumerate(listed, 1):
        if findings := run_case(code, record, case, limits, seed):
            case, findings = _shrink(
                case,
                findings,
                record,
                lambda smaller: run_case(code, record, smaller, limits, seed),
            )
            placed = [replace(each, message=f"{each.message} (at {case})") for each in findings]
            return placed, list(listed[:ran])
    return [], list(listed)


def check_paths(
    code: CodeObject,
    record: KernelRecord,
    limits: Limits | None = None,
    seed: int | None = None,
    *,
    brief: bool = False,
    also: Sequence[Case] = (),
) -> Checked:
    """The usual cases, and then more for as long as waves have not come to every instruction.

    Unless `brief`, it goes on until each access has also run with some lane on.
    """
    kernels = [code.kernel(name) for name in record.kernels]
    everything = [*cases(record), *paths.sharings(record)]
    usual = cases(record, brief=True) if brief else everything
    findings, ran = check_cases(code, record, [*usual, *also], limits, seed)
    dividing = paths.with_long_divisions(code, record)
    covered = coverage(code, kernels)

    def attempt(case: Case) -> bool:
        """Whether it ran anything new."""
        nonlocal findings, covered
        if case in ran:
            return False
        findings, _ = check_cases(
            dividing if case.as_if_huge else code, record, [case], limits, seed
        )
        ran.append(case)
        before, covered = covered, coverage(code, kernels, dividing)
        return len(covered.missed) < len(before.missed)

    likeliest = paths.shortest(record, lambda: covered.missed)
    for case in chain(likeliest, everything, paths.last_resorts(record)):
        if findings or not covered.unreached:
            break
        attempt(case)
    for patience, series in product(_PATIENCE, () if brief else paths.remainders(record)):
        in_vain = 0
        for case in series:
            if findings or not covered.masked or in_vain == patience:
                break
            if case not in ran:
                in_vain = 0 if attempt(case) else in_vain + 1
    return Checked(findings, ran, covered)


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
    yield replace(case, size=Size(*map(min, size, units)), alpha=1, beta=0, gap=0)
    yield replace(case, gap=0)
    yield replace(case, alpha=1)
    yield replace(case, beta=0)
    for name, now, unit, tile in zip(size._fields, size, units, (*record.tile, 1), strict=True):
        edges = {edge for n in range(1, 4) for edge in (n * tile, n * tile + unit)}
        for smaller in sorted({unit, *edges, now // unit // 2 * unit, now - unit}):
            if unit <= smaller < now:
                yield replace(case, size=size._replace(**{name: smaller}))
