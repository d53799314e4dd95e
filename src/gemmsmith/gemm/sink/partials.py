"""Partial sums in a workspace, for tiles that several workgroups share.

A slot holds a tile's accumulators as they lie in the threads, so every access is wide and dense.

Within one kernel nobody waits. Each wave stores its part and counts itself in at a flag; the wave
that finds it came last adds up all the parts, in their own order, and runs the epilogue. So the
result does not depend on who came last, nothing can deadlock however few workgroups are
resident, and the count, which wraps, leaves the flag at zero for the next launch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gemmsmith.gemm.job import Job, Share, as_value
from gemmsmith.gemm.mac.base import Sums
from gemmsmith.gemm.sink.exchange import pieces
from gemmsmith.gemm.tiling import SLICE, Tiling
from gemmsmith.index.layout import Layout
from gemmsmith.lang import Buffer, Condition, Global, Value
from gemmsmith.lang.atomics import atomic_add, count_arrival, wait_for_stores
from gemmsmith.lang.buffers import LARGEST
from gemmsmith.lang.convert import kind_of
from gemmsmith.spec.formats import Format

REDUCTIONS = ("fused", "workspace", "atomic")
_REGISTERS_IN_FLIGHT = 128
_OTHER_REGISTERS = 64


def parts_in_flight(parts: Any, column_words: Any, spare: Any) -> Any:
    """How many the last wave loads at once, with `spare` registers besides its sums."""
    room = np.minimum(spare - 2 * column_words - _OTHER_REGISTERS, _REGISTERS_IN_FLIGHT)
    trips = -(-parts // np.maximum(room // column_words, 1))
    return -(-parts // trips)


@dataclass(frozen=True)
class Partials:
    tiling: Tiling
    sums: Format
    reduction: str
    """One of `REDUCTIONS`. All but `fused` leave the epilogue to a second kernel."""
    parts: int
    """How many a tile is expected to have. Any number works."""
    spare_registers: int

    @property
    def _threads(self) -> Layout:
        return self.tiling.result_threads.renamed(**{SLICE: None})

    @property
    def _column_words(self) -> int:
        return self.tiling.column_registers(self.sums)

    @property
    def _column_bytes(self) -> int:
        return 4 * self._column_words * self._threads.distinct().size

    @property
    def slot_bytes(self) -> int:
        return self._column_bytes * self.tiling.b.count

    @property
    def _policy(self) -> str | None:
        return "device" if self.reduction == "fused" else None

    def _places(self, job: Job, column: Value) -> tuple[Value, list[tuple[int, Value]]]:
        """A thread's offset in a column of a slot, and each piece's registers with their own."""
        k, runs = job.k, pieces(column)
        width = 4 * runs[0].reg.size
        offset = as_value(k, self._threads.rank(k.thread)).per_lane() * width
        slice_number = self.tiling.result_threads(k.thread, SLICE)
        if isinstance(slice_number, Value):
            offset = offset.where(slice_number == 0, LARGEST)
        stride = width * self._threads.distinct().size
        return offset, [(index * stride, run) for index, run in enumerate(runs)]

    def _slot(self, job: Job, slot: Value) -> Value:
        return slot.times_wide(self.slot_bytes, plus=job.k.fetch("partials"))

    def hand_over(self, job: Job, sums: Sums) -> None:
        k, start = job.k, self._slot(job, _share(job).own_slot)
        buffer = Buffer(start)
        for tiles in sums:
            column = Value(k, tiles[0].reg._replace(size=self._column_words), tiles[0].kind)
            lanes, runs = self._places(job, column)
            if self.reduction == "atomic":
                self._add_atomically(job, Global(start, lanes), runs)
                start += self._column_bytes
                continue
            for offset, run in runs:
                (buffer.at(lanes) + offset).store(run, policy=self._policy)
            buffer.advance(self._column_bytes)

    def _add_atomically(self, job: Job, place: Global, runs: list[tuple[int, Value]]) -> None:
        kind = kind_of(self.sums)
        assert place.lane_offset is not None
        with job.k.when(place.lane_offset != LARGEST):
            lanes = place.address + place.lane_offset
            for offset, run in runs:
                for word in range(0, run.reg.size, kind.size):
                    number = run.part(word, kind.size, kind).per_lane()
                    atomic_add(job.k, Global(lanes + offset) + 4 * word, number)

    def share_out(self, job: Job, sums: Sums) -> None:
        job.k.section("If the tile is shared, hand these sums over")
        with job.k.when(_share(job).parts > 1, "alone"):
            self.hand_over(job, sums)

    def finishes(self, job: Job) -> Condition:
        """After `share_out`: whether this wave is the one to finish its part of the tile."""
        k, share = job.k, _share(job)
        before = k.variable(0, name="arrived_before")
        with k.when(share.parts > 1, "uncounted"):
            flag = share.flag * self.tiling.wave_starts.size + k.wave
            place = Global(flag.times_wide(4, plus=k.fetch("flags")))
            wait_for_stores(k)
            before.set(count_arrival(k, place, share.parts - 1))
        return before + 1 == share.parts

    def add_up(self, job: Job, column: Value, totals: list[Value]) -> None:
        """Set `totals`, in the accumulators' order, to the sum of all parts of a column."""
        k, share, kind = job.k, _share(job), kind_of(self.sums)
        together = int(parts_in_flight(self.parts, self._column_words, self.spare_registers))
        if self.reduction == "atomic":
            together = 1
        for total in totals:
            total.set(0)
        part = k.variable(0, name="part")
        with k.loop("add_parts") as loop:
            loaded = [k.registers(self._column_words) for _ in range(together)]
            for ahead, registers in enumerate(loaded):
                number = part + ahead
                slot = share.first_slot.where(number == 0, share.second_slot + number - 1)
                buffer = Buffer(self._slot(job, slot) + column * self._column_bytes)
                buffer.empty_unless(number < share.parts)
                lanes, runs = self._places(job, registers)
                for offset, run in runs:
                    (buffer.at(lanes) + offset).load(
                        4 * run.reg.size, into=run, policy=self._policy
                    )
            for registers in loaded:
                for total, addend in zip(totals, registers.split(kind.size), strict=True):
                    total.set(total + addend.view(kind))
            if self.reduction == "atomic":
                zeros = k.registers(runs[0][1].reg.size)
                zeros.set(0)
                for offset, _ in runs:
                    (buffer.at(lanes) + offset).store(zeros)
            part.set(part + together)
            loop.repeat_if(part < share.parts)


def _share(job: Job) -> Share:
    assert job.share is not None
    return job.share
