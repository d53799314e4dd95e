"""Configurations and logic files of Tensile 5."""

import pytest

from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.tensile.planning import read_source
from tests.tensile.files import HALF, config, logic, planned, solution, write

FIVE = {"MinimumRequiredVersion": "5.0.0"}
MX = {"DestDataType": "b", "MXBlockA": 32, "MXBlockB": 32}


def only_request(tmp_path, document, arch="gfx950", **settings):
    (contest,), tally = planned(write(tmp_path, document), arch, **settings)
    (request,) = contest.requests.values()
    return request, tally


@pytest.mark.parametrize(
    ("keys", "types"),
    [
        ({"DataType": "F4"}, ("mxfp4", None)),
        ({"DataType": "F8", "MacDataTypeA": "F8", "MacDataTypeB": "F4"}, ("mxfp8", "mxfp4")),
        ({"DataType": "B8", "DataTypeB": "B6", "MXBlockA": [1, 32]}, ("mxbf8", "mxbf6")),
        ({"DataType": 19, "DataTypeMXSA": 22}, ("mxfp6", None)),
    ],
)
def test_mx_types(tmp_path, keys, types):
    request, _ = only_request(tmp_path, config(MX | keys, DepthU=[128]))
    assert (request.type, request.type_b) == types


@pytest.mark.parametrize(
    ("forks", "settings"),
    [
        ({"TDMInst": [1]}, {"feed_a": "tensor"}),
        ({"DirectToLds": [3]}, {"feed_b": "lds"}),
        (
            {"TileProcessingStrategy": ["StreamK"], "WorkAssignment": ["Hybrid"]},
            {"stream_k": "true"},
        ),
        ({"StreamK": [3], "StreamKForceDPOnly": [1]}, {"split_k": "1"}),
        ({"GlobalSplitU": [2], "GlobalSplitUAlgorithm": ["AtomicDest"]}, {"reduction": "atomic"}),
        ({"WavefrontSize": [-1], "ClusterDim": [[2, 1]], "SFCWGM": [[[1, 1]]]}, {"wave": "32"}),
    ],
)
def test_later_parameters(tmp_path, forks, settings):
    arch = "gfx950" if "DirectToLds" in forks else "gfx1250"
    request, _ = only_request(tmp_path, config(DepthU=[64], **forks), arch)
    assert settings.items() <= dict(request.settings).items()


def test_a_swizzled_operand_is_shuffled_and_said_to_be(tmp_path):
    request, tally = only_request(tmp_path, config({"SwizzleTensorB": True}))
    assert dict(request.settings)["feed_b"] == "shuffled"
    assert any(
        key == "SwizzleTensorB" and "not Tensile's" in why for _, why, key in tally.parameters
    )


def test_a_sparse_b_exchanges_the_sides(tmp_path):
    problem = {"Sparse": 2, "TransposeA": 0, "UseBias": 1}
    document = config(problem, MatrixInstruction=[[16, 16, 32, 1, 1, 1, 2, 1, 2]], DepthU=[64])
    request, _ = only_request(tmp_path, document, "gfx942")
    assert (request.sparse, request.layout, request.tile) == (True, "TT", "64x16x64")
    assert {("strided", "true"), ("bias", "n")} <= set(request.settings)


def test_a_problem_type_gets_all_its_reasons(tmp_path):
    keys = {"DataType": "F4", "MXBlockA": 16, "DataTypeMXSA": "E5M3", "FusedGemmA2A": True}
    _, tally = planned(write(tmp_path, config(MX | keys)), "gfx950")
    (reason,) = tally.rejected
    assert all(key in reason for key in ("MXBlockA", "DataTypeMXSA", "FusedGemmA2A"))


def test_one_run_names_every_key_that_it_cannot_take(tmp_path):
    first = config({"Novel": 1, "DataType": "q"}, Unheard=[1], DepthU=["deep"], top={"Extra": 1})
    second = logic(solution(UseScaleNew=1), solution(UseScaleNew=1, StreamK=9), problem={"Odd": 1})
    paths = [write(tmp_path, first, "a.yaml"), write(tmp_path, second, "b.yaml")]
    with pytest.raises(GemmsmithError) as raised:
        api.build(paths, tmp_path / "out")
    named = "Extra", "Novel", "DataType", "Unheard", "DepthU", "Odd", "UseScaleNew", "StreamK"
    lines = str(raised.value).splitlines()
    assert all(key in line for key, line in zip(named, lines, strict=True))
    assert not (tmp_path / "out").exists()


def test_the_list_of_keys_has_an_end(tmp_path):
    path = write(tmp_path, config({f"Key{n}": 1 for n in range(150)}))
    with pytest.raises(GemmsmithError, match="Mend these 100 first") as raised:
        api.build(path, tmp_path / "out")
    assert len(str(raised.value).splitlines()) == 101


@pytest.mark.parametrize(
    ("arch", "number", "is_built"),
    [("gfx950", 15, True), ("gfx950", 11, False), ("gfx942", 11, True), ("gfx942", 15, False)],
)
def test_eight_bit_types_are_numbered_by_kind(tmp_path, arch, number, is_built):
    document = logic(solution(), arch=arch, problem={"DataType": number, "DestDataType": 4})
    contests, _ = planned(write(tmp_path, [FIVE, *document[1:]]))
    assert [each.base.type for each in contests] == ["fp8"] * is_built


def test_a_logic_file_that_is_a_map(tmp_path):
    document = FIVE | {
        **{"ArchitectureName": "gfx950", "CUCount": None, "ProblemType": HALF},
        "DefaultSolution": {"DepthU": 64, "GlobalSplitU": 2, "LdsOffsetMXSA": 0},
        "Solutions": [{"MatrixInstruction": [16, 16, 32, 1, 1, 1, 1, 1, 1]}, solution()],
        **{"LibraryType": "Prediction", "ExactLogic": None},
    }
    source = read_source(write(tmp_path, document), None)
    assert [(each.block_k, each.splits) for each in source.solutions] == [(64, 2), (32, 2)]
    assert (source.arch, source.warnings) == ("gfx950", [])


@pytest.mark.parametrize(
    ("skipped", "arch"), [("gfx942 gfx1250", "gfx950"), ("gfx942 gfx950", "gfx1250")]
)
def test_marks_know_the_later_targets(tmp_path, skipped, arch):
    marks = {"TestParameters": {"marks": [f"skip-{name}" for name in skipped.split()]}}
    assert read_source(write(tmp_path, config(top=marks)), None).arch == arch


def test_a_later_file_gets_a_later_abi(tmp_path):
    document = config(top={"GlobalParameters": FIVE}, StreamK=[3])
    request, tally = only_request(tmp_path, document, "gfx942", abi="tensile")
    assert {("abi", "tensile-7.0"), ("stream_k", "true")} <= set(request.settings)
    assert not tally.rejected


def test_a_complex_logic_file_is_read_back_as_the_same_kernel(tmp_path):
    problem = dict.fromkeys(("DataType", "DestDataType", "ComputeDataType"), "c")
    problem |= {"TransposeA": True, "ComplexConjugateA": True}
    document = config(problem, MatrixInstruction=[[16, 16, 4, 1, 1, 1, 2, 2, 1]], DepthU=[8])
    request, _ = only_request(tmp_path, document, "gfx942")
    assert (request.type, request.layout[0], request.tile) == ("c32", "C", "64x64x8")
    api.build(write(tmp_path, document), tmp_path / "out", arch="gfx942", workers=1, check=False)
    (path,) = (tmp_path / "out" / "logic").iterdir()
    (contest,), _ = planned(path, "gfx942")
    assert "MacroTile0: 32" in path.read_text()
    assert list(contest.requests.values()) == [request]
