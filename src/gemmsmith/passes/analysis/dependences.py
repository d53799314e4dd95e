"""What may move past what, within a block.

Memory order is expressed as three more registers. Plain LDS reads, plain global loads and plain
scalar loads each keep their own order, with the waits on their counter, and may pass each other.
Any other access or wait keeps its place among all three. So each wait still covers what it
covered, which is the record that `waits` derives new ones from.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gemmsmith.ir.banks import SWITCH
from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.ir.registers import MODE
from gemmsmith.ir.waits import wait_counts
from gemmsmith.isa.counters import Counter
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.spacers import NOPS, is_deliberate
from gemmsmith.passes.analysis.traffic import Kind, access_kinds

LONGEST_STRETCH = 768

_LDS, _GLOBAL, _SCALAR, _MATRIX = (MODE.mask << place for place in range(1, 5))
_ALL_MEMORY = _LDS | _GLOBAL | _SCALAR
_READ_ORDERS = {Unit.LDS: _LDS, Unit.VMEM: _GLOBAL, Unit.SMEM: _SCALAR}
DERIVED = frozenset({SWITCH, "s_delay_alu", "s_clause", *NOPS})
_FIXED_UNITS = (Unit.BRANCH, Unit.BARRIER)


@dataclass(slots=True, eq=False)
class Node:
    effects: Effects
    reads: int
    writes: int
    is_load: bool = False
    counts: dict[Counter, int] | None = None
    """Set for a wait."""


class Dependences:
    def __init__(self, program: Program) -> None:
        self.target = program.target
        self.loaded = 0
        """Every register that some load fills."""
        kinds, self.reuses = 0, False
        for instruction in program.instructions():
            found = effects(instruction, self.target)
            if found.is_alu:
                self.reuses |= any("_reuse" in each for each in instruction.modifiers)
            elif found.tags and (access := access_kinds(found)):
                kinds |= access
                self.loaded |= found.write_mask
        # A wait for loads may be there for the sake of a copy to LDS, or of an acquire.
        self.wait_orders = {Counter.DS: _LDS | _SCALAR, Counter.SCALAR: _SCALAR}
        self.wait_orders[Counter.LOAD] = _GLOBAL | _SCALAR
        if kinds & (Kind.COPY | Kind.SYNC):
            self.wait_orders = {Counter.DS: _ALL_MEMORY if kinds & Kind.SYNC else _LDS | _SCALAR}

    def stretches(self, block: Block) -> Iterator[tuple[slice, list[Node]]]:
        """Runs within which instructions may move, less the hints and no-ops that are derived."""
        code = block.instructions
        start, nodes = 0, list[Node]()
        for place, instruction in enumerate(code):
            found = effects(instruction, self.target)
            fixed = found.unit in _FIXED_UNITS or Tag.ORDERED in found.tags or instruction.anchored
            spacer = instruction.mnemonic in NOPS and is_deliberate(code, place, self.target)
            if fixed or spacer:
                yield slice(start, place), nodes
                start, nodes = place + 1, []
            elif instruction.mnemonic not in DERIVED:
                nodes.append(self._node(instruction, found))
                if len(nodes) == LONGEST_STRETCH:
                    yield slice(start, place + 1), nodes
                    start, nodes = place + 1, []
        yield slice(start, len(code)), nodes

    def _node(self, instruction: Instruction, found: Effects) -> Node:
        node = Node(found, found.read_mask, found.write_mask)
        if found.unit is Unit.WAIT:
            node.counts = wait_counts(instruction, self.target) or {}
            for counter in node.counts or (Counter.STORE,):
                node.writes |= self.wait_orders.get(counter, _ALL_MEMORY)
        elif found.is_alu:
            node.writes |= _MATRIX if self.reuses and found.unit is Unit.MATRIX else 0
        elif kinds := access_kinds(found):
            plain = kinds in (Kind.READ, Kind.LDS_READ)
            node.writes |= _READ_ORDERS[found.unit] if plain else _ALL_MEMORY
            node.is_load = bool(found.write_mask)
        return node


def reorder(block: Block, orders: list[tuple[slice, list[Node]]]) -> None:
    """Put new orders in the place of stretches."""
    for stretch, nodes in reversed(orders):
        block.instructions[stretch] = [node.effects.instruction for node in nodes]
