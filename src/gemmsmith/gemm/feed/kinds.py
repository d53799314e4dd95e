"""The kinds of feed, best first, and what each can serve."""

from collections.abc import Callable
from dataclasses import dataclass

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.feed.base import Feed
from gemmsmith.gemm.feed.direct import plan_direct
from gemmsmith.gemm.feed.direct_lds import copy_width, plan_direct_to_lds
from gemmsmith.gemm.feed.gather import plan_gather
from gemmsmith.gemm.feed.image import transposer_for
from gemmsmith.gemm.feed.packed import plan_shuffled
from gemmsmith.gemm.feed.staged import plan_staged
from gemmsmith.gemm.feed.tensor import plan_tensor
from gemmsmith.gemm.tiling import Port, Side, Source
from gemmsmith.gemm.timetable import Route
from gemmsmith.isa.targets import Feature, Target


@dataclass(frozen=True)
class FeedKind:
    name: str
    plan: Callable[[Target, Side, int], Feed]
    route: Route
    needs: Feature | None = None
    default_with: Feature | None = None
    """The planner picks it unasked where the target has this."""
    widens: bool = False
    transposes: bool = False
    """Without a transposing LDS load."""
    swizzles: bool = True
    """Rows far apart can be read together without bank conflicts."""
    contracts: bool = False

    @property
    def uses_lds(self) -> bool:
        return self.route is not Route.HELD

    def load_bytes(self, target: Target) -> int | None:
        """What a lane moves with one instruction. None if one moves a wave's whole share."""
        if self.needs is Feature.TENSOR_MOVER:
            return None
        return copy_width(target) if self.route is Route.COPIED else 16

    def obstacle(self, target: Target, source: Source, port: Port) -> str | None:
        if self.contracts != bool(source.contraction):
            return "an einsum, and only an einsum, is gathered"
        if self.needs and self.needs not in target.features:
            return f"{target.name} has no such instruction"
        if source.format != port.format and not self.widens:
            return f"it cannot widen {source.format} to {port.format} on the way"
        if not (
            source.k_contiguous
            or self.transposes
            or (self.uses_lds and transposer_for(target, port))
        ):
            return f"{source.name.upper()} is not contiguous along K, and it cannot transpose here"
        if not self.uses_lds and not self.transposes and port.format.bits == 6:
            return "6-bit fragments do not divide into whole loads"
        return None

    def least_registers(self, side: Side) -> int:
        """Fewer than the feed will need. It spares planning one that cannot fit."""
        fragments = side.count * side.port.registers
        if not self.uses_lds:
            return 2 * side.steps * fragments
        words = side.extent * side.depth * side.source.format.bits // 32 // side.threads.size
        return side.sets * fragments + words * 5 // 4 * self.widens

    def least_granule(self, target: Target, source: Source, port: Port) -> int:
        """The fewest neighbouring rows that a fragment must keep, if fragments are interleaved."""
        if not self.swizzles:
            return port.rows
        transposer = transposer_for(target, port)
        if transposer and not (source.k_contiguous or self.transposes):
            return 8 * transposer.width // port.format.bits
        return 1


KINDS = {
    kind.name: kind
    for kind in (
        FeedKind(
            "tensor",
            plan_tensor,
            Route.COPIED,
            needs=Feature.TENSOR_MOVER,
            default_with=Feature.TENSOR_MOVER,
            swizzles=False,
        ),
        FeedKind(
            "lds",
            plan_direct_to_lds,
            Route.COPIED,
            needs=Feature.DIRECT_TO_LDS_4,
            default_with=Feature.DIRECT_TO_LDS_16,
        ),
        FeedKind("staged", plan_staged, Route.STAGED, widens=True, transposes=True),
        FeedKind("direct", plan_direct, Route.HELD),
        FeedKind("gather", plan_gather, Route.STAGED, widens=True, transposes=True, contracts=True),
        FeedKind("shuffled", plan_shuffled, Route.HELD, transposes=True),
    )
}


def feeds_for(
    target: Target, source: Source, port: Port, wanted: str | None
) -> tuple[FeedKind, ...]:
    """The feed that is wanted, or else the usual one and perhaps one that skips LDS."""
    names = [kind.name for kind in KINDS.values() if kind.default_with in target.features]
    able = [name for name in KINDS if not KINDS[name].obstacle(target, source, port)]
    best = next(KINDS[name] for name in (*names, "staged", "gather") if name in able)
    if wanted is None:
        return (best, KINDS["direct"]) if "direct" in able else (best,)
    if obstacle := KINDS[wanted].obstacle(target, source, port):
        setting = f"feed_{source.name}"
        raise GemmsmithError(
            f"{setting}={wanted} is refused: {obstacle}. Use {setting}={best.name}."
        )
    return (KINDS[wanted],)
