"""Spacers are the no-ops and ALU waits that guard against hazards. Most can be derived afresh."""

from gemmsmith.ir.effects import effects
from gemmsmith.ir.program import Instruction
from gemmsmith.isa.counters import ALU_WAITS
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag

NOPS = ("s_nop", "v_nop")
SPACERS = frozenset({*NOPS, *ALU_WAITS})
_LONGEST_RUN = 16


def is_deliberate(code: list[Instruction], place: int, target: Target) -> bool:
    """Whether a spacer stands beside an instruction whose hazards are not all modelled."""
    for step in (-1, 1):
        at = place + step
        while (
            0 <= at < len(code) and code[at].mnemonic in SPACERS and abs(at - place) < _LONGEST_RUN
        ):
            at += step
        if 0 <= at < len(code):
            found = effects(code[at], target)
            if Tag.ORDERED in found.tags and Tag.GETPC not in found.tags:
                return True
            if Tag.SIGNAL in found.tags and found.read_mask:  # M0 names the barrier.
                return True
    return code[place].anchored
