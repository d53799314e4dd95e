"""The `wait` check on every path.

Where paths meet, their queues are lined up at the newest entry, since a wait counts from there.
Each place then holds all that may stand in it, and completes when the hardware's rules say so.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce

from gemmsmith.emu.checks.counters import Counters
from gemmsmith.emu.checks.queues import Entry, Queues, either
from gemmsmith.emu.op import Op
from gemmsmith.emu.paths.flow import flow, flow_by_cases
from gemmsmith.emu.paths.graph import Block, Graph
from gemmsmith.emu.paths.report import Findings

_MEMORY, _LDS = (True, False), (False, True)


@dataclass
class _Path:
    """The issuer of the queues."""

    flat_may_reach_lds: bool
    found: dict[int, tuple[Op, Entry, str, str]] = field(default_factory=dict)  # by address
    address: int = 0
    op: Op = field(init=False)
    mode: int = 0
    schedule_mode: int = 0

    def through(self, block: Block, before: _Pending) -> _Pending:
        pending, context = before.copy(), block.context
        self.mode, self.schedule_mode = context.mode, context.schedule_mode
        for address, shared in block.steps:
            op = shared.op
            if context.skipping and (shared.traits.is_valu or shared.traits.is_memory):
                continue
            self.address, self.op = address, op
            if pending.is_in_the_way(op):
                pending.check(op, self)
            if op.queue:
                pending = self._issue(op, pending)
            elif shared.counts:
                pending.wait(shared.counts, self)
            elif self.schedule_mode:
                pending.issue_arithmetic(op, self)
        pending.simplify()
        return pending

    def _issue(self, op: Op, pending: _Pending) -> _Pending:
        if op.inst.encoding != "flat" or not self.flat_may_reach_lds:
            pending.enqueue(op, self, _MEMORY, ())
            return pending
        other = pending.copy()
        pending.enqueue(op, self, _MEMORY, ())
        other.enqueue(op, self, _LDS, ())
        return pending.merged(other) or pending


class _Pending(Queues[_Path]):
    """What may be under way on some path."""

    def merged(self, other: _Pending) -> _Pending | None:
        """What either has, or None if this has it all."""
        both = None
        for queue, theirs in other.queues.items():
            mine = self.queues.get(queue, [])
            common = min(len(mine), len(theirs))
            pairs = zip(mine[len(mine) - common :], theirs[len(theirs) - common :], strict=True)
            longer = max(mine, theirs, key=len)
            entries = longer[: len(longer) - common] + [
                a if a is b else either(a, b) for a, b in pairs
            ]
            if entries != mine:
                both = both or self.copy()
                both.queues[queue] = entries
        if both:
            both.loading |= other.loading
            both.held |= other.held
            both.computing |= other.computing
        return both

    def simplify(self) -> None:
        """Drop what no later instruction could notice, so that loops settle in fewer laps."""
        if self.held:  # sources are released by counting the other queues
            return
        for queue, entries in self.queues.items():
            first = next((i for i, entry in enumerate(entries) if entry.registers), len(entries))
            del entries[:first]
            if len(entries) > 1 and not queue.ordered:
                entries[:] = [reduce(either, entries)]

    def _address_of(self, op: Op, issuer: _Path) -> int:
        return issuer.address

    def _finish(self, entries: list[Entry], issuer: _Path) -> None:
        pass

    def _report(self, issuer: _Path, earlier: Entry, before: str, after: str) -> None:
        issuer.found.setdefault(issuer.address, (issuer.op, earlier, before, after))


def check_waits(
    graph: Graph, counters: Counters, findings: Findings, *, flat_may_reach_lds: bool
) -> None:
    """Report each register that some path uses before a wait covers it."""
    path = _Path(flat_may_reach_lds)
    flow(graph.blocks[0], _Pending(counters), path.through, lambda _, a, b: a.merged(b))
    if path.found:  # only then is it worth telling paths apart
        path.found.clear()
        flow_by_cases(graph.blocks[0], _Pending(counters), path.through, _Pending.merged)
    for address, (op, earlier, before, after) in path.found.items():
        quoted = findings.quote(earlier.op.inst, earlier.address)
        findings.add("wait", op.inst, address, f"{before} {quoted} {after}")
