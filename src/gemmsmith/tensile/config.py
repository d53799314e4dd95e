"""Reading a benchmark configuration, and expanding its forks.

Only the parameters that shape a kernel are multiplied out. The others just multiply a count, so
tens of thousands of candidates cost no more than the few hundred requests that they come to.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import log10, prod
from pathlib import Path

from gemmsmith.devices import Device, target_of
from gemmsmith.errors import GemmsmithError
from gemmsmith.tensile.architecture import Schedule, marked_arch, named_arch
from gemmsmith.tensile.datatypes import read_type
from gemmsmith.tensile.document import Node, as_node
from gemmsmith.tensile.global_parameters import GLOBAL_PARAMETERS
from gemmsmith.tensile.logic_writer import LIBRARY_TYPES
from gemmsmith.tensile.parameters import DERIVED, PARAMETERS, read_parameter, shapes_kernel
from gemmsmith.tensile.problem import ProblemType, read_problem
from gemmsmith.tensile.refusals import carrying_on
from gemmsmith.tensile.sizes import Extents, read_sizes
from gemmsmith.tensile.solutions import SolutionRequest, requested_by, requested_by_name
from gemmsmith.tensile.source import Section, Source, ignoring, numbers_kinds
from gemmsmith.tensile.translation import ACTIVATION_NAMES, Usage

MOST_CANDIDATES = 2_000_000
MOST_REQUESTS = 50_000
"""Of a file's candidates, those that differ in more than superseded parameters."""

_TOP_KEYS = (
    *("GlobalParameters", "BenchmarkProblems", "LibraryLogic", "LibraryClient", "TestParameters"),
    *("UseCache", "Backend"),
)
_FORKS = (
    *("InitialSolutionParameters", "BenchmarkCommonParameters", "ForkParameters"),
    *("BenchmarkForkParameters", "BenchmarkJoinParameters"),
)
"""A later one overrides an earlier. The older Tensile searched them in turn; here they fork."""
_GROUP_KEYS = (
    *(*_FORKS, "JoinParameters", "BenchmarkFinalParameters"),
    *("CustomKernels", "InternalSupportParams"),
)
_OF_INSTRUCTION = re.compile("MI|MatrixInst|Enable|MFMA")
_FORK_KEYS = dict.fromkeys((*PARAMETERS, "Groups", "ProblemSizes"))
_GROUPED_KEYS = dict.fromkeys((*PARAMETERS, *sorted(filter(_OF_INSTRUCTION.match, DERIVED))))
_FINAL_KEYS = (
    *("ProblemSizes", "BiasTypeArgs", "ActivationArgs", "FactorDimArgs", "GateTypeArgs"),
    "ICacheFlush",
)
_LOGIC_KEYS = (
    *("ScheduleName", "DeviceNames", "ArchitectureName", "LibraryType", "SolutionImportanceMin"),
    "CUCount",
)
_Option = tuple[tuple[str, Hashable], ...]
"""The values that one step along an axis of the product sets."""


@dataclass
class _Group:
    node: Node
    problem: ProblemType
    axes: list[Counter[_Option]]
    named: set[str]
    custom: list[str]

    @property
    def forks(self) -> bool:
        """A group of custom kernels need have no candidates of its own."""
        return not self.custom or any(map(shapes_kernel, self.named))

    def solution_requests(self, wave_size: int) -> Counter[SolutionRequest]:
        found = Counter(map(requested_by_name, self.custom))
        for options in product(*(axis.items() for axis in self.axes)) if self.forks else ():
            values = dict(pair for option, _ in options for pair in option)
            found[requested_by(values, wave_size)] += prod(count for _, count in options)
        return Counter({asked.for_kernel(self.problem): count for asked, count in found.items()})


def read_config(document: Node, arch: str | Device | None) -> Source:
    top = document.entries(_TOP_KEYS)
    groups = []
    for entry in document.need("BenchmarkProblems").items():
        if len(entry.items()) < 2:
            raise entry.expected("a problem type and then one benchmark group or more")
        problem = read_problem(entry.items()[0])
        groups += [_read_group(node, problem) for node in entry.items()[1:]]
    if not groups:
        raise top["BenchmarkProblems"].error("BenchmarkProblems is empty: nothing can be built.")
    _check_expansion(groups)
    logic = top["LibraryLogic"].entries(_LOGIC_KEYS) if "LibraryLogic" in top else {}
    arch, reason = (arch, "--arch") if arch else _own_arch(top, logic, groups)
    source, wave_size = Source(document.file, arch, reason, []), target_of(arch).wave_size
    size_count = 0
    for group in groups:
        final = _merged(group.node, "BenchmarkFinalParameters", _FINAL_KEYS, "final parameter")
        with carrying_on():
            usage, sizes = _usage(final), _sizes(final, group.problem, size_count)
            size_count += len(sizes)
            named = group.named | ({"CustomKernelName"} if group.custom else set())
            solution_requests = group.solution_requests(wave_size)
            source.sections.append(Section(group.problem, usage, solution_requests, sizes, named))
    if "LibraryType" in logic:
        source.library_type = logic["LibraryType"].choice(LIBRARY_TYPES)
    source.schedule = _schedule(logic, arch)
    if "GlobalParameters" in top:
        given = top["GlobalParameters"].entries()
        unknown = [node for name, node in given.items() if name not in GLOBAL_PARAMETERS]
        source.warnings = ignoring(unknown, "global parameter", GLOBAL_PARAMETERS)
        source.numbers_kinds = numbers_kinds(top["GlobalParameters"])
    if "Backend" in top:
        source.warnings.append(
            f"{top['Backend'].place}: the timing model ranks in Backend's place."
        )
    return source


def _merged(group: Node, key: str, known: Iterable[str], kind: str) -> dict[str, Node]:
    """From a list of maps with one key each."""
    node = group.entries().get(key)
    maps = [] if node is None else [node] if node.is_map else node.items()
    return {name: value for each in maps for name, value in each.entries(known, kind).items()}


def _read_group(node: Node, problem: ProblemType) -> _Group:
    entries = node.entries(_GROUP_KEYS)
    forks: dict[str, Node] = {}
    for key in _FORKS:
        forks |= _merged(node, key, _FORK_KEYS, "parameter")
    forks.pop("ProblemSizes", None)
    together = forks.pop("Groups").items() if "Groups" in forks else []
    axes = []
    for name, values in forks.items():
        if values.content is None:
            raise values.expected("a list of values")
        axes.append([{name: value} for value in (values.items() if values.is_list else [values])])
    axes += [[_of_group(each) for each in axis.items()] for axis in together]
    named = {name for axis in axes for option in axis for name in option}
    custom = entries["CustomKernels"].items() if "CustomKernels" in entries else []
    counted = [Counter(map(_option, axis)) for axis in axes if axis]
    return _Group(node, problem, counted, named, [each.text() for each in custom])


def _of_group(node: Node) -> dict[str, Node]:
    """It may spell a solution out as a logic file does, with the keys that Tensile derives."""
    entries = node.entries(_GROUPED_KEYS, "parameter")
    return {name: value for name, value in entries.items() if name in PARAMETERS}


def _option(given: dict[str, Node]) -> _Option:
    values = {}
    for name, node in given.items():
        with carrying_on():
            values[name] = read_parameter(name, node)
    return tuple(pair for pair in values.items() if shapes_kernel(pair[0]))


def _check_expansion(groups: list[_Group]) -> None:
    limits = (
        (Counter.total, MOST_CANDIDATES, "candidates"),
        (len, MOST_REQUESTS, "candidates with different tiles or other honoured parameters"),
    )
    for measure, limit, what in limits:
        counts = [prod(map(measure, group.axes)) + len(group.custom) for group in groups]
        if (total := sum(counts)) > limit:
            written = f"{total:,}" if total < 10**30 else f"about 10^{log10(total):.0f}"
            raise groups[counts.index(max(counts))].node.error(
                f"the file expands to {written} {what}, and the limit is {limit:,}. This "
                "group has the most: give its parameters fewer values, or split the file."
            )


def _sizes(final: dict[str, Node], problem: ProblemType, already: int) -> list[Extents]:
    if "ProblemSizes" in final and (sizes := read_sizes(final["ProblemSizes"], problem, already)):
        return sizes
    batch = problem.indices("batch")
    usual = [[64, 64, 64, 512], *([1] if n in batch else 0 for n in range(1, problem.index_count))]
    return read_sizes(as_node([{"Range": usual}], ""), problem, 0)


def _usage(final: dict[str, Node]) -> Usage:
    listed = {key: final[key].items() if key in final else [] for key in _FINAL_KEYS}
    bias_types = [read_type(each) for each in listed["BiasTypeArgs"]]
    axes = [each.integer(0, 1) for each in listed["FactorDimArgs"]]
    activations = tuple(
        ACTIVATION_NAMES[each.need("Enum").choice(ACTIVATION_NAMES)]
        for setting in listed["ActivationArgs"]
        for each in setting.items()
    )
    gate_type = next(map(read_type, listed["GateTypeArgs"]), None)
    return Usage(next(iter(bias_types), None), next(iter(axes), 0), activations, gate_type)


def _own_arch(
    top: dict[str, Node], logic: dict[str, Node], groups: list[_Group]
) -> tuple[str, str]:
    settings = top["GlobalParameters"].entries() if "GlobalParameters" in top else {}
    marks = top["TestParameters"].entries().get("marks") if "TestParameters" in top else None
    wave32 = any(
        ("WavefrontSize", 32) in option for each in groups for axis in each.axes for option in axis
    )
    for node in (logic.get("ArchitectureName"), settings.get("Architecture")):
        if node and node.text().strip().lower() not in ("", "all", "gfx000", "fallback"):
            arch, reason = named_arch(node)
            # A file that was copied from another can still have its name for the logic.
            if not wave32 or 32 in target_of(arch).wave_sizes:
                return arch, reason
    texts = [mark.text().lower() for mark in marks.items()] if marks else []
    is_later = "GlobalParameters" in top and numbers_kinds(top["GlobalParameters"])
    return marked_arch(texts, Path(groups[0].node.file).name, wave32, is_later=is_later)


def _schedule(logic: dict[str, Node], arch: str | Device) -> Schedule | None:
    """The file's own names, if they are for the architecture that is built."""
    if "ScheduleName" not in logic or "ArchitectureName" not in logic:
        return None
    name, devices = logic["ScheduleName"].text(), logic.get("DeviceNames")
    with suppress(GemmsmithError):
        if target_of(logic["ArchitectureName"].text()).name == target_of(arch).name:
            listed = devices.items() if devices and devices.is_list else []
            return Schedule(name, tuple(map(Node.text, listed))) if listed else Schedule(name)
    return None
