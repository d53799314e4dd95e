"""What the passes that rebuild a main loop share: finding it, and adding code and registers."""

from gemmsmith.asm.descriptor import (
    RegisterCounts,
    declare_counts,
    declared_counts,
    needed_counts,
    waves_per_simd,
)
from gemmsmith.ir.effects import effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Block, Instruction, Label, Program
from gemmsmith.isa.traits import Tag
from gemmsmith.passes.analysis.census import main_loop
from gemmsmith.passes.analysis.dependences import DERIVED
from gemmsmith.passes.analysis.spacers import NOPS, is_deliberate

LONGEST_LOOP = 4096
ENOUGH_WAVES = 8
"""On a SIMD. More hide little, so their registers are to spare."""


def simple_loop(graph: Graph) -> int | None:
    """The main loop's block, if it is one block that ends by branching to itself or going on."""
    loop = main_loop(graph)
    if not loop or not 0 < loop.first == loop.last < len(graph.blocks) - 1:
        return None
    at, program = loop.first, graph.program
    block = graph.blocks[at]
    is_free = not (block.frozen or block.handover or block.label in program.entries)
    if not is_free or graph.successors[at] != [at + 1, at] or declared_counts(program) is None:
        return None
    ordered = (x for x in block.instructions if Tag.ORDERED in effects(x, program.target).tags)
    is_plain = all(each.mnemonic == "s_setprio" for each in ordered)
    return at if is_plain and len(block.instructions) <= LONGEST_LOOP else None


def body_of(block: Block, program: Program) -> list[Instruction]:
    """A loop less its branch, and less the hints and no-ops that are derived afresh."""
    code = block.instructions
    return [
        each
        for place, each in enumerate(code[:-1])
        if each.mnemonic not in DERIVED
        or (each.mnemonic in NOPS and is_deliberate(code, place, program.target))
    ]


def add_before(program: Program, loop: Block, code: list[Instruction]) -> None:
    """On every way in. The loop gets a new label, and the old one leads to this code."""
    labels = {block.label for block in program.blocks}
    label = f"{loop.label}_body"
    while label in labels:
        label += "_"
    entry = Block(loop.label, code, origin=loop.origin)
    program.blocks.insert(program.blocks.index(loop), entry)
    loop.label, loop.origin = label, None
    loop.instructions[-1] = loop.instructions[-1].changed(operands=(Label(label),))


def add_after(program: Program, loop: Block, code: list[Instruction]) -> None:
    program.blocks.insert(program.blocks.index(loop) + 1, Block(None, code))


def room(program: Program, vectors: int = 0) -> RegisterCounts:
    """The most registers with which as many waves fit as with those declared, or `vectors`."""
    counts, target = declared_counts(program), program.target
    assert counts is not None
    counts = counts.at_least(RegisterCounts(vectors, 0, 0))
    waves = min(waves_per_simd(counts, target), ENOUGH_WAVES)
    while counts.vgprs < target.vgprs:
        more = counts._replace(vgprs=counts.vgprs + 1)
        if waves_per_simd(more, target) < waves:
            break
        counts = more
    return counts


def declare_used(program: Program) -> None:
    if declared := declared_counts(program):
        declare_counts(program, needed_counts(program, declared))
