"""`gemmsmith header`: compiled as C and C++, and compared with Python."""

import ctypes
import json
import random
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.launch.binding import Binding, Geometry
from gemmsmith.spec.problem import Size
from tests.support import hip_libraries as libraries
from tests.support.gemms import kernel, whole
from tests.support.hip import header_flags

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C and C++ compiler")

SWEEP = pytest.mark.sweep
COMPILERS = {"c": ["cc", "-std=c11", "-xc"], "c++": ["c++", "-std=c++11", "-xc++"]}
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
TUNED = {(35, 9, 70): 1, (40, 40, 40): 2, (17, 33, 90): 3, (3, 3, 3): 0}
PLANNER = """
#include <stdio.h>
#include "g.h"
int main(void) {
  int number;
  unsigned m, n, k, batch;
  while (scanf("%d %u %u %u %u", &number, &m, &n, &k, &batch) == 5) {
    g_plan p;
    g_arguments packed;
    PROBLEM_operands operands = PROBLEM_defaults();
    int status = number < 0 ? PROBLEM_plan_size(m, n, k, batch, &p)
                            : g_plan_kernel(number, m, n, k, batch, &p);
    printf("%d %d %llu %llu", status, p.kernel, 0ull + p.partials_bytes, 0ull + p.flags_bytes);
    for (int at = 0; at < p.launches; at++) printf(" %u %u", p.grid[at][0], p.grid[at][1]);
    printf(",");
    size_t bytes = PROBLEM_pack(&p, &operands, (void *)8, (void *)16, &packed);
    for (size_t at = 0; at < bytes; at++) printf("%02x", ((unsigned char *)&packed)[at]);
    printf("\\n");
  }
  return 0;
}
"""
CALLER = """
#include <hip/hip_runtime_api.h>
#include "g.h"
#ifdef __cplusplus
extern "C"
#endif
int multiply(uint32_t m, uint32_t n, uint32_t k, void *a, void *b, void *d) {
  static g_modules modules;
  g_plan plan;
  void *partials = NULL, *flags = NULL;
  if (g_load(&modules) || g_f32_tn_plan_size(m, n, k, 1, &plan)) return -1;
  g_f32_tn_operands operands = g_f32_tn_defaults();
  operands.a = a, operands.b = b, operands.d = d;
  operands.lda = operands.ldb = k, operands.ldd = m;
  if (plan.partials_bytes) {
    if (!g_f32_tn_launch(&modules, &plan, &operands, NULL, NULL, NULL)) return -2;
    if (hipMalloc(&partials, plan.partials_bytes) || hipMalloc(&flags, plan.flags_bytes + 1) ||
        hipMemsetAsync(partials, 0, plan.partials_bytes, NULL) ||
        hipMemsetAsync(flags, 0, plan.flags_bytes, NULL))
      return -3;
  }
  if (g_f32_tn_launch(&modules, &plan, &operands, partials, flags, (hipStream_t)48)) return -4;
  g_unload(&modules);
  return plan.kernel;
}
"""


def compile_source(folder, language, source, *flags):
    (folder / "main.txt").write_text(source)
    line = [*COMPILERS[language], *STRICT, "main.txt", "-xnone", *flags, "-o", "built"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "built"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    def weights(number):
        draw = random.Random(number).uniform
        scales = [3, *(each / 4**number for each in (1, 1, 0.1, 0.1)), 1e-3, 1e-7, 1e-6, 1, 1e-2]
        return [draw(0.5, 1.5) * scale for scale in scales]

    variants = [libraries.PLAIN, libraries.SPLIT, libraries.ATOMIC, libraries.STREAMED]
    other = libraries.problem([libraries.PLAIN], {}, kind="bf16", bias="m")
    problems = other, libraries.problem(variants, TUNED, weights)
    return libraries.write(tmp_path_factory.mktemp("library"), *problems)


def sizes(count):
    draw = random.Random(count)

    def extent(bits):
        return draw.choice([0, 1, 2**31 - 1, *[int(2 ** draw.uniform(0, bits))] * 27])

    drawn = [Size(extent(17), extent(17), extent(22), extent(3)) for _ in range(count)]
    return [Size(*size) for size in TUNED] + drawn


def planned_in_c(program, requests):
    lines = "".join(" ".join(map(str, (number, *size))) + "\n" for number, size in requests)
    said = subprocess.run([program], input=lines, capture_output=True, text=True, check=True)
    answers = (line.split(",") for line in said.stdout.splitlines())
    return [([*map(int, numbers.split())], bytes.fromhex(packed)) for numbers, packed in answers]


def planned_in_python(record, number, size):
    """As the C program prints it."""
    try:
        if size.k % record.multiples.k:
            return [2, 0, 0, 0], b""
        binding = Binding(record, Geometry(size))
    except GemmsmithError:
        return [1, 0, 0, 0], b""
    values = {each.name: 0 for each in record.arguments} | {"alpha": 1}
    launches = binding.launches(values | size._asdict() | binding.schedule.arguments)
    packed = bytearray(-(-max(each.offset + len(each.value) for each in launches[0].args) // 8) * 8)
    for argument, described in zip(launches[0].args, record.arguments, strict=True):
        address = {"partials": 8, "flags": 16}.get(described.name)
        value = struct.pack("Q", address) if address else argument.value
        packed[argument.offset : argument.offset + len(value)] = value
    workspace = [binding.schedule.workspace.get(name, 0) for name in ("partials", "flags")]
    return [0, number, *workspace, *(n for each in launches for n in each.grid[:2])], packed


@pytest.mark.parametrize("language", ["c", pytest.param("c++", marks=SWEEP)])
def test_c_chooses_plans_and_packs_as_python_does(library, tmp_path, language):
    result = api.header(library.path, output=tmp_path / "g.h", code=False)
    assert list(result.problems) == ["g_bf16_tn_bias", "g_f32_tn"]
    source = PLANNER.replace("PROBLEM", "g_f32_tn")
    program = compile_source(tmp_path, language, source, "-O2", "-march=native")
    problem = library.index.problems[1]
    records = {1 + at: library.load(each).record for at, each in enumerate(problem.kernels)}
    requests = [(number, size) for size in sizes(200) for number in (-1, *records)]
    chosen = []
    for (number, size), answer in zip(requests, planned_in_c(program, requests), strict=True):
        if number < 0:
            m, n, k, batch = (max(extent, 1) for extent in size)
            if m * n * batch > 1e14 or m * n * k * batch > 1e18:
                assert answer == ([1, 0, 0, 0], b"")
                continue
            chosen.append(number := 1 + problem.kernels.index(problem.pick(size)))
        assert answer == planned_in_python(records[number], number, size), size
    assert len(set(chosen[len(TUNED) :])) >= 3
    assert planned_in_c(program, [(0, Size(8, 8, 8)), (5, Size(8, 8, 8))]) == [
        ([0, 0, 0, 0, 1, 1], b""),
        ([3, 0, 0, 0], b""),
    ]


@pytest.mark.parametrize(
    ("options", "work"),
    [
        ({"split_k": 2, "reduction": "workspace"}, {"splits": 64, "groups": 608}),
        pytest.param({"split_k": 2}, {"splits": 16, "groups": 304}, marks=SWEEP),
        pytest.param({"kind": "mxfp4", "stream_k": True, "stream": "all"}, {}, marks=SWEEP),
        pytest.param({"batching": "grouped"}, {}, marks=SWEEP),
        pytest.param({"tile": "128x64", "resident_k": 64}, {}, marks=SWEEP),
    ],
    ids=str,
)
def test_the_grid_and_workspace_of_each_kind_of_kernel(tmp_path, options, work):
    built = kernel(**options)
    record = built.record.model_copy(update={"work": built.record.work.model_copy(update=work)})
    api.header(type(built)(record, "", built.code_object), output=tmp_path / "g.h")
    program = compile_source(tmp_path, "c", PLANNER.replace("PROBLEM", "g"))
    drawn = [size._replace(k=size.k & -32 if size.m % 8 else size.k) for size in sizes(200)]
    answers = planned_in_c(program, [(-1, size) for size in drawn])
    for size, answer in zip(drawn, answers, strict=True):
        # Python also refuses a tight leading dimension that rounds up to 2^31.
        if max(size) < 2**31 - 1 or options.get("kind") != "mxfp4":
            assert answer == planned_in_python(record, 0, size), size


@pytest.mark.parametrize(
    ("language", "stand_in"), [("c", "system"), ("c++", "triton")], indirect=["stand_in"]
)
def test_a_program_launches_each_kernel_through_hip(library, tmp_path, stand_in, language):
    api.header(library.path, output=tmp_path / "g.h")
    flags = [flag.replace("-I", "-isystem") for flag in header_flags(stand_in.headers)]
    flags = [flag for flag in flags if flag != "-isystem/usr/include"]
    built = compile_source(tmp_path, language, CALLER, "-shared", "-fPIC", *flags, stand_in.path)
    multiply = ctypes.CDLL(str(built)).multiply
    for (m, n, k), position in TUNED.items():
        arrays = a, b, d = whole(m, k), whole(n, k), np.zeros((n, m), "f4")
        for array in arrays:
            stand_in.adopt(array.ctypes.data, array.nbytes)
        assert multiply(m, n, k, *(ctypes.c_void_p(x.ctypes.data) for x in arrays)) == 1 + position
        np.testing.assert_array_equal(d, b @ a.T)
    assert [each.stream for each in stand_in.launches] == [48] * 5


def test_the_command_and_two_headers_in_one_program(command, tmp_path):
    def scaled(x, new: "m", unix: "value" = 2.5, floor: "value" = -np.inf):  # noqa: F821
        return np.maximum(x * new + unix, floor)

    kernel(epilogue=scaled).save("k")
    status, said, _ = command("header k -o 4-bit.gemm.h")
    assert (status, said.splitlines()[1].split()[0]) == (0, "gemm_4_bit_gemm_plan_size")
    status, said, _ = command("header k -o other.h --name mine --no-code --json")
    assert json.loads(said)["problems"] == {
        "mine": "bf16 x bf16 -> bf16, TN, with new, unix, floor"
    }
    assert Path("other.h").stat().st_size < Path("4-bit.gemm.h").stat().st_size / 2
    source = """#include "4-bit.gemm.h"\n#include "other.h"\n#include "other.h"
        int main() {
          mine_operands x = mine_defaults();
          return x.arg_unix != 2.5f || x.arg_new || x.floor != -INFINITY;
        }\n"""
    subprocess.run([compile_source(tmp_path, "c++", source, "-std=gnu++17")], check=True)


def test_a_struct_that_the_compiler_lays_out_otherwise_does_not_compile(tmp_path):
    text = api.header(kernel(), name="g", code=False).text
    (tmp_path / "g.h").write_text(text.replace("uint32_t lda;", "uint64_t lda;", 1))
    with pytest.raises(AssertionError, match="static assertion failed"):
        compile_source(tmp_path, "c", '#include "g.h"\n')


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"name": "ldd"', '"name": "x; int y"', "C cannot declare its argument 'x; int y'"),
        ('"name": "ldd"', '"name": "lda"', "C cannot declare its argument 'lda'"),
        ('"offset": 4}', '"offset": 2}', "C cannot declare its argument 'n' at 2"),
        ('"offset": 4}', '"offset": 4000}', "C cannot declare its argument 'n' at 4000"),
        ('"kernels": ["', '"kernels": ["other', "has no kernel other"),
        ('"arch": "gfx942"', '"arch": "*/"', "it describes another code object"),
    ],
)
def test_a_damaged_folder_is_refused(command, old, new, message):
    kernel().save("k")
    Path("k/kernel.s").unlink()
    Path("k/kernel.json").write_text(kernel().record.to_json().replace(old, new))
    status, _, said = command("header k -o g.h")
    assert (status, Path("g.h").exists()) == (2, False)
    assert message in said


def test_other_refusals(command):
    kernel(abi="tensile").save("t")
    assert "has TensileLite's arguments" in command("header t -o g.h")[2]
    assert "--name '9-x' is no name in C" in command("header t -o g.h --name 9-x")[2]
    assert "nowhere is not a kernel folder" in command("header nowhere -o g.h")[2]


@SWEEP
def test_a_complex_input_past_its_limit_is_not_packed(tmp_path):
    api.header(api.gemm("gfx942", "c32", "TN", check=False).kernel, output=tmp_path / "g.h")
    source = """
    #include "g.h"
    static size_t packed(uint32_t lda) {
      g_plan plan;
      g_arguments arguments;
      g_operands operands = g_defaults();
      operands.lda = lda, operands.ldb = 8;
      return g_plan_size(2, 2, 8, 1, &plan) ? 0 : g_pack(&plan, &operands, 0, 0, &arguments);
    }
    int main(void) { return !packed((1u << 28) - 8) || packed((1u << 28) - 7); }
    """
    assert subprocess.run([compile_source(tmp_path, "c", source)]).returncode == 0
