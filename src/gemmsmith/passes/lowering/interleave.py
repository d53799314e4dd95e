"""Put a block's other instructions between its multiplies, as near as can be to given times.

The block is two streams, the spine (the multiplies) and the rest. Each keeps its order, so
only dependences between the two matter: they give every other instruction a range of places,
which for an LDS load closes early by its latency. Within that, an instruction passes over gaps
that are full, since a wave issues in order and the next multiply would wait.

Nothing moves past spine code that touches memory or the lane mask.
Works on virtual or physical registers.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import accumulate

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.program import Block, Instruction
from gemmsmith.ir.registers import EXEC, M0, Reg
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.isa.units import Unit, issue_cycles, latency, timing, unit_of

_SLOTS = {Unit.LDS: 2, Unit.VMEM: 3, Unit.BARRIER: 4}
"""Issue slots that an instruction takes, with its share of waits. Others take one."""
_LEEWAY = 1.25
"""Where the gaps cannot hold everything, how much more than its share each may take."""
_SHORT_LOOP = 0.5
"""Memory latencies."""
_LOADS_PER_BANK_SWITCH = 4

_EXEC = range(EXEC.start, EXEC.start + EXEC.size)

Key = tuple[object, int]


def interleave(
    block: Block,
    spine: Mapping[Instruction, int],
    times: Mapping[Instruction, float],
    target: Target,
) -> None:
    """Reorder `block` in place. A final branch stays last.

    `spine` gives each of its instructions the number of a phase. A time of 2.5 is halfway through
    phase 2. An instruction without a time follows the one before.
    """
    code = block.instructions
    fixed = [n for n, each in enumerate(code) if each in spine and _is_fixed(each, target)]
    first, end = (fixed[0], fixed[-1] + 1) if fixed else (len(code), len(code))
    before, after = (
        _interleaved(part, spine, times, target) for part in (code[:first], code[end:])
    )
    block.instructions = before + code[first:end] + after


def _is_fixed(instruction: Instruction, target: Target) -> bool:
    unit = unit_of(instruction.mnemonic)
    if unit is Unit.MATRIX:
        return False
    if unit in (Unit.VALU, Unit.SALU):
        return any(
            reg.file is EXEC.file and reg.start in _EXEC
            for reg in effects(instruction, target).writes
        )
    # An exchange between lanes names no region of LDS.
    return unit is not Unit.LDS or instruction.regions != frozenset()


def _interleaved(
    code: list[Instruction],
    spine: Mapping[Instruction, int],
    times: Mapping[Instruction, float],
    target: Target,
) -> list[Instruction]:
    multiplies = [instruction for instruction in code if instruction in spine]
    rest = [instruction for instruction in code if instruction not in spine]
    if not multiplies or not rest:
        return code
    clock = _clock(multiplies, target)
    phases = list(accumulate((spine[each] for each in multiplies), max))

    def wanted_place(time: float) -> int:
        phase, share = divmod(time, 1)
        start, end = clock[bisect_left(phases, phase)], clock[bisect_right(phases, phase)]
        return bisect_right(clock, start + share * (end - start)) - 1

    earliest, latest = _earliest_and_latest(code, spine, clock, target)
    wanted = [wanted_place(times.get(each, 0)) for each in rest]
    slots = _uncrowded(rest, zip(wanted, earliest, latest, strict=True), clock, target)
    if Feature.REGISTER_BANKS in target.features:
        _bunch_loads(rest, slots, earliest, target)
    _lead_with_m0(rest, slots, earliest)
    merged, placed = [], 0
    for instruction, slot in zip(rest, slots, strict=True):
        merged += multiplies[placed:slot]
        merged.append(instruction)
        placed = max(placed, slot)
    return merged + multiplies[placed:]


def _clock(spine: list[Instruction], target: Target) -> list[int]:
    """When each starts, and when the last ends. Vector work can hide under a matrix instruction."""
    starts, now, matrix_free, issue = [], 0, 0, timing(target).issue
    for instruction in spine:
        cycles = issue_cycles(instruction.mnemonic, target)
        if unit_of(instruction.mnemonic) is Unit.MATRIX:
            now = max(now, matrix_free)
            matrix_free, cycles = now + cycles, issue
        starts.append(now)
        now += cycles
    return [*starts, max(now, matrix_free)]


def _keys(registers: tuple[Reg, ...]) -> Iterator[Key]:
    for reg in registers:
        for number in range(reg.start, reg.start + reg.size):
            yield reg.virtual or reg.file, number


def _earliest_and_latest(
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


def _slots(does: Effects) -> int:
    """Two narrow reads of LDS, as the transposing ones are, fill a gap no more than a wide one."""
    is_narrow = does.unit is Unit.LDS and 0 < sum(reg.size for reg in does.writes) <= 2
    return 1 if is_narrow else _SLOTS.get(does.unit, 1)


def _uncrowded(
    rest: list[Instruction],
    places: Iterable[tuple[int, int, int]],
    clock: list[int],
    target: Target,
) -> list[int]:
    """From each instruction's wanted, earliest and latest place."""
    issue = timing(target).issue
    costs = [issue * _slots(effects(each, target)) for each in rest]
    share = _LEEWAY * sum(costs) / clock[-1]
    # So short a loop waits for memory anyway, and its loads must not follow those waits.
    can_be_full = clock[-1] > _SHORT_LOOP * timing(target).vmem
    slots, slot, used = [], 0, 0
    for cost, (wanted, earliest, latest) in zip(costs, places, strict=True):
        cycles = clock[slot] - clock[slot - 1] if slot else 0
        is_full = (
            can_be_full and used + cost > max(cycles - issue, share * cycles) and (used or not slot)
        )
        chosen = max(slot, earliest, min(max(wanted, slot + bool(is_full)), latest))
        slot, used = chosen, cost + (used if chosen == slot else 0)
        slots.append(slot)
    return slots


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
