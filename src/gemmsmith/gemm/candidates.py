"""The kernels that are worth timing for a size, and a cheap estimate of any of them at any size."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from math import inf

from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.ranking.order import Choice
from gemmsmith.gemm.request import Request, as_text
from gemmsmith.gemm.work.kinds import Persistent, SplitK, StreamK
from gemmsmith.spec.problem import Size

_MOST_ALIKE = 3
"""Candidates with one tile and split."""
_REPEAT = 1.03
"""What each earlier candidate of the same tile and split adds to the estimate of another."""
_CONSIDERED = 200
_WORTH_TIMING = 1.05
"""Of the best tile's estimate, for a kernel that keeps A in registers."""


def candidates(request: Request, size: Size, warm: bool = False) -> Iterator[Request]:
    """Requests that leave no choice to the size. The first is the one that `gemm` tries first."""
    planner = request.planner(size).under_abi()
    # Unless register allocation then fails.
    first = next((pinned(request, x) for x in planner.plans() if isinstance(x, Plan)), None)
    if first:
        yield first
    if warm:
        planner = request.planner(size, warm=warm).under_abi()
    for option in planner.resident_options(_WORTH_TIMING):
        found = (pinned(request, x) for x in planner.resident_plans(option) if isinstance(x, Plan))
        yield from (each for each in islice(found, 1) if each != first)
    if planner.settings.resident_k:
        return
    for choice in planner.ranking if planner.settings.tile else varied(planner.ranking):
        if isinstance(plan := planner.plan(choice), Plan) and pinned(request, plan) != first:
            yield pinned(request, plan)


def varied(ranking: Iterable[Choice]) -> list[Choice]:
    """The estimate errs alike on near twins, so timing them finds less than timing others."""
    seen = Counter[tuple[int, ...]]()
    found: list[tuple[float, int, Choice]] = []
    for choice in islice(ranking, _CONSIDERED):
        kind = (*choice.division.tile, choice.splits)
        if seen[kind] < _MOST_ALIKE:
            found.append((choice.microseconds * _REPEAT ** seen[kind], len(found), choice))
        seen[kind] += 1
    return [choice for _, _, choice in sorted(found)]


def pinned(request: Request, plan: Plan) -> Request:
    """The request that gives this plan whatever the size."""
    settings: dict[str, object] = {"waves": plan.waves[:2], "k_waves": plan.waves[2]}
    if "feed" not in dict(request.settings):
        settings |= {"feed_a": plan.feed_a.kind, "feed_b": plan.feed_b.kind}
    if plan.loop_lds_bytes:
        settings["lds_buffers"] = plan.lds_buffers
    if plan.stagger > 1:
        settings["stagger"] = plan.stagger
    if plan.resident and isinstance(plan.work, Persistent):
        settings |= {"resident_k": plan.resident.k, "workgroups": plan.work.groups}
    if isinstance(plan.work, StreamK):
        settings["stream_k"] = True
    else:
        settings["split_k"] = plan.work.splits if isinstance(plan.work, SplitK) else 1
    return replace(request.with_settings(settings), tile=as_text(plan.tile))


def cheap_us(request: Request, size: Size, warm: bool = False) -> float:
    """Good for ranking requests of one problem, and infinite for one that cannot be divided."""
    planner = request.planner(size, warm=warm)
    options = planner.resident_options() if planner.settings.resident_k in (None, size.k) else []
    if options and options[0].microseconds < inf:
        return options[0].microseconds
    best = next(iter(planner.ranking), None)
    return best.microseconds if best else inf


def cheap_cycles(request: Request, size: Size) -> float:
    return cheap_us(request, size) * request.device.constants.clock_mhz
