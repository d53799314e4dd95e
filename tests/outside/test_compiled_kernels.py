"""Kernels that clang and Triton compiled give NumPy's result, and the checker finds nothing."""

import re

import pytest

from tests.support.case import Result
from tests.support.catalogue import CATALOGUE


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(entry, id=name, marks=() if entry.quick else pytest.mark.sweep)
        for name, entry in CATALOGUE.items()
    ],
)
def test_kernel(entry):
    case = entry.build()
    for pattern in entry.contains:
        assert re.search(pattern, case.assembly), f"the compiler no longer emits {pattern}"
    assert case.run() == Result(findings=[], mismatch="")


def test_a_wrong_result_is_noticed():
    case = CATALOGUE["gfx942/opencl/gemm-f32-32"].build()
    assert "are wrong" in case.run(workgroups=[(0, 0, 0)]).mismatch
