"""Every matrix instruction that AMD's matrix instruction calculator knows, placed as it says.

GEMMSMITH_MATRIX_CALCULATOR names a checkout of ROCm/amd_matrix_instruction_calculator.
"""

import os
import re
import runpy
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.support.matrix_bench import Bench, Operands, bits_of, kinds_of, mnemonics

FOLDER = os.environ.get("GEMMSMITH_MATRIX_CALCULATOR")
pytestmark = [pytest.mark.sweep, pytest.mark.skipif(not FOLDER, reason="needs the calculator")]

NAMES = {
    "gfx908": ("cdna1", "InstCalcGfx9"),
    "gfx90a": ("cdna2", "InstCalcGfx9"),
    "gfx942": ("cdna3", "InstCalcGfx9"),
    "gfx1100": ("rdna3", "InstCalcGfx11"),
    "gfx1201": ("rdna4", "InstCalcGfx12"),
}


@cache
def calculator():
    with mock.patch.dict(sys.modules, tabulate=mock.Mock()):  # only its printing needs this
        return runpy.run_path(str(Path(FOLDER) / "matrix_calculator.py"))


def facts_of(arch, mnemonic):
    return calculator()["dict_insts"][NAMES[arch][0]][mnemonic]


def operands_of(arch, mnemonic, wave_size, *, cbsz=0, abid=0, blgp=0, opsel=0, copy=0):
    facts, kinds = facts_of(arch, mnemonic), kinds_of(arch, mnemonic)
    oracle = calculator()[NAMES[arch][1]](mnemonic, facts, wave_size)
    blocks, m, n, k = (facts[key] for key in ("blocks", "m", "n", "k"))

    def places(matrix, rows, columns, size, packed=False):
        lane, bit = np.zeros((2, blocks, rows, columns), int)
        for at in np.ndindex(lane.shape):
            block, row, column = at
            depth = row if matrix == "b" else column * (1 + packed)
            _, text, lanes = oracle._get_reg_lanes(
                matrix, row, column, depth, block, cbsz, abid, blgp * (matrix == "b"), opsel
            )
            register, low = re.fullmatch(r"v(?:\[\d+:)?(\d+)\]?(?:\.\[\d+:(\d+)\])?", text).groups()
            lane[at] = lanes[copy % len(lanes)]
            bit[at] = 32 * int(register) + int(low or 0) + packed * column % 2 * size
        return lane, bit

    sparse = facts["sparse"]
    stored = k // 2 if sparse else k
    a, b = places("a", m, stored, bits_of(kinds[0]), sparse), places("b", k, n, 0)
    d = places("d", m, n, 0)
    return Operands(kinds, a, b, d, d, places("k", m, stored, 2, True) if sparse else None)


def assert_right(arch, mnemonic, wave_size, modifiers, **selection):
    bench = Bench(arch, mnemonic, wave_size, **modifiers)
    operands = operands_of(arch, mnemonic, wave_size, **selection)
    a, b, c = operands.load(bench)
    for copy in range(1, wave_size // 16) if arch == "gfx1100" else ():
        operands_of(arch, mnemonic, wave_size, copy=copy, **selection).load(bench, a, b, c)
    # Broadcasts put several elements in one place, so the last one written is the one that counts.
    if selection.get("cbsz") and not operands.index:
        a = bench.get("src0", operands.kinds[0], *operands.a)
    if selection.get("blgp"):
        b = bench.get("src1", operands.kinds[1], *operands.b)
    np.testing.assert_array_equal(operands.result(bench), a @ b + c, f"{modifiers}")


@pytest.mark.parametrize(
    ("arch", "wave_size", "mnemonic"),
    [
        (arch, wave_size, mnemonic)
        for arch in NAMES
        for wave_size in ((64,) if arch.startswith("gfx9") else (32, 64))
        for mnemonic in mnemonics(arch)
    ],
)
def test_layout(arch, wave_size, mnemonic):
    assert_right(arch, mnemonic, wave_size, {})


@pytest.mark.parametrize(
    ("mnemonic", "modifiers"),
    [
        *(("v_mfma_f32_16x16x4_f32", {"blgp": blgp}) for blgp in range(1, 8)),
        ("v_mfma_f32_32x32x1_2b_f32", {"cbsz": 1, "abid": 1}),
        ("v_mfma_f32_16x16x4_4b_f16", {"cbsz": 1, "abid": 1, "blgp": 3}),
        ("v_mfma_i32_16x16x4_4b_i8", {"cbsz": 2, "abid": 2}),
        *(("v_mfma_f32_4x4x4_16b_bf16", {"cbsz": n, "abid": n - 1}) for n in range(1, 5)),
        *(("v_smfmac_f32_16x16x32_f16", {"abid": abid}) for abid in range(1, 4)),
        ("v_smfmac_f32_32x32x16_bf16", {"cbsz": 1, "abid": 3}),
        ("v_smfmac_i32_32x32x32_i8", {"abid": 1}),
    ],
)
def test_broadcasts_and_index_sets(mnemonic, modifiers):
    assert_right("gfx942", mnemonic, 64, modifiers, **modifiers)


@pytest.mark.parametrize(
    ("mnemonic", "wave_size", "key"),
    [
        ("v_swmmac_f32_16x16x32_f16", 32, 1),
        ("v_swmmac_f32_16x16x32_bf16", 64, 3),
        ("v_swmmac_i32_16x16x32_iu8", 64, 2),
        ("v_swmmac_i32_16x16x32_iu4", 64, 1),
        ("v_swmmac_i32_16x16x64_iu4", 64, 1),
    ],
)
def test_index_key(mnemonic, wave_size, key):
    assert_right("gfx1201", mnemonic, wave_size, {"index_key": key}, opsel=key)


@pytest.mark.parametrize("wave_size", [32, 64])
def test_gfx11_result_in_the_upper_half(wave_size):
    assert_right("gfx1100", "v_wmma_bf16_16x16x16_bf16", wave_size, {"op_sel": 4}, opsel=4)
