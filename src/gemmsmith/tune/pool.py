"""Mapping a function over jobs: in this process, on all local cores, or on a Dask cluster.

    with Pool(workers, scheduler) as pool:
        for result in pool.map(function, jobs, "Building", total):
            ...

Functions, jobs and results are pickled, and nothing else is shared. Jobs are drawn only as workers
need them, so memory does not grow with their number. A job whose worker dies runs again, so it
must be pure. What a job raises is raised here. Leaving the block stops all work at once.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, Protocol, Self, TypeVar

from gemmsmith.errors import GemmsmithError
from gemmsmith.tune.processes import Processes

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_WORKERS = 1024
_QUEUED_FOR_EACH_WORKER = 2
_HELD_FOR_EACH_WORKER = 8
"""Jobs that may be drawn past one that is slow, where results must come in order."""
_MOST_RESTARTS = 3
"""Of the workers, with no job finished between them."""
_SECONDS_BETWEEN_LOOKS = 2


class Workers(Protocol):
    def count(self) -> int:
        """How many there are now. It refuses if there are none, and none are coming."""

    def submit(self, function: Callable[[Any], Any], job: Any) -> Future[Any]: ...

    def close(self) -> None:
        """End all work. Local processes start again with the next job."""


class Pool:
    """`workers` local processes (by default one for each core), or the cluster at `scheduler`."""

    def __init__(self, workers: int | None = None, scheduler: str | None = None) -> None:
        if workers is not None and scheduler is not None:
            raise GemmsmithError("--workers counts local processes. Leave it out with --scheduler.")
        if workers is not None and not 1 <= workers <= MOST_WORKERS:
            raise GemmsmithError(f"--workers is {workers}. Give 1 to {MOST_WORKERS:,}.")
        self._local = scheduler is None
        self._started = False
        self._workers: Workers
        if scheduler is None:
            self._workers = Processes(workers)
        else:
            from gemmsmith.tune.cluster import Cluster

            self._workers = Cluster(scheduler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._workers.close()

    def map(
        self,
        function: Callable[[Job], Result],
        jobs: Iterable[Job],
        label: str = "",
        total: int | None = None,
    ) -> Iterator[Result]:
        """Results in the order of the jobs. With a `label`, a terminal shows a progress bar."""
        return (result for _, result in self._shown(function, jobs, label, total, ordered=True))

    def as_completed(
        self,
        function: Callable[[Job], Result],
        jobs: Iterable[Job],
        label: str = "",
        total: int | None = None,
    ) -> Iterator[tuple[Job, Result]]:
        """Each job with its result as soon as there is one, for a caller who stores them."""
        return self._shown(function, jobs, label, total, ordered=False)

    def _shown(
        self,
        function: Callable[[Job], Result],
        jobs: Iterable[Job],
        label: str,
        total: int | None,
        ordered: bool,
    ) -> Iterator[tuple[Job, Result]]:
        total = len(jobs) if total is None and isinstance(jobs, Sized) else total
        rest = iter(jobs)
        if not (first := list(islice(rest, 2))):
            return
        lone = len(first) == 1 and not self._started
        results: Iterator[tuple[Job, Result]]
        if self._local and (lone or self._workers.count() == 1):
            results = ((job, function(job)) for job in chain(first, rest))
        else:
            self._started = True
            results = self._spread(function, chain(first, rest), ordered)
        with _progress_bar(label, total) as advance:
            for each in results:
                advance()
                yield each

    def _spread(
        self, function: Callable[[Job], Result], jobs: Iterator[Job], ordered: bool
    ) -> Iterator[tuple[Job, Result]]:
        workers, restarts = self._workers, 0
        held: dict[Future[Result], Job] = {}  # in the order of the jobs
        while True:
            count, running = workers.count(), [each for each in held if not each.done()]
            room = min(
                _QUEUED_FOR_EACH_WORKER * count - len(running),
                _HELD_FOR_EACH_WORKER * count - len(held),
            )
            for job in islice(jobs, max(room, 0)):
                running.append(workers.submit(function, job))
                held[running[-1]] = job
            if not held:
                return
            if any(map(_lost, held)):
                if (restarts := restarts + 1) > _MOST_RESTARTS:
                    raise GemmsmithError(
                        f"worker processes died {restarts} times in a row, perhaps for lack of "
                        "memory. Try fewer with --workers."
                    )
                workers.close()
                held = {
                    each if each.done() and not _lost(each) else workers.submit(function, job): job
                    for each, job in held.items()
                }
                continue
            due = list(islice(held, 1)) if ordered else held
            if ready := [each for each in due if each.done() and not _lost(each)]:
                restarts = 0
                for each in ready:
                    yield held.pop(each), each.result()
            else:
                wait(running, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)


def _lost(future: Future[Any]) -> bool:
    return future.done() and (future.cancelled() or isinstance(future.exception(), BrokenExecutor))


@contextmanager
def _progress_bar(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    if not (label and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)
