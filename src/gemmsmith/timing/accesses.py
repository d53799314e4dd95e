"""Recording a walk's memory instructions, and choosing the few that are carried out."""

from collections.abc import Callable
from copy import copy
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Indices, members
from gemmsmith.emu.buffer import Buffer
from gemmsmith.emu.core.access import Access
from gemmsmith.emu.core.run import Run
from gemmsmith.emu.decode import M0
from gemmsmith.emu.op import Op
from gemmsmith.emu.state.cohort import Waves
from gemmsmith.timing import probe
from gemmsmith.timing.path import Path, Runner, Touch, Writer

_WIDEST_INDEX = 2  # registers
_MULTICASTS = ("tensor_load", "cluster_load")


class Detail(IntEnum):
    """Which accesses a walk carries out. Each costs several times the one before."""

    WORDS = auto()
    """Those in which a wave names one word."""
    INDICES = auto()
    """Narrow loads too, which may give the rows to gather."""
    DATA = auto()


class _Leaders(NamedTuple):
    """The first wave of each rank in a batch."""

    rows: Indices
    ranks: list[int]
    batch: Waves


class Recorder:
    """Adds each access to its batch's path, and follows flags and counters between workgroups."""

    def __init__(self, run: Run, detail: Detail) -> None:
        self.detail = detail
        self.probe = probe.Probe()
        self.memory = probe.ProbedVram(run, self.probe)
        self.tickets: dict[Runner, int] = {}  # the first counter that an atomic gave each wave
        self.has_several_jobs = False  # whether a wave drew from another too
        self._writers: dict[int, Writer] = {}  # by address
        self._leaders: dict[Waves, _Leaders] = {}
        self._lds_words: set[int] = set()  # that were truly written
        self._stale: set[Buffer | None] = set()  # that missed a store. None stands for all

    def access(self, op: Op, batch: Waves, path: Path) -> bool:
        """Note a memory instruction's addresses, and say whether it was carried out."""
        if op.inst.encoding == "ds" and op.steers and self.detail < Detail.DATA:
            # Workgroups use LDS alike, and iterations much alike: one look at one will do.
            if op not in path.lds_touches and "barrier" not in op.inst.name:
                leaders = self._leaders_of(batch).batch
                leaders.exec_changed()
                if noted := self._attempt(op, leaders, lambda noted: False)[0]:
                    path.lds_touches[op] = self._touch(op, leaders, noted, performed=False)
            seen = path.lds_touches.get(op)
            if seen and not probe.names_one_word(seen.lanes):
                path.lds_passed_by.add(op)
                return False
        noted, performed = self._attempt(op, batch, partial(self._wanted, op, path))
        if noted is None:
            return not op.reads & path.unknown
        touch = path.touches[len(path.ops)] = self._touch(op, batch, noted, performed=performed)
        if not performed and noted.action != "load":
            if op.inst.name.startswith("flat_"):  # its lanes may reach several buffers
                self._stale.add(None)
            elif touch.buffer:
                self._stale.add(touch.buffer)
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

    def forget(self, batch: Waves) -> None:
        """The batch has lost some of its waves."""
        self._leaders.pop(batch, None)

    def _attempt(
        self, op: Op, batch: Waves, wanted: Callable[[probe.Noted], bool]
    ) -> tuple[probe.Noted | None, bool]:
        self.probe.noted, self.probe.wanted = None, wanted
        try:
            op.step(batch)
        except probe.Skipped:
            return self.probe.noted, False
        return self.probe.noted, True

    def _wanted(self, op: Op, path: Path, noted: probe.Noted) -> bool:
        if self.detail is Detail.DATA:
            return True
        if op.reads & path.unknown:
            return False
        if op.queue == "scalar":
            return True
        if noted.action == "load" and not op.writes:  # a copy into LDS
            return False
        if not probe.names_one_word(noted.access):
            return self.detail is Detail.INDICES and self._may_load_indices(op, noted)
        if noted.in_lds and noted.action != "store":
            words = set(probe.first_addresses(noted.access).tolist()) - {probe.NOWHERE}
            return words <= self._lds_words
        return True

    def _may_load_indices(self, op: Op, noted: probe.Noted) -> bool:
        if noted.action != "load" or noted.in_lds or op.writes.bit_count() > _WIDEST_INDEX:
            return False
        buffer = self.memory.buffer_at(int(probe.first_addresses(noted.access).max()))
        return not op.inst.name.startswith("flat_") and self._stale.isdisjoint((None, buffer))

    def _leaders_of(self, batch: Waves) -> _Leaders:
        if batch not in self._leaders:
            rows = np.sort(np.unique(batch.cohort.rank[batch.waves], return_index=True)[1])
            leaders = copy(batch)
            leaders.choose(batch.waves[rows])
            ranks = batch.cohort.rank[leaders.waves].tolist()
            self._leaders[batch] = _Leaders(rows, ranks, leaders)
            self._leaders[leaders] = _Leaders(np.arange(len(rows)), ranks, leaders)
        return self._leaders[batch]

    def _touch(self, op: Op, batch: Waves, noted: probe.Noted, *, performed: bool) -> Touch:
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
        loads = performed and noted.action == "load"
        return Touch(
            in_lds=noted.in_lds,
            action=noted.action,
            lanes=Access(addresses.take(rows, 0), size, None if on is None else on.take(rows, 0)),
            ranks=ranks,
            waves=batch.waves,
            firsts=firsts,
            on=on,
            performed=performed,
            buffer=None if nowhere else self.memory.buffer_at(address),
            writers=self._writers_of(batch, firsts) if loads and op.coherent else {},
            loaded=batch.scalar[members(op.writes)] if loads and op.queue == "scalar" else None,
            receivers=_receivers(op, batch, rows),
        )

    def _writers_of(self, batch: Waves, addresses: Indices) -> dict[int, Writer]:
        read = zip(batch.waves.tolist(), addresses.tolist(), strict=True)
        return {wave: self._writers[address] for wave, address in read if address in self._writers}


def _receivers(op: Op, batch: Waves, rows: Indices) -> list[int] | None:
    """A descriptor's second group, or M0, begins with a bit for each workgroup of the cluster."""
    if batch.cohort.dispatch.cluster_size == 1 or not op.inst.name.startswith(_MULTICASTS):
        return None
    group = op.inst.operands.get("group1")
    masks = batch.scalar[group.number if group else M0, batch.waves[rows]] & 0xFFFF
    return [max(mask.bit_count(), 1) for mask in masks.tolist()]
