"""Commands load only what they need."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
from gemmsmith.cli import main
try:
    main(sys.argv[1:])
except SystemExit as stop:
    assert not stop.code
    print(*sys.modules, file=sys.stderr)
"""
HEAVY = {"distributed", "elftools", "filelock", "loky", "ml_dtypes", "msgpack", "numba", "numpy"}
HEAVY |= {"torch", "yaml", "ziglang"}
ALWAYS = {"api", "cli", "collector", "errors", "files"}


@pytest.mark.parametrize(
    ("line", "packages", "unneeded"),
    [("--help", set(), {"rich"}), ("targets", {"devices", "isa", "spec"}, set())],
)
def test_modules_imported(line, packages, unneeded):
    done = subprocess.run([sys.executable, "-c", SCRIPT, line], capture_output=True, check=True)
    loaded = [name.split(".") for name in done.stderr.decode().split()]
    assert {name[0] for name in loaded} & (HEAVY | unneeded) == set()
    ours = {name[1] for name in loaded if name[0] == "gemmsmith" and name[1:]}
    assert {"cli"} <= ours <= ALWAYS | packages


def test_a_plain_gemm_loads_nothing_for_other_kinds_of_kernel(tmp_path):
    line = "gemm --arch gfx942 --tile 32x32 --no-check -o kernel"
    command = [sys.executable, "-c", SCRIPT, *line.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    loaded = {name.removeprefix("gemmsmith.") for name in done.stderr.decode().split()}
    assert "gemm.kernel" in loaded
    unneeded = {"asm.macros", "emu", "gemm.abi.complex", "gemm.abi.signature", "isa.opcodes"}
    assert loaded & (unneeded | HEAVY) == {"numpy"}
