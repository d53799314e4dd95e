"""Issue the main loop's global loads an iteration ahead, into registers that are to spare.

The loop is cut after its last load and its test, and its two parts change places. The loads of the
first part can then move up through the second, and none runs that did not run before:

    loop: load; use; load; test         load; use; load; test; if done goto tail
          use; multiply           ->    loop: load; use; load; multiply; use; test
          if not done goto loop               if not done goto loop
                                        tail: use; multiply

Loads cross barriers on the same terms as in `hoist`. Waits and hazards must be derived afresh.
"""

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Block, Instruction, Label, Program
from gemmsmith.ir.waits import wait_counts, wait_instructions
from gemmsmith.isa.counters import Counter
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.liveness import live_before, live_out
from gemmsmith.passes.analysis.traffic import Kind, access_kinds
from gemmsmith.passes.optimising.hoist import may_cross_barriers
from gemmsmith.passes.optimising.loops import (
    add_after,
    add_before,
    body_of,
    declare_used,
    room,
    simple_loop,
)
from gemmsmith.passes.optimising.renaming import Renaming

MOST_LOADS = 48
_OPPOSITES = {"scc0": "scc1", "scc1": "scc0", "vccz": "vccnz", "vccnz": "vccz"}
_TRIES = 4


def rotate_loop(program: Program) -> None:
    graph, target = Graph(program), program.target
    if (at := simple_loop(graph)) is None:
        return
    loop = graph.blocks[at]
    body, branch = body_of(loop, program), loop.instructions[-1]
    opposite = _OPPOSITES.get(branch.mnemonic.removeprefix("s_cbranch_"))
    cut = _cut([effects(each, target) for each in body], effects(branch, target))
    copies = any(Tag.COPY in effects(each, target).tags for each in program.instructions())
    if not opposite or not cut or copies or not may_cross_barriers(graph, at):
        return
    first, second = body[:cut], body[cut:]
    live = live_out(graph)[at]
    for each in reversed([*second, branch]):
        live = live_before(effects(each, target), live)
    order = [x for each in second + first for x in _less_load_wait(each, target)]
    renaming = Renaming(order, live[0], room(program), target)
    if (code := _with_early_loads(order, renaming)) is None:
        return
    loop.instructions = [*code, branch]
    # A barrier that precedes a store of the kernel's may have relied on the waits that went.
    add_after(program, loop, wait_instructions({Counter.LOAD: 0}, target) + _copied(second))
    tail: Block = program.blocks[at + 1]
    add_before(program, loop, _copied(first))
    tail.label = f"{loop.label}_end"
    leave = Instruction(f"s_cbranch_{opposite}", (Label(tail.label),))
    program.blocks[at].instructions.append(leave)
    declare_used(program)


def _cut(code: list[Effects], branch: Effects) -> int:
    """Where the second part begins, or 0 if the loop does not suit."""
    loads = [place for place, found in enumerate(code) if found.unit is Unit.VMEM]
    if not 0 < len(loads) <= MOST_LOADS or any(access_kinds(code[x]) != Kind.READ for x in loads):
        return 0
    tests = [place for place, found in enumerate(code) if found.write_mask & branch.read_mask]
    cut = max(loads + tests) + 1
    barriers = [place for place, found in enumerate(code) if Tag.SIGNAL in found.tags]
    if barriers and barriers[-1] < cut:
        # The tail has no barrier, so the loads before the last must be over by then of themselves.
        for load in [place for place in loads if place < barriers[-1]][-1:]:
            if not any(x.read_mask & code[load].write_mask for x in code[load + 1 : barriers[-1]]):
                return 0
    return cut if cut < len(code) else 0


def _less_load_wait(instruction: Instruction, target: Target) -> list[Instruction]:
    counts = wait_counts(instruction, target) or {}
    if counts.pop(Counter.LOAD, None) is None:
        return [instruction]
    return wait_instructions(counts, target)


def _with_early_loads(order: list[Instruction], renaming: Renaming) -> list[Instruction] | None:
    """Each load goes as far up as there are registers for. None if no load can move."""
    code = None
    for load in [x for x in order if effects(x, renaming.target).unit is Unit.VMEM]:
        place = order.index(load)
        top = renaming.hoisted(order, load, 0, _is_global).index(load)
        for share in range(_TRIES) if top < place else ():
            floor = top + (place - top) * share // _TRIES if share else 0
            tried = renaming.hoisted(order, load, floor, _is_global)
            if renamed := renaming.renamed(tried):
                order, code = tried, renamed
                break
    return code


def _is_global(found: Effects) -> bool:
    return found.unit is Unit.VMEM


def _copied(code: list[Instruction]) -> list[Instruction]:
    return [each.changed() for each in code]
