"""Keeping A in registers: what it gains where the planner takes it, and its forecast's error.

    python -m benchmarks.resident [--sizes N] [--seed S] [--fit]

Sizes are random, with a short K. Each figure is the timing model's estimate, with cold caches.
--fit prints values for the weights in gemm/resident/forecast.py.
"""

import argparse
import math
import random
from statistics import geometric_mean

import numpy as np

from benchmarks.vendor import TYPES
from gemmsmith import api
from gemmsmith.artifacts.build import build
from gemmsmith.gemm.candidates import pinned
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.request import Request
from gemmsmith.gemm.resident.forecast import WEIGHTS, Launch, Weights
from gemmsmith.spec.problem import Size

DEVICES = ("mi355x", "mi355x", "mi300x", "mi308x")
ROW_BYTES = (128, 256, 384, 512, 768, 1024, 1280, 1536, 2048, 3072)
ROWS = (1024, 2048, 3072, 4096, 5120, 7168, 8192, 14336, 32768)
ROUNDS, NUDGE, DAMPING, LONGEST_STEP = 15, 1e-3, 2e-3, 0.5


def random_problem(rng):
    kind, bits, options, settings = TYPES[rng.choice(["bf16", "fp8-block", "fp8-row", "i8-row"])]
    settings = settings | rng.choice([{}, {"feed_a": "shuffled"}])
    request = Request(rng.choice(DEVICES), kind, out_type="bf16", **options)
    n, k = int(2 ** rng.uniform(8.5, 14.5)), rng.choice(ROW_BYTES) * 8 // bits
    return request.with_settings(settings), Size(rng.choice(ROWS), n, k)


def time_us(request, size):
    kernel = build(*generate(request.planner(size), advise=False))
    return api.profile(kernel, request.device, size=size).time_us


def errors(timed, weights):
    return np.log([Launch(*given, weights).microseconds / us for given, us in timed])


def fitted(timed):
    """Gauss-Newton on the weights' logarithms."""
    logs, unit = np.log(WEIGHTS), np.eye(len(WEIGHTS))
    for _ in range(ROUNDS):
        here, *nudged = (errors(timed, Weights(*np.exp(x))) for x in (logs, *(logs + NUDGE * unit)))
        slopes = (nudged - here) / NUDGE
        step = np.linalg.solve(slopes @ slopes.T + DAMPING * unit, slopes @ here)
        logs -= step.clip(-LONGEST_STEP, LONGEST_STEP)
    return Weights(*(float(f"{each:.3g}") for each in np.exp(logs)))


def report(timed, weights):
    median, p90 = np.percentile(np.abs(np.expm1(errors(timed, weights))), [50, 90])
    print(f"{len(timed)} forecasts: error {median:.1%} median, {p90:.1%} at the 90th percentile")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, default=80)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    rng, timed, ratios = random.Random(options.seed), [], []
    for _ in range(options.sizes):
        request, size = random_problem(rng)
        planner = request.planner(size)
        for option in planner.resident_options(within=math.inf):
            plan = next(each for each in planner.resident_plans(option) if isinstance(each, Plan))
            us = time_us(pinned(request, plan), size)
            given = option.shape, request.device.constants, size, False, option.workgroups
            timed.append((given, us))
            if [option] == planner.resident_options()[:1]:
                ratios.append(us / time_us(request.with_settings({"resident_k": 0}), size))
    report(timed, WEIGHTS)
    if ratios:
        spread = f"{geometric_mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
        print(f"planned at {len(ratios)} of {options.sizes} sizes: time over a tile's {spread}")
    if options.fit:
        print(weights := fitted(timed))
        report(timed, weights)


if __name__ == "__main__":
    main()
