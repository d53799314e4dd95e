"""What a wave has under way, and which registers that ties up. Both `wait` checks build on this.

Overwriting a pending result is a finding. A later load in the same queue may do so, except for
vector memory on gfx12. The manuals hardly describe two modes, which follow `SIInsertWaitcnts`:

- With bit 25 of gfx1250's `MODE` set, a memory instruction's sources may not be overwritten until
  `s_wait_xcnt`, its completion, a branch, a barrier, a message, `s_getreg`, `s_setreg` or a bank
  switch. Until then no atomic may follow a load or store, since a page fault would repeat it.
  Vector addresses are translated in order, so a vector load may overwrite such a source, and that
  access and those before it then count as translated.
- In expert scheduling mode, a memory instruction needs `va_vdst` before it touches an ALU result or
  overwrites an ALU source, and any write needs `vm_vsrc` before it replaces a memory instruction's
  source. The rest follows `InsertWaitAlu` in AMD's StinkyTofu. Plain instructions overtake those of
  other pipelines, so they do not count towards a wait for such a result, except behind a later
  matrix instruction or past the first 8. For sources and f64 results all count, as in
  Triton's output. 11 later accesses stand for `vm_vsrc`, and on gfx1250, 11 to 13 later matrix
  instructions for `va_vdst`.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache, reduce
from itertools import dropwhile
from operator import or_
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from gemmsmith.emu.batch import FIRST_VECTOR_BIT
from gemmsmith.emu.checks.counters import Counters, Queue
from gemmsmith.emu.checks.halves import in_common_halves, in_other_half
from gemmsmith.emu.core.issuing import Completion
from gemmsmith.emu.naming import register_names
from gemmsmith.emu.op import Op

REPLAY_MODE = 1 << 25  # in MODE: several groups of accesses may await translation at once
EXPERT = 2  # in SCHED_MODE
_VECTOR = -1 << FIRST_VECTOR_BIT
_SOURCE_COUNTERS = ("xcnt", "vm_vsrc")
_PIPELINES = {
    "matrix": r"v_(wmma|swmmac)_(?!.*(x4_f32|_f64)$)",
    "transcendental": r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_",
}
_MOST_OVERTAKING = 8
"""After so many ALU instructions, the manual lets the next read the slowest WMMA's result."""
_SOURCE_UNITS = {
    "ds": "ds",
    "flat": "flat",
    "global": "flat",
    "scratch": "flat",
    "buffer": "buffer",
}


class Issuer(Protocol):
    """Whoever issues instructions: a batch of waves, or a path through the code."""

    @property
    def mode(self) -> int: ...

    @property
    def schedule_mode(self) -> int: ...


W = TypeVar("W", bound=Issuer)


class Entry(NamedTuple):
    """An instruction in a queue."""

    op: Op
    registers: int  # those it has yet to write or to read, whichever its queue waits for
    address: int
    completions: tuple[Completion, ...] = ()
    choices: tuple[Entry, ...] = ()  # where paths have met: all that may stand in this place


class Queues(ABC, Generic[W]):
    """The queues of one issuer. See `counters` for their rules."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self.queues: dict[Queue, list[Entry]] = {}
        self.loading = 0  # registers that no instruction may touch
        self.held = 0  # registers that no instruction may write
        self.computing = 0  # registers that memory instructions must leave to the ALUs

    @abstractmethod
    def _address_of(self, op: Op, issuer: W) -> int:
        """Of the instruction being issued."""

    @abstractmethod
    def _finish(self, entries: list[Entry], issuer: W) -> None:
        """These have completed."""

    @abstractmethod
    def _report(self, issuer: W, earlier: Entry, before: str, after: str) -> None:
        """A finding, whose text has the earlier instruction in the middle."""

    def copy(self) -> Self:
        """The same state, for an issuer that splits off."""
        other = type(self)(self.counters)
        other.queues = {queue: list(entries) for queue, entries in self.queues.items()}
        other.loading, other.held, other.computing = self.loading, self.held, self.computing
        return other

    def enqueue(
        self, op: Op, issuer: W, reached: tuple[bool, bool], completions: tuple[Completion, ...]
    ) -> None:
        """Queue a memory instruction. A flat one has `reached` memory, LDS or both."""
        address = self._address_of(op, issuer)
        if op.inst.encoding == "flat":
            for name, is_reached in zip((op.queue, "lds"), reached, strict=True):
                if is_reached or self.counters.flat_in_order:
                    own = tuple(each for each in completions if each.queue == name)
                    self._push(name, Entry(op, op.writes * is_reached, address, own), issuer)
        else:
            self._push(op.queue, Entry(op, op.writes, address, completions), issuer)
        if issuer.mode & REPLAY_MODE and op.machine.family == "gfx1250":
            self._issue_replayable(Entry(op, op.reads, address), issuer)
        if issuer.schedule_mode & 3 == EXPERT and (unit := _SOURCE_UNITS.get(op.inst.encoding)):
            self._push(f"{unit} source", Entry(op, op.reads & _VECTOR, address), issuer)

    def issue_arithmetic(self, op: Op, issuer: W) -> None:
        """Queue a vector ALU instruction, where the scheduling mode leaves that to the kernel."""
        if issuer.schedule_mode & 3 == EXPERT and op.inst.name.startswith("v_"):
            address = self._address_of(op, issuer)
            if op.inst.name.startswith("v_wmma_scale"):  # issued as two instructions
                self._push("result", Entry(op, 0, address), issuer)
            self._push("result", Entry(op, op.touches & _VECTOR, address), issuer)
            if op.machine.family == "gfx1250" and _matrix_depth(op):
                self._leave_matrix_unit(issuer)

    def wait(self, counts: Mapping[str, int], issuer: W) -> None:
        """Apply a wait instruction."""
        for queue, entries in self.queues.items():
            count = counts.get(queue.counter)
            if count is None or count >= min(len(entries), queue.no_wait):
                continue
            if queue.counter == "va_vdst" and count:
                older = enumerate(entries[:-count])
                # Those that have overtaken one keep their places, since they show its age.
                left = [_writing(e, _behind(entries, n) < count) for n, e in older]
                entries[:-count] = dropwhile(lambda each: not each.registers, left)
                self._complete(queue, 0, issuer)
            elif queue.ordered or count == 0:
                self._complete(queue, len(entries) - count, issuer)

    def drain(self, issuer: W, name: str | None = None) -> None:
        """Complete everything, or everything in one queue."""
        for queue, entries in self.queues.items():
            if entries and name in (None, queue.name):
                self._complete(queue, len(entries), issuer)

    def is_in_the_way(self, op: Op) -> int:
        """Zero where `check` would find nothing, which is far quicker to tell."""
        return (
            op.touches & self.loading
            or op.writes & self.held
            or (op.touches & self.computing if op.queue else 0)
        )

    def check(self, op: Op, issuer: W) -> None:
        """Report each register that `op` needs too early, then act as if it had waited."""
        for queue, entries in self.queues.items():
            if found := self._latest_clash(op, queue, entries):
                place, entry, clash = found
                if queue.name != "vector replay" or op.queue in ("", "lds"):
                    self._report_clash(op, issuer, queue, place, entry, clash)
                self._complete(queue, place + 1, issuer)

    def _latest_clash(
        self, op: Op, queue: Queue, entries: list[Entry]
    ) -> tuple[int, Entry, int] | None:
        for place in reversed(range(len(entries))):
            if entries[place].registers & op.touches:
                for entry in entries[place].choices or (entries[place],):
                    if clash := self._clash(op, queue, entry):
                        return place, entry, clash
        return None

    def _clash(self, op: Op, queue: Queue, entry: Entry) -> int:
        if queue.counter == "va_vdst":
            clash = entry.registers & (op.writes | op.reads & entry.op.writes) if op.queue else 0
            return in_common_halves(op, entry.op, clash)
        if queue.counter == "xcnt" and op.queue not in ("", "lds"):
            is_same_kind = (op.queue == "scalar") != queue.ordered  # the other drains the counter
            return entry.registers & op.writes if is_same_kind else 0
        if queue.counter in _SOURCE_COUNTERS:
            return in_common_halves(op, entry.op, entry.registers & op.writes)
        same_queue = self.counters.queues.get(op.queue) is queue and op.inst.encoding != "flat"
        if same_queue and queue.overwrites_in_order:
            return entry.registers & op.reads
        clash = entry.registers & op.touches
        return 0 if clash and in_other_half(op, entry.op) else clash

    def _report_clash(
        self, op: Op, issuer: W, queue: Queue, place: int, entry: Entry, clash: int
    ) -> None:
        names = register_names(clash, op.machine)
        if queue.counter in _SOURCE_COUNTERS or not clash & entry.op.writes:
            before, after = f"overwrites {names} while", "may still read it"
        else:
            verb = "reads" if clash & op.reads else "overwrites"
            before, after = f"{verb} {names} before", "is known to have written it"
        why = "" if queue.ordered else ": scalar accesses complete in any order"
        mend = f"Put `{self._spell(queue, place)}` before it{why}."
        self._report(issuer, entry, before, f"{after}. {mend}")

    def _spell(self, queue: Queue, place: int) -> str:
        entries = self.queues[queue]
        later = _behind(entries, place) if queue.counter == "va_vdst" else len(entries) - 1 - place
        return self.counters.spell(queue.counter, min(later, queue.no_wait - 1) * queue.ordered)

    def _leave_matrix_unit(self, issuer: W) -> None:
        """Complete what so many matrix instructions have followed that it has left the pipeline."""
        queue = self.counters.queues["result"]
        entries, followers, deepest = self.queues[queue], 0, 0
        for place in reversed(range(len(entries))):
            depths = [
                _matrix_depth(each.op) for each in entries[place].choices or (entries[place],)
            ]
            if followers and followers >= max(deepest, *depths):
                self._complete(queue, place + 1, issuer)
                return
            if all(depths) and entries[place].registers:
                followers, deepest = followers + 1, max(deepest, *depths)

    def _issue_replayable(self, entry: Entry, issuer: W) -> None:
        op = entry.op
        if op.inst.encoding == "smem":
            self.drain(issuer, "vector replay")
            self._push("scalar replay", entry, issuer)
        elif op.inst.encoding in ("buffer", "flat", "global", "scratch"):
            self.drain(issuer, "scalar replay")
            if "_atomic_" in op.inst.name:
                self._report_repeated_atomic(issuer)
            if op.queue.startswith("async"):  # LLVM protects no source of such a copy
                entry = entry._replace(registers=0)
            self._push("vector replay", entry, issuer)

    def _report_repeated_atomic(self, issuer: W) -> None:
        """A page fault repeats all that follows the access, and only atomics may form a run."""
        for place in self.queues.get(self.counters.queues["vector replay"], ()):
            for entry in place.choices or (place,):
                name = entry.op.inst.name
                if entry.registers and ("_load_" in name or "_store_" in name):
                    after = "meets a page fault. Put `s_wait_xcnt 0` before it."
                    self._report(issuer, entry, "runs twice if", after)
                    self.drain(issuer, "vector replay")
                    return

    def _push(self, name: str, entry: Entry, issuer: W) -> None:
        queue = self.counters.queues[name]
        entries = self.queues.setdefault(queue, [])
        entries.append(entry)
        self._tie_up(queue, entry.registers)
        if len(entries) > queue.capacity and queue.ordered:
            self._complete(queue, 1, issuer)
        elif len(entries) > 4 * queue.capacity:
            # An unordered queue that is never waited for must not grow without end.
            entries[:2] = [either(*entries[:2])]

    def _complete(self, queue: Queue, count: int, issuer: W) -> None:
        entries = self.queues[queue]
        done, entries[:count] = entries[:count], []
        self._finish(done, issuer)
        if queue.counter not in (*_SOURCE_COUNTERS, "va_vdst"):
            self._release_sources(queue)
        self.loading = self.held = self.computing = 0
        for each, remaining in self.queues.items():
            registers = 0
            for entry in remaining:
                registers |= entry.registers
            self._tie_up(each, registers)

    def _release_sources(self, completed: Queue) -> None:
        """An access that has completed has read its sources, and so have those ahead of it."""
        queue_of = self.counters.queues
        for queue, entries in self.queues.items():
            if queue.counter not in _SOURCE_COUNTERS or not entries:
                continue
            own = [
                place
                for place, entry in enumerate(entries)
                if all(queue_of[each.op.queue] is completed for each in entry.choices or (entry,))
            ]
            finished = len(own) - len(self.queues[completed])
            if finished > 0:
                del entries[: own[finished - 1] + 1]

    def _tie_up(self, queue: Queue, registers: int) -> None:
        if queue.counter in _SOURCE_COUNTERS:
            self.held |= registers
        elif queue.counter == "va_vdst":
            self.computing |= registers
        else:
            self.loading |= registers


def _matrix_depth(op: Op) -> int:
    """How many of its kind fill gfx1250's matrix pipeline, or 0 if it does not run there."""
    name = op.inst.name
    if not name.startswith("v_wmma_") or name.endswith(("x4_f32", "_f64")):
        return 0
    if "32x16x" in name:
        return 11
    return 12 if "16x16x32" in name else 13


def _writing(entry: Entry, goes_on: bool) -> Entry:
    """The same instruction, once it has read its sources or, unless it `goes_on`, has finished."""
    choices = tuple(_writing(each, goes_on) for each in entry.choices)
    written = reduce(or_, (each.registers for each in choices), entry.op.writes * goes_on)
    return entry._replace(registers=entry.registers & written, choices=choices)


def _pipelines(entry: Entry) -> set[str]:
    return {_pipeline(each.op.inst.name) for each in entry.choices or (entry,)}


@cache
def _pipeline(name: str) -> str:
    return next((each for each, rule in _PIPELINES.items() if re.match(rule, name)), "plain")


def _behind(entries: list[Entry], place: int) -> int:
    """How many later ALU instructions are sure to finish after this one."""
    own = _pipelines(entries[place])
    later = list(map(_pipelines, entries[place + 1 :]))
    if own == {"plain"}:
        return len(later)
    if own - {"plain"} == {"matrix"}:
        kept = len(list(dropwhile(lambda each: not each <= {"matrix", "transcendental"}, later)))
    else:
        kept = min(later.count({each}) for each in own - {"plain"})
    return max(kept, len(later) - _MOST_OVERTAKING)


def either(a: Entry, b: Entry) -> Entry:
    """An entry that stands for both. It is `a` itself where `b` adds nothing."""
    known = {each[:2]: each for each in a.choices or (a,)}
    new = [each for each in b.choices or (b,) if each[:2] not in known]
    if not new and not b.completions:
        return a
    completions = a.completions + b.completions
    return Entry(a.op, a.registers | b.registers, a.address, completions, (*known.values(), *new))
