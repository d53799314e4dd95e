"""The GEMM kernel, as Work x Feed x Mac x Sink. The plan holds every choice; this makes none."""

from gemmsmith.gemm.accumulator import Accumulator
from gemmsmith.gemm.pipeline import Pipeline
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.work.kinds import SplitK
from gemmsmith.lang import Kernel


def gemm(plan: Plan) -> Kernel:
    k = plan.abi.begin(plan, plan.name)
    for job in plan.abi.jobs(plan, k):  # Work: one tile of D, and a range of K.
        k.section("Addresses of A")
        a = plan.feed_a.bind(job)  # Feed: from memory to the multiplier's registers.
        k.section("Addresses of B")
        b = plan.feed_b.bind(job)
        sums = Accumulator(plan, job, a, b)  # Mac: adds the products of one step.
        Pipeline(job, plan.tiling, sums.streams).run(sums.clear, sums.add_step)
        plan.sink.accept(job, sums.finish())  # Sink: the epilogue, or a workspace.
    return k


def finishing_kernel(plan: Plan) -> Kernel:
    """Adds up the partial sums that `gemm` left in the workspace, and runs the epilogue."""
    assert plan.second_name and isinstance(plan.work, SplitK)
    k = plan.abi.begin(plan, plan.second_name, label_prefix="finish_")
    plan.sink.complete(plan.work.finishing_job(k))
    return k
