"""A GPU for tests: hip_stand_in.c, with its launches run by the emulator under the checker.

Import the fixture `stand_in` into a test module. It is an MI300X until `become` says otherwise.
"""

import ctypes
import shutil
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from math import prod
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from gemmsmith import emu
from gemmsmith.hip import bindings, calls, kernels
from gemmsmith.hip.locate import HIP_VARIABLE
from tests.support.gemms import code_of

INVALID_VALUE, INVALID_DEVICE, NO_BINARY, NOT_FOUND, LAUNCH_FAILURE = 1, 101, 209, 500, 719
_HOOK = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int
)
_BUILT = tempfile.TemporaryDirectory(prefix="gemmsmith-hip-")


def header_flags(source="system"):
    """For the system's HIP headers, or for the newer ones that come with Triton."""
    folder = Path("/usr/include")
    if source == "triton":
        spec = find_spec("triton") or pytest.skip("needs Triton's HIP headers")
        folder = Path(spec.origin).parent / "backends/amd/include"
    if not (shutil.which("cc") and (folder / "hip/hip_runtime_api.h").exists()):
        pytest.skip("needs a C compiler and HIP's headers")
    return ["-D__HIP_PLATFORM_AMD__", f"-I{folder}"]


@cache
def compiled(headers="system"):
    path = Path(_BUILT.name, f"libstand_in_{headers}.so")
    source = Path(__file__).with_name("hip_stand_in.c")
    flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", *header_flags(headers)]
    subprocess.run(["cc", *flags, source, "-o", path], check=True)
    return path


@dataclass
class Launched:
    kernel: str
    device: int
    stream: int
    grid: tuple
    arguments: bytes
    offsets: dict
    cluster: tuple = (1, 1, 1)

    def number(self, name, form="Q"):
        return struct.unpack_from(form, self.arguments, self.offsets[name])[0]


def _memory(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


class StandIn:
    """A launch between an event's record and the wait for it is being timed: it is not emulated,
    and only moves the clock on by `microseconds(launched)`.
    """

    def __init__(self, headers="system"):
        self.headers, self.path = headers, compiled(headers)
        self.library = ctypes.CDLL(str(self.path))
        self.launches, self.fills, self.waits, self.faults = [], [], [], []
        self.allocations, self.synchronised, self._uploads = {}, [], {}
        self.microseconds = lambda launched: 2 + prod(launched.grid) / 8
        self.after_launch = lambda launched: None
        self._modules, self._functions, self._recorded = {}, {}, {}
        self._hook = _HOOK(self._told)
        self.variable("hook").value = ctypes.cast(self._hook, ctypes.c_void_p).value
        self.variable("capturing").value = None
        self.variable("spoilt", ctypes.c_int).value = 0
        self.variable("revision", ctypes.c_int).value = 0
        self.become()

    def variable(self, name, kind=ctypes.c_void_p):
        return kind.in_dll(self.library, f"stand_in_{name}")

    def become(self, arch="gfx942:sramecc+:xnack-", name="AMD Instinct MI300X", units=304, count=1):
        """Call it before the product opens the GPU."""
        self.arch = arch.split(":")[0]
        self.variable("arch", ctypes.c_char * 256).value = arch.encode()
        self.variable("name", ctypes.c_char * 256).value = name.encode()
        self.variable("units", ctypes.c_int).value = units
        self.variable("devices", ctypes.c_int).value = count

    def adopt(self, address, size):
        """Let host memory pass for the GPU's."""
        for stale, length in list(self.allocations.items()):
            if stale < address + size and address < stale + length:
                del self.allocations[stale]
        self.allocations[address] = size
        self._uploads = {at: n for at, n in self._uploads.items() if not 0 <= at - address < size}

    def _told(self, what, values, count):
        try:
            return getattr(self, f"_{what.decode()}")(*values[:count]) or 0
        except BaseException as error:  # it cannot pass through C
            self.faults.append(repr(error))
            return LAUNCH_FAILURE

    def _allocate(self, address, size):
        self.adopt(address, size)

    def _free(self, address):
        self.allocations.pop(address, None)

    def _bytes_from(self, address):
        """To the end of its allocation, or None."""
        ends = (
            at + size for at, size in list(self.allocations.items()) if at <= address < at + size
        )
        return next((end - address for end in ends), None)

    def _touch(self, address, size):
        assert size <= (self._bytes_from(address) or 0), "a copy leaves device memory"
        self._uploads[address] = size

    def _fill(self, address, size, stream):
        self._touch(address, size)
        self.fills.append((address, size, stream))

    def _load(self, module, image, device):
        sections_at, each, count = struct.unpack("<Q10xHH", ctypes.string_at(image + 40, 22))
        code = code_of(ctypes.string_at(image, sections_at + each * count))
        self._modules[module] = code, device
        return 0 if code.arch == self.arch else NO_BINARY

    def _unload(self, module):
        self._modules.pop(module, None)

    def _find(self, function, module, name):
        self._functions[function] = module, ctypes.string_at(name).decode()
        return 0 if self._functions[function][1] in self._modules[module][0].kernels else NOT_FOUND

    def _synchronise(self, stream):
        self.synchronised.append(stream)

    def _record(self, event, stream):
        self._recorded[event] = stream

    def _wait(self, stream, event):
        self.waits.append((stream, self._recorded.pop(event)))

    def _reach(self, event):
        self._recorded.clear()

    def _forget(self, event):
        self._recorded.pop(event, None)

    def _launch(self, function, device, stream, segment, size, lds, *shape):
        module, name = self._functions[function]
        code, home = self._modules[module]
        if home != device:
            return INVALID_DEVICE
        declared = [each for each in code.kernel(name).arguments if "hidden" not in each.kind]
        if size < max(each.offset + each.size for each in declared):
            return INVALID_VALUE
        offsets = {each.name: each.offset for each in declared}
        given = ctypes.string_at(segment, size)
        launched = Launched(name, device, stream, shape[:3], given, offsets, shape[6:])
        self.launches.append(launched)
        self.variable("clock_us", ctypes.c_double).value += self.microseconds(launched)
        if self._recorded:
            return 0
        # HIP passes on only what the metadata declares.
        fields = [(given[each.offset :][: each.size], each.offset) for each in declared]
        self._emulate(code, name, shape, lds, fields)
        return self.after_launch(launched)

    def _emulate(self, code, name, shape, lds, fields):
        buffers = {}

        def buffer_at(address):
            if address not in buffers and (size := self._bytes_from(address)):
                before = _memory(address, size).copy()
                buffers[address] = emu.Buffer.from_bytes(before), before
                # Memory that was never written may hold what looks like a table of pointers.
                is_set = any(0 <= address - at < n for at, n in self._uploads.items())
                table = before[: min(size, 64) & -8 if is_set else 0]
                for at, (word,) in enumerate(struct.iter_unpack("Q", table)):
                    if target := buffer_at(word):
                        buffers[address][0].write_pointer(8 * at, target)
            return buffers.get(address, [None])[0]

        arguments = [
            emu.Argument((len(value) == 8 and buffer_at(*struct.unpack("Q", value))) or value, at)
            for value, at in fields
        ]
        outcome = emu.run(code, emu.Launch(shape[:3], shape[3:6], arguments, lds, name, shape[6:]))
        assert outcome.findings == []
        for address, (buffer, before) in buffers.items():
            after = buffer.read(0, buffer.size)
            if not buffer.pointers:
                np.copyto(_memory(address, buffer.size), after, where=after != before)


def forget_gpus():
    """Leave the product as if it had never loaded HIP."""
    bindings.runtime.cache_clear()
    calls._known.plans.clear()


@contextmanager
def tensors_on_a_gpu(stream):
    """PyTorch's build for the CPU has no GPU, so its tensors are said to be on GPU 0.

    `stream` stands for PyTorch's function that gives a device's current stream.
    """
    from gemmsmith.hip.arrays.tensors import TENSORS

    forget_gpus()
    with (
        patch.object(TENSORS, "gpu", lambda name, array: 0),
        patch("torch._C._cuda_getCurrentRawStream", stream, create=True),
    ):
        yield
    forget_gpus()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Tests share kernels with each other, and nothing with the user. They check results, so
    the check of each new kernel would only cost time.
    """
    monkeypatch.setattr(kernels, "_checked", lambda kernel: kernel)
    monkeypatch.setenv("GEMMSMITH_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("GEMMSMITH_LIBRARY", raising=False)


@pytest.fixture
def stand_in(request, monkeypatch):
    gpu = StandIn(getattr(request, "param", "system"))
    monkeypatch.setenv(HIP_VARIABLE, str(gpu.path))
    forget_gpus()
    yield gpu
    forget_gpus()
    gpu.variable("hook").value = None
    gpu.variable("capturing").value = None
    assert (gpu.faults, gpu.variable("spoilt", ctypes.c_int).value) == ([], 0)
