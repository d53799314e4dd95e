"""What each division asks of a compute unit, whatever the problem's size.

These are forecasts for ranking. A plan's counts are exact, but they follow from layouts and
swizzles that take milliseconds to find, and there are thousands of divisions. So the plan counts
again, and it and then allocation say what really fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.divisions import Column, Divisions
from gemmsmith.gemm.feed.direct import CACHE_LINE
from gemmsmith.gemm.feed.kinds import FeedKind
from gemmsmith.gemm.mac.base import Shape
from gemmsmith.gemm.tiling import Source
from gemmsmith.gemm.timetable import Route
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.spec.formats import MX_BLOCK
from gemmsmith.spec.problem import SCALE_BLOCK, Problem

SETS = ((2, 2), (2, 1), (1, 2), (1, 1))
"""Of fragments for A and B, best first."""
_INSTRUCTIONS_PER_ELEMENT = 12
"""For a feed that handles elements one by one."""
_ADDRESS_REGISTERS = 10
_EPILOGUE_REGISTERS = 30
_FOLDING_REGISTERS = 26
_USUAL_PADDING = 16
_PASSING_REGISTERS = 20
"""To transpose or widen."""


class SideNeeds(NamedTuple):
    """Of one iteration. Counts of instructions and registers are a wave's."""

    line_bytes: Column
    """Of one row."""
    issued_bytes: Column
    """By all waves, whether or not they hit in the cache."""
    loads: Column
    reads: Column
    writes: Column
    arithmetic: Column
    lds_traffic: Column
    lds_bytes: Column
    fragment_registers: Column
    """In one set, if they come from LDS."""
    other_registers: Column
    lead: Column
    """Iterations for which a load can be on its way."""
    is_whole: Column
    """One instruction moves a wave's share, so none of it arrives early."""
    route: Column
    """An index into `Route`."""
    reuse_bytes: Column
    """What the cache must hold between the loads of a line's halves, if they skip LDS."""
    is_held: Column
    is_exposed: Column
    """Its loads cannot begin until the last tile has been read."""
    needs_two_barriers: Column


class Needs(NamedTuple):
    a: SideNeeds
    b: SideNeeds
    steps: Column
    multiplies: Column
    matrix_cycles: Column
    """Both of a wave's iteration."""
    columns: Column
    sums: Column
    """Registers."""
    window: Column
    """Those of one column."""
    arithmetic: Column
    """Vector instructions of a wave's iteration."""
    sets: Column
    """An index into `SETS`."""
    registers: Column
    spare: Column
    """Vector registers that a wave may have besides its sums."""
    slice_bytes: Column
    """Of LDS, to add up the waves' slices of K."""
    lds_bytes: Column
    fits: Column

    @property
    def sides(self) -> tuple[SideNeeds, SideNeeds]:
        return self.a, self.b

    def total(self, name: str) -> Column:
        return getattr(self.a, name) + getattr(self.b, name)

    @property
    def instructions(self) -> Column:
        """Other than multiplies."""
        return self.total("loads") + self.total("reads") + self.total("writes") + self.arithmetic

    def where(self, chosen: Column) -> "Needs":
        sides = (SideNeeds._make(column[chosen] for column in side) for side in self.sides)
        return Needs._make((*sides, *(column[chosen] for column in self[2:])))


@dataclass(frozen=True)
class Forecaster:
    problem: Problem
    target: Target
    shape: Shape
    sources: Sequence[Source]
    kinds: Sequence[Sequence[FeedKind]]

    def needs(self, divisions: Divisions) -> Needs:
        shape, target = self.shape, self.target
        steps = divisions.depth // divisions.waves_k // shape.ports[1].step
        down, across = (
            extent // waves // port.rows
            for extent, waves, port in zip(divisions.tile, divisions.grid, shape.ports, strict=True)
        )
        a, b = self._side(divisions, 0, down, steps), self._side(divisions, 1, across, steps)
        window = down * shape.result_elements.size * self.problem.sums.bits // 32
        sums, arithmetic = window * across, a.arithmetic + b.arithmetic
        arithmetic = (
            arithmetic + shape.arithmetic_per_register * down * shape.ports[0].registers * steps
        )
        pairs = down * across * steps
        beside = a.other_registers + b.other_registers + _ADDRESS_REGISTERS
        if self.problem.block_scales:
            blocks = divisions.depth // divisions.waves_k // SCALE_BLOCK
            arithmetic = arithmetic + (sums + across) * blocks
            beside += 2 * (across + 1) * blocks + (
                sums if shape.scratch_file is File.VGPR else _FOLDING_REGISTERS
            )
        in_vectors = sums * (shape.file is File.VGPR)
        accumulators = sums * (File.AGPR in (shape.file, shape.scratch_file))
        budgets = np.array([0, *map(target.registers_per_wave, range(1, 33))])[divisions.waves]
        if Feature.ACCUMULATORS_ONLY in target.features:
            budgets //= 2
        shared = accumulators * (Feature.UNIFIED_REGISTERS in target.features)
        room = np.minimum(budgets - shared, target.vgprs) - in_vectors
        options = np.array(
            [beside + x * a.fragment_registers + y * b.fragment_registers for x, y in SETS]
        )
        sets = np.where(options[-1] <= room, (options <= room).argmax(axis=0), len(SETS) - 1)
        ending = _EPILOGUE_REGISTERS + (5 * window + 1) // 2
        vectors = np.maximum(np.choose(sets, options), ending)
        slice_bytes = (divisions.waves_k > 1) * 4 * sums * divisions.waves * target.wave_size
        lds_bytes = np.maximum(a.lds_bytes + b.lds_bytes, slice_bytes)
        fits = (vectors <= room) & (accumulators <= np.minimum(budgets, target.agprs))
        return Needs(
            a,
            b,
            steps=steps,
            multiplies=pairs * shape.instructions,
            matrix_cycles=pairs * shape.cycles,
            columns=across,
            sums=sums,
            window=window,
            arithmetic=arithmetic,
            sets=sets,
            registers=np.maximum(vectors + in_vectors + shared, accumulators),
            spare=room,
            slice_bytes=slice_bytes,
            lds_bytes=lds_bytes,
            fits=fits & (lds_bytes <= target.lds_bytes),
        )

    def _side(self, divisions: Divisions, side: int, count: Column, steps: Column) -> SideNeeds:
        target, source, port = self.target, self.sources[side], self.shape.ports[side]
        kinds, chosen = self.kinds[side], divisions.feeds[side]
        staged, copied, held = (
            np.array([kind.route is route for kind in kinds])[chosen] for route in Route
        )
        extent, threads = divisions.tile[side], divisions.waves * target.wave_size
        depth, bits = divisions.depth // source.k_per_element, source.format.bits
        line_bytes = depth * (bits / 8 + source.format.scaled / MX_BLOCK)
        fragment_words = count * port.registers
        width = np.array([kind.load_bytes(target) or np.inf for kind in kinds])[chosen]
        pieces = np.maximum(np.ceil(extent * depth * bits / 8 / threads / width), 1)
        loads = np.where(held, steps * np.ceil(fragment_words / 4), pieces)
        image = np.where(held, 0, extent * depth * port.format.bits // 8)
        whole_loads = pieces * threads * np.minimum(width, 16) * port.format.bits / bits
        image = np.where(~held & np.isfinite(width), whole_loads, image)
        lines = extent if source.k_contiguous else depth
        image = image + np.isinf(width) * lines * _USUAL_PADDING
        elements = extent * depth / threads
        arithmetic = 0 * elements
        if source.format != port.format or source.contraction:
            arithmetic = _INSTRUCTIONS_PER_ELEMENT * elements
        elif not source.k_contiguous:
            arithmetic = staged * elements * bits / 32 * (bits < 32) * (1 + (bits < 16))
        narrow_reads = 1 + (copied & (not source.k_contiguous) & (target.wave_size == 64))
        scales = source.format.scaled * np.ceil(count * steps / 4)
        buffers = divisions.buffers
        # A second barrier lends a part of two steps.
        copy_lead = buffers - 1 + (buffers <= 2) * np.minimum(1 / steps, 0.5)
        return SideNeeds(
            line_bytes=line_bytes,
            issued_bytes=np.where(held, 4 * fragment_words * steps * threads, extent * line_bytes),
            loads=loads + np.ceil(scales / 4),
            reads=~held * steps * np.ceil(fragment_words / 4) * narrow_reads,
            writes=staged * pieces * port.format.bits / bits,
            arithmetic=arithmetic,
            lds_traffic=~held
            * (4 * fragment_words * steps * threads * (1 + narrow_reads) / 2 + image),
            lds_bytes=image * buffers,
            fragment_registers=~held * fragment_words,
            other_registers=loads * (1 + 4 * staged) * ~held
            + held * (2 * steps * fragment_words + loads / 2)
            + 2 * scales
            + _PASSING_REGISTERS * (arithmetic > 0),
            lead=np.where(held, 2 - 1 / steps, np.where(staged, 1, copy_lead)),
            is_whole=copied & np.isinf(width),
            route=copied + 2 * held,
            reuse_bytes=held * divisions.waves * port.rows * CACHE_LINE,
            is_held=1 * held,
            is_exposed=copied & (buffers == 1),
            needs_two_barriers=~held & (buffers <= 1 + copied),
        )
