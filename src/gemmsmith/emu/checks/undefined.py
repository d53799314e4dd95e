"""The `uninitialised` check: bits that nothing wrote, followed to where they matter.

A second register file marks the undefined bits. It is valid only for the registers in a batch's
`suspect` set, so code that touches none of them costs nothing. An instruction that does is run
again with those bits changed, and whatever changes in its result is undefined. That needs no rule
for each instruction, and it is exact for masks, selects, lane moves and the rows of a matrix.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from gemmsmith.emu.batch import (
    SCALAR_PLACES,
    SCC,
    Array,
    Registers,
    members,
    pack_mask,
    scalar_bits,
)
from gemmsmith.emu.checks.report import quote
from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.naming import register_name, register_names, value_of
from gemmsmith.emu.op import Op

if TYPE_CHECKING:
    from gemmsmith.emu.engine.cohort import Cohort
    from gemmsmith.emu.engine.waves import Waves

T = TypeVar("T")

# Undefined bits hold zero. These turn them into -1 or a NaN, and into a huge positive number.
_PROBES = (np.uint32(0xFFFFFFFF), np.uint32(0x7B7B7B7B))
_ALL = np.uint32(0xFFFFFFFF)
_SCALARS = scalar_bits(0, SCALAR_PLACES)


class Undefined:
    """The undefined bits in one cohort's registers."""

    def __init__(self, cohort: Cohort, declared: int) -> None:
        rows, waves, lanes = cohort.registers.vector.shape
        self._cohort = cohort
        self._declared = declared
        self.marks = Registers(waves, rows, lanes)
        self._filled = 0  # registers whose marks have been set up, which waits until they are used
        self._origins: dict[int, tuple[Instruction, str]] = {}

    def step(self, op: Op, batch: Waves) -> None:
        """Execute an instruction that touches a suspect register."""
        if op.pure and not op.reads & batch.suspect and batch.active is None:
            op.step(batch)
            batch.suspect &= ~op.writes
            return
        if op.steers & batch.suspect:
            self._check_steering(op, batch)
        if not op.pure:
            op.step(batch)  # a load marks its own vector results
            batch.suspect &= ~(op.writes & _SCALARS)
        elif op.reads & batch.suspect:
            self._probe(op, batch)
        else:
            op.step(batch)
            self._define_active_lanes(op, batch)

    def marks_of(self, batch: Waves, registers: int, read: Callable[[Waves], T]) -> T | None:
        """What `read` gives on the marks in place of the values, or None if it reads none."""
        if not registers & batch.suspect:
            return None
        self._prepare(batch, registers)
        return self._on_marks(batch, read)

    def mark_loaded(self, batch: Waves, write: Callable[[Waves], None], source: str | None) -> None:
        """Let `write` set the marks of a load's result. `source` names what was undefined."""
        registers = batch.op.writes
        self._prepare(batch, registers)
        self._on_marks(batch, write)
        if source:
            self._origins |= dict.fromkeys(members(registers), (batch.op.inst, source))
        self._settle(batch, registers)

    def join(self, batch: Waves, other: Waves) -> None:
        """Make the marks valid for both batches, wherever they are for either."""
        either = batch.suspect | other.suspect
        for each in (batch, other):
            self._prepare(each, either & ~each.suspect)
        batch.suspect = either

    def report(self, batch: Waves, registers: int, use: str, row: int) -> None:
        """The current instruction puts undefined bits, perhaps from `registers`, to a use."""
        cohort, machine = self._cohort, batch.op.machine
        if cohort.device.report.folds("uninitialised", batch):
            return
        bits = [bit for bit in members(registers & batch.suspect) if self._marks(batch, bit).any()]
        names = register_names(sum(1 << bit for bit in bits), machine) or "LDS"
        if origin := next((self._origins[bit] for bit in bits if bit in self._origins), None):
            reader = quote(cohort.dispatch.code, origin[0])
            cause = (
                f"its value comes from {origin[1]}, which {reader} read before anything wrote it"
            )
        else:
            cause = "nothing has written it in every lane that is used"
        predicate = f"uses {names} for {use}, but {cause}. Write it first on every path."
        cohort.device.report.add("uninitialised", batch, predicate, row)

    def _check_steering(self, op: Op, batch: Waves) -> None:
        bits = members(op.steers & batch.suspect)
        self._prepare(batch, op.steers)
        undefined = np.zeros(batch.count, np.bool_)
        for bit in bits:
            marks = self._marks(batch, bit) != 0
            undefined |= (marks & batch.exec_mask).any(axis=1) if marks.ndim > 1 else marks
        if op.inst.name.startswith("s_cbranch"):
            # A mask with a defined bit set is not zero, whatever its other bits are.
            for bit in members(op.steers):
                undefined &= value_of(batch, bit)[batch.select] & ~self._marks(batch, bit) == 0
        if undefined.any():
            self.report(batch, op.steers, op.steering, int(undefined.argmax()))

    def _define_active_lanes(self, op: Op, batch: Waves) -> None:
        partly = op.writes & batch.suspect & ~_SCALARS & ~op.writes_all_lanes
        self._prepare(batch, partly)
        for bit in members(partly):
            value_of(self.marks, bit)[batch.select] *= ~batch.exec_mask
        batch.suspect &= ~op.writes
        self._settle(batch, partly)

    def _probe(self, op: Op, batch: Waves) -> None:
        sources = op.reads & batch.suspect
        suspects, results = members(op.touches & batch.suspect), members(op.writes)
        self._prepare(batch, op.touches)
        marks = [self._marks(batch, bit).copy() for bit in suspects]
        compared = self._compared(op, batch)
        saved = {bit: value_of(batch, bit)[batch.select].copy() for bit in {*suspects, *results}}
        outcomes = []
        for probe in _PROBES:
            for bit, mark in zip(suspects, marks, strict=True):
                value_of(batch, bit)[batch.select] ^= mark & probe
            outcomes.append(self._outcome(op, batch, results))
            for bit, value in saved.items():
                value_of(batch, bit)[batch.select] = value
        real = self._outcome(op, batch, results)
        for bit, value, first, second in zip(results, real, *outcomes, strict=True):
            value_of(self.marks, bit)[batch.select] = (
                value ^ first | value ^ second | compared.get(bit, 0)
            )
        marked = (bit for bit, mark in zip(suspects, marks, strict=True) if mark.any())
        culprit = next((bit for bit in marked if sources >> bit & 1), None)
        if culprit is not None:
            origin = self._origins.get(culprit) or (op.inst, register_name(culprit, op.machine))
            self._origins |= dict.fromkeys(results, origin)
        self._settle(batch, op.writes)

    def _compared(self, op: Op, batch: Waves) -> dict[int, Array]:
        """A test for equality passes every probe alike, so its result is marked by rule."""
        words = op.inst.name.split("_")
        if len(words) != 4 or not words[1].startswith("cmp") or words[2] not in ("eq", "ne", "lg"):
            return {}
        if words[3][1:] not in ("32", "64") or op.inst.variant:
            return {}
        sources = [self._marks(batch, bit) != 0 for bit in members(op.reads & batch.suspect)]
        if words[0] == "s":
            return {SCC: np.any(sources, axis=0).astype(np.uint32)}
        lanes = np.zeros((batch.count, batch.lanes), np.bool_)
        for marks in sources:
            lanes |= marks if marks.ndim > 1 else marks[:, None]
        packed = pack_mask(lanes & batch.exec_mask)
        return {bit: packed[bit % len(packed)] for bit in members(op.writes)}

    def _outcome(self, op: Op, batch: Waves, results: list[int]) -> list[Array]:
        batch.forget(op.touches)
        batch.exec_changed()
        op.step(batch)
        return [value_of(batch, bit)[batch.select].copy() for bit in results]

    def _marks(self, batch: Waves, bit: int) -> Array:
        marks: Array = value_of(self.marks, bit)[batch.select]
        return marks

    def _prepare(self, batch: Waves, registers: int) -> None:
        """Make the marks of these registers valid for the batch."""
        for bit in members(registers & ~self._filled):
            value_of(self.marks, bit)[:] = 1 if bit == SCC else _ALL
        self._filled |= registers
        for bit in members(registers & ~batch.suspect):
            value_of(self.marks, bit)[batch.select] = 0

    def _settle(self, batch: Waves, registers: int) -> None:
        """Decide from fresh marks which of these registers are suspect."""
        batch.suspect &= ~registers
        for bit in members(registers & self._declared):
            if self._marks(batch, bit).any():
                batch.suspect |= 1 << bit

    def _on_marks(self, batch: Waves, action: Callable[[Waves], T]) -> T:
        values = batch.vector
        batch.vector = self.marks.vector
        try:
            return action(batch)
        finally:
            batch.vector = values
