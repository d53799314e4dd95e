"""Take out the no-ops and ALU waits that guard against hazards, so that they are derived afresh."""

from gemmsmith.ir.effects import effects
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.waits import alu_counts, alu_wait
from gemmsmith.isa.counters import ALU_COUNTERS, ALU_WAITS
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.passes.traffic import Traffic

NOPS = ("s_nop", "v_nop")
_SPACERS = frozenset({*NOPS, *ALU_WAITS})
_LONGEST_RUN = 16


def is_deliberate(code: list[Instruction], place: int, target: Target) -> bool:
    """Whether a spacer stands beside an instruction whose hazards are not all modelled."""
    for step in (-1, 1):
        at = place + step
        while (
            0 <= at < len(code) and code[at].mnemonic in _SPACERS and abs(at - place) < _LONGEST_RUN
        ):
            at += step
        if 0 <= at < len(code):
            tags = effects(code[at], target).tags
            if Tag.ORDERED in tags and Tag.GETPC not in tags:
                return True
    return code[place].anchored


def remove_spacers(program: Program) -> None:
    target = program.target
    # In expert mode two of the fields are counters like any other, and `waits` sees to them.
    counters = list(ALU_COUNTERS.values()) if Traffic(program).expert else []
    for block in program.blocks:
        if block.frozen:
            continue
        code, block.instructions = block.instructions, []
        for place, instruction in enumerate(code):
            if instruction.mnemonic not in _SPACERS or is_deliberate(code, place, target):
                block.instructions.append(instruction)
                continue
            fields = alu_counts(instruction)
            if kept := {name: fields[name] for name in counters if name in fields}:
                block.instructions.append(instruction if kept == fields else alu_wait(kept, target))
