"""`gemmsmith check`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common


def check(
    kernel: common.KernelArgument,
    launch: Annotated[
        Path | None,
        typer.Option(
            help="A launch file. Without one, a file's waits and hazards are checked on every "
            "path, and a folder or a TensileLite kernel runs at many sizes."
        ),
    ] = None,
    name: common.KernelName = None,
    arch: common.Arch = None,
    workgroup: common.Workgroup = None,
    seed: common.Seed = None,
    max_steps: common.MaxSteps = None,
    max_memory: common.MaxMemory = None,
    max_waves: common.MaxWaves = None,
    as_json: common.Json = False,
) -> None:
    """Check a kernel for faults: waits, races, hazards, bounds and more."""
    with common.progress("Checking"):
        result = api.check(
            kernel,
            launch,
            name=name,
            arch=arch,
            workgroup=common.workgroup(workgroup),
            limits=common.limits(max_steps, max_memory, max_waves),
            seed=seed,
        )
    ways = []
    if result.kernels:
        kernels = common.counted(len(result.kernels), "kernel")
        instructions = common.counted(result.instructions, "instruction")
        ways.append(f"for waits and hazards on every path ({kernels}, {instructions})")
    if result.checked or not ways:
        noun = "case" if (kernel / "moe.json").is_file() else "size"
        ran = "the launch" if launch else common.counted(len(result.checked), noun)
        ways.append(f"on the emulator, with {ran}")
    found = common.counted(len(result.findings), "finding")
    lines = [f"Checked {result.file} {', and '.join(ways)}: {found}."]
    lines += [*([str(result.coverage)] if result.coverage else []), *result.notes]
    if result.draft:
        lines += ['In this draft, replace each "?", and write "f32" for a float.', result.draft]
    named = ("checked", "notes", "kernels", "instructions", "draft")
    keys = {name: getattr(result, name) for name in named}
    keys["coverage"] = result.coverage and result.coverage.figures()
    common.report(result.findings, result.file, "\n".join(lines), as_json, **keys)
