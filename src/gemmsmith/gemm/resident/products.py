"""The multiplies of one fragment of B with a wave's rows of A, step after step."""

from collections.abc import Sequence

from gemmsmith.gemm.plan import Plan
from gemmsmith.lang import Kernel, Value
from gemmsmith.lang.tile.mac.base import Step
from gemmsmith.lang.tile.mac.block_scaled import BlockScaledMac, merged

_RING, _LAG = 4, 2
"""Pairs of fragments: registers for so many products, each scaled so many after it is begun."""


class Products:
    """Columns and steps count through the unrolled loop. Columns take turns at two accumulators."""

    def __init__(self, plan: Plan, k: Kernel, resident: Sequence[Sequence[Value]]) -> None:
        self.k, self.tiling, self.mac, self.resident = k, plan.tiling, plan.mac, resident
        self.size = plan.column_registers // plan.tiling.a.count
        self._sums = [self._cleared(plan.column_registers, "accumulator") for _ in range(2)]

    def _cleared(self, count: int, name: str) -> Value:
        """The first column's turn finishes the one before it, which does not exist."""
        registers = self.k.registers(count, name)
        self.k.move(registers.reg, 0)
        return registers

    @property
    def settling(self) -> float:
        """Steps into the next column, after which the first of a column's sums can be read."""
        return _LAG / (self.tiling.a.count * self.mac.atom.instructions)

    def sums(self, column: int) -> list[Value]:
        return self._sums[column % 2].split(self.size)

    def multiply(self, number: int, read: Sequence[Value]) -> None:
        """`read` is what came from LDS for this step."""
        column, step = divmod(number, len(self.resident))
        operands = Step(self.tiling, 0, self.resident[step], read[:1], {}, fresh=step == 0)
        self.mac.multiply(self.k, [self.sums(column)], operands)

    def finish(self, number: int) -> None:
        """In place of that step."""


class ScaledProducts(Products):
    """A step is a whole block of scales. A product is scaled while later ones are multiplied."""

    def __init__(
        self, plan: Plan, k: Kernel, resident: Sequence[Sequence[Value]], scales: Value
    ) -> None:
        """`scales` has A's for each step, in the lane of that number."""
        super().__init__(plan, k, resident)
        assert isinstance(plan.mac, BlockScaledMac)
        self.mac, self._count = plan.mac.inner, plan.tiling.a.count
        self._a_scales = [k.from_lane(scales, n).named("a_scale") for n in range(len(resident))]
        self._partials = self._cleared(_RING * self.size, "partial").split(self.size)
        self._scales = self._cleared(2, "scale").split(1)

    @property
    def settling(self) -> float:
        return _LAG / self._count

    def multiply(self, number: int, read: Sequence[Value]) -> None:
        k, step, (fragment, scale) = self.k, number % len(self.resident), read
        for row, a in enumerate(self.resident[step]):
            pair = number * self._count + row
            operands = Step(self.tiling, 0, [a], [fragment], {}, fresh=True)
            with k.aside() as multiplies:
                self.mac.multiply(k, [[self._partials[pair % _RING]]], operands)
            with k.aside() as folds:
                self._fold(pair - _LAG)
            k.blocks[-1].instructions += merged(multiplies, folds)
            if row == _LAG - 1:
                into = self._scales[number % 2].reg
                self.k.valu("v_mul_f32", self._a_scales[step].reg, scale.reg, into=into)

    def finish(self, number: int) -> None:
        for pair in range(number * self._count - _LAG, number * self._count):
            self._fold(pair)

    def _fold(self, pair: int) -> None:
        number, row = divmod(pair, self._count)
        column, step = divmod(number, len(self.resident))
        sums, partials = self.sums(column)[row].split(1), self._partials[pair % _RING].split(1)
        for total, partial in zip(sums, partials, strict=True):
            mnemonic = "v_fmac_f32" if step else "v_mul_f32"
            self.k.emit(mnemonic, total.reg, partial.reg, self._scales[number % 2].reg)
