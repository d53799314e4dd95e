"""Partial sums in a workspace, for tiles that several workgroups share.

A slot holds a tile's accumulators as they lie in the threads, so every access is wide and dense.

Within one kernel nobody need wait. Each wave stores its part and counts itself in at a flag; the
wave that finds it came last adds up all the parts, in their own order, and runs the epilogue. So
the result does not depend on who came last, nothing can deadlock however few workgroups are
resident, and the count, which wraps, leaves the flag at zero for the next launch. The workgroups of
a large tile share that last step: see `owning`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gemmsmith.gemm.arrivals import count_arrival
from gemmsmith.gemm.job import Job, Share
from gemmsmith.gemm.sink.exchange import piece_size, pieces
from gemmsmith.index.layout import Layout
from gemmsmith.lang import Buffer, Condition, Global, Kernel, Value
from gemmsmith.lang.buffers import LARGEST
from gemmsmith.lang.convert import kind_of
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.mac.base import Accumulators
from gemmsmith.lang.tile.tiling import SLICE, Tiling
from gemmsmith.spec.formats import Format

REDUCTIONS = ("fused", "workspace", "atomic")
_REGISTERS_IN_FLIGHT = 128
_WHOLE_IN_FLIGHT = 96
"""Registers. More would fill a compute unit's misses in flight, and so save no trip."""
_OTHER_REGISTERS = 64
_BESIDE_PARTS = 16
"""Registers that are in use while parts are added up."""
_LEAST_OWNED = 20 << 10
_LEAST_SPARE = 32
"""Registers to add up parts at all, besides three columns of them."""


def gathering_room(column_words: Column, spare: Column) -> Column:
    return np.minimum(spare - 2 * column_words - _OTHER_REGISTERS, _REGISTERS_IN_FLIGHT)


def parts_in_flight(parts: Column, column_words: Column, spare: Column) -> Column:
    """How many the last wave loads at once, with `spare` registers besides its accumulators."""
    trips = -(-parts // np.maximum(gathering_room(column_words, spare) // column_words, 1))
    return -(-parts // trips)


def columns_in_flight(parts: Column, words: Column, columns: Column, spare: Column) -> Column:
    """All of a small tile's, so that it takes one trip to memory. Else one."""
    room = np.minimum(gathering_room(words, spare), _WHOLE_IN_FLIGHT)
    return np.where(parts * columns * words <= room, columns, 1)


def gathering_registers(
    parts: Column, column_words: Column, columns: Column, spare: Column
) -> Column:
    """Expected while the parts are added up, with the accumulators."""
    in_flight = parts_in_flight(parts, column_words, spare)
    in_flight = in_flight * columns_in_flight(parts, column_words, columns, spare)
    return (columns + in_flight + 2) * column_words + _BESIDE_PARTS


def can_gather(column_words: Column, spare: Column) -> Column:
    return spare >= _LEAST_SPARE + 3 * column_words


def has_owners(slot: Column, waves: Column, slices: Column) -> Column:
    """Whether a split tile of so many bytes is worth an owner's wait."""
    return (slot >= _LEAST_OWNED) & (waves > 1) & (slices == 1)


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
    resident: int = 0
    """Workgroups that the device runs at once. With 0 no part of a tile has an owner."""

    @property
    def _threads(self) -> Layout:
        return self.tiling.result_threads.renamed(**{SLICE: None})

    @property
    def column_words(self) -> int:
        return self.tiling.column_registers(self.accumulator_type)

    @property
    def _shape(self) -> tuple[int, int, int, int]:
        return self.parts, self.column_words, self.tiling.b.count, self.spare_registers

    @property
    def registers(self) -> int:
        return int(gathering_registers(*self._shape))

    @property
    def registers_in_flight(self) -> int:
        return self.registers - self.column_words * self.tiling.b.count - _BESIDE_PARTS

    @property
    def is_owned(self) -> bool:
        tiling, can = self.tiling, self.reduction == "fused" and self.resident > 0
        return can and bool(has_owners(self.slot_bytes, tiling.wave_starts.size, tiling.slices))

    @property
    def is_gathered_whole(self) -> bool:
        """Into the accumulators and before the epilogue, rather than a column at a time in it."""
        is_small = columns_in_flight(*self._shape) == self.tiling.b.count
        return self.is_owned or (self.reduction == "fused" and bool(is_small))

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

    def whole_column(self, tiles: Sequence[Value]) -> Value:
        return Value(tiles[0].k, tiles[0].reg._replace(size=self.column_words), tiles[0].kind)

    def flag(self, job: Job) -> Global:
        """At which the waves that share this wave's part of the tile count themselves in."""
        k = job.k
        number = _share(job).flag * self.tiling.wave_starts.size + k.wave
        return Global(number.times_wide(4, plus=k.fetch("flags")))

    def hand_over(self, job: Job, accumulators: Accumulators) -> None:
        k, start = job.k, self.slot(job, _share(job).own_slot)
        buffer = Buffer(start)
        for number, tiles in enumerate(accumulators):
            lanes, runs = self.lane_offset(k), self.runs(self.whole_column(tiles))
            if self.reduction == "atomic":
                self._add_atomically(job, Global(start, lanes), runs)
                start += self.column_bytes
                continue
            if number:
                buffer.advance(self.column_bytes)
            for offset, run in runs:
                (buffer.at(lanes) + offset).store(run, policy=self.policy)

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
        self.lane_offset(job.k)  # Outside the branch, so that gathering has it too.
        with job.k.when(_share(job).parts > 1, "alone"):
            self.hand_over(job, accumulators)

    def finishes(self, job: Job) -> Condition:
        """After `share_out`: whether this wave is the one to finish its part of the tile."""
        k, share = job.k, _share(job)
        to_come = k.variable(share.parts - 1, name="still_to_come")
        with k.when(to_come != 0, "uncounted"):
            to_come.set(to_come - count_arrival(k, self.flag(job), to_come))
        return to_come == 0


def _share(job: Job) -> Share:
    assert job.share is not None
    return job.share
