"""`gemmsmith gemm`."""

import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from inspect import isfunction
from pathlib import Path
from traceback import extract_tb
from typing import Annotated, Any

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.errors import GemmsmithError

_MODULE = "<epilogue>"


def gemm(
    arch: Annotated[
        str, typer.Option(help="An architecture, a device or its file: gfx942, mi300x, ours.toml.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The kernel folder to write.")],
    type_: Annotated[
        str,
        typer.Option(
            "--type",
            help="Of A and B: f64 f32 xf32 f16 bf16 fp8 bf8 i8 mxfp8 mxbf8 mxfp6 mxbf6 mxfp4, "
            "and the complex c32 c64. Of quantised weights, which are A, also: int4 int8 nvfp4 "
            "q8_0 q4_0 q4_k q6_k.",
        ),
    ] = "bf16",
    type_b: Annotated[str | None, typer.Option(help="Of B, if it differs.")] = None,
    out_type: Annotated[str | None, typer.Option(help="Of C and D.")] = None,
    layout: Annotated[str | None, typer.Option(help="NN, NT, TN (the default) or TT.")] = None,
    size: Annotated[
        str, typer.Option(metavar="MxNxK", help="The size to tune for. Any size will be right.")
    ] = "4096x4096x4096",
    tile: Annotated[str | None, typer.Option(metavar="MxN[xK]", help="A workgroup's tile.")] = None,
    sparse: Annotated[bool, typer.Option("--sparse", help="A is 2:4 sparse along K.")] = False,
    block_scales: Annotated[
        bool, typer.Option("--block-scales", help="fp8 with an f32 scale for each block of 128.")
    ] = False,
    group_size: common.GroupSize = None,
    zero_points: common.ZeroPoints = False,
    einsum: Annotated[
        str | None, typer.Option(metavar="A,B->D", help="A tensor contraction in place of a GEMM.")
    ] = None,
    split_k: Annotated[
        int | None, typer.Option(help="Workgroups that share each tile's K.")
    ] = None,
    stream_k: Annotated[
        bool, typer.Option("--stream-k", help="Share K evenly, by Stream-K.")
    ] = False,
    bias: Annotated[bool, typer.Option("--bias", help="Add a vector of length M.")] = False,
    activation: Annotated[
        str | None,
        typer.Option(help="Such as relu, gelu or silu; `runtime` takes it as an argument."),
    ] = None,
    epilogue: Annotated[
        str | None,
        typer.Option(metavar="FILE.py[:NAME]", help="Your elementwise function. The file is run."),
    ] = None,
    abi: Annotated[
        str | None,
        typer.Option(
            help="`tensile`, or `tensile-RELEASE`, gives the arguments and grid of hipBLASLt."
        ),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Any other setting, such as mac=fma."),
    ] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Skip the emulator.")] = False,
    as_json: common.Json = False,
) -> None:
    """Write a kernel for D = activation(alpha * op(A) * op(B) + beta * C + bias), and check it."""
    # What the user's epilogue prints must stay out of the JSON.
    with common.progress("Writing the kernel"), redirect_stdout(sys.stderr):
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
            group_size=group_size,
            zero_points=zero_points,
            einsum=einsum,
            split_k=split_k,
            stream_k=stream_k,
            bias=bias,
            activation=activation,
            epilogue=None if epilogue is None else _function(epilogue),
            abi=abi,
            settings=common.pairs("--set", set_),
            check=not no_check,
        )
    record = result.kernel.record
    lines = [f"{record.name} for {record.arch}"]
    lines += [f"  {name:13}{text}" for name, text in record.plan.items() if name != "digests"]
    lines += [f"  {'note':13}{note}" for note in record.notes]
    lines += common.outcome(result, "kernel.s, kernel.co and kernel.json", output)
    common.report(
        result.findings,
        "kernel.s",
        "\n".join(lines),
        as_json,
        folder=None if result.findings else output,
        checked=result.checked,
        notes=result.notes,
        kernel=record.as_dict(),
    )


def _function(where: str) -> Callable[..., Any]:
    """FILE.py:NAME, or just the file if it defines one public function."""
    path, _, name = where.rpartition(":")
    if not path or not name.isidentifier():  # The colon may be a drive's.
        path, name = where, ""
    if not Path(path).is_file():
        raise GemmsmithError(f"--epilogue {where}: there is no file {path}. Give FILE.py:NAME.")
    try:
        defined = runpy.run_path(path, run_name=_MODULE)
    except (Exception, SystemExit) as error:  # The user's own code can raise anything.
        lines = [each.lineno for each in extract_tb(error.__traceback__) if each.filename == path]
        place = f"{path}:{lines[-1]}" if lines else path
        raise GemmsmithError(f"cannot run {place}: {type(error).__name__}: {error}") from error
    own = [
        key
        for key, value in defined.items()
        if isfunction(value) and value.__module__ == _MODULE and not key.startswith("_")
    ]
    if not name and len(own) == 1:
        name = own[0]
    if not callable(defined.get(name)):
        if not own:
            raise GemmsmithError(f"{path} defines no function. Write one, as in def f(x).")
        lack = f"no function {name}" if name else "several functions"
        raise GemmsmithError(f"{path} defines {lack}. Give {path}:NAME, one of: {', '.join(own)}.")
    function: Callable[..., Any] = defined[name]
    return function
