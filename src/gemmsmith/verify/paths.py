"""Calls that take the paths of a GEMM kernel which its usual sizes do not."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, takewhile
from math import log2, nan

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.emu import CodeObject
from gemmsmith.emu.decode import MATRIX_NAMES, Instruction
from gemmsmith.emu.program import patched
from gemmsmith.emu.reach import instructions
from gemmsmith.isa.targets import find_target
from gemmsmith.lang.convert import rounds_by_adding
from gemmsmith.lang.division import SMALL_DIVIDEND
from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.verify.samples import NULL, Case

_TYPICAL_PRODUCT = 16
"""Of two sampled numbers."""
_LONGEST_UNROLL = 24
_WIDEST_VECTOR = 16
_MANY_PARTS = 37
_TWO_RUNS = 269
"""Columns: more than any tile has whose kernel keeps A in registers."""


def choices(record: KernelRecord, *, brief: bool) -> Iterator[Case]:
    """Each activation, and unless `brief`, each other input that a call may change or leave out.

    Alpha brings the results near 1, since far from there one curve looks like another.
    """
    epilogue, k = record.epilogue, max(record.multiples.k, 4)
    k += -k % record.multiples.k
    is_whole = epilogue["alpha"].format.is_integer
    alpha = 1 if is_whole else 2.0 ** -round(log2(_TYPICAL_PRODUCT * k**0.5))
    mild = Case(Size(min(record.tile[0], 32) + 1, min(record.tile[1], 32) + 1, k), alpha)
    for choice in epilogue.activations:
        yield replace(mild, chosen=(("activation", choice.name),))
    if brief:
        return
    if not epilogue.activations:
        yield mild
    plain = (("activation", epilogue.activations[0].name),) if epilogue.activations else ()
    optional = [tensor for tensor in epilogue.inputs if tensor.optional]
    changes = [*(((tensor.name, NULL),) for tensor in optional), *_types(record)]
    if len(optional) > 1:
        changes.append(tuple((tensor.name, NULL) for tensor in optional))
    for changed in changes:
        yield replace(mild, beta=1, chosen=plain + changed)


def _types(record: KernelRecord) -> list[tuple[tuple[str, str], ...]]:
    tensors = record.epilogue.tensors
    return [((f"{tensor.name}_type", held),) for tensor in tensors for held, _ in tensor.types]


def sharings(record: KernelRecord) -> Iterator[Case]:
    """For a kernel that shares K: its own way at a long K, and a host that shares it among few."""
    if not _shares_k(record):
        return
    m, _, block_k = record.tile
    unit = record.multiples.k
    yield Case(Size(3, 2, (2 * min(record.work.splits, 64) + 1) * block_k + unit), beta=1)
    yield Case(Size(m + 1, 2, 7 * block_k + unit), beta=1, sharers=1)
    yield Case(Size(3, 2, 15 * block_k + unit), beta=1, sharers=2)
    yield Case(Size(6 * m + 1, 2, 2 * block_k + unit), beta=1, sharers=3)
    yield Case(Size(9, 5, 4 * block_k + unit), gap=SIZE_LIMIT, sharers=2)


def _shares_k(record: KernelRecord) -> bool:
    return bool(record.tensile.stream_k if record.tensile else record.work.kind != "tiles")


def resident_runs(record: KernelRecord) -> Iterator[Case]:
    """For the loop that keeps A in registers: a whole and a ragged row of tiles, in two runs each.

    Then a batch, and each exit of the unrolled loop.
    """
    if k := record.work.resident_k:
        yield Case(Size(record.tile[0] + 16, _TWO_RUNS, k), gap=8, sharers=4)
        yield Case(Size(16, _TWO_RUNS, k, batch=2), sharers=4, as_if_huge=True)
        yield from (Case(Size(16, n, k), sharers=1) for n in range(13, 112, 16))


def shortest(record: KernelRecord, missed: Callable[[], Iterable[Instruction]]) -> Iterator[Case]:
    """The cheapest way down the branches that one ragged case passes by, the commonest first.

    Those are for a batch, a full division, a whole K, a wide stride, a workgroup's second tile, a
    whole tile, a cluster, a NaN, shared K, the far edges, the loop's exits, and each input's other
    forms. `missed` gives what has not run so far.
    """
    (m, n, block_k), unit = record.tile, record.multiples.k
    yield Case(Size(3, n + 1, block_k, batch=2), beta=1, as_if_huge=True)
    yield from resident_runs(record)
    if _shares_k(record):
        yield Case(Size(m + 1, 5, block_k + unit), beta=1, gap=SIZE_LIMIT, sharers=1)
    else:
        yield Case(Size(9, 5, block_k + unit), beta=1, gap=SIZE_LIMIT)
    # Half a block cuts no load short.
    whole = Size(m, n, 2 * block_k + max(block_k // 2, unit))
    yield Case(whole, sharers=1 if _shares_k(record) else 0)
    if record.cluster_from is not None:
        # A cluster's barriers are in the loop, which a part of K must be long enough to enter.
        ragged = Size(m + 3, n + 1, 5 * block_k + unit)
        yield Case(ragged, in_clusters=True, sharers=1 if _shares_k(record) else 0)
    epilogue, target = record.epilogue, find_target(record.arch)
    if any(rounds_by_adding(epilogue[name].format, target) for name in epilogue.outputs):
        # That has a branch for NaNs, which the activations of others need not keep.
        plain = [("activation", each.name) for each in epilogue.activations if each.name == "none"]
        yield Case(Size(3, 2, unit), alpha=nan, chosen=tuple(plain))
        # An alpha of 1 has an epilogue of its own. This K also cuts a block's last load short.
        yield Case(Size(m, n, max(block_k - unit, unit)), chosen=tuple(plain), with_nan=True)
    if _shares_k(record):
        yield next(sharings(record))
        # More parts than a kernel adds up at once.
        yield Case(Size(3, 2, _MANY_PARTS * block_k), beta=1, sharers=_MANY_PARTS)
    if record.work.kind == "split" and not record.tensile:
        # A part's owner then waits in vain, and the last to arrive takes its place.
        yield Case(Size(3, 2, 2 * block_k), sharers=2, in_turn=True)
    if not any(inst.name.startswith(MATRIX_NAMES) for inst in missed()):
        # With every product reached, what is left is seldom a way out of the loop.
        yield Case(Size(m - 1, n - 1, max(block_k - unit, unit)), beta=3)
    yield from _loop_exits(record, (2, 5, 6, 7, 8))
    yield from sharings(record)
    yield from reversed(list(choices(record, brief=False)))


def _loop_exits(record: KernelRecord, blocks: Iterable[int]) -> Iterator[Case]:
    """An unrolled loop may have a drain for each iteration that it is left from."""
    for each in blocks:
        yield Case(Size(3, 2, each * record.tile[2]), sharers=1 if _shares_k(record) else 0)


def last_resorts(record: KernelRecord) -> Iterator[Case]:
    """Worth their time only while some code has not run."""
    m, n, block_k = record.tile
    unit, epilogue = record.multiples.k, record.epilogue
    yield Case(Size(2 * m + 1, 2 * n + 1, 4 * block_k + unit, batch=2), beta=1, as_if_huge=True)
    yield Case(Size(m, n, (_LONGEST_UNROLL + 1) * block_k), beta=1, sharers=1)
    yield Case(Size(64 * m, 1, unit))
    yield from _loop_exits(record, range(9, 14))
    for choice in epilogue.activations:
        yield Case(Size(m, n, block_k), chosen=(("activation", choice.name),))
    for chosen in _types(record):
        yield Case(Size(3, 2, unit, batch=2), chosen=chosen)


def remainders(record: KernelRecord) -> Iterator[list[Case]]:
    """Series that move an edge through the tile, since each part of a cut vector has an access.

    Moving all three edges at once is enough for most kernels. Odd sizes cut more than even ones.
    """
    m, n, block_k = record.tile
    unit = record.multiples.k
    ks = range(block_k - unit, 0, -unit) or range(unit, 2 * unit)
    for first in (1, 2):
        yield [
            Case(Size(m - cut % m, n - cut % n, ks[(cut - 1) % len(ks)]), beta=1)
            for cut in range(first, _WIDEST_VECTOR, 2)
        ]
        for chosen in ((), *_types(record)):
            yield [Case(Size(rows, 1, unit), beta=1, chosen=chosen) for rows in range(first, m, 2)]
        yield [Case(Size(1, columns, ks[0]), beta=1) for columns in range(first, n, 2)]
        yield [Case(Size(m, n, k)) for k in ks[::-1][first - 1 :: 2]]


def hosted(record: KernelRecord, sharers: int) -> KernelRecord:
    """As if for a host that picks so many splits or Stream-K workgroups. Any number is right."""
    if record.tensile:
        host = record.tensile.model_copy(update={"workgroups": sharers})
        return record.model_copy(update={"tensile": host})
    is_split = record.work.kind == "split"
    changed = {"splits": sharers, "groups": None} if is_split else {"groups": sharers}
    return record.model_copy(update={"work": record.work.model_copy(update=changed)})


def with_long_divisions(code: CodeObject, record: KernelRecord) -> CodeObject:
    """A copy that never skips a full division, which only millions of tiles need.

    No such call could be emulated, and the full division is right for small numbers too.
    """
    changes, literal = {}, SMALL_DIVIDEND.to_bytes(4, "little")
    for name in record.kernels:
        listed = instructions(code, code.kernel(name))
        for test, branch in pairwise(inst for inst in listed if inst.name.startswith("s_c")):
            encoded = code.image[test.address : test.address + test.size]
            if (test.name, encoded[4:]) != ("s_cmp_lt_u32", literal) or _goes_on(branch):
                continue
            # The division is what the branch skips or, if it stands out of line, where it leads.
            skips = branch.name == "s_cbranch_scc1"
            start = branch.address + branch.size if skips else branch.branch_target
            after = (inst for inst in listed if inst.address >= start)
            if any(inst.name == "s_mul_hi_u32" for inst in takewhile(_goes_on, after)):
                changes[test.address] = encoded[:4] + bytes(4)
    return patched(code, changes)


def _goes_on(inst: Instruction) -> bool:
    return not inst.name.startswith(("s_branch", "s_cbranch"))
