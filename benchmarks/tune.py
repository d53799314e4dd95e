"""What tuning costs beside Triton's compiler, and what it finds.

    python -m benchmarks.tune SHAPES... [--sample N] [--unlisted N] [--flat]

The command runs on all cores with an empty cache. Its CPU time includes imports, workers and LLVM.
Triton compiles a 256x256 kernel now and then meanwhile, so both meet the same load.
A sample shares fewer kernels than the whole list, so it costs more for each size. Linux only.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import resource
import select
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean, mean, quantiles

from gemmsmith import api
from gemmsmith.devices import find_device
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from gemmsmith.tune import jobs
from gemmsmith.tune.pool import Pool
from gemmsmith.tune.reading import read_demands

SECONDS_BETWEEN_COMPILES = 6
TUNE = "import json, sys; from benchmarks.tune import tune; tune(*json.loads(sys.argv[1]))"


def peak_megabytes():
    """Of this process or any child. A process's own `ru_maxrss` starts from its parent's."""
    own = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def tune(options, count, folder):
    """In a process of its own. A sample is drawn after repeats are merged."""
    from gemmsmith.api import _tune as tuning

    def sampled(*arguments):
        demands = read_demands(*arguments)
        merged = list(demands.merged.items())
        demands.merged = dict(random.Random(0).sample(merged, min(count, len(merged))))
        return demands

    if count:
        tuning.read_demands = sampled
    result = api.tune(output=Path(folder, "library"), **options)
    shapes = list(map(vars, result.shapes))
    print(json.dumps({"shapes": shapes, "work": result.work, "megabytes": peak_megabytes()}))


def run(options, count, folder, meanwhile=lambda: None):
    """The result, the CPU seconds, and the megabytes of the largest process."""
    command = [sys.executable, "-c", TUNE, json.dumps([options, count, str(folder)])]
    environment = os.environ | {"GEMMSMITH_CACHE": str(folder / "cache")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        meanwhile()
        while not select.select([child.stdout], [], [], SECONDS_BETWEEN_COMPILES)[0]:
            meanwhile()
        printed = child.stdout.read()
        _, _, usage = os.wait4(child.pid, 0)
    result = json.loads(printed)
    return result, usage.ru_utime + usage.ru_stime, result["megabytes"]


def cost_and_gain(options, arch, count, folder):
    from tests.support.triton_cases import compile_gemm

    compiles = []

    def compile_once():
        before = sum(os.times()[:4])
        compile_gemm(arch, "bf16", "TN", (256, 256, 64), cached=False, num_warps=8)
        compiles.append(sum(os.times()[:4]) - before)

    compile_once()  # which imports Triton
    result, seconds, megabytes = run(options, count, folder, compile_once)
    triton = mean(compiles[1:])
    shapes, sizes = result["shapes"], len(result["shapes"])
    work = ", ".join(f"{number / sizes:.1f} {kind}" for kind, number in result["work"].items())
    print(f"{sizes} sizes, {len({each['kernel'] for each in shapes})} kernels. For each: {work}")
    print(
        f"{seconds / sizes:.2f} CPU s a size, {seconds / sizes / triton:.2f} of Triton's compiles "
        f"({triton:.2f} s each); the largest process has {megabytes:.0f} MB"
    )
    print(f"Again, from the cache: {run(options, count, folder)[1]:.1f} CPU s in all")
    ratios = sorted(
        ((each["default_us"] / each["time_us"], each) for each in shapes), key=lambda pair: -pair[0]
    )
    close = sum(ratio <= 1.05 for ratio, _ in ratios)
    gain = geometric_mean(ratio for ratio, _ in ratios)
    print(f"Untuned is within 5% of tuned on {close / sizes:.0%}; geometric mean {gain:.3f}")
    for ratio, each in ratios[:8]:
        print(f"  {ratio:.2f} at {each['m']}x{each['n']}x{each['k']}: {each['kernel']}")
    return sizes, megabytes


def picks(library, device, count):
    """Sizes drawn evenly in the logarithm, within the range of each extent that is listed."""
    problem = max(library.index.problems, key=lambda each: len(each.sizes))
    listed, draw = [each.size for each in problem.sizes], random.Random(1)

    def extent(axis, unit):
        known = [math.log(size[axis]) for size in listed]
        return max(round(math.exp(draw.uniform(min(known), max(known))) / unit), 1) * unit

    sizes = [Size(extent(0, 64), extent(1, 1), extent(2, 64)) for _ in range(count)]
    work = [
        jobs.KernelJob(each.request, jobs.Packed.of(library.load(each)), sizes)
        for each in problem.kernels
    ]
    with Pool() as pool:
        timings = list(pool.map(partial(jobs.time, device, False), work, "Timing every kernel"))

    def nearest(size):
        def distance(tuned):
            return math.dist(*([math.log(n) for n in each] for each in (size, tuned.size)))

        return min(problem.sizes, key=distance).kernel

    print(f"At {count} unlisted sizes, over the best of the {len(timings)} kernels:")
    rules = {"pick": lambda size: problem.kernels.index(problem.pick(size)), "nearest": nearest}
    for name, rule in rules.items():
        ratios = [
            timings[rule(size)][at].time_us / min(each[at].time_us for each in timings)
            for at, size in enumerate(sizes)
        ]
        ninth = quantiles(ratios, n=10, method="inclusive")[-1]
        print(
            f"  {name}: geometric mean {geometric_mean(ratios):.3f}, "
            f"90th percentile {ninth:.2f}, worst {max(ratios):.2f}"
        )
    start = time.process_time()
    for size in sizes * 50:
        problem.pick(size)
    print(f"  a pick takes {(time.process_time() - start) / count / 50 * 1e6:.0f} us")


def coordinate(library, device, count, folder):
    """Megabytes to coordinate so many sizes, with arithmetic in place of the workers' jobs."""
    kernels = library.index.problems[0].kernels
    built = cache(lambda at: jobs.Packed.of(library.load(kernels[at])))
    numbers = {each.request: at for at, each in enumerate(kernels)}
    copies = range(1, 9)  # told apart by a suffix, to have as many candidates as a real run

    def plan(job):
        ranked = sorted(kernels, key=lambda each: each.cost.time_us(job.size))
        found = [
            replace(x.request, tile=f"{x.request.tile}#{n}") for n in copies for x in ranked[:4]
        ]
        return [(each.tile, each.settings) for each in found[: job.wanted]]

    def number(request):
        return numbers[replace(request, tile=request.tile.partition("#")[0])]

    def timed(_device, _warm, job):
        cost = kernels[number(job.request)].cost
        return [jobs.Timing(cost.time_us(size), cost.resident) for size in job.sizes]

    jobs.plan, jobs.time, jobs.check = plan, timed, lambda job: []
    jobs.forecast = lambda job: [each.time_us for each in timed(device, False, job)]
    jobs.build = lambda request: built(number(request))
    draw = random.Random(2)
    sizes = [[round(2 ** draw.uniform(4, 14)) for _ in "mnk"] for _ in range(count)]
    api.tune(sizes, device, output=folder / f"flat{count}", workers=1, cache=False)
    return peak_megabytes()


def flat(options, library, device, sizes, megabytes, folder):
    (folder / "tenth").mkdir(exist_ok=True)
    tenth = max(sizes // 10, 1)
    small = run(options, tenth, folder / "tenth")[2]
    print(f"The largest process: {small:.0f} MB for {tenth} sizes, {megabytes:.0f} for {sizes}")
    for count in (sizes, 10 * sizes):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            used = process.apply(coordinate, (library, device, count, folder))
        print(f"The coordinating process: {used:.0f} MB for {count} sizes")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--device", default="mi300x")
    parser.add_argument("--type", default="bf16")
    parser.add_argument("--candidates", type=int)
    parser.add_argument("--sample", type=int, default=0, help="tune only so many of the sizes")
    parser.add_argument("--unlisted", type=int, default=0, help="judge picks at so many sizes")
    parser.add_argument("--flat", action="store_true", help="show memory at ten times the sizes")
    parser.add_argument("--keep", type=Path, help="a new folder for the library and the cache")
    given = parser.parse_args()
    names = ("shapes", "device", "type", "candidates")
    options = {name: getattr(given, name) for name in names if getattr(given, name)}
    device = find_device(given.device)
    read_demands(given.shapes, Request(device.arch, given.type))
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        sizes, megabytes = cost_and_gain(options, device.arch, given.sample, folder)
        library = api.open_library(folder / "library")
        if given.unlisted:
            picks(library, device, given.unlisted)
        if given.flat:
            flat(options, library, device, sizes, megabytes, folder)


if __name__ == "__main__":
    main()
