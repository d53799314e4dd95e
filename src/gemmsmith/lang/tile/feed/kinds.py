"""The kinds of feed, best first, and what each can serve."""

from collections.abc import Callable
from dataclasses import dataclass

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.tile.feed.base import Feed
from gemmsmith.lang.tile.feed.direct import forecast_direct, plan_direct
from gemmsmith.lang.tile.feed.direct_lds import forecast_direct_to_lds, plan_direct_to_lds
from gemmsmith.lang.tile.feed.forecast import FeedNeeds, Share, block_registers, step_registers
from gemmsmith.lang.tile.feed.gather import forecast_gather, plan_gather
from gemmsmith.lang.tile.feed.lds_layout import transposer_for
from gemmsmith.lang.tile.feed.packed import forecast_shuffled, plan_shuffled
from gemmsmith.lang.tile.feed.packed_lds import forecast_shuffled_to_lds, plan_shuffled_to_lds
from gemmsmith.lang.tile.feed.packed_tensor import (
    forecast_shuffled_by_tensor,
    plan_shuffled_by_tensor,
)
from gemmsmith.lang.tile.feed.staged import forecast_staged, plan_staged
from gemmsmith.lang.tile.feed.tensor import forecast_tensor, plan_tensor
from gemmsmith.lang.tile.feed.weights.feed import forecast_weights, plan_weights, require_suitable
from gemmsmith.lang.tile.schedule.routes import COPIED, HELD, STAGED, Route
from gemmsmith.lang.tile.tiling import FragmentLayout, MmaOperand
from gemmsmith.spec.operand import Operand


@dataclass(frozen=True)
class FeedKind:
    name: str
    plan: Callable[[Target, MmaOperand, int], Feed]
    forecast: Callable[[Share], FeedNeeds]
    route: Route
    needs: Feature | None = None
    default_with: Feature | None = None
    """The planner picks it unasked where the target has this."""
    converts: bool = False
    transposes: bool = False
    """Without a transposing LDS load."""
    swizzles: bool = True
    """Rows far apart can be read together without bank conflicts."""
    gathers: bool = False
    dequantises: bool = False
    stand_ins: tuple["FeedKind", ...] = ()
    """The first that the target has takes its place, under its name, where waves share rows and
    in a large tile that does not fit with it."""
    always_stands_in: bool = False
    """Not only there, but in any tile that fits with it."""

    @property
    def uses_lds(self) -> bool:
        return self.route.uses_lds

    def obstacle(self, target: Target, source: Operand, fragment: FragmentLayout) -> str | None:
        if self.gathers != source.rows.is_gathered:
            return "an einsum or a complex input is gathered, and nothing else is"
        if self.dequantises != source.repacked:
            return "quantised weights, and only those, are repacked"
        if self.needs and self.needs not in target.features:
            return f"{target.name} has no such instruction"
        if source.format != fragment.format and not self.converts:
            verb = "round" if source.format.rounded_to else "convert"
            return f"it cannot {verb} {source.format.stored} to {fragment.format} on the way"
        if not (
            source.k_contiguous
            or self.transposes
            or (self.uses_lds and transposer_for(target, fragment))
        ):
            return f"{source.name.upper()} is not contiguous along K, and it cannot transpose here"
        if not self.uses_lds and not self.transposes and fragment.format.bits == 6:
            return "6-bit fragments do not divide into whole loads"
        return None

    def least_registers(self, operand: MmaOperand) -> int:
        """Fewer than the feed will need. It spares planning one that cannot fit."""
        if self.dequantises:
            return int(step_registers(operand))
        if not self.uses_lds:
            return 2 * int(block_registers(operand))
        words = (
            operand.extent
            * operand.block_k
            * operand.source.format.bits
            // 32
            // operand.threads.size
        )
        return operand.held * operand.fragment.registers + words * 5 // 4 * self.converts

    def least_granule(self, target: Target, source: Operand, fragment: FragmentLayout) -> int:
        """The fewest neighbouring rows that a fragment must keep, if fragments are interleaved."""
        if not self.swizzles:
            return fragment.rows
        transposer = transposer_for(target, fragment)
        if transposer and not (source.k_contiguous or self.transposes):
            return 8 * transposer.width // fragment.format.bits
        return 1


_SHUFFLED_TO_LDS = FeedKind(
    "shuffled",
    plan_shuffled_to_lds,
    forecast_shuffled_to_lds,
    COPIED,
    needs=Feature.DIRECT_TO_LDS_16,
    transposes=True,
)
_SHUFFLED_BY_TENSOR = FeedKind(
    "shuffled",
    plan_shuffled_by_tensor,
    forecast_shuffled_by_tensor,
    COPIED,
    needs=Feature.TENSOR_MOVER,
    transposes=True,
    always_stands_in=True,
)
KINDS = {
    kind.name: kind
    for kind in (
        FeedKind(
            "tensor",
            plan_tensor,
            forecast_tensor,
            COPIED,
            needs=Feature.TENSOR_MOVER,
            default_with=Feature.TENSOR_MOVER,
            swizzles=False,
        ),
        FeedKind(
            "lds",
            plan_direct_to_lds,
            forecast_direct_to_lds,
            COPIED,
            needs=Feature.DIRECT_TO_LDS_4,
            default_with=Feature.DIRECT_TO_LDS_16,
        ),
        FeedKind("staged", plan_staged, forecast_staged, STAGED, converts=True, transposes=True),
        FeedKind("direct", plan_direct, forecast_direct, HELD),
        FeedKind(
            "gather",
            plan_gather,
            forecast_gather,
            STAGED,
            converts=True,
            transposes=True,
            gathers=True,
        ),
        FeedKind(
            "repacked",
            plan_weights,
            forecast_weights,
            HELD,
            converts=True,
            swizzles=False,
            dequantises=True,
        ),
        FeedKind(
            "shuffled",
            plan_shuffled,
            forecast_shuffled,
            HELD,
            transposes=True,
            stand_ins=(_SHUFFLED_BY_TENSOR, _SHUFFLED_TO_LDS),
        ),
    )
}


def feeds_for(
    target: Target, source: Operand, fragment: FragmentLayout, wanted: str | None, setting: str
) -> tuple[FeedKind, ...]:
    """The wanted feed and any stand-in, or else the usual one and perhaps one that skips LDS."""
    if source.repacked:
        require_suitable(target, fragment)
    if wanted is not None and wanted not in KINDS:
        raise unknown_name("feed", wanted, KINDS)
    names = [kind.name for kind in KINDS.values() if kind.default_with in target.features]
    able = [name for name in KINDS if not KINDS[name].obstacle(target, source, fragment)]
    best = next(KINDS[name] for name in (*names, "staged", "gather", "repacked") if name in able)
    if wanted is None:
        return (best, KINDS["direct"]) if "direct" in able else (best,)
    if obstacle := KINDS[wanted].obstacle(target, source, fragment):
        raise GemmsmithError(
            f"{setting}={wanted} is refused: {obstacle}. Use {setting}={best.name}."
        )
    kind = KINDS[wanted]
    stand_ins = [each for each in kind.stand_ins if not each.obstacle(target, source, fragment)]
    return kind, *stand_ins[:1]
