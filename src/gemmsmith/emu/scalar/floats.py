"""Scalar floating point, from gfx1150 on. It rounds to nearest even."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from gemmsmith.emu.batch import SCC, Array, Batch
from gemmsmith.emu.op import Op
from gemmsmith.emu.site import Reader, Step, sgpr
from gemmsmith.emu.valu.fused import odd_sum
from gemmsmith.emu.valu.masks import RELATIONS

_TYPES = {"f16": np.float16, "f32": np.float32, "i32": np.int32, "u32": np.uint32}
_ROUNDING_SHIFTS = {"f32": 0, "f16": 2}  # in MODE
_KEEPS_F32_INPUTS, _KEEPS_F32_RESULTS = 1 << 4, 1 << 5


def _ordered(choose: Callable[[Array, Array], Array], larger: bool) -> Callable[..., Array]:
    """A minimum or maximum in which -0 is below +0."""
    return lambda a, b: np.where(a == b, np.where(np.signbit(a) == larger, b, a), choose(a, b))


def _toward_zero(value: Array) -> Array:
    nearest = value.astype(np.float16)
    return (nearest.view(np.uint16) - (np.abs(nearest) > np.abs(value))).astype(np.uint32)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "cvt": lambda value: value,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    **dict.fromkeys(("fmac", "fmaak", "fmamk"), lambda a, b, c: odd_sum(a * b, c)),
    "min_num": _ordered(np.fmin, larger=False),
    "max_num": _ordered(np.fmax, larger=True),
    "minimum": _ordered(np.minimum, larger=False),
    "maximum": _ordered(np.maximum, larger=True),
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "rndne": np.rint,
}


def compile_float(op: Op) -> Step:
    """Arithmetic, a comparison or a conversion. Values are worked on as float64."""
    name = op.inst.name.removeprefix("s_")
    stem, _, kind = name.rpartition("_")
    roles = [role for role in ("src0", "src1", "src2") if role in op.inst.operands]
    if stem == "fmac":
        roles = ["src0", "src1", "dst"]
    sources = [_source(op, role, kind, high=stem == "cvt_hi_f32") for role in roles]
    if stem.startswith("cmp_"):
        relation, write_scc = RELATIONS[stem.removeprefix("cmp_")], op.write_scalar(sgpr(SCC))
        return lambda batch: write_scc(batch, relation(*(s(batch) for s in sources)))
    write = op.write_scalar("dst")
    if stem == "cvt_pk_rtz_f16":
        low, high = sources
        return lambda batch: write(
            batch, _toward_zero(low(batch)) | _toward_zero(high(batch)) << 16
        )
    if stem.startswith("cvt_"):
        stem, kind = "cvt", stem[-3:]
    if stem not in _FUNCTIONS:
        raise op.unsupported()
    function, refusal = _FUNCTIONS[stem], op.refusal("a rounding mode other than to nearest even")

    def step(batch: Batch) -> None:
        if kind in _ROUNDING_SHIFTS and batch.mode >> _ROUNDING_SHIFTS[kind] & 3:
            raise refusal()
        write(batch, _encode(function(*(source(batch) for source in sources)), kind, batch.mode))

    return step


def _source(op: Op, role: str, kind: str, *, high: bool) -> Reader:
    read, dtype = op.read_scalar(role), _TYPES[kind]

    def value(batch: Batch) -> Array:
        bits = read(batch)
        if kind == "f16":
            bits = (bits >> 16 * high).astype(np.uint16)
        elif kind == "f32" and not batch.mode & _KEEPS_F32_INPUTS:
            bits = _flushed(bits)
        return bits.view(dtype).astype(np.float64)

    return value


def _encode(value: Array, kind: str, mode: int) -> Array:
    if kind == "f16":
        return value.astype(np.float16).view(np.uint16)
    if kind == "f32":
        bits = value.astype(np.float32).view(np.uint32)
        return bits if mode & _KEEPS_F32_RESULTS else _flushed(bits)
    limits = np.iinfo(np.int32 if kind == "i32" else np.uint32)
    return np.asarray(np.clip(np.nan_to_num(value), limits.min, limits.max), np.int64)


def _flushed(bits: Array) -> Array:
    return np.where(bits & 0x7F800000 == 0, bits & 0x80000000, bits)
