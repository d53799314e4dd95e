"""XOR swizzles of LDS addresses, and the bank conflicts that they remove.

A swizzle flips low address bits by high ones, so rows that would share banks use different
ones, and no byte is spent on padding. With 128-byte rows, `Swizzle(((3, 0x70),))` sends 16-byte
piece `p` of row `r` to place `p ^ (r % 8)`. The bits it reads are above all that it flips, so
it is its own inverse and moves nothing out of its line.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemmsmith.index.layout import Index

Addresses = NDArray[np.int64]
_SEARCH_STEPS = 2000


@dataclass(frozen=True)
class Swizzle:
    terms: tuple[tuple[int, int], ...] = ()
    """(shift, mask) pairs: the address shifted right and masked is XORed in."""

    def __call__(self, address: Index) -> Index:
        swizzled = address
        for shift, mask in self.terms:
            swizzled = swizzled ^ (address >> shift) & mask
        return swizzled

    def of_sum(self, address: Index, every: Addresses, offset: int) -> Index:
        """For an address that is one of `every`. Without carries, one XOR serves each offset."""
        if (every & offset).any():
            return self(address + offset)
        return self(address) ^ self(offset)

    def flipping(self, source: int, target: int) -> "Swizzle":
        """With address bit `source` also flipping bit `target`."""
        terms = dict(self.terms)
        terms[source - target] = terms.get(source - target, 0) ^ 1 << target
        return Swizzle(tuple(sorted((shift, mask) for shift, mask in terms.items() if mask)))


class Access(NamedTuple):
    """The addresses of one LDS instruction."""

    phases: Addresses
    """One row for each group of lanes that the LDS serves in one cycle."""
    width: int
    """Bytes a lane. Addresses are multiples of it."""
    banks: int


def conflicts(access: Access, swizzle: Swizzle | None = None) -> int:
    """Pairs of lanes in one phase that want different words of one bank."""
    unit = max(access.width, 4)
    words = (swizzle(access.phases) if swizzle else access.phases) // unit
    bank = words % (access.banks * 4 // unit)
    clash = (bank[:, :, None] == bank[:, None, :]) & (words[:, :, None] != words[:, None, :])
    return int(clash.sum()) // 2


def best_swizzle(accesses: Sequence[Access], line: int, granule: int) -> Swizzle:
    """Add the flip that removes most conflicts. If some remain and none helps, search in full.

    Pieces of `granule` bytes stay whole, and nothing leaves its `line`.
    """
    line_bit = line.bit_length() - 1
    granule_bit = granule.bit_length() - 1
    varying = 0
    for access in accesses:
        varying |= int(np.bitwise_or.reduce(access.phases ^ access.phases[:, :1], axis=None))
    flips = [
        (source, target)
        for source in range(line_bit, varying.bit_length())
        if varying >> source & 1
        for target in range(granule_bit, line_bit)
    ]

    def cost(swizzle: Swizzle) -> tuple[int, int]:
        # Each term is three instructions of address code.
        return sum(conflicts(access, swizzle) for access in accesses), len(swizzle.terms)

    best = Swizzle()
    least = cost(best)
    while least[0] and flips:
        options = [best.flipping(source, target) for source, target in flips]
        costs = [cost(option) for option in options]
        if min(costs)[0] >= least[0]:
            return _flawless_swizzle(accesses, line_bit, granule_bit) or best
        least = min(costs)
        best = options[costs.index(least)]
    return best


def _flawless_swizzle(
    accesses: Sequence[Access], line_bit: int, granule_bit: int
) -> Swizzle | None:
    """A swizzle is linear, so two lanes clash just if it sends their XOR to bank 0.

    Each high bit in turn is given the flips that spare the XORs of which it is the highest.
    """
    to_spare: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for phases, width, banks in accesses:
        unit = max(width, 4)
        for apart in np.unique((phases[:, :, None] ^ phases[:, None, :]) & -unit).tolist():
            if apart >> line_bit:
                to_spare[apart.bit_length() - 1].add((apart, 4 * banks - unit))
    sources = sorted(to_spare)
    pending = [(Swizzle(), 0)]
    for _ in range(_SEARCH_STEPS):
        if not pending:
            break
        swizzle, settled = pending.pop()
        if settled == len(sources):
            return swizzle
        source, options = sources[settled], [swizzle]
        for target in range(granule_bit, line_bit):
            options += [option.flipping(source, target) for option in options]
        options.sort(key=lambda option: -len(option.terms))
        pending += [
            (option, settled + 1)
            for option in options
            if all(option(apart) & bank for apart, bank in to_spare[source])
        ]
    return None
