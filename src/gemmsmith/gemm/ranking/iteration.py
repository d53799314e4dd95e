"""An iteration of the main loop: the slowest of multiplying, moving its blocks, and their trip."""

from functools import cached_property, reduce

import numpy as np

from gemmsmith.gemm.ranking.grid import Grid
from gemmsmith.gemm.ranking.needs import OperandNeeds
from gemmsmith.gemm.ranking.traffic import Memory, Traffic
from gemmsmith.isa.targets import SIMDS, Feature
from gemmsmith.isa.units import timing
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.schedule.routes import HELD, ROUTES


def overrun(grid: Grid) -> Column:
    """Cycles by which a load's issue outlasts the multiply before it."""
    issue = grid.constants.memory_issue + timing(grid.forecaster.target).issue
    return np.maximum(issue - grid.needs.matrix_cycles / grid.needs.multiplies, 0)


def smooth_max(sharpness: Column, *costs: Column) -> Column:
    """Costs that are close to the greatest fail to overlap it wholly."""
    greatest = reduce(np.maximum, costs)
    return greatest * sum((cost / greatest) ** sharpness for cost in costs) ** (1 / sharpness)


class Iteration:
    """Of the workgroups on the busiest compute unit, while so many are `running` on the device."""

    def __init__(self, traffic: Traffic, memory: Memory, running: Column) -> None:
        self.traffic, self.memory, self.running = traffic, memory, running
        self.grid = grid = traffic.grid
        self.w, self.c, self.needs = traffic.weights, grid.constants, grid.needs
        self.slot = timing(grid.forecaster.target).issue
        c = self.c
        on_an_xcd = np.ceil(running / c.xcds)
        self.resident = np.minimum(np.ceil(on_an_xcd / (c.compute_units // c.xcds)), grid.room)
        self.on_a_simd = np.ceil(self.resident * grid.divisions.waves / SIMDS)

    @property
    def barriers_outside(self) -> Column:
        """Cycles at those before and after the loop, where they are long enough to count."""
        return 0

    @cached_property
    def count(self) -> Column:
        """Of a workgroup."""
        grid = self.grid
        streamed = self.w.streamed * np.ceil(grid.tiles * grid.iterations / grid.workgroups)
        return np.where(
            grid.is_streamed, streamed, np.ceil(grid.iterations / np.maximum(grid.splits, 1))
        )

    @cached_property
    def computing(self) -> Column:
        """An iteration of all resident workgroups, if memory kept up."""
        c, w, needs, slot = self.c, self.w, self.needs, self.slot
        loads, own = needs.loads, needs.matrix_cycles
        slots = needs.multiplies + needs.instructions + 2 * needs.writes + w.loop_slots
        issue = slot * slots + loads * (c.memory_issue - slot)
        uses_lds = needs.lds_operands > 0
        barriers = uses_lds * (1 + needs.needs_two_barriers)
        together = w.barriers * c.barrier_cycles * barriers
        together += w.few_sets_stall * needs.steps * (needs.sets > 1)
        together += w.single_b_stall * needs.steps * (needs.sets % 2)
        stalls = w.step_stall * uses_lds * np.maximum(needs.steps * 1.5 * c.lds_latency - own, 0)
        alone = smooth_max(w.inner_sharpness, own, w.issue * issue) + stalls + together
        banks = self.grid.forecaster.target.lds_banks
        lds = w.lds * self.resident * needs.lds_traffic / (4 * banks * c.lds_ports)
        # Waves of one workgroup stall together, and those of several take turns.
        busy = np.maximum(own, slot * (needs.arithmetic + needs.multiplies)) * self.on_a_simd
        busy = busy + together * (self.resident == 1)
        busy += loads * overrun(self.grid) * (self.on_a_simd == 1)
        switches = Feature.REGISTER_BANKS in self.grid.forecaster.target.features and needs.sets > 0
        busy += w.switch_stall * switches * needs.reads
        busy += w.whole_stall * needs.is_whole * np.ceil(self.grid.divisions.waves / SIMDS)
        # Reads come in bursts, which hold a lone workgroup up long before LDS is full.
        busy += w.lds_bursts * lds * np.minimum(lds / busy, 1) ** 2 * (self.resident == 1)
        # With one buffer, a block's writes stand between two barriers, and its reads beside them.
        bunched = needs.writes * self.grid.divisions.waves
        lone = w.lone_write_stall * bunched + w.lone_step_lds * lds * (needs.steps == 1)
        is_single = self.grid.divisions.buffers == 1
        busy += is_single * np.where(self.resident == 1, lone, w.write_stall * bunched)
        busy += w.others_issue * slot * needs.instructions * self.on_a_simd
        busy += w.arithmetic * slot * needs.arithmetic * self.on_a_simd
        return np.maximum(smooth_max(w.inner_sharpness, alone, lds), busy)

    @cached_property
    def moving(self) -> Column:
        """The same for their loads, if these never stopped."""
        memory, issued = self.memory, self.needs.issued_bytes
        own = sum(self.traffic.near) * memory.per_byte
        rate = np.where(self.needs.is_whole, np.inf, self.c.l1_rate)  # The mover passes it by.
        own = self.resident * np.maximum(own, self.w.cache * issued / rate)
        together = smooth_max(self.w.mixed_limits, own, self.running * memory.shared)
        in_turn = sum(
            np.maximum(self.resident * near * memory.per_byte, self.running * shared)
            for near, shared in zip(self.traffic.near, memory.shared_by_operand, strict=True)
        )
        return together + self.traffic.serial * np.maximum(in_turn - together, 0)

    @cached_property
    def _transferring(self) -> Column:
        """And if misses in flight had no limit."""
        own = self.resident * sum(self.traffic.near) / self.c.l2_rate
        return np.maximum(own, self.running * self.memory.shared)

    def _waiting(self, operand: OperandNeeds) -> Column:
        """An iteration, if only the time from a block's loads to its last use limited it."""
        w, route, latency = self.w, operand.route, self.memory.latency
        depth = np.maximum(np.ceil(operand.lead), 1 + (route == ROUTES.index(HELD)))
        # A block that overflows the misses in flight waits for its own first loads.
        windows = np.ceil(sum(self.traffic.near) / self.c.window_bytes) - 1
        trips = np.choose(route, (w.staged_trip, w.copied_trip, w.held_trip))
        trips = trips + windows * np.choose(route, (w.staged_more, w.copied_more, w.held_more))
        lag = np.choose(route, (w.staged_lag, w.copied_lag, w.held_lag))
        busy = (lag + w.lost_lead * (depth - operand.lead)) * self.computing
        transfer = np.choose(route, (w.staged_transfer, w.copied_transfer, w.held_transfer))
        transfer = np.where(self.needs.is_whole, w.whole_transfer, transfer)
        busy = (busy + transfer * self._transferring) / self.resident**w.taking_turns
        busy += w.barrier_lag * self.c.barrier_cycles * (route != ROUTES.index(HELD))
        # The prologue loads the first blocks together.
        later = np.maximum(self.count - 1, 1)
        turns = np.maximum(self.count / depth - w.first_blocks, 0) / later
        return (trips * latency + busy) * turns

    @cached_property
    def cycles(self) -> Column:
        w, needs, buffers = self.w, self.needs, self.grid.divisions.buffers
        computing, moving = self.computing, self.moving
        waiting = np.maximum(*map(self._waiting, needs.operands))
        by_route = (
            np.where(buffers == 1, w.single_sharpness, w.staged_sharpness),
            np.where(buffers == 2, w.copied_sharpness, w.deep_sharpness),
            np.array(w.held_sharpness),
        )
        sharpness = np.minimum(*(np.choose(operand.route, by_route) for operand in needs.operands))
        sharpness = sharpness * np.where(self.resident > 1, w.crowded_sharpness, 1)
        # A wave that waits to issue a load leaves its matrix unit idle, if it has it to itself.
        sharpness = sharpness * np.where(self.on_a_simd > 1, 1, w.lone_sharpness)
        overlapped = smooth_max(sharpness, computing, moving + self._pause, waiting)
        return np.maximum(overlapped, self._exposed)

    @property
    def _exposed(self) -> Column:
        """With one buffer that loads fill directly, a workgroup loads and multiplies in turn."""
        own = (self.computing + self.moving) / self.resident + self.memory.latency
        return own * self.needs.is_exposed

    @property
    def _pause(self) -> Column:
        """With two barriers and no other workgroup, the loads run out while the waves meet."""
        w, needs, divisions = self.w, self.needs, self.grid.divisions
        staged = np.where(needs.lds_operands == 2, w.staged_pause, w.half_staged_pause)
        copied = w.copied_pause + w.crowded_pause * (divisions.waves > SIMDS)
        copied = copied * (needs.lds_operands == 2) * ~needs.is_whole
        share = np.where(divisions.buffers == 1, staged, copied) * needs.needs_two_barriers
        return share * (self.resident == 1) * np.minimum(self.computing, self.moving)
