"""The device around a compute unit: rounds of workgroups, shared memory, launch cost and clock.

One unit is simulated for a full round and for the last, ragged one, with its fair share of L2,
fabric and memory. The first pass shows how hard the chip is driven; that sets the clock that it
can hold and the queueing delay in memory for the second.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Constants, Device
from gemmsmith.emu.batch import Array
from gemmsmith.isa import units
from gemmsmith.isa.targets import SIMDS
from gemmsmith.timing import core
from gemmsmith.timing.rounds import Round, simulate
from gemmsmith.timing.trace import Trace
from gemmsmith.timing.workload import Workload

_VECTOR_POWER = 0.5  # a cycle of the vector ALU, against one of the matrix unit


class Traffic(NamedTuple):
    """Bytes of the whole launch at each level, by stream."""

    near: Array  # between the compute units and L2
    fresh: Array  # of those, what a workgroup asks for the first time
    far: Array  # between L2 and the last-level cache
    beyond: Array  # to or from memory, if the launch found the caches cold
    cold: Array  # what is left of that after earlier launches have warmed them


@dataclass(frozen=True)
class Timed:
    time_us: float
    launch_us: float
    clock_mhz: float
    rounds: float
    traffic: Traffic
    typical: Round


def time_workload(workload: Workload, device: Device) -> Timed:
    constants = device.constants
    traffic = traffic_of(workload, constants)
    timed = _time(workload, device, traffic, constants.clock_mhz, 0)
    clock = _held_clock(workload, constants, timed)
    load = float(traffic.cold.sum()) / (constants.memory_gbs * 1e3 * timed.time_us)
    return _time(workload, device, traffic, clock, load * clock / constants.clock_mhz)


def unit_of(device: Device) -> Array:
    """One `core.UNIT`."""
    constants, target = device.constants, device.target
    slot, lds_rate = units.timing(target).issue, 4 * target.lds_banks * constants.lds_ports
    return np.array([(*vars(constants).values(), slot, lds_rate)], core.UNIT)


def traffic_of(workload: Workload, constants: Constants) -> Traffic:
    demand, streams = workload.demand, workload.streams
    near, fresh = demand.near * workload.workgroups, demand.fresh * workload.workgroups
    size = np.array([stream.size for stream in streams], np.float64)
    loads = np.array([stream.action == "load" for stream in streams])
    far = fresh * [stream.distinct for stream in streams]
    stays_in_l2 = loads & (size <= constants.l2_bytes / 2)
    far = np.where(stays_in_l2, np.minimum(far, size * constants.chiplets), far)
    # Memory gives each byte once, and again what has left the last-level cache between two uses.
    once = np.minimum(far, size)
    evicted = np.maximum(1 - constants.last_level_bytes / (2 * size + 1), 0)
    beyond = once + (far - once) * evicted / constants.chiplets**0.5
    cold = beyond * max(1 - constants.warm_bytes / (once.sum() + 1), 0)
    return Traffic(near, fresh, far, beyond, cold)


def _time(workload: Workload, device: Device, traffic: Traffic, clock: float, load: float) -> Timed:
    constants, unit = device.constants, unit_of(device)
    slots = constants.compute_units * workload.occupancy.workgroups
    full, rest = divmod(workload.workgroups - 1, slots)

    def run(trace: Trace, workgroups: int) -> Round:
        on_a_chiplet = -(-workgroups // constants.chiplets)
        resident = -(-on_a_chiplet // (constants.compute_units // constants.chiplets))
        resident = min(resident, workload.occupancy.workgroups)
        routes = _routes(workload, constants, traffic, clock, load, resident / workgroups)
        return simulate(trace, resident, unit, routes)

    typical = run(workload.typical, slots if full else rest + 1)
    cycles = (run(workload.typical, rest + 1) if full and rest + 1 < slots else typical).cycles
    if workload.heaviest is not workload.typical:
        # The most instructions need not take longest: a tile at an edge loads little.
        cycles = max(cycles, run(workload.heaviest, rest + 1).cycles)
    if full:
        gap = constants.dispatch_ns * clock / 1e3
        cycles += full * _steady_round(workload, constants, typical, gap)
    launch = constants.launch_us + workload.typical.code_bytes / 64 * constants.fetch_ns / 1e3
    rounds = workload.workgroups / slots
    return Timed(launch + cycles / clock, launch, clock, rounds, traffic, typical)


def _steady_round(workload: Workload, constants: Constants, full: Round, gap: float) -> float:
    """Workgroups on one unit drift apart, so one's start and end hide under another's loop."""
    demand = workload.demand
    busiest = full.resident * max(demand.matrix / SIMDS, demand.vector / SIMDS) / workload.mean
    outside = full.cycles * (1 - full.loop_share) + gap
    hidden = outside * min(constants.round_overlap, 1) * (1 - 1 / full.resident)
    return max(full.cycles + gap - hidden, busiest) * workload.mean


def _routes(
    workload: Workload, c: Constants, traffic: Traffic, clock: float, load: float, share: float
) -> Array:
    """`share` is this compute unit's part of all the workgroups that are running."""
    cycles_a_ns = clock / 1e3
    routes = np.zeros(len(workload.streams), core.ROUTE)
    for number, stream in enumerate(workload.streams):
        fresh = traffic.fresh[number] or 1
        far, cold = traffic.far[number] / fresh, traffic.cold[number] / fresh
        latency = c.l2_latency
        if stream.action == "load":
            # Workgroups that share a line ask for it at much the same time, and all wait for it.
            beyond = c.fabric_ns * far**c.shared_miss + c.memory_ns * cold**c.shared_miss
            latency += beyond * cycles_a_ns * (1 + c.loaded_latency * load)
        fabric = c.fabric_rate(stream.action)
        scale = stream.fill * cycles_a_ns / share
        memory = c.memory_gbs * c.memory_efficiency
        routes[number] = (latency, 1 / c.l2_rate, far * scale / fabric, cold * scale / memory)
    return routes


def _held_clock(workload: Workload, c: Constants, timed: Timed) -> float:
    """Activity is the matrix units' busy share, with vector work and traffic weighed in."""
    demand = workload.demand
    weights = np.outer([1, c.power_of_integer_matrix], [1, c.power_of_wide_matrix]).ravel()
    arithmetic = demand.by_traits @ weights + _VECTOR_POWER * demand.vector
    energy = workload.workgroups * arithmetic / SIMDS + c.power_per_byte * timed.traffic.near.sum()
    activity = float(energy) / (c.compute_units * timed.time_us * timed.clock_mhz)
    return c.clock_mhz * float(min(c.power_budget / (activity + 1e-9), 1) ** c.power_exponent)
