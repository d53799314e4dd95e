"""The names under `GlobalParameters`. They steer Tensile's build and client, and no kernel."""

_NAMES = """
    AMDGPUArchPath Architecture AsmDebug AssemblerPath BenchmarkDataPath BenchmarkProblemsPath
    BoundsCheck BufferOffsetA BufferOffsetB BufferOffsetC BufferOffsetD BuildIdKind CCompiler
    CEqualD CMakeBuildType CMakeCFlags CMakeCXXFlags CSVExportWinner CSVMergeSameProblemID
    ClientArgs ClientBuildPath ClientExecutionLockPath ClientLogLevel CodeFromFiles
    CodeObjectVersion ConvolutionVsContraction CpuThreads CurrentISA CustomKernelDirectory
    CxxCompiler DataInitSeed DataInitTypeA DataInitTypeAB DataInitTypeAlpha DataInitTypeB
    DataInitTypeBeta DataInitTypeBias DataInitTypeC DataInitTypeD DataInitTypeE
    DataInitTypeScaleA DataInitTypeScaleAlphaVec DataInitTypeScaleB DataInitTypeScaleC
    DataInitTypeScaleD DataInitValueActivationArgs DebugKernel DebugSkipAtomic
    DebugSkipNonAtomic Device DeviceLDS DictLibraryLogic DumpTensors EmbedLibrary EnableAsserts
    EnableDebugA EnableDebugB EnableDebugC EnableHalf EnableMarker EnqueuesPerSync
    ExitAfterKernelGen ExitOnFails ExpandRanges ExpectedValueC ExperimentalLogicDir FlushCount
    FlushMemorySize ForceCExpectedValue ForceGenerateKernel ForceRedoBenchmarkProblems
    ForceRedoLibraryClient ForceRedoLibraryLogic GenerateManifestAndExit GenerateSourcesAndExit
    GranularityThreshold HardwareMonitor HipClangVersion IgnoreAsmCapCache IndexChars
    KeepBuildTmp KernelTime LazyLibraryLoading LibraryClientPath LibraryFormat LibraryLogicPath
    LibraryPrintDebug LibraryUpdateComment LibraryUpdateFile LogicFormat MaxDepthU
    MaxEnqueuesPerSync MaxFileName MaxLDS MaxWorkspaceSize MergeFiles MinFlopsPerSync MinKForGSU
    MinimumRequiredVersion NewClient NumBenchmarks NumElementsToValidate NumMergedFiles
    NumWarmups PackageLibrary PerfModelL2ReadBwMul PerfModelL2ReadHits PerfModelL2WriteHits
    PerfModelReadEfficiency PerformanceMetric PinClocks Platform PreciseKernelTime
    PrintCodeCommands PrintConvolutionUsage PrintIndexAssignments PrintLevel
    PrintSolutionRejectionReason PrintTensorA PrintTensorAmaxD PrintTensorB PrintTensorBias
    PrintTensorC PrintTensorD PrintTensorRef PrintTiming PrintWinnersOnly PristineOnGPU Profiler
    PruneSparseMode ROCmAgentEnumeratorPath ROCmSMIPath RotatingBufferSize RotatingMode
    RuntimeLanguage SaveTemps ScriptPath SeparateArchitectures ShortNames ShowProgressBar
    SleepPercent SolutionSelectionAlg SortProblems SourcePath SplitGSU SupportedISA
    SyncsPerBenchmark UnrollLoopEfficiencyEnable UseUserArgs ValidateLibrary
    ValidationMaxToPrint ValidationPrintValids VerifyManifest WavefrontWidth WorkingPath
    AMDSMIPath AsanBuild Assembler CpuOnly CpuOnlyArch DataInitTypeMXSA DataInitTypeMXSB
    DisableAsmComments DisableSTWaitCnt EmitMainloopTraceMarker EmitOccupancyProbe Experimental
    GenSolTable IcacheRotateCopies IcacheRotateSize LogicFilter LogicPath MXDataGenerator
    MXScaleFormat OffloadBundler OutputPath PrintIndexAssignmentInfo RocProfCounter
    SkipSlowSolutionRatio StinkyTofuCostOutputDir StinkyTofuDebugLevel StinkyTofuDebugPass
    StinkyTofuEnableRemarks StinkyTofuModuleOptions StinkyTofuPassOrderSnapshotJson
    StinkyTofuPrintAfterPass StinkyTofuPrintBeforePass StinkyTofuRegisterAllocationDump
    StinkyTofuTimePasses UseCompression UseEffLike ValidateMetadata WorldFilter
"""
GLOBAL_PARAMETERS = tuple(_NAMES.split())
