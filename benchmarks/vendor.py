"""gemmsmith's kernels against AMD's best, size by size.

Given AMD's timings of AITER's code objects (see `timing_accuracy`), each row's kernel and ours for
the same size and operand layout are both estimated. Given a table of the best measured bf16 times
(columns arch, cu, m, n, k and us), our estimate is set against the measurement.

    GEMMSMITH_AITER=aiter/hsa python -m benchmarks.vendor CSV [--every N] [--candidates N] [--rows]
"""

import argparse
import csv
from collections import defaultdict
from functools import lru_cache
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

from benchmarks import timing_accuracy as aiter
from gemmsmith import api
from gemmsmith.gemm.candidates import candidates
from gemmsmith.gemm.request import Request
from gemmsmith.runtime.library import build_pinned
from gemmsmith.spec.problem import Size

TOO_SLOW = 1.1
FAMILIES = {
    "bf16gemm": ("bf16", {}),
    "f4gemm": ("mxfp4", {}),
    "fp8gemm_blockscale": ("fp8", {}),
    "i8gemm": ("i8", {"scale_a": "vector", "scale_b": "vector", "bias": "m"}),
}


def size_of(row):
    """AITER's sizes are row-major, so its weights are our A."""
    return Size(int(row["n"]), int(row["m"]), int(row["k"]), 1)


def request_for(row):
    if "code_object" not in row:
        return Request(aiter.device_of(row))
    kernel = aiter.kernels()[row["code_object"]]
    kind, settings = FAMILIES[kernel.family]
    request = Request(
        aiter.device_of(row),
        kind,
        out_type="f32" if row["out_type"] == "float32" else "bf16",
        block_scales=kernel.family == "fp8gemm_blockscale",
    )
    return request.with_settings(settings | ({"feed_a": "shuffled"} if kernel.shuffles_b else {}))


kernel_for = lru_cache(maxsize=256)(build_pinned)


def ours(row, tried):
    size = size_of(row)
    return min(
        api.profile(kernel_for(request), request.arch, size=size).time_us
        for request in islice(candidates(request_for(row), size), tried)
    )


def theirs(row):
    if "code_object" not in row:
        return float(row["us"])
    return aiter.estimate(row["code_object"], aiter.problem_of(row), aiter.device_of(row))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth row")
    parser.add_argument("--candidates", type=int, default=1, help="take our best of N")
    parser.add_argument("--rows", action="store_true", help="print each row")
    options = parser.parse_args()
    rows = csv.DictReader(options.csv.read_text().splitlines())
    rows = [row for row in rows if "code_object" in row or row["arch"] == "gfx950"]
    ratios = defaultdict(list)
    for row in rows[:: options.every]:
        family = aiter.family_of(row) if "code_object" in row else "mi355x measured best"
        ratio = ours(row, options.candidates) / theirs(row)
        ratios[family].append(ratio)
        if options.rows:
            print(f"{family:30}{size_of(row)!s:22}{ratio:6.2f}", flush=True)
    if len(ratios) > 1:
        ratios["all"] = [ratio for family in ratios.values() for ratio in family]
    print(f"{'ours over theirs':30}{'rows':>6}{'mean':>8}{'worst':>8}{f'over {TOO_SLOW}':>10}")
    for family, found in ratios.items():
        slow = sum(ratio > TOO_SLOW for ratio in found)
        print(f"{family:30}{len(found):6}{geometric_mean(found):8.3f}{max(found):8.2f}{slow:10}")


if __name__ == "__main__":
    main()
