"""An iteration whose blocks the tensor data mover copies, as `schedule.overlapped` arranges it."""

from functools import cached_property

import numpy as np

from gemmsmith.gemm.ranking.iteration import Iteration, smooth_max
from gemmsmith.ir.registers import BANK_SIZE
from gemmsmith.isa.targets import SIMDS
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.schedule import overlapped
from gemmsmith.lang.tile.schedule.routes import HELD, ROUTES


class OverlappedIteration(Iteration):
    """Divisions with no such copy are estimated as on any target."""

    @cached_property
    def _barrier(self) -> Column:
        return self.c.barrier_cycles * (self.grid.divisions.waves > 1)

    @cached_property
    def _pairs(self) -> Column:
        """Of signals and waits with work between them: 0, 1 or 2, as the schedule chooses."""
        needs, divisions = self.needs, self.grid.divisions
        reads = overlapped.LDS_LOAD * needs.reads * divisions.waves
        cycles = np.maximum(needs.matrix_cycles * np.ceil(divisions.waves / SIMDS), reads)
        usual, one, two = overlapped.periods(cycles, divisions.buffers, self._barrier)
        return (np.minimum(one, two) <= usual) * (1 + (two < one))

    @cached_property
    def _own_pace(self) -> Column:
        """Of a workgroup that has the compute unit to itself, if its copies kept up."""
        w, needs, divisions = self.w, self.needs, self.grid.divisions
        switches = needs.registers > BANK_SIZE
        issue = needs.multiplies + needs.reads * (w.read_slots + w.switch_stall * switches)
        issue = issue + needs.arithmetic * (w.fold_slots + w.fold_switches * switches)
        issue = issue + w.copy_slots * needs.loads + w.loop_slots
        is_deep = (needs.multiplies <= 2 * needs.steps) & (needs.steps >= 4)
        latency = needs.steps * self.c.lds_latency * np.where(is_deep, w.deep_steps, w.steps)
        matrix = needs.matrix_cycles * np.ceil(divisions.waves / SIMDS)
        work = smooth_max(w.overlapped_sharpness, matrix, issue, latency, self._in_lds)
        work = work + w.few_sets_stall * needs.steps * (needs.sets > 1)
        work = work + w.crowded_barriers * self._barrier * (divisions.waves > SIMDS)
        paced = smooth_max(w.gap_sharpness, work, w.gaps * self._barrier * self._pairs)
        return np.where(self._pairs, paced, work + w.standing * self._barrier + w.whole_stall)

    @cached_property
    def _in_lds(self) -> Column:
        banks = self.grid.forecaster.target.lds_banks
        return self.w.lds * self.needs.lds_traffic / (4 * banks * self.c.lds_ports)

    @cached_property
    def computing(self) -> Column:
        w, needs = self.w, self.needs
        busy = np.maximum(needs.matrix_cycles, needs.arithmetic + w.held_slots * needs.multiplies)
        shared = np.maximum(busy * self.on_a_simd, self._in_lds * self.resident)
        crowded = smooth_max(w.inner_sharpness, self._own_pace, w.crowded_work * shared)
        own = np.where(self.resident > 1, crowded, self._own_pace)
        return np.where(needs.is_whole, own, super().computing)

    @cached_property
    def _trips(self) -> Column:
        """An iteration, if only its copies' trips limited it. The first blocks go together."""
        w, buffers = self.w, self.grid.divisions.buffers
        trip = w.whole_trip * self.memory.latency + w.whole_transfer * self._transferring
        trip = trip + self._barrier * np.choose(self._pairs, (w.lag, w.one_lag, w.two_lag))
        on_their_way = np.maximum(buffers - 1 - (self._pairs == 1), w.single_lead)
        first = buffers - np.choose(self._pairs, (w.unloaded, w.one_unloaded, w.two_unloaded))
        return trip / on_their_way * np.clip(1 - first / self.count, 0, 1)

    @cached_property
    def cycles(self) -> Column:
        w, needs = self.w, self.needs
        held = [self._waiting(x) * (x.route == ROUTES.index(HELD)) for x in needs.operands]
        own = smooth_max(w.trip_sharpness, self.computing, self.moving, self._trips, *held)
        return np.where(needs.is_whole, np.maximum(own, self._exposed), super().cycles)

    @property
    def barriers_outside(self) -> Column:
        return self.w.outer_barriers * self._barrier
