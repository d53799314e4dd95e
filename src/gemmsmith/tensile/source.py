"""What a configuration and a logic file have in common, once read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gemmsmith.devices import Device
from gemmsmith.errors import unknown_name
from gemmsmith.tensile.architecture import Schedule
from gemmsmith.tensile.document import Node
from gemmsmith.tensile.problem import ProblemType
from gemmsmith.tensile.sizes import Extents
from gemmsmith.tensile.solutions import SolutionRequest
from gemmsmith.tensile.translation import Usage

_MOST_WARNINGS = 50


@dataclass
class Section:
    """A configuration's benchmark group, or the whole of a logic file."""

    problem: ProblemType
    usage: Usage
    solution_requests: Counter[SolutionRequest]
    """With the number of candidates that ask for each."""
    sizes: list[Extents]
    named: set[str]
    """The parameters that the file gives."""


@dataclass
class Source:
    file: str
    arch: str | Device
    arch_reason: str
    sections: list[Section]
    solutions: list[SolutionRequest] | None = None
    """A logic file's, in its order. None for a configuration."""
    schedule: Schedule | None = None
    library_type: str = "GridBased"
    warnings: list[str] = field(default_factory=list)
    numbers_kinds: bool = False
    """It is of a Tensile that numbers FNUZ and OCP types apart."""

    @property
    def arch_name(self) -> str:
        return self.arch if isinstance(self.arch, str) else self.arch.name


def numbers_kinds(header: Node) -> bool:
    """From the map that has a file's `MinimumRequiredVersion`."""
    version = header.entries().get("MinimumRequiredVersion") if header.is_map else None
    major = version.text().strip().partition(".")[0] if version else ""
    return major.isdecimal() and major.lstrip("0") not in ("", *"1234")


def ignoring(unknown: Iterable[Node], kind: str, known: Sequence[str]) -> list[str]:
    """Warnings for keys that change no kernel, so that a strange one need not stop the build."""
    first = sorted(unknown, key=lambda node: node.line)[:_MOST_WARNINGS]
    return [f"{n.place}: {unknown_name(kind, n.key[:80], known)} It is ignored." for n in first]
