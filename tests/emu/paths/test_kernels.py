"""Whole kernels have no finding on any path. `benchmarks/paths.py` takes many more."""

import pytest

from benchmarks import paths
from gemmsmith.emu.paths import prove
from tests.support.catalogue import CATALOGUE

pytestmark = pytest.mark.sweep


@pytest.mark.parametrize("name", [name for name, entry in CATALOGUE.items() if entry.quick])
def test_compiled(name):
    code = CATALOGUE[name].build().code()
    assert prove(code, code.kernel()).findings == []


@pytest.mark.parametrize("number", range(6))
def test_generated(number):
    code = paths.generated(number)
    for kernel in code.kernels.values():
        assert prove(code, kernel).findings == []
