"""Our kernels beside Triton's: the main loop's count, and the CPU time to a code object.

    python -m benchmarks.generator

Times include LLVM's child processes, and leave out imports. Each is the least of three runs.
"""

import os

from benchmarks.loops import loop_mix
from gemmsmith import api
from tests.support.triton_cases import compile_gemm

REPEATS = 3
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


def least_seconds(job):
    times = []
    for _ in range(REPEATS):
        before = sum(os.times()[:4])
        result = job()
        times.append(sum(os.times()[:4]) - before)
    return min(times), result


def ours(arch, kind, layout, tile, settings):
    return api.gemm(arch, kind, layout, tile=tile, split_k=1, settings=settings, check=False).kernel


def compare(arch, tile, waves):
    theirs, compiled = least_seconds(
        lambda: compile_gemm(arch, "bf16", "TN", tile, cached=False, num_warps=waves)
    )
    mix = loop_mix(compiled.assembly)
    print(f"{arch} bf16 TN 256x256: Triton takes {theirs:.2f} s; its loop counts {mix:.1f}")
    for name, settings in (("plain", {}), ("bias, scales, run-time activation", FUSED)):
        seconds, kernel = least_seconds(lambda s=settings: ours(arch, "bf16", "TN", tile[:2], s))
        count = kernel.record.plan["instructions"]
        print(
            f"  {name}: {seconds:.2f} s, {seconds / theirs:.2f} of Triton's; {count} instructions"
        )


def main():
    for row in TIMED:
        compare(*row)
    print("Instructions other than matrix ones, per 2^20 FLOP of one wave:")
    for row in COUNTED:
        print(f"  {' '.join(map(str, filter(None, row))):50} {loop_mix(ours(*row).assembly):6.1f}")


if __name__ == "__main__":
    main()
