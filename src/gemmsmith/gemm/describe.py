"""A plan in words, for the top of the assembly and the summary."""

from gemmsmith.gemm.plan import Plan
from gemmsmith.spec.formats import MX_BLOCK


def facts(plan: Plan) -> dict[str, str]:
    problem, tiling = plan.problem, plan.tiling
    inputs = " x ".join(map(str, (problem.a, problem.b)))
    return {
        "computes": f"{inputs} -> {problem.out}, layout {problem.layout}, sums in {problem.sums}",
        "tile": "x".join(map(str, plan.tile))
        + f" on {plan.waves[0]}x{plan.waves[1]} waves of {plan.target.wave_size}",
        "multiplier": f"{plan.mac.shape.name}, {tiling.a.count}x{tiling.b.count} fragments a wave",
        "feeds": f"A {plan.feed_a.kind}, B {plan.feed_b.kind}",
        "LDS": f"{plan.lds_bytes:,} bytes"
        + (
            f" in {plan.lds_buffers} buffer{'s' * (plan.lds_buffers > 1)}" if plan.lds_bytes else ""
        ),
        "stores": f"{plan.sink.store_bytes} bytes a lane",
    }


def notes(plan: Plan) -> list[str]:
    """What a caller should know about the numbers."""
    found = []
    for side in plan.tiling.sides:
        stored, used = side.source.format, side.port.format
        if stored.scaled and not used.scaled:
            found.append(
                f"{side.name.upper()} is scaled by its blocks of {MX_BLOCK} and widened to {used}, "
                "which is exact for values from 2^-126 to below 2^128."
            )
        elif stored != used:
            found.append(f"{side.name.upper()} is widened from {stored} to {used}, exactly.")
    return found


def preamble(plan: Plan) -> str:
    lines = [f"{name + ':':12}{text}" for name, text in facts(plan).items()]
    heading = f"D = alpha * op(A) * op(B) + beta * C for {plan.target.name}, written by gemmsmith."
    return "\n".join([heading, "", *lines, *notes(plan)])
