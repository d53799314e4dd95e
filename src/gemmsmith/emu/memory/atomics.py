"""Atomic operations, by the names that LDS, vector and scalar instructions give them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gemmsmith.emu.buffer import Bytes, gather, scatter
from gemmsmith.emu.checks.report import Halt
from gemmsmith.emu.memory.access import Pieces, Update
from gemmsmith.emu.op import Op

if TYPE_CHECKING:
    from gemmsmith.emu.engine.waves import Waves

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "swap": lambda old, value: value,
    "add": np.add,
    "sub": np.subtract,
    "rsub": lambda old, value: value - old,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "cond_sub": lambda old, value: np.where(old >= value, old - value, old),
    "sub_clamp": lambda old, value: np.where(old >= value, old - value, 0),
    "mskor": lambda old, mask, value: old & ~mask | value,
    "cmpswap": lambda old, value, expected: np.where(old == expected, value, old),
}
_ALIASES = {"storexchg": "swap", "cmpstore": "cmpswap", "pk_add": "add"}
_NAME = re.compile(r"(?:ds_|.*_atomic_)(.+?)(?:_num)?(?:_rtn)?_(bf|[biuf])(16|32|64)")

_PENDING_BITS = 29  # of a barrier in LDS, below its phase


def atomic_of(op: Op) -> Update:
    """What the instruction's name says."""
    match = _NAME.fullmatch(op.inst.name)
    if not match:
        raise op.unsupported()
    stem, letter, bits = _ALIASES.get(match[1], match[1]), match[2], int(match[3])
    if stem not in _OPERATIONS:
        raise op.unsupported()
    operation, dtype, size = _OPERATIONS[stem], _dtype(letter, bits), max(bits // 8, 4)

    def apply(old: Bytes, operands: Bytes) -> Bytes:
        parts = np.split(operands.view(dtype), operands.shape[1] // size, axis=1)
        return np.ascontiguousarray(operation(old.view(dtype), *parts), dtype).view(np.uint8)

    def running(values: Bytes) -> Bytes:
        assert isinstance(operation, np.ufunc)
        sums = operation.accumulate(values.view(dtype), 0, dtype)
        return np.ascontiguousarray(sums).view(np.uint8)

    return Update(size, apply, running if isinstance(operation, np.ufunc) else None)


def _arrive(old: Bytes, amounts: Bytes) -> Bytes:
    """Count a barrier in LDS down. Below zero its phase changes and its count starts again."""
    state, initial = old.view(np.uint32).T
    count = np.uint32((1 << _PENDING_BITS) - 1)
    lowered = state - amounts.view(np.uint32)[:, 0]
    completed = (lowered ^ state) & ~count != 0
    lowered = np.where(completed, lowered & ~count | initial & 0xFFFF, lowered)
    return np.stack([lowered, initial], axis=1).view(np.uint8)


ARRIVE = Update(8, _arrive)


def apply_in_turn(
    storage: Bytes, pieces: Pieces, update: Update, operands: Bytes
) -> tuple[Bytes, bool]:
    """Update memory in the order of the pieces. Returns what each found, and if any changed."""
    places, size = pieces.places, pieces.size
    operands = operands.reshape(len(operands) * pieces.width, -1)
    if pieces.index is not None:
        operands = operands[pieces.index]
    found = np.empty((len(places), size), np.uint8)
    before = gather(storage, places, size)
    order = np.argsort(places, kind="stable")
    starts = np.flatnonzero(np.diff(places[order], prepend=-1))
    counts = np.diff(starts, append=len(places))
    if update.running and len(starts) < counts.max():  # few places, and a long queue at one
        for queue in np.split(order, starts[1:]):
            values = update.running(np.concatenate([before[queue[:1]], operands[queue]]))
            found[queue] = values[:-1]
            scatter(storage, places[queue[:1]], values[-1:])
    else:
        for turn in range(counts.max()):
            now = order[starts[counts > turn] + turn]
            found[now] = gather(storage, places[now], size)
            scatter(storage, places[now], update.apply(found[now], operands[now]))
    return found, not np.array_equal(before, gather(storage, places, size))


def require_aligned(batch: Waves, pieces: Pieces) -> None:
    """The hardware stops a wave whose atomic is not aligned."""
    if (misaligned := pieces.places & pieces.size - 1).any():
        predicate = f"is not aligned to its {pieces.size} bytes. Align the address."
        row = int(pieces.rows[misaligned.argmax()])
        batch.cohort.device.report.add("bounds", batch, predicate, row)
        raise Halt


def _dtype(letter: str, bits: int) -> np.dtype[Any]:
    dtype: np.dtype[Any]
    if letter == "bf":
        from ml_dtypes import bfloat16  # slow to import, and rarely needed

        dtype = np.dtype(bfloat16)
    else:
        dtype = np.dtype(f"{letter.replace('b', 'u')}{bits // 8}")
    return dtype
