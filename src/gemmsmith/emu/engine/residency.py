"""Which workgroups are resident: the cohorts of a run, and how they take turns."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np

from gemmsmith.emu.core.report import Halt
from gemmsmith.emu.core.run import Run
from gemmsmith.emu.engine.scheduler import Pause, Scheduler
from gemmsmith.emu.observe import Watch
from gemmsmith.emu.spaces.vram import Vram
from gemmsmith.emu.state.cohort import Cohort, workgroup_bytes
from gemmsmith.emu.state.dispatch import Dispatch

# A cohort is large enough to spread Python's cost, and small enough to stay in the cache.
COHORT_LANES = 1 << 15
COHORT_BYTES = 1 << 28
_INTERLEAVED_TURNS = 4


class Residency:
    """Starts cohorts one after another, and more at once only while some wait for others."""

    def __init__(self, run: Run, memory: Vram, observer: Watch | None) -> None:
        self._run, self._memory, self._observer = run, memory, observer
        self._resident: deque[Scheduler] = deque()

    def run(self, dispatches: Sequence[Dispatch]) -> bool:
        """Run the launches side by side, and say whether every wave reached its end."""
        try:
            self._take_turns(dispatches)
        except Halt:
            return False
        finally:
            while self._resident:
                self._evict(self._resident.pop().cohort)
        return True

    def _take_turns(self, dispatches: Sequence[Dispatch]) -> None:
        resident = self._resident
        turns = _INTERLEAVED_TURNS if len(dispatches) > 1 else None
        blocked_in = None  # the state of memory in which the last `blocked` cohorts got nowhere
        blocked = 0
        while True:
            for dispatch in dispatches:
                if not any(each.cohort.dispatch is dispatch for each in resident):
                    self._admit(dispatch)
            if not resident:
                return
            scheduler = resident.popleft()
            dispatch = scheduler.cohort.dispatch
            pause = scheduler.run(turns)
            if pause is Pause.FINISHED:
                self._evict(scheduler.cohort)
                blocked = 0
                self._admit(dispatch)
                continue
            resident.append(scheduler)
            if pause is Pause.PREEMPTED:
                blocked = 0
                continue
            if pause is Pause.POLLING or blocked_in != self._memory.changes:
                blocked, blocked_in = 0, self._memory.changes
            blocked += pause is Pause.BLOCKED
            if not self._admit(dispatch) and blocked >= len(resident):
                self._report_deadlock()
                raise Halt

    def _admit(self, dispatch: Dispatch) -> bool:
        """Start the launch's next workgroups, if there are any and they fit."""
        if not dispatch.clusters_waiting:
            return False
        size = dispatch.cluster_size
        cost = workgroup_bytes(dispatch) * size
        lanes = dispatch.group_waves * dispatch.kernel.wave_size * size
        clusters = max(min(COHORT_LANES // lanes, COHORT_BYTES // cost), 1)
        # Half the limit is kept for what the waves go on to touch.
        room = (self._run.limits.memory // 2 - self._run.spent) // cost
        alive = [each.cohort for each in self._resident if each.cohort.dispatch is dispatch]
        if self._run.limits.resident:
            groups = sum(np.count_nonzero(cohort.living) for cohort in alive)
            room = min(room, (self._run.limits.resident - int(groups)) // size)
        clusters = min(clusters, dispatch.clusters_waiting, max(room, 0 if alive else 1))
        if clusters:
            self._run.spend(clusters * cost, "registers, LDS and scratch")
            cohort = Cohort(dispatch, dispatch.take(clusters))
            self._resident.appendleft(Scheduler(cohort, self._observer))
        return clusters > 0

    def _evict(self, cohort: Cohort) -> None:
        self._run.spent -= (
            len(cohort.coordinates) * workgroup_bytes(cohort.dispatch) + cohort.lds.spent
        )
        self._memory.unmap(cohort.scratch)
        # These refer to each other, and the cycle collector would free their arrays too late.
        vars(cohort.lds).clear()
        vars(cohort).clear()

    def _report_deadlock(self) -> None:
        batches = [batch for each in self._resident for batch in each.cohort.batches]
        spinning = [batch for batch in batches if not batch.barrier]
        for batch in spinning:
            dispatch = batch.cohort.dispatch
            if dispatch.clusters_waiting:
                mend = "Workgroups that could end the wait cannot start while these are resident."
            elif dispatch.partial:
                mend = "If it waits for another workgroup, run that one too."
            else:
                mend = "Check the loop's exit, and that a flag it waits for is set and stays set."
            batch.report(
                "deadlock",
                "loops for ever: an iteration changes nothing, and no other wave can go on. "
                + mend,
            )
        for batch in batches:
            if batch.barrier and not spinning:
                batch.report(
                    "deadlock",
                    f"waits at {batch.barrier.name} for ever. Have every member signal it once "
                    "for each wait.",
                )
