"""The timing model's errors on AMD's measurements of AITER's kernels, and its choice among them.

Every fourth row is one that the constants were fitted to; errors are those of the others. With
--rank, every kernel of a row's family is estimated, to see how far AMD's winner is from the best.

    GEMMSMITH_AITER=aiter/hsa python -m benchmarks.timing_accuracy CSV [--every N] [--rank N]

The CSV has the columns arch, cu, code_object, m, n, k, split_k, out_type and us, as
gathered from the tuning results in ROCm/aiter.
"""

import argparse
import csv
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from gemmsmith import api, emu
from tests.support import aiter_launch
from tests.support.reference import tiles

DEVICES = {("gfx942", "304"): "mi300x", ("gfx942", "80"): "mi308x", ("gfx950", "256"): "mi355x"}
FITTED_EVERY = 4
CLOSE = 1.1
FLAGS = 1024  # the "clean" kernels must split K, and need one of these for each tile


@cache
def kernels():
    return {f"hsa/{kernel.name}.co": kernel for kernel in aiter_launch.kernels()}


@cache
def code(name):
    return emu.load_code_object(kernels()[name].path.read_bytes(), name=name)


def read_rows(path):
    """Each with its number. None without the measurements or the kernels."""
    if not path.is_file() or not kernels():
        return None
    return list(enumerate(csv.DictReader(path.read_text().splitlines())))


def device_of(row):
    return DEVICES[row["arch"], row["cu"]]


def family_of(row):
    return f"{device_of(row)} {kernels()[row['code_object']].family}"


def problem_of(row):
    sizes = (int(row[name]) for name in "mnk")
    out_bytes = 4 if row["out_type"] == "float32" else 2
    return aiter_launch.Problem(*sizes, max(int(row["split_k"]), 1), out_bytes)


def estimate(name, problem, device):
    launch = aiter_launch.pack(kernels()[name], problem).launch()
    return api.profile(code(name), device, launch=launch).time_us


def errors_by_family(rows):
    found = defaultdict(list)
    for number, row in rows:
        if number % FITTED_EVERY:
            modelled = estimate(row["code_object"], problem_of(row), device_of(row))
            found[family_of(row)].append(modelled / float(row["us"]) - 1)
    return found


def rivals(row):
    """The family's kernels for the same operands, with the row's split of K where they can."""
    winner, problem = kernels()[row["code_object"]], problem_of(row)
    for name, kernel in kernels().items():
        kin = kernel.path.parent == winner.path.parent and kernel.shuffles_b == winner.shuffles_b
        writes_f32 = kernel.row.get("bias") != "0"
        if kin and (problem.out_bytes == 2 or writes_f32) and problem.n >= kernel.tile[1] // 2:
            split = problem.split if kernel.splits_k else 1
            if "splitk_clean" not in name:
                yield name, problem._replace(split=split)
            elif tiles(problem.m, kernel.tile[0]) * tiles(problem.n, kernel.tile[1]) <= FLAGS:
                yield name, problem._replace(split=max(split, 2))


def held_out(rows, most):
    """At most so many of each family's rows, evenly spaced, that the fit did not see."""
    families = defaultdict(list)
    for number, row in rows:
        if number % FITTED_EVERY:
            families[family_of(row)].append((number, row))
    for family in families.values():
        count = min(most, len(family))
        yield from (family[int((nth + 0.5) * len(family) / count)] for nth in range(count))


def winners_by_family(rows):
    """The estimate of AMD's winner over that of the model's favourite."""
    found = defaultdict(list)
    for _, row in rows:
        device = device_of(row)
        winner = estimate(row["code_object"], problem_of(row), device)
        others = [
            estimate(name, problem, device)
            for name, problem in rivals(row)
            if name != row["code_object"]
        ]
        found[family_of(row)].append(winner / min([winner, *others]))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth row")
    parser.add_argument(
        "--rank", type=int, metavar="N", help="rank on N rows of each family instead"
    )
    options = parser.parse_args()
    rows = read_rows(options.csv)
    if rows is None:
        print(f"Skipped: this needs {options.csv} and AITER's kernels in GEMMSMITH_AITER.")
    elif options.rank:
        print(f"{'family':30}{'rows':>6}{'within 10%':>12}{'worst':>8}")
        for family, ratios in winners_by_family(held_out(rows, options.rank)).items():
            close = np.mean(np.array(ratios) <= CLOSE)
            print(f"{family:30}{len(ratios):6}{close:12.0%}{max(ratios):8.2f}")
    else:
        print(f"{'family':30}{'rows':>6}{'median':>9}{'90th':>8}{'bias':>8}")
        for family, errors in errors_by_family(rows[:: options.every]).items():
            median, p90 = np.percentile(np.abs(errors), [50, 90])
            print(f"{family:30}{len(errors):6}{median:9.1%}{p90:8.1%}{np.median(errors):+8.1%}")


if __name__ == "__main__":
    main()
