"""Fuzz one reader with atheris, on Linux or macOS.

    python -m fuzz assembly --minutes 10
    python -m fuzz assembly --replay .fuzz_cache/assembly/faults/FILE

A fault is any exception but GemmsmithError, or an input that passes the cap on time or memory. The
run goes on after one, and keeps the first input for each place. Its corpus is kept for the next.
"""

import argparse
import os
import resource
import signal
import sys
import traceback
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import atheris

from fuzz.mutations import mutate
from gemmsmith.asm import macros
from gemmsmith.errors import GemmsmithError

SECONDS_FOR_AN_INPUT = 10
MOST_MEMORY = 4 << 30
MOST_EXPANDED_LINES = 10_000
"""The usual million take most of a minute to parse, which is work and no hang."""


class Hang(BaseException):
    """Not an Exception, so that no reader swallows it."""


def _instrument(modules):
    """Only the reader's own modules: the rest would be slow, and Numba needs plain bytecode."""
    prefixes = tuple(f"gemmsmith.{name}" for name in modules)
    for name, module in list(sys.modules.items()):
        if name.startswith(prefixes):
            classes = [each for each in vars(module).values() if isinstance(each, type)]
            for member in [each for owner in (module, *classes) for each in vars(owner).values()]:
                if getattr(getattr(member, "__code__", None), "co_filename", "") == module.__file__:
                    atheris.instrument_func(member)


def _cpu_seconds():
    """With those of LLVM."""
    return sum(os.times()[:4])


def _hang(*_):
    raise Hang


class _Run:
    def __init__(self, reader, folder, minutes):
        self.reader, self.folder = reader, folder
        self.path = folder / "work" / reader.file
        self.deadline = _cpu_seconds() + 60 * minutes
        self.inputs, self.accepted, self.faults = 0, 0, set()

    def __call__(self, data):
        self.path.write_bytes(data)
        self.inputs += 1
        try:
            signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_AN_INPUT)
            self.reader.read(self.path)
            self.accepted += 1
        except GemmsmithError:
            pass
        except (Exception, Hang) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._keep(error, data)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if _cpu_seconds() > self.deadline:
            counts = (
                f"{self.inputs:,} inputs, {self.accepted:,} accepted, {len(self.faults)} faults"
            )
            print(counts, flush=True)
            os._exit(bool(self.faults))  # libFuzzer never returns.

    def _keep(self, error, data):
        frames = traceback.extract_tb(error.__traceback__)
        package = str(Path(find_spec("gemmsmith").origin).parent)
        last = next((each for each in frames[::-1] if each.filename.startswith(package)), frames[0])
        name = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        if name not in self.faults:
            self.faults.add(name)
            (self.folder / "faults" / name).write_bytes(data)
            print(f"{self.folder / 'faults' / name}: {str(error)[:200]}", flush=True)


def main():
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from fuzz.readers import READERS

    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__.splitlines()[0])
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--minutes", type=float, default=1, help="of CPU")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=Path(".fuzz_cache"))
    parser.add_argument("--replay", type=Path, help="read this input alone, with its traceback")
    args = parser.parse_args()
    macros.MOST_EXPANDED_LINES = MOST_EXPANDED_LINES
    reader, folder = READERS[args.reader], args.cache / args.reader
    for name in ("work", "corpus", "faults"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    seeds, path = reader.seeds(folder / "work"), folder / "work" / reader.file
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    if args.replay:
        path.write_bytes(args.replay.read_bytes())
        reader.read(path)
        return
    for number, seed in enumerate(seeds):
        (folder / "corpus" / f"seed{number}").write_bytes(seed)
    path.write_bytes(seeds[0])
    reader.read(path)  # So that what it imports late is instrumented too.
    _instrument(reader.modules)
    signal.signal(signal.SIGPROF, _hang)
    flags = [f"-seed={args.seed}", "-verbosity=0", f"-artifact_prefix={folder / 'faults'}/"]
    flags += ["-timeout=300", f"-rss_limit_mb={MOST_MEMORY >> 20}", "-report_slow_units=300"]
    run = _Run(reader, folder, args.minutes)
    atheris.Setup(
        ["fuzz", *flags, str(folder / "corpus")], run, custom_mutator=partial(mutate, seeds)
    )
    atheris.Fuzz()


main()
