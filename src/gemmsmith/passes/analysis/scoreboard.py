"""The operations that a wave has in flight, queue by queue.

A queue lists its operations, oldest first, as the masks of `traffic`. Waiting for a count of n
leaves the youngest n. Where paths meet, queues are laid side by side from their young ends.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from gemmsmith.isa.counters import CACHE_OPERATIONS, UNORDERED, Counter, Queue
from gemmsmith.passes.analysis.traffic import KINDS, OWED, PRESENT, UNANSWERED

_NOT_KINDS = ~KINDS


@dataclass(frozen=True)
class Snapshot:
    """A scoreboard between blocks."""

    masks: dict[Queue, list[int]] = field(default_factory=dict)
    times: dict[Queue, list[int]] = field(default_factory=dict, compare=False)
    """When each operation is expected to complete, in cycles from now."""
    iteration: int = -1
    """The last loop that this has been round. Its times are then those of the steady state."""


def merged(states: Iterable[Snapshot], iteration: int) -> Snapshot:
    """What may be in flight after any of `states`. Times are those of the last that has them."""
    masks: dict[Queue, list[int]] = {}
    times: dict[Queue, list[int]] = {}
    for state in states:
        for queue, theirs in state.masks.items():
            ours = masks.get(queue, [])
            extra = len(ours) - len(theirs)
            both = [a | b for a, b in zip(reversed(ours), reversed(theirs), strict=False)]
            masks[queue] = (ours[:extra] if extra > 0 else theirs[:-extra]) + both[::-1]
            times[queue] = times.get(queue, [])[: max(extra, 0)] + state.times[queue]
    return _tidied(masks, times, 0, iteration)


def widened(state: Snapshot, former: Snapshot, depths: Mapping[Queue, int]) -> Snapshot:
    """Fill at once the queues that a loop only adds to, where each iteration would add a little."""
    masks, times = dict(state.masks), dict(state.times)
    for queue, entries in state.masks.items():
        if len(entries) > len(former.masks.get(queue, ())):
            kinds = _union(entries) & KINDS
            padding = depths[queue] - len(entries)
            masks[queue] = [kinds] * padding + [mask | kinds for mask in entries]
            times[queue] = times[queue][:1] * padding + times[queue]
    return _tidied(masks, times, 0, state.iteration)


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def _tidied(
    masks: Mapping[Queue, list[int]], times: Mapping[Queue, list[int]], now: int, iteration: int
) -> Snapshot:
    """Keep each bit only on its youngest holder, the one that decides a wait, so loops settle."""
    result = Snapshot({}, {}, iteration)
    for queue, entries in masks.items():
        seen, kept = 0, []
        for mask in reversed(entries):
            kept.append(mask & ~seen)
            seen |= mask & _NOT_KINDS
        while kept and not kept[-1]:
            kept.pop()
        if kept:
            result.masks[queue] = kept[::-1]
            result.times[queue] = [time - now for time in times[queue][-len(kept) :]]
    return result


class Scoreboard:
    def __init__(
        self,
        state: Snapshot,
        queues: Mapping[Counter, tuple[Queue, ...]],
        depths: Mapping[Queue, int],
    ) -> None:
        self.queues, self.depths, self.iteration = queues, depths, state.iteration
        self.masks = {queue: list(entries) for queue, entries in state.masks.items()}
        self.times = {queue: list(entries) for queue, entries in state.times.items()}
        self.unions = {queue: _union(entries) for queue, entries in self.masks.items()}
        self.pending = _union(self.unions.values())

    def snapshot(self, now: int) -> Snapshot:
        return _tidied(self.masks, self.times, now, self.iteration)

    def issue(self, queue: Queue, mask: int, completion: int) -> None:
        self.pending |= mask
        if queue not in self.masks:
            self.masks[queue], self.times[queue], self.unions[queue] = [mask], [completion], mask
            return
        masks, times = self.masks[queue], self.times[queue]
        masks.append(mask)
        times.append(completion)
        self.unions[queue] |= mask
        if len(masks) > self.depths[queue]:
            # No count tells the oldest two apart.
            masks[:2] = [masks[0] | masks[1]]
            del times[0]

    def age(self, queue: Queue, needs: int) -> int:
        """How many operations are younger than the youngest that has one of these bits."""
        return next(age for age, mask in enumerate(reversed(self.masks[queue])) if mask & needs)

    def is_ordered(self, queue: Queue, counter: Counter) -> bool:
        """Whether counts other than zero can be trusted for the queue."""
        others = (each for each in self.queues[counter] if each is not queue and each in self.masks)
        return queue not in UNORDERED and CACHE_OPERATIONS.issuperset(others)

    def trim(self, queue: Queue, count: int) -> None:
        masks = self.masks.get(queue)
        if masks is None or len(masks) <= count or (count and queue in UNORDERED):
            return
        if count:
            del masks[:-count], self.times[queue][:-count]
            masks[-1] |= PRESENT
            self.unions[queue] = _union(masks)
        else:
            del self.masks[queue], self.times[queue], self.unions[queue]
        self.pending = _union(self.unions.values())

    def wait(self, counter: Counter, count: int) -> None:
        """Drop what the wait completes, and what that implies of addresses and sources."""
        if counter is Counter.SCALAR and not count:
            self.trim(Queue.SCALAR_ADDRESSES, 0)
        elif counter is Counter.DS and (not count or self.is_ordered(Queue.LDS, counter)):
            self.trim(Queue.LDS_SOURCES, count)
        elif counter is Counter.LOAD and self._only_loads():
            self.trim(Queue.VECTOR_ADDRESSES, count)
        for queue in self.queues[counter]:
            self.trim(queue, count)

    def _only_loads(self) -> bool:
        unanswered = self.unions.get(Queue.VECTOR_ADDRESSES, 0) & UNANSWERED
        return not unanswered and Queue.STORES not in self.masks

    def owe(self, counter: Counter, count: int) -> None:
        """Mark what a wait would have completed, had it stayed."""
        for queue in self.queues[counter]:
            masks = self.masks.get(queue, [])
            if len(masks) > count and not (count and queue in UNORDERED):
                for at in range(len(masks) - count):
                    masks[at] |= (masks[at] & KINDS) << OWED
                self.unions[queue] = _union(masks)
                self.pending |= self.unions[queue]
