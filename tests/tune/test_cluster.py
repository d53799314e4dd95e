"""Against a real Dask scheduler and workers, which these tests start on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.tune import cluster
from gemmsmith.tune.pool import Pool

distributed = pytest.importorskip("distributed")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Dask:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        file = folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, kind, *arguments):
        home = self.folder / f"process{len(self.processes)}"
        home.mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *LOOPBACK, *arguments]
        with (home / "log").open("w") as log:
            environment = os.environ | {"GEMMSMITH_CACHE": str(home / "cache")}
            self.processes.append(subprocess.Popen(command, cwd=home, env=environment, stderr=log))
        return self.processes[-1]

    def worker(self, name):
        return self.start("worker", self.address, "--no-nanny", "--nthreads", "2", "--name", name)


def until(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@pytest.fixture
def dask(tmp_path):
    started = Dask(tmp_path)
    yield started
    for process in started.processes:
        process.kill()
        process.wait()


@pytest.mark.sweep
def test_a_worker_stopped_midway_changes_nothing(dask, tmp_path):
    def tune(name, **where):
        sizes = ["256x16x512", "1024x1024x256"]
        folder = tmp_path / name
        result = api.tune(sizes, "mi300x", output=folder, candidates=3, cache=False, **where)
        files = {each.relative_to(folder): each.read_bytes() for each in folder.rglob("*.*")}
        return result.shapes, files

    doomed, _ = dask.worker("doomed"), dask.worker("other")
    with (
        distributed.Client(dask.address, set_as_default=False) as client,
        ThreadPoolExecutor() as thread,
    ):
        client.wait_for_workers(2)
        workers = client.scheduler_info()["workers"]
        [address] = [each for each in workers if workers[each]["name"] == "doomed"]
        remote = thread.submit(tune, "remote", scheduler=dask.address)
        tasks = set()
        until(lambda: tasks.update(client.processing()[address]) or len(tasks) > 2 or remote.done())
        doomed.kill()
        assert not remote.done()
        assert remote.result(timeout=600) == tune("local", workers=2) == tune("alone", workers=1)
    assert not list(tmp_path.glob("process*/cache"))


@pytest.mark.sweep
def test_what_goes_wrong_on_a_cluster_is_named(dask, monkeypatch):
    with monkeypatch.context() as patch, Pool(scheduler=dask.address) as pool:
        patch.setattr(cluster, "SECONDS_WITHOUT_WORKERS", 1)
        with pytest.raises(GemmsmithError, match="no workers"):
            list(pool.map(abs, [-1]))

    dask.worker("only")
    with Pool(scheduler=dask.address) as pool:
        assert list(pool.map(abs, range(-20, 0))) == list(range(20, 0, -1))
        with pytest.raises(ValueError, match="'x'"):
            list(pool.map(int, ["x"]))
        with monkeypatch.context() as patch, pytest.raises(GemmsmithError, match="the same"):
            patch.setattr(cluster, "code_fingerprint", lambda: "another")
            list(pool.map(abs, [-1]))

        results = pool.map(time.sleep, [0, 600, 600])
        next(results)
        dask.scheduler.kill()
        with pytest.raises(GemmsmithError, match="failed"):
            list(results)


def test_no_scheduler(monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{not_listening.getsockname()[1]}", "", "nonsense://"):
            with pytest.raises(GemmsmithError, match="cannot reach a Dask scheduler"):
                Pool(scheduler=address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GemmsmithError, match="pip install distributed"):
        Pool(scheduler="")
