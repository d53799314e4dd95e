"""`gemmsmith bench`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common


def bench(
    kernels: Annotated[
        list[Path] | None,
        typer.Argument(help="Kernel folders or libraries. With --launch, also .s and .co files."),
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MxNxK[xBATCH]",
            help="Repeat it for more. Default: a library's own sizes, or twelve for a folder.",
        ),
    ] = None,
    launch: Annotated[Path | None, typer.Option(help="A launch file.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="A CSV file for `calibrate`.")
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Keep the file's rows.")] = False,
    gpu: Annotated[int, typer.Option(min=0, help="Which of the GPUs that HIP finds.")] = 0,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Do not compare with the emulator.")
    ] = False,
    warm: Annotated[
        bool, typer.Option("--warm", help="Operands may already be in the cache.")
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(help="Time a fixed set of kernels, and write a JSON file that you can send."),
    ] = None,
    arch: common.Arch = None,
    as_json: common.Json = False,
) -> None:
    """Time kernels on a GPU, and compare their results with the emulator's."""
    with common.progress("Timing"):
        result = api.bench(
            kernels or (),
            size or (),
            launch=launch,
            output=output,
            append=append,
            gpu=gpu,
            arch=arch,
            check=not no_check,
            warm=warm,
            report=report,
        )
    heading = f" {'estimate':>12}" if report else ""
    lines = [f"{'us':>12}{heading} {'spread':>7} {'TFLOP/s':>8}  {'at':24} kernel"] * bool(
        result.times
    )
    times = []
    for each in result.times:
        rate = "" if each.tflops is None else f"{each.tflops:.1f}"
        at = str(each.launch or each.size)
        both = f"{each.time_us:12,.2f}" + (f" {each.estimated_us:12,.2f}" if report else "")
        lines.append(f"{both} {each.spread:7.1%} {rate:>8}  {at:24} {each.kernel}")
        times.append(
            {"kernel": each.kernel, "launch": each.launch}
            | (each.size._asdict() if each.size else {})
            | {"time_us": each.time_us, "tflops": each.tflops, "spread": each.spread}
            | ({"estimated_us": each.estimated_us} if report else {})
        )
    counted = common.counted(len(times), "warm time" if warm else "cold time")
    lines.append(f"{counted.capitalize()} measured on {result.gpu}.")
    if not no_check:
        runs = common.counted(result.compared, "run")
        lines.append(
            f"Compared {runs} with the emulator's: {result.identical:,} agree in every bit."
        )
    lines += [f"Left out {each}." for each in result.skipped]
    if output and times:
        lines.append(f"Wrote {output}, for `gemmsmith calibrate --device {result.device}`.")
    if report:
        lines.append(f"Wrote {report}, to send or for `gemmsmith calibrate`.")
    named = ("gpu", "device", "compared", "identical", "skipped")
    keys = {name: getattr(result, name) for name in named}
    common.report(
        result.findings, "bench", "\n".join(lines), as_json, **keys, warm=warm, times=times
    )
