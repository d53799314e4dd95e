"""From a problem, a target and the user's settings to plans, best first."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.banks import banked
from gemmsmith.gemm.divisions import Divisions, why_none
from gemmsmith.gemm.feed.kinds import FeedKind, feeds_for
from gemmsmith.gemm.mac.base import Mac, Shape
from gemmsmith.gemm.mac.choose import choose_macs
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.ranking.grid import STREAMED, Grid
from gemmsmith.gemm.ranking.needs import SETS, Forecaster
from gemmsmith.gemm.ranking.order import Choice, Ranking, depths
from gemmsmith.gemm.settings import Settings
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.gemm.sink.sink import Sink
from gemmsmith.gemm.sink.window import STORE_BYTES, as_multiplied
from gemmsmith.gemm.tiling import ROW, SLICE, K, M, N, Side, Source, Tiling
from gemmsmith.gemm.work.kinds import STREAM_FORMS, SplitK, StreamK, WholeTiles, Work
from gemmsmith.gemm.work.order import TileOrder, default_band
from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import BANK_SIZE, File
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.kernel import register_limits
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.problem import Problem, Size

_MOST_MISFITS = 200
_FEW_PAIRS = 2
"""A step with so few multiplies is shorter than LDS's latency, and reads several steps ahead."""


class DoesNotFitError(GemmsmithError):
    """The reason alone. `generate` adds the way out."""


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
    def sources(self) -> tuple[Source, ...]:
        problem, sources = self.problem, []
        for side in "ab":
            along_k = problem.k_contiguous(side)
            if contraction := problem.contraction:
                along_k = contraction.of(side)[-1:] in contraction.packed("k")
            spacing = problem.k_per_element(side)
            sources.append(Source(side, problem.input(side), along_k, spacing, contraction))
        return tuple(sources)

    @cached_property
    def kinds(self) -> tuple[tuple[FeedKind, ...], ...]:
        """The feeds that each side may have."""
        settings = self.settings
        sides = zip(self.sources, self.shape.ports, (settings.feed_a, settings.feed_b), strict=True)
        kinds = tuple(feeds_for(self.target, *side) for side in sides)
        if settings.lds_buffers and not any(each[0].uses_lds for each in kinds):
            raise GemmsmithError("lds_buffers does not apply: neither feed uses LDS. Leave it out.")
        return kinds

    @cached_property
    def ranking(self) -> Ranking:
        forecaster = Forecaster(self.problem, self.target, self.shape, self.sources, self.kinds)
        return Ranking(forecaster, self.settings, self.size)

    def plans(self) -> Iterator[Plan | DoesNotFitError]:
        """Every candidate in order of preference, or why it cannot be built."""
        choice, misfits = None, 0
        for choice in self.ranking:
            yield (plan := self.plan(choice))
            misfits += isinstance(plan, DoesNotFitError)
            if misfits == _MOST_MISFITS:
                return
        if choice is None:
            allowed = depths(self.ranking.forecaster, self.settings.k_waves or 1)
            if self.settings.depth in (None, *allowed):
                yield DoesNotFitError(why_none(self.shape, self.settings))
            else:
                yield DoesNotFitError(f"the depth must be a power of two from {allowed[0]} up")

    def plan(self, choice: Choice) -> Plan | DoesNotFitError:
        """With the most sets of fragments that fit, or what even the fewest lack."""
        division = choice.division
        steps = division.depth // division.waves_k // self.shape.ports[1].step
        deep = [(4, 4)] if self._fragments(division) <= _FEW_PAIRS and steps >= 4 else []
        for sets in (*deep, *SETS):
            try:
                return self._build(division, choice.splits, sets)
            except DoesNotFitError as error:
                reason = error
        return reason

    def _check_registers(self, division: Divisions, counts: dict[File, int]) -> None:
        limits = register_limits(self.target, division.waves, counts[File.AGPR])
        for file, kind in ((File.AGPR, "accumulator"), (File.VGPR, "vector")):
            if counts[file] > limits[file]:
                waves = "one wave" if division.waves == 1 else f"{division.waves} waves"
                raise DoesNotFitError(
                    f"with {waves} it needs {counts[file]} {kind} registers "
                    f"a lane or more, and the limit is {max(limits[file], 0)}"
                )

    def _fragments(self, division: Divisions) -> int:
        a, b = self.shape.ports
        return int(prod(division.tile) // (prod(division.grid) * a.rows * b.rows))

    def _check_sums(self, division: Divisions, beside: int) -> None:
        sums = self._fragments(division) * self.shape.result_elements.size
        words = sums * self.problem.sums.bits // 32
        self._check_registers(division, self.shape.registers(words, beside))

    def _check_lds(self, need: int) -> None:
        if need > self.target.lds_bytes:
            raise DoesNotFitError(
                f"it needs {need:,} bytes of LDS and the limit is {self.target.lds_bytes:,}"
            )

    def _build(self, division: Divisions, splits: int, sets: tuple[int, int]) -> Plan:
        problem, settings = self.problem, self.settings
        kinds = [each[index] for each, index in zip(self.kinds, division.feeds, strict=True)]
        self._check_sums(division, 0)
        self._check_lds(
            sum(
                extent * division.depth // source.k_per_element * port.format.bits // 8
                for kind, source, port, extent in zip(
                    kinds, self.sources, self.shape.ports, division.tile, strict=True
                )
                if kind.uses_lds
            )
            * division.buffers
        )
        # The orientation that gives the widest stores.
        mac, tiling = max(
            ((mac, self._tiling(mac, division, kinds, sets)) for mac in self.macs),
            key=lambda option: as_multiplied(option[1], problem.out).store_bytes,
        )
        self._check_sums(division, sum(map(FeedKind.least_registers, kinds, tiling.sides)))
        if Feature.REGISTER_BANKS in self.target.features and all(k.uses_lds for k in kinds):
            tiling = self._banked(mac, tiling)
        feed_a, feed_b = (
            kind.plan(self.target, side, division.buffers)
            for kind, side in zip(kinds, tiling.sides, strict=True)
        )
        order = self._order(division)
        work: Work = WholeTiles(order)
        partials = None
        if splits != 1:
            forecast = self.ranking.grid_of([division], [splits])
            work = self._shared_work(order, splits, forecast)
            spare = int(forecast.needs.spare[0])
            partials = Partials(
                tiling, problem.sums, settings.reduction or "fused", splits or 2, spare
            )
        sink = Sink(
            problem,
            self.epilogue,
            tiling,
            partials,
            through_lds=settings.stores == "lds",
            descriptors=settings.addressing != "global",
        )
        plan = Plan(self.target, problem, tiling, work, feed_a, feed_b, mac, sink, division.buffers)
        self._check_lds(plan.lds_bytes)
        self._check_registers(division, plan.loop_registers)
        return plan

    def _banked(self, mac: Mac, tiling: Tiling) -> Tiling:
        column = tiling.column_registers(self.problem.sums)
        fragments = sum(side.sets * side.count * side.port.registers for side in tiling.sides)
        beside = sum(feed.registers for feed in mac.packed_feeds(tiling)) + mac.registers(tiling)
        if column * tiling.b.count + fragments + beside < BANK_SIZE or mac.shape.scratch_file:
            return tiling
        return banked(tiling, column, b_is_first=mac.shape.b_is_first, beside=beside)

    def _tiling(
        self, mac: Mac, division: Divisions, kinds: list[FeedKind], sets: tuple[int, int]
    ) -> Tiling:
        shape, tile, waves = mac.shape, division.tile, (*division.grid, division.waves_k)
        grid = Layout.of((waves[0], M, tile[0] // waves[0]), (waves[1], N, tile[1] // waves[1]))
        sides = []
        for index, (axis, other) in enumerate(((M, N), (N, M))):
            source, port, kind = self.sources[index], shape.ports[index], kinds[index]
            granule, wanted = self._interleaving(shape, source, kind)
            if granule < kind.least_granule(self.target, source, port):
                wanted = 1
            depth = division.depth // source.k_per_element
            starts = grid.renamed(**{axis: ROW, other: None})
            starts = starts.then(Layout.of((waves[2], K, depth // waves[2])))
            interleaved = gcd(wanted, tile[index] // waves[index] // port.rows)
            sides.append(
                Side(source, port, tile[index], depth, starts, granule, interleaved, sets[index])
            )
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

    def _order(self, division: Divisions) -> TileOrder:
        settings, device = self.settings, self.target.device
        band = settings.band or int(default_band(device, *division.tile))
        return TileOrder(
            *division.tile, division.depth, band, device.chiplets, self.problem.batching
        )

    def _shared_work(self, order: TileOrder, splits: int, forecast: Grid) -> Work:
        settings, filling = self.settings, int(forecast.filling[0])
        if splits == STREAMED:
            return StreamK(
                order, settings.workgroups or filling, settings.stream or STREAM_FORMS[0]
            )
        most = None if settings.split_k else max(filling, int(forecast.workgroups[0]))
        return SplitK(order, splits, most, settings.reduction == "atomic")
