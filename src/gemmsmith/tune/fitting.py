"""Fitting a kernel's formula (`artifacts.pick`) to its times at a few spread sizes.

Those at the probes are the planner's. The formula errs by more than the planner does, so the timing
model's would choose no better, and they were half of a search's estimates.
"""

from collections.abc import Mapping
from math import inf, isqrt, sqrt
from statistics import geometric_mean

import numpy as np
from numpy.typing import NDArray

from gemmsmith.artifacts.pick import TERMS, Cost
from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.spec.problem import Size

_PROBES = (
    # Workgroups for each compute unit, K for each workgroup, and whether one tile spans N.
    (0.01, 256, True),
    (0.01, 4096, True),
    (0.3, 1024, True),
    (0.45, 8192, False),
    (0.95, 128, False),
    (0.95, 2048, False),
    (0.95, 4096, True),
    (1.3, 512, True),
    (1.9, 4096, False),
    (3.7, 1024, True),
    (9.6, 128, False),
    (24.5, 4096, False),
)
_DAMPING = 0.01
"""Shares the weight among terms that the samples cannot tell apart."""


def unfitted(record: KernelRecord, units: int, resident: int) -> Cost:
    work = record.work
    if work.kind == "persistent":  # Its workgroups take whole tiles too.
        return Cost(
            tile=record.tile, work="tiles", splits=1, groups=None, units=units, resident=resident
        )
    return Cost(
        tile=record.tile,
        work=work.kind,
        splits=work.splits,
        groups=work.groups,
        units=units,
        resident=resident,
    )


def probes(cost: Cost) -> list[Size]:
    """Sizes at which the terms differ most."""
    (rows, columns, block_k), sizes = cost.tile, []
    for load, k, skinny in _PROBES:
        tiles = max(1, round(load * cost.units / cost.splits))
        across = 1 if skinny else isqrt(tiles)
        parts = min(cost.splits, 4) if k > 1024 else cost.splits
        sizes.append(
            Size(tiles // across * rows, across * columns, -(-k * parts // block_k) * block_k)
        )
    return list(dict.fromkeys(sizes))


def corrected(
    forecasts: Mapping[Size, float], estimates: Mapping[Size, float]
) -> dict[Size, float]:
    """Half of the planner's error at the estimated sizes is taken to be the kernel's own."""
    finite = {size: us for size, us in forecasts.items() if us < inf}
    ratios = [estimates[size] / us for size, us in finite.items() if size in estimates]
    factor = sqrt(geometric_mean(ratios or [1]))
    return {size: us * factor for size, us in finite.items()}


def fitted(cost: Cost, times: Mapping[Size, float]) -> Cost:
    """With the least squares of relative errors, and no weight below 0."""
    terms = np.array([cost.terms(size) for size in times], np.float64)
    weights = _weights(terms / np.array(list(times.values()))[:, None])
    # Rounding hides how machines' last bits differ.
    return cost.model_copy(update={"weights": tuple(float(f"{each:.3g}") for each in weights)})


def _weights(terms: NDArray[np.float64]) -> NDArray[np.float64]:
    scale = terms.max(axis=0)
    kept = scale > 0
    while True:
        scaled = terms[:, kept] / scale[kept]
        normal = scaled.T @ scaled + _DAMPING * np.eye(kept.sum())
        weights = np.zeros(TERMS)
        weights[kept] = np.linalg.solve(normal, scaled.sum(axis=0))
        if weights.min() >= 0:
            return weights / np.where(kept, scale, 1)
        kept[weights.argmin()] = False
