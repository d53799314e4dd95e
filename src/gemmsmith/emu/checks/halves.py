"""Two instructions that keep to different halves of a register need no wait between them."""

import re

from gemmsmith.emu.batch import FIRST_VECTOR_BIT, members
from gemmsmith.emu.decode import File, Instruction
from gemmsmith.emu.op import Op

_LOW, _HIGH, _WHOLE = 1, 2, 3
_NARROW_STORE = re.compile(r"_store_(d16_hi_)?b(8|16)")


def in_other_half(op: Op, load: Op) -> bool:
    """Whether `op` keeps to the half of a register that a 16-bit load leaves alone."""
    if load.half is None or load.ecc:
        return False
    if op.half is not None and not op.reads & load.writes:
        return op.half != load.half
    target = load.operand("dst")
    uses = [
        operand
        for operand in op.inst.operands.values()
        if operand.file is target.file and 0 <= target.number - operand.number < operand.width
    ]
    other = ".l" if load.half else ".h"
    return op.machine.generation >= 12 and all(operand.text.endswith(other) for operand in uses)


def in_common_halves(op: Op, earlier: Op, registers: int) -> int:
    """Those of the registers in which one of the two writes a half that the other uses."""
    for bit in members(registers >> FIRST_VECTOR_BIT):
        (reads, writes), (read, written) = _halves(op, bit), _halves(earlier, bit)
        if not writes & (read | written) and not reads & written:
            registers ^= 1 << FIRST_VECTOR_BIT + bit
    return registers


def _halves(op: Op, number: int) -> tuple[int, int]:
    """What an instruction reads of a vector register, and what it writes."""
    inst = op.inst
    if inst.second:
        return _WHOLE, _WHOLE
    reads, writes = (_named(inst, roles, number) for roles in (inst.reads, inst.writes))
    if writes and op.half is not None and not op.ecc:
        writes = _HIGH if op.half else _LOW
    return (reads, writes) if reads or writes else (_WHOLE, _WHOLE)


def _named(inst: Instruction, roles: tuple[str, ...], number: int) -> int:
    halves = 0
    for role in roles:
        operand = inst.operands[role]
        if operand.file is not File.VGPR or not 0 <= number - operand.number < operand.width:
            continue
        if role == "data" and _NARROW_STORE.search(inst.name):
            halves |= _HIGH if "d16_hi" in inst.name else _LOW
        elif role != "dst" or "d16" not in inst.name or roles is inst.writes:
            halves |= {".l": _LOW, ".h": _HIGH}.get(operand.text[-2:], _WHOLE)
    return halves
