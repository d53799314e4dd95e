"""Workgroups that are resident together: their registers, LDS, scratch and barriers."""

from __future__ import annotations

import numpy as np

from gemmsmith.emu.batch import Indices, Registers
from gemmsmith.emu.buffer import Buffer
from gemmsmith.emu.checks.checker import Checker
from gemmsmith.emu.engine.barriers import Barrier
from gemmsmith.emu.engine.dispatch import Dispatch
from gemmsmith.emu.engine.startup import initialise
from gemmsmith.emu.engine.waves import Waves
from gemmsmith.emu.memory.lds import Lds
from gemmsmith.emu.op import Op

WORKGROUP_BARRIER, CLUSTER_BARRIER = -1, -3


class Cohort:
    """Waves are numbered workgroup by workgroup. `group` and `rank` say where each belongs."""

    def __init__(self, dispatch: Dispatch, coordinates: Indices) -> None:
        self.dispatch = dispatch
        self.device = device = dispatch.device
        self.coordinates = coordinates
        self.size = len(coordinates) * dispatch.group_waves
        everyone = np.arange(self.size)
        self.group, self.rank = np.divmod(everyone, dispatch.group_waves)
        self.wave_ids = device.report.enrol(coordinates, dispatch.label)[self.group] + self.rank
        self.registers = Registers(self.size, dispatch.program.rows, dispatch.kernel.wave_size)

        self.scratch_wave_bytes = scratch_wave_bytes(dispatch)
        self.scratch = Buffer(self.size * self.scratch_wave_bytes, "scratch")
        self.scratch_address = device.memory.map(self.scratch, private=True)
        defined = initialise(self)

        self.checker = Checker(self) if device.check else None
        self.lds = Lds(self)
        self.changes = 0  # grows whenever one wave does something that another here could notice
        self.living = np.full(len(coordinates), dispatch.group_waves)
        self.joined_barrier = np.zeros(self.size, np.int64)
        self._barriers: dict[int, Barrier] = {}
        self.barrier(WORKGROUP_BARRIER)
        if dispatch.cluster_size > 1:
            self.barrier(CLUSTER_BARRIER)

        first = Waves(self, everyone)
        self.batches = [first]
        if self.checker:
            self.checker.start(first, defined)

    def barrier(self, number: int) -> Barrier:
        """The barrier that instructions know by this number. Named ones count from 1."""
        if number not in self._barriers:
            if number == CLUSTER_BARRIER:
                size = self.dispatch.cluster_size
                barrier = Barrier("the cluster barrier", self.group // size, size)
            else:
                name = f"named barrier {number}" if number > 0 else "the workgroup barrier"
                barrier = Barrier(name, self.group, self.dispatch.group_waves)
            if self.checker:
                barrier.clocks = self.checker.clocks.for_barrier(number != CLUSTER_BARRIER)
            self._barriers[number] = barrier
        return self._barriers[number]

    def end(self, batch: Waves) -> None:
        """Retire waves. The barriers stop counting on them."""
        batch.ended = True
        self.batches.remove(batch)
        self.changes += 1
        if self.checker:
            batch.waits.drain(batch)
        if not self.batches:
            return
        self._barriers[WORKGROUP_BARRIER].leave(batch.waves)
        groups = self.group[batch.waves]
        self.living -= np.bincount(groups, minlength=len(self.living))
        if CLUSTER_BARRIER in self._barriers:
            groups, first = np.unique(groups, return_index=True)
            self._barriers[CLUSTER_BARRIER].leave(batch.waves[first[self.living[groups] == 0]])

    def execute_within(self, op: Op, batch: Waves) -> None:
        """Run the instruction that the current one stands for."""
        if self.checker:
            self.checker.execute(op, batch)
        else:
            op.step(batch)


def scratch_wave_bytes(dispatch: Dispatch) -> int:
    """The scratch memory of one wave."""
    kernel = dispatch.kernel
    return (kernel.scratch_bytes + 3 & -4) * kernel.wave_size


def workgroup_bytes(dispatch: Dispatch) -> int:
    """About what one resident workgroup costs."""
    kernel = dispatch.kernel
    registers = (kernel.vector_registers + kernel.accumulators + 3) * 4 * kernel.wave_size
    plain = dispatch.group_waves * (registers + scratch_wave_bytes(dispatch)) + dispatch.lds_bytes
    return 2 * plain if dispatch.device.check else plain  # the checker marks undefined bits
