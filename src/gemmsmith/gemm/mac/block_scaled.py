"""Scales for each 128 of K, as DeepSeek's fp8 models have them, around any multiplier.

A block's products are summed apart, then scaled into the result.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.mac.base import Mac, Shape, Step, Sums
from gemmsmith.gemm.tiling import ROW, K, Tiling
from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import File
from gemmsmith.lang import Kernel, Kind
from gemmsmith.spec.problem import SCALE_BLOCK


@dataclass(frozen=True)
class BlockScaledMac(Mac):
    inner: Mac

    @cached_property
    def shape(self) -> Shape:
        inner = self.inner.shape
        return replace(
            inner,
            file=File.VGPR,
            scratch_file=inner.file,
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
        return self.inner.registers(tiling) + 2 * _columns(tiling).distinct().size

    def multiply(self, k: Kernel, sums: Sums, step: Step) -> None:
        per_block = SCALE_BLOCK // step.tiling.b.port.step
        block, within = divmod(step.index, per_block)
        step = replace(step, fresh=within == 0)
        if within < per_block - 1:
            self.inner.multiply(k, step.scratch, step)
            return
        # Each column is scaled while the next is still being multiplied.
        for j in range(len(sums) + 1):
            if j < len(sums):
                self.inner.multiply(k, step.scratch[j : j + 1], replace(step, b=step.b[j : j + 1]))
            if j > 0:
                _fold(k, sums, step, block, j - 1)


def _columns(tiling: Tiling) -> Layout:
    return tiling.result_elements.renamed(m=None, n=ROW)


def _fold(k: Kernel, sums: Sums, step: Step, block: int, j: int) -> None:
    columns = _columns(step.tiling)
    count = columns.distinct().size
    a_scale = step.packed["a_scales"].part(block, kind=Kind.F32)
    first = (block * len(sums) + j) * count
    scales = [
        step.packed["b_scales"].part(first + n, kind=Kind.F32) * a_scale for n in range(count)
    ]
    for tile, partial in zip(sums[j], step.scratch[j], strict=True):
        for index in range(columns.size):
            addend = partial.part(index).per_lane()
            k.emit("v_fmac_f32", tile.reg.part(index), addend.reg, scales[columns.rank(index)].reg)
