"""How atomics are applied, in either memory."""

import numpy as np

from gemmsmith.emu.buffer import Bytes, gather, scatter
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.core.access import Pieces, Update
from gemmsmith.emu.core.report import Halt

_TRIED_AT_ONCE = 64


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
    if len(starts) < counts.max() and (update.running or len(starts) == 1):  # a long queue
        for queue in np.split(order, starts[1:]):
            values = _values_in_turn(update, before[queue[:1]], operands[queue])
            found[queue] = values[:-1]
            scatter(storage, places[queue[:1]], values[-1:])
    else:
        for turn in range(counts.max()):
            now = order[starts[counts > turn] + turn]
            found[now] = gather(storage, places[now], size)
            scatter(storage, places[now], update.apply(found[now], operands[now]))
    return found, not np.array_equal(before, gather(storage, places, size))


def _values_in_turn(update: Update, first: Bytes, operands: Bytes) -> Bytes:
    """What one place holds at first, and after each update."""
    if update.running:
        return update.running(np.concatenate([first, operands]))
    values, done = first.repeat(len(operands) + 1, axis=0), 0
    while done < len(operands):
        # Most updates of a lock change nothing, so many are tried at once, up to one that does.
        tried = operands[done : done + _TRIED_AT_ONCE]
        held = values[done : done + 1].repeat(len(tried), axis=0)
        new = update.apply(held, tried)
        changes = np.flatnonzero((new != held).any(axis=1))
        count = int(changes[0]) + 1 if len(changes) else len(tried)
        values[done + 1 : done + count + 1] = new[:count]
        done += count
    return values


def require_aligned(batch: Checked, pieces: Pieces) -> None:
    """The hardware stops a wave whose atomic is not aligned."""
    if (misaligned := pieces.places & pieces.size - 1).any():
        predicate = f"is not aligned to its {pieces.size} bytes. Align the address."
        row = int(pieces.rows[misaligned.argmax()])
        batch.report("bounds", predicate, row)
        raise Halt
