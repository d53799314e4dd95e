"""Which kernels can be launched in clusters, and share their loads there."""

from dataclasses import replace

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.own import OWN
from gemmsmith.gemm.plan import Abi, DoesNotFitError, Plan
from gemmsmith.gemm.settings import Settings
from gemmsmith.gemm.work.kinds import StreamK
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.spec.problem import Problem


def may_multicast(problem: Problem, target: Target, settings: Settings, abi: Abi) -> bool:
    """As far as the request says. Each plan then needs suitable feeds and work."""
    obstacles = (
        (Feature.MULTICAST not in target.features, f"{target.full_name} has none"),
        (abi is not OWN, "this kernel's host launches no clusters"),
        (problem.result.rows.is_grouped, "neighbouring tiles may be of different groups"),
        (settings.stream_k, "Stream-K's workgroups are at different K"),
        (settings.reduction not in (None, "fused"), "it needs reduction=fused"),
    )
    obstacle = next((reason for applies, reason in obstacles if applies), None)
    if obstacle and settings.multicast:
        raise GemmsmithError(f"multicast is refused: {obstacle}. Leave it out.")
    return not obstacle and settings.multicast is not False


def with_multicast(plan: Plan, settings: Settings) -> Plan:
    if not may_multicast(plan.problem, plan.target, settings, plan.abi):
        return plan
    work = plan.work
    if isinstance(work, StreamK) or not (plan.feed_a.can_multicast or plan.feed_b.can_multicast):
        if settings.multicast:
            raise DoesNotFitError("multicast needs a feed by the tensor data mover")
        return plan
    return replace(plan, work=replace(work, order=replace(work.order, takes_clusters=True)))
