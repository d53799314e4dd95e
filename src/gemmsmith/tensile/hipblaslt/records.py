"""A custom kernel in the MessagePack terms that hipBLASLt loads.

The keys are those of `Serialization/` in TensileLite's host library. See `dialects`.
"""

from collections.abc import Set
from typing import Any, NamedTuple

from gemmsmith.artifacts.library import TunedSize
from gemmsmith.gemm.abi.releases import EARLIEST, Release
from gemmsmith.tensile.datatypes import DataType
from gemmsmith.tensile.hipblaslt.custom import CustomKernel, gflops
from gemmsmith.tensile.hipblaslt.dialects import DIALECTS
from gemmsmith.tensile.problem import ProblemType

Tree = dict[str, Any]


class Loader(NamedTuple):
    """The hipBLASLt that will read the records. It fails on a predicate or a name that it lacks."""

    release: Release = EARLIEST
    words: Set[str] = frozenset()
    """The keys, predicates and activations in its own library, which it must know."""


_TYPE_NAMES = {
    **{"S": "Float", "D": "Double", "H": "Half", "B": "BFloat16", "X": "XFloat32"},
    **{"I": "Int32", "I8": "Int8", "F8": "Float8", "B8": "BFloat8"},
    **{"F8B8": "Float8BFloat8", "B8F8": "BFloat8Float8"},
    **{"F6": "Float6", "B6": "BFloat6", "F4": "Float4", "E8": "E8"},
}
_TENSORS = "ABCD"
_TYPE_PREDICATES = {
    "HighPrecisionAccumulate": "highPrecisionAccumulate",
    "Activation": "activationType",
    "ActivationComputeType": "activationComputeDataType",
    "ActivationNoGuard": "activationNoGuard",
    "UseGradient": "useGradient",
    "UseBias": "useBias",
    "UseE": "useE",
    "StridedBatched": "stridedBatched",
    "GroupedGemm": "groupedGemm",
    "UseScaleAB": "useScaleAB",
    "UseScaleCD": "useScaleCD",
    "UseScaleAlphaVec": "useScaleAlphaVec",
    "Sparse": "sparse",
    "F32XdlMathOp": "f32XdlMathOp",
    "SupportDeviceUserArguments": "supportDeviceUserArguments",
}
"""Each compares a call with that key of the problem type."""
_LATER_SWITCHES = {
    "SwizzleTensorA": "swizzleTensorA",
    "SwizzleTensorB": "swizzleTensorB",
    "UseGateResidual": "useGateResidual",
    "FusedGemmA2A": "fusedGemmA2A",
}
"""A host that has one must keep such calls from our kernels."""
_SOLUTION_PREDICATES = {
    "OperationIdentifierEqual": "operationIdentifier",
    "BiasDataTypeWhiteList": "biasDataTypeWhiteList",
    "BiasSrcWhiteList": "biasSrcWhiteList",
    "AmaxDCheck": "outputAmaxD",
}
_KEY = ("FreeSizeA", "FreeSizeB", "BatchSize", "BoundSize")


def _is(kind: str, value: object) -> Tree:
    return {"type": kind, "value": value}


def _first_of(kind: str, *rows: tuple[Tree, Tree]) -> Tree:
    listed = [{"predicate": predicate, "library": library} for predicate, library in rows]
    return {"type": kind, "rows": listed}


def _name(kind: DataType) -> str:
    return _TYPE_NAMES[kind.letters] + "_fnuz" * (kind.kind == "FNUZ")


def _activation_name(name: str) -> str:
    return "Geluscaling" if name == "scaled_gelu" else name.replace("_", "").capitalize()


def _inputs(problem: ProblemType, release: Release) -> Tree:
    """What is multiplied, and with what scales."""
    if not release.has_mx:
        return {"computeInputType": _name(problem.multiplied)}
    keys: Tree = {"mxScaleFormat": 0}
    for side in "AB":
        keys[f"computeInputType{side}"] = _name(problem.multiplied_as(side.lower()))
        keys[f"mxBlock{side}"], keys[f"mxType{side}"] = problem.block(side.lower()), "E8"
    return keys


def problem_record(problem: ProblemType, release: Release) -> Tree:
    a, b = "lik" if problem.transpose_a else "ilk", "jlk" if problem.transpose_b else "ljk"
    return {
        "operationIdentifier": f"Contraction_l_A{a}_B{b}_Cijk_Dijk",
        "transA": problem.transpose_a,
        "transB": problem.transpose_b,
        **_inputs(problem, release),
        "aType": _name(problem.a.of("a")),
        "bType": _name(problem.b.of("b")),
        "cType": _name(problem.dest),
        "dType": _name(problem.dest),
        "eType": _name(problem.e),
        "computeType": _name(problem.compute),
        "useBeta": True,
        "useBias": problem.bias,
        "biasSrcWhiteList": [_TENSORS.index(problem.bias_source)],
        "useE": problem.use_e,
        "useScaleAB": problem.scale_ab,
        "useScaleCD": problem.scale_cd,
        "useScaleAlphaVec": problem.alpha_vector,
        "biasDataTypeWhiteList": [_name(each) for each in problem.bias_types],
        "highPrecisionAccumulate": problem.wide_sums,
        "useInitialStridesAB": False,
        "useInitialStridesCD": False,
        "stridedBatched": True,
        "groupedGemm": False,
        "useGradient": problem.gradient,
        "activationType": problem.activations.capitalize(),
        "activationArgLength": 2 * problem.activated,
        "activationComputeDataType": _name(problem.compute),
        "activationNoGuard": False,
        "sparse": 0,
        "f32XdlMathOp": _name(problem.f32_as),
        "supportDeviceUserArguments": False,
        "outputAmaxD": problem.amax,
    }


def _type_predicates(problem: Tree, loader: Loader) -> list[Tree]:
    types = [problem[f"{each}Type"] for each in "abcd"]
    types += [name for key, name in problem.items() if key.startswith("computeInputType")]
    tests = {kind: problem[key] for kind, key in _TYPE_PREDICATES.items()}
    for kind, key in _LATER_SWITCHES.items():
        if kind in loader.words or f"problemType.{key}" in loader.words:
            tests[kind] = False
    for side in "AB" if loader.release.has_mx else "":
        tests[f"MXBlock{side}"] = problem[f"mxBlock{side}"]
        if problem[f"mxBlock{side}"]:
            tests[f"DataTypeMXS{side}"] = problem[f"mxType{side}"]
            plain = {f"MXBlockFree{side}": 1, "MXScaleFormat": 0}
            tests |= {kind: value for kind, value in plain.items() if kind in loader.words}
    if "DataTypeE" in loader.words:
        tests["DataTypeE"] = problem["eType"]
    return [_is("TypesEqual", types), *(_is(kind, value) for kind, value in tests.items())]


def _hardware(arch: str, compute_units: int | None) -> Tree:
    processor = _is("Processor", arch)
    both = _is("And", [processor, _is("CUCount", compute_units)])
    return _is("AMDGPU", both if compute_units else processor)


def size_mapping(kernel: CustomKernel) -> Tree:
    config, record = kernel.config, kernel.record
    assert record.tensile is not None
    streamed, scalar_bytes = record.tensile.stream_k, record.problem.scalars.bits // 8
    return {
        "waveNum": record.threads // config["WavefrontSize"],
        "workGroup": config["WorkGroup"],
        "macroTile": [*record.tile[:2], 1],
        "threadTile": config.get("ThreadTile", [1, 1]),
        "matrixInstruction": config.get("MatrixInstruction", [0] * 4)[:4],
        **dict.fromkeys(("grvwA", "grvwB", "gwvwC", "gwvwD"), 1),
        "depthU": config["DepthU"],
        **dict.fromkeys(("staggerU", "staggerUMapping", "staggerStrideShift"), 0),
        "globalSplitUPGR": 16,
        "globalSplitU": 0 if streamed else 1,
        "workGroupMapping": 1,
        "packBatchDims": 0,
        "magicDivAlg": 2,
        "streamK": streamed,
        "streamKAtomic": 0,
        "sourceKernel": False,
        # The host's numbers for a buffer of Stream-K's partial tiles, and for MultipleBuffer.
        "globalAccumulation": 4 if streamed else 2,
        "workspaceSizePerElemC": scalar_bytes,
        "workspaceSizePerElemBias": scalar_bytes * _sums_d(kernel),
        "activationFused": True,
        "CustomKernelName": kernel.name,
        "workGroupMappingXCC": 1,
        "workGroupMappingXCCGroup": -1,
        "globalSplitUCoalesced": False,
        "globalSplitUWorkGroupMappingRoundRobin": False,
    }


def _solution(kernel: CustomKernel, loader: Loader, index: int, more: list[Tree]) -> Tree:
    solution = _common(kernel, loader, index, more)
    release, config = loader.release, kernel.config
    for name, value in DIALECTS[release.name].idle.items():
        part, key = name.split(".")
        solution[part][key] = value
    if release is not EARLIEST:
        needs = bool(kernel.record.tensile and kernel.record.tensile.slot_bytes) or _sums_d(kernel)
        solution["taskPredicate"] = {"type": "WorkspaceCheck" if needs else "TruePred"}
        solution["sizeMapping"]["WaveGroup"] = config["MIWaveGroup"]
    if release.packs_by_name:
        solution["customKernel"] = config["CustomKernel"] | {"generated": False}
        solution["sizeMapping"]["WavefrontSize"] = config["WavefrontSize"]
    return solution


def _sums_d(kernel: CustomKernel) -> bool:
    return kernel.record.takes("bias_terms")


def _common(kernel: CustomKernel, loader: Loader, index: int, more: list[Tree]) -> Tree:
    problem = problem_record(kernel.problem, loader.release)
    support, hardware = kernel.config["InternalSupportParams"], _hardware(kernel.record.arch, None)
    predicates = [_is(kind, problem[key]) for kind, key in _SOLUTION_PREDICATES.items()]
    if choices := kernel.record.epilogue.activations:
        # Within 7, each build has a few more.
        sure = (EARLIEST if loader.release.stream_words == "moving" else loader.release).activations
        names = {choice.name: _activation_name(choice.name) for choice in choices}
        known = [theirs for ours, theirs in names.items() if ours in sure or theirs in loader.words]
        predicates.append(_is("ActivationEnumWhiteList", known))
    if (multiple := kernel.record.multiples.k) > 1:
        predicates.append(_is("BoundSizeMultiple", multiple) | {"index": -1})
    predicates += _type_predicates(problem, loader)
    predicates += [_is("KernelLanguageCompatible", "Assembly"), *more]
    return {
        "name": kernel.name,
        "kernelName": kernel.name,
        "problemType": problem,
        "hardwarePredicate": hardware,
        "problemPredicate": _is("And", predicates),
        "sizeMapping": size_mapping(kernel),
        "internalArgsSupport": {
            "version": support["KernArgsVersion"],
            "gsu": support["SupportUserGSU"],
            "wgm": support["SupportCustomWGM"],
            "staggerU": support["SupportCustomStaggerU"],
            "useUniversalArgs": support["UseUniversalArgs"],
        },
        "debugKernel": False,
        "libraryLogicIndex": 0,
        "index": index,
        "ideals": {},
        "linearModel": {},
    }


def _workspace_checks(kernel: CustomKernel, size: TunedSize, compute_units: int) -> list[Tree]:
    """6.4 has none for Stream-K. Its check for two parts of K can stand for any bytes."""
    assert kernel.record.tensile is not None
    if _sums_d(kernel):
        return [{"type": "WorkspaceCheck", "index": 0, "value": [0, 0, 1]}]
    if not kernel.config["StreamK"]:
        return []
    needed = compute_units * kernel.record.tensile.slot_bytes
    each = -(-needed // (2 * size.m * size.n * size.batch))
    return [{"type": "WorkspaceCheck", "index": 0, "value": [each, 0, 2]}]


def kernel_library(
    kernel: CustomKernel, loader: Loader, first_index: int, compute_units: int
) -> Tree:
    """Its solutions, and a table that picks them for exactly the sizes it was tuned for."""
    solutions, table = list[Tree](), []
    for size in sorted(kernel.sizes, key=lambda each: (each.m, each.n, each.batch, each.k)):
        is_earliest = loader.release is EARLIEST
        checks = _workspace_checks(kernel, size, compute_units) if is_earliest else []
        if checks or not solutions:
            solutions.append(_solution(kernel, loader, first_index + len(solutions), checks))
        key = [size.m, size.n, size.batch, size.k]
        table.append({"key": key, "index": solutions[-1]["index"], "speed": gflops(size)})
    matching = {
        "type": "Matching",
        "properties": [{"type": each, "index": 0} for each in _KEY],
        "table": table,
        "distance": "Equality",
    }
    library = _first_of("Problem", ({"type": "EqualityMatching"}, matching))
    return {"solutions": solutions, "library": library}


def hardware_row(
    arch: str, compute_units: int | None, loader: Loader, leaves: list[tuple[CustomKernel, Tree]]
) -> Tree:
    """For the top of a library's tree. A call that finds nothing in it goes on to the next row."""
    by_operation: dict[str, list[tuple[Tree, Tree]]] = {}
    for kernel, leaf in leaves:
        problem = problem_record(kernel.problem, loader.release)
        rows = by_operation.setdefault(problem["operationIdentifier"], [])
        rows.append((_is("And", _type_predicates(problem, loader)), leaf))
    operations = {
        name: _first_of("Problem", ({"type": "TruePred"}, _first_of("Problem", *rows)))
        for name, rows in by_operation.items()
    }
    library = {"type": "ProblemMap", "property": {"type": "OperationIdentifier"}, "map": operations}
    return {"predicate": _hardware(arch, compute_units), "library": library}
