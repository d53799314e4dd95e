"""The arguments, addresses and epilogue of a complex GEMM. `spec.parts` has the idea.

A row's two parts lie so far apart in the tile that one thread holds all four products of an
element, and the epilogue needs no exchange between lanes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.own import OwnAbi
from gemmsmith.gemm.job import Job, equals
from gemmsmith.gemm.plan import DoesNotFitError, Plan
from gemmsmith.gemm.rows import Offset, offset_along
from gemmsmith.gemm.settings import Settings
from gemmsmith.gemm.sink.sink import Sink
from gemmsmith.lang import Global, Kernel, Value, convert
from gemmsmith.lang.arguments import POINTER, Parameter, lay_out
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.mac.base import Accumulators
from gemmsmith.lang.tile.tiling import ROW, M, N, Tiling
from gemmsmith.spec.parts import FACTORS, PartRows, complex_epilogue
from gemmsmith.spec.problem import SIZE_LIMIT, Problem, Size

_REAL_ONLY = ("stream_k", "stores", "addressing")
_UNSHARED = ("split_k", "k_waves", "k_lanes")


def settings_for(settings: Settings) -> Settings:
    given = [name for name in _REAL_ONLY if getattr(settings, name)]
    given += [name for name in _UNSHARED if (getattr(settings, name) or 1) > 1]
    given += ["abi"] * (settings.abi not in (None, "gemmsmith"))
    if given:
        raise GemmsmithError(f"{given[0]} is for real types only. Leave it out.")
    return replace(settings, split_k=1, k_waves=1)


def _apart(tiling: Tiling, axis: str) -> int:
    """The rows of the tile between a real part and its imaginary one."""
    operand = tiling.a if axis == M else tiling.b
    within = set(tiling.result_elements.coordinates(axis))
    own = {first + each for first in operand.fragment_rows.coordinates(ROW) for each in within}
    starts = set(tiling.result_threads.coordinates(axis))
    for apart in sorted(own - {0}):
        real = {row for row in own if row % (2 * apart) < apart}
        is_paired = own == real | {row + apart for row in real}
        stays = all(s % (2 * apart) + row % apart < apart for s, row in product(starts, real))
        if is_paired and stays and operand.extent % (2 * apart) == 0:
            return apart
    raise DoesNotFitError(f"a lane needs an even number of rows of {operand.name.upper()}")


def _element(row: Any, apart: int) -> Any:
    """Which complex row this one is a part of."""
    return row // (2 * apart) * apart + row % apart


@dataclass(frozen=True)
class ComplexAbi(OwnAbi):
    def adopt(self, plan: Plan) -> Plan:
        for axis in (M, N):
            _apart(plan.tiling, axis)
        parts = {each.name: getattr(plan.sink, each.name) for each in fields(Sink)}
        parts["epilogue"] = complex_epilogue(plan.problem.stated)
        return replace(plan, sink=_ComplexSink(**parts))

    def planned(self, size: Size) -> Size:
        return size._replace(m=2 * size.m, n=2 * size.n)

    def stated_tile(self, plan: Plan) -> tuple[int, int, int]:
        m, n, block_k = plan.tile
        return m // 2, n // 2, block_k

    def parameters(self, plan: Plan) -> list[Parameter]:
        early, late = _arguments(plan.problem.stated)
        return lay_out(early | late)

    def begin(self, plan: Plan, name: str, label_prefix: str = "") -> Kernel:
        return _ComplexKernel(name, plan)

    def facts(self, plan: Plan) -> dict[str, str]:
        whole, tile = plan.problem.stated, "x".join(map(str, self.stated_tile(plan)))
        return {
            "computes": f"{whole.a} x {whole.b} -> {whole.out}, layout {whole.layout}, as a real "
            f"product whose tile holds {tile} complex elements",
            "also takes": ", ".join(FACTORS.values()),
            "stores": "one element a lane",
        }


def _arguments(problem: Problem) -> tuple[dict[str, str], dict[str, str]]:
    """Those that the first loads need, and the others."""
    scalar = str(convert.kind_of(problem.scalars))

    def of(matrices: str, factor: str) -> dict[str, str]:
        return {
            **dict.fromkeys((factor, FACTORS[factor]), scalar),
            **{f"ld{name}": "u32" for name in matrices},
            **dict.fromkeys(matrices, POINTER),
            **{f"stride_{name}": "u64" for name in matrices},
        }

    return dict.fromkeys(("m", "n", "k", "batch"), "u32") | of("ab", "alpha"), of("cd", "beta")


class _ComplexKernel(Kernel):
    """The other parts see the sizes of the real product."""

    def __init__(self, name: str, plan: Plan) -> None:
        early, late = _arguments(plan.problem.stated)
        super().__init__(name, plan.target, plan.tiling.threads, early, late, hoist_loads=False)
        self.apart = {"m": _apart(plan.tiling, M), "n": _apart(plan.tiling, N)}

    def fetch(self, name: str) -> Value:
        if name in self.apart:
            apart = self.apart[name]
            return self.as_passed(name).at_most(SIZE_LIMIT // 4).ceil_div(apart) * (2 * apart)
        return self.either_part(name) if name == "alpha" else self.as_passed(name)

    def as_passed(self, name: str) -> Value:
        return super().fetch(name)

    def either_part(self, name: str) -> Value:
        """A number that is zero only if the complex one is."""
        real, imaginary = self.as_passed(name), self.as_passed(FACTORS[name])
        return imaginary.where(equals(real, 0), real)


@offset_along.register
def _of_parts(rows: PartRows, k: Kernel, axis: str) -> Offset:
    assert isinstance(k, _ComplexKernel)
    name, leading = rows.name, k.fetch(f"ld{rows.name}") * 2
    if axis == "batch":
        stride = k.fetch(f"stride_{name}").part(0) * 2
        return lambda batch: batch * stride
    is_leading = rows.whole.operand(name).k_contiguous == (axis != "k")
    step = leading if is_leading else 2
    if axis == "k":
        return lambda along: along * step
    apart, last = k.apart[axis], k.as_passed(axis) - 1
    # The real product has a few rows more than there are, to end on a whole pair.
    return lambda row: _element(row, apart).min(last) * step + row // apart % 2


@dataclass(frozen=True)
class _ComplexSink(Sink):
    @property
    def _can_start_early(self) -> bool:
        return False

    def accept(self, job: Job, accumulators: Accumulators, prepared: object = None) -> None:
        k, whole = job.k, self.problem.stated
        assert isinstance(k, _ComplexKernel)
        k.section("Make each element of D from its four products, alpha, beta and C")
        corner, left = {}, {}
        for axis, side, along in (("m", "a", M), ("n", "b", N)):
            first = as_value(k, self.tiling.result_threads(k.thread, along)).per_lane()
            corner[axis] = _element(first + job.spans[side].first, k.apart[axis])
            left[axis] = (k.as_passed(axis) - corner[axis]).signed
        starts = {name: job.address(name, whole.out, corner["m"], corner["n"]) for name in "cd"}
        leading = {name: k.fetch(f"ld{name}") for name in "cd"}
        factors = {name: (k.as_passed(name), k.as_passed(other)) for name, other in FACTORS.items()}
        has_c = k.either_part("beta")
        size, kind = whole.out.bits // 8, convert.kind_of(whole.scalars)
        for m, n, products in self._blocks(k, accumulators):
            with k.scope(), k.when((left["m"] > m) & (left["n"] > n)):
                c, d = (
                    Global(leading[x].times_wide(n * size) + starts[x]) + m * size for x in "cd"
                )
                result = k.registers(2 * kind.size)
                parts = [each.view(kind) for each in result.split(kind.size)]
                _set(parts, _times(factors["alpha"], _joined(list(products), whole)))
                with k.when(~equals(has_c, 0), "without_c"):
                    given = [each.view(kind) for each in c.load(size).split(kind.size)]
                    addend = _times(factors["beta"], given)
                    _set(parts, [x + y for x, y in zip(parts, addend, strict=True)])
                d.store(result)

    def _blocks(
        self, k: "_ComplexKernel", accumulators: Accumulators
    ) -> Iterator[tuple[int, int, Iterator[Value]]]:
        """Each element's row and column from the lane's first, and its four products."""
        tiling, elements = self.tiling, self.tiling.result_elements
        down, across = (each.fragment_rows.coordinates(ROW) for each in tiling.operands)
        places = {
            (m + elements(index, M), n + elements(index, N)): (tile, index)
            for n, column in zip(across, accumulators, strict=True)
            for m, tile in zip(down, column, strict=True)
            for index in range(elements.size)
        }
        form, apart_m, apart_n = self.problem.accumulator_type, k.apart["m"], k.apart["n"]
        for m, n in places:
            if m // apart_m % 2 == n // apart_n % 2 == 0:
                four = [places[each] for each in product((m, m + apart_m), (n, n + apart_n))]
                read = (convert.element(tile, form, index).per_lane() for tile, index in four)
                yield _element(m, apart_m), _element(n, apart_n), read


def _joined(products: list[Value], problem: Problem) -> list[Value]:
    """From real x real, real x imaginary, imaginary x real and imaginary x imaginary."""
    rr, ri, ir, ii = products
    a, b = (each.conjugated for each in problem.operands)
    real = rr - ii if a == b else rr + ii
    if a != b:
        return [real, ri - ir if a else ir - ri]
    return [real, -(ri + ir) if a else ri + ir]


def _times(factor: tuple[Value, Value], number: list[Value]) -> list[Value]:
    (x, y), (real, imaginary) = factor, number
    return [real * x - imaginary * y, real * y + imaginary * x]


def _set(parts: list[Value], numbers: list[Value]) -> None:
    for part, number in zip(parts, numbers, strict=True):
        part.set(number)
