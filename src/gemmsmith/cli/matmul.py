"""`gemmsmith matmul`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.files import write_files

Leading = Annotated[int | None, typer.Option(help="A leading dimension, in elements.")]
Scales = Annotated[Path | None, typer.Option(help="A .npy file with one scale for each block.")]


def matmul(
    kernel: Annotated[Path, typer.Argument(help="A folder that `gemmsmith gemm` wrote.")],
    a: Annotated[Path, typer.Option(help="M x K, as a .npy file. A leading axis is the batch.")],
    b: Annotated[Path, typer.Option(help="K x N.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npy file for D.")],
    c: Annotated[Path | None, typer.Option(help="M x N.")] = None,
    alpha: Annotated[float, typer.Option(help="Multiplies A times B.")] = 1.0,
    beta: Annotated[
        float | None, typer.Option(help="Multiplies C: 1 if it is given, else 0.")
    ] = None,
    lda: Leading = None,
    ldb: Leading = None,
    ldc: Leading = None,
    ldd: Leading = None,
    a_scales: Scales = None,
    b_scales: Scales = None,
    bias: Annotated[Path | None, typer.Option(help="Of length M, or N if so written.")] = None,
    input_: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="NAME=VALUE",
            help="Another argument: a .npy file, a number or a name.",
        ),
    ] = None,
    save: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Write another output, such as amax."),
    ] = None,
    workspace: Annotated[
        int | None,
        typer.Option(metavar="BYTES", min=0, help="Refuse a call that needs more than this."),
    ] = None,
    save_launch: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write launch.json and its buffers here.")
    ] = None,
    seed: common.Seed = None,
    max_steps: common.MaxSteps = None,
    max_memory: common.MaxMemory = None,
    max_waves: common.MaxWaves = None,
    as_json: common.Json = False,
) -> None:
    """Run a GEMM kernel on these matrices, with the checker on."""
    from gemmsmith.runtime.folder import read_record
    from gemmsmith.runtime.launches.bufferfile import read_array, write_array

    optional = {"c": c, "a_scales": a_scales, "b_scales": b_scales, "bias": bias}
    arrays = {name: read_array(path) for name, path in optional.items() if path is not None}
    inputs = {
        name: read_array(Path(text)) if text.lower().endswith(".npy") else _number_or_name(text)
        for name, text in common.pairs("--input", input_).items()
    }
    files = _files(output, common.pairs("--save", save))
    written = read_record(kernel).epilogue.outputs
    for name in files.keys() - written:
        raise unknown_name("output", name, written)
    with common.progress("Running on the emulator"):
        result = api.matmul(
            kernel,
            read_array(a),
            read_array(b),
            c=arrays.get("c"),
            alpha=alpha,
            beta=beta,
            lda=lda,
            ldb=ldb,
            ldc=ldc,
            ldd=ldd,
            a_scales=arrays.get("a_scales"),
            b_scales=arrays.get("b_scales"),
            bias=arrays.get("bias"),
            inputs=inputs,
            workspace=workspace,
            save_launch=save_launch,
            limits=common.limits(max_steps, max_memory, max_waves),
            seed=seed,
        )
    shape = "x".join(map(str, result.d.shape))
    if result.completed:
        results = {"d": result.d} | result.outputs
        write_files({path: partial(write_array, results[name]) for name, path in files.items()})
        verdict = "" if result.findings else ": it agrees with NumPy"
        found = common.counted(len(result.findings), "finding")
        summary = (
            f"Wrote {output} ({shape} {result.d.dtype}) from the emulator{verdict}, with {found}."
        )
    else:
        summary = f"The kernel did not finish, so {output} was not written."
    common.report(
        result.findings,
        str(kernel / "kernel.s"),
        summary,
        as_json,
        output=output if result.completed else None,
        shape=result.d.shape,
    )


def _files(output: Path, saved: dict[str, str]) -> dict[str, Path]:
    if "d" in saved:
        raise GemmsmithError("D has an option of its own. Give its file as -o.")
    files = {"d": output} | {name: Path(text) for name, text in saved.items()}
    owners: dict[str, str] = {}
    for name, path in files.items():
        if (owner := owners.setdefault(os.path.realpath(path), name)) != name:
            raise GemmsmithError(f"{owner} and {name} would both go to {path}. Rename one.")
    return files


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
