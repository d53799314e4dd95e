"""What hipcc writes: bundles, objects and libraries, and kernels by their source's names."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from gemmsmith import api, emu
from gemmsmith.api.stored import code_object_at
from gemmsmith.api.unfamiliar import draft
from gemmsmith.artifacts.load import load_kernel, load_kernels
from gemmsmith.emu.loading import bundle as reader
from gemmsmith.emu.loading.names import source_name, symbol_for
from gemmsmith.errors import GemmsmithError
from tests.support import bundles, snippets
from tests.support.bundles import bundle, compressed, host_object

FILL = """
namespace ns {
template <class T, unsigned N> __global__ void fill(T *p, T v) { p[X] = v * N; }
template __global__ void fill<float, 2>(float *, float);
template __global__ void fill<int, 3>(int *, int);
}
static __global__ void own(int *p, int v) { p[X] = v + STEP; }
auto *kept_STEP = own;
"""
FIRST = FILL.replace("STEP", "1")
SECOND = FILL.replace("STEP", "2") + "__global__ void late(int *p, int v) { p[X] = -v; }"
FORMS = [(version, method) for version in (1, 2, 3) for method in bundles.METHODS]
needs_clang = pytest.mark.skipif(
    not all(map(shutil.which, ("clang-22", "clang-offload-bundler-22", "ld.lld-22"))),
    reason="needs clang-22, clang-tools-22 and lld-22",
)


@pytest.fixture(scope="module")
def first():
    return {target: bundles.compiled(FIRST, target) for target in ("gfx942", "gfx1100")}


@pytest.fixture(scope="module")
def library(first, tmp_path_factory):
    second = bundle({"gfx942": bundles.compiled(SECOND, "gfx942")})
    path = tmp_path_factory.mktemp("library") / "lib.so"
    # The first version's header does not say where the next bundle starts.
    return host_object(path, compressed(bundle(first), 1), bundle({}), compressed(second))


def result(path, kernel, arch=None):
    out = emu.Buffer(256)
    arguments = [emu.Argument(out), emu.Argument(np.int32(7).tobytes())]
    launch = emu.Launch((1, 1, 1), (64, 1, 1), arguments, kernel=kernel)
    assert api.run(path, launch, arch=arch, check=True).findings == []
    (value,) = set(out.read(0, 256).view(np.int32).tolist())
    return value


def written(folder, data, name="k.hsaco"):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize("form", [None, *FORMS])
def test_every_form_of_bundle_gives_each_targets_code(first, tmp_path, form):
    path = written(tmp_path, compressed(bundle(first), *form) if form else bundle(first), "k")
    assert code_object_at(path, "gfx1100") == first["gfx1100"]
    assert result(path, "fill<int>", "mi300x") == 21


def test_a_library_is_searched_for_the_kernel(library):
    assert result(library, "late", "gfx942") == -7
    assert result(library, "ns::fill<int, 3>", "gfx942") == 21  # which both sources have
    assert [each.name[-8:] for each in load_kernels(library, "gfx942")] == ["lib.so#1", "lib.so#3"]
    assert load_kernel(library, name="own", device="gfx1100").arch == "gfx1100"
    with pytest.raises(GemmsmithError, match=r"holds 4 kernels.*\n  ns::fill<"):
        load_kernel(library, "gfx942")


def test_static_kernels_of_one_name_are_told_apart_by_number(library):
    with pytest.raises(GemmsmithError, match=r"own\(int\*, int\), and their code.*#1, .*#3"):
        result(library, "own", "gfx942")
    assert [result(f"{library}#{n}", "own", "gfx942") for n in (1, 3)] == [8, 9]
    with pytest.raises(GemmsmithError, match="no bundle 2 for this target"):
        result(f"{library}#2", "own", "gfx942")


def test_a_target_is_never_guessed(library):
    with pytest.raises(GemmsmithError, match=r"for gfx1100, gfx942\. Choose one with --arch"):
        load_kernel(library, name="late")
    with pytest.raises(GemmsmithError, match="no code for gfx950, only for gfx1100, gfx942"):
        load_kernel(library, "mi355x")


@pytest.mark.parametrize(
    ("offered", "asked", "chosen"),
    [
        ("gfx90a:xnack+ gfx90a:xnack-", None, "gfx90a:xnack-"),
        ("gfx90a:xnack- gfx90a:xnack+", "gfx90a:xnack+", "gfx90a:xnack+"),
        ("gfx942:sramecc-:xnack- gfx942:sramecc+:xnack-", "gfx942", "gfx942:sramecc+:xnack-"),
        ("gfx942:xnack+ gfx906", "gfx942", "gfx942:xnack+"),
        ("gfx11-generic gfx1100", "gfx1100", "gfx1100"),
        ("gfx11-generic gfx1100", "gfx1151", "gfx11-generic"),
        ("gfx1250", "gfx1250-strict", "gfx1250"),
    ],
)
def test_the_target_is_chosen_as_a_gpu_would(offered, asked, chosen):
    data = bundle(dict.fromkeys(offered.split(), b"\x7fELF"))
    assert [each.target for each in reader.unbundle(data, "k", asked)] == [chosen]


def test_bundled_assembly_keeps_its_line_numbers(tmp_path):
    mark = "# __CLANG_OFFLOAD_BUNDLE____{}__ hip-amdgcn-amd-amdhsa--{}\n"
    text = "".join(
        mark.format("START", arch) + snippets.source(arch, "s_trap 2") + mark.format("END", arch)
        for arch in ("gfx90a", "gfx942")
    )
    path = written(tmp_path, text.encode(), "k.s")
    (finding,) = api.run(path, emu.Launch((1, 1, 1), (64, 1, 1)), arch="gfx942").findings
    assert finding.line == text.count("\n", 0, text.rindex("s_trap")) + 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda plain: plain[:-1], "is cut short"),
        (lambda plain: plain[:40], "is cut short"),
        (lambda plain: compressed(plain)[:-9], "is cut short"),
        (lambda plain: plain[:24] + b"\xff" * 8 + plain[32:], "of at most 1,024"),
        (lambda plain: plain + b"junk", "something else stands"),
        (lambda plain: compressed(plain)[:32] + b"junk" * 9, "does not decompress"),
        (lambda plain: compressed(plain, 2, "zlib", size=9), "not decompress to the size"),
        (lambda plain: compressed(plain, size=len(plain) + 1), "not decompress to the size"),
        (lambda plain: compressed(plain, size=1 << 40), "limit of 1,073,741,824 bytes"),
        (lambda plain: b"CCOB\4" + compressed(plain)[5:], "version 4, method 1"),
        (lambda plain: bundle({"gfx942": b"BC\xc0\xde"}), "bitcode.*-fgpu-rdc"),
        (lambda plain: bundle({"amdgcnspirv": b"\3\2#\7"}), "only SPIR-V"),
        (lambda plain: bundle({}), "no code for an AMD GPU"),
        (lambda plain: b"!<arch>\n" + plain, "ar x"),
    ],
)
def test_a_bad_bundle_is_refused_with_its_cause(first, tmp_path, make, words):
    with pytest.raises(GemmsmithError, match=f"k.hsaco .*{words}"):
        load_kernel(written(tmp_path, make(bundle(first))), "gfx942")


@pytest.mark.parametrize("limit", ["MOST_DECOMPRESSED", "MOST_FOR_A_TARGET"])
def test_the_limits_count_all_of_a_files_bundles(monkeypatch, limit):
    one = compressed(bundle({"gfx942": b"\x7fELF" + bytes(50_000)}))
    monkeypatch.setattr(reader, limit, 120_000)
    assert len(reader.unbundle(one * 2, "k", None)) == 2
    with pytest.raises(GemmsmithError, match="120,000"):
        reader.unbundle(one * 3, "k", None)


SYMBOLS = {
    "_Z4fillPf": "fill(float*)",
    "_Z4fillPKjm": "fill(unsigned int const*, unsigned long)",
    "_ZN2ns4fillIfLj2EEEvPT_S1_": "ns::fill<float, 2u>(float*, float)",
    "_ZN2ns4fillIDF16bLj3EEEvPT_S1_": "ns::fill<std::bfloat16_t, 3u>"
    "(std::bfloat16_t*, std::bfloat16_t)",
    "_ZN1a1b4gemmINS_4TileILi8ELi4EEEEEvv": "a::b::gemm<a::Tile<8, 4>>()",
    "_ZN12_GLOBAL__N_14hideEPf.intern.1f": "hide(float*)",
    "_ZN5aiter99wrongE": "_ZN5aiter99wrongE",
    "plain": "plain",
}


@pytest.mark.parametrize(
    ("name", "number"),
    [
        *(("fill(float *out)", 0), ("__global__ void ::fill(float* __restrict__);", 0)),
        *(("fill(const uint32_t *, size_t n)", 1), ("fill(const unsigned*,unsigned long)", 1)),
        *(("fill<float>", 2), ("ns::fill<float,2>", 2), ("fill(float*, float)", 2)),
        ("fill<__bf16, 3>", 3),
        *(("gemm", 4), ("b::gemm<Tile<8,4> >", 4), ("gemm(void)", 4)),
        *(("hide", 5), ("(anonymous namespace)::hide(float*)", 5), ("plain(int *)", 7)),
    ],
)
def test_a_kernel_answers_to_its_sources_name(name, number):
    symbol = list(SYMBOLS)[number]
    assert source_name(symbol) == SYMBOLS[symbol]
    for each in (name, symbol, SYMBOLS[symbol]):
        assert symbol_for(each, SYMBOLS, "k") == symbol


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("fill", "2 kernels of k answer"),
        ("ns::fill", "2 kernels of k answer"),
        *((each, "Did you mean:\n  fill") for each in ("fill<float, 3>", "x::fill", "fill(int)")),
        ("gem", "Did you mean a::b::gemm"),
        *((each, "unknown kernel") for each in ("", "(", ">)", "::", "_ZN5aiter")),
    ],
)
def test_a_name_that_fits_no_one_kernel_is_refused(name, words):
    with pytest.raises(GemmsmithError, match=words):
        symbol_for(name, SYMBOLS, "k")


@pytest.mark.sweep
def test_a_symbol_whose_text_doubles_at_each_step_stays_a_symbol():
    types = "".join(f"S_IS{np.base_repr(n, 36)}_S{np.base_repr(n, 36)}_E" for n in range(60))
    assert source_name("_Z1f1PIiiE" + types[:10]) == "f(P<int, int>, P<P<int, int>, P<int, int>>)"
    assert source_name("_Z1f1PIiiE" + types) == "_Z1f1PIiiE" + types
    assert source_name("_Z1fPi" + "S_" * 40) == f"f({', '.join(['int*'] * 41)})"


def test_a_draft_has_the_sources_name_and_types(library):
    code = load_kernel(library, "gfx942", name="fill<float>")
    drafted = json.loads(draft(code, code.kernel("fill<float>")))
    assert drafted["kernel"] == "ns::fill<float, 2u>(float*, float)"
    assert drafted["args"] == [{"offset": 0, "bytes": "?"}, {"offset": 8, "f32": "?"}]


@pytest.mark.sweep
@needs_clang
@pytest.mark.parametrize(
    ("flags", "version"),
    [("", "3"), ("--offload-compress", "2"), ("--offload-compress --offload-new-driver", "3")],
)
def test_what_clang_writes(tmp_path, flags, version):
    def clang(*more):
        targets = [f"--offload-arch={each}" for each in ("gfx942", "gfx11-generic")]
        command = ["clang-22", *bundles.HIP_FLAGS, "-fPIC", *targets, *flags.split(), *more]
        environment = os.environ | {"COMPRESSED_BUNDLE_FORMAT_VERSION": version}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    for name, source in {"a": FIRST, "b": SECOND}.items():
        (tmp_path / f"{name}.hip").write_text(bundles.PRELUDE + source)
    clang("-c", "a.hip", "b.hip")
    subprocess.run(["ld.lld-22", "-shared", "a.o", "b.o", "-o", "lib.so"], cwd=tmp_path, check=True)
    clang("--offload-device-only", "-c", "b.hip", "-o", "b.hipfb")
    for file in ("b.o", "lib.so", "b.hipfb"):
        for arch in ("gfx942", "gfx1151"):
            assert result(tmp_path / file, "late", arch) == -7
    assert result(tmp_path / "lib.so#1", "own", "gfx942") == 8
    clang("-fgpu-rdc", "-c", "a.hip")
    with pytest.raises(GemmsmithError, match="-fgpu-rdc"):
        load_kernel(tmp_path / "a.o")


@pytest.mark.sweep
@needs_clang
@pytest.mark.parametrize("form", FORMS)
def test_clangs_bundler_reads_the_forms_that_it_no_longer_writes(first, tmp_path, form):
    written(tmp_path, compressed(bundle(first), *form))
    flags = "--type=o --targets=hipv4-amdgcn-amd-amdhsa--gfx942 --input=k.hsaco --output=out"
    subprocess.run(
        ["clang-offload-bundler-22", "--unbundle", *flags.split()], cwd=tmp_path, check=True
    )
    assert (tmp_path / "out").read_bytes() == first["gfx942"]
