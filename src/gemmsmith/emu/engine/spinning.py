"""Telling a loop that makes progress from one that waits for another wave, or never ends."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from gemmsmith.emu.batch import Array

if TYPE_CHECKING:
    from gemmsmith.emu.engine.waves import Waves


class Laps:
    """Watches a batch's backward branches for a state that repeats.

    If memory and every register are as they were at an earlier pass through the same place, the
    batch will go round for ever unless another wave changes memory. The snapshot is retaken after
    twice as many laps each time, so any cycle is found and long loops pay almost nothing. Vector
    registers are large, and are copied only once the scalar ones have repeated.
    """

    def __init__(self) -> None:
        self._laps = 0
        self._next_snapshot = 2
        self._place: Hashable = None
        self._scalar: Array | None = None
        self._vector: Array | None = None
        self._compared = False

    def repeats(self, batch: Waves, memory: Hashable) -> bool:
        """Note one more lap, and say whether the batch has been in this very state before."""
        self._laps += 1
        place = (batch.pc, memory)
        if self._laps >= self._next_snapshot:
            self._next_snapshot = 2 * self._laps
            self._place, self._scalar = place, batch.scalar[:, batch.select].copy()
            self._vector, self._compared = None, False
            return False
        if self._compared or place != self._place or self._scalar is None:
            return False
        if not np.array_equal(self._scalar, batch.scalar[:, batch.select]):
            return False
        vector = batch.vector[:, batch.select]
        if self._vector is None:
            self._vector = vector.copy()
            return False
        self._compared = True
        return np.array_equal(self._vector, vector)
