"""The planner's cheap estimate against the timing model, on random sizes, and a fit of its weights.

    python -m benchmarks.estimate [--sizes N] [--seed S] [--keep FILE] [--fit] [--mover]

Each size times a few of the planner's best divisions and a few from further down. Regret is the
modelled time of the estimate's favourite over the best of them. --fit prints values for
gemm/ranking/weights.py. New weights have new favourites, so fit in rounds: --keep adds a round's
timings to a file, all of which then count.
"""

import argparse
import math
import pickle
import random
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.vendor import ROW_SCALES, kernel_for
from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.candidates import pinned, varied
from gemmsmith.gemm.divisions import Divisions
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.ranking.code import code_bytes
from gemmsmith.gemm.ranking.estimate import launch_of
from gemmsmith.gemm.ranking.weights import WITH_MOVER, Weights
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size

SHUFFLED = {"feed_a": "shuffled"}
PROBLEMS = [
    *[Request("mi300x"), Request("mi355x")] * 2,
    *map(Request, ("mi308x", "rx9070xt", "rx7900xtx")),
    *(Request(device, "fp8", block_scales=True) for device in ("mi300x", "mi355x")),
    *(
        Request(device, "fp8", block_scales=True).with_settings(SHUFFLED)
        for device in ("mi308x", "mi355x")
    ),
    *(
        Request(device, kind, out_type="bf16").with_settings(SHUFFLED | ROW_SCALES)
        for device, kind in zip(
            ("mi300x", "mi308x", "mi308x", "mi355x"),
            ("i8", "i8", "fp8", "fp8"),
            strict=True,
        )
    ),
    Request("mi355x", "i8", out_type="bf16").with_settings(ROW_SCALES),
    Request("mi355x", "mxfp4").with_settings(SHUFFLED),
]
MOVER_PROBLEMS = [
    Request("mi455x"),
    Request("mi455x", "fp8", block_scales=True).with_settings(SHUFFLED),
    Request("mi455x", "fp8").with_settings(SHUFFLED | ROW_SCALES),
] * 3 + [Request("mi455x", "mxfp4")]
BEST, OTHERS, AMONG = 3, 2, 24
LONGEST_US = 1500
SHARED_ERROR = 0.7  # of a size's mean error is forgiven in the fit, since it changes no ranking
PARTS = (0.15, 0.2, 0.25)  # what errors in code, clock and iteration count beside those in time
STEADY = 12  # iterations, from which the model's figure for one is worth fitting to
PULL = 0.05  # towards the present weights
OUTLIER = 0.02  # a larger error counts by its size, and not by its square
NUDGE, ROUNDS = 0.02, 20
DAMPINGS = (1e-4, 1e-3, 3e-3, 1e-2, 0.03, 0.1, 1)


class Timing(NamedTuple):
    request: Request
    size: Size
    division: Divisions
    splits: int
    figures: tuple[float, float, float, float]
    """Microseconds, bytes of code, the clock, and an iteration's cycles over its multiplies'."""


def random_size(rng):
    """Like a language model's: any number of tokens, and round weights."""

    def spread(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def rounded(extent, least):
        unit = max(least, 2 ** int(math.log2(extent) - rng.randint(1, 4)))
        return max(unit, int(extent / unit) * unit)

    m = spread(100, 1500) if rng.random() < 0.25 else spread(1000, 60_000)
    return Size(rounded(m, 64), rounded(spread(2, 32_768), 1), rounded(spread(400, 20_000), 128), 1)


def timed(request, rng):
    """Of some divisions of a random size."""
    ranked = []
    while not ranked or ranked[0].microseconds > LONGEST_US:
        planner = request.planner(size := random_size(rng))
        ranked = list(islice(planner.ranking, 20 * AMONG))
    choices = list(dict.fromkeys([ranked[0], *varied(ranked)[:AMONG]]))
    others = rng.sample(choices[BEST:], min(OTHERS, len(choices[BEST:])))
    for choice in choices[:BEST] + others:
        if isinstance(plan := planner.plan(choice), Plan):
            with suppress(GemmsmithError):
                found = api.profile(kernel_for(pinned(request, plan)), request.arch, size=size)
                yield Timing(request, size, *choice[:2], figures_of(found))


def figures_of(estimate):
    simulated = estimate.timed.typical
    trace, waves = simulated.trace, estimate.occupancy.waves
    is_steady = trace.loop.total > 2 and simulated.matrix_busy > 0
    pace = simulated.resident * waves / 4 / simulated.matrix_busy if is_steady else math.nan
    return estimate.time_us, trace.code_bytes, estimate.timed.clock_mhz, pace


class Samples:
    """Timings as columns, so that one call estimates all of a request's."""

    def __init__(self, timings):
        by_request = defaultdict(list)
        for each in timings:
            by_request[each.request].append(each)
        self.timings = [each for own in by_request.values() for each in own]
        self.grids = list(map(self._grid, by_request.values()))
        numbers = {}
        self.sizes = np.array([numbers.setdefault(x[:2], len(numbers)) for x in self.timings])
        self.figures = np.log([each.figures for each in self.timings]).T
        counts = np.concatenate([x.iterations / np.maximum(x.splits, 1) for x in self.grids])
        self.figures[-1, counts < STEADY] = math.nan

    @staticmethod
    def _grid(timings):
        requests, sizes, divisions, splits, _ = zip(*timings, strict=True)
        grid = requests[0].planner(sizes[0]).ranking.grid_of(divisions, splits)
        return replace(grid, size=Size(*np.array(sizes, float).T))

    def errors(self, weights):
        """[figure, set of weights, timing], in logarithms. A weight may be a column of them."""
        found = []
        for grid in self.grids:
            launch = launch_of(grid, weights)
            pace = launch.iteration_cycles / grid.needs.matrix_cycles
            figures = launch.microseconds, code_bytes(grid, weights), launch.clock, pace
            found.append(np.broadcast_arrays(*map(np.atleast_2d, figures)))
        return np.nan_to_num(np.log(np.concatenate(found, axis=-1)) - self.figures[:, None])

    def means(self, errors):
        """Of each timing's size."""
        counts = np.bincount(self.sizes)
        return np.array([(np.bincount(self.sizes, row) / counts)[self.sizes] for row in errors])

    def regrets(self, weights):
        times = self.figures[0]
        estimates = times + self.errors(weights)[0, 0]
        each = (self.sizes == number for number in np.unique(self.sizes))
        return np.exp([times[own][estimates[own].argmin()] - times[own].min() for own in each])


def fitted(samples, present):
    """Levenberg-Marquardt on the weights' logarithms. A row of `moves` is one set of weights."""
    start = np.array(present)
    moves, unit = 0 * start, np.eye(len(start))

    def residuals(moves):
        times, *parts = samples.errors(Weights(*(start * np.exp(moves)).T[:, :, None]))
        own = times - SHARED_ERROR * samples.means(times)
        return np.hstack([PULL * moves, own, *map(np.multiply, PARTS, parts)])

    for _ in range(ROUNDS):
        here, *nudged = residuals(np.vstack([moves, moves + NUDGE * unit]))
        slopes = (nudged - here) / NUDGE
        weighed = slopes / np.hypot(1, here / OUTLIER)
        steps = (np.linalg.solve(weighed @ slopes.T + d * unit, weighed @ here) for d in DAMPINGS)
        tries = np.array([moves, *(moves - step for step in steps)])
        if not (best := np.hypot(1, residuals(tries) / OUTLIER).sum(axis=1).argmin()):
            break
        moves = tries[best]
    return Weights(*(float(f"{value:.3g}") for value in start * np.exp(moves)))


def report(samples, weights):
    regrets = samples.regrets(weights)
    median, p90 = np.percentile(np.abs(np.expm1(samples.errors(weights)[0])), [50, 90])
    print(f"error {median:.1%} median, {p90:.1%} at the 90th percentile")
    print(f"regret {regrets.mean():.3f} on average, within 5% on {np.mean(regrets <= 1.05):.0%}")


def kept(path):
    with path.open("rb") as file:
        while file.peek(1):
            yield Timing(*pickle.load(file))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a file of timings, which this run adds to")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--mover", action="store_true", help="gfx1250, which has its own weights")
    options = parser.parse_args()
    problems, present = (MOVER_PROBLEMS, WITH_MOVER) if options.mover else (PROBLEMS, Weights())
    rng, timings = random.Random(options.seed), []
    for number in range(options.sizes):
        timings += (new := list(timed(problems[number % len(problems)], rng)))
        if options.keep:
            with options.keep.open("ab") as file:
                file.writelines(pickle.dumps(tuple(each)) for each in new)
    samples = Samples(kept(options.keep) if options.keep else timings)
    report(samples, present)
    if options.fit:
        print(weights := fitted(samples, present))
        report(samples, weights)


if __name__ == "__main__":
    main()
