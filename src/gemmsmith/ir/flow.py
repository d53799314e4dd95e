"""The control-flow graph of a program, and forward dataflow over it."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from gemmsmith.ir.program import Address, Block, Instruction, Label, Program
from gemmsmith.ir.registers import Reg
from gemmsmith.isa.traits import Tag, traits_of
from gemmsmith.isa.units import Unit, unit_of

State = TypeVar("State")

FREE_VISITS = 3
"""Visits to a block after which its entry state only grows, so that dataflow must settle."""


class Loop(NamedTuple):
    """The blocks from a backward branch's target to the last branch there, in layout order."""

    first: int
    last: int


class Graph:
    """Blocks by their index in the program.

    A computed jump may go to any label whose address the code takes, and to the block after any
    call. Falling off the end, or going to a label that is not here, leaves for unseen code.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.blocks = blocks = program.blocks
        self.index = {block.label: at for at, block in enumerate(blocks) if block.label}
        self.successors: list[list[int]] = [[] for _ in blocks]
        self.leaves: set[int] = set()
        self.undefined: dict[str, Instruction] = {}
        self.calls: list[int] = []
        self.returns: list[int] = []
        self._direct: list[tuple[int, int]] = []
        self._computed_calls: list[int] = []
        self._long_jumps: set[int] = set()
        for at in range(len(blocks)):
            self._link(at)
        if self.returns or self._computed_calls:
            self._link_computed()
        self.predecessors: list[list[int]] = []
        self.link_back()
        self.loops = self._find_loops()

    def link_back(self) -> None:
        self.predecessors = [[] for _ in self.blocks]
        for at, successors in enumerate(self.successors):
            for successor in dict.fromkeys(successors):
                self.predecessors[successor].append(at)

    def ending(self, at: int) -> frozenset[Tag]:
        """The tags of the block's last instruction."""
        instructions = self.blocks[at].instructions
        traits = instructions and traits_of(instructions[-1].mnemonic, self.program.target)
        return traits.tags if traits else frozenset()

    def falls_through(self, at: int) -> bool:
        tags = self.ending(at)
        return Tag.CONDITIONAL in tags or tags.isdisjoint((Tag.JUMP, Tag.END, Tag.CALL))

    def _link(self, at: int) -> None:
        tags = self.ending(at)
        if self.falls_through(at):
            self._go(at, at + 1)
        if tags.isdisjoint((Tag.JUMP, Tag.CALL)) or not self.blocks[at].instructions[-1].operands:
            return
        branch = self.blocks[at].instructions[-1]
        label = _destination(self.blocks[at], Tag.INDIRECT in tags)
        if Tag.CALL in tags:
            self.calls.append(at)
        if label is None:
            (self._computed_calls if Tag.CALL in tags else self.returns).append(at)
            return
        self._long_jumps.add(at)
        if label in self.index:
            self._go(at, self.index[label])
            self._direct.append((at, self.index[label]))
            return
        self.leaves.add(at)
        if Tag.CALL in tags:
            self._go(at, at + 1)
        else:
            self.undefined.setdefault(label, branch)

    def _go(self, at: int, to: int) -> None:
        if to < len(self.blocks):
            self.successors[at].append(to)
        else:
            self.leaves.add(at)

    def _link_computed(self) -> None:
        taken = {
            label: None
            for at, block in enumerate(self.blocks)
            for instruction in block.instructions
            if (label := _label_in(instruction))
            and not (at in self._long_jumps and label == _destination(block, True))
        }
        targets = [self.index[label] for label in taken if label in self.index]
        after_calls = [at + 1 for at in self.calls if at + 1 < len(self.blocks)]
        for at in self._computed_calls:
            self.successors[at] += targets
            if len(targets) < len(taken) or not targets:
                self.leaves.add(at)
                self._go(at, at + 1)
        for at in self.returns:
            self.successors[at] += after_calls if self.calls else targets
            if not self.successors[at]:
                self.leaves.add(at)

    def _find_loops(self) -> list[Loop | None]:
        """The innermost loop around each block."""
        ends: dict[int, int] = {}
        for at, to in self._direct:
            if to <= at and Tag.CALL not in self.ending(at) and self._repeats(to, at):
                ends[to] = at
        around: list[Loop | None] = []
        nest: list[Loop] = []
        for at in range(len(self.blocks)):
            while nest and nest[-1].last < at:
                nest.pop()
            if at in ends:
                nest.append(Loop(at, ends[at]))
            around.append(nest[-1] if nest else None)
        return around

    def _repeats(self, first: int, last: int) -> bool:
        """Whether `last` follows from `first`, unlike code out of line that jumps back there."""
        seen, waiting = {last}, [last]
        while waiting and first not in seen:
            earlier = {each for each in self.predecessors[waiting.pop()] if each >= first} - seen
            seen |= earlier
            waiting += earlier
        return first in seen or any(first <= call < last for call in self.calls)

    def loops_entered(self, at: int) -> list[Loop]:
        """The loops that control can come into from this block, which is outside them."""
        loops = (self.loops[successor] for successor in self.successors[at])
        return [loop for loop in loops if loop and not loop.first <= at <= loop.last]

    def reachable(self, entries: Sequence[int] = (0,)) -> set[int]:
        seen = set(entries) if self.blocks else set()
        waiting = list(seen)
        while waiting:
            for successor in self.successors[waiting.pop()]:
                if successor not in seen:
                    seen.add(successor)
                    waiting.append(successor)
        return seen

    def forward(
        self,
        start: State,
        transfer: Callable[[int, State], State],
        join: Callable[[int, list[State], State | None], State],
    ) -> list[State | None]:
        """Run `transfer` on each block until entry states settle, and return those.

        The last call for a block has its final state, so it may note edits as it goes. `join`
        gets the states that reach a block, in layout order, and from some visit on the block's
        former entry state, which the result must cover. A block that nothing leads to begins
        with `start`, like the first.
        """
        count = len(self.blocks)
        entries: list[State | None] = [None] * count
        exits: list[State | None] = [None] * count
        visits = [0] * count
        waiting = [at for at in range(count) if at == 0 or not self.predecessors[at]]
        roots, queued = set(waiting), set(waiting)
        while waiting:
            at = heapq.heappop(waiting)
            queued.discard(at)
            states = [start] if at in roots else []
            states += [
                state for each in self.predecessors[at] if (state := exits[each]) is not None
            ]
            former = entries[at] if visits[at] >= FREE_VISITS else None
            entry = states[0] if len(states) == 1 and former is None else join(at, states, former)
            if visits[at] and entry == entries[at]:
                continue
            visits[at] += 1
            entries[at] = entry
            exits[at] = transfer(at, entry)
            for successor in self.successors[at]:
                if successor not in queued:
                    queued.add(successor)
                    heapq.heappush(waiting, successor)
        return entries


def _label_in(instruction: Instruction) -> str | None:
    for operand in instruction.operands:
        if type(operand) is Label:
            return operand.name
        if type(operand) is Address and operand.labels:
            return operand.labels[0]
    return None


def _destination(block: Block, indirect: bool) -> str | None:
    """The label that the block's last instruction goes to, if the block shows it."""
    *body, branch = block.instructions
    label = _label_in(branch)
    if label or not indirect or not isinstance(pointer := branch.operands[-1], Reg):
        return label
    for instruction in reversed(body[-8:]):
        label = label or _label_in(instruction)
    written = (each.operands[0] for each in body[-8:] if each.operands)
    computed = any(isinstance(each, Reg) and each.mask & pointer.mask for each in written)
    return label if computed else None


def add_landings(program: Program, graph: Graph | None = None) -> Graph:
    """Put an empty block wherever a conditional branch falls into a loop, and return the graph.

    What must happen before the loop can then go there, off the branch's other path.
    """
    graph = graph or Graph(program)
    blocks = []
    for at, block in enumerate(program.blocks):
        blocks.append(block)
        if Tag.CONDITIONAL in graph.ending(at) and not block.frozen and at + 1 < len(graph.blocks):
            loop = graph.loops[at + 1]
            if loop and loop.first > at and not graph.blocks[at + 1].frozen:
                blocks.append(Block())
    if len(blocks) == len(program.blocks):
        return graph
    program.blocks[:] = blocks
    return Graph(program)


def parting_place(block: Block) -> int:
    """Where to put what must run as control leaves the block: before its branch, if it has one."""
    code = block.instructions
    return len(code) - (bool(code) and unit_of(code[-1].mnemonic) is Unit.BRANCH)


def apply_insertions(block: Block, insertions: dict[int, list[Instruction]]) -> None:
    """Put each list before the instruction at its index, or before the run it is anchored to."""
    if not insertions:
        return
    old = block.instructions
    new: list[Instruction] = []
    done = 0
    for place in sorted(insertions):
        at = place
        while done < at < len(old) and old[at].anchored:
            at -= 1
        new += old[done:at]
        new += insertions[place]
        done = max(done, at)
    block.instructions = new + old[done:]


def join_masks(
    _: int, states: list[tuple[int, ...]], former: tuple[int, ...] | None
) -> tuple[int, ...]:
    """For `Graph.forward`, where a state is bit masks of what holds on any path."""
    joined = former or states[0]
    for state in states:
        joined = tuple(a | b for a, b in zip(joined, state, strict=True))
    return joined
