"""However a command is stopped, it prints no traceback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.counting import KERNEL, TARGET

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")
GEMMSMITH = [sys.executable, "-m", "gemmsmith"]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.sweep)]
)
def test_a_signal_during_a_run(folder, number):
    Path("count.s").write_text(
        TARGET + KERNEL.replace("s_endpgm", "1: s_add_u32 s2, s2, 1\ns_branch 1b")
    )
    line = [*GEMMSMITH, "run", "count.s", "--launch", "launch.json", "--trace"]
    with subprocess.Popen(
        line,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A job in the background inherits a deaf ear.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline()
        process.send_signal(number)
        said = process.communicate()[1]
    assert (process.returncode, said.strip()) == (128 + number, b"")
    assert not Path("out").exists()


def test_standard_output_on_a_full_disk(tmp_path):
    import resource

    with (tmp_path / "out").open("w") as out:
        done = subprocess.run(
            [*GEMMSMITH, "--help"],
            stdout=out,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": ""},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)),
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


def test_a_name_that_is_too_long(folder, command):
    status, _, said = command(f"opt {'x' * 300}")
    assert status == 2
    assert "too long" in said


def test_an_interrupt_during_the_first_imports():
    program = """
import sys
class Interrupter:
    def find_spec(name, *_):
        if name == "typer":
            raise KeyboardInterrupt
sys.meta_path.insert(0, Interrupter)
from gemmsmith.cli import main
main(["--help"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")
