"""What to try against each kind of stall."""

from collections.abc import Mapping

import numpy as np

from gemmsmith.timing.core import Stall
from gemmsmith.timing.costs import Kind
from gemmsmith.timing.trace import Trace

STALL_NAMES = {
    Stall.NONE: "none",
    Stall.DEPENDENCE: "waits for an operand",
    Stall.MATRIX: "matrix unit busy",
    Stall.VECTOR: "vector ALU busy",
    Stall.MEMORY: "waits for memory",
    Stall.LDS: "waits for LDS",
    Stall.SCALAR_MEMORY: "waits for a scalar load",
    Stall.BARRIER: "waits at a barrier",
    Stall.LDS_QUEUE: "LDS queue full",
    Stall.MEMORY_QUEUE: "memory queue full",
    Stall.FLAG: "waits for another workgroup",
}
_ADVICE = {
    Stall.DEPENDENCE: "Put independent instructions between it and the one it needs.",
    Stall.VECTOR: "Move vector arithmetic out of the loop, or onto the scalar ALU.",
    Stall.MEMORY: "Issue the loads earlier: prefetch another step, or wait for fewer of them.",
    Stall.LDS: "Read LDS further ahead of its use, or wait for fewer reads.",
    Stall.SCALAR_MEMORY: "Issue scalar loads together and early, or preload the arguments.",
    Stall.BARRIER: "The slowest wave sets the pace: mend the other stalls, or use fewer barriers.",
    Stall.LDS_QUEUE: "Spread LDS accesses between the matrix instructions, or make them wider.",
    Stall.MEMORY_QUEUE: "Spread the accesses out, and have each cover whole cache lines.",
    Stall.FLAG: "Have the other workgroup publish sooner, or split K fewer ways.",
}
_SATURATED, _CONFLICTED = 0.8, 1.2


def advise(reason: Stall, row: int, trace: Trace, utilisation: Mapping[str, float]) -> str:
    """For the instruction in this row of the trace's costs."""
    if reason in (Stall.LDS, Stall.LDS_QUEUE) and (factor := conflict_factor(trace)) > _CONFLICTED:
        return f"Bank conflicts make LDS {factor:.1f} times slower. Pad or swizzle its layout."
    if reason in (Stall.MEMORY, Stall.MEMORY_QUEUE):
        first, last = trace.loop.laps[0]
        in_loop = row in trace.steps["op"][first : last + 1]
        kinds = trace.costs["kind"][trace.steps["op"][: np.argmax(trace.steps["op"] == row) + 1]]
        accesses = kinds[(kinds >= Kind.LOAD) & (kinds <= Kind.ATOMIC)]
        if len(accesses) and accesses[-1] != Kind.LOAD:
            return "Store whole cache lines, or overlap the stores with another tile's loop."
        if utilisation["memory bandwidth"] > _SATURATED:
            return "Memory is saturated: only fewer bytes will help."
        if max(utilisation["l2 bandwidth"], utilisation["fabric bandwidth"]) > _SATURATED:
            return "The caches are saturated. Use a larger tile, or order tiles to share more."
        if not in_loop:
            return "Nothing hides this outside the loop. Load sooner, or fit a second workgroup."
    return _ADVICE.get(reason, "")


def conflict_factor(trace: Trace) -> float:
    """The cycles of LDS, over what they would be with no bank conflict."""
    steps = trace.steps[trace.costs["kind"][trace.steps["op"]] == Kind.LDS]
    least = float(steps["tags"] @ steps["weight"])
    return float(steps["size"] @ steps["weight"]) / least if least else 1
