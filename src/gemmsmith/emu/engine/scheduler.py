"""Choosing which batch of a cohort runs next, and running it.

The batch with the lowest address goes first, so waves that parted at a branch meet again where the
paths do, and join. One that has just polled memory lets the others go first, since one of them may
hold the lock that it wants. Under a seed the choice and the length of each turn are random instead.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto

import numpy as np

from gemmsmith.emu.batch import Array, Diverge
from gemmsmith.emu.core.report import Halt
from gemmsmith.emu.observe import Watch
from gemmsmith.emu.op import Op
from gemmsmith.emu.program import ADDRESS_BITS, program_for
from gemmsmith.emu.state.cohort import Cohort, Waves
from gemmsmith.emu.state.spinning import Iterations

_POLLS_BEFORE_YIELDING = 32
_ITERATIONS_BEFORE_YIELDING = 4096
_LONGEST_RANDOM_TURN = 400
_RANDOM_TURNS_TOGETHER = 16
_LOCKSTEP_TURN = 8  # instructions


class Pause(Enum):
    """Why a cohort stopped running."""

    FINISHED = auto()
    BLOCKED = auto()  # no wave can go on until another cohort changes memory
    POLLING = auto()  # it can go on, but seems to be waiting for another cohort
    PREEMPTED = auto()


class Scheduler:
    """Runs one cohort, a turn at a time."""

    def __init__(self, cohort: Cohort, observer: Watch | None) -> None:
        self.cohort = cohort
        self._run, self._observer = cohort.run, observer
        self._program = program_for(cohort.code, cohort.kernel.wave_size)
        self._resting: set[Waves] = set()  # batches that have had their share, for now
        self._polling: set[Waves] = set()  # batches that run when no other can
        self._iterations = self._polls = 0
        self._waited = False
        if self._run.random:
            self._form_parties(self._run.random)

    def run(self, turns: int | None = None) -> Pause:
        """Run until there is reason to let another cohort in, or for so many turns."""
        cohort, random = self.cohort, self._run.random
        if random:
            turns = int(random.integers(1, _RANDOM_TURNS_TOGETHER))
        self._resting.clear()
        self._waited = False
        while cohort.batches:
            if turns == 0:
                return Pause.POLLING if self._waited else Pause.PREEMPTED
            ready = self._ready()
            if not ready:
                if not self._resting:
                    return Pause.BLOCKED
                return Pause.POLLING if self._waited else Pause.PREEMPTED
            if random:
                pc = ready[random.integers(len(ready))].pc
                batches = self._joined([batch for batch in ready if batch.pc == pc])
                batch = batches[random.integers(len(batches))]
                self._turn(batch, -1, int(random.integers(1, _LONGEST_RANDOM_TURN)))
            elif self._run.lockstep:
                by_address: dict[int, list[Waves]] = {}
                for batch in ready:
                    by_address.setdefault(batch.pc, []).append(batch)
                for together in by_address.values():
                    for batch in self._joined(together):
                        self._turn(batch, -1, _LOCKSTEP_TURN)
            else:
                pc = min(batch.pc for batch in ready)
                meeting = min((batch.pc for batch in ready if batch.pc > pc), default=-1)
                for batch in self._joined([batch for batch in ready if batch.pc == pc]):
                    self._turn(batch, meeting, self._run.limits.steps)
            if turns:
                turns -= 1
        return Pause.FINISHED

    def _form_parties(self, random: np.random.Generator) -> None:
        """Part the waves of each workgroup, and the workgroups into two sets."""
        cohort = self.cohort
        sides = random.integers(2, size=len(cohort.coordinates))
        parties = 2 * cohort.rank + sides[cohort.group]
        for batch in self._part(cohort.batches[0], parties):
            batch.party = int(parties[batch.waves[0]])

    def _ready(self) -> list[Waves]:
        """The batches that can run."""
        batches = self.cohort.batches
        for batch in batches:
            if batch.barrier and batch.barrier.open_to(batch.waves).all():
                self._release(batch)
        ready = [batch for batch in batches if self._can_run(batch)]
        if not ready:
            # Only now is it worth parting workgroups whose barrier is open from the others.
            for batch in list(batches):
                if batch.barrier and (is_open := batch.barrier.open_to(batch.waves)).any():
                    ready.append(batch.split(is_open))
                    self._release(ready[-1])
        if not ready and self._polling:
            self._wake_pollers()
            return self._ready()
        return ready

    def _wake_pollers(self) -> None:
        """Once a wave has ended, one workgroup is enough to try a lock that all of them want."""
        batch, *others = self._polling
        if not (self._polls or others) and batch.wants_lock and batch in self.cohort.batches:
            groups = self.cohort.group[batch.waves]
            if not (first := groups == groups[0]).all():
                batch.split(first)
                return
        self._polling.clear()

    def _joined(self, batches: list[Waves]) -> list[Waves]:
        """Batches at one address, joined where they can be."""
        if len(batches) == 1:
            return batches
        kept: dict[Hashable, Waves] = {}
        for batch in batches:
            twin = kept.setdefault(batch.likeness(), batch)
            if twin is not batch:
                twin.join(batch)
        return list(kept.values())

    def _can_run(self, batch: Waves) -> bool:
        if batch.barrier or batch in self._resting or batch in self._polling:
            return False
        if batch.stuck_at is not None:
            if batch.stuck_at == self._memory_state():
                return False
            batch.stuck_at = None
        return True

    def _release(self, batch: Waves) -> None:
        assert batch.barrier is not None
        batch.barrier.let_pass(batch.waves)
        batch.barrier = None

    def _memory_state(self) -> tuple[int, int]:
        return self.cohort.memory.changes, self.cohort.changes

    def _turn(self, batch: Waves, meeting: int, most: int) -> None:
        """Run a batch up to a branch, a barrier, the address `meeting` or `most` instructions."""
        most = min(most, self._run.limits.steps - batch.steps)
        if most <= 0:
            raise self._out_of_steps(batch)
        keys = self._advance(batch, meeting, most)
        if keys is not None:
            # Each part takes the instruction at once, or they would only be joined again.
            for part in self._part(batch, keys):
                self._turn(part, -1, 1)
        elif batch.ended:
            self._polls = 0  # the cohort is getting on without any other
        elif batch.pc <= batch.op.inst.address:
            self._after_iteration(batch)

    def _advance(self, batch: Waves, meeting: int, most: int) -> Array | None:
        """The inner loop. Returns keys to part the waves by, if they disagree on an instruction."""
        cohort, observer = self.cohort, self._observer
        ops = self._program.ops
        execute = cohort.checker.step if cohort.checker else None
        steps = 0
        try:
            while steps < most:
                op = ops.get(batch.pc | batch.numbering << ADDRESS_BITS) or self._compile(batch)
                batch.op, batch.pc = op, op.next
                if execute:
                    execute(op, batch)
                else:
                    op.step(batch)
                steps += 1
                if observer:
                    observer.after(op, batch)
                if op.yields or batch.pc == meeting:
                    break
        except Diverge as divergence:
            batch.pc = op.inst.address
            return divergence.keys
        finally:
            batch.steps += steps
            self._run.instructions += steps * batch.count
        return None

    def _part(self, batch: Waves, keys: Array) -> list[Waves]:
        parts = [batch]
        for key in np.unique(keys)[1:]:
            chosen = keys == key
            parts.append(batch.split(chosen))
            keys = keys[~chosen]
        return parts

    def _after_iteration(self, batch: Waves) -> None:
        """After a backward branch: park a batch that spins, and rest one that has run long."""
        if batch.iterations is None:
            batch.iterations = Iterations()
        memory = self._memory_state()
        if batch.iterations.repeats(batch, (batch.pc, memory)):
            batch.stuck_at, batch.iterations = memory, None
        self._iterations += 1
        self._polls += batch.polled
        if batch.polled and not self._run.random:
            self._polling.add(batch)
        batch.polled = False
        if self._polls >= _POLLS_BEFORE_YIELDING or self._iterations >= _ITERATIONS_BEFORE_YIELDING:
            self._waited |= self._polls >= _POLLS_BEFORE_YIELDING
            self._iterations = self._polls = 0
            self._resting.add(batch)

    def _compile(self, batch: Waves) -> Op:
        if not self.cohort.code.holds_code_at(batch.pc):
            went = "runs past the end of" if batch.pc == batch.op.next else "jumps outside"
            batch.report("bounds", f"{went} the code. End every path with s_endpgm.")
            raise Halt
        return self._program.compile_at(batch.pc, batch.numbering)

    def _out_of_steps(self, batch: Waves) -> Halt:
        batch.report(
            "deadlock",
            f"is still running at the limit of {self._run.limits.steps:,} instructions for one "
            "wave. Look for a loop that never ends, or raise the step limit.",
        )
        return Halt()
