"""Decides which waits and barriers a kernel needs, for the mutation benchmark.

It shares nothing with the checker but the decoder. It replays one workgroup's recorded
instructions and LDS addresses with every access finishing as late as the waits allow, and looks for
a register that is used early or LDS that is read and written at once.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from gemmsmith import emu
from gemmsmith.emu.decode import NULL, File

_FILE_STARTS = {File.SGPR: 0, File.VGPR: 128, File.AGPR: 2048}
_MEMORY = ("buffer", "tbuffer", "global", "scratch", "flat")
_SIGNALS = ("s_barrier", "s_barrier_signal", "s_barrier_signal_isfirst")
_BARRIER_WAITS = ("s_barrier", "s_barrier_wait")


@dataclass(frozen=True, eq=False)
class Event:
    """An executed instruction. LDS bytes are sets, held as integers."""

    inst: object
    lds_reads: int = 0
    lds_writes: int = 0


def record(code, launch):
    """The events of each wave of the first workgroup."""
    waves = defaultdict(list)

    def note(executed):
        for row, wave in enumerate(executed.waves.tolist()):
            touched = defaultdict(int)
            for action, access in executed.accesses:
                if action in ("lds load", "lds store"):
                    touched[action] |= _bytes_of(access, row, len(executed.waves))
            waves[wave].append(
                Event(executed.instruction, touched["lds load"], touched["lds store"])
            )

    emu.run(code, launch, check=False, workgroups=[(0, 0, 0)], observer=note)
    return list(waves.values())


def _bytes_of(access, row, count):
    starts = np.broadcast_to(access.addresses, (count, access.addresses.shape[1]))[row]
    if access.on is not None:
        starts = starts[np.broadcast_to(access.on, (count, len(starts)))[row]]
    starts = starts[starts < 1 << 20]
    flags = np.zeros(starts.max(initial=0) + access.size, np.bool_)
    flags[starts[:, None] + np.arange(access.size)] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


@cache
def registers(inst, roles=None):
    """The registers in some roles, or in all, as a set held in an integer."""
    found = registers(inst.second, roles) if inst.second else 0
    for role, operand in inst.operands.items():
        is_null = operand.file is File.SGPR and operand.number == NULL
        if operand.file in _FILE_STARTS and not is_null and role in (roles or inst.operands):
            found |= (1 << operand.width) - 1 << _FILE_STARTS[operand.file] + operand.number
    return found


@cache
def counts_of(inst):
    """The count that a wait names for each counter."""
    value = inst.modifier("simm16")
    if inst.name == "s_waitcnt":
        return {name: int(count) for name, count in re.findall(r"(\w+)\((\d+)\)", str(inst))}
    names = re.findall(r"_([a-z]+cnt)", inst.name.removeprefix("s_waitcnt"))
    if not inst.name.startswith("s_wait"):
        return {}
    return dict(zip(names, divmod(value, 256) if len(names) == 2 else [value], strict=False))


@cache
def queue_of(inst, generation):
    """The counter of a memory instruction, and the queue in which it keeps its order, if any."""
    loads = "dst" in inst.operands or "lds" in inst.name or bool(inst.modifier("lds"))
    if inst.encoding == "smem":
        return ("kmcnt" if generation == 12 else "lgkmcnt", None) if loads else None
    if inst.encoding == "ds":
        return "dscnt" if generation == 12 else "lgkmcnt", "lds"
    if inst.encoding == "tensor":
        return "tensorcnt", "tensor"
    if inst.encoding not in _MEMORY or not re.search("load|store|atomic", inst.name):
        return None
    if "async" in inst.name:
        return "asynccnt", "in" if "load" in inst.name else "out"
    if generation == 9 or loads:
        return "loadcnt" if generation == 12 else "vmcnt", "memory"
    return "storecnt" if generation == 12 else "vscnt", "memory"


class _Wave:
    """One wave's replay. An LDS access is live in each phase between barriers that it may reach."""

    def __init__(self, generation):
        self.generation = generation
        self.pending = defaultdict(list)  # by counter and queue: (event, first phase)
        self.signals = self.phase = 0
        self.reads, self.writes = defaultdict(int), defaultdict(int)
        self.loading = self.filling = 0

    def wait(self, counter, count):
        for (name, queue), entries in self.pending.items():
            if name == counter and (queue or not count):
                for event, first in entries[: max(len(entries) - count, 0)]:
                    for phase in range(first, self.signals + 1):
                        self.reads[phase] |= event.lds_reads
                        self.writes[phase] |= event.lds_writes
                del entries[: max(len(entries) - count, 0)]
        self.loading = self.filling = 0
        for entries in self.pending.values():
            for event, _ in entries:
                self._note(event)

    def _note(self, event):
        self.loading |= registers(event.inst, ("dst",))
        self.filling |= 0 if event.inst.encoding == "ds" else event.lds_writes

    def issue(self, event):
        """Whether the instruction uses something that may not have arrived."""
        inst, queue = event.inst, queue_of(event.inst, self.generation)
        used = registers(inst, tuple(role for role in inst.operands if role != "dst"))
        early = (
            used if queue else registers(inst)
        ) & self.loading or event.lds_reads & self.filling
        if queue:
            capacity = 15 if (queue[0], self.generation) == ("lgkmcnt", 9) else 63
            if queue[1] and len(self.pending[queue]) >= capacity:
                self.wait(queue[0], capacity - 1)
            self.pending[queue].append((event, self.phase))
            self._note(event)
        self.signals += inst.name in _SIGNALS
        self.phase += inst.name in _BARRIER_WAITS
        return bool(early)


def has_fault(waves, generation, dropped=(), loosened=None):
    """Replay without the instructions at `dropped`, and with (address, counter) one higher."""
    replays = []
    for events in waves:
        wave = _Wave(generation)
        for event in events:
            address = event.inst.address
            for counter, count in counts_of(event.inst).items():
                wave.wait(counter, count + ((address, counter) == loosened))
            if address not in dropped and wave.issue(event):
                return True
        for counter, _ in list(wave.pending):
            wave.wait(counter, 0)
        replays.append(wave)
    return any(
        written & other.reads.get(phase, 0)
        for wave in replays
        for phase, written in wave.writes.items()
        for other in replays
        if other is not wave
    )
