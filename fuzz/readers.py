"""The readers that we wrote, and inputs to start from.

`seeds(folder)` makes inputs, and leaves in `folder` whatever else they need. `read(path)` takes a
file as far as a command would, short of long work. It may raise `GemmsmithError` and nothing else.
"""

import io
import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from gemmsmith import api, emu
from gemmsmith.api.readable import assembly_from
from gemmsmith.artifacts.folder import read_record
from gemmsmith.artifacts.library import open_library
from gemmsmith.artifacts.load import load_kernel
from gemmsmith.asm.llvm import assemble
from gemmsmith.asm.parser import parse
from gemmsmith.devices import find_device
from gemmsmith.files import read_text
from gemmsmith.gemm.request import Request
from gemmsmith.launch.binding import blank_launches
from gemmsmith.launch.call import Call
from gemmsmith.launch.files.bufferfile import read_array
from gemmsmith.launch.files.file import read_launch
from gemmsmith.launch.operands import Operands
from gemmsmith.spec.problem import Size
from gemmsmith.tensile import planning
from gemmsmith.tensile.notes import Tally
from gemmsmith.tune.reading import read_demands
from gemmsmith.verify.cases import run_case
from gemmsmith.verify.samples import Case
from tests.cli.counting import KERNEL, TARGET
from tests.support import bundles
from tests.support.gemms import kernel
from tests.tensile import files as tensile_files

_ROOT = Path(__file__).parents[1]
_LIMITS = emu.Limits(steps=3000, memory=64 << 20, waves=16)
_MACROS = r""".set n, (1 << 2) - 1
.macro clear first:req, count=2, rest:vararg
.rept \count
.ifdef n
1: v_mov_b32 v[\first+n], \@ /* a comment */
.endif
.endr
.endm
.irp r, 0, 1
clear \r
.endr
s_cbranch_scc0 1b
"""
_LOGS = [
    "M,N,K,dtype,outdtype,bias,calls\n512,4096,1024,torch.float8_e4m3fnuz,bf16,True,3\n64x64x64x2\n",
    "hipblaslt-bench -m 4096 -n 512 -k 1024 --transA T --transB N --a_type f16_r --b_type f16_r "
    "--d_type f32_r --batch_count 2 --bias_vector --activation_type gelu --scaleA 1 --use_e\n",
    "- { function: matmul, M: 40, N: 8, K: 64, transA: N, a_type: R_16BF, call_count: 96 }\n",
    "Validator,PT_VERSION,2.6.0\nGemmTunableOp_BFloat16_TN,tn_4096_512_1024_ld_1024_1024_4096,D,0.1\n",
]


class Reader(NamedTuple):
    file: str
    seeds: Callable[[Path], list[bytes]]
    read: Callable[[Path], object]
    modules: tuple[str, ...]
    """Below `gemmsmith`: the code whose coverage guides the search."""


def _kernels():
    return [
        kernel(tile="16x16"),
        kernel("gfx950", "mxfp4", tile="16x16", split_k=2, reduction="workspace", bias="m"),
        kernel("gfx1201", "f16", tile="16x16", activation="relu", bias="m", abi="tensile"),
        kernel("gfx90a", "f16", tile="16x16", stream_k=True, workgroups=2, batching="grouped"),
    ]


def _assembly(folder):
    cases = sorted((_ROOT / "tests" / "opt").rglob("*.s"))
    texts = [KERNEL, _MACROS, *map(Path.read_text, cases)]
    named = [text if ".amdgcn_target" in text else TARGET + text for text in texts]
    return [text.encode() for text in (*named, kernel(tile="16x16").assembly)]


def _parse(path):
    parse(read_text(path, 1 << 20), name=str(path), folder=path.parent).text()


@cache
def _counting():
    return assemble(TARGET + KERNEL, "gfx942", lines=True)


def _code_objects(folder):
    return [_counting(), *(each.code_object for each in _kernels())]


def _run_code(path):
    code = load_kernel(path)
    name, first = next(iter(code.kernels.items()))
    buffers = [emu.Argument(emu.Buffer(256, "d"))]
    launch = emu.Launch((1, 1, 1), first.required_block or (64, 1, 1), buffers, kernel=name)
    emu.run(code, launch, limits=_LIMITS)


def _bundles(folder):
    plain = bundles.bundle({"gfx942": _counting(), "gfx942:xnack+": _counting()})
    packed = [bundles.compressed(plain, *form) for form in ((1, "zlib"), (2, "zstd"), (3, "zstd"))]
    return [plain, *packed, bundles.host_object(folder / "host.o", *packed[:2]).read_bytes()]


def _launches(folder):
    np.save(folder / "a.npy", np.ones((16, 16), np.float32))
    kinds = [{"null": True}, {"f32": "nan", "offset": 12}, {"hex": "003c", "offset": 8}]
    documents = [
        {"grid": [2], "block": [64], "args": [{"bytes": 1024, "save": "d.bin"}, {"u32": "0x10"}]},
        {"grid": [1, 1], "block": [8, 8], "lds": 4, "args": [{"file": "a.npy"}, {"same": 0}]},
        {"version": 1, "kernel": "count", "grid": [1], "block": [1], "cluster": [1], "args": kinds},
    ]
    return [json.dumps(each, indent=1).encode() for each in documents]


@cache
def _code(data):
    return emu.load_code_object(data)


def _run_launch(path):
    # It does not save: where `save` may point is checked as the file is read.
    emu.run(_code(_counting()), read_launch(path, _LIMITS.memory).launch, limits=_LIMITS)


def _arrays(folder):
    files = []
    for array in (np.ones((3, 4), "f4"), np.ones((1, 3, 4), "i1", order="F"), np.ones(2, "f2,?")):
        np.save(file := io.BytesIO(), array)
        files.append(file.getvalue())
    return files


def _multiply(path):
    Call(kernel(tile="16x16").record, Operands(read_array(path), np.ones((4, 2)), None, 1, 0))


def _run_record(path):
    record = read_record(path.parent)
    size = Size(3, 2, min(record.multiples.k, 64))
    blank_launches(record, size)
    built = next((each for each in _kernels() if each.record.arch == record.arch), _kernels()[0])
    run_case(_code(built.code_object), record, Case(size, beta=1), _LIMITS)


def _libraries(folder):
    api.tune(
        ["64x64x64", "16x8x512"], "mi300x", output=folder, candidates=1, workers=1, cache=False
    )
    return [(folder / "library.json").read_bytes()]


def _pick(path):
    library = open_library(path.parent)
    library.find(Request(library.index.arch))
    for problem in library.index.problems:
        library.load(problem.pick((100, 3, 5000)))


def _tensile(folder):
    sizes = [{"Exact": [40, 24, 1, 70]}, {"Range": [[16, 16, 64], 0, [1], [8, 8, 8, 64]]}]
    top = {"GlobalParameters": {"NumWarmups": 1}, "LibraryLogic": {"ArchitectureName": "gfx942"}}
    documents = [
        tensile_files.config({"UseBias": 1, "Activation": True}, sizes, top, GlobalSplitU=[1, 4]),
        tensile_files.logic(tensile_files.solution(), tensile_files.solution((2, 1), StreamK=3)),
    ]
    return [yaml.safe_dump(each, default_flow_style=None).encode() for each in documents]


def _read_tensile(path):
    planning.contests_of([planning.read_source(path, None)], {}, Tally())


def _devices(folder):
    short = 'like = "mi300x"\nname = "mine"\n[documented]\nclock_mhz = 1900\n'
    return [find_device("mi300x").to_toml().encode(), short.encode()]


def _estimate(path):
    api.profile(_code(_counting()), path, launch=_ONE_WAVE)


_ONE_WAVE = emu.Launch((1, 1, 1), (64, 1, 1), [emu.Argument(emu.Buffer(256, "d"))])

READERS = {
    "assembly": Reader("k.s", _assembly, _parse, ("asm",)),
    "opt": Reader("k.s", _assembly, partial(api.opt, optimise=True), ("asm", "ir", "passes")),
    "code-object": Reader(
        "k.co",
        _code_objects,
        _run_code,
        ("emu.loading", "emu.launch", "emu.state.dispatch", "emu.state.startup"),
    ),
    "bundle": Reader("k.so", _bundles, _run_code, ("emu.loading", "artifacts.load")),
    "disassembly": Reader("k.co", _code_objects, assembly_from, ("artifacts.disassembly",)),
    "launch": Reader("l.json", _launches, _run_launch, ("launch.files", "emu.launch")),
    "array": Reader("a.npy", _arrays, _multiply, ("launch",)),
    "kernel-folder": Reader(
        "kernel.json",
        lambda folder: [each.record.to_json().encode() for each in _kernels()],
        _run_record,
        ("artifacts", "launch", "spec"),
    ),
    "library": Reader("library.json", _libraries, _pick, ("artifacts", "gemm.options", "spec")),
    "tensile": Reader("t.yaml", _tensile, _read_tensile, ("tensile",)),
    "log": Reader(
        "calls.log",
        lambda folder: [text.encode() for text in _LOGS],
        lambda path: read_demands(path, Request("gfx942")),
        ("tune",),
    ),
    "device": Reader("d.toml", _devices, _estimate, ("devices",)),
}
