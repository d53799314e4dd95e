"""Timing a kernel's main loop with no launch, for comparing two versions of the same code.

With no addresses, LDS has no conflicts. Conditional branches within the loop fall through.
"""

from collections.abc import Iterator, Sequence
from math import prod
from statistics import fmean
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Device, find_device
from gemmsmith.emu import CodeObject, Kernel
from gemmsmith.emu.batch import Array
from gemmsmith.emu.decode import Instruction, decoder_for
from gemmsmith.emu.memory.transfer import size_of
from gemmsmith.emu.op import Op
from gemmsmith.emu.program import program_for
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa import lds
from gemmsmith.isa.targets import SIMDS, Target
from gemmsmith.isa.units import Unit, unit_of
from gemmsmith.timing import chip, core
from gemmsmith.timing.costs import Kind
from gemmsmith.timing.footprint import Cache
from gemmsmith.timing.path import Leap, Path
from gemmsmith.timing.rounds import simulate
from gemmsmith.timing.trace import Trace, trace_of

_WARMING_ITERATIONS, _ITERATIONS = 3, 100
_UNSTATED_BLOCK = 1024  # what the metadata says when it says nothing


class LoopTime(NamedTuple):
    address: int
    instructions: int
    cycles: float  # of one iteration
    matrix_busy: float


def time_loop(
    code: CodeObject, kernel: str | None = None, device: Device | None = None
) -> LoopTime | None:
    """Of the innermost loop with the most matrix instructions. None if the kernel has no loop.

    One workgroup runs alone, and every load hits L2.
    """
    device = device or find_device(code.arch)
    if (traced := _traced(code, code.kernel(kernel), device)) is None:
        return None
    iteration, trace = traced
    simulated = simulate(trace, 1, chip.unit_of(device), _routes(device, 0))
    return LoopTime(
        iteration[0].inst.address, len(iteration), simulated.iteration_cycles, simulated.matrix_busy
    )


def time_extremes(code: CodeObject, waves_per_simd: int) -> tuple[float, ...] | None:
    """Cycles that the loop costs a workgroup, at the extremes that a launch may bring.

    It runs alone and then among others, with loads that all hit L2 and then all miss. LDS may limit
    the others, so that figure is a mean over several numbers, up to what the registers allow.
    """
    device = find_device(code.arch)
    if (traced := _traced(code, code.kernel(), device)) is None:
        return None
    trace = traced[1]
    full = _most_resident(trace, device, waves_per_simd)
    crowds = sorted({-(-full * quarters // 4) for quarters in (1, 2, 3, 4)} - {1}) or [1]
    return _extremes(trace, device, crowds)


def time_placed(
    code: CodeObject, waves_per_simd: int, conflicts: Sequence[float], lds_bytes: int
) -> tuple[float, ...] | None:
    """As `time_extremes`, with each LDS instruction's conflicts and the workgroups that fit."""
    device = find_device(code.arch)
    if (traced := _traced(code, code.kernel(), device)) is None:
        return None
    iteration, trace = traced
    places = [at for at, op in enumerate(iteration) if unit_of(op.inst.mnemonic) is Unit.LDS]
    for place, factor in zip(places, conflicts, strict=False):
        own = trace.steps[place :: len(iteration)]
        own["tags"] = own["size"]
        own["size"] *= factor
    by_lds = max(device.constants.lds_bytes // max(lds_bytes, 1), 1)
    return _extremes(trace, device, [min(_most_resident(trace, device, waves_per_simd), by_lds)])


def _most_resident(trace: Trace, device: Device, waves_per_simd: int) -> int:
    slots = int(min(waves_per_simd, device.constants.wave_slots)) * SIMDS
    return max(slots // (len(trace.starts) - 1), 1)


def _extremes(trace: Trace, device: Device, crowds: list[int]) -> tuple[float, ...]:
    constants, unit = device.constants, chip.unit_of(device)
    trace.steps["fresh"] = trace.steps["near"]
    miss = (constants.fabric_ns + constants.memory_ns) * constants.clock_mhz / 1e3
    return tuple(
        fmean(simulate(trace, count, unit, routes).cycles / count for count in counts)
        for counts in ([1], crowds)
        for routes in (_routes(device, 0), _routes(device, miss))
    )


def _routes(device: Device, beyond_l2: float) -> Array:
    constants = device.constants
    return np.array([(constants.l2_latency + beyond_l2, 1 / constants.l2_rate, 0, 0)], core.ROUTE)


def _traced(code: CodeObject, chosen: Kernel, device: Device) -> tuple[list[Op], Trace] | None:
    device.require_arch(code.arch, code.name)
    program = program_for(code, chosen.wave_size)
    iteration = [program.compile(inst) for inst in _main_loop(list(_instructions(code, chosen)))]
    if not iteration:
        return None
    lanes = prod(chosen.required_block or (chosen.largest_workgroup,))
    unstated = not chosen.required_block and lanes >= _UNSTATED_BLOCK
    waves = SIMDS if unstated else min(max(-(-lanes // chosen.wave_size), 1), 8 * SIMDS)
    path = Path(iteration * (_WARMING_ITERATIONS + 2))
    path.leaps[len(iteration) * _WARMING_ITERATIONS - 1] = Leap(
        len(iteration), np.full(waves, _ITERATIONS), [], []
    )
    target = device.target.with_wave_size(chosen.wave_size)
    trace, ops, *_ = trace_of([path] * waves, 0, target, Cache(1, 1), lambda touch: 0)
    _assume_addresses(trace.steps, trace.costs, ops, target)
    return iteration, trace


def _instructions(code: CodeObject, kernel: Kernel) -> Iterator[Instruction]:
    """In order of address, up to the next kernel or the first bytes that are no instruction."""
    decoder = decoder_for(code.arch, kernel.wave_size)
    later = [other.entry for other in code.kernels.values() if other.entry > kernel.entry]
    address, end, banks = kernel.entry, min(later, default=len(code.image)), 0
    while address < end and code.holds_code_at(address):
        try:
            inst = decoder.decode(code.image, address, address)
        except GemmsmithError:
            return
        yield inst.in_banks(banks)
        if inst.name == "s_set_vgpr_msb":
            banks = inst.modifier("simm16") & 0xFF
        address += inst.size


def _main_loop(instructions: list[Instruction]) -> list[Instruction]:
    index = {inst.address: number for number, inst in enumerate(instructions)}
    spans = [
        (index[inst.branch_target], number)
        for number, inst in enumerate(instructions)
        if inst.name.startswith(("s_branch", "s_cbranch"))
        and index.get(inst.branch_target, number + 1) <= number
    ]
    multiplies = [unit_of(inst.mnemonic) is Unit.MATRIX for inst in instructions]
    before = np.append(0, np.cumsum(multiplies)).tolist()
    spans = [(a, b) for a, b in spans if before[b] > before[a]] or spans
    inner = [(a, b) for a, b in spans if not any(a < c and d < b for c, d in spans)]
    inner.sort(key=lambda span: (before[span[0]] - before[span[1]], span[0] - span[1]))
    iterations = (_iteration(instructions, index, first, last) for first, last in inner)
    return next(filter(None, iterations), [])


def _iteration(
    instructions: list[Instruction], index: dict[int, int], first: int, last: int
) -> list[Instruction]:
    """Empty if the way from `first` does not lead to `last`."""
    iteration, number = [], first
    while number < last:
        inst = instructions[number]
        iteration.append(inst)
        following = index.get(inst.branch_target, -1) if inst.name == "s_branch" else number + 1
        if not number < following <= last or inst.name == "s_endpgm":
            return []
        number = following
    return [*iteration, instructions[last]]


def _assume_addresses(steps: Array, costs: Array, ops: list[Op], target: Target) -> None:
    sizes = np.zeros((len(ops), 2))
    for row, (op, kind) in enumerate(zip(ops, costs["kind"], strict=True)):
        if not Kind.LDS <= kind <= Kind.ATOMIC or not op.steers or op.queue == "tensor":
            continue
        if kind != Kind.LDS:
            sizes[row] = max(size_of(op), 4) * target.wave_size
        elif "barrier" not in op.inst.name:
            size = 1 << (size_of(op) - 1).bit_length()
            phases = lds.phases(target, size, write="load" not in op.inst.name)
            sizes[row, 0] = len(phases) * (2 if "2addr" in op.inst.name else 1)
    steps["size"], steps["near"] = sizes[steps["op"]].T
