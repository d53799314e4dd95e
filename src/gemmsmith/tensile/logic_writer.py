"""Writing a library logic file, and a kernel's plan as a Tensile solution."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.tiling import ROW
from gemmsmith.gemm.work.kinds import SplitK, StreamK
from gemmsmith.isa.matrix import matrix_ops
from gemmsmith.isa.targets import Target
from gemmsmith.tensile.architecture import Schedule, isa_of, schedule_for
from gemmsmith.tensile.problem import ProblemType

TENSILE_VERSION = "4.33.0"
LIBRARY_TYPES = ("Equality", "GridBased", "FreeSize")
ALGORITHMS = {
    "MultipleBuffer": "workspace",
    "SingleBuffer": "atomic",
    "MultipleBufferSingleKernel": "fused",
}
"""`GlobalSplitUAlgorithm`, and the reduction that each is."""

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Row(NamedTuple):
    sizes: tuple[int, ...]
    """One for each index: M, N, batch and K in a batched GEMM."""
    solution: int
    """A position in the list of solutions."""
    gflops: float


def solution_for(plan: Plan) -> dict[str, Any]:
    """The parameters from which Tensile derives this plan's tile, workgroup and share of K."""
    work, partials = plan.work, plan.sink.partials
    algorithms = {reduction: name for name, reduction in ALGORITHMS.items()}
    reduction = partials.reduction if partials and isinstance(work, SplitK) else "workspace"
    return {
        "KernelLanguage": "Assembly",
        "CustomKernelName": "",
        "ISA": isa_of(plan.target),
        "WavefrontSize": plan.target.wave_size,
        **_geometry(plan),
        "MacroTile0": plan.tile[0],
        "MacroTile1": plan.tile[1],
        "DepthU": plan.tile[2],
        "1LDSBuffer": int(plan.lds_buffers == 1),
        "DirectToVgprA": plan.feed_a.kind == "direct",
        "DirectToVgprB": plan.feed_b.kind == "direct",
        "DirectToLds": "lds" in (plan.feed_a.kind, plan.feed_b.kind),
        "GlobalSplitU": work.splits if isinstance(work, SplitK) else 1,
        "GlobalSplitUAlgorithm": algorithms[reduction],
        "StreamK": (1 if work.form == "all" else 2) if isinstance(work, StreamK) else 0,
    }


def _geometry(plan: Plan) -> dict[str, list[int]]:
    shape, (down, across, along_k) = plan.mac.shape, plan.waves
    a, b = plan.tiling.sides
    lanes_m = down * shape.ports[0].lanes.extent(ROW)
    group = [lanes_m, down * across * plan.target.wave_size // lanes_m, along_k]
    op = next((op for op in matrix_ops(plan.target) if op.mnemonic == shape.name), None)
    if op is None:
        per_thread = [a.extent // group[0], b.extent // (across * shape.ports[1].rows)]
        slices = plan.tiling.slices
        group = [lanes_m, plan.tiling.threads // lanes_m // slices, slices]
        return {"MatrixInstruction": [], "WorkGroup": group, "ThreadTile": per_thread}
    return {
        "MatrixInstruction": [op.rows, op.rows, op.k, 1, 1, a.count, b.count, down, across],
        "MIWaveTile": [a.count, b.count],
        "MIWaveGroup": [down, across],
        "WorkGroup": group,
        "ThreadTile": [1, 1],
    }


def logic_text(
    target: Target,
    problem: ProblemType,
    solutions: Sequence[Mapping[str, Any]],
    rows: Sequence[Row],
    library_type: str = "Equality",
    schedule: Schedule | None = None,
) -> str:
    """Of `LIBRARY_TYPES`, `FreeSize` has no table of sizes."""
    name, devices = schedule or schedule_for(target)
    has_table = library_type != "FreeSize"
    summed, batch = problem.indices("k"), problem.indices("batch")
    free = sorted(problem.indices("m") + problem.indices("n"))
    document = [
        {"MinimumRequiredVersion": TENSILE_VERSION},
        name,
        target.name,
        list(devices),
        problem.as_map(),
        [
            {**solution, "ProblemType": problem.as_map(), "SolutionIndex": index}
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
