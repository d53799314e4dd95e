"""gemmsmith works as users install it: outside the checkout, with no other program on the PATH.

A wheel is tried with the oldest dependencies on the oldest Python, and each other pairing of source
and Python with the newest. A Python is found as `python3.N` on the PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.sweep

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OLDEST, *_, NEWEST = [each.split()[-1] for each in PROJECT["classifiers"] if "Python :: 3." in each]
PRODUCT = """
import numpy as np, gemmsmith
assert "site-packages" in gemmsmith.__file__
ones = np.ones((20, 30), np.float16)
assert (gemmsmith.matmul(ones, ones.T) == 30).all()
"""


def run(*line, **options):
    done = subprocess.run(line, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
    return done


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT)
    return next(folder.glob("*.whl"))


def git(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


def oldest_dependencies():
    return [each.split(",")[0].replace(">=", "==") for each in PROJECT["dependencies"]]


@pytest.mark.parametrize("source", [wheel, git])
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_install(version, source, tmp_path):
    assert PROJECT["requires-python"] == f">={OLDEST}"
    if not (python := shutil.which(f"python{version}")):
        pytest.skip(f"needs python{version}")
    run(python, "-m", "venv", tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    pins = oldest_dependencies() if (version, source) == (OLDEST, wheel) else []
    clean = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
    run(scripts / "pip", "install", "-q", "--no-compile", source(tmp_path), *pins, env=clean)

    work = tmp_path / "my kernels é"
    work.mkdir()
    clean = {name: value for name, value in clean.items() if "GEMMSMITH" not in name}
    clean |= {"PATH": str(scripts), "GEMMSMITH_CACHE": str(tmp_path / "cache")}

    def gemmsmith(line):
        done = run(scripts / "gemmsmith", *line.split(), cwd=work, env=clean, timeout=600)
        assert done.stderr == ""
        return done.stdout

    assert "gfx1250" in gemmsmith("targets")
    assert "--tile" in gemmsmith("gemm --help")
    made = gemmsmith("gemm --arch gfx942 --type bf16 --layout TN --size 4096x4096x4096 -o k")
    assert "gives NumPy's result" in made
    assert "s_endpgm" in gemmsmith("opt k/kernel.s")
    run(scripts / "python", "-c", PRODUCT, cwd=work, env=clean)
    # These reach the rest of the dependencies and of the package's data files.
    if source is wheel:
        estimate = gemmsmith("profile k --device mi300x --size 512x512x512 --html k.html --json")
        assert json.loads(estimate)["time_us"] > 0
        gemmsmith("tune --device mi300x 64x64x64 32x32x256 --candidates 1 --workers 2 -o library")
        gemmsmith("header library -o gemm.h")
    shutil.rmtree(tmp_path / "env")
