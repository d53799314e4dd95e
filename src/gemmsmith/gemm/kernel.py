"""The GEMM kernel, in the tile layer. The plan holds every choice; this makes none."""

from dataclasses import replace
from functools import partial

from gemmsmith.gemm.inputs import input_tile
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.work.kinds import SplitK
from gemmsmith.lang import Kernel, Mma, Pipeline


def gemm(plan: Plan) -> Kernel:
    k = plan.abi.begin(plan, plan.name)
    if plan.resident:
        from gemmsmith.gemm.resident.kernel import with_resident_a

        with_resident_a(plan, k)  # A call with that K ends there.
    mma = Mma(k, plan.mac, plan.tiling, plan.problem.accumulator_type)
    for job in plan.abi.jobs(plan, k):  # One tile of D, and a range of K.
        a, b = input_tile(plan, job, "a"), input_tile(plan, job, "b").T
        end = replace(job.k_end, align=plan.problem.k_multiple)
        with Pipeline(k, end, plan.tiling.block_k, job.k_begin) as loop:
            product = loop.accumulator(mma)
            a_block = loop.load(a, mma.a, via=plan.feed_a, name="a")
            b_block = loop.load(b, mma.b, via=plan.feed_b, name="b")
            loop.mma(product, a_block, b_block)
            if plan.stagger > 1:
                loop.stagger(job.spans["a"].index % plan.stagger * plan.stagger_blocks)
            if plan.sink.starts_early:
                loop.meanwhile(partial(plan.sink.start, job))
            if plan.input_totals:  # A bias gradient is a second product, with ones.
                totals = plan.input_totals.declare(loop, mma, a_block, b_block)
        if plan.input_totals:
            plan.input_totals.publish(job, totals)
        plan.sink.accept(job, product.columns, *loop.results)  # The epilogue, or a workspace.
    return k


def finishing_kernel(plan: Plan) -> Kernel:
    """Adds up the partial sums that `gemm` left in the workspace, and runs the epilogue."""
    assert plan.second_name and isinstance(plan.work, SplitK)
    k = plan.abi.begin(plan, plan.second_name, label_prefix="finish_")
    plan.sink.complete(plan.work.finishing_job(k))
    return k
