"""A whole build: plan, write the kernels, rank them, and write the logic files."""

import hashlib
import itertools
import json
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from gemmsmith.artifacts.library import folder_for
from gemmsmith.devices import target_of
from gemmsmith.files import write_folder
from gemmsmith.gemm.request import Request
from gemmsmith.tensile import planning
from gemmsmith.tensile.architecture import schedule_for
from gemmsmith.tensile.logic_writer import Row, logic_text
from gemmsmith.tensile.making import Made, Order, make
from gemmsmith.tensile.notes import Tally
from gemmsmith.tensile.output import BUILT, INDEX, require_buildable
from gemmsmith.tensile.planning import Contest, Entrant, splits_of, with_splits
from gemmsmith.tensile.problem import ProblemType
from gemmsmith.tensile.result import BuildResult, Checked, File, Problem, Solution
from gemmsmith.tensile.sizes import Extents
from gemmsmith.tensile.source import Source
from gemmsmith.tune.pool import Pool

_SIZES_OFFERED_TO_CHECK = 256


@dataclass
class Builder:
    folder: Path
    pool: Pool
    max_kernels: int | None
    checked: int | None
    """How many kernels are run on the emulator. None is all."""
    seed: int
    timed_sizes: int
    finalists: int
    _tally: Tally = field(default_factory=Tally)
    _folders: dict[Request, str] = field(default_factory=dict)
    """For each request that has a kernel."""
    _by_code: dict[bytes, str] = field(default_factory=dict)

    def run(self, sources: Sequence[Source], settings: Mapping[str, object]) -> BuildResult:
        require_buildable(self.folder)
        contests = planning.contests_of(sources, settings, self._tally)
        planning.plan(contests, self.pool, self._tally)
        kernels = planning.kernels_of(contests)
        result = BuildResult(list(map(_file, sources)), len(kernels))
        result.warnings = [warning for source in sources for warning in source.warnings]
        if self.max_kernels is not None:
            kernels = planning.best_kernels(contests, self.max_kernels, self.pool)
        self._make_all(list(kernels.values()), result)
        texts: dict[str, str] = {}
        for contest in contests:
            if contest.source.solutions is not None:
                result.problems.append(self._as_read(contest))
            elif any(request in self._folders for request in contest.requests.values()):
                result.problems.append(self._ranked(contest, texts))
        result.logic = [each.logic for each in result.problems if each.logic in texts]
        result.settle(self._tally)
        if result.kernels:
            texts[INDEX] = json.dumps(result.as_json(), indent=1) + "\n"
            write_folder(self.folder, {name: text.encode() for name, text in texts.items()}, BUILT)
        return result

    def _orders(self, kernels: list[list[Entrant]]) -> Iterator[Order]:
        count = len(kernels) if self.checked is None else min(self.checked, len(kernels))
        sample = set(Random(self.seed).sample(range(len(kernels)), count))
        for position, (first, *_) in enumerate(kernels):
            sizes = first.contest.sample(_SIZES_OFFERED_TO_CHECK) if position in sample else None
            yield Order(first.request, first.contest.base, first.asked, sizes)

    def _make_all(self, kernels: list[list[Entrant]], result: BuildResult) -> None:
        """Each kernel is saved as it comes and then dropped, so memory stays flat."""
        outcomes = self.pool.map(make, self._orders(kernels), "Building", len(kernels))
        for entrants, made in zip(kernels, outcomes, strict=True):
            count = sum(entrant.candidates for entrant in entrants)
            if isinstance(made, str):
                self._tally.rejected[made] += count
                continue
            digest = hashlib.sha256(made.kernel.code_object).digest()
            folder = self._by_code.get(digest) or folder_for(made.kernel)
            if made.checked:
                result.checked.append(Checked(folder, made.checked, made.findings))
            if made.findings:
                self._tally.rejected[f"{folder} failed its check, and was not written"] += count
                continue
            if digest not in self._by_code:
                made.kernel.save(self.folder / folder)
                self._by_code[digest] = folder
                result.kernels.append(folder)
            self._credit(entrants, made, folder)

    def _credit(self, entrants: list[Entrant], made: Made, folder: str) -> None:
        for entrant in entrants:
            contest, asked = entrant
            if made.refit:
                fresh = set(made.refit.notes) - set(contest.notes[asked])
                self._tally.supersede(sorted(fresh), entrant.candidates)
                contest.requests[asked] = with_splits(
                    made.refit.request, splits_of(entrant.request)
                )
            self._folders[entrant.request] = folder

    def _solution(self, request: Request | None) -> Solution:
        if request is None:
            return Solution(None, 1)
        return Solution(self._folders.get(request), splits_of(request))

    def _as_read(self, contest: Contest) -> Problem:
        source = contest.source
        solutions = [
            self._solution(contest.requests.get(asked)) for asked in source.solutions or ()
        ]
        return Problem(
            contest.problem.name, source.arch_name, source.file, solutions, len(contest.sizes), 0
        )

    def _ranked(self, contest: Contest, texts: dict[str, str]) -> Problem:
        """It adds the contest's logic file, and any custom kernels, to `texts`."""
        # The emulator is slow to import, and a logic file's build does without it.
        from gemmsmith.tensile.ranking import gflops, rank

        source, target = contest.source, target_of(contest.source.arch)
        built = {self._solution(each): each for each in contest.requests.values()}
        requests = [request for solution, request in built.items() if solution.kernel]
        winners = rank(contest, requests, self.timed_sizes, self.finalists, self.pool)
        entries = {winner.request: winner.entry for winner in winners.values()}
        first, positions = next(iter(entries.values())), list(entries)
        problem = first.problem
        rows = [
            Row(
                _indexed(extents, problem),
                positions.index(each.request),
                gflops(extents, each.time_us),
            )
            for extents, each in winners.items()
        ]
        schedule = source.schedule or schedule_for(target)
        name = _unused_name(f"{schedule.name[:60]}_{problem.name}", texts)
        solutions = [entry.solution for entry in entries.values()]
        texts[name] = logic_text(
            target, problem, solutions, rows, first.release, source.library_type, schedule
        )
        for entry in entries.values():
            texts |= entry.files
        timed = sum(winner.time_us is not None for winner in winners.values())
        listed = list(map(self._solution, entries))
        return Problem(problem.name, source.arch_name, name, listed, len(rows), timed)


def _indexed(extents: Extents, problem: ProblemType) -> Extents:
    """A custom kernel is batched even where the file's problem type is not."""
    return extents if len(extents) == problem.index_count else (*extents[:2], 1, *extents[2:])


def _unused_name(stem: str, taken: Container[str]) -> str:
    safe = re.sub(r"[^A-Za-z0-9]+", "_", stem)
    names = (f"logic/{safe}{f'_{number}' * (number > 1)}.yaml" for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def _file(source: Source) -> File:
    candidates = sum(section.solution_requests.total() for section in source.sections)
    return File(source.file, source.arch_name, source.arch_reason, candidates)
