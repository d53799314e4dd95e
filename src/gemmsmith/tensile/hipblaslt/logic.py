"""Logic files that select custom kernels, for building hipBLASLt from source."""

from collections.abc import Sequence

from gemmsmith.isa.targets import Target
from gemmsmith.tensile.architecture import schedule_for
from gemmsmith.tensile.hipblaslt.custom import CustomKernel, gflops
from gemmsmith.tensile.logic_writer import Row, logic_text
from gemmsmith.tensile.problem import ProblemType


def logic_files(
    target: Target, compute_units: int | None, kernels: Sequence[CustomKernel]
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
        name = "_".join((schedule_for(target).name, problem.stem, *_features(problem), "gemmsmith"))
        files[f"{name}.yaml"] = logic_text(
            target, problem, solutions, sorted(rows.values()), compute_units=compute_units
        )
    return files


def _features(problem: ProblemType) -> list[str]:
    words = {
        "MX": problem.f32_as.letters == "X",
        "Bias": problem.bias,
        "Grad" if problem.gradient else "Aux": problem.use_e,
        "AmaxD": problem.amax,
        "A" if problem.activations == "all" else "HA": problem.activated,
        "SABV" if problem.scale_ab == "Vector" else "SAB": problem.scale_ab,
        "SCD": problem.scale_cd,
        "SAV": problem.alpha_vector,
    }
    return [word for word, applies in words.items() if applies]
