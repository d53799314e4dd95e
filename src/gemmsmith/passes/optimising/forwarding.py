"""Do away with an instruction by working it into each instruction that uses its result."""

from collections.abc import Callable

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction
from gemmsmith.ir.registers import EXEC, VECTORS
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.passes.analysis.liveness import Live, live_after_each, live_out

FARTHEST_USE = 48

Absorb = Callable[[Effects], Instruction | None]
"""Given a user, the same instruction with the definition worked in, if that can be done."""


def forward_definitions(graph: Graph, absorber: Callable[[Effects], Absorb | None]) -> None:
    """A definition goes only if every use is in its block and can absorb it."""
    target = graph.program.target
    exits: list[Live] = []
    for at, block in enumerate(graph.blocks):
        instructions = block.instructions
        after: list[Live] = []
        gone = set()
        for place in range(0 if block.frozen else len(instructions)):
            definition = effects(instructions[place], target)
            if absorb := absorber(definition):
                exits = exits or live_out(graph)
                after = after or live_after_each(graph, at, exits[at])
                if changes := _absorbed(instructions, place, after, absorb, target):
                    gone.add(place)
                    for user, instruction in changes.items():
                        instructions[user] = instruction
        if gone:
            block.instructions = [each for at, each in enumerate(instructions) if at not in gone]


def _absorbed(
    instructions: list[Instruction], place: int, after: list[Live], absorb: Absorb, target: Target
) -> dict[int, Instruction]:
    definition = effects(instructions[place], target)
    result, sources = definition.write_mask, definition.named_reads
    spoiled = False
    changes = {}
    for later in range(place + 1, min(place + 1 + FARTHEST_USE, len(instructions))):
        user = effects(instructions[later], target)
        if user.read_mask & result:
            awkward = user.instruction.partner or user.instruction.anchored or user.dpp
            if spoiled or awkward or not user.tags.isdisjoint((Tag.ACROSS_LANES, Tag.ORDERED)):
                return {}
            if (absorbing := absorb(user)) is None:
                return {}
            changes[later] = absorbing
        if user.write_mask & result:
            return changes if not result & ~user.write_mask and not user.partial else {}
        if not after[later][0] & result:
            return changes
        if user.write_mask & EXEC.mask and result & VECTORS:
            return {}
        spoiled = spoiled or bool(user.write_mask & sources)
    return {}
