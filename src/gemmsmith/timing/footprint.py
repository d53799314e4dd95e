"""What addresses cost: bank conflicts in LDS, and lines in the compute unit's own cache."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Indices
from gemmsmith.emu.core.access import Access
from gemmsmith.isa import lds
from gemmsmith.isa.targets import Target

SECTOR = 64
"""The least that moves between caches."""
_QUAD = 4  # lanes whose addresses are merged before the cache looks them up


class Conflicts(NamedTuple):
    cycles: int
    least: int  # with no conflict


class Banks:
    """Counts the cycles of one wave's LDS accesses."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._known: dict[tuple[bytes, bytes, int, bool], Conflicts] = {}

    def conflicts(self, access: Access, write: bool) -> Conflicts:
        offsets = access.addresses - (access.addresses[0] & -4)
        key = (
            offsets.tobytes(),
            b"" if access.on is None else access.on.tobytes(),
            access.size,
            write,
        )
        if key not in self._known:
            depths = self.words_by_bank(access, write).max(axis=1)
            self._known[key] = Conflicts(int(depths.clip(1).sum()), len(depths))
        misaligned = access.addresses % lds.fast_alignment(self.target, access.size) != 0
        if (misaligned if access.on is None else misaligned & access.on).any():
            return self._known[key]._replace(cycles=self.target.wave_size)
        return self._known[key]

    def words_by_bank(self, access: Access, write: bool) -> Indices:
        """[group of lanes served together, bank]. Lanes that name the same word share it."""
        addresses, size, on = access
        banks, lanes = lds.banks(self.target, write=write), self.target.wave_size
        on = np.ones(len(addresses), np.bool_) if on is None else on
        counts = []
        # An instruction with two addresses is served as two.
        for part, active in zip(
            *(each.reshape(lanes, -1).T for each in (addresses, on)), strict=True
        ):
            for group in _phases(self.target, 1 << (size - 1).bit_length(), write):
                firsts = part[group[active[group]]] >> 2
                words = np.unique(firsts[:, None] + np.arange(-(-size // 4)))
                counts.append(np.bincount(words % banks, minlength=banks))
        return np.array(counts)


@cache
def _phases(target: Target, size: int, write: bool) -> list[Indices]:
    return [np.array(lanes) for lanes in lds.phases(target, size, write=write)]


class Lines(NamedTuple):
    size: int  # bytes that the lanes name, whether or not they take part
    tags: int  # look-ups in the cache
    near: int  # bytes between this cache and L2
    fresh: int  # bytes that the workgroup had not touched before
    lines: int  # that it touches


class _Pattern(NamedTuple):
    """An access, seen from the start of the line that its first lane is in."""

    tags: int
    lines: list[int]
    sectors: int
    active: int  # pieces


class Cache:
    """A compute unit's vector cache, as one workgroup sees it. Stores go through it."""

    def __init__(self, size: int, line: int) -> None:
        self.size, self._capacity, self.line = size, size // line, line
        self._filled_at: dict[int, int] = {}
        self._fills = 0
        self._patterns: dict[tuple[bytes, bytes, int], _Pattern] = {}

    def access(self, access: Access, action: str) -> Lines:
        addresses, piece, on = access
        base = int(addresses[0]) // self.line
        offsets = addresses - base * self.line
        key = (offsets.tobytes(), b"" if on is None else on.tobytes(), piece)
        if key not in self._patterns:
            self._patterns[key] = self._pattern(Access(offsets, piece, on))
        tags, lines, sectors, active = self._patterns[key]
        size = len(addresses) * max(piece, 4)
        if action != "load":
            near = sectors * SECTOR
            return Lines(
                size, tags, near, near if action == "atomic" else active * piece, len(lines)
            )
        before, fresh = self._fills, 0
        for offset in lines:
            filled = self._filled_at.get(base + offset)
            if filled is None or self._fills - filled >= self._capacity:
                fresh += filled is None
                self._filled_at[base + offset] = self._fills
                self._fills += 1
        return Lines(size, tags, (self._fills - before) * self.line, fresh * self.line, len(lines))

    def _pattern(self, access: Access) -> _Pattern:
        addresses, piece, on = access
        quads = np.arange(len(addresses)) // _QUAD
        if on is not None:
            addresses, quads = addresses[on], quads[on]
        tags = len(set((addresses // self.line << 16 | quads).tolist()))
        ends = np.concatenate([addresses, addresses + (piece - 1)])
        lines = list(set((ends // self.line).tolist()))
        return _Pattern(tags, lines, len(set((ends // SECTOR).tolist())), len(addresses))
