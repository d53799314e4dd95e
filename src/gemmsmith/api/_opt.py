"""Parse assembly, run passes on it, and prove on the emulator that it still does the same."""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gemmsmith.api.readable import assembly_from
from gemmsmith.artifacts.edits import assembly_in
from gemmsmith.artifacts.folder import is_unedited
from gemmsmith.asm import llvm
from gemmsmith.asm.diff import unified_diff
from gemmsmith.asm.listing import Listing, Printed, join_lines
from gemmsmith.asm.parser import parse
from gemmsmith.asm.validate import validate
from gemmsmith.collector import collector_paused
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import Kind, guarding_inputs, require_replaceable, write_files
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Program
from gemmsmith.opt.guard import Guard
from gemmsmith.opt.loop_cycles import lifted_loop, loop_cycles
from gemmsmith.opt.words import spelled_words
from gemmsmith.passes import pipeline
from gemmsmith.passes.analysis.census import census, main_loop
from gemmsmith.passes.region import choose_regions

if TYPE_CHECKING:
    from gemmsmith import emu

Figures = dict[str, float]
_OPTIMISED = Kind("opt's output", is_unedited, is_unmarked=True)


@dataclass(frozen=True)
class OptResult:
    """The optimised file. If `findings` has any, verification failed and nothing was written."""

    assembly: str
    arch: str
    passes: list[str]
    warnings: list[str]
    stats: dict[str, tuple[Figures, Figures]] = field(default_factory=dict)
    """By kernel, before and after, if asked for."""
    diff: str = ""
    """Against the input as a round trip prints it, if asked for."""
    verified: bool = False
    findings: list[emu.Finding] = field(default_factory=list)
    unreached: list[int] = field(default_factory=list)
    """The line of each instruction that `verify` did not run, and that passes therefore left."""


def list_passes() -> dict[str, str]:
    """Each pass and what it does, in the order of `optimise=True`."""
    return {name: each.summary for name, each in pipeline.PASSES.items()}


@guarding_inputs()
def opt(
    file: str | PathLike[str] | None = None,
    *,
    source: str | None = None,
    name: str | None = None,
    arch: str | None = None,
    wave: int | None = None,
    passes: Sequence[str] = (),
    optimise: bool = False,
    from_label: str | None = None,
    to_label: str | None = None,
    verify: str | PathLike[str] | emu.Launch | None = None,
    limits: emu.Limits | None = None,
    output: str | PathLike[str] | None = None,
    stats: bool = False,
    diff: bool = False,
) -> OptResult:
    """Run `passes`, or with `optimise` the usual ones, on a file or on `source`.

    With neither it is a round trip. Passes touch only the code between the labels. `verify` is a
    launch on which both versions must leave the same bits, with no new finding, and code
    that it does not run is left as it is. An `output` that ends in `.co` or `.hsaco` gets
    a code object. A compiled file is disassembled first, and `name` takes one kernel out of it.
    """
    if (file is None) == (source is None):
        raise GemmsmithError("give either an assembly file or its text as `source`.")
    if name is not None and source is not None:
        raise GemmsmithError("`name` takes a kernel out of a compiled file. Leave it out.")
    if passes and optimise:
        raise GemmsmithError("-O is a list of passes itself. Give either --passes or -O.")
    chosen = pipeline.find_passes(passes.split(",") if isinstance(passes, str) else passes)
    path = Path(file or "kernel.s")
    path = assembly_in(path, arch) if path.is_dir() else path
    source = assembly_from(path, arch, name, verify, output) if source is None else source
    require_replaceable(output, _OPTIMISED)
    whole = from_label is None and to_label is None

    read = partial(parse, source, name=str(path), arch=arch, wave=wave, folder=path.parent)
    with collector_paused():
        listing = read()
        if (chosen or optimise) and (spelled := spelled_words(listing)):
            read = partial(read, replacements=spelled)
            listing = read()
        before = listing.lines()
        _check(listing, before, lenient=listing.is_test and not (chosen or optimise))
        target = listing.target
        chosen = pipeline.usual_passes(target, whole=whole) if optimise else chosen
        chosen = pipeline.suitable(chosen, listing, whole=whole)
        regions = choose_regions(listing, from_label, to_label)
        old = [_figures(each) for each in regions if stats]
    verifier = None
    if verify is not None:
        # The emulator brings NumPy, which takes longer to load than most files take to optimise.
        from gemmsmith.opt.verify import Verifier

        verifier = Verifier(listing, before, source, verify, limits)
    # The emulator needs the collector.
    with nullcontext() if verifier else collector_paused():
        if chosen:
            _warn_of_functions(listing, regions if whole else listing.programs)
            jobs = [pipeline.Job(program, blocks, chosen) for program, blocks in regions.items()]
            listing, jobs = Guard(read, optimise, verifier).run(listing, jobs)
            regions = {job.program: job.blocks for job in jobs}
        elif listing.has_far_branches:
            listing.warnings.append("a branch does not reach its label. Run --passes branches.")
        elif verifier:
            verifier.compare(listing)
        after = listing.lines() if chosen else before
        assembly = join_lines(after)
    findings = verifier.findings if verifier else []
    if output is not None and not findings:
        write_files({Path(output): _content(Path(output), assembly, listing)}, _OPTIMISED)
    return OptResult(
        assembly,
        listing.target.name,
        [each.name for each in chosen],
        listing.warnings,
        {each.name: (then, _figures(each)) for each, then in zip(regions, old, strict=False)},
        unified_diff(before, after, str(path)) if diff else "",
        verified=bool(verifier and verifier.has_data and not findings),
        findings=findings,
        unreached=verifier.unreached if verifier else [],
    )


def _content(output: Path, assembly: str, listing: Listing) -> bytes:
    if output.suffix.lower() not in llvm.CODE_OBJECT_SUFFIXES:
        return assembly.encode()
    if not listing.descriptors:
        raise GemmsmithError(
            f"{listing.name} has no .amdhsa_kernel, so {output.name} would hold no kernel. "
            "Write assembly (.s) instead."
        )
    return llvm.assemble(assembly, listing.target.name, name=listing.name)


def _figures(program: Program) -> Figures:
    graph = Graph(program)
    lifted = (loop := main_loop(graph)) and lifted_loop(graph, loop)
    cycles = loop_cycles(lifted, program.target.name) if lifted else None
    return census(program) | ({} if cycles is None else {"loop_cycles": cycles})


def _warn_of_functions(listing: Listing, chosen: Container[Program]) -> None:
    for program in listing.programs:
        if program not in chosen and any(not each.doubt for each in program.instructions()):
            listing.warnings.append(f"{program.name} is not a kernel, so it is left as it is.")


def _check(listing: Listing, lines: list[Printed], *, lenient: bool) -> None:
    if not any(block.instructions for each in listing.programs for block in each.blocks):
        raise GemmsmithError(f"{listing.name} holds no instructions. Give an assembly file.")
    listing.has_far_branches = bool(validate(listing, lines, lenient=lenient))
    if listing.unbanked and lenient:
        listing.warnings.append(
            f"{listing.name} numbers registers past v255, which LLVM refuses. Run --passes banks."
        )
    defined = {block.label for program in listing.programs for block in program.blocks}
    for program in listing.programs:
        for label, branch in Graph(program).undefined.items():
            if label not in defined and branch.origin:
                listing.warnings.append(
                    f"{listing.name}:{branch.origin.line}: {label} is not defined, so everything "
                    "is taken to be live there."
                )
