"""Reorder stretches that stall, so that loads fly while matrix and other instructions run.

A list scheduler: a matrix instruction issues whenever its pipe and operands are ready, and the
gaps go to whatever heads the longest chain. Registers are not renamed. A stretch keeps its order
unless the estimate says that the new one is clearly faster. Waits and hazards must be derived
afresh afterwards.
"""

import heapq

from gemmsmith.ir.program import Program
from gemmsmith.isa.units import Unit, timing
from gemmsmith.passes.analysis.dependences import Dependences, Node, reorder

LEAST_GAIN = 0.03
"""Of a stretch's cycles. Anything less is within the error of the estimate."""
LEAST_SLOTS_GAINED = 8

Edges = list[list[tuple[int, int]]]
"""For each node, the earlier ones that it depends on, each with the cycles between their issue."""


def schedule(program: Program) -> None:
    dependences = Dependences(program)
    for block in program.blocks:
        if not block.frozen:
            orders = [
                (stretch, better)
                for stretch, nodes in dependences.stretches(block)
                if (better := _Stretch(nodes, dependences).better_order())
            ]
            reorder(block, orders)


class _Stretch:
    def __init__(self, nodes: list[Node], dependences: Dependences) -> None:
        self.nodes, self.loaded = nodes, dependences.loaded
        self.timing = timing(dependences.target)
        self.is_matrix = [node.effects.unit is Unit.MATRIX for node in nodes]
        self.slots = [
            0 if node.counts is not None else self.timing.issue if matrix else node.effects.cycles
            for node, matrix in zip(nodes, self.is_matrix, strict=True)
        ]
        self.edges: Edges = []
        self.released = [0] * len(nodes)

    def better_order(self) -> list[Node] | None:
        if len(self.nodes) < 3 or not (any(self.is_matrix) or any(n.is_load for n in self.nodes)):
            return None
        self._find_edges()
        old_times, old_end = self._timeline(range(len(self.nodes)))
        self._hold_back_arrivals(old_times)
        order = self._list_order()
        times, end = self._timeline(order)
        # A load whose use comes later must not arrive later, measured from the stretch's end.
        for at, node in enumerate(self.nodes):
            if node.is_load:
                overhang = max(old_times[at] + node.effects.traits.latency - old_end, 0)
                end = max(end, times[at] + node.effects.traits.latency - overhang)
        least = max(old_end * LEAST_GAIN, LEAST_SLOTS_GAINED * self.timing.issue)
        return [self.nodes[at] for at in order] if old_end - end >= least else None

    def _find_edges(self) -> None:
        nodes = self.nodes
        ever_written = ever_touched = 0
        for at, node in enumerate(nodes):
            edges = []
            reads, writes = node.reads & ever_written, node.writes & ever_touched
            before = at
            while before and (reads or writes):
                before -= 1
                other = nodes[before]
                if other.writes & (reads | writes):
                    edges.append((before, self._delay(before, at)))
                    reads, writes = reads & ~other.writes, writes & ~other.writes
                elif other.reads & writes:
                    busy = self.is_matrix[before] and node.effects.is_alu
                    edges.append((before, other.effects.cycles if busy else 0))
            self.edges.append(edges)
            ever_written |= node.writes
            ever_touched |= node.reads | node.writes

    def _delay(self, first: int, second: int) -> int:
        earlier, later = self.nodes[first].effects, self.nodes[second].effects
        if not earlier.write_mask & (later.read_mask | later.write_mask):
            return 0  # Only memory order joins them.
        chained = self.is_matrix[first] and self.is_matrix[second]
        return earlier.cycles if chained else earlier.traits.latency

    def _hold_back_arrivals(self, times: list[int]) -> None:
        """What an earlier stretch loaded may still be on its way, if a wait precedes its use."""
        arriving, waited = self.loaded, False
        for at, node in enumerate(self.nodes):
            waited = waited or node.counts is not None
            if waited and (node.reads | node.writes) & arriving:
                self.released[at] = min(times[at], self.timing.vmem)
            arriving &= ~node.writes

    def _timeline(self, order: range | list[int]) -> tuple[list[int], int]:
        """When each node issues in this order, and when the last matrix instruction is done."""
        times = [0] * len(self.nodes)
        now = pipe_free = 0
        for at in order:
            now = max(now, self.released[at], *[times[each] + gap for each, gap in self.edges[at]])
            if self.is_matrix[at]:
                now = max(now, pipe_free)
                pipe_free = now + self.nodes[at].effects.cycles
            times[at] = now
            now += self.slots[at]
        return times, max(now, pipe_free)

    def _list_order(self) -> list[int]:
        count = len(self.nodes)
        users: Edges = [[] for _ in range(count)]
        heights = [node.effects.traits.latency if node.is_load else 0 for node in self.nodes]
        for at in reversed(range(count)):
            for earlier, gap in self.edges[at]:
                users[earlier].append((at, gap))
                heights[earlier] = max(
                    heights[earlier], heights[at] + max(gap, self.slots[earlier])
                )
        missing = [len(edges) for edges in self.edges]
        earliest = list(self.released)
        unripe = sorted((earliest[at], at) for at in range(count) if not missing[at])
        matrices: list[tuple[int, int]] = []
        others: list[tuple[int, int]] = []
        order: list[int] = []
        now = pipe_free = 0
        while len(order) < count:
            while unripe and unripe[0][0] <= now:
                _, at = heapq.heappop(unripe)
                heapq.heappush(matrices if self.is_matrix[at] else others, (-heights[at], at))
            if matrices and pipe_free <= now:
                _, at = heapq.heappop(matrices)
                pipe_free = now + self.nodes[at].effects.cycles
            elif others:
                _, at = heapq.heappop(others)
            else:
                now = min([pipe_free] * bool(matrices) + [time for time, _ in unripe[:1]])
                continue
            order.append(at)
            for user, gap in users[at]:
                earliest[user] = max(earliest[user], now + gap)
                missing[user] -= 1
                if not missing[user]:
                    heapq.heappush(unripe, (earliest[user], user))
            now += self.slots[at]
        return order
