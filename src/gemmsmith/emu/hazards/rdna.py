"""Hazards of gfx10, gfx11, gfx12 and gfx1250 that lie between two instructions."""

from typing import NamedTuple

from gemmsmith.emu.batch import scalar_bits
from gemmsmith.emu.hazards.cdna import valu_reads, valu_writes, valu_writes_exec
from gemmsmith.emu.hazards.traits import EXEC_PAIR, SCALARS, VECTORS, Traits
from gemmsmith.emu.hazards.windows import (
    CLOSED,
    VECTOR_INSTRUCTIONS,
    WAIT_STATES,
    Clock,
    Rule,
    not_safe_yet,
    until,
)

_MODE, _STATE_PRIV = 1, 4
_STATUS_REGISTERS = (2, _STATE_PRIV, 17, 18)  # with STATUS, EXCP_FLAG_PRIV and EXCP_FLAG_USER
_SCRATCH_BASE = {  # forwarding takes each for the scalar register
    "src_flat_scratch_base_lo": scalar_bits(102),
    "src_flat_scratch_base_hi": scalar_bits(103),
}
_GFX10_VMCNT, _GFX10_LGKMCNT = 0xC00F, 0x3F00
_FP4 = 4
_TRANSCENDENTAL_TICKS = 100  # transcendental instructions are counted in hundreds


def _waits_for_all(t: Traits, counter: int) -> bool:
    return t.name == "s_waitcnt" and not t.inst.modifier("simm16") & counter


def _has_read_its_sources(access: Traits, t: Traits) -> bool:
    counter = _GFX10_LGKMCNT if access.unit == "ds" else _GFX10_VMCNT
    has_returned = _waits_for_all(t, counter) and (access.unit == "ds" or access.writes != 0)
    return t.is_valu or t.drains("vm_vsrc") or has_returned or _waits_for_all(t, 0xFFFF)


def _has_read_its_address(load: Traits, t: Traits) -> bool:
    if t.name.startswith("s_waitcnt_"):
        return t.name == "s_waitcnt_lgkmcnt" and not t.inst.modifier("simm16")
    return _waits_for_all(t, _GFX10_LGKMCNT) or (t.unit == "salu" and t.inst.encoding != "sopp")


def _named_scalar_result(t: Traits) -> int:
    return t.role("dst") if t.unit in ("salu", "smem") else 0


def _advance_after_float_atomic(atomic: Traits, t: Traits, time: int) -> int:
    return CLOSED if t.is_valu or t.name.startswith("s_waitcnt") else time + t.wait_states


def _is_permlane(t: Traits) -> bool:
    return t.name.startswith("v_permlane")


GFX10_RULES = [
    Rule(
        "changing the denormal mode after a float atomic",
        lambda t: t.unit == "vmem" and "_atomic_" in t.name and t.name[-3] == "f",
        lambda t: t.name == "s_denorm_mode",
        3,
        clock=WAIT_STATES._replace(advance=_advance_after_float_atomic),
    )
]

GFX101_RULES = [
    Rule(
        "overwriting a scalar register that a memory access still reads",
        lambda t: t.reads & SCALARS | EXEC_PAIR if t.is_memory else 0,
        _named_scalar_result,
        clock=until(_has_read_its_sources, "s_waitcnt_depctr depctr_vm_vsrc(0)"),
    ),
    Rule(
        "overwriting a register that a scalar load still reads",
        lambda t: t.reads if t.unit == "smem" else 0,
        valu_writes,
        clock=until(_has_read_its_address, "s_mov_b32 null, 0"),
    ),
    Rule(
        "writing EXEC while the scalar ALU reads it",
        lambda t: t.unit == "salu" and (bool(t.reads & EXEC_PAIR) or "exec_b" in t.name),
        valu_writes_exec,
        clock=until(
            lambda _, t: bool(valu_writes(t) & SCALARS) or t.drains("sa_sdst"),
            "s_waitcnt_depctr depctr_sa_sdst(0)",
        ),
    ),
    Rule(
        "v_permlane directly after v_cmpx",
        valu_writes_exec,
        _is_permlane,
        clock=until(lambda _, t: t.is_valu and t.name != "v_nop", "a v_mov_b32"),
    ),
]

PERMLANE_RULE = Rule(
    "v_permlane after v_cmpx", valu_writes_exec, _is_permlane, clock=VECTOR_INSTRUCTIONS
)

WMMA_RULE = Rule(
    "multiplying by a matrix result",
    lambda t: t.writes if t.is_matrix else 0,
    lambda t: t.matrix_factors if t.is_matrix else 0,
    clock=VECTOR_INSTRUCTIONS,
)


def vector_results_landed(t: Traits) -> bool:
    """Whether the instruction waits until the vector ALU has written all its registers."""
    return t.is_memory or t.drains("va_vdst")


def _advance_after_transcendental(first: Traits, t: Traits, time: int) -> int:
    time += t.is_valu + _TRANSCENDENTAL_TICKS * t.is_transcendental
    transcendental, vector = divmod(time, _TRANSCENDENTAL_TICKS)
    return CLOSED if vector > 5 or transcendental > 1 or vector_results_landed(t) else time


TRANSCENDENTAL_USE_RULE = Rule(
    "reading a transcendental result",
    lambda t: t.writes & VECTORS if t.is_transcendental else 0,
    valu_reads,
    CLOSED,
    clock=Clock(
        _advance_after_transcendental,
        lambda subject, *_: not_safe_yet(subject, "s_waitcnt_depctr depctr_va_vdst(0)"),
    ),
)


class Stepping(NamedTuple):
    """Where gfx1250's steppings differ."""

    narrow_slots: int  # beside 16x16x64 with 8-bit floats, and `f8f6f4` with fp4 on both sides
    holds_scales: bool  # a matrix instruction reads its scales for as long as its other sources

    def shadow(self, t: Traits) -> int:
        """How many vector instructions can run beside a matrix instruction."""
        if t.name.endswith(("x4_f32", "_f64")):
            return 0
        if t.name.endswith("f8f6f4"):
            is_narrow = t.inst.modifier("matrix_a_fmt") == t.inst.modifier("matrix_b_fmt") == _FP4
        else:
            is_narrow = t.name.startswith("v_wmma") and "16x16x64" in t.name
        slots = 8 if "_iu" in t.name else self.narrow_slots if is_narrow else 4
        return slots // 2 if t.name.startswith("v_swmmac") else slots

    def sources(self, t: Traits) -> int:
        """What a matrix instruction goes on reading."""
        if not t.is_matrix:
            return 0
        scales = (t.role("scale0") | t.role("scale1")) & VECTORS if self.holds_scales else 0
        return t.role("src0") | t.role("src1") | t.role("src2") | scales


A0, B0 = Stepping(4, holds_scales=True), Stepping(1, holds_scales=False)


def _plain_valu(t: Traits) -> bool:
    return t.is_valu and not t.is_matrix


# LLVM counts only vector instructions here. The manual asks for "one independent op", and AMD's
# own kernels use s_nop.
_VECTOR_INSTRUCTIONS_OR_NOPS = VECTOR_INSTRUCTIONS._replace(
    advance=lambda _, now, time: time + (now.is_valu or now.name == "s_nop")
)


def wmma_rules(stepping: Stepping) -> list[Rule]:
    """The rules around gfx1250's matrix instructions."""
    shadow = stepping.shadow
    # The unit takes one instruction at a time, so the next to start ends the shadow of the last.
    # LLVM 22 counts it as one; AMD's StinkyTofu and LLVM's pull request 213201 as all.
    clock = VECTOR_INSTRUCTIONS._replace(
        advance=lambda _, now, time: CLOSED if now.is_matrix and shadow(now) else time + now.is_valu
    )
    return [
        Rule(
            WMMA_RULE.subject,
            WMMA_RULE.first,
            WMMA_RULE.second,
            lambda t: shadow(t) + 1,
            lambda earlier, later: shadow(earlier) + 1 if shadow(later) else 1,
            VECTOR_INSTRUCTIONS,
        ),
        Rule(
            "using a matrix result",
            WMMA_RULE.first,
            lambda t: t.reads | t.writes if _plain_valu(t) else 0,
            shadow,
            clock=clock,
        ),
        Rule(
            "overwriting a source of a matrix instruction",
            stepping.sources,
            lambda t: t.writes if _plain_valu(t) else 0,
            shadow,
            clock=clock,
        ),
    ]


def _is_idle(t: Traits) -> bool:
    return all(map(t.drains, ("va_vdst", "va_sdst", "va_vcc", "sa_sdst")))


def _reads_scratch_base(t: Traits) -> int:
    operands = t.inst.operands.values()
    return sum({_SCRATCH_BASE.get(each.text, 0) for each in operands})


def _advance_after_scratch_alias(writer: Traits, t: Traits, time: int) -> int:
    if t.drains("sa_sdst") and t.drains("va_sdst"):
        return CLOSED
    return time + bool((t.is_valu or t.unit == "salu") and t.writes & SCALARS)


def _is_async_arrival(t: Traits) -> bool:
    return t.name == "ds_atomic_async_barrier_arrive_b64"


def _reads_vector_registers_late(t: Traits) -> bool:
    return t.is_memory and bool(t.reads & VECTORS)


_SOURCES_READ = until(
    lambda _, t: t.drains("vm_vsrc") or _reads_vector_registers_late(t),
    "s_wait_alu depctr_vm_vsrc(0)",
)

GFX1250_RULES = [
    Rule(
        "reading the wave's status while the vector ALU is busy",
        lambda t: t.is_valu,
        lambda t: t.name == "s_getreg_b32" and t.hardware_register in _STATUS_REGISTERS,
        clock=until(lambda _, t: t.is_valu or _is_idle(t), "s_wait_alu 0"),
    ),
    Rule(
        "reading the scratch base after s102 or s103 was written",
        lambda t: t.writes & sum(_SCRATCH_BASE.values()) if t.is_valu or t.unit == "salu" else 0,
        _reads_scratch_base,
        10,
        clock=Clock(
            _advance_after_scratch_alias,
            lambda subject, *_: not_safe_yet(
                subject, "s_wait_alu depctr_sa_sdst(0) depctr_va_sdst(0)"
            ),
        ),
    ),
    Rule(
        "an asynchronous arrival at a barrier after a memory access",
        _reads_vector_registers_late,
        _is_async_arrival,
        clock=_SOURCES_READ,
    ),
    Rule(
        "a memory access after an asynchronous arrival at a barrier",
        _is_async_arrival,
        _reads_vector_registers_late,
        clock=_SOURCES_READ,
    ),
    Rule(
        "reading a transcendental result",
        lambda t: t.writes if t.is_transcendental else 0,
        lambda t: 0 if t.is_transcendental else valu_reads(t),
        clock=_VECTOR_INSTRUCTIONS_OR_NOPS,
    ),
    Rule(
        "overwriting the source of a transcendental instruction",
        lambda t: t.reads & VECTORS if t.is_transcendental else 0,
        lambda t: 0 if t.is_transcendental else valu_writes(t),
        clock=_VECTOR_INSTRUCTIONS_OR_NOPS,
    ),
    Rule(
        "switching register banks directly after MODE is set",
        lambda t: t.name.startswith("s_setreg") and t.hardware_register == _MODE,
        lambda t: t.name == "s_set_vgpr_msb",
    ),
    Rule(
        "reading the wave's state directly after it is set",
        lambda t: t.name in ("s_sethalt", "s_setprio"),
        lambda t: t.name == "s_getreg_b32" and t.hardware_register == _STATE_PRIV,
    ),
]
