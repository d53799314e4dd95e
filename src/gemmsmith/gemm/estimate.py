"""A cheap estimate of a kernel's cycles, good enough to rank tiles and no more."""

from dataclasses import dataclass
from math import ceil

from gemmsmith.gemm.mac.base import Shape
from gemmsmith.isa.targets import SIMDS, Target
from gemmsmith.spec.problem import Problem, Size

_CACHE_BYTES_PER_CYCLE = 32
"""Into one compute unit."""
_BYTES_IN_FLIGHT_AT_MOST = 32 << 10
_LOAD_CYCLES = 800
_START_CYCLES = 2500
_STORE_CYCLES_PER_SUM = 24
"""For each sum that a lane holds."""
_NOT_HIDDEN = 0.15
"""The share of the lesser costs that fails to overlap the greatest."""


@dataclass(frozen=True)
class Estimator:
    problem: Problem
    target: Target
    size: Size
    shape: Shape

    def cycles(self, tile: tuple[int, int], waves: tuple[int, int]) -> float:
        size, target = self.size, self.target
        a, b = self.shape.ports
        count = waves[0] * waves[1]
        wave_m, wave_n = tile[0] // waves[0], tile[1] // waves[1]
        tiles = ceil(max(size.m, 1) / tile[0]) * ceil(max(size.n, 1) / tile[1]) * max(size.batch, 1)
        rounds = ceil(tiles / target.device.compute_units)

        # Cycles of a compute unit for one workgroup's step of 1 along K.
        fragments = wave_m // a.rows * (wave_n // b.rows)
        multiply = fragments * self.shape.cycles / b.step * ceil(count / SIMDS)
        lane_bytes = 4 * (wave_m // a.rows * a.registers + wave_n // b.rows * b.registers) / b.step
        fetched = (tile[0] * self.problem.a.bits + tile[1] * self.problem.b.bits) / 8
        lds = (lane_bytes * target.wave_size * count + fetched) / (4 * target.lds_banks)
        in_flight = min(_BYTES_IN_FLIGHT_AT_MOST, 256 * sum(tile) * min(rounds, 4))
        memory = fetched * max(1 / _CACHE_BYTES_PER_CYCLE, _LOAD_CYCLES / in_flight)
        costs = (multiply, lds, memory)
        per_k = max(costs) + _NOT_HIDDEN * (sum(costs) - max(costs))

        sums = wave_m * wave_n / target.wave_size * ceil(count / SIMDS)
        return rounds * (size.k * per_k + sums * _STORE_CYCLES_PER_SUM + _START_CYCLES)
