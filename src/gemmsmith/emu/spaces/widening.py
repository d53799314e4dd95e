"""Accesses that compilers make wider than the data, where alignment makes that safe.

A scalar load grows to a word, or from three words to four. An atomic on part of a word becomes a
loop that loads the word and swaps it. Either may run past the end of a buffer.
"""

from contextlib import suppress

import numpy as np

from gemmsmith.emu.batch import Flags
from gemmsmith.emu.core.access import Pieces
from gemmsmith.emu.core.issuing import Issuing
from gemmsmith.emu.decode import decoder_for
from gemmsmith.errors import GemmsmithError

_INSTRUCTIONS_TO_THE_SWAP = 100


def overhang(batch: Issuing, size: int, action: str, *, lenient: bool) -> int:
    """How many bytes of an aligned piece may lie past the end.

    A true overrun by a vector load looks like the start of such a loop, so that needs `lenient`.
    """
    is_scalar = batch.op.inst.encoding == "smem"
    if is_scalar and action == "load" and size in (4, 8, 16):
        return max(3, size // 4)
    if lenient and size == 4 and action != "store":
        return 3 * (action == "atomic" or _swap_follows(batch))
    return 0


def past_the_end(pieces: Pieces, end: int) -> Flags:
    """As [piece, byte]."""
    return pieces.places[:, None] + np.arange(pieces.size) >= end


def unusable(batch: Issuing, pieces: Pieces, end: int) -> Flags | None:
    """The bytes that a load gets from past the end, unless a swap is to put them back."""
    if batch.op.inst.encoding != "smem" or not (past := past_the_end(pieces, end)).any():
        return None
    return None if pieces.size == 4 and _swap_follows(batch) else past


def _swap_follows(batch: Issuing) -> bool:
    code, address = batch.cohort.code, batch.op.next
    decoder = decoder_for(code.arch, batch.lanes)
    with suppress(GemmsmithError):
        for _ in range(_INSTRUCTIONS_TO_THE_SWAP):
            inst = decoder.decode(code.image, address, address)
            if "cmpswap" in inst.name:
                return True
            address += inst.size
    return False
