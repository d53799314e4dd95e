"""`gemmsmith.matmul` on another library's arrays, on the stand-in's GPU."""

import ctypes
import gc
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import gemmsmith
from gemmsmith.errors import GemmsmithError
from gemmsmith.hip.arrays import capsules
from tests.support import hip_libraries as libraries
from tests.support.gemms import whole
from tests.support.hip import LAUNCH_FAILURE

X, W = whole(5, 70), whole(3, 70).T
CPU, CUDA, ROCM = 1, 2, 10


def relabelled(capsule, device):
    name, at = (b"dltensor_versioned", 40) if "versioned" in repr(capsule) else (b"dltensor", 8)
    (ctypes.c_int32 * 2).from_address(capsules._pointer(capsule, name) + at)[:] = device
    return capsule


class Foreign:
    """A NumPy array that claims to be on a device."""

    def __init__(self, array, device=(ROCM, 0)):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return relabelled(self.array.__dlpack__(**options), self.device)


def to_numpy(result, stream=None):
    capsule = relabelled(result.__dlpack__(stream=stream), (CPU, 0))
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))


@pytest.fixture
def on_gpu(stand_in):
    kept = []

    def on_gpu(array, gpu=0, kind=Foreign):
        kept.append(array if array.base is None else array.base)
        stand_in.adopt(kept[-1].ctypes.data, kept[-1].nbytes)
        return kind(array, (ROCM, gpu))

    return on_gpu


@pytest.fixture(scope="module")
def sharing(tmp_path_factory):
    """A library whose kernels need a workspace, the atomic one for four rows."""
    variants = [libraries.SPLIT, libraries.ATOMIC]
    folder = tmp_path_factory.mktemp("library")
    sizes = {(3, rows, 70): int(rows == 4) for rows in (2, 4, 5, 70)}
    return libraries.write(folder, libraries.problem(variants, sizes)).path


def test_views_run_in_place_on_their_own_gpu_and_the_result_frees_itself(stand_in, on_gpu):
    stand_in.become(count=2)
    a = whole(9, 80)[2:7, 3:73]
    result = gemmsmith.matmul(on_gpu(a, 1), on_gpu(W, 1))
    [launched] = stand_in.launches
    assert (launched.device, result.__dlpack_device__(), result.shape) == (1, (ROCM, 1), (5, 3))
    assert (launched.number("b"), launched.number("ldb", "I")) == (a.ctypes.data, 80)
    assert launched.number("a") == W.ctypes.data
    taken = to_numpy(result)
    del result
    np.testing.assert_array_equal(taken, a @ W, strict=True)
    assert launched.number("d") in stand_in.allocations
    del taken
    gc.collect()
    assert launched.number("d") not in stand_in.allocations


def test_streams_are_ordered_on_the_way_in_and_out(stand_in, on_gpu):
    a, b = on_gpu(X), on_gpu(W)
    result = gemmsmith.matmul(a, b, stream=0x7000_0000_1000)
    assert a.streams == b.streams == [stand_in.launches[0].stream] == [0x7000_0000_1000]
    for stream in (0x7000_0000_1000, -1, 0x2000, None):
        to_numpy(result, stream)
    assert stand_in.waits == [(0x2000, 0x7000_0000_1000), (0, 0x7000_0000_1000)]
    assert stand_in.synchronised == []
    gemmsmith.matmul(a, b)
    assert stand_in.synchronised == [0] == [stand_in.launches[1].stream]


def test_a_library_that_names_its_stream_and_has_a_namespace(stand_in, on_gpu):
    def current(device_type, ordinal, stream):
        stream[0] = 0x3000 if (device_type, ordinal) == (ROCM, 0) else 0
        return 0

    table = capsules.Exchange(major=1, current_stream=capsules.Exchange._fields_[-1][1](current))
    parameters = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)(("PyCapsule_New", ctypes.pythonapi))

    class Modern(Foreign):
        __dlpack_c_exchange_api__ = new(ctypes.addressof(table), capsules._EXCHANGE, None)

        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=to_numpy)

    np.testing.assert_array_equal(gemmsmith.matmul(on_gpu(X, kind=Modern), on_gpu(W)), X @ W)
    assert (stand_in.launches[0].stream, stand_in.synchronised) == (0x3000, [])


def test_an_old_producer_on_the_cpu_runs_on_the_emulator():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__(stream=stream)

    np.testing.assert_array_equal(np.from_dlpack(gemmsmith.matmul(Old(X, (CPU, 0)), W)), X @ W)


def test_no_two_streams_or_threads_share_a_workspace(stand_in, on_gpu, sharing):
    def partials(stream, x=X):
        out = on_gpu(np.zeros((len(x), 3), "f4"))
        assert (
            gemmsmith.matmul(on_gpu(x), on_gpu(W), out=out, stream=stream, library=sharing) is out
        )
        np.testing.assert_array_equal(out.array, x @ W)
        return stand_in.launches[-1].number("partials")

    first, second = partials(16), partials(32)
    assert [partials(16), partials(32, X[:2])] == [first, second]
    assert {stream for *_, stream in stand_in.fills} == {16, 32}
    atomic, grown = partials(16, X[:4]), partials(16, whole(70, 70))
    with ThreadPoolExecutor(1) as pool:
        other_thread = pool.submit(partials, 16).result()
    assert len({first, second, atomic, grown, other_thread}) == 5
    assert partials(16) == first


@pytest.mark.sweep
def test_a_thread_starts_and_ends_beside_a_capture(stand_in, on_gpu, sharing):
    stand_in.variable("capturing").value = 64
    a, b = on_gpu(X), on_gpu(W)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(gemmsmith.matmul, a, b, stream=16, library=sharing).result()
    np.testing.assert_array_equal(to_numpy(result), X @ W)
    del result
    gc.collect()
    assert set(stand_in.allocations) == {X.ctypes.data, W.ctypes.data}
    with pytest.raises(GemmsmithError, match=r"cannot own a result.* Give out"):
        gemmsmith.matmul(a, b, stream=64, library=sharing)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.sweep
def test_a_forked_child_leaves_its_parents_gpu_alone(stand_in, on_gpu, sharing):
    a, b, out = on_gpu(X), on_gpu(W), on_gpu(np.zeros((5, 3), "f4"))
    multiply = partial(gemmsmith.matmul, a, b, stream=0, library=sharing)
    results = [multiply(), multiply(out=out)]

    def child():
        results.clear()
        gc.collect()
        with pytest.raises(GemmsmithError, match=r"^no GPU: this process was forked.*spawn"):
            multiply(out=out)
        np.testing.assert_array_equal(gemmsmith.matmul(X, W, library=sharing), X @ W)
        assert (stand_in.allocations, len(stand_in.launches)) == before

    # A fork drops every other thread's workspace.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(multiply, out=out).result()
        before = dict(stand_in.allocations), len(stand_in.launches)
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join()
    assert process.exitcode == 0


def test_a_failed_launch_leaves_the_workspace_fit(stand_in, on_gpu, sharing):
    a, b = on_gpu(X[:4]), on_gpu(W)
    stand_in.after_launch = lambda launched: LAUNCH_FAILURE
    with pytest.raises(GemmsmithError, match="hipModuleLaunchKernel gave hipErrorLaunchFailure"):
        gemmsmith.matmul(a, b, library=sharing)
    stand_in.after_launch = lambda launched: 0
    np.testing.assert_array_equal(to_numpy(gemmsmith.matmul(a, b, library=sharing)), X[:4] @ W)


def test_refusals(stand_in, on_gpu, sharing):
    stand_in.become("gfx1100", "Radeon RX 7900 XTX", 48, count=2)
    for changes, message in [
        ({"a": Foreign(X, (CUDA, 0))}, "^wrong GPU: a is on a device of DLPack type 2"),
        ({"library": sharing}, r"^wrong GPU: the library .* is for gfx942, .*7900 XTX, gfx1100"),
        ({"arch": "mi300x"}, "^wrong GPU: arch='mi300x' is for gfx942"),
        ({"b": on_gpu(W, 1)}, "apart: a on GPU 0, b on GPU 1"),
        ({"b": W}, "apart: a on GPU 0, b on the CPU"),
        ({"b": on_gpu(W.astype("u2"))}, "b is of DLPack type 1 with 1 x 16 bits"),
        ({"a": on_gpu(whole(10, 140)[::2, ::2])}, r"strides \(280, 2\), must be copied first"),
        ({"stream": "default"}, "Give a hipStream_t as an integer"),
    ]:
        with pytest.raises(GemmsmithError, match=message):
            gemmsmith.matmul(**{"a": on_gpu(X), "b": on_gpu(W)} | changes)
    assert stand_in.launches == []


def test_a_read_only_output_is_refused(stand_in, on_gpu):
    frozen = np.zeros((5, 3), "f4")
    frozen.flags.writeable = False
    with pytest.raises(GemmsmithError, match="out is read-only"):
        gemmsmith.matmul(on_gpu(X), on_gpu(W), out=on_gpu(frozen))


def test_arrays_on_a_gpu_that_hip_does_not_find(stand_in):
    stand_in.become(count=0)
    with pytest.raises(GemmsmithError, match=r"^no GPU: HIP is installed"):
        gemmsmith.matmul(Foreign(X), Foreign(W))
