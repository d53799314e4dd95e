"""All that the model needs to know of a launch. Estimates and fits start from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.timing.costs import Kind
from gemmsmith.timing.occupancy import Occupancy
from gemmsmith.timing.trace import Trace


class Stream(NamedTuple):
    """The loads, stores or atomics of one buffer."""

    action: str
    size: int  # of the buffer
    distinct: float  # the share of a chiplet's reads that no neighbouring workgroup makes too
    fill: float  # an average workgroup's active lanes over the traced one's


class Demand(NamedTuple):
    """What an average workgroup asks for."""

    matrix: float  # cycles, summed over SIMDs
    by_traits: Array  # the same, for each combination of `costs.WIDE` and `costs.INTEGER`
    vector: float
    lds: float
    flops: float
    near: Array  # bytes, by stream
    fresh: Array


@dataclass(frozen=True, eq=False)
class Workload:
    workgroups: int  # that do any work
    occupancy: Occupancy
    typical: Trace
    heaviest: Trace
    mean: float  # the average workgroup's instructions over the typical one's
    streams: Sequence[Stream]

    @cached_property
    def demand(self) -> Demand:
        trace = self.typical
        costs, steps = trace.costs, trace.steps
        weights = steps["weight"].astype(np.float64) * self.mean
        fill = np.array([stream.fill for stream in self.streams])
        near, fresh = (
            np.bincount(steps["stream"], steps[column] * weights, len(fill)) * fill
            for column in ("near", "fresh")
        )
        return Demand(
            matrix=trace.total("matrix") * self.mean,
            by_traits=np.bincount(
                costs["traits"], costs["matrix"] * trace.executions * self.mean, 4
            ),
            vector=trace.total("vector", Kind.VECTOR) * self.mean,
            lds=float(steps["size"] * (costs["kind"][steps["op"]] == Kind.LDS) @ weights),
            flops=(trace.total("flops", Kind.MATRIX) or trace.total("flops")) * self.mean,
            near=near,
            fresh=fresh,
        )
