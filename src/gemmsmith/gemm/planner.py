"""From a problem, a device and the user's settings to plans, best first."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gemmsmith.devices import Device
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.kinds import choose_abi
from gemmsmith.gemm.abi.own import OWN
from gemmsmith.gemm.divisions import MAX_EXTENT, Divisions, why_none
from gemmsmith.gemm.macs import choose_macs
from gemmsmith.gemm.multicast import may_multicast, with_multicast
from gemmsmith.gemm.plan import Abi, DoesNotFitError, Plan
from gemmsmith.gemm.ranking.grid import STREAMED, Grid, prefers_vectors, room_for
from gemmsmith.gemm.ranking.listing import block_ks
from gemmsmith.gemm.ranking.needs import Forecaster
from gemmsmith.gemm.ranking.order import Choice, Ranking
from gemmsmith.gemm.ranking.stagger import stagger_obstacle, staggers
from gemmsmith.gemm.ranking.stores import forecast_stores
from gemmsmith.gemm.settings import MOST_RESIDENT_BYTES, Settings
from gemmsmith.gemm.sink.columns import STORE_BYTES, as_multiplied
from gemmsmith.gemm.sink.partials import Partials
from gemmsmith.gemm.sink.sink import Sink
from gemmsmith.gemm.work.kinds import STREAM_FORMS, SplitK, StreamK, WholeTiles, Work
from gemmsmith.gemm.work.order import TileOrder
from gemmsmith.ir.registers import BANK_SIZE, File
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.kernel import register_limits
from gemmsmith.lang.tile.feed.kinds import FeedKind, feeds_for
from gemmsmith.lang.tile.grid import squarest_mapping
from gemmsmith.lang.tile.mac.base import Mac
from gemmsmith.lang.tile.tiling import SETS, Atom, M, Tiling
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.operand import Operand
from gemmsmith.spec.problem import Problem, Size

if TYPE_CHECKING:
    from gemmsmith.gemm.resident.forecast import Option

_WORTH_A_SECOND_LOOP = 0.95
"""Of the best tile's estimate. Keeping A in registers makes other calls a little slower."""
_FEWEST_PASSING = 128
"""Columns. Fewer are one tile, which loads A only once too."""
_MOST_MISFITS = 200
_ALLOCATION_SLACK = 8
"""Registers that the prologue may need beyond the main loop's."""
_ROOM_ENOUGH = 4
"""Workgroups on a compute unit. More hide no more latency."""
_FEW_PAIRS = 2
"""A step with so few multiplies is shorter than LDS's latency, and reads several steps ahead."""


@dataclass(frozen=True)
class Planner:
    problem: Problem
    epilogue: Epilogue
    device: Device
    size: Size
    settings: Settings
    warm: bool = False
    """Whether to rank kernels as if their operands may be in the cache."""
    abi: Abi = OWN
    target: Target = field(init=False)
    """The device's, at the wave size in use."""

    def __post_init__(self) -> None:
        target, wave = self.device.target, self.settings.wave
        object.__setattr__(self, "target", target if wave is None else target.with_wave_size(wave))

    def under_abi(self) -> "Planner":
        """For what the host of the settings' ABI can launch."""
        abi, problem, epilogue, settings = choose_abi(
            self.problem, self.epilogue, self.target, self.settings
        )
        size = abi.planned(self.size)
        return Planner(problem, epilogue, self.device, size, settings, self.warm, abi)

    @cached_property
    def macs(self) -> list[Mac]:
        return choose_macs(self.problem, self.target, self.settings)

    @property
    def atom(self) -> Atom:
        return self.macs[0].atom

    @cached_property
    def kinds(self) -> tuple[tuple[FeedKind, ...], ...]:
        """The feeds that each operand may have."""
        settings = self.settings
        operands = zip(
            self.problem.operands, self.atom.inputs, (settings.feed_a, settings.feed_b), strict=True
        )
        kinds = tuple(
            feeds_for(self.target, *operand, f"feed_{operand[0].name}") for operand in operands
        )
        if settings.lds_buffers and not any(each[0].uses_lds for each in kinds):
            raise GemmsmithError("lds_buffers does not apply: neither feed uses LDS. Leave it out.")
        return kinds

    @cached_property
    def ranking(self) -> Ranking:
        settings = self.settings
        if (settings.stagger or 1) > 1 and (reason := stagger_obstacle(self.problem, self.target)):
            raise GemmsmithError(f"stagger is refused: {reason}. Leave it out.")
        shares = may_multicast(self.problem, self.target, self.settings, self.abi)
        forecaster = Forecaster(
            self.problem, self.device, self.target, self.macs[0], self.kinds, shares
        )
        return Ranking(forecaster, self.settings, self.size, self.warm)

    def plans(self) -> Iterator[Plan | DoesNotFitError]:
        """Every candidate in order of preference, or why it cannot be built."""
        for option in self.resident_options():
            yield from self.resident_plans(option)
        if self.settings.resident_k:
            return
        choice, misfits = None, 0
        for choice in self.ranking:
            yield (plan := self.plan(choice))
            misfits += isinstance(plan, DoesNotFitError)
            if misfits == _MOST_MISFITS:
                return
        if choice is None:
            allowed = block_ks(self.ranking.forecaster, self.settings.k_waves or 1)
            if self.settings.block_k in (None, *allowed):
                yield DoesNotFitError(why_none(self.atom, self.settings))
            else:
                yield DoesNotFitError(f"the block K must be a power of two from {allowed[0]} up")

    def resident_options(self, within: float = _WORTH_A_SECOND_LOOP) -> list["Option"]:
        """Ways to keep A in registers: see `resident.choice`."""
        settings = self.settings
        is_short = self.size.k * self.problem.b.format.bits <= 8 * MOST_RESIDENT_BYTES
        may_gain = is_short and self.size.n >= _FEWEST_PASSING
        if not (may_gain if settings.resident_k is None else settings.resident_k):
            return []
        from gemmsmith.gemm.resident.choice import options_for

        return options_for(self.ranking, self.epilogue, self.abi, within)

    def resident_plans(self, option: "Option") -> Iterator[Plan | DoesNotFitError]:
        for settings in option.shape.other_calls(self.settings):
            plan = next(replace(self, settings=settings).plans())
            yield option.shape.added_to(plan, option.workgroups) if isinstance(plan, Plan) else plan

    def plan(self, choice: Choice) -> Plan | DoesNotFitError:
        """With the most sets of fragments that fit, or what even the fewest lack."""
        division = choice.division
        a, b = self.ranking.forecaster.shares(division)
        deep = [(4, 4)] if a.count * b.count <= _FEW_PAIRS and b.steps >= 4 else []
        options = [(sets, 0) for sets in (*deep, *SETS)]
        if self.kinds[1][division.feed_b].uses_lds:
            options += [(SETS[-1], n + 1) for n in range(1, self.macs[0].most_borrowers(b))]
        for sets, borrowers in options:
            try:
                return self._build(division, choice.splits, sets, borrowers)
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

    def _check_accumulators(self, division: Divisions, beside: int) -> None:
        a, b = self.ranking.forecaster.shares(division)
        words = self.ranking.forecaster.column_registers(a) * b.count
        self._check_registers(division, self.atom.registers(words, beside))

    def _check_lds(self, need: int) -> None:
        if need > self.target.lds_bytes:
            raise DoesNotFitError(
                f"it needs {need:,} bytes of LDS and the limit is {self.target.lds_bytes:,}"
            )

    def _build(
        self, division: Divisions, splits: int, sets: tuple[int, int], borrowers: int
    ) -> Plan:
        problem, settings = self.problem, self.settings
        kinds = [each[index] for each, index in zip(self.kinds, division.feeds, strict=True)]
        self._check_accumulators(division, 0)
        shares = zip(kinds, self.ranking.forecaster.shares(division), strict=True)
        self._check_lds(sum(s.block_bytes * s.buffers for kind, s in shares if kind.uses_lds))
        # The orientation that gives the widest stores.
        mac, tiling = max(
            ((mac, self._tiling(mac, division, kinds, sets, borrowers)) for mac in self.macs),
            key=lambda option: as_multiplied(option[1], problem.out).store_bytes,
        )
        self._check_accumulators(
            division, sum(map(FeedKind.least_registers, kinds, tiling.operands))
        )
        feed_a, feed_b = (
            kind.plan(self.target, operand, division.buffers)
            for kind, operand in zip(kinds, tiling.operands, strict=True)
        )
        forecast = self.ranking.grid_of([division], [splits])
        stagger = int(np.max(staggers(forecast)))
        order = self._order(division, stagger)
        work: Work = WholeTiles(order)
        partials = None
        if splits != 1:
            work = self._shared_work(order, splits, forecast)
            spare = int(forecast.needs.spare[0])
            resident = int(forecast.filling[0]) if splits != STREAMED and self.abi is OWN else 0
            partials = Partials(
                tiling,
                problem.accumulator_type,
                settings.reduction or "fused",
                splits or 2,
                spare,
                resident,
            )
        sink = Sink(
            problem,
            self.epilogue,
            tiling,
            partials,
            through_lds=self._stores_through_lds(division, tiling),
            descriptors=settings.addressing != "global",
        )
        plan = Plan(
            self.device,
            self.target,
            problem,
            tiling,
            work,
            feed_a,
            feed_b,
            mac,
            sink,
            division.buffers,
            self.abi,
            stagger,
        )
        plan = with_multicast(plan, settings)
        self._check_lds(plan.lds_bytes)
        self._check_registers(division, plan.loop_registers)
        return self._prepared_early(self.abi.adopt(self._in_vectors(plan, division)), division)

    def _stores_through_lds(self, division: Divisions, tiling: Tiling) -> bool:
        if self.settings.stores:
            return self.settings.stores == "lds"
        is_strided = any(tensor.strided for tensor in self.epilogue.tensors)
        can = tiling.b.interleaved == 1 and not (is_strided or self.problem.result.rows.is_gathered)
        piece = as_multiplied(tiling, self.problem.out).piece_bytes
        can &= piece < self.device.constants.line_bytes  # As the other orientation may give.
        return can and bool(forecast_stores(self.ranking.forecaster, division).through_lds)

    def _in_vectors(self, plan: Plan, division: Divisions) -> Plan:
        gathering = plan.sink.partials.registers if plan.sink.partials else 0
        registers = max(sum(plan.loop_registers.values()), gathering)
        has_room = prefers_vectors(self.target, division.waves, registers)
        return replace(plan, mac=plan.mac.in_vectors()) if has_room else plan

    def _prepared_early(self, plan: Plan, division: Divisions) -> Plan:
        """If the registers that it takes cost no workgroup its place on a compute unit."""
        if (more := plan.sink.early_registers) is None:
            return plan
        counts = plan.loop_registers
        limit = register_limits(self.target, division.waves, counts[File.AGPR])[File.VGPR]
        limit = min(limit, BANK_SIZE)  # Past that, they would make the loop switch banks more.
        unified = counts[File.AGPR] * (Feature.UNIFIED_REGISTERS in self.target.features)
        before, after = (
            room_for(
                self.ranking.forecaster,
                division.waves,
                counts[File.VGPR] + unified + extra,
                plan.lds_bytes,
            )
            for extra in (0, more + _ALLOCATION_SLACK)
        )
        is_free = (
            after >= min(before, _ROOM_ENOUGH)
            and counts[File.VGPR] + more + _ALLOCATION_SLACK <= limit
        )
        return replace(plan, sink=replace(plan.sink, prepares_early=bool(is_free)))

    def _tiling(
        self,
        mac: Mac,
        division: Divisions,
        kinds: list[FeedKind],
        sets: tuple[int, int],
        borrowers: int,
    ) -> Tiling:
        atom, interleavings = mac.atom, []
        for source, fragment, kind in zip(self.problem.operands, atom.inputs, kinds, strict=True):
            granule, wanted = self._interleaving(atom, source, kind)
            can = granule >= kind.least_granule(self.target, source, fragment)
            interleavings.append((granule, wanted if can else 1))
        block, waves = (*division.tile, division.block_k), (*division.grid, division.waves_k)
        return atom.tiling(self.problem.operands, block, waves, interleavings, sets, borrowers)

    def _interleaving(self, atom: Atom, source: Operand, kind: FeedKind) -> tuple[int, int]:
        """The granule, and how many fragments should take turns along M or N."""
        if source.name == "a":
            run = atom.run(M)
            wanted = max(1, STORE_BYTES * 8 // self.problem.out.bits // run)
            return run, min(wanted, (atom.row_block or MAX_EXTENT) // atom.inputs[0].rows)
        transposing = kind.uses_lds and kind.transposes and not source.k_contiguous
        if transposing and self.settings.stores != "lds":
            # A thread writes neighbouring rows: read them together too, or they share banks.
            return 1, 128 // max(8, source.format.bits)
        return 1, 1

    def _order(self, division: Divisions, stagger: int) -> TileOrder:
        settings, device = self.settings, self.device.constants
        mapping = settings.workgroup_mapping or max(
            int(squarest_mapping(device, *division.tile)), stagger
        )
        rows = self.problem.result.rows
        return TileOrder(*division.tile, division.block_k, mapping, device.xcds, rows)

    def _shared_work(self, order: TileOrder, splits: int, forecast: Grid) -> Work:
        settings, filling = self.settings, int(forecast.filling[0])
        if splits == STREAMED:
            return StreamK(
                order, settings.workgroups or filling, settings.stream or STREAM_FORMS[0]
            )
        most = None if settings.split_k else max(filling, int(forecast.workgroups[0]))
        return SplitK(order, splits, most, settings.reduction == "atomic")
