"""`gemmsmith build`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.cli.common import counted
from gemmsmith.errors import GemmsmithError

if TYPE_CHECKING:
    from gemmsmith.tensile.result import BuildResult

_MOST_LISTED = 12
_WIDTH = 100


def build(
    files: Annotated[
        list[Path], typer.Argument(help="Tensile benchmark configurations or library logic files.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write into.")],
    arch: Annotated[
        str | None, typer.Option(help="A target or device. By default, each file's own.")
    ] = None,
    max_kernels: Annotated[
        int | None, typer.Option(help="Plan every candidate, and build only the best N.")
    ] = None,
    abi: Annotated[
        str | None,
        typer.Option(
            help="`tensile`, or `tensile-RELEASE`, gives kernels TensileLite's arguments and grid."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A setting that outranks the files."),
    ] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Skip the emulator.")] = False,
    check_all: Annotated[
        bool, typer.Option("--check-all", help="Check every kernel, not a sample.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Picks the sample that is checked.")] = 0,
    timed_sizes: Annotated[
        int, typer.Option(help="Sizes of each problem type that the timing model ranks.")
    ] = 16,
    finalists: Annotated[int, typer.Option(help="Kernels that it times at each of those.")] = 8,
    workers: Annotated[
        int | None, typer.Option(help="Local processes. By default, one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Build on this Dask cluster.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Build the kernels of Tensile's configurations and logic files."""
    result = api.build(
        files,
        output,
        arch=arch,
        max_kernels=max_kernels,
        abi=abi,
        settings=common.pairs("--set", settings),
        check=not no_check,
        check_all=check_all,
        seed=seed,
        timed_sizes=timed_sizes,
        finalists=finalists,
        workers=workers,
        scheduler=scheduler,
    )
    for warning in result.warnings:
        typer.echo(f"warning: {warning}", err=True)
    if as_json:
        common.print_json(result.as_json() | {"findings": list(map(asdict, result.findings))})
    else:
        typer.echo("\n".join((*_read(result), *_verdicts(result), *_made(result, output))))
    if result.findings:
        raise typer.Exit(1)
    if not result.kernels:
        raise GemmsmithError(f"every candidate was rejected. {result.rejected[0].reason}.")


def _wrapped(text: str) -> str:
    return fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"  and {more:,} more, which --json lists"] * (more > 0)


def _read(result: "BuildResult") -> list[str]:
    return _first_few(
        [
            f"{each.file}: {counted(each.candidates, 'candidate')} for {each.arch} "
            f"({each.arch_reason})"
            for each in result.files
        ]
    )


def _verdicts(result: "BuildResult") -> Iterator[str]:
    honoured = {each.name for each in result.parameters if each.verdict == "honoured"}
    if honoured:
        yield from ("Honoured:", _wrapped(", ".join(sorted(honoured))))
    reasons: dict[str, list[str]] = {}
    for each in result.parameters:
        if each.verdict == "superseded":
            is_exception = each.name in honoured or each.name == "MacroTile"
            share = f" (in {counted(each.count, 'candidate')})" * is_exception
            reasons.setdefault(each.reason, []).append(each.name + share)
    if reasons:
        yield "Superseded:"
        yield from (_wrapped(f"{', '.join(names)}: {why}") for why, names in reasons.items())
    if result.rejected:
        yield "Rejected:"
        yield from _first_few(
            [
                _wrapped(f"{counted(each.count, 'candidate')}: {each.reason}")
                for each in result.rejected
            ]
        )


def _made(result: "BuildResult", output: Path) -> Iterator[str]:
    for checked in result.checked:
        for finding in checked.findings:
            kind = typer.style(finding.kind, fg="red", bold=True)
            yield f"{checked.kernel}: {kind}: {finding.message}"
    if not result.kernels:
        return
    built = len(result.kernels)
    yield (
        f"The candidates come to {counted(result.planned, 'kernel')}. "
        f"Wrote {built:,} to {output / 'kernels'}; {output / 'build.json'} lists them."
    )
    if result.checked:
        sampled = f"a sample of {len(result.checked):,} (--check-all checks all)"
        which = "every kernel" if len(result.checked) >= built else sampled
        yield f"Checked {which} on the emulator: {counted(len(result.findings), 'finding')}."
    if result.logic:
        yield "Logic files, ranked by estimated time:"
        yield from _first_few(
            [
                f"  {output / each.logic}: {counted(len(each.solutions), 'solution')}, "
                f"{each.timed_sizes:,} of {counted(each.sizes, 'size')} timed"
                for each in result.problems
                if each.logic in result.logic
            ]
        )
