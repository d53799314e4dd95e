"""What a configuration and a logic file have in common, once read."""

from collections import Counter
from dataclasses import dataclass, field

from gemmsmith.tensile.architecture import Schedule
from gemmsmith.tensile.problem import ProblemType
from gemmsmith.tensile.sizes import Extents
from gemmsmith.tensile.solution import Wish
from gemmsmith.tensile.translation import Usage


@dataclass
class Section:
    """A configuration's benchmark group, or the whole of a logic file."""

    problem: ProblemType
    usage: Usage
    wishes: Counter[Wish]
    """With the number of candidates that ask for each."""
    sizes: list[Extents]
    named: set[str]
    """The parameters that the file gives."""


@dataclass
class Source:
    file: str
    arch: str
    arch_reason: str
    sections: list[Section]
    solutions: list[Wish] | None = None
    """A logic file's, in its order. None for a configuration."""
    schedule: Schedule | None = None
    library_type: str = "GridBased"
    warnings: list[str] = field(default_factory=list)
