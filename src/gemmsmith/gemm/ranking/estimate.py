"""A cheap estimate of a kernel's time, for thousands of divisions at once.

It is the timing model in closed form, from the same constants of the device: rounds of
workgroups, each a start, iterations that wait for the slowest of matrix units, LDS and memory, a
hand-over and an epilogue, under a clock that falls with activity.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from gemmsmith.devices.power import clock_share
from gemmsmith.gemm.ranking.grid import Grid, prefers_vectors
from gemmsmith.gemm.ranking.needs import OperandNeeds
from gemmsmith.gemm.ranking.traffic import Memory, Traffic
from gemmsmith.gemm.ranking.weights import Weights
from gemmsmith.gemm.sink.partials import columns_in_flight, parts_in_flight
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import SIMDS, Feature
from gemmsmith.isa.units import timing
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.schedule.routes import HELD, ROUTES

_FITTED = Weights()


def microseconds(grid: Grid, weights: Weights = _FITTED) -> Column:
    """The first pass shows how hard the chip is driven, which sets the clock for the second."""
    c, needs, traffic = grid.constants, grid.needs, Traffic(grid, weights)
    first = _Launch(grid, weights, traffic, c.clock_mhz, (0, 0)).microseconds
    vector = needs.arithmetic * timing(grid.forecaster.target).issue
    multiplied = grid.forecaster.problem.a.format.multiplied
    narrow = c.power_of_integer_matrix if multiplied.bias is None else c.power_of_narrow_matrix
    matrix = needs.matrix_cycles * (narrow if multiplied.bits <= 8 else 1)
    cycles = (matrix + c.power_of_vector * vector) * grid.divisions.waves / SIMDS
    lds = needs.lds_traffic / (4 * grid.forecaster.target.lds_banks * c.lds_ports)
    near = sum(traffic.loaded) + traffic.written
    far = sum(map(np.multiply, traffic.loaded, traffic.far)) + traffic.written_far
    energy = grid.tiles * grid.iterations * (cycles + c.power_of_lds * lds)
    energy = energy + c.power_per_byte * near + c.power_per_fabric_byte * far
    span = c.compute_units * c.clock_mhz
    slowed = clock_share(c, weights.activity * energy / (span * (first + c.power_slack_us)))
    in_memory = traffic.in_memory / (c.memory_gbs * 1e3 * first)
    load = near / (c.l2_rate * span * first), in_memory * slowed
    return _Launch(grid, weights, traffic, c.clock_mhz * slowed, load).microseconds


def overrun(grid: Grid) -> Column:
    """Cycles by which a load's issue outlasts the multiply before it."""
    issue = grid.constants.memory_issue + timing(grid.forecaster.target).issue
    return np.maximum(issue - grid.needs.matrix_cycles / grid.needs.multiplies, 0)


def _smooth_max(sharpness: Column, *costs: Column) -> Column:
    """Costs that are close to the greatest fail to overlap it wholly."""
    greatest = reduce(np.maximum, costs)
    return greatest * sum((cost / greatest) ** sharpness for cost in costs) ** (1 / sharpness)


@dataclass(frozen=True, eq=False)
class _Launch:
    grid: Grid
    weights: Weights
    traffic: Traffic
    clock: Column
    load: tuple[Column, Column]  # of L2 and of memory

    @cached_property
    def memory(self) -> Memory:
        return self.traffic.at(self.clock, *self.load)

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


def code_bytes(grid: Grid, weights: Weights) -> Column:
    """That a workgroup executes."""
    needs, buffers = grid.needs, grid.divisions.buffers
    unroll = np.where((needs.lds_operands < 2) & (buffers % 2 == 1), 2 * buffers, buffers)
    unrolled = np.minimum(unroll, np.ceil(grid.iterations / np.maximum(grid.splits, 1)))
    count = unrolled * (needs.multiplies + needs.instructions + weights.loop_instructions)
    count += weights.prologue_loads * needs.loads * (buffers + 1)
    per_sum = weights.bytes_per_sum + weights.bytes_per_agpr * _in_agprs(grid)
    per_sum = per_sum + weights.bytes_per_sliced_sum * (grid.divisions.waves_k > 1)
    per_column = weights.bytes_per_column_sum + weights.bytes_per_rounded_sum * _is_rounded(grid)
    return (
        weights.code_bytes
        + weights.bytes_per_instruction * count
        + per_sum * needs.accumulators
        + np.where(grid.is_shared, weights.shared_bytes, per_column * needs.column_registers)
    )


def _in_agprs(grid: Grid) -> Column:
    forecaster = grid.forecaster
    is_roomy = prefers_vectors(forecaster.target, grid.divisions.waves, grid.registers)
    return (forecaster.atom.file is File.AGPR) & ~is_roomy


def _is_rounded(grid: Grid) -> bool:
    out, target = grid.forecaster.problem.out, grid.forecaster.target
    return out.bits == 16 and Feature.PACK_TO_16_BITS not in target.features


class _DispatchRound:
    """Workgroups that start together. Times are cycles of the busiest compute unit."""

    def __init__(self, launch: _Launch, running: Column, together: Column = 1) -> None:
        """`together` is the share of them that store at the same time."""
        self.launch, self.running, self.together = launch, running, together
        self.grid = grid = launch.grid
        self.w, self.c, self.needs = launch.weights, grid.constants, grid.needs
        self.slot = timing(grid.forecaster.target).issue
        c = self.c
        on_an_xcd = np.ceil(running / c.xcds)
        self.resident = np.minimum(np.ceil(on_an_xcd / (c.compute_units // c.xcds)), grid.room)
        self.on_a_simd = np.ceil(self.resident * grid.divisions.waves / SIMDS)
        self.crowded_slot = self.slot * (1 + self.w.crowded_start * (self.on_a_simd - 1))
        self._end_slot = self.slot * (1 + self.w.crowded_end * (self.on_a_simd - 1))

    @cached_property
    def cycles(self) -> Column:
        grid = self.grid
        jobs = np.where(grid.is_streamed, grid.tiles / grid.workgroups + self.w.streamed_jobs, 1)
        return np.maximum(jobs, 1) * (self._start + self._end) + self._sharing + self.loop

    @cached_property
    def _iterations(self) -> Column:
        """Of a workgroup."""
        grid = self.grid
        streamed = self.w.streamed * np.ceil(grid.tiles * grid.iterations / grid.workgroups)
        return np.where(
            grid.is_streamed, streamed, np.ceil(grid.iterations / np.maximum(grid.splits, 1))
        )

    @cached_property
    def loop(self) -> Column:
        return self._iterations * self._iteration

    @cached_property
    def _computing(self) -> Column:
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
        alone = _smooth_max(w.inner_sharpness, own, w.issue * issue) + stalls + together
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
        return np.maximum(_smooth_max(w.inner_sharpness, alone, lds), busy)

    @cached_property
    def _moving(self) -> Column:
        """The same for their loads, if these never stopped."""
        memory, issued = self.launch.memory, self.needs.issued_bytes
        own = sum(self.launch.traffic.near) * memory.per_byte
        rate = np.where(self.needs.is_whole, np.inf, self.c.l1_rate)  # The mover passes it by.
        own = self.resident * np.maximum(own, self.w.cache * issued / rate)
        return _smooth_max(self.w.mixed_limits, own, self.running * memory.shared)

    @cached_property
    def _transferring(self) -> Column:
        """And if misses in flight had no limit."""
        own = self.resident * sum(self.launch.traffic.near) / self.c.l2_rate
        return np.maximum(own, self.running * self.launch.memory.shared)

    def _waiting(self, operand: OperandNeeds) -> Column:
        """An iteration, if only the time from a block's loads to its last use limited it."""
        w, route, latency = self.w, operand.route, self.launch.memory.latency
        depth = np.maximum(np.ceil(operand.lead), 1 + (route == ROUTES.index(HELD)))
        # A block that overflows the misses in flight waits for its own first loads.
        windows = np.ceil(sum(self.launch.traffic.near) / self.c.window_bytes) - 1
        trips = np.choose(route, (w.staged_trip, w.copied_trip, w.held_trip))
        trips = trips + windows * np.choose(route, (w.staged_more, w.copied_more, w.held_more))
        lag = np.choose(route, (w.staged_lag, w.copied_lag, w.held_lag))
        busy = (lag + w.lost_lead * (depth - operand.lead)) * self._computing
        transfer = np.choose(route, (w.staged_transfer, w.copied_transfer, w.held_transfer))
        transfer = np.where(self.needs.is_whole, w.whole_transfer, transfer)
        busy = (busy + transfer * self._transferring) / self.resident**w.taking_turns
        busy += w.barrier_lag * self.c.barrier_cycles * (route != ROUTES.index(HELD))
        # The prologue loads the first blocks together.
        later = np.maximum(self._iterations - 1, 1)
        turns = np.maximum(self._iterations / depth - w.first_blocks, 0) / later
        return (trips * latency + busy) * turns

    @cached_property
    def _iteration(self) -> Column:
        w, needs, buffers = self.w, self.needs, self.grid.divisions.buffers
        computing, moving, latency = self._computing, self._moving, self.launch.memory.latency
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
        in_turn = ((computing + moving) / self.resident + latency) * needs.is_exposed
        return np.maximum(_smooth_max(sharpness, computing, moving + self._pause, waiting), in_turn)

    @property
    def _pause(self) -> Column:
        """With two barriers and no other workgroup, the loads run out while the waves meet."""
        w, needs, divisions = self.w, self.needs, self.grid.divisions
        staged = np.where(needs.lds_operands == 2, w.staged_pause, w.half_staged_pause)
        copied = w.copied_pause + w.crowded_pause * (divisions.waves > SIMDS)
        copied = copied * (needs.lds_operands == 2) * ~needs.is_whole
        share = np.where(divisions.buffers == 1, staged, copied) * needs.needs_two_barriers
        return share * (self.resident == 1) * np.minimum(self._computing, self._moving)

    @property
    def _start(self) -> Column:
        """With what the first iteration takes more than the others."""
        w, loads = self.w, self.needs.loads
        slots = w.start_slots + w.start_slots_per_load * loads + w.split_slots * self.grid.is_shared
        is_ragged = self.grid.extents.k % self.grid.divisions.block_k > 0
        slots += w.ragged_slots * loads * is_ragged
        first = w.first_latency * self.launch.memory.latency - self._iteration
        first = first + w.first_moving * self._moving + w.first_computing * self._computing
        return self.crowded_slot * slots + np.maximum(first, 0)

    def _storing(self, size: Column, traffic: Column = 1) -> Column:
        c = self.c
        own = self.resident * size * max(c.l2_latency / c.window_bytes, 1 / c.l2_rate)
        shared = self.running * self.together * size * self.launch.clock / 1e3 / c.store_gbs
        return np.maximum(own, shared * traffic)

    @property
    def _end(self) -> Column:
        grid, w, needs = self.grid, self.w, self.needs
        out, target = grid.forecaster.problem.out, grid.forecaster.target
        is_rounded = _is_rounded(grid)
        has_edge = grid.extents.m % grid.divisions.tile_m > 0
        per_sum = (
            w.slots_per_sum + w.slots_per_rounded_sum * is_rounded + w.slots_per_edge_sum * has_edge
        )
        per_sum += w.slots_per_integer_sum * grid.forecaster.problem.accumulator_type.is_integer
        per_sum += w.slots_per_agpr * _in_agprs(grid)
        per_sum += w.slots_per_remapped_sum * grid.stores.through_lds
        slots = w.end_slots + w.slots_per_column * needs.columns + per_sum * needs.accumulators
        stored = grid.filled[0] * grid.filled[1] * out.bits / 8
        stored = w.stores * stored * (1 + w.narrow_stores * (needs.column_registers % 8 != 0))
        slices = w.slices * self.resident * needs.sink_lds_bytes / (4 * target.lds_banks)
        return (
            _smooth_max(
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
        gather = w.gather * trips * (c.l2_latency + c.fabric_ns * self.launch.clock / 1e3)
        gather += (
            w.gather_bytes * self.resident * parts * grid.slot_bytes * self.launch.memory.per_byte
        )
        gather += w.gather_slots * self.crowded_slot * parts * needs.accumulators
        hand_over = (
            w.hand_over * c.l2_latency
            + w.shared_slots * self.slot
            + w.partial_stores * self._storing(grid.slot_bytes)
        )
        return (
            grid.is_shared * (hand_over + gather) * np.where(grid.is_streamed, w.streamed_gather, 1)
        )
