"""From a problem, a target and the user's settings to plans, best first, or a refusal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import gcd, isqrt

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.estimate import Estimator
from gemmsmith.gemm.feed.kinds import FeedKind, choose_feed
from gemmsmith.gemm.mac.base import Mac, Shape
from gemmsmith.gemm.mac.choose import choose_macs
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.settings import Settings
from gemmsmith.gemm.sink import STORE_BYTES, Epilogue
from gemmsmith.gemm.tiling import ROW, M, N, Side, Source, Tiling
from gemmsmith.gemm.work import WholeTiles
from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Target
from gemmsmith.lang.kernel import MAX_THREADS, register_limits
from gemmsmith.spec.problem import Problem, Size

EXTENTS = (16, 32, 48, 64, 96, 128, 160, 192, 224, 256)
"""The planner's own choices for a tile's sides."""
MAX_EXTENT = 512
_WAVE_COUNTS = (1, 2, 4, 8, 16)
_DEPTHS = tuple(1 << power for power in range(2, 11))
_CACHE_LINE = 128
_LONGEST_LINE = 512
"""Bytes along K in one iteration, unless the user asks for more."""
_MOST_MULTIPLIES = 2048
"""In one iteration. A deeper loop only fills the instruction cache."""
_LEAST_BESIDE_SUMS = 48

Pair = tuple[int, int]


class DoesNotFitError(GemmsmithError):
    """The reason alone. `Planner.refusal` adds the way out."""


@dataclass(frozen=True)
class Planner:
    problem: Problem
    target: Target
    size: Size
    settings: Settings

    @cached_property
    def macs(self) -> list[Mac]:
        return choose_macs(self.problem, self.target, self.settings)

    @property
    def shape(self) -> Shape:
        return self.macs[0].shape

    @cached_property
    def sources(self) -> list[Source]:
        p = self.problem
        return [Source(s, p.input(s), p.k_contiguous(s), p.k_per_element(s)) for s in "ab"]

    @cached_property
    def feeds(self) -> list[FeedKind]:
        wanted = self.settings.feed_a, self.settings.feed_b
        sides = zip(self.sources, self.shape.ports, wanted, strict=True)
        kinds = [choose_feed(self.target, *side) for side in sides]
        if self.settings.lds_buffers and not any(kind.uses_lds for kind in kinds):
            raise GemmsmithError("lds_buffers does not apply: neither feed uses LDS. Leave it out.")
        return kinds

    def plans(self) -> Iterator[Plan | DoesNotFitError]:
        """Every candidate in order of preference, or why it cannot be built."""
        estimator = Estimator(self.problem, self.target, self.size, self.shape)
        tiles = [self.settings.tile] if self.settings.tile else list(product(EXTENTS, repeat=2))
        divisions = [(tile, waves) for tile in tiles for waves in self._wave_grids(tile)]
        if not divisions:
            yield self._indivisible(tiles[-1])
        for tile, waves in sorted(divisions, key=lambda division: estimator.cycles(*division)):
            try:
                self._check_sums(tile, waves)
                variants = self._variants(tile, waves)
            except DoesNotFitError as reason:
                yield reason
                continue
            for variant in variants:
                try:
                    yield self._build(tile, waves, *variant)
                except DoesNotFitError as reason:
                    # The last variant is the smallest, so its needs are the ones to report.
                    if variant is variants[-1]:
                        yield reason

    def _wave_grids(self, tile: Pair) -> Iterator[Pair]:
        a, b = self.shape.ports
        block = self.shape.row_block
        for waves in product(_WAVE_COUNTS, repeat=2):
            if (
                self.settings.waves in (None, waves)
                and waves[0] * waves[1] * self.target.wave_size <= MAX_THREADS
                and max(tile) <= MAX_EXTENT
                and min(tile) % 16 == max(tile) % 16 == 0
                and tile[0] % (waves[0] * a.rows) == tile[1] % (waves[1] * b.rows) == 0
                and (block is None or block % (tile[0] // waves[0]) == 0)
            ):
                yield waves

    def _indivisible(self, tile: Pair) -> DoesNotFitError:
        a, b = self.shape.ports
        if max(tile) > MAX_EXTENT:
            return DoesNotFitError(f"a side of a tile is at most {MAX_EXTENT}")
        reason = (
            f"each side must be a multiple of 16 and divide into whole {a.rows}x{b.rows} fragments "
            f"among 1, 2, 4, 8 or 16 waves, of at most {MAX_THREADS} threads in all"
        )
        if self.shape.row_block:
            reason += (
                f", and a wave's share of M must divide the scale block of {self.shape.row_block}"
            )
        return DoesNotFitError(reason)

    def _limits(self, waves: Pair, accumulators: int) -> dict[File, int]:
        return register_limits(self.target, waves[0] * waves[1], accumulators)

    def _check_registers(self, waves: Pair, counts: dict[File, int]) -> None:
        limits = self._limits(waves, counts.get(File.AGPR, 0))
        for file in (File.AGPR, File.VGPR):
            if counts.get(file, 0) > limits[file]:
                kind = "vector" if file is File.VGPR else "accumulator"
                raise DoesNotFitError(
                    f"with {waves[0]}x{waves[1]} waves it needs {counts[file]} {kind} registers "
                    f"a lane or more, and the limit is {max(limits[file], 0)}"
                )

    def _check_sums(self, tile: Pair, waves: Pair) -> None:
        threads = waves[0] * waves[1] * self.target.wave_size
        counts = {File.VGPR: _LEAST_BESIDE_SUMS, File.AGPR: 0}
        for file in filter(None, (self.shape.file, self.shape.scratch_file)):
            counts[file] += tile[0] * tile[1] * self.problem.sums.bits // 32 // threads
        self._check_registers(waves, counts)

    def _variants(self, tile: Pair, waves: Pair) -> list[tuple[int, int, Pair]]:
        """(depth, LDS buffers, sets of fragments) in order of preference."""
        settings, shape = self.settings, self.shape
        a, b = shape.ports
        bits = min(source.format.bits / source.k_per_element for source in self.sources)
        # A thread loads at least a word, and along K a whole scale block or none.
        least = max(b.step, shape.least_depth, int(32 / bits), 32 * self.problem.is_mx)
        depths = [depth for depth in _DEPTHS if depth >= least]
        if settings.depth:
            if settings.depth not in depths:
                raise DoesNotFitError(
                    f"the depth must be a power of two from {least} to {depths[-1]}"
                )
            depths = [settings.depth]
        else:
            fragments = tile[0] * tile[1] // (waves[0] * waves[1] * a.rows * b.rows)
            per_k = fragments * shape.instructions / b.step
            useful = min(2 * self.size.k - 1, 8 * _LONGEST_LINE / bits, _MOST_MULTIPLIES / per_k)
            depths = depths[:1] + [depth for depth in depths[1:] if depth <= useful]
        buffers = [settings.lds_buffers] if settings.lds_buffers else [2, 1]
        sets = [(2, 2), (2, 1), (1, 2), (1, 1)]

        def drawbacks(variant: tuple[int, int, Pair]) -> tuple[float, ...]:
            depth, count, its_sets = variant
            return -min(depth * bits / 8, _CACHE_LINE), -count, -sum(its_sets), -depth

        return sorted(product(depths, buffers, sets), key=drawbacks)

    def _build(self, tile: Pair, waves: Pair, depth: int, buffers: int, sets: Pair) -> Plan:
        self._check_lds(self._least_lds(tile, depth) * buffers)
        # The orientation that gives the widest stores.
        mac, sink = max(
            (
                (mac, Epilogue(self.problem, self._tiling(mac, tile, waves, depth, sets)))
                for mac in self.macs
            ),
            key=lambda option: option[1].store_bytes,
        )
        tiling = sink.tiling
        feed_a, feed_b = (
            kind.plan(self.target, side, buffers)
            for kind, side in zip(self.feeds, tiling.sides, strict=True)
        )
        plan = Plan(
            self.target, self.problem, tiling, self._work(tile), feed_a, feed_b, mac, sink, buffers
        )
        self._check_lds(plan.lds_bytes)
        self._check_registers(waves, plan.loop_registers)
        return plan

    def _least_lds(self, tile: Pair, depth: int) -> int:
        sides = zip(self.feeds, self.sources, self.shape.ports, tile, strict=True)
        return sum(
            extent * depth // source.k_per_element * port.format.bits // 8
            for kind, source, port, extent in sides
            if kind.uses_lds
        )

    def _check_lds(self, need: int) -> None:
        if need > self.target.lds_bytes:
            raise DoesNotFitError(
                f"it needs {need:,} bytes of LDS and the limit is {self.target.lds_bytes:,}"
            )

    def _tiling(self, mac: Mac, tile: Pair, waves: Pair, depth: int, sets: Pair) -> Tiling:
        shape = mac.shape
        wave_starts = Layout.of(
            (waves[0], M, tile[0] // waves[0]), (waves[1], N, tile[1] // waves[1])
        )
        first = shape.result_elements.digits[:1]
        own_run = first[0].size if first and first[0][1:] == (M, 1) else 1
        sides = []
        for index, (axis, other) in enumerate(((M, N), (N, M))):
            source, port, kind = self.sources[index], shape.ports[index], self.feeds[index]
            granule, wanted = 1, 1
            if axis == M:
                granule, wanted = (
                    own_run,
                    max(1, STORE_BYTES * 8 // self.problem.out.bits // own_run),
                )
            elif kind.uses_lds and kind.transposes and not source.k_contiguous:
                # A thread writes neighbouring rows: read them together too, or they share banks.
                wanted = 128 // max(8, source.format.bits)
            if granule < kind.least_granule(self.target, source, port):
                wanted = 1
            interleaved = gcd(wanted, tile[index] // waves[index] // port.rows)
            sides.append(
                Side(
                    source,
                    port,
                    tile[index],
                    depth // source.k_per_element,
                    wave_starts.renamed(**{axis: ROW, other: None}),
                    granule,
                    interleaved,
                    sets[index],
                )
            )
        a, b = sides
        lanes, elements = (
            b.spread(a.spread(layout, M), N)
            for layout in (shape.result_lanes, shape.result_elements)
        )
        return Tiling(a, b, lanes.then(wave_starts), elements)

    def _work(self, tile: Pair) -> WholeTiles:
        device = self.target.device
        squarest = isqrt(device.compute_units // device.chiplets * tile[1] // tile[0])
        band = self.settings.band or 1 << max(squarest, 1).bit_length() - 1
        return WholeTiles(*tile, band, device.chiplets)
