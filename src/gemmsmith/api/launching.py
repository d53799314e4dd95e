"""Running a kernel written in the language, on NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

from gemmsmith import emu
from gemmsmith.asm.llvm import assemble
from gemmsmith.errors import GemmsmithError
from gemmsmith.lang import Kernel
from gemmsmith.lang.kernel import MAX_GROUPS_YZ
from gemmsmith.runtime.launches.arrays import ArrayArguments


@dataclass(frozen=True)
class LaunchResult:
    findings: list[emu.Finding]
    completed: bool  # False where a fault or a deadlock stopped it
    assembly: str  # the findings' lines are lines of this
    code_object: bytes


def launch(
    kernel: Kernel,
    grid: int | Sequence[int],
    arguments: Mapping[str, Any],
    *,
    check: bool = True,
    workgroups: Sequence[tuple[int, int, int]] | None = None,
    limits: emu.Limits | None = None,
    seed: int | None = None,
) -> LaunchResult:
    """Assemble `kernel` and run `grid` workgroups of it on the emulator. Arrays change in place.

    A pointer takes an array, an `emu.Buffer` or None. A run that stops early changes no array.
    """
    extent = _extent(grid)
    given = ArrayArguments(kernel.parameters, arguments)
    assembly, name = kernel.assembly(), f"{kernel.name}.s"
    code_object = assemble(assembly, kernel.target.name, name=name, lines=True)
    outcome = emu.run(
        emu.load_code_object(code_object, name=name),
        emu.Launch(extent, (kernel.threads, 1, 1), given.arguments),
        check=check,
        workgroups=workgroups,
        limits=limits or emu.Limits(),
        seed=seed,
    )
    if outcome.completed:
        given.copy_back()
    return LaunchResult(outcome.findings, outcome.completed, assembly, code_object)


def _extent(grid: int | Sequence[int]) -> emu.Extent:
    counts = list(grid) if isinstance(grid, Sequence) else [grid]
    if not 1 <= len(counts) <= 3 or not all(hasattr(count, "__index__") for count in counts):
        raise GemmsmithError(f"the grid is {grid!r}. Give one to three counts of workgroups.")
    x, y, z = map(index, [*counts, 1, 1][:3])
    if max(y, z) > MAX_GROUPS_YZ:
        raise GemmsmithError(
            f"the grid has {max(y, z):,} workgroups along y or z, and the limit is "
            f"{MAX_GROUPS_YZ:,}. Put the long axis along x."
        )
    return x, y, z
