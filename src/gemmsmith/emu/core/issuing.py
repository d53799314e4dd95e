"""Waves that issue an instruction, and the workgroups they belong to."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gemmsmith.emu.batch import Batch, Indices, Registers
from gemmsmith.emu.core.run import Run
from gemmsmith.emu.launch import Launch, cluster_of, waves_of
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.op import Op, vector_rows

_ByRow = Callable[[Indices], None]


class Workgroups:
    """Some of a launch's, with their registers.

    Waves are numbered workgroup by workgroup. `group` and `rank` say where each belongs.
    """

    def __init__(
        self, run: Run, code: CodeObject, launch: Launch, label: str, coordinates: Indices
    ) -> None:
        self.run, self.code, self.label, self.coordinates = run, code, label, coordinates
        self.kernel = kernel = code.kernel(launch.kernel)
        self.group_waves = waves_of(launch, kernel)
        self.are_in_clusters = cluster_of(launch, kernel) != (1, 1, 1)
        self.lds_bytes = kernel.lds_bytes + launch.lds
        self.size = len(coordinates) * self.group_waves
        self.group, self.rank = np.divmod(np.arange(self.size), self.group_waves)
        self.wave_ids = run.report.enrol(coordinates, label)[self.group] + self.rank
        self.registers = Registers(self.size, vector_rows(code.machine), kernel.wave_size)
        self.changes = 0  # grows whenever one wave does something that another here could notice


class Issuing(Batch):
    """A batch with what a finding needs to name it, and what its instruction has set going."""

    op: Op  # the instruction being executed, or the last one

    def __init__(self, cohort: Workgroups, waves: Indices) -> None:
        super().__init__(cohort.registers, waves, cohort.kernel.mode)
        self.cohort = cohort
        self.schedule_mode = 0
        self.polled = False  # whether this iteration of a loop has slept or looked at a flag
        self.wants_lock = False  # whether its last atomic was a swap of one word, and in vain
        self.suspect = 0  # registers that may hold undefined bits
        self.completions: list[Completion] = []  # for when the current instruction completes
        self.flat_reached = (True, False)  # whether a flat access went to memory, and to LDS

    def report(
        self, kind: str, predicate: str, row: int = 0, cause: str = "", needed: int = 0
    ) -> None:
        """Report that the current instruction, in wave `row`, does `predicate`."""
        cohort = self.cohort
        wave_id = cohort.wave_ids[self.waves[row]]
        cohort.run.report.add(kind, cohort.code, self.op.inst, wave_id, predicate, cause, needed)

    def folds(self, kind: str) -> bool:
        """Count a fault of the current instruction and say so, if it needs no message."""
        return self.cohort.run.report.folds(kind, self.op.inst)


class Completion:
    """Something to do for each wave of a batch when its current instruction completes."""

    def __init__(
        self, batch: Issuing, queue: str, action: _ByRow, arrival: _ByRow | None = None
    ) -> None:
        """Both get the waves' rows in the batch as it is now.

        `arrival` is for when a barrier in LDS, and no wait, is to tell of the completion.
        """
        self.waves, self.queue, self.action, self.arrival = batch.waves, queue, action, arrival
        batch.completions.append(self)

    def run(self, waves: Indices) -> None:
        """The instruction has completed for `waves`, whose batch may have split or joined since."""
        self.action(self.rows_of(waves))

    def rows_of(self, waves: Indices) -> Indices:
        """Where these waves stood in the batch that executed the instruction."""
        if waves is self.waves:
            return np.arange(len(waves))
        return np.flatnonzero(np.isin(self.waves, waves, assume_unique=True))
