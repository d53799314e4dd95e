"""Running a kernel written in the language, on NumPy arrays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any

from gemmsmith import emu
from gemmsmith.asm.llvm import assemble
from gemmsmith.errors import GemmsmithError
from gemmsmith.lang import Kernel
from gemmsmith.lang.arguments import POINTER
from gemmsmith.lang.authors import author_lines
from gemmsmith.lang.kernel import MAX_GROUPS_YZ
from gemmsmith.runtime.launches.arrays import ArrayArguments
from gemmsmith.runtime.launches.file import write_launch

_LINE = re.compile(r"\(line (\d+)\)")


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
    save: str | PathLike[str] | None = None,
) -> LaunchResult:
    """Assemble `kernel` and run `grid` workgroups of it on the emulator. Arrays change in place.

    A pointer takes an array, an `emu.Buffer` or None. A run that stops early changes no array.
    `save` is a folder for the kernel and a launch file of this call, which the commands take.
    """
    extent = _extent(grid)
    given = ArrayArguments(kernel.parameters, arguments)
    assembly, name = kernel.assembly(), f"{kernel.name}.s"
    code_object = assemble(assembly, kernel.target.name, name=name, lines=True)
    dispatch = emu.Launch(extent, (kernel.threads, 1, 1), given.arguments)
    if save is not None:
        _save(Path(save), kernel, assembly, dispatch)
    outcome = emu.run(
        emu.load_code_object(code_object, name=name),
        dispatch,
        check=check,
        workgroups=workgroups,
        limits=limits or emu.Limits(),
        seed=seed,
    )
    if outcome.completed:
        given.copy_back()
    findings = _with_author_lines(outcome.findings, assembly)
    return LaunchResult(findings, outcome.completed, assembly, code_object)


def _save(folder: Path, kernel: Kernel, assembly: str, dispatch: emu.Launch) -> None:
    code_object = assemble(assembly, kernel.target.name)
    buffers = [each.value for each in dispatch.args if isinstance(each.value, emu.Buffer)]
    types = {
        number: each.type for number, each in enumerate(kernel.parameters) if each.type != POINTER
    }
    files = {folder / "kernel.s": assembly.encode(), folder / "kernel.co": code_object}
    write_launch(folder, dispatch, outputs=buffers, types=types, beside=files)


def _with_author_lines(findings: list[emu.Finding], assembly: str) -> list[emu.Finding]:
    places = author_lines(assembly) if findings else {}

    def with_place(match: re.Match[str]) -> str:
        number = int(match[1])
        return f"(line {number}, from {places[number]})" if number in places else match[0]

    return [replace(each, message=_LINE.sub(with_place, each.message)) for each in findings]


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
