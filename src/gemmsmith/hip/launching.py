"""The emulator's launches, as HIP takes them. Argument layout and grids are decided elsewhere."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_size_t, c_void_p
from math import prod

import numpy as np

from gemmsmith.emu import Buffer, CodeObject, Launch, load_code_object
from gemmsmith.emu.launch import cluster_of, placed_arguments, validate
from gemmsmith.emu.machine import clusters_need_b0
from gemmsmith.hip.bindings import ARGUMENTS_AT, ARGUMENTS_END, ARGUMENTS_SIZE, cluster_launch
from gemmsmith.hip.device import NULL_STREAM, Allocation, Gpu, Module

_LAUNCH, _LAUNCH_IN_CLUSTERS = "hipModuleLaunchKernel", "hipDrvLaunchKernelEx"
_CHUNK = 64 << 20


class Program:
    """A code object that has been read, found to suit the GPU, and loaded on it."""

    def __init__(
        self, gpu: Gpu, code_object: bytes, name: str = "the kernel", arch: str | None = None
    ) -> None:
        """`arch` is for code that is built for a generic target."""
        self.gpu = gpu
        self.code: CodeObject = load_code_object(code_object, name=name, arch=arch)
        gpu.require_arch(self.code.arch, name)
        self.module = Module(gpu, code_object)


class Dispatch:
    """One launch on one stream, with all that HIP reads already in C's form.

    HIP copies the arguments before it returns, so the slots may change between calls.
    """

    def __init__(self, program: Program, launch: Launch, stream: int) -> None:
        kernel = program.code.kernel(launch.kernel)
        validate(launch, kernel, program.code.machine)
        cluster = cluster_of(launch, kernel)
        in_clusters = prod(cluster) > 1 and not (
            clusters_need_b0(kernel.metadata) and program.gpu.is_first_stepping
        )
        self._program = program
        self._segment = ctypes.create_string_buffer(kernel.kernarg_size)
        content = memoryview(self._segment).cast("B")
        self.slots: list[tuple[Buffer, memoryview]] = []
        """The word where each buffer's address goes."""
        for offset, value in placed_arguments(launch, kernel):
            if isinstance(value, Buffer):
                self.slots.append((value, content[offset : offset + 8].cast("Q")))
            else:
                content[offset : offset + len(value)] = value
        self._size = c_size_t(kernel.kernarg_size)
        segment, size = map(ctypes.addressof, (self._segment, self._size))
        extra = (c_void_p * 5)(ARGUMENTS_AT, segment, ARGUMENTS_SIZE, size, ARGUMENTS_END)
        function = c_void_p(program.module.function(kernel.name))
        shape = *launch.grid, *launch.block, launch.lds
        self.parameters: tuple[object, ...] = function, *shape, c_void_p(stream), None, extra
        if in_clusters:
            self.parameters = cluster_launch(shape, stream, cluster), function, None, extra
        self.launcher = program.gpu.hip.raw(_LAUNCH_IN_CLUSTERS if in_clusters else _LAUNCH)
        """HIP's bare function, which takes `parameters`."""

    def enqueue(self) -> None:
        """The GPU must be the current one."""
        if status := self.launcher(*self.parameters):
            raise self._program.gpu.hip.failure(self.launcher.__name__, status)

    def point(self, addresses: Mapping[Buffer, int]) -> None:
        for buffer, slot in self.slots:
            if buffer in addresses:
                slot[0] = addresses[buffer]


class Resident:
    """Launches with a copy of each of their buffers on the GPU. They use the null stream."""

    def __init__(
        self, program: Program, launches: Sequence[Launch], like: "Resident | None" = None
    ) -> None:
        self.gpu, self._program, self._launches = program.gpu, program, launches
        # The emulator takes an empty grid, and HIP does not.
        self._dispatches = [
            Dispatch(program, each, NULL_STREAM) for each in launches if prod(each.grid)
        ]
        self.memory = {each: Allocation(self.gpu, each.size) for each in buffers_of(launches)}
        addresses = {buffer: memory.address for buffer, memory in self.memory.items()}
        for dispatch in self._dispatches:
            dispatch.point(addresses)
        with self.gpu.current():
            for buffer, memory in self.memory.items():
                if like:
                    memory.copy_from(like.memory[buffer])
                else:
                    _upload(buffer, memory)
                for offset, (target, start) in buffer.pointers.items():
                    memory.write(offset, np.array([addresses[target] + start], "<u8").view("u1"))

    def copy(self) -> "Resident":
        """The same launches on other memory, which holds what this one's does."""
        return Resident(self._program, self._launches, self)

    def enqueue(self) -> None:
        """The GPU must be the current one."""
        for dispatch in self._dispatches:
            dispatch.enqueue()

    def run(self) -> None:
        """Launch once, and copy the results back to the launches' buffers."""
        with self.gpu.current():
            self.enqueue()
            self.gpu.hip.call("hipStreamSynchronize", NULL_STREAM)
            for buffer, memory in self.memory.items():
                for offset in range(0, 0 if buffer.pointers else buffer.size, _CHUNK):
                    buffer.write(offset, memory.read(offset, min(_CHUNK, buffer.size - offset)))


def buffers_of(launches: Iterable[Launch]) -> list[Buffer]:
    """Each once, with those that they point at."""
    arguments = (argument.value for launch in launches for argument in launch.args)
    found = list(dict.fromkeys(value for value in arguments if isinstance(value, Buffer)))
    for buffer in found:
        targets = dict.fromkeys(target for target, _ in buffer.pointers.values())
        found += [target for target in targets if target not in found]
    return found


def _upload(buffer: Buffer, memory: Allocation) -> None:
    memory.zero(NULL_STREAM)
    for start, size in buffer.extents():
        for offset in range(start, start + size, _CHUNK):
            if (piece := buffer.read(offset, min(_CHUNK, start + size - offset))).any():
                memory.write(offset, piece)
