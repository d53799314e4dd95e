"""What Triton asks of a driver, answered for an emulated GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from hashlib import sha256
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
import triton.testing
from triton.backends import backends
from triton.backends.amd.driver import ty_to_cpp
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner

from gemmsmith import emu
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.targets import SIMDS, Generation
from gemmsmith.triton.gpu import EmulatedGpu
from gemmsmith.triton.launcher import Launcher

_BENCHMARKERS = ("do_bench", "do_bench_cudagraph")


@contextmanager
def installed(gpu: EmulatedGpu) -> Iterator[None]:
    """Make `gpu` Triton's, and leave Triton as it was."""
    if triton.knobs.runtime.interpret:
        raise GemmsmithError("Triton's interpreter runs no machine code. Unset TRITON_INTERPRET.")
    driver = Driver(gpu)
    with ExitStack() as undo:
        # `set_active` cannot be undone where there is no GPU.
        for name in ("_active", "_default"):
            undo.enter_context(patch.object(triton.runtime.driver, name, driver))
        for name, backend in backends.items():  # asked by tests that skip on other vendors
            undo.enter_context(
                patch.object(backend.driver, "is_active", return_value=name == "amd")
            )
        for name in _BENCHMARKERS:
            undo.enter_context(patch.object(triton.testing, name, driver.benchmark))
        undo.enter_context(patch.object(Autotuner, "run", _tuning_apart(driver, undo)))
        yield


def _tuning_apart(driver: "Driver", undo: ExitStack) -> Callable[..., Any]:
    """An autotuner does not keep its choices by device, so modelled ones must end with this one."""
    run, seen = Autotuner.run, set[Any]()

    def run_apart(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if triton.runtime.driver.active is driver and tuner not in seen:
            seen.add(tuner)
            for name, value in (("cache", {}), ("cache_results", False)):
                undo.enter_context(patch.object(tuner, name, value))
            # Reading `do_bench` would fix it for good, so `patch` cannot be used.
            if "do_bench" in vars(tuner):
                undo.callback(setattr, tuner, "do_bench", tuner.do_bench)
            else:
                undo.callback(delattr, tuner, "do_bench")
            tuner.do_bench = driver.benchmark
        return run(tuner, *args, **kwargs)

    return run_apart


class Driver:
    def __init__(self, gpu: EmulatedGpu) -> None:
        self._gpu, self._target = gpu, gpu.device.target
        self._wave_size = 64 if self._target.generation is Generation.GFX9 else 32
        # Triton keeps compiled kernels and properties by device, so this is no real GPU's number.
        self._id = f"emulated {sha256(repr(gpu.device).encode()).hexdigest()[:16]}"
        self.launcher_cls = partial(Launcher, gpu)
        self.utils = SimpleNamespace(load_binary=_load, get_device_properties=self._properties)
        self.map_python_to_cpp_type = ty_to_cpp

    def is_active(self) -> bool:
        return True

    def get_current_device(self) -> str:
        return self._id

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("hip", self._target.name, self._wave_size)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        return self.benchmark

    def get_device_interface(self) -> None:
        raise GemmsmithError(
            "an emulated GPU has no events to time with. For an estimate, call "
            "`triton.testing.do_bench` by that whole name, or the emulated GPU's `time_us`."
        )

    def benchmark(
        self,
        fn: Callable[[], object],
        *_: object,
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        **__: object,
    ) -> float | list[float]:
        """`do_bench`, in milliseconds. An estimate has no spread, and needs no repeats."""
        time = self._gpu.time_us(fn) / 1000
        if quantiles is not None and len(quantiles) > 1:
            return [time] * len(quantiles)
        return [time] if return_mode == "all" else time

    def _properties(self, device: object = None) -> dict[str, Any]:
        constants = self._gpu.device.constants
        target = self._target.with_wave_size(self._wave_size)
        return {
            "arch": target.name,
            "warpSize": self._wave_size,
            "max_shared_mem": target.lds_bytes,
            "max_num_regs": target.register_file * self._wave_size * SIMDS,
            "max_threads_per_sm": constants.wave_slots * self._wave_size * SIMDS,
            "multiprocessor_count": constants.compute_units,
            "sm_clock_rate": int(constants.clock_mhz * 1000),
            "cooperativeLaunch": 1,
        }


@lru_cache(maxsize=64)
def _load(name: str, binary: bytes, *_: object) -> tuple[None, emu.CodeObject, int, int, int]:
    """With no module, Triton unloads nothing once we are gone, and asks again at each launch."""
    code = emu.load_code_object(binary, name=f"{name}.hsaco")
    kernel = code.kernel(name)
    registers = kernel.metadata.get(".vgpr_count", kernel.vector_registers)
    return None, code, registers, kernel.scratch_bytes // 4, kernel.largest_workgroup
