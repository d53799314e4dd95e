"""From memory straight to the fragments' registers, for an operand contiguous along K."""

from dataclasses import dataclass

from gemmsmith.index.layout import Layout
from gemmsmith.isa.targets import Target
from gemmsmith.lang.tile.feed.base import BlockRange, Feed, Fetch, Stream
from gemmsmith.lang.tile.feed.forecast import (
    CACHE_LINE,
    FeedNeeds,
    Share,
    block_registers,
    in_registers,
    step_registers,
)
from gemmsmith.lang.tile.feed.loads import Loads, chunks_of
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.schedule.routes import HELD, Supply
from gemmsmith.lang.tile.tiling import K, MmaOperand
from gemmsmith.lang.values import Value

_WORD = "word"


@dataclass(frozen=True)
class DirectFeed(Feed):
    kind = "direct"

    @property
    def elements(self) -> int:
        """In one load."""
        return min(self.operand.fragment.run, 128 // self.operand.fragment.format.bits)

    @property
    def steps_in_a_line(self) -> int:
        """They are loaded together, before the cache drops the line."""
        fragment = self.operand.fragment
        return min(
            max(8 * CACHE_LINE // (fragment.step * fragment.format.bits), 1), self.operand.steps
        )

    @property
    def loads(self) -> Layout:
        operand, together = self.operand, self.steps_in_a_line
        pieces = operand.fragment.elements.every(self.elements)
        steps = Layout.of((together, K, operand.fragment.step))
        return (
            pieces.then(steps).then(operand.fragment_rows).then(operand.all_steps.every(together))
        )

    @property
    def first_registers(self) -> list[int]:
        operand, together = self.operand, self.steps_in_a_line
        words = self.elements * operand.fragment.format.bits // 32
        of_step = step_registers(operand)
        places = Layout.of(
            (operand.fragment.registers // words, _WORD, words),
            (together, _WORD, of_step),
            (operand.count, _WORD, operand.fragment.registers),
            (operand.steps // together, _WORD, together * of_step),
        )
        return list(places.coordinates(_WORD))

    @property
    def registers(self) -> int:
        return 2 * int(block_registers(self.operand)) + self.operand.count

    def bind(self, strip: Strip) -> Stream:
        return _DirectStream(self, strip)


def plan_direct(target: Target, operand: MmaOperand, buffers: int) -> DirectFeed:
    return DirectFeed(operand)


def forecast_direct(share: Share) -> FeedNeeds:
    return in_registers(share)._replace(
        registers=2 * block_registers(share) + share.count,
        reuse_bytes=share.waves * share.fragment.rows * CACHE_LINE,
    )


class _DirectStream(Stream):
    period = 2
    can_stagger = True

    def __init__(self, feed: DirectFeed, strip: Strip) -> None:
        operand = feed.operand
        parts = operand.steps // feed.steps_in_a_line
        run = feed.loads.size // parts // operand.count
        self.supply = Supply(HELD, feed.loads.size, parts=parts, run=run)
        self._width = feed.elements * operand.fragment.format.bits // 8
        self._loads = Loads(
            strip,
            self._width,
            lambda: chunks_of(strip.k, operand.source, operand.threads, feed.loads),
        )
        words = block_registers(operand)
        self._copies = [strip.k.registers(words, f"{operand.name}_fragments") for _ in range(2)]
        self._targets = [
            [copy.part(first, self._width // 4) for first in feed.first_registers]
            for copy in self._copies
        ]

    def wide_end(self) -> Value:
        return self._loads.wide_end()

    def fetch_first(self, blocks: BlockRange) -> None:
        self._loads.load_first_block(blocks, self._targets[0])

    def prepare(self, blocks: BlockRange) -> None:
        self._loads.prepare(blocks)

    def load(self, block: Fetch, piece: int) -> None:
        with self._loads.place(block, piece) as place:
            place.load(self._width, into=self._targets[block.number % 2][piece])

    def registers(self, block: int) -> Value:
        return self._copies[block % 2]
