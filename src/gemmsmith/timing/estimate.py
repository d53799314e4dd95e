"""An estimate of a launch: its time, what bounds it, and the instructions that stall."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Device
from gemmsmith.emu import CodeObject, Launch
from gemmsmith.emu.batch import Array
from gemmsmith.isa.targets import SIMDS
from gemmsmith.timing.advice import STALL_NAMES, advise
from gemmsmith.timing.chip import Timed, time_workload
from gemmsmith.timing.core import Stall
from gemmsmith.timing.costs import Kind
from gemmsmith.timing.occupancy import Occupancy
from gemmsmith.timing.sample import Sample, sample

_SATURATED = 0.7
_WORTH_LISTING = 0.002  # of a wave's time
_BOUNDS = {
    "memory latency": (Stall.MEMORY, Stall.MEMORY_QUEUE, Stall.SCALAR_MEMORY),
    "lds latency": (Stall.LDS, Stall.LDS_QUEUE),
    "synchronisation": (Stall.BARRIER, Stall.FLAG),
    "dependences": (Stall.DEPENDENCE,),
}


class Stalled(NamedTuple):
    """An instruction at which waves wait while their SIMD's matrix unit stands idle."""

    address: int
    line: int | None
    text: str
    cycles: float  # of an average wave, over the whole workgroup's life
    share: float  # of that life
    reason: str
    advice: str


@dataclass(frozen=True, eq=False)
class Estimate:
    """Figures other than the time and the rates are those of the launch that takes longest."""

    code: CodeObject
    kernel: str
    device: Device
    time_us: float
    flops: float | None  # that the problem needs, where known
    executed_flops: float  # with the padding of edge tiles
    memory_bytes: float  # to and from the device's memory, or its last-level cache when warm
    sampled: Sample
    timed: Timed

    @property
    def tflops(self) -> float | None:
        return None if self.flops is None else self.flops / self.time_us / 1e6

    @property
    def executed_tflops(self) -> float:
        return self.executed_flops / self.time_us / 1e6

    @property
    def gbs(self) -> float:
        return self.memory_bytes / self.time_us / 1e3

    @property
    def peak_tflops(self) -> float:
        """Of the instructions that this kernel multiplies with, at the boost clock."""
        trace, constants = self.sampled.workload.typical, self.device.constants
        flops, cycles = trace.total("flops", Kind.MATRIX), trace.total("matrix", Kind.MATRIX)
        rates = trace.costs["flops"] / np.maximum(trace.costs["vector"], 1)
        rate = flops / cycles if flops else float(rates.max())
        return rate * SIMDS * constants.compute_units * constants.clock_mhz / 1e6

    @property
    def roofline_tflops(self) -> float:
        """The lesser of the peak and of what memory's peak allows for this kernel's traffic."""
        intensity = (self.flops or self.executed_flops) / max(self.memory_bytes, 1)
        return min(self.peak_tflops, intensity * self.device.constants.memory_gbs / 1e3)

    @property
    def loop_cycles(self) -> float:
        return self.timed.typical.lap_cycles

    @property
    def matrix_busy(self) -> float:
        return self.timed.typical.matrix_busy

    @property
    def occupancy(self) -> Occupancy:
        return self.sampled.workload.occupancy

    @cached_property
    def phases(self) -> dict[str, float]:
        """Microseconds, which add up to `time_us`."""
        timed, simulated = self.timed, self.timed.typical
        running = timed.time_us - timed.launch_us
        in_loop = simulated.loop_share
        before = min(simulated.cycles_before_loop / simulated.cycles, 1 - in_loop)
        phases = {
            "launch": timed.launch_us,
            "before the loop": running * before,
            "main loop": running * in_loop,
            "after the loop": running * (1 - in_loop - before),
            "other launches": self.time_us - timed.time_us,
        }
        return {name: time for name, time in phases.items() if time > 0}

    @cached_property
    def utilisation(self) -> dict[str, float]:
        """How busy each part is: of a compute unit that has work, and then of the device."""
        workload, constants = self.sampled.workload, self.device.constants
        timed, demand = self.timed, workload.demand
        per_cycle = timed.typical.resident / timed.typical.cycles / workload.mean
        running_ns = 1e3 * (timed.time_us - timed.launch_us)
        rates = [constants.fabric_rate(stream.action) for stream in workload.streams]
        memory = constants.memory_gbs * constants.memory_efficiency
        shares = {
            "matrix": demand.matrix / SIMDS * per_cycle,
            "vector": demand.vector / SIMDS * per_cycle,
            "lds bandwidth": demand.lds / constants.lds_ports * per_cycle,
            "l2 bandwidth": demand.near.sum() / constants.l2_rate * per_cycle,
            "fabric bandwidth": (timed.traffic.far / rates).sum() / running_ns,
            "memory bandwidth": timed.traffic.cold.sum() / memory / running_ns,
        }
        return {name: min(float(share), 1) for name, share in shares.items()}

    @cached_property
    def stall_cycles(self) -> Array:
        """[instruction, reason], for an average wave."""
        trace, events = self.sampled.workload.typical, self.timed.typical.events
        table = np.zeros((len(trace.costs), len(Stall)))
        cycles = events["stall"] * trace.steps["weight"] / self.occupancy.waves
        np.add.at(table, (trace.steps["op"], events["reason"]), cycles)
        table[:, Stall.NONE] = 0
        return table

    @property
    def bound_by(self) -> str:
        if self.timed.launch_us > self.time_us / 2:
            return "launch"
        busiest = max(self.utilisation, key=self.utilisation.__getitem__)
        if self.utilisation[busiest] >= _SATURATED:
            return busiest
        stalls = self.stall_cycles.sum(axis=0) / self.timed.typical.cycles
        shares = {bound: stalls[list(reasons)].sum() for bound, reasons in _BOUNDS.items()}
        shares["instruction issue"] = 1 - stalls.sum() - self.utilisation["matrix"]
        return max(shares, key=shares.__getitem__)

    def stalls(self, most: int = 5) -> list[Stalled]:
        """The instructions that stall longest."""
        totals, life = self.stall_cycles.sum(axis=1), self.timed.typical.cycles
        found = []
        for row in np.argsort(-totals, kind="stable")[:most].tolist():
            if totals[row] < _WORTH_LISTING * life:
                break
            inst = self.sampled.typical.ops[row].inst
            reason = Stall(int(self.stall_cycles[row].argmax()))
            advice = advise(reason, row, self.sampled.workload.typical, self.utilisation)
            line, cycles = self.code.line_at(inst.address), float(totals[row])
            place = (inst.address, line, str(inst))
            found.append(Stalled(*place, cycles, cycles / life, STALL_NAMES[reason], advice))
        return found


def estimate(
    code: CodeObject,
    launches: Sequence[Launch],
    device: Device,
    flops: float | None = None,
    shares_k: bool = False,
) -> Estimate:
    """Of launches that run one after another. `flops` is the work they do, if the caller knows."""
    device.require_arch(code.arch, code.name)
    samples = [sample(code, launch, device, shares_k) for launch in launches]
    times = [time_workload(each.workload, device) for each in samples]
    workloads = [each.workload for each in samples]
    main = max(range(len(times)), key=lambda number: times[number].time_us)
    return Estimate(
        code,
        code.kernel(launches[main].kernel).name,
        device,
        time_us=sum(each.time_us for each in times),
        flops=flops,
        executed_flops=sum(each.demand.flops * each.workgroups for each in workloads),
        memory_bytes=sum(float(each.traffic.beyond.sum()) for each in times),
        sampled=samples[main],
        timed=times[main],
    )
