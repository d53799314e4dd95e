"""Derive the waits for memory results, as late as is safe and as few as is cheap.

Assumes physical registers. Guarantees that on every path a register is neither used nor
overwritten while an operation still has to fill it (or, in the modes that ask for it, to read
it), and that LDS traffic is ordered as `traffic` describes. A wait that is needed anyway also
covers operations that by the cycle estimate have long since completed.
"""

import copy
from collections import defaultdict

from gemmsmith.asm.descriptor import RegisterCounts, register_counts, waves_per_simd
from gemmsmith.ir.effects import Effects
from gemmsmith.ir.flow import Loop, add_landings, apply_insertions, parting_place
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.waits import alu_counts, alu_wait, wait_instructions
from gemmsmith.isa.counters import (
    ALU_COUNTERS,
    COUNTERS,
    TENSORS_IN_FLIGHT,
    Counter,
    Queue,
)
from gemmsmith.isa.targets import Generation
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit, timing
from gemmsmith.passes.analysis.scoreboard import Scoreboard, Snapshot, merged, widened
from gemmsmith.passes.analysis.traffic import KINDS, OWED, PRESENT, REGISTERS, Kind, Step, Traffic

VISITS_BEFORE_WIDENING = 6
LONGEST_STAIR = 4
"""With more operations than this in flight, those that arrive close together share a wait."""
LEAD_KEPT = 0.7
"""The share of its head start that a global load keeps when an earlier wait covers it. Under load
memory is far slower than the estimate, and code that prefetches far ahead does so for a reason."""
CROWD, LARGE_WAVE = 4, 192
"""With so many waves on a SIMD, of more registers than that, others multiply while one waits."""

_ONCE = frozenset({Tag.ATOMIC, Tag.PREFETCH})
_ACCESSES = {Queue.LOADS, Queue.STORES, Queue.SCALAR, Queue.FLAT_LOADS, Queue.FLAT_STORES}
_OTHER_ADDRESSES = {
    Queue.VECTOR_ADDRESSES: Queue.SCALAR_ADDRESSES,
    Queue.SCALAR_ADDRESSES: Queue.VECTOR_ADDRESSES,
}


def insert_waits(program: Program, *, on_record: bool = False, afresh: bool = False) -> None:
    """Add the waits that are missing. With `afresh`, first take out those that are there."""
    _Waits(program, Traffic(program, on_record=on_record, owing=afresh)).run()


def _is_crowded(program: Program) -> bool:
    counts = register_counts(program)
    return counts.vgprs > LARGE_WAVE and waves_per_simd(counts, program.target) >= CROWD


class _Waits:
    def __init__(self, program: Program, traffic: Traffic) -> None:
        self.target, self.afresh, self.queues = program.target, traffic.owing, traffic.queues
        self.replays, self.is_rdna4 = traffic.replays, self.target.generation is Generation.GFX12
        self.graph = add_landings(program)
        self.steps = [list(map(traffic.step, block.instructions)) for block in program.blocks]
        self._bypass_quiet_subroutines()
        table = COUNTERS[self.target.generation]
        self.counter_of, self.depths = traffic.counter_of, traffic.depths
        self.overwrites = {Queue.LDS, Queue.LOADS} if table.loads_write_in_order else {Queue.LDS}
        self.cycles = timing(self.target)
        self.together = {Queue.LDS: self.cycles.lds // 4, Queue.LOADS: self.cycles.vmem // 8}
        # Small tiles fit as often, but are for problems too small to fill the device.
        large = RegisterCounts(LARGE_WAVE + 1, 0, 0)
        self.is_crowded = waves_per_simd(large, self.target) >= CROWD and _is_crowded(program)
        if self.is_crowded:
            self.together = {Queue.LDS: self.cycles.lds, Queue.LOADS: self.cycles.vmem}
        self.first_hot = next((at for at, each in enumerate(program.blocks) if each.hot), 0)
        self.found: dict[int, dict[int, dict[Counter, int]]] = {}
        self.visits: dict[int, int] = defaultdict(int)
        self.invariants: dict[Loop, int] = {}

    def _bypass_quiet_subroutines(self) -> None:
        """Where subroutines leave the counters alone, keep each caller's state apart."""
        if not self.graph.calls or not self.graph.returns:
            return
        graph = copy.copy(self.graph)
        graph.successors = list(graph.successors)
        for at in graph.returns:
            graph.successors[at] = []
        called = graph.reachable([each for at in graph.calls for each in graph.successors[at]])
        if any(step.issues or step.counts for at in called for step in self.steps[at]):
            return
        for at in graph.calls:
            graph.successors[at] = [*graph.successors[at], min(at + 1, len(graph.blocks) - 1)]
        graph.link_back()
        self.graph = graph

    def run(self) -> None:
        self.graph.forward(Snapshot(), self._transfer, self._join)
        for at, found in self.found.items():
            if not self.graph.blocks[at].frozen:
                self._rewrite(at, found)

    def _join(self, at: int, states: list[Snapshot], former: Snapshot | None) -> Snapshot:
        loop = self.graph.loops[at]
        iteration = at if loop and loop.first == at and len(states) > 1 else states[-1].iteration
        if former is None:
            return merged(states, iteration)
        self.visits[at] += 1
        state = merged([former, *states], former.iteration)
        late = self.visits[at] > VISITS_BEFORE_WIDENING
        return widened(state, former, self.depths) if late else state

    def _transfer(self, at: int, state: Snapshot) -> Snapshot:
        editable = not self.graph.blocks[at].frozen
        board = Scoreboard(state, self.queues, self.depths)
        steps = self.steps[at]
        found = self.found[at] = {}
        last = parting_place(self.graph.blocks[at])
        slot, matrix, lds, tensor = self.cycles.issue, Unit.MATRIX, Unit.LDS, Unit.TENSOR
        now = pipe_free = 0
        lds_free = board.times.get(Queue.LDS, [0])[-1] - self.cycles.lds
        for place, step in enumerate(steps):
            effects, cycles = step.effects, step.cycles
            unit = effects.unit
            if step.is_plain and not step.needs & board.pending and place != last:
                if unit is matrix:
                    now = now if now > pipe_free else pipe_free
                    pipe_free, cycles = now + cycles, slot
                now += cycles
                continue
            if step.counts is not None:
                leaves = editable and self._is_replaced(step)
                for counter, count in step.counts.items():
                    (board.owe if leaves else board.wait)(counter, count)
                continue
            limited = unit is tensor or (self.replays and not _ONCE.isdisjoint(effects.tags))
            limited = limited or self._goes_alone(effects)
            if editable and (step.needs & board.pending or limited or place == last):
                waits = self._counts_for(board, step)
                if place == last:
                    self._add_parting_counts(at, board, waits)
                if waits:
                    urgent = unit is matrix and not self.is_crowded
                    now = self._wait(at, board, waits, now, urgent=urgent)
                    found[place] = waits
            if unit is matrix:
                now = max(now, pipe_free)
                pipe_free = now + cycles
                now += slot
            elif unit is lds:
                lds_free = max(now, lds_free) + cycles
                now += slot
            else:
                now += cycles
            for queue, mask in step.issues:
                if queue in _OTHER_ADDRESSES:
                    board.trim(_OTHER_ADDRESSES[queue], 0)  # Hardware waits between the two.
                done = lds_free + self.cycles.lds if queue is Queue.LDS else None
                board.issue(queue, mask, done or now + effects.traits.latency)
            if step.drains_addresses:
                for queue in _OTHER_ADDRESSES:
                    board.trim(queue, 0)
        if editable and last == len(steps):
            waits = {}
            self._add_parting_counts(at, board, waits)
            if waits:
                now = self._wait(at, board, waits, now, urgent=False)
                found[last] = waits
        return board.snapshot(now)

    def _goes_alone(self, effects: Effects) -> bool:
        """RDNA 4 gets a store of system scope wrong while other accesses are under way."""
        return (
            self.is_rdna4
            and Tag.STORE in effects.tags
            and effects.instruction.modifier("scope") == "SCOPE_SYS"
        )

    def _is_replaced(self, step: Step) -> bool:
        instruction = step.effects.instruction
        if not self.afresh or step.counts is None or instruction.anchored:
            return False
        # An ALU wait on none of the counters guards a hazard.
        is_hazard = alu_counts(instruction) and not step.counts
        return not is_hazard and instruction.mnemonic != "s_wait_idle"

    def _counts_for(self, board: Scoreboard, step: Step) -> dict[Counter, int]:
        """The loosest counts that let the instruction issue."""
        effects = step.effects
        counts: dict[Counter, int] = {}
        own = [queue for queue, _ in step.issues]
        for queue, union in list(board.unions.items()):
            needs = step.needs & union
            if not needs:
                continue
            if self.counter_of[queue] is Counter.ALU_RESULT:
                if effects.is_alu:
                    continue
            elif queue in _OTHER_ADDRESSES and Queue.VECTOR_ADDRESSES in own:
                needs &= ~REGISTERS  # Vector addresses are translated in order.
            elif queue in own and queue in self.overwrites:
                needs &= ~effects.write_mask | effects.read_mask
            if needs:
                self._require(board, queue, needs, counts)
        if (
            effects.unit is Unit.TENSOR
            and len(board.masks.get(Queue.TENSOR, ())) > TENSORS_IN_FLIGHT
        ):
            counts[Counter.TENSOR] = min(counts.get(Counter.TENSOR, 63), TENSORS_IN_FLIGHT)
        if self._goes_alone(effects):
            counts |= {self.counter_of[queue]: 0 for queue in _ACCESSES & board.masks.keys()}
        # What must not happen twice cannot follow anything that a page fault would repeat.
        once = Tag.ATOMIC if effects.unit is Unit.VMEM else Tag.PREFETCH
        if self.replays and once in effects.tags and effects.unit is not Unit.LDS:
            for queue in _OTHER_ADDRESSES.keys() & board.masks.keys():
                counts[self.counter_of[queue]] = 0
        return counts

    def _require(
        self, board: Scoreboard, queue: Queue, needs: int, counts: dict[Counter, int]
    ) -> None:
        counter = self.counter_of[queue]
        count = board.age(queue, needs) if board.is_ordered(queue, counter) else 0
        counts[counter] = min(count, counts.get(counter, count))

    def _add_parting_counts(self, at: int, board: Scoreboard, counts: dict[Counter, int]) -> None:
        """Pay what is owed to code outside, and spare a loop the waits of its first iteration."""
        # ALU instructions may have moved since their waits were noted, so none is left pending.
        owed = needs = KINDS << OWED | Kind.OPERAND if self.graph.blocks[at].handover else 0
        for loop in self.graph.loops_entered(at):
            needs |= self._invariant_needs(loop)
            if Queue.SCALAR in board.masks and self.counter_of[Queue.SCALAR] is Counter.DS:
                counts[Counter.DS] = 0  # It would turn the loop's first LDS wait into a full one.
        for queue, union in board.unions.items():
            wanted = owed if self.counter_of[queue] is Counter.ALU_RESULT else needs
            if union & wanted:
                self._require(board, queue, wanted, counts)

    def _invariant_needs(self, loop: Loop) -> int:
        """What the loop waits for and does not itself set going."""
        if loop not in self.invariants:
            needs = issued = 0
            for steps in self.steps[loop.first : loop.last + 1]:
                for step in steps:
                    needs |= step.needs
                    for _, mask in step.issues:
                        issued |= mask
            self.invariants[loop] = needs & ~issued
        return self.invariants[loop]

    def _wait(
        self, at: int, board: Scoreboard, counts: dict[Counter, int], now: int, *, urgent: bool
    ) -> int:
        """Tighten the counts where that is free, apply them, and return the time afterwards.

        An `urgent` instruction leaves the matrix pipe idle for every cycle that it waits.
        """
        awaited = {}
        for counter, count in counts.items():
            for queue in self.queues[counter]:
                if len(times := board.times.get(queue, ())) > count:
                    awaited[queue] = times[-count - 1]
                    now = max(now, awaited[queue])
        for queue, time in awaited.items():
            if queue is Queue.LDS:
                margin = self.cycles.lds // 2
            elif at < self.first_hot:
                continue  # A launch's first loads take longest, and rare paths put the clock out.
            else:
                lead = now - time + self.cycles.vmem
                margin = max(self.cycles.vmem // 2, int(lead * LEAD_KEPT) - self.cycles.vmem)
            by = now - margin
            if len(board.masks[queue]) > LONGEST_STAIR and queue in self.together:
                soon = time + self.together[queue]
                by = max(by, min(soon, now) if urgent else soon)
            self._cover_settled(board, queue, by, counts)
        if Counter.LOAD in counts:  # The same instruction can wait for LDS too.
            self._cover_settled(board, Queue.LDS, now - self.cycles.lds // 2, counts)
        for counter in sorted(counts):
            busy = (board.masks.get(queue, ()) for queue in self.queues[counter])
            if sum(map(len, busy)) <= counts[counter]:
                del counts[counter]  # A wait on an earlier counter has seen to it.
            else:
                board.wait(counter, counts[counter])
        return now

    def _cover_settled(
        self, board: Scoreboard, queue: Queue, by: int, counts: dict[Counter, int]
    ) -> None:
        counter = self.counter_of[queue]
        if queue not in board.masks or not board.is_ordered(queue, counter):
            return
        masks = board.masks[queue]
        for age, time in enumerate(reversed(board.times[queue])):
            if time <= by and masks[-age - 1] & ~(KINDS | KINDS << OWED | PRESENT):
                counts[counter] = min(age, counts.get(counter, age))
                return

    def _rewrite(self, at: int, found: dict[int, dict[Counter, int]]) -> None:
        block, steps = self.graph.blocks[at], self.steps[at]
        old = {place for place, step in enumerate(steps) if self.afresh and self._is_replaced(step)}
        insertions = {}
        for place, counts in found.items():
            before = steps[place - 1] if place - 1 in old else None
            if before and before.counts == counts:
                old.remove(place - 1)  # It was right as it stood, so it keeps its comment.
            elif counts:
                insertions[place] = wait_instructions(counts, self.target)
        apply_insertions(block, insertions)
        if old:
            gone = {steps[place].effects.instruction for place in old}
            kept = (self._remainder(each) if each in gone else each for each in block.instructions)
            block.instructions = [each for each in kept if each]

    def _remainder(self, wait: Instruction) -> Instruction | None:
        """The fields of an ALU wait that guard against hazards, which are not derived here."""
        fields = alu_counts(wait)
        for name in ALU_COUNTERS.values():
            fields.pop(name, None)
        return alu_wait(fields, self.target) if fields else None
