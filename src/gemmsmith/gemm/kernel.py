"""The GEMM kernel, as Work x Feed x Mac x Sink. The plan holds every choice; this makes none."""

from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.products import products
from gemmsmith.gemm.work.kinds import SplitK
from gemmsmith.lang import Kernel


def gemm(plan: Plan) -> Kernel:
    k = plan.abi.begin(plan, plan.name)
    for job in plan.abi.jobs(plan, k):
        plan.sink.accept(job, products(plan, job))
    return k


def finishing_kernel(plan: Plan) -> Kernel:
    """Adds up the partial sums that `gemm` left in the workspace, and runs the epilogue."""
    assert plan.second_name and isinstance(plan.work, SplitK)
    k = plan.abi.begin(plan, plan.second_name, label_prefix="finish_")
    plan.sink.complete(plan.work.finishing_job(k))
    return k
