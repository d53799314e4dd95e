"""Reading a library logic file."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import NamedTuple

from gemmsmith.devices import Device, target_of
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.tensile.architecture import named_arch
from gemmsmith.tensile.document import Node
from gemmsmith.tensile.parameters import DERIVED, PARAMETERS, read_parameter, shapes_kernel
from gemmsmith.tensile.problem import KEYS, ProblemType, read_problem
from gemmsmith.tensile.refusals import refuse
from gemmsmith.tensile.sizes import Extents, read_extents
from gemmsmith.tensile.solutions import requested_by
from gemmsmith.tensile.source import Section, Source, ignoring, numbers_kinds
from gemmsmith.tensile.translation import Usage

_IN_A_LIST = (
    *("header", "ScheduleName", "ArchitectureName", "DeviceNames", "ProblemType", "Solutions"),
    *("IndexOrder", "ExactLogic"),
)
_LIBRARY_TYPE = 11
_KNOWN = sorted({*PARAMETERS, *DERIVED})
_SHAPING = [name for name in PARAMETERS if shapes_kernel(name)]
_NEARLY = 0.85
_OF_THE_RESULT = re.compile(
    r"SwizzleTensor|[Ss]huffle|DataType|MXBlock|AltImpl|Rounding|Saturat|Clip|Conjugate|^Debug"
    r"|^(Use)?(Scale|Bias|Epilog|Quant|Residual)|^Skip"
)
"""Words for what is computed or how operands are stored, as against how the work is done."""
_OFF = ("", "0", "0.0", "false", "no", "off", "none")


class Solution(NamedTuple):
    values: dict[str, Hashable]
    """Of the parameters that shape a kernel, for `requested_by`."""
    unknown: list[Node]


def read_solution(entries: Mapping[str, Node]) -> Solution:
    """Each release derives new keys. Misspellings, and what may change D, are refused."""
    solution = Solution({}, [])
    for name, value in entries.items():
        try:
            _read_key(name, value, entries, solution)
        except GemmsmithError as error:
            refuse(f"solution {name}", partial(GemmsmithError, str(error)))
    return solution


def _read_key(name: str, value: Node, entries: Mapping[str, Node], solution: Solution) -> None:
    if name in PARAMETERS:
        read = read_parameter(name, value) if value.content is not None else None
        if shapes_kernel(name) and read is not None:
            solution.values[name] = read
    elif name not in DERIVED and not name.startswith("_") and not _is_of_scales(name):
        missing = tuple(each for each in _SHAPING if each not in entries)
        if _is_misspelling(name, missing):
            raise value.error(unknown_name("parameter", name[:80], _KNOWN))
        if (name in KEYS or _OF_THE_RESULT.search(name)) and not _is_off(value):
            raise value.error(
                f"{name[:80]} is set in a solution, where gemmsmith does not know it, and it "
                "may change the result. Set it in the problem type, or else remove it."
            )
        solution.unknown.append(value)


def _is_of_scales(name: str) -> bool:
    """Tensile derives for MX scales and sparse indices whatever it has for A."""
    stem, count = re.subn("MXS[AB]|Metadata", "A", name)
    return bool(count) and (stem in DERIVED or stem in PARAMETERS)


def _is_off(node: Node) -> bool:
    return not node.content or str(node.content).lower() in _OFF


@lru_cache(maxsize=1024)
def _is_misspelling(name: str, missing: tuple[str, ...]) -> bool:
    return bool(get_close_matches(name.lower()[:80], map(str.lower, missing), 1, _NEARLY))


def is_logic(document: Node) -> bool:
    return document.is_list or (document.is_map and "Solutions" in document.entries())


def _parts(document: Node) -> dict[str, Node]:
    """By the names of the form that is a map. The older form is a list."""
    if document.is_map:
        for name in ("ArchitectureName", "ProblemType"):
            document.need(name)
        return document.entries() | {"header": document, "size": document}
    listed = document.items()
    if len(listed) < len(_IN_A_LIST) or not listed[_IN_A_LIST.index("ProblemType")].is_map:
        raise document.error(
            "this list is not a logic file, whose entries are a version, a name, an architecture, "
            "devices, a problem type, solutions, an index order and a table of sizes."
        )
    parts = dict(zip(_IN_A_LIST, listed, strict=False))
    if (arch := parts["ArchitectureName"]).is_map:
        parts |= {"ArchitectureName": arch.need("Architecture"), "size": arch}
    return parts | dict(zip(["LibraryType"], listed[_LIBRARY_TYPE:], strict=False))


def read_logic(document: Node, arch: str | Device | None) -> Source:
    parts = _parts(document)
    arch, reason = (arch, "--arch") if arch else _own_arch(parts)
    is_later, wave_size = numbers_kinds(parts["header"]), target_of(arch).wave_size
    problem = read_problem(parts["ProblemType"], numbers_kinds=is_later)
    defaults = parts["DefaultSolution"].entries() if "DefaultSolution" in parts else {}
    solution_requests, named, unknown = [], set[str](), dict[str, Node]()
    for node in parts["Solutions"].items():
        entries = defaults | node.entries()
        solution = read_solution(entries)
        asked = requested_by(solution.values, wave_size)
        solution_requests.append(asked.for_kernel(problem))
        named |= entries.keys() & PARAMETERS.keys()
        unknown = {each.key: each for each in solution.unknown} | unknown
    if not solution_requests:
        raise parts["Solutions"].error("the list of solutions is empty: nothing can be built.")
    section = Section(problem, Usage(), Counter(solution_requests), _sizes(parts, problem), named)
    warnings = ignoring(unknown.values(), "parameter", _KNOWN)
    return Source(
        document.file,
        arch,
        reason,
        [section],
        solution_requests,
        warnings=warnings,
        numbers_kinds=is_later,
    )


def _sizes(parts: Mapping[str, Node], problem: ProblemType) -> list[Extents]:
    """Sizes only steer, so ranges of them are left out."""
    kind = parts.get("LibraryType")
    if "ExactLogic" not in parts or (kind and kind.content == "Range") or problem.all_to_all:
        return []
    sizes = []
    for row in parts["ExactLogic"].items():
        if len(row.items()) != 2:
            raise row.expected("a row of the form [[M, N, batch, K], [solution, GFLOPS]]")
        sizes.append(read_extents(row.items()[0], problem))
    return sizes


def _own_arch(parts: Mapping[str, Node]) -> tuple[str, str]:
    units = parts["size"].entries().get("CUCount") if "size" in parts else None
    count = units.integer() if units and units.content else None
    return named_arch(parts["ArchitectureName"], count)
