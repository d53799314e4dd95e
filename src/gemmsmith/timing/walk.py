"""Running a few workgroups on the emulator for their instructions and addresses alone.

What a matrix instruction or a wide load would produce is marked unknown, and so is all that is
computed from it; none of that is executed. If an unknown value comes to steer a branch or an
address, the caller starts again `with_data`. Waves that part at a branch are never joined, so each
batch has one straight path.
"""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

import numpy as np

from gemmsmith.emu import CodeObject, Extent, Launch, Limits
from gemmsmith.emu.batch import Diverge, Flags, Indices
from gemmsmith.emu.checks.report import Halt
from gemmsmith.emu.engine.cohort import Cohort, workgroup_bytes
from gemmsmith.emu.engine.device import Device
from gemmsmith.emu.engine.dispatch import Dispatch, coordinates
from gemmsmith.emu.engine.waves import Waves
from gemmsmith.emu.memory.access import Access
from gemmsmith.emu.op import Op
from gemmsmith.emu.program import ADDRESS_BITS
from gemmsmith.errors import GemmsmithError
from gemmsmith.timing import leap, probe
from gemmsmith.timing.path import Arrival, Path, Runner, Touch, Writer

LONGEST_PATH = 400_000
_PERIODS = (1, 2, 3, 4)  # in laps; buffers that take turns make a loop repeat only after several
_LAPS_BEFORE_RESTING = 12
_MATRIX = ("v_mfma", "v_smfmac", "v_wmma", "v_swmmac")
_WITHOUT_EFFECT = ("s_wait", "s_nop", "s_delay_alu", "s_clause")


class NeedsData(Exception):
    """A value that was not worked out steers the kernel."""


class _Leaders(NamedTuple):
    """The first wave of each rank in a batch."""

    rows: Indices
    ranks: list[int]
    batch: Waves


class Walker:
    def __init__(self, code: CodeObject, launch: Launch, with_data: bool) -> None:
        self.with_data = with_data
        self._never_run = () if with_data else _MATRIX
        self.probe = probe.Probe()
        self.device = Device(False, Limits(), None, None)
        self.memory = self.device.memory = probe.ProbedVram(self.device, self.probe)
        self.dispatch = Dispatch(self.device, code, launch, [], "")
        self.paths: dict[Waves, Path] = {}
        self._writers: dict[int, Writer] = {}  # by address
        self.tickets: dict[Runner, int] = {}  # the first counter that an atomic gave each wave
        self.has_several_jobs = False  # whether a wave drew from another too
        self._leaders: dict[Waves, _Leaders] = {}
        self._polling: dict[Waves, int] = {}  # with the state of memory that it last saw
        self._resting: dict[Waves, int] = {}  # the same for laps that do more than poll
        self._lds_words: set[int] = set()  # that were truly written
        self._op: Op
        self._batch: Waves

    def start(self, clusters: list[Extent]) -> Cohort:
        """Make workgroups resident, each with the cluster that it is the first of."""
        within = coordinates(np.arange(self.dispatch.cluster_size), self.dispatch.cluster)
        groups = (np.array(clusters)[:, None] + within).reshape(-1, 3)
        self.device.spend(len(groups) * workgroup_bytes(self.dispatch), "registers and LDS")
        cohort = Cohort(self.dispatch, groups)
        cohort.lds = probe.ProbedLds(cohort, self.probe)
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
                "laps. Check the launch's arguments, and the loop's exit."
            ) from None
        except Halt:
            fault = self.device.report.findings()[0]
            raise GemmsmithError(
                f"{self.dispatch.code.name} cannot be timed, since it faults: {fault.message}"
            ) from None

    def close(self) -> None:
        """Put back what was written, and break the cycles that would keep the registers alive."""
        self.memory.restore()
        for part in (*{batch.cohort for batch in self.paths}, self.probe, self.device, self):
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
        return ready

    def _split(self, batch: Waves, chosen: Flags) -> Waves:
        other = batch.split(chosen)
        self.paths[other] = self.paths[batch].fork()
        self._leaders.pop(batch, None)
        return other

    def _turn(self, batch: Waves) -> None:
        """Run a batch up to a barrier or a backward branch."""
        path, compiled = self.paths[batch], self.dispatch.program.ops
        if len(path.ops) > LONGEST_PATH:
            raise GemmsmithError(
                f"{self.dispatch.code.name} has run {LONGEST_PATH:,} instructions in one wave, "
                f"with no end or steady loop in sight (at {batch.pc:#x}). Check the launch's "
                "arguments, or profile a smaller problem."
            )
        while True:
            op = compiled.get(batch.pc | batch.numbering << ADDRESS_BITS) or self._compile(batch)
            batch.op, batch.pc = op, op.next
            if op.steers & path.unknown:
                raise NeedsData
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
            self.device.report.add("bounds", batch, "leaves the code. End with s_endpgm.")
            raise Halt
        return self.dispatch.program.compile_at(batch.pc, batch.numbering)

    def _execute(self, op: Op, batch: Waves, path: Path) -> None:
        if op.queue:
            known = self._access(op, batch, path)
        elif (op.pure and op.reads & path.unknown) or op.inst.name.startswith(self._never_run):
            known = False
        elif op.inst.name.startswith(_WITHOUT_EFFECT):
            return
        else:
            op.step(batch)
            known = True
        if not known:
            path.unknown |= op.writes
        elif path.unknown & op.writes:
            path.unknown &= ~op.writes

    def _access(self, op: Op, batch: Waves, path: Path) -> bool:
        """Note a memory instruction's addresses, and say whether it was carried out."""
        if op.inst.encoding == "ds" and op.steers and not self.with_data:
            # Workgroups use LDS alike, and laps much alike: one look at one workgroup will do.
            if op not in path.lds_touches and "barrier" not in op.inst.name:
                leaders = self._leaders_of(batch).batch
                leaders.exec_changed()
                if noted := self._attempt(op, leaders, look_only=True)[0]:
                    path.lds_touches[op] = self._touch(leaders, noted, False)
            seen = path.lds_touches.get(op)
            if seen and not probe.names_one_word(seen.lanes):
                return False
        noted, performed = self._attempt(op, batch)
        if noted is None:
            return not op.reads & path.unknown
        touch = path.touches[len(path.ops)] = self._touch(batch, noted, performed)
        if performed and noted.action != "load" and probe.names_one_word(noted.access):
            for wave, address in zip(batch.waves.tolist(), touch.firsts.tolist(), strict=True):
                if noted.in_lds:
                    self._lds_words.update(range(address, address + noted.access.size))
                else:
                    runner = Runner(batch.cohort, wave)
                    self._writers[address] = Writer(runner, len(path.ops))
                    if op.writes:
                        self.has_several_jobs |= self.tickets.setdefault(runner, address) != address
        return performed

    def _attempt(
        self, op: Op, batch: Waves, look_only: bool = False
    ) -> tuple[probe.Noted | None, bool]:
        self._op, self._batch = op, batch
        self.probe.noted = None
        self.probe.wanted = (lambda noted: False) if look_only else self._wanted
        try:
            op.step(batch)
        except probe.Skipped:
            return self.probe.noted, False
        return self.probe.noted, True

    def _wanted(self, noted: probe.Noted) -> bool:
        op = self._op
        if self.with_data:
            return True
        if op.reads & self.paths[self._batch].unknown:
            return False
        if op.queue == "scalar":
            return True
        if noted.action == "load" and not op.writes:  # a copy into LDS
            return False
        if not probe.names_one_word(noted.access):
            return False
        if noted.in_lds and noted.action != "store":
            words = set(probe.first_addresses(noted.access).tolist()) - {probe.NOWHERE}
            return words <= self._lds_words
        return True

    def _leaders_of(self, batch: Waves) -> _Leaders:
        if batch not in self._leaders:
            rows = np.sort(np.unique(batch.cohort.rank[batch.waves], return_index=True)[1])
            leaders = copy(batch)
            leaders.choose(batch.waves[rows])
            ranks = batch.cohort.rank[leaders.waves].tolist()
            self._leaders[batch] = _Leaders(rows, ranks, leaders)
            self._leaders[leaders] = _Leaders(np.arange(len(rows)), ranks, leaders)
        return self._leaders[batch]

    def _touch(self, batch: Waves, noted: probe.Noted, performed: bool) -> Touch:
        addresses, size, on = noted.access
        rows, ranks, _ = self._leaders_of(batch)
        shape = (batch.count, addresses.shape[1])
        if addresses.shape != shape:
            addresses = np.broadcast_to(addresses, shape)
        if on is not None and on.shape != shape:
            on = np.broadcast_to(on, shape)
        firsts = probe.first_addresses(Access(addresses, size, on))
        address = int(firsts[0] if firsts[0] != probe.NOWHERE else firsts.max())
        nowhere = noted.in_lds or address == probe.NOWHERE
        return Touch(
            noted.in_lds,
            noted.action,
            Access(addresses[rows], size, None if on is None else on[rows]),
            ranks,
            batch.waves,
            firsts,
            on,
            performed,
            None if nowhere else self.memory.buffer_at(address),
            self._writers_of(batch, firsts) if performed and noted.action == "load" else {},
        )

    def _writers_of(self, batch: Waves, addresses: Indices) -> dict[int, Writer]:
        if not self._op.coherent:
            return {}
        read = zip(batch.waves.tolist(), addresses.tolist(), strict=True)
        return {wave: self._writers[address] for wave, address in read if address in self._writers}

    def _arrive(self, batch: Waves, path: Path) -> None:
        """After a backward branch: rest if the lap only polls, and leap if the loop is steady."""
        for inner in [head for head in path.arrivals if head > batch.pc]:
            del path.arrivals[inner]
        laps = path.arrivals.setdefault(batch.pc, [])
        if laps and self._polls(batch, path, laps[-1]):
            self._polling[batch] = laps[-1].changes
            path.cut(laps[-1].position)
            laps[-1] = laps[-1]._replace(changes=self._changes(batch))
            return
        count = len(laps)
        if count < 10 or count & 15 == 0:
            for period in _PERIODS:
                if count >= 2 * period and self._leaps(batch, path, laps[-2 * period :: period]):
                    laps.clear()
                    return
        if count and count % _LAPS_BEFORE_RESTING == 0 and _looks_at_a_flag(path, laps[-1]):
            self._resting[batch] = self.memory.changes
        if count > 2 * _PERIODS[-1]:
            laps[-2 * _PERIODS[-1] - 1] = laps[0]  # frees a snapshot, and keeps the count
        laps.append(Arrival(len(path.ops), batch.scalar.copy(), self._changes(batch)))

    def _polls(self, batch: Waves, path: Path, last: Arrival) -> bool:
        """Whether the lap did nothing but look at a word of memory and branch on it."""
        lap = path.ops[last.position :]
        reached = range(last.position, len(path.ops))
        touches = [path.touches[position] for position in reached if position in path.touches]
        if not touches or sum(bool(op.steers and op.queue) for op in lap) != len(touches):
            return False
        if not all(each.performed and probe.names_one_word(each.lanes) for each in touches):
            return False
        if any(each.action == "store" for each in touches):
            return False
        if any(op.inst.name.startswith((*_MATRIX, "s_barrier")) for op in lap):
            return False
        control = leap.control_of(path, last.position)
        return bool(control and control.loads and _rereads(path, control.loads, len(lap)))

    def _leaps(self, batch: Waves, path: Path, arrivals: list[Arrival]) -> bool:
        earlier, last = arrivals
        length = len(path.ops) - last.position
        if path.ops[earlier.position : last.position] != path.ops[last.position :]:
            return False
        control = leap.control_of(path, last.position)
        if control is None or not _rereads(path, control.loads, length):
            return False
        if any(path.ops[at].coherent or path.touches[at].action != "load" for at in control.loads):
            return False
        return leap.leap(batch, path, earlier, last, control)


def _looks_at_a_flag(path: Path, last: Arrival) -> bool:
    """Whether a lap that multiplies nothing read the same flag as the one before."""
    lap = range(last.position, len(path.ops))
    if any(path.ops[at].inst.name.startswith(_MATRIX) for at in lap):
        return False
    flags = [at for at in lap if at in path.touches and path.ops[at].coherent]
    flags = [at for at in flags if path.touches[at].performed and path.ops[at].writes]
    return bool(flags) and _rereads(path, flags, len(lap))


def _rereads(path: Path, positions: list[int], length: int) -> bool:
    """Whether these accesses went where they had gone a lap earlier."""
    for position in positions:
        now, before = path.touches[position], path.touches.get(position - length)
        if before is None or path.ops[position] is not path.ops[position - length]:
            return False
        if (before.firsts[np.searchsorted(before.waves, now.waves)] != now.firsts).any():
            return False
    return True
