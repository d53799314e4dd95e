"""What became of a value in a Tensile file."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    HONOURED = "honoured"
    SUPERSEDED = "superseded"
    REJECTED = "rejected"


class Note(NamedTuple):
    """A key that the kernel does not follow to the letter, and what it does instead."""

    key: str
    reason: str


@dataclass
class Tally:
    """Counts of candidates."""

    parameters: Counter[tuple[Verdict, str, str]] = field(default_factory=Counter)
    """By verdict, reason and key."""
    rejected: Counter[str] = field(default_factory=Counter)

    def supersede(self, notes: Iterable[Note], count: int) -> None:
        for key, reason in dict.fromkeys(notes):
            self.parameters[Verdict.SUPERSEDED, reason, key] += count
