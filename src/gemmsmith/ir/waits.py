"""Wait instructions as counts, and counts as wait instructions. Also `hwreg` operands."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gemmsmith.ir.program import Instruction
from gemmsmith.isa import counters
from gemmsmith.isa.counters import ALU_COUNTERS, ALU_FIELDS, COUNTERS, Counter, field_value
from gemmsmith.isa.targets import Generation, Target

_NAMED_COUNT = re.compile(r"(?:depctr_)?(\w+?)(?:_sat)?\((\d+)\)")
_SINGLE = {
    name: counter
    for names in (counters.SINGLE_WAITS, counters.REGISTER_WAITS)
    for counter, name in names.items()
}
_PAIRED = {name: counter for counter, name in counters.PAIRED_WAITS.items()}


def _named_counts(instruction: Instruction) -> dict[str, int]:
    text = " ".join(map(str, (*instruction.operands, *instruction.modifiers)))
    return {name: int(count) for name, count in _NAMED_COUNT.findall(text)}


def _immediate(instruction: Instruction) -> int | None:
    last = instruction.operands[-1] if instruction.operands else None
    return last if isinstance(last, int) else None


def alu_counts(instruction: Instruction) -> dict[str, int]:
    """The fields that an ALU dependency wait waits on, by their names in `ALU_FIELDS`."""
    if instruction.mnemonic not in counters.ALU_WAITS:
        return dict.fromkeys(ALU_FIELDS, 0) if instruction.mnemonic == "s_wait_idle" else {}
    immediate = _immediate(instruction)
    if immediate is None:
        return _named_counts(instruction)
    values = {name: field_value(immediate, field) for name, field in ALU_FIELDS.items()}
    return {name: value for name, value in values.items() if value is not None}


def alu_wait(counts: Mapping[str, int], target: Target) -> Instruction:
    mnemonic = counters.ALU_WAITS[target.generation >= Generation.GFX12]
    fields = " ".join(f"depctr_{name}({count})" for name, count in counts.items())
    return Instruction(mnemonic, (fields,))


def wait_counts(instruction: Instruction, target: Target) -> dict[Counter, int] | None:
    """What the instruction waits for, or None if it is no wait whose counts can be read."""
    mnemonic, immediate = instruction.mnemonic, _immediate(instruction)
    table = COUNTERS[target.generation]
    if mnemonic == "s_wait_idle" or (mnemonic == "s_waitcnt" and Counter.SCALAR in table.queues):
        return dict.fromkeys(table.queues, 0)  # From gfx12 on, `s_waitcnt` means the same.
    if mnemonic in counters.ALU_WAITS:
        fields = alu_counts(instruction)
        return {counter: fields[name] for counter, name in ALU_COUNTERS.items() if name in fields}
    if mnemonic == "s_waitcnt":
        named = _named_counts(instruction)
        found = {
            counter: named.get(name)
            if immediate is None
            else field_value(immediate, table.packed[counter])
            for counter, name in counters.PACKED_NAMES.items()
        }
    elif immediate is None or instruction.operands[:-1] not in ((), ("null",)):
        return None
    elif mnemonic in _SINGLE:
        found = {_SINGLE[mnemonic]: immediate & 63}
    elif mnemonic in _PAIRED:
        found = {_PAIRED[mnemonic]: immediate >> 8 & 63, Counter.DS: immediate & 63}
    else:
        return None
    return {
        counter: count
        for counter, count in found.items()
        if count is not None and count < table.largest(counter)
    }


def wait_instructions(counts: Mapping[Counter, int], target: Target) -> list[Instruction]:
    """The fewest instructions that wait for these counts."""
    left = dict(sorted(counts.items()))
    waits = []
    alu = {name: left.pop(counter) for counter, name in ALU_COUNTERS.items() if counter in left}
    if target.generation < Generation.GFX12:
        names = counters.PACKED_NAMES.items()
        fields = [f"{name}({left.pop(counter)})" for counter, name in names if counter in left]
        if fields:
            waits.append(Instruction("s_waitcnt", (" ".join(fields),)))
        for counter, count in left.items():
            waits.append(Instruction(counters.REGISTER_WAITS[counter], ("null", count)))
    else:
        for counter, mnemonic in counters.PAIRED_WAITS.items():
            if counter in left and Counter.DS in left:
                high, low = left.pop(counter), left.pop(Counter.DS)
                comment = f"{counter.name.lower()}cnt {high}, dscnt {low}"
                waits.append(Instruction(mnemonic, (high << 8 | low,), comment=comment))
        for counter, count in left.items():
            waits.append(Instruction(counters.SINGLE_WAITS[counter], (count,)))
    return [*waits, alu_wait(alu, target)] if alu else waits


MODE_REGISTER = 1
SCHEDULING_REGISTER = 26


class RegisterWrite(NamedTuple):
    """What an `s_setreg` writes."""

    register: int | None
    """The hardware register's number, or None for one that passes have no use for."""
    offset: int
    size: int
    value: int | None

    def may_set(self, register: int, bits: int) -> bool:
        """Whether any of `bits` may be one afterwards because of this write."""
        value = -1 if self.value is None else self.value
        return self.register == register and bool(
            (value & (1 << self.size) - 1) << self.offset & bits
        )


def register_write(instruction: Instruction) -> RegisterWrite:
    place, value = instruction.operands[0], _immediate(instruction)
    if isinstance(place, int):
        return RegisterWrite(place & 63, place >> 6 & 31, (place >> 11 & 31) + 1, value)
    name, *numbers = re.findall(r"\w+", str(place))[1:]
    names = {"MODE": MODE_REGISTER, "SCHED_MODE": SCHEDULING_REGISTER}
    short = name.removeprefix("HW_REG_").removeprefix("WAVE_")
    register = int(name) if name.isdigit() else names.get(short)
    if len(numbers) != 2 or not all(number.isdigit() for number in numbers):
        return RegisterWrite(register, 0, 32, None if numbers else value)
    return RegisterWrite(register, int(numbers[0]), int(numbers[1]), value)
