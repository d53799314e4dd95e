"""gemmsmith's default bf16 TN kernels beside their peers, all under the timing model.

Triton's figure is the best of a few tiles of a plain `tl.dot` loop. AITER's is the best of its
kernels for unshuffled B, with K split to fill the device, and needs GEMMSMITH_AITER. --peer adds
others: a folder of folders, each with a kernel.co and launch files named like 1024x1024x1024.json.

    python -m benchmarks.timing_peers [--device mi300x ...] [--size MxNxK ...] [--peer NAME=FOLDER]
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np

from gemmsmith import api, emu
from gemmsmith.devices import find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.problem import parse_size
from tests.support import aiter_launch, triton_cases
from tests.support.case import Case

DEVICES = ("mi300x", "mi355x", "mi210", "rx9070xt")
SIZES = ("8192x8192x8192", "4096x4096x4096", "1024x1024x1024", "8192x128x8192")
MOST_SPLITS = 4
TRITON_TILES = (((256, 256, 64), 8), ((128, 128, 64), 4), ((64, 64, 64), 4))


def ours(device, size):
    kernel = api.gemm(device, "bf16", "TN", size[:3], check=False).kernel
    yield api.profile(kernel, device, size=size[:3]).time_us


@cache
def loaded(data):
    return emu.load_code_object(data)


def estimates(cases, device):
    for case in cases:
        try:
            yield api.profile(
                loaded(case.compiled.code_object), device, launch=case.launch()
            ).time_us
        except GemmsmithError as error:
            print(f"  left out: {error}")


def triton(device, size):
    arch, (m, n, k, _) = find_device(device).arch, size
    cdna = arch.startswith("gfx9")
    cases = []
    for tile, warps in TRITON_TILES[0 if cdna else 1 :]:
        if m % tile[0] or n % tile[1] or k % tile[2]:
            continue
        compiled = triton_cases.compile_gemm(arch, "bf16", "TN", tile, out="bf16", num_warps=warps)
        arguments = [2 * m * k, 2 * n * k, 2 * m * n, *np.int32([m, n, k, k, k]), None, None]
        grid, block = (m // tile[0], n // tile[1], 1), (warps * (64 if cdna else 32), 1, 1)
        cases.append(Case(arch, compiled, grid, block, arguments))
    return estimates(cases, device)


def aiter(device, size):
    problem = aiter_launch.Problem(size.n, size.m, size.k)
    wanted = (find_device(device).arch, "bf16gemm", False)
    kernels = [k for k in aiter_launch.kernels() if (k.arch, k.family, k.shuffles_b) == wanted]
    units, cases = find_device(device).constants.compute_units, []
    for kernel in kernels:
        tiles = -(-problem.m // kernel.tile[0]) * -(-problem.n // kernel.tile[1])
        least = 2 if "splitk_clean" in kernel.name else 1  # these need the flags of a split launch
        filling = min(units // tiles, MOST_SPLITS) if kernel.splits_k else 1
        if least == 1 or tiles <= units:
            cases.append(aiter_launch.pack(kernel, problem._replace(split=max(least, filling))))
    return estimates(cases, device)


def in_folder(folder):
    def peer(device, size):
        for launch in Path(folder).glob(f"**/{size}.json"):
            code = loaded(launch.with_name("kernel.co").read_bytes())
            if code.arch == find_device(device).arch:
                yield api.profile(code, device, launch=launch).time_us

    return peer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", nargs="+", default=DEVICES)
    parser.add_argument("--size", nargs="+", default=SIZES)
    parser.add_argument("--peer", nargs="+", default=[], metavar="NAME=FOLDER")
    options = parser.parse_args()
    peers = {"gemmsmith": ours, "Triton": triton, "AITER": aiter}
    peers |= {name: in_folder(path) for name, path in (each.split("=") for each in options.peer)}
    print(f"{'estimated us':28}" + "".join(f"{name:>13}" for name in peers))
    for device in options.device:
        for size in map(parse_size, options.size):
            times = [min(peer(device, size), default=None) for peer in peers.values()]
            cells = "".join(f"{time:13,.1f}" if time else f"{'-':>13}" for time in times)
            print(f"{device:10}{size!s:18}{cells}", flush=True)


if __name__ == "__main__":
    main()
