"""Reading a library logic file."""

from collections import Counter
from collections.abc import Hashable
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from gemmsmith.errors import unknown_name
from gemmsmith.isa.targets import find_target
from gemmsmith.tensile.architecture import named_arch
from gemmsmith.tensile.document import Node
from gemmsmith.tensile.parameters import DERIVED, PARAMETERS, read_parameter, shapes_kernel
from gemmsmith.tensile.problem import read_problem
from gemmsmith.tensile.sizes import read_extents
from gemmsmith.tensile.source import Section, Source, ignoring
from gemmsmith.tensile.translation import Usage
from gemmsmith.tensile.wish import wish_for

_ARCHITECTURE, _PROBLEM, _SOLUTIONS, _TABLE = 2, 4, 5, 7
_KNOWN = sorted({*PARAMETERS, *DERIVED})
_SHAPING = [name for name in PARAMETERS if shapes_kernel(name)]
_NEARLY = 0.85


class Solution(NamedTuple):
    values: dict[str, Hashable]
    """Of the parameters that shape a kernel, for `wish_for`."""
    unknown: list[Node]


def read_solution(node: Node) -> Solution:
    """Each release derives new keys, so a strange one is refused only if it is a misspelling."""
    entries, solution = node.entries(), Solution({}, [])
    for name, value in entries.items():
        if name in PARAMETERS:
            read = read_parameter(name, value) if value.content is not None else None
            if shapes_kernel(name) and read is not None:
                solution.values[name] = read
        elif name not in DERIVED and not name.startswith("_"):
            missing = tuple(each for each in _SHAPING if each not in entries)
            if _is_misspelling(name, missing):
                raise value.error(unknown_name("parameter", name[:80], _KNOWN))
            solution.unknown.append(value)
    return solution


@lru_cache(maxsize=1024)
def _is_misspelling(name: str, missing: tuple[str, ...]) -> bool:
    return bool(get_close_matches(name.lower()[:80], map(str.lower, missing), 1, _NEARLY))


def read_logic(document: Node, arch: str | None) -> Source:
    parts = document.items()
    if len(parts) <= _TABLE or not parts[_PROBLEM].is_map:
        raise document.error(
            "this list is not a logic file, whose entries are a version, a name, an architecture, "
            "devices, a problem type, solutions, an index order and a table of sizes."
        )
    arch, reason = (arch, "--arch") if arch else _own_arch(parts[_ARCHITECTURE])
    problem, wave_size = read_problem(parts[_PROBLEM]), find_target(arch).wave_size
    wishes, named, unknown = [], set[str](), dict[str, Node]()
    for node in parts[_SOLUTIONS].items():
        solution = read_solution(node)
        wishes.append(wish_for(solution.values, wave_size))
        named |= node.entries().keys() & PARAMETERS.keys()
        unknown = {each.key: each for each in solution.unknown} | unknown
    if not wishes:
        raise parts[_SOLUTIONS].error("the list of solutions is empty: nothing can be built.")
    sizes = []
    for row in parts[_TABLE].items():
        if len(row.items()) != 2:
            raise row.expected("a row of the form [[M, N, batch, K], [solution, GFLOPS]]")
        sizes.append(read_extents(row.items()[0], problem))
    section = Section(problem, Usage(), Counter(wishes), sizes, named)
    warnings = ignoring(unknown.values(), "parameter", _KNOWN)
    return Source(document.file, arch, reason, [section], wishes, warnings=warnings)


def _own_arch(node: Node) -> tuple[str, str]:
    if not node.is_map:
        return named_arch(node)
    units = node.entries().get("CUCount")
    return named_arch(
        node.need("Architecture"), units.integer() if units and units.content else None
    )
