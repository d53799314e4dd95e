"""Data-parallel primitives: the first source comes from another lane."""

from collections.abc import Callable

import numpy as np

from gemmsmith.emu.batch import Array, Batch, Flags, Indices
from gemmsmith.emu.site import Reader, Site

_NO_LANE = -1


def source_lanes(site: Site) -> Indices:
    """The lane that each lane reads, or -1 where there is none."""
    lane = np.arange(site.wave_size)
    if site.inst.variant == "dpp8":
        return lane & ~7 | site.inst.modifier("dpp8") >> 3 * (lane & 7) & 7
    control = site.inst.modifier("dpp_ctrl")
    if control <= 0xFF:
        return lane & ~3 | control >> 2 * (lane & 3) & 3
    row, column, n = lane & ~15, lane & 15, control & 15
    by_row = {
        0x10: np.where(column + n < 16, lane + n, _NO_LANE),
        0x11: np.where(column >= n, lane - n, _NO_LANE),
        0x12: row | (column - n) & 15,
        0x15: row | n,
        0x16: lane ^ n,
    }
    fixed = {0x140: lane ^ 15, 0x141: lane ^ 7}
    if site.machine.generation == 9:
        fixed |= {
            0x130: np.where(lane < 63, lane + 1, _NO_LANE),
            0x134: (lane + 1) & 63,
            0x138: lane - 1,
            0x13C: (lane - 1) & 63,
            0x142: row - 1,
            0x143: np.where(lane >= 32, 31, _NO_LANE),
        }
    lanes = by_row.get(control >> 4, fixed.get(control))
    if lanes is None:
        raise site.unsupported(f"the DPP control {control:#x}")
    return np.asarray(lanes)


def shuffled(site: Site, read: Reader) -> Reader:
    """`read` through the instruction's lane pattern, with zero where there is nothing to read."""
    lanes, available = source_lanes(site), _available(site)

    def read_other_lanes(batch: Batch) -> Array:
        values = read(batch)[:, lanes]
        found = available(batch)
        return values if found is None else values * found

    return read_other_lanes


def write_enable(site: Site) -> Callable[[Batch], Flags] | None:
    """The lanes that DPP lets write, or None if all do."""
    inst = site.inst
    if inst.variant != "dpp":
        return None
    lane = np.arange(site.wave_size)
    rows, banks = inst.modifier("row_mask") >> (lane >> 4), inst.modifier("bank_mask")
    chosen = (rows & banks >> (lane >> 2 & 3) & 1).astype(np.bool_)[None]
    if inst.modifier("bound_ctrl"):
        return None if chosen.all() else lambda batch: chosen
    available = _available(site)
    return lambda batch: chosen if (found := available(batch)) is None else chosen & found


def _available(site: Site) -> Callable[[Batch], Flags | None]:
    """Which lanes have a source lane that exists and is on; None if all have."""
    lanes = source_lanes(site)
    exists = (lanes >= 0)[None]
    always = None if exists.all() else exists
    if site.inst.modifier("fi"):
        return lambda batch: always
    lanes_on = site.read_mask(site.exec)
    return lambda batch: always if batch.active is None else exists & lanes_on(batch)[:, lanes]
