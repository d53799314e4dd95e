"""The kernels that are worth timing for a size, and a cheap estimate of any of them at any size."""

from collections.abc import Iterator
from dataclasses import replace

from gemmsmith.gemm.divisions import divisions
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.request import Request, as_text
from gemmsmith.gemm.work.kinds import SplitK, StreamK
from gemmsmith.spec.problem import Size


def candidates(request: Request, size: Size) -> Iterator[Request]:
    """Requests that leave no choice to the size, the planner's favourite first."""
    seen = set()
    for plan in request.planner(size).plans():
        if isinstance(plan, Plan) and (key := (plan.tile[:2], plan.waves)) not in seen:
            seen.add(key)
            yield pinned(request, plan)


def pinned(request: Request, plan: Plan) -> Request:
    """The request that gives this plan whatever the size."""
    settings: dict[str, object] = {"waves": plan.waves[:2], "k_waves": plan.waves[2]}
    if "feed" not in dict(request.settings):
        settings |= {"feed_a": plan.feed_a.kind, "feed_b": plan.feed_b.kind}
    if isinstance(plan.work, StreamK):
        settings["stream_k"] = True
    else:
        settings["split_k"] = plan.work.splits if isinstance(plan.work, SplitK) else 1
    return replace(request.with_settings(settings), tile=as_text(plan.tile))


def cheap_cycles(request: Request, size: Size) -> float:
    """Good for ranking requests of one problem, and infinite for one that cannot be divided."""
    planner = request.planner(size)
    ranked = divisions(planner.estimator, planner.settings)
    return planner.estimator.cycles(ranked[0]) if ranked else float("inf")
