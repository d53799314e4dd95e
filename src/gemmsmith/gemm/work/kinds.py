"""Ways to assign the iterations of all tiles to workgroups."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from gemmsmith.gemm.job import Job, Share, size_of
from gemmsmith.gemm.work.counts import VALUES, sharing_of
from gemmsmith.gemm.work.order import TileOrder, k_to_sum
from gemmsmith.lang import Kernel, Value
from gemmsmith.lang.tile.grid import quick_divmod
from gemmsmith.lang.tile.layouts import as_value
from gemmsmith.spec.problem import SIZE_LIMIT


@dataclass(frozen=True)
class Work(ABC):
    order: TileOrder
    kind: ClassVar[str]
    arguments: ClassVar[tuple[str, ...]] = ()
    """Of type u32."""

    @abstractmethod
    def jobs(self, k: Kernel) -> Iterator[Job]:
        """Loop over this to write the code for a job. It is yielded once."""

    def _iterations(self, k: Kernel) -> Value:
        count: Value = VALUES.iterations(size_of(k, "k"), self.order.block_k)
        return count

    def _job(self, k: Kernel, tile: Value, first: Value, end: Value, share: Share) -> Job:
        """For iterations `first` up to `end`."""
        begin = (first * self.order.block_k).named("k_begin")
        k_end = (end * self.order.block_k).min(k_to_sum(k))
        return self.order.job(k, tile, begin, k_end, share)


@dataclass(frozen=True)
class WholeTiles(Work):
    """One workgroup for each tile."""

    kind = "tiles"

    def jobs(self, k: Kernel) -> Iterator[Job]:
        k.section("Find this workgroup's tile")
        tile = self.order.workgroup(k, self.order.tiles(k))
        yield self.order.job(k, tile, as_value(k, 0), k_to_sum(k))


@dataclass(frozen=True)
class SplitK(Work):
    """`splits` workgroups for each tile, with equal runs of K."""

    splits: int
    most_groups: int | None
    """If set, a launch splits less where it would have more workgroups than this."""
    one_slot: bool
    """All of a tile's parts add into one slot of the workspace."""
    kind = "split"
    arguments = ("splits",)

    def jobs(self, k: Kernel) -> Iterator[Job]:
        k.section("Find this workgroup's tile and its part of K")
        tiles, splits = self.order.tiles(k), k.fetch("splits")
        # Neighbours take the same part of K, and so share their inputs.
        part, tile = quick_divmod(k, self.order.workgroup(k, tiles * splits), tiles)
        # With no K there are no iterations to share, and every part is empty.
        iterations = size_of(k, "k").ceil_div(self.order.block_k)
        each, spare = map(k.variable, divmod(iterations, self.splits))
        with k.when(splits != self.splits, "planned_splits", rare=True):
            for variable, number in zip((each, spare), divmod(iterations, splits), strict=True):
                variable.set(number)
        # The last parts are the longer ones, since the very last may end in a ragged block.
        shorter = splits - spare
        first = part * each + (part - part.min(shorter))
        end = first + each.where(part < shorter, each + 1)
        yield self._job(k, tile, first, end, self._share(k, tile, part))

    def finishing_job(self, k: Kernel) -> Job:
        """For a second kernel, with one workgroup for each tile."""
        k.section("Find this workgroup's tile")
        tile, nothing = self.order.workgroup(k, self.order.tiles(k)), as_value(k, 0)
        return self.order.job(k, tile, nothing, nothing, self._share(k, tile, nothing))

    def _share(self, k: Kernel, tile: Value, part: Value) -> Share:
        if self.one_slot:
            return Share(as_value(k, 1), tile, tile, tile, tile)
        splits = k.fetch("splits")
        first = (tile * splits).named("first_slot")
        return Share(
            splits, first + part, first, first + 1, tile, part, self.order.tiles(k) * splits
        )


@dataclass(frozen=True)
class Persistent(Work):
    """`groups` workgroups take whole tiles in turn."""

    groups: int
    kind = "persistent"
    arguments = ("groups",)

    def jobs(self, k: Kernel) -> Iterator[Job]:
        k.section("Find this workgroup's first tile")
        tile = k.variable(self.order.workgroup(k, k.fetch("groups")), name="next_tile")
        with k.loop("next_job") as loop:
            k.section("Take the next tile")
            loop.exit_if(tile >= self.order.tiles(k))
            yield self.order.job(k, tile.now(), as_value(k, 0), k_to_sum(k))
            tile.set((tile + k.fetch("groups")).min(SIZE_LIMIT))
            loop.repeat()


STREAM_FORMS = ("two_tile", "one_tile", "all")


@dataclass(frozen=True)
class StreamK(Work):
    """`groups` persistent workgroups share some tiles' iterations evenly, then take whole tiles.

    Streamed are the tiles that would make a ragged last round (`one_tile`), those and a full
    round (`two_tile`), or `all`. No workgroup ever waits for another: see `sink.partials`.
    """

    groups: int
    form: str
    kind = "stream"
    arguments = ("groups",)

    def jobs(self, k: Kernel) -> Iterator[Job]:
        k.section("Find this workgroup's run of iterations")
        tiles, groups = self.order.tiles(k), k.fetch("groups")
        own = self.order.workgroup(k, groups).named("workgroup")
        sharing = sharing_of(self.kind, 1, self.groups, self.form)
        streamed = VALUES.streamed_tiles(sharing, tiles, groups)
        each, spare = divmod(streamed * self._iterations(k), groups)
        at = k.variable(own * each + own.min(spare), name="iteration")
        end = ((own + 1) * each + (own + 1).min(spare)).named("iteration_end")
        whole = k.variable(streamed + own, name="next_whole_tile")

        def owner(iteration: Value) -> Value:
            """The first `spare` workgroups have one iteration more than the others."""
            longer = spare * (each + 1)
            among_longer = iteration < longer
            rest = iteration.where(among_longer, iteration - longer)
            among_its_kind = rest // (each + 1).where(among_longer, each)
            number: Value = among_its_kind + spare.where(~among_longer, 0)
            return number

        with k.loop("next_job") as loop:
            k.section("Take the next job")
            loop.exit_if((at >= end) & (whole >= self.order.tiles(k)))
            iterations = self._iterations(k)
            tile, first, last = (k.variable(start) for start in (whole, 0, iterations))
            parts, opener = k.variable(1, name="parts"), k.variable(0, name="first_part")
            for streaming in k.either(at < end, "whole_tile"):
                if streaming:
                    number, offset = divmod(at, iterations)
                    tile.set(number)
                    first.set(offset)
                    last.set((offset + (end - at)).min(iterations))
                    opener.set(owner(at - offset))
                    parts.set(owner(at - offset + iterations - 1) - opener + 1)
                    at.set(at + (last - first))
                else:
                    whole.set((whole + k.fetch("groups")).min(SIZE_LIMIT))
            # A workgroup opens at most one shared tile, and joins at most one.
            first_slot = opener + k.fetch("groups")
            share = Share(
                parts, first_slot.where(own == opener, own), first_slot, opener + 1, opener
            )
            yield self._job(k, tile, first, last, share)
            loop.repeat()
