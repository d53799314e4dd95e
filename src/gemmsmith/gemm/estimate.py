"""A cheap estimate of a kernel's time, for thousands of divisions at once.

It is the timing model in closed form, from the same constants of the device: rounds of
workgroups, each a start, iterations that wait for the slowest of matrix units, LDS and memory, a
hand-over and an epilogue, under a clock that falls with activity. `Weights` stands for what only a
simulation shows, and `python -m benchmarks.estimate` measures how well the two agree.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Constants, find_device, known_devices, nearest_device
from gemmsmith.gemm.divisions import Column, Divisions
from gemmsmith.gemm.mac.base import Shape
from gemmsmith.gemm.needs import Needs, waves_on_a_simd
from gemmsmith.gemm.sink.partials import parts_in_flight
from gemmsmith.gemm.work.order import default_band
from gemmsmith.isa.targets import SIMDS, Feature, Target
from gemmsmith.isa.units import timing
from gemmsmith.spec.problem import Problem, Size

STREAMED = 0
"""In place of a number of splits."""


class Weights(NamedTuple):
    """Fitted to the timing model on random sizes. Times are in issue slots or cycles."""

    start_slots: float = 530
    start_slots_per_load: float = 3.07
    split_slots: float = 24
    crowded_start: float = 0.601
    loop_slots: float = 12.2
    step_stall: float = 1.44
    barrier_stall: float = 13.8
    few_sets_stall: float = 32.9
    load_stall: float = 0.327
    lds: float = 1.28
    issue: float = 0.944
    inner_sharpness: float = 17
    single_sharpness: float = 2.47
    staged_sharpness: float = 27.2
    copied_sharpness: float = 9
    deep_sharpness: float = 8.8
    held_sharpness: float = 3.57
    crowded_sharpness: float = 4.9
    own_transfer: float = 0.0958
    own_work: float = 0.23
    mixed_limits: float = 4.72
    streamed_misses: float = 0.41
    window: float = 1.08
    staged_lead: float = 0.909
    copied_lead: float = 0.745
    held_lead: float = 1.09
    cache: float = 1.56
    split_lines: float = 1.35
    evictions: float = 1
    first_latency: float = 0.501
    first_tile: float = 0.637
    end_slots: float = 72.5
    slots_per_sum: float = 0.685
    slots_per_rounded_sum: float = 2.06
    slots_per_column: float = 36.8
    slots_per_edge_sum: float = 0.789
    stores: float = 0.973
    narrow_stores: float = 0.0807
    slices: float = 26.5
    hand_over: float = 1.18
    gather: float = 1.33
    gather_bytes: float = 0.412
    partial_stores: float = 0.687
    streamed: float = 0.938
    streamed_jobs: float = 0.329
    streamed_gather: float = 7.07
    code_bytes: float = 2430
    bytes_per_instruction: float = 4.82
    bytes_per_sum: float = 6.35
    overlap: float = 1.38
    activity: float = 0.989


@cache
def constants_for(target: Target) -> Constants:
    """Of the device that the planner aims at, or else of one like it."""
    device = target.device
    if device.name in known_devices():
        return find_device(device.name).constants
    like = nearest_device(target.name).constants
    return replace(like, compute_units=device.compute_units, chiplets=device.chiplets)


def resident_at_most(target: Target, waves: Column, registers: Column, lds_bytes: Column) -> Column:
    """Workgroups on a compute unit."""
    constants = constants_for(target)
    file = target.simd_vgprs * min(target.wave_sizes) // target.wave_size
    file //= 2 if Feature.ACCUMULATORS_ONLY in target.features else 1
    on_a_simd = np.minimum(file // (registers + -registers % 8), constants.wave_slots)
    by_lds = constants.lds_bytes // np.maximum(lds_bytes, 1)
    return np.maximum(np.minimum(on_a_simd * SIMDS // waves, by_lds), 1)


def _smooth_max(sharpness: Column, *costs: Column) -> Column:
    """Costs that are close to the greatest fail to overlap it wholly."""
    greatest = reduce(np.maximum, costs)
    return greatest * sum((cost / greatest) ** sharpness for cost in costs) ** (1 / sharpness)


class _Memory(NamedTuple):
    near: Column
    """Bytes from L2 for an iteration of a workgroup at no edge."""
    latency: Column
    shared: Column
    """Cycles for an iteration of one workgroup, if it had the fabric and memory to itself."""


@dataclass(frozen=True, eq=False)
class Estimate:
    problem: Problem
    target: Target
    shape: Shape
    size: Size
    divisions: Divisions
    needs: Needs
    splits: Column
    weights: Weights = Weights()  # noqa: RUF009

    @cached_property
    def microseconds(self) -> Column:
        c, w = self._constants, self.weights
        first = self._time(c.clock_mhz, 0)
        work = self._tiles * self._iterations
        energy = (
            work * (self._matrix + self._vector / 2) * np.minimum(self.divisions.waves / SIMDS, 1)
        )
        energy += c.power_per_byte * (work * sum(self._average_near) + self._written_bytes)
        activity = w.activity * energy / (c.compute_units * first * c.clock_mhz)
        clock = c.clock_mhz * np.minimum(c.power_budget / activity, 1) ** c.power_exponent
        load = (sum(self._beyond) + self._written_bytes) / (c.memory_gbs * 1e3 * first)
        return self._time(clock, load * clock / c.clock_mhz)

    @cached_property
    def _constants(self) -> Constants:
        return constants_for(self.target)

    @cached_property
    def _extents(self) -> tuple[int, int, int, int]:
        m, n, k, batch = (max(extent, 1) for extent in self.size)
        return m, -(-n // batch) if self.problem.batching == "grouped" else n, k, batch

    @cached_property
    def _counts(self) -> list[Column]:
        return [np.ceil(self._extents[n] / tile) for n, tile in enumerate(self.divisions.tile)]

    @cached_property
    def _tiles(self) -> Column:
        return self._counts[0] * self._counts[1] * self._extents[3]

    @cached_property
    def _iterations(self) -> Column:
        """Of a tile."""
        return np.ceil(self._extents[2] / self.divisions.depth)

    @cached_property
    def room(self) -> Column:
        needs = self.needs
        window = needs.sums // needs.columns
        gathering = (self.splits != 1) * parts_in_flight(
            np.maximum(self.splits, 2), window, needs.spare
        )
        registers = np.maximum(needs.registers, needs.sums + (gathering + 1) * window + 12)
        return resident_at_most(self.target, self.divisions.waves, registers, needs.lds_bytes)

    @cached_property
    def _slot_bytes(self) -> Column:
        return self.divisions.tile_m * self.divisions.tile_n * self.problem.sums.bits / 8

    @cached_property
    def _workgroups(self) -> Column:
        filling = self._constants.compute_units * self.room
        return np.where(self.splits == STREAMED, filling, self._tiles * self.splits)

    @cached_property
    def _written_bytes(self) -> Column:
        m, n, _, batch = self._extents
        partial = (self.splits != 1) * self._workgroups * self._slot_bytes
        return self.problem.out.bits / 8 * m * n * batch + partial

    @cached_property
    def _matrix(self) -> Column:
        """Cycles of a SIMD for an iteration of one workgroup."""
        return self.needs.pairs * self.needs.steps * self.shape.cycles * self._on_a_simd

    @cached_property
    def _vector(self) -> Column:
        return self.needs.arithmetic * timing(self.target).issue * self._on_a_simd

    @cached_property
    def _on_a_simd(self) -> Column:
        return waves_on_a_simd(self.divisions.waves)

    @cached_property
    def _average_near(self) -> list[Column]:
        sides = zip(self.needs.sides, self._extents, self._counts, strict=False)
        filled = self._extents[2] / (self._iterations * self.divisions.depth)
        return [side.line_bytes * filled * extent / count for side, extent, count in sides]

    @cached_property
    def _beyond(self) -> list[Column]:
        """Each operand's bytes from memory: once, and again what leaves the last cache."""
        c, found = self._constants, []
        for near, far, others in zip(
            self._average_near, self._far, self._counts[::-1], strict=True
        ):
            every = near * self._tiles * self._iterations
            once = every / others
            evicted = np.maximum(1 - c.last_level_bytes / (2 * once), 0)
            found.append(once + np.maximum(every * far - once, 0) * evicted / c.chiplets**0.5)
        return found

    @cached_property
    def _far(self) -> list[Column]:
        """The share of each operand's loads that miss L2."""
        c, (down, across) = self._constants, self._counts
        running = np.minimum(self._workgroups, c.compute_units * self.room)
        together = np.clip(running / c.chiplets, 1, down * across)
        band = np.minimum(default_band(self.target.device, *self.divisions.tile), down)
        rows = np.minimum(np.maximum(np.minimum(band, together), together / across), down)
        shares = []
        for side, distinct in enumerate((rows, np.minimum(together / rows, across))):
            streamed = (
                (self.splits == STREAMED)
                * np.minimum(2 * running / self._tiles, 1)
                * min(self.weights.streamed_misses, 1)
            )
            share = distinct / together * (1 - streamed) + streamed
            whole = self._average_near[side] * self._counts[side] * self._iterations
            kept = np.minimum(share, c.chiplets / self._counts[1 - side])
            shares.append(np.where(whole <= c.l2_bytes / 2, kept, share))
        return shares

    def _memory(self, clock: Column, load: Column) -> _Memory:
        c, w, work = self._constants, self.weights, self._tiles * self._iterations
        total = sum(self._beyond) + self._written_bytes
        warm = np.maximum(1 - c.warm_bytes / total, 1e-3)
        near = waited = far_bytes = cold_bytes = 0
        for index, side in enumerate(self.needs.sides):
            average, far = self._average_near[index], self._far[index]
            cold = self._beyond[index] * warm / work
            beyond = (
                c.fabric_ns * far**c.shared_miss + c.memory_ns * (cold / average) ** c.shared_miss
            )
            own = average * self._counts[index] / self._extents[index]
            own *= np.minimum(self.divisions.tile[index], self._extents[index])
            if self.problem.k_contiguous("ab"[index]):
                own *= 1 + w.split_lines * np.maximum(c.line_bytes / side.line_bytes - 1, 0)
            own *= 1 + w.evictions * (side.reuse_bytes > c.l1_bytes / self.room)
            near += own
            waited += own * (c.l2_latency + beyond * clock / 1e3 * (1 + c.loaded_latency * load))
            far_bytes, cold_bytes = far_bytes + average * far, cold_bytes + cold
        shared = np.maximum(
            far_bytes / c.fabric_gbs, cold_bytes / (c.memory_gbs * c.memory_efficiency)
        )
        return _Memory(near, waited / near, shared * clock / 1e3)

    def _time(self, clock: Column, load: Column) -> Column:
        c, memory = self._constants, self._memory(clock, load)
        slots = c.compute_units * self.room
        full, rest = np.divmod(self._workgroups - 1, slots)
        cycles, _ = self._round(rest + 1, clock, memory)
        if full.any():
            whole, in_loop = self._round(slots, clock, memory)
            gap = c.dispatch_ns * clock / 1e3
            hidden = (whole - in_loop + gap) * c.round_overlap * (1 - 1 / self.room)
            cycles += full * (whole + gap - self.weights.overlap * hidden)
        return c.launch_us + self._code_bytes / 64 * c.fetch_ns / 1e3 + cycles / clock

    @cached_property
    def _code_bytes(self) -> Column:
        w, needs, buffers = self.weights, self.needs, self.divisions.buffers
        unroll = np.where((needs.total("is_held") > 0) & (buffers % 2 == 1), 2 * buffers, buffers)
        multiplies = needs.pairs * needs.steps * self.shape.instructions
        laps = np.minimum(unroll, np.ceil(self._iterations / np.maximum(self.splits, 1)))
        instructions = laps * (multiplies + needs.instructions) + needs.total("loads") * (
            buffers + 2
        )
        return w.code_bytes + w.bytes_per_instruction * instructions + w.bytes_per_sum * needs.sums

    def _computing(self, resident: Column) -> Column:
        """Cycles for an iteration of all resident workgroups, if memory kept up."""
        c, w, needs, slot = self._constants, self.weights, self.needs, timing(self.target).issue
        multiplies = needs.pairs * needs.steps * self.shape.instructions
        each = self.shape.cycles / self.shape.instructions
        loads, own = needs.total("loads"), self._matrix / self._on_a_simd
        issue = slot * (multiplies + needs.instructions + 2 * needs.total("writes") + w.loop_slots)
        issue += loads * (c.memory_issue - slot)
        uses_lds = needs.total("is_held") < 2
        barriers = uses_lds * (1 + (needs.total("needs_two_barriers") > 0))
        stalls = w.step_stall * uses_lds * np.maximum(needs.steps * 1.5 * c.lds_latency - own, 0)
        few_sets = w.few_sets_stall * needs.steps * (needs.sets > 1)
        stalls += w.barrier_stall * barriers + few_sets
        stalls += w.load_stall * loads * max(c.memory_issue + slot - each, 0)
        alone = _smooth_max(w.inner_sharpness, own, w.issue * issue) + stalls
        lds = w.lds * needs.total("lds_traffic") / (4 * self.target.lds_banks * c.lds_ports)
        crowd = np.ceil(resident * self.divisions.waves / SIMDS)
        busy = np.maximum(own, slot * (needs.arithmetic + multiplies)) * crowd
        # Waves of one workgroup stall together, and those of several take turns.
        busy += (w.barrier_stall * barriers + few_sets) * (resident == 1)
        return np.maximum(_smooth_max(w.inner_sharpness, alone, resident * lds), busy)

    def _round(self, running: Column, clock: Column, memory: _Memory) -> tuple[Column, Column]:
        """The cycles of workgroups that start together, and those of their loop."""
        c, w, needs, slot = self._constants, self.weights, self.needs, timing(self.target).issue
        resident = np.ceil(np.ceil(running / c.chiplets) / (c.compute_units // c.chiplets))
        resident = np.minimum(resident, self.room)
        crowd = 1 + w.crowded_start * (np.ceil(resident * self.divisions.waves / SIMDS) - 1)
        computing = self._computing(resident)
        per_byte = np.maximum(w.window * memory.latency / c.window_bytes, 1 / c.l2_rate)
        own = np.maximum(memory.near * per_byte, w.cache * needs.total("issued_bytes") / c.l1_rate)
        moving = _smooth_max(w.mixed_limits, resident * own, running * memory.shared)
        waiting = memory.latency + (w.own_transfer * moving + w.own_work * computing) / resident
        leads = (
            np.choose(s.route, (w.staged_lead, w.copied_lead, w.held_lead)) * s.lead
            for s in needs.sides
        )
        staged = np.where(self.divisions.buffers == 1, w.single_sharpness, w.staged_sharpness)
        copied = np.where(self.divisions.buffers == 2, w.copied_sharpness, w.deep_sharpness)
        held = np.array(w.held_sharpness)
        sharpness = np.minimum(*(np.choose(s.route, (staged, copied, held)) for s in needs.sides))
        sharpness = sharpness * np.where(resident > 1, w.crowded_sharpness, 1)
        iteration = _smooth_max(sharpness, computing, moving, waiting / np.minimum(*leads))
        serial = (computing / resident + moving / resident + memory.latency) * needs.total(
            "is_exposed"
        )
        iteration = np.maximum(iteration, serial)

        streamed, shared = self.splits == STREAMED, self.splits != 1
        iterations = np.where(
            streamed,
            w.streamed * np.ceil(self._tiles * self._iterations / self._workgroups),
            np.ceil(self._iterations / np.maximum(self.splits, 1)),
        )
        start = (
            w.start_slots + w.start_slots_per_load * needs.total("loads") + w.split_slots * shared
        )
        start = crowd * slot * start + w.first_latency * memory.latency
        start += w.first_tile * (computing + moving) - iteration

        def storing(size: Column, writers: Column) -> Column:
            by_window = resident * size * max(c.l2_latency / c.window_bytes, 1 / c.l2_rate)
            return np.maximum(by_window, writers * size * clock / 1e3 / c.store_gbs)

        parts = np.where(streamed, 1 + np.ceil(self._workgroups / self._tiles), self.splits)
        window = needs.sums // needs.columns
        rounded = (
            self.problem.out.bits == 16 and Feature.PACK_TO_16_BITS not in self.target.features
        )
        finish = w.end_slots + w.slots_per_column * needs.columns
        finish += (w.slots_per_sum + w.slots_per_rounded_sum * rounded) * needs.sums
        finish += w.slots_per_edge_sum * needs.sums * (self._extents[0] % self.divisions.tile_m > 0)
        rows, columns = (
            np.minimum(t, e) for t, e in zip(self.divisions.tile, self._extents, strict=False)
        )
        stored = rows * columns * self.problem.out.bits / 8
        stored = stored * (1 + w.narrow_stores * (window % 8 != 0))
        end = (
            _smooth_max(2, crowd * slot * finish, w.stores * storing(stored, running))
            + c.l2_latency
        )
        end += w.slices * resident * needs.slice_bytes / (4 * self.target.lds_banks)

        trips = needs.columns * np.ceil(parts / parts_in_flight(parts, window, needs.spare))
        gather = w.gather * trips * (c.l2_latency + c.fabric_ns * clock / 1e3)
        gather += w.gather_bytes * resident * parts * self._slot_bytes * per_byte
        hand_over = w.hand_over * c.l2_latency + w.partial_stores * storing(
            self._slot_bytes, running
        )
        sharing = shared * (hand_over + gather * np.where(streamed, w.streamed_gather, 1))
        jobs = np.where(streamed, self._tiles / self._workgroups + w.streamed_jobs - 1, 1)
        in_loop = iterations * iteration
        return np.maximum(jobs, 1) * (start + end) + sharing + in_loop, in_loop
