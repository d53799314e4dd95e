"""From sets of registers back to their names and contents."""

from itertools import groupby

from gemmsmith.emu.batch import (
    ACCUMULATORS,
    FIRST_VECTOR_BIT,
    SCC,
    Array,
    Batch,
    Registers,
    members,
)
from gemmsmith.emu.decode import EXEC, M0, TTMP, VCC
from gemmsmith.emu.machine import Machine

_SPECIAL = {VCC: "vcc_lo", VCC + 1: "vcc_hi", M0: "m0", EXEC: "exec_lo", EXEC + 1: "exec_hi"}
_SPECIAL[SCC] = "scc"


def register_name(bit: int, machine: Machine) -> str:
    """The name of one register of a set."""
    return register_names(1 << bit, machine)


def register_names(registers: int, machine: Machine) -> str:
    """A set of registers as assembly writes them, such as `s4, v[8:11]`."""
    named = [_file_and_number(bit, machine) for bit in members(registers)]
    parts = []
    for (file, _), run in groupby(enumerate(named), lambda at: (at[1][0], at[1][1] - at[0])):
        numbers = [number for _, (_, number) in run]
        if numbers[0] < 0:
            parts.append(file)
        elif len(numbers) == 1:
            parts.append(f"{file}{numbers[0]}")
        else:
            parts.append(f"{file}[{numbers[0]}:{numbers[-1]}]")
    return ", ".join(parts)


def value_of(registers: Batch | Registers, bit: int) -> Array:
    """One register of every wave of the cohort, as a view."""
    row = bit - FIRST_VECTOR_BIT
    values: Array = registers.vector[row] if row >= 0 else registers.scalar[bit]
    return values


def _file_and_number(bit: int, machine: Machine) -> tuple[str, int]:
    row = bit - FIRST_VECTOR_BIT
    if row >= ACCUMULATORS and machine.accumulators:
        return "a", row - ACCUMULATORS
    if row >= 0:
        return "v", row
    if bit in _SPECIAL:
        return _SPECIAL[bit], -1
    return ("ttmp", bit - TTMP) if bit >= TTMP else ("s", bit)
