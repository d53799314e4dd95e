"""Hardware registers, modes, messages and clocks.

On gfx1250, `s_setreg_imm32_b32` of any field of `MODE` also takes the register banks from bits 12
to 19 of the value. The manual does not say so, but LLVM's `FeatureSetregVGPRMSBFixup` does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.core.report import RANK_BITS
from gemmsmith.emu.decode import M0
from gemmsmith.emu.machine import PRIVATE_BASE, SHARED_BASE
from gemmsmith.emu.op import Op
from gemmsmith.emu.scalar.control import settle_replays
from gemmsmith.emu.site import sgpr
from gemmsmith.emu.state.cohort import Action, Waves

_MODE, _APERTURES, _SCHEDULE_MODE, _CLUSTER_STATUS, _CYCLES = 1, 15, 26, 28, 29
_FLAT_SCRATCH = (20, 21)  # gfx10 sets these up, but scratch instructions here know their own base
_GFX9_PLACE, _CHIPLET, _PLACE = 4, 20, 23  # HW_ID, XCC_ID and HW_ID1
_BANKS_SHIFT = 12  # gfx1250's MODE holds the banks too, with the destination's first
_BANKS = 0xFF << _BANKS_SHIFT
_DEALLOCATE_REGISTERS, _REAL_TIME = 3, 0x83
_CYCLES_A_STEP = 4


def _mode(batch: Waves) -> int:
    if batch.op.machine.family != "gfx1250":
        return batch.mode
    banks = batch.numbering
    return batch.mode | (banks << 2 & 0xFC | banks >> 6) << _BANKS_SHIFT


def _set_mode(batch: Waves, mode: int) -> None:
    if batch.op.machine.family == "gfx1250":
        banks = mode >> _BANKS_SHIFT & 0xFF
        batch.numbering = banks >> 2 | (banks & 3) << 6
        mode &= ~_BANKS
    batch.mode = mode


def _cluster_status(batch: Waves) -> Array:
    size = batch.cohort.dispatch.cluster_size
    cluster, place = np.divmod(batch.cohort.group[batch.select], size)
    return np.asarray((cluster % 15 + 1 << 6 | place << 21) * (size > 1))


def _place(batch: Waves, simd_bit: int, unit_bit: int) -> Array:
    """Hardware promises no place. Here workgroups are dealt over four units, waves over SIMDs."""
    slot, simd = np.divmod(batch.cohort.rank[batch.select], 4)
    group = batch.cohort.wave_ids[batch.select] >> RANK_BITS
    return np.asarray(slot | simd << simd_bit | group % 4 << unit_bit)


def _field(op: Op) -> tuple[int, int, int]:
    """The register, the field's lowest bit and its mask."""
    immediate = op.inst.modifier("simm16")
    return immediate & 63, immediate >> 6 & 31, (2 << (immediate >> 11)) - 1


def _get_register(op: Op) -> Action:
    register, lowest, mask = _field(op)
    readers: dict[int, Callable[[Waves], Array | int]] = {_MODE: _mode}
    if op.machine.generation < 12:
        readers[_APERTURES] = lambda batch: SHARED_BASE >> 32 | PRIVATE_BASE >> 48
    if op.machine.family == "gfx942":
        readers[_CHIPLET] = lambda batch: 0
    if op.machine.generation == 9:
        readers[_GFX9_PLACE] = partial(_place, simd_bit=4, unit_bit=8)
    else:
        readers[_PLACE] = partial(_place, simd_bit=8, unit_bit=10)
        readers[_CYCLES] = lambda batch: _cycles(batch) & 0xFFFFFFFF
        readers[_CYCLES + 1] = lambda batch: _cycles(batch) >> 32
    if op.machine.generation == 12:
        readers[_SCHEDULE_MODE] = lambda batch: batch.schedule_mode
    if op.machine.clusters:
        readers[_CLUSTER_STATUS] = _cluster_status
    if register not in readers:
        raise op.unsupported(f"hardware register {register}")
    read, write = readers[register], op.write_scalar("dst")

    def step(batch: Waves) -> None:
        settle_replays(batch)
        write(batch, np.array(read(batch) >> lowest & mask, ndmin=1))

    return step


def _set_register(op: Op) -> Action:
    register, lowest, mask = _field(op)
    value = op.read_scalar("src0")
    op.steer("a hardware register")
    if register in _FLAT_SCRATCH and op.machine.generation == 10:
        return lambda batch: None
    if register != _MODE and (register, op.machine.generation) != (_SCHEDULE_MODE, 12):
        raise op.unsupported(f"hardware register {register}")

    # LLVM knows gfx1250 to take the banks from an immediate, whichever field of MODE it is for.
    spills = op.machine.family == "gfx1250" and "imm32" in op.inst.name
    spilled = _BANKS & ~(mask << lowest) if spills else 0

    def step(batch: Waves) -> None:
        whole = batch.uniform(value(batch))
        bits = (whole & mask) << lowest
        settle_replays(batch)
        if register == _MODE:
            _set_mode(batch, _mode(batch) & ~(mask << lowest | spilled) | bits | whole & spilled)
        else:
            batch.schedule_mode = batch.schedule_mode & ~(mask << lowest) | bits

    return step


def _float_mode(op: Op) -> Action:
    lowest = 0 if op.inst.name == "s_round_mode" else 4
    bits = (op.inst.modifier("simm16") & 15) << lowest

    def step(batch: Waves) -> None:
        batch.mode = batch.mode & ~(15 << lowest) | bits

    return step


def _set_banks(op: Op) -> Action:
    banks = op.inst.modifier("simm16") & 0xFF

    def step(batch: Waves) -> None:
        settle_replays(batch)
        batch.numbering = banks

    return step


def _set_indexing(op: Op) -> Action:
    """gfx9's indexing mode. M0 holds the index, and in bits 12 to 15 the operands it applies to."""
    name, inst = op.inst.name.removeprefix("s_set_gpr_idx_"), op.inst
    index = op.read_scalar("src0") if name in ("on", "idx") else None
    op.steer("a register number")
    m0, write = op.read_scalar(sgpr(M0)), op.write_scalar(sgpr(M0))
    roles = inst.modifier("mode" if name == "on" else "simm16")

    def step(batch: Waves) -> None:
        if name == "off":
            batch.numbering = 0
            return
        value = m0(batch)
        if index:
            value = value & ~np.uint32(0xFF) | index(batch) & 0xFF
        if name != "idx":
            value = value & ~np.uint32(0xF000) | (roles & 15) << 12
        if name == "on" or batch.numbering:
            batch.numbering = batch.uniform(value & 0xF0FF) | 1 << 16
        write(batch, value)

    return step


def _cycles(batch: Waves) -> int:
    """Time advances with the instructions that the run has executed. It is no estimate."""
    return batch.cohort.run.instructions * _CYCLES_A_STEP


def compile_clock(op: Op) -> Action:
    """Any instruction that reads a clock into `dst`."""
    write = op.write_scalar64("dst") if op.operand("dst").width == 2 else op.write_scalar("dst")

    def step(batch: Waves) -> None:
        write(batch, np.array([_cycles(batch)], np.uint64))

    return step


def _message(op: Op) -> Action:
    if op.inst.modifier("simm16") != _DEALLOCATE_REGISTERS or op.machine.generation < 11:
        raise op.unsupported("this message")
    return settle_replays


def _question(op: Op) -> Action:
    if op.inst.modifier("message") != _REAL_TIME:
        raise op.unsupported("this message")
    op.queue = "scalar"
    return compile_clock(op)


STATE: dict[str, Callable[[Op], Action]] = {
    "s_getreg_b32": _get_register,
    "s_setreg_b32": _set_register,
    "s_setreg_imm32_b32": _set_register,
    "s_round_mode": _float_mode,
    "s_denorm_mode": _float_mode,
    "s_set_vgpr_msb": _set_banks,
    **{f"s_set_gpr_idx_{name}": _set_indexing for name in ("on", "off", "idx", "mode")},
    "s_get_shader_cycles_u64": compile_clock,
    "s_sendmsg": _message,
    "s_sendmsg_rtn_b32": _question,
    "s_sendmsg_rtn_b64": _question,
}
