"""Choosing plans. The rules come from timing each product's divisions at models' sizes.

With few slots on each expert, a product only streams weights: it wants many small workgroups, each
with long loads. With many it is a GEMM, and wants the largest tile that the slots fill.
"""

from dataclasses import dataclass, replace
from math import gcd
from statistics import NormalDist

from gemmsmith.devices import Device, DeviceLike, find_device
from gemmsmith.experts.operands import MATRICES, shape_of, takes_panels
from gemmsmith.experts.plan import Division, Plan
from gemmsmith.gemm.activations import is_by_row, is_native
from gemmsmith.isa.targets import Feature
from gemmsmith.spec.moe import Moe

_BLOCKS = (16, 32, 64, 96, 128, 256)
_STREAMING = 32
"""The largest block whose product is bound by its weights."""
_COST_OF_A_BLOCK = 96
"""Reading an expert's weights once more, in slots multiplied."""
_WAVES_WANTED = 12
"""On a compute unit, to cover memory's latency."""
_SPREADS = [NormalDist().inv_cdf((part + 0.5) / 16) for part in range(16)]
_COPIES_TO_LDS = {Feature.DIRECT_TO_LDS_16, Feature.TENSOR_MOVER}


def candidates(moe: Moe, device: DeviceLike, tokens: int) -> list[Plan]:
    """The likeliest first. `tokens` only steers. The last fits any target's registers."""
    planner = _Planner(moe, find_device(device), tokens)
    first, *others = planner.blocks()
    plans = [planner.plan(first), planner.plan(first, 2), *map(planner.plan, others[:2])]
    if first == 16:
        plans.insert(3, replace(plans[0], sorts=not plans[0].sorts))
    return list(dict.fromkeys([*plans, planner.smallest()]))


def plan(moe: Moe, device: DeviceLike, tokens: int) -> Plan:
    return candidates(moe, device, tokens)[0]


@dataclass(frozen=True)
class _Planner:
    moe: Moe
    device: Device
    tokens: int

    @property
    def sorts(self) -> bool:
        """Once a tenth or so of the slots would read an expert that another has read."""
        return 4 * self.tokens * self.moe.top_k > self.moe.experts

    def count(self, block: int) -> float:
        """Of blocks, under uniform routing."""
        slots = self.tokens * self.moe.top_k
        share = slots / self.moe.experts
        rows = (max(round(share + each * share**0.5), 0) for each in _SPREADS)
        blocks = sum(-(-each // block) for each in rows) / len(_SPREADS) * self.moe.experts
        return blocks if self.sorts else slots

    def blocks(self) -> list[int]:
        """Those whose sums fit in registers, the cheapest first."""
        target, weights = self.device.target, self.moe.weights
        has_room = target.agprs and not (weights.repacked or weights.product_scales)
        most = 64 if target.matrix is None else 256 if has_room else 128
        able = [block for block in _BLOCKS if block <= most]
        return sorted(able, key=lambda block: self.count(block) * (block + _COST_OF_A_BLOCK))

    def plan(self, block: int, narrower: int = 1) -> Plan:
        divide = self._streaming if block <= _STREAMING else self._tiled
        return self._with(block, *(divide(name, block, narrower) for name in MATRICES))

    def smallest(self) -> Plan:
        return self._with(16, *[Division(32, self._least_depth, (2, 1))] * 2)

    def _with(self, block: int, gate_up: Division, down: Division) -> Plan:
        scales = self.moe.activations.scales
        requantises = bool(scales and gate_up.columns % scales.k)
        arranges = block >= 128 and takes_panels(self.moe, self.device.target)
        return Plan(self.moe, self.device, block, self.sorts, gate_up, down, requantises, arranges)

    @property
    def _least_depth(self) -> int:
        return 128 if self.moe.activations.scales else 32

    def _depth(self, name: str, wanted: int) -> int:
        """A ragged K costs a slow first block, so one that divides it is better."""
        dividing = gcd(wanted, shape_of(self.moe, name)[1])
        return max(dividing if dividing >= 64 else min(wanted, 128), self._least_depth)

    def _streaming(self, name: str, block: int, narrower: int) -> Division:
        target, weights, count = self.device.target, self.moe.weights, MATRICES[name]
        outputs, wanted = shape_of(self.moe, name)[0], self.device.constants.compute_units
        columns = self.count(block) * outputs / (wanted * _WAVES_WANTED)  # for each wave
        of_a_wave = next((each for each in (64, 32) if count * each <= min(columns, 64)), 16)
        waves, bits = 4 if columns >= 8 else 2, weights.format.bits
        depth = min(256 * 8 // bits, 256 if waves > 2 or weights.repacked else 512)
        is_held = weights.repacked or (
            not _COPIES_TO_LDS & target.features
            and target.matrix is not None
            and (not weights.scales or is_native(weights, self.moe.activations, target))
        )
        # A block's weights are in flight twice: in a wave's registers, or a third of LDS.
        room = 256 * target.wave_size if is_held else target.lds_bytes // (6 * waves)
        depth = self._depth(name, depth)
        while count * of_a_wave * depth * bits // 8 > room and of_a_wave > 16:
            of_a_wave //= 2
        while count * of_a_wave * depth * bits // 8 > room and depth > self._least_depth:
            depth //= 2
        waves = max(waves // narrower // (2 if is_held and of_a_wave == 64 else 1), 1)
        if weights.repacked or not is_held:
            return Division(waves * of_a_wave, depth, (waves, 1))
        # A load takes half of 16 lines, which must stay in the cache for the next.
        constants = self.device.constants
        too_many = -(-constants.l1_bytes // (waves * 16 * constants.line_bytes))
        least_lds = constants.lds_bytes // too_many + 1 if target.wave_size == 64 else 0
        return Division(waves * of_a_wave, depth, (waves, 1), "direct", least_lds)

    def _tiled(self, name: str, block: int, narrower: int) -> Division:
        moe, target = self.moe, self.device.target
        outputs, count = shape_of(moe, name)[0], MATRICES[name]
        is_narrow = target.matrix is None or (moe.weights.repacked and target.wave_size == 32)
        widest = (128 if is_narrow else 256) // count // narrower
        is_short = self.count(block) * outputs < widest * self.device.constants.compute_units
        is_wasteful = -outputs % widest >= max(widest // 2, outputs // 4)
        columns = max(widest // 2 if is_short or is_wasteful else widest, 64)
        # A row's load is a whole cache line, of the narrower operand too where LDS has room.
        both = moe.activations, *[moe.weights] * (target.lds_bytes > 1 << 17 and block <= 128)
        depth = self._depth(name, 1024 // min(x.format.bits for x in both if not x.repacked))
        sums = count * columns * block // target.wave_size
        # Waves that shared rows of repacked weights would each dequantise them.
        if moe.weights.repacked:
            return Division(columns, depth, (8 if sums > 256 and columns >= 128 else 4, 1))
        is_scaled = moe.weights.product_scales and not is_by_row(moe.weights)
        halves = block >= 128 or (is_scaled and sums > 256)
        return Division(columns, depth, (4 if sums > 256 or not halves else 2, 2 if halves else 1))
