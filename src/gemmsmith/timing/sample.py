"""From a launch to a `Workload`, by running a sample of its workgroups.

The sample is what one XCD starts with, which shows what its L2 saves, and a spread over the
grid, which shows how workgroups differ. Others are run only if the sample waits for them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from gemmsmith.collector import collector_paused
from gemmsmith.devices import Device
from gemmsmith.emu import Buffer, CodeObject, Extent, Launch
from gemmsmith.emu.batch import Flags
from gemmsmith.emu.buffer import LARGEST_BUFFER
from gemmsmith.emu.launch import cluster_of, validate
from gemmsmith.emu.op import Op
from gemmsmith.emu.state.cohort import Cohort
from gemmsmith.emu.state.dispatch import coordinates
from gemmsmith.errors import GemmsmithError
from gemmsmith.timing import choice
from gemmsmith.timing.accesses import Detail
from gemmsmith.timing.footprint import Cache
from gemmsmith.timing.occupancy import Occupancy, occupancy_of
from gemmsmith.timing.path import Path, Runner, Touch
from gemmsmith.timing.reach import reached_bytes
from gemmsmith.timing.sharing import crowding, distinct_share, fill
from gemmsmith.timing.trace import Traced, Wait, trace_of
from gemmsmith.timing.typical import typical_of
from gemmsmith.timing.walk import NeedsData, Walker
from gemmsmith.timing.workload import NOTHING_KNOWN, Known, Stream, Workload

_CENSUS = 512
_LONGEST_CHAIN = 32  # of workgroups that each wait for the next


class Sample(NamedTuple):
    workload: Workload
    typical: Traced


class _Stuck(Exception):
    """The sample waits for something that no workgroup within reach provides."""


@collector_paused()
def sample(
    code: CodeObject,
    launch: Launch,
    device: Device,
    shares_k: bool = False,
    known: Known = NOTHING_KNOWN,
) -> Sample:
    """The launch's buffers are left as they were.

    `shares_k` says that the workgroups of a tile probably count themselves in at one counter.
    Right or wrong, it changes no result: it only chooses which sample is tried first.
    """
    kernel = code.kernel(launch.kernel)
    validate(launch, kernel, code.machine)
    if not prod(launch.grid):
        raise GemmsmithError(f"the grid {list(launch.grid)} is empty. There is nothing to time.")
    waves = -(-prod(launch.block) // kernel.wave_size)
    occupancy = occupancy_of(kernel, waves, kernel.lds_bytes + launch.lds, device)
    sampler = partial(_Sampler, code, launch, device, occupancy, known)
    for detail in Detail:
        with suppress(NeedsData, _Stuck):
            return _smallest_sufficient(partial(sampler, detail=detail), shares_k)
    raise GemmsmithError(
        f"{code.name} cannot be timed: it waits for ever, at a barrier or for a flag that none of "
        f"up to {choice.MOST_HELPERS:,} other workgroups sets. Run `gemmsmith check` on the launch."
    )


def _smallest_sufficient(sampler: Callable[..., _Sampler], widest_first: bool) -> Sample:
    """The usual sample, or a wider one where that shows workgroups drawing tickets."""
    if widest_first:
        with sampler(tickets=True).running() as wide:
            if wide.was_needed:
                return wide.summarise()
    with sampler(tickets=False).running() as usual:
        if not usual.lacks_siblings:
            return usual.summarise()
    with sampler(tickets=True).running() as wide:
        return wide.summarise()


class _Sampler:
    cohort: Cohort  # of the chosen workgroups, while `running`

    def __init__(
        self,
        code: CodeObject,
        launch: Launch,
        device: Device,
        occupancy: Occupancy,
        known: Known,
        *,
        detail: Detail,
        tickets: bool,
    ) -> None:
        self.code, self.launch, self.device, self.occupancy = code, launch, device, occupancy
        self.known, kernel = known, code.kernel(launch.kernel)
        self.target = device.target.with_wave_size(kernel.wave_size)
        self.cluster = np.array(cluster_of(launch, kernel))
        self.size = int(self.cluster.prod())
        self.grid = (np.array(launch.grid) // self.cluster).tolist()
        self.count = prod(self.grid)
        resident = max(device.constants.compute_units * occupancy.workgroups // self.size, 1)
        lanes = prod(launch.block) * self.size
        self._choose = partial(choice.choose, self.grid, resident, device.constants.xcds, lanes)
        self.neighbours, self.spread, self.chosen = self._choose(tickets)
        self.has_everyone = len(self.spread) == self.count
        self.walker = Walker(code, launch, detail)
        self.streams: dict[tuple[Buffer | None, str], int] = {(None, "load"): 0}
        self.traces: dict[Runner, Traced] = {}

    @contextmanager
    def running(self) -> Iterator[_Sampler]:
        """Run the chosen workgroups. What they did can be asked until the block ends."""
        try:
            self.cohort = self.walker.start(self._extents(self.chosen))
            self.walker.run()
            if self.cohort.batches:
                self._run_helpers(self.cohort)
            self.walker.memory.restore()
            yield self
        finally:
            self.walker.close()

    @property
    def lacks_siblings(self) -> bool:
        """Workgroups with several jobs share them with their neighbours, which are sampled."""
        recorder = self.walker.recorder
        return bool(recorder.tickets) and not (self.has_everyone or recorder.has_several_jobs)

    @property
    def was_needed(self) -> bool:
        """Of a wider sample: whether the usual one, which it holds, would have called for it."""
        usual = self._groups(self._choose(False).everyone)
        drew_tickets = not self._counters().keys().isdisjoint(usual)
        return drew_tickets and not self.walker.recorder.has_several_jobs

    def _counters(self) -> dict[int, int]:
        """For each workgroup that drew tickets, the lowest address that it drew from."""
        drawn = sorted(self.walker.recorder.tickets.items(), key=lambda ticket: -ticket[1])
        waves, cohort = self.occupancy.waves, self.cohort
        return {each.wave // waves: address for each, address in drawn if each.cohort is cohort}

    def _extents(self, clusters: list[int]) -> list[Extent]:
        places = coordinates(np.array(clusters, np.int64), self.grid) * self.cluster
        return [(x, y, z) for x, y, z in places.tolist()]

    def _run_helpers(self, cohort: Cohort) -> None:
        waiting = {int(group) for batch in cohort.batches for group in cohort.group[batch.waves]}
        stuck = sorted({self.chosen[group // self.size] for group in waiting})
        for lot in choice.likely_writers(self.grid, stuck, self.chosen):
            self.walker.start(self._extents(lot))
            self.walker.run()
            if not cohort.batches:
                return
        raise _Stuck

    def summarise(self) -> Sample:
        waves, cohort = self.occupancy.waves, self.cohort
        paths = self.walker.paths_of(cohort)
        workgroups, idle = self.count * self.size, None
        works = self._groups_that(self._reads_operands, paths)
        if self.known.working and works.any():
            working = max(round(workgroups * self.known.working), 1)
            if not works.all():
                first = Runner(cohort, waves * int(works.argmin()))
                idle = workgroups - working, self._trace(first, 0).trace
            workgroups = working
        elif (works := self._groups_that(_reaches_memory, paths)).all() or not works.any():
            works[:] = True
        else:
            longest = max(len(path.ops) for n, path in enumerate(paths) if not works[n // waves])
            workgroups = max(round(workgroups * self._working_share(longest)), 1)

        spread = [group for group in self._groups(self.spread) if works[group]]
        spread = spread or np.flatnonzero(works).tolist()
        typical, heaviest, mean = typical_of(
            paths, works, spread, self._counters(), has_everyone=self.has_everyone
        )
        traced, heavy = (self._trace(Runner(cohort, waves * n), 0) for n in (typical, heaviest))
        streams = self._streams(paths, typical, spread)
        workload = Workload(
            workgroups, self.occupancy, traced.trace, heavy.trace, mean, streams, idle
        )
        return Sample(workload, traced)

    def _reads_operands(self, path: Path) -> bool:
        return any(touch.buffer in self.known.operands for touch in path.touches.values())

    def _groups_that(self, do: Callable[[Path], bool], paths: list[Path]) -> Flags:
        found = {id(path): do(path) for path in {id(path): path for path in paths}.values()}
        waves = np.array([found[id(path)] for path in paths])
        return np.asarray(waves.reshape(-1, self.occupancy.waves).any(axis=1))

    def _groups(self, clusters: list[int]) -> list[int]:
        """The workgroups of these clusters, as the sample's cohort numbers them."""
        return [self.chosen.index(n) * self.size + at for n in clusters for at in range(self.size)]

    def _working_share(self, longest_idle: int) -> float:
        """Some workgroups end at once. Start many, only to see how many outlive those."""
        chosen = choice.scattered(self.count, max(_CENSUS // self.size, 1))
        census = Walker(self.code, self.launch, self.walker.detail)
        try:
            cohort = census.start(self._extents(chosen))
            census.run(longest_idle + 1)
            paths = census.paths_of(cohort)
            going = {id(census.paths[batch]) for batch in cohort.batches}
        finally:
            census.close()
        works = np.array([id(path) in going or _reaches_memory(path) for path in paths])
        return float(works.reshape(-1, self.occupancy.waves).any(axis=1).mean())

    def _trace(self, first: Runner, depth: int) -> Traced:
        """Of the workgroup that starts with this wave, and of those that it waits for."""
        if first in self.traces:
            return self.traces[first]
        waves, constants = self.occupancy.waves, self.device.constants
        paths = self.walker.paths_of(first.cohort)[first.wave : first.wave + waves]
        share = max(constants.l1_bytes // self.occupancy.workgroups, constants.line_bytes)
        cache = Cache(share, constants.line_bytes)
        crowd = self.occupancy.workgroups
        traced = trace_of(paths, first.wave, self.target, cache, self._stream_of, crowd)
        self.traces[first] = traced  # ends a cycle of workgroups that wait for each other
        waits = []
        for rank, path in enumerate(paths if depth < _LONGEST_CHAIN else ()):
            for position, touch in path.touches.items():
                if first.wave + rank not in touch.writers:
                    continue
                (cohort, wave), at = touch.writers[first.wave + rank]
                other = Runner(cohort, wave - wave % waves)
                if other != first:
                    theirs = self._trace(other, depth + 1)
                    places = theirs.places[wave % waves]
                    step = int(places[min(at, len(places) - 1)])
                    waits.append(Wait(int(traced.places[rank][position]), theirs.trace, step))
        self.traces[first] = traced._replace(trace=replace(traced.trace, waits=waits))
        return self.traces[first]

    def _stream_of(self, touch: Touch) -> int:
        key = (touch.buffer, "store" if touch.in_lds else touch.action)
        return self.streams.setdefault(key, len(self.streams))

    def _streams(self, paths: list[Path], typical: int, spread: list[int]) -> list[Stream]:
        """Loads are judged as the first wave of the typical workgroup to make them does."""
        waves = self.occupancy.waves
        judged: dict[Buffer | None, tuple[float, float, float]] = {}
        neighbours = np.array(self._groups(self.neighbours)) * waves
        wanted = np.isin(np.arange(len(paths)) // waves, spread)
        for rank in range(waves):
            wave = typical * waves + rank
            if rank and paths[wave] is paths[wave - 1]:
                continue
            path, near = paths[wave], [(paths[n], n) for n in (neighbours + rank).tolist()]
            repeats = path.repeats(wave)
            for buffer, positions in _loads(path).items():
                if buffer not in judged:
                    executions = Counter[Op]()
                    for position in positions:
                        executions[path.ops[position]] += int(repeats[position])
                    op, count = executions.most_common(1)[0]
                    steady = {
                        path.ops[n]: n
                        for n in sorted(positions, key=repeats.__getitem__)
                        if 2 * executions[path.ops[n]] >= count
                    }
                    judged[buffer] = (
                        distinct_share(op, count, near),
                        fill([path.touches[n] for n in positions], wanted, waves),
                        crowding(op, [path.touches[n] for n in steady.values()], near),
                    )
        sizes, streams = self._sizes(paths), []
        for reached, action in self.streams:
            size = sizes.get(reached, reached.size) if reached else LARGEST_BUFFER
            shares = judged.get(reached if action == "load" else None, (1, 1, 0))
            streams.append(Stream(action, size, *shares, reached is self.cohort.scratch))
        return streams

    def _sizes(self, paths: list[Path]) -> dict[Buffer, float]:
        """All that the launch can reach the way it reaches a buffer."""
        sizes: dict[Buffer, float] = {**reached_bytes(paths)}
        sizes |= {buffer: buffer.size * share for buffer, share in self.known.reached.items()}
        for table in (argument.value for argument in self.launch.args):
            # In a batch by pointers, the traced workgroup's matrix stands for all of its size.
            if isinstance(table, Buffer):
                members = {member for member, _ in table.pointers.values()}
                alike = Counter(member.size for member in members)
                sizes |= {member: member.size * alike[member.size] for member in members}
        slots = self.device.constants.compute_units * self.occupancy.workgroups
        resident = min(slots, self.count * self.size) * self.occupancy.waves
        return sizes | {self.cohort.scratch: self.cohort.dispatch.scratch_wave_bytes * resident}


def _loads(path: Path) -> dict[Buffer, list[int]]:
    """The positions of a path's vector loads."""
    loads: dict[Buffer, list[int]] = {}
    for position, touch in path.touches.items():
        if touch.buffer and touch.action == "load" and path.ops[position].queue != "scalar":
            loads.setdefault(touch.buffer, []).append(position)
    return loads


def _reaches_memory(path: Path) -> bool:
    return any(path.ops[position].inst.encoding != "smem" for position in path.touches)
