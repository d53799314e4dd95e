"""Untuned kernels away from square 16-bit TN: narrow types, ragged sizes, layouts, short K, GEMV.

    python -m benchmarks.corners [WORD]

Each figure is the timing model's estimate, with cold caches. WORD chooses the lines that hold it.
"""

import sys
from functools import cache, partial

from gemmsmith import api

CUBE, RAGGED = (4096, 4096, 4096), (4097, 4095, 4099)
SHORT, LONG = (8192, 8192, 512), (8192, 8192, 8192)
ONE_TOKEN = (7168, 1, 7168)
"""103 MB of 16-bit weights."""


@cache
def estimate(device, kind="bf16", size=CUBE, layout="TN", **options):
    kernel = api.gemm(device, kind, layout, size, check=False, **options).kernel
    return api.profile(kernel, device, size=size)


def rate(device, kind, **options):
    found = estimate(device, kind, **options)
    busy = f", {found.matrix_busy:.0%} busy" if found.uses_matrix_unit else ""
    return f"{found.tflops:,.0f} TFLOP/s{busy}"


def ragged(device):
    return f"{estimate(device, size=RAGGED).time_us / estimate(device).time_us:.2f}"


def slowest_layout(device):
    times = {each: estimate(device, layout=each).time_us for each in ("NN", "NT", "TT")}
    slowest = max(times, key=times.get)
    return f"{times[slowest] / estimate(device).time_us:.2f} ({slowest})"


def short_k(device):
    return f"{estimate(device, size=SHORT).tflops / estimate(device, size=LONG).tflops:.2f}"


def one_token(device):
    found = estimate(device, size=ONE_TOKEN)
    sustained = found.device.constants.memory_gbs * found.device.constants.memory_efficiency
    return f"{2 * ONE_TOKEN[0] * ONE_TOKEN[2] / found.time_us / 1e3 / sustained:.2f}"


SCALED = partial(rate, kind="fp8", block_scales=True)
CORNERS = {
    "fp8": (partial(rate, kind="fp8"), "mi355x", "mi455x"),
    "fp8 with block scales": (SCALED, "mi355x", "mi300x"),
    "mxfp4": (partial(rate, kind="mxfp4"), "mi355x", "mi455x"),
    "f32": (partial(rate, kind="f32"), "rx7900xtx"),
    "ragged size over 4096³": (ragged, "mi355x", "mi455x", "mi300x"),
    "slowest layout over TN": (slowest_layout, "mi355x", "mi300x"),
    "short K, share of the long-K rate": (short_k, "mi355x", "mi300x"),
    "one token, share of the bandwidth": (one_token, "rx7900xtx", "rx9070xt", "strixhalo"),
}


def main():
    for name, (measure, *devices) in CORNERS.items():
        for device in devices:
            if all(word in f"{name} {device}" for word in sys.argv[1:]):
                print(f"{name:35}{device:11}{measure(device)}", flush=True)


if __name__ == "__main__":
    main()
