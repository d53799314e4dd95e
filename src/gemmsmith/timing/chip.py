"""The device around a compute unit: rounds of workgroups, shared memory, launch cost and clock.

One unit is simulated for a full round and for the last, ragged one, with its fair share of L2,
fabric and memory. The first pass shows how hard the chip is driven; that sets the clock that it
can hold and the queueing delays in L2 and memory for the second.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Constants, Device
from gemmsmith.devices.power import clock_share
from gemmsmith.emu.batch import Array
from gemmsmith.isa import lds, units
from gemmsmith.isa.targets import SIMDS
from gemmsmith.timing import core
from gemmsmith.timing.rounds import DispatchRound, simulate
from gemmsmith.timing.trace import Trace
from gemmsmith.timing.workload import Workload

_SHARPNESS = 6  # of the smooth maximum of a launch's time and the shortest one


class Traffic(NamedTuple):
    """Bytes of the whole launch at each level, by stream."""

    near: Array  # between the compute units and L2
    fresh: Array  # of those, what a workgroup asks for the first time
    far: Array  # between L2 and the last-level cache
    beyond: Array  # to or from memory, if the launch found the caches cold
    cold: Array  # all of that, or for a warm launch what the last one did not leave in them


class _Load(NamedTuple):
    """The shares of their peaks at which the launch drives them."""

    l2: float = 0
    memory: float = 0


@dataclass(frozen=True)
class Timed:
    time_us: float
    launch_us: float
    clock_mhz: float
    rounds: float
    traffic: Traffic
    typical: DispatchRound


def time_workload(workload: Workload, device: Device, warm: bool = False) -> Timed:
    """`warm` says that the launch follows one on the same buffers."""
    constants = device.constants
    traffic = traffic_of(workload, constants, warm)
    timed = _time(workload, device, traffic, constants.clock_mhz, _Load())
    clock, cycles = _held_clock(workload, constants, timed), timed.time_us * timed.clock_mhz
    load = _Load(
        l2=float(traffic.near.sum()) / (constants.l2_rate * constants.compute_units * cycles),
        memory=float(traffic.cold.sum()) / (constants.memory_gbs * 1e3 * cycles / clock),
    )
    return _time(workload, device, traffic, clock, load)


def unit_of(device: Device) -> Array:
    """One `core.UNIT`."""
    constants, target = device.constants, device.target
    slot, lds_rate = units.timing(target).issue, 4 * target.lds_banks * constants.lds_ports
    lds_return = lds_rate / lds.return_rate(target)
    return np.array([(*vars(constants).values(), slot, lds_rate, lds_return)], core.UNIT)


def traffic_of(workload: Workload, constants: Constants, warm: bool) -> Traffic:
    demand, streams = workload.demand, workload.streams
    near, fresh = demand.near * workload.workgroups, demand.fresh * workload.workgroups
    size = workload.sizes
    loads = np.array([stream.action == "load" for stream in streams])
    far = fresh * [stream.distinct for stream in streams]
    staying = loads * np.clip(1.5 - 2 * size / constants.l2_bytes, 0, 1)  # in L2, between rounds
    far -= staying * np.maximum(far - size * constants.xcds, 0)
    # Memory gives each byte once, and again what has left the last-level cache between two uses.
    once = np.minimum(far, size)
    evicted = np.maximum(1 - constants.last_level_bytes / (2 * size + 1), 0)
    beyond = once + (far - once) * evicted / constants.xcds**0.5
    cold = beyond * max(1 - warm * constants.warm_bytes / max(once.sum(), 1), 0)
    # A store that fills part of a line may cost what the whole line does.
    stores = np.array([stream.action == "store" for stream in streams])
    unwritten = demand.lines * workload.workgroups * constants.line_bytes - fresh
    far += stores * constants.partial_lines * np.maximum(unwritten, 0)
    return Traffic(near, fresh, far, beyond, cold)


def _time(workload: Workload, device: Device, traffic: Traffic, clock: float, load: _Load) -> Timed:
    constants, unit = device.constants, unit_of(device)
    slots = constants.compute_units * workload.occupancy.workgroups
    full, rest = divmod(workload.workgroups - 1, slots)

    def run(trace: Trace, workgroups: int, together: float = 1) -> DispatchRound:
        on_an_xcd = -(-workgroups // constants.xcds)
        resident = -(-on_an_xcd // (constants.compute_units // constants.xcds))
        resident = min(resident, workload.occupancy.workgroups)
        routes = _routes(workload, constants, traffic, clock, load, resident / workgroups, together)
        return simulate(trace, resident, unit, routes)

    typical = run(workload.typical, rest + 1)
    cycles = typical.cycles
    if workload.heaviest is not workload.typical:
        # The most instructions need not take longest: a tile at an edge loads little.
        cycles = max(cycles, run(workload.heaviest, rest + 1).cycles)
    if full:
        # Round by round, compute units drift apart, and fewer of them store at the same time.
        typical = run(workload.typical, slots, 1 / (1 + constants.round_drift * full))
        gap = constants.dispatch_ns * clock / 1e3
        cycles += full * _steady_round(workload, constants, typical, gap)
    if workload.idle:
        # They pass through the slots that the last round leaves free, and then take their turn.
        count, trace = workload.idle
        turns = (count + rest + 1) / slots
        each = run(trace, min(count, slots)).cycles
        cycles = max(cycles + each * max(turns - 1, 0), each)
    cycles = max(cycles, _fewest_cycles(workload, constants, traffic, clock))
    launch = constants.launch_us + workload.typical.code_bytes / 64 * constants.fetch_ns / 1e3
    rounds = workload.workgroups / slots
    time = ((launch + cycles / clock) ** _SHARPNESS + constants.shortest_us**_SHARPNESS) ** (
        1 / _SHARPNESS
    )
    return Timed(time, time - cycles / clock, clock, rounds, traffic, typical)


def _fewest_cycles(workload: Workload, c: Constants, traffic: Traffic, clock: float) -> float:
    """What the device's peaks allow.

    The simulation can beat them: a unit's share is an average, and a queue that is still filling
    in the simulated iterations holds up none of the skipped ones.
    """
    rates = [c.fabric_rate(stream.action) for stream in workload.streams]
    least_ns = max(
        traffic.cold.sum() / (c.memory_gbs * c.memory_efficiency),
        traffic.beyond.sum() / c.cached_gbs,
        (traffic.far / rates).sum(),
    )
    arithmetic = max(workload.demand.matrix, workload.demand.vector) * workload.workgroups
    return max(float(least_ns) * clock / 1e3, arithmetic / (SIMDS * c.compute_units))


def _steady_round(
    workload: Workload, constants: Constants, full: DispatchRound, gap: float
) -> float:
    """Workgroups on one unit drift apart, so one's start and end hide under another's loop."""
    demand = workload.demand
    busiest = full.resident * max(demand.matrix / SIMDS, demand.vector / SIMDS) / workload.mean
    outside = full.cycles * (1 - full.loop_share) + gap
    hidden = outside * min(constants.round_overlap, 1) * (1 - 1 / full.resident)
    return max(full.cycles + gap - hidden, busiest) * workload.mean


def _routes(
    workload: Workload,
    c: Constants,
    traffic: Traffic,
    clock: float,
    load: _Load,
    share: float,
    together: float,
) -> Array:
    """`share` is this unit's part of the running workgroups, of which `together` store at once."""
    cycles_a_ns = clock / 1e3
    routes = np.zeros(len(workload.streams), core.ROUTE)
    for number, stream in enumerate(workload.streams):
        fresh = traffic.fresh[number] or 1
        far, cold = traffic.far[number] / fresh, traffic.cold[number] / fresh
        if number and not traffic.fresh[number]:
            # Only other workgroups use it, as where one gathers the parts of a split K.
            far = 1
        latency = c.l2_latency
        if stream.action == "load":
            # Workgroups that share a line ask for it at much the same time, and all wait for it.
            beyond = c.fabric_ns * far**c.shared_miss + c.memory_ns * cold**c.shared_miss
            latency *= 1 + load.l2 * (c.loaded_l2_latency + c.channel_conflicts * stream.crowding)
            latency += beyond * cycles_a_ns * (1 + c.loaded_latency * load.memory)
        if stream.action == "atomic" or not number:
            # XCDs meet only in the fabric. The first stream is that of coherent scalar accesses.
            latency += c.fabric_ns * cycles_a_ns * (c.xcds > 1)
        fabric = c.fabric_rate(stream.action)
        scale = stream.fill * cycles_a_ns / share * (1 if stream.action == "load" else together)
        memory = c.memory_gbs * c.memory_efficiency
        routes[number] = (latency, 1 / c.l2_rate, far * scale / fabric, cold * scale / memory)
    return routes


def _held_clock(workload: Workload, c: Constants, timed: Timed) -> float:
    """Power is limited on average, so a short launch also spends what the pause before it saved."""
    demand, traffic = workload.demand, timed.traffic
    factors = (c.power_of_narrow_matrix, c.power_of_integer_matrix, c.power_of_wide_matrix)
    weights = np.prod([*product(*((1, factor) for factor in factors))], axis=1)
    arithmetic = (demand.by_traits @ weights + c.power_of_vector * demand.vector) / SIMDS
    energy = workload.workgroups * (arithmetic + c.power_of_lds * demand.lds / c.lds_ports)
    energy += c.power_per_byte * traffic.near.sum() + c.power_per_fabric_byte * traffic.far.sum()
    cycles = c.compute_units * (timed.time_us + c.power_slack_us) * timed.clock_mhz
    return c.clock_mhz * float(clock_share(c, energy / cycles))
