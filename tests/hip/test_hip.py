"""Reaching HIP: Debian's real library where there is no GPU, and the stand-in where there is."""

import ctypes.util
import os
import re
import shutil
import subprocess
import sys
from ctypes import c_int
from types import SimpleNamespace

import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.hip import bindings, locate
from gemmsmith.hip.device import Allocation, open_gpu
from gemmsmith.hip.launching import Program, Resident
from gemmsmith.hip.timing import ROUNDS, time_kernel
from gemmsmith.launch.call import Call
from gemmsmith.spec.problem import Size
from gemmsmith.verify.reference import mismatches
from gemmsmith.verify.samples import Case, operands_for
from tests.support.gemms import kernel
from tests.support.hip import forget_gpus, header_flags


@pytest.fixture
def fresh(monkeypatch):
    monkeypatch.delenv(locate.HIP_VARIABLE, raising=False)
    forget_gpus()
    yield
    forget_gpus()


def test_the_real_library_has_every_function_and_says_there_is_no_gpu(fresh):
    if not ctypes.util.find_library("amdhip64"):
        pytest.skip("needs libamdhip64")
    assert re.fullmatch(r"[5-9]\.\d+", bindings.runtime().version)
    if bindings.runtime().raw("hipGetDeviceCount")(ctypes.byref(c_int())) == 0:
        pytest.skip("this machine has a GPU")
    with pytest.raises(GemmsmithError, match=r"^no GPU: .*hipErrorNoDevice.*HIP_VISIBLE_DEVICES"):
        open_gpu()
    with pytest.raises(GemmsmithError, match=r"hipGetDeviceProperties\w* gave hipError\w+"):
        bindings.runtime().properties(0)


def test_no_hip(fresh, monkeypatch, tmp_path):
    monkeypatch.setattr(locate, "_NAMES", ("libabsent.so",))
    with pytest.raises(GemmsmithError, match=r"^no HIP: libabsent.so was not found. Install ROCm"):
        open_gpu()
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libabsent.so").write_text("not a library")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(GemmsmithError, match=r"^no HIP: .*lib/libabsent.so does not load"):
        open_gpu()
    monkeypatch.setenv(locate.HIP_VARIABLE, str(tmp_path / "nothing.so"))
    with pytest.raises(GemmsmithError, match=r"^no HIP: GEMMSMITH_HIP names a library that"):
        open_gpu()
    monkeypatch.setenv(locate.HIP_VARIABLE, ctypes.util.find_library("m"))
    with pytest.raises(GemmsmithError, match=r"^no HIP: libm.* has no hipRuntimeGetVersion"):
        open_gpu()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_copy_that_is_loaded_already_comes_before_the_systems(tmp_path):
    source, bundled = tmp_path / "bundled.c", tmp_path / "bundled.so"
    source.write_text("int bundled;")
    name = "-Wl,-soname,libamdhip64.so.6"
    subprocess.run(["cc", "-shared", name, source, "-o", bundled], check=True)
    script = (
        f"import ctypes; ctypes.CDLL({str(bundled)!r}); from gemmsmith.hip import locate\n"
        "assert hasattr(locate.load_library(), 'bundled')"
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"GEMMSMITH_HIP": ""}
    )


def test_on_windows_too_a_loaded_copy_comes_first(fresh, monkeypatch):
    kernel32 = SimpleNamespace(GetModuleHandleW=lambda name: {"second.dll": 0x7000}.get(name))
    windows = SimpleNamespace(
        WinDLL={"kernel32": kernel32}.get, CDLL=lambda name, handle: (name, handle), c_void_p=None
    )
    monkeypatch.setattr(locate, "ctypes", windows)
    monkeypatch.setattr(locate, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(locate, "_NAMES", ("first.dll", "second.dll"))
    assert locate.load_library() == ("second.dll", 0x7000)


@pytest.mark.parametrize("headers", ["system", "triton"])
def test_parameters_have_the_widths_in_hips_headers(headers, tmp_path):
    lines = [
        "#include <hip/hip_runtime_api.h>",
        "template <int...> struct Widths {};",
        "template <class R, class... A> Widths<sizeof(A)...> widths(R (*)(A...));",
        # C++ adds overloads of this one.
        "hipError_t (*hipMallocInC)(void**, size_t) = hipMalloc;",
    ]
    for name, parameters in bindings._PARAMETERS.items():
        widths = ", ".join(str(ctypes.sizeof(each)) for each in parameters)
        function = name + "InC" * (name == "hipMalloc")
        lines.append(f"Widths<{widths}> {name}Widths = widths({function});")
    (tmp_path / "widths.cpp").write_text("\n".join(lines))
    flags = ["-fsyntax-only", *header_flags(headers)]
    subprocess.run(["c++", *flags, tmp_path / "widths.cpp"], check=True)


@pytest.mark.parametrize("stand_in", ["system", "triton"], indirect=True)
@pytest.mark.parametrize(
    ("arch", "name", "units", "device"),
    [
        ("gfx942:sramecc+:xnack-", "AMD Instinct MI325X", 304, "mi325x"),
        ("gfx942:sramecc+:xnack-", "AMD Instinct MI300X", 38, "mi308x"),
        ("gfx1100", "Radeon RX 7900 XTX", 48, "rx7900xtx"),
        ("gfx950", "", 256, "mi355x"),
    ],
)
def test_a_device_is_known_by_its_properties(stand_in, arch, name, units, device):
    stand_in.become(arch, name, units)
    gpu = open_gpu()
    assert (gpu.name, gpu.compute_units, gpu.device) == (name, units, device)
    assert gpu.arch == arch.split(":")[0]


def test_a_runtime_too_old_for_the_code_objects(stand_in):
    version = stand_in.variable("version", c_int)
    before, version.value = version.value, 50_120_531
    try:
        with pytest.raises(GemmsmithError, match=r"^no HIP: .* HIP 5\.1, .* ROCm 5\.2 or later"):
            open_gpu()
    finally:
        version.value = before


def test_a_gpu_that_reports_its_stepping_gets_kernels_for_that(stand_in):
    stand_in.become("gfx1250-strict", "AMD Instinct MI455X", 256)
    assert (open_gpu().arch, open_gpu().device) == ("gfx1250", "gfx1250-strict")


def test_the_wrong_gpu(stand_in):
    stand_in.become("gfx90a:sramecc+:xnack-", "AMD Instinct MI210", 104)
    message = r"^wrong GPU: the kernel is for gfx942, .* \(AMD Instinct MI210, gfx90a\)\. .* mi210"
    with pytest.raises(GemmsmithError, match=message):
        time_kernel(kernel(), Size(8, 8, 8))
    with pytest.raises(GemmsmithError, match=r"^no GPU 3: HIP finds 1"):
        open_gpu(3)


def test_a_gpu_without_a_target(stand_in):
    stand_in.become("gfx906", "AMD Radeon VII", 60)
    with pytest.raises(GemmsmithError, match=r"^wrong GPU: .* no target for .*Radeon VII, gfx906"):
        time_kernel(kernel(), Size(8, 8, 8))


def test_running_out_of_memory_leaves_no_error_for_the_next_library(stand_in):
    with pytest.raises(GemmsmithError, match=r"out of memory \(hipMalloc gave hipErrorOutOfM"):
        Allocation(open_gpu(), 1 << 40)
    assert stand_in.library.hipGetLastError() == 0


@pytest.mark.parametrize(
    ("stand_in", "options"),
    [("system", {"batching": "pointers"}), ("triton", {"split_k": 2, "reduction": "workspace"})],
    indirect=["stand_in"],
)
def test_a_call_runs_on_the_gpu_asked_for_and_frees_its_memory(stand_in, options):
    stand_in.become(count=2)
    built = kernel(**options)
    call = Call(built.record, operands_for(built.record, Case(Size(35, 9, 70, 2), beta=2, gap=3)))
    Resident(Program(open_gpu(1), built.code_object), call.launches()).run()
    assert mismatches(call, exact_sums=True) == []
    assert [each.kernel for each in stand_in.launches] == built.record.kernels
    assert {each.device for each in stand_in.launches} == {1}
    assert bindings.runtime().get("hipGetDevice", c_int) == 0
    assert stand_in.allocations == {}


@pytest.mark.sweep
def test_a_kernel_that_keeps_a_in_registers_needs_no_workspace(stand_in):
    built = kernel(tile="128x64", resident_k=128, workgroups=4)
    call = Call(built.record, operands_for(built.record, Case(Size(136, 70, 128))))
    Resident(Program(open_gpu(), built.code_object), call.launches()).run()
    assert (mismatches(call, exact_sums=True), call.workspace) == ([], {})


def test_timing_takes_the_median_round_of_calls_on_random_data(stand_in):
    seen = []

    def microseconds(launched):
        seen.append(ctypes.string_at(launched.number("a"), 2 * 64 * 128))
        return 1000 * (3 if len(seen) == 30 else 1)

    stand_in.microseconds = microseconds
    timing = time_kernel(kernel(), Size(64, 96, 128), warm=True)
    assert timing == pytest.approx((1000, 0.2, 10), rel=1e-5)
    assert len(seen) == 2 + 10 * (1 + ROUNDS)
    assert len(set(seen[0])) > 200
    assert {(each.number("n", "I"), each.number("a")) for each in stand_in.launches} == {
        (96, stand_in.launches[0].number("a"))
    }


@pytest.mark.parametrize("batching", ["strided", "pointers"])
def test_a_cold_call_touches_nothing_that_was_used_since_the_caches_were_overwritten(
    stand_in, batching
):
    rounds, contents = {}, set()

    def microseconds(launched):
        a, d = launched.number("a"), launched.number("d")
        if batching == "pointers":
            a, d = (ctypes.c_uint64.from_address(each).value for each in (a, d))
        erasures = sum(size >= 2 * (256 + 32) << 20 for _, size, _ in stand_in.fills)
        rounds.setdefault(erasures, []).extend((a, d))
        contents.add(ctypes.string_at(a, 2 * 64 * 128))
        return 1000

    stand_in.microseconds = microseconds
    timing = time_kernel(kernel(batching=batching), Size(64, 96, 128))
    assert timing == pytest.approx((1000, 0, 10), rel=1e-5, abs=1e-5)
    assert [len(set(each)) for each in rounds.values()] == [2, 2] + [20] * (1 + ROUNDS)
    assert len(contents) == 1 and len(set(*contents)) > 200
    assert stand_in.allocations == {}


def test_nothing_invalidates_a_capture_and_the_threads_mode_is_put_back(stand_in):
    stand_in.variable("capturing").value = 64
    built = kernel()
    call = Call(built.record, operands_for(built.record, Case(Size(8, 8, 8))))
    Resident(Program(open_gpu(), built.code_object), call.launches()).run()
    assert (mismatches(call, exact_sums=True), stand_in.allocations) == ([], {})
    with pytest.raises(GemmsmithError, match="out of memory"):
        Allocation(open_gpu(), 1 << 40)
    assert bindings.runtime().get("hipThreadExchangeStreamCaptureMode", c_int) == 0
