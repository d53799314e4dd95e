"""The formula by which a library chooses a kernel for a size that it does not list.

It counts what a launch does (rounds of workgroups, iterations, elements), and weighs the counts
with numbers that were fitted to the timing model for each kernel. It is plain arithmetic, so that
a C header can repeat it. docs/tune.md states it; a change here needs a new library version.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from gemmsmith.spec.problem import Size

TERMS = 10

_Count = Annotated[int, Field(ge=1, le=1 << 24)]
_Weight = Annotated[float, Field(ge=0, le=1e12)]


class Cost(BaseModel):
    """One kernel's time as a function of the size."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tile: tuple[_Count, _Count, _Count]
    work: Literal["tiles", "split", "stream"]
    splits: _Count
    groups: _Count | None
    """`work`, `splits` and `groups` are those of kernel.json."""
    units: _Count
    """The device's compute units."""
    resident: _Count
    """Workgroups that one unit holds at once."""
    weights: Annotated[tuple[_Weight, ...], Field(min_length=TERMS, max_length=TERMS)] = (
        0,
    ) * TERMS
    """Microseconds for one of each term."""

    def tiles(self, size: Size) -> int:
        m, n, _, batch = (max(extent, 1) for extent in size)
        return _up(m, self.tile[0]) * _up(n, self.tile[1]) * batch

    def terms(self, size: Size) -> tuple[float, ...]:
        m, n, k, batch = (max(extent, 1) for extent in size)
        tiles, iterations = self.tiles(size), _up(k, self.tile[2])
        workgroups = self._workgroups(tiles, iterations)
        # What one workgroup does, and how many workgroups share a tile.
        steps, visits = _up(tiles * iterations, workgroups), _up(tiles, workgroups)
        sharers = _up(workgroups, tiles) - 1
        # Workgroups that one unit gets: in all, and one after another.
        stacked = _up(workgroups, self.units)
        rounds = _up(stacked, self.resident)
        return (
            1,
            rounds * visits,
            stacked * visits,
            rounds * steps,
            stacked * steps,
            tiles * iterations,
            (m + n) * k * batch,
            m * n * batch,
            rounds * sharers,
            tiles * sharers,
        )

    def time_us(self, size: Size) -> float:
        total = 0.0
        # Not `sum`, whose rounding differs between versions of Python, and from C's.
        for weight, term in zip(self.weights, self.terms(size), strict=True):
            total += weight * term
        return total

    def _workgroups(self, tiles: int, iterations: int) -> int:
        if self.work == "stream":
            return min(self.groups or 1, tiles * iterations)
        if self.work == "split" and self.groups:
            return tiles * max(1, min(self.splits, iterations, self.groups // tiles))
        return tiles * self.splits


def _up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
