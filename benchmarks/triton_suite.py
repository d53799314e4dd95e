"""Triton's own tests on the emulator: how many of those that it runs on AMD pass.

    python -m benchmarks.triton_suite LOGS triton/python/test/unit/language/test_{core,matmul}.py

Each target gets its own seeded sample: one case of every test function, and `--more` drawn from all
cases alike. A case that Triton skips on the target is drawn again. Results go to the folder LOGS,
and a second run does only what is missing there. This module is also the pytest plug-in that draws
the sample, and that gives tests CPU tensors where they ask for "cuda".
"""

import argparse
import gc
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import nullcontext
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import pytest

TARGETS = ("gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
SKIPS_FOR_ONE_FUNCTION = 300  # after these, Triton is taken not to run it on the target


def read_log(path):
    """The last row of each case."""
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {row["case"]: row for row in rows}


def write_log(path, row):
    with path.open("a") as log:
        print(json.dumps(row), file=log)


def stand_in_for_cuda(arch):
    import torch

    def is_cuda(value):
        return isinstance(value, str | torch.device) and str(value).split(":")[0] == "cuda"

    class OnTheCpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            if function in (torch.Tensor.cuda, torch.Tensor.cpu):
                return args[0].clone()
            if function is torch.Tensor.to and any(map(is_cuda, (*args, *kwargs.values()))):
                args = (args[0].clone(), *("cpu" if is_cuda(x) else x for x in args[1:]))
            kept = {name: x for name, x in kwargs.items() if name != "pin_memory"}
            return function(*args, **{name: "cpu" if is_cuda(x) else x for name, x in kept.items()})

    OnTheCpu().__enter__()
    torch.cuda.get_device_capability = lambda *_: (int(arch[3:-2]), int(arch[-2]))
    torch.version.hip = "7.0"
    torch.cuda.device = lambda _: nullcontext()
    torch.cuda.synchronize = lambda *_: None


def note_instructions(names):
    from gemmsmith.emu.program import program_for
    from gemmsmith.triton import EmulatedGpu

    submit = EmulatedGpu.submit

    def noting(gpu, code, launch, defined_at):
        submit(gpu, code, launch, defined_at)
        for op in program_for(code, code.kernel(launch.kernel).wave_size).ops.values():
            if op.has_run:
                names.update(inst.name for inst in (op.inst, op.inst.second) if inst)

    EmulatedGpu.submit = noting


class Sample:
    def __init__(self, target, seed, more, seconds, log):
        self.chance, self.more, self.seconds = random.Random(f"{seed} {target}"), more, seconds
        self.log, self.rows = Path(log), {}
        self.row, self.instructions = {}, set()
        stand_in_for_cuda(target)
        note_instructions(self.instructions)

    def pytest_runtestloop(self, session):
        """In a child, so that a case which crashes or runs too long costs no new collection."""
        assert not session.testsfailed, "some tests could not be collected"
        import_module("triton.runtime.cache").triton_key()
        gc.freeze()
        while True:
            child = get_context("fork").Process(target=self.draw, args=[session.items])
            child.start()
            child.join()
            if child.exitcode >= 0:
                assert not child.exitcode, "the sample could not be drawn"
                return True
            ending = signal.Signals(-child.exitcode)
            outcome = "too long" if ending is signal.SIGPROF else "failed"
            *_, row = read_log(self.log).values()
            write_log(self.log, row | {"outcome": outcome, "cause": ending.name})

    def draw(self, items):
        self.rows = {case: row for case, row in read_log(self.log).items() if row["outcome"]}
        met, skips = set(), Counter()
        for item in self.chance.sample(items, len(items)):
            function = item.originalname
            if function not in met and skips[function] < SKIPS_FOR_ONE_FUNCTION:
                if self.ran(item):
                    met.add(function)
                skips[function] += 1
        for item in self.chance.sample(items, len(items)):
            if self.more:
                self.more -= self.ran(item)

    def ran(self, item):
        case = f"{item.path.name}::{item.name}"
        if case not in self.rows:
            self.row = self.rows[case] = {"case": case, "outcome": None, "cause": ""}
            write_log(self.log, self.row)
            self.instructions.clear()
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, self.seconds)  # ends even a compiler's loop
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.row["seconds"] = round(time.process_time() - start, 2)
            self.row["instructions"] = sorted(self.instructions)
            write_log(self.log, self.row)
        return self.rows[case]["outcome"] != "skipped"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        report = yield
        if call.when == "call" or (call.when == "setup" and not report.passed):
            self.row["outcome"] = report.outcome
            self.row["cause"] = call.excinfo.exconly()[:1500] if report.failed else ""
        return report


def pytest_addoption(parser):
    parser.addoption("--sample", type=json.loads)


def pytest_configure(config):
    config.pluginmanager.register(Sample(config.option.gemmsmith, **config.option.sample))


def results(options, target, extra):
    log = options.logs / f"{target}-{options.seed}.jsonl"
    sample = {name: vars(options)[name] for name in ("seed", "more", "seconds")} | {"log": str(log)}
    command = [sys.executable, "-m", "pytest", *options.files, "-p", "benchmarks.triton_suite"]
    command += [f"--gemmsmith={target}", f"--sample={json.dumps(sample)}", "--tb=no", *extra]
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return read_log(log).values()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("logs", type=Path)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--more", type=int, default=50, help="cases beyond one of each function")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=120, help="of CPU time, for one case")
    options, extra = parser.parse_known_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    for target in options.targets:
        rows = results(options, target, extra)
        counts = Counter(row["outcome"] for row in rows)
        print(target, ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
        for row in rows:
            if row["outcome"] not in ("passed", "skipped"):
                print(f"  {row['case']}: {' '.join(row['cause'].split())[:300]}", flush=True)


if __name__ == "__main__":
    main()
