"""What each division asks of a compute unit, whatever the problem's size.

The feeds, the MAC and the sink each state their own forecast, and this adds them up. The plan
counts again, exactly, and it and then allocation say what really fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gemmsmith.devices import Device
from gemmsmith.gemm.divisions import Divisions
from gemmsmith.gemm.sink.sink import forecast_sink
from gemmsmith.ir.registers import File
from gemmsmith.isa.occupancy import register_room
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.tile.feed.forecast import Column, FeedNeeds, Share
from gemmsmith.lang.tile.feed.kinds import FeedKind
from gemmsmith.lang.tile.mac.base import Mac
from gemmsmith.lang.tile.schedule.routes import ROUTES
from gemmsmith.lang.tile.tiling import SETS, Atom, column_registers
from gemmsmith.spec.problem import Problem

_ADDRESS_REGISTERS = 10


class OperandNeeds(NamedTuple):
    """What bounds one operand's pace. The rest of its feed's needs add up with the other's."""

    line_bytes: Column
    lead: Column
    route: Column
    """An index into `ROUTES`."""
    multicasts: Column


class Needs(NamedTuple):
    """Of one iteration. Counts of instructions and registers are a wave's, as in `FeedNeeds`."""

    a: OperandNeeds
    b: OperandNeeds
    steps: Column
    multiplies: Column
    matrix_cycles: Column
    loads: Column
    reads: Column
    writes: Column
    arithmetic: Column
    issued_bytes: Column
    lds_traffic: Column
    reuse_bytes: Column
    """The most of a feed that the planner may choose unasked, instead of the usual one."""
    lds_operands: Column
    """How many of A and B pass through LDS."""
    is_whole: Column
    is_exposed: Column
    needs_two_barriers: Column
    """All three of either operand."""
    columns: Column
    accumulators: Column
    """Registers."""
    column_registers: Column
    sets: Column
    """An index into `SETS`."""
    registers: Column
    spare: Column
    """Vector registers that a wave may have besides its accumulators."""
    sink_lds_bytes: Column
    lds_bytes: Column
    fits: Column

    @property
    def operands(self) -> tuple[OperandNeeds, OperandNeeds]:
        return self.a, self.b

    @property
    def instructions(self) -> Column:
        """Other than multiplies."""
        return self.loads + self.reads + self.writes + self.arithmetic

    def where(self, chosen: Column) -> "Needs":
        a, b = (OperandNeeds._make(column[chosen] for column in each) for each in self.operands)
        return Needs._make((a, b, *(column[chosen] for column in self[2:])))


@dataclass(frozen=True)
class Forecaster:
    problem: Problem
    device: Device
    target: Target
    """The device's, at the wave size in use."""
    mac: Mac
    kinds: Sequence[Sequence[FeedKind]]
    multicasts: bool = False
    """Whether the tensor data mover's loads may be shared in clusters."""

    @property
    def atom(self) -> Atom:
        return self.mac.atom

    def shares(self, divisions: Divisions) -> tuple[Share, Share]:
        waves = divisions.waves
        steps = divisions.block_k // divisions.waves_k // self.atom.inputs[1].step
        a, b = (
            Share(
                self.target,
                source,
                fragment,
                extent,
                block_k=divisions.block_k // source.k_per_element,
                count=extent // along // fragment.rows,
                steps=steps,
                waves=waves,
                buffers=divisions.buffers,
            )
            for source, fragment, extent, along in zip(
                self.problem.operands, self.atom.inputs, divisions.tile, divisions.grid, strict=True
            )
        )
        return a, b

    def column_registers(self, a: Share) -> Column:
        return column_registers(a.count, self.atom.result_elements, self.problem.accumulator_type)

    def needs(self, divisions: Divisions) -> Needs:
        atom, target, shares = self.atom, self.target, self.shares(divisions)
        a, b = map(_forecast, self.kinds, divisions.feeds, shares)
        steps, columns, column = shares[1].steps, shares[1].count, self.column_registers(shares[0])
        accumulators, pairs = column * columns, shares[0].count * columns * steps
        mac = self.mac.forecast(*shares)
        sink = forecast_sink(column, columns, shares[0].threads, divisions.waves_k)

        in_vectors = accumulators * (atom.file is File.VGPR)
        agprs = atom.registers(accumulators, 0)[File.AGPR]
        budgets = np.array([0, *map(target.registers_per_wave, range(1, 33))])[divisions.waves]
        most_vgprs, most_agprs = register_room(target, budgets, agprs)
        spare = most_vgprs - in_vectors
        beside = a.registers + b.registers + mac.registers + _ADDRESS_REGISTERS
        options = np.array(
            [beside + x * a.fragment_registers + y * b.fragment_registers for x, y in SETS]
        )
        sets = np.where(options[-1] <= spare, (options <= spare).argmax(axis=0), len(SETS) - 1)
        lendable = b.fragment_registers // columns * self.mac.most_borrowers(shares[1])
        borrowed = np.clip(options[-1] - spare, 0, lendable)
        vectors = np.maximum(np.choose(sets, options) - borrowed, sink.registers)
        unified = agprs * (Feature.UNIFIED_REGISTERS in target.features)
        lds_bytes = np.maximum(a.lds_bytes + b.lds_bytes, sink.lds_bytes)

        routes = tuple(map(_routes, self.kinds, divisions.feeds))
        uses_lds = np.array([route.uses_lds for route in ROUTES], int)
        two_barriers = np.array([route.needs_two_barriers(divisions.buffers) for route in ROUTES])
        return Needs(
            a=OperandNeeds(shares[0].line_bytes, a.lead, routes[0], a.is_whole & self.multicasts),
            b=OperandNeeds(shares[1].line_bytes, b.lead, routes[1], b.is_whole & self.multicasts),
            steps=steps,
            multiplies=pairs * atom.instructions,
            matrix_cycles=pairs * atom.cycles,
            loads=a.loads + b.loads + mac.loads,
            reads=a.reads + b.reads,
            writes=a.writes + b.writes,
            arithmetic=a.arithmetic + b.arithmetic + mac.arithmetic,
            issued_bytes=a.issued_bytes + b.issued_bytes,
            lds_traffic=a.lds_traffic + b.lds_traffic,
            reuse_bytes=np.maximum(
                a.reuse_bytes * divisions.feed_a, b.reuse_bytes * divisions.feed_b
            ),
            lds_operands=uses_lds[routes[0]] + uses_lds[routes[1]],
            is_whole=a.is_whole | b.is_whole,
            is_exposed=a.is_exposed | b.is_exposed,
            needs_two_barriers=routes[0].choose(two_barriers) | routes[1].choose(two_barriers),
            columns=columns,
            accumulators=accumulators,
            column_registers=column,
            sets=sets,
            registers=np.maximum(vectors + in_vectors + unified, agprs),
            spare=spare,
            sink_lds_bytes=sink.lds_bytes,
            lds_bytes=lds_bytes,
            fits=(vectors <= spare) & (agprs <= most_agprs) & (lds_bytes <= target.lds_bytes),
        )


def _routes(kinds: Sequence[FeedKind], chosen: Column) -> Column:
    return np.array([ROUTES.index(kind.route) for kind in kinds])[chosen]


def _forecast(kinds: Sequence[FeedKind], chosen: Column, share: Share) -> FeedNeeds:
    """Each division's, from the kind that it has chosen. Most have the first."""
    found = [np.full(len(chosen), each) for each in kinds[0].forecast(share)]
    for index, kind in enumerate(kinds[1:], 1):
        rows = np.flatnonzero(chosen == index)
        for place, own in enumerate(kind.forecast(share.where(rows))):
            found[place] = found[place].astype(np.result_type(found[place], own), copy=False)
            found[place][rows] = own
    return FeedNeeds._make(found)
