"""What `opt -O` gains on Triton's GEMMs and attention, by the timing model.

Usage: python -m benchmarks.triton_gain [--more] [ARCH ...]

`-O` is given no launch. Each result then runs on the emulator with random data, where it must
leave the bits that Triton's kernel does and have no new finding. `--more` takes other types,
layouts and tiles in place of the f16 TN ones that the passes were written against.
"""

import argparse
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from gemmsmith import api, emu
from tests.support.case import Case
from tests.support.compilers import native_wave_size
from tests.support.reference import generator, random
from tests.support.triton_cases import blank_attention, compile_gemm

SKINNY, SQUARE = (16, 2048, 4096), (4096, 4096, 4096)
GEMMS = (  # Type, layout, size, tile and Triton's num_stages.
    ("f16", "TN", SKINNY, (16, 64, 128), 2),
    ("f16", "TN", SKINNY, (16, 64, 128), 3),
    ("f16", "TN", SQUARE, (128, 128, 32), 2),
)
ATTENTION = [(tile, stages) for tile in ((128, 64, 128), (64, 32, 64)) for stages in (1, 2)]
MORE_GEMMS = (
    ("bf16", "NN", SQUARE, (128, 128, 64), 2),
    ("bf16", "NT", (1024, 1024, 2048), (64, 64, 64), 2),
    ("bf16", "TN", SQUARE, (256, 128, 64), 1),
    ("f16", "TT", (64, 4096, 4096), (32, 64, 64), 1),
    ("i8", "TN", (2048, 2048, 4096), (128, 128, 64), 2),
)
MORE_ATTENTION = (((128, 32, 64), 1), ((64, 64, 128), 2))
ITERATIONS = 5
"""Of the main loop, on the emulator."""


def gemm_case(arch, kind, layout, size, tile, stages, *, with_data=False):
    m, n, k = (2 * tile[0], tile[1], ITERATIONS * tile[2]) if with_data else size
    out, width, out_width = ("i32", 1, 4) if kind == "i8" else (kind, 2, 2)
    compiled = compile_gemm(arch, kind, layout, tile, out=out, num_stages=stages)
    inputs = [width * m * k, width * n * k]
    if with_data:
        rng = generator()
        inputs = [random(rng, m * k, kind), random(rng, n * k, kind)]
    strides = k if layout[0] == "T" else m, k if layout[1] == "N" else n
    arguments = [*inputs, out_width * m * n, *np.int32([m, n, k, *strides]), None, None]
    grid, block = (m // tile[0], n // tile[1], 1), (4 * native_wave_size(arch), 1, 1)
    return Case(arch, compiled, grid, block, arguments)


def attention_case(arch, tile, stages, *, with_data=False):
    if not with_data:
        return blank_attention(arch, tile, stages)
    length = -(-ITERATIONS * tile[1] // tile[0]) * tile[0]
    case = blank_attention(arch, tile, stages, length, heads=1)
    inputs = random(generator(), (3, length * tile[2]), "f16")
    return replace(case, grid=(1, 1, 1), arguments=[*inputs, *case.arguments[3:]])


def outcome(case, assembly):
    """The output's bytes, and the kinds of the checker's findings."""
    launch = case.launch()
    findings = emu.run(case.code(assembly), launch).findings
    *_, output = (each.value for each in launch.args if isinstance(each.value, emu.Buffer))
    return output.read(0, output.size).tobytes(), {each.kind for each in findings}


def measure(arch, build, settings):
    timed, small = build(arch, *settings), build(arch, *settings, with_data=True)
    optimised = api.opt(source=timed.assembly, optimise=True).assembly
    (bits, known), (new_bits, found) = (outcome(small, x) for x in (timed.assembly, optimised))
    assert any(bits), "the launch computed nothing"
    assert new_bits == bits, f"{arch} {settings} gives other bits"
    assert found <= known, f"{arch} {settings} has new findings: {found}"
    before, after = (
        api.profile(timed.code(each), launch=timed.launch()) for each in (timed.assembly, optimised)
    )
    ratio = after.time_us / before.time_us
    print(
        f"{arch} {build.__name__.removesuffix('_case')} {settings}, bound by {before.bound_by}: "
        f"{before.time_us:.1f} to {after.time_us:.1f} us, {ratio:.3f}",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["gfx942", "gfx950", "gfx1250"])
    parser.add_argument("--more", action="store_true")
    options = parser.parse_args()
    gemms, attention = (MORE_GEMMS, MORE_ATTENTION) if options.more else (GEMMS, ATTENTION)
    kernels = [(gemm_case, x) for x in gemms] + [(attention_case, x) for x in attention]
    ratios = {arch: [measure(arch, *each) for each in kernels] for arch in options.targets}
    ratios["all"] = [ratio for own in ratios.values() for ratio in own]
    for name, own in ratios.items():
        print(f"{name}: geometric mean {geometric_mean(own):.3f}, worst {max(own):.3f}")


if __name__ == "__main__":
    main()
