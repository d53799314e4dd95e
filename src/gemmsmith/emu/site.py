"""One instruction being compiled: its operands as functions of a batch.

Semantics are written as `compile(site) -> Step`. That runs once for each distinct
instruction, asks the site for readers and writers, and returns a closure over them:

    def compile_add(site: Site) -> Step:
        a, b, write = site.read("src0"), site.read("src1"), site.write("dst")
        return lambda batch: write(batch, a(batch) + b(batch))

The site notes every register asked for, and the checks for waits, register bounds and undefined
values work from those notes, so semantics hold no checking code. They keep four rules in return:

- Reach registers only through the site, asked at compile time.
- A step is a pure function of what it reads. To follow undefined bits, the checker runs it again
  with those bits changed and compares the results.
- A reader may return a view of the registers. Never change it in place, and finish reading before
  the first write.
- A step serves all instructions with the same bytes, in any code object. One that uses its
  instruction's address sets `is_tied`.

Register banks and relative indexing are resolved before the site is made. Steps run with NumPy's
floating-point warnings off.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from gemmsmith.emu.batch import (
    ACCUMULATORS,
    SCC,
    Array,
    Batch,
    Flags,
    pack_mask,
    scalar_bits,
    unpack_mask,
    vector_bits,
)
from gemmsmith.emu.decode import EXEC, NULL, VCC, File, Instruction, Operand
from gemmsmith.emu.machine import APERTURE_SIZE, PRIVATE_BASE, SHARED_BASE, Machine
from gemmsmith.errors import GemmsmithError

Step = Callable[[Batch], None]
Reader = Callable[[Batch], Array]
Writer = Callable[[Batch, Array], None]
Place = str | Operand
"""An operand, or its role in the instruction."""

_APERTURES = {
    "src_shared_base": SHARED_BASE,
    "src_shared_limit": SHARED_BASE + APERTURE_SIZE - 1,
    "src_private_base": PRIVATE_BASE,
    "src_private_limit": PRIVATE_BASE + APERTURE_SIZE - 1,
    "src_flat_scratch_base_lo": PRIVATE_BASE,
    "src_flat_scratch_base_hi": PRIVATE_BASE >> 32,
}
_THIRTY_TWO = np.uint64(32)


def sgpr(number: int, width: int = 1) -> Operand:
    """An implicit scalar operand, such as `sgpr(M0)` or `sgpr(SCC)`."""
    return Operand(File.SGPR, number, width)


_MASKS = {lanes: (sgpr(EXEC, lanes // 32), sgpr(VCC, lanes // 32)) for lanes in (32, 64)}


def row_of(operand: Operand) -> int:
    """Where a vector or accumulator operand starts in `Registers.vector`."""
    return operand.number + ACCUMULATORS if operand.file is File.AGPR else operand.number


class Site:
    """Hands out readers and writers for one instruction, and notes the registers they touch."""

    def __init__(self, inst: Instruction, machine: Machine, wave_size: int) -> None:
        self.inst = inst
        self.machine = machine
        self.wave_size = wave_size
        self.exec, self.vcc = _MASKS[wave_size]
        self.reads = 0
        self.writes = 0
        self.writes_all_lanes = 0  # vector registers written whatever EXEC holds
        self.is_tied = False  # whether the step holds the address, and so serves no twin

    def unsupported(self, what: str = "") -> GemmsmithError:
        """The error for an instruction, or one feature of it, that is not modelled."""
        subject = f"{what} in `{self.inst}`" if what else f"`{self.inst}`"
        return GemmsmithError(
            f"{subject} at {self.inst.address:#x} is not modelled for {self.machine.arch}. "
            "Use another instruction, or run this kernel on a GPU."
        )

    def refusal(self, what: str) -> Callable[[], GemmsmithError]:
        """`unsupported`, for a step that finds out only when it runs."""
        self.is_tied = True
        return lambda: self.unsupported(what)

    def operand(self, place: Place) -> Operand:
        """The operand in a role."""
        return self.inst.operands[place] if isinstance(place, str) else place

    def read_scalar(self, place: Place, word: int = 0) -> Reader:
        """One 32-bit word of a scalar operand: uint32 [wave], or [1] for a constant."""
        operand = self.operand(place)
        if operand.file is File.SGPR:
            if operand.number == NULL:
                return _constant(0)
            number = operand.number + word
            self.reads |= scalar_bits(number)
            return lambda batch: batch.scalar[number, batch.select]
        if operand.file is File.CONSTANT:
            return _constant(operand.value >> 32 * word)
        if operand.text in _APERTURES:
            return _constant(_APERTURES[operand.text] >> 32 * word)
        if operand.text in ("src_scc", "src_vccz", "src_execz") and word:
            return _constant(0)
        if operand.text == "src_scc":
            return self.read_scalar(sgpr(SCC))
        if operand.text in ("src_vccz", "src_execz"):
            mask = self.read_mask(self.vcc if operand.text == "src_vccz" else self.exec)
            return lambda batch: np.asarray(~mask(batch).any(axis=1), np.uint32)
        raise self.unsupported(f"the operand {operand.text}")

    def read(self, place: Place, word: int = 0) -> Reader:
        """One 32-bit word of any operand: uint32 that broadcasts to [wave, lane]. No modifiers."""
        operand = self.operand(place)
        if operand.file in (File.VGPR, File.AGPR):
            row = row_of(operand) + word
            self.reads |= vector_bits(row)
            return lambda batch: batch.vector[row, batch.select]
        scalar = self.read_scalar(operand, word)
        return lambda batch: scalar(batch)[:, None]

    def read64(self, place: Place) -> Reader:
        """A 64-bit operand: uint64 that broadcasts to [wave, lane]."""
        return _joined(self.read(place), self.read(place, 1))

    def read_scalar64(self, place: Place) -> Reader:
        """A 64-bit scalar operand: uint64 [wave], or [1] for a constant."""
        return _joined(self.read_scalar(place), self.read_scalar(place, 1))

    def read_block(self, place: Place) -> Reader:
        """A run of registers: uint32 [register, wave, lane], or [register, wave] if scalar."""
        operand = self.operand(place)
        if operand.file is File.SGPR:
            places = slice(operand.number, operand.number + operand.width)
            self.reads |= scalar_bits(operand.number, operand.width)
            return lambda batch: batch.scalar[places, batch.select]
        if operand.file not in (File.VGPR, File.AGPR):
            raise self.unsupported(f"the operand {operand.text}")
        rows = slice(row_of(operand), row_of(operand) + operand.width)
        self.reads |= vector_bits(rows.start, operand.width)
        return lambda batch: batch.vector[rows, batch.select]

    def read_derived(self, place: Place, key: Hashable, derive: Callable[[Array], Array]) -> Reader:
        """`derive(read_block(place))`, kept until those registers are written again.

        A matrix operand is unpacked once this way, for all the instructions that use it. `key`
        names what `derive` does.
        """
        operand = self.operand(place)
        block = self.read_block(operand)
        sources = vector_bits(row_of(operand), operand.width)
        slot = (row_of(operand), operand.width, key)

        def read(batch: Batch) -> Array:
            kept = batch.derived.get(slot)
            if kept is None:
                kept = batch.derived[slot] = (sources, derive(block(batch)))
                batch.derived_from |= sources
            return kept[1]

        return read

    def read_mask(self, place: Place) -> Callable[[Batch], Flags]:
        """A lane mask such as VCC or `site.exec`: bool that broadcasts to [wave, lane]."""
        words = [self.read_scalar(place, word) for word in range(self.wave_size // 32)]
        if self.operand(place)[:2] == (File.SGPR, EXEC):
            return lambda batch: batch.exec_mask
        return lambda batch: unpack_mask(np.array([word(batch) for word in words]))

    def write_scalar(self, place: Place, word: int = 0) -> Writer:
        """Writes [wave] to one scalar place. Wider integers are cut to 32 bits."""
        operand = self.operand(place)
        if operand.file is not File.SGPR:
            raise self.unsupported(f"the destination {operand.text}")
        if operand.number == NULL:
            return lambda batch, value: None
        number = operand.number + word
        self.writes |= scalar_bits(number)

        def write(batch: Batch, value: Array) -> None:
            batch.scalar[number, batch.select] = value

        def write_exec(batch: Batch, value: Array) -> None:
            batch.scalar[number, batch.select] = value
            batch.exec_changed()

        return write_exec if number in (EXEC, EXEC + 1) else write

    def write_scalar64(self, place: Place) -> Writer:
        """Writes uint64 [wave] to a pair of scalar places."""
        return _split(self.write_scalar(place), self.write_scalar(place, 1))

    def write(self, place: Place, word: int = 0, *, all_lanes: bool = False) -> Writer:
        """Writes uint32 that broadcasts to [wave, lane] to one vector register, under EXEC.

        To keep half a register or further lanes, read the destination and merge it in.
        """
        row = row_of(self.operand(place)) + word
        return self._vector_writer(row, vector_bits(row), all_lanes)

    def write64(self, place: Place) -> Writer:
        """Writes uint64 that broadcasts to [wave, lane] to a pair of registers, under EXEC."""
        return _split(self.write(place), self.write(place, 1))

    def write_block(self, place: Place, *, all_lanes: bool = False) -> Writer:
        """Writes uint32 [register, wave, lane] to a run of vector registers, under EXEC."""
        operand = self.operand(place)
        row = row_of(operand)
        rows = slice(row, row + operand.width)
        return self._vector_writer(rows, vector_bits(row, operand.width), all_lanes)

    def write_sum(self, place: Place) -> Callable[[Batch, Array, Array], None]:
        """Writes the sum of two 32-bit [register, wave, lane] to every lane, in one pass."""
        operand = self.operand(place)
        block = self.write_block(operand, all_lanes=True)
        rows = slice(row_of(operand), row_of(operand) + operand.width)
        registers = vector_bits(rows.start, operand.width)

        def write(batch: Batch, one: Array, other: Array) -> None:
            if not isinstance(batch.select, slice):
                return block(batch, (one + other).view(np.uint32))
            np.add(one, other, out=batch.vector[rows, batch.select].view(one.dtype))
            if batch.derived_from & registers:
                batch.forget(registers)

        return write

    def write_mask(self, place: Place) -> Callable[[Batch, Flags], None]:
        """Writes bool that broadcasts to [wave, lane] as a lane mask. Lanes that are off get 0."""
        words = [self.write_scalar(place, word) for word in range(self.wave_size // 32)]
        lanes_on = self.read_mask(self.exec)

        def write(batch: Batch, flags: Flags) -> None:
            for write_word, packed in zip(words, pack_mask(flags & lanes_on(batch)), strict=True):
                write_word(batch, packed)

        return write

    def _vector_writer(self, rows: int | slice, registers: int, all_lanes: bool) -> Writer:
        self.writes |= registers
        if all_lanes:
            self.writes_all_lanes |= registers
        else:
            self.reads |= scalar_bits(EXEC, self.exec.width)

        def write(batch: Batch, value: Array) -> None:
            active = None if all_lanes else batch.active
            if active is not None:
                value = np.where(active, value, batch.vector[rows, batch.select])
            batch.vector[rows, batch.select] = value
            if batch.derived_from & registers:
                batch.forget(registers)

        return write


def _constant(value: int) -> Reader:
    array = np.array([value & 0xFFFFFFFF], np.uint32)
    array.flags.writeable = False
    return lambda batch: array


def _joined(low: Reader, high: Reader) -> Reader:
    return lambda batch: high(batch).astype(np.uint64) << _THIRTY_TWO | low(batch)


def _split(low: Writer, high: Writer) -> Writer:
    def write(batch: Batch, value: Array) -> None:
        low(batch, value.astype(np.uint32))
        high(batch, (value >> _THIRTY_TWO).astype(np.uint32))

    return write
