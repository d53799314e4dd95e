"""`gemmsmith opt`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.errors import GemmsmithError

if TYPE_CHECKING:
    from gemmsmith.api._opt import OptResult


def opt(
    file: Annotated[
        Path | None,
        typer.Argument(help="Assembly, a code object, or a bundle, object or library from hipcc."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--kernel", help="The kernel to take out of a compiled file.")
    ] = None,
    arch: common.Arch = None,
    wave: Annotated[
        int | None, typer.Option(help="32 or 64, for a file that does not say.")
    ] = None,
    from_label: Annotated[
        str | None, typer.Option(help="Change nothing before this label.")
    ] = None,
    to_label: Annotated[str | None, typer.Option(help="Change nothing from this label on.")] = None,
    passes: Annotated[
        list[str] | None, typer.Option(metavar="P,P", help="Passes to run. See --list-passes.")
    ] = None,
    optimise: Annotated[
        bool, typer.Option("-O", help="Run every pass that suits the target.")
    ] = False,
    emit_asm: Annotated[
        bool,
        typer.Option("--emit-asm", help="Print the assembly, as is done without -o and --diff."),
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Write the assembly here, or a .co or .hsaco file."),
    ] = None,
    verify: Annotated[
        Path | None,
        typer.Option(metavar="L.json", help="Run before and after, and demand the same bits."),
    ] = None,
    stats: Annotated[bool, typer.Option("--stats", help="Print counts before and after.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print what changed.")] = False,
    list_passes: Annotated[
        bool, typer.Option("--list-passes", help="List the passes and stop.")
    ] = False,
    max_steps: common.MaxSteps = None,
    max_memory: common.MaxMemory = None,
    max_waves: common.MaxWaves = None,
    as_json: common.Json = False,
) -> None:
    """Parse, optimise and print assembly. With no pass it is a round trip."""
    if list_passes:
        _list_passes(as_json)
        return
    if file is None:
        raise GemmsmithError("opt needs an assembly file, as in `gemmsmith opt kernel.s -O`.")
    limited = (max_steps, max_memory, max_waves) != (None, None, None)
    if limited and verify is None:
        raise GemmsmithError("the --max options limit the emulator. Add --verify, or drop them.")
    with common.progress("Optimising"):
        result = api.opt(
            file,
            name=name,
            arch=arch,
            wave=wave,
            passes=[name for names in passes or () for name in names.split(",")],
            optimise=optimise,
            from_label=from_label,
            to_label=to_label,
            verify=verify,
            limits=common.limits(max_steps, max_memory, max_waves) if limited else None,
            output=output,
            stats=stats,
            diff=diff,
        )
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    prints_assembly = (emit_asm or not (output or diff)) and not result.findings
    if as_json:
        names = ("arch", "passes", "warnings", "verified", "unreached")
        keys = {name: getattr(result, name) for name in names}
        pairs = {name: {"before": old, "after": new} for name, (old, new) in result.stats.items()}
        keys |= {"stats": pairs} if stats else {}
        keys |= {"diff": result.diff} if diff else {}
        keys |= {"assembly": result.assembly} if prints_assembly else {}
        common.report(result.findings, str(file), "", as_json, **keys)
        return
    if result.findings:
        summary = "Verification failed, so nothing was written."
        common.report(result.findings, str(file), summary, as_json)
    # As bytes, so that comments come out as UTF-8 whatever the locale.
    typer.echo((result.diff + (result.assembly if prints_assembly else "")).encode(), nl=False)
    # Where standard output carries assembly or a diff, it carries nothing else.
    aside = sys.stderr if prints_assembly or diff else sys.stdout
    for line in _stats_lines(result):
        print(line, file=aside)
    if result.verified:
        print("Verified on the emulator: the same bits, and no new finding.", file=aside)
    if result.verified and result.unreached:
        print(
            f"That does not cover {len(result.unreached):,} of the instructions, the first at line "
            f"{result.unreached[0]}. The launch never ran them, so they are left as they are.",
            file=aside,
        )


def _list_passes(as_json: bool) -> None:
    from gemmsmith.api._opt import list_passes

    if as_json:
        common.print_json({"passes": list_passes()})
        return
    for name, summary in list_passes().items():
        print(f"{name:12}{summary}")


def _stats_lines(result: "OptResult") -> Iterator[str]:
    for name, (before, after) in result.stats.items():
        yield name
        yield f"  {'':20}{'before':>10}{'after':>10}"
        for key, value in after.items():
            if value or before.get(key):
                yield f"  {key.replace('_', ' '):20}{before.get(key, 0):>10,}{value:>10,}"
