"""A large split tile, of which each workgroup finishes some waves' part.

If the last workgroup to arrive finished it all, one compute unit would read every part while the
others idled. So each wave's part of the tile has an owner among the tile's workgroups. The owner
keeps its sums in registers, and watches the flag until the others have counted themselves in.

It does so only for a while. Then it hands its sums over as they do, and whoever comes last takes
the owner's place. So nothing can deadlock, and the order of the sum is the same either way: the
owner's part, and then those of the workgroups after it, round the circle.
"""

from collections import deque
from dataclasses import replace

from gemmsmith.gemm.arrivals import await_arrivals, count_arrival
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.lang import Buffer, Condition, Global, Value
from gemmsmith.lang.convert import kind_of
from gemmsmith.lang.pairs import add_numbers
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.mac.base import Accumulators

_LOOKS, _BYTES_A_LOOK = 16, 2048
"""A look at the flag takes a third of a microsecond, in which a busy device stores twice that."""
_UNROLLED_WORDS = 256
"""Of the parts that one turn of the loop adds."""


class Owning:
    def __init__(self, partials: Partials, job: Job, accumulators: Accumulators) -> None:
        assert job.share is not None
        self.partials, self.job, self.k, self.share = partials, job, job.k, job.share
        self.accumulators = accumulators
        self._runs = [
            (number * partials.column_bytes + offset, run)
            for number, tiles in enumerate(accumulators)
            for offset, run in partials.runs(partials.whole_column(tiles))
        ]

    def finishes(self) -> Condition:
        """Whether this wave is the one to finish its part of the tile. If so, it has the sums."""
        k, share = self.k, self.share
        is_last = k.variable(1, name="is_last")
        with k.when(share.parts > 1, "alone"):
            flag = self.partials.flag(self.job)
            self._meet(flag, is_last)
            with k.when(is_last != 0, "handed_over"), remarked(k, "Add the other parts"):
                self._add_others()
                # For the next launch. Loads that came after it would wait for it.
                flag.store(0, policy="device")
        return is_last != 0

    def _meet(self, flag: Global, is_last: Value) -> None:
        k, job, share, partials = self.k, self.job, self.share, self.partials
        assert share.part is not None and share.workgroups is not None
        others = share.parts - 1
        after_owner = share.part - (k.wave % partials.parts).min(others)
        after_owner = after_owner.min(after_owner + share.parts).named("after_owner")
        is_last.set(0)
        with k.when(after_owner == 0, "not_owner"), remarked(k, "The owner awaits the others"):
            # Workgroups that have not started yet are not worth waiting for.
            most = k.constant(_LOOKS + partials.slot_bytes // _BYTES_A_LOOK)
            looks = most.where(share.workgroups <= partials.resident, 1)
            await_arrivals(k, flag, others, looks, is_last)
        with k.when(is_last == 0, "kept"):
            own = replace(share, own_slot=share.first_slot + after_owner)
            partials.hand_over(replace(job, share=own), self.accumulators)
            with k.when(count_arrival(k, flag, others) == others, "not_last", rare=True):
                is_last.set(1)
                with remarked(k, "Take the place of an owner that did not wait"):
                    first = Buffer(partials.slot(job, share.first_slot)).at(partials.lane_offset(k))
                    for offset, run in self._runs:
                        with k.scope():
                            (first + offset).load(
                                4 * run.reg.size, into=run, policy=partials.policy
                            )

    def _add_others(self) -> None:
        k, share, partials = self.k, self.share, self.partials
        words, others = sum(run.reg.size for _, run in self._runs), partials.parts - 1
        turns = -(-others // max(_UNROLLED_WORDS // words, 1))
        together, lanes = -(-others // turns), partials.lane_offset(k)
        room, kind = partials.registers_in_flight, kind_of(partials.accumulator_type)
        in_flight = deque[tuple[Value, Value]]()

        def add_oldest() -> None:
            totals, addends = (each.split(kind.size) for each in in_flight.popleft())
            totals = [each.view(kind) for each in totals]
            add_numbers(totals, totals, addends)

        part = k.variable(1, name="part")
        with k.loop("add_parts") as loop:
            # Parts past the last read as zero.
            size = (share.parts - part).min(together) * partials.slot_bytes
            slots = Buffer(partials.slot(self.job, share.first_slot + part), size).at(lanes)
            for number in range(together):
                for offset, run in self._runs:
                    with k.scope():
                        if (len(in_flight) + 1) * run.reg.size > room:
                            add_oldest()
                        place = slots + (number * partials.slot_bytes + offset)
                        in_flight.append(
                            (run, place.load(4 * run.reg.size, policy=partials.policy))
                        )
            while in_flight:
                add_oldest()
            part.set(part + together)
            loop.repeat_if(part < share.parts)
