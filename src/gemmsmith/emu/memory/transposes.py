"""Loads that transpose: which lane's address each element of the result comes from.

With T elements to a lane, lane L receives element L % T of what T lanes read. The table says which
lanes those are: the bits of a source lane's number, lowest first, are bits of the element's number
(`e`) and the upper bits of L (`l`).
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

import numpy as np

from gemmsmith.emu.batch import Indices
from gemmsmith.emu.buffer import Bytes
from gemmsmith.emu.op import Op

# By generation and bits in an element.
_SOURCE_LANES = {
    (9, 16): "lleell",
    (9, 8): "leeell",
    (9, 6): "eeeell",
    (9, 4): "eeeell",
    (12, 16): "eeell",
    (12, 8): "eelel",
    (12, 6): "eelee",
    (12, 4): "eeele",
}
_GFX12_NAMES = {"global_load_tr_b128": 16, "global_load_tr_b64": 8}


def transposition(op: Op) -> Callable[[Bytes], Bytes] | None:
    """Rearranges the bytes that the lanes read, if the instruction is a transposing load."""
    name = op.inst.name
    match = re.search(r"_tr_?b?(\d+)", name)
    if not match:
        return None
    bits = _GFX12_NAMES.get(name) or int(match[1])
    pattern = _SOURCE_LANES[op.machine.generation, bits]
    if 1 << len(pattern) != op.wave_size:
        raise op.unsupported(f"a transposing load in wave{op.wave_size}")
    sources = _sources(pattern)
    if bits >= 8:
        dtype = np.dtype(f"u{bits // 8}")
        return lambda data: data.view(dtype).take(sources, axis=1).view(np.uint8)

    def transpose_bits(data: Bytes) -> Bytes:
        elements = np.unpackbits(data, axis=1, bitorder="little").reshape(len(data), -1, bits)
        moved = elements.take(sources, axis=1).reshape(len(data), -1)
        return np.packbits(moved, axis=1, bitorder="little")

    return transpose_bits


@cache
def _sources(pattern: str) -> Indices:
    """For each element of the result, lane by lane, its place among those that were read."""
    count = 1 << pattern.count("e")
    lane, element = np.divmod(np.arange(count << len(pattern)), count)
    remaining = {"e": element, "l": lane // count}
    source = np.zeros_like(lane)
    for bit, letter in enumerate(pattern):
        source |= (remaining[letter] & 1) << bit
        remaining[letter] = remaining[letter] >> 1
    places: Indices = source * count + lane % count
    return places
