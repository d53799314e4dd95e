"""A plan in words, for the top of the assembly and the summary."""

from collections.abc import Iterator

from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.work.kinds import Persistent, SplitK, StreamK
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.fusion import Fused, Fusion
from gemmsmith.spec.operand import Operand
from gemmsmith.spec.schemes import is_exact

_ALWAYS = ("alpha", "beta", "c", "d")


def facts(plan: Plan) -> dict[str, str]:
    problem, tiling, epilogue = plan.problem, plan.tiling, plan.sink.epilogue
    layout = " ".join(problem.order)
    *grid, slices = plan.waves
    waves = "x".join(map(str, plan.waves if slices > 1 else grid))
    buffers = plan.lds_buffers if plan.loop_lds_bytes else 0
    extras = [each for each in epilogue.tensors if each.name not in _ALWAYS]
    described = {
        "computes": f"{problem.a} x {problem.b} -> {problem.out}, {layout}, "
        f"accumulates in {problem.accumulator_type}",
        "weights": _weights(problem.a),
        "tile": f"{'x'.join(map(str, plan.tile))} on {waves} waves of {plan.target.wave_size}",
        "work": _work(plan),
        "short K": _resident(plan),
        "multiplier": f"{plan.mac.atom.name}, {tiling.a.count}x{tiling.b.count} fragments a wave",
        "feeds": f"A {plan.feed_a.kind}, B {plan.feed_b.kind}",
        "stagger": f"{plan.stagger} rows of tiles begin at different K" * (plan.stagger > 1),
        "multicast": "where launched in clusters" * plan.work.order.takes_clusters,
        "LDS": f"{plan.lds_bytes:,} bytes"
        + {0: "", 1: " in 1 buffer"}.get(buffers, f" in {buffers} buffers"),
        "applies": ", then ".join(_functions(epilogue)),
        "also takes": ", ".join(str(each) for each in extras if each.name not in epilogue.outputs),
        "also gives": ", ".join(str(each) for each in extras if each.name in epilogue.outputs),
        "stores": f"up to {plan.sink.layout.store_bytes} bytes a lane",
    } | plan.abi.facts(plan)
    return {name: text for name, text in described.items() if text}


def _weights(a: Operand) -> str:
    if not a.repacked:
        return ""
    groups = f"groups of {a.scales.k} with {a.scales.format} scales" if a.scales else "whole rows"
    extras = {"zero points": a.zero_points, "minimums": a.minimums, "super scales": a.super_scales}
    named = [name for name, given in extras.items() if given]
    return f"{' and '.join((groups, *named))}, {a.bits_per_element:.3g} bits each"


def _functions(epilogue: Epilogue) -> Iterator[str]:
    fusion = epilogue.fusion if isinstance(epilogue, Fused) else Fusion()
    if epilogue.activations:
        yield f"one of {', '.join(choice.name for choice in epilogue.activations)}"
    elif fusion.activation not in (None, "", "none"):
        yield str(fusion.activation)
    if fusion.function:
        yield fusion.function.name


def _resident(plan: Plan) -> str:
    if not (resident := plan.resident):
        return ""
    columns = resident.columns * plan.tiling.b.fragment.rows
    of_b = f"B passes through {resident.buffers} buffers of {columns} columns"
    return f"where K is {resident.k}, A stays in registers and {of_b}"


def _work(plan: Plan) -> str:
    work, partials = plan.work, plan.sink.partials
    if isinstance(work, StreamK):
        return f"Stream-K ({work.form}) on {work.groups} workgroups, with a workspace"
    if isinstance(work, Persistent):
        return f"{work.groups} persistent workgroups"
    if isinstance(work, SplitK) and partials:
        where = "in the kernel" if partials.reduction == "fused" else "for a second kernel"
        verb = "added atomically" if work.one_slot else "gathered"
        return f"K split {work.splits} ways, {verb} in a workspace {where}"
    return "one workgroup for each tile"


def notes(plan: Plan) -> list[str]:
    """What a caller should know about the numbers."""
    found = []
    for operand in plan.tiling.operands:
        stored, used = operand.source.format, operand.fragment.format
        if operand.source.repacked:
            how = "exactly" if is_exact(operand.source) else "rounding each weight once"
            found.append(
                f"A is repacked for {plan.target.name}, and dequantised in registers to {used}, "
                f"{how}."
            )
        elif stored.rounded_to:
            found.append(
                f"{operand.name.upper()} is rounded from {stored.stored} to the nearest "
                f"{stored.rounded_to}. What that cannot hold becomes infinite or NaN."
            )
        elif (scales := operand.source.scales) and stored.scaled and not used.scaled:
            found.append(
                f"{operand.name.upper()} is dequantised, in blocks of {scales.k}, to {used}, "
                "which is exact for values from 2^-126 to below 2^128."
            )
        elif stored != used:
            found.append(f"{operand.name.upper()} is converted from {stored} to {used}, exactly.")
    return found


def preamble(plan: Plan) -> str:
    lines = [f"{name + ':':12}{text}" for name, text in facts(plan).items()]
    heading = (
        f"A GEMM for {plan.target.name}, written by gemmsmith. kernel.json says how to launch it."
    )
    return "\n".join([heading, "", *lines, *notes(plan)])
