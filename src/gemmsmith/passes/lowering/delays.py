"""Tell the scheduler of gfx11 and later which ALU results an instruction waits for.

`s_delay_alu` changes no result. It lets another wave use the ALU while this one would stall it,
so it is left out where the kernel's registers leave room for no other wave, and beside matrix
instructions, which hide such stalls. Assumes that nothing is added afterwards.
"""

from gemmsmith.asm.descriptor import register_counts, waves_per_simd
from gemmsmith.ir.banks import SWITCH
from gemmsmith.ir.effects import effects
from gemmsmith.ir.flow import apply_insertions
from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.ir.registers import MODE
from gemmsmith.isa.counters import ALU_WAITS
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit

DELAY = "s_delay_alu"
_DEPTHS = {"VALU_DEP": 4, "TRANS32_DEP": 3}
_LATENCIES = {"VALU_DEP": 5, "TRANS32_DEP": 10}
_SKIPS = ("SAME", "NEXT", "SKIP_1", "SKIP_2", "SKIP_3", "SKIP_4")
_UNCOUNTED = (SWITCH, *ALU_WAITS)


def place_delays(program: Program) -> None:
    """Replace the hints that are there."""
    target = program.target
    if target.generation < Generation.GFX11:
        return
    shared = waves_per_simd(register_counts(program), target) > 1
    for block in program.blocks:
        if not block.frozen:
            block.instructions = [
                each for each in block.instructions if each.mnemonic != DELAY or each.anchored
            ]
            if shared and not any(
                effects(each, target).unit is Unit.MATRIX for each in block.instructions
            ):
                apply_insertions(block, _packed(block, _stalls(block, target)))


def _stalls(block: Block, target: Target) -> list[tuple[int, str]]:
    """Each place that would stall, and the producer that it waits for."""
    stalls = []
    recent: dict[str, list[tuple[int, int]]] = {kind: [] for kind in _DEPTHS}
    now = 0
    for place, instruction in enumerate(block.instructions):
        found = effects(instruction, target)
        now += found.cycles
        if found.unit is not Unit.VALU:
            if found.unit in (Unit.VMEM, Unit.LDS):  # These wait for all vector results.
                recent = {kind: [] for kind in _DEPTHS}
            continue
        for kind, results in recent.items():
            for back, (mask, ready) in enumerate(reversed(results), 1):
                if mask & found.read_mask & ~MODE.mask and ready > now:
                    stalls.append((place, f"{kind}_{back}"))
                    now = ready
                    break
        slow = Tag.TRANS in found.tags and "f64" not in found.traits.name
        kind = "TRANS32_DEP" if slow else "VALU_DEP"
        recent[kind] = [*recent[kind], (found.write_mask, now + _LATENCIES[kind])][-_DEPTHS[kind] :]
    return stalls


def _packed(block: Block, stalls: list[tuple[int, str]]) -> dict[int, list[Instruction]]:
    """One hint holds two delays if they are close enough."""
    hints: dict[int, list[Instruction]] = {}
    stalls = stalls[::-1]
    while stalls:
        place, producer = stalls.pop()
        text = f"instid0({producer})"
        if stalls and stalls[-1][0] - place < len(_SKIPS):
            between = block.instructions[place : stalls[-1][0]]
            skip = sum(each.mnemonic not in _UNCOUNTED for each in between)
            text += f" | instskip({_SKIPS[skip]}) | instid1({stalls.pop()[1]})"
        hints.setdefault(place, [Instruction(DELAY, (text,))])
    return hints
