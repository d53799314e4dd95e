"""Writing a header for C and C++."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from gemmsmith.api.stored import is_library
from gemmsmith.artifacts.edits import require_built
from gemmsmith.artifacts.folder import GemmKernel, read_kernel
from gemmsmith.artifacts.library import open_library
from gemmsmith.artifacts.pick import Cost
from gemmsmith.artifacts.seal import CODE_OBJECT
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import (
    Kind,
    beginning_with,
    guarding_inputs,
    locked,
    require_replaceable,
    write_files,
)
from gemmsmith.hip.header.contents import Entry, Group, group_prefixes
from gemmsmith.hip.header.writer import header_text

_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9]{0,63}(_[A-Za-z0-9]{1,64}){0,15}")
_HEADER = Kind("a C header", beginning_with(r"/\* GEMM kernels .* Written by `gemmsmith header`"))


@dataclass(frozen=True)
class HeaderResult:
    text: str
    kernels: list[str]
    """Their code objects' paths in the folder, in the order of the header's numbers."""
    problems: dict[str, str]
    """What each prefix's functions compute."""
    skipped: list[str]
    """What a library holds and the header does not, with the reason."""


@guarding_inputs()
def header(
    source: GemmKernel | str | PathLike[str],
    *,
    output: str | PathLike[str] | None = None,
    name: str | None = None,
    code: bool = True,
) -> HeaderResult:
    """The arguments, grid, workspace and choice of kernel, for a kernel or a library.

    Its names begin with `name`, or else with the output file's. With `code` it holds the code
    objects too.
    """
    if name is None:
        words = re.findall(r"[A-Za-z0-9]{1,64}", Path(output or "").stem)[:8]
        name = "_".join(words if words and words[0][0].isalpha() else ["gemm", *words])
    if not _PREFIX.fullmatch(name):
        raise GemmsmithError(
            f"--name {name!r} is no name in C. Use words of letters and digits, joined by _."
        )
    require_replaceable(output, _HEADER)
    skipped: list[str] = []
    if isinstance(source, GemmKernel):
        groups = [Group([Entry(source.record, source.code_object, CODE_OBJECT)])]
    else:
        with locked(Path(source), shared=True):
            groups, skipped = _groups(Path(source), code)
    prefixes = group_prefixes(name, groups)
    text = header_text(name, dict(zip(prefixes, groups, strict=True)), code)
    if output is not None:
        write_files({Path(output): text.encode()}, _HEADER)
    files = [entry.file for group in groups for entry in group.entries]
    computes = {prefix: group.computes for prefix, group in zip(prefixes, groups, strict=True)}
    return HeaderResult(text, files, computes, skipped)


def _groups(path: Path, code: bool) -> tuple[list[Group], list[str]]:
    def entry(folder: str, kernel: GemmKernel, cost: Cost | None = None) -> Entry:
        if not code:
            require_built(path / folder)
        return Entry(kernel.record, kernel.code_object, Path(folder, CODE_OBJECT).as_posix(), cost)

    if not is_library(path):
        return [Group([entry("", read_kernel(path))])], []
    library = open_library(path)
    groups = [
        Group(
            [entry(each.folder, library.load(each), each.cost) for each in problem.kernels],
            {each.size: each.kernel for each in problem.sizes},
        )
        for problem in library.index.problems
    ]
    return groups, library.without_layers("a header launches only GEMMs")
