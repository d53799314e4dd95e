"""Running a kernel with every check on."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.api.multiplying import KernelLike, open_kernel
from gemmsmith.api.running import run
from gemmsmith.api.unfamiliar import doubts, self_described
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.targets import find_target
from gemmsmith.runtime.checking.sweep import cases, sweep
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.runtime.load import load_kernel


@dataclass(frozen=True)
class CheckResult:
    file: str
    """The assembly or code object that ran."""
    checked: list[str]
    """The cases that were run."""
    findings: list[emu.Finding]
    notes: tuple[str, ...] = ()
    """How the launch limits what was checked, or may itself be at fault."""


def require_file_for(name: str | None, kernel: object, launch: object) -> None:
    is_folder = isinstance(kernel, str | PathLike) and Path(kernel).is_dir()
    if name is not None and (launch is not None or is_folder or isinstance(kernel, GemmKernel)):
        raise GemmsmithError(
            "a launch file or a kernel folder names its kernel. Leave out --kernel."
        )


def check(
    kernel: KernelLike,
    launch: str | PathLike[str] | emu.Launch | None = None,
    *,
    name: str | None = None,
    arch: str | None = None,
    workgroup: tuple[int, int, int] | None = None,
    limits: emu.Limits | None = None,
    seed: int | None = None,
) -> CheckResult:
    """Check one launch of any kernel, or without one, a GEMM kernel at many sizes.

    A kernel folder's sweep stops at the first size with a finding, and shrinks it. A TensileLite
    kernel is launched as its metadata says; `name` picks it from a file of many.
    """
    require_file_for(name, kernel, launch)
    if launch is not None:
        if isinstance(kernel, GemmKernel):
            raise GemmsmithError("a launch is checked against a file. Save the kernel first.")
        ran = run(
            kernel, launch, arch=arch, workgroup=workgroup, check=True, limits=limits, seed=seed
        )
        notes = tuple(doubts(ran.code, ran.launch, completed=ran.completed))
        return CheckResult(ran.file, ["the launch"], ran.findings, notes)
    if workgroup is not None:
        raise GemmsmithError("--workgroup picks from one launch's grid. Give that with --launch.")
    if not isinstance(kernel, GemmKernel) and not Path(kernel).is_dir():
        code = load_kernel(Path(kernel), arch)
        foreign = self_described(code, name)
        checked = [str(case) for case in foreign.cases()]
        return CheckResult(code.name, checked, foreign.findings(code, limits, seed), foreign.notes)
    record, code = open_kernel(kernel)
    if arch and find_target(arch).name != code.arch:
        raise GemmsmithError(
            f"{code.name} is written for {code.arch}, not {arch}. Leave out --arch."
        )
    findings, ran_cases = sweep(code, record, cases(record), limits, seed)
    return CheckResult(code.name, [str(case) for case in ran_cases], findings)
