"""How an operand's block lies in LDS, and reading fragments from it.

Bank conflicts are computed from the accesses themselves, and so is the number of address
registers: accesses whose lane addresses differ by a constant share one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmsmith.index.layout import Layout
from gemmsmith.index.swizzle import Access, Swizzle, best_swizzle, conflicts
from gemmsmith.isa.lds import TransposingLoad, banks, phases, transposing_load
from gemmsmith.isa.targets import Target
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.tile.feed.base import BlockRange, Feed, Stream
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.lang.tile.schedule.routes import Route, Supply
from gemmsmith.lang.tile.tiling import ROW, FragmentLayout, K, MmaOperand
from gemmsmith.lang.values import Value

BYTE = "byte"
_NO_SWIZZLE = Swizzle()
REACH = 1 << 16
"""Of an LDS instruction's immediate offset."""


class Pattern(NamedTuple):
    """Instructions whose addresses, before the swizzle, are a thread's part plus an offset."""

    threads: Layout
    offsets: tuple[int, ...]
    width: int
    write: bool


@dataclass(frozen=True)
class LdsLayout:
    """Lines along K, or along the rows if a transposing load reads them."""

    target: Target
    operand: MmaOperand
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
        bits = self.operand.fragment.format.bits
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
        operand, fragment = self.operand, self.operand.fragment
        lanes = fragment.lanes
        if self.transposer:
            width = self.transposer.width
            block = Layout.of(*self.transposer.lanes).renamed(column=ROW, row=K)
            lanes = block.then(lanes.every(block.size))
        else:
            run = fragment.run * fragment.format.bits // 8
            width = next(width for width in (16, 8, 4) if run % width == 0)
        threads = operand.spread(lanes).then(operand.waves)
        if self.transposer or run == width:
            pieces = self.in_bytes(fragment.elements.every(8 * width // fragment.format.bits))
        else:
            runs = self.in_bytes(fragment.elements.every(fragment.run))
            pieces = Layout.of((run // width, BYTE, width)).then(runs)
        repeats = pieces.then(self.in_bytes(operand.fragment_rows.then(operand.all_steps)))
        return Pattern(self.in_bytes(threads), tuple(repeats.coordinates(BYTE)), width, False)

    def accesses(self, pattern: Pattern, *, every: bool = False) -> list[Access]:
        """All of a pattern's instructions in every wave, or a sample that has its conflicts."""
        target = self.target
        lanes = np.array(phases(target, pattern.width, write=pattern.write))
        threads = self.thread_addresses(pattern).reshape(-1, target.wave_size)
        offsets = pattern.offsets
        if not every:
            threads = threads[:1]
            # A swizzle is linear, so a power-of-two pitch makes all instructions alike.
            offsets = offsets[:1] if self.pitch & self.pitch - 1 == 0 else offsets[:4]
        addresses = threads[:, lanes].reshape(-1, lanes.shape[1])
        stacked = np.concatenate([addresses + offset for offset in offsets])
        return [Access(stacked, pattern.width, banks(target, write=pattern.write))]

    def conflicts(self, *writes: Pattern, every: bool = False) -> int:
        return sum(
            conflicts(access, self.swizzle)
            for pattern in (self.reads, *writes)
            for access in self.accesses(pattern, every=every)
        )

    def swizzled(self, *writes: Pattern, granule: int = 4) -> "LdsLayout":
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
                (base, (buffer * self.size + distance) // REACH)
                for base, distance in self.bases(pattern)
                for buffer in range(self.buffers)
            }
        )

    @property
    def reader_registers(self) -> int:
        operand = self.operand
        return operand.held * operand.fragment.registers + self.address_registers(self.reads)


def transposer_for(target: Target, fragment: FragmentLayout) -> TransposingLoad | None:
    """The transposing load that can deliver these fragments, if any."""
    load = transposing_load(target, fragment.format.bits)
    if load is None or fragment.format.bits < 8 or fragment.rows < 16:
        return None
    return load if fragment.run * fragment.format.bits % (8 * load.width) == 0 else None


def as_in_memory(target: Target, operand: MmaOperand, buffers: int) -> LdsLayout:
    """The block as it lies in memory, for feeds that only copy."""
    bits = operand.fragment.format.bits
    if operand.source.k_contiguous:
        return LdsLayout(target, operand, operand.extent, operand.block_k * bits // 8, buffers)
    transposer = transposer_for(target, operand.fragment)
    return LdsLayout(
        target, operand, operand.block_k, operand.extent * bits // 8, buffers, transposer
    )


@dataclass(frozen=True)
class LdsFeed(Feed):
    lds: LdsLayout

    @property
    def lds_bytes(self) -> int:
        return self.lds.size * self.lds.buffers


class LdsBuffers:
    """Blocks in LDS, and taking fragments from them."""

    def __init__(self, k: Kernel, lds: LdsLayout) -> None:
        self.k, self.lds = k, lds
        self.operand = operand = lds.operand
        self.buffers = [k.shared(lds.size, f"{operand.name}{n}") for n in range(lds.buffers)]

    def prepare_reads(self) -> None:
        self._reads = self.places(self.lds.reads, "read")

    def places(self, pattern: Pattern, purpose: str) -> list[Sequence[Lds]]:
        """For each buffer, each instruction's address. This emits all the arithmetic for them."""
        k, lds = self.k, self.lds
        thread_part = as_value(k, pattern.threads(k.thread, BYTE))
        start, every = self.buffers[0].offset, lds.thread_addresses(pattern)
        registers: dict[tuple[int, int], Value] = {}

        def place(buffer: Lds, base: int, distance: int) -> Lds:
            page, offset = divmod(buffer.offset - start + distance, REACH)
            if (base, page) not in registers:
                address = lds.swizzle.of_sum(thread_part, every, base) + (start + page * REACH)
                registers[base, page] = address.per_lane().named(f"{self.operand.name}_{purpose}")
            return Lds(k, registers[base, page], offset, buffer.region, pattern.width)

        bases = lds.bases(pattern)
        return [[place(buffer, *base) for base in bases] for buffer in self.buffers]

    def buffer_index(self, block: int) -> int:
        return block % len(self.buffers)

    def region(self, block: int) -> str:
        return self.buffers[self.buffer_index(block)].region

    def read(self, block: int, step: int, fragment: int, into: Value) -> None:
        operand, width = self.operand, self.lds.reads.width
        pieces = 4 * operand.fragment.registers // width
        first = (step * operand.count + fragment) * pieces
        for piece in range(pieces):
            place = self._reads[self.buffer_index(block)][first + piece]
            registers = into.part(piece * width // 4, width // 4)
            if self.lds.transposer:
                place.load_transposed(operand.fragment.format.bits, into=registers)
            else:
                place.load(width, into=registers)


class LdsStream(LdsBuffers, Stream):
    """The half of a feed that takes fragments from LDS. Subclasses fill the buffers."""

    def __init__(self, k: Kernel, lds: LdsLayout, route: Route, pieces: int) -> None:
        super().__init__(k, lds)
        self.supply = Supply(route, pieces, lds.buffers, rows=lds.operand.extent)
        self.period = lds.buffers

    def prepare(self, blocks: BlockRange) -> None:
        self.prepare_reads()
