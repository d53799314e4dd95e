"""Where parsed code lacks a wait or a no-op, and so may rightly get slower."""

from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.waits import wait_counts
from gemmsmith.isa.targets import Generation
from gemmsmith.passes.lowering.hazards import insert_nops
from gemmsmith.passes.lowering.interlocks import insert_interlocks
from gemmsmith.passes.lowering.tensor_gaps import insert_tensor_gaps
from gemmsmith.passes.lowering.waits import insert_waits
from gemmsmith.passes.optimising.entry import open_with_prefetch
from gemmsmith.passes.region import open_region


def blocks_lacking(program: Program, span: set[int], name: str) -> set[int]:
    """They get what they lack, so the program must be one to spare."""
    places = {block: at for at, block in enumerate(program.blocks)}
    given = set(program.instructions())
    open_region(program, span, name)
    insert_waits(program, on_record=True)
    insert_interlocks(program)
    insert_nops(program)
    insert_tensor_gaps(program)
    if program.target.generation is Generation.GFX125:
        open_with_prefetch(program)
    graph, place, lacking = Graph(program), 0, set()
    for at, block in enumerate(graph.blocks):
        place = places.get(block, place)
        if any(x not in given and not _spares_a_loop(x, graph, at) for x in block.instructions):
            lacking.add(place)
    return lacking


def _spares_a_loop(added: Instruction, graph: Graph, at: int) -> bool:
    """A wait is also put before a loop that has its own, only so that those may go."""
    target = graph.program.target
    waited = {
        counter
        for loop in graph.loops_entered(at)
        for block in graph.blocks[loop.first : loop.last + 1]
        for each in block.instructions
        for counter in wait_counts(each, target) or ()
    }
    counts = wait_counts(added, target)
    return bool(counts and waited.issuperset(counts))
