"""The `wait` check of a run: the `queues` of a batch, whose completions the race checks hear of."""

from __future__ import annotations

from collections.abc import Hashable

from gemmsmith.emu.checks.queues import Entry, Queues
from gemmsmith.emu.core.issuing import Completion, Issuing
from gemmsmith.emu.core.report import quote
from gemmsmith.emu.op import Op


class Waits(Queues[Issuing]):
    """The queues of one batch."""

    def outline(self) -> Hashable:
        """Equal for two batches that have the same instructions under way."""
        return frozenset(
            (queue.name, tuple(entry[:2] for entry in entries))
            for queue, entries in self.queues.items()
            if entries
        )

    def join(self, other: Waits) -> None:
        """Take over the completions of a state with the same outline."""
        for queue, entries in other.queues.items():
            for place, theirs in enumerate(entries):
                mine = self.queues[queue][place]
                both = tuple(dict.fromkeys(mine.completions + theirs.completions))
                self.queues[queue][place] = mine._replace(completions=both)

    def issue(self, op: Op, batch: Issuing) -> None:
        """Queue a memory instruction that has just executed."""
        completions, batch.completions = batch.completions, []
        self.enqueue(op, batch, batch.flat_reached, tuple(completions))

    def publish(self, batch: Issuing, name: str) -> None:
        """Let other waves be ordered after this access and those in a queue, with no wait."""
        for completion in self._under_way(batch, name):
            completion.run(batch.waves)

    def arrive(self, batch: Issuing, name: str) -> None:
        """The same, but only for those who hear of the waves' latest arrival at a barrier."""
        for completion in self._under_way(batch, name):
            if completion.arrival:
                completion.arrival(completion.rows_of(batch.waves))

    def _under_way(self, batch: Issuing, name: str) -> list[Completion]:
        queued = self.queues.get(self.counters.queues[name], ())
        return [*batch.completions, *(each for entry in queued for each in entry.completions)]

    def mend(self, completion: Completion) -> str | None:
        """The wait that would complete an instruction now, if it is under way here."""
        for queue, entries in self.queues.items():
            for place, entry in enumerate(entries):
                if completion in entry.completions:
                    return self._spell(queue, place)
        return None

    def _address_of(self, op: Op, issuer: Issuing) -> int:
        return op.inst.address

    def _finish(self, entries: list[Entry], issuer: Issuing) -> None:
        for entry in entries:
            for completion in entry.completions:
                completion.run(issuer.waves)

    def _report(self, issuer: Issuing, earlier: Entry, before: str, after: str) -> None:
        if not issuer.folds("wait"):
            issuer.report("wait", f"{before} {quote(issuer.cohort.code, earlier.op.inst)} {after}")
