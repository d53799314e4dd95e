"""Writing a header for C and C++."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from gemmsmith.api.stored import code_object_at, is_library
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import write_files
from gemmsmith.gpu.header.contents import Entry, Group, group_prefixes
from gemmsmith.gpu.header.writer import header_text
from gemmsmith.runtime.folder import GemmKernel, read_record
from gemmsmith.runtime.library import open_library

_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9]{0,63}(_[A-Za-z0-9]{1,64}){0,15}")


@dataclass(frozen=True)
class HeaderResult:
    text: str
    kernels: list[str]
    """Their code objects' paths in the folder, in the order of the header's numbers."""
    problems: dict[str, str]
    """What each prefix's functions compute."""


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
    groups = _groups(source)
    prefixes = group_prefixes(name, groups)
    text = header_text(name, dict(zip(prefixes, groups, strict=True)), code)
    if output is not None:
        write_files({Path(output): text.encode()})
    files = [entry.file for group in groups for entry in group.entries]
    computes = {prefix: group.computes for prefix, group in zip(prefixes, groups, strict=True)}
    return HeaderResult(text, files, computes)


def _groups(source: GemmKernel | str | PathLike[str]) -> list[Group]:
    if isinstance(source, GemmKernel):
        return [Group([Entry(source.record, source.code_object, "kernel.co")])]
    path = Path(source)
    if not is_library(path):
        return [Group([Entry(read_record(path), code_object_at(path), "kernel.co")])]
    library, groups = open_library(path), []
    for problem in library.index.problems:
        kernels = [(each, library.load(each)) for each in problem.kernels]
        entries = [
            Entry(kernel.record, kernel.code_object, f"{each.folder}/kernel.co", each.cost)
            for each, kernel in kernels
        ]
        groups.append(Group(entries, {each.size: each.kernel for each in problem.sizes}))
    return groups
