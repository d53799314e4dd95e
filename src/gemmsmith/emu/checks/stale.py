"""Loads that may miss a write of their own workgroup, though a barrier orders the two.

An RDNA workgroup may span two compute units, each with a first-level cache of its own. And on every
target, scalar loads have a cache and a path to memory that vector stores do not go through.
"""

from __future__ import annotations

import numpy as np

from gemmsmith.emu.batch import Array, Indices
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.checks.clocks import NOTHING, horizons_of
from gemmsmith.emu.checks.shadow import Events
from gemmsmith.emu.core.report import RANK_BITS, RANK_MASK
from gemmsmith.emu.core.scopes import SCOPES, passes_first_level

LINE_BYTES = 64  # a cache holds at least so many together
UNFINISHED = (
    "A scalar load does not queue behind vector accesses: a wait must cover that one first."
)


def is_scalar(batch: Checked) -> bool:
    return batch.op.inst.encoding == "smem"


def takes_another_path(events: Events, batch: Checked, rows: Indices, writes: Array) -> Array:
    """Which of these writes are the workgroup's own, and go round this load's cache."""
    if not is_scalar(batch) and not batch.cohort.kernel.spans_two_units:
        return np.zeros(len(writes), np.bool_)
    waves, mine = events.wave[writes], batch.cohort.wave_ids[batch.select][rows]
    apart: Array = waves >> RANK_BITS == mine >> RANK_BITS
    if not is_scalar(batch):
        apart &= waves != mine
        return apart
    for op in events.instructions(writes[apart]):
        if op.inst.encoding == "smem":
            apart &= ~events.from_instruction(writes, op)
    return apart


def unfinished(events: Events, batch: Checked, rows: Indices, writes: Array) -> Array:
    """Which of those a scalar load follows only in the order of issue."""
    heard = batch.clocks.seen[batch.waves[rows], events.wave[writes] & RANK_MASK]
    in_flight: Array = (events.issued[writes] <= heard) & (events.done[writes] > heard)
    return in_flight if is_scalar(batch) else np.zeros_like(in_flight)


def not_invalidated(events: Events, batch: Checked, rows: Indices, writes: Array) -> Array:
    """Which of those the reader's cache has been neither emptied of, nor bypassed for."""
    clocks, waves, ranks = batch.clocks, batch.waves[rows], events.wave[writes] & RANK_MASK
    if batch.op.coherent if is_scalar(batch) else passes_first_level(batch.op.inst):
        return np.zeros(len(writes), np.bool_)
    emptied = clocks.seen_when_scalar_emptied if is_scalar(batch) else clocks.seen_when_emptied
    exposed: Array = events.done[writes] > emptied[waves, ranks]
    for at in np.flatnonzero(exposed).tolist() if clocks.knowledge else ():
        known, write = clocks.knowledge.get(int(waves[at]), NOTHING), writes[at]
        fresh = known.fresh_scalar if is_scalar(batch) else known.fresh
        exposed[at] = not any(
            events.done[write] <= horizon.complete[ranks[at]] or horizon.event == write
            for horizon in horizons_of(fresh, int(events.wave[write]) >> RANK_BITS, int(write))
        )
    return exposed


def may_have_cached(events: Events, batch: Checked, loads: Array, writes: Array) -> Array:
    """Which of these loads may have fetched the line before the write beside it was complete."""
    loaders, writers = events.wave[loads], events.wave[writes]
    # A workgroup's waves count their barriers alike, which orders them in any run.
    is_earlier = events.issued[loads] <= events.done[writes]
    is_earlier = np.where(loaders == writers, (loads < writes) & is_scalar(batch), is_earlier)
    return np.asarray(is_earlier & (loaders >> RANK_BITS == writers >> RANK_BITS))


def mend(batch: Checked) -> str:
    if is_scalar(batch):
        return (
            "The scalar cache may hold the copy that was loaded before: use a vector load, or put "
            "`s_dcache_inv` once that access is complete."
        )
    return (
        "The two may run on different compute units, and the reader's cache may hold the copy that "
        f"was loaded before: put `{SCOPES[batch.op.machine.family].near_invalidate}` after the "
        "barrier."
    )
