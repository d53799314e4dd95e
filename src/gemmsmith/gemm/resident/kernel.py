"""Whether a call can keep A in registers, and which columns of which rows are this workgroup's.

Each row of tiles is cut into as many equal runs of columns as there are workgroups for. The test
rests on the arguments alone, so all workgroups agree.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from gemmsmith.gemm.job import Job, Span, difference, equals, size_of
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.resident.loop import ColumnLoop
from gemmsmith.gemm.resident.shape import MAPPING, OVERRUN
from gemmsmith.gemm.sink.stages import usual_names
from gemmsmith.lang import Condition, Kernel, Value
from gemmsmith.lang.buffers import LARGEST
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.grid import mapped, quick_divmod
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.spec.problem import SIZE_LIMIT

_LONGEST_RUN = 1 << 20
"""Columns, whose packed scales and vectors are then in reach of a descriptor."""


def with_resident_a(plan: Plan, k: Kernel) -> None:
    assert plan.resident is not None
    k.section("Whether A can stay in registers")
    m, n, batch = (size_of(k, axis) for axis in ("m", "n", "batch"))
    with k.scope():
        down = m.ceil_div(plan.tile[0])
        most, _ = quick_divmod(k, k.fetch("groups").at_most(SIZE_LIMIT), (down * batch).max(1))
        width = plan.resident.columns * plan.tiling.b.fragment.rows
        each, _ = quick_divmod(k, n.ceil_div(width) + most.max(1) - 1, most.max(1))
        run = (each * width).at_most(SIZE_LIMIT).named("run_of_columns")
        flaws = [*_flaws(plan, k, run), *(as_value(k, 0).where(x != 0, 1) for x in (most, n))]
        with k.instead(reduce(or_, flaws) == 0, "tile_by_tile"):
            ColumnLoop(plan, _job(plan, k, down, most, run)).run()


def _flaws(plan: Plan, k: Kernel, run: Value) -> Iterator[Value]:
    """Words that are all zero if the loop serves this call."""
    assert plan.resident is not None
    problem, epilogue, m = plan.problem, plan.sink.epilogue, size_of(k, "m")

    def unless(condition: Condition) -> Value:
        return as_value(k, 0).where(condition, 1)

    def out_of_reach(name: str, lines: Value, bits: int) -> Iterator[Value]:
        """Offsets have 31 bits."""
        span = lines.times_wide(k.fetch(f"ld{name}"))
        yield span.part(1)
        yield span.part(0) >> (LARGEST * 8 // bits).bit_length() - 1

    yield size_of(k, "k") ^ plan.resident.k
    yield unless(~equals(k.fetch("alpha"), 0))
    yield m % plan.sink.multiplied.run
    for stage in epilogue.stages:
        if stage.idle is not None:
            yield difference(k.fetch(stage.name), stage.idle)
    lines = {"a": k.constant(plan.tile[0]), "b": run + OVERRUN}
    for operand in problem.operands:
        if not operand.shuffled:
            yield from out_of_reach(operand.name, lines[operand.name], operand.format.bits)
        if beside := operand.rows_beside:
            yield from out_of_reach(beside[0], lines[operand.name], beside[1].format.bits)
    yield run // _LONGEST_RUN
    for tensor in epilogue.tensors:
        if tensor.shape == "mn" and tensor.name in usual_names(epilogue):
            yield from out_of_reach(tensor.name, lines["b"], tensor.format.bits)
            yield unless(k.fetch(f"ld{tensor.name}") >= m)


def _job(plan: Plan, k: Kernel, down: Value, across: Value, run: Value) -> Job:
    k.section("Find this workgroup's rows and columns")
    m, n, batches = (size_of(k, axis) for axis in ("m", "n", "batch"))
    order = plan.work.order
    number = k.variable(order.workgroup(k, down * across * batches), name="run")
    batch = k.variable(0, name="batch_index")
    with remarked(k, "Its batch"), k.when(batches > 1, "one_batch", rare=True):
        for variable, value in zip((batch, number), divmod(number, down * across), strict=True):
            variable.set(value)
    row, part = mapped(k, number, down, across, MAPPING)
    first_m, first_n = (row * order.tile_m).named("first_m"), (part * run).named("first_n")
    k.exit_if(first_n >= n, rare=True)
    rows = replace((m - first_m).min(order.tile_m), align=plan.sink.multiplied.run)
    spans = {
        "a": Span(row, first_m, rows.named("rows_m")),
        "b": Span(part, first_n, (n - first_n).min(run).named("rows_n")),
    }
    return Job(k, batch, spans, as_value(k, 0), size_of(k, "k"), order.rows)
