"""Issue the main loop's global loads earlier, and leave them in flight across barriers.

A compiler keeps global loads on their side of a barrier, since another wave may have stored what
they read, or be about to. That cannot be where all waves pass the same barriers, and each of those
precedes the first store, atomic or scoped access, as in a GEMM that writes its tile last. There:

    s_barrier                     buffer_load v[8:11]
    ds_read v[0:3]          ->    s_barrier
    buffer_load v[8:11]           ds_read v[0:3]

A load takes the arithmetic for its address along, and keeps its order with other global accesses
and their waits. No register is renamed. Waits and hazards must be derived afresh afterwards.
"""

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.ir.registers import EXEC
from gemmsmith.ir.waits import wait_counts, wait_instructions
from gemmsmith.isa.counters import Counter
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.census import main_loop
from gemmsmith.passes.analysis.spacers import NOPS
from gemmsmith.passes.analysis.traffic import Kind, access_kinds
from gemmsmith.passes.analysis.uniformity import barriers_are_uniform, masked_instructions

MOST_CARRIED = 12
"""Instructions of address arithmetic that move with one load."""
FARTHEST_MOVE = 512

_ARITHMETIC = (Unit.SALU, Unit.VALU)
_WORKGROUP_INVALIDATIONS = {
    ("buffer_gl0_inv", ()),
    ("global_inv", ()),
    ("global_inv", ("scope:SCOPE_SE",)),
}
"""What follows a barrier on RDNA, for the sake of the workgroup's own stores."""


def hoist_loads(program: Program) -> None:
    graph, target = Graph(program), program.target
    loop = main_loop(graph)
    if loop is None or (quiet := _before_any_write(graph)) is None:
        return
    # A wave that has ended counts as present at a barrier, which then orders its stores.
    if not barriers_are_uniform(graph):
        return
    # A wait for loads is a wait for copies to LDS too, and a barrier does hand those over.
    copies = any(Tag.COPY in effects(each, target).tags for each in program.instructions())
    for at in range(loop.first, loop.last + 1):
        block = graph.blocks[at]
        if at in quiet and not block.frozen:
            if not copies:
                _drop_early_waits(block, target)
            for place, instruction in enumerate(tuple(block.instructions)):
                found = effects(instruction, target)
                if found.unit is Unit.VMEM and access_kinds(found) == Kind.READ:
                    _hoist(block.instructions, place, target)


def may_cross_barriers(graph: Graph, at: int) -> bool:
    """Whether a block's global loads may, and it runs with all lanes on so that they can move."""
    if at not in (_before_any_write(graph) or ()) or not barriers_are_uniform(graph):
        return False
    return masked_instructions(graph).isdisjoint(graph.blocks[at].instructions)


def _is_invalidation(found: Effects) -> bool:
    return (found.traits.name, found.instruction.modifiers) in _WORKGROUP_INVALIDATIONS


def _first_write(code: list[Effects]) -> int | None:
    """Where a block may first change global memory, or learn that something else has."""
    after_barrier = False
    for place, found in enumerate(code):
        kinds = access_kinds(found)
        seen = Tag.OPAQUE in found.tags or kinds & (Kind.WRITE | Kind.SYNC)
        if seen and not (after_barrier and _is_invalidation(found)):
            return place
        after_barrier = found.unit is Unit.BARRIER or (after_barrier and not kinds & Kind.READ)
    return None


def _before_any_write(graph: Graph) -> set[int] | None:
    """The blocks that end before any write.

    None if a wave could tell another of a write, by a barrier or through LDS.
    """
    if graph.leaves & graph.reachable():
        return None
    target = graph.program.target
    code = [[effects(each, target) for each in block.instructions] for block in graph.blocks]
    firsts = {
        at: first for at, each in enumerate(code) if (first := _first_write(each)) is not None
    }
    writing = set(firsts)
    later = graph.reachable([each for at in writing for each in graph.successors[at]])
    for at in writing | later:
        for found in code[at][0 if at in later else firsts[at] + 1 :]:
            fills_lds = Tag.COPY in found.tags and Tag.LOAD in found.tags
            if found.unit is Unit.BARRIER or access_kinds(found) & Kind.LDS_WRITE or fills_lds:
                return None
    return set(range(len(code))) - writing - later


def _drop_early_waits(block: Block, target: Target) -> None:
    """No wave stores before its last barrier, so only that one needs the loads to be over."""
    kept: list[Instruction] = []
    barrier_follows = at_barrier = drained_later = False
    for instruction in reversed(block.instructions):
        found = effects(instruction, target)
        counts = wait_counts(instruction, target) or {}
        if Counter.LOAD in counts and at_barrier and drained_later and not instruction.anchored:
            del counts[Counter.LOAD]
            kept += wait_instructions(counts, target)
            continue
        kept.append(instruction)
        drained_later |= barrier_follows and counts.get(Counter.LOAD) == 0
        barrier_follows |= Tag.SIGNAL in found.tags
        at_barrier = Tag.SIGNAL in found.tags or (at_barrier and found.unit is Unit.WAIT)
    block.instructions = kept[::-1]


def _hoist(code: list[Instruction], place: int, target: Target) -> None:
    """Move the load at `place` above the farthest slow instruction that it can pass."""
    load = effects(code[place], target)
    reads, writes = load.read_mask, load.write_mask
    group = [place]
    top, moving = place, [place]
    for at in reversed(range(max(place - FARTHEST_MOVE, 0), place)):
        found = effects(code[at], target)
        if _is_fence(found, target):
            break
        if found.write_mask & (reads | writes) or found.read_mask & writes:
            if not _can_be_carried(found) or len(group) > MOST_CARRIED:
                break
            group.insert(0, at)
            reads, writes = reads | found.read_mask, writes | found.write_mask
        elif found.unit in (Unit.MATRIX, Unit.LDS, Unit.BARRIER, Unit.WAIT):
            top, moving = at, list(group)
    passed = [at for at in range(top, place) if at not in moving]
    code[top : place + 1] = [code[at] for at in moving + passed]


def _is_fence(found: Effects, target: Target) -> bool:
    if found.unit is Unit.WAIT:
        counts = wait_counts(found.instruction, target)
        return counts is None or Counter.LOAD in counts
    if found.unit in (Unit.VMEM, Unit.TENSOR):
        return not _is_invalidation(found)
    ordered = Tag.ORDERED in found.tags and found.traits.name != "s_setprio"
    return ordered or found.instruction.anchored or found.traits.name in NOPS


def _can_be_carried(found: Effects) -> bool:
    return found.unit in _ARITHMETIC and not found.write_mask & EXEC.mask
