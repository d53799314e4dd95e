"""Findings, and how they name instructions and waves."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gemmsmith.emu.batch import Indices
from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.loading.codeobject import CodeObject

if TYPE_CHECKING:
    from gemmsmith.emu.engine.waves import Waves

RANK_BITS = 5  # a wave's id is its workgroup's number in the run, then its rank there
RANK_MASK = (1 << RANK_BITS) - 1
MOST_OF_A_KIND = 20


@dataclass(frozen=True)
class Finding:
    """A fault of the kernel, at the later of the instructions involved."""

    kind: str  # wait, lds-race, global-race, hazard, bounds, uninitialised, deadlock or mismatch
    message: str
    address: int | None = None
    line: int | None = None


class Halt(Exception):
    """The run cannot go on. A finding says why."""


def quote(code: CodeObject, inst: Instruction) -> str:
    """An instruction with its place."""
    return f"`{inst}` ({code.place_of(inst.address)})"


class Report:
    """Keeps one finding of a kind for each instruction, and counts the repeats."""

    def __init__(self) -> None:
        self._findings: dict[tuple[str, Instruction], Finding] = {}
        self._times: Counter[tuple[str, Instruction]] = Counter()
        self._kinds: Counter[str] = Counter()
        self._starts: list[int] = []
        self._cohorts: list[tuple[Indices, str]] = []
        self._groups = 0

    def enrol(self, coordinates: Indices, label: str) -> Indices:
        """Number new workgroups, and return the id of each one's first wave."""
        self._starts.append(self._groups)
        self._cohorts.append((coordinates, label))
        self._groups += len(coordinates)
        return np.arange(self._starts[-1], self._groups) << RANK_BITS

    def who(self, wave_id: int) -> str:
        """A wave's name."""
        group = int(wave_id) >> RANK_BITS
        cohort = bisect_right(self._starts, group) - 1
        coordinates, label = self._cohorts[cohort]
        x, y, z = coordinates[group - self._starts[cohort]]
        return f"wave {wave_id & RANK_MASK} of workgroup ({x}, {y}, {z}){label}"

    def folds(self, kind: str, batch: Waves) -> bool:
        """Count the fault and say so, if it needs no message of its own."""
        key = (kind, batch.op.inst)
        folded = key in self._times or self._kinds[kind] >= MOST_OF_A_KIND
        if folded:
            self._times[key] += 1
        return folded

    def add(self, kind: str, batch: Waves, predicate: str, row: int = 0) -> None:
        """Report that the current instruction, in the batch's wave `row`, does `predicate`."""
        if self.folds(kind, batch):
            return
        code, inst = batch.cohort.dispatch.code, batch.op.inst
        wave = self.who(batch.cohort.wave_ids[batch.waves[row]])
        message = f"In {wave}, {quote(code, inst)} {predicate}"
        self._findings[kind, inst] = Finding(
            kind, message, inst.address, code.line_at(inst.address)
        )
        self._times[kind, inst] = 1
        self._kinds[kind] += 1

    def findings(self) -> list[Finding]:
        """In the order they were met."""
        left_out = Counter(kind for kind, inst in self._times if (kind, inst) not in self._findings)
        last = {key[0]: key for key in self._findings}
        found = []
        for key, finding in self._findings.items():
            notes = f" Seen {self._times[key]:,} times." if self._times[key] > 1 else ""
            if left_out[finding.kind] and last[finding.kind] == key:
                notes += f" {left_out[finding.kind]:,} more instructions have this kind of finding."
            found.append(replace(finding, message=finding.message + notes))
        return found
