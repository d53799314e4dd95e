"""`gemmsmith gemm`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.errors import GemmsmithError


def gemm(
    arch: Annotated[str, typer.Option(help="An architecture or a device: gfx942, mi300x.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The kernel folder to write.")],
    type_: Annotated[
        str,
        typer.Option(
            "--type", help="Of A and B: f64 f32 xf32 f16 bf16 fp8 bf8 i8 mxfp8 mxfp6 mxfp4."
        ),
    ] = "bf16",
    type_b: Annotated[str | None, typer.Option(help="Of B, if it differs.")] = None,
    out_type: Annotated[str | None, typer.Option(help="Of C and D.")] = None,
    layout: Annotated[str, typer.Option(help="NN, NT, TN or TT, as in BLAS.")] = "TN",
    size: Annotated[
        str, typer.Option(metavar="MxNxK", help="The size to tune for. Any size will be right.")
    ] = "4096x4096x4096",
    tile: Annotated[str | None, typer.Option(metavar="MxN[xK]", help="A workgroup's tile.")] = None,
    sparse: Annotated[bool, typer.Option("--sparse", help="A is 2:4 sparse along K.")] = False,
    block_scales: Annotated[
        bool, typer.Option("--block-scales", help="fp8 with an f32 scale for each block of 128.")
    ] = False,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Any other setting, such as mac=fma."),
    ] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Skip the emulator.")] = False,
    as_json: common.Json = False,
) -> None:
    """Write a kernel for D = alpha * op(A) * op(B) + beta * C, and check it."""
    with common.progress("Writing the kernel"):
        result = api.gemm(
            arch,
            type_,
            layout,
            size,
            output=output,
            type_b=type_b,
            out_type=out_type,
            tile=tile,
            sparse=sparse,
            block_scales=block_scales,
            settings=_settings(set_ or []),
            check=not no_check,
        )
    record = result.kernel.record
    lines = [f"{record.name} for {record.arch}"]
    lines += [f"  {name:13}{text}" for name, text in record.plan.items()]
    lines += [f"  {'note':13}{note}" for note in record.notes]
    if result.findings:
        lines.append("It failed its check, so nothing was written. Please report this.")
    else:
        lines.append(f"Wrote kernel.s, kernel.co and kernel.json in {output}")
        checked = "Checked on the emulator: it gives NumPy's result, with no findings."
        lines.append(f"{checked if result.checked else 'Not checked.'} It has not run on a GPU.")
    common.report(
        result.findings,
        "kernel.s",
        "\n".join(lines),
        as_json,
        folder=None if result.findings else output,
        checked=result.checked,
        kernel=record.model_dump(mode="json"),
    )


def _settings(pairs: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip().lower() for part in pair.partition("="))
        if not (name and equals and value):
            raise GemmsmithError(f"--set {pair!r} is not of the form NAME=VALUE, as in mac=fma.")
        if settings.setdefault(name, value) != value:
            raise GemmsmithError(f"{name} is set to both {settings[name]} and {value}. Keep one.")
    return settings
