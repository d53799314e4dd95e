"""Scales for each 128 of K, as DeepSeek's fp8 models have them, around any instruction.

A block's products are summed apart, then scaled into the result while later ones are multiplied.
Where one step is a whole block, a few fragments' worth of registers serve for all.

A wave's rows of A may reach into several blocks, at places that differ from tile to tile. It then
loads a scale for each run of rows that no block's edge can cut: with 96 rows, three runs of 32.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product, repeat

import numpy as np

from gemmsmith.index.layout import Layout
from gemmsmith.ir.program import Instruction
from gemmsmith.ir.registers import File
from gemmsmith.isa.matrix import MatrixOp
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.tile.feed.forecast import Column, Fragments, Share, copies_beside
from gemmsmith.lang.tile.feed.scales import SideFeed, scales_feed
from gemmsmith.lang.tile.mac.base import Accumulators, Mac, MacNeeds, Step
from gemmsmith.lang.tile.mac.dual import dual_form, emit_in_pairs, shares_sources
from gemmsmith.lang.tile.tiling import ROW, Atom, K, Tiling
from gemmsmith.lang.values import Value
from gemmsmith.spec.operand import PerBlock

_FOLD = "v_fmac_f32"
_LAG = 2
"""Pairs of fragments between a product and its scaling: the product is then done."""
_LONG_PRODUCT = 4
"""Instructions. After one such product, the one before it is done."""
_FEWEST_TO_BORROW = 4
"""Fragments of B. With fewer, a read has no column to arrive in."""
_SCALING_REGISTERS = 4
"""For products of scales, and the scales' addresses."""


@dataclass(frozen=True)
class BlockScaledMac(Mac):
    inner: Mac
    scales: PerBlock
    """Of A. B has one for each row, along the same blocks of K."""

    @property
    def _in_one_step(self) -> bool:
        inner = self.inner.atom
        return inner.inputs[1].step == self.scales.k and inner.file is File.VGPR

    @property
    def _kind(self) -> Kind:
        """Of a block's sums."""
        return Kind.I32 if self.inner.atom.inputs[0].format.is_integer else Kind.F32

    def _run(self, a: Fragments) -> Column:
        """Rows of A that share a scale in every wave of every tile."""
        run = np.gcd(a.count * a.fragment.rows, self.scales.rows)
        return run if np.ndim(run) else int(run)

    def _lag(self, *, is_cramped: bool) -> int:
        return 1 if is_cramped and self.inner.atom.instructions >= _LONG_PRODUCT else _LAG

    def _ring(self, *, is_cramped: bool) -> int:
        """Registers for the products that await their scaling."""
        products = (self._lag(is_cramped=is_cramped) + 1) * self._in_one_step
        return products * self.atom.result_elements.size

    @cached_property
    def atom(self) -> Atom:
        inner = self.inner.atom
        return replace(
            inner,
            file=File.VGPR,
            scratch_file=None if self._in_one_step else inner.file,
            least_block_k=self.scales.k,
            row_block=self.scales.rows,
        )

    def packed_feeds(self, tiling: Tiling) -> tuple[SideFeed, ...]:
        a, b = tiling.operands
        blocks = Layout.of((_scale_blocks(b, self.scales), K, self.scales.k))
        whole_waves = Layout.of((tiling.result_lanes.size, None, 0)).then(a.waves)
        run = self._run(a)
        runs = Layout.of((a.wave_extent // run, ROW, run)).then(blocks)
        columns = _columns(tiling).distinct().then(b.fragment_rows).then(blocks)
        threads = tiling.result_lanes.renamed(m=None, n=ROW, slice=None).then(b.waves)
        return scales_feed(a, whole_waves, runs), scales_feed(b, threads, columns)

    def registers(self, tiling: Tiling) -> int:
        ring = self._ring(is_cramped=tiling.b.borrowers > 0)
        return self.inner.registers(tiling) + ring + 2 * _columns(tiling).distinct().size

    def most_borrowers(self, b: Fragments) -> Column:
        return (b.steps == 1) * (b.count >= _FEWEST_TO_BORROW) * (b.count // 2)

    def forecast(self, a: Share, b: Share) -> MacNeeds:
        accumulators, blocks = (
            a.count * b.count * self.atom.result_elements.size,
            _scale_blocks(b, self.scales),
        )
        partials = (
            accumulators if self.atom.scratch_file is File.VGPR else self._ring(is_cramped=True)
        )
        in_rows, runs = b.source.scales_in_rows, a.count * a.fragment.rows // self._run(a)
        folds = accumulators / (2 if dual_form(_FOLD, a.target) else 1)
        return self.inner.forecast(a, b).plus(
            loads=(b.count + runs) * blocks if in_rows else np.ceil(runs * blocks / 4) - 1,
            arithmetic=(folds + b.count * runs) * blocks,
            registers=copies_beside(b.buffers) * (b.count + runs) * blocks
            + in_rows * (b.count + runs - 1)
            + partials
            + _SCALING_REGISTERS,
        )

    def multiply(self, k: Kernel, accumulators: Accumulators, step: Step) -> None:
        per_block = self.scales.k // step.tiling.b.fragment.step
        block, within = divmod(step.index, per_block)
        step = replace(step, fresh=within == 0)
        if self._in_one_step:
            self._multiply_block(k, accumulators, step)
            return
        if within < per_block - 1:
            self.inner.multiply(k, step.scratch, step)
            return
        # Each column is scaled while the next is still being multiplied.
        for j in range(len(accumulators) + 1):
            if j < len(accumulators):
                self.inner.multiply(k, step.scratch[j : j + 1], replace(step, b=step.b[j : j + 1]))
            if j > 0:
                every = self._scales(k, step, block, j - 1)
                for tile, partial in zip(accumulators[j - 1], step.scratch[j - 1], strict=True):
                    _fold(k, tile, partial, next(every), self._kind)

    def _scales(self, k: Kernel, step: Step, block: int, j: int) -> Iterator[list[Value]]:
        """For each fragment of A with fragment `j` of B, emitted as they are asked for."""
        a = step.tiling.a
        runs = a.wave_extent // self._run(a)
        for run in range(runs):
            a_scale = step.packed["a_scales"].part(block * runs + run, kind=Kind.F32)
            yield from repeat(_products(k, step, a_scale, block, j), a.count // runs)

    def _multiply_block(self, k: Kernel, accumulators: Accumulators, step: Step) -> None:
        pairs = list(product(range(len(step.b)), range(len(step.a))))
        size, lag = (
            step.tiling.result_elements.size,
            self._lag(is_cramped=step.tiling.b.borrowers > 0),
        )
        ring = k.registers((lag + 1) * size, "partial").split(size)
        # With register banks, each change between the two costs a switch.
        can_mix = lag > 1
        every = chain.from_iterable(
            self._scales(k, step, step.index, j) for j in range(len(step.b))
        )
        for turn in range(len(pairs) + lag):
            with k.aside() as multiplies:
                for j, i in pairs[turn : turn + 1]:
                    one = replace(step, a=step.a[i : i + 1], b=step.b[j : j + 1])
                    self.inner.multiply(k, [[ring[turn % len(ring)]]], one)
            with k.aside() as folds:
                if turn >= lag:
                    j, i = pairs[turn - lag]
                    partial = ring[(turn - lag) % len(ring)]
                    _fold(k, accumulators[j][i], partial, next(every), self._kind)
            k.blocks[-1].instructions += (
                merged(multiplies, folds) if can_mix else multiplies + folds
            )


def whole_block_passes(op: MatrixOp, scales: PerBlock | None) -> int:
    """A step of a whole scale block spares more accumulators, if its fragments stay small."""
    return scales.k // op.k if scales and 4 * op.k >= scales.k else 1


def _scale_blocks(b: Fragments, scales: PerBlock) -> Column:
    """In a wave's iteration."""
    return b.steps * b.fragment.step // scales.k


def merged(*runs: list[Instruction]) -> list[Instruction]:
    places = {each: n / len(run) for run in runs for n, each in enumerate(run)}
    return sorted(places, key=places.__getitem__)


def _columns(tiling: Tiling) -> Layout:
    return tiling.result_elements.renamed(m=None, n=ROW)


def _products(k: Kernel, step: Step, a_scale: Value, block: int, j: int) -> list[Value]:
    """For each sum of a pair of fragments."""
    columns = _columns(step.tiling)
    count = columns.distinct().size
    first = (block * step.tiling.b.count + j) * count
    b_scales = [step.packed["b_scales"].part(first + n, kind=Kind.F32) for n in range(count)]
    if count == 1 < columns.size and dual_form(_FOLD, k.target) and not shares_sources(k.target):
        twins = k.registers(2).split(1)
        for twin in twins:
            k.emit("v_mul_f32", twin.reg, b_scales[0].reg, a_scale.reg)
        return twins * (columns.size // 2)
    scales = [each * a_scale for each in b_scales]
    return [scales[columns.rank(index)] for index in range(columns.size)]


def _fold(k: Kernel, tile: Value, partial: Value, scales: list[Value], kind: Kind) -> None:
    parts = [partial.part(index, kind=kind).per_lane() for index in range(len(scales))]
    # `to` would copy a value that is f32 already.
    floats = [each if kind is Kind.F32 else each.to(Kind.F32) for each in parts]
    sums = [(tile.reg.part(n), floats[n].reg, scale.reg) for n, scale in enumerate(scales)]
    emit_in_pairs(k, _FOLD, sums)
