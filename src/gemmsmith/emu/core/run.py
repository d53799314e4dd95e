"""What all the launches of one run share, apart from memory."""

from typing import NamedTuple

import numpy as np

from gemmsmith.emu.core.access import Access
from gemmsmith.emu.core.report import Report
from gemmsmith.emu.launch import Limits
from gemmsmith.errors import GemmsmithError


class Printed(NamedTuple):
    """What one lane's `printf` wrote."""

    text: str
    to_stderr: bool


class Run:
    """Its settings, its findings, and what it has used of its limits."""

    def __init__(
        self,
        check: bool,
        limits: Limits,
        seed: int | None = None,
        observed: bool = False,
        lockstep: bool = False,
    ) -> None:
        if lockstep and seed is not None:
            raise GemmsmithError("a seed and lockstep are two orders of waves. Give one of them.")
        self.check, self.lockstep = check, lockstep
        self.limits = limits
        self.random = None if seed is None else np.random.default_rng(seed)
        self.report = Report()
        self.printed: list[Printed] = []
        self.instructions = 0
        self.spent = 0
        self.observed = observed
        self.accesses: list[tuple[str, Access]] = []  # of the current instruction, if `observed`

    def spend(self, size: int, purpose: str) -> None:
        """Count bytes that are about to be allocated against the memory limit."""
        self.spent += size
        if self.spent > self.limits.memory:
            raise GemmsmithError(
                f"the run needs more than the memory limit of {self.limits.memory:,} bytes, for "
                f"{purpose}. Run chosen workgroups (--workgroup), or raise the limit."
            )
