"""Scalar registers whose values are the same in every launch: they resolve jumps and branches.

The code is taken to lie at `IMAGE`, so a pointer into it is a pair of constants like any other.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gemmsmith.emu.batch import Batch, Registers, scalar_bits
from gemmsmith.emu.decode import NULL, File, Operand
from gemmsmith.emu.paths.reading import SCALARS, Shared, places_in

IMAGE = 0x7A5E_0000_0000
_WORD = 0xFFFFFFFF


class Constants:
    """Some of a wave's scalar places, with their values."""

    __slots__ = ("known", "values")

    def __init__(self, known: int = 0, values: Mapping[int, int] | None = None) -> None:
        self.known = known
        self.values = dict(values or {})  # by place; stale where that is not `known`

    def copy(self) -> Constants:
        return Constants(self.known, self.values)

    def meet(self, other: Constants) -> bool:
        """Keep what both agree on, and say whether anything was lost."""
        before = self.known
        self.known &= other.known
        for place in places_in(self.known):
            if self.values[place] != other.values[place]:
                self.known ^= 1 << place
        return self.known != before

    def get(self, operand: Operand) -> int | None:
        """An operand's value, if it is known."""
        if operand.file is File.CONSTANT:
            return operand.value
        if (
            operand.file is not File.SGPR
            or scalar_bits(operand.number, operand.width) & ~self.known
        ):
            return None
        return sum(self.values[operand.number + word] << 32 * word for word in range(operand.width))

    def put(self, operand: Operand, value: int) -> None:
        if operand.number != NULL:
            self.known |= scalar_bits(operand.number, operand.width)
            for word in range(operand.width):
                self.values[operand.number + word] = value >> 32 * word & _WORD

    def pointers(self) -> list[tuple[int, int]]:
        """Each pair that points into the image: its first place, and the address."""
        values, known = self.values, self.known
        return [
            (place - 1, values[place - 1])
            for place in places_in(known & known << 1)
            if values[place] == IMAGE >> 32
        ]

    def execute(self, shared: Shared) -> None:
        """Follow an instruction that writes scalar places."""
        op = shared.op
        if shared.results is None or op.reads & ~self.known:
            self.known &= ~shared.may_change
            return
        inputs = tuple([self.values[place] for place in places_in(op.reads)])
        outputs = shared.results.get(inputs) or shared.results.setdefault(
            inputs, _run(shared, inputs)
        )
        self.values.update(zip(places_in(op.writes), outputs, strict=True))
        self.known |= op.writes & SCALARS


def _run(shared: Shared, inputs: tuple[int, ...]) -> tuple[int, ...]:
    """The emulator's own step, on one wave."""
    op = shared.op
    registers = Registers(1, 0, op.wave_size)
    registers.scalar[places_in(op.reads), 0] = inputs
    with np.errstate(all="ignore"):
        shared.step()(Batch(registers, np.arange(1)))
    return tuple(registers.scalar[places_in(op.writes), 0].tolist())
