"""2:4 sparse A with instructions that have no sparse form: the zeros are put back in registers."""

from dataclasses import dataclass, replace
from functools import cached_property

from gemmsmith.index.layout import Layout
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.forecast import Share, block_registers, step_registers
from gemmsmith.lang.tile.feed.indices import indices_feed
from gemmsmith.lang.tile.feed.scales import SideFeed
from gemmsmith.lang.tile.mac.base import Accumulators, Mac, MacNeeds, Step
from gemmsmith.lang.tile.tiling import Atom, FragmentLayout, K, Tiling
from gemmsmith.lang.values import Value

_INSTRUCTIONS_PER_REGISTER = 14
"""To expand one of A."""


@dataclass(frozen=True)
class ExpandingMac(Mac):
    inner: Mac

    @cached_property
    def atom(self) -> Atom:
        dense, b = self.inner.atom.inputs
        lanes, elements = _halved(dense.lanes), _halved(dense.elements.every(2))
        inputs = FragmentLayout(dense.format, lanes, elements), b
        return replace(self.inner.atom, inputs=inputs)

    def packed_feeds(self, tiling: Tiling) -> tuple[SideFeed, ...]:
        return (indices_feed(tiling.a, tiling.a.fragment),)

    def registers(self, tiling: Tiling) -> int:
        return self.inner.registers(tiling) + 2 * int(step_registers(tiling.a)) + 8

    def forecast(self, a: Share, b: Share) -> MacNeeds:
        expanding = _INSTRUCTIONS_PER_REGISTER * block_registers(a)
        return self.inner.forecast(a, b).plus(arithmetic=expanding)

    def multiply(self, k: Kernel, accumulators: Accumulators, step: Step) -> None:
        layout = step.tiling.a.fragment
        bits, pairs = layout.format.bits, layout.elements.size // 2
        expanded = []
        for i, fragment in enumerate(step.a):
            dense = k.registers(2 * layout.registers)
            for pair, into in enumerate(dense.split(bits // 8)):
                number = (step.index * len(step.a) + i) * pairs + pair
                places = [_field(step.packed["a_indices"], 2 * number + n, 2) for n in range(2)]
                kept = [_field(fragment, 2 * pair + n, bits) for n in range(2)]
                _spread(kept, places, bits, into)
            expanded.append(dense)
        self.inner.multiply(k, accumulators, replace(step, a=expanded))


def _halved(layout: Layout) -> Layout:
    return Layout.of(
        *((d.size, d.axis, d.stride // 2 if d.axis == K else d.stride) for d in layout.digits)
    )


def _field(packed: Value, index: int, bits: int) -> Value:
    word, shift = divmod(index * bits, 32)
    field: Value = packed.part(word) >> shift & (1 << bits) - 1
    return field


def _spread(kept: list[Value], places: list[Value], bits: int, into: Value) -> None:
    """Put two elements at their places among four. A shift counts modulo 32."""
    first, second = (value << place * bits for value, place in zip(kept, places, strict=True))
    if bits == 8:
        into.set(first | second)
        return
    low = first.where(places[0] < 2, 0) ^ second.where(places[1] < 2, 0)
    into.part(0).set(low)
    into.part(1).set(first ^ second ^ low)
