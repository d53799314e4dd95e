"""What addresses cost: bank conflicts in LDS, and lines in the compute unit's own cache."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Indices
from gemmsmith.emu.core.access import Access
from gemmsmith.isa import lds
from gemmsmith.isa.targets import Target

SECTOR = 64
"""The least that moves between caches."""
_MOST_REMEMBERED = 2048
_QUAD = 4  # lanes whose addresses are merged before the cache looks them up


class Conflicts(NamedTuple):
    cycles: int
    least: int  # with no conflict


class Banks:
    """Counts the cycles of one wave's LDS accesses."""

    def __init__(self, target: Target) -> None:
        self.target = target
        # Kernels of one kind use LDS alike, whatever the size.
        self._of_waves = lru_cache(_MOST_REMEMBERED)(self._count_waves)
        self._of_offsets = lru_cache(_MOST_REMEMBERED)(self._count)

    def conflicts(self, access: Access, write: bool) -> Conflicts:
        return self._of_waves(*_frozen(access), 1, write)[0]

    def of_waves(self, access: Access, write: bool) -> list[Conflicts]:
        """For each row of the access."""
        return self._of_waves(*_frozen(access), len(access.addresses), write)

    def _count_waves(
        self, places: bytes, size: int, active: bytes | None, waves: int, write: bool
    ) -> list[Conflicts]:
        addresses, _, on = _thawed(places, size, active, (waves, -1))
        misaligned = addresses % lds.fast_alignment(self.target, size) != 0
        is_slow = (misaligned if on is None else misaligned & on).any(axis=1)
        found = []
        for wave, offsets in enumerate(addresses - (addresses[:, :1] & -4)):
            alone = Access(offsets, size, None if on is None else on[wave])
            usual = self._of_offsets(*_frozen(alone), write)
            found.append(usual._replace(cycles=self.target.wave_size) if is_slow[wave] else usual)
        return found

    def _count(self, offsets: bytes, size: int, on: bytes | None, write: bool) -> Conflicts:
        depths = self.words_by_bank(_thawed(offsets, size, on), write).max(axis=1)
        return Conflicts(int(depths.clip(1).sum()), len(depths))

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
def banks_of(target: Target) -> Banks:
    return Banks(target)


def _frozen(access: Access) -> tuple[bytes, int, bytes | None]:
    """As the key of a cache."""
    addresses, size, on = access
    return (
        addresses.astype(np.int64, copy=False).tobytes(),
        size,
        None if on is None else on.tobytes(),
    )


def _thawed(
    addresses: bytes, size: int, on: bytes | None, shape: tuple[int, ...] = (-1,)
) -> Access:
    active = None if on is None else np.frombuffer(on, np.bool_).reshape(shape)
    return Access(np.frombuffer(addresses, np.int64).reshape(shape), size, active)


@cache
def _phases(target: Target, size: int, write: bool) -> list[Indices]:
    return [np.array(lanes) for lanes in lds.phases(target, size, write=write)]


class Lines(NamedTuple):
    size: int  # bytes that the lanes name, whether or not they take part
    tags: int  # look-ups in the cache
    near: int  # bytes between this cache and L2
    fresh: int  # bytes that the workgroup had not touched before
    lines: int  # that it touches


class Pattern(NamedTuple):
    """A wave's access, seen from the start of the line that its first lane is in."""

    size: int
    tags: int
    lines: list[int]
    sectors: int
    active: int  # bytes


class Cache:
    """A compute unit's vector cache, as one workgroup sees it. Stores go through it."""

    def __init__(self, size: int, line: int) -> None:
        self.size, self._capacity, self.line = size, size // line, line
        self._filled_at: dict[int, int] = {}
        self._fills = 0

    def patterns(self, access: Access) -> list[tuple[int, Pattern]]:
        """For each row of the access, the line of its first lane and its pattern."""
        addresses, piece, on = access
        bases = addresses[:, :1] // self.line
        offsets = Access(addresses - bases * self.line, piece, on)
        found = _patterns(*_frozen(offsets), len(bases), self.line)
        return list(zip(bases.ravel().tolist(), found, strict=True))

    def visit(self, base: int, pattern: Pattern, action: str) -> Lines:
        size, tags, lines, sectors, active = pattern
        if action != "load":
            near = sectors * SECTOR
            return Lines(size, tags, near, near if action == "atomic" else active, len(lines))
        filled_at, capacity = self._filled_at, self._capacity
        fills, fresh = self._fills, 0
        for offset in lines:
            filled = filled_at.get(base + offset)
            if filled is None or fills - filled >= capacity:
                fresh += filled is None
                filled_at[base + offset] = fills
                fills += 1
        near, self._fills = (fills - self._fills) * self.line, fills
        return Lines(size, tags, near, fresh * self.line, len(lines))


@lru_cache(_MOST_REMEMBERED // 8)
def _patterns(offsets: bytes, piece: int, on: bytes | None, waves: int, line: int) -> list[Pattern]:
    step, flags = len(offsets) // waves, len(on or b"") // waves
    return [
        _pattern(offsets[n * step :][:step], piece, on and on[n * flags :][:flags], line)
        for n in range(waves)
    ]


@lru_cache(_MOST_REMEMBERED // 8)
def _pattern(offsets: bytes, piece: int, active: bytes | None, line: int) -> Pattern:
    addresses, _, on = _thawed(offsets, piece, active)
    size, quads = len(addresses) * max(piece, 4), np.arange(len(addresses)) // _QUAD
    if on is not None:
        addresses, quads = addresses[on], quads[on]
    tags = len(set((addresses // line << 16 | quads).tolist()))
    ends = np.concatenate([addresses, addresses + (piece - 1)])
    lines, sectors = list(set((ends // line).tolist())), len(set((ends // SECTOR).tolist()))
    return Pattern(size, tags, lines, sectors, len(addresses) * piece)
