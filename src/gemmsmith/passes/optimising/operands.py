"""Reading and replacing an instruction's operands and its offset."""

from gemmsmith.ir.effects import Effects
from gemmsmith.ir.program import Instruction, Operand
from gemmsmith.ir.registers import Reg
from gemmsmith.isa.traits import Tag
from gemmsmith.passes.analysis.values import WORD


def is_inline(operand: Operand) -> bool:
    """Whether a constant needs no word of its own."""
    if type(operand) is float:
        return abs(operand) in (0.5, 1.0, 2.0, 4.0)
    return type(operand) is int and (-16 <= operand <= 64 or WORD - 15 <= operand <= WORD)


def places_of(user: Effects, result: Reg) -> list[int]:
    """Where the user has exactly `result` as a source. Empty if it reads it in any other way."""
    operands = user.instruction.operands
    places = [
        at for at, each in enumerate(operands) if type(each) is Reg and each.mask & result.mask
    ]
    if user.results and not user.tags.isdisjoint((Tag.ACCUMULATES, Tag.MERGES)) and 0 in places:
        return []
    places = [at for at in places if at >= user.results]
    whole = all(type(each := operands[at]) is Reg and each.mask == result.mask for at in places)
    return places if whole else []


def with_operands(
    instruction: Instruction, new: dict[int, Operand], **fields: object
) -> Instruction:
    operands = tuple(new.get(at, each) for at, each in enumerate(instruction.operands))
    return instruction.changed(operands=operands, **fields)


def offset_of(instruction: Instruction) -> int | None:
    """The `offset:` modifier, which is 0 when left out, or None if it is not a number."""
    text = instruction.modifier("offset") or "0"
    return int(text) if text.lstrip("-").isdigit() else None


def with_offset(modifiers: tuple[str, ...], offset: int) -> tuple[str, ...]:
    others = [each for each in modifiers if not each.startswith("offset:")]
    at = sum(each in ("idxen", "offen") for each in others)
    return (*others[:at], *[f"offset:{offset}"] * bool(offset), *others[at:])
