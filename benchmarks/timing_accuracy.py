"""The timing model's errors on measured rows: of families that a fit never saw, and of the others.

"Left out" refits a device from round starting values without the family, and estimates its rows.
"Kept back" is the shipped constants on rows that they were not fitted to. "Favourite" is the
measured time of the kernel with the least estimate over the measured best, where rows are rivals.

    GEMMSMITH_AITER=aiter/hsa python -m benchmarks.timing_accuracy CSV... [--traces DIR] [--fit]

A CSV is AITER's tuning results (columns arch, cu, code_object, m, n, k, split_k, out_type, us), or
lists kernels and launch files (device, family, kernel, launch, us; see `timing_rows`). With --rank,
AITER's winners, the only kernels that it gives times for, are estimated beside their rivals.
"""

import argparse
import hashlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import timing_moe, timing_rows
from benchmarks.timing_start import starting_values
from gemmsmith.devices import find_device
from gemmsmith.timing import fit

FITTED_ROWS = 48  # of a family, and at most half of it
MOE_ROWS = 32  # of a family in all, since each takes seconds to trace
ATTEMPTS = 3
PULL = 0.15  # a few families cannot tell the constants apart, so these stay near their start
CLOSE = 1.1


def grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def families_of(rows, most):
    """For each family, its rows to fit and those kept back, in an order that favours none."""
    rows = sorted(rows, key=lambda row: hashlib.sha256(row.name.encode()).digest())
    families = {}
    for family, own in sorted(grouped(rows, lambda row: row.family).items()):
        del own[MOE_ROWS if "moe" in family else len(own) :]
        count = min(FITTED_ROWS, (len(own) + 1) // 2)
        families[family] = own[:count], own[count : count + most]
    return families


def fitted(name, measurements):
    start = starting_values(name)
    device = find_device(name).refitted(start)
    if not (start and measurements):
        return device
    return fit.fit(measurements, device, start, ATTEMPTS, pull=PULL)


def left_out_errors(name, families):
    errors = {}
    for family, (own, kept_back) in families.items():
        others = [row for other, (rows, _) in families.items() if other != family for row in rows]
        errors[family] = fit.errors(own + kept_back, fitted(name, others))
    return errors


def favourite_over_best(rows, estimates):
    pairs = [(row, estimate) for row, estimate in zip(rows, estimates, strict=True) if row.problem]
    return [
        min(rivals, key=lambda pair: pair[1])[0].us / min(row.us for row, _ in rivals)
        for rivals in grouped(pairs, lambda pair: pair[0].problem).values()
        if len(rivals) > 1
    ]


def figures(errors):
    if not len(errors):
        return f"{'-':>6}{'':24}"
    median, p90 = np.percentile(np.abs(errors), [50, 90])
    return f"{len(errors):6}{median:8.1%}{p90:8.1%}{np.median(errors):+8.1%}"


def report(name, rows, options):
    split = families_of(rows, options.rows)
    families = {
        family: [[timing_rows.measured(row, options.traces) for row in part] for part in parts]
        for family, parts in split.items()
    }
    device = find_device(name)
    if options.fit:
        device = fitted(name, [row for own, _ in families.values() for row in own])
    left_out = {} if options.quick else left_out_errors(name, families)
    for family, (own, kept_back) in families.items():
        errors = fit.errors(own + kept_back, device)
        listed = [row for part in split[family] for row in part]
        ratios = favourite_over_best(listed, (errors + 1) * [row.us for row in listed])
        cells = figures(left_out.get(family, ())) + figures(errors[len(own) :])
        print(f"{name:10}{family:26}{cells}" + (f"{np.mean(ratios):11.3f}" if ratios else ""))
    if options.fit and left_out:
        every = [row for parts in families.values() for part in parts for row in part]
        calibration = calibration_of(every, np.concatenate(list(left_out.values())))
        options.fit.mkdir(parents=True, exist_ok=True)
        (options.fit / f"{name}.toml").write_text(
            replace(device, calibration=calibration).to_toml()
        )


def calibration_of(measurements, errors):
    """What `profile` quotes."""
    overhead = min(each.overhead_us for each in measurements)
    return fit.summarised(measurements, errors)._replace(overhead_us=overhead, left_out=True)


def rank(name, rows, options):
    """The estimate of AMD's winner over that of the model's favourite."""
    device = find_device(name)
    for family, (_, kept_back) in families_of(rows, options.rank).items():
        ratios = []
        for row in filter(lambda row: row.rivals, kept_back):
            measured = (timing_rows.measured(each, options.traces) for each in (row, *row.rivals()))
            times = [each.estimate(device) for each in measured]
            ratios.append(times[0] / min(times))
        if ratios:
            close = np.mean(np.array(ratios) <= CLOSE)
            cells = f"{len(ratios):6}{np.mean(ratios):8.3f}{max(ratios):8.2f}{close:12.0%}"
            print(f"{name:10}{family:26}{cells}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path, nargs="*", metavar="CSV")
    parser.add_argument("--device", nargs="+", help="only these")
    parser.add_argument("--family", default="", help="only those with this in their name")
    parser.add_argument("--rows", type=int, default=1000, help="kept back, of each family at most")
    parser.add_argument("--traces", type=Path, metavar="DIR", help="keep them here between runs")
    parser.add_argument("--quick", action="store_true", help="leave no family out")
    parser.add_argument("--fit", type=Path, metavar="DIR", help="refit, and write the devices here")
    parser.add_argument("--rank", type=int, metavar="N", help="rank N rows a family instead")
    options = parser.parse_args()
    rows = [row for table in options.tables for row in timing_rows.read_table(table)]
    rows += timing_moe.rows()
    rows = [row for row in rows if options.family in row.family]
    if not rows:
        print("Skipped: this needs tables of times, and AITER's kernels in GEMMSMITH_AITER.")
    elif options.rank:
        print(f"{'':36}{'rows':>6}{'mean':>8}{'worst':>8}{'within 10%':>12}")
    else:
        print(f"{'':36}{'left out':>30}{'kept back':>30}")
        print(f"{'':36}" + f"{'rows':>6}{'median':>8}{'90th':>8}{'bias':>8}" * 2 + "  favourite")
    for name, own in grouped(rows, lambda row: row.device).items():
        if name in (options.device or [name]):
            (rank if options.rank else report)(name, own, options)


if __name__ == "__main__":
    main()
