"""Hazards of gfx10, gfx11, gfx12 and gfx1250 that lie between two instructions."""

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


def _shadow(t: Traits) -> int:
    """How many vector instructions can run beside one of gfx1250's matrix instructions."""
    if t.name.endswith(("x4_f32", "_f64")):
        return 0
    if "_iu" in t.name:
        slots = 8
    elif t.name.endswith("f8f6f4"):
        slots = (
            1 if t.inst.modifier("matrix_a_fmt") == t.inst.modifier("matrix_b_fmt") == _FP4 else 4
        )
    else:
        slots = 1 if t.name.startswith("v_wmma") and "16x16x64" in t.name else 4
    return slots // 2 if t.name.startswith("v_swmmac") else slots


def _plain_valu(t: Traits) -> bool:
    return t.is_valu and not t.is_matrix


# LLVM counts only vector instructions here. The manual asks for "one independent op", and AMD's
# own kernels use s_nop.
_VECTOR_INSTRUCTIONS_OR_NOPS = VECTOR_INSTRUCTIONS._replace(
    advance=lambda _, now, time: time + (now.is_valu or now.name == "s_nop")
)

GFX1250_RULES = [
    Rule(
        WMMA_RULE.subject,
        WMMA_RULE.first,
        WMMA_RULE.second,
        lambda t: _shadow(t) + 1,
        lambda earlier, later: _shadow(earlier) + 1 if _shadow(later) else 1,
        VECTOR_INSTRUCTIONS,
    ),
    Rule(
        "using a matrix result",
        WMMA_RULE.first,
        lambda t: t.reads | t.writes if _plain_valu(t) else 0,
        _shadow,
        clock=VECTOR_INSTRUCTIONS,
    ),
    Rule(
        "overwriting a source of a matrix instruction",
        lambda t: t.role("src0") | t.role("src1") | t.role("src2") if t.is_matrix else 0,
        lambda t: t.writes if _plain_valu(t) else 0,
        _shadow,
        clock=VECTOR_INSTRUCTIONS,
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
