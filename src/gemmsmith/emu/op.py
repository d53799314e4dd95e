"""A compiled instruction: its step, and what the scheduler and the checks need to know of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gemmsmith.emu.batch import ACCUMULATORS, Batch
from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.machine import Machine
from gemmsmith.emu.site import Site


class Op(Site):
    """Control and memory instructions note more than which registers they use."""

    step: Callable[[Any], None]  # a `state.cohort.Action`, which is given whole `Waves`

    def __init__(self, inst: Instruction, machine: Machine, wave_size: int, ecc: bool) -> None:
        super().__init__(inst, machine, wave_size)
        self.ecc = ecc  # 16-bit loads then clear the other half of their register
        self.next = inst.address + inst.size
        self.skips_to: int | None = None  # for s_setvskip: see `Program._end_of_skip`
        self.touches = 0  # reads and writes together
        self.yields = False  # whether the scheduler looks at the batch afterwards
        self.pure = True  # False where the step does more than compute registers from registers
        self.steers = 0  # registers that form an address or decide a branch
        self.steering = "an address"
        self.queue = ""  # where it waits to complete: see `checks.counters`
        self.half: int | None = None  # the half of its register that a 16-bit load fills
        self.has_run = False  # under the checker, and for a vector access with some lane on
        self.coherent = False  # whether it bypasses the caches that workgroups do not share
        self.facts: dict[object, Any] = {}  # what others work out once for it and all its twins

    def twin(self, inst: Instruction) -> Op:
        """For the same bytes at another address."""
        twin = object.__new__(Op)
        twin.__dict__ = self.__dict__.copy()
        twin.inst, twin.next, twin.has_run = inst, inst.address + inst.size, False
        return twin

    def steer(self, what: str = "an address") -> None:
        """Note that the registers asked for so far must hold defined values."""
        self.steers = self.reads
        self.steering = what
        self.pure = False


def nothing(batch: Batch) -> None:
    """The step of an instruction that affects only timing or power."""


def vector_rows(machine: Machine) -> int:
    """The vector registers and accumulators that an instruction can name."""
    return machine.vector_registers + ACCUMULATORS * bool(machine.accumulators)
