"""`gemmsmith matmul`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common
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
    import numpy as np

    from gemmsmith.runtime.bufferfile import read_array

    optional = {"c": c, "a_scales": a_scales, "b_scales": b_scales}
    arrays = {name: read_array(path) for name, path in optional.items() if path is not None}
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
            save_launch=save_launch,
            limits=common.limits(max_steps, max_memory, max_waves),
            seed=seed,
        )
    shape = "x".join(map(str, result.d.shape))
    if result.completed:
        write_files({output: lambda file: np.save(file, result.d)})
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
