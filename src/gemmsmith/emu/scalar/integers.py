"""Scalar integer arithmetic. An operation maps its sources to a result, and perhaps a new SCC."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.emu.batch import SCC, Array, Batch
from gemmsmith.emu.decode import EXEC
from gemmsmith.emu.op import Op
from gemmsmith.emu.site import Place, Reader, Step, Writer, sgpr

_TYPES = {"u32": np.uint32, "i32": np.int32, "u64": np.uint64, "i64": np.int64}


class _Operation(NamedTuple):
    """`sources` are roles with their types. `scc` says what becomes of SCC."""

    sources: str
    function: Callable[..., Any]
    scc: str = ""  # "nonzero" for the result's test; "second" if the function returns it too


def _bit_count(value: Array) -> int:
    return 8 * value.itemsize


def _amount(value: Array, amount: Array) -> Array:
    return (amount & _bit_count(value) - 1).astype(value.dtype)


def _bits(value: Array) -> Array:
    """[wave, bit], lowest first."""
    data = np.ascontiguousarray(value).view(np.uint8).reshape(len(value), -1)
    return np.unpackbits(data, axis=1, bitorder="little")


def _from_bits(bits: Array) -> Array:
    data = np.packbits(np.ascontiguousarray(bits), axis=1, bitorder="little")
    return data.view(f"u{data.shape[1]}")[:, 0]


def _first_set(bits: Array) -> Array:
    return np.where(bits.any(axis=1), bits.argmax(axis=1), -1)


def _with_carry(wide: Array) -> tuple[Array, Array]:
    return wide, wide >> 32 != 0


def _with_overflow(wide: Array) -> tuple[Array, Array]:
    return wide, wide != wide.astype(np.int32)


def _wide(value: Array) -> Array:
    return value.astype(np.int64)


def _add(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    return total, total < a


def _extract(value: Array, field: Array) -> Array:
    size = _bit_count(value)
    width = np.minimum(field >> 16 & 0x7F, size)
    spare = _amount(value, size - width)
    shifted = value >> _amount(value, field)
    return np.where(width == 0, 0, shifted << spare >> spare).astype(value.dtype)


def _mask(bits: int) -> Callable[[Array, Array], Array]:
    one = np.ones(1, f"u{bits // 8}")
    return lambda width, lowest: (one << _amount(one, width)) - one << _amount(one, lowest)


def _bit(value: Array, number: Array) -> Array:
    return np.asarray(value.dtype.type(1) << _amount(value, number))


def _quads(value: Array) -> Array:
    return np.asarray(_bits(value).reshape(len(value), -1, 4).any(axis=2))


def _shift_add(distance: int) -> Callable[[Array, Array], tuple[Array, Array]]:
    return lambda a, b: _with_carry((_wide(a) << distance) + b)


_LOGIC: dict[str, Callable[[Array, Array], Array]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "and_not1": lambda a, b: a & ~b,
    "or_not1": lambda a, b: a | ~b,
    "and_not0": lambda a, b: ~a & b,
    "or_not0": lambda a, b: ~a | b,
}
_RELATIONS = {
    "eq": operator.eq,
    "lg": operator.ne,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
}
_U, _I, _LONG = "src0:u32 src1:u32", "src0:i32 src1:i32", "src0:u64 src1:u64"


def _sized(bits: int) -> dict[str, _Operation]:
    """The operations that come in both widths."""
    one, signed, old = f"src0:u{bits}", f"src0:i{bits}", f"dst:u{bits}"
    two, shift = f"{one} src1:u{bits}", f"{one} src1:u32"
    return {
        **{f"{name}_b{bits}": _Operation(two, logic, "nonzero") for name, logic in _LOGIC.items()},
        f"mov_b{bits}": _Operation(one, lambda a: a),
        f"not_b{bits}": _Operation(one, operator.invert, "nonzero"),
        f"cselect_b{bits}": _Operation(f"scc:u32 {two}", np.where),
        f"cmov_b{bits}": _Operation(f"scc:u32 {one} {old}", np.where),
        f"lshl_b{bits}": _Operation(shift, lambda a, n: a << _amount(a, n), "nonzero"),
        f"lshr_b{bits}": _Operation(shift, lambda a, n: a >> _amount(a, n), "nonzero"),
        f"ashr_i{bits}": _Operation(
            f"{signed} src1:u32", lambda a, n: a >> _amount(a, n), "nonzero"
        ),
        f"bfe_u{bits}": _Operation(shift, _extract, "nonzero"),
        f"bfe_i{bits}": _Operation(f"{signed} src1:u32", _extract, "nonzero"),
        f"bfm_b{bits}": _Operation(_U, _mask(bits)),
        f"brev_b{bits}": _Operation(one, lambda a: _from_bits(_bits(a)[:, ::-1])),
        f"bcnt0_i32_b{bits}": _Operation(one, lambda a: np.bitwise_count(~a), "nonzero"),
        f"bcnt1_i32_b{bits}": _Operation(one, np.bitwise_count, "nonzero"),
        f"ctz_i32_b{bits}": _Operation(one, lambda a: _first_set(_bits(a))),
        f"ff0_i32_b{bits}": _Operation(one, lambda a: _first_set(_bits(~a))),
        f"clz_i32_u{bits}": _Operation(one, lambda a: _first_set(_bits(a)[:, ::-1])),
        "cls_i32" if bits == 32 else "cls_i32_i64": _Operation(
            signed, lambda a: _first_set(_bits(a ^ a >> bits - 1)[:, ::-1])
        ),
        f"bitset0_b{bits}": _Operation(f"{old} src0:u32", lambda a, n: a & ~_bit(a, n)),
        f"bitset1_b{bits}": _Operation(f"{old} src0:u32", lambda a, n: a | _bit(a, n)),
        f"bitcmp0_b{bits}": _Operation(shift, lambda a, n: a & _bit(a, n) == 0, "nonzero"),
        f"bitcmp1_b{bits}": _Operation(shift, lambda a, n: a & _bit(a, n) != 0, "nonzero"),
        f"wqm_b{bits}": _Operation(one, lambda a: _from_bits(_quads(a).repeat(4, 1)), "nonzero"),
        f"quadmask_b{bits}": _Operation(one, lambda a: _from_bits(_quads(a)), "nonzero"),
    }


def _comparisons() -> dict[str, _Operation]:
    return {
        f"{stem}_{name}_{kind}": _Operation(f"src0:{kind} {second}:{kind}", relation, "nonzero")
        for name, relation in _RELATIONS.items()
        for stem, second in (("cmp", "src1"), ("cmpk", "simm16"))
        for kind in ("i32", "u32", "u64")
    }


_OPERATIONS = {
    **_sized(32),
    **_sized(64),
    **_comparisons(),
    **{f"lshl{n}_add_u32": _Operation(_U, _shift_add(n), "second") for n in (1, 2, 3, 4)},
    "add_co_u32": _Operation(_U, _add, "second"),
    "sub_co_u32": _Operation(_U, lambda a, b: (a - b, b > a), "second"),
    "add_co_i32": _Operation(_I, lambda a, b: _with_overflow(_wide(a) + b), "second"),
    "sub_co_i32": _Operation(_I, lambda a, b: _with_overflow(_wide(a) - b), "second"),
    "add_co_ci_u32": _Operation(
        f"{_U} scc:u32", lambda a, b, c: _with_carry(_wide(a) + b + c), "second"
    ),
    "sub_co_ci_u32": _Operation(
        f"{_U} scc:u32", lambda a, b, c: _with_carry(_wide(a) - b - c), "second"
    ),
    "add_nc_u64": _Operation(_LONG, operator.add),
    "sub_nc_u64": _Operation(_LONG, operator.sub),
    "mul_u64": _Operation(_LONG, operator.mul),
    "mul_i32": _Operation(_U, operator.mul),
    "mul_hi_u32": _Operation(_U, lambda a, b: a.astype(np.uint64) * b >> 32),
    "mul_hi_i32": _Operation(_I, lambda a, b: _wide(a) * b >> 32),
    "min_i32": _Operation(_I, lambda a, b: (np.minimum(a, b), a < b), "second"),
    "min_u32": _Operation(_U, lambda a, b: (np.minimum(a, b), a < b), "second"),
    "max_i32": _Operation(_I, lambda a, b: (np.maximum(a, b), a >= b), "second"),
    "max_u32": _Operation(_U, lambda a, b: (np.maximum(a, b), a >= b), "second"),
    "abs_i32": _Operation("src0:i32", np.abs, "nonzero"),
    "absdiff_i32": _Operation(_I, lambda a, b: np.abs(a - b), "nonzero"),
    "sext_i32_i8": _Operation("src0:u32", lambda a: a.astype(np.int8)),
    "sext_i32_i16": _Operation("src0:u32", lambda a: a.astype(np.int16)),
    "bitreplicate_b64_b32": _Operation("src0:u32", lambda a: _from_bits(_bits(a).repeat(2, 1))),
    "pack_ll_b32_b16": _Operation(_U, lambda a, b: a & 0xFFFF | b << 16),
    "pack_lh_b32_b16": _Operation(_U, lambda a, b: a & 0xFFFF | b & 0xFFFF0000),
    "pack_hl_b32_b16": _Operation(_U, lambda a, b: a >> 16 | b << 16),
    "pack_hh_b32_b16": _Operation(_U, lambda a, b: a >> 16 | b & 0xFFFF0000),
    "movk_i32": _Operation("simm16:i32", lambda k: k),
    "cmovk_i32": _Operation("scc:u32 simm16:i32 dst:i32", np.where),
    "addk_co_i32": _Operation(
        "dst:i32 simm16:i32", lambda a, k: _with_overflow(_wide(a) + k), "second"
    ),
    "mulk_i32": _Operation("dst:i32 simm16:i32", operator.mul),
}
_EXEC_OPERATION = re.compile(r"s_(\w+)_(save|wr)exec_b(32|64)")


def compile_integer(op: Op) -> Step:
    """An instruction of the table, or one that combines a mask with EXEC."""
    if match := _EXEC_OPERATION.fullmatch(op.inst.name):
        return _combine_with_exec(op, _LOGIC[match[1]], match[2] == "save", int(match[3]))
    operation = _OPERATIONS.get(op.inst.name.removeprefix("s_"))
    if operation is None:
        raise op.unsupported()
    sources = [_source(op, *source.split(":")) for source in operation.sources.split()]
    function = operation.function
    write = _writer(op, "dst") if "dst" in op.inst.operands else None
    write_scc = op.write_scalar(sgpr(SCC)) if operation.scc else None
    pair = operation.scc == "second"

    def step(batch: Batch) -> None:
        result = function(*[source(batch) for source in sources])
        if write_scc:
            result, flag = result if pair else (result, result != 0)
            write_scc(batch, flag)
        if write:
            write(batch, result)

    return step


def _source(op: Op, role: Place, kind: str) -> Reader:
    dtype = _TYPES[kind]
    if role == "simm16":
        immediate = np.array([op.inst.modifier("simm16")], np.uint16)
        constant = (immediate.view(np.int16) if kind == "i32" else immediate).astype(dtype)
        return lambda batch: constant
    place = sgpr(SCC) if role == "scc" else role
    read = op.read_scalar64(place) if kind.endswith("64") else op.read_scalar(place)
    return read if kind.startswith("u") else lambda batch: read(batch).view(dtype)


def _writer(op: Op, place: Place) -> Writer:
    if op.operand(place).width == 1:
        return op.write_scalar(place)
    write = op.write_scalar64(place)
    return lambda batch, value: write(batch, value.astype(np.uint64))


def _combine_with_exec(
    op: Op, logic: Callable[[Array, Array], Array], saves: bool, bits: int
) -> Step:
    mask = sgpr(EXEC, bits // 32)
    source, current = _source(op, "src0", f"u{bits}"), _source(op, mask, f"u{bits}")
    write, write_exec, write_scc = _writer(op, "dst"), _writer(op, mask), op.write_scalar(sgpr(SCC))

    def step(batch: Batch) -> None:
        old = current(batch).copy()
        new = logic(source(batch), old)
        write_exec(batch, new)
        write(batch, old if saves else new)
        write_scc(batch, new != 0)

    return step
