"""gfx1250's steppings, and what its default kernels keep clear of."""

import numpy as np
import pytest

from gemmsmith import api, emu
from gemmsmith.artifacts.load import load_kernel
from gemmsmith.emu.memory import tensor
from tests.support.gemms import findings_at, kernel, matmul, whole


@pytest.mark.parametrize(
    ("arch", "depth", "processor"),
    [
        ("gfx1250", 64, "gfx1250"),
        ("gfx1250-strict", 64, "gfx1250-strict"),
        ("gfx1250-b0", 128, "gfx1250"),
    ],
)
def test_only_b0_multiplies_128_of_fp8_at_once(arch, depth, processor):
    built = kernel(arch, "fp8")
    assert f"v_wmma_f32_16x16x{depth}_fp8_fp8" in built.assembly
    assert emu.load_code_object(built.code_object).processor == processor
    assert findings_at(built, 35, 33, 300) == []
    assert api.opt(source=built.assembly, passes=["hazards"]).assembly.count(
        "v_nop"
    ) == built.assembly.count("v_nop")


def test_code_for_b0_can_be_checked_for_a0(tmp_path):
    (path := tmp_path / "kernel.s").write_text(kernel("gfx1250-b0", "fp8").assembly)
    assert load_kernel(path).processor == "gfx1250"
    assert load_kernel(path, "gfx1250-strict").processor == "gfx1250-strict"


@pytest.mark.parametrize("layout", ["TN", "NT"])
def test_the_tensor_data_mover_reads_no_line_from_an_odd_address(layout, monkeypatch):
    lines, locate = [], tensor._in_memory

    def watched(words, shape):
        addresses, piece, on, *_ = access = locate(words, shape)
        begins = np.s_[:, :: shape.tile[0] * shape.element // piece]
        read = addresses[begins] if on is None else addresses[begins][on[begins]]
        lines.extend(read.ravel())
        return access

    monkeypatch.setattr(tensor, "_in_memory", watched)
    built = kernel("gfx1250", "i8", layout)
    for m, n, k in ((34, 36, 262), (35, 33, 261)):
        lines.clear()
        a, b = whole(m, k), whole(k, n)
        assert np.array_equal(matmul(built, a, b).d, a @ b)
        assert bool(lines) == (k % 2 == 0) and not any(line % 2 for line in lines)


def test_a0_multiplies_a_whole_scale_block_at_once():
    built = kernel("gfx1250-strict", "fp8", block_scales=True)
    assert "v_wmma_scale_f32_16x16x128_f8f6f4" in built.assembly
    assert "16x16x64" not in built.assembly and findings_at(built, 35, 33, 384) == []


def test_a_lone_wave_has_no_barriers():
    built = kernel("gfx1250", waves="1x1", k_waves=1, feed="tensor", multicast=False)
    assert "s_barrier" not in built.assembly and findings_at(built, 35, 33, 1000) == []
