"""From a request to a finished program: the first plan that fits, or a refusal with a way out."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import log

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.describe import preamble
from gemmsmith.gemm.kernel import gemm
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.planner import EXTENTS, DoesNotFitError, Planner
from gemmsmith.gemm.settings import Settings
from gemmsmith.ir.program import Program
from gemmsmith.isa.targets import Target
from gemmsmith.passes.allocate import OutOfRegistersError
from gemmsmith.spec.problem import Problem, Size


def generate(
    problem: Problem, target: Target, size: Size, settings: Settings
) -> tuple[Plan, Program]:
    if settings.wave is not None:
        target = target.with_wave_size(settings.wave)
    planner = Planner(problem, target, size, settings)
    try:
        return _first_that_fits(planner)
    except DoesNotFitError as reason:
        raise GemmsmithError(
            f"{_asked(settings)} does not fit {target.name}: {reason}. {_way_out(planner)}"
        ) from None


def _first_that_fits(planner: Planner) -> tuple[Plan, Program]:
    """The planner counts the main loop's registers. Allocation has the last word on the rest."""
    first_reason = None
    for plan in planner.plans():
        if isinstance(plan, DoesNotFitError):
            first_reason = first_reason or plan
            continue
        try:
            return plan, gemm(plan).program(preamble(plan))
        except OutOfRegistersError as error:
            first_reason = first_reason or DoesNotFitError(str(error).rstrip("."))
    assert first_reason is not None
    raise first_reason


def _tile_text(settings: Settings) -> str:
    return "x".join(map(str, (*(settings.tile or ()), *filter(None, [settings.depth]))))


def _asked(settings: Settings) -> str:
    return f"tile {_tile_text(settings)}" if settings.tile else "a kernel with these settings"


def _way_out(planner: Planner) -> str:
    """The nearest request that works: another depth, another tile, or fewer settings."""
    settings = planner.settings
    if tile := settings.tile:
        extents = sorted({*EXTENTS, *tile})
        nearby = sorted(
            product(extents, repeat=2),
            key=lambda other: abs(log(other[0] / tile[0])) + abs(log(other[1] / tile[1])),
        )
        for other in nearby:
            with suppress(DoesNotFitError):
                relaxed = replace(settings, tile=(other[0], other[1]), depth=None)
                plan, _ = _first_that_fits(replace(planner, settings=relaxed))
                return f"The nearest that works is --tile {'x'.join(map(str, plan.tile))}."
    for name in ("waves", "lds_buffers", "feed_a", "feed_b"):
        if getattr(settings, name) is not None:
            return f"Leave out {name}."
    return "Use a smaller tile."
