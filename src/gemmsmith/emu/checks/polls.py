"""Finding the LDS loads that poll a flag, which look like any other load.

A polling loop reads LDS and changes nothing but lane masks from one lap to the next, so only
another wave can end it. Compilers also put a copy of its first lap in front of it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gemmsmith.emu.decode import Decoder, Instruction
from gemmsmith.emu.hazards.traits import Traits
from gemmsmith.errors import GemmsmithError

_LONGEST_LOOP = 32  # words
_SOPP = 0x17F  # the top nine bits of a branch
_MASK_LOGIC = ("s_or_b", "s_and_b", "s_and_not1_b")


def polling_code(image: bytes, spans: Sequence[range], decoder: Decoder) -> list[range]:
    """The addresses of each polling loop, and as many again before it."""
    found = []
    for top, branch in _short_ways_back(image, spans):
        if _only_polls(_decoded(image, top, branch, decoder), decoder.wave_size):
            found.append(range(2 * top - branch - 8, branch))
    return found


def _short_ways_back(image: bytes, spans: Sequence[range]) -> Iterator[tuple[int, int]]:
    """Words that may be branches, with their targets. Decoding all the code would cost more."""
    for span in spans:
        code = image[span.start : span.stop]
        words = np.frombuffer(code, "<u4", len(code) // 4)
        distances = 0xFFFF - (words & 0xFFFF)
        for at in np.flatnonzero((words >> 23 == _SOPP) & (distances <= _LONGEST_LOOP)).tolist():
            if at >= distances[at]:
                yield span.start + 4 * (at - int(distances[at])), span.start + 4 * at


def _decoded(image: bytes, address: int, branch: int, decoder: Decoder) -> list[Instruction]:
    """The loop's instructions, or none if it is no loop after all."""
    loop = []
    while address <= branch:
        try:
            loop.append(decoder.decode(image, address, address))
        except GemmsmithError:
            return []
        address += loop[-1].size
    return loop if loop[-1].address == branch and "branch" in loop[-1].name else []


def _only_polls(loop: list[Instruction], wave_size: int) -> bool:
    loads = inherited = written = 0
    for inst in loop:
        traits = Traits(inst, wave_size)
        if inst.name.startswith("ds_load"):
            loads += 1
        elif traits.unit not in ("salu", "valu") or "barrier" in inst.name:
            return False
        if not inst.name.startswith(_MASK_LOGIC):
            inherited |= traits.reads & ~written
        written |= traits.writes
    return loads > 0 and not inherited & written
