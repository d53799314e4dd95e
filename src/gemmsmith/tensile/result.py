"""What a build made, as `api.build` returns it and `build.json` stores it."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from gemmsmith.tensile.notes import Tally, Verdict

if TYPE_CHECKING:
    from gemmsmith.emu import Finding

FORMAT, VERSION = "gemmsmith-build", 1


@dataclass(frozen=True)
class File:
    file: str
    arch: str
    arch_reason: str
    candidates: int


@dataclass(frozen=True)
class Parameter:
    name: str
    verdict: Verdict
    reason: str
    count: int
    """Of candidates."""


@dataclass(frozen=True)
class Rejection:
    count: int
    reason: str


@dataclass(frozen=True)
class Solution:
    kernel: str | None
    """None for a logic file's solution that was not built."""
    splits: int


@dataclass(frozen=True)
class Problem:
    name: str
    arch: str
    logic: str
    """The logic file that was read, or the one that was written, relative to the folder."""
    solutions: list[Solution]
    """In that file's order."""
    sizes: int
    timed_sizes: int


@dataclass(frozen=True)
class Checked:
    kernel: str
    cases: list[str]
    findings: "list[Finding]"


@dataclass
class BuildResult:
    files: list[File]
    planned: int
    """The distinct kernels that the candidates come to."""
    kernels: list[str] = field(default_factory=list)
    """Folders, relative to the output folder."""
    logic: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    parameters: list[Parameter] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    checked: list[Checked] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def candidates(self) -> int:
        return sum(file.candidates for file in self.files)

    @property
    def findings(self) -> "list[Finding]":
        return [finding for each in self.checked for finding in each.findings]

    def settle(self, tally: Tally) -> None:
        self.parameters = [
            Parameter(name, verdict, reason, count)
            for (verdict, reason, name), count in sorted(tally.parameters.items())
        ]
        by_count = sorted(tally.rejected.items(), key=lambda pair: (-pair[1], pair[0]))
        self.rejected = [Rejection(count, reason) for reason, count in by_count]

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, "candidates": self.candidates} | asdict(self)
