"""One job's sums: the feeds and the multiplier, joined by the K loop."""

from gemmsmith.gemm.banks import column_groups
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.mac.base import Step, Sums
from gemmsmith.gemm.pipeline import Pipeline
from gemmsmith.gemm.plan import Plan
from gemmsmith.ir.registers import File
from gemmsmith.lang import Kernel, Value


def products(plan: Plan, job: Job) -> Sums:
    k, shape, extra = job.k, plan.mac.shape, plan.input_sums
    k.section("Addresses of A")
    a = plan.feed_a.bind(job)
    k.section("Addresses of B")
    b = plan.feed_b.bind(job)
    packed = {feed.argument: feed.bind(job) for feed in plan.mac_feeds}

    groups, sums = _accumulators(k, plan, "sums", shape.file)
    scratch = _accumulators(k, plan, "partial", shape.scratch_file)[1] if shape.scratch_file else ()
    beside = extra and extra.bind(job, plan.mac)

    def clear() -> None:
        for group in groups:
            group.set(0)
        if beside:
            beside.clear()

    def multiply(tile: int, index: int) -> None:
        scales = {name: stream.registers(tile) for name, stream in packed.items()}
        operands = a.fragments(tile, index), b.fragments(tile, index)
        step = Step(plan.tiling, index, *operands, scales, scratch)
        plan.mac.multiply(k, sums, step)
        if beside:
            beside.multiply(step)

    Pipeline(job, plan.tiling, [*packed.values(), a, b]).run(clear, multiply)
    if beside:
        beside.publish()
    return sums


def _accumulators(k: Kernel, plan: Plan, name: str, file: File) -> tuple[list[Value], Sums]:
    size = plan.sum_registers // plan.tiling.b.count
    groups = [k.registers(n * size, name, file, bank) for bank, n in column_groups(plan.tiling)]
    columns = [column for group in groups for column in group.split(size)]
    return groups, [column.split(size // plan.tiling.a.count) for column in columns]
