"""Run passes, and start again with less until every change gains and has been run.

Passes work in place, so each attempt parses the input again. Jobs only ever shrink, and the least
of them returns the input.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gemmsmith.asm.listing import Listing
from gemmsmith.opt.gain import Baseline, Verdict
from gemmsmith.opt.trials import best_passes
from gemmsmith.passes import pipeline
from gemmsmith.passes.lacking import blocks_lacking
from gemmsmith.passes.lowering.branches import OutOfReach
from gemmsmith.passes.pipeline import Job

if TYPE_CHECKING:
    from gemmsmith.opt.verify import Verifier


@dataclass
class Guard:
    read: Callable[[], Listing]
    for_speed: bool
    verifier: Verifier | None

    def run(self, listing: Listing, jobs: list[Job]) -> tuple[Listing, list[Job]]:
        """The last attempt, which the verifier has run."""
        self._warnings, has_far_branches = list(listing.warnings), listing.has_far_branches
        places = [listing.programs.index(job.program) for job in jobs]
        self._asked = [job.blocks for job in jobs]
        if self.verifier:
            jobs = [self.verifier.reached(job) for job in jobs]
        self._spans = {place: job.blocks for place, job in zip(places, jobs, strict=True)}
        while True:
            by_place = dict(zip(places, jobs, strict=True))
            if self.for_speed:
                chosen = best_passes(self.read, by_place)
                by_place = {at: job._replace(passes=chosen[at]) for at, job in by_place.items()}
            jobs = list(by_place.values())
            if (lesser := self._attempt(listing, by_place)) == jobs:
                return listing, jobs
            listing = self.read()
            listing.warnings, listing.has_far_branches = list(self._warnings), has_far_branches
            jobs = [
                job._replace(program=listing.programs[place])
                for place, job in zip(places, lesser, strict=True)
            ]

    def _attempt(self, listing: Listing, by_place: dict[int, Job]) -> list[Job]:
        """Returns the same jobs if their result stands."""
        jobs = list(by_place.values())
        originals = [list(job.program.blocks) for job in jobs]
        baselines = {
            job.program: Baseline(job.program, self._spans[place])
            for place, job in by_place.items()
            # An input whose branches do not reach cannot run, so nothing is slower.
            if self.for_speed and job.blocks and not listing.has_far_branches
        }
        try:
            mended = pipeline.run_passes(listing, jobs)
        except OutOfReach:
            if self._asked == [job.blocks for job in jobs]:
                raise
            return [job.without(job.blocks) for job in jobs]
        # A kernel that lacked waits is slower for good reason.
        baselines = {program: each for program, each in baselines.items() if program not in mended}
        lesser = [
            self._gaining(place, job, baselines[job.program]) if job.program in baselines else job
            for place, job in by_place.items()
        ]
        if lesser != jobs or not self.verifier or self.verifier.compare(listing):
            return lesser
        lesser = list(map(self.verifier.exercised, jobs, originals))
        if lesser != jobs:
            return lesser
        return [
            self._on_launch(place, job, self.verifier) if job.program in baselines else job
            for place, job in by_place.items()
        ]

    def _gaining(self, place: int, job: Job, baseline: Baseline) -> Job:
        lost = [
            (part, verdict)
            for part, verdict in baseline.losses(job.blocks, is_rebuilt=_rebuilds(job))
            if part.ends or not self._lacking[place] & part.blocks
        ]
        slowed = any(x is Verdict.SLOWER and baseline.is_reordered(part) for part, x in lost)
        if slowed and (in_order := _in_order(job)) != job:
            return in_order
        for part, verdict in lost:
            if part is (*baseline.loops, baseline.rest)[0]:
                self._warn(job, part.name, f"{verdict.value} by the timing model")
        return job.without({at for part, _ in lost for at in part.blocks})

    def _on_launch(self, place: int, job: Job, verifier: Verifier) -> Job:
        if not verifier.is_slower() or self._lacking[place] & job.blocks:
            return job
        if _rebuilds(job):
            return job._replace(passes=[each for each in job.passes if not each.rebuilds])
        self._warn(job, "the code", "slower on this launch by the timing model")
        return job.without(job.blocks)

    @cached_property
    def _lacking(self) -> dict[int, set[int]]:
        listing = self.read()
        return {
            place: blocks_lacking(listing.programs[place], span, listing.name)
            for place, span in self._spans.items()
        }

    def _warn(self, job: Job, part: str, outcome: str) -> None:
        self._warnings.append(
            f"{job.program.name[:60]}: {part} is left as it is, since passes made it {outcome}. "
            "--passes runs them regardless."
        )


def _rebuilds(job: Job) -> bool:
    return any(each.rebuilds for each in job.passes)


def _in_order(job: Job) -> Job:
    passes = [each for each in job.passes if each.rebuilds or not each.reorders]
    return job._replace(passes=passes) if len(passes) < len(job.passes) else job
