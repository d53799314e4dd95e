"""A for its whole K straight to registers, and B's columns through LDS, a block at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.plan import Plan
from gemmsmith.ir.registers import M0, File
from gemmsmith.lang import Buffer, GlobalTile, Kernel, Kind, Lds, Value
from gemmsmith.lang.buffers import LARGEST, InBuffer
from gemmsmith.lang.copies import load_to_lds_after
from gemmsmith.lang.tile.feed.direct import DirectFeed
from gemmsmith.lang.tile.feed.forecast import CACHE_LINE
from gemmsmith.lang.tile.feed.lds_layout import LdsBuffers, as_in_memory
from gemmsmith.lang.tile.feed.packed import PackedFeed
from gemmsmith.lang.tile.layouts import WIDEST_ACCESS, as_value
from gemmsmith.lang.tile.memory import MemoryTile, in_bytes
from gemmsmith.lang.tile.tiling import ROW, K

_WORDS = WIDEST_ACCESS // 4
_SCALE_BYTES = 4


def _packed(plan: Plan, argument: str) -> PackedFeed | None:
    return next((each for each in plan.packed_inputs if each.argument == argument), None)


def _chunks(job: Job, feed: PackedFeed, first: Value, tiles: Value | int, blocks: int) -> Buffer:
    """Of a packed buffer, from that tile on."""
    size = blocks * feed.chunk_bytes
    return Buffer(first.times_wide(size, plus=job.strided(feed.argument)), tiles * size)


def _rows(tile: MemoryTile, length: int) -> tuple[Buffer, Value]:
    """The buffer ends with the last row's last element. Also the bytes from one row to the next."""
    assert isinstance(tile, GlobalTile)
    pitch = in_bytes(tile.stride, tile.format)
    return Buffer(tile.address, (tile.shape[0] - 1) * pitch + length * tile.format.bits // 8), pitch


def load_resident(plan: Plan, job: Job, tile: MemoryTile, blocks: int) -> list[list[Value]]:
    """The fragments of each step, for so many of the plan's blocks. AGPRs are filled first."""
    k, operand = job.k, plan.tiling.a
    size = operand.fragment.registers
    count = blocks * operand.steps * operand.count
    in_agprs = min(count, k.target.agprs // size)
    shares = {File.AGPR: in_agprs, File.VGPR: count - in_agprs}
    runs = [
        k.registers(share * size, "a_resident", file) for file, share in shares.items() if share
    ]
    fragments = [fragment for run in runs for fragment in run.split(size)]
    pieces = [piece for fragment in fragments for piece in fragment.split(_WORDS)]
    if feed := _packed(plan, "a"):
        lanes = as_value(k, feed.threads.rank(k.thread) * WIDEST_ACCESS)
        place = _chunks(job, feed, job.spans["a"].index, 1, blocks).at(lanes)
        for number, piece in enumerate(pieces):
            with k.scope():
                (place + number * k.threads * WIDEST_ACCESS).load(WIDEST_ACCESS, into=piece)
    else:
        direct, form = DirectFeed(replace(operand, block_k=blocks * operand.block_k)), tile.format
        buffer, pitch = _rows(tile, direct.operand.block_k)
        row, along = (as_value(k, operand.threads(k.thread, axis)) for axis in (ROW, K))
        own = row * pitch + in_bytes(along, form)
        for number, word in enumerate(direct.first_registers):
            place = buffer.at(own + pitch * direct.loads(number, ROW))
            place += direct.loads(number, K) * form.bits // 8
            place.load(WIDEST_ACCESS, into=pieces[word // _WORDS])
    return [fragments[at : at + operand.count] for at in range(0, count, operand.count)]


def load_resident_scales(plan: Plan, job: Job, tile: MemoryTile, blocks: int) -> Value:
    """Of a wave's rows, which lie in one block of rows. Each lane loads one step's."""
    k, scales = job.k, plan.problem.a.product_scales
    assert scales is not None
    if feed := _packed(plan, "a_scales"):
        buffer = _chunks(job, feed, job.spans["a"].index, 1, blocks)
        offset = k.lane * feed.chunk_bytes + k.wave * _SCALE_BYTES
    else:
        assert tile.scales is not None
        buffer, pitch = _rows(tile.scales.matrix, blocks)
        row = (k.wave * plan.tiling.a.wave_extent + tile.scales.rows_before) // scales.rows
        offset = k.lane.min(blocks - 1) * _SCALE_BYTES + row * pitch
    return buffer.at(offset).load(Kind.F32)


class Piece(NamedTuple):
    """Where in a block each thread loads from."""

    lanes: Value
    offset: int = 0


@dataclass(eq=False)
class Conveyor:
    """Brings blocks of columns to LDS. The threads' loads of a piece lie side by side there.

    A block past the last column is out of the buffer's range, and costs no traffic.
    """

    k: Kernel
    source: Buffer
    position: Callable[[Value], Value]
    """In the source, of the block that begins at a column."""
    pieces: Sequence[Piece]
    width: int
    buffers: Sequence[Lds]
    is_staged: bool

    def __post_init__(self) -> None:
        k, words = self.k, self.width // 4
        own = k.thread if self.is_staged else k.wave * k.target.wave_size
        self._own = own * self.width
        if self.is_staged:
            self._staging = k.registers(len(self.pieces) * words, "b_staged").split(words)

    def places(self, column: Value) -> list[InBuffer]:
        position = self.position(column)
        return [self.source.at(lanes + position) + offset for lanes, offset in self.pieces]

    def _destination(self, block: int, piece: int) -> Lds:
        buffer = self.buffers[block % len(self.buffers)]
        return buffer.at(self._own) + piece * self.k.threads * self.width

    def load(self, place: InBuffer, block: int, piece: int) -> None:
        if self.is_staged:
            place.load(self.width, into=self._staging[piece])
            return
        # The instruction's offset moves the address in LDS too.
        destination = self._destination(block, piece)
        replace(destination, offset=destination.offset - place.offset).start_into(M0, "a load")
        load_to_lds_after(replace(place, offset=0), destination.region, self.width, place.offset)

    def write(self, block: int, piece: int) -> None:
        if self.is_staged:
            self._destination(block, piece).store(self._staging[piece])


class Columns:
    """B's elements. A block lies in LDS as if each 128 bytes of its K were further rows."""

    def __init__(self, plan: Plan, job: Job, tile: MemoryTile) -> None:
        resident = plan.resident
        assert resident is not None
        k, operand = job.k, plan.tiling.b
        self._columns, self._steps = resident.columns, operand.steps
        rows, blocks = resident.columns * operand.fragment.rows, resident.k // operand.block_k
        stacked = replace(operand, extent=rows * blocks)
        layout = as_in_memory(k.target, stacked, resident.buffers).swizzled(granule=WIDEST_ACCESS)
        self._lds = LdsBuffers(k, layout)
        source, pitch = _rows(tile, resident.k)
        pieces = []
        for start in range(0, layout.size, k.threads * WIDEST_ACCESS):
            # The swizzle is for one fragment's rows, and so repeats from piece to piece.
            line, byte = divmod(layout.swizzle(k.thread * WIDEST_ACCESS), CACHE_LINE)
            block, row = divmod(start // CACHE_LINE, rows)
            lanes = (line % rows + row) * pitch + (line // rows * CACHE_LINE + byte)
            pieces.append(Piece(lanes.named("b_offset"), block * CACHE_LINE))
        given = pieces, WIDEST_ACCESS, self._lds.buffers, resident.is_staged
        self.conveyor = Conveyor(k, source, lambda column: column * pitch, *given)

    def prepare(self) -> None:
        self._lds.prepare_reads()

    def read(self, block: int, column: int, step: int, into: Value) -> None:
        part, within = divmod(step, self._steps)
        self._lds.read(block, within, part * self._columns + column, into)


class ColumnScales:
    """B's block scales. In LDS, those of one step lie side by side."""

    def __init__(self, plan: Plan, job: Job, tile: MemoryTile) -> None:
        resident = plan.resident
        assert resident is not None
        k, operand, span = job.k, plan.tiling.b, job.spans["b"]
        self._k, self._side = k, operand.fragment.rows
        self._rows, blocks = resident.columns * self._side, resident.k // operand.block_k
        starts = range(0, self._rows * blocks, k.threads)
        own = [divmod(k.thread + start, self._rows) for start in starts]
        if feed := _packed(plan, "b_scales"):
            first, before = divmod(span.first, operand.extent)
            source = _chunks(
                job, feed, first, (before + span.rows).ceil_div(operand.extent), blocks
            )
            items = feed.vector.then(feed.threads.distinct()).then(feed.repeats)

            def position(column: Value) -> Value:
                tiles, row = divmod(before + column, operand.extent)
                place: Value = tiles * (blocks * feed.chunk_bytes) + in_chunk(row)
                return place

            def in_chunk(row: Value) -> Value:
                return as_value(k, items.index_of(row=row)) * _SCALE_BYTES

            offsets = [block * feed.chunk_bytes + in_chunk(row) for block, row in own]
        else:
            assert tile.scales is not None
            source, pitch = _rows(tile.scales.matrix, blocks)

            def position(column: Value) -> Value:
                place: Value = column * pitch
                return place

            offsets = [row * pitch + block * _SCALE_BYTES for block, row in own]
        pairs = zip(offsets, own, strict=True)
        pieces = [Piece(at.where(block < blocks, LARGEST)) for at, (block, _) in pairs]
        size = len(pieces) * k.threads * _SCALE_BYTES
        buffers = [k.shared(size, f"b_scales{n}") for n in range(resident.buffers)]
        given = pieces, _SCALE_BYTES, buffers, resident.is_staged
        self.conveyor = Conveyor(k, source, position, *given)

    def prepare(self) -> None:
        first = self.conveyor.buffers[0].offset
        self._own = (self._k.thread % self._side * _SCALE_BYTES + first).named("b_scales_read")

    def read(self, block: int, column: int, step: int, into: Value) -> None:
        buffers = self.conveyor.buffers
        buffer = buffers[block % len(buffers)]
        offset = (step * self._rows + column * self._side) * _SCALE_BYTES
        offset += buffer.offset - buffers[0].offset
        Lds(self._k, self._own, offset, buffer.region, _SCALE_BYTES).load(_SCALE_BYTES, into=into)
