"""Fitting a device's free constants to measured times.

It is Gauss-Newton on the logarithms of constants and times. Outliers count for less, and each
constant is drawn towards its starting value, so one that the measurements say nothing about stays.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Calibration, Constants, Device
from gemmsmith.devices.constants import GEMM
from gemmsmith.emu.batch import Array
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.timing.chip import time_workload
from gemmsmith.timing.costs import MATRIX_KINDS
from gemmsmith.timing.trace import Trace
from gemmsmith.timing.workload import Workload

FREE = (
    *("launch_us", "dispatch_ns", "window_bytes", "l2_rate", "fabric_gbs", "fabric_ns"),
    *("memory_efficiency", "memory_ns", "store_gbs", "atomic_gbs"),
    *("power_budget", "power_exponent", "power_per_byte", "shortest_us"),
)
"""What is fitted unless the caller says otherwise."""

_AT_MOST_ONE = (
    *("memory_efficiency", "power_exponent", "round_overlap", "shared_miss", "partial_lines"),
)
_NUDGE = 0.05
_TYPICAL_ERROR = 0.08
_PULL = 0.1  # the error in one measurement that weighs as much as a constant moved by a factor e
_DAMPINGS = (0.003, 0.1, 3)
_STEPS_ON_ONE_SLOPE = 3  # slopes cost an estimate for each free constant, and a step only one
_LONGEST_STEP = 0.8
_ENOUGH = 0.003
_EXACT = 1e-9


class Measured(NamedTuple):
    workloads: Sequence[Workload]  # of launches that ran one after another
    time_us: float
    warm: bool = False  # whether they were timed again and again on the same buffers
    kind: str = GEMM
    zeroed_bytes: int = 0  # by a kernel of the runtime's, whose time is in `time_us` too
    overhead_us: float = 0  # that the benchmark added

    def estimate(self, device: Device) -> float:
        """Of all that was timed."""
        constants = device.constants
        times = (time_workload(each, device, self.warm).time_us for each in self.workloads)
        zeroing = constants.launch_us + self.zeroed_bytes / constants.store_gbs / 1e3
        return sum(times) + zeroing * bool(self.zeroed_bytes) + self.overhead_us


def gemm_kind(trace: Trace) -> str:
    """By the instruction that does most of the work."""
    main = trace.costs[np.argmax(trace.costs["flops"] * trace.executions)]
    return (*MATRIX_KINDS, GEMM)[int(main["matrix_kind"])]


def errors(measurements: Sequence[Measured], device: Device) -> Array:
    """Each estimate over its measurement, less 1."""
    estimates = [each.estimate(device) for each in measurements]
    ratios: Array = np.array(estimates) / [each.time_us for each in measurements]
    return ratios - 1


def calibration_of(measurements: Sequence[Measured], device: Device) -> Calibration:
    """Of the cold ones, or of the warm ones if they are more."""
    warm = _is_mostly_warm(measurements)
    rows = [each for each in measurements if each.warm == warm]
    return summarised(rows, errors(rows, device))


def summarised(measurements: Sequence[Measured], misses: Array) -> Calibration:
    median, p90 = np.percentile(np.abs(misses), [50, 90]).round(3).tolist()
    kinds = tuple(sorted({each.kind for each in measurements}))
    return Calibration(len(misses), median, p90, _is_mostly_warm(measurements), kernels=kinds)


def _is_mostly_warm(measurements: Sequence[Measured]) -> bool:
    return 2 * sum(each.warm for each in measurements) > len(measurements)


def fit(
    measurements: Sequence[Measured],
    device: Device,
    free: Sequence[str] = FREE,
    attempts: int = 8,
    progress: Callable[[Device, Array], None] | None = None,
    pull: float = _PULL,
) -> Device:
    """The device with its `free` constants refitted. It has no `calibration` yet."""
    free = list(dict.fromkeys(free))
    check_free(free)
    origin = np.log([getattr(device.constants, name) for name in free])
    ceiling = np.array([0 if name in _AT_MOST_ONE else np.inf for name in free])

    def at(point: Array) -> Device:
        values = (float(f"{value:.3g}") for value in np.exp(point))
        return device.refitted(dict(zip(free, values, strict=True)))

    def residuals(point: Array) -> Array:
        exact = replace(device.constants, **dict(zip(free, np.exp(point).tolist(), strict=True)))
        return np.asarray(np.log1p(errors(measurements, replace(device, constants=exact))))

    def loss(point: Array, misses: Array) -> float:
        soft = 2 * _TYPICAL_ERROR * (np.hypot(misses, _TYPICAL_ERROR) - _TYPICAL_ERROR)
        return float(soft.sum() + pull**2 * ((point - origin) ** 2).sum())

    def improved(point: Array, misses: Array, slopes: Array) -> tuple[Array, Array] | None:
        weighted = slopes * (_TYPICAL_ERROR / np.hypot(misses, _TYPICAL_ERROR))
        curvature = weighted @ slopes.T + pull**2 * identity
        gradient = weighted @ misses + pull**2 * (point - origin)
        for damping in _DAMPINGS:
            damped = curvature + damping * np.diag(np.diag(curvature))
            step = np.linalg.solve(damped, -gradient).clip(-_LONGEST_STEP, _LONGEST_STEP)
            trial = np.minimum(point + step, ceiling)
            trial_misses = residuals(trial)
            if loss(trial, trial_misses) < loss(point, misses):
                return trial, trial_misses
        return None

    point, misses, identity = origin, residuals(origin), np.eye(len(free))
    for _ in range(attempts):
        slopes = np.array([residuals(point + _NUDGE * axis) - misses for axis in identity]) / _NUDGE
        before = loss(point, misses)
        for _ in range(_STEPS_ON_ONE_SLOPE):
            if not (better := improved(point, misses, slopes)):
                break
            point, misses = better
        if progress:
            progress(at(point), np.expm1(misses))
        if before - loss(point, misses) < _ENOUGH * before + _EXACT:
            break
    return at(point)


def check_free(names: Sequence[str]) -> None:
    fittable = [name for name, kind in Constants.__annotations__.items() if kind is float]
    if not names:
        raise GemmsmithError(f"no constant is free. Choose from: {', '.join(fittable)}.")
    for name in names:
        if name not in fittable:
            raise unknown_name("constant to fit", name, fittable)
