"""An operand's scales on their way to registers, from a packed buffer or a row-major matrix.

Packed scales take the fewest loads, but their order depends on the tile. Row-major ones are as
PyTorch holds them and suit every kernel, at the price of a load and a register for each.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gemmsmith.errors import GemmsmithError
from gemmsmith.index.layout import Layout
from gemmsmith.lang.tile.feed.base import BlockRange, Feed, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import Column, Share, copies_beside
from gemmsmith.lang.tile.feed.loads import Loads
from gemmsmith.lang.tile.feed.packed import PackedFeed
from gemmsmith.lang.tile.feed.scale_panels import PanelScalesFeed
from gemmsmith.lang.tile.feed.strip import Chunk, Strip
from gemmsmith.lang.tile.layouts import WIDEST_ACCESS, as_value
from gemmsmith.lang.tile.runs import RAGGED_BATCH
from gemmsmith.lang.tile.schedule.routes import HELD, Supply
from gemmsmith.lang.tile.tiling import ROW, K, MmaOperand
from gemmsmith.lang.values import Value
from gemmsmith.spec.operand import Operand, PerBlock


@dataclass(frozen=True)
class RowScalesFeed(Feed):
    scales: PerBlock
    threads: Layout
    loads: Layout
    """Each fills the low bytes of a register of its own."""
    width: int
    bank: int | None = None
    copies: int = 2
    kind = "rows"

    @property
    def argument(self) -> str:
        return f"{self.operand.name}_scales"

    @property
    def rows(self) -> list[int]:
        """From a thread's first. Each has an address register."""
        return sorted(set(self.loads.coordinates(ROW)))

    @property
    def registers(self) -> int:
        return self.copies * self.loads.size + len(self.rows)

    def bind(self, strip: Strip) -> Stream:
        return RowScalesStream(self, strip)


SideFeed = PackedFeed | RowScalesFeed | PanelScalesFeed
"""Of what a kernel reads besides the elements of A and B."""


def scales_feed(
    operand: MmaOperand, threads: Layout, items: Layout, together: int = 1, bank: int | None = None
) -> SideFeed:
    """Of each thread's `items`, every so many are neighbours along K that share a register."""
    scales = operand.source.scales
    assert scales is not None
    bits = scales.format.bits
    if operand.source.scales_in_panels:
        return PanelScalesFeed(operand, threads)
    if operand.source.scales_in_rows:
        loads = items.every(together)
        return RowScalesFeed(operand, scales, threads, loads, together * bits // 8, bank)
    return PackedFeed(operand, "scales", bits, threads, items, block=scales.shape, bank=bank)


def byte_position(source: Operand, group: int, together: int = 1) -> int:
    """Where in its feed's registers that group of one-byte scales begins."""
    if source.scales_in_panels:
        return group // together * 4 + group % together
    return group * (4 if source.scales_in_rows else together)


def mx_scale_needs(share: Share, groups: Column) -> tuple[Column, Column]:
    """The loads and registers that bring so many bytes of scales to each thread."""
    copies = copies_beside(share.buffers)
    if share.source.scales_in_rows:
        return groups, copies * groups + np.minimum(groups, share.count)
    words = np.ceil(groups / 4)
    return np.ceil(4 * words / WIDEST_ACCESS), copies * words


class RowScalesStream(Stream):
    can_stagger = True

    def __init__(self, feed: RowScalesFeed, elements: Strip) -> None:
        k, operand, block = elements.k, feed.operand, feed.scales
        if (given := elements.tile.scales) is None:
            raise GemmsmithError(f"{elements.name} needs its scales. Load tile.with_scales(...).")
        self.feed, self.period, self._rows_before = feed, feed.copies, given.rows_before
        self.supply = Supply(HELD, feed.loads.size, copies=feed.copies)
        # A tile that begins inside a block of rows reaches into one more.
        rows = -(-(operand.extent + block.rows - 1) // block.rows)
        step = elements.length * elements.spacing
        shape = rows, step // block.k
        self._strip = Strip(feed.argument, given.matrix, shape, elements.end, step)
        starts = [(row, 0) for row in feed.rows]
        self._loads = Loads(self._strip, feed.width, partial(self._chunks, starts))
        self._items = [(feed.loads(n, ROW), feed.loads(n, K)) for n in range(feed.loads.size)]
        self._copies = [
            k.registers(feed.loads.size, feed.argument, bank=feed.bank) for _ in range(feed.copies)
        ]

    def _bytes(self, along_k: Any) -> Any:
        return along_k // self.feed.scales.k * (self.feed.scales.format.bits // 8)

    def _chunks(self, items: list[tuple[int, int]]) -> list[Chunk]:
        k, threads, rows = self._strip.k, self.feed.threads, self.feed.scales.rows
        own = threads(k.thread, ROW) + self._rows_before
        byte = as_value(k, self._bytes(threads(k.thread, K)))
        return [
            Chunk(as_value(k, (own + row % rows) // rows), byte + self._bytes(along_k), row // rows)
            for row, along_k in items
        ]

    def wide_end(self) -> Value:
        return self._loads.wide_end()

    def fetch_first(self, blocks: BlockRange) -> None:
        strip, into = self._strip, self._copies[0].split(1)
        for places in self._loads.first_block(blocks):
            if places is not None:
                for piece, (row, along_k) in enumerate(self._items):
                    place = places[self.feed.rows.index(row)] + self._bytes(along_k)
                    place.load(self.feed.width, into=into[piece])
                continue
            start = strip.at(blocks.first)
            for first in range(0, len(into), RAGGED_BATCH):
                with strip.k.scope():
                    chunks = self._chunks(self._items[first : first + RAGGED_BATCH])
                    own = into[first : first + RAGGED_BATCH]
                    strip.load_masked(start, blocks.first, chunks, own, self.feed.width)

    def prepare(self, blocks: BlockRange) -> None:
        self._loads.prepare(blocks)

    def load(self, block: Fetch, piece: int) -> None:
        row, along_k = self._items[piece]
        pieces = len(self._items)
        with self._loads.place(block, piece, self.feed.rows.index(row), pieces) as place:
            into = self._copies[block.number % self.period].part(piece)
            (place + self._bytes(along_k)).load(self.feed.width, into=into)

    def registers(self, block: int) -> Value:
        return self._copies[block % self.period]
