"""How AITER launches its hand-written kernels: the kernels in a checkout, and their arguments.

Sizes are AITER's: D[m, n] = A[m, k] x B[n, k], all row-major. `pack` touches no data, so it serves
any size; `aiter_cases` fills the buffers in.
"""

import csv
import os
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gemmsmith import emu
from tests.support.case import Case
from tests.support.compilers import Compiled
from tests.support.reference import tiles

VARIABLE = "GEMMSMITH_AITER"


@dataclass(frozen=True)
class Kernel:
    """A code object, with its row of the table beside it."""

    path: Path
    row: dict

    @property
    def name(self):
        return "/".join(self.path.with_suffix("").parts[-3:])

    @property
    def arch(self):
        return self.path.parts[-3]

    @property
    def family(self):
        folder = self.path.parts[-2]
        return f"gfx1250 {folder}" if self.arch == "gfx1250" else folder

    @property
    def tile(self):
        return int(self.row["tilem"]), int(self.row["tilen"])

    @property
    def cluster(self):
        return int(self.row["clusterx"]), int(self.row["clustery"]), 1

    @property
    def splits_k(self):
        return self.row.get("splitk") == "1"

    @property
    def shuffles_b(self):
        return self.row.get("bpreshuffle", "1") == "1"


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    split: int = 1  # how many workgroups share K
    out_bytes: int = 2  # bf16gemm can also write f32
    bias: bool = False  # optional in bf16gemm only


class Memory(NamedTuple):
    """A buffer argument."""

    name: str
    size: int


def hsa_folder():
    """That of the checkout which the environment names, if any."""
    if not os.environ.get(VARIABLE):
        return None
    folder = Path(os.environ[VARIABLE])
    return folder / "hsa" if (folder / "hsa").is_dir() else folder


def launched(name, grid, threads, values, *, packed=False):
    """A case of the code object `name`. Python's numbers are 32 bits wide, and buffers arrays.

    Arguments take 16 bytes each, unless `packed`. As HIP does, it drops those that a launcher
    passes beyond what the kernel declares.
    """
    data = (hsa_folder() / f"{name}.co").read_bytes()
    types = {int: np.uint32, float: np.float32}
    values = [types[type(each)](each) if type(each) in types else each for each in values]
    sizes = [each.nbytes if isinstance(each, np.generic) else 8 for each in values]
    offsets = list(accumulate(sizes if packed else [16] * len(values), initial=0))
    declared = emu.load_code_object(data).kernel().kernarg_size
    count = sum(at + size <= declared for at, size in zip(offsets, sizes, strict=False))
    shape = (*grid, 1, 1)[:3], (threads, 1, 1)
    return Case(name.partition("/")[0], Compiled(data), *shape, values[:count], offsets[:count])


def fp8_of(name):
    return "fp8_fnuz" if name.startswith("gfx942") else "fp8"


def kernels():
    """The checkout's GEMMs."""
    if not (folder := hsa_folder()):
        return []
    found = []
    for table in sorted(folder.glob("gfx*/*gemm*/*.csv")):
        for row in csv.DictReader(table.read_text().splitlines()):
            columns = {name.lower().replace("_", ""): value for name, value in row.items()}
            found.append(Kernel(table.with_name(row["co_name"]), columns))
    assert found, f"{VARIABLE} names {folder}, which holds none of AITER's GEMMs"
    return found


def pack(kernel, problem, contents=None):
    """The launch of a kernel. Buffers that `contents` does not name are zero and cost nothing."""
    grid, arguments = _FAMILIES[kernel.family](kernel, problem)
    values = [
        (contents or {}).get(each.name, each.size) if isinstance(each, Memory) else each
        for each in arguments
    ]
    compiled = Compiled(kernel.path.read_bytes())
    if kernel.arch == "gfx1250":
        options = {"cluster": kernel.cluster}
        return Case(kernel.arch, compiled, grid, (128, 1, 1), values, launch_options=options)
    offsets = range(0, 16 * len(values), 16)
    return Case(kernel.arch, compiled, grid, (256, 1, 1), values, offsets)


def padded(length, multiple):
    return tiles(length, multiple) * multiple


def _words(*values):
    return list(np.uint32(values))


def _tile_grid(kernel, problem):
    return tiles(problem.n, kernel.tile[1]), tiles(problem.m, kernel.tile[0])


def _bf16gemm(kernel, problem):
    m, n, k, split, out_bytes, bias = problem
    return (*_tile_grid(kernel, problem), split), [
        *(Memory("d", m * n * out_bytes), None, Memory("a", m * k * 2), Memory("b", n * k * 2)),
        *np.float32([1, 0]),  # alpha and beta
        *_words(n * out_bytes, 0, n * out_bytes, 0, k * 2, 0, k * 2, 0),  # strides of D, C, A, B
        *_words(m, n, k, split, out_bytes == 2),
        *(Memory("bias", n * 2) if bias else None, np.uint32(bias)),
        *([Memory("flags", 4096)] if split > 1 else []),
    ]


def _eight_bit(kernel, problem, a_scales, b_scales, *extra):
    m, n, k, split = problem[:4]
    across, down = _tile_grid(kernel, problem)
    return (across * split, down, 1), [
        *(Memory("d", m * n * 2), Memory("a", m * k), Memory("b", n * k)),
        *(Memory("a_scales", a_scales * 4), Memory("b_scales", b_scales * 4)),
        Memory("bias", n * 4),
        *_words(m, n, k, k, k, n * 2, split, *extra),
    ]


def _i8gemm(kernel, problem):
    return _eight_bit(kernel, problem, problem.m, problem.n)


def _fp8gemm_blockscale(kernel, problem):
    m, n, k = problem.m, tiles(problem.n, 128), tiles(problem.k, 128)
    return _eight_bit(kernel, problem, m * k, n * k, m, n, k)


def _f4gemm(kernel, problem):
    m, n, k, split = problem[:4]
    scales_per_row = padded(k // 32, 8)
    return (*_tile_grid(kernel, problem), tiles(k, padded(k // split, 256))), [
        Memory("d", padded(m, 32) * n * 2),
        *(None, Memory("a", m * k // 2), Memory("b", n * k // 2)),
        *np.float32([1, 0]),  # alpha and beta
        *_words(0, 0, n, 0, k, 0, k, 0, m, n, k),  # strides of D (unused), C, A and B in elements
        Memory("a_scales", padded(m, 256) * scales_per_row),
        Memory("b_scales", padded(n, 256) * scales_per_row),
        *_words(scales_per_row, 0, scales_per_row, 0),
        *_words(*[split.bit_length() - 1] * kernel.splits_k),
    ]


def _mx_arguments(problem, d_row, a_row, b_row, scales_row):
    """What gfx1250's kernels share, from the bytes in a row of each matrix."""
    m, n, k = problem[:3]
    return [
        *(Memory("d", m * d_row), Memory("a", m * a_row), Memory("b", n * b_row)),
        *(Memory("a_scales", padded(m, 32) * scales_row), Memory("b_scales", n * scales_row)),
        *_words(d_row, a_row, b_row, scales_row, scales_row, m, n, k),
    ]


# gfx1250's kernels are persistent: 256 workgroups share out the tiles, however many there are.


def _gfx1250_f4gemm(kernel, problem):
    m, n, k = problem[:3]
    is_nvfp4, out = kernel.row["intype"] == "nvfp4", kernel.row["outtype"]
    d_row = {"bf16": n * 2, "fp8": n, "fp4": n // 2}[out]
    return (16, 16, 1), [
        *_mx_arguments(problem, d_row, k // 2, k // 2, k // (16 if is_nvfp4 else 32)),
        *np.float32([1, 1] if is_nvfp4 else []),  # a scale for the whole of A, and of B
        *_words(2, 2),  # log2 of the grid in clusters
        *([Memory("d_scales", m * n // 128)] if out == "fp8" else []),
    ]


def _gfx1250_mxfp8fp4gemm(kernel, problem):
    n, k, down = problem.n, problem.k, kernel.cluster[1]
    b_row = k // 2 if kernel.row["bintype"] == "1" else k
    batches = np.uint32(1)
    return (256 // down, down, 1), [*_mx_arguments(problem, n * 2, k, b_row, k // 32), batches]


_FAMILIES = {
    "bf16gemm": _bf16gemm,
    "i8gemm": _i8gemm,
    "fp8gemm_blockscale": _fp8gemm_blockscale,
    "f4gemm": _f4gemm,
    "gfx1250 f4gemm": _gfx1250_f4gemm,
    "gfx1250 mxfp8fp4gemm": _gfx1250_mxfp8fp4gemm,
}
