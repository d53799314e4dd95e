"""An estimate's figures, as lines of text and as JSON."""

from typing import Any

from gemmsmith.emu.loading.names import source_name
from gemmsmith.timing.advice import conflict_factor
from gemmsmith.timing.estimate import Estimate, Stalled


def headline(estimate: Estimate) -> str:
    return f"Estimated {_time(estimate.time_us)} on {estimate.device.name} ({estimate.accuracy})"


def facts(estimate: Estimate) -> dict[str, str]:
    """A line for each heading."""
    constants, timed, occupancy = estimate.device.constants, estimate.timed, estimate.occupancy
    workload = estimate.sampled.workload
    lines = {}
    if estimate.executed_flops:
        rate = estimate.executed_tflops if estimate.tflops is None else estimate.tflops
        lines["Rate"] = (
            f"{_figure(rate)} TFLOP/s{' executed' * (estimate.tflops is None)}, "
            f"{rate / estimate.roofline_tflops if rate else 0:.0%} of the roofline's "
            f"{_figure(estimate.roofline_tflops)}"
        )
    gbs = estimate.cold_bytes / estimate.time_us / 1e3
    lines["Memory"] = (
        f"{_figure(gbs)} GB/s, {gbs / constants.memory_gbs:.0%} of the peak's "
        f"{constants.memory_gbs:,.0f}"
    ) + (
        f", and {_figure(estimate.gbs - gbs)} GB/s from the warm cache"
        if estimate.warm
        else ", with cold caches"
    )
    lines["Bound by"] = estimate.bound_by
    if timed.clock_mhz < constants.clock_mhz:
        lines["Clock"] = (
            f"{timed.clock_mhz:,.0f} of {constants.clock_mhz:,.0f} MHz, under the power limit"
        )
    if spills := _spills(estimate):
        lines["Spills"] = spills
    busy = f"matrix units {estimate.matrix_busy:.1%} busy"
    if estimate.has_loop:
        iterations = _counted(round(workload.typical.loop.total), "iteration")
        lines["Main loop"] = f"{estimate.loop_cycles:,.0f} cycles an iteration, {iterations}"
        lines["Main loop"] += f", {busy}" * estimate.uses_matrix_unit
    elif estimate.uses_matrix_unit:
        lines["Multiplies"] = f"{estimate.loop_cycles:,.0f} cycles of straight code, {busy}"
    if (factor := conflict_factor(workload.typical)) > 1.005:
        lines["LDS"] = f"bank conflicts take {factor:.2f} times the cycles"
    lines["Occupancy"] = (
        f"{_counted(occupancy.workgroups, 'workgroup')} of {_counted(occupancy.waves, 'wave')} "
        f"on a compute unit, limited by {occupancy.limit}"
    )
    lines["Grid"] = f"{_counted(workload.workgroups, 'workgroup')} in {timed.rounds:,.2f} rounds"
    if (idle := constants.compute_units - workload.workgroups) > 0:
        lines["Grid"] += f"; {idle:,} of {constants.compute_units:,} compute units have no work"
    shares = (f"{name} {time / estimate.time_us:.0%}" for name, time in estimate.phases.items())
    lines["Time"] = ", ".join(shares)
    return lines


def _spills(estimate: Estimate) -> str:
    parts = []
    if count := estimate.spilled_registers:
        parts.append(_counted(count, "vector register"))
    if share := estimate.sampled.workload.scratch_share:
        size = estimate.code.kernel(estimate.kernel).scratch_bytes
        parts.append(f"{size:,} bytes of scratch a lane, in {share:.0%} of memory instructions")
    return "; ".join(parts)


def place(stall: Stalled) -> str:
    return f"line {stall.line}" if stall.line else f"{stall.address:#x}"


def comparison(first: Estimate, second: Estimate) -> str:
    return (
        f"By these estimates the second takes {second.time_us / first.time_us:.2f} times as long."
    )


def as_text(estimate: Estimate) -> str:
    title = "".join(
        filter(str.isprintable, f"{estimate.code.name}: {source_name(estimate.kernel)}")
    )
    lines = [title, headline(estimate)]
    lines += [f"  {heading:11}{line}" for heading, line in facts(estimate).items()]
    if stalls := estimate.stalls():
        lines.append("Longest stalls, as shares of a wave's time:")
    advised = set()
    for stall in stalls:
        lines.append(f"  {stall.share:5.1%}  {place(stall)}: {stall.text}  ({stall.reason})")
        if stall.advice and stall.advice not in advised:
            advised.add(stall.advice)
            lines.append(f"         {stall.advice}")
    return "\n".join(lines)


def as_json(estimate: Estimate) -> dict[str, Any]:
    device = estimate.device
    figures = (
        *("time_us", "tflops", "loop_cycles", "matrix_busy", "bound_by", "executed_tflops"),
        *("roofline_tflops", "peak_tflops", "gbs", "phases", "utilisation", "kernel"),
        *("warm", "has_loop", "spilled_registers"),
    )
    return {
        **{name: getattr(estimate, name) for name in figures},
        "device": device.name,
        "accuracy": f"estimate, {estimate.accuracy}",
        "error": estimate.error and estimate.error.errors,
        "clock_mhz": estimate.timed.clock_mhz,
        "workgroups": estimate.sampled.workload.workgroups,
        "rounds": estimate.timed.rounds,
        "occupancy": estimate.occupancy._asdict(),
        "stalls": [stall._asdict() for stall in estimate.stalls()],
    }


def _time(microseconds: float) -> str:
    if microseconds >= 1e4:
        return f"{_figure(microseconds / 1e3)} ms"
    return f"{_figure(microseconds)} us"


def _figure(value: float) -> str:
    """Three digits, or all of a larger number's."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
