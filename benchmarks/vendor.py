"""The scoreboard: our untuned kernel's estimate over the best time that AMD measured.

The table has the columns device, type, shuffled, m, n, k, us and library. Our kernel gets the row's
operand layout, scales and cache state. A row that misses is printed with its floor: the launch,
and then the longer of its bytes at the sustained bandwidth and its FLOP at the peak.

    python -m benchmarks.vendor CSV [--count N] [--only TEXT] [--rows] [--plot FILE.svg]
"""

import argparse
import csv
import math
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.strips import strips
from gemmsmith import api
from gemmsmith.artifacts.library import build_pinned
from gemmsmith.devices import find_device

TOO_SLOW = 1.1
NEWEST = "flydsl"
UNROTATED = "opus"
"""Its tuner replays a graph on one set of buffers. The others rotate through 101 copies."""
STAYS_CACHED = (256 << 20) / 101
ROW_SCALES = {"scale_a": "vector", "scale_b": "vector"}
TYPES = {
    "bf16": ("bf16", 16, {}, {}),
    "fp8-block": ("fp8", 8, {"block_scales": True}, {}),
    "fp8-row": ("fp8", 8, {}, ROW_SCALES),
    "i8-row": ("i8", 8, {}, ROW_SCALES),
    "mxfp4": ("mxfp4", 4.25, {}, {}),
}
"""Our type, its bits with any scales, and the options and settings of `api.gemm`."""

kernel_for = lru_cache(maxsize=256)(build_pinned)


class Row(NamedTuple):
    device: str
    type: str
    shuffled: bool
    size: tuple[int, int, int]
    """AMD's sizes are row-major, so its weights are our A."""
    us: float
    library: str

    @property
    def bytes(self):
        m, n, k = self.size
        return (m + n) * k * TYPES[self.type][1] / 8 + 2 * m * n

    @property
    def is_warm(self):
        return self.library == UNROTATED or self.bytes < STAYS_CACHED

    def __str__(self):
        size = "x".join(map(str, self.size))
        state = ("shuffled " * self.shuffled + "warm" * self.is_warm).strip()
        return f"{self.device:7}{self.type:10}{size:19}{state:14}{self.library:7}"


class Score(NamedTuple):
    row: Row
    ratio: float
    floor: float
    plan: str


def read(path):
    for row in csv.DictReader(path.read_text().splitlines()):
        size = int(row["n"]), int(row["m"]), int(row["k"])
        shuffled = row["shuffled"] == "1"
        if math.isfinite(us := float(row["us"])):  # Not every row has a time.
            yield Row(row["device"], row["type"], shuffled, size, us, row["library"])


def spread(rows, count):
    """The middle row of each of `count` equal parts, by measured time."""
    rows, count = sorted(rows, key=lambda row: row.us), min(count, len(rows))
    return [rows[(2 * part + 1) * len(rows) // (2 * count)] for part in range(count)]


def kernel_of(row):
    kind, _, options, settings = TYPES[row.type]
    settings = settings | ({"feed_a": "shuffled"} if row.shuffled else {})
    options = options | {"out_type": "bf16", "settings": settings, "check": False}
    return api.gemm(row.device, kind, "TN", row.size, **options).kernel


def score(row):
    kernel = kernel_of(row)
    estimate = api.profile(kernel, row.device, size=row.size, warm=row.is_warm)
    c = estimate.device.constants
    gbs = c.cached_gbs if row.is_warm else c.memory_gbs * c.memory_efficiency
    floor = c.launch_us + max(row.bytes / gbs / 1e3, estimate.flops / estimate.peak_tflops / 1e6)
    plan = f"{kernel.record.name}, bound by {estimate.bound_by}"
    return Score(row, estimate.time_us / row.us, floor / row.us, plan)


def line_of(found):
    times = f"{found.row.us:8.1f} us{found.ratio:6.2f}, floor {found.floor:.2f}"
    return f"{found.row}{times}  {found.plan}"


def print_table(groups):
    print(f"| Device | Type | Rows | Geometric mean | Worst | Over {TOO_SLOW} | Model's error |")
    print("|---" * 7 + "|")
    scores = [each for group in groups.values() for each in group]
    newest = [each for each in scores if each.row.library == NEWEST]
    for (device, kind), group in {**groups, ("All", "FlyDSL"): newest, ("All", ""): scores}.items():
        if ratios := [each.ratio for each in group]:
            error = "" if device == "All" else find_device(device).accuracy
            figures = f"{len(ratios)} | {geometric_mean(ratios):.2f} | {max(ratios):.2f}"
            slow = sum(ratio > TOO_SLOW for ratio in ratios)
            print(f"| {device} | {kind} | {figures} | {slow} | {error} |")
    means = [geometric_mean(each.ratio for each in group) for group in groups.values()]
    print(f"\nGeometric mean of the groups: {geometric_mean(means):.3f}")
    for each in scores:
        if each.ratio > TOO_SLOW:
            print(line_of(each))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", type=Path)
    parser.add_argument("--count", type=int, default=8, help="rows of each device and type")
    parser.add_argument("--only", default="", help="rows whose line holds each of these words")
    parser.add_argument("--rows", action="store_true", help="print each row")
    parser.add_argument("--plot", type=Path, help="draw every row in this SVG file")
    options = parser.parse_args()
    rows, groups = defaultdict(list), defaultdict(list)
    for row in read(options.csv):
        if set(options.only.split()) <= set(str(row).split()):
            rows[row.device, row.type].append(row)
    if not rows or options.count < 1:
        parser.error("no row is chosen")
    for group in sorted(rows):
        for row in spread(rows[group], options.count):
            groups[group].append(found := score(row))
            if options.rows:
                print(line_of(found), flush=True)
    print_table(groups)
    if options.plot:
        ratios = {" ".join(name): [each.ratio for each in group] for name, group in groups.items()}
        options.plot.write_text(strips(ratios, "Our estimated time over AMD's best measured time"))


if __name__ == "__main__":
    main()
