"""A tile's image in LDS, and reading fragments from it.

Bank conflicts are computed from the accesses themselves, and so is the number of address
registers: accesses whose lane addresses differ by a constant share one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, lcm
from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.feed.base import Feed, Stream, Sweep
from gemmsmith.gemm.job import as_value
from gemmsmith.gemm.tiling import ROW, K, Port, Side
from gemmsmith.gemm.timetable import Route, Supply
from gemmsmith.index.layout import Layout
from gemmsmith.index.swizzle import Access, Swizzle, best_swizzle, conflicts
from gemmsmith.isa import lds
from gemmsmith.isa.lds import TransposingLoad
from gemmsmith.isa.targets import Target
from gemmsmith.lang import Kernel, Lds, Value

BYTE = "byte"
_NO_SWIZZLE = Swizzle()
_REACH = 1 << 16
"""Of an LDS instruction's immediate offset."""


class Pattern(NamedTuple):
    """Instructions whose addresses, before the swizzle, are a thread's part plus an offset."""

    threads: Layout
    offsets: tuple[int, ...]
    width: int
    write: bool


@dataclass(frozen=True)
class Image:
    """Lines along K, or along the rows if a transposing load reads them."""

    target: Target
    side: Side
    lines: int
    pitch: int
    buffers: int
    transposer: TransposingLoad | None = None
    swizzle: Swizzle = _NO_SWIZZLE
    unit: int = 1
    """What a buffer's size must be a multiple of, for whoever fills it."""

    @property
    def size(self) -> int:
        """Of one buffer. A swizzle moves data within a line of banks, so lines are whole."""
        unit = max(self.unit, self._bank_line)
        return -(-self.lines * self.pitch // unit) * unit

    @property
    def _bank_line(self) -> int:
        return 4 * self.target.lds_banks

    def in_bytes(self, layout: Layout) -> Layout:
        line_axis = K if self.transposer else ROW
        bits = self.side.port.format.bits
        return Layout.of(
            *(
                (
                    size,
                    axis and BYTE,
                    stride * self.pitch if axis == line_axis else stride * bits // 8,
                )
                for size, axis, stride in layout.digits
            )
        )

    def pattern(self, threads: Layout, repeats: Layout, width: int, *, write: bool) -> Pattern:
        offsets = tuple(self.in_bytes(repeats).coordinates(BYTE))
        return Pattern(self.in_bytes(threads), offsets, width, write)

    @cached_property
    def reads(self) -> Pattern:
        """In the order of pieces of a fragment, fragments, steps."""
        side, port = self.side, self.side.port
        lanes = port.lanes
        if self.transposer:
            width = self.transposer.width
            block = Layout.of(*self.transposer.lanes).renamed(column=ROW, row=K)
            lanes = block.then(lanes.every(block.size))
        else:
            run = port.run * port.format.bits // 8
            width = next(width for width in (16, 8, 4) if run % width == 0)
        threads = side.spread(lanes).then(side.waves)
        if self.transposer or run == width:
            pieces = self.in_bytes(port.elements.every(8 * width // port.format.bits))
        else:
            runs = self.in_bytes(port.elements.every(port.run))
            pieces = Layout.of((run // width, BYTE, width)).then(runs)
        repeats = pieces.then(self.in_bytes(side.fragments.then(side.all_steps)))
        return Pattern(self.in_bytes(threads), tuple(repeats.coordinates(BYTE)), width, False)

    def accesses(self, pattern: Pattern, *, every: bool = False) -> list[Access]:
        """All of a pattern's instructions in every wave, or a sample that has its conflicts."""
        target = self.target
        phases = np.array(lds.phases(target, pattern.width, write=pattern.write))
        threads = self.thread_addresses(pattern).reshape(-1, target.wave_size)
        offsets = pattern.offsets
        if not every:
            threads = threads[:1]
            # A swizzle is linear, so a power-of-two pitch makes all instructions alike.
            offsets = offsets[:1] if self.pitch & self.pitch - 1 == 0 else offsets[:4]
        addresses = threads[:, phases].reshape(-1, phases.shape[1])
        stacked = np.concatenate([addresses + offset for offset in offsets])
        return [Access(stacked, pattern.width, lds.banks(target, write=pattern.write))]

    def conflicts(self, *writes: Pattern, every: bool = False) -> int:
        return sum(
            conflicts(access, self.swizzle)
            for pattern in (self.reads, *writes)
            for access in self.accesses(pattern, every=every)
        )

    def swizzled(self, *writes: Pattern, granule: int = 4) -> "Image":
        patterns = (self.reads, *writes)
        accesses = [access for pattern in patterns for access in self.accesses(pattern)]
        granule = max(granule, *(pattern.width for pattern in patterns))
        return replace(self, swizzle=best_swizzle(accesses, self._bank_line, granule))

    @staticmethod
    def thread_addresses(pattern: Pattern) -> np.ndarray:
        numbers = np.arange(pattern.threads.size)
        return np.broadcast_to(pattern.threads(numbers, BYTE), numbers.shape)

    def bases(self, pattern: Pattern) -> list[tuple[int, int]]:
        """For each instruction: the offset whose address register it uses, and its own distance."""
        addresses = self.swizzle(
            self.thread_addresses(pattern)[None, :] + np.array(pattern.offsets)[:, None]
        )
        shapes = [row.tobytes() for row in addresses - addresses[:, :1]]
        firsts = addresses[:, 0].tolist()
        lowest: dict[bytes, tuple[int, int]] = {}
        for first, offset, shape in sorted(zip(firsts, pattern.offsets, shapes, strict=True)):
            lowest.setdefault(shape, (first, offset))
        return [
            (lowest[shape][1], first - lowest[shape][0])
            for first, shape in zip(firsts, shapes, strict=True)
        ]

    def address_registers(self, pattern: Pattern) -> int:
        return len(
            {
                (base, (buffer * self.size + distance) // _REACH)
                for base, distance in self.bases(pattern)
                for buffer in range(self.buffers)
            }
        )

    @property
    def reader_registers(self) -> int:
        side = self.side
        return side.sets * side.count * side.port.registers + self.address_registers(self.reads)


def transposer_for(target: Target, port: Port) -> TransposingLoad | None:
    """The transposing load that can deliver this port's fragments, if any."""
    load = lds.transposing_load(target, port.format.bits)
    if load is None or port.format.bits < 8 or port.rows < 16:
        return None
    return load if port.run * port.format.bits % (8 * load.width) == 0 else None


def unchanged_image(target: Target, side: Side, buffers: int) -> Image:
    """The tile as it lies in memory, for feeds that only copy."""
    bits = side.port.format.bits
    if side.source.k_contiguous:
        return Image(target, side, side.extent, side.depth * bits // 8, buffers)
    transposer = transposer_for(target, side.port)
    return Image(target, side, side.depth, side.extent * bits // 8, buffers, transposer)


@dataclass(frozen=True)
class LdsFeed(Feed):
    image: Image

    @property
    def lds_bytes(self) -> int:
        return self.image.size * self.image.buffers


class LdsStream(Stream):
    """The half of a feed that takes fragments from LDS. Subclasses fill the buffers."""

    def __init__(self, k: Kernel, image: Image, route: Route, pieces: int) -> None:
        self.k, self.image = k, image
        self.side = side = image.side
        self.supply = Supply(route, pieces, image.buffers, side)
        self.period = lcm(image.buffers, side.sets // gcd(side.sets, side.steps))
        self.buffers = [k.shared(image.size, f"{side.name}{n}") for n in range(image.buffers)]
        size = side.port.registers
        bank = side.bank.number if side.bank else None
        every = k.registers(side.sets * side.count * size, f"{side.name}_fragments", bank=bank)
        self._fragments = every.split(size)

    def prepare(self, sweep: Sweep) -> None:
        self._reads = self.places(self.image.reads, "read")

    def places(self, pattern: Pattern, purpose: str) -> list[Sequence[Lds]]:
        """For each buffer, each instruction's address. This emits all the arithmetic for them."""
        k, image = self.k, self.image
        thread_part = as_value(k, pattern.threads(k.thread, BYTE))
        start, every = self.buffers[0].offset, image.thread_addresses(pattern)
        registers: dict[tuple[int, int], Value] = {}

        def place(buffer: Lds, base: int, distance: int) -> Lds:
            page, offset = divmod(buffer.offset - start + distance, _REACH)
            if (base, page) not in registers:
                address = image.swizzle.of_sum(thread_part, every, base) + (start + page * _REACH)
                registers[base, page] = address.per_lane().named(f"{self.side.name}_{purpose}")
            return Lds(k, registers[base, page], offset, buffer.region, pattern.width)

        bases = image.bases(pattern)
        return [[place(buffer, *base) for base in bases] for buffer in self.buffers]

    def buffer_index(self, tile: int) -> int:
        return tile % len(self.buffers)

    def region(self, tile: int) -> str:
        return self.buffers[self.buffer_index(tile)].region

    def fragments(self, tile: int, step: int) -> list[Value]:
        side = self.side
        first = (tile * side.steps + step) % side.sets * side.count
        return self._fragments[first : first + side.count]

    def read(self, tile: int, step: int, fragment: int) -> None:
        side, width = self.side, self.image.reads.width
        into = self.fragments(tile, step)[fragment]
        pieces = 4 * side.port.registers // width
        first = (step * side.count + fragment) * pieces
        for piece in range(pieces):
            place = self._reads[self.buffer_index(tile)][first + piece]
            registers = into.part(piece * width // 4, width // 4)
            if self.image.transposer:
                place.load_transposed(side.port.format.bits, into=registers)
            else:
                place.load(width, into=registers)
