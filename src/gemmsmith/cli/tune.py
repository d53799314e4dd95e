"""`gemmsmith tune`."""

import sys
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common

if TYPE_CHECKING:
    from gemmsmith.api._tune import TuneResult
    from gemmsmith.tune.listing import TunedShape
    from gemmsmith.tune.reading import Skipped

_MOST_ROWS = 200
_INTERRUPTED = 130


def tune(
    shapes: Annotated[
        list[str],
        typer.Argument(
            metavar="SHAPES...",
            help="Sizes (MxNxK[xBATCH], in BLAS order), CSV files, logs of hipBLASLt and rocBLAS, "
            "TunableOp files, - for standard input, or a model: its folder, config.json or .gguf.",
        ),
    ],
    device: Annotated[str, typer.Option(help="Such as mi300x, an architecture, or a .toml file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The library folder to write.")],
    type_: Annotated[
        str, typer.Option("--type", help="Of A and B, where a file names none.")
    ] = "bf16",
    type_b: Annotated[str | None, typer.Option(help="Of B, if it differs.")] = None,
    out_type: Annotated[str | None, typer.Option(help="Of C and D.")] = None,
    layout: Annotated[str, typer.Option(help="NN, NT, TN or TT, where a file names none.")] = "TN",
    sparse: Annotated[bool, typer.Option("--sparse", help="A is 2:4 sparse along K.")] = False,
    block_scales: Annotated[
        bool, typer.Option("--block-scales", help="fp8 with an f32 scale for each block of 128.")
    ] = False,
    bias: Annotated[bool, typer.Option("--bias", help="Add a vector of length m.")] = False,
    activation: Annotated[str | None, typer.Option(help="Such as relu, gelu or silu.")] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Any setting of gemm, for every kernel."),
    ] = None,
    tensor_parallel: Annotated[
        int | None, typer.Option(help="GPUs that share each layer of a model.")
    ] = None,
    tokens: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="In a step of a model. Default: 1, 4, 16 to 4096."),
    ] = None,
    max_kernels: Annotated[
        int | None, typer.Option(help="Keep at most so many, for the least time over all calls.")
    ] = None,
    candidates: Annotated[
        int | None,
        typer.Option(help="The planner's kernels to time for each size. By default, up to 6."),
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Time the finalists on this machine's GPU.")
    ] = False,
    warm: Annotated[
        bool, typer.Option("--warm", help="Operands may already be in the cache.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(help="Local processes. The default is one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Neither read nor keep earlier results.")
    ] = False,
    as_json: common.Json = False,
) -> None:
    """Find the best kernels for a list of sizes or a log, and write a library."""
    try:
        result: TuneResult = api.tune(
            shapes,
            device,
            output=output,
            type=type_,
            layout=layout,
            type_b=type_b,
            out_type=out_type,
            sparse=sparse,
            block_scales=block_scales,
            bias=bias,
            activation=activation,
            settings=common.pairs("--set", set_),
            tensor_parallel=tensor_parallel,
            tokens=common.counts("--tokens", tokens),
            max_kernels=max_kernels,
            candidates=candidates,
            measure=measure,
            warm=warm,
            workers=workers,
            scheduler=scheduler,
            cache=not no_cache,
        )
    except KeyboardInterrupt:
        resume = "" if no_cache else " Run the same command to go on from here."
        print(f"Interrupted.{resume}", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    _warn(result.skipped)
    common.report(
        result.findings,
        "a candidate",
        _summary(result, measure),
        as_json,
        shapes=[asdict(each) for each in result.shapes],
        kernels=result.library.index.folders,
        layers=[each.model_dump(mode="json") for each in result.library.index.layers],
        skipped=[each._asdict() for each in result.skipped],
        device=result.device.name,
        measured=measure,
        warm=warm,
        work=result.work,
    )


def _warn(skipped: "list[Skipped]") -> None:
    alike = defaultdict(list)
    for each in skipped:
        alike[each.file, each.reason].append(each)
    for first, *others in alike.values():
        lines = ", ".join(str(each.line) for each in others)
        also = f" So too line{'s' * (len(others) > 1)} {lines}." if others and first.line else ""
        typer.echo(f"skipped {first}{also}", err=True)


def _summary(result: "TuneResult", measured: bool) -> str:
    shapes, folders = result.shapes, result.library.index.folders
    numbers = {folder: str(number) for number, folder in enumerate(folders, 1)}
    shown = set(sorted(shapes, key=lambda each: -each.calls * each.time_us)[:_MOST_ROWS])
    lines = []
    for problem in dict.fromkeys(each.problem for each in shapes if each in shown):
        rows = [_row(each, numbers) for each in shapes if each.problem == problem and each in shown]
        header = ["m", "n", "k", "batch", "calls", "kernel", "time_us", "TFLOP/s", "vs untuned"]
        lines += [problem, *_table([header, *rows]), ""]
    if hidden := len(shapes) - len(shown):
        lines += [f"{common.counted(hidden, 'size')} with less time in all are in --json.", ""]
    lines += _layers(result)
    served = Counter(each.kernel for each in shapes)
    listing = _table([["kernel", "sizes"], *([numbers[f], f"{served[f]:,}"] for f in folders)])
    lines += [f"{row}  {name}" for row, name in zip(listing, ["folder", *folders], strict=True)]

    worst = max(each.time_us / each.best_us for each in shapes) - 1
    total = sum(each.calls * each.time_us for each in shapes)
    untuned = sum(each.calls * (each.default_us or each.time_us) for each in shapes)
    caches = f"with {'warm' if result.warm else 'cold'} caches"
    basis = f"estimates for {result.device.name} ({_accuracy(shapes)}), {caches}"
    lines += [
        "",
        f"Wrote {common.counted(len(folders), 'kernel')} for {common.counted(len(shapes), 'size')} "
        f"in {result.library.path}, each checked on the emulator.",
        f"All calls{' of GEMMs' * bool(result.library.index.layers)} take {total:,.1f} us, "
        f"against {untuned:,.1f} untuned. "
        f"No size is more than {worst:.1%} from the best kernel timed for it.",
        f"Times are measured on the GPU, {caches}."
        if measured
        else f"Times are {basis}. Nothing has run on a GPU.",
    ]
    if result.findings:
        lines.append("Kernels that failed the checker were left out. Please report them.")
    return "\n".join(lines)


def _layers(result: "TuneResult") -> list[str]:
    from gemmsmith.artifacts.moe.layer import describe_layer

    lines = []
    for listed in result.library.index.layers:
        rows = [[f"{x.tokens:,}", f"{x.calls:,}", f"{x.time_us:,.1f}"] for x in listed.sizes]
        table = _table([["tokens", "calls", "time_us"], *rows])
        folders = ["folder", *(each.folder for each in listed.sizes)]
        lines += [f"MoE: {describe_layer(listed.layer.moe)}"]
        lines += [*(f"{row}  {name}" for row, name in zip(table, folders, strict=True)), ""]
    return lines


def _accuracy(shapes: "list[TunedShape]") -> str:
    counts = Counter(each.accuracy for each in shapes).most_common()
    if len(counts) == 1:
        return counts[0][0]
    return "; ".join(f"{common.counted(count, 'size')}: {text}" for text, count in counts)


def _row(shape: "TunedShape", numbers: dict[str, str]) -> list[str]:
    extents = (shape.m, shape.n, shape.k, shape.batch)
    gain = f"{shape.default_us / shape.time_us:.2f}x" if shape.default_us else ""
    figures = (
        f"{shape.calls:,}",
        numbers[shape.kernel],
        f"{shape.time_us:,.1f}",
        f"{shape.tflops:,.1f}",
    )
    return [*map(str, extents), *figures, gain]


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ["".join(map(str.rjust, row, widths)) for row in rows]
