"""The kernels that are worth timing for a size, and a cheap estimate of any of them at any size."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import inf

from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.ranking.grid import constants_for
from gemmsmith.gemm.request import Request, as_text
from gemmsmith.gemm.work.kinds import SplitK, StreamK
from gemmsmith.spec.problem import Size

_MOST_ALIKE = 2
"""Candidates with one tile and split. The estimate errs alike on them, so others come first."""


def candidates(request: Request, size: Size) -> Iterator[Request]:
    """Requests that leave no choice to the size, the planner's favourite first."""
    planner, seen = request.planner(size), Counter[tuple[int, ...]]()
    for choice in planner.ranking:
        kind = (*choice.division.tile, choice.splits)
        wanted = seen[kind] < _MOST_ALIKE or planner.settings.tile
        if wanted and isinstance(plan := planner.plan(choice), Plan):
            seen[kind] += 1
            yield pinned(request, plan)


def pinned(request: Request, plan: Plan) -> Request:
    """The request that gives this plan whatever the size."""
    settings: dict[str, object] = {"waves": plan.waves[:2], "k_waves": plan.waves[2]}
    if "feed" not in dict(request.settings):
        settings |= {"feed_a": plan.feed_a.kind, "feed_b": plan.feed_b.kind}
    if plan.feed_a.lds_bytes + plan.feed_b.lds_bytes:
        settings["lds_buffers"] = plan.lds_buffers
    if isinstance(plan.work, StreamK):
        settings["stream_k"] = True
    else:
        settings["split_k"] = plan.work.splits if isinstance(plan.work, SplitK) else 1
    return replace(request.with_settings(settings), tile=as_text(plan.tile))


def cheap_cycles(request: Request, size: Size) -> float:
    """Good for ranking requests of one problem, and infinite for one that cannot be divided."""
    planner = request.planner(size)
    best = next(iter(planner.ranking), None)
    return best.microseconds * constants_for(planner.target).clock_mhz if best else inf
