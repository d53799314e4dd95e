"""Running any kernel on the emulator, from a launch file."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.artifacts.load import load_kernel
from gemmsmith.files import guarding_inputs
from gemmsmith.launch.files.file import LaunchFile, read_launch


@dataclass(frozen=True)
class RunResult:
    """What a run did. The buffers of `launch` hold its results."""

    file: str  # the assembly or code object that ran
    kernel: str
    arch: str
    launch: emu.Launch
    findings: list[emu.Finding]
    completed: bool  # False where a fault or a deadlock stopped it
    instructions: int  # summed over the waves
    saved: list[Path]
    code: emu.CodeObject


@guarding_inputs()
def run(
    kernel: str | PathLike[str],
    launch: str | PathLike[str] | emu.Launch,
    *,
    arch: str | None = None,
    workgroup: tuple[int, int, int] | None = None,
    check: bool = False,
    trace: emu.Trace | None = None,
    limits: emu.Limits | None = None,
    seed: int | None = None,
    lockstep: bool = False,
) -> RunResult:
    """Run a kernel folder, assembly or compiled file, and save the buffers that `launch` names.

    Without `check`, only faults that stop execution are reported. A run that stops early saves
    nothing. `seed` asks for a random order of waves and workgroups, and `lockstep` keeps waves
    that take different paths at one pace, on which a kernel with races may rely.
    """
    limits = limits or emu.Limits()
    if isinstance(launch, emu.Launch):
        file = LaunchFile(launch, {})
    else:
        file = read_launch(Path(launch), limits.memory)
    code = load_kernel(Path(kernel), arch, name=file.launch.kernel)
    file.require_saveable()
    outcome = emu.run(
        code,
        file.launch,
        check=check,
        workgroups=None if workgroup is None else [workgroup],
        limits=limits,
        seed=seed,
        trace=trace,
        lockstep=lockstep,
    )
    return RunResult(
        file=code.name,
        kernel=code.kernel(file.launch.kernel).name,
        arch=code.arch,
        launch=file.launch,
        findings=outcome.findings,
        completed=outcome.completed,
        instructions=outcome.instructions,
        saved=file.save() if outcome.completed else [],
        code=code,
    )
