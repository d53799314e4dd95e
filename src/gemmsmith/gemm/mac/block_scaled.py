"""Scales for each 128 of K, as DeepSeek's fp8 models have them, around any multiplier.

A block's products are summed apart, then scaled into the result while later ones are multiplied.
Where one step is a whole block, a few fragments' worth of registers serve for all.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.mac.base import Mac, Shape, Step, Sums
from gemmsmith.gemm.tiling import ROW, K, Tiling
from gemmsmith.index.layout import Layout
from gemmsmith.ir.program import Instruction
from gemmsmith.ir.registers import File
from gemmsmith.lang import Kernel, Kind, Value
from gemmsmith.spec.problem import SCALE_BLOCK

_LAG = 3
"""Pairs of fragments between a product and its scaling: enough to need no no-op."""


@dataclass(frozen=True)
class BlockScaledMac(Mac):
    inner: Mac

    @property
    def _in_one_step(self) -> bool:
        inner = self.inner.shape
        return inner.ports[1].step == SCALE_BLOCK and inner.file is File.VGPR

    @cached_property
    def shape(self) -> Shape:
        inner = self.inner.shape
        return replace(
            inner,
            file=File.VGPR,
            scratch_file=None if self._in_one_step else inner.file,
            least_depth=SCALE_BLOCK,
            row_block=SCALE_BLOCK,
        )

    def packed_feeds(self, tiling: Tiling) -> tuple[PackedFeed, ...]:
        a, b = tiling.sides
        blocks = Layout.of((b.steps * b.port.step // SCALE_BLOCK, K, SCALE_BLOCK))
        whole_waves = Layout.of((tiling.result_lanes.size, None, 0)).then(a.waves)
        columns = _columns(tiling).distinct().then(b.fragments).then(blocks)
        threads = tiling.result_lanes.renamed(m=None, n=ROW, slice=None).then(b.waves)
        return (
            PackedFeed(a, "scales", 32, whole_waves, blocks, block=(SCALE_BLOCK, SCALE_BLOCK)),
            PackedFeed(b, "scales", 32, threads, columns, block=(1, SCALE_BLOCK)),
        )

    def registers(self, tiling: Tiling) -> int:
        ring = (_LAG + 1) * tiling.result_elements.size * self._in_one_step
        return self.inner.registers(tiling) + ring + 2 * _columns(tiling).distinct().size

    def multiply(self, k: Kernel, sums: Sums, step: Step) -> None:
        per_block = SCALE_BLOCK // step.tiling.b.port.step
        block, within = divmod(step.index, per_block)
        step = replace(step, fresh=within == 0)
        if self._in_one_step:
            self._multiply_block(k, sums, step)
            return
        if within < per_block - 1:
            self.inner.multiply(k, step.scratch, step)
            return
        # Each column is scaled while the next is still being multiplied.
        for j in range(len(sums) + 1):
            if j < len(sums):
                self.inner.multiply(k, step.scratch[j : j + 1], replace(step, b=step.b[j : j + 1]))
            if j > 0:
                scales = _scales(step, block, j - 1)
                for tile, partial in zip(sums[j - 1], step.scratch[j - 1], strict=True):
                    _fold(k, tile, partial, scales)

    def _multiply_block(self, k: Kernel, sums: Sums, step: Step) -> None:
        pairs = list(product(range(len(step.b)), range(len(step.a))))
        size = step.tiling.result_elements.size
        ring = k.registers((_LAG + 1) * size, "partial").split(size)
        scales: list[Value] = []
        for turn in range(len(pairs) + _LAG):
            with k.aside() as multiplies:
                for j, i in pairs[turn : turn + 1]:
                    one = replace(step, a=step.a[i : i + 1], b=step.b[j : j + 1])
                    self.inner.multiply(k, [[ring[turn % len(ring)]]], one)
            with k.aside() as folds:
                if turn >= _LAG:
                    j, i = pairs[turn - _LAG]
                    scales = scales if i else _scales(step, step.index, j)
                    _fold(k, sums[j][i], ring[(turn - _LAG) % len(ring)], scales)
            k.blocks[-1].instructions += _merged(multiplies, folds)


def _merged(*runs: list[Instruction]) -> list[Instruction]:
    places = {each: n / len(run) for run in runs for n, each in enumerate(run)}
    return sorted(places, key=places.__getitem__)


def _columns(tiling: Tiling) -> Layout:
    return tiling.result_elements.renamed(m=None, n=ROW)


def _scales(step: Step, block: int, j: int) -> list[Value]:
    """For each sum of a pair of fragments."""
    columns = _columns(step.tiling)
    count = columns.distinct().size
    a_scale = step.packed["a_scales"].part(block, kind=Kind.F32)
    first = (block * step.tiling.b.count + j) * count
    scales = [
        step.packed["b_scales"].part(first + n, kind=Kind.F32) * a_scale for n in range(count)
    ]
    return [scales[columns.rank(index)] for index in range(columns.size)]


def _fold(k: Kernel, tile: Value, partial: Value, scales: list[Value]) -> None:
    for index, scale in enumerate(scales):
        k.emit("v_fmac_f32", tile.reg.part(index), partial.part(index).per_lane().reg, scale.reg)
