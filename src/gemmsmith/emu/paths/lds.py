"""Waits that guard LDS: an access that is still under way when another needs its bytes.

This is a search, and no proof. It takes one workgroup through each block a few times, and judges
the accesses whose addresses `lanes` knows. The rules are those of `checks.lds_races`: a barrier
orders only what a wait covered before it, and a wave must wait for its own copies.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import SCC, scalar_bits
from gemmsmith.emu.checks.counters import Counters
from gemmsmith.emu.checks.queues import Entry, Queues
from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.op import Op
from gemmsmith.emu.paths.conditions import Conditions
from gemmsmith.emu.paths.footprints import Footprint, footprint_of
from gemmsmith.emu.paths.graph import Block, Graph
from gemmsmith.emu.paths.lanes import Lanes
from gemmsmith.emu.paths.report import Findings

MOST_VISITS = 4
_WORKGROUP_BARRIER = 0xFFFF

_Found = dict[tuple[str, int], tuple[Instruction, str]]


class _Access(NamedTuple):
    issued: int  # its place in the walk
    address: int
    footprint: Footprint
    places: int  # the bytes of all waves


class _Walk:
    """Some waves on one path, which is also the issuer of its queues."""

    mode = schedule_mode = 0  # those rules are about registers

    def __init__(self, lanes: Lanes, counters: Counters, findings: Findings) -> None:
        self.lanes, self.queues, self.findings = lanes, _Queues(counters), findings
        self.waves = tuple(range(lanes.waves))
        self.found: _Found = {}  # shared with its forks
        self.issued = 0
        self._guesses: dict[object, int] = {}  # each open test, and `issued` when it was last made
        self.under_way: dict[int, _Access] = {}  # by `issued`
        self.signalled: tuple[_Access, ...] = ()  # under way at the latest signal of the barrier
        self.exposed: tuple[_Access, ...] = ()  # the same, once the barrier has let the waves on
        self._exposed_reads = self._exposed_writes = self._copied = 0

    def fork(self, waves: tuple[int, ...]) -> _Walk:
        other = copy(self)
        other.lanes, other.queues = self.lanes.copy(), self.queues.copy()
        other.waves, other.under_way = waves, dict(self.under_way)
        return other

    def through(self, block: Block) -> None:
        lanes = self.lanes
        for address, shared in block.steps:
            op = shared.op
            if block.context.skipping and (shared.traits.is_valu or shared.traits.is_memory):
                continue
            if op.queue:
                self._issue(op, address)
            elif shared.counts:
                self.queues.wait(shared.counts, self)
            if op.writes:
                lanes.execute(shared)
            if "s_barrier" in shared.traits.name:
                self._pass_barrier(op)

    def waves_going(self, block: Block, successor: Block) -> tuple[int, ...]:
        """Those that may go that way. A branch on a wave's number sends each to its own."""
        last, taken = block.steps[-1][1], block.takes_branch_to(successor)
        tested = last.op.reads & ~scalar_bits(SCC) or scalar_bits(SCC)
        if taken is None or (words := self.lanes.get(tested)) is None:
            return self.waves
        is_set = np.bitwise_or.reduce([np.frombuffer(each, np.uint32) for each in words]) != 0
        wanted = taken == last.traits.name.endswith(("1", "nz"))
        return tuple(wave for wave in self.waves if is_set[wave] == wanted)

    def guess(self, block: Block) -> None:
        """Note a branch that may go either way. The copies of an unrolled loop's test are one."""
        address, last = block.steps[-1]
        if "exec" not in last.traits.name:
            is_test = "scc" in last.traits.name
            tests = [each for _, each in block.scalar_steps if each.op.writes >> SCC & 1]
            self._guesses = self._guesses | {
                tests[-1] if is_test and tests else address: self.issued
            }

    def _clashing(self, later: _Access, others: tuple[_Access, ...]) -> Iterator[_Access]:
        """The latest first, and none from before two guesses, which may contradict each other."""
        horizon = sorted([0, 0, *self._guesses.values()])[-2]
        for each in reversed(others):
            writes = each.footprint.shape.writes or later.footprint.shape.writes
            if writes and each.issued > horizon and each.places & later.places:
                yield each

    def _issue(self, op: Op, address: int) -> None:
        self.issued += 1
        if footprint := footprint_of(op, self.lanes):
            access = _Access(self.issued, address, footprint, footprint.in_all())
            writes, is_copy = footprint.shape.writes, footprint.shape.is_copy
            if access.places & self._exposed_writes or (
                writes and access.places & self._exposed_reads
            ):
                self._judge_across_barrier(access)
            if access.places & self._copied:
                self._judge_own_copies(access)
            if is_copy:
                self._copied |= access.places
            self.under_way[self.issued] = access
        self.queues.enqueue(op, self, (True, True), ())

    def _pass_barrier(self, op: Op) -> None:
        name, operand = op.inst.name, op.inst.operands.get("src0")
        number = operand.value if operand else op.inst.modifier("simm16")
        if name != "s_barrier" and number & 0xFFFF != _WORKGROUP_BARRIER:
            return
        if name != "s_barrier_wait":
            self.signalled = tuple(self.under_way.values())
        if not name.startswith("s_barrier_signal"):
            self.exposed, self._exposed_reads, self._exposed_writes = self.signalled, 0, 0
            for each in self.exposed:
                if each.footprint.shape.writes:
                    self._exposed_writes |= each.places
                else:
                    self._exposed_reads |= each.places

    def _judge_across_barrier(self, later: _Access) -> None:
        for earlier in self._clashing(later, self.exposed):
            mine, theirs = later.footprint.by_wave(), earlier.footprint.by_wave()
            for wave, other in ((a, b) for a in self.waves for b in self.waves if a != b):
                if common := mine[wave] & theirs[other]:
                    counters = self.queues.counters
                    wait = counters.spell(counters.queues[earlier.footprint.op.queue].counter, 0)
                    mend = (
                        "A barrier lies between them, but no wait covers that access before it. "
                        f"Put `{wait}` there, or the highest count that covers it."
                    )
                    self._report("lds-race", later, earlier, common, f" in wave {other}", mend)
                    return

    def _judge_own_copies(self, later: _Access) -> None:
        copies = [each for each in self.under_way.values() if each.footprint.shape.is_copy]
        self._copied = 0
        for each in copies:
            self._copied |= each.places
        queue = later.footprint.op.queue
        for earlier in self._clashing(
            later, tuple(each for each in copies if each.footprint.op.queue != queue)
        ):
            mine, theirs = later.footprint.by_wave(), earlier.footprint.by_wave()
            for common in filter(None, (mine[wave] & theirs[wave] for wave in self.waves)):
                self._report(
                    "wait",
                    later,
                    earlier,
                    common,
                    "",
                    f"Put `{self.queues.mend(earlier.issued)}` before it.",
                )
                return

    def _report(
        self, kind: str, later: _Access, earlier: _Access, common: int, whose: str, mend: str
    ) -> None:
        verb = "writes" if later.footprint.shape.writes else "reads"
        theirs = "writing" if earlier.footprint.shape.writes else "reading"
        quoted = self.findings.quote(earlier.footprint.op.inst, earlier.address)
        byte = (common & -common).bit_length() - 1
        predicate = f"{verb} LDS byte {byte} while {quoted}{whose} may be {theirs} it. {mend}"
        self.found.setdefault((kind, later.address), (later.footprint.op.inst, predicate))


class _Queues(Queues[_Walk]):
    """An entry's `address` is its place in the walk."""

    def mend(self, issued: int) -> str:
        return next(
            self._spell(queue, place)
            for queue, entries in self.queues.items()
            for place, entry in enumerate(entries)
            if entry.address == issued
        )

    def _address_of(self, op: Op, issuer: _Walk) -> int:
        return issuer.issued

    def _finish(self, entries: list[Entry], issuer: _Walk) -> None:
        for entry in entries:
            issuer.under_way.pop(entry.address, None)

    def _report(self, issuer: _Walk, earlier: Entry, before: str, after: str) -> None:
        pass


def check_lds(
    graph: Graph, workgroups: list[Lanes], counters: Counters, findings: Findings
) -> None:
    """Report the LDS accesses that meet for want of a wait, in each of the workgroups alike."""
    found = _search(graph, workgroups[0], counters, findings) if workgroups else {}
    for other in workgroups[1:] if found else ():
        found = dict(found.items() & _search(graph, other, counters, findings).items())
    for (kind, address), (inst, predicate) in found.items():
        findings.add(kind, inst, address, predicate)


def _search(graph: Graph, lanes: Lanes, counters: Counters, findings: Findings) -> _Found:
    first = _Walk(lanes, counters, findings)
    visits: Counter[tuple[Block, tuple[int, ...]]] = Counter()
    loops = {top for block in graph.blocks for top in block.successors if not block < top}
    earlier: dict[Block, tuple[Conditions, Lanes]] = {}
    waiting = [(graph.blocks[0], Conditions(), first)]
    while waiting:
        block, conditions, walk = waiting.pop()
        visits[block, walk.waves] += 1
        if (count := visits[block, walk.waves]) > MOST_VISITS:
            continue
        if block in loops and count == MOST_VISITS - 1:
            earlier[block] = conditions, walk.lanes.copy()
        elif block in loops and count == MOST_VISITS:  # without its counter, a loop can be left
            conditions = conditions.widened(earlier[block][0]) or conditions
            walk.lanes.keep_common(earlier[block][1])
        walk.through(block)
        # The lowest address is taken first, so a loop goes round before it is left.
        exits = sorted(conditions.leaving(block), key=lambda each: -each[0].address)
        ways = [
            (each, known, waves)
            for each, known in exits
            if (waves := walk.waves_going(block, each))
        ]
        if len(ways) > 1 and ways[0][2] == ways[1][2]:
            walk.guess(block)
        waiting += [
            (each, known, walk.fork(waves) if len(ways) > 1 or waves != walk.waves else walk)
            for each, known, waves in ways
        ]
    return first.found
