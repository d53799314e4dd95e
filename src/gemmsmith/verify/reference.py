"""NumPy's answer to a call, and whether a kernel's results agree with it.

Sums may be taken in any order, so each element has an interval: the exact value, give or take
the worst that rounding can do. Rounding is monotonic, so a stored result must lie between that
interval's ends, each rounded to the output's format.
"""

import numpy as np

from gemmsmith.emu import Finding
from gemmsmith.launch.call import Call
from gemmsmith.launch.files.bufferfile import is_zero
from gemmsmith.launch.numbers import Array, dtype_of, round_to
from gemmsmith.spec.epilogue import Stage
from gemmsmith.spec.formats import F16, F32, I32, XF32, Format
from gemmsmith.spec.formula import Formula
from gemmsmith.spec.schemes import is_exact
from gemmsmith.verify import intervals
from gemmsmith.verify.complex import complex_mismatches
from gemmsmith.verify.intervals import Interval, exactly

_XF32_ERROR = 2.0**-9
"""Of a product whose factors are cut to ten fraction bits."""
_OF_A_ROW = 2.0**-22
"""Of a row's largest weight: what f32 loses on the way to any of them, or f16 below its range."""
_FLUSHING_F16 = ("gfx908", "gfx90a")
"""Targets whose matrix or dot instructions read an f16 below the normal range as zero."""


class _Reference:
    """Arrays are [batch, N, M], as D is stored. A grouped call has a batch of one."""

    def __init__(self, call: Call, exact_sums: bool) -> None:
        self.call, self.problem, self.size = call, call.problem, call.size
        self.exact_sums = exact_sums
        self.groups = call.arranged.group_sizes
        self.form = call.problem.scalars
        self.dtype = np.int64 if self.form == I32 else np.float64
        self.shape = (self.size.batch if self.groups is None else 1), self.size.n, self.size.m
        self.values = dict(call.values)
        if not self.size.k:
            self.values["alpha"] = 0
        self.inputs = {
            name: exactly(np.asarray(self.dtype(value))) for name, value in self.values.items()
        }
        self.absent: set[str] = set()
        for tensor in call.record.epilogue.inputs:
            if tensor.name in call.exact:
                array = call.exact[tensor.name].astype(self.dtype)
                if tensor.shape == "m":
                    array = self._by_column(array)
                given = exactly(array.swapaxes(1, 2) if tensor.shape == "n" else array)
                is_rounded = tensor.format == I32 != self.form
                self.inputs[tensor.name] = intervals.outwards(given, F32) if is_rounded else given
            elif tensor.optional:
                self.absent.add(tensor.name)
                self.inputs[tensor.name] = exactly(np.asarray(self.dtype(1)))

    def _by_column(self, by_group: Array) -> Array:
        if self.groups is None or len(by_group) == 1:
            return by_group
        return by_group[:, 0].repeat(self.groups, axis=0)[None]

    def _factor(self, side: str) -> Array:
        """An input as it is multiplied. Rounding it does not saturate."""
        values, form = self.call.exact[side], self.problem.operand(side).format.rounded_to
        return values.astype(dtype_of(form)).astype(np.float64) if form else values

    def _multiply(self, a: Array, b: Array) -> Array:
        if self.groups is None:
            return np.broadcast_to(_product(b, a.swapaxes(1, 2)), self.shape)
        parts = np.split(b[0], np.cumsum(self.groups)[:-1])
        products = [_product(part, a[n % len(a)].T) for n, part in enumerate(parts)]
        return np.concatenate(products)[None]

    def _summed(self, exact: Array, magnitude: Array, count: int, more: float = 0) -> Interval:
        """Some MFMAs and WMMAs cut instead of rounding, and some flush subnormals."""
        form = self.form
        if form == I32:
            return intervals.outwards(exactly(exact), I32)
        flushed = count * form.smallest * 2.0**form.mantissa * (magnitude > 0)
        slack = ((count + 2) * 2.0**-form.mantissa + more) * magnitude + flushed
        slack = np.where(np.isfinite(exact), np.where(magnitude > form.largest, np.inf, slack), 0)
        return Interval(exact - slack, exact + slack)

    def products(self) -> Interval:
        if self.values["alpha"] == 0:
            return exactly(np.zeros(self.shape, self.dtype))
        a, b = self._factor("a"), self._factor("b")
        exact = self._multiply(a, b)
        if self.problem.accumulator_type == I32:
            wrapped = intervals.outwards(exactly(exact), I32).low.astype(self.dtype)
            return intervals.outwards(exactly(wrapped), self.form)
        if self.exact_sums:
            return exactly(exact)
        a, b = np.abs(a), np.abs(b)
        cut = _XF32_ERROR * (XF32 in self.problem.formats)
        low, high = self._summed(exact, self._multiply(a, b), self.size.k, cut)
        if self.problem.a.repacked:
            lost = np.where(np.isfinite(exact), self._multiply(self._dequantising(a), b), 0)
            low, high = low - lost, high + lost
        tiny = F16.smallest * 2.0**F16.mantissa
        if (
            self.call.record.arch in _FLUSHING_F16
            and min(form.multiplied.bits for form in self.problem.formats) <= 16
        ):
            lost = self._multiply(a * (a < tiny), b) + self._multiply(a, b * (b < tiny))
            lost = np.where(np.isfinite(exact), lost, 0)
            low, high = low - lost, high + lost
        return Interval(low, high)

    def _dequantising(self, magnitudes: Array) -> Array:
        """How far each weight may be from its value when it is multiplied."""
        rounding = 0 if is_exact(self.problem.a) else 2.0 ** -(self.problem.b.format.mantissa + 1)
        largest = magnitudes.max(axis=-1, keepdims=True, initial=0)
        error: Array = rounding * magnitudes + _OF_A_ROW * largest
        return error

    def outputs(self) -> dict[str, Interval]:
        """Each as it is stored, before rounding to its format."""
        x, found = self.products(), {}
        for stage in self.call.record.epilogue.stages:
            if stage.kind in ("apply", "choose"):
                if (formula := self._formula(stage)) is not None:
                    x = intervals.evaluate(formula, x, self.inputs, self.form)
                    x = Interval(*(np.broadcast_to(end, self.shape) for end in x))
            elif stage.kind == "dither":
                x = _neighbours(x, self.problem.out)
            else:
                found[stage.name] = x if stage.kind == "store" else self._total(stage, x)
        return found

    def _formula(self, stage: Stage) -> Formula | None:
        """None if this call leaves the stage out."""
        if stage.kind == "choose":
            codes = [choice.code for choice in self.call.record.epilogue.activations]
            return stage.formulas[codes.index(int(self.values[stage.name]))]
        is_idle = stage.idle is not None and self.values[stage.name] == stage.idle
        return None if is_idle or stage.name in self.absent else stage.formulas[0]

    def _total(self, stage: Stage, x: Interval) -> Interval:
        if stage.kind == "amax":
            ends = (np.fmax.reduce(end, axis=None, initial=0) for end in intervals.magnitude(x))
            return Interval(*(np.reshape(end, (1, 1, 1)) for end in ends))
        if stage.kind == "sum":
            edges: list[int] = [] if self.groups is None else np.cumsum(self.groups)[:-1].tolist()
            low, high, magnitude = (
                np.concatenate([part.sum(1, keepdims=True) for part in np.split(end, edges, 1)])
                for end in (*x, intervals.magnitude(x).high)
            )
            count = self.size.n
            return Interval(
                self._summed(low, magnitude, count).low, self._summed(high, magnitude, count).high
            )
        # The sum comes from the tiles of the product, so without any there is none.
        source = self._factor(stage.kind.removeprefix("sum_"))
        if self.values["alpha"] == 0 or not self.size.m * self.size.n:
            source = np.zeros_like(source)
        exact, magnitude = (
            np.broadcast_to(each.sum(2)[:, None], (self.shape[0], 1, source.shape[1]))
            for each in (source, np.abs(source))
        )
        return self._summed(
            exact, magnitude, self.size.k, _XF32_ERROR * (self.problem.a.format == XF32)
        )


def _product(left: Array, right: Array) -> Array:
    if np.isfinite(left).all() and np.isfinite(right).all():
        return left @ right
    # BLAS may skip zeros, or pad with them, which changes where NaNs come out.
    slow: Array = np.einsum("...ik,...kj->...ij", left, right)
    return slow


def _neighbours(x: Interval, form: Format) -> Interval:
    def rounded(end: Array, way: np.ufunc) -> Array:
        place: Array | float = 1.0
        if form.bias is not None:
            place = np.maximum(
                np.exp2(np.floor(np.log2(np.abs(end))) - form.mantissa), form.smallest
            )
        return np.where(np.isfinite(end), way(end / place) * place, end)

    return Interval(rounded(x.low, np.floor), rounded(x.high, np.ceil))


def mismatches(call: Call, *, exact_sums: bool = False) -> list[Finding]:
    """`exact_sums` promises inputs so simple that no sum of products is rounded."""
    if call.problem.out.part:
        with np.errstate(all="ignore"):
            return complex_mismatches(call, exact_sums=exact_sums)
    findings = []
    with np.errstate(all="ignore"):
        for name, bounds in _Reference(call, exact_sums).outputs().items():
            findings += _compared(call, name, bounds)
    for name, buffer in call.workspace.items():
        if (name == "flags" or call.record.work.reduction == "atomic") and not is_zero(buffer):
            findings.append(Finding("mismatch", f"the kernel did not leave its {name} zero."))
    return findings


def _compared(call: Call, name: str, bounds: Interval) -> list[Finding]:
    tensor = call.record.epilogue[name]
    result, intact = call.stored(name)
    low, high = (round_to(end, tensor.format).astype(np.float64) for end in bounds)
    got = result.astype(np.float64)
    anything = np.isneginf(bounds.low) & np.isposinf(bounds.high)
    right = (low <= got) & (got <= high) | np.isnan(got) & np.isnan(low) | anything
    findings = []
    if not right.all():
        batch, line, element = at = tuple(np.argwhere(~right)[0])
        place = [batch] * call.arranged.batched + [element] + [line] * (tensor.shape == "mn")
        wanted = f"{low[at]:g} to {high[at]:g}" if low[at] < high[at] else f"{low[at]:g}"
        findings.append(
            Finding(
                "mismatch",
                f"{np.count_nonzero(~right):,} of {right.size:,} elements differ from NumPy's "
                f"result. The first is {name.upper()}[{', '.join(map(str, place))}], "
                f"which is {got[at]:g} and should be {wanted}.",
            )
        )
    if not intact:
        findings.append(
            Finding("bounds", f"the kernel wrote to a gap between elements of {name.upper()}.")
        )
    return findings
