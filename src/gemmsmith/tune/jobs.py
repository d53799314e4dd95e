"""What workers do. Each job is pure, and its result is plain data that JSON can hold."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import astuple
from itertools import chain, islice
from typing import Any, NamedTuple

from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.artifacts.kept import Packed
from gemmsmith.artifacts.library import build_pinned
from gemmsmith.collector import collector_paused
from gemmsmith.devices import Device
from gemmsmith.emu import load_code_object
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.candidates import candidates, cheap_us, pinned
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request
from gemmsmith.launch.binding import blank_launches
from gemmsmith.launch.work import work_of
from gemmsmith.spec.problem import Size
from gemmsmith.timing.estimate import estimate
from gemmsmith.timing.workload import NOTHING_KNOWN
from gemmsmith.verify.cases import check_paths

_STREAMED_ONE_IN = 10
"""Stream-K's workgroups all differ, so timing one such kernel costs as much as ten others."""
_LOOK_AHEAD = 6
_Settings = tuple[tuple[str, str], ...]


class Timing(NamedTuple):
    time_us: float
    resident: int
    """Workgroups that a compute unit holds at once."""
    unmeasured: str | None = None
    """Why the device's error says nothing of this time."""


class PlanJob(NamedTuple):
    request: Request
    size: Size
    wanted: int
    """How many candidates."""
    warm: bool
    favourite_fits: bool = True
    """If not, kernels are written until one does, as `gemm` would."""


class ForecastJob(NamedTuple):
    request: Request
    sizes: Sequence[Size]
    warm: bool


class KernelJob(NamedTuple):
    request: Request
    """Tells the sender whose result it is."""
    packed: Packed
    sizes: Sequence[Size] = ()
    reading_c: Container[Size] = ()
    """Those of the sizes that are timed with beta 1."""


def plan(job: PlanJob) -> list[tuple[str | None, _Settings]] | str:
    """The tile and settings of what `gemm` writes and of the next few, or why there are none."""
    request, size, count, warm, favourite_fits = job
    try:
        ranked = candidates(request, size, warm)
        if not (favourite_fits and (untuned := next(ranked, None))):
            untuned = pinned(request, generate(request.planner(size))[0])
        others = (each for each in ranked if each != untuned)
        found = list(islice(_affordable(chain([untuned], others), count), count))
    except GemmsmithError as error:
        return str(error)
    return [(each.tile, each.settings) for each in found]


def _affordable(ranked: Iterator[Request], count: int) -> Iterator[Request]:
    """Stream-K beyond its share comes after all the others, which matters if it was asked for."""
    put_off, share = [], count // _STREAMED_ONE_IN
    for rank, each in enumerate(islice(ranked, _LOOK_AHEAD * count)):
        if rank and "stream_k" in dict(each.settings) and (share := share - 1) < 0:
            put_off.append(each)
        else:
            yield each
    yield from put_off


def forecast(job: ForecastJob) -> list[float]:
    """The planner's microseconds at each size."""
    return [float(f"{cheap_us(job.request, size, job.warm):.6g}") for size in job.sizes]


@collector_paused()
def build(request: Request) -> Packed | str:
    try:
        return Packed.of(build_pinned(request))
    except GemmsmithError as error:
        return str(error)


def time(device: Device, warm: bool, job: KernelJob) -> list[Timing | str]:
    return timings(device, job.packed.kernel(), job.sizes, warm, job.reading_c)


def timings(
    device: Device,
    kernel: GemmKernel,
    sizes: Sequence[Size],
    warm: bool = False,
    reading_c: Container[Size] = (),
) -> list[Timing | str]:
    """At each size, the estimate or why there is none. The kernel is decoded once for all."""
    code = load_code_object(kernel.code_object)
    outcomes: list[Timing | str] = []
    for size in sizes:
        try:
            flags = kernel.record.schedule(size).workspace.get("flags")
            shares_k = bool(flags) and kernel.record.work.kind == "split"
            launches = blank_launches(kernel.record, size, reads_c=size in reading_c)
            work = work_of(kernel.record, code.kernel(launches[0].kernel), launches[0])
            known = work.known if work else NOTHING_KNOWN
            found = estimate(
                code, launches, device, shares_k=shares_k, warm=warm, known=known, is_gemm=True
            )
            time_us = float(f"{found.time_us:.9g}")
            outcomes.append(Timing(time_us, found.occupancy.workgroups, found.unmeasured))
        except GemmsmithError as error:
            outcomes.append(str(error))
    return outcomes


def check(job: KernelJob) -> list[tuple[Any, ...]]:
    """The fields of each finding."""
    kernel = job.packed.kernel()
    checked = check_paths(load_code_object(kernel.code_object), kernel.record, brief=True)
    return [astuple(finding) for finding in checked.findings]
