"""Partial sums in a workspace, for tiles that several workgroups share.

A slot holds a tile's accumulators as they lie in the threads, so every access is wide and dense.

Within one kernel nobody waits. Each wave stores its part and counts itself in at a flag; the wave
that finds it came last adds up all the parts, in their own order, and runs the epilogue. So the
result does not depend on who came last, nothing can deadlock however few workgroups are
resident, and the count, which wraps, leaves the flag at zero for the next launch.
"""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from gemmsmith.gemm.arrivals import count_arrival
from gemmsmith.gemm.job import Job, Share
from gemmsmith.gemm.sink.exchange import piece_size, pieces
from gemmsmith.index.layout import Layout
from gemmsmith.lang import Buffer, Condition, Global, Kernel, Kind, Value
from gemmsmith.lang.buffers import LARGEST, InBuffer
from gemmsmith.lang.convert import kind_of
from gemmsmith.lang.fences import wait_for_stores
from gemmsmith.lang.pairs import as_pair
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.mac.base import Accumulators
from gemmsmith.lang.tile.tiling import SLICE, Tiling
from gemmsmith.spec.formats import Format

REDUCTIONS = ("fused", "workspace", "atomic")
_REGISTERS_IN_FLIGHT = 128
_OTHER_REGISTERS = 64
_BESIDE_PARTS = 16
"""Registers that are in use while parts are added up."""
_LEAST_SPARE = 32
"""Registers to add up parts at all, besides three columns of them."""


def _gathering_room(column_words: Column, spare: Column) -> Column:
    return np.minimum(spare - 2 * column_words - _OTHER_REGISTERS, _REGISTERS_IN_FLIGHT)


def parts_in_flight(parts: Column, column_words: Column, spare: Column) -> Column:
    """How many the last wave loads at once, with `spare` registers besides its accumulators."""
    trips = -(-parts // np.maximum(_gathering_room(column_words, spare) // column_words, 1))
    return -(-parts // trips)


def gathering_registers(in_flight: Column, column_words: Column) -> Column:
    """Expected besides the accumulators, with that many parts in flight."""
    return (in_flight + 2) * column_words + _BESIDE_PARTS


def can_gather(column_words: Column, spare: Column) -> Column:
    return spare >= _LEAST_SPARE + 3 * column_words


def slot_bytes(tile_m: Column, tile_n: Column, accumulator_type: Format) -> Column:
    return tile_m * tile_n * accumulator_type.bits // 8


@dataclass(frozen=True)
class Partials:
    tiling: Tiling
    accumulator_type: Format
    reduction: str
    """One of `REDUCTIONS`. All but `fused` leave the epilogue to a second kernel."""
    parts: int
    """How many a tile is expected to have. Any number works."""
    spare_registers: int

    @property
    def _threads(self) -> Layout:
        return self.tiling.result_threads.renamed(**{SLICE: None})

    @property
    def column_words(self) -> int:
        return self.tiling.column_registers(self.accumulator_type)

    @property
    def registers(self) -> int:
        """Expected while the parts are added up, with the accumulators."""
        words = self.column_words
        in_flight = parts_in_flight(self.parts, words, self.spare_registers)
        return int(words * self.tiling.b.count + gathering_registers(in_flight, words))

    @property
    def column_bytes(self) -> int:
        return self.slot_bytes // self.tiling.b.count

    @property
    def slot_bytes(self) -> int:
        size: int = slot_bytes(self.tiling.a.extent, self.tiling.b.extent, self.accumulator_type)
        return size

    @property
    def policy(self) -> str | None:
        return "device" if self.reduction == "fused" else None

    @property
    def _width(self) -> int:
        return 4 * piece_size(self.column_words)

    def lane_offset(self, k: Kernel) -> Value:
        """In a column of a slot."""
        offset = as_value(k, self._threads.rank(k.thread)).per_lane() * self._width
        slice_number = self.tiling.result_threads(k.thread, SLICE)
        return (
            offset.where(slice_number == 0, LARGEST) if isinstance(slice_number, Value) else offset
        )

    def runs(self, column: Value) -> list[tuple[int, Value]]:
        """Each piece's distance from the lane's offset, and its registers."""
        stride = self._width * self._threads.distinct().size
        return [(index * stride, run) for index, run in enumerate(pieces(column))]

    def slot(self, job: Job, slot: Value) -> Value:
        return slot.times_wide(self.slot_bytes, plus=job.k.fetch("partials"))

    def hand_over(self, job: Job, accumulators: Accumulators) -> None:
        k, start = job.k, self.slot(job, _share(job).own_slot)
        buffer = Buffer(start)
        for tiles in accumulators:
            column = Value(k, tiles[0].reg._replace(size=self.column_words), tiles[0].kind)
            lanes, runs = self.lane_offset(k), self.runs(column)
            if self.reduction == "atomic":
                self._add_atomically(job, Global(start, lanes), runs)
                start += self.column_bytes
                continue
            for offset, run in runs:
                (buffer.at(lanes) + offset).store(run, policy=self.policy)
            buffer.advance(self.column_bytes)

    def _add_atomically(self, job: Job, place: Global, runs: list[tuple[int, Value]]) -> None:
        kind = kind_of(self.accumulator_type)
        assert place.lane_offset is not None
        with job.k.when(place.lane_offset != LARGEST):
            lanes = place.address + place.lane_offset
            for offset, run in runs:
                for word in range(0, run.reg.size, kind.size):
                    number = run.part(word, kind.size, kind).per_lane()
                    job.k.atomic("add", Global(lanes + offset) + 4 * word, number)

    def share_out(self, job: Job, accumulators: Accumulators) -> None:
        job.k.section("If the tile is shared, hand these partial sums over")
        with job.k.when(_share(job).parts > 1, "alone"):
            self.hand_over(job, accumulators)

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


class Gathering:
    """Adds up a shared tile's parts in their order, a column at a time.

    Where registers allow, a column's first parts are loaded while the one before it is stored.
    """

    def __init__(self, partials: Partials, job: Job) -> None:
        self.partials, self.job, self.k, self.share = partials, job, job.k, _share(job)
        words, spare = partials.column_words, partials.spare_registers
        self._is_atomic = partials.reduction == "atomic"
        self._together = (
            1 if self._is_atomic else int(parts_in_flight(partials.parts, words, spare))
        )
        self._columns = partials.tiling.b.count
        self._first = Buffer(partials.slot(job, self.share.first_slot))
        self._others = (
            self._slots(as_value(job.k, 1), self._together - 1) if self._together > 1 else None
        )
        self._ahead = None
        if self._columns > 1 and _gathering_room(words, spare) >= words:
            self._ahead = self._registers()
            with (
                self.k.when(self.share.parts > 1, "nothing_to_gather")
                if partials.reduction == "fused"
                else nullcontext()
            ):
                self._load(self._first_parts(as_value(job.k, 0)), self._ahead)

    def _registers(self) -> list[Value]:
        return [self.k.registers(self.partials.column_words) for _ in range(self._together)]

    def _slots(self, first: Value, most: int) -> Buffer:
        """Of the parts from `first` on, which is not 0. Those past the last read as zero."""
        size = (self.share.parts - first).min(most) * self.partials.slot_bytes
        return Buffer(self.partials.slot(self.job, self.share.second_slot + first - 1), size)

    def _places(self, slots: Buffer, count: int, column: Value) -> list[InBuffer]:
        partials = self.partials
        start = slots.at(partials.lane_offset(self.k) + column * partials.column_bytes)
        return [start + number * partials.slot_bytes for number in range(count)]

    def _first_parts(self, column: Value) -> list[InBuffer]:
        others = self._places(self._others, self._together - 1, column) if self._others else []
        return [*self._places(self._first, 1, column), *others]

    def _load(self, places: list[InBuffer], into: list[Value]) -> None:
        for place, registers in zip(places, into, strict=True):
            with self.k.scope():
                for offset, run in self.partials.runs(registers):
                    (place + offset).load(4 * run.reg.size, into=run, policy=self.partials.policy)

    def add_up(self, column: Value, totals: list[Value]) -> None:
        """Set `totals`, in the accumulators' order, to the sum of all parts of a column."""
        k, share, together = self.k, self.share, self._together
        loaded = self._ahead or self._registers()
        if not self._ahead:
            self._load(self._first_parts(column), loaded)
        size = totals[0].reg.size
        first, *others = (registers.split(size) for registers in loaded)
        if others:
            _add(totals, first, others.pop(0))
        else:
            for total, number in zip(totals, first, strict=True):
                total.set(number.view(total.kind))
        for addends in others:
            _add(totals, totals, addends)
        if self._is_atomic:
            self._clear(column, loaded[0])
        else:
            with k.when(share.parts > together, "gathered", rare=self.partials.parts <= together):
                self._add_the_rest(column, totals, loaded)
        if self._ahead:
            with k.when(column < self._columns - 1, "last_column"):
                self._load(self._first_parts(column + 1), loaded)

    def _add_the_rest(self, column: Value, totals: list[Value], loaded: list[Value]) -> None:
        k, together = self.k, self._together
        part = k.variable(together, name="part")
        with k.loop("add_parts") as loop:
            self._load(self._places(self._slots(part, together), together, column), loaded)
            for registers in loaded:
                _add(totals, totals, registers.split(totals[0].reg.size))
            part.set(part + together)
            loop.repeat_if(part < self.share.parts)

    def _clear(self, column: Value, like: Value) -> None:
        """The next launch adds into the slot again."""
        runs = self.partials.runs(like)
        zeros = self.k.registers(runs[0][1].reg.size)
        zeros.set(0)
        for offset, _ in runs:
            (self._first_parts(column)[0] + offset).store(zeros)


def _add(totals: list[Value], left: list[Value], right: list[Value]) -> None:
    k, kind = totals[0].k, totals[0].kind
    for first in range(0, len(totals), 2):
        twos = [each[first : first + 2] for each in (totals, left, right)]
        pairs = [as_pair(*two) for two in twos] if kind is Kind.F32 and len(twos[0]) == 2 else []
        if pairs and all(pairs):
            k.valu("v_pk_add_f32", *filter(None, pairs[1:]), into=pairs[0])
            continue
        for total, x, y in zip(*twos, strict=True):
            total.set(x.view(kind) + y.view(kind))


def _share(job: Job) -> Share:
    assert job.share is not None
    return job.share
