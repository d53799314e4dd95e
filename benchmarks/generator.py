"""Our kernels beside Triton's: the main loop's count, and the CPU time to a code object.

    python -m benchmarks.generator

Times include LLVM's child processes. Each round runs every job once, and a ratio is the median of
the rounds', with their quartiles: a machine's speed drifts less within a round than between them.
"With imports" is a fresh `gemmsmith gemm --no-check` less a fresh `gemmsmith targets`.
"""

import resource
import subprocess
import sys
import tempfile
from operator import sub, truediv
from statistics import median, quantiles

from benchmarks.loops import loop_mix
from gemmsmith import api
from tests.support.triton_cases import compile_gemm

ROUNDS = 11
FUSED = {
    **{"bias": "m", "activation": "runtime"},
    **{"scale_a": "vector", "scale_b": "vector", "scale_c": "scalar", "scale_d": "scalar"},
}
TIMED = [("gfx942", (256, 256, 64), 8), ("gfx1250", (256, 256, 64), 8)]
"""With the number of waves for Triton."""
COUNTED = [
    ("gfx942", "bf16", "TN", "256x256", {}),
    ("gfx942", "bf16", "TN", "256x224", {}),
    ("gfx942", "bf16", "TN", "128x128", {}),
    ("gfx942", "f16", "NN", "256x256", {}),
    ("gfx942", "fp8", "TN", "256x224", {}),
    ("gfx942", "i8", "TN", "112x256", {"feed_b": "shuffled"}),
    ("gfx950", "bf16", "TN", "256x256", {}),
    ("gfx950", "bf16", "TN", "256x256", {"feed_b": "shuffled"}),
    ("gfx950", "mxfp4", "TN", "256x256", {}),
    ("gfx950", "mxfp4", "TN", "256x256", {"feed_b": "shuffled"}),
    ("gfx1250", "bf16", "TN", "256x256", {}),
    ("gfx90a", "f16", "TN", "128x128", {}),
    ("gfx1100", "f16", "TN", "128x128", {}),
    ("gfx1201", "f16", "TN", "128x128", {}),
]


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usages)


def rounds(jobs):
    """For each job, its times and its result. A first run, which imports, is not counted."""
    times, results = {name: [] for name in jobs}, {name: job() for name, job in jobs.items()}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            before = cpu_seconds()
            job()
            times[name].append(cpu_seconds() - before)
    return times, results


def beside(own, theirs):
    low, ratio, high = quantiles(map(truediv, own, theirs), n=4)
    return f"{median(own):.2f} s, {ratio:.3f} of Triton's ({low:.3f} to {high:.3f})"


def command(line):
    with tempfile.TemporaryDirectory() as folder:
        program = [sys.executable, "-c", "from gemmsmith.cli import main; main()"]
        subprocess.run([*program, *line.split()], cwd=folder, check=True, capture_output=True)


def ours(arch, kind, layout, tile, settings):
    return api.gemm(arch, kind, layout, tile=tile, split_k=1, settings=settings, check=False).kernel


def compare(arch, tile, waves):
    fused = "bias, scales, run-time activation"
    line = f"gemm --arch {arch} --tile {tile[0]}x{tile[1]} --split-k 1 --no-check -o kernel"
    jobs = {
        "triton": lambda: compile_gemm(arch, "bf16", "TN", tile, cached=False, num_warps=waves),
        "plain": lambda: ours(arch, "bf16", "TN", tile[:2], {}),
        fused: lambda: ours(arch, "bf16", "TN", tile[:2], FUSED),
        "gemm": lambda: command(line),
        "targets": lambda: command("targets"),
    }
    seconds, results = rounds(jobs)
    theirs, mix = seconds["triton"], loop_mix(results["triton"].assembly)
    print(f"{arch} bf16 TN 256x256: Triton takes {median(theirs):.2f} s; its loop counts {mix:.1f}")
    for name in ("plain", fused):
        count = results[name].record.plan["instructions"]
        print(f"  {name}: {beside(seconds[name], theirs)}; {count} instructions")
    fresh = list(map(sub, seconds["gemm"], seconds["targets"]))
    print(f"  plain, with imports: {beside(fresh, theirs)}")


def main():
    for row in TIMED:
        compare(*row)
    print("Instructions other than matrix ones, per 2^20 FLOP of one wave:")
    for row in COUNTED:
        print(f"  {' '.join(map(str, filter(None, row))):50} {loop_mix(ours(*row).assembly):6.1f}")


if __name__ == "__main__":
    main()
