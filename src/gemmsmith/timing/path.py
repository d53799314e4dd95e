"""What a batch of waves has executed: its instructions, accesses and skipped iterations."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Flags, Indices
from gemmsmith.emu.buffer import Buffer
from gemmsmith.emu.core.access import Access
from gemmsmith.emu.op import Op
from gemmsmith.emu.state.cohort import Cohort


class Runner(NamedTuple):
    """One wave of one cohort."""

    cohort: Cohort
    wave: int


class Writer(NamedTuple):
    """Who last stored to a flag, and at which position of its path."""

    runner: Runner
    position: int


class Touch(NamedTuple):
    """One access by a batch. Only a wave of each rank keeps the address of every lane."""

    in_lds: bool
    action: str
    lanes: Access  # [one of `ranks`, piece]
    ranks: list[int]
    waves: Indices
    firsts: Indices  # [wave]: the first active address
    on: Flags | None  # [wave, piece]
    performed: bool
    buffer: Buffer | None  # None for LDS, and where no lane takes part
    writers: dict[int, Writer]  # of the flag that each wave reads, if any
    loaded: Array | None  # by a scalar load: [register, wave of the cohort]
    receivers: list[int] | None  # of a multicast: the workgroups that share each rank's load

    def of_rank(self, rank: int) -> Access:
        row = self.ranks.index(rank)
        addresses, size, on = self.lanes
        return Access(addresses[row], size, None if on is None else on[row])

    def first_of(self, wave: int) -> int:
        return int(self.firsts[self.waves.searchsorted(wave)])


class Leap(NamedTuple):
    """Iterations that were skipped, each of them like the `length` instructions just executed."""

    length: int
    iterations: Indices  # [wave of the cohort]
    bits: list[int]  # the registers that were advanced
    amounts: list[Array]  # for each of them, [wave of the cohort] or [wave, lane]


class Arrival(NamedTuple):
    """A backward branch that was taken."""

    position: int  # the length of the path at the time
    scalar: Array  # [place, wave of the cohort]
    changes: int  # how often memory had been written


@dataclass
class Path:
    ops: list[Op] = field(default_factory=list)
    touches: dict[int, Touch] = field(default_factory=dict)  # by position in `ops`
    leaps: dict[int, Leap] = field(default_factory=dict)  # by the position of their last op
    lds_touches: dict[Op, Touch] = field(default_factory=dict)  # of each op's first execution
    lds_passed_by: set[Op] = field(default_factory=set)  # those that need no second look
    arrivals: dict[int, list[Arrival]] = field(default_factory=dict)  # by the branch's target
    unknown: int = 0  # registers whose values were not worked out

    def fork(self) -> Path:
        return replace(
            self,
            ops=self.ops.copy(),
            touches=self.touches.copy(),
            leaps=self.leaps.copy(),
            lds_touches=self.lds_touches.copy(),
            lds_passed_by=self.lds_passed_by.copy(),
            arrivals={head: iterations.copy() for head, iterations in self.arrivals.items()},
        )

    def cut(self, position: int) -> None:
        """Forget everything from this position on."""
        for gone in range(position, len(self.ops)):
            self.touches.pop(gone, None)
            self.leaps.pop(gone, None)
        del self.ops[position:]
        for iterations in self.arrivals.values():
            while iterations and iterations[-1].position > position:
                iterations.pop()

    def instructions(self, wave: int) -> float:
        """How many the wave executes, with the skipped iterations."""
        return float(self.repeats(wave).sum()) if self.leaps else len(self.ops)

    def repeats(self, wave: int) -> Array:
        """How many executions each position stands for."""
        counts = np.ones(len(self.ops))
        for position, leap in self.leaps.items():
            counts[position + 1 - leap.length : position + 1] *= 1 + leap.iterations[wave]
        return counts
