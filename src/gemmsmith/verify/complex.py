"""NumPy's answer to a call of a complex kernel."""

import numpy as np

from gemmsmith.emu import Finding
from gemmsmith.launch.call import Call
from gemmsmith.spec.parts import FACTORS


def complex_mismatches(call: Call, *, exact_sums: bool) -> list[Finding]:
    """Each part may be off by the worst that rounding does to the magnitudes that went into it."""
    problem, size = call.problem, call.size
    alpha, beta = map(call.arranged.factor, FACTORS)
    wanted = np.zeros((size.batch, size.n, size.m), complex)
    magnitude = np.zeros(wanted.shape)
    if alpha:
        a, b = (
            call.exact[each.name].conj() if each.conjugated else call.exact[each.name]
            for each in problem.operands
        )
        wanted += alpha * (b @ a.swapaxes(1, 2))
        magnitude += abs(alpha) * (np.abs(b) @ np.abs(a).swapaxes(1, 2))
    if beta:
        wanted += beta * call.exact["c"]
        magnitude += np.abs(beta * call.exact["c"])
    form, roundings = problem.scalars, 4 * (2 + (0 if exact_sums else size.k))
    slack = roundings * (2.0**-form.mantissa * magnitude + form.smallest * 2.0**form.mantissa)
    got, intact = call.stored()
    # Which parts an overflow or a NaN reaches depends on the order of the products.
    wrong = ~(np.abs(got - wanted) <= slack) & (magnitude <= form.largest)
    findings = []
    if wrong.any():
        batch, line, element = at = tuple(np.argwhere(wrong)[0])
        place = ", ".join(map(str, [batch] * call.arranged.batched + [element, line]))
        findings.append(
            Finding(
                "mismatch",
                f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements differ from NumPy's "
                f"result. The first is D[{place}], which is {got[at]:g} and should be "
                f"{wanted[at]:g}.",
            )
        )
    if not intact:
        findings.append(Finding("bounds", "the kernel wrote to a gap between elements of D."))
    return findings
