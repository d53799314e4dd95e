"""Which accesses to device memory need ordering, and what orders them.

Data passes from one workgroup to another only when the writer has seen it complete, has written it
through or back to the shared cache, and has then set a flag; and when the reader has read that flag
and then bypassed or invalidated its own cache. A flag is a word that a wave alone addresses, with
one device-scope store or integer atomic. Within a workgroup, a wait and a barrier will do too.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.checks.clocks import NOTHING, Horizon, horizons_of
from gemmsmith.emu.checks.shadow import ATOMIC, COHERENT, COMPARE, DIRECT, FLAG, WRITE, Events
from gemmsmith.emu.core.report import RANK_BITS, RANK_MASK
from gemmsmith.emu.core.scopes import SCOPES


def _need_order(mine: int, theirs: int) -> bool:
    """Whether accesses of these kinds race if nothing orders them."""
    either, both = mine | theirs, mine & theirs
    if not either & WRITE:
        return False
    if not both & WRITE:
        # A flag is there to be polled, and a compare-and-swap loop starts from any guess.
        return not ((either & FLAG and both & COHERENT) or either & COMPARE)
    return not (both & COHERENT and (both & ATOMIC or (both & FLAG and either & ATOMIC)))


@cache
def conflicts(mine: int) -> Array:
    """`_need_order` for every kind of the other access."""
    return np.array([_need_order(mine, theirs) for theirs in range(2 * DIRECT)])


def behind_barrier(
    events: Events, batch: Checked, kind: int, rows: Indices, theirs: Array
) -> Array:
    """Which of these events of the same workgroup are ordered before, or are both atomics."""
    in_order = SCOPES[batch.op.machine.family].workgroup_in_order
    clocks, waves, ranks = batch.clocks, batch.waves[rows], events.wave[theirs] & RANK_MASK
    heard = clocks.seen[waves, ranks]
    harmless: Array = (events.issued if in_order else events.done)[theirs] <= heard
    harmless |= events.have_arrived(theirs, clocks.seen[waves, clocks.group_waves + ranks])
    harmless |= events.kind[theirs] & kind & ATOMIC != 0
    return harmless


def missing_step(events: Events, batch: Checked, row: int, kind: int, event: int) -> str | None:
    """What is lacking for an event to be ordered before this access, if anything."""
    scopes = SCOPES[batch.op.machine.family]
    their_kind, wave = events.kind[event], int(events.wave[event])
    group, rank = wave >> RANK_BITS, wave & RANK_MASK
    is_near = group == batch.cohort.wave_ids[batch.waves[row]] >> RANK_BITS
    knowledge = batch.clocks.knowledge.get(int(batch.waves[row]), NOTHING)
    horizons = horizons_of(knowledge.heard, group, event)

    def done(horizon: Horizon) -> int:
        if horizon.event == event:
            return 0
        in_order = scopes.workgroup_in_order and horizon.teller != rank
        has_arrived = (
            0 < events.arrived[event] <= horizon.complete[len(horizon.complete) // 2 + rank]
        )
        return int((events.issued if in_order or has_arrived else events.done)[event])

    if not any(events.issued[event] <= horizon.complete[rank] for horizon in horizons):
        if is_near:
            wait = "" if scopes.workgroup_in_order else "a wait for that access and then "
            return f"Put {wait}a barrier between them."
        if their_kind & FLAG and not kind & COHERENT:
            return f"If that is a flag, access it with {scopes.load}."
        if kind & their_kind & ATOMIC:
            return f"Give both atomics {scopes.store}."
        return (
            "Give each workgroup its own place, or order them by a flag that is written with "
            f"{scopes.store} and polled with {scopes.load}."
        )
    if not any(done(horizon) <= horizon.complete[rank] for horizon in horizons):
        return "A flag lies between them, but a wait must cover that access before it is set."
    if is_near or not their_kind & WRITE:
        return None
    cached = scopes.write_back and not their_kind & COHERENT
    if cached and not any(done(horizon) <= horizon.written_back[rank] for horizon in horizons):
        return (
            f"The data may still be in the writer's cache: store it with {scopes.store}, "
            f"or put `{scopes.write_back}` and a wait before the flag is set."
        )
    if kind & (WRITE | COHERENT):
        return None
    is_scalar = batch.op.inst.encoding == "smem"
    fresh = horizons_of(knowledge.fresh_scalar if is_scalar else knowledge.fresh, group, event)
    if not any(done(horizon) <= horizon.complete[rank] for horizon in fresh):
        load = "a vector load and " * is_scalar + scopes.load
        return (
            f"The reader's cache may hold an old copy: load with {load}, or put "
            f"`{'s_dcache_inv' if is_scalar else scopes.invalidate}` after the flag is read."
        )
    return None
