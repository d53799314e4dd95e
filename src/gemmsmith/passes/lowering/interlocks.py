"""Hazards that last until something ends them, however many instructions pass.

Each is a small machine over a tuple of register masks, which are joined with OR where paths meet.
Most are RDNA's and end with an ALU dependency wait. Assumes physical registers and final order.
"""

from collections.abc import Callable
from typing import NamedTuple

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph, apply_insertions, join_masks, parting_place
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import (
    EXEC,
    GENERAL_SCALARS,
    M0,
    SCALARS,
    SCC,
    TTMP,
    VCC,
    VECTORS,
    File,
    Reg,
)
from gemmsmith.ir.waits import alu_counts, alu_wait
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit

Masks = tuple[int, ...]
Mend = str | Instruction | None
"""A field of the ALU dependency wait that must fall to zero, or an instruction to put first."""

_EXEC, _VCC = EXEC.mask, VCC.mask
_NAMED_SCALARS = GENERAL_SCALARS | _VCC | TTMP.mask
_WRITABLE_SCALARS = _NAMED_SCALARS | M0.mask | _EXEC
_EVEN = sum(1 << bit for bit in range(0, SCC.start, 2))
_REPLAYED = (Unit.VMEM, Unit.SMEM)
_MEMORY = (Unit.VMEM, Unit.LDS)
_LOOK_UP = "v_perm_pk16"
_SCRATCH_ALIAS = Reg(File.SGPR, 102, 2).mask


class Machine(NamedTuple):
    size: int
    check: Callable[[Masks, Effects], Mend]
    """What must come before the instruction. It is asked again once that has run."""
    step: Callable[[Masks, Effects], Masks]
    ends: tuple[str, ...] = ()
    """The wait fields that make it safe to hand over to code that passes do not see."""
    needs: Callable[[Instruction], bool] | None = None
    """It has work only in a program that has such an instruction."""


def _waits_for(found: Effects, field: str) -> bool:
    return found.unit is Unit.WAIT and alu_counts(found.instruction).get(field) == 0


def _check_replay(state: Masks, found: Effects) -> Mend:
    """With XNACK a run of memory instructions may repeat, so none may clobber another's source."""
    if found.unit not in _REPLAYED:
        return None
    written, read = state[2:] if found.unit is Unit.SMEM else state[:2]
    clobbers = (written | found.write_mask) & (read | found.read_mask)
    if written and (clobbers or Tag.STORE in found.tags or Tag.ATOMIC in found.tags):
        return Instruction("s_nop", (0,))
    return None


def _step_replay(state: Masks, found: Effects) -> Masks:
    if found.unit not in _REPLAYED:
        return state if found.traits.name == "s_clause" else (0, 0, 0, 0)
    if found.unit is Unit.VMEM:
        return state[0] | found.write_mask, state[1] | found.read_mask, 0, 0
    return 0, 0, state[2] | found.write_mask, state[3] | found.read_mask


def _check_memory_sources(state: Masks, found: Effects) -> Mend:
    """A scalar write must not overtake a vector memory instruction that reads the register."""
    scalar = found.unit in (Unit.SALU, Unit.SMEM, Unit.BRANCH)
    return "vm_vsrc" if scalar and state[0] & found.write_mask else None


def _step_memory_sources(state: Masks, found: Effects) -> Masks:
    if found.unit in _MEMORY:
        return (state[0] | found.read_mask & _WRITABLE_SCALARS,)
    return (0,) if found.is_alu or _waits_for(found, "vm_vsrc") else state


def _check_scalar_load_sources(state: Masks, found: Effects) -> Mend:
    """Nor may a vector instruction's scalar result overtake a scalar load."""
    if found.unit is Unit.VALU and state[0] & found.write_mask:
        return Instruction("s_mov_b32", ("null", 0))
    return None


def _step_scalar_load_sources(state: Masks, found: Effects) -> Masks:
    if found.unit is Unit.SMEM:
        return (state[0] | found.read_mask,)
    return (0,) if found.unit is Unit.SALU and found.results else state


def _check_exec_readers(state: Masks, found: Effects) -> Mend:
    """Nor may `v_cmpx` overtake another unit's read of EXEC."""
    return "sa_sdst" if found.unit is Unit.VALU and state[0] & found.write_mask else None


def _step_exec_readers(state: Masks, found: Effects) -> Masks:
    if not found.is_alu:
        return (0,) if _waits_for(found, "sa_sdst") else (state[0] | found.read_mask & _EXEC,)
    return (0,) if found.write_mask & SCALARS else state


def _memory_side(found: Effects) -> int:
    return 1 if found.unit is Unit.LDS or Tag.COPY in found.tags else 2


def _check_memory_across_branch(state: Masks, found: Effects) -> Mend:
    """LDS and global accesses must not follow each other with only a branch between."""
    if found.unit in _MEMORY and state[1] & ~_memory_side(found):
        return Instruction("s_waitcnt_vscnt", ("null", 0))
    return None


def _step_memory_across_branch(state: Masks, found: Effects) -> Masks:
    if found.unit in _MEMORY:
        return _memory_side(found), 0
    if found.unit is Unit.BRANCH:
        return state[0], state[0] | state[1]
    drained = found.traits.name == "s_waitcnt_vscnt" and found.instruction.operands == ("null", 0)
    return (0, 0) if drained else state


def _check_permlane(state: Masks, found: Effects) -> Mend:
    """A lane permutation must not be the next vector instruction after `v_cmpx`."""
    if state[0] and Tag.PERMLANE in found.tags:
        source = found.instruction.operands[1]
        assert isinstance(source, Reg)
        return Instruction("v_mov_b32", (source, source))  # Hardware drops a v_nop too early.
    return None


def _step_permlane(state: Masks, found: Effects) -> Masks:
    if found.is_alu and Tag.NOP not in found.tags:
        return (found.write_mask & _EXEC,)
    return state


def _check_look_up(state: Masks, found: Effects) -> Mend:
    """Only some instructions may directly follow `v_perm_pk16`, and `v_nop` is one."""
    return Instruction("v_nop") if state[0] and found.traits.name != "v_nop" else None


def _step_look_up(state: Masks, found: Effects) -> Masks:
    return (found.traits.name.startswith(_LOOK_UP),)


def _reads_scratch_base(instruction: Instruction) -> bool:
    for each in instruction.operands:  # noqa: SIM110  # Twice as fast, and asked of all code.
        if type(each) is str and "flat_scratch_base" in each:
            return True
    return False


def _named(start: str) -> Callable[[Instruction], bool]:
    return lambda instruction: instruction.mnemonic.startswith(start)


def _check_scratch_base(state: Masks, found: Effects) -> Mend:
    """Forwarding takes the scratch base for s[102:103]."""
    if not _reads_scratch_base(found.instruction):
        return None
    return "sa_sdst" if state[0] else "va_sdst" if state[1] else None


def _step_scratch_base(state: Masks, found: Effects) -> Masks:
    if found.write_mask & _SCRATCH_ALIAS:
        return 1, 1
    scalar, vector = (not _waits_for(found, field) for field in ("sa_sdst", "va_sdst"))
    return state[0] and scalar, state[1] and vector


def _drains_results(found: Effects) -> bool:
    return found.unit in _MEMORY or _waits_for(found, "va_vdst")


def _check_trans_use(state: Masks, found: Effects) -> Mend:
    """A transcendental result is not ready for the next six vector instructions."""
    stale = found.is_alu and any(mask & found.read_mask for mask in state)
    return "va_vdst" if stale else None


def _step_trans_use(state: Masks, found: Effects) -> Masks:
    if found.is_alu:
        return (found.write_mask if Tag.TRANS in found.tags else 0, *state[:-1])
    return (0,) * len(state) if _drains_results(found) else state


def _check_forwarding(state: Masks, found: Effects) -> Mend:
    """In wave64, two fresh sources from either side of a write to EXEC are forwarded wrongly."""
    if not found.is_alu:
        return None
    after = any(mask & found.read_mask for mask in state[:5])
    return "va_vdst" if after and any(mask & found.read_mask for mask in state[5:]) else None


def _step_forwarding(state: Masks, found: Effects) -> Masks:
    """The last five vector results, then by age those that came just before a write to EXEC."""
    if found.is_alu:
        return (found.write_mask & VECTORS, *state[:4], 0, *state[5:-1])
    if found.write_mask & _EXEC:
        before = [state[age] | state[5 + age] for age in range(3)]
        return (*state[:5], *before, *state[8:])
    return (0,) * len(state) if _drains_results(found) else state


def _unsettled(state: Masks, found: Effects) -> Mend:
    """The wait for a scalar that is on its way from the scalar or the vector ALU."""
    _, from_scalar, from_vector = state
    if found.read_mask & from_scalar:
        return "sa_sdst"
    if stale := found.read_mask & from_vector:
        return "va_vcc" if stale & _VCC else "va_sdst"
    return None


def _after_scalar_writes(state: Masks, found: Effects, watched: int) -> Masks:
    _, from_scalar, from_vector = state
    if found.unit is Unit.WAIT:
        from_scalar *= not _waits_for(found, "sa_sdst")
        from_vector &= ~_VCC if _waits_for(found, "va_vcc") else -1
        from_vector &= _VCC if _waits_for(found, "va_sdst") else -1
    elif found.is_alu:
        from_vector |= found.write_mask & watched
    elif found.unit is not Unit.SMEM:
        from_scalar |= found.write_mask & watched
    return watched, from_scalar, from_vector


def _check_mask_write(state: Masks, found: Effects) -> Mend:
    """In wave64, a scalar that served as a lane mask is slow to take its next value."""
    return _unsettled(state, found)


def _step_mask_write(state: Masks, found: Effects) -> Masks:
    watched, *unsettled = _after_scalar_writes(state, found, state[0])
    if Tag.MASK_IN in found.tags or Tag.DIV_FMAS in found.tags:
        last = found.instruction.operands[-1]
        masks = last.mask & _NAMED_SCALARS if isinstance(last, Reg) else 0
        masks |= found.read_mask & _VCC
        return _after_scalar_writes(state, found, watched | masks)
    # An ALU write is waited for, which settles the mask's read too. A load's is not.
    return (watched if found.unit is Unit.SMEM else watched & ~found.write_mask, *unsettled)


def _check_scalar_read(state: Masks, found: Effects) -> Mend:
    """Once a vector instruction has read a pair of scalars, any ALU may see them go stale."""
    if found.is_alu:
        return _unsettled(state, found)
    return _unsettled((0, state[1], 0), found) if found.unit in (Unit.SALU, Unit.BRANCH) else None


def _step_scalar_read(state: Masks, found: Effects) -> Masks:
    watched = state[0]
    if found.unit is Unit.SMEM or Tag.BUFFER in found.tags:
        return watched, 0, 0
    if found.is_alu:
        read = found.read_mask & _NAMED_SCALARS
        watched |= ((read | read >> 1) & _EVEN) * 3
    elif found.unit in (Unit.SALU, Unit.BRANCH) and (read := found.read_mask & watched):
        # The scalar ALU waits for vector results itself, those in VCC apart from the rest.
        settled = (_VCC if read & _VCC else 0) | (~_VCC if read & ~_VCC else 0)
        state = (watched, state[1], state[2] & ~settled)
    return _after_scalar_writes(state, found, watched)


_SCALAR_FIELDS = ("sa_sdst", "va_vcc", "va_sdst")
_PERMLANE = Machine(1, _check_permlane, _step_permlane, needs=_named("v_cmpx"))
_REPLAY = Machine(4, _check_replay, _step_replay)
_RDNA1 = (
    Machine(1, _check_memory_sources, _step_memory_sources, ("vm_vsrc",)),
    Machine(1, _check_scalar_load_sources, _step_scalar_load_sources),
    Machine(1, _check_exec_readers, _step_exec_readers, ("sa_sdst",)),
    Machine(2, _check_memory_across_branch, _step_memory_across_branch),
    _PERMLANE,
)
_RDNA3_WAVE64 = (
    Machine(14, _check_forwarding, _step_forwarding, ("va_vdst",)),
    Machine(3, _check_mask_write, _step_mask_write, _SCALAR_FIELDS),
)
_REPLAYING_SERIES = ("gfx9", "gfx101")
_BY_SERIES = {
    "gfx101": _RDNA1,
    "gfx110": (_PERMLANE, Machine(6, _check_trans_use, _step_trans_use, ("va_vdst",))),
    "gfx115": (_PERMLANE,),
    "gfx120": (_PERMLANE, Machine(3, _check_scalar_read, _step_scalar_read, _SCALAR_FIELDS)),
    "gfx125": (
        _PERMLANE,
        Machine(2, _check_scratch_base, _step_scratch_base, needs=_reads_scratch_base),
        Machine(1, _check_look_up, _step_look_up, needs=_named(_LOOK_UP)),
    ),
}


def _machines(program: Program) -> list[Machine]:
    target = program.target
    machines = list(_BY_SERIES.get(target.name[:6], ()))
    if target.generation is Generation.GFX11 and target.wave_size == 64:
        machines += _RDNA3_WAVE64
    if program.replays and target.name.startswith(_REPLAYING_SERIES):
        machines.append(_REPLAY)
    return [m for m in machines if m.needs is None or any(map(m.needs, program.instructions()))]


def insert_interlocks(program: Program) -> None:
    """Add the waits and spacers that are missing."""
    for machine in _machines(program):
        _run(program, machine)


def _run(program: Program, machine: Machine) -> None:
    target = program.target
    graph = Graph(program)
    _, check, step, ends, _ = machine
    found: dict[int, dict[int, list[Instruction]]] = {}

    def transfer(at: int, state: Masks) -> Masks:
        block = graph.blocks[at]
        mends = found[at] = {}
        for place, instruction in enumerate(block.instructions):
            current = effects(instruction, target)
            # An anchored run keeps the waits that it came with.
            while not (block.frozen or instruction.anchored) and (mend := check(state, current)):
                mend = alu_wait({mend: 0}, target) if isinstance(mend, str) else mend
                mends.setdefault(place, []).append(mend)
                state = step(state, effects(mend, target))
            state = step(state, current)
        if block.handover and ends and not block.frozen:
            wait = alu_wait(dict.fromkeys(ends, 0), target)
            if (settled := step(state, effects(wait, target))) != state:
                mends.setdefault(parting_place(block), []).append(wait)
                state = settled
        return state

    graph.forward((0,) * machine.size, transfer, join_masks)
    for at, mends in found.items():
        apply_insertions(graph.blocks[at], {at: _fused(mends[at], target) for at in mends})


def _fused(mends: list[Instruction], target: Target) -> list[Instruction]:
    counts = [alu_counts(each) for each in mends]
    if len(mends) == 1 or not all(counts):
        return mends
    return [alu_wait({name: 0 for fields in counts for name in fields}, target)]
