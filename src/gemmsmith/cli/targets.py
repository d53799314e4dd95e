"""`gemmsmith targets`."""

from dataclasses import asdict
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common


def targets(
    name: Annotated[str | None, typer.Argument(help="Show only this target or device.")] = None,
    as_json: common.Json = False,
) -> None:
    """List the targets, their devices, types and features."""
    found = api.targets(name)
    if as_json:
        common.print_json({"targets": [asdict(target) for target in found]})
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Target", "Devices", "Waves", "Matrix unit takes", "Features"):
        table.add_column(heading, overflow="fold")
    for target in found:
        table.add_row(
            target.name,
            " ".join(target.devices),
            " ".join(map(str, target.wave_sizes)),
            " ".join(target.matrix_types) or "-",
            ", ".join(target.features),
        )
    Console().print(table)
    print(f"Every target takes {' '.join(found[0].types)}.")
    print("Types that a matrix unit lacks are widened, or multiplied by the vector unit.")
