"""Start the main loop's copies to LDS before waiting for earlier ones, so that more are in flight.

A compiler's one barrier says both that a buffer has arrived and that another is free. Here each
has a barrier of its own:

    wait for copies                  barrier
    barrier                          copy to buffer 1
    copy to buffer 1          ->     wait for the copies before those
    read buffer 0                    barrier
                                     read buffer 0

That needs every thread's LDS addresses, to show that a copy overlaps nothing that it now passes or
runs beside. Waits and hazards must be derived afresh afterwards.
"""

from collections.abc import Iterable, Sequence

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.waits import wait_counts, wait_instructions
from gemmsmith.isa.counters import COUNTERS, Counter
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.lds import LdsMap, map_lds
from gemmsmith.passes.analysis.liveness import live_out
from gemmsmith.passes.analysis.threads import Visit
from gemmsmith.passes.analysis.traffic import Kind, access_kinds
from gemmsmith.passes.optimising.barriers import idle_barriers, is_of_another_barrier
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


def overlap_copies(program: Program) -> None:
    graph, target = Graph(program), program.target
    if (at := simple_loop(graph)) is None:
        return
    loop = graph.blocks[at]
    body = body_of(loop, program)
    if not (shape := _Shape.of(body, target)) or not may_cross_barriers(graph, at):
        return
    if not (lds := map_lds(graph)) or not all(shape.is_apart(lds, x) for x in lds.visits[at]):
        return
    order = shape.without_wait()
    renaming = Renaming(order, live_out(graph)[at][0], room(program), target)
    floor = order.index(shape.barrier[-1]) + 1 if shape.opens_loop else 0
    for copy in shape.copies:
        order = renaming.hoisted(order, copy, floor, _is_copy)
    end = order.index(shape.copies[-1]) + 1
    if any(map(_touches_lds, _found(order[:end], target))) or not (code := renaming.renamed(order)):
        return
    arrived = wait_instructions({shape.counter: shape.count + len(shape.copies)}, target)
    code[end:end] = arrived + shape.another_barrier()
    idle = idle_barriers(code, target)
    loop.instructions = [*(each for each in code if each not in idle), loop.instructions[-1]]
    # The loop's own accesses are known to lie apart, and those before it are not.
    before = wait_instructions({shape.counter: 0, Counter.DS: 0}, target)
    if not shape.opens_loop:
        before += shape.another_barrier()
        last = wait_instructions({shape.counter: shape.count}, target)
        add_after(program, loop, last + shape.another_barrier())
    add_before(program, loop, before)
    declare_used(program)


class _Shape:
    """A loop whose copies are handed over at one barrier, which opens it or closes it."""

    def __init__(
        self, body: list[Instruction], wait: int, counter: Counter, target: Target
    ) -> None:
        self.body, self.wait, self.counter, self.target = body, wait, counter, target
        code = _found(body, target)
        self.copies = [each.instruction for each in code if _is_copy(each)]
        self.count = (wait_counts(body[wait], target) or {})[counter]
        later = [each.instruction for each in code[wait:] if each.unit is Unit.BARRIER]
        self.barrier = later[: 1 + (target.generation >= Generation.GFX12)]
        accesses = [at for at, each in enumerate(code) if _touches_lds(each) or _is_copy(each)]
        self.opens_loop = bool(later) and body.index(self.barrier[-1]) < accesses[0]
        self.closes_loop = wait > accesses[-1] and later == self.barrier

    @classmethod
    def of(cls, body: list[Instruction], target: Target) -> "_Shape | None":
        accesses = [x for x in _found(body, target) if x.unit in (Unit.VMEM, Unit.TENSOR)]
        kinds = {(x.unit, access_kinds(x), Tag.ASYNC in x.tags) for x in accesses}
        if len(kinds) != 1 or (kind := kinds.pop())[:2] != (Unit.VMEM, Kind.READ | Kind.COPY):
            return None
        counter = Counter.ASYNC if kind[2] else Counter.LOAD
        waits = [at for at, x in enumerate(body) if counter in (wait_counts(x, target) or ())]
        if len(waits) != 1:
            return None
        shape = cls(body, waits[0], counter, target)
        names = [each.mnemonic for each in shape.barrier]
        is_whole = names in (["s_barrier"], ["s_barrier_signal", "s_barrier_wait"])
        is_whole &= not any(map(is_of_another_barrier, shape.barrier))
        fits = shape.count + len(shape.copies) < COUNTERS[target.generation].largest(counter)
        return shape if is_whole and fits and (shape.opens_loop or shape.closes_loop) else None

    def another_barrier(self) -> list[Instruction]:
        return [Instruction(each.mnemonic, each.operands) for each in self.barrier]

    def is_apart(self, lds: LdsMap, visit: Visit) -> bool:
        """Whether the iteration's copies miss all that they pass, and later ones miss them."""
        passed: set[int] = set()
        for each in self.body:
            if each in self.copies and not passed.isdisjoint(lds.words(each, visit)):
                return False
            if each in lds.accesses:
                passed |= lds.words(each, visit)
        own, later = self._filled(lds, visit), visit.again
        for _ in range(-(-self.count // len(self.copies)) + 1):
            if later is None or not own.isdisjoint(self._filled(lds, later)):
                return False
            later = later.again
        return True

    def _filled(self, lds: LdsMap, visit: Visit) -> set[int]:
        return set().union(*(lds.words(each, visit) for each in self.copies))

    def without_wait(self) -> list[Instruction]:
        """The barrier now frees a buffer alone, so all LDS accesses must be over by then."""
        counts = wait_counts(self.body[self.wait], self.target) or {}
        del counts[self.counter]
        order = [x for at, x in enumerate(self.body) if at != self.wait]
        place = order.index(self.barrier[0])
        order[place:place] = wait_instructions(counts | {Counter.DS: 0}, self.target)
        return order


def _found(code: Iterable[Instruction], target: Target) -> Sequence[Effects]:
    return [effects(each, target) for each in code]


def _is_copy(found: Effects) -> bool:
    return Tag.COPY in found.tags


def _touches_lds(found: Effects) -> bool:
    return found.unit is Unit.LDS and not found.tags.isdisjoint((Tag.LOAD, Tag.STORE, Tag.ATOMIC))
