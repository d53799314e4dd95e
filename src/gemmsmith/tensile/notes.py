"""What became of a value in a Tensile file."""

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
