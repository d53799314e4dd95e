"""The GEMM kernel, as Work x Feed x Mac x Sink."""

from gemmsmith.gemm.mac.base import Step, Sums
from gemmsmith.gemm.pipeline import Pipeline
from gemmsmith.gemm.plan import Plan
from gemmsmith.ir.registers import File
from gemmsmith.lang import Kernel, Value


def gemm(plan: Plan) -> Kernel:
    """D = alpha * op(A) * op(B) + beta * C. The plan holds every choice; this makes none."""
    k = Kernel(plan.name, plan.target, plan.tiling.threads, plan.arguments)
    job = plan.work.job(k)

    k.section("Addresses of A")
    a = plan.feed_a.bind(job)
    k.section("Addresses of B")
    b = plan.feed_b.bind(job)
    packed = {feed.argument: feed.bind(job) for feed in plan.mac_feeds}

    shape = plan.mac.shape
    every_sum, sums = _accumulators(k, plan, "sums", shape.file)
    scratch = _accumulators(k, plan, "partial", shape.scratch_file)[1] if shape.scratch_file else ()

    def multiply(tile: int, step: int) -> None:
        extras = {name: stream.registers(tile) for name, stream in packed.items()}
        operands = a.fragments(tile, step), b.fragments(tile, step)
        plan.mac.multiply(k, sums, Step(plan.tiling, step, *operands, extras, scratch))

    loop = Pipeline(job, plan.tiling, a, b, list(packed.values()))
    loop.run(clear=lambda: every_sum.set(0), multiply=multiply)
    plan.sink.accept(job, sums)
    return k


def _accumulators(k: Kernel, plan: Plan, name: str, file: File) -> tuple[Value, Sums]:
    whole = k.registers(plan.sum_registers, name, file)
    columns = whole.split(plan.sum_registers // plan.tiling.b.count)
    return whole, [column.split(column.reg.size // plan.tiling.a.count) for column in columns]
