"""What workers do. Each job is pure, and its result is plain data that JSON can hold."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import islice
from typing import Any, NamedTuple

from gemmsmith.collector import collector_paused
from gemmsmith.devices import Device
from gemmsmith.emu import load_code_object
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.candidates import candidates
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request
from gemmsmith.runtime.calls.binding import blank_launches
from gemmsmith.runtime.checking.sweep import cases, sweep
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.runtime.library import build_pinned
from gemmsmith.runtime.record import parse_record
from gemmsmith.spec.problem import Size
from gemmsmith.timing.estimate import estimate

_STREAMED_ONE_IN = 10
"""Stream-K's workgroups all differ, so timing one such kernel costs as much as ten others."""
_LOOK_AHEAD = 6


class Packed(NamedTuple):
    """A kernel, small enough to store and to send."""

    record: str
    assembly: str
    code_object: str

    @classmethod
    def of(cls, kernel: GemmKernel) -> "Packed":
        parts = kernel.record.to_json().encode(), kernel.assembly.encode(), kernel.code_object
        return cls(*(base64.b64encode(zlib.compress(part, 1)).decode() for part in parts))

    def kernel(self) -> GemmKernel:
        record, assembly, code_object = (zlib.decompress(base64.b64decode(part)) for part in self)
        return GemmKernel(
            parse_record(record.decode(), "kernel.json"), assembly.decode(), code_object
        )


class Timing(NamedTuple):
    time_us: float
    resident: int
    """Workgroups that a compute unit holds at once."""


class PlanJob(NamedTuple):
    request: Request
    size: Size
    wanted: int
    """How many candidates."""


class KernelJob(NamedTuple):
    request: Request
    """Tells the sender whose result it is."""
    packed: Packed
    sizes: Sequence[Size] = ()


def plan(job: PlanJob) -> list[dict[str, Any]] | str:
    """The planner's favourite and the next few candidates, or why there are none."""
    request, size, count = job
    try:
        found = list(islice(_affordable(candidates(request, size), count), count))
        if not found:
            generate(request.planner(size))  # for its reason
    except GemmsmithError as error:
        return str(error)
    return list(map(vars, found))


def _affordable(ranked: Iterator[Request], count: int) -> Iterator[Request]:
    """Stream-K beyond its share comes after all the others, which matters if it was asked for."""
    put_off, share = [], count // _STREAMED_ONE_IN
    for rank, each in enumerate(islice(ranked, _LOOK_AHEAD * count)):
        if rank and "stream_k" in dict(each.settings) and (share := share - 1) < 0:
            put_off.append(each)
        else:
            yield each
    yield from put_off


@collector_paused()
def build(request: Request) -> Packed | str:
    try:
        return Packed.of(build_pinned(request))
    except GemmsmithError as error:
        return str(error)


def time(device: Device, job: KernelJob) -> list[Timing | str]:
    return timings(device, job.packed.kernel(), job.sizes)


def timings(device: Device, kernel: GemmKernel, sizes: Sequence[Size]) -> list[Timing | str]:
    """At each size, the estimate or why there is none. The kernel is decoded once for all."""
    code = load_code_object(kernel.code_object)
    outcomes: list[Timing | str] = []
    for size in sizes:
        try:
            flags = kernel.record.schedule(size).workspace.get("flags")
            shares_k = bool(flags) and kernel.record.work.kind == "split"
            found = estimate(code, blank_launches(kernel.record, size), device, shares_k=shares_k)
            outcomes.append(Timing(float(f"{found.time_us:.9g}"), found.occupancy.workgroups))
        except GemmsmithError as error:
            outcomes.append(str(error))
    return outcomes


def check(job: KernelJob) -> list[tuple[Any, ...]]:
    """The fields of each finding."""
    kernel = job.packed.kernel()
    listed = cases(kernel.record, brief=True)
    findings, _ = sweep(load_code_object(kernel.code_object), kernel.record, listed)
    return [astuple(finding) for finding in findings]
