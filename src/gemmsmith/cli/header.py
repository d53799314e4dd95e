"""`gemmsmith header`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common


def header(
    source: Annotated[
        Path, typer.Argument(metavar="KERNEL_OR_LIBRARY", help="A kernel folder or a library.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="The header to write.")],
    name: Annotated[
        str | None, typer.Option(help="What its names begin with. Default: the file's name.")
    ] = None,
    no_code: Annotated[
        bool, typer.Option("--no-code", help="Leave out the code objects, to load from files.")
    ] = False,
    as_json: common.Json = False,
) -> None:
    """Write a header that picks and launches kernels from C or C++."""
    result = api.header(source, output=output, name=name, code=not no_code)
    if as_json:
        keys = {name: getattr(result, name) for name in ("kernels", "problems", "skipped")}
        common.print_json({"header": output} | keys)
        return
    print(f"Wrote {output}, with {common.counted(len(result.kernels), 'kernel')}.")
    for prefix, computes in result.problems.items():
        print(f"  {prefix}_plan_size and {prefix}_launch: {computes}")
    for each in result.skipped:
        print(f"Left out {each}.")
