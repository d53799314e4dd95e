"""Take out the spacers that `hazards` and `interlocks` can derive afresh."""

from gemmsmith.ir.program import Program
from gemmsmith.ir.waits import alu_counts, alu_wait
from gemmsmith.isa.counters import ALU_COUNTERS
from gemmsmith.passes.analysis.spacers import SPACERS, is_deliberate
from gemmsmith.passes.analysis.traffic import Traffic


def remove_spacers(program: Program) -> None:
    target = program.target
    # In expert mode two of the fields are counters like any other, and `waits` sees to them.
    counters = list(ALU_COUNTERS.values()) if Traffic(program).expert else []
    for block in program.blocks:
        if block.frozen:
            continue
        code, block.instructions = block.instructions, []
        for place, instruction in enumerate(code):
            if instruction.mnemonic not in SPACERS or is_deliberate(code, place, target):
                block.instructions.append(instruction)
                continue
            fields = alu_counts(instruction)
            if kept := {name: fields[name] for name in counters if name in fields}:
                block.instructions.append(instruction if kept == fields else alu_wait(kept, target))
