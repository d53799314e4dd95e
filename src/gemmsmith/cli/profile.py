"""`gemmsmith profile` and `gemmsmith calibrate`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.errors import GemmsmithError

_DEVICE = "A device, an architecture or a device file (.toml)."


def profile(
    kernel: common.KernelArgument,
    device: Annotated[
        str | None, typer.Option(help=f"{_DEVICE} Default: the usual one for the kernel's target.")
    ] = None,
    launch: Annotated[Path | None, typer.Option(help="A launch file.")] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="MxNxK[xBATCH]",
            help="For a folder or a TensileLite kernel. With --launch, the work that it does.",
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Write a page here.")] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="KERNEL", help="Show this kernel beside the first.")
    ] = None,
    compare_launch: Annotated[
        Path | None, typer.Option(help="The second kernel's launch file, if it has its own.")
    ] = None,
    name: common.KernelName = None,
    arch: common.Arch = None,
    as_json: common.Json = False,
) -> None:
    """Estimate a kernel's time on a device, and say where it goes."""
    from gemmsmith.api.profiling import write_report
    from gemmsmith.report import summary

    if compare_launch and not compare:
        raise GemmsmithError("--compare-launch is the launch of a second kernel. Add --compare.")
    with common.progress("Estimating"), warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        results = [api.profile(kernel, device, launch=launch, size=size, name=name, arch=arch)]
        if compare:
            # A folder can make its own launch, and another kernel's would seldom suit it.
            second = compare_launch or (None if size and compare.is_dir() else launch)
            results.append(api.profile(compare, device, launch=second, size=size, arch=arch))
        if html:
            write_report(html, *results)
    for note in notes:
        print(f"note: {note.message}", file=sys.stderr)
    if as_json:
        first, *others = map(summary.as_json, results)
        common.print_json(first | ({"compared": others[0]} if others else {}))
        return
    print("\n\n".join(map(summary.as_text, results)))
    if compare:
        print(f"\n{summary.comparison(*results)}")
    if html:
        print(f"\nWrote {html}.")


def calibrate(
    measurements: Annotated[
        Path, typer.Argument(help="A CSV file with the columns kernel, launch or size, and us.")
    ],
    device: Annotated[str, typer.Option(help=f"Where to start from. {_DEVICE}")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The device file to write.")],
    name: Annotated[str | None, typer.Option(help="What to call the new device.")] = None,
    free: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help="Fit these constants only.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Refit a device's constants to times that you measured."""
    from gemmsmith.timing.fit import FREE

    if output.suffix.lower() != ".toml":
        raise GemmsmithError(f"--device takes only files that end in .toml. Rename {output}.")
    names = FREE if free is None else free.lower().replace(",", " ").split()
    with common.progress("Fitting"):
        result = api.calibrate(measurements, device, output=output, name=name, free=names)
    fitted, before = result.device, result.before
    if as_json:
        common.print_json(
            {
                "constants": {each: getattr(fitted.constants, each) for each in names},
                "before": before._asdict(),
                "after": fitted.calibration and fitted.calibration._asdict(),
            }
        )
        return
    print(f"Fitted {common.counted(len(names), 'constant')} to {result.fitted_rows:,} rows.")
    print(f"On the other rows: {fitted.accuracy}.")
    print(f"Before the fit: {before.median:.1%} and {before.p90:.0%}. Wrote {output}.")
