"""The arithmetic of a launch: tiles, splits, workgroups, the grid and the workspace.

It stands only here, on any kind of number. `INTEGERS` launches a kernel, `COLUMNS` ranks many
plans at once, `VALUES` emits the kernel's own code, and `hip.header.printing` prints C.
docs/kernel-folder.md states the results, on which stored kernels depend.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Count: TypeAlias = Any
"""A whole number or a truth value, of the kind that a `Counting` works on."""

_FLAG_BYTES = 4
CLUSTER_SIDE = 4
"""The most tiles along M or N that a cluster takes."""


class Sharing(NamedTuple):
    """How K is shared between workgroups. By default it is not."""

    splits: Count = 1
    groups: Count = 0
    """Stream-K's workgroups, or the most that splitting may lead to, or 0 for no such limit."""
    streams: Count = False
    streams_all: Count = False
    two_tile: Count = False
    finishes: Count = False
    """A second kernel adds up the parts."""
    atomic: Count = False
    """All of a tile's parts add into one slot."""
    slot_bytes: Count = 0
    flags_per_tile: Count = 0


def sharing_of(kind: str, splits: int, groups: int | None, stream: str | None = None) -> Sharing:
    """From the words of `kernel.json`, with no workspace."""
    if kind in ("stream", "persistent"):
        return Sharing(1, groups or 1, True, stream == "all", stream in ("two_tile", None))
    return Sharing(splits, groups or 0) if kind == "split" else Sharing()


class Counts(NamedTuple):
    tiles: Count
    """Also the workgroups of a second kernel."""
    splits: Count
    workgroups: Count
    streamed_iterations: Count
    partials_bytes: Count
    flags_bytes: Count


@dataclass(frozen=True)
class Counting:
    """The formulas, over what a kind of number has no operator for."""

    ceil_div: Callable[[Count, Count], Count]
    min: Callable[[Count, Count], Count]
    max: Callable[[Count, Count], Count]
    where: Callable[[Count, Count, Count], Count]
    named: Callable[[str, Count], Count] = lambda name, count: count
    """For whoever reads the code that results."""

    def _either(self, condition: Count, yes: Callable[[], Count], no: Callable[[], Count]) -> Count:
        """A condition that is known already leaves no code for the other side."""
        if isinstance(condition, int):
            return yes() if condition else no()
        return self.where(condition, yes(), no())

    def tiles_along(
        self, m: Count, n: Count, batch: Count, tile: Sequence[Count], grouped: Count = False
    ) -> tuple[Count, Count]:
        """M and N, in one batch or in all groups.

        Each group can end in a ragged tile. Tiles that no group needs stay empty.
        """
        down = self.named("tiles_m", self.ceil_div(m, tile[0]))
        across = self._either(
            grouped,
            lambda: self.where(batch > 0, n // tile[1] + batch, 0),
            lambda: self.ceil_div(n, tile[1]),
        )
        return down, self.named("tiles_n", across)

    def tiles(
        self, m: Count, n: Count, batch: Count, tile: Sequence[Count], grouped: Count = False
    ) -> Count:
        down, across = self.tiles_along(m, n, batch, tile, grouped)
        return self._either(grouped, lambda: down * across, lambda: down * across * batch)

    def iterations(self, k: Count, block_k: Count) -> Count:
        """Of one tile. An empty K still has one, which leads to the epilogue."""
        return self.max(self.ceil_div(k, block_k), 1)

    def splits_within(self, groups: Count, splits: Count, tiles: Count, iterations: Count) -> Count:
        """Up to `splits`, as far as K and that many workgroups last."""
        return self.max(self.min(self.min(groups // self.max(tiles, 1), iterations), splits), 1)

    def splits(self, sharing: Sharing, tiles: Count, iterations: Count) -> Count:
        splits = self._either(
            sharing.groups,
            lambda: self.splits_within(sharing.groups, sharing.splits, tiles, iterations),
            lambda: sharing.splits,
        )
        return self.named("splits", splits)

    def workgroups(self, sharing: Sharing, tiles: Count, iterations: Count) -> Count:
        """Of the first kernel."""
        workgroups = self._either(
            sharing.streams,
            lambda: self.max(self.min(sharing.groups, tiles * iterations), 1),
            lambda: tiles * self.splits(sharing, tiles, iterations),
        )
        return self.named("workgroups", workgroups)

    def streamed_tiles(self, sharing: Sharing, tiles: Count, workgroups: Count) -> Count:
        """All, or those that would leave workgroups idle, and with `two_tile` one more each."""

        def some() -> Count:
            ragged = tiles % self._either(sharing.streams, lambda: workgroups, lambda: 1)
            more = self._either(sharing.two_tile, lambda: workgroups, lambda: 0)
            return self.min(ragged + more, tiles)

        return self._either(sharing.streams_all, lambda: tiles, some)

    def counts(
        self, size: Sequence[Count], tile: Sequence[Count], grouped: Count, sharing: Sharing
    ) -> Counts:
        m, n, k, batch = size
        tiles = self.named("tiles", self.tiles(m, n, batch, tile, grouped))
        iterations = self.named("iterations", self.iterations(k, tile[2]))
        splits = self.splits(sharing, tiles, iterations)
        workgroups = self.workgroups(sharing, tiles, iterations)
        streamed = self.named("streamed", self.streamed_tiles(sharing, tiles, workgroups))
        split_tiles = self.where((splits > 1) | sharing.finishes, tiles, 0)
        # A Stream-K workgroup opens at most one shared tile, and joins at most one.
        shared = self.named("shared", self.where(sharing.streams, workgroups, split_tiles))
        slots = shared * self.where(sharing.streams, 2, self.where(sharing.atomic, 1, splits))
        return Counts(
            tiles,
            splits,
            workgroups,
            streamed * iterations,
            slots * sharing.slot_bytes,
            shared * sharing.flags_per_tile * _FLAG_BYTES,
        )

    def cluster_sides(
        self, size: Sequence[Count], tile: Sequence[Count], least: Count
    ) -> tuple[Count, Count]:
        """Tiles along M and N that divide the problem's, if tiles read `least` elements again."""
        m, n, k, batch = size
        down, across = self.tiles_along(m, n, batch, tile)
        again = (m * (self.max(across, 1) - 1) + n * (self.max(down, 1) - 1)) * k * batch

        def side(tiles: Count) -> Count:
            dividing = self.where(tiles % CLUSTER_SIDE > 0, 2 - tiles % 2, CLUSTER_SIDE)
            return self.where(again > least, dividing, 1)

        return side(down), side(across)

    def grid(self, workgroups: Count, width: Count) -> tuple[Count, Count]:
        """Along x and y. A workgroup that finds no work ends at once."""
        wrapped = self.min(workgroups, width), self.ceil_div(workgroups, width)
        return self.max(wrapped[0], 1), self.max(wrapped[1], 1)


INTEGERS = Counting(lambda a, b: -(-a // b), min, max, lambda c, yes, no: yes if c else no)
COLUMNS = Counting(lambda a, b: np.ceil(a / b), np.minimum, np.maximum, np.where)
VALUES = Counting(
    lambda a, b: a.ceil_div(b),
    lambda a, b: a.min(b),
    lambda a, b: a.max(b),
    lambda condition, yes, no: yes.where(condition, no),
    lambda name, value: value.named(name),
)
