"""`gemmsmith profile` and `gemmsmith calibrate`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gemmsmith import api
from gemmsmith.cli import common
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import require_replaceable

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
    group_sizes: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="The columns of each group. Default: shared evenly."),
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(help="For an MoE layer. Default: those it was written for.")
    ] = None,
    warm: Annotated[
        bool, typer.Option("--warm", help="Operands may already be in the cache.")
    ] = False,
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
    from gemmsmith.api._profile import PAGE, write_report
    from gemmsmith.artifacts.moe.detect import is_layer
    from gemmsmith.report import summary

    if is_layer(kernel):
        unused = {"launch": launch, "size": size, "group-sizes": group_sizes, "kernel": name}
        unused |= {"compare": compare, "compare-launch": compare_launch}
        if option := next((key for key, value in unused.items() if value), None):
            raise GemmsmithError(f"an MoE layer takes --tokens, and no --{option}. Leave it out.")
        _profile_layer(kernel, device, arch, tokens, warm, html, as_json)
        return
    if tokens is not None:
        raise GemmsmithError("--tokens is for an MoE layer's folder. Give a kernel --size.")
    if compare_launch and not compare:
        raise GemmsmithError("--compare-launch is the launch of a second kernel. Add --compare.")
    require_replaceable(html, PAGE)
    counts = common.counts("--group-sizes", group_sizes)
    with _printing_notes(), common.progress("Estimating"):
        timed = partial(
            api.profile, device=device, size=size, arch=arch, warm=warm, group_sizes=counts
        )
        results = [timed(kernel, launch=launch, name=name)]
        if compare:
            # A folder can make its own launch, and another kernel's would seldom suit it.
            second = compare_launch or (None if size and compare.is_dir() else launch)
            results.append(timed(compare, launch=second))
        if html:
            write_report(html, *results)
    if as_json:
        first, *others = map(summary.as_json, results)
        common.print_json(first | ({"compared": others[0]} if others else {}))
        return
    print("\n\n".join(map(summary.as_text, results)))
    if compare:
        print(f"\n{summary.comparison(*results)}")
    if html:
        print(f"\nWrote {html}.")


def _profile_layer(
    folder: Path,
    device: str | None,
    arch: str | None,
    tokens: int | None,
    warm: bool,
    html: Path | None,
    as_json: bool,
) -> None:
    from gemmsmith.api._profile import PAGE, write_report
    from gemmsmith.report import summary

    require_replaceable(html, PAGE)
    with common.progress("Estimating"):
        result = api.profile_moe(folder, device, tokens=tokens, warm=warm, arch=arch)
    if html:
        write_report(html, *result.products)
    longest = result.longest
    if as_json:
        figures = {name: getattr(result, name) for name in ("time_us", "routing_us", "tflops")}
        kernels = [summary.as_json(each) for each in result.kernels]
        basis = {"device": longest.device.name, "accuracy": f"estimate, {longest.accuracy}"}
        common.print_json(figures | basis | {"tokens": result.tokens, "kernels": kernels})
        return
    print(f"{folder}: {common.counted(result.tokens, 'token')}, under uniform random routing")
    print(f"Estimated {result.time_us:,.1f} us on {longest.device.name} ({longest.accuracy})")
    for each in result.kernels:
        print(f"  {each.kernel:16}{each.time_us:10,.1f} us, bound by {each.bound_by}")
    print(f"\n{summary.as_text(longest)}" + f"\n\nWrote {html}." * bool(html))


def calibrate(
    measurements: Annotated[
        Path,
        typer.Argument(
            help="A CSV file with the columns kernel, launch or size, and us, or bench's report."
        ),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="The device file to write.")],
    device: Annotated[
        str | None, typer.Option(help=f"Where to start from. A report names its own. {_DEVICE}")
    ] = None,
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
    with _printing_notes(), common.progress("Fitting"):
        result = api.calibrate(measurements, device, output=output, name=name, free=names)
    fitted, before = result.device, result.before
    if as_json:
        common.print_json(
            {
                "constants": {each: getattr(fitted.constants, each) for each in names},
                "before": before.errors,
                "after": fitted.calibration and fitted.calibration.errors,
            }
        )
        return
    print(f"Fitted {common.counted(len(names), 'constant')} to {result.fitted_rows:,} rows.")
    print(f"On the other rows: {fitted.accuracy}.")
    print(f"Before the fit: {before.median:.1%} and {before.p90:.0%}. Wrote {output}.")


@contextmanager
def _printing_notes() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        yield
    for note in notes:
        print(f"note: {note.message}", file=sys.stderr)
