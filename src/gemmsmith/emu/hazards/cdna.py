"""Wait states on gfx908, gfx90a, gfx942 and gfx950, other than those of matrix instructions.

Each instruction in between is one wait state, and `s_nop N` is N + 1. The manuals exempt a wide
store with an SGPR offset, but LLVM found that it needs its wait state on gfx942 and gfx950.

The rules on a scalar register that the vector ALU wrote are about a reader of that value. Once the
scalar ALU has replaced it, for which the hardware makes it wait, no later instruction is one. LLVM
counts on regardless. TensileLite's division and AITER's MoE kernels rely on the difference.
"""

import re

from gemmsmith.emu.decode import File
from gemmsmith.emu.hazards.traits import EXEC_PAIR, M0_BIT, SCALARS, VCC_PAIR, VECTORS, Traits
from gemmsmith.emu.hazards.windows import CLOSED, WAIT_STATES, Clock, Rule

_WHOLE_DWORD, _PRESERVE = 6, 2
_LANE_MOVES = ("v_readlane_b32", "v_writelane_b32")
_ZERO_FLAGS = {"src_vccz": VCC_PAIR, "src_execz": EXEC_PAIR}
_MODE, _VSKIP_BIT = 1, 28
_SELECTS_A_BYTE = ("_sr_fp8_", "_sr_bf8_", "_pk_fp4_")
_WRITES_A_PART = re.compile(r"_mix(lo|hi)_|v_cvt\w*_(pk|sr)_(fp8|bf8|fp4)_")


def valu_writes(t: Traits) -> int:
    """What a vector ALU instruction writes."""
    return t.writes if t.is_valu else 0


def valu_reads(t: Traits) -> int:
    """What a vector ALU instruction reads."""
    return t.reads if t.is_valu else 0


def valu_writes_exec(t: Traits) -> bool:
    """Whether it is `v_cmpx`, or another vector instruction with EXEC as its result."""
    return t.is_valu and bool(t.writes & EXEC_PAIR)


def _valu_writes_scalar(t: Traits) -> int:
    return t.writes & SCALARS if t.is_valu else 0


def _valu_writes_vector(t: Traits) -> int:
    return t.writes & VECTORS if t.is_valu and not t.is_matrix else 0


def _until_replaced(registers: int) -> Clock:
    def advance(writer: Traits, now: Traits, time: int) -> int:
        is_replaced = now.unit == "salu" and not writer.writes & registers & ~now.writes
        return CLOSED if is_replaced else time + now.wait_states

    return WAIT_STATES._replace(advance=advance)


_SCALAR_STANDS, _EXEC_STANDS = _until_replaced(SCALARS), _until_replaced(EXEC_PAIR)


def _sets_register(t: Traits) -> int:
    if t.name == "s_setvskip":
        return 1 << _MODE
    return 1 << t.hardware_register if t.name.startswith("s_setreg") else 0


def _sets_vskip(t: Traits) -> bool:
    if not t.name.startswith("s_setreg") or t.hardware_register != _MODE:
        return False
    first, length = t.inst.modifier("simm16") >> 6 & 31, (t.inst.modifier("simm16") >> 11) + 1
    return first <= _VSKIP_BIT < first + length


def _reads_zero_flag(t: Traits) -> int:
    operands = t.inst.operands.values() if t.is_valu else ()
    return sum({_ZERO_FLAGS.get(each.text, 0) for each in operands if each.file is File.SPECIAL})


def _needs_m0_early(t: Traits) -> bool:
    if t.unit == "ds":
        return "addtid" in t.name or bool(t.inst.modifier("gds"))
    # LLVM waits before a buffer load to LDS too. The manuals do not, nor do AMD's own kernels.
    if t.name.startswith("buffer_load"):
        return False
    return t.loads_to_lds or t.name.startswith(("s_sendmsg", "s_movrel", "s_ttracedata"))


def _wide_store_data(t: Traits) -> int:
    data = t.inst.operands.get("data") if t.unit == "vmem" else None
    if data is None or data.width <= 2 or t.inst.encoding == "image":
        return 0
    return t.role("data")


def _shifted_result(t: Traits) -> int:
    """A result that is moved into part of its register after the ALU."""
    inst = t.inst
    if inst.variant == "sdwa":
        is_shifted = inst.takes("dst_sel") and inst.modifier("dst_sel") != _WHOLE_DWORD
    elif inst.encoding == "vop3":
        byte_select = 4 if any(part in t.name for part in _SELECTS_A_BYTE) else 0
        is_shifted = bool(inst.modifier("op_sel") & (8 | byte_select)) or "_sr_pk_fp4_" in t.name
    else:
        is_shifted = "_mixhi_" in t.name
    return t.writes & VECTORS if is_shifted else 0


def _reads_or_keeps(t: Traits) -> int:
    keeps = (
        t.inst.modifier("dst_unused") == _PRESERVE
        or (t.inst.encoding == "vop3" and t.inst.modifier("op_sel") & 8)
        or (t.is_valu and _WRITES_A_PART.search(t.name))
    )
    return valu_reads(t) | (t.writes if keeps else 0)


def _is_lane_access(t: Traits) -> bool:
    return t.name in _LANE_MOVES or t.name == "v_readfirstlane_b32"


def common_rules(*, store_gap: int, offset_store_gap: int) -> list[Rule]:
    """The rules of all four targets. A store with its offset in a register has the second gap."""
    return [
        Rule(
            "using a hardware register that was just set",
            _sets_register,
            lambda t: (
                1 << t.hardware_register if t.name.startswith(("s_setreg", "s_getreg")) else 0
            ),
            2,
        ),
        Rule(
            "a vector instruction after MODE.vskip is set",
            _sets_vskip,
            lambda t: t.is_valu or t.is_memory,
            2,
        ),
        Rule(
            "reading VCCZ or EXECZ after the vector ALU", _valu_writes_scalar, _reads_zero_flag, 5
        ),
        Rule(
            "selecting a lane with a register that the vector ALU wrote",
            _valu_writes_scalar,
            lambda t: t.role("src1") if t.name in _LANE_MOVES else 0,
            4,
            clock=_SCALAR_STANDS,
        ),
        Rule(
            "v_div_fmas after the vector ALU wrote VCC",
            _valu_writes_scalar,
            lambda t: VCC_PAIR if t.name.startswith("v_div_fmas") else 0,
            4,
        ),
        Rule(
            "a memory access with a scalar register that the vector ALU wrote",
            _valu_writes_scalar,
            lambda t: t.reads | M0_BIT * t.loads_to_lds if t.unit == "vmem" else 0,
            5,
            clock=_SCALAR_STANDS,
        ),
        Rule(
            "using M0 after the scalar ALU wrote it",
            lambda t: t.unit == "salu" and bool(t.writes & M0_BIT),
            _needs_m0_early,
        ),
        Rule(
            "DPP on a register that the vector ALU wrote",
            _valu_writes_vector,
            lambda t: t.role("src0") if t.inst.variant == "dpp" else 0,
            2,
        ),
        Rule(
            "DPP after the vector ALU wrote EXEC",
            valu_writes_exec,
            lambda t: t.inst.variant == "dpp",
            5,
        ),
        Rule(
            "overwriting the data of a wide store",
            _wide_store_data,
            valu_writes,
            lambda t: offset_store_gap if t.role("soffset") else store_gap,
        ),
    ]


FORWARDING_RULES = [
    Rule(
        "reading a scalar register that the vector ALU wrote",
        _valu_writes_scalar,
        lambda t: t.values_read if t.is_valu else 0,
        2,
        clock=_SCALAR_STANDS,
    ),
    Rule(
        "a lane access after the vector ALU wrote EXEC",
        valu_writes_exec,
        _is_lane_access,
        4,
        clock=_EXEC_STANDS,
    ),
    Rule(
        "reading a lane of a register that the vector ALU wrote",
        _valu_writes_vector,
        lambda t: t.role("src0") if t.name.startswith("v_read") else 0,
    ),
    Rule("using a result that was put into part of its register", _shifted_result, _reads_or_keeps),
    Rule(
        "reading a transcendental result",
        lambda t: t.writes if t.is_transcendental else 0,
        lambda t: 0 if t.is_transcendental else valu_reads(t),
    ),
]
"""gfx942 and gfx950 forward fewer results than their predecessors."""

PERMLANE_RULES = [
    Rule("v_permlane after v_cmpx", valu_writes_exec, lambda t: t.name.startswith("v_permlane"), 4),
    Rule(
        "v_permlane on a register that the vector ALU wrote",
        _valu_writes_vector,
        lambda t: t.reads if t.name.startswith("v_permlane") else 0,
        2,
    ),
]
