"""Registers that follow from the threads' ids alone, as the addresses of LDS nearly always do.

A value is the bytes of one register in all the waves of a workgroup. Being hashable, it lets each
instruction run once for the same inputs, on every lap of a loop and in every kernel that has it.
"""

from __future__ import annotations

from functools import cache, lru_cache
from math import prod

import numpy as np

from gemmsmith.emu.batch import FIRST_VECTOR_BIT, Array, Batch, Registers, pack_mask, scalar_bits
from gemmsmith.emu.decode import EXEC, TTMP, File, Operand
from gemmsmith.emu.loading.kernel import LARGEST_WORKGROUP, Kernel
from gemmsmith.emu.machine import Machine
from gemmsmith.emu.naming import value_of
from gemmsmith.emu.op import vector_rows
from gemmsmith.emu.paths.reading import SCALARS, Shared, places_in
from gemmsmith.emu.site import row_of
from gemmsmith.emu.state.dispatch import coordinates

_WAVE_ID_SHIFT = 25  # in ttmp8


def block_of(kernel: Kernel) -> tuple[int, int, int] | None:
    """The workgroup that the metadata asks for or allows. Two waves where it sets no limit."""
    if kernel.required_block:
        x, y, z = kernel.required_block
        return (x, y, z) if x * y * z <= LARGEST_WORKGROUP else None
    if kernel.thread_id_axes > 1 or not kernel.largest_workgroup:
        return None
    is_limited = kernel.largest_workgroup < LARGEST_WORKGROUP
    return (kernel.largest_workgroup if is_limited else 2 * kernel.wave_size, 1, 1)


class Lanes:
    """The registers of one workgroup, as far as they are known on one path."""

    __slots__ = ("_exec", "_full", "_mode", "known", "values", "waves")

    def __init__(self, kernel: Kernel, machine: Machine, block: tuple[int, int, int]) -> None:
        size, self._mode = kernel.wave_size, kernel.mode
        self.waves = -(-prod(block) // size)
        threads = np.arange(self.waves * size)
        ids = coordinates(threads, block).T[: kernel.thread_id_axes]
        if machine.packed_thread_ids:
            ids = (ids << 10 * np.arange(len(ids))[:, None]).sum(axis=0, keepdims=True)
        start: dict[int, Array] = dict(enumerate(ids, FIRST_VECTOR_BIT))
        start |= enumerate(pack_mask((threads < prod(block)).reshape(-1, size)), EXEC)
        if machine.ids_in_ttmp:
            start[TTMP + 8] = np.arange(self.waves) << _WAVE_ID_SHIFT
        self.values = {place: each.astype(np.uint32).tobytes() for place, each in start.items()}
        self.known = sum(1 << place for place in start)
        self._exec, self._full = scalar_bits(EXEC, size // 32), b"\xff" * 4 * self.waves

    def copy(self) -> Lanes:
        other = object.__new__(Lanes)
        other.values, other.known, other.waves = dict(self.values), self.known, self.waves
        other._exec, other._full, other._mode = self._exec, self._full, self._mode
        return other

    def get(self, places: int) -> tuple[bytes, ...] | None:
        """The values of a set of registers, if all are known."""
        return (
            None if places & ~self.known else tuple(map(self.values.__getitem__, places_in(places)))
        )

    def word(self, operand: Operand, word: int = 0) -> bytes | None:
        """One register of an operand."""
        first = operand.number if operand.file is File.SGPR else FIRST_VECTOR_BIT + row_of(operand)
        return self.values[first + word] if self.known >> first + word & 1 else None

    def execute(self, shared: Shared) -> None:
        op = shared.op
        needs = op.reads
        if shared.is_pure and not needs & ~self.known:
            if op.writes & ~SCALARS and not self._is_full(self._exec):
                needs |= op.writes  # for the lanes that are off
            if (inputs := self.get(needs)) is not None:
                outputs = _run(shared, needs, inputs, self.waves, self._mode)
                self.values.update(zip(places_in(op.writes), outputs, strict=True))
                self.known |= op.writes
                return
        if op.writes & self._exec:
            self._change_exec(shared)
        else:
            self.known &= ~op.writes

    def _change_exec(self, shared: Shared) -> None:
        """Compilers save EXEC before a test whose result is unknown, and restore it with an OR."""
        t, before = shared.traits, self.get(self._exec)
        is_restored = (
            t.name.startswith("s_or_")
            and t.writes == self._exec
            and any(t.role(role) and self._is_full(t.role(role)) for role in ("src0", "src1"))
        )
        self.known &= ~shared.op.writes
        saved = t.role("dst") if "saveexec" in t.name else 0
        if before and saved.bit_count() == len(before):
            self.values.update(zip(places_in(saved), before, strict=True))
            self.known |= saved
        elif is_restored:
            self.values.update(dict.fromkeys(places_in(self._exec), self._full))
            self.known |= self._exec

    def _is_full(self, places: int) -> bool:
        return set(self.get(places) or ()) == {self._full}


@lru_cache(1 << 15)
def _run(
    shared: Shared, needs: int, inputs: tuple[bytes, ...], waves: int, mode: int
) -> tuple[bytes, ...]:
    """The emulator's own step."""
    op = shared.op
    registers = _scratch(waves, vector_rows(op.machine), op.wave_size)
    for place, value in zip(places_in(needs), inputs, strict=True):
        value_of(registers, place).reshape(-1)[:] = np.frombuffer(value, np.uint32)
    with np.errstate(all="ignore"):
        shared.step()(Batch(registers, np.arange(waves), mode))
    return tuple(value_of(registers, place).tobytes() for place in places_in(op.writes))


_scratch = cache(Registers)
