"""What later hosts, hipSPARSELt and training pass, packed by hand from TensileLite's source."""

import ml_dtypes
import numpy as np
import pytest

from gemmsmith import api, emu
from tests.tensile.hipblaslt.host import BF16, BIAS_CODES, Tn, buffer, f32, poison, run, u32, whole
from tests.tensile.hipblaslt.test_abi import config_of, kernel


def exact(problem):
    return (problem.product + problem.addend).astype(BF16)


@pytest.mark.parametrize("workgroups", [5, 20])
def test_stream_k_reads_its_grid_from_the_header_and_keeps_to_one_slot_each(workgroups):
    made = kernel(abi="tensile-7.0", stream_k=True)
    problem, counters = Tn(70, 20, 200), emu.Buffer(4096)
    workspace = poison(workgroups * 32 * 16 * 4)
    fields = problem.fields([workspace, counters])
    run(made, (workgroups, 1, 1), [*u32(1, 0, 0, workgroups), *fields])
    assert (problem.read() == exact(problem)).all()
    assert (workspace.read(0, workspace.size) != 0xFF).any()
    assert not counters.read(0, counters.size).any()


@pytest.mark.parametrize(
    ("abi", "code", "formula"),
    [
        ("tensile-7.0", 10, lambda x: x / (1 + np.exp(-x))),
        ("tensile-7.0", 12, lambda x: np.clip(x, -3, 5)),
        ("tensile-develop", 11, lambda x: x / (1 + np.exp(-x))),
        ("tensile-develop", 13, lambda x: np.clip(x, -3, 5)),
    ],
)
def test_each_release_numbers_the_activations_its_own_way(abi, code, formula):
    made, problem = kernel(abi=abi, activation="silu"), Tn(20, 9, 8)
    assert config_of(made)["ProblemType"]["ActivationType"] == "hipblaslt_all"
    run(made, (1, 1, 1), [*u32(1, 1, 0, 1), *problem.fields(), *f32(-3, 5), *u32(code)])
    wanted = formula(problem.product + problem.addend)
    assert np.allclose(problem.read().astype(float), wanted, rtol=2**-7, atol=1e-6)


@pytest.mark.parametrize(("source", "dtype"), [("a", BF16), ("a", np.float32), ("b", np.float16)])
def test_a_bias_gradient_is_stored_over_whatever_was_there(source, dtype):
    problem = Tn(40, 20, 50, batch=2)
    summed = (problem.a if source == "a" else problem.b)[..., :50].astype(float).sum(2)
    gradient = poison(summed.size * np.dtype(dtype).itemsize)
    rest = [gradient, *u32(BIAS_CODES[dtype], summed.shape[1])]
    run(kernel(bias_gradient=source), (8, 1, 1), [*u32(1, 1, 0, 8), *problem.fields(), *rest])
    assert (gradient.read(0, gradient.size).view(dtype) == summed.astype(dtype).ravel()).all()
    assert (problem.read() == exact(problem)).all()


def test_a_bias_gradient_may_be_null():
    problem = Tn(20, 9, 8)
    values = [*u32(1, 1, 0, 1), *problem.fields(), None, *u32(0, 0)]
    run(kernel(bias_gradient="a"), (1, 1, 1), values)
    assert (problem.read() == exact(problem)).all()


def test_the_terms_of_a_gradient_of_d_go_tightly_into_the_workspace():
    problem, terms = Tn(40, 20, 50, batch=2), poison(4 * 2 * 20 * 40)
    run(kernel(bias_gradient="d"), (8, 1, 1), [*u32(1, 1, 0, 8), *problem.fields(), terms])
    wanted = (problem.product + problem.addend).ravel()
    assert (terms.read(0, terms.size).view(np.float32) == wanted).all()


def test_mx_scales_follow_their_operands():

    m, n, k, e4m3 = 40, 20, 160, ml_dtypes.float8_e4m3fn
    made = kernel("gfx950", type="mxfp8", tile="32x16x128")
    a, b = whole(1, (m, k), e4m3), whole(2, (n, k), e4m3)
    powers = [whole(seed, (rows, 8), np.int8) // 2 for seed, rows in ((3, m), (4, n))]
    scales = [buffer((each + np.int16(127)).astype(np.uint8)) for each in powers]
    d = poison(2 * m * n)
    pointers = d, None, buffer(a), scales[0], buffer(b), scales[1]
    strides = u32(m, 0, m, 0, k, 0, 8, 0, k, 0, 8, 0)
    run(made, (4, 1, 1), [*u32(1, 1, 0, 4, m, n, 1, k), *pointers, *strides, *f32(1, 0)])
    a, b = (
        x.astype(float) * 2.0 ** each[:, :5].repeat(32, 1)
        for x, each in zip((a, b), powers, strict=True)
    )
    assert (d.read(0, d.size).view(BF16) == (b @ a.T).astype(BF16).ravel()).all()
    config = config_of(made)
    assert len(config["MatrixInstruction"]) == 4 and config["ProblemType"]["MXBlockB"] == 32
    assert [each["semantic"] for each in config["CustomKernel"]["args"]] == [
        "GemmInfo",
        "InternalArgs",
        "InternalArgs1",
        "NumWorkGroups",
        "SizeFree0",
        "SizeFree1",
        "SizeFree2",
        "SizeSum",
        "AddressD",
        "AddressC",
        "AddressA",
        "AddressMXScaleA",
        "AddressB",
        "AddressMXScaleB",
        "StrideD0",
        "StrideD1",
        "StrideC0",
        "StrideC1",
        "StrideA0",
        "StrideA1",
        "StrideScaleA0",
        "StrideScaleA1",
        "StrideB0",
        "StrideB1",
        "StrideScaleB0",
        "StrideScaleB1",
        "Alpha",
        "Beta",
    ]


def compressed(rows, k):
    """The dense matrix, its kept elements, and a byte of their places for each 8 along K."""
    places = np.sort(np.random.default_rng(5).random((rows, k // 4, 4)).argsort()[..., :2])
    kept, dense = whole(6, (rows, k // 4, 2), BF16), np.zeros((rows, k // 4, 4))
    np.put_along_axis(dense, places, kept.astype(float), 2)
    metadata = (places.reshape(rows, -1, 4) << [0, 2, 4, 6]).sum(2).astype(np.uint8)
    return dense.reshape(rows, k), kept, metadata


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_sparse_a_takes_its_metadata_in_rows(arch):
    m, n, k = 40, 20, 152
    made = api.gemm(arch, tile="32x16x64", sparse=True, abi="tensile", check=False).kernel
    (a, kept, metadata), b, d = compressed(m, k), whole(2, (n, k), BF16), poison(2 * m * n)
    pointers = d, None, buffer(kept), buffer(b), buffer(metadata)
    strides = u32(m, 0, m, 0, k // 2, 0, k, 0, k // 8, 0)
    run(made, (4, 1, 1), [*u32(1, 1, 0, 4, m, n, 1, k), *pointers, *strides, *f32(1, 0)])
    assert (d.read(0, d.size).view(BF16) == (b.astype(float) @ a.T).astype(BF16).ravel()).all()


@pytest.mark.parametrize(
    ("abi", "letters", "count"), [("tensile-6.4", "F8", 9), ("tensile-7.0", "F8N", 4)]
)
def test_a_configuration_is_spelt_for_its_release(abi, letters, count):
    config = config_of(kernel(abi=abi, type="fp8"))
    assert config["ProblemType"]["DataType"] == letters
    assert len(config["MatrixInstruction"]) == count


@pytest.mark.sweep
def test_sparse_b_is_the_transposed_product():
    m, n, k = 20, 40, 152
    settings = {"strided": True, "bias": "n"}
    made = api.gemm("gfx942", tile="32x16x64", sparse=True, abi="tensile", settings=settings).kernel
    (b, kept, metadata), a, d = compressed(n, k), whole(2, (m, k), BF16), poison(2 * (m + 3) * n)
    c, bias = whole(3, (n, m), BF16), whole(4, m, np.float32)
    pointers = d, buffer(c), buffer(a), buffer(kept), buffer(metadata)
    strides = u32(m + 3, 0, m, 0, k, 0, k // 2, 0, k // 8, 0)
    rest = *f32(1, 1), buffer(bias), *u32(0, 0)
    run(made, (4, 1, 1), [*u32(1, 1, 0, 4, m, n, 1, k), *pointers, *strides, *rest])
    wanted = (b @ a.astype(float).T + c.astype(float) + bias).astype(BF16)
    assert (d.read(0, d.size).view(BF16).reshape(n, m + 3)[:, :m] == wanted).all()
    config = config_of(made)
    assert (config["ProblemType"]["Sparse"], config["ProblemType"]["UseBias"]) == (2, 1)
    _, _, _, _, _, each_m, each_n, down, across = config["MatrixInstruction"]
    assert (16 * each_m * down, 16 * each_n * across) == (16, 32)
