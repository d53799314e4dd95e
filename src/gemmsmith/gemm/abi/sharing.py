"""Sharing K among the workgroups that hipBLASLt launches for a Stream-K kernel.

Its workspace has one slot for each workgroup, and `work.StreamK` needs two. So whole rounds of
tiles are not shared, and the tiles of a ragged last round are split evenly among all workgroups.
The host reserves a workspace just when there is such a round.
"""

from collections.abc import Iterator

from gemmsmith.gemm.job import Job, Share, is_given, size_of
from gemmsmith.gemm.work.counts import VALUES
from gemmsmith.gemm.work.kinds import SplitK, Work
from gemmsmith.gemm.work.order import k_to_sum
from gemmsmith.lang import Kernel
from gemmsmith.spec.problem import SIZE_LIMIT

STREAMED_WAYS = 64
"""The most that K is split where no number is asked for."""


def most_ways(work: Work) -> int:
    return work.splits if isinstance(work, SplitK) else STREAMED_WAYS


def rounds(k: Kernel, work: Work) -> Iterator[Job]:
    order = work.order
    k.section("Take whole tiles in rounds, and split those of a ragged last round")
    number = k.variable(order.workgroup(k, k.fetch("groups")), name="job")
    with k.loop("next_job") as loop:
        k.section("Find the next tile and part of K")
        tiles, groups = order.tiles(k), k.fetch("groups")
        iterations = VALUES.iterations(size_of(k, "k"), order.block_k)
        ragged = tiles % groups
        whole = tiles - ragged
        ways = VALUES.splits_within(groups, most_ways(work), ragged, iterations)
        # An earlier host checks no workspace against a Stream-K kernel's need.
        ways = ways.where(is_given(k, "partials"), 1)
        loop.exit_if(number >= whole + ragged * ways)
        parts = k.variable(ways.where(number >= whole, 1), name="parts")
        part, shared = divmod(number.max(whole) - whole, ragged.max(1))
        each, spare = divmod(iterations, parts)
        first, end = ((n * each + n.min(spare)) * order.block_k for n in (part, part + 1))
        slot = (shared * parts).named("first_slot")
        share = Share(parts, slot + part, slot, slot + 1, shared)
        k_end = end.min(k_to_sum(k))
        yield order.job(k, number.min(whole) + shared, first.named("k_begin"), k_end, share)
        number.set((number + k.fetch("groups")).min(SIZE_LIMIT))
        loop.repeat()
