"""gfx950's deeper sparse instructions, placed as Composable Kernel declares them.

There (`ck_tile::core::arch::mma`) a lane holds one run of A's K, and two of B's. The matrix
instruction calculator does not know this target.
"""

import re

import numpy as np
import pytest

from tests.support.matrix_bench import Bench, Operands, bits_of, kinds_of, mnemonics


@pytest.mark.parametrize(
    "mnemonic",
    sorted(
        set(filter(re.compile("v_smfmac").match, mnemonics("gfx950"))) - set(mnemonics("gfx942"))
    ),
)
def test_layout(mnemonic):
    side, depth = map(int, re.search(r"x(\d+)x(\d+)", mnemonic).groups())
    kinds, groups = kinds_of("gfx950", mnemonic), 64 // side
    run, bits = depth // groups // 2, bits_of(kinds[0])

    def places(rows, columns, rule):
        return tuple(each[None] for each in rule(*np.indices((rows, columns))))

    def stored(size):
        return places(side, depth // 2, lambda i, k: (k // run * side + i, k % run * size))

    def dense(k, j):
        half, group = np.divmod(k // run, groups)
        return group * side + j, (half * run + k % run) * bits

    def result(i, j):
        block, group = np.divmod(i // 4, groups)
        return group * side + j, (block * 4 + i % 4) * 32

    d, bench = places(side, side, result), Bench("gfx950", mnemonic)
    operands = Operands(kinds, stored(bits), places(depth, side, dense), d, d, stored(2))
    a, b, c = operands.load(bench)
    np.testing.assert_array_equal(operands.result(bench), a @ b + c)
