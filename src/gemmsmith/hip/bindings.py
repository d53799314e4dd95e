"""The part of HIP's C interface that gemmsmith calls, through ctypes.

ROCm 6 renumbered device attributes and memory types, and laid several structs out anew. So every
function here takes only numbers and pointers that mean the same in ROCm 5, 6 and 7, except the one
for a device's properties, whose symbol says which layout it fills.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any, NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.hip.locate import HIP_VARIABLE, load_library

HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
ARGUMENTS_AT, ARGUMENTS_SIZE, ARGUMENTS_END = 1, 2, 3
"""The markers in a launch's `extra` list."""

_OUT_OF_MEMORY, _NO_DRIVER, _NO_DEVICE = 2, 35, 100
_OLDEST = 50_200_000
_WAY_OUT = f"Install ROCm 5.2 or later, or set {HIP_VARIABLE} to its runtime library."
_P = c_void_p
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "hipRuntimeGetVersion": (_P,),
    "hipGetDeviceCount": (_P,),
    "hipGetDevice": (_P,),
    "hipDeviceGetAttribute": (_P, c_int, c_int),
    "hipSetDevice": (c_int,),
    "hipGetLastError": (),
    "hipGetErrorName": (c_int,),
    "hipMalloc": (_P, c_size_t),
    "hipFree": (_P,),
    "hipMemcpyAsync": (_P, _P, c_size_t, c_int, _P),
    "hipMemsetAsync": (_P, c_int, c_size_t, _P),
    "hipModuleLoadData": (_P, c_char_p),
    "hipModuleGetFunction": (_P, _P, c_char_p),
    "hipModuleUnload": (_P,),
    "hipModuleLaunchKernel": (_P, *[c_uint] * 7, _P, _P, _P),
    "hipStreamSynchronize": (_P,),
    "hipStreamIsCapturing": (_P, _P),
    "hipStreamWaitEvent": (_P, _P, c_uint),
    "hipEventCreate": (_P,),
    "hipEventRecord": (_P, _P),
    "hipEventSynchronize": (_P,),
    "hipEventElapsedTime": (_P, _P, _P),
    "hipEventDestroy": (_P,),
    "hipThreadExchangeStreamCaptureMode": (_P,),
}
_RELAXED = 2
_SPOIL_CAPTURES = frozenset(
    {"hipMalloc", "hipFree", "hipStreamSynchronize", "hipEventSynchronize"}
    | {"hipModuleLoadData", "hipModuleGetFunction", "hipModuleUnload"}
)
"""These may fail during any thread's graph capture, and invalidate it, unless the calling thread's
capture mode is relaxed. `hipMemcpy` and `hipMemset` do so in every mode, and are not used."""


_ASIC_REVISION, _CLUSTER_DIMENSION = 10012, 4
"""A device's attribute and a launch's, as ROCm 7 numbers them. No earlier one has clusters."""


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64), ("value", c_uint * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        *(("shape", c_uint * 7), ("stream", c_void_p)),
        *(("attributes", ctypes.POINTER(_LaunchAttribute)), ("count", c_uint)),
    )


def cluster_launch(shape: Sequence[int], stream: int, cluster: Sequence[int]) -> Any:
    """A pointer to a HIP_LAUNCH_CONFIG. `shape` is the grid, the block and the dynamic LDS."""
    attribute = _LaunchAttribute(_CLUSTER_DIMENSION, tuple(cluster))
    return ctypes.pointer(_LaunchConfig(tuple(shape), stream, ctypes.pointer(attribute), 1))


class Properties(NamedTuple):
    name: str
    arch: str
    compute_units: int


_PROPERTIES = {"hipGetDevicePropertiesR0600": (1160, 388), "hipGetDeviceProperties": (396, 336)}
"""Each symbol's offsets of gcnArchName and multiProcessorCount. The name comes first in both."""
_PROPERTIES_BYTES = 4096


class Hip:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, self._process = library, os.getpid()
        self._functions = {name: self.raw(name) for name in _PARAMETERS}
        for name, function in self._functions.items():
            function.argtypes = _PARAMETERS[name]
        self._functions["hipGetErrorName"].restype = c_char_p
        number = self.get("hipRuntimeGetVersion", c_int)
        self.version = f"{number // 10_000_000}.{number // 100_000 % 100}"
        if number < _OLDEST:
            raise GemmsmithError(
                f"no HIP: {library._name} is of HIP {self.version}, which cannot load code objects "
                f"of version 5. {_WAY_OUT}"
            )

    def raw(self, name: str) -> Any:
        """The bare function. It is three times as quick to call, but takes only ctypes values."""
        try:
            return self._library[name]
        except AttributeError:
            raise GemmsmithError(
                f"no HIP: {self._library._name} has no {name}. {_WAY_OUT}"
            ) from None

    def call(self, name: str, *arguments: object) -> None:
        if os.getpid() != self._process:
            raise GemmsmithError(
                "no GPU: this process was forked from one that had used HIP, whose queues and "
                'memory it does not have. Start it with the "spawn" method.'
            )
        if status := self._status(name, *arguments):
            raise self.failure(name, status)

    def _status(self, name: str, *arguments: object) -> int:
        function: Callable[..., int] = self._functions[name]
        if name not in _SPOIL_CAPTURES:
            return function(*arguments)
        exchange, mode = self._functions["hipThreadExchangeStreamCaptureMode"], c_int(_RELAXED)
        exchange(byref(mode))
        try:
            return function(*arguments)
        finally:
            exchange(byref(mode))

    def get(self, name: str, kind: Any, *arguments: object) -> Any:
        """What a function writes through its first parameter."""
        result = kind()
        self.call(name, byref(result), *arguments)
        return result.value or 0

    def release(self, name: str, handle: int) -> None:
        """A failure here follows from an earlier one, which is the one to report."""
        # A forked child drops its copies of the parent's objects, and the handles are not its own.
        if os.getpid() == self._process and self._status(name, handle):
            self._functions["hipGetLastError"]()

    def failure(self, name: str, status: int) -> GemmsmithError:
        # HIP keeps the error, and would hand it to the next library that asks.
        self._functions["hipGetLastError"]()
        said = f"{name} gave {(self._functions['hipGetErrorName'](status) or b'').decode()}"
        if status in (_NO_DEVICE, _NO_DRIVER):
            return GemmsmithError(
                f"no GPU: HIP is installed, and finds no AMD GPU ({said}). Check that the driver "
                "is loaded, that this user may open the GPU, and HIP_VISIBLE_DEVICES."
            )
        if status == _OUT_OF_MEMORY:
            return GemmsmithError(f"the GPU is out of memory ({said}). Use a smaller size.")
        return GemmsmithError(f"HIP failed: {said} ({status}). AMD_LOG_LEVEL=3 makes it say why.")

    def device_count(self) -> int:
        count: int = self.get("hipGetDeviceCount", c_int)
        if not count:
            raise self.failure("hipGetDeviceCount", _NO_DEVICE)
        return count

    def revision(self, ordinal: int) -> int:
        """Of a GPU that has clusters: 0 for stepping A0, 1 for B0, and so on."""
        revision: int = self.get("hipDeviceGetAttribute", c_int, _ASIC_REVISION, ordinal)
        return revision

    def properties(self, ordinal: int) -> Properties:
        symbol = next(
            (name for name in _PROPERTIES if hasattr(self._library, name)), "hipGetDeviceProperties"
        )
        filled = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        if status := self.raw(symbol)(filled, ordinal):
            raise self.failure(symbol, status)
        arch_at, units_at = _PROPERTIES[symbol]
        name, target_id = (
            filled.raw[at:].partition(b"\0")[0].decode(errors="replace") for at in (0, arch_at)
        )
        return Properties(name, target_id.split(":")[0], c_int.from_buffer(filled, units_at).value)


@cache
def runtime() -> Hip:
    return Hip(load_library())
