"""A sparse operand's indices, from a packed buffer or a row-major matrix of bytes.

Rows are how hipSPARSELt compresses. They suit every kernel, at the price of joining each thread's
pieces into the words that the packed buffer holds ready.
"""

from dataclasses import dataclass
from typing import Any

from gemmsmith.errors import GemmsmithError
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.tile.feed.base import Stream
from gemmsmith.lang.tile.feed.packed import sparse_indices
from gemmsmith.lang.tile.feed.scales import RowScalesFeed, RowScalesStream, SideFeed
from gemmsmith.lang.tile.feed.strip import Strip
from gemmsmith.lang.tile.tiling import FragmentLayout, MmaOperand
from gemmsmith.lang.values import Value
from gemmsmith.spec.operand import SPARSE_INDICES

_IN_A_BYTE, _IN_A_WORD = 4, 16


def indices_feed(operand: MmaOperand, fragment: FragmentLayout) -> SideFeed:
    packed = sparse_indices(operand, fragment)
    if not operand.source.indices_in_rows:
        return packed
    together = min(fragment.run, _IN_A_WORD)
    if together % _IN_A_BYTE:
        raise GemmsmithError(
            "sparse indices in rows are read by the byte, and a lane of this multiplier has only "
            "half of one. Use a target with sparse matrix instructions."
        )
    loads = packed.vector.every(together)
    return _RowIndicesFeed(operand, SPARSE_INDICES, packed.threads, loads, together // _IN_A_BYTE)


@dataclass(frozen=True)
class _RowIndicesFeed(RowScalesFeed):
    @property
    def argument(self) -> str:
        return f"{self.operand.name}_indices"

    @property
    def registers(self) -> int:
        return super().registers + -(-self.loads.size * self.width // 4)

    def bind(self, strip: Strip) -> Stream:
        return _RowIndicesStream(self, strip)


class _RowIndicesStream(RowScalesStream):
    def _bytes(self, along_k: Any) -> Any:
        """The layouts count stored elements."""
        return along_k // _IN_A_BYTE

    def registers(self, block: int) -> Value:
        loaded, width = super().registers(block), self.feed.width
        if width == 4:
            return loaded
        pieces, together = loaded.split(1), 4 // width
        words = self._strip.k.registers(-(-len(pieces) // together))
        for number, word in enumerate(words.split(1)):
            joined, *others = pieces[number * together :][:together]
            for place, piece in enumerate(others, 1):
                joined = joined.view(Kind.U32) | piece.view(Kind.U32) << 8 * width * place
            word.set(joined.view(word.kind))
        return words
