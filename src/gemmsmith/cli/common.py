"""Options and output that several commands share. Nothing here is slow to import."""

import json
import re
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from textwrap import TextWrapper
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemmsmith.errors import GemmsmithError

if TYPE_CHECKING:
    from gemmsmith.api._gemm import GemmResult
    from gemmsmith.api._moe import MoeResult
    from gemmsmith.emu import Finding, Limits

KernelArgument = Annotated[
    Path,
    typer.Argument(
        help="A kernel folder, assembly (.s), a code object (.co, .hsaco), or a bundle, object, "
        "library or program from hipcc."
    ),
]
GroupSize = Annotated[
    int | None,
    typer.Option(help="Quantised weights that share a scale: 32, 64, 128, or -1 for a whole row."),
]
ZeroPoints = Annotated[
    bool, typer.Option("--zero-points", help="Each group of int4 or int8 has a zero point.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Arch = Annotated[
    str | None, typer.Option(help="The target, for a file that names none or several.")
]
KernelName = Annotated[
    str | None,
    typer.Option("--kernel", help="Without --launch: the kernel, by its source's name or symbol."),
]
Workgroup = Annotated[str | None, typer.Option(metavar="X,Y,Z", help="Run this workgroup alone.")]
Seed = Annotated[
    int | None, typer.Option(min=0, help="Run waves and workgroups in an order drawn from this.")
]
MaxSteps = Annotated[int | None, typer.Option(help="Instructions that one wave may execute.")]
MaxMemory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Memory that the emulator may use, such as 4G.")
]
MaxWaves = Annotated[int | None, typer.Option(help="Waves that one run may have.")]

_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


def limits(steps: int | None, memory: str | None, waves: int | None) -> "Limits | None":
    """None if no limit was given, so that the function called picks its own."""
    from gemmsmith.emu import Limits

    given = {"steps": steps, "memory": None if memory is None else _bytes(memory), "waves": waves}
    chosen = {name: value for name, value in given.items() if value is not None}
    return Limits(**chosen) if chosen else None


def _bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    if not match:
        raise GemmsmithError(f"--max-memory {text!r} is not a size. Give bytes, or 512M, or 4G.")
    return int(float(match[1]) * (1 << _UNITS[match[2]]))


def workgroup(text: str | None) -> tuple[int, int, int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,10}(,[0-9]{1,10}){0,2}", text.replace(" ", "")):
        raise GemmsmithError(f"--workgroup {text!r} is not of the form X,Y,Z, as in 3,0,0.")
    x, y, z = [*map(int, text.split(",")), 0, 0][:3]
    return x, y, z


def pairs(flag: str, given: Sequence[str] | None) -> dict[str, str]:
    """From an option that is repeated as NAME=VALUE."""
    found: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals and value):
            raise GemmsmithError(f"{flag} {pair!r} is not of the form NAME=VALUE.")
        if found.setdefault(name, value) != value:
            raise GemmsmithError(f"{name} is given as both {found[name]} and {value}. Keep one.")
    return found


@contextmanager
def progress(message: str) -> Iterator[None]:
    """A spinner and how far the work has come, on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    from gemmsmith.progress import current

    spinner, start = Spinner("dots", style="green"), time.monotonic()

    def line() -> Spinner:
        parts = [f"{message}, {time.monotonic() - start:.0f} s", *current()]
        spinner.update(text=Text(": ".join(parts), no_wrap=True, overflow="ellipsis"))
        return spinner

    with Live(console=Console(stderr=True), get_renderable=line, transient=True):
        yield


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2, default=str))


def report(
    findings: "Sequence[Finding]", file: str, summary: str, as_json: bool, **keys: Any
) -> None:
    """Print a command's findings and summary, or its JSON. Any finding makes the status 1."""
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings], **keys})
    else:
        for finding in findings:
            place = f"{file}:{finding.line}" if finding.line else file
            if finding.line is None and finding.address is not None:
                place += f"+{finding.address:#x}"
            kind = typer.style(finding.kind, fg="red", bold=True)
            text = _wrapped(f"{place}: {finding.kind}: {finding.message}")
            typer.echo(text.replace(f" {finding.kind}:", f" {kind}:", 1))
        typer.echo(summary)
    if findings:
        raise typer.Exit(1)


def outcome(result: "GemmResult | MoeResult", files: str, folder: Path) -> list[str]:
    """The last lines from a command that writes kernels and checks them."""
    if result.findings:
        return ["It failed its check, so nothing was written. Please report this."]
    checked = "Checked on the emulator: it gives NumPy's result, with no findings."
    status = f"{checked if result.checked else 'Not checked.'} It has not run on a GPU."
    return [f"Wrote {files} in {folder}", status, *result.notes]


def _wrapped(text: str) -> str:
    """Never broken inside an instruction or its place, nor at all for a pipe or a file."""
    if not sys.stdout.isatty():
        return text
    width = min(shutil.get_terminal_size().columns, 100)
    wrapper = TextWrapper(width, "", "    ", break_long_words=False, break_on_hyphens=False)
    return filled(text, wrapper, unbroken=r"`[^`]*`( \([^()]*\))?|\([^()]*\)")


def filled(text: str, wrapper: TextWrapper, unbroken: str) -> str:
    """What matches the pattern `unbroken` stays on one line."""
    glued = re.sub(unbroken, lambda part: part[0].replace(" ", "\0"), text)
    return wrapper.fill(glued).replace("\0", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}" if count else f"no {noun}s"


def counts(option: str, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(each) for each in text.split(",")]
    except ValueError:
        raise GemmsmithError(
            f"{option} is {text!r:.42}. Give whole numbers between commas, as in 96,8,32."
        ) from None
