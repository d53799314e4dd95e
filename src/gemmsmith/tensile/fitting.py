"""From a solution's request to the nearest that the generator can build.

A request is a list of choices, the weightiest first. If all together do not fit, each is kept if it
fits beside those kept before it. Otherwise it is superseded, and a note says why.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from math import log2, prod
from typing import NamedTuple

from gemmsmith.devices import Device, target_of
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.candidates import pinned
from gemmsmith.gemm.divisions import MAX_EXTENT
from gemmsmith.gemm.plan import DoesNotFitError, Plan
from gemmsmith.gemm.request import Request, as_text
from gemmsmith.gemm.work.kinds import SplitK
from gemmsmith.lang.kernel import MAX_THREADS
from gemmsmith.spec.formats import find_format
from gemmsmith.spec.problem import Size
from gemmsmith.tensile.logic_writer import uses_matrix_unit
from gemmsmith.tensile.notes import Note
from gemmsmith.tensile.problem import ProblemType
from gemmsmith.tensile.solutions import VECTOR_UNIT, SolutionRequest

PLANNING_SIZE = Size(4096, 4096, 4096)
"""A solution leaves little to the size. With one size for all, equal solutions give one kernel."""
_GRANULE = 16
_NO_ROOM = "it does not fit this tile's fragments, LDS or registers"

Attempt = Callable[[Request], Request | GemmsmithError]
"""It gives the request with every choice pinned, or why that cannot be had."""


class Fit(NamedTuple):
    request: Request
    notes: tuple[Note, ...]


class _Choice(NamedTuple):
    key: str
    options: list[Mapping[str, object]]
    """Settings, and `tile` and `block_k`. The first that fits is taken."""
    exact: int = 1
    """How many of the options honour the solution."""
    reason: str = ""
    """Why the others stand in, if none is exact."""


def impossibility(asked: SolutionRequest, problem: ProblemType, arch: str | Device) -> str | None:
    """Why no kernel on this target could be as asked, Tensile's own included."""
    if not (asked.tile and asked.waves):
        return None
    target = target_of(arch)
    lanes = asked.wave if asked.wave in target.wave_sizes else target.wave_size
    threads = prod(asked.waves) * lanes
    if threads * (asked.k_waves or 1) > MAX_THREADS:
        return f"WorkGroup: a workgroup has at most {MAX_THREADS:,} threads"
    words = prod(asked.tile) * (2 if problem.compute.letters in ("D", "Z") else 1)
    if threads and words > threads * (target.vgprs + target.agprs):
        return f"MacroTile: its accumulators alone exceed a wave's registers on {target.name}"
    bits = 0.0
    for side, name in enumerate("ab"):
        form = find_format(problem.input(name))
        narrowest = (form.part or form.multiplied).bits
        kept = 0.5 if problem.sparse and not side else 1
        bits += asked.tile[side] * narrowest * kept * (asked.feeds[side] != "direct")
    if bits * (asked.block_k or 0) > 8 * target.lds_bytes:
        return (
            f"DepthU: one buffer of this tile needs more than the {target.lds_bytes:,} bytes of "
            f"LDS on {target.name}"
        )
    return None


@lru_cache(maxsize=4096)
def planned(request: Request, size: Size = PLANNING_SIZE) -> Request | GemmsmithError:
    """An `Attempt` that writes no code."""
    reason: GemmsmithError | None = None
    try:
        for plan in request.planner(size).under_abi().plans():
            if isinstance(plan, Plan):
                return spelt_out(request, plan)
            reason = reason or plan
    except GemmsmithError as error:
        reason = error
    assert reason is not None
    return reason.with_traceback(None)


def spelt_out(request: Request, plan: Plan) -> Request:
    """Requests that come to one plan become equal, whichever of its choices they named."""
    settings: dict[str, object] = {"wave": plan.target.wave_size}
    if uses_matrix_unit(plan):
        settings |= {"mac": "matrix", "instruction": [plan.mac.atom.inputs[0].rows] * 2}
    if isinstance(plan.work, SplitK) and plan.sink.partials:
        settings["reduction"] = plan.sink.partials.reduction
    return pinned(request, plan).with_settings(settings)


def with_own_tile(asked: SolutionRequest, base: Request, size: Size) -> SolutionRequest:
    """A solution that names no tile gets the planner's for `size`."""
    if asked.tile:
        return asked
    request = planned(base, size)
    if isinstance(request, GemmsmithError):
        raise GemmsmithError(_sentence(request))
    return asked._replace(tile=request.planner(size).settings.tile)


def fit(base: Request, asked: SolutionRequest, attempt: Attempt = planned) -> Fit:
    """The user's own settings in `base` outrank `asked`. It raises if no tile can be built."""
    choices, notes = [], []
    for choice in _choices(asked):
        if taken := sorted(_overriding(base, choice)):
            notes.append(Note(choice.key, f"--set {taken[0]} overrides it"))
        else:
            choices.append(choice)
    settled, kept, request = _longest_start(base, choices, attempt)
    notes += [Note(each.key, each.reason) for each in choices[:settled] if not each.exact]
    for choice in choices[settled:]:
        refusals = []
        for option in choice.options:
            if request and request.with_settings(option) == request:  # the planner's choice too
                kept |= option
                break
            if isinstance(result := attempt(_with(base, {**kept, **option})), Request):
                kept, request = {**kept, **option}, result
                break
            refusals.append(result)
        if request is None:
            raise GemmsmithError(_sentence(refusals[0]))
        if len(refusals) >= choice.exact:
            reason = _reason(refusals[0]) if choice.exact else choice.reason
            notes.append(Note(choice.key, reason))
    assert request is not None
    return Fit(request, tuple(notes))


def _longest_start(
    base: Request, choices: list[_Choice], attempt: Attempt
) -> tuple[int, dict[str, object], Request | None]:
    """How many choices fit with their first options. From the end, since a refusal is quick."""
    for count in range(len(choices), 0, -1):
        firsts = (option for choice in choices[:count] for option in choice.options[:1])
        kept = {name: value for option in firsts for name, value in option.items()}
        if isinstance(result := attempt(_with(base, kept)), Request):
            return count, kept, result
    return 0, {}, None


def _reason(refusal: GemmsmithError) -> str:
    """One for all that do not fit, since their byte counts would make a line each."""
    return _NO_ROOM if isinstance(refusal, DoesNotFitError) else _sentence(refusal)


def _overriding(base: Request, choice: _Choice) -> set[str]:
    names = {name for option in choice.options for name in option}
    names |= {"feed"} if names & {"feed_a", "feed_b"} else set()
    names |= {"split_k", "stream_k"} if choice.key in ("GlobalSplitU", "StreamK") else set()
    return set() if "tile" in names else names & dict(base.settings).keys()


def _sentence(error: GemmsmithError) -> str:
    """Without the advice that follows, which is for `gemmsmith gemm`."""
    return re.sub(r"^\w+=\w+ is refused: ", "", str(error).split(". ")[0].rstrip("."))


def _with(base: Request, options: Mapping[str, object]) -> Request:
    settings = dict(options)
    tile, block_k = settings.pop("tile"), settings.pop("block_k", None)
    # Left open, the planner would share K by its own size, which is not the file's.
    if not {"split_k", "stream_k"} & {*settings, *dict(base.settings)}:
        settings["split_k"] = 1
    text = as_text(tile) + (f"x{block_k}" if block_k else "")
    return replace(base.with_settings(settings), tile=text)


def _choices(asked: SolutionRequest) -> Iterator[_Choice]:
    assert asked.tile is not None
    tiles = list(_tiles(asked.tile))
    yield _Choice(
        "MacroTile",
        [{"tile": tile} for tile in tiles],
        int(tiles[0] == asked.tile),
        f"a side is a multiple of {_GRANULE} up to {MAX_EXTENT}, so the next that fits is built",
    )
    if asked.wave:
        yield _Choice("WavefrontSize", [{"wave": asked.wave}])
    if asked.stream:
        yield _Choice("StreamK", [{"stream_k": True, "stream": asked.stream}, {"stream_k": True}])
    if asked.stream and asked.splits > 1:
        yield _Choice("GlobalSplitU", [], 0, "Stream-K shares K in its place")
    elif asked.splits > 1:
        split = {"split_k": asked.splits}
        yield _Choice("GlobalSplitU", [split | {"reduction": asked.reduction}, split])
    if asked.instruction:
        yield _instruction(*asked.instruction)
    if asked.block_k:
        block_ks = sorted((1 << n for n in range(2, 11)), key=partial(_distance, asked.block_k))
        reason = "a block K is a power of two, so the nearest that fits is built"
        options: list[Mapping[str, object]] = [{"block_k": block_k} for block_k in block_ks[:5]]
        yield _Choice("DepthU", options, int(block_ks[0] == asked.block_k), reason)
    if asked.waves:
        yield _wave_grid(asked.waves, asked.k_waves or 1)
    for side, feed in zip("AB", asked.feeds, strict=True):
        if feed:
            key = {"direct": f"DirectToVgpr{side}", "lds": "DirectToLds", "tensor": "TDMInst"}[feed]
            yield _Choice(key, [{f"feed_{side.lower()}": feed}])
    optional = (
        (
            "1LDSBuffer",
            "lds_buffers",
            None if asked.feeds == ("direct",) * 2 else asked.lds_buffers,
        ),
        ("StoreRemapVectorWidth", "stores", asked.stores),
        ("BufferStore", "addressing", asked.addressing),
    )
    yield from (_Choice(key, [{name: value}]) for key, name, value in optional if value)


def _distance(wanted: int, block_k: int) -> tuple[float, int]:
    return abs(log2(block_k / wanted)), block_k


def _tiles(wanted: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Rounded up, then with the longer side cut to a multiple of 32, until one is left."""
    m, n = (min(-(-side // _GRANULE) * _GRANULE, MAX_EXTENT) for side in wanted)
    yield m, n
    while (longer := max(m, n)) > _GRANULE:
        shorter = max((longer - 1) // 32 * 32, _GRANULE)
        m, n = (shorter, n) if m == longer else (m, shorter)
        yield m, n


def _instruction(side: int, blocks: int) -> _Choice:
    key = "MatrixInstruction"
    if side == VECTOR_UNIT:
        kinds = ("dot2c", "dot2", "fma")
        return _Choice(key, [{"mac": kind} for kind in kinds], len(kinds))
    if blocks > 1:
        return _Choice(key, [], 0, "instructions of several blocks are not used; the tile is kept")
    return _Choice(key, [{"mac": "matrix", "instruction": (side, side)}])


def _wave_grid(waves: tuple[int, int], along_k: int) -> _Choice:
    shared: Mapping[str, object] = {"k_waves": along_k}
    if not all(waves):
        return _Choice("WorkGroup", [shared], 0, "its threads are no whole grid of waves")
    return _Choice("WorkGroup", [{**shared, "waves": waves}, shared, {"waves": waves}])
