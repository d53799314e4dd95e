"""NumPy's answer to a call, and whether a kernel's result agrees with it.

Sums may be taken in any order, so each element has an interval: the exact value, give or take
the worst that rounding in the sums can do. Rounding is monotonic, so the result must lie between
that interval's ends, each rounded to the output format.
"""

import numpy as np

from gemmsmith.emu import Finding
from gemmsmith.runtime.call import Call
from gemmsmith.runtime.numbers import Array, round_to
from gemmsmith.spec.formats import I32, XF32

_XF32_ERROR = 2.0**-9
"""Of a product whose factors are cut to ten fraction bits."""


def bounds(call: Call, *, exact_sums: bool = False) -> tuple[Array, Array]:
    """The least and greatest right result, as [batch, M, N] of float64.

    `exact_sums` promises inputs so simple that no sum is rounded.
    """
    problem, size = call.problem, call.size
    shape = size.batch, size.m, size.n
    a, b = call.a, call.b.swapaxes(1, 2)
    with np.errstate(all="ignore"):
        product = np.zeros(shape)
        old = np.zeros(shape)
        if call.alpha != 0 and size.k:
            product += a @ b if np.isfinite(a).all() and np.isfinite(b).all() else _slowly(a, b)
        if call.beta != 0 and call.c is not None:
            old += call.c.astype(np.float64).swapaxes(1, 2)
        if problem.sums == I32:
            product = product.astype(np.int64).astype(np.int32).astype(np.float64)
        if problem.scalars == I32:
            wrapped = int(call.alpha) * product.astype(np.int64) + int(call.beta) * old.astype(
                np.int64
            )
            exact = wrapped.astype(np.int32).astype(np.float64)
            return exact, exact
        exact = (call.alpha * product if size.k else product) + call.beta * old
        slack = 0.0 if exact_sums else _slack(call, a, b, old)
        slack = np.where(np.isfinite(exact), slack, 0)
        low, high = (round_to(exact + way * slack, problem.out) for way in (-1, 1))
        return low.astype(np.float64), high.astype(np.float64)


def _slowly(a: Array, b: Array) -> Array:
    """BLAS may skip zeros, or pad with them, which changes where NaNs come out."""
    product: Array = np.einsum("...mk,...kn->...mn", a, b)
    return product


def _slack(call: Call, a: Array, b: Array, old: Array) -> Array:
    problem, k = call.problem, call.size.k
    sums = problem.scalars
    # Some multipliers cut instead of rounding, and some flush what is below the normal range.
    relative = (k + 4) * 2.0**-sums.mantissa + _XF32_ERROR * (XF32 in (problem.a, problem.b))
    flushed = (k + 1) * sums.smallest * 2.0**sums.mantissa
    magnitude = np.abs(a) @ np.abs(b) if call.alpha != 0 else np.zeros(())
    scaled = (abs(call.alpha) * magnitude if k else 0) + np.abs(call.beta * old)
    slack = relative * scaled + flushed * max(1.0, abs(call.alpha)) * (scaled > 0)
    return np.where(np.maximum(magnitude, scaled) > sums.largest, np.inf, slack)


def mismatches(call: Call, *, exact_sums: bool = False) -> list[Finding]:
    result, intact = call.result()
    low, high = bounds(call, exact_sums=exact_sums)
    with np.errstate(invalid="ignore"):
        got = result.astype(np.float64)
    unbounded = np.isneginf(low) & np.isposinf(high)
    right = (low <= got) & (got <= high) | np.isnan(got) & np.isnan(low) | unbounded
    findings = []
    if not right.all():
        at = tuple(np.argwhere(~right)[0])
        place = ", ".join(map(str, at if call.operands.batched else at[1:]))
        wanted = f"{low[at]:g}" if low[at] >= high[at] else f"{low[at]:g} to {high[at]:g}"
        findings.append(
            Finding(
                "mismatch",
                f"{np.count_nonzero(~right):,} of {right.size:,} elements differ from NumPy's "
                f"result. The first is D[{place}], which is {got[at]:g} and should be {wanted}.",
            )
        )
    if not intact:
        findings.append(Finding("bounds", "the kernel wrote to the gap between two columns of D."))
    return findings
