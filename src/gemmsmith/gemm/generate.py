"""From a request to a finished program: the first plan that fits, or a refusal with a way out."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import log
from operator import le

from gemmsmith.collector import collector_paused
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.describe import preamble
from gemmsmith.gemm.divisions import EXTENTS
from gemmsmith.gemm.kernel import finishing_kernel, gemm
from gemmsmith.gemm.plan import DoesNotFitError, Plan
from gemmsmith.gemm.planner import Planner
from gemmsmith.gemm.settings import Settings
from gemmsmith.ir.program import Program
from gemmsmith.ir.registers import File
from gemmsmith.passes.lowering.allocate import OutOfRegistersError
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.problem import Problem

_BRANCH_REACH = 1 << 14
"""Instructions, at two words each."""
_MOST_ATTEMPTS = 40
_TRIES = 6
_SHRINKINGS = (1.3, 1.6, 2, 3, 4, 8)


@collector_paused()
def generate(planner: Planner, *, advise: bool = True) -> tuple[Plan, list[Program]]:
    """Without `advise`, a refusal comes at once, with no search for a request that works."""
    settings, target = planner.settings, planner.target
    _require_compatible(planner.problem, planner.epilogue, settings)
    planner = planner.under_abi()
    try:
        return _first_that_fits(planner)
    except DoesNotFitError as reason:
        refusal = f"{_asked(settings)} does not fit {target.name}: {reason}."
        way_out = f" {_way_out(planner)}" if advise else ""
        raise GemmsmithError(refusal + way_out) from None


def _require_compatible(problem: Problem, epilogue: Epilogue, settings: Settings) -> None:
    kinds = {stage.kind for stage in epilogue.stages}
    strided = any(tensor.strided for tensor in epilogue.tensors)
    gathered = problem.result.rows.is_gathered
    refusals = (
        (
            bool(kinds & {"sum_a", "sum_b"}) and not problem.is_plain,
            "a bias gradient over A or B needs dense inputs without block scales. "
            "Use bias_gradient=d",
        ),
        (
            "sum_a" in kinds and problem.b.rows.is_grouped,
            "groups share no one tile that could sum A. Use bias_gradient=b or d",
        ),
        (strided and gathered, "an einsum has strides of its own. Leave out strided"),
        (
            settings.addressing == "buffer" and (strided or gathered),
            "addressing=buffer needs elements that are neighbours along M. Use addressing=global",
        ),
    )
    for applies, message in refusals:
        if applies:
            raise GemmsmithError(f"{message}.")


def _first_that_fits(planner: Planner) -> tuple[Plan, list[Program]]:
    """The planner counts the main loop's registers. Allocation has the last word on the rest."""
    first_reason = None
    failed: Counter[tuple[int, ...]] = Counter()
    for plan in planner.plans():
        if isinstance(plan, DoesNotFitError):
            first_reason = first_reason or plan
            continue
        # What overflows outside the loop rarely depends on the block K, so few of those are tried.
        division = (*plan.tile[:2], *plan.waves)
        if failed[division] < 2 and failed.total() < _MOST_ATTEMPTS:
            try:
                return _written(plan)
            except (OutOfRegistersError, DoesNotFitError) as error:
                first_reason = first_reason or _misfit(plan, error)
                failed[division] += 1
    assert first_reason is not None
    raise first_reason


def _misfit(plan: Plan, error: GemmsmithError) -> DoesNotFitError:
    reason = str(error).rstrip(".")
    vectors = [tensor.name for tensor in plan.sink.epilogue.tensors if tensor.shape == "m"]
    if vectors and isinstance(error, OutOfRegistersError) and error.file is File.VGPR:
        rows = len(plan.sink.layout.rows)
        reason += f", since in the epilogue a lane holds {rows} rows of {', '.join(vectors)}"
    return DoesNotFitError(reason)


def _written(plan: Plan) -> tuple[Plan, list[Program]]:
    """With as much of the epilogue ahead of the main loop as its registers allow."""
    while plan.sink.starts_early:
        with suppress(OutOfRegistersError):
            return plan, _programs(plan)
        less = replace(plan.sink, prepares_early=False, loads_early=plan.sink.prepares_early)
        plan = replace(plan, sink=less)
    return plan, _programs(plan)


def _programs(plan: Plan) -> list[Program]:
    kernel = gemm(plan)
    if (count := sum(len(block.instructions) for block in kernel.blocks)) > _BRANCH_REACH:
        raise DoesNotFitError(
            f"it takes {count:,} instructions, and a branch spans {_BRANCH_REACH:,}"
        )
    second = [finishing_kernel(plan).program()] if plan.second_name else []
    programs = [kernel.program(preamble(plan)), *second]
    vars(kernel).clear()  # It and its values refer to each other, and hold all the code.
    return programs


def _tile_text(settings: Settings) -> str:
    return "x".join(map(str, (*(settings.tile or ()), *filter(None, [settings.block_k]))))


def _asked(settings: Settings) -> str:
    return f"tile {_tile_text(settings)}" if settings.tile else "a kernel with these settings"


def _tiles_near(tile: tuple[int, int]) -> list[tuple[int, ...]]:
    """A few of the nearest, then ever smaller ones of about its shape."""
    usual = {extent for extent in EXTENTS if extent % 32 == 0 or extent < 64}
    nearby = sorted(
        product(sorted({*usual, *tile}), repeat=2),
        key=lambda other: abs(log(other[0] / tile[0])) + abs(log(other[1] / tile[1])),
    )
    tiles = nearby[:_TRIES]
    for shrinking in _SHRINKINGS:
        most = [max(side / shrinking, min(usual)) for side in tile]
        fitting = [t for t in nearby if all(map(le, t, most))]
        tiles += fitting[:1]
    return list(dict.fromkeys(tiles))


def _way_out(planner: Planner) -> str:
    """The nearest request that works: another block K, another tile, or fewer settings."""
    settings = planner.settings
    if tile := settings.tile:
        for other in _tiles_near(tile):
            with suppress(DoesNotFitError):
                relaxed = replace(settings, tile=(other[0], other[1]), block_k=None)
                plan, _ = _first_that_fits(replace(planner, settings=relaxed))
                return f"The nearest that works is --tile {'x'.join(map(str, plan.tile))}."
    for name in ("waves", "k_waves", "stores", "lds_buffers", "feed_a", "feed_b"):
        if getattr(settings, name) is not None:
            return f"Leave out {name}."
    return "Use a smaller tile."
