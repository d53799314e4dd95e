"""Complex GEMMs against NumPy."""

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from tests.support.gemms import kernel, matmul, whole

ARCHS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]


def numbers(*shape):
    parts = whole(2, *shape)
    return parts[0] + 1j * parts[1]


@pytest.mark.parametrize(
    ("arch", "kind", "layout"),
    [("gfx942", "c32", "NC"), ("gfx942", "c64", "CR"), ("gfx1201", "c32", "RT")],
)
def test_ragged_batches_with_conjugates_and_gaps(arch, kind, layout):
    a, b, c = numbers(2, 19, 21), numbers(2, 21, 17), numbers(2, 19, 17)
    built = kernel(arch, kind, layout, "32x32x16")
    result = matmul(built, a, b, c=c, alpha=2 - 1j, beta=3j, lda=23, ldb=22, ldc=20, ldd=25)
    a, b = (x.conj() if letter in "CR" else x for x, letter in zip((a, b), layout, strict=True))
    assert result.d.dtype == {"c32": np.complex64, "c64": np.complex128}[kind]
    assert np.array_equal(result.d, (2 - 1j) * a @ b + 3j * c)


def test_a_factor_is_zero_only_if_both_its_parts_are():
    built, a, b = kernel("gfx942", "c32", "NC", "32x32x16"), numbers(3, 5), numbers(5, 2)
    nans = np.full((3, 2), np.nan)
    assert np.array_equal(matmul(built, a, b, c=nans, alpha=1j, beta=0).d, 1j * a @ b.conj())
    assert np.array_equal(matmul(built, a * np.nan, b, c=a[:, :2], alpha=0).d, a[:, :2])
    with pytest.raises(GemmsmithError, match="there is no C"):
        matmul(built, a, b, beta=1j)
    with pytest.raises(GemmsmithError, match="a complex input at most 2,147,483,648"):
        matmul(built, a, b, lda=1 << 27)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"bias": True}, "fuses nothing"),
        ({"type_b": "f32"}, "all c32 or all real"),
        ({"split_k": 2}, "split_k is for real types"),
        ({"abi": "tensile"}, "abi is for real types"),
        ({"sparse": True}, "are dense"),
        ({"einsum": "ij,jk->ik"}, "a stride apart"),
        ({"type": "f32", "layout": "CN"}, "the types are real"),
    ],
)
def test_what_a_complex_kernel_lacks(options, reason):
    with pytest.raises(GemmsmithError, match=reason):
        api.gemm(**{"arch": "gfx942", "type": "c32"} | options)


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(("kind", "layout"), [("c32", "CN"), ("c64", "NC")])
def test_the_planners_own_kernel_passes_its_check(arch, kind, layout):
    assert not api.gemm(arch=arch, type=kind, layout=layout, size=(96, 80, 64)).findings
