"""What each instruction leaves in flight, and what must have landed before it issues.

Both are bit masks. Besides the registers that an operation has yet to fill or to read, they hold
the LDS regions that it touches and its kind of memory access.

Parsed code names no regions: its waits are the only record of which accesses must be ordered. A
wait that is taken out therefore marks what it covered as *owed*, and an access that could
conflict with something owed waits for it. So a wait can move later, but never past an access
that might have relied on it.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import EVERYTHING, MASK_BITS, VECTORS
from gemmsmith.ir.waits import MODE_REGISTER, SCHEDULING_REGISTER, register_write, wait_counts
from gemmsmith.isa.counters import ALU_COUNTERS, COUNTERS, UNORDERED, Counter, Queue
from gemmsmith.isa.targets import Feature, Generation
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit, lds_cycles

SOURCES = MASK_BITS
"""The shift from a register's bit as a result to its bit as a source."""
REGISTERS = (1 << 2 * MASK_BITS) - 1
UNANSWERED = REGISTERS + 1
"""Marks an address that no wait for loads says anything about."""
PRESENT = UNANSWERED << 1


class Kind(IntEnum):
    READ = PRESENT << 1
    WRITE = PRESENT << 2
    SYNC = PRESENT << 3
    """Atomics, cache operations, messages and accesses with a cache scope."""
    LDS_READ = PRESENT << 4
    LDS_WRITE = PRESENT << 5
    COPY = PRESENT << 6
    ADDRESS = PRESENT << 7
    OPERAND = PRESENT << 8


KINDS = sum(Kind)
OWED = len(Kind)
"""The shift from a kind to its bit as something owed."""
MEMORY = KINDS & ~Kind.ADDRESS & ~Kind.OPERAND
_FIRST_REGION = PRESENT << 1 + 2 * OWED

CONFLICTS = {
    Kind.READ: Kind.WRITE | Kind.SYNC,
    Kind.WRITE: MEMORY,
    Kind.SYNC: MEMORY | Kind.ADDRESS,
    Kind.LDS_READ: Kind.COPY | Kind.SYNC,
    Kind.LDS_WRITE: MEMORY & ~Kind.LDS_READ & ~Kind.LDS_WRITE,
    Kind.COPY: MEMORY,
}
"""The earlier accesses that each kind could rely on having completed.

Any write may be a flag that tells another wave so. LDS serves one wave's accesses in order.
"""

REPLAY_MODE = 1 << 25
EXPERT_MODE = 3
_SCOPES = ("glc", "dlc", "sc0", "sc1", "scope", "scc")
# An enum's members are slow to look up.
_WAIT, _BARRIER, _SALU = Unit.WAIT, Unit.BARRIER, Unit.SALU
_UNREPLAYED = frozenset({Tag.CACHE, Tag.PREFETCH, Tag.ASYNC})
_ACCESSES = frozenset({Tag.LOAD, Tag.STORE, Tag.ATOMIC})
_DRAIN_ADDRESSES = frozenset({Tag.JUMP, Tag.CALL, Tag.SETREG, Tag.GETREG, Tag.MESSAGE})


@dataclass(slots=True)
class Step:
    needs: int
    issues: tuple[tuple[Queue, int], ...]
    cycles: int
    """How long it holds its unit: for a matrix instruction the pipe, for an LDS one the banks."""
    effects: Effects
    counts: dict[Counter, int] | None = None
    """Set for a wait."""
    drains_addresses: bool = False
    is_plain: bool = False
    """Arithmetic that only takes its time, once its registers are there."""


_Pattern = tuple[int, list[tuple[Queue, int, int]], int, bool]
"""A step less its registers. Each queue has a mask of the operands that it keeps, and its marks."""


def is_scoped(instruction: Instruction) -> bool:
    return _names_scope(instruction.modifiers)


@lru_cache(maxsize=1024)
def _names_scope(modifiers: tuple[str, ...]) -> bool:
    return any(each.startswith(_SCOPES) for each in modifiers)


def access_kinds(found: Effects) -> int:
    """The kinds of memory access that an instruction makes."""
    tags = found.tags
    if Tag.OPAQUE in tags:
        return Kind.SYNC if found.unit in (Unit.VMEM, Unit.LDS, Unit.SMEM, Unit.TENSOR) else 0
    if found.unit is Unit.LDS:
        if Tag.ATOMIC in tags:
            return Kind.LDS_WRITE | Kind.SYNC
        return Kind.LDS_WRITE if Tag.STORE in tags else Kind.LDS_READ
    if Tag.LOAD in tags or Tag.STORE in tags:
        kinds: int = Kind.READ if Tag.LOAD in tags else Kind.WRITE
        if is_scoped(found.instruction):
            kinds |= Kind.SYNC
    elif Tag.ATOMIC in tags or Tag.CACHE in tags or Tag.MESSAGE in tags:
        kinds = Kind.SYNC
    else:
        return 0
    if Tag.FLAT in tags:
        kinds |= Kind.LDS_READ if Tag.LOAD in tags else Kind.LDS_WRITE
    return kinds | Kind.COPY if Tag.COPY in tags else kinds


def conflicts(found: Effects, kinds: int) -> int:
    """The kinds of earlier access that the instruction could rely on having completed."""
    if Tag.SIGNAL in found.tags or (Tag.ORDERED in found.tags and Tag.GETPC not in found.tags):
        return MEMORY if not kinds else CONFLICTS[Kind.SYNC]
    if Tag.END in found.tags:
        return Kind.SYNC | Kind.COPY
    if Tag.FLAT in found.tags:  # It reaches LDS by another way than a ds instruction does.
        return CONFLICTS[Kind.SYNC] if kinds & Kind.SYNC else MEMORY
    relied_on = 0
    for kind, earlier in CONFLICTS.items() if kinds else ():
        relied_on |= earlier if kind & kinds else 0
    return relied_on


class Traffic:
    """Describes the instructions of one program.

    With `on_record`, an access that names no regions is ordered as the code's waits say, and
    otherwise against all of LDS. `owing` keeps the kinds that taking waits out calls for.
    """

    def __init__(self, program: Program, *, on_record: bool = False, owing: bool = False) -> None:
        self.target = target = program.target
        self.on_record, self.owing = on_record, owing
        self.queues = dict(COUNTERS[target.generation].queues)
        names: set[str] = set()
        self.replays = self.expert = False
        for instruction in program.instructions():
            if instruction.regions:
                names.update(instruction.regions)
            if "s_setreg" in instruction.mnemonic:
                write = register_write(instruction)
                self.replays |= write.may_set(MODE_REGISTER, REPLAY_MODE)
                self.expert |= write.may_set(SCHEDULING_REGISTER, EXPERT_MODE)
            elif instruction.mnemonic == "s_wait_xcnt":
                self.replays = True
        self.replays &= Feature.REGISTER_BANKS in target.features
        self.expert &= target.generation >= Generation.GFX12
        for counter in (Counter.TRANSLATION, *ALU_COUNTERS):
            if not (self.replays if counter is Counter.TRANSLATION else self.expert):
                self.queues.pop(counter, None)
        self.counter_of = {queue: key for key, queues in self.queues.items() for queue in queues}
        largest = COUNTERS[target.generation].largest
        self.depths = {queue: largest(counter) for queue, counter in self.counter_of.items()}
        # Three bits a region: touched, written by a ds instruction, and in the hands of a copy.
        self._regions = {name: _FIRST_REGION << 3 * at for at, name in enumerate(sorted(names), 1)}
        self._patterns: dict[tuple[object, ...], _Pattern] = {}
        self._all_regions = _FIRST_REGION + sum(self._regions.values())

    def step(self, instruction: Instruction) -> Step:
        found = effects(instruction, self.target)
        unit, written = found.unit, found.write_mask
        needs = found.read_mask | written
        if self.replays or self.expert:
            needs |= written << SOURCES
        if found.is_alu:
            if self.expert and needs & VECTORS:
                return Step(needs, (self._alu_issue(found),), found.cycles, found)
            return Step(needs, (), found.cycles, found, None, False, True)
        if unit is _WAIT:
            counts = wait_counts(instruction, self.target)
            tracked = counts and {key: counts[key] for key in counts if key in self.queues}
            return Step(needs, (), found.cycles, found, tracked)
        if not found.tags:
            return Step(needs, (), found.cycles, found, None, unit is _BARRIER, unit is _SALU)
        key = (found.plan.traits, found.tags, instruction.regions, is_scoped(instruction))
        if key not in self._patterns:
            self._patterns[key] = self._pattern(found)
        more_needs, marks, cycles, drains = self._patterns[key]
        operands = written | found.read_mask << SOURCES
        issues = tuple([(queue, operands & kept | mark) for queue, kept, mark in marks])
        return Step(needs | more_needs, issues, cycles, found, None, drains)

    def _alu_issue(self, found: Effects) -> tuple[Queue, int]:
        name = found.traits.name
        if Tag.XDL in found.tags:
            queue = Queue.ALU_MATRIX
        elif "f64" in name or "_u64" in name or "_i64" in name:
            queue = Queue.ALU_DOUBLE
        else:
            queue = Queue.ALU_TRANS if Tag.TRANS in found.tags else Queue.ALU
        operands = found.write_mask & VECTORS | (found.read_mask & VECTORS) << SOURCES
        return queue, operands | self._marks(Kind.OPERAND)

    def _marks(self, kinds: int) -> int:
        return PRESENT | kinds if self.owing else PRESENT

    def _pattern(self, found: Effects) -> _Pattern:
        tags, unit = found.tags, found.unit
        kinds = access_kinds(found)
        needs, mark = self._region_bits(found, kinds)
        needs |= conflicts(found, kinds) << OWED
        mark |= self._marks(kinds)
        if unit is Unit.TENSOR:
            mark |= Kind.COPY  # Keeps its place in the queue, whose depth has a limit.
        marks = [(queue, EVERYTHING, mark) for queue in self._queues(found)] if kinds else []
        translates = unit in (Unit.SMEM, Unit.VMEM) and tags.isdisjoint(_UNREPLAYED)
        if self.replays and translates:
            queue = Queue.SCALAR_ADDRESSES if unit is Unit.SMEM else Queue.VECTOR_ADDRESSES
            unanswered = 0 if any(each[0] is Queue.LOADS for each in marks) else UNANSWERED
            marks.append((queue, EVERYTHING << SOURCES, self._marks(Kind.ADDRESS) | unanswered))
        if self.expert and unit in (Unit.LDS, Unit.VMEM) and kinds and Tag.CACHE not in tags:
            queue = Queue.BUFFER_SOURCES if Tag.BUFFER in tags else Queue.FLAT_SOURCES
            queue = Queue.LDS_SOURCES if unit is Unit.LDS else queue
            marks.append((queue, VECTORS << SOURCES, self._marks(Kind.OPERAND)))
        cycles = lds_cycles(found.traits.name, self.target) if unit is Unit.LDS else found.cycles
        drains = unit is Unit.BARRIER or not tags.isdisjoint(_DRAIN_ADDRESSES)
        return needs, marks, cycles, drains

    def _region_bits(self, found: Effects, kinds: int) -> tuple[int, int]:
        """The LDS traffic that must be over before it, and what it adds."""
        names = found.instruction.regions
        recorded = names is None and self.on_record
        touched = self._all_regions if names is None else sum(map(self._regions.__getitem__, names))
        written, copied = touched << 1, touched << 2
        if Tag.SIGNAL in found.tags:
            # Code may leave reads and copies in flight across a barrier on purpose, hardly a write.
            return written if recorded else touched, 0
        if kinds & Kind.COPY:
            return 0 if names is None else written, touched | copied
        if kinds & (Kind.LDS_READ | Kind.LDS_WRITE) and not found.tags.isdisjoint(_ACCESSES):
            writes = kinds & Kind.LDS_WRITE and found.unit is Unit.LDS
            return 0 if recorded else copied, touched | written if writes else touched
        return 0, 0

    def _queues(self, found: Effects) -> list[Queue]:
        """Where a memory instruction is counted."""
        tags = found.tags
        if Tag.OPAQUE in tags:
            counted = [queue for queues in self.queues.values() for queue in queues]
            return [queue for queue in counted if queue in UNORDERED]
        if found.unit is Unit.LDS:
            return [Queue.LDS]
        if found.unit is Unit.TENSOR:
            return [Queue.TENSOR]
        if found.unit is not Unit.VMEM:
            return [Queue.SCALAR]
        if Tag.ASYNC in tags:
            return [Queue.ASYNC_LOADS if Tag.LOAD in tags else Queue.ASYNC_STORES]
        returns = Tag.LOAD in tags or found.results or found.traits.name.endswith("_inv")
        stored = not returns and Counter.STORE in self.queues
        if Tag.CACHE in tags:
            return [Queue.WRITE_BACKS if stored else Queue.INVALIDATIONS]
        if Tag.FLAT in tags:
            return [Queue.FLAT_STORES if stored else Queue.FLAT_LOADS, Queue.FLAT_LDS]
        return [Queue.STORES if stored else Queue.LOADS]
