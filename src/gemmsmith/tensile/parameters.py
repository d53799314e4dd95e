"""Every solution parameter of TensileLite and Tensile: its type, and what becomes of it.

A run's report and the table in docs/tensile.md both come from `TREATMENTS`.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import NamedTuple

from gemmsmith.gemm.options import MOST_SPLITS
from gemmsmith.tensile.document import Node
from gemmsmith.tensile.notes import Verdict

ALGORITHMS = {
    "MultipleBuffer": "workspace",
    "SingleBuffer": "atomic",
    "MultipleBufferSingleKernel": "fused",
}
"""`GlobalSplitUAlgorithm`, and the reduction that each is."""
INTO_D = "AtomicDest"
"""An algorithm that adds rounded parts into D. `atomic` adds exact ones, in a workspace."""

Reader = Callable[[Node], Hashable]
_LARGEST = 4096


def _within(low: int, high: int) -> Reader:
    return partial(Node.integer, low=low, high=high)


def _counts(length: int) -> Reader:
    def read(node: Node) -> tuple[int, ...]:
        if len(node.items()) != length:
            raise node.expected(f"a list of {length} numbers")
        return node.integers(1, _LARGEST)

    return read


def _instruction(node: Node) -> tuple[int, ...]:
    """Empty for a kernel without matrix instructions."""
    if node.integers() in ((), (-1,)):
        return ()
    values = node.integers(1, _LARGEST)
    if len(values) not in (4, 9):
        raise node.expected("4 or 9 numbers, as in [16, 16, 16, 1, 1, 4, 4, 2, 2]")
    rows, columns, _, blocks, *rest = values
    if (rows, columns) not in ((4, 4), (16, 16), (32, 32), (32, 16)) or (rest and blocks % rest[0]):
        raise node.error(
            f"{node.key} {list(values)} names no instruction. They are 4x4, 16x16, 32x16 or "
            "32x32, and the fifth number divides the fourth."
        )
    return values


def _block_k(node: Node) -> int:
    """The older Tensile searches for a block K if it is negative."""
    if (block_k := node.integer(-16, _LARGEST)) == 0:
        raise node.expected("a block K of 1 or more, or -1 for the planner's")
    return block_k


def _wave_size(node: Node) -> int | None:
    if (lanes := node.integer()) not in (-1, 32, 64):
        raise node.expected("32 or 64, or -1 for the target's")
    return lanes if lanes > 0 else None


def _one_of(*names: str) -> Reader:
    return lambda node: node.choice(names) if node.content else names[0]


def _each(read: Reader, names: str) -> dict[str, Reader]:
    """`Name[A,B]` stands for `NameA` and `NameB`."""
    found: dict[str, Reader] = {}
    for name in names.split():
        stem, _, endings = name.rstrip("]").partition("[")
        found |= {stem + ending: read for ending in endings.split(",")}
    return found


_whole, _flags = partial(_each, Node.integer), partial(_each, Node.flag)
_texts, _unread = partial(_each, Node.text), partial(_each, lambda node: None)


class Treatment(NamedTuple):
    verdict: Verdict
    reason: str
    readers: Mapping[str, Reader]


_honoured, _superseded, _rejected = (partial(Treatment, verdict) for verdict in Verdict)

TREATMENTS = (
    _honoured(
        "the tile, the grid of waves and the instruction's side",
        {"MatrixInstruction": _instruction, "MIBlock": _counts(6)}
        | _each(_counts(2), "MIWaveTile MIWaveGroup"),
    ),
    _honoured(
        "the tile and the waves without a matrix instruction; a third number shares K",
        {"WorkGroup": _counts(3), "ThreadTile": _counts(2)},
    ),
    _honoured("the tile's block K", {"DepthU": _block_k}),
    _honoured("`wave`", {"WavefrontSize": _wave_size}),
    _honoured("`--split-k`", {"GlobalSplitU": _within(-1, MOST_SPLITS)}),
    _honoured(
        "`reduction`: "
        + ", ".join(f"{name} is `{ours}`" for name, ours in ALGORITHMS.items())
        + f", and {INTO_D} is `atomic` too",
        {"GlobalSplitUAlgorithm": partial(Node.choice, names=(*ALGORITHMS, INTO_D))},
    ),
    _honoured(
        "`--stream-k`: 1 streams all tiles, the others two rounds; data-parallel is whole tiles",
        {
            "StreamK": _within(0, 5),
            "TileProcessingStrategy": _one_of("None", "DataParallel", "StreamK"),
            "StreamKForceDPOnly": Node.flag,
        },
    ),
    _honoured(
        "`lds_buffers`: 1 is one, 0 two, and -1 the planner's", {"1LDSBuffer": _within(-1, 1)}
    ),
    _honoured("the feed `direct`", _flags("DirectToVgpr[A,B]")),
    _honoured(
        "the feed `lds`: 1 for both operands, 2 for A and 3 for B",
        {"DirectToLds": _within(0, 3)} | _flags("DirectToLds[A,B]"),
    ),
    _honoured("the feed `tensor`: 1 for A, 2 for B and 3 for both", {"TDMInst": _within(0, 3)}),
    _honoured("`stores=lds` if above 0", {"StoreRemapVectorWidth": _within(-1, 16)}),
    _honoured("`addressing=global` if false", _flags("BufferStore")),
    _superseded(
        "the planner takes the widest accesses that the layouts allow",
        _whole(
            "GlobalReadVectorWidth[,A,B] GlobalLoadVectorWidth[A,B] LocalReadVectorWidth[,A,B] "
            "VectorWidth[,A,B] VectorStore StoreVectorWidth VectorAtomicWidth LocalDotLayout "
            "NumLoadsCoalesced[A,B] WaveSeparateGlobalRead[A,B,Metadata] FractionalLoad "
            "ThreadSeparateGlobalRead[A,B] GlobalReadCoalesce[GroupA,GroupB,VectorA,VectorB] "
            "GlobalRead2[A,B] LocalRead2[A,B] LocalWrite2[A,B] SourceSwap "
            "TDM[Split,Fuse,IterateMode] UseGeneralizedNLCOne[A,B,Metadata]"
        ),
    ),
    _superseded(
        "the planner searches for an LDS layout against the counted bank conflicts",
        _whole(
            "LdsPad[A,B,Metadata,MXSA,MXSB] LdsBlockSizePerPad[,A,B,Metadata,MXSA,MXSB] "
            "TransposeLDS[,Metadata] UnrollMajorLDS[A,B] DepthULdsDivisor LDSTrInst MaxLDS "
            "LDSSegment[Interleave,BRotate]"
        ),
    ),
    _superseded(
        "the loop's prefetching, unrolling, order and waits are derived",
        _whole(
            "PrefetchGlobalRead PrefetchLocalRead ClusterLocalRead ScheduleIterAlg InnerUnroll "
            "Schedule[GlobalRead,LocalWrite] ExpandPointerSwap UnrollLoopSwapGlobalReadOrder "
            "SuppressNoLoadLoop OptNoLoadLoop ForceDisableShadowInit OptPreLoopVmcnt LoopDoWhile "
            "UnrollMemFence UnrollIncIsDepthU Extra[MiLatencyLeft,LatencyForLR] "
            "AggressivePerfMode Performance[SyncLocation,WaitLocation,WaitCount] "
            "PrefetchGlobalRead[A,B] PrefetchGL2 HalfPLR UsePLRPack DtlPlusLdsBuf TDMPlusLdsBuf "
            "TDMLoadWaveSync ScheduleGROverBarrier MinGRIncPerMfma SwapGlobalReadOrder "
            "TailloopInNll InitCIterWmma UseCustomMainLoopSchedule UseSubtileImpl "
            "ForceUnrollSubIter SwInstructionPrefetch[,Abs] ExpertSchedulingMode"
        )
        | _each(Node.number, "GlobalReadPerMfma LocalWritePerMfma"),
    ),
    _superseded(
        "the kernel is right at every size and stride, so it needs no promise",
        _whole(
            "AssertFree0ElementMultiple AssertFree1ElementMultiple "
            "AssertSummationElementMultiple Assert[MinApproxSize,AlphaValue,BetaValue,CEqualsD] "
            "LdcEqualsLdd LoopTail MinKForGSU"
        )
        | _each(Node.number, "AssertAI[GreaterThanEqual,LessThanEqual]")
        | _unread(
            "AssertStride[AEqual,BEqual,CEqual,DEqual] "
            "AssertSize[Equal,GreaterThan,LessThan,Multiple] EdgeType"
        ),
    ),
    _superseded(
        "the order of work and the use of the caches are the planner's",
        _whole(
            "WorkGroupMapping[,XCC,XCCGroup] StaggerU[,Stride,Mapping] StreamKXCCMapping "
            "GlobalSplitU[Coalesced,WorkGroupMappingRoundRobin,SummationAssignmentRoundRobin] "
            "NonTemporal[,A,B,C,D,E,WS,Metadata] PersistentKernel[,AlongBatch] "
            "PrefetchAcrossPersistent[,Mode] ReuseAcrossPersistent PersistentXCCMapping "
            "NonTemporal[Gate,MXSA,MXSB] TemporalHint[,A,B,C,D,E,WS,Metadata,Gate,MXSA,MXSB] "
            "NonVolatile[,A,B,C,D,E,WS,Metadata,Gate,MXSA,MXSB] AdaptiveGemmNTAB "
            "ClusterAIDMapping BAddrInterleave KRingShift"
        )
        | _texts("WorkGroupMappingType MemoryModifierFormat ForceStoreSC1")
        | _unread("SpaceFillingAlgo SFCWGM ClusterDim"),
    ),
    _superseded(
        "each workgroup's share of the work follows from its number, with no queue",
        _whole("WorkQueueStealing StreamKWorkStealing")
        | {"WorkAssignment": _one_of("StaticGrid", "DynamicWorkQueue", "Hybrid")},
    ),
    _superseded(
        "addresses and argument loads are derived from the ranges of their values",
        _whole(
            "BufferLoad UseSgprForGRO UseInstOffsetForGRO Use64bShadowLimit[,MX] MagicDivAlg "
            "Preload[KernArgs,KernelArguments] DelayRemainingArguments "
            "Pack[BatchDims,FreeDims,SummationDims,Granularity]"
        ),
    ),
    _superseded(
        "the planner budgets registers, and an allocator places them",
        _whole(
            "MIArchVgpr MaxOccupancy MinVgprNumber MaxVgprNumber TotalVgprNumber "
            "DisableVgprOverlapping VgprForLocalReadPacking"
        )
        | _unread("StinkyTofuRegisterAllocation"),
    ),
    _superseded(
        "the epilogue is one loop inside the kernel",
        _whole(
            "NumElementsPerBatchStore Store[PriorityOpt,SyncOpt] GroupLoadStore InterleaveAlpha "
            "Activation[Fused,FuncCall,Alt] WorkGroupReduction AtomicAddC "
            "StoreCInUnroll[,Interval,Exact,PostLoop] CompactLoopStore PostLoopStoreInNll "
            "AdaptiveGemm"
        ),
    ),
    _superseded(
        "partial sums go through a workspace, and Stream-K adds them in a fixed order",
        _whole(
            "StreamK[Atomic,FixupTreeReduction] GlobalSplitUAtomicAdd DisableAtomicFail "
            "MbskPrefetch[Method,Opt] AdaptiveGemmGSUA StreamKCluster[Reduction,KSplit]"
        ),
    ),
    _superseded(
        "the problem type and the target decide how inputs reach the MFMA or WMMA",
        _whole(
            "Sparse DirectToVgpr[SparseMetadata,MXSA,MXSB] DirectToLdsMetadata ConvertAfterDS "
            "Fp16AltImplRound UseDualFMAC UseF32XEmulation WaveSplitK"
        )
        | _texts("MACInstruction MXLoadInst"),
    ),
    _superseded(
        "MX scales lie as the kernel's own `scale_order` says, and in rows with `--abi tensile`",
        {"MXScaleFormat": _one_of("Auto", "NoSwizzle", "HostPreSwizzle", "InMemorySwizzle")},
    ),
    _superseded(
        "every kernel is generated, in assembly, for the one target",
        _texts("KernelLanguage CustomKernelName")
        | _whole("ReplacementKernel")
        | _unread("ISA InternalSupportParams CustomKernel"),
    ),
    _superseded(
        "the planner decides which tiles can be built",
        _whole("NoReject MacroTileShape[Min,Max]") | _unread("MacroTile"),
    ),
    _superseded(
        "`gemmsmith check` looks for such faults, on the emulator",
        _whole("CheckDimOverflow CheckTensorDimAsserts"),
    ),
    _rejected(
        "any value but 0 leaves out part of the work, so D would be wrong",
        _whole("DebugStreamK DisableKernelPieces"),
    ),
    _rejected("the kernel would never end", _whole("DebugPersistentKernelLoopForever")),
    _rejected(
        "any value but 0 cuts f16 inputs to bf16, and kernels round only to nearest",
        _whole("Fp16AltImpl"),
    ),
)

PARAMETERS = {name: treatment for treatment in TREATMENTS for name in treatment.readers}

DERIVED = frozenset(
    _unread(
        "AssignedDerivedParameters AssignedProblemIndependentDerivedParameters CUCount "
        "CodeObjectVersion DirectToVgprMetadata Enable[F32XdlMathOp,MatrixInstruction] "
        "GlobalWriteVectorWidth GuaranteeNoPartial[A,B,Metadata] Kernel[,NameMin] L1CacheSwizzle "
        "L[SCA,SCB,SPA,SPB,VCA,VCB,VPA,VPB] Lds[BytesNoAmax,InitCVgprs,NumBytes,NumElements] "
        "LdsNumElementsAligned[A,B,Metadata] LdsOffset[A,B,Metadata,A_Blk,B_Blk,Metadata_Blk] "
        "LdsOffsetBias[,GSU,NonGSU] LocalSplitU LocalWriteUseSgpr[A,B] Loop[Iters,Unroll] "
        "MFMA_BF16_1K MIInputPerThread[,A,B,Metadata] MI[OutputVectorWidth,RegPerOut] "
        "MIWaveTile[A,B,Metadata] MacroTile[0,1,A,B] MatrixInst[B,BM,BN,K,M,N] "
        "No[LdsWriteCode,TailLoop] NumElementsPerThread NumGlobalWriteVectorsPerThread "
        "NumLoads[A,B,PerpendicularA,PerpendicularB] NumThreads ProblemType "
        "Packed[C0IdxChars,C0IndicesX,C1IdxChars,C1IndicesX] Solution[Index,NameMin] "
        "SplitGlobalRead SubGroup[0,1,A,B] SynchronizerSizeCheck ThreadTile[0,1,A,B] "
        "ULSGRODoubleG2L UnrollMajorLDSMetadata Valid WorkspaceCheck "
        "allowLRVW[BforTLUandMI,forTLUandMI] EnableMatrixInstructionStore InstSplit MIUseAccVgpr "
        "MIWG[0,1] fractionalPerpOverhang[A,B] BaseName CUOccupancy DeviceNames SolutionUID "
        "MathClocksUnrolledLoop"
    )
)
"""Tensile writes these into a logic file, with others that begin with an underscore."""


def read_parameter(name: str, node: Node) -> Hashable:
    return PARAMETERS[name].readers[name](node)


def shapes_kernel(name: str) -> bool:
    return PARAMETERS[name].verdict is not Verdict.SUPERSEDED
