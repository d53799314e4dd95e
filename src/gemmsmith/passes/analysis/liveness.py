"""Which registers hold a value that something may yet read.

A vector write fills only the lanes that EXEC has on, so two sets are kept: registers whose lanes
that are on now matter, and those whose other lanes do. A write ends only the first, and a change
of EXEC mixes the two. Everything is live where control leaves for unseen code.
"""

import heapq
from collections.abc import Callable

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.registers import EVERYTHING, EXEC, SCALARS, VECTORS
from gemmsmith.isa.traits import Tag

Live = tuple[int, int]
"""The registers whose active lanes matter, then those whose inactive lanes do."""

_EXEC = EXEC.mask
_ACROSS_LANES, _ORDERED = Tag.ACROSS_LANES, Tag.ORDERED


def is_unused(found: Effects, live: Live) -> bool:
    needed = live[0] | live[1] if _ACROSS_LANES in found.tags else live[0]
    return not found.write_mask & needed


def live_before(found: Effects, live: Live) -> Live:
    active, inactive = live
    if found.write_mask & _EXEC:
        active |= inactive
        inactive = active & VECTORS
    active &= ~(found.write_mask & SCALARS) if found.partial else ~found.write_mask
    active |= found.read_mask
    if _ACROSS_LANES in found.tags:
        inactive |= found.read_mask & VECTORS
    if _ORDERED in found.tags and found.traits.name in ("s_trap", "s_getreg_b32"):
        active |= SCALARS  # A trap handler may read any, and the status register shows some.
    return active, inactive


def live_out(graph: Graph, removable: Callable[[Effects], bool] | None = None) -> list[Live]:
    """For each block. A `removable` instruction whose results are unused keeps nothing alive."""
    target = graph.program.target
    count = len(graph.blocks)
    entries: list[Live] = [(0, 0)] * count
    exits: list[Live] = [(0, 0)] * count
    waiting = list(range(-count + 1, 1))  # A heap that gives the last block first.
    queued = set(range(count))
    while waiting:
        at = -heapq.heappop(waiting)
        queued.remove(at)
        active, inactive = (EVERYTHING, VECTORS) if at in graph.leaves else (0, 0)
        for successor in graph.successors[at]:
            active |= entries[successor][0]
            inactive |= entries[successor][1]
        live = exits[at] = (active, inactive)
        may_remove = None if graph.blocks[at].frozen else removable
        for instruction in reversed(graph.blocks[at].instructions):
            found = effects(instruction, target)
            if not (may_remove and is_unused(found, live) and may_remove(found)):
                live = live_before(found, live)
        if live != entries[at]:
            entries[at] = live
            for predecessor in set(graph.predecessors[at]) - queued:
                queued.add(predecessor)
                heapq.heappush(waiting, -predecessor)
    return exits


def live_after_each(graph: Graph, at: int, live: Live) -> list[Live]:
    """For each instruction of a block, given what is live at its end."""
    after = []
    for instruction in reversed(graph.blocks[at].instructions):
        after.append(live)
        live = live_before(effects(instruction, graph.program.target), live)
    return after[::-1]
