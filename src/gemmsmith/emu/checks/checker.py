"""Executing an instruction with every check around it."""

from __future__ import annotations

from gemmsmith.emu.batch import ACCUMULATORS, SCALAR_PLACES, scalar_bits, vector_bits
from gemmsmith.emu.checks.checked import Checked
from gemmsmith.emu.checks.clocks import Clocks
from gemmsmith.emu.checks.counters import COUNTERS
from gemmsmith.emu.checks.undefined import Undefined
from gemmsmith.emu.checks.waits import Waits
from gemmsmith.emu.core.issuing import Workgroups
from gemmsmith.emu.core.report import quote
from gemmsmith.emu.hazards import hazard_rules
from gemmsmith.emu.hazards.faults import Faults
from gemmsmith.emu.loading.kernel import Kernel
from gemmsmith.emu.machine import Machine, clusters_need_b0, oldest_stepping
from gemmsmith.emu.naming import register_names
from gemmsmith.emu.op import Op

_BY_LANES = ("ds", "buffer", "flat", "global", "scratch")
_FIRST_NAMED_PLACE = 102  # from here on: flat_scratch, vcc and others that every wave has


class Checker:
    """The checks of one cohort. Those on memory sit in `Lds` and `Vram`, with the addresses."""

    def __init__(self, cohort: Workgroups) -> None:
        self._code, self._kernel = code, kernel = cohort.code, cohort.kernel
        machine = oldest_stepping(code.machine, kernel.metadata)
        self._hazards = hazard_rules(machine.processor, kernel.wave_size, replays=code.replays)
        is_not_on_a0 = cohort.are_in_clusters and clusters_need_b0(kernel.metadata)
        running = code.machine if is_not_on_a0 else machine
        self._faults = Faults(running, kernel, replays=code.may_replay)
        self._declared = _declared(kernel)
        self._overlap = max(ACCUMULATORS - kernel.vector_registers, 0)
        self._shared = _shared(kernel, code.machine)
        self._declared |= self._shared
        self._watched = ~self._declared | self._shared | self._shared << self._overlap
        self.clocks = Clocks(cohort)
        self.undefined = Undefined(cohort, self._declared)

    def start(self, batch: Checked, defined: int) -> None:
        """Set up the first batch, whose `defined` registers hold values."""
        batch.waits = Waits(COUNTERS[self._code.machine.generation])
        batch.hazards = self._hazards.start
        batch.clocks, batch.undefined = self.clocks, self.undefined
        batch.suspect = self._declared & ~defined

    def join(self, batch: Checked, other: Checked) -> None:
        """`batch` is about to take over the waves of `other`."""
        batch.waits.join(other.waits)
        batch.hazards = self._hazards.merge(batch.hazards, other.hazards)
        self.undefined.join(batch, other)

    def step(self, op: Op, batch: Checked) -> None:
        """Execute the batch's next instruction."""
        hazards, found = self._hazards.step(batch.hazards, op.inst, op.facts)
        faults = self._faults.met(op.inst, batch) if self._faults[op.inst] else ()
        self.execute(op, batch)
        batch.hazards = hazards
        for complaint, row in faults:
            batch.report("hazard", f"{complaint}.", row)
        for earlier, message in found:
            if not batch.folds("hazard"):
                after = quote(self._code, earlier)
                batch.report("hazard", f"follows {after}: {message.rstrip('.')}.")

    def execute(self, op: Op, batch: Checked) -> None:
        """All but the hazard check, which goes by the instruction as it is encoded."""
        waits, touches = batch.waits, op.touches
        if not op.has_run:
            is_masked = op.inst.encoding in _BY_LANES and batch.active is not None
            op.has_run = not is_masked or bool(batch.exec_mask.any())
        if (
            touches & waits.loading
            or op.writes & waits.held
            or (op.queue and touches & waits.computing)
        ):
            waits.check(op, batch)
        if touches & self._watched:
            self._check_declared(op, batch)
        if touches & batch.suspect:
            self.undefined.step(op, batch)
        else:
            op.step(batch)
        if op.queue:
            waits.issue(op, batch)
        elif batch.schedule_mode:
            waits.issue_arithmetic(op, batch)

    def _check_declared(self, op: Op, batch: Checked) -> None:
        """Vector registers past the accumulators' offset are those, and serve under one name."""
        names = self._shared | self._shared << self._overlap
        used = names & (~self._watched | op.touches)
        twice = used & used >> self._overlap & self._shared
        twice = (twice | twice << self._overlap) & op.touches & self._watched
        self._watched &= ~(op.touches & names & ~twice)
        wrong = op.touches & ~self._declared | twice
        if not wrong or batch.folds("bounds"):
            return
        kernel = self._kernel
        counts = [f"{kernel.scalar_registers} scalar", f"{kernel.vector_registers} vector"]
        directives = ".amdhsa_next_free_sgpr or .amdhsa_next_free_vgpr"
        if op.machine.accumulators:
            counts.append(f"{kernel.accumulators} accumulator")
        if op.machine.accumulators == "unified":
            directives += ", and check .amdhsa_accum_offset"
        clash = "which the kernel also uses under another name, since" if twice else "but"
        batch.report(
            "bounds",
            f"uses {register_names(wrong, op.machine)}, {clash} the descriptor "
            f"declares {', '.join(counts)} registers. Raise {directives}.",
        )


def _shared(kernel: Kernel, machine: Machine) -> int:
    """The vector registers that are other names for accumulators."""
    room = min(kernel.accumulators, machine.vector_registers - kernel.vector_registers)
    return vector_bits(kernel.vector_registers, room) if machine.accumulators == "unified" else 0


def _declared(kernel: Kernel) -> int:
    return (
        scalar_bits(0, kernel.scalar_registers)
        | scalar_bits(_FIRST_NAMED_PLACE, SCALAR_PLACES - _FIRST_NAMED_PLACE)
        | vector_bits(0, kernel.vector_registers)
        | vector_bits(ACCUMULATORS, kernel.accumulators)
    )
