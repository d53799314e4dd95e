"""Registers that follow from the threads' ids alone, as the addresses of LDS nearly always do.

A value is the bytes of one register in all the waves of a workgroup. Being hashable, it lets each
instruction run once for the same inputs, on every lap of a loop and in every kernel that has it.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from gemmsmith.emu.batch import FIRST_VECTOR_BIT, Array, Batch, Registers, pack_mask, scalar_bits
from gemmsmith.emu.decode import EXEC, TTMP, File, Operand
from gemmsmith.emu.hazards.traits import Traits
from gemmsmith.emu.loading.kernel import LARGEST_WORKGROUP, Kernel
from gemmsmith.emu.machine import Machine
from gemmsmith.emu.naming import value_of
from gemmsmith.emu.op import vector_rows
from gemmsmith.emu.paths.reading import SCALARS, Shared, places_in
from gemmsmith.emu.site import row_of
from gemmsmith.emu.state.dispatch import coordinates

_LANE_OFF = 0x7FFFFFFF
_WAVE_ID_SHIFT = 25  # in ttmp8


def workgroups(kernel: Kernel, machine: Machine) -> list[Lanes]:
    """The workgroup that the metadata asks for or allows: two waves where it sets no limit.

    If its shape is open, a second has other ids in y and z. Only what both meet is certain.
    """
    is_limited = kernel.largest_workgroup < LARGEST_WORKGROUP
    width = kernel.largest_workgroup if is_limited else 2 * kernel.wave_size
    x, y, z = kernel.required_block or (width, 1, 1)
    if not 0 < x * y * z <= LARGEST_WORKGROUP:
        return []
    ids = coordinates(np.arange(x * y * z + -(x * y * z) % kernel.wave_size), (x, y, z))
    is_open = kernel.thread_id_axes > 1 and not kernel.required_block
    shifts = [(0, 0, 0), (0, 1, 1)] if is_open else [(0, 0, 0)]
    return [Lanes(kernel, machine, ids + shift, x * y * z) for shift in shifts]


class Lanes:
    """The registers of one workgroup, as far as they are known on one path.

    Where EXEC depends on an argument, every lane that may be on is taken to be on. A result that
    holds only for such lanes is forgotten once EXEC gains any.
    """

    def __init__(self, kernel: Kernel, machine: Machine, ids: Array, threads: int) -> None:
        size, self._mode = kernel.wave_size, kernel.mode
        self.waves = len(ids) // size
        axes = ids.T[: kernel.thread_id_axes]
        if machine.packed_thread_ids:
            axes = (axes << 10 * np.arange(len(axes))[:, None]).sum(axis=0, keepdims=True)
        start: dict[int, Array] = dict(enumerate(axes, FIRST_VECTOR_BIT))
        start |= enumerate(pack_mask((np.arange(len(ids)) < threads).reshape(-1, size)), EXEC)
        if machine.ids_in_ttmp:
            start[TTMP + 8] = np.arange(self.waves) << _WAVE_ID_SHIFT
        self._values = {place: each.astype(np.uint32).tobytes() for place, each in start.items()}
        self._known = sum(1 << place for place in start)
        self._passing = 0  # of those, the ones that hold only for the lanes now on
        self._exec = scalar_bits(EXEC, size // 32)
        self._all_on = self.lanes_on

    @property
    def lanes_on(self) -> tuple[bytes, ...]:
        """The words of EXEC, with every lane that may be on."""
        return self._stored(self._exec)

    def copy(self) -> Lanes:
        other = copy(self)
        other._values = dict(self._values)
        return other

    def keep_common(self, other: Lanes) -> None:
        """Forget what the other does not agree on."""
        same = (place for place, value in self._values.items() if other._values.get(place) == value)
        self._known &= other._known & sum(1 << place for place in same)

    def get(self, places: int) -> tuple[bytes, ...] | None:
        """The values of a set of registers, if all are known."""
        return None if places & ~self._known else self._stored(places)

    def word(self, operand: Operand, word: int = 0) -> bytes | None:
        """One register of an operand."""
        first = operand.number if operand.file is File.SGPR else FIRST_VECTOR_BIT + row_of(operand)
        return self._values[first + word] if self._known >> first + word & 1 else None

    def execute(self, shared: Shared) -> None:
        op, t = shared.op, shared.traits
        if op.writes & self._exec:
            self._change_exec(shared)
            return
        missing = op.reads & ~self._known
        wanted = op.writes if shared.is_pure else 0
        if wanted and missing & ~self._exec:
            may_be_partial = op.inst.second or t.mask_reads
            wanted = _decided(shared, missing) if may_be_partial else 0
        if wanted and (missing or op.reads & self._passing):
            is_across_lanes = "lane" in t.name or "mbcnt" in t.name or "dpp" in op.inst.variant
            wanted = 0 if is_across_lanes or (missing and wanted & SCALARS) else wanted
        if wanted:
            vectors, is_sure = wanted & ~SCALARS, not missing & self._exec
            is_whole = is_sure and self.lanes_on == self._all_on
            keeps_others = is_sure and not is_whole and not vectors & (self._passing | ~self._known)
            self._compute(shared, op.reads & (self._known | self._exec) | vectors * keeps_others)
            self._passing &= ~vectors
            self._passing |= 0 if is_whole or keeps_others else vectors
        self._known &= ~op.writes | wanted

    def _change_exec(self, shared: Shared) -> None:
        op, t, before = shared.op, shared.traits, self.get(self._exec)
        narrows = t.name.startswith(("v_cmpx", "s_and_saveexec")) or (
            t.name.startswith(("s_and_b", "s_and_not1_b")) and t.role("src0") == self._exec
        )
        if shared.is_pure and not op.reads & ~self._known:
            self._compute(shared, op.reads)
        else:
            # Compilers save EXEC before a test whose result is unknown, and restore it with an OR.
            is_restored = t.name.startswith("s_or_b") and any(
                self.get(t.role(role)) == self._all_on for role in ("src0", "src1")
            )
            self._known &= ~op.writes
            if not narrows:
                self._store(self._exec, self._all_on, known=is_restored)
            saved = t.role("dst") if "saveexec" in t.name else 0
            if before and saved.bit_count() == len(before):
                self._store(saved, before)
        if not narrows:
            self._known, self._passing = self._known & ~self._passing, 0

    def _compute(self, shared: Shared, needs: int) -> None:
        outputs = _run(shared, needs, self._stored(needs), self.waves, self._mode)
        self._store(shared.op.writes, outputs)

    def _stored(self, places: int) -> tuple[bytes, ...]:
        return tuple(map(self._values.__getitem__, places_in(places)))

    def _store(self, places: int, values: tuple[bytes, ...], *, known: bool = True) -> None:
        self._values.update(zip(places_in(places), values, strict=True))
        self._known |= places * known


def _decided(shared: Shared, missing: int) -> int:
    """The results that do not depend on the missing registers."""
    return sum(writes for reads, writes in _parts(shared) if not reads & missing)


@lru_cache(1 << 14)
def _parts(shared: Shared) -> list[tuple[int, int]]:
    """What each half of a dual-issue pair reads and writes.

    A choice between an address and the one that switches a lane off leaves the lane on.
    """
    inst, parts = shared.op.inst, []
    for half in filter(None, (replace(inst, second=None), inst.second)):
        t, first = Traits(half, shared.op.wave_size), half.operands.get("src0")
        switches = t.name.startswith("v_cndmask") and first and first.value == _LANE_OFF
        parts.append((t.values_read if switches else t.reads, t.writes))
    return parts


@lru_cache(1 << 15)
def _run(
    shared: Shared, needs: int, inputs: tuple[bytes, ...], waves: int, mode: int
) -> tuple[bytes, ...]:
    """The emulator's own step."""
    op = shared.op
    registers = _scratch(waves, vector_rows(op.machine), op.wave_size)
    registers.scalar[:] = 0xFFFFFFFF  # a mask that is not known
    for place, value in zip(places_in(needs), inputs, strict=True):
        value_of(registers, place).reshape(-1)[:] = np.frombuffer(value, np.uint32)
    with np.errstate(all="ignore"):
        shared.step()(Batch(registers, np.arange(waves), mode))
    return tuple(value_of(registers, place).tobytes() for place in places_in(op.writes))


_scratch = cache(Registers)
