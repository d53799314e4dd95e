"""The planner's cheap estimate against the timing model, on random sizes, and a fit of its weights.

    python -m benchmarks.estimate [--sizes N] [--seed S] [--fit]

Each size times a few of the planner's best divisions and a few from further down. Regret is the
modelled time of the estimate's favourite over the best of them. --fit prints values for
gemm/ranking/weights.py.
"""

import argparse
import math
import random
from contextlib import suppress
from itertools import islice

import numpy as np

from benchmarks.vendor import ROW_SCALES, kernel_for
from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.candidates import pinned, varied
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.ranking.estimate import microseconds
from gemmsmith.gemm.ranking.weights import Weights
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size

SHUFFLED = {"feed_a": "shuffled"}
PROBLEMS = [
    *[Request("mi300x"), Request("mi355x")] * 2,
    Request("mi355x"),
    Request("mi355x", "fp8").with_settings(SHUFFLED | ROW_SCALES),
    Request("mi308x", "i8", out_type="bf16").with_settings(SHUFFLED | ROW_SCALES),
    Request("mi300x", "fp8", block_scales=True),
    Request("mi455x"),
    Request("mi455x", "fp8").with_settings(SHUFFLED | ROW_SCALES),
    Request("rx9070xt"),
    Request("mi355x", "mxfp4").with_settings(SHUFFLED),
    Request("mi355x", "fp8", block_scales=True).with_settings(SHUFFLED),
    Request("mi308x", "fp8", block_scales=True).with_settings(SHUFFLED),
    Request("mi308x"),
    Request("mi455x", "fp8", block_scales=True).with_settings(SHUFFLED),
    Request("mi300x", "i8", out_type="bf16").with_settings(SHUFFLED | ROW_SCALES),
    Request("rx7900xtx"),
]
BEST, OTHERS, AMONG = 4, 2, 40
SHARED_ERROR = 0.7  # of a size's mean error is forgiven in the fit, since it changes no ranking
PULL = 0.03  # towards the present weights
OUTLIER = 0.02  # a larger error counts by its size, and not by its square
NUDGE, ROUNDS = 0.02, 20
DAMPINGS = (1e-4, 1e-3, 1e-2, 0.1, 1)


def random_size(rng):
    """Like a language model's: any number of tokens, and round weights."""

    def spread(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def rounded(extent, least):
        unit = max(least, 2 ** int(math.log2(extent) - rng.randint(1, 4)))
        return max(unit, int(extent / unit) * unit)

    m = spread(100, 1500) if rng.random() < 0.25 else spread(1000, 60_000)
    return Size(rounded(m, 64), rounded(spread(2, 32_768), 1), rounded(spread(500, 20_000), 256), 1)


def timed(request, rng):
    """A size's divisions, with the logarithms of their modelled times."""
    size = random_size(rng)
    planner, chosen, times = request.planner(size), [], []
    choices = list(islice(varied(planner.ranking), AMONG))
    for choice in choices[:BEST] + rng.sample(choices[BEST:], OTHERS):
        if isinstance(plan := planner.plan(choice), Plan):
            with suppress(GemmsmithError):
                kernel = kernel_for(pinned(request, plan))
                times.append(api.profile(kernel, request.arch, size=size).time_us)
                chosen.append(choice[:2])
    return planner.ranking.grid_of(*zip(*chosen, strict=True)), np.log(times)


def errors(samples, weights):
    return [np.log(microseconds(grid, weights)) - times for grid, times in samples]


def fitted(samples):
    """Levenberg-Marquardt on the weights' logarithms. A row of `moves` is one set of weights."""
    start = np.array(Weights())
    moves, unit = 0 * start, np.eye(len(start))

    def residuals(moves):
        found = errors(samples, Weights(*(start * np.exp(moves)).T[:, :, None]))
        own = (each - SHARED_ERROR * each.mean(axis=1, keepdims=True) for each in found)
        return np.hstack([PULL * moves, *own])

    for _ in range(ROUNDS):
        here, *nudged = residuals(np.vstack([moves, moves + NUDGE * unit]))
        slopes = (nudged - here) / NUDGE
        weighed = slopes / np.hypot(1, here / OUTLIER)
        steps = (np.linalg.solve(weighed @ slopes.T + d * unit, weighed @ here) for d in DAMPINGS)
        tries = np.array([moves, *(moves - step for step in steps)])
        moves = tries[np.hypot(1, residuals(tries) / OUTLIER).sum(axis=1).argmin()]
    return Weights(*(float(f"{value:.3g}") for value in start * np.exp(moves)))


def report(samples, weights):
    found = errors(samples, weights)
    pairs = zip(samples, found, strict=True)
    regrets = np.exp([times[(times + miss).argmin()] - times.min() for (_, times), miss in pairs])
    median, p90 = np.percentile(np.abs(np.expm1(np.concatenate(found))), [50, 90])
    print(f"error {median:.1%} median, {p90:.1%} at the 90th percentile")
    print(f"regret {regrets.mean():.3f} on average, within 5% on {np.mean(regrets <= 1.05):.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    samples = [timed(PROBLEMS[n % len(PROBLEMS)], rng) for n in range(options.sizes)]
    report(samples, Weights())
    if options.fit:
        print(weights := fitted(samples))
        report(samples, weights)


if __name__ == "__main__":
    main()
