"""A worker's part of a build: write one kernel, and check it if asked."""

from math import prod
from typing import TYPE_CHECKING, NamedTuple

from gemmsmith.artifacts.build import build
from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.collector import collector_paused
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.plan import DoesNotFitError, Plan
from gemmsmith.gemm.request import Request
from gemmsmith.ir.program import Program
from gemmsmith.spec.problem import Size
from gemmsmith.tensile.fitting import PLANNING_SIZE, Fit, fit, planned, spelt_out
from gemmsmith.tensile.solutions import SolutionRequest

if TYPE_CHECKING:
    from gemmsmith.emu import Finding

_OWN_SIZES = 2
_MOST_PRODUCTS = 1 << 24
_MOST_TILES = 64
"""With `_MOST_PRODUCTS`, what the emulator checks in a second or two."""


class Order(NamedTuple):
    request: Request
    base: Request
    asked: SolutionRequest
    """What the request was made from, in case it proves too large."""
    check_at: list[Size] | None
    """The file's own sizes, if the kernel is to be checked."""


class Made(NamedTuple):
    kernel: GemmKernel
    refit: Fit | None
    checked: list[str]
    findings: "list[Finding]"


def make(order: Order) -> Made | str:
    """The kernel, or why there is none. Only allocation can tell whether a plan really fits."""
    written: dict[Request, tuple[Plan, list[Program]]] = {}

    @collector_paused()
    def attempt(request: Request) -> Request | GemmsmithError:
        try:
            plan, programs = generate(request.planner(PLANNING_SIZE), advise=False)
        except GemmsmithError as error:
            refusal = planned(request)
            return refusal if isinstance(refusal, GemmsmithError) else DoesNotFitError(error)
        written[exact := spelt_out(request, plan)] = plan, programs
        return exact

    request, refit = attempt(order.request), None
    try:
        if isinstance(request, GemmsmithError):
            tile = order.asked.tile or order.request.planner(PLANNING_SIZE).settings.tile
            refit = fit(order.base, order.asked._replace(tile=tile), attempt)
            request = refit.request
        kernel = build(*written[request])
    except GemmsmithError as reason:
        return str(reason).rstrip(".")
    if order.check_at is None:
        return Made(kernel, refit, [], [])
    return Made(kernel, refit, *_check(kernel, order.check_at))


def _check(kernel: GemmKernel, sizes: list[Size]) -> "tuple[list[str], list[Finding]]":
    """Down every path, and at the largest of the file's that are small."""
    # The emulator is slow to import, and most workers never need it.
    from gemmsmith.artifacts.load import load_assembly
    from gemmsmith.verify.cases import check_paths
    from gemmsmith.verify.samples import Case

    record = kernel.record
    small = [
        size
        for size in sizes
        if prod(size) <= _MOST_PRODUCTS
        and size.k % record.multiples.k == 0
        and sum(record.schedule(size).workgroups) <= _MOST_TILES
    ]
    own = [Case(size, beta=1) for size in sorted(small, key=prod)[-_OWN_SIZES:]]
    checked = check_paths(load_assembly(kernel.assembly), record, brief=True, also=own)
    return [str(case) for case in checked.ran], checked.findings
