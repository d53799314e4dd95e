"""Adding up a shared tile's parts from the workspace, in their own order."""

from collections.abc import Sequence
from contextlib import nullcontext

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.sink.partials import Partials, gathering_room, parts_in_flight
from gemmsmith.ir.registers import File
from gemmsmith.lang import Buffer, Value
from gemmsmith.lang.buffers import LARGEST, InBuffer
from gemmsmith.lang.convert import kind_of
from gemmsmith.lang.pairs import add_numbers
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.mac.base import Accumulators

_Numbers = Sequence[Value]
"""A column's, in the accumulators' order."""


class Gathering:
    """Made before the wave knows whether it is the last, since it emits only addresses.

    Where registers allow, a column's first parts are loaded while the one before it is stored.
    """

    def __init__(self, partials: Partials, job: Job) -> None:
        assert job.share is not None
        self.partials, self.job, self.k, self.share = partials, job, job.k, job.share
        words, spare = partials.column_words, partials.spare_registers
        self._is_atomic = partials.reduction == "atomic"
        self._together = (
            1 if self._is_atomic else int(parts_in_flight(partials.parts, words, spare))
        )
        self._columns = partials.tiling.b.count
        self._lane_offset = partials.lane_offset(self.k)
        self._first = Buffer(partials.slot(job, self.share.first_slot), self._in_first_buffer())
        self._others = None
        if self._together > 1 and self.share.part is None:
            self._others = self._slots(1, self._together - 1)
        self._ahead: list[Value] | None = None

    def _in_first_buffer(self) -> Value | int:
        """Bytes. Where the other slots follow the first, its descriptor serves them too."""
        if self.share.part is None:
            return LARGEST
        size: Value = self.share.parts.min(self._together) * self.partials.slot_bytes
        return size

    def add_up_all(self, accumulators: Accumulators) -> None:
        """Replace the accumulators by the sum of all parts, which are loaded at once."""
        k, kind = self.k, kind_of(self.partials.accumulator_type)
        columns = [as_value(k, number) for number in range(self._columns)]
        own = [[x for tile in tiles for x in tile.split(kind.size)] for tiles in accumulators]
        with k.when(self.share.parts > 1, "nothing_to_gather"):
            loaded = [self._load(self._first_parts(column)) for column in columns]
            totals = own
            if own[0][0].reg.file is File.AGPR:
                totals = [k.registers(self.partials.column_words).split(kind.size) for _ in own]
            self._sum(columns, [[x.view(kind) for x in each] for each in totals], loaded)
            for places, sums in zip(own, totals, strict=True):
                for place, total in zip(places, sums, strict=True):
                    k.move(place.reg, total.reg)

    def start(self) -> None:
        """Before the first `add_up`."""
        partials, words = self.partials, self.partials.column_words
        if self._columns == 1 or gathering_room(words, partials.spare_registers) < words:
            return
        self._ahead = self._registers()
        is_fused = partials.reduction == "fused"
        with self.k.when(self.share.parts > 1, "nothing_to_gather") if is_fused else nullcontext():
            self._load(self._first_parts(as_value(self.k, 0)), self._ahead)

    def add_up(self, column: Value, totals: _Numbers) -> None:
        """Set `totals` to the sum of all parts of a column."""
        loaded = self._ahead or self._load(self._first_parts(column))
        self._sum([column], [totals], [loaded])
        if self._ahead:
            with self.k.when(column < self._columns - 1, "last_column"):
                self._load(self._first_parts(column + 1), loaded)

    def _registers(self) -> list[Value]:
        return [self.k.registers(self.partials.column_words) for _ in range(self._together)]

    def _slots(self, first: Value | int, most: int) -> Buffer:
        """Of the parts from `first` on, which is not 0. Those past the last read as zero."""
        size = (self.share.parts - first).min(most) * self.partials.slot_bytes
        return Buffer(self.partials.slot(self.job, self.share.second_slot + (first - 1)), size)

    def _places(self, slots: Buffer, count: int, column: Value) -> list[InBuffer]:
        partials = self.partials
        start = slots.at(self._lane_offset + column * partials.column_bytes)
        return [start + number * partials.slot_bytes for number in range(count)]

    def _first_parts(self, column: Value) -> list[InBuffer]:
        if not self._others:
            return self._places(self._first, self._together, column)
        others = self._places(self._others, self._together - 1, column)
        return [*self._places(self._first, 1, column), *others]

    def _load(self, places: list[InBuffer], into: list[Value] | None = None) -> list[Value]:
        into = into or self._registers()
        pairs = list(zip(places, into, strict=True))
        # Neighbours within an instruction's reach share their address.
        near = max(self.k.dialect.buffer_offsets.stop // self.partials.slot_bytes, 1)
        for first in range(0, len(pairs), near):
            with self.k.scope():
                for place, registers in pairs[first : first + near]:
                    for offset, run in self.partials.runs(registers):
                        (place + offset).load(
                            4 * run.reg.size, into=run, policy=self.partials.policy
                        )
        return into

    def _sum(
        self, columns: list[Value], totals: Sequence[_Numbers], loaded: list[list[Value]]
    ) -> None:
        """`loaded` has each column's first parts."""
        k, together = self.k, self._together
        for sums, parts in zip(totals, loaded, strict=True):
            first, *others = (registers.split(sums[0].reg.size) for registers in parts)
            if others:
                add_numbers(sums, first, others.pop(0))
            else:
                for total, number in zip(sums, first, strict=True):
                    total.set(number.view(total.kind))
            for addends in others:
                add_numbers(sums, sums, addends)
        if self._is_atomic:
            self._clear(columns[0], loaded[0][0])
            return
        with k.when(self.share.parts > together, "gathered", rare=self.partials.parts <= together):
            part = k.variable(together, name="part")
            with k.loop("add_parts") as loop:
                slots = self._slots(part, together)
                for column, sums, parts in zip(columns, totals, loaded, strict=True):
                    for registers in self._load(self._places(slots, together, column), parts):
                        add_numbers(sums, sums, registers.split(sums[0].reg.size))
                part.set(part + together)
                loop.repeat_if(part < self.share.parts)

    def _clear(self, column: Value, like: Value) -> None:
        """The next launch adds into the slot again."""
        runs = self.partials.runs(like)
        zeros = self.k.registers(runs[0][1].reg.size)
        zeros.set(0)
        for offset, _ in runs:
            (self._first_parts(column)[0] + offset).store(zeros)
