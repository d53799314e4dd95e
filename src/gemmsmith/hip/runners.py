"""Running a call's steps on memory at given addresses: on the emulator, or on a GPU."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int, c_void_p
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gemmsmith import emu
from gemmsmith.errors import GemmsmithError
from gemmsmith.hip.arrays.base import Kind
from gemmsmith.hip.device import Allocation, Gpu
from gemmsmith.hip.launching import Dispatch, Program
from gemmsmith.launch.steps import Step, run_steps

Addresses = tuple[int, ...]
_TEMPORARIES = "temporaries"
_ALIGNMENT = 256


class Operand(NamedTuple):
    position: int
    """Among a call's addresses."""
    span: int
    written: bool = False


@dataclass(frozen=True)
class Job:
    """All of a call but its addresses. Its memory goes by the names that the steps use."""

    steps: Sequence[Step]
    operands: Mapping[str, Operand]
    temporaries: Mapping[str, int] = field(default_factory=dict)
    """The bytes of what one step writes for a later one."""
    workspace: Mapping[str, int] = field(default_factory=dict)
    """A GEMM's, which begins as zeros and is kept between calls."""
    reduction: str | None = None


_program = cache(Program)
"""Code stays loaded, since a captured graph may launch it at any time."""


def runner_for(job: Job, kind: Kind, like: Any, gpu: Gpu | None) -> "OnEmulator | OnGpu":
    """For arrays of that kind, which lie where `like` does."""
    return OnGpu(job, gpu, kind, like) if gpu else OnEmulator(job)


class OnEmulator:
    def __init__(self, job: Job) -> None:
        self._job = job

    def run(self, addresses: Addresses) -> None:
        job = self._job
        memory = {
            name: np.asarray((ctypes.c_uint8 * each.span).from_address(addresses[each.position]))
            for name, each in job.operands.items()
            if each.span
        }
        buffers = {
            name: emu.Buffer.from_bytes(memory.get(name, b""), name) for name in job.operands
        }
        for name, size in {**job.temporaries, **job.workspace}.items():
            buffers[name] = emu.Buffer(size, name)
        outputs = {name: x.copy() for name, x in memory.items() if job.operands[name].written}
        findings, completed = run_steps(job.steps, buffers, check=False)
        if not completed:
            raise GemmsmithError(f"the emulator stopped in {findings[-1].message}")
        for name, before in outputs.items():
            # The gaps between rows may be another thread's to write.
            after = buffers[name].read(0, before.size)
            np.copyto(memory[name], after, where=after != before)


class _Workspaces(threading.local):
    """One for each thread and stream, so launches that share one never overlap or interleave."""

    def __init__(self) -> None:
        self._held: dict[tuple[Gpu, int, str, str | None], list[Allocation]] = {}

    def get(self, gpu: Gpu, stream: int, name: str, reduction: str | None, size: int) -> Allocation:
        """Each kind of reduction leaves its own kind of content behind."""
        held = self._held.setdefault((gpu, stream, name, reduction), [])
        if not held or held[-1].size < size:
            # Outgrown ones stay, for calls that point at them. Doubling bounds their total.
            fresh = Allocation(gpu, max(size, 2 * held[-1].size if held else 0))
            fresh.zero(stream)
            held.append(fresh)
        return held[-1]


_workspaces = _Workspaces()


class _Prepared:
    """A job's launches on one stream, which point at their workspace already."""

    def __init__(
        self,
        dispatches: list[Dispatch],
        job: Job,
        offsets: Mapping[str, int],
        workspace: Mapping[str, int],
    ) -> None:
        self._dispatches = dispatches
        named = [(buffer.name, slot) for each in dispatches for buffer, slot in each.slots]
        self.slots = [
            (slot, job.operands[name].position) for name, slot in named if name in job.operands
        ]
        """Each with the position of its address."""
        self.temporaries = [(slot, offsets[name]) for name, slot in named if name in offsets]
        """Each with its place in the memory that they share."""
        for name, slot in named:
            if name in workspace:
                slot[0] = workspace[name]
        self.launches = [(dispatch.launcher, dispatch.parameters) for dispatch in dispatches]
        self.workspace: list[Allocation] = []
        self.graph_memory: list[object] = []

    def place_temporaries(self, start: int) -> None:
        for slot, offset in self.temporaries:
            slot[0] = start + offset


class OnGpu:
    """It belongs to one thread. `run` is timed in nanoseconds, so it calls HIP's bare functions."""

    def __init__(self, job: Job, gpu: Gpu, kind: Kind, like: Any) -> None:
        self._job, self._gpu = job, gpu
        self._stream, self._allocate = kind.stream(like), kind.graph_allocator(like)
        self._programs = [_program(gpu, step.code_object) for step in job.steps]
        self._offsets, end = {}, 0
        for name, size in job.temporaries.items():
            self._offsets[name], end = end, end + size + -size % _ALIGNMENT
        # A library that pools its memory lends ours for the call, and can reuse it afterwards.
        self._borrowed = end if kind.pools_memory else 0
        needed = {**job.workspace, _TEMPORARIES: end - self._borrowed}
        self._needed = {name: size for name, size in needed.items() if size}
        self._by_stream: dict[int, _Prepared] = {}
        names = "hipGetDevice", "hipStreamIsCapturing"
        self._get_device, self._is_capturing = map(gpu.hip.raw, names)
        self._has_neighbours = gpu.hip.device_count() > 1
        self._question, self._answer = c_void_p(), c_int()
        self._to_answer = byref(self._answer)

    def run(self, addresses: Addresses) -> None:
        if self._has_neighbours:
            self._get_device(self._to_answer)
            if self._answer.value != self._gpu.ordinal:
                with self._gpu.current():
                    self.run(addresses)
                return
        stream, prepared = self._stream(), None
        if stream and self._needed:
            self._question.value = stream
            if status := self._is_capturing(self._question, self._to_answer):
                raise self._gpu.hip.failure("hipStreamIsCapturing", status)
            if self._answer.value:
                prepared = self._in_graph(stream)
        prepared = prepared or self._by_stream.get(stream) or self._on_stream(stream)
        for slot, position in prepared.slots:
            slot[0] = addresses[position]
        if self._borrowed:
            start, _held_until_launched = self._allocate(self._borrowed)
            prepared.place_temporaries(start)
        try:
            for launcher, parameters in prepared.launches:
                if status := launcher(*parameters):
                    raise self._gpu.hip.failure(launcher.__name__, status)
        except BaseException:
            # A second kernel that never ran has not cleared the first one's sums.
            for memory in prepared.workspace:
                memory.zero(stream)
            raise

    def _prepared(self, stream: int, workspace: Mapping[str, int]) -> _Prepared:
        steps = zip(self._programs, self._job.steps, strict=True)
        dispatches = [Dispatch(program, step.launch, stream) for program, step in steps]
        prepared = _Prepared(dispatches, self._job, self._offsets, workspace)
        prepared.place_temporaries(workspace.get(_TEMPORARIES, 0))
        return prepared

    def _on_stream(self, stream: int) -> _Prepared:
        held = {
            name: _workspaces.get(self._gpu, stream, name, self._job.reduction, size)
            for name, size in self._needed.items()
        }
        prepared = self._prepared(stream, {name: each.address for name, each in held.items()})
        prepared.workspace += held.values()
        self._by_stream[stream] = prepared
        return prepared

    def _in_graph(self, stream: int) -> _Prepared:
        """A graph can be replayed on any stream, so it has a workspace of its own."""
        owned = {name: self._allocate(size) for name, size in self._needed.items()}
        for name, (address, _) in owned.items():
            if name == "flags" or self._job.reduction == "atomic":
                self._gpu.hip.call("hipMemsetAsync", address, 0, self._needed[name], stream)
        prepared = self._prepared(stream, {name: each[0] for name, each in owned.items()})
        prepared.graph_memory += owned.values()
        return prepared
