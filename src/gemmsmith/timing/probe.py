"""Memories that note each access and mostly skip it: timing needs addresses, seldom data.

An access in which each wave names one word is carried out, since flags, tickets and pointers look
like that and may steer the kernel. What is written is put back afterwards.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Indices
from gemmsmith.emu.buffer import Buffer, Bytes, gather
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.core.access import Access, Data, Pieces, Update
from gemmsmith.emu.core.run import Run
from gemmsmith.emu.spaces.lds import Lds
from gemmsmith.emu.spaces.vram import Vram
from gemmsmith.emu.state.cohort import Cohort

NOWHERE = -1


class Skipped(Exception):
    """Ends a memory instruction once its addresses are known."""


class Noted(NamedTuple):
    in_lds: bool
    action: str  # "load", "store" or "atomic"
    access: Access


class Probe:
    """Keeps the current instruction's first access. `wanted` says whether to carry it out."""

    def __init__(self) -> None:
        self.noted: Noted | None = None
        self.wanted: Callable[[Noted], bool] = lambda noted: True

    def note(self, in_lds: bool, action: str, access: Access) -> None:
        if self.noted is None:
            self.noted = Noted(in_lds, action, access)
            if not self.wanted(self.noted):
                raise Skipped


def first_addresses(access: Access) -> Indices:
    """For each wave, where its first active piece lies, or NOWHERE."""
    if access.on is None:
        return access.addresses[:, 0].copy()
    waves, pieces = access.on.shape
    places = access.on.argmax(axis=1) + np.arange(0, waves * pieces, pieces)
    return np.where(access.on.take(places), access.addresses.take(places), NOWHERE)


def names_one_word(access: Access) -> bool:
    """Whether all the active lanes of each wave agree on their address."""
    addresses, on = access.addresses, access.on
    first = addresses[0] if on is None else addresses[0][on[0]]
    if len(first) and first[0] != first[-1]:
        return False
    if on is not None and not np.count_nonzero(on):
        return True
    differs = addresses != first_addresses(access)[:, None]
    return not (differs if on is None else differs & on).any()


class ProbedVram(Vram):
    def __init__(self, run: Run, probe: Probe) -> None:
        super().__init__(run)
        self._probe = probe
        self._overwritten: list[tuple[Buffer, Pieces, Bytes]] = []

    def load(self, batch: Checked, access: Access) -> Data:
        self._probe.note(False, "load", access)
        return super().load(batch, access)

    def store(self, batch: Checked, access: Access, data: Data) -> None:
        self._probe.note(False, "store", access)
        self._remember(batch, access, "store")
        super().store(batch, access, data)

    def update(self, batch: Checked, access: Access, update: Update, operands: Data) -> Data:
        self._probe.note(False, "atomic", access)
        self._remember(batch, access, "atomic")
        return super().update(batch, access, update, operands)

    def buffer_at(self, address: int) -> Buffer:
        """The buffer that an address is in or nearest to."""
        return self._nearest(address).buffer

    def restore(self) -> None:
        """Leave the launch's buffers as they were found."""
        while self._overwritten:
            self._write(*self._overwritten.pop())

    def _remember(self, batch: Checked, access: Access, action: str) -> None:
        for region, pieces in self._resolve(batch, access, action):
            buffer = region.buffer
            old = gather(buffer.storage, *buffer.locate(pieces.places, pieces.size, allocate=False))
            self._overwritten.append((buffer, pieces, old))


class ProbedLds(Lds):
    def __init__(self, cohort: Cohort, probe: Probe) -> None:
        super().__init__(cohort)
        self._probe = probe

    def load(self, batch: Checked, access: Access) -> Data:
        self._probe.note(True, "load", access)
        return super().load(batch, access)

    def store(self, batch: Checked, access: Access, data: Data) -> None:
        self._probe.note(True, "store", access)
        super().store(batch, access, data)

    def update(self, batch: Checked, access: Access, update: Update, operands: Data) -> Data:
        self._probe.note(True, "atomic", access)
        return super().update(batch, access, update, operands)
