"""Register banks: which two bits of `s_set_vgpr_msb` extend each operand.

A setting is eight bits, two each for src0, src1, src2 and the destination. `Banks` holds one in
part: what an instruction asks for, or what is known where paths have met.
"""

from functools import cache, reduce
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Block, Instruction
from gemmsmith.ir.registers import BANK_SIZE, File, Reg
from gemmsmith.ir.waits import MODE_REGISTER, register_write
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit

SWITCH = "s_set_vgpr_msb"
SRC0, SRC1, SRC2, DST = 0, 2, 4, 6
_MODE_OFFSET = 12


class Banks(NamedTuple):
    known: int
    value: int

    def agrees(self, other: "Banks") -> bool:
        return not (self.value ^ other.value) & self.known & other.known

    def covers(self, other: "Banks") -> bool:
        return not (~self.known | self.value ^ other.value) & other.known

    def plus(self, other: "Banks") -> "Banks":
        """These bits, and the other's where these leave them open."""
        return Banks(self.known | other.known, self.value | other.value & ~self.known)

    def shared_with(self, other: "Banks") -> "Banks":
        known = self.known & other.known & ~(self.value ^ other.value)
        return Banks(known, self.value & known)


ANY = Banks(0, 0)
AT_ENTRY = Banks(255, 0)
_banks = cache(Banks)
_VGPR = File.VGPR


def operand_shifts(found: Effects) -> tuple[int | None, ...]:
    """The place in the setting of each operand's bank. None where it has to be bank 0."""
    return _shifts(found.unit, found.tags, found.results)


@cache
def _shifts(unit: Unit, tags: frozenset[Tag], results: int) -> tuple[int | None, ...]:
    if Tag.BUFFER in tags or (Tag.ASYNC in tags and Tag.LOAD in tags):
        return (DST, SRC0)
    if unit is Unit.VALU and results == 2 and Tag.ACCUMULATES in tags:
        return (DST, SRC0)  # A swap.
    return (*(DST, None)[:results], SRC0, SRC1, SRC2, None, None)


def banks_needed(instruction: Instruction, target: Target) -> Banks | None:
    """The setting that reaches the instruction's registers, or None if there is no such."""
    known = value = 0
    shifts = operand_shifts(effects(instruction, target))
    for operand, shift in zip(instruction.operands, shifts, strict=False):
        if type(operand) is Reg and operand.file is _VGPR:
            bank = operand.start // BANK_SIZE
            if shift is not None:
                known |= 3 << shift
                value |= bank << shift
            elif bank:
                return None
    needed = _banks(known, value)
    if instruction.partner is None:
        return needed
    other = banks_needed(instruction.partner, target)
    return needed.plus(other) if other and needed.agrees(other) else None


def require_banks(instruction: Instruction, target: Target) -> Banks:
    needed = banks_needed(instruction, target)
    if needed is None:
        raise GemmsmithError(
            f"no bank setting reaches all operands of {instruction.mnemonic}: the scales of a "
            "matrix instruction must be in the first 256 registers, and a dual-issue pair must "
            "agree on each operand's bank."
        )
    return needed


def sets_banks(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith((SWITCH, "s_setreg")) and bool(instruction.operands)


def setting_after(block: Block, setting: Banks) -> Banks:
    for instruction in filter(sets_banks, block.instructions):
        setting = banks_after(instruction, setting)
    return setting


def bank_settings(graph: Graph) -> list[Banks]:
    """What is known of the setting as each block begins."""

    def join(_: int, settings: list[Banks], former: Banks | None) -> Banks:
        return reduce(Banks.shared_with, settings, former or settings[0])

    entries = graph.forward(
        AT_ENTRY, lambda at, entry: setting_after(graph.blocks[at], entry), join
    )
    return [entry or AT_ENTRY for entry in entries]


def banks_after(instruction: Instruction, before: Banks) -> Banks:
    """The setting after a switch or a write to the MODE register."""
    if instruction.mnemonic == SWITCH:
        immediate = instruction.operands[0]
        return Banks(255, immediate & 255) if isinstance(immediate, int) else ANY
    write = register_write(instruction)
    if write.register != MODE_REGISTER:
        return before
    covered = from_mode((1 << write.size) - 1 << write.offset)
    kept = Banks(before.known & ~covered, before.value & ~covered)
    if write.value is None:
        return kept
    return kept.plus(Banks(covered, from_mode(write.value << write.offset) & covered))


def from_mode(bits: int) -> int:
    """MODE has the destination's bank first."""
    field = bits >> _MODE_OFFSET & 255
    return field >> 2 | (field & 3) << DST
