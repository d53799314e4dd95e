"""What an earlier release wrote still opens. Add a folder for a new version, and change none."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gemmsmith
from gemmsmith import api
from gemmsmith.devices import find_device

A, B, BIAS = np.arange(12.0).reshape(3, 4), np.arange(8.0).reshape(4, 2) - 3, np.array([1, -2, 3])
D = np.maximum(A @ B + BIAS[:, None], 0)


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_kernel_folder(stored):
    result = api.matmul(stored / "kernel", A, B, bias=BIAS)
    assert (result.d.tolist(), result.findings) == (D.tolist(), [])


def test_a_launch_file(stored):
    assert api.run(stored / "kernel" / "kernel.co", stored / "launch" / "launch.json").completed
    assert np.fromfile(stored / "launch" / "d.out.bin", "f4").tolist() == D.T.ravel().tolist()


def test_a_library(stored, caplog):
    caplog.set_level("INFO", "gemmsmith")
    x, w = A.astype("f2"), np.ascontiguousarray(B.T, "f2")
    assert (gemmsmith.matmul(x, w.T, library=stored / "library") == A @ B).all()
    (kernel,) = (stored / "library" / "kernels").iterdir()
    assert kernel.name in caplog.text


def test_a_device_file(stored):
    assert find_device(stored / "device.toml").constants.launch_us == 9
