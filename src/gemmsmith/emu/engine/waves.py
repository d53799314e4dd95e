"""A batch on its way through a kernel: where it stands, and what it has under way."""

from __future__ import annotations

from collections.abc import Hashable
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from gemmsmith.emu.batch import Batch, Flags, Indices

if TYPE_CHECKING:
    from gemmsmith.emu.checks.waits import Completion, Waits
    from gemmsmith.emu.engine.barriers import Barrier
    from gemmsmith.emu.engine.cohort import Cohort
    from gemmsmith.emu.engine.spinning import Laps
    from gemmsmith.emu.op import Op


class Waves(Batch):
    """All of this is the same for every wave of the batch. Batches join only where it agrees."""

    op: Op  # the instruction being executed, or the last one
    waits: Waits  # only under the checker

    def __init__(self, cohort: Cohort, waves: Indices) -> None:
        kernel = cohort.dispatch.kernel
        super().__init__(cohort.registers, waves, kernel.mode)
        self.cohort = cohort
        self.pc = kernel.entry
        self.numbering = 0  # register banks or indexing: see `Program.compile_at`
        self.schedule_mode = 0
        self.steps = 0  # of the wave that has run longest
        self.ended = False
        self.barrier: Barrier | None = None  # the one it is waiting at
        self.polled = False  # whether this lap of a loop has slept or looked at a flag
        self.laps: Laps | None = None
        self.stuck_at: Hashable = None  # the state of memory in which it was found to spin
        self.party = 0  # under a seed, batches of different parties never join

        # The checker's view.
        self.hazards: Any = None
        self.suspect = 0  # registers that may hold undefined bits
        self.completions: list[Completion] = []  # for when the current instruction completes
        self.flat_reached = (True, False)  # whether a flat access went to memory, and to LDS

    def split(self, chosen: Flags) -> Waves:
        """Move the chosen waves, some but not all, to a new batch."""
        other = copy(self)
        other.choose(self.waves[chosen])
        self.choose(self.waves[~chosen])
        other.completions = []
        other.laps = self.laps = None
        if self.cohort.checker:
            other.waits = self.waits.copy()
        self.cohort.batches.append(other)
        return other

    def likeness(self) -> Hashable:
        """Equal for batches at one address that would behave, and be judged, alike from here on."""
        waits = self.waits.outline() if self.cohort.checker else None
        return self.numbering, self.mode, self.schedule_mode, self.party, waits

    def join(self, other: Waves) -> None:
        """Take over the waves of `other`."""
        if self.cohort.checker:
            self.cohort.checker.join(self, other)
        self.steps = max(self.steps, other.steps)
        self.laps = self.stuck_at = None
        self.choose(np.sort(np.concatenate([self.waves, other.waves])))
        self.cohort.batches.remove(other)
