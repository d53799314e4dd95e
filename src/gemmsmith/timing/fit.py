"""Fitting a device's free constants to measured times.

It is Gauss-Newton on the logarithms of constants and times. Outliers count for less, and each
constant is drawn towards its starting value, so one that the measurements say nothing about stays.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Calibration, Constants, Device
from gemmsmith.emu.batch import Array
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.timing.chip import time_workload
from gemmsmith.timing.workload import Workload

FREE = (
    *("launch_us", "dispatch_ns", "window_bytes", "l2_rate", "fabric_gbs", "fabric_ns"),
    *("memory_efficiency", "memory_ns", "store_gbs", "atomic_gbs"),
    *("power_budget", "power_exponent", "power_per_byte"),
)
"""What is fitted unless the caller says otherwise."""

_AT_MOST_ONE = ("memory_efficiency", "power_exponent", "round_overlap", "shared_miss")
_NUDGE = 0.05
_TYPICAL_ERROR = 0.08
_PULL = 0.1  # the error in one measurement that weighs as much as a constant moved by a factor e
_DAMPINGS = (0.003, 0.03, 0.3, 3)
_LONGEST_STEP = 0.8
_ENOUGH = 0.003
_EXACT = 1e-9


class Measured(NamedTuple):
    workloads: Sequence[Workload]  # of launches that ran one after another
    time_us: float


def errors(measurements: Sequence[Measured], device: Device) -> Array:
    """Each estimate over its measurement, less 1."""
    estimates = [
        sum(time_workload(workload, device).time_us for workload in each.workloads)
        for each in measurements
    ]
    ratios: Array = np.array(estimates) / [each.time_us for each in measurements]
    return ratios - 1


def calibration_of(relative_errors: Array) -> Calibration:
    median, p90 = np.percentile(np.abs(relative_errors), [50, 90])
    return Calibration(len(relative_errors), round(float(median), 3), round(float(p90), 3))


def fit(
    measurements: Sequence[Measured],
    device: Device,
    free: Sequence[str] = FREE,
    rounds: int = 8,
    progress: Callable[[Device, Array], None] | None = None,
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
        return float(soft.sum() + _PULL**2 * ((point - origin) ** 2).sum())

    point, misses, identity = origin, residuals(origin), np.eye(len(free))
    for _ in range(rounds):
        slopes = np.array([residuals(point + _NUDGE * axis) - misses for axis in identity]) / _NUDGE
        weighted = slopes * (_TYPICAL_ERROR / np.hypot(misses, _TYPICAL_ERROR))
        curvature = weighted @ slopes.T + _PULL**2 * identity
        gradient = weighted @ misses + _PULL**2 * (point - origin)
        before = loss(point, misses)
        for damping in _DAMPINGS:
            damped = curvature + damping * np.diag(np.diag(curvature))
            step = np.linalg.solve(damped, -gradient).clip(-_LONGEST_STEP, _LONGEST_STEP)
            trial = np.minimum(point + step, ceiling)
            trial_misses = residuals(trial)
            if loss(trial, trial_misses) < before:
                point, misses = trial, trial_misses
                break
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
