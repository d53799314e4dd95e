"""From a problem, a target and the user's settings to plans, best first."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import gcd, isqrt
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.banks import banked
from gemmsmith.gemm.divisions import divisions, why_none
from gemmsmith.gemm.estimate import STREAMED, Division, Estimator
from gemmsmith.gemm.feed.kinds import FeedKind, choose_feed
from gemmsmith.gemm.mac.base import Mac, Shape
from gemmsmith.gemm.mac.choose import choose_macs
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.settings import Settings
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.gemm.sink.sink import Sink
from gemmsmith.gemm.sink.window import STORE_BYTES, as_multiplied
from gemmsmith.gemm.tiling import ROW, SLICE, K, M, N, Side, Source, Tiling
from gemmsmith.gemm.work.kinds import STREAM_FORMS, SplitK, StreamK, WholeTiles, Work
from gemmsmith.gemm.work.order import TileOrder
from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.kernel import register_limits
from gemmsmith.passes.allocate import BANK
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.formats import MX_BLOCK
from gemmsmith.spec.problem import Problem, Size

_DEPTHS = tuple(1 << power for power in range(2, 13))
_CACHE_LINE = 128
_LONGEST_LINE = 512
"""Bytes along K that a wave takes in one iteration, unless the user asks for more."""
_MOST_INSTRUCTIONS = 1500
"""In one iteration. A deeper loop only fills the instruction cache."""
_INSTRUCTIONS_PER_ELEMENT = 12
"""For a feed that handles elements one by one."""
_LEAST_BESIDE_SUMS = 48
_DECODE_ROWS = 16


class DoesNotFitError(GemmsmithError):
    """The reason alone. `generate` adds the way out."""


class Variant(NamedTuple):
    depth: int
    lds_buffers: int
    sets: tuple[int, int]


@dataclass(frozen=True)
class Planner:
    problem: Problem
    epilogue: Epilogue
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
    def estimator(self) -> Estimator:
        return Estimator(self.problem, self.target, self.size, self.shape)

    @cached_property
    def sources(self) -> list[Source]:
        problem, sources = self.problem, []
        for side in "ab":
            along_k = problem.k_contiguous(side)
            if contraction := problem.contraction:
                along_k = contraction.of(side)[-1:] in contraction.packed("k")
            spacing = problem.k_per_element(side)
            sources.append(Source(side, problem.input(side), along_k, spacing, contraction))
        return sources

    def plans(self) -> Iterator[Plan | DoesNotFitError]:
        """Every candidate in order of preference, or why it cannot be built."""
        ranked = divisions(self.estimator, self.settings)
        if not ranked:
            yield DoesNotFitError(why_none(self.shape, self.settings))
        for division in ranked:
            feeds = self._feeds(division)
            try:
                self._check_sums(division, _LEAST_BESIDE_SUMS)
                variants = self._variants(division)
            except DoesNotFitError as reason:
                yield reason
                continue
            for variant in variants:
                try:
                    yield self._build(division, feeds, variant)
                except DoesNotFitError as reason:
                    # The last variant is the smallest, so its needs are the ones to report.
                    if variant is variants[-1]:
                        yield reason

    def _feeds(self, division: Division) -> list[FeedKind]:
        settings = self.settings
        decoding = min(self.size.m, self.size.n) <= _DECODE_ROWS and not settings.lds_buffers
        sides = zip(
            self.sources,
            self.shape.ports,
            (settings.feed_a, settings.feed_b),
            division.waves[1::-1],
            strict=True,
        )
        kinds = [
            choose_feed(self.target, source, port, wanted, read_once=decoding and sharers == 1)
            for source, port, wanted, sharers in sides
        ]
        if settings.lds_buffers and not any(kind.uses_lds for kind in kinds):
            raise GemmsmithError("lds_buffers does not apply: neither feed uses LDS. Leave it out.")
        return kinds

    def _check_registers(self, division: Division, counts: dict[File, int]) -> None:
        limits = register_limits(self.target, division.wave_count, counts[File.AGPR])
        for file, kind in ((File.AGPR, "accumulator"), (File.VGPR, "vector")):
            if counts[file] > limits[file]:
                raise DoesNotFitError(
                    f"with {division.wave_count} waves it needs {counts[file]} {kind} registers "
                    f"a lane or more, and the limit is {max(limits[file], 0)}"
                )

    def _fragments(self, division: Division) -> int:
        (tile, waves, _), (a, b) = division, self.shape.ports
        return tile[0] * tile[1] // (waves[0] * waves[1] * a.rows * b.rows)

    def _check_sums(self, division: Division, beside: int) -> None:
        sums = self._fragments(division) * self.shape.result_elements.size
        counts = {File.VGPR: beside, File.AGPR: 0}
        for file in filter(None, (self.shape.file, self.shape.scratch_file)):
            counts[file] += sums * self.problem.sums.bits // 32
        self._check_registers(division, counts)

    def _check_lds(self, need: int) -> None:
        if need > self.target.lds_bytes:
            raise DoesNotFitError(
                f"it needs {need:,} bytes of LDS and the limit is {self.target.lds_bytes:,}"
            )

    def _variants(self, division: Division) -> list[Variant]:
        """In order of preference."""
        bits = min(source.format.bits / source.k_per_element for source in self.sources)
        buffers = [self.settings.lds_buffers] if self.settings.lds_buffers else [2, 1]
        sets = [(2, 2), (2, 1), (1, 2), (1, 1)]

        def drawbacks(variant: Variant) -> tuple[float, ...]:
            line = min(variant.depth * bits / 8, _CACHE_LINE)
            return -line, -variant.lds_buffers, -sum(variant.sets), -variant.depth

        depths = self._depths(division, bits)
        return sorted((Variant(*each) for each in product(depths, buffers, sets)), key=drawbacks)

    def _depths(self, division: Division, bits: float) -> list[int]:
        shape, slices = self.shape, division.waves[2]
        step = shape.ports[1].step
        # A thread loads at least a word, and along K a whole scale block or none.
        least = max(slices * max(step, shape.least_depth), 32 / bits, MX_BLOCK * self.problem.is_mx)
        depths = [depth for depth in _DEPTHS if depth >= least]
        if wanted := self.settings.depth:
            if wanted not in depths:
                raise DoesNotFitError(f"the depth must be a power of two from {depths[0]} up")
            return [wanted]
        per_k = self._fragments(division) * shape.instructions / step / slices
        for source, port, extent in zip(self.sources, shape.ports, division.tile, strict=True):
            if source.format != port.format or source.contraction or source.k_per_element > 1:
                threads = division.wave_count * self.target.wave_size
                per_k += _INSTRUCTIONS_PER_ELEMENT * extent / threads
        own_k = self.size.k / max(division.splits, 1)
        useful = min(2 * own_k - 1, 8 * _LONGEST_LINE / bits * slices, _MOST_INSTRUCTIONS / per_k)
        if slices > 1 or division.splits > 1:
            # Parts of K are whole iterations, so a deep one would leave some with nothing.
            useful = min(useful, own_k / 2)
        return depths[:1] + [depth for depth in depths[1:] if depth <= useful]

    def _build(self, division: Division, kinds: list[FeedKind], variant: Variant) -> Plan:
        problem, settings = self.problem, self.settings
        self._check_lds(
            sum(
                extent * variant.depth // source.k_per_element * port.format.bits // 8
                for kind, source, port, extent in zip(
                    kinds, self.sources, self.shape.ports, division.tile, strict=True
                )
                if kind.uses_lds
            )
            * variant.lds_buffers
        )
        # The orientation that gives the widest stores.
        mac, tiling = max(
            ((mac, self._tiling(mac, division, kinds, variant)) for mac in self.macs),
            key=lambda option: as_multiplied(option[1], problem.out).store_bytes,
        )
        self._check_sums(division, sum(map(FeedKind.least_registers, kinds, tiling.sides)))
        if Feature.REGISTER_BANKS in self.target.features and all(k.uses_lds for k in kinds):
            tiling = self._banked(mac, tiling)
        feed_a, feed_b = (
            kind.plan(self.target, side, variant.lds_buffers)
            for kind, side in zip(kinds, tiling.sides, strict=True)
        )
        shared = division.splits != 1
        partials = (
            Partials(tiling, problem.sums, settings.reduction or "fused", division.splits or 2)
            if shared
            else None
        )
        through_lds, described = settings.stores == "lds", settings.addressing != "global"
        sink = Sink(problem, self.epilogue, tiling, partials, through_lds, described)
        work = self._work(division, variant.depth)
        plan = Plan(
            self.target, problem, tiling, work, feed_a, feed_b, mac, sink, variant.lds_buffers
        )
        self._check_lds(plan.lds_bytes)
        self._check_registers(division, plan.loop_registers)
        return plan

    def _banked(self, mac: Mac, tiling: Tiling) -> Tiling:
        column = tiling.a.count * tiling.result_elements.size * self.problem.sums.bits // 32
        fragments = sum(side.sets * side.count * side.port.registers for side in tiling.sides)
        beside = sum(feed.registers for feed in mac.packed_feeds(tiling)) + mac.registers(tiling)
        if column * tiling.b.count + fragments + beside < BANK or mac.shape.scratch_file:
            return tiling
        return banked(tiling, column, b_is_first=mac.shape.b_is_first, beside=beside)

    def _tiling(
        self, mac: Mac, division: Division, kinds: list[FeedKind], variant: Variant
    ) -> Tiling:
        shape, (tile, waves, _) = mac.shape, division
        grid = Layout.of((waves[0], M, tile[0] // waves[0]), (waves[1], N, tile[1] // waves[1]))
        sides = []
        for index, (axis, other) in enumerate(((M, N), (N, M))):
            source, port, kind = self.sources[index], shape.ports[index], kinds[index]
            granule, wanted = self._interleaving(shape, source, kind)
            if granule < kind.least_granule(self.target, source, port):
                wanted = 1
            depth = variant.depth // source.k_per_element
            starts = grid.renamed(**{axis: ROW, other: None})
            starts = starts.then(Layout.of((waves[2], K, depth // waves[2])))
            interleaved = gcd(wanted, tile[index] // waves[index] // port.rows)
            sets = variant.sets[index]
            sides.append(Side(source, port, tile[index], depth, starts, granule, interleaved, sets))
        a, b = sides
        lanes, elements = (
            b.spread(a.spread(layout, M), N)
            for layout in (shape.result_lanes, shape.result_elements)
        )
        starts = grid.then(Layout.of((waves[2], SLICE, 1)))
        return Tiling(a, b, starts, lanes, elements, shape.cycles)

    def _interleaving(self, shape: Shape, source: Source, kind: FeedKind) -> tuple[int, int]:
        """The granule, and how many fragments should take turns along a side."""
        if source.name == "a":
            first = shape.result_elements.digits[:1]
            run = first[0].size if first and first[0][1:] == (M, 1) else 1
            return run, max(1, STORE_BYTES * 8 // self.problem.out.bits // run)
        transposing = kind.uses_lds and kind.transposes and not source.k_contiguous
        if transposing and self.settings.stores != "lds":
            # A thread writes neighbouring rows: read them together too, or they share banks.
            return 1, 128 // max(8, source.format.bits)
        return 1, 1

    def _work(self, division: Division, depth: int) -> Work:
        settings, device, tile = self.settings, self.target.device, division.tile
        squarest = isqrt(device.compute_units // device.chiplets * tile[1] // tile[0])
        band = settings.band or 1 << max(squarest, 1).bit_length() - 1
        order = TileOrder(*tile, depth, band, device.chiplets, self.problem.batching)
        filling = device.compute_units * self.estimator.resident(tile)
        if division.splits == STREAMED:
            return StreamK(
                order, settings.workgroups or filling, settings.stream or STREAM_FORMS[0]
            )
        if division.splits == 1:
            return WholeTiles(order)
        most = None if settings.split_k else filling
        return SplitK(order, division.splits, most, settings.reduction == "atomic")
