"""Problem types, and the requests that they come to."""

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.artifacts.build import build
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.config import type_letters
from gemmsmith.gemm.abi.releases import EARLIEST
from gemmsmith.gemm.generate import generate
from gemmsmith.spec.problem import Size
from gemmsmith.tensile.datatypes import TYPES
from gemmsmith.tensile.document import as_node
from gemmsmith.tensile.problem import read_problem
from gemmsmith.tensile.translation import Usage, request_for
from tests.tensile.files import HALF

ALL = "none,abs,thresholded_relu,gelu,leaky_relu,relu,sigmoid,scaled_tanh,scaled_gelu,silu"
INTEGERS = {"DataType": "I8", "DestDataType": "I", "ComputeDataType": "I"}


def problem(**keys):
    return read_problem(as_node(HALF | keys, "f"))


def translated(usage=None, **keys):
    request, notes = request_for(problem(**keys), "gfx942", usage)
    return request, [note.key for note in notes]


def test_tensile_s_defaults():
    read = read_problem(as_node({"DataType": "half", "HighPrecisionAccumulate": 1}, "f"))
    assert read.stem == "Cij_Aik_Bjk_HHS"
    assert request_for(read, "gfx942").request.layout == "NT"


@pytest.mark.parametrize("spelling", ["b", "B", 7, "7", "bfloat16", "BFloat16"])
def test_spellings_of_a_type(spelling):
    assert problem(DataType=spelling).dest == TYPES["B"]


@pytest.mark.parametrize(
    ("keys", "types", "notes"),
    [
        ({"DataType": "F8B8", "DestDataType": "b"}, ("fp8", "bf8", "bf16"), []),
        ({"DataType": "B8F8N", "DestDataType": "f8"}, ("bf8", "fp8", "fp8"), []),
        ({"DataTypeA": "f8"}, ("fp8", "f16", "f16"), []),
        ({"DataTypeB": "s"}, ("f16", "f32_as_f16", "f16"), []),
        (
            {"DataType": "F8B8", "DataTypeA": "h", "DestDataType": "h"},
            ("f16_as_fp8", "bf8", "f16"),
            [],
        ),
        ({"DataType": "s", "F32XdlMathOp": "x"}, ("xf32", None, "f32"), []),
        ({"ComputeDataType": "h", "HighPrecisionAccumulate": 0}, None, ["ComputeDataType"]),
        (INTEGERS, ("i8", None, "i32"), []),
        (INTEGERS | {"DestDataType": "I8"}, ("i8", None, "i8"), ["ComputeDataType"]),
    ],
)
def test_types(keys, types, notes):
    request, noted = translated(**keys)
    assert (request.type, request.type_b, request.out_type) == (types or ("f16", None, "f16"))
    assert noted == notes


@pytest.mark.parametrize(
    ("keys", "settings", "notes"),
    [
        ({"UseBias": 2, "BiasDataTypeList": ["s"]}, {"bias": "n", "bias_type": "f32"}, []),
        ({"UseBias": True}, {"bias": "m", "bias_type": "f16"}, ["BiasDataTypeList"]),
        ({"UseScaleAlphaVec": 3}, {"alpha_vector": "m"}, ["UseScaleAlphaVec"]),
        ({"UseScaleAB": "vector"}, {"scale_a": "vector", "scale_b": "vector"}, []),
        ({"UseScaleCD": 1}, {"scale_c": "scalar", "scale_d": "scalar"}, []),
        ({"OutputAmaxD": True}, {"amax": "true"}, []),
        ({"Activation": True, "UseE": 1, "DataTypeE": "s"}, {"activation": ALL, "aux": "f32"}, []),
        (
            {"Activation": 1, "ActivationType": "hipblaslt_all"},
            {"activation": "none,gelu,relu"},
            [],
        ),
        (INTEGERS | {"ActivationType": "hipblaslt_all"}, {"activation": "none,relu"}, []),
        (INTEGERS | {"ComputeDataType": "s"}, {"scalars": "f32"}, []),
        (
            {"Gradient": 1, "Activation": 1},
            {"activation": "dgelu,none", "aux": "f16"},
            [],
        ),
        (
            {"Gradient": 1, "UseBias": 1, "BiasSrc": "B", "BiasDataTypeList": ["s"]},
            {"bias_gradient": "b"},
            [],
        ),
        ({"StridedBatched": False}, {"batching": "pointers"}, []),
        ({"GroupedGemm": True}, {"batching": "grouped"}, ["GroupedGemm"]),
        ({"UseInitialStridesCD": True}, {"strided": "true"}, []),
        ({"DestDataType": "f8", "StochasticRounding": 1}, {"rounding": "stochastic"}, []),
        ({"SetConstStrideB": [[2, 0]]}, {}, ["SetConstStrideB"]),
    ],
)
def test_features(keys, settings, notes):
    request, noted = translated(**keys)
    assert (dict(request.settings), noted) == (settings, notes)


def test_the_older_key_for_a_sparse_a():
    assert translated(SparseA=True)[0].sparse


def test_an_activation_that_a_benchmark_runs_is_in_the_kernel():
    request, _ = translated(Usage(activations=("silu",)), ActivationType="hipblaslt_all")
    assert dict(request.settings)["activation"] == "none,gelu,relu,silu"


def test_a_kernel_that_rounds_is_listed_under_the_type_that_asked_for_it():
    asked = problem(DataType="F8", DataTypeA="h", DestDataType="s")
    request = request_for(asked, "gfx942").request
    letters = type_letters(request.planner(Size(1, 1, 1)).problem, EARLIEST)
    assert read_problem(as_node(HALF | letters, "f")) == asked


def test_a_benchmark_s_arguments_pick_the_bias():
    request, _ = translated(Usage(TYPES["S"], 1), UseBias=3)
    assert dict(request.settings) == {"bias": "n", "bias_type": "f32"}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"DataType": "I64"}, "no int64"),
        ({"DataType": "s", "ComputeDataType": "c"}, "one type throughout"),
        ({"DataType": "z", "UseBias": 1}, "complex kernel has no epilogue"),
        ({"Sparse": 2, "GroupedGemm": True}, "B is compressed only"),
        ({"B2BGemm": True}, "B2BGemm"),
        ({"Fp16AltImpl": True}, "Fp16AltImpl"),
        ({"DataType": "s", "F32XdlMathOp": "b"}, "F32XdlMathOp"),
        ({"DataType": "f8", "DataTypeA": "h", "StochasticRounding": 1}, "StochasticRounding"),
        ({"DataType": "f8", "DataTypeB": "h", "UseScaleAB": "Scalar"}, "before it rounds"),
        ({"DestDataType": "f8", "Fp32toFp8SWClip": False}, "always saturate"),
        ({"DataType": "s", "ComputeDataType": "d"}, "f32, which does not hold f64"),
        ({"Activation": 1, "ActivationComputeDataType": "d"}, "f32, which does not hold f64"),
        ({"OutputAmaxD": 1, "DataTypeAmaxD": "h"}, "DataTypeAmaxD"),
        ({"Gradient": 1, "UseBias": 1, "BiasDataTypeList": ["h"]}, "a bias gradient has"),
        ({"UseBias": 1, "BiasDataTypeList": ["I"]}, "reads none of these"),
        ({"ZeroPadA": [[0, 3, 1, 1]]}, "ZeroPadA"),
        ({"MirrorDimsB": [3]}, "MirrorDimsB"),
        ({"OperationType": "ConvolutionForward"}, "convolution"),
        ({"TransposA": 1}, "f:1: unknown problem type key 'TransposA'. Did you mean TransposeA"),
        ({"DataType": 99}, "from 0 to 24"),
        ({"OperationType": "TensorContraction", "IndexAssignmentsA": [0, 3]}, "index 2 is in"),
        ({"OperationType": "TensorContraction", "IndexAssignmentsB": [1, 1]}, "each of them once"),
    ],
)
def test_refusals(keys, reason):
    with pytest.raises(GemmsmithError, match=reason):
        translated(**keys)


def contraction(a, b, count):
    keys = {"IndexAssignmentsA": a, "IndexAssignmentsB": b, "NumIndicesC": count}
    return translated(OperationType="TensorContraction", **keys)[0]


def test_a_contraction_that_is_a_gemm_is_built_as_one():
    request = contraction([0, 3, 2], [1, 3, 2], 3)
    assert (request.layout, request.einsum) == ("NT", None)


@pytest.mark.sweep
def test_a_contraction_has_tensile_s_order_of_indices():
    """Tensile lists the fastest index first, so D[i, j, k] is an array [k, j, i] to NumPy."""
    request = contraction([3, 1, 0, 4], [2, 4, 3], 3)
    kernel = build(*generate(request.with_settings({"split_k": 1}).planner(Size(6, 4, 30))))
    random = np.random.default_rng(0)
    a, b = random.integers(-3, 4, (5, 3, 2, 6)), random.integers(-3, 4, (4, 6, 5))
    result = api.matmul(kernel, a.T, b.T)
    assert (np.einsum("ljim,kml->ijk", a, b) == result.d.T).all()


@pytest.mark.parametrize("keys", [{}, {"UseBias": 3, "Activation": 1, "DataTypeA": "f8"}])
def test_a_problem_type_is_written_as_it_is_read(keys):
    read = problem(**keys)
    assert read_problem(as_node(read.as_map(), "f")) == read


@pytest.mark.parametrize("key", ["DataType", "DestDataType"])
def test_fnuz_is_never_built_as_ocp(key):
    with pytest.raises(GemmsmithError, match="ends in N is FNUZ"):
        request_for(problem(**{"DataType": "F8", key: "f8n"}), "gfx950")
