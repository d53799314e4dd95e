"""Where fragments and sums lie on a target whose registers come in banks.

An instruction names a bank for its destination and each source, through a mode that costs an
instruction to change. A read of LDS needs no change if its destination shares a bank with the sums
being added to, and its address one with the multiply's first input. So each side's fragments lie
beside a few columns of sums, and are read while those columns are multiplied.
"""

from dataclasses import replace
from itertools import groupby

from gemmsmith.gemm.tiling import Bank, Tiling
from gemmsmith.ir.registers import BANK_SIZE

_ADDRESS_REGISTERS = 16
_MOST_READS_PER_MULTIPLY = 8
"""In registers."""


def banked(tiling: Tiling, column_registers: int, *, b_is_first: bool, beside: int) -> Tiling:
    """Unchanged if no such arrangement fits. `beside` registers must lie in the first bank too."""
    sides, start = {}, 0
    for number, side in enumerate(tiling.sides[:: -1 if b_is_first else 1]):
        one_set = side.count * side.port.registers
        room = BANK_SIZE - side.sets * one_set - (0 if number else _ADDRESS_REGISTERS + beside)
        count = min(room // column_registers, (tiling.b.count - start) // (2 - number))
        if side.sets != 2 or count * tiling.a.count * _MOST_READS_PER_MULTIPLY < one_set:
            return tiling
        sides[side.name] = replace(side, bank=Bank(number, range(start, start + count)))
        start += count
    return replace(tiling, a=sides["a"], b=sides["b"])


def column_groups(tiling: Tiling) -> list[tuple[int | None, int]]:
    """Runs of columns of sums that lie together: the bank that each needs, and its length."""
    banks = {
        column: side.bank.number
        for side in tiling.sides
        if side.bank
        for column in side.bank.columns
    }
    return [(bank, len(list(run))) for bank, run in groupby(range(tiling.b.count), banks.get)]
