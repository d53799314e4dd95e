"""Workers on this machine. loky starts them without running the caller's script again."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

import loky  # type: ignore[import-untyped, unused-ignore]

from gemmsmith.collector import collect_seldom


class Processes:
    def __init__(self, count: int | None) -> None:
        # loky's count heeds the affinity mask and a container's quota.
        self._count: int = count or loky.cpu_count()
        self._executor: Any = None

    def count(self) -> int:
        return self._count

    def submit(self, function: Callable[[Any], Any], job: Any) -> Future[Any]:
        if self._executor is None:
            # loky replaces a worker whose memory has grown, which loses nothing.
            warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while", UserWarning)
            self._executor = loky.ProcessPoolExecutor(
                self._count,
                initializer=_serve,
                initargs=(os.getpid(),),
                env={"OPENBLAS_NUM_THREADS": "1"},
            )
        future: Future[Any] = Future()
        try:
            with _interrupt_held():
                future = self._executor.submit(function, job)
        except BrokenExecutor as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(kill_workers=True)


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Workers that start meanwhile inherit the mask, so Ctrl-C prints no traceback of theirs."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # whose start would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_seldom()
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: int) -> None:
    if sys.platform == "win32":
        # There a process keeps its parent's number after the parent has gone.
        import _winapi

        with suppress(OSError):  # it has gone already
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
            _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(1)
    os._exit(1)
