"""Instructions that read or write a lane mask: compares, selects and carries."""

import re
from collections.abc import Callable

import numpy as np

from gemmsmith.emu.batch import Array, Batch, Flags
from gemmsmith.emu.site import Site
from gemmsmith.emu.valu.dpp import write_enable
from gemmsmith.emu.valu.numbers import I32, I64, NUMBERS, U16, U32, U64, Number, to_bits
from gemmsmith.emu.valu.operation import Function
from gemmsmith.emu.valu.results import Effect, in_turn, result_writer
from gemmsmith.emu.valu.sources import source, source_bits

COMPARE = re.compile(r"v_cmp(?P<exec>x?)_(?P<relation>[a-z]+)_(?P<type>[fiu]\d\d)")

RELATIONS: dict[str, Function] = {
    "f": lambda a, b: np.zeros(np.broadcast(a, b).shape, np.bool_),
    "t": lambda a, b: np.ones(np.broadcast(a, b).shape, np.bool_),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neq": np.not_equal,
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "u": lambda a, b: np.isnan(a) | np.isnan(b),
    "nlt": lambda a, b: ~(a < b),
    "nle": lambda a, b: ~(a <= b),
    "ngt": lambda a, b: ~(a > b),
    "nge": lambda a, b: ~(a >= b),
    "nlg": lambda a, b: ~((a < b) | (a > b)),
}
_UNSIGNED = {16: U16, 32: U32, 64: U64}


def _in_classes(number: Number) -> Function:
    """Whether a float, given as bits, is in one of the classes that a mask names."""
    info = np.finfo(number.dtype)
    normal, infinity = 1 << info.nmant, (1 << info.nexp) - 1 << info.nmant

    def test(bits: Array, classes: Array) -> Array:
        size = bits & number.sign - 1
        rank = (size > 0).astype(np.int8) + (size >= normal) + (size >= infinity)
        signed_class = np.where(bits & number.sign, 5 - rank, 6 + rank)
        found = np.where(size > infinity, size & normal >> 1 != 0, signed_class)
        chosen: Array = classes >> found.astype(classes.dtype) & 1 != 0
        return chosen

    return test


def _mask_writer(site: Site, roles: list[str], *, to_exec: bool) -> Callable[[Batch, Flags], None]:
    writers = [site.write_mask(role) for role in roles]
    if to_exec:
        writers.append(site.write_mask(site.exec))
    enable = write_enable(site)

    def write(batch: Batch, flags: Flags) -> None:
        if enable:
            flags = flags & enable(batch)
        for each in writers:
            each(batch, flags)

    return write


def compile_compare(site: Site) -> Effect:
    """`v_cmp` and `v_cmpx`."""
    parts = COMPARE.fullmatch(site.inst.name)
    assert parts is not None
    number = NUMBERS[parts["type"]]
    if parts["relation"] == "class":
        relation = _in_classes(number)
        a = source_bits(site, "src0", number)
        b = source(site, "src1", U16 if number.bits == 16 else U32)
    else:
        relation = RELATIONS[parts["relation"]]
        a, b = source(site, "src0", number), source(site, "src1", number)
    write = _mask_writer(site, list(site.inst.writes), to_exec=bool(parts["exec"]))
    return Effect(lambda batch: relation(a(batch), b(batch)), write)


def compile_select(site: Site) -> Effect:
    """`v_cndmask`. In a short dual-issue pair its mask is VCC, unnamed."""
    number = _UNSIGNED[int(site.inst.name[-2:])]
    if_clear, if_set = source(site, "src0", number), source(site, "src1", number)
    mask = site.read_mask(site.inst.operands.get("src2", site.vcc))
    return Effect(
        lambda batch: to_bits(np.where(mask(batch), if_set(batch), if_clear(batch)), number),
        result_writer(site, number),
    )


def _with_carry(
    site: Site, number: Number, compute: Callable[[Batch], tuple[Array, Flags]]
) -> Effect:
    writers = [result_writer(site, number), _mask_writer(site, ["sdst"], to_exec=False)]
    return Effect(compute, in_turn(writers))


def compile_carry(site: Site) -> Effect:
    """Addition and subtraction with a carry out, and perhaps one in."""
    inst = site.inst
    a, b = source(site, "src0", U32), source(site, "src1", U32)
    if inst.name.startswith("v_subrev"):
        a, b = b, a
    combine = np.add if inst.name.startswith("v_add") else np.subtract
    carry_in = site.read_mask("src2") if "src2" in inst.operands else None
    clamps = inst.modifier("clamp")

    def compute(batch: Batch) -> tuple[Array, Flags]:
        total = combine(a(batch), b(batch), dtype=np.int64)
        if carry_in:
            total = combine(total, carry_in(batch))
        result = np.clip(total, 0, 0xFFFFFFFF) if clamps else total
        return result.astype(np.uint32), total >> 32 != 0

    return _with_carry(site, U32, compute)


def compile_wide_multiply(site: Site) -> Effect:
    """32 by 32 bits plus 64, with the 65th bit of the sum as the carry."""
    signed = site.inst.name.endswith("i32")
    half, whole = (I32, I64) if signed else (U32, U64)
    a, b, c = source(site, "src0", half), source(site, "src1", half), source(site, "src2", whole)
    clamps, limits = site.inst.modifier("clamp"), np.iinfo(whole.dtype)

    def compute(batch: Batch) -> tuple[Array, Flags]:
        product, addend = a(batch).astype(whole.dtype) * b(batch), c(batch)
        total = product + addend
        if signed:
            overflowed = (product ^ total) & (addend ^ total) < 0
            carry = (total < 0) ^ overflowed
        else:
            carry = overflowed = total < addend
        if clamps:
            limit = np.where(carry & signed, whole.dtype(limits.min), whole.dtype(limits.max))
            total = np.where(overflowed, limit, total)
        return total.view(np.uint64), carry

    return _with_carry(site, whole, compute)
