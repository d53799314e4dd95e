"""Choose among the passes that rebuild a main loop, by timing it after each set of them.

They add instructions, barriers or registers to save something larger, so whether they pay depends
on the kernel and on each other. The loop is timed with its bank conflicts and with as many
workgroups as its LDS lets fit, where its addresses are known.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from statistics import fmean

from gemmsmith.asm.listing import Listing
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Program
from gemmsmith.isa.units import Unit, unit_of
from gemmsmith.opt.gain import LEAST_GAIN, NOISE
from gemmsmith.opt.loop_cycles import lifted_loop, placed_cycles
from gemmsmith.passes import pipeline
from gemmsmith.passes.analysis.census import main_loop, occupancy
from gemmsmith.passes.optimising.loops import simple_loop
from gemmsmith.passes.pipeline import Job, Pass
from gemmsmith.passes.region import open_region

LOSS_ON_HITS = 0.1
"""What a loop may lose if every load hits L2. Some workgroup is first to each line, and misses."""

Passes = list[Pass]


def best_passes(read: Callable[[], Listing], jobs: Mapping[int, Job]) -> dict[int, Passes]:
    """Some of each job's passes. Jobs go by their program's place, and must be as `read` gives."""
    best = {place: _with(job, ()) for place, job in jobs.items()}
    hopeful = {
        place: job
        for place, job in jobs.items()
        if best[place] != list(job.passes) and simple_loop(Graph(job.program)) in job.blocks
    }
    variants = {
        place: list(_variants(jobs[place], acting))
        for place, acting in _acting(read, hopeful).items()
        if acting
    }
    before = {place: _times(jobs[place].program) for place in variants}
    scores = dict.fromkeys(variants, 1.0)
    for turn in range(max(map(len, variants.values()), default=0)):
        listing = read()
        for place, own in variants.items():
            if turn < len(own) and (old := before[place]):
                program = listing.programs[place]
                with suppress(GemmsmithError):  # Such as a lack of registers, for another try.
                    pipeline.run_passes(listing, [Job(program, jobs[place].blocks, own[turn])])
                    score = _score(old, _times(program))
                    if not turn:
                        scores[place] = min(score, 1) - LEAST_GAIN
                    elif score < scores[place]:
                        scores[place], best[place] = score, own[turn]
    return best


def _with(job: Job, rebuilding: Container[Pass]) -> Passes:
    return [each for each in job.passes if not each.rebuilds or each in rebuilding]


def _acting(read: Callable[[], Listing], jobs: Mapping[int, Job]) -> dict[int, list[Pass]]:
    """The rebuilding passes that find work in each kernel."""
    listing = read() if jobs else None
    acting: dict[int, list[Pass]] = {place: [] for place in jobs}
    for place, job in jobs.items():
        assert listing is not None
        program = listing.programs[place]
        open_region(program, job.blocks, listing.name)
        for each in job.passes:
            if each.rebuilds and each.change:
                code = list(program.instructions())
                each.change(program)
                acting[place] += [each] * (code != list(program.instructions()))
    return acting


def _variants(job: Job, acting: list[Pass]) -> Iterator[Passes]:
    """First with none of them."""
    yield _with(job, ())
    for count in range(1, len(acting) + 1):
        for chosen in combinations(acting, count):
            passes = _with(job, chosen)
            yield [each for each in passes if each.rebuilds or not each.reorders]
            yield passes


def _times(program: Program) -> tuple[float, ...] | None:
    from gemmsmith.passes.analysis.lds import map_lds  # It brings NumPy.

    graph = Graph(program)
    if not (loop := main_loop(graph)) or not (lifted := lifted_loop(graph, loop)):
        return None
    lds = map_lds(graph)
    conflicts = tuple(
        lds.conflicts(at, each) if lds else 1
        for at in range(loop.first, loop.last + 1)
        for each in graph.blocks[at].instructions
        if unit_of(each.mnemonic) is Unit.LDS
    )
    arch, waves = program.target.name, occupancy(program)
    return placed_cycles(lifted, arch, waves, conflicts, lds.end() if lds else 0)


def _score(old: tuple[float, ...], new: tuple[float, ...] | None) -> float:
    """The mean of after over before, and no gain at all if one extreme loses."""
    if new is None:
        return 1
    ratios = [b / a for a, b in zip(old, new, strict=True)]
    hits, (alone, among_others) = ratios[::2], ratios[1::2]
    loses = alone > 1 or among_others > 1 + NOISE or max(hits) > 1 + LOSS_ON_HITS
    return 1 if loses else fmean(ratios)
