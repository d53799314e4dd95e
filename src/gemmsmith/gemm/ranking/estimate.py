"""A cheap estimate of a kernel's time, for thousands of divisions at once.

It is the timing model in closed form, from the same constants of the device: rounds of
workgroups, each a start, iterations that wait for the slowest of matrix units, LDS and memory, a
hand-over and an epilogue, under a clock that falls with activity.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gemmsmith.devices.power import clock_share
from gemmsmith.gemm.ranking.code import code_bytes, in_agprs, is_rounded
from gemmsmith.gemm.ranking.grid import Grid
from gemmsmith.gemm.ranking.iteration import Iteration, smooth_max
from gemmsmith.gemm.ranking.overlapped import OverlappedIteration
from gemmsmith.gemm.ranking.traffic import Memory, Traffic
from gemmsmith.gemm.ranking.weights import Weights, weights_for
from gemmsmith.gemm.sink.partials import columns_in_flight, parts_in_flight
from gemmsmith.isa.targets import SIMDS, Feature
from gemmsmith.isa.units import timing
from gemmsmith.lang.tile.feed.forecast import Column

_STORED_TOGETHER = 8
"""Rows. An edge that cuts them takes the slow epilogue."""


def microseconds(grid: Grid) -> Column:
    return launch_of(grid, weights_for(grid.forecaster.target)).microseconds


def launch_of(grid: Grid, weights: Weights) -> "Launch":
    """The first pass shows how hard the chip is driven, which sets the clock for the second."""
    c, needs, traffic = grid.constants, grid.needs, Traffic(grid, weights)
    first = Launch(grid, weights, traffic, c.clock_mhz, (0, 0)).microseconds
    vector = needs.arithmetic * timing(grid.forecaster.target).issue
    multiplied = grid.forecaster.problem.a.format.multiplied
    narrow = c.power_of_integer_matrix if multiplied.bias is None else c.power_of_narrow_matrix
    matrix = needs.matrix_cycles * (narrow if multiplied.bits <= 8 else 1)
    cycles = (matrix + c.power_of_vector * vector) * grid.divisions.waves / SIMDS
    lds = needs.lds_traffic / (4 * grid.forecaster.target.lds_banks * c.lds_ports)
    near = sum(map(np.divide, traffic.loaded, traffic.receivers)) + traffic.written
    far = sum(map(np.multiply, traffic.loaded, traffic.far)) + traffic.written_far
    energy = grid.tiles * grid.iterations * (cycles + c.power_of_lds * lds)
    energy = energy + c.power_per_byte * near + c.power_per_fabric_byte * far
    span = c.compute_units * c.clock_mhz
    slowed = clock_share(c, weights.activity * energy / (span * (first + c.power_slack_us)))
    in_memory = traffic.in_memory / (c.memory_gbs * 1e3 * first)
    load = near / (c.l2_rate * span * first), in_memory * slowed
    return Launch(grid, weights, traffic, c.clock_mhz * slowed, load)


@dataclass(frozen=True, eq=False)
class Launch:
    grid: Grid
    weights: Weights
    traffic: Traffic
    clock: Column
    load: tuple[Column, Column]  # of L2 and of memory

    @cached_property
    def memory(self) -> Memory:
        return self.traffic.at(self.clock, *self.load)

    @property
    def iteration_cycles(self) -> Column:
        """In the first round."""
        running = np.minimum(self.grid.workgroups, self.grid.filling)
        return self.iteration(running).cycles

    def iteration(self, running: Column) -> Iteration:
        has_mover = Feature.TENSOR_MOVER in self.grid.forecaster.target.features
        return (OverlappedIteration if has_mover else Iteration)(self.traffic, self.memory, running)

    @property
    def microseconds(self) -> Column:
        grid, c = self.grid, self.grid.constants
        full, rest = np.divmod(grid.workgroups - 1, grid.filling)
        cycles = _DispatchRound(self, rest + 1).cycles
        if full.any():
            whole = _DispatchRound(self, grid.filling, 1 / (1 + c.round_drift * full))
            steady = whole.cycles + c.dispatch_ns * self.clock / 1e3
            hidden = (steady - whole.loop) * c.round_overlap * (1 - 1 / grid.room)
            cycles = cycles + full * (steady - self.weights.overlap * hidden)
        cycles = np.maximum(cycles, self.traffic.least_ns * self.clock / 1e3)
        return (
            c.launch_us
            + code_bytes(grid, self.weights) / 64 * c.fetch_ns / 1e3
            + cycles / self.clock
        )


class _DispatchRound:
    """Workgroups that start together. Times are cycles of the busiest compute unit."""

    def __init__(self, launch: Launch, running: Column, together: Column = 1) -> None:
        """`together` is the share of them that store at the same time."""
        self.launch, self.running, self.together = launch, running, together
        self.grid = grid = launch.grid
        self.w, self.c, self.needs = launch.weights, grid.constants, grid.needs
        self.iteration = iteration = launch.iteration(running)
        self.slot, self.resident = iteration.slot, iteration.resident
        others = iteration.on_a_simd - 1
        self.crowded_slot = self.slot * (1 + self.w.crowded_start * others)
        self._end_slot = self.slot * (1 + self.w.crowded_end * others)

    @cached_property
    def cycles(self) -> Column:
        grid = self.grid
        jobs = np.where(grid.is_streamed, grid.tiles / grid.workgroups + self.w.streamed_jobs, 1)
        return np.maximum(jobs, 1) * (self._start + self._end) + self._sharing + self.loop

    @cached_property
    def loop(self) -> Column:
        return self.iteration.count * self.iteration.cycles

    @property
    def _start(self) -> Column:
        """With what the first iteration takes more than the others."""
        w, loads = self.w, self.needs.loads
        slots = w.start_slots + w.start_slots_per_load * loads + w.split_slots * self.grid.is_shared
        is_ragged = self.grid.extents.k % self.grid.divisions.block_k > 0
        slots += w.ragged_slots * loads * is_ragged
        first = w.first_latency * self.launch.memory.latency - self.iteration.cycles
        first = first + w.first_moving * self.iteration.moving
        first += w.first_computing * self.iteration.computing
        return self.crowded_slot * slots + np.maximum(first, 0) + self.iteration.barriers_outside

    def _storing(self, size: Column, traffic: Column = 1) -> Column:
        c = self.c
        own = self.resident * size * max(c.l2_latency / c.window_bytes, 1 / c.l2_rate)
        shared = self.running * self.together * size * self.launch.clock / 1e3 / c.store_gbs
        return np.maximum(own, shared * traffic)

    @property
    def _end(self) -> Column:
        grid, w, needs = self.grid, self.w, self.needs
        out, target = grid.forecaster.problem.out, grid.forecaster.target
        has_edge = grid.extents.m % _STORED_TOGETHER > 0
        per_sum = w.slots_per_sum + w.slots_per_edge_sum * has_edge
        per_sum += w.slots_per_rounded_sum * is_rounded(grid)
        per_sum += w.slots_per_integer_sum * grid.forecaster.problem.accumulator_type.is_integer
        per_sum += w.slots_per_agpr * in_agprs(grid)
        per_sum += w.slots_per_remapped_sum * grid.stores.through_lds
        slots = w.end_slots + w.slots_per_column * needs.columns + per_sum * needs.accumulators
        stored = grid.filled[0] * grid.filled[1] * out.bits / 8
        stored = (
            w.stores
            * stored
            * grid.finished_share
            * (1 + w.narrow_stores * (needs.column_registers % 8 != 0))
        )
        slices = w.slices * self.resident * needs.sink_lds_bytes / (4 * target.lds_banks)
        return (
            smooth_max(
                w.end_sharpness, self._end_slot * slots, self._storing(stored, grid.stores.traffic)
            )
            + slices
            + w.remap_stall * grid.stores.through_lds
            + w.slices_stall * (grid.divisions.waves_k > 1)
            + w.end_latency * self.c.l2_latency
        )

    @property
    def _sharing(self) -> Column:
        grid, w, c, needs = self.grid, self.w, self.c, self.needs
        parts = np.where(grid.is_streamed, 1 + np.ceil(grid.workgroups / grid.tiles), grid.splits)
        words, columns, spare = needs.column_registers, needs.columns, needs.spare
        trips = np.ceil(parts / parts_in_flight(parts, words, spare))
        trips *= columns / columns_in_flight(parts, words, columns, spare)
        # An owner looks at the flag, and keeps its own part of what it finishes.
        trips = np.where(grid.is_owned, w.owners_trips, trips)
        parts = (parts - grid.is_owned) * grid.finished_share
        gather = w.gather * trips * (c.l2_latency + c.fabric_ns * self.launch.clock / 1e3)
        gather += (
            w.gather_bytes * self.resident * parts * grid.slot_bytes * self.launch.memory.per_byte
        )
        gather += w.gather_slots * self.crowded_slot * parts * needs.accumulators
        hand_over = (
            w.hand_over * c.l2_latency
            + w.shared_slots * self.slot
            + w.partial_stores * self._storing(grid.slot_bytes * grid.handed_share)
        )
        return (
            grid.is_shared * (hand_over + gather) * np.where(grid.is_streamed, w.streamed_gather, 1)
        )
