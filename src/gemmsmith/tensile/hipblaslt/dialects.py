"""The keys of a solution in each release's library files, by which a library shows its release.

They are those of `Serialization/ContractionSolution.hpp` and `Contractions.py` in TensileLite. A
loader passes over a key that it lacks, so a release's later builds share one row with its first.
"""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.releases import RELEASES, Release

PARTS = ("problemType", "sizeMapping", "internalArgsSupport")
"""Of a solution. A key inside one is written `part.key`."""


class Dialect(NamedTuple):
    signs: frozenset[str]
    """Keys that no earlier release has."""
    idle: Mapping[str, Any]
    """Keys that a loader may require, with values that ask nothing of the host."""
    keys: frozenset[str]
    """Those, and every other that its solutions may have."""


def _in(part: str, names: str) -> list[str]:
    return [f"{part}.{name}" for name in names.split()]


def _after(earlier: Dialect, signs: list[str], idle: Mapping[str, Any], more: list[str]) -> Dialect:
    keys = earlier.keys | {*signs, *idle, *more}
    return Dialect(frozenset(signs), {**earlier.idle, **idle}, keys)


_FIRST_KEYS = (
    *_in(
        "problemType",
        "operationIdentifier transA transB computeInputType aType bType cType dType eType "
        "computeType useBeta useBias biasSrcWhiteList useE useScaleAB useScaleCD useScaleAlphaVec "
        "biasDataTypeWhiteList highPrecisionAccumulate useInitialStridesAB useInitialStridesCD "
        "stridedBatched groupedGemm useGradient activationType activationArgLength "
        "activationComputeDataType activationNoGuard sparse f32XdlMathOp outputAmaxD "
        "supportDeviceUserArguments swizzleTensorA swizzleTensorB",
    ),
    *_in(
        "sizeMapping",
        "waveNum workGroup macroTile threadTile matrixInstruction grvwA grvwB gwvwC gwvwD depthU "
        "staggerU staggerUMapping staggerStrideShift globalSplitUPGR globalSplitU workGroupMapping "
        "packBatchDims magicDivAlg streamK streamKAtomic sourceKernel globalAccumulation "
        "workspaceSizePerElemC workspaceSizePerElemBias activationFused CustomKernelName "
        "workGroupMappingXCC workGroupMappingXCCGroup globalSplitUCoalesced "
        "globalSplitUWorkGroupMappingRoundRobin",
    ),
    *_in("internalArgsSupport", "version gsu wgm staggerU useUniversalArgs"),
)
_OF_6 = Dialect(
    frozenset(_in("sizeMapping", "streamK workGroupMappingXCCGroup")), {}, frozenset(_FIRST_KEYS)
)
_ZEROS = (
    "MathClocksUnrolledLoop synchronizerSizePerWG nonTemporalA nonTemporalB NonTemporalD "
    "customMainLoopScheduling WaveSeparateGlobalReadA WaveSeparateGlobalReadB "
    "UnrollLoopSwapGlobalReadOrder"
)
_ONES = (
    "CUOccupancy PrefetchGlobalRead NumLoadsCoalescedA NumLoadsCoalescedB VectorWidthA "
    "VectorWidthB LocalSplitU"
)
_OFF = "DirectToVgprA DirectToVgprB DirectToLdsA DirectToLdsB"
_OF_7 = _after(
    _OF_6,
    ["taskPredicate"],
    dict.fromkeys(_in("sizeMapping", _ZEROS), 0)
    | dict.fromkeys(_in("sizeMapping", _ONES), 1)
    | dict.fromkeys((*_in("sizeMapping", _OFF), "internalArgsSupport.useSFC"), False),
    ["problemType.metadataLayout", "sizeMapping.WaveGroup"],
)
_OF_DEVELOP = _after(
    _OF_7,
    ["customKernel", "problemType.computeInputTypeA"],
    {"sizeMapping.clusterDim": [1, 1, 1]},
    _in(
        "problemType",
        "computeInputTypeB useGateResidual gateResidualDataTypeWhiteList mxBlockA mxBlockB "
        "mxBlockFreeA mxBlockFreeB mxTypeA mxTypeB mxScaleFormat fusedGemmA2A stochasticRounding "
        "scaleBlockSizeA scaleTypeA scaleZeroPointA int4EncodingA",
    )
    + _in(
        "sizeMapping",
        "WavefrontSize tileProcessingStrategy workAssignment streamKForceDPOnly "
        "prefetchAcrossPersistent adaptiveGemmGSUA adaptiveGemmNTAB temporalHintA temporalHintB "
        "hasTemporalHint useSubtileImpl OneLDSBuffer SourceSwap UnrollMajorLDSA UnrollMajorLDSB "
        "enableLDSTrA enableLDSTrB ExpertSchedulingMode BufferLoad BufferStore",
    )
    + _in(
        "internalArgsSupport",
        "persistentLoopArgsVersion perTileExtraIters arrivalFixup occupancyProbe",
    ),
)
DIALECTS = {"6.4": _OF_6, "7.0": _OF_7, "develop": _OF_DEVELOP}
SIGNS_OUTSIDE_PARTS = ("taskPredicate", "customKernel")
_FIRST_WORD = "Hipblaslt_all"
"""An `activationType` that came after all of 6.4's keys. A loader fails on a word that it lacks."""


def release_of(keys: Set[str], words: Set[str]) -> Release:
    """From all the keys and words of a library's solutions. It raises what fits no release."""
    shown = [name for name, dialect in DIALECTS.items() if dialect.signs <= keys]
    if not shown and _FIRST_WORD not in words:
        lacking = min(_OF_6.signs - keys)
        raise GemmsmithError(
            f"an earlier hipBLASLt, such as that of ROCm 6.2 or 6.3: its solutions lack {lacking}"
        )
    release = RELEASES[shown[-1] if shown else "6.4"]
    if unknown := sorted(keys - DIALECTS[release.name].keys):
        sign = f"its solutions have {', '.join(name[:60] for name in unknown[:8])}"
    elif "Drelu" in words and "drelu" not in release.activations:
        sign = "it has the activation Drelu, which moved the numbers of others"
    else:
        return release
    raise GemmsmithError(f"a later hipBLASLt than {release.name}, and no known one: {sign}")
