"""Checking a kernel: running it with every check on, or following every path with no launch."""

from dataclasses import dataclass, replace
from math import prod
from os import PathLike
from pathlib import Path

from gemmsmith import emu, progress
from gemmsmith.api._matmul import KernelLike, open_kernel
from gemmsmith.api._run import run
from gemmsmith.api.unfamiliar import doubts, draft
from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.artifacts.load import load_kernel, load_kernels
from gemmsmith.artifacts.moe.detect import is_layer
from gemmsmith.devices import target_of
from gemmsmith.emu.paths import Proof, prove
from gemmsmith.emu.reach import Coverage, coverage
from gemmsmith.errors import GemmsmithError
from gemmsmith.tensile.hipblaslt.described import describe
from gemmsmith.verify.cases import check_paths

_NOT_RUN = (
    "Note: nothing ran, so races, bounds, undefined values, deadlocks and the hazards that depend\n"
    "    on a register's value are unchecked. Waits that guard LDS were searched, but not proved,\n"
    "    and those that guard memory are unchecked. Give --launch to check all that."
)


@dataclass(frozen=True)
class CheckResult:
    file: str
    """The assembly or code object that ran."""
    checked: list[str]
    """The cases that were run."""
    findings: list[emu.Finding]
    notes: tuple[str, ...] = ()
    """How the launch limits what was checked, or may itself be at fault."""
    kernels: tuple[str, ...] = ()
    """Those whose waits and hazards were checked on every path."""
    instructions: int = 0
    """How many those paths lead to."""
    draft: str | None = None
    """A launch file to fill in, where one kernel was checked and nothing ran."""
    coverage: Coverage | None = None
    """How many of the kernel's instructions ran, where it was run."""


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
    """Check one launch of any kernel. With none, check a file's every path, or run a folder.

    A kernel folder runs at many sizes, stops at the first with a finding, and shrinks it. In a
    file, `name` picks one kernel of many. A TensileLite kernel also runs, as its metadata says.
    """
    require_file_for(name, kernel, launch)
    if launch is not None:
        if isinstance(kernel, GemmKernel):
            raise GemmsmithError("a launch is checked against a file. Save the kernel first.")
        ran = run(
            kernel, launch, arch=arch, workgroup=workgroup, check=True, limits=limits, seed=seed
        )
        notes = tuple(doubts(ran.code, ran.launch, has_findings=bool(ran.findings)))
        if workgroup is not None and prod(ran.launch.grid) > 1:
            notes += ("Note: one workgroup ran, so races with the others are unchecked.",)
        covered = coverage(ran.code, [ran.code.kernel(ran.kernel)])
        return CheckResult(ran.file, ["the launch"], ran.findings, notes, coverage=covered)
    if workgroup is not None:
        raise GemmsmithError("--workgroup picks from one launch's grid. Give that with --launch.")
    if is_layer(kernel):
        from gemmsmith.artifacts.moe.folder import read_layer
        from gemmsmith.verify.moe.cases import check_layer

        layer = read_layer(Path(str(kernel)))
        _require_arch(arch, str(kernel), layer.plan.device.arch, layer.plan.device.target.processor)
        return CheckResult(str(kernel), *check_layer(layer, limits, seed))
    if not isinstance(kernel, GemmKernel) and not Path(kernel).is_dir():
        return _check_file(Path(kernel), name, arch, limits, seed)
    record, code = open_kernel(kernel)
    _require_arch(arch, code.name, code.arch, code.processor)
    paths = check_paths(code, record, limits, seed)
    notes = (paths.coverage.note(code),) if paths.coverage.missed and not paths.findings else ()
    checked = [str(case) for case in paths.ran]
    return CheckResult(code.name, checked, paths.findings, notes, coverage=paths.coverage)


def _check_file(
    path: Path, name: str | None, arch: str | None, limits: emu.Limits | None, seed: int | None
) -> CheckResult:
    codes = load_kernels(path, arch) if name is None else [load_kernel(path, arch, name=name)]
    chosen = [
        (code, each)
        for code in codes
        for each in (code.kernels.values() if name is None else [code.kernel(name)])
    ]
    code, kernel = chosen[0]
    foreign, notes = None, [_NOT_RUN]
    if len(chosen) == 1 and "custom.config" in kernel.metadata:
        try:
            foreign = describe(code, kernel.name)
        except GemmsmithError as refusal:
            notes.append(f"Note: {refusal}")
    if foreign is None and (limits is not None or seed is not None):
        raise GemmsmithError(
            "--seed and the --max options steer a run, and with no launch nothing runs. "
            "Leave them out, or give --launch."
        )
    result = _on_every_path(code.name if len(codes) == 1 else str(path), chosen)
    if foreign is None:
        drafted = draft(code, kernel) if len(chosen) == 1 else None
        return replace(result, notes=(*result.notes, *notes), draft=drafted)
    findings = foreign.findings(code, limits, seed)
    met = {(each.kind, each.address) for each in findings}
    findings += [each for each in result.findings if (each.kind, each.address) not in met]
    covered = coverage(code, [kernel])
    notes = [*result.notes, *foreign.notes, *([covered.note(code)] if covered.missed else [])]
    checked = [str(case) for case in foreign.cases()]
    return replace(result, checked=checked, findings=findings, notes=tuple(notes), coverage=covered)


def _on_every_path(file: str, chosen: list[tuple[emu.CodeObject, emu.Kernel]]) -> CheckResult:
    proofs: list[Proof] = []
    with progress.showing(lambda: f"kernel {len(proofs) + 1:,} of {len(chosen):,}"):
        for code, kernel in chosen:
            proofs.append(prove(code, kernel, named=len(chosen) > 1))
    return CheckResult(
        file,
        [],
        [finding for proof in proofs for finding in proof.findings],
        tuple(note for proof in proofs for note in proof.notes),
        tuple(kernel.name for _, kernel in chosen),
        sum(proof.instructions for proof in proofs),
    )


def _require_arch(arch: str | None, file: str, *own: str) -> None:
    if arch and target_of(arch).processor not in own:
        raise GemmsmithError(f"{file} is written for {own[0]}, not {arch}. Leave out --arch.")
