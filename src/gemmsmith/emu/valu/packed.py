"""Packed arithmetic, mixed-precision multiply-add and dot products."""

import re
from dataclasses import replace

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.decode import File
from gemmsmith.emu.site import Reader, Site
from gemmsmith.emu.valu import floating, integer, small_floats
from gemmsmith.emu.valu.numbers import BF16, F16, F32, I32, NUMBERS, U32, Number
from gemmsmith.emu.valu.operation import Operation, evaluator
from gemmsmith.emu.valu.results import Effect, in_turn, part_writer, result_writer
from gemmsmith.emu.valu.sources import (
    as_values,
    bit_field,
    register_bits,
    source,
    typed_constant,
    with_sign,
)

MIX = re.compile(r"v_(?P<stem>fma|mad)_mix(?P<half>lo|hi|)_(?:f32|f16|(?:f32_)?(?P<bf16>bf16))")
DOT = re.compile(
    r"v_dot(?P<count>\d)(?P<acc>acc)?_(?P<result>\w+?)_(?P<a>[a-z]+\d+)(?:_(?P<b>\w+))?"
)


def element_operation(name: str) -> Operation | None:
    """What a `v_pk_` instruction does to each element."""
    plain = name.replace("v_pk_", "v_")
    plain = re.sub(r"^v_(add|sub)_([iu]16)$", r"v_\1_nc_\2", plain)
    operation = floating.OPERATIONS.get(plain) or integer.OPERATIONS.get(plain)
    if operation and re.fullmatch(r"v_(min|max)3_i16", plain):
        return replace(operation, clamp="relu")
    return operation


def _element(site: Site, index: int, number: Number, *, upper: bool, role: str = "") -> Reader:
    """The element of a packed source that goes into the lower or upper result."""
    inst, role = site.inst, role or f"src{index}"
    high = upper
    if inst.takes("op_sel_hi"):
        high = bool(inst.modifier("op_sel_hi" if upper else "op_sel") >> index & 1)
    if number.bits == 16:
        read = bit_field(register_bits(site, role, number), 16 * high, 16)
    else:
        operand = typed_constant(site, site.operand(role), number)
        # gfx1250 gives both elements the same word of a scalar source.
        is_broadcast = operand.file is not File.VGPR and site.machine.generation >= 12
        read = site.read(operand, 0 if is_broadcast else int(high))
    operand = site.operand(role)
    negate = operand.neg or bool(inst.modifier("neg_hi" if upper else "neg_lo") >> index & 1)
    return with_sign(read, number.sign, negate=negate, absolute=operand.abs)


def _pair_effect(site: Site, number: Number, low: Reader, high: Reader) -> Effect:
    if number.bits == 16:
        return Effect(lambda batch: low(batch) | high(batch) << 16, result_writer(site, U32))
    writers = [site.write("dst"), site.write("dst", 1)]
    return Effect(lambda batch: (low(batch), high(batch)), in_turn(writers))


def compile_packed(site: Site) -> Effect:
    """The same operation on two elements."""
    operation = element_operation(site.inst.name)
    if operation is None:
        raise site.unsupported()

    def half(*, upper: bool) -> Reader:
        roles = ["", "", "dst" if operation.accumulates else ""]
        readers = [
            as_values(_element(site, i, number, upper=upper, role=roles[i]), number)
            for i, number in enumerate(operation.sources)
        ]
        return evaluator(site, operation, readers)

    return _pair_effect(site, operation.result, half(upper=False), half(upper=True))


def compile_packed_move(site: Site) -> Effect:
    """`v_pk_mov_b32`: one word of each source."""
    low, high = (_element(site, i, U32, upper=False) for i in range(2))
    return _pair_effect(site, U32, low, lambda batch: high(batch).copy())


def compile_mix(site: Site) -> Effect:
    """A float32 multiply-add whose sources and result may each be 16 bits."""
    inst, parts = site.inst, MIX.fullmatch(site.inst.name)
    assert parts is not None
    small = BF16 if parts["bf16"] else F16
    readers = [
        source(site, f"src{i}", small if inst.modifier("op_sel_hi") >> i & 1 else F32)
        for i in range(3)
    ]
    operation = floating.OPERATIONS[f"v_{parts['stem']}_f32"]
    if not parts["half"]:
        return Effect(evaluator(site, operation, readers), result_writer(site, F32))
    # The result is rounded to float32 first.
    single = Operation(small, operation.sources, lambda *v: operation.function(*v).astype("f4"))
    return Effect(
        evaluator(site, single, readers), part_writer(site, 16 * (parts["half"] == "hi"), 16)
    )


def compile_dot(site: Site) -> Effect:
    """Dot products of the elements of two registers, added to a third value."""
    inst, parts = site.inst, DOT.fullmatch(site.inst.name)
    assert parts is not None
    result, count = NUMBERS[parts["result"]], int(parts["count"])
    kinds = (parts["a"], parts["b"] or parts["a"])
    factors = [read for i, kind in enumerate(kinds) for read in _factors(site, i, kind, count)]
    if parts["acc"]:
        addend = source(site, "dst", result, flushes=False)
    elif inst.encoding == "vop3p" and result.is_float:
        negate, absolute = (bool(inst.modifier(name) & 4) for name in ("neg_lo", "neg_hi"))
        bits = with_sign(site.read("src2"), F32.sign, negate=negate, absolute=absolute)
        addend = as_values(bits, F32, flushes=False)
    else:
        addend = source(site, "src2", result, flushes=False)
    wide = np.float64 if result.is_float else np.int64

    def function(total: Array, *values: Array) -> Array:
        for a, b in zip(values[:count], values[count:], strict=True):
            total = total + a.astype(wide) * b
        return total

    operation = Operation(result, (), function, clamp="saturates", flushes=False)
    return Effect(evaluator(site, operation, [addend, *factors]), result_writer(site, result))


def _factors(site: Site, index: int, kind: str, count: int) -> list[Reader]:
    if count == 2:
        number = NUMBERS[kind]
        halves = (_element(site, index, number, upper=upper) for upper in (False, True))
        return [as_values(read, number, flushes=False) for read in halves]
    word, bits = register_bits(site, f"src{index}"), 32 // count
    flag = bool(site.inst.modifier("neg_lo") >> index & 1)
    signed = flag if kind.startswith("iu") else kind.startswith("i")
    fields = [bit_field(word, first, bits, signed=signed) for first in range(0, 32, bits)]
    if kind not in small_floats.NAMES:
        return [as_values(field, I32) for field in fields]
    table = small_floats.values_of(small_floats.small_float(kind, site.machine))
    return [_looked_up(field, table) for field in fields]


def _looked_up(codes: Reader, table: Array) -> Reader:
    return lambda batch: table[codes(batch)]
