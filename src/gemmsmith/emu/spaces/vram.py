"""Device memory: buffers at addresses, with wide gaps so that a stray access hits nothing."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from gemmsmith.emu.batch import Flags
from gemmsmith.emu.buffer import Buffer, Bytes, scatter
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.checks.global_races import BufferRaces
from gemmsmith.emu.checks.replicas import Replicas
from gemmsmith.emu.checks.shadow import Events
from gemmsmith.emu.core.access import Access, Data, Pieces, Update, no_data
from gemmsmith.emu.core.report import Halt
from gemmsmith.emu.core.run import Run
from gemmsmith.emu.spaces.updates import apply_in_turn, require_aligned
from gemmsmith.emu.spaces.widening import overhang, past_the_end, unusable
from gemmsmith.errors import GemmsmithError

_GAP = 1 << 34
_FIRST_ADDRESS = (1 << 40) + (1 << 28)
_ADDRESS_LIMIT = 1 << 48
_MAPPED_SLACK = 1 << 21  # drivers map memory in blocks of this size, so a GPU reads on unharmed


@dataclass
class Traffic:
    """Bytes that the waves asked for, before any cache."""

    read: int = 0
    written: int = 0


@dataclass(eq=False)
class _Region:
    buffer: Buffer
    address: int
    name: str
    traffic: Traffic
    races: BufferRaces | None = None
    defined: Buffer | None = None  # for scratch under the checker: a mask of the bits with values


class Vram:
    """The address space of one run."""

    def __init__(self, run: Run, replicas: Replicas | None = None) -> None:
        self._run, self._replicas = run, replicas
        self._regions: dict[Buffer, _Region] = {}
        self._ordered: list[_Region] = []
        self._borders: list[int] = []  # an address between two of these is nearest to one region
        self._events = Events(partial(run.spend, purpose="the race records of memory"))
        self.changes = 0  # grows whenever memory may have changed

    def map(self, buffer: Buffer, name: str = "a buffer", *, private: bool = False) -> int:
        """Give a buffer, and those it points at, an address. Scratch is `private`."""
        if buffer in self._regions:
            return self._regions[buffer].address
        address = self._free_address(buffer) if buffer.address is None else buffer.address
        region = _Region(buffer, address, buffer.name or name, Traffic())
        if self._run.check and private:
            region.defined = Buffer(buffer.size)
        elif self._run.check and not buffer.host:
            spend = partial(self._run.spend, purpose=f"the race records of {region.name}")
            region.races = BufferRaces(buffer, region.name, self._events, self._replicas, spend)
        self._regions[buffer] = region
        place = bisect_right(self._ordered, address, key=attrgetter("address"))
        self._ordered.insert(place, region)
        self._borders.insert(place, 0)
        self._draw_borders(place)
        for offset, (target, start) in buffer.pointers.items():
            buffer.write(offset, (self.map(target) + start).to_bytes(8, "little"))
        return address

    def unmap(self, buffer: Buffer) -> None:
        """Free a buffer's addresses."""
        place = self._ordered.index(self._regions.pop(buffer))
        del self._borders[place], self._ordered[place]
        self._draw_borders(place)

    def _free_address(self, buffer: Buffer) -> int:
        last = next((each for each in reversed(self._ordered) if each.buffer.address is None), None)
        address = last.address + (last.buffer.size // _GAP + 2) * _GAP if last else _FIRST_ADDRESS
        if address + buffer.size > _ADDRESS_LIMIT:
            raise GemmsmithError(
                "the buffers do not fit a 48-bit address space. Use fewer or smaller ones."
            )
        return address

    def _draw_borders(self, changed: int) -> None:
        for place in range(max(changed, 1), min(changed + 2, len(self._ordered))):
            below, above = self._ordered[place - 1 : place + 1]
            end = below.address + below.buffer.size
            if end > above.address:
                raise GemmsmithError(f"{below.name} overlaps {above.name}. Give other addresses.")
            self._borders[place] = max((end + above.address + 1) // 2, above.address - _GAP // 2)

    def traffic(self) -> dict[Buffer, Traffic]:
        """What was asked of each buffer."""
        return {buffer: region.traffic for buffer, region in self._regions.items()}

    def load(self, batch: Checked, access: Access) -> Data:
        """Pieces that are off, or outside every buffer, read as zero."""
        values = undefined = None
        source = "scratch"
        spare = self._replicas.undefined_rows(batch) if self._replicas else None
        for region, pieces in self._resolve(batch, access, "load"):
            region.traffic.read += len(pieces.places) * pieces.size
            if region.races and spare is not None:
                if len((used := pieces.keep(~spare[pieces.rows])).places):
                    region.races.read(batch, used)
                marks = np.repeat(spare[pieces.rows, None] * np.uint8(255), pieces.size, axis=1)
                undefined = pieces.spread(marks, batch.count, undefined)
            elif region.races:
                region.races.read(batch, pieces)
            if region.defined:
                undefined = pieces.spread(
                    ~region.defined.gather(pieces.places, pieces.size), batch.count
                )
            if (past := unusable(batch, pieces, region.buffer.size)) is not None:
                marks = pieces.spread(past * np.uint8(255), batch.count)
                undefined = marks if undefined is None else marks | undefined
                source = f"past the end of {region.name}"
            if batch.op.coherent and not batch.polled:
                batch.polled = pieces.one_word_a_wave()
            loaded = region.buffer.gather(pieces.places, pieces.size)
            values = pieces.spread(loaded, batch.count, values)
        if undefined is not None and not undefined.any():
            undefined = None
        return Data(no_data(access) if values is None else values, undefined, source)

    def store(self, batch: Checked, access: Access, data: Data) -> None:
        """Pieces outside every buffer are dropped."""
        for region, pieces in self._resolve(batch, access, "store"):
            values = pieces.take(data.values)
            region.traffic.written += values.size
            if region.defined:
                marks = (
                    np.zeros_like(values) if data.undefined is None else pieces.take(data.undefined)
                )
                self._write(region.defined, pieces, ~marks)
            elif not region.buffer.host:
                _require_defined(batch, pieces, data)
            if region.races:
                if self._replicas and region.traffic.read:
                    self._replicas.before_writing(region.buffer)
                region.races.write(batch, pieces, values)
            self._write(region.buffer, pieces, values)
            self.changes += 1

    def update(self, batch: Checked, access: Access, update: Update, operands: Data) -> Data:
        """Apply an atomic operation piece by piece, and return what each found."""
        found = None
        for region, pieces in self._resolve(batch, access, "atomic"):
            require_aligned(batch, pieces)
            _require_defined(batch, pieces, operands)
            region.traffic.read += len(pieces.places) * pieces.size
            region.traffic.written += len(pieces.places) * pieces.size
            if region.races:
                if self._replicas:
                    self._replicas.before_writing(region.buffer)
                region.races.write(batch, pieces, None)
            located = self._allocate(region.buffer, pieces)
            old, changed = apply_in_turn(region.buffer.storage, located, update, operands.values)
            found = pieces.spread(old, batch.count, found)
            if region.buffer.size % pieces.size:
                self._undo_past_the_end(batch, region, pieces, old)
            self.changes += changed
            if region.buffer.host:
                region.buffer.host()
            is_lock = "swap" in batch.op.inst.name and not np.ptp(pieces.places)
            batch.wants_lock = is_lock and not changed
            batch.polled |= bool(batch.op.writes) and not (is_lock and changed)
        return Data(no_data(access) if found is None else found)

    def _undo_past_the_end(
        self, batch: Checked, region: _Region, pieces: Pieces, old: Bytes
    ) -> None:
        """An atomic on a buffer's last word may not change the bytes that follow the buffer."""
        past = past_the_end(pieces, region.buffer.size)
        last = past[:, -1]
        if len(at := np.flatnonzero(last)[:1]):
            now = region.buffer.gather(pieces.places[at], pieces.size)
            if not np.array_equal(kept := np.where(past[at], old[at], now), now):
                scatter(region.buffer.storage, pieces.places[at], kept)
                self._report_stray(batch, region, pieces.keep(last), "atomic")

    def _write(self, buffer: Buffer, pieces: Pieces, values: Bytes) -> None:
        located = self._allocate(buffer, pieces)
        scatter(buffer.storage, located.places, values.reshape(-1, located.size))

    def _allocate(self, buffer: Buffer, pieces: Pieces) -> Pieces:
        if not buffer.sparse:
            return pieces
        before = buffer.storage.size
        located = pieces.moved(*buffer.locate(pieces.places, pieces.size, allocate=True))
        self._run.spend(buffer.storage.size - before, f"the pages of {buffer.name or 'a buffer'}")
        return located

    def _resolve(self, batch: Checked, access: Access, action: str) -> list[tuple[_Region, Pieces]]:
        """The pieces in each buffer, with their places as offsets. The others are reported."""
        if self._run.observed:
            self._run.accesses.append((f"global {action}", access))
        pieces = access.pieces()
        if not len(pieces.places):
            return []
        lowest, highest = int(pieces.places.min()), int(pieces.places.max())
        region = self._nearest(lowest)
        if (
            region.address <= lowest
            and highest + pieces.size <= region.address + region.buffer.size
        ):
            return [(region, pieces.moved(pieces.places - region.address, pieces.size))]
        parts = []
        nearest = np.searchsorted(self._borders[1:], pieces.places, "right")
        for number in np.unique(nearest).tolist():
            region = self._ordered[number]
            near = pieces.keep(nearest == number)
            near = near.moved(near.places - region.address, near.size)
            outside = (near.places < 0) | (near.places > region.buffer.size - near.size)
            if outside.any() and (outside & ~self._widened(batch, region, near, action)).any():
                self._report_stray(batch, region, near.keep(outside), action)
                if action != "atomic":  # the bytes of a piece that straddles the end still count
                    near = near.moved((near.places[:, None] + np.arange(near.size)).ravel(), 1)
                near = near.keep(
                    (near.places >= 0) & (near.places <= region.buffer.size - near.size)
                )
            if len(near.places):
                parts.append((region, near))
        return parts

    def _widened(self, batch: Checked, region: _Region, pieces: Pieces, action: str) -> Flags:
        """Which lie in the buffer but for what a compiler added."""
        size, buffer = pieces.size, region.buffer
        most = overhang(batch, size, action, lenient=bool(self._replicas) and not buffer.sparse)
        aligned: Flags = (pieces.places + region.address) % size == 0
        return aligned & (pieces.places >= 0) & (pieces.places + size <= buffer.size + most)

    def _nearest(self, address: int) -> _Region:
        return self._ordered[bisect_right(self._borders, address, 1) - 1]

    def _report_stray(self, batch: Checked, region: _Region, stray: Pieces, action: str) -> None:
        size, run = region.buffer.size, self._run
        harmless = (stray.places >= -_MAPPED_SLACK) & (stray.places < size + _MAPPED_SLACK)
        if not run.check and action == "load" and harmless.all():
            return
        worst = int(harmless.argmin())
        offset = int(stray.places[worst])
        if -_GAP // 2 <= offset < size + _GAP // 2:
            where = f"offset {offset:,} of {region.name}, which has {size:,} bytes"
            mend = "Mask the lanes past its edge, or keep them out with the descriptor's range."
            cause = f"the size of the buffer at {region.address}"
            needed = max(int(stray.places.max()) + stray.size, 0) * (offset > 0)
        else:
            where = f"address {(offset + region.address) % (1 << 64):#x}, which is in no buffer"
            mend = "Check the pointer and the launch's arguments."
            cause, needed = "a pointer to nothing", 0
        verb = "reads" if action == "load" else "writes"
        predicate = f"{verb} {stray.size} bytes at {where}. {mend}"
        batch.report("bounds", predicate, int(stray.rows[worst]), cause, needed)
        if not run.check:
            raise Halt


def _require_defined(batch: Checked, pieces: Pieces, data: Data) -> None:
    """Whatever reaches device memory is a result."""
    if data.undefined is None or not batch.cohort.run.check:
        return
    waves, op = batch.count, batch.op
    marks = np.asarray(data.undefined.reshape(waves * pieces.width, -1).any(axis=1))
    undefined = marks if pieces.index is None else marks[pieces.index]
    if undefined.any():
        row = int(pieces.rows[undefined.argmax()])
        batch.undefined.report(batch, op.reads & ~op.steers, "a result", row)
