import itertools
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.tune import processes
from gemmsmith.tune.pool import Pool


def test_results_come_in_order_and_jobs_are_drawn_as_needed():
    drawn = []

    def jobs():
        for number in itertools.count():
            drawn.append(number)
            yield number

    def square(number):
        time.sleep(0.2 * (number == 0))
        return number * number, os.getpid()

    with Pool(2) as pool:
        results = list(itertools.islice(pool.map(square, jobs()), 50))
        assert sorted(pool.as_completed(abs, [-1, -2, -3])) == [(-3, 3), (-2, 2), (-1, 1)]
    assert [value for value, _ in results] == [number * number for number in range(50)]
    assert os.getpid() not in {pid for _, pid in results}
    assert len(drawn) <= 50 + 16


def test_a_job_whose_worker_dies_runs_again(tmp_path):
    def die_once(number):
        if number == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return number

    with Pool(2) as pool:
        assert list(pool.map(die_once, range(9))) == list(range(9))
    assert (tmp_path / "died").exists()


def test_a_job_that_always_kills_its_worker_is_reported():
    with Pool(2) as pool, pytest.raises(GemmsmithError, match="died 4 times"):
        list(pool.map(os._exit, [1, 1]))


@pytest.mark.parametrize("workers", [1, 2])
def test_what_a_job_raises_is_raised(workers):
    with Pool(workers) as pool, pytest.raises(ValueError, match="'x'"):
        list(pool.map(int, ["1", "x"]))


@pytest.mark.skipif(os.name != "posix", reason="sends Ctrl-C to a process group")
def test_a_script_needs_no_main_guard_and_ctrl_c_ends_it_quietly(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import time\n"
        "from gemmsmith.tune.pool import Pool\n"
        "try:\n"
        "    with Pool(2) as pool:\n"
        "        for _ in pool.map(time.sleep, [0, 600, 600, 600]):\n"
        "            print('one done', flush=True)\n"
        "except KeyboardInterrupt:\n"
        "    print('interrupted')\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, script],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        **pipes,
    ) as child:
        assert child.stdout.readline() == "one done\n"
        os.killpg(child.pid, signal.SIGINT)
        assert child.communicate(timeout=60) == ("interrupted\n", "")


def test_on_windows_a_worker_waits_for_its_parent_by_a_handle(monkeypatch):
    steps = []
    winapi = SimpleNamespace(
        SYNCHRONIZE=1,
        INFINITE=-1,
        OpenProcess=lambda access, inherited, number: f"handle {number}",
        WaitForSingleObject=lambda handle, patience: steps.append(handle),
    )
    monkeypatch.setitem(sys.modules, "_winapi", winapi)
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(processes, "os", SimpleNamespace(_exit=steps.append))
    processes._exit_after(77)
    assert steps == ["handle 77", 1]


@pytest.mark.parametrize(
    ("arguments", "message"), [((0, None), "Give 1 to"), ((2, "tcp://x:1"), "Leave it out")]
)
def test_refusals(arguments, message):
    with pytest.raises(GemmsmithError, match=message):
        Pool(*arguments)
