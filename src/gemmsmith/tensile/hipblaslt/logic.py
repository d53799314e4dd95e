"""Logic files that select custom kernels, for building hipBLASLt from source."""

from collections.abc import Sequence

from gemmsmith.gemm.abi.releases import Release
from gemmsmith.isa.targets import Target
from gemmsmith.tensile.architecture import schedule_for
from gemmsmith.tensile.hipblaslt.custom import CustomKernel, gflops
from gemmsmith.tensile.logic_writer import Row, logic_text
from gemmsmith.tensile.problem import ProblemType


def logic_files(
    target: Target, release: Release, compute_units: int | None, kernels: Sequence[CustomKernel]
) -> dict[str, str]:
    """By name, one for each problem type. Of two kernels for one size, the first is listed."""
    by_problem: dict[ProblemType, list[CustomKernel]] = {}
    for kernel in kernels:
        by_problem.setdefault(kernel.problem, []).append(kernel)
    files = {}
    for problem, listed in by_problem.items():
        rows: dict[tuple[int, ...], Row] = {}
        for position, kernel in enumerate(listed):
            for size in kernel.sizes:
                key = size.m, size.n, size.batch, size.k
                rows.setdefault(key, Row(key, position, gflops(size)))
        solutions = [kernel.config for kernel in listed]
        files[f"{schedule_for(target).name}_{problem.name}_gemmsmith.yaml"] = logic_text(
            target, problem, solutions, sorted(rows.values()), release, compute_units=compute_units
        )
    return files
