"""Spread a block's other instructions evenly between its multiplies.

The block is two streams, the spine (the multiplies) and the rest. Each keeps its order, so
only dependences between the two matter: they give every other instruction a window of places.
Through those windows the rest is pulled like a taut string, as evenly by cost as they allow.
A load's window closes early by its latency, and a barrier keeps that distance from the LDS
accesses that it waits for.

Assumes that the spine touches registers only. Works on virtual or physical registers.
"""

from bisect import bisect_right
from collections.abc import Container, Iterator
from itertools import accumulate

from gemmsmith.ir.effects import effects
from gemmsmith.ir.program import Block, Instruction
from gemmsmith.ir.registers import M0, Reg
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.isa.units import Unit, issue_cycles, latency

_ROOM = {Unit.LDS: 24, Unit.VMEM: 40, Unit.TENSOR: 16, Unit.VALU: 6}
"""Cycles to leave after an instruction, when four waves share the unit. Others need little."""
_LITTLE_ROOM = 2
_LOADS_PER_BANK_SWITCH = 4

Key = tuple[object, int]


def interleave(block: Block, spine: Container[Instruction], target: Target) -> None:
    """Reorder `block` in place. A final branch stays last."""
    code = block.instructions
    multiplies = [instruction for instruction in code if instruction in spine]
    rest = [instruction for instruction in code if instruction not in spine]
    if not multiplies or not rest:
        return
    clock = [0, *accumulate(issue_cycles(each.mnemonic, target) for each in multiplies)]
    earliest, latest = _windows(code, spine, clock, target)
    times = _taut(
        _distances(rest, target),
        [clock[slot] for slot in earliest],
        [clock[slot] for slot in latest],
        clock[-1],
    )
    slots = [
        min(max(bisect_right(clock, time) - 1, low), high)
        for time, low, high in zip(times, earliest, latest, strict=True)
    ]
    if Feature.REGISTER_BANKS in target.features:
        _bunch_loads(rest, slots, earliest, target)
    _lead_with_m0(rest, slots, earliest)
    block.instructions = []
    placed = 0
    for instruction, slot in zip(rest, slots, strict=True):
        block.instructions += multiplies[placed:slot]
        block.instructions.append(instruction)
        placed = max(placed, slot)
    block.instructions += multiplies[placed:]


def _keys(registers: tuple[Reg, ...]) -> Iterator[Key]:
    for reg in registers:
        for number in range(reg.start, reg.start + reg.size):
            yield reg.virtual or reg.file, number


def _windows(
    code: list[Instruction], spine: Container[Instruction], clock: list[int], target: Target
) -> tuple[list[int], list[int]]:
    """For each other instruction, the fewest and the most multiplies that can precede it."""
    rest = [effects(each, target) for each in code if each not in spine]
    touched = {key[0] for each in rest for key in _keys(each.writes + each.reads)}
    # For each register, the multiplies that read it and those that write it, in order.
    by_register: dict[Reg, tuple[list[int], list[int]]] = {}
    positions: list[tuple[int, str]] = []
    count = 0
    for instruction in code:
        if instruction not in spine:
            positions.append((count, instruction.mnemonic))
            continue
        does = effects(instruction, target)
        for role, registers in enumerate((does.reads, does.writes)):
            for reg in registers:
                if (reg.virtual or reg.file) in touched:
                    by_register.setdefault(reg, ([], []))[role].append(count)
        count += 1
    by_key: dict[Key, list[Reg]] = {}
    for reg in by_register:
        for key in _keys((reg,)):
            by_key.setdefault(key, []).append(reg)

    earliest, latest = [], []
    for does, (position, mnemonic) in zip(rest, positions, strict=True):
        written = {reg for key in _keys(does.writes) for reg in by_key.get(key, ())}
        read = {reg for key in _keys(does.reads) for reg in by_key.get(key, ())}
        clashes = [slot for reg in written for slot in by_register[reg][0]]
        clashes += [slot for reg in written | read for slot in by_register[reg][1]]
        earliest.append(max((slot + 1 for slot in clashes if slot < position), default=0))
        due = min((slot for slot in clashes if slot >= position), default=count)
        if does.unit is Unit.BRANCH:
            earliest[-1] = count
        elif does.unit is Unit.LDS and clashes:
            # With no use ahead in this block, the next iteration begins with it.
            due = max(0, bisect_right(clock, clock[due] - latency(mnemonic, target)) - 1)
        latest.append(due)
    earliest = list(accumulate(earliest, max))
    latest = list(accumulate(reversed(latest), min))[::-1]
    return earliest, list(map(max, earliest, latest))


def _distances(rest: list[Instruction], target: Target) -> list[int]:
    """Where each instruction would stand, and last where the block would end, if all had room."""
    distances, at, lds_done = [], _LITTLE_ROOM, 0
    for instruction in rest:
        unit = effects(instruction, target).unit
        if unit is Unit.BARRIER:
            at = max(at, lds_done)
        elif unit is Unit.LDS:
            lds_done = at + latency(instruction.mnemonic, target)
        distances.append(at)
        at += _ROOM.get(unit, _LITTLE_ROOM)
    return [*distances, at]


def _taut(distances: list[int], low: list[int], high: list[int], end: int) -> list[float]:
    """Times within [low, high], proportional to `distances` between the bounds they touch."""
    times = [0.0] * len(low)
    stretches = [(-1, 0, 0.0, len(low), float(end))]
    while stretches:
        left, origin, begins, right, ends = stretches.pop()
        rate = (ends - begins) / (distances[right] - origin)
        worst, miss = None, 0.0
        for index in range(left + 1, right):
            free = begins + rate * (distances[index] - origin)
            times[index] = min(max(free, low[index]), high[index])
            if abs(times[index] - free) > miss:
                worst, miss = index, abs(times[index] - free)
        if worst is not None:
            stretches.append((left, origin, begins, worst, times[worst]))
            stretches.append((worst, distances[worst], times[worst], right, ends))
    return times


def _lead_with_m0(rest: list[Instruction], slots: list[int], earliest: list[int]) -> None:
    """A multiply between a write of M0 and the load that reads it stands in for a no-op."""
    for index, instruction in enumerate(rest[:-1]):
        if instruction.operands[:1] == (M0,) and slots[index] == slots[index + 1]:
            before = slots[index - 1] if index else 0
            slots[index] = max(slots[index] - 1, before, earliest[index])


def _bunch_loads(
    rest: list[Instruction], slots: list[int], earliest: list[int], target: Target
) -> None:
    """A load to another bank costs two switches, which neighbouring loads can share."""
    leader, followers = None, 0
    for index, instruction in enumerate(rest):
        does = effects(instruction, target)
        if does.unit is not Unit.LDS or not does.writes:
            leader = None
        elif (
            leader is not None
            and followers + 1 < _LOADS_PER_BANK_SWITCH
            and earliest[index] <= slots[leader]
            and does.writes[0].virtual is effects(rest[leader], target).writes[0].virtual
        ):
            slots[index] = slots[leader]
            followers += 1
        else:
            leader, followers = index, 0
