"""`gemmsmith export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common


def export(
    library: Annotated[Path, typer.Argument(help="A folder that `gemmsmith tune` wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    merge: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="hipBLASLt's library folder, to copy and add the kernels to."
        ),
    ] = None,
    release: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="hipBLASLt's: 6.4, 7.0 or develop. The default is that of --merge, or else the "
            "earliest that takes the library.",
        ),
    ] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Skip the emulator.")] = False,
    workers: Annotated[
        int | None, typer.Option(help="Local processes. The default is one for each core.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Write a tuned library as hipBLASLt's custom kernels, logic files and library files."""
    result = api.export(
        library, output, merge=merge, release=release, check=not no_check, workers=workers
    )
    lines = [f"Left out {reason}." for reason in result.skipped]
    if result.findings:
        lines.append("A kernel failed its check, so nothing was written. Please report this.")
    else:
        kernels, sizes = len(result.kernels), result.sizes
        lines.append(
            f"Wrote {common.counted(kernels, 'custom kernel')} for {common.counted(sizes, 'size')}"
            f" and {common.counted(len(result.logic), 'logic file')} in {output}"
        )
        if result.reshared:
            lines.append(
                f"For {common.counted(result.reshared, 'size')}, hipBLASLt cannot divide the work "
                "as the tuned kernel does, so the tuned time does not hold."
            )
        if result.merged:
            lines.append(f"To use them, set HIPBLASLT_TENSILE_LIBPATH={output / result.merged}")
        lines.append(f"The format is that of {result.release}. Nothing has run on a GPU.")
    keys = {name: value for name, value in asdict(result).items() if name != "findings"}
    common.report(result.findings, str(library), "\n".join(lines), as_json, **keys)
