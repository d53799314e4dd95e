"""MFMA and WMMA: dense, sparse and with MX scales.

Where one instruction takes less than 16 bytes a lane, a step is several of them, so that every
LDS read is of full width.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from gemmsmith.index.layout import Layout
from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.matrix import MatrixOp
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.forecast import Column, Share
from gemmsmith.lang.tile.feed.indices import indices_feed
from gemmsmith.lang.tile.feed.scale_panels import together
from gemmsmith.lang.tile.feed.scales import SideFeed, byte_position, mx_scale_needs, scales_feed
from gemmsmith.lang.tile.mac.base import Accumulators, Mac, MacNeeds, Step, clear
from gemmsmith.lang.tile.tiling import ROW, Atom, FragmentLayout, K, M, MmaOperand, N, Tiling
from gemmsmith.spec.formats import MX_BLOCK


@dataclass(frozen=True)
class MatrixMac(Mac):
    op: MatrixOp
    wave_size: int
    file: File
    deepest_step: int
    least_passes: int
    exchanged: bool = False
    """B is the instruction's first input. Neighbouring lanes then hold neighbouring rows of D."""

    @property
    def _groups(self) -> int:
        return 1 if self.op.repeats_inputs else self.wave_size // self.op.rows

    @property
    def _elements(self) -> tuple[int, int]:
        """In a lane, for each input of one instruction."""
        dense = self.op.k // self._groups
        return dense // 2 if self.op.index_selector else dense, dense

    @cached_property
    def passes(self) -> int:
        """Instructions in a step."""
        if self.op.runs:
            return 1
        filling = 128 // (self._elements[0] * self.op.inputs[0].bits)
        return max(self.least_passes, min(filling, self.deepest_step // self.op.k))

    @cached_property
    def atom(self) -> Atom:
        op, elements = self.op, self._elements
        run = min(elements[0] * self.passes, 128 // op.inputs[0].bits)
        runs = op.runs or (run, run * elements[1] // elements[0])
        first, second = (
            FragmentLayout(
                form,
                Layout.of(
                    (op.rows, ROW, 1),
                    (self.wave_size // op.rows, None if op.repeats_inputs else K, run),
                ),
                Layout.of((run, K, 1), (count * self.passes // run, K, run * self._groups)),
            )
            for form, count, run in zip(op.inputs, elements, runs, strict=True)
        )
        axes = {"i": N, "j": M} if self.exchanged else {"i": M, "j": N}
        return Atom(
            op.mnemonic,
            (second, first) if self.exchanged else (first, second),
            Layout.of(*op.result_lanes).renamed(**axes),
            Layout.of(*op.result_registers).renamed(**axes),
            self.passes,
            op.cycles * self.passes,
            self.file,
            b_is_first=self.exchanged,
        )

    def in_vectors(self) -> "MatrixMac":
        return replace(self, file=File.VGPR)

    def packed_feeds(self, tiling: Tiling) -> tuple[SideFeed, ...]:
        if self.op.index_selector:
            fragment, count = tiling.a.fragment, self._elements[0]
            if self.op.indices_in_order:
                lanes = Layout.of((self.op.rows, ROW, 1), (self._groups, K, count))
                fragment = FragmentLayout(fragment.format, lanes, Layout.of((count, K, 1)))
            return (indices_feed(tiling.a, fragment),)
        return tuple(map(self._scales, tiling.operands)) if self.op.scales_per_lane else ()

    def forecast(self, a: Share, b: Share) -> MacNeeds:
        needs = MacNeeds()
        for share in (each for each in (a, b) if each.fragment.format.scaled):
            groups = share.count * share.steps
            if not share.source.scales_in_rows:
                groups = groups * self.op.scales_per_lane / (1 + self._in_halves(share))
            loads, registers = mx_scale_needs(share, groups)
            needs = needs.plus(loads=loads, registers=registers)
        return needs

    def _in_halves(self, operand: Share | MmaOperand) -> Column:
        """Whether a register holds the scales of two fragments, one in each half of the wave."""
        source = operand.source
        is_packed = not (source.scales_in_rows or source.scales_in_panels)
        return (is_packed and self.op.scales_per_lane == 4) & (operand.count % 2 == 0)

    def _scales(self, operand: MmaOperand) -> SideFeed:
        op = self.op
        whole_register = op.scales_per_lane == 4
        groups = (self._groups, None if whole_register else K, MX_BLOCK)
        lanes, rows = operand.spread(Layout.of((op.rows, ROW, 1), groups)), operand.fragment_rows
        if self._in_halves(operand):
            halves = Layout.of((2, ROW, rows(1, ROW)))
            lanes, rows = operand.spread(Layout.of((op.rows, ROW, 1))).then(halves), rows.every(2)
        threads = lanes.then(operand.waves)
        items = Layout.of((op.scales_per_lane, K, MX_BLOCK)).then(rows).then(operand.all_steps)
        # Scale operands ignore the register bank.
        return scales_feed(operand, threads, items, op.scales_per_lane, bank=0)

    def multiply(self, k: Kernel, accumulators: Accumulators, step: Step) -> None:
        op = self.op
        fresh = step.fresh
        if fresh and Feature.ACCUMULATORS_ONLY in k.target.features:
            # Its addend cannot be a constant.
            clear(k, accumulators)
            fresh = False
        a_parts, b_parts = (
            [fragment.split(fragment.reg.size // self.passes) for fragment in operand]
            for operand in (step.a, step.b)
        )
        for j, number, i in product(
            range(len(accumulators)), range(self.passes), range(len(step.a))
        ):
            tile, a, b = accumulators[j][i].reg, a_parts[i][number].reg, b_parts[j][number].reg
            addend: Reg | int = 0 if fresh and number == 0 else tile
            inputs = (b, a) if self.exchanged else (a, b)
            if op.index_selector:
                rest, selectors = self._index(step, i, number)
            elif op.scales_per_lane:
                scales, selectors = self._scale_operands(step, i, j)
                rest = (addend, *scales)
            else:
                rest, selectors = (addend, 0, 0) if op.unit_scales else (addend,), ()
            # LLVM takes them in one order only.
            is_late = op.scales_per_lane == 4
            modifiers = op.modifiers + selectors if is_late else selectors + op.modifiers
            k.emit(op.mnemonic, tile, *inputs, *rest, modifiers=modifiers)

    def _index(
        self, step: Step, i: int, number: int
    ) -> tuple[tuple[Reg | int, ...], tuple[str, ...]]:
        bits = 2 * self._elements[0]
        position = (step.index * step.tiling.a.count + i) * self.passes + number
        word, bit = divmod(position * bits, 32)
        register = step.packed["a_indices"].reg.part(word, -(-bits // 32))
        return (register,), (f"{self.op.index_selector}:{bit // bits}",) if bit else ()

    def _scale_operands(self, step: Step, i: int, j: int) -> tuple[list[Reg], tuple[str, ...]]:
        registers, selectors = [], []
        for operand, fragment in zip(step.tiling.operands, (i, j), strict=True):
            group = step.index * operand.count + fragment
            group, half = divmod(group, 1 + self._in_halves(operand))
            in_panels = operand.source.scales_in_panels
            loaded = together(operand.count) if in_panels else self.op.scales_per_lane
            position = byte_position(operand.source, group, loaded)
            registers.append(step.packed[f"{operand.name}_scales"].reg.part(position // 4))
            selectors.append(position % 4 if self.op.scales_per_lane == 1 else half)
        if self.exchanged:
            registers, selectors = registers[::-1], selectors[::-1]
        if self.op.scales_per_lane != 1:
            upper = (side for side, half in zip("ab", selectors, strict=True) if half)
            return registers, tuple(f"matrix_{side}_scale:MATRIX_SCALE_ROW1" for side in upper)
        first, second = selectors
        return registers, (
            f"op_sel:[{first & 1},{second & 1},0]",
            f"op_sel_hi:[{first >> 1},{second >> 1},0]",
        )
