"""Moves between lanes, and between a lane and a scalar register."""

import numpy as np

from gemmsmith.emu.batch import Array, Batch
from gemmsmith.emu.site import Site
from gemmsmith.emu.valu.numbers import U16, U32, to_bits
from gemmsmith.emu.valu.results import Effect, in_turn, result_writer
from gemmsmith.emu.valu.sources import source

_FETCH_INACTIVE, _BOUND_CONTROL = 1, 2


def _lane_numbers(site: Site) -> Array:
    return np.arange(site.wave_size, dtype=np.uint32)[None]


def _gathered(values: Array, lanes: Array) -> Array:
    """`values[wave, lanes[wave, i]]`, where either may be the same for all waves or lanes."""
    if values.shape[1] == 1:
        return values.copy()
    if len(lanes) == 1:
        return values[:, lanes[0]]
    return np.take_along_axis(values, lanes.astype(np.intp), axis=1)


def compile_read_lane(site: Site) -> Effect:
    """`v_readlane_b32`, whatever EXEC holds."""
    values, lane, last = site.read("src0"), site.read("src1"), site.wave_size - 1
    return Effect(
        lambda batch: _gathered(values(batch), lane(batch) & last), result_writer(site, U32)
    )


def compile_read_first_lane(site: Site) -> Effect:
    """`v_readfirstlane_b32`: the first lane that is on, or lane 0."""
    values, lanes_on = site.read("src0"), site.read_mask(site.exec)

    def compute(batch: Batch) -> Array:
        if batch.active is None:
            return values(batch)[:, :1]
        return _gathered(values(batch), lanes_on(batch).argmax(axis=1)[:, None])

    return Effect(compute, result_writer(site, U32))


def compile_write_lane(site: Site) -> Effect:
    """`v_writelane_b32`, whatever EXEC holds."""
    value, chosen, old = site.read("src0"), site.read("src1"), site.read("dst")
    lane, last = _lane_numbers(site), site.wave_size - 1
    return Effect(
        lambda batch: np.where(lane == chosen(batch) & last, value(batch), old(batch)),
        site.write("dst", all_lanes=True),
    )


def compile_count_lower_lanes(site: Site) -> Effect:
    """`v_mbcnt`: the set bits of one half of a mask that stand for lower lanes."""
    mask, addend = source(site, "src0", U32), source(site, "src1", U32)
    lower = (np.uint64(1) << _lane_numbers(site)) - 1
    lower = (lower >> 32 if "_hi_" in site.inst.name else lower).astype(np.uint32)
    return Effect(
        lambda batch: np.bitwise_count(mask(batch) & lower) + addend(batch),
        result_writer(site, U32),
    )


def compile_permute_rows(site: Site) -> Effect:
    """`v_permlane16`, `v_permlanex16` and their `_var` forms: any lane of a row of 16."""
    inst, lane = site.inst, _lane_numbers(site)
    row = lane & 0x30 ^ (16 if "lanex16" in inst.name else 0)
    values, old, first = site.read("src0"), site.read("dst"), site.read("src1")
    second = site.read("src2") if "src2" in inst.operands else None
    lanes_on, options = site.read_mask(site.exec), inst.modifier("op_sel")

    def compute(batch: Batch) -> Array:
        selects = first(batch)
        if second:
            selects = np.where(lane & 8, second(batch), selects) >> 4 * (lane & 7)
        lanes = row | selects & 15
        moved = _gathered(values(batch), lanes)
        if options & _FETCH_INACTIVE or batch.active is None:
            return moved
        otherwise = np.uint32(0) if options & _BOUND_CONTROL else old(batch)
        return np.where(_gathered(lanes_on(batch), lanes), moved, otherwise)

    return Effect(compute, site.write("dst"))


def compile_swap_halves(site: Site) -> Effect:
    """`v_permlane64_b32`, which does nothing in a wave of 32."""
    if site.wave_size == 32:
        return compile_nothing(site)
    values, lanes = site.read("src0"), _lane_numbers(site) ^ 32
    return Effect(lambda batch: _gathered(values(batch), lanes), site.write("dst"))


def _group_lanes(kind: str, lane: Array, amount: Array, size: Array) -> Array:
    place = lane & size - 1
    if kind == "bcast":
        return np.asarray(lane - place + (amount & size - 1))
    if kind == "up":
        return np.where(place >= amount, lane - amount, lane)
    if kind == "down":
        return np.where(place + amount.astype(np.int64) < size, lane + amount, lane)
    return np.where(lane ^ amount < lane - place + size, lane ^ amount, lane)


def compile_permute_group(site: Site) -> Effect:
    """`v_permlane_bcast`, `_up`, `_down` and `_xor`, within groups of a given size."""
    kind, lane = site.inst.name.split("_")[2], _lane_numbers(site)
    values, amount, size = (site.read(f"src{i}") for i in range(3))

    def compute(batch: Batch) -> Array:
        lanes = _group_lanes(kind, lane, amount(batch), size(batch))
        return _gathered(values(batch), lanes & site.wave_size - 1)

    return Effect(compute, site.write("dst"))


def compile_permute_index(site: Site) -> Effect:
    """`v_permlane_idx_gen_b32`: an address for `ds_bpermute_b32`."""
    chosen, size, lane = site.read("src0"), site.read("src1"), _lane_numbers(site)

    def compute(batch: Batch) -> Array:
        within = size(batch) - 1
        return np.asarray((chosen(batch) & 63 & within) + (lane & ~within) << 2)

    return Effect(compute, site.write("dst"))


def compile_swap_rows(site: Site) -> Effect:
    """The odd rows of `dst` change places with the even rows of `src0`."""
    distance, lane = int(site.inst.name[10:12]), _lane_numbers(site)
    is_odd, partner = lane & distance != 0, lane ^ distance
    first, second = site.read("dst"), site.read("src0")
    if site.operand("dst").number == site.operand("src0").number:
        return Effect(lambda batch: _gathered(first(batch), partner), site.write("dst"))

    def compute(batch: Batch) -> tuple[Array, Array]:
        a, b = first(batch), second(batch)
        return np.where(is_odd, _gathered(b, partner), a), np.where(
            is_odd, b, _gathered(a, partner)
        )

    return Effect(compute, in_turn([site.write("dst"), site.write("src0")]))


def compile_swap(site: Site) -> Effect:
    """`v_swap_b32` and `v_swap_b16`."""
    number = U16 if site.inst.name.endswith("16") else U32
    first, second = source(site, "dst", number), source(site, "src0", number)
    return Effect(
        lambda batch: (to_bits(second(batch).copy(), number), to_bits(first(batch).copy(), number)),
        in_turn([result_writer(site, number, role) for role in ("dst", "src0")]),
    )


def compile_nothing(site: Site) -> Effect:
    """`v_nop`, and instructions that only affect state that is not modelled."""
    return Effect(lambda batch: None, lambda batch, nothing: None)
