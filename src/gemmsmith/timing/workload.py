"""All that the model needs to know of a launch. Estimates and fits start from this alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmsmith.emu import Buffer
from gemmsmith.emu.batch import Array
from gemmsmith.timing.costs import TRAITS, Kind
from gemmsmith.timing.occupancy import Occupancy
from gemmsmith.timing.trace import Trace


class Known(NamedTuple):
    """What a caller knows of a launch, and a sample of its workgroups would only guess."""

    working: float | None  # the share of workgroups that have work. The first is one of them
    operands: frozenset[Buffer]  # what only those read
    reached: Mapping[Buffer, float]  # the share of a buffer that is accessed at all


NOTHING_KNOWN = Known(None, frozenset(), {})


class Stream(NamedTuple):
    """The loads, stores or atomics of one buffer."""

    action: str
    size: float  # of what the launch reaches in the buffer
    distinct: float  # the share of an XCD's reads that no neighbouring workgroup makes too
    fill: float  # an average workgroup's active lanes over the traced one's
    crowding: float  # 0 where loads spread evenly over L2's channels, near 1 if all go to one
    is_scratch: bool = False


class Demand(NamedTuple):
    """What an average workgroup asks for."""

    matrix: float  # cycles, summed over SIMDs
    by_traits: Array  # the same, for each combination of the traits in `costs`
    vector: float
    lds: float
    flops: float
    near: Array  # bytes, by stream
    fresh: Array
    lines: Array  # counted again for each instruction


@dataclass(frozen=True, eq=False)
class Workload:
    workgroups: int  # that do any work
    occupancy: Occupancy
    typical: Trace
    heaviest: Trace
    mean: float  # the average workgroup's instructions over the typical one's
    streams: Sequence[Stream]
    idle: tuple[int, Trace] | None = None  # how many find no work, and what one of them runs

    @cached_property
    def sizes(self) -> Array:
        return np.array([stream.size for stream in self.streams], np.float64)

    @cached_property
    def in_scratch(self) -> Array:
        """For each step of the typical trace, whether it accesses scratch memory."""
        private = np.array([stream.is_scratch for stream in self.streams])
        found: Array = private[self.typical.steps["stream"]]
        return found

    @cached_property
    def scratch_share(self) -> float:
        """Of the vector memory instructions that are executed."""
        steps = self.typical.steps
        kinds = self.typical.costs["kind"][steps["op"]]
        weights = steps["weight"] * ((kinds >= Kind.LOAD) & (kinds <= Kind.ATOMIC))
        return float(weights[self.in_scratch].sum() / max(weights.sum(), 1))

    @cached_property
    def demand(self) -> Demand:
        trace = self.typical
        costs, steps = trace.costs, trace.steps
        weights = steps["weight"].astype(np.float64) * self.mean
        fill = np.array([stream.fill for stream in self.streams])
        near, fresh, lines = (
            np.bincount(steps["stream"], steps[column] * weights, len(fill)) * fill
            for column in ("near", "fresh", "lines")
        )
        return Demand(
            matrix=trace.total("matrix") * self.mean,
            by_traits=np.bincount(
                costs["traits"], costs["matrix"] * trace.executions * self.mean, TRAITS
            ),
            vector=trace.total("vector", Kind.VECTOR) * self.mean,
            lds=float(steps["size"] * (costs["kind"][steps["op"]] == Kind.LDS) @ weights),
            flops=(trace.total("flops", Kind.MATRIX) or trace.total("flops")) * self.mean,
            near=near,
            fresh=fresh,
            lines=lines,
        )
