"""Writing a library logic file, and a kernel's plan as a Tensile solution."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from gemmsmith.gemm.abi.config import spelt_out_shape, transposed
from gemmsmith.gemm.abi.releases import EARLIEST, Release
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.work.kinds import SplitK, StreamK
from gemmsmith.isa.matrix import MatrixOp, matrix_ops
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.spec.formats import XF32, find_format
from gemmsmith.tensile.architecture import Schedule, isa_of, schedule_for
from gemmsmith.tensile.parameters import ALGORITHMS
from gemmsmith.tensile.problem import ProblemType

_VERSIONS = {4: "4.33.0", 5: "5.0.0"}
_WITHOUT_SIZES = ("FreeSize", "Prediction")
LIBRARY_TYPES = ("Equality", "GridBased", *_WITHOUT_SIZES)

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Row(NamedTuple):
    sizes: tuple[int, ...]
    """One for each index: M, N, batch and K in a batched GEMM."""
    solution: int
    """A position in the list of solutions."""
    gflops: float


def uses_matrix_unit(plan: Plan) -> bool:
    return any(op.mnemonic == plan.mac.atom.name for op in matrix_ops(plan.target))


def solution_for(plan: Plan, problem: ProblemType, release: Release = EARLIEST) -> dict[str, Any]:
    """The parameters from which Tensile derives this plan's tile, workgroup and share of K."""
    work, partials = plan.work, plan.sink.partials
    algorithms = {reduction: name for name, reduction in ALGORITHMS.items()}
    reduction = partials.reduction if partials and isinstance(work, SplitK) else "workspace"
    is_matrix, feeds = uses_matrix_unit(plan), (plan.feed_a.kind, plan.feed_b.kind)
    solution = {
        "KernelLanguage": "Assembly",
        "CustomKernelName": "",
        "ISA": isa_of(plan.target),
        "WavefrontSize": plan.target.wave_size,
        **(_by_fragments(plan, problem) if is_matrix else _by_threads(plan)),
        "MacroTile0": plan.tile[0],
        "MacroTile1": plan.tile[1],
        "DepthU": plan.tile[2],
        "1LDSBuffer": int(plan.lds_buffers == 1),
        "DirectToVgprA": plan.feed_a.kind == "direct",
        "DirectToVgprB": plan.feed_b.kind == "direct",
        "DirectToLds": "lds" in feeds,
        "StoreRemapVectorWidth": 4 if plan.sink.through_lds else 0,
        "GlobalSplitU": work.splits if isinstance(work, SplitK) else 1,
        "GlobalSplitUAlgorithm": algorithms[reduction],
        "StreamK": (1 if work.form == "all" else 2) if isinstance(work, StreamK) else 0,
        # With its own defaults for these, Tensile would reject many a block K.
        "StaggerU": 0,
        "StaggerUStride": -1,
        "PrefetchGlobalRead": 2 if is_matrix else 1,
        "ScheduleIterAlg": 3 if is_matrix else 1,
    }
    if problem.sparse == 2:
        solution, feeds = transposed(solution), feeds[::-1]
    if problem.is_complex:
        solution = _of_whole_elements(solution)
    if release.tensile < 5:
        return solution
    to_lds, moved = (
        sum(bit for bit, feed in zip((1, 2), feeds, strict=True) if feed == kind)
        for kind in ("lds", "tensor")
    )
    return solution | {
        **spelt_out_shape(solution, plan, problem.sparse),
        "DirectToLds": (0, 2, 3, 1)[to_lds],
        **({"TDMInst": moved} if moved else {}),
        "StreamK": 3 if isinstance(work, StreamK) else 0,
    }


def _of_whole_elements(solution: dict[str, Any]) -> dict[str, Any]:
    """A complex plan counts parts. Half an odd number of fragments is rounded up."""
    key = "MIWaveTile" if solution["MatrixInstruction"] else "ThreadTile"
    halves = [-(-count // 2) for count in solution[key]]
    sides = zip(("MacroTile0", "MacroTile1"), solution[key], halves, strict=True)
    halved = solution | {name: solution[name] // count * half for name, count, half in sides}
    if instruction := solution["MatrixInstruction"]:
        halved["MatrixInstruction"] = [*instruction[:5], *halves, *instruction[7:]]
    return halved | {key: halves}


def _by_fragments(plan: Plan, problem: ProblemType) -> dict[str, Any]:
    side, (down, across, along_k) = plan.mac.atom.inputs[0].rows, plan.waves
    counts = [each.count for each in plan.tiling.operands]
    threads, op = down * across * plan.target.wave_size, _instruction(plan, problem)
    return {
        "MatrixInstruction": [side, side, op.k, 1, 1, *counts, down, across],
        "MIWaveTile": counts,
        "MIWaveGroup": [down, across],
        "WorkGroup": [down * side, threads // (down * side), along_k],
        "ThreadTile": [1, 1],
        "SourceSwap": problem.sparse == 2 or not (problem.sparse or plan.sink.through_lds),
        "LocalReadVectorWidth": op.k if op.repeats_inputs else -1,
    }


def _instruction(plan: Plan, problem: ProblemType) -> MatrixOp:
    """Tensile's instruction for the problem, which can have other inputs than the plan's."""
    shape, target = plan.mac.atom, plan.target
    wanted = XF32 if plan.problem.a.format == XF32 else find_format(problem.multiplied.format())
    wanted = wanted.part or wanted

    def likeness(op: MatrixOp) -> tuple[bool, ...]:
        same_type = op.inputs[0].bits == wanted.bits and (op.inputs[0] == XF32) == (wanted == XF32)
        return same_type, bool(op.index_selector) == bool(problem.sparse), op.mnemonic == shape.name

    return max((op for op in matrix_ops(target) if op.rows == shape.inputs[0].rows), key=likeness)


def _by_threads(plan: Plan) -> dict[str, list[int]]:
    fragments, (down, across, _) = plan.mac.atom.inputs, plan.waves
    group = [down * fragments[0].rows, across * fragments[1].rows]
    return {
        "MatrixInstruction": [],
        "WorkGroup": [*group, plan.tiling.slices],
        "ThreadTile": [each.count for each in plan.tiling.operands],
    }


def logic_text(
    target: Target,
    problem: ProblemType,
    solutions: Sequence[Mapping[str, Any]],
    rows: Sequence[Row],
    release: Release = EARLIEST,
    library_type: str = "Equality",
    schedule: Schedule | None = None,
    compute_units: int | None = None,
) -> str:
    name, devices = schedule or schedule_for(target)
    has_table = library_type not in _WITHOUT_SIZES
    summed, batch = problem.indices("k"), problem.indices("batch")
    free = sorted(problem.indices("m") + problem.indices("n"))
    ocp = release.tensile >= 5 and Feature.FP8_FNUZ not in target.features
    # Tensile derives these for a solution, but reads them as they stand for the file.
    derived = {
        "TotalIndices": problem.index_count,
        "IndicesFree": free,
        "IndicesBatch": list(batch),
        "IndicesSummation": list(summed),
    }
    document = [
        {"MinimumRequiredVersion": _VERSIONS[release.tensile]},
        name,
        {"Architecture": target.name, "CUCount": compute_units} if compute_units else target.name,
        list(devices),
        problem.as_map(ocp=ocp) | derived,
        [
            {**solution, "ProblemType": problem.as_map(ocp=ocp), "SolutionIndex": index}
            for index, solution in enumerate(solutions)
        ],
        [*batch, *summed, *free] if has_table else None,
        [[list(row.sizes), [row.solution, row.gflops]] for row in rows] if has_table else None,
        None,
        None,
        "DeviceEfficiency",
        library_type,
    ]
    return yaml.dump(document, Dumper=_Dumper, default_flow_style=None)


class _Dumper(_DUMPER):  # type: ignore[misc, valid-type]
    def ignore_aliases(self, data: object) -> bool:
        """Tensile changes a solution's lists in place, so no two may be shared."""
        return True
