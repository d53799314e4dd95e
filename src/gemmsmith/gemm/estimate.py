"""A cheap estimate of a kernel's cycles, good enough to rank tiles and ways to share K."""

from dataclasses import dataclass
from math import ceil, gcd
from typing import NamedTuple

from gemmsmith.gemm.mac.base import Shape
from gemmsmith.isa.targets import SIMDS, Target
from gemmsmith.spec.problem import Problem, Size

_CACHE_BYTES_PER_CYCLE = 32
"""Into one compute unit."""
_BYTES_IN_FLIGHT_AT_MOST = 32 << 10
_LOAD_CYCLES = 800
_START_CYCLES = 2500
_CYCLES_PER_SUM = 20
"""In the epilogue, for each sum that a lane holds."""
_CYCLES_PER_STORE = 40
_HANDOVER_CYCLES = 3000
_HANDOVER_CYCLES_PER_SUM = 40
_NOT_HIDDEN = 0.15
"""The share of the lesser costs that fails to overlap the greatest."""
_STREAMING_PENALTY = 1.08
"""Workgroups at different K share nothing in the cache."""
_SUMS_IN_A_UNIT = 128 * 128
"""Smaller tiles than this are resident several at once."""

STREAMED = 0
"""In place of a number of splits."""


class Division(NamedTuple):
    """How D and K are divided among workgroups and waves."""

    tile: tuple[int, int]
    waves: tuple[int, int, int]
    """Along M, N and K."""
    splits: int = 1

    @property
    def wave_count(self) -> int:
        return self.waves[0] * self.waves[1] * self.waves[2]


@dataclass(frozen=True)
class Estimator:
    problem: Problem
    target: Target
    size: Size
    shape: Shape

    def tiles(self, tile: tuple[int, int]) -> int:
        m, n, _, batch = (max(extent, 1) for extent in self.size)
        if self.problem.batching == "grouped":
            n = ceil(n / batch)
        return ceil(m / tile[0]) * ceil(n / tile[1]) * batch

    def resident(self, tile: tuple[int, int]) -> int:
        return max(1, min(8, _SUMS_IN_A_UNIT // (tile[0] * tile[1])))

    def cycles(self, division: Division) -> float:
        (tile, waves, splits), target = division, self.target
        a, b = self.shape.ports
        count, units = division.wave_count, target.device.compute_units
        down, across = tile[0] // waves[0] // a.rows, tile[1] // waves[1] // b.rows
        tiles, on_a_simd = self.tiles(tile), ceil(count / SIMDS)
        rounds = ceil(tiles * max(splits, 1) / units)
        together = min(rounds, self.resident(tile))

        # Cycles of a compute unit for one workgroup's step of 1 along K.
        multiply = down * across * self.shape.cycles / b.step * on_a_simd / waves[2]
        lane_bytes = 4 * (down * a.registers + across * b.registers) / b.step / waves[2]
        fetched = (tile[0] * self.problem.a.bits + tile[1] * self.problem.b.bits) / 8
        lds = (lane_bytes * target.wave_size * count + fetched) / (4 * target.lds_banks)
        in_flight = min(_BYTES_IN_FLIGHT_AT_MOST, 64 * count * sum(tile) * together)
        memory = fetched * max(1 / _CACHE_BYTES_PER_CYCLE, _LOAD_CYCLES / in_flight)
        costs = (multiply, lds, memory)
        per_k = max(costs) + _NOT_HIDDEN * (sum(costs) - max(costs))

        sums = down * across * self.shape.result_elements.size * on_a_simd
        store = max(gcd(down, 8), gcd(down * self.shape.result_elements.size, 4))
        fixed = sums * (_CYCLES_PER_SUM + _CYCLES_PER_STORE / store) + _START_CYCLES / together
        if splits == STREAMED:
            work = tiles / units * self.size.k * per_k * _STREAMING_PENALTY
            parts = 1 + ceil(units / tiles)
            return work + (rounds + 1) * fixed + self._handover(parts, sums)
        handover = self._handover(splits, sums) / together if splits > 1 else 0
        return rounds * (self.size.k / splits * per_k + fixed + handover)

    def _handover(self, parts: int, sums: int) -> float:
        return _HANDOVER_CYCLES + parts * sums * _HANDOVER_CYCLES_PER_SUM
