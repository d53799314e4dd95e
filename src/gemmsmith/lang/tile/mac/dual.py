"""Dual issue of vector multiplies that add into their destination, before registers are placed."""

from collections.abc import Sequence

from gemmsmith.ir.program import Instruction
from gemmsmith.ir.registers import Reg
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.lang.kernel import Kernel


def dual_form(mnemonic: str, target: Target) -> str | None:
    """In which two of the instruction issue as one."""
    from gemmsmith.isa import opcodes  # Slow to import, and most kernels never need it.

    name = mnemonic.replace("v_", "v_dual_", 1)
    return name if target.wave_size == 32 and name in opcodes.mnemonics(target.name, 32) else None


def emit_in_pairs(k: Kernel, mnemonic: str, operands: Sequence[tuple[Reg, Reg, Reg]]) -> None:
    """Independent instructions. Neighbours pair up if all their registers differ in parity."""
    dual = dual_form(mnemonic, k.target)
    for first in range(0, len(operands), 2):
        halves = operands[first : first + 2]
        if dual and len(halves) == 2 and _can_pair(k.target, *halves):
            k.emit(dual, *halves[0]).partner = Instruction(dual, halves[1])
        else:
            for half in halves:
                k.emit(mnemonic, *half)


def shares_sources(target: Target) -> bool:
    """Whether the halves of a pair can read the same register."""
    return target.generation >= Generation.GFX125


def _can_pair(target: Target, first: Sequence[Reg], second: Sequence[Reg]) -> bool:
    return all(
        _differ_in_parity(a, b) or (place > 0 and a == b and shares_sources(target))
        for place, (a, b) in enumerate(zip(first, second, strict=True))
    )


def _differ_in_parity(first: Reg, second: Reg) -> bool:
    """Wherever they are placed."""
    return first.virtual is second.virtual and (first.start - second.start) % 2 == 1
