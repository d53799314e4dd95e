"""Exports for the releases after 6.4, against the keys that their loaders require."""

import zlib

import msgpack
import pytest
import yaml

from gemmsmith import api
from gemmsmith.artifacts.library import Library
from gemmsmith.artifacts.moe.listing import LibraryLayer
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from tests.tensile.hipblaslt.test_export import (
    BIASED,
    LAZY,
    MX,
    PLAIN,
    contents,
    library_of,
    problem,
)

SINCE_7 = [
    "waveNum",
    "workGroup",
    "threadTile",
    "macroTile",
    "matrixInstruction",
    "grvwA",
    "grvwB",
    "gwvwC",
    "gwvwD",
    "staggerU",
    "staggerUMapping",
    "depthU",
    "globalSplitUPGR",
    "globalSplitU",
    "staggerStrideShift",
    "workGroupMapping",
    "sourceKernel",
    "globalAccumulation",
    "workspaceSizePerElemC",
    "workspaceSizePerElemBias",
    "workGroupMappingXCC",
    "workGroupMappingXCCGroup",
    "globalSplitUCoalesced",
    "CUOccupancy",
    "globalSplitUWorkGroupMappingRoundRobin",
    "PrefetchGlobalRead",
    "MathClocksUnrolledLoop",
    "synchronizerSizePerWG",
    "nonTemporalA",
    "nonTemporalB",
    "customMainLoopScheduling",
    "NonTemporalD",
    "WaveSeparateGlobalReadA",
    "WaveSeparateGlobalReadB",
    "UnrollLoopSwapGlobalReadOrder",
    "DirectToVgprA",
    "DirectToVgprB",
    "NumLoadsCoalescedA",
    "NumLoadsCoalescedB",
    "WaveGroup",
    "VectorWidthA",
    "VectorWidthB",
    "LocalSplitU",
    "DirectToLdsA",
    "DirectToLdsB",
]
"""Each `mapRequired` of `SizeMapping` in development, which has all of the earlier ones."""
FP8 = problem(
    Request("gfx942", "fp8").with_settings({"activation": "relu"}),
    ("16x16x32", {"split_k": 1}, [(16, 16, 64)]),
)
MAPPING = "TensileLiteLibrary_lazy_Mapping.dat"


def read(path):
    content = zlib.decompress(path.read_bytes()) if path.suffix == ".zlib" else path.read_bytes()
    return msgpack.unpackb(content, strict_map_key=False)


def write_stock(folder, release, activations=("None", "Silu"), **problem_keys):
    """7 shares a mapping between architectures. In development each has a folder, compressed."""
    is_7 = release == "7.0"
    inputs = {"computeInputType" if is_7 else "computeInputTypeA": "Half"}
    listed = {"type": "ActivationEnumWhiteList", "value": list(activations)}
    solution = {
        **{"index": 41, "kernelName": "stock", "taskPredicate": {"type": "TruePred"}},
        "problemType": {**inputs, "swizzleTensorA": False, **problem_keys},
        "sizeMapping": dict.fromkeys(SINCE_7, 0),
        "problemPredicate": {"type": "And", "value": [listed]},
        **({} if is_7 else {"customKernel": {}}),
    }
    files = {
        LAZY: {"solutions": [], "library": {"type": "Hardware", "rows": []}},
        "TensileLibrary_HH_gfx942.dat": {"solutions": [solution]},
    }
    if is_7:
        files["TensileLibrary_HH_gfx950.dat"] = {"solutions": [solution | {"index": 77}]}
        files[MAPPING] = {41: "TensileLibrary_HH_gfx942", 70: "TensileLibrary_HH_gfx950"}
    else:
        files[MAPPING.replace("lazy", "lazy_gfx942")] = {41: "TensileLibrary_HH_gfx942"}
    inner = folder if is_7 else folder / "gfx942"
    inner.mkdir(parents=True)
    for name, tree in files.items():
        packed = msgpack.packb(tree)
        path = inner / (name if is_7 else f"{name}.zlib")
        path.write_bytes(packed if is_7 else zlib.compress(packed))
    return folder


def merged(tmp_path, stock, *problems, **options):
    """The result, and the solutions that the copy's mapping leads to by index."""
    before, library = contents(stock), library_of(tmp_path / "lib", *problems)
    result = api.export(library, tmp_path / "out", merge=stock, check=False, workers=1, **options)
    assert contents(stock) == before
    (mapping,) = (tmp_path / "out").rglob("*_Mapping.dat*")
    found = {}
    for index, stem in read(mapping).items():
        if "gemmsmith" in stem:
            assert mapping.with_name(f"{stem}.co").is_file()
            found[index] = read(mapping.with_name(f"{stem}.dat"))["solutions"][0]
    return result, found


def predicates(solution):
    return {each["type"]: each["value"] for each in solution["problemPredicate"]["value"]}


def test_a_merge_into_7(tmp_path):
    result, found = merged(tmp_path, write_stock(tmp_path / "stock", "7.0"), FP8, BIASED)
    assert "ROCm 7.0" in result.release and list(found) == [78, 79]
    for index, solution in found.items():
        assert solution["index"] == index and set(SINCE_7) <= solution["sizeMapping"].keys()
        assert solution["taskPredicate"] and solution["internalArgsSupport"]["useSFC"] is False
        assert predicates(solution)["SwizzleTensorA"] is False
        assert solution["sizeMapping"]["streamK"] == 0
    assert result.reshared == 3
    tests = next(each for each in map(predicates, found.values()) if not each["UseBias"])
    assert tests["TypesEqual"] == [*["Float8_fnuz"] * 2, *["BFloat16"] * 2, "Float8_fnuz"]
    assert tests["ActivationEnumWhiteList"] == ["None", "Gelu", "Relu", "Sigmoid", "Silu"]


def test_a_merge_in_development(tmp_path):
    result, found = merged(tmp_path, write_stock(tmp_path / "stock", "develop"), MX, BIASED)
    assert result.skipped == [] and list(found) == [42, 43, 44]
    master = read(tmp_path / "out/library/gfx942" / f"{LAZY}.zlib")
    assert master["library"]["rows"][0]["library"]["type"] == "ProblemMap"
    (scaled,) = (each for each in found.values() if each["problemType"]["mxBlockA"])
    tests = predicates(scaled)
    assert tests["TypesEqual"] == [*["Float4"] * 2, *["BFloat16"] * 2, *["Float4"] * 2]
    assert (tests["MXBlockB"], tests["DataTypeMXSB"], tests["BoundSizeMultiple"]) == (32, "E8", 32)
    for solution in found.values():
        described = solution["customKernel"]
        assert described["name"] == solution["kernelName"] and not described["generated"]
        is_streamed = described["grid"][0] == "StreamKNoBatch"
        assert is_streamed == (solution["sizeMapping"]["streamK"] == 3)
        assert is_streamed == (solution["taskPredicate"]["type"] == "WorkspaceCheck")
        assert solution is scaled or predicates(solution)["MXBlockA"] == 0


def test_mx_is_left_out_where_it_would_be_given_swizzled_scales(tmp_path):
    stock = write_stock(tmp_path / "stock", "develop", mxScaleFormat=1)
    result, found = merged(tmp_path, stock, MX, PLAIN)
    assert len(found) == 1 and "swizzled" in result.skipped[0]


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({"newKey": 1}, {}, "of libhipblaslt.so.9.1, is from a later .* problemType.newKey"),
        ({"activations": ["Drelu"]}, {}, "has the activation Drelu"),
        ({}, {"release": "6.4"}, "is of the release 7.0, not 6.4"),
        ({}, {"release": "9.9"}, "unknown release of hipBLASLt '9.9'.* 6.4, 7.0, develop"),
    ],
)
def test_an_unknown_release_is_refused_by_name(tmp_path, changes, options, reason):
    stock = write_stock(tmp_path / "rocm/hipblaslt/library", "7.0", **changes)
    (tmp_path / "rocm/libhipblaslt.so.9.1").touch()
    with pytest.raises(GemmsmithError, match=reason):
        merged(tmp_path, stock, PLAIN, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arch", "release", "version", "number"),
    [
        ("gfx942", "7.0", "5.0.0", 11),
        ("gfx950", None, "5.0.0", 15),
        ("gfx1201", None, "4.33.0", 11),
    ],
)
def test_logic_files_number_types_as_their_release(tmp_path, arch, release, version, number):
    tuned = problem(Request(arch, "fp8"), ("16x16x128", {"split_k": 1}, [(16, 16, 64)]))
    library = library_of(tmp_path / "lib", tuned, arch=arch)
    result = api.export(library, tmp_path / "out", release=release, check=False, workers=1)
    logic = yaml.safe_load((tmp_path / "out" / result.logic[0]).read_text())
    assert (logic[0]["MinimumRequiredVersion"], logic[4]["DataType"]) == (version, number)
    again = api.build(tmp_path / "out" / result.logic[0], tmp_path / "b", check=False, workers=1)
    assert "_16x16x128" in again.kernels[0]


def test_moe_layers_are_said_to_be_left_out(tmp_path):
    plain = library_of(tmp_path / "lib", PLAIN)
    layers = [LibraryLayer.model_construct(sizes=[])]
    library = Library(plain.path, plain.index.model_copy(update={"layers": layers}))
    result = api.export(library, tmp_path / "out", check=False, workers=1)
    assert len(result.kernels) == 1 and result.skipped[0].startswith("1 MoE layer: ")
    only = Library(plain.path, library.index.model_copy(update={"problems": []}))
    with pytest.raises(GemmsmithError, match="nothing for hipBLASLt: 1 MoE layer"):
        api.export(only, tmp_path / "other")
