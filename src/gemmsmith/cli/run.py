"""`gemmsmith run`."""

from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.errors import GemmsmithError

if TYPE_CHECKING:
    from gemmsmith.emu import TraceEvent

_LANES_IN_A_LINE = 8


def run(
    kernel: common.KernelArgument,
    launch: Annotated[
        Path,
        typer.Option(help="The launch file: grid, block and arguments. `check KERNEL` drafts one."),
    ],
    arch: common.Arch = None,
    workgroup: common.Workgroup = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Print one wave's instructions and what they write.")
    ] = False,
    wave: Annotated[
        int | None, typer.Option(help="The wave of the workgroup to trace, if not the first.")
    ] = None,
    seed: common.Seed = None,
    lockstep: Annotated[
        bool,
        typer.Option(
            "--lockstep",
            help="Keep waves at one pace, for a kernel whose races a GPU's timing hides.",
        ),
    ] = False,
    max_steps: common.MaxSteps = None,
    max_memory: common.MaxMemory = None,
    max_waves: common.MaxWaves = None,
    as_json: common.Json = False,
) -> None:
    """Run any kernel on the emulator and save its buffers. Only fatal faults are reported."""
    from gemmsmith.emu import Trace
    from gemmsmith.emu.loading.names import source_name

    if wave is not None and not trace:
        raise GemmsmithError("--wave chooses the wave to trace. Add --trace, or leave it out.")
    chosen = common.workgroup(workgroup)
    events: list[dict[str, Any]] = []

    def show(event: "TraceEvent") -> None:
        if as_json:
            written = {name: _describe(values.tolist()) for name, values in event.written.items()}
            events.append({**vars(event), "written": written})
        else:
            _print_event(event)

    with nullcontext() if trace else common.progress("Running on the emulator"):
        result = api.run(
            kernel,
            launch,
            arch=arch,
            workgroup=chosen,
            trace=Trace(show, chosen or (0, 0, 0), wave or 0) if trace else None,
            limits=common.limits(max_steps, max_memory, max_waves),
            seed=seed,
            lockstep=lockstep,
        )
    verb = "Ran" if result.completed else "Stopped"
    saved = ", ".join(map(str, result.saved)) or "nothing"
    summary = (
        f"{verb} {source_name(result.kernel)} of {result.file} on the {result.arch} emulator, "
        f"after {common.counted(result.instructions, 'instruction')}. Saved {saved}."
    )
    shown = ("kernel", "arch", "completed", "instructions", "saved")
    keys = {name: getattr(result, name) for name in shown} | ({"trace": events} if trace else {})
    common.report(result.findings, result.file, summary, as_json, **keys)


def _describe(lanes: list[int]) -> str:
    """A register's content: one value, a start and a step, or every lane's."""
    steps = {(after - before) & 0xFFFFFFFF for before, after in pairwise(lanes)}
    if steps <= {0}:
        return f"{lanes[0]:#x}"
    if len(steps) == 1:
        return f"{lanes[0]:#x} + {steps.pop():#x} * lane"
    return " ".join(f"{value:08x}" for value in lanes)


def _print_event(event: "TraceEvent") -> None:
    line = f"line {event.line}" if event.line else ""
    print(f"{event.address:#x}  {line:10} {event.text}")
    for name, values in event.written.items():
        label = f"{'':20}{name} = "
        text = _describe(values.tolist())
        width = len(label) + 9 * _LANES_IN_A_LINE
        print(fill(text, width, initial_indent=label, subsequent_indent=" " * len(label)))
