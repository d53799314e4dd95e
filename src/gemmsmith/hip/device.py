"""One GPU, and the memory, code and events that live on it."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_void_p
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmsmith.devices import nearest_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.hip.bindings import DEVICE_TO_DEVICE, DEVICE_TO_HOST, HOST_TO_DEVICE, Hip, runtime
from gemmsmith.isa.targets import STEPPINGS, TARGETS

NULL_STREAM = 0


class Gpu:
    def __init__(self, hip: Hip, ordinal: int) -> None:
        self.hip, self.ordinal = hip, ordinal
        self.name, self._processor, self.compute_units = hip.properties(ordinal)
        stepping = STEPPINGS.get(self._processor)
        self.arch = stepping.name if stepping else self._processor

    def __str__(self) -> str:
        return f"GPU {self.ordinal} ({self.name or 'unnamed'}, {self.arch})"

    @property
    def device(self) -> str:
        """The known device that it is, or else the one of its target that is nearest in size."""
        if self._processor in STEPPINGS:
            return self._processor
        if self.arch not in TARGETS:
            raise GemmsmithError(
                f"wrong GPU: gemmsmith has no target for {self}. "
                "`gemmsmith targets` lists those that it has."
            )
        return str(nearest_device(self.arch, self.name, self.compute_units).key)

    @cached_property
    def is_first_stepping(self) -> bool:
        return self._processor in STEPPINGS or self.hip.revision(self.ordinal) < 1

    def require_arch(self, arch: str, what: str) -> None:
        if arch != self.arch:
            raise GemmsmithError(
                f"wrong GPU: {what} is for {arch}, and this is {self}. "
                f"Use another GPU, or one that is made for {self.device}."
            )

    @contextmanager
    def current(self) -> Iterator[None]:
        """HIP works on the calling thread's current device, which is the caller's to keep."""
        before = self.hip.get("hipGetDevice", c_int)
        if before == self.ordinal:
            yield
            return
        self.hip.call("hipSetDevice", self.ordinal)
        try:
            yield
        finally:
            self.hip.call("hipSetDevice", before)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        if stream != NULL_STREAM:
            self.hip.call("hipStreamIsCapturing", stream, byref(status))
        return bool(status.value)

    def create(self, owner: object, name: str, undo: str, *arguments: object) -> int:
        """The handle that the function `name` makes, which goes when `owner` does."""
        with self.current():
            handle: int = self.hip.get(name, c_void_p, *arguments)
        # At exit HIP may be gone already, and the driver frees everything anyway.
        finalizer: Any = weakref.finalize(owner, self.hip.release, undo, handle)
        finalizer.atexit = False
        return handle


def open_gpu(ordinal: int = 0) -> Gpu:
    """Raises an error that starts with "no HIP" or "no GPU", if that is so."""
    return _open(runtime(), ordinal)


@cache
def _open(hip: Hip, ordinal: int) -> Gpu:
    if not 0 <= ordinal < (count := hip.device_count()):
        raise GemmsmithError(f"no GPU {ordinal}: HIP finds {count}. Give 0 to {count - 1}.")
    return Gpu(hip, ordinal)


class Allocation:
    """Device memory. Freeing it waits for the device, so work in flight keeps it."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu, self.size = gpu, size
        self.address = gpu.create(self, "hipMalloc", "hipFree", max(size, 1))

    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        self._copy(self.address + offset, data.ctypes.data, data.size, HOST_TO_DEVICE)

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        self._copy(data.ctypes.data, self.address + offset, size, DEVICE_TO_HOST)
        return data

    def copy_from(self, other: "Allocation") -> None:
        self._copy(self.address, other.address, self.size, DEVICE_TO_DEVICE)

    def _copy(self, target: int, source: int, size: int, direction: int) -> None:
        self.gpu.hip.call("hipMemcpyAsync", target, source, size, direction, NULL_STREAM)
        self.gpu.hip.call("hipStreamSynchronize", NULL_STREAM)

    def zero(self, stream: int) -> None:
        self.gpu.hip.call("hipMemsetAsync", self.address, 0, self.size, stream)


class Module:
    """A code object on one GPU. HIP takes no length, so the bytes must be a whole ELF file."""

    def __init__(self, gpu: Gpu, code_object: bytes) -> None:
        # HIP may read the image again when a function is first asked for.
        self.gpu, self._image = gpu, code_object
        self._handle = gpu.create(self, "hipModuleLoadData", "hipModuleUnload", code_object)

    def function(self, name: str) -> int:
        with self.gpu.current():
            handle: int = self.gpu.hip.get(
                "hipModuleGetFunction", c_void_p, self._handle, name.encode()
            )
        return handle


class Event:
    """A point in a stream."""

    def __init__(self, gpu: Gpu) -> None:
        self._hip = gpu.hip
        self._handle = gpu.create(self, "hipEventCreate", "hipEventDestroy")

    def record(self, stream: int) -> None:
        self._hip.call("hipEventRecord", self._handle, stream)

    def hold(self, stream: int) -> None:
        """Have that stream's later work wait for this point."""
        self._hip.call("hipStreamWaitEvent", stream, self._handle, 0)

    def microseconds_since(self, start: "Event") -> float:
        self._hip.call("hipEventSynchronize", self._handle)
        return 1e3 * float(
            self._hip.get("hipEventElapsedTime", c_float, start._handle, self._handle)
        )
