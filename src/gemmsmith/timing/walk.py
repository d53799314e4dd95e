"""Running a few workgroups on the emulator for their instructions and addresses alone.

What a matrix instruction or a wide load would produce is marked unknown, and so is all that is
computed from it; none of that is executed. If an unknown value comes to steer a branch or an
address, the caller starts again in more `Detail`. Waves that part at a branch are never joined, so
each batch has one straight path.
"""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from gemmsmith.emu import CodeObject, Extent, Launch, Limits
from gemmsmith.emu.batch import Diverge, Flags, members
from gemmsmith.emu.core.report import Halt
from gemmsmith.emu.core.run import Run
from gemmsmith.emu.decode import MATRIX_NAMES
from gemmsmith.emu.op import Op
from gemmsmith.emu.program import ADDRESS_BITS, program_for
from gemmsmith.emu.state.cohort import Cohort, Waves, workgroup_bytes
from gemmsmith.emu.state.dispatch import Dispatch, coordinates
from gemmsmith.errors import GemmsmithError
from gemmsmith.timing import leap, probe
from gemmsmith.timing.accesses import Detail, Recorder
from gemmsmith.timing.iterations import looks_at_a_flag, only_polls, steady_control
from gemmsmith.timing.path import Arrival, Path

LONGEST_PATH = 400_000
# In iterations. Buffers that take turns make a loop repeat only after several.
_PERIODS = (1, 2, 3, 4)
# A loop that is not steady at first is tried only now and then.
_EAGER_ITERATIONS, _ITERATIONS_BETWEEN_TRIES = 10, 16
_ITERATIONS_BEFORE_RESTING = 12
_WITHOUT_EFFECT = ("s_wait", "s_nop", "s_delay_alu", "s_clause")


class _Role(Enum):
    """What a walk does with an instruction."""

    INERT = auto()
    PRODUCT = auto()  # its result is unknown
    PURE = auto()  # so is its result if a source is
    TICKET = auto()  # an atomic that returns what it found
    OTHER = auto()


_INERT, _PRODUCT, _PURE, _TICKET, _OTHER = _Role  # An enum's members are slow to look up.


class NeedsData(Exception):
    """A value that was not worked out steers the kernel."""


class Walker:
    def __init__(self, code: CodeObject, launch: Launch, detail: Detail) -> None:
        self.detail = detail
        self._roles: dict[Op, _Role] = {}
        self._run = Run(check=False, limits=Limits())
        self.recorder = Recorder(self._run, detail)
        self.memory = self.recorder.memory
        self.dispatch = Dispatch(self._run, self.memory, code, launch, workgroups=[], label="")
        self._program = program_for(code, self.dispatch.kernel.wave_size)
        self.paths: dict[Waves, Path] = {}
        self._polling: dict[Waves, int] = {}  # with the state of memory that it last saw
        self._resting: dict[Waves, int] = {}  # the same for iterations that do more than poll
        self._drawing: dict[Waves, bool] = {}  # at their first ticket, and whether they may draw

    def start(self, clusters: list[Extent]) -> Cohort:
        """Make workgroups resident, each with the cluster that it is the first of."""
        within = coordinates(np.arange(self.dispatch.cluster_size), self.dispatch.cluster)
        groups = (np.array(clusters)[:, None] + within).reshape(-1, 3)
        self._run.spend(len(groups) * workgroup_bytes(self.dispatch), "registers and LDS")
        cohort = Cohort(self.dispatch, groups)
        cohort.lds = probe.ProbedLds(cohort, self.recorder.probe)
        self.paths[cohort.batches[0]] = Path()
        return cohort

    def run(self, longest: int | None = None) -> None:
        """Until every wave has ended, waits for another, or has run `longest` instructions."""
        try:
            with np.errstate(all="ignore"):
                while ready := self._ready(longest):
                    for batch in ready:
                        self._turn(batch)
        except leap.Endless:
            raise GemmsmithError(
                f"{self.dispatch.code.name} has a loop with no end within {leap.LONGEST_LOOP:,} "
                "iterations. Check the launch's arguments, and the loop's exit."
            ) from None
        except Halt:
            fault = self._run.report.findings()[0]
            raise GemmsmithError(
                f"{self.dispatch.code.name} cannot be timed, since it faults: {fault.message}"
            ) from None

    def close(self) -> None:
        """Put back what was written, and break the cycles that would keep the registers alive."""
        self.memory.restore()
        cohorts = {batch.cohort for batch in self.paths}
        for part in (*cohorts, self.recorder.probe, self.recorder, self.memory, self):
            vars(part).clear()

    def paths_of(self, cohort: Cohort) -> list[Path]:
        """Of each of its waves."""
        paths = {
            wave: path
            for batch, path in self.paths.items()
            if batch.cohort is cohort
            for wave in batch.waves.tolist()
        }
        return [paths[wave] for wave in range(cohort.size)]

    def _changes(self, batch: Waves) -> int:
        return self.memory.changes + batch.cohort.changes

    def _ready(self, longest: int | None) -> list[Waves]:
        ready, partly_open = [], []
        for batch, path in self.paths.items():
            if batch.ended or self._polling.get(batch) == self._changes(batch):
                continue
            if self._resting.get(batch) == self.memory.changes:
                continue
            if longest is not None and len(path.ops) >= longest:
                continue
            is_open = batch.barrier.open_to(batch.waves) if batch.barrier else None
            if is_open is None or is_open.all():
                ready.append(batch)
            elif is_open.any():
                partly_open.append((batch, is_open))
        for batch in ready or [self._split(*each) for each in partly_open]:
            if batch not in ready:
                ready.append(batch)
            if batch.barrier:
                batch.barrier.let_pass(batch.waves)
                batch.barrier = None
        return self._in_order_of_arrival(ready)

    def _in_order_of_arrival(self, ready: list[Waves]) -> list[Waves]:
        """Those with the most to do draw their tickets last, however many turns it took."""
        drawing = [batch for batch in ready if self._drawing.get(batch) is False]
        if not drawing:
            return ready
        others = [batch for batch in ready if batch not in drawing]
        # One that has looked at a flag may be waiting for these.
        paths = (self.paths[batch] for batch in others)
        if not all(any(path.ops[at].coherent for at in path.touches) for path in paths):
            return others
        self._drawing |= dict.fromkeys(drawing, True)
        drawing.sort(key=lambda batch: self.paths[batch].instructions(int(batch.waves[-1])))
        return drawing + others

    def _split(self, batch: Waves, chosen: Flags) -> Waves:
        other = batch.split(chosen)
        self.paths[other] = self.paths[batch].fork()
        self.recorder.forget(batch)
        return other

    def _turn(self, batch: Waves) -> None:
        """Run a batch up to a barrier or a backward branch."""
        path, compiled = self.paths[batch], self._program.ops
        if len(path.ops) > LONGEST_PATH:
            raise GemmsmithError(
                f"{self.dispatch.code.name} has run {LONGEST_PATH:,} instructions in one wave, "
                f"with no end or steady loop in sight (at {batch.pc:#x}). Check the launch's "
                "arguments, or profile a smaller problem."
            )
        roles, passed_by = self._roles, path.lds_passed_by
        while True:
            op = compiled.get(batch.pc | batch.numbering << ADDRESS_BITS) or self._compile(batch)
            role = roles.get(op) or roles.setdefault(op, self._role_of(op))
            if role is _TICKET and batch not in self._drawing:
                self._drawing[batch] = False
                return
            batch.op, batch.pc = op, op.next
            if op.steers & path.unknown:
                raise NeedsData
            # Most instructions only handle data, and are dealt with here.
            if role is _PRODUCT or (role is _PURE and op.reads & path.unknown) or op in passed_by:
                path.unknown |= op.writes
            elif role is not _INERT:
                try:
                    self._execute(op, batch, path)
                except Diverge as divergence:
                    batch.pc = op.inst.address
                    self._part(batch, divergence.keys)
                    return
            path.ops.append(op)
            if op.yields:
                if batch.ended or batch.barrier:
                    return
                if batch.pc <= op.inst.address:
                    self._arrive(batch, path)
                    return

    def _part(self, batch: Waves, keys: np.ndarray) -> None:
        for key in np.unique(keys)[1:]:
            self._split(batch, keys == key)
            keys = keys[keys != key]

    def _compile(self, batch: Waves) -> Op:
        if not self.dispatch.code.holds_code_at(batch.pc):
            batch.report("bounds", "leaves the code. End with s_endpgm.")
            raise Halt
        return self._program.compile_at(batch.pc, batch.numbering)

    def _role_of(self, op: Op) -> _Role:
        name = op.inst.name
        if op.queue:
            return _TICKET if op.writes and "_atomic_" in name else _OTHER
        if name.startswith(MATRIX_NAMES) and self.detail is not Detail.DATA:
            return _PRODUCT
        if name.startswith(_WITHOUT_EFFECT):
            return _INERT
        return _PURE if op.pure and not name.startswith(leap.TEST_FOR_NAN) else _OTHER

    def _execute(self, op: Op, batch: Waves, path: Path) -> None:
        known = True
        if op.queue:
            known = self.recorder.access(op, batch, path)
        elif op.pure and op.reads & path.unknown:  # a test for NaN
            batch.scalar[np.array(members(op.writes))[:, None], batch.waves] = 0
        else:
            op.step(batch)
        if not known:
            path.unknown |= op.writes
        elif path.unknown & op.writes:
            path.unknown &= ~op.writes

    def _arrive(self, batch: Waves, path: Path) -> None:
        """After a backward branch: rest if the iteration only polls, and leap if it is steady."""
        for inner in [head for head in path.arrivals if head > batch.pc]:
            del path.arrivals[inner]
        iterations = path.arrivals.setdefault(batch.pc, [])
        if iterations and only_polls(path, iterations[-1]):
            self._polling[batch] = iterations[-1].changes
            path.cut(iterations[-1].position)
            iterations[-1] = iterations[-1]._replace(changes=self._changes(batch))
            return
        count = len(iterations)
        if (count < _EAGER_ITERATIONS or count % _ITERATIONS_BETWEEN_TRIES == 0) and _leaps(
            batch, path, iterations
        ):
            iterations.clear()
            return
        if (
            count
            and count % _ITERATIONS_BEFORE_RESTING == 0
            and looks_at_a_flag(path, iterations[-1])
        ):
            self._resting[batch] = self.memory.changes
        if count > 2 * _PERIODS[-1]:
            # This frees a snapshot, and keeps the count.
            iterations[-2 * _PERIODS[-1] - 1] = iterations[0]
        iterations.append(Arrival(len(path.ops), batch.scalar.copy(), self._changes(batch)))


def _leaps(batch: Waves, path: Path, iterations: list[Arrival]) -> bool:
    """Skip ahead, if the last iterations repeat with one of the periods."""
    for period in _PERIODS:
        if len(iterations) >= 2 * period:
            earlier, last = iterations[-2 * period :: period]
            control = steady_control(path, earlier, last)
            if control and leap.leap(batch, path, earlier, last, control):
                return True
    return False
