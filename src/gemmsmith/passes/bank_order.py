"""Order instructions so that they need fewer bank switches.

Where the next instruction needs a switch, a later one that needs none is taken first. Nothing
moves far, and a load and its use close in on each other only by what they have to spare over the
load's latency. Waits and hazards must be derived afresh afterwards.
"""

from gemmsmith.ir.banks import ANY, Banks, require_banks
from gemmsmith.ir.program import Program
from gemmsmith.isa.units import Unit, timing
from gemmsmith.passes.dependences import Dependences, Node, reorder

FARTHEST_LOOK = 24
FARTHEST_SHIFT = 32
"""In cycles: four of the usual matrix instructions."""
LONGEST_BURST = 8
"""Memory instructions that may be drawn together, with the matrix pipe idle meanwhile."""


def order_for_banks(program: Program) -> None:
    dependences = Dependences(program)
    for block in program.blocks:
        if block.frozen:
            continue
        orders = []
        for stretch, nodes in dependences.stretches(block):
            needs = [require_banks(node.effects.instruction, program.target) for node in nodes]
            if (before := _switches(needs)) > 1:
                order = _grouped(nodes, needs, dependences)
                if _switches([needs[at] for at in order]) < before:
                    orders.append((stretch, [nodes[at] for at in order]))
        reorder(block, orders)


def _switches(needs: list[Banks]) -> int:
    count, run = 0, ANY
    for need in needs:
        agrees = run.agrees(need)
        count += not agrees
        run = run.plus(need) if agrees else need
    return count


def _costs(nodes: list[Node]) -> list[int]:
    """Cycles that each node surely takes. Beside matrix instructions the others may take none."""
    matrix = Unit.MATRIX
    if any(node.effects.unit is matrix for node in nodes):
        return [node.effects.cycles if node.effects.unit is matrix else 0 for node in nodes]
    return [0 if node.counts is not None else node.effects.cycles for node in nodes]


def _windows(
    nodes: list[Node], costs: list[int], dependences: Dependences
) -> tuple[list[int], list[int]]:
    """The earliest and latest time for each node. A load and its use share what they can spare."""
    earliest: list[int] = []
    latest: list[int] = []
    in_flight: list[tuple[int, int, int]] = []  # The node, its results, and when they arrive.
    arriving, arrival = dependences.loaded, timing(dependences.target).lds
    now = 0
    for at, node in enumerate(nodes):
        touched = node.effects.read_mask | node.effects.write_mask
        drains = node.counts is not None and 0 in node.counts.values()
        spare = min(FARTHEST_SHIFT, now - arrival) if touched & arriving else FARTHEST_SHIFT
        in_flight = [each for each in in_flight if now - each[2] < 2 * FARTHEST_SHIFT]
        for load, results, due in in_flight:
            if results & touched or drains:
                share = max(now - due, 0) // 2
                spare = min(spare, share)
                latest[load] = min(latest[load], due - nodes[load].effects.traits.latency + share)
        earliest.append(now - max(spare, 0))
        latest.append(now + FARTHEST_SHIFT)
        if node.is_load:
            in_flight.append((at, node.effects.write_mask, now + node.effects.traits.latency))
        arriving &= ~node.effects.write_mask
        now += costs[at]
    for load, _, due in in_flight:  # Its use may come as soon as the stretch ends.
        issued = due - nodes[load].effects.traits.latency
        latest[load] = min(latest[load], issued + max(now - due, 0))
    return earliest, latest


def _grouped(nodes: list[Node], needs: list[Banks], dependences: Dependences) -> list[int]:
    costs = _costs(nodes)
    earliest, latest = _windows(nodes, costs, dependences)
    left = list(range(len(nodes)))
    order: list[int] = []
    run, now, burst = ANY, 0, 0

    def next_without_switch() -> int:
        reads = writes = 0
        deadline = latest[left[0]]
        for place, at in enumerate(left[:FARTHEST_LOOK]):
            node = nodes[at]
            free = not (node.reads & writes or node.writes & (reads | writes))
            if free and node.counts is not None:
                return place  # It only marks an order, and may be holding a load back.
            timely = earliest[at] <= now and now + costs[at] <= deadline
            wanted = needs[at].known and run.agrees(needs[at])
            if free and timely and wanted and (node.effects.is_alu or burst < LONGEST_BURST):
                return place
            reads, writes = reads | node.reads, writes | node.writes
            deadline = min(deadline, latest[at])
        return 0

    while left:
        at = left.pop(0 if run.agrees(needs[left[0]]) else next_without_switch())
        order.append(at)
        run = run.plus(needs[at]) if run.agrees(needs[at]) else needs[at]
        now += costs[at]
        burst = 0 if nodes[at].effects.is_alu else burst + bool(needs[at].known)
    return order
