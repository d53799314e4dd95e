"""What each mnemonic does to registers and memory, as far as passes need to know.

Rules go by the shape of a name, so they cover every generation's spelling and LLVM's aliases. A
name that no rule matches has no traits, and passes refuse it.
"""

import re
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from gemmsmith.isa.targets import Target
from gemmsmith.isa.units import (
    TRANSCENDENTAL,
    Unit,
    issue_cycles,
    latency,
    matrix_passes,
    unit_of,
)


class Tag(IntEnum):
    """Numbered after the units, so that one set can hold both."""

    # Results.
    ACCUMULATES = max(Unit) + 1
    """Its results are sources too."""
    MERGES = auto()
    """It fills part of its result and is used for what it keeps of the rest."""
    NARROW = auto()
    """Its result is under 32 bits wide, and the rest of the register may survive."""
    COMPARE = auto()
    CARRY_OUT = auto()
    MASK_IN = auto()
    """Its last source is a lane mask, which is VCC when left out."""
    # Memory.
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    COPY = auto()
    """It moves data between LDS and global memory, past the registers."""
    ASYNC = auto()
    CACHE = auto()
    PREFETCH = auto()
    FLAT = auto()
    BUFFER = auto()
    MESSAGE = auto()
    # Control.
    JUMP = auto()
    CONDITIONAL = auto()
    INDIRECT = auto()
    CALL = auto()
    END = auto()
    ORDERED = auto()
    """It acts on state that passes do not model: it stays, and nothing moves across it."""
    OPAQUE = auto()
    """Its effects are unknown, so it is taken to read and write everything."""
    SIGNAL = auto()
    SETREG = auto()
    GETREG = auto()
    GETPC = auto()
    # Kinds of vector work that hazards tell apart.
    ACROSS_LANES = auto()
    """It may read lanes that EXEC has switched off."""
    TRANS = auto()
    DOT = auto()
    READ_LANE = auto()
    WRITE_LANE = auto()
    PERMLANE = auto()
    DIV_FMAS = auto()
    FMA64 = auto()
    ACC_READ = auto()
    ACC_WRITE = auto()
    NOP = auto()
    SPARSE = auto()
    XDL = auto()
    """A matrix instruction on inputs narrower than f32."""
    SGEMM = auto()
    DGEMM = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Traits:
    name: str
    """The mnemonic less its encoding suffix."""
    unit: Unit
    results: int
    """How many of its leading operands it writes, in its usual form."""
    tags: frozenset[Tag]
    reads: tuple[str, ...]
    """Registers that it uses without naming them."""
    writes: tuple[str, ...]
    passes: int
    cycles: int
    latency: int


class _Rule(NamedTuple):
    pattern: str
    results: int
    tags: str = ""
    reads: str = ""
    writes: str = ""


_UNMODELLED = re.compile(
    r"[sv]_(movrel|swaprel)|v_(interp|pipeflush|clrexcp|illegal|(mfma|wmma)_ld_scale)"
    r"|ds_(gws|ordered|param|direct|bvh|\w*_gs_reg|\w*barrier|\w*src2)|\w+_(block|monitor)"
)
_LOGIC = r"(n?and|n?or|xn?or|andn[12]|orn[12]|(and|or)_not[01])"

# The first rule that matches the whole name counts.
_RULES = (
    _Rule(r"s_(wait(cnt)?(_\w+)?|nop|delay_alu|clause|set_vgpr_msb)", 0),
    _Rule(r"s_barrier(_signal)?", 0, "signal"),
    _Rule(r"s_barrier_wait", 0),
    _Rule(r"s_branch", 0, "jump"),
    _Rule(r"s_cbranch_scc[01]", 0, "jump conditional", "scc"),
    _Rule(r"s_cbranch_vccn?z", 0, "jump conditional", "vcc"),
    _Rule(r"s_cbranch_execn?z", 0, "jump conditional", "exec"),
    _Rule(r"s_(setpc_b64|set_pc_i64|add_pc_i64)", 0, "jump indirect"),
    _Rule(r"s_(swappc_b64|swap_pc_i64)", 1, "call indirect"),
    _Rule(r"s_call_[bi]64", 1, "call"),
    _Rule(r"s_(endpgm|code_end)", 0, "end"),
    _Rule(r"s_(getpc_b64|get_pc_i64)", 1, "getpc ordered"),
    _Rule(r"s_setreg\w+", 0, "setreg ordered", "mode", "mode"),
    _Rule(r"s_getreg_b32", 1, "getreg ordered", "mode"),
    _Rule(r"s_(denorm|round)_mode", 0, "ordered", "mode", "mode"),
    _Rule(r"s_sendmsg(halt)?", 0, "message ordered", "m0"),
    _Rule(r"s_(sendmsg_rtn_b\d+|mem(real)?time)", 1, "message ordered"),
    _Rule(r"s_ttracedata\w*", 0, "ordered", "m0"),
    _Rule(
        r"s_(setprio\w*|sleep\w*|wakeup|trap|sethalt|version|(set_)?inst_prefetch\w*|icache_inv"
        r"|(inc|dec)perflevel)", 0, "ordered",
    ),
    _Rule(r"s_(buffer_|scratch_)?load_\w+", 1, "load"),
    _Rule(r"s_(buffer_|scratch_)?store_\w+", 0, "store"),
    _Rule(r"s_(buffer_)?atomic_\w+", 0, "atomic"),
    _Rule(r"s_(dcache_\w+|gl1_inv)", 0, "cache"),
    _Rule(r"s_(buffer_)?prefetch_\w+", 0, "prefetch ordered"),
    _Rule(r"s_(cmpk?|bitcmp[01])_\w+", 0, writes="scc"),
    _Rule(r"s_cselect_b\d+", 1, reads="scc"),
    _Rule(r"s_cmovk?_\w+", 1, "accumulates", "scc"),
    _Rule(r"s_(addc|subb|(add|sub)_co_ci)_u32", 1, "", "scc", "scc"),
    _Rule(rf"s_{_LOGIC}_(save|wr)exec_b32", 1, "", "exec_lo", "exec_lo scc"),
    _Rule(rf"s_{_LOGIC}_(save|wr)exec_b64", 1, "", "exec_pair", "exec_pair scc"),
    _Rule(r"s_addk(_co)?_i32", 1, "accumulates", writes="scc"),
    _Rule(r"s_(mulk_i32|bitset[01]_b\d+|fmac_f(16|32))", 1, "accumulates"),
    _Rule(r"s_(cvt_\w+|\w+_f(16|32))", 1),
    _Rule(
        r"s_(movk?|mul|mul_hi|bfm|brev|ff[01]|flbit|ctz|clz|cls|sext|pack|bitreplicate"
        r"|(add|sub)_nc)_\w+|s_(add|sub)_u64", 1,
    ),
    _Rule(
        rf"s_((add|sub)(_co)?|min|max|abs(diff)?|not|{_LOGIC}|lshl([1-4]_add)?|lshr|ashr|bfe"
        r"|bcnt[01]_i32|wqm|quadmask)_[biu]\d+", 1, writes="scc",
    ),
    _Rule(r"v_(smfmac|swmmac)_\w+", 1, "accumulates sparse across_lanes"),
    _Rule(r"v_(mfma|wmma)_\w+", 1, "across_lanes"),
    _Rule(r"v_nop", 0, "nop"),
    _Rule(r"v_cmpx_\w+", 1, "compare", writes="exec"),
    _Rule(r"v_cmp_\w+", 1, "compare"),
    _Rule(r"v_((addc|subb|subbrev)(_co)?|(add|sub|subrev)_co_ci)_u32", 2, "carry_out mask_in"),
    _Rule(r"v_(add|sub|subrev)_co_u32", 2, "carry_out"),
    _Rule(r"v_(mad(_co)?_[iu]64_[iu]32|div_scale_f\d+)", 2),
    _Rule(r"v_(dual_)?cndmask_b\d+", 1, "mask_in"),
    _Rule(r"v_div_fmas_f\d+", 1, "div_fmas", "vcc"),
    _Rule(r"v_swap_b\d+", 2, "accumulates"),
    _Rule(r"v_permlane\d+_swap_b32", 2, "accumulates permlane across_lanes"),
    _Rule(r"v_permlanex?16\w+", 1, "merges permlane across_lanes"),
    _Rule(r"v_permlane\w+", 1, "permlane across_lanes"),
    _Rule(r"v_read(first)?lane_b32", 1, "read_lane across_lanes"),
    _Rule(r"v_writelane_b32", 1, "merges write_lane across_lanes"),
    _Rule(r"v_accvgpr_read(_b32)?", 1, "acc_read"),
    _Rule(r"v_accvgpr_write(_b32)?", 1, "acc_write"),
    _Rule(r"v_(dual_)?dot\d(c|acc)_\w+", 1, "accumulates dot"),
    _Rule(r"v_dot\d_\w+", 1, "dot"),
    _Rule(r"v_fmac_f64", 1, "accumulates fma64"),
    _Rule(r"v_fma_f64", 1, "fma64"),
    _Rule(r"v_((dual_|pk_)?(fmac|mac)|cvt_pkaccum)_\w+", 1, "accumulates"),
    _Rule(r"v_(fma|mad)_mixhi_\w+", 1, "merges"),
    _Rule(r"v_\w+", 1),
    _Rule(r"ds_nop", 0, "ordered"),
    _Rule(r"ds_(swizzle|b?permute(_fi)?)_b32", 1, "across_lanes"),
    _Rule(r"ds_(append|consume)", 1, "atomic", "m0"),
    _Rule(r"ds_(read|load)\w+", 1, "load"),
    _Rule(r"ds_\w+_rtn_\w+", 1, "atomic"),
    _Rule(r"ds_(write|store)\w+", 0, "store"),
    _Rule(r"ds_\w+", 0, "atomic"),
    _Rule(r"tensor_load_to_lds", 0, "load copy"),
    _Rule(r"tensor_store_from_lds", 0, "store copy"),
    _Rule(r"buffer_(wbinvl1\w*|wbl2|inv(l2)?|gl[01]_inv)|global_(inv|wb|wbinv)", 0, "cache"),
    _Rule(r"(global|flat)_prefetch_b8", 0, "prefetch ordered"),
    _Rule(r"(global|cluster)_load_async_to_lds_\w+", 0, "load copy async"),
    _Rule(r"global_store_async_from_lds_\w+", 0, "store copy async"),
    _Rule(r"(global|scratch|buffer)_load_lds_\w+", 0, "load copy", "m0"),
    _Rule(r"buffer_store_lds_dword", 0, "store copy", "m0"),
    _Rule(r"(t?buffer|global|flat|scratch|cluster)_load_\w+", 1, "load"),
    _Rule(r"(t?buffer|global|flat|scratch)_store_\w+", 0, "store"),
    _Rule(r"(buffer|global|flat)_atomic_\w+", 0, "atomic"),
)  # fmt: skip

# Every one of these that is found in the name adds to its rule.
_EXTRAS = (
    _Rule(r"^flat_", 0, "flat"),
    _Rule(r"^t?buffer_", 0, "buffer"),
    _Rule(r"^ds_\w+_addtid|^cluster_", 0, reads="m0"),
    _Rule(r"(load|read)\w*_d16_hi", 0, "merges"),
    _Rule(r"(load|read)\w*_d16|wmma_b?f16_16x16x16", 0, "narrow"),
    _Rule(r"(load|read)\w*_tr(\d+)?_", 0, "across_lanes"),
    _Rule(
        r"^v_(?!pk_|cmp|mfma|wmma|cvt_pk(rtz)?_b?f16_f32|pack)(?:(?!_[bfiu](32|64)).)*"
        r"_(b?f16|[biu]16|[iu]8|fp[48]|bf8)", 0, "narrow",
    ),
    _Rule(rf"^{TRANSCENDENTAL}", 0, "trans"),
    _Rule(r"^s_\w+_f(16|32)", 0, reads="mode"),
    _Rule(r"^v_(?!nop)", 0, reads="exec mode"),
    _Rule(r"^(ds|t?buffer|global|flat|scratch|cluster)_", 0, reads="exec"),
)  # fmt: skip

_ENCODING = re.compile(r"(_e32|_e64)?(_dpp8?|_sdwa)?$")
_KNOWN: dict[tuple[str, str, int], Traits | None] = {}


def base_name(mnemonic: str) -> str:
    return _ENCODING.sub("", mnemonic, count=1)


def traits_of(mnemonic: str, target: Target) -> Traits | None:
    """The mnemonic's traits, or None where its effects are not modelled."""
    key = (mnemonic, target.name, target.wave_sizes[0])
    if key not in _KNOWN:
        _KNOWN[key] = _work_out(base_name(mnemonic), target)
    return _KNOWN[key]


def opaque_traits(mnemonic: str, target: Target) -> Traits:
    """The worst that an instruction may do. Data may encode any, so it counts as a load."""
    unit = Unit.VMEM if mnemonic.startswith((".", "exp")) else unit_of(mnemonic)
    tags = frozenset({Tag.OPAQUE, Tag.ORDERED, Tag.ACROSS_LANES})
    unit = Unit.VALU if unit is Unit.MATRIX else unit
    return Traits(mnemonic, unit, 0, tags, (), (), 0, 1, latency(mnemonic, target))


def _work_out(name: str, target: Target) -> Traits | None:
    # Patterns compile on first use, so only the name's own kind is tried.
    kind = name[:2] if name[:2] in ("s_", "v_", "ds") else ""
    candidates = (rule for rule in _RULES if rule.pattern.startswith(kind))
    rule = next((rule for rule in candidates if re.fullmatch(rule.pattern, name)), None)
    if rule is None or _UNMODELLED.match(name):
        return None
    rules = [rule, *(extra for extra in _EXTRAS if re.search(extra.pattern, name))]
    tags = {Tag[tag.upper()] for each in rules for tag in each.tags.split()}
    unit = unit_of(name)
    if unit is Unit.MATRIX:
        inputs = re.search(r"x\d+_?(\d+b_)?(f32|f64)$", name)
        tags.add({"f32": Tag.SGEMM, "f64": Tag.DGEMM}[inputs[2]] if inputs else Tag.XDL)
    return Traits(
        name,
        unit,
        rule.results,
        frozenset(tags),
        tuple(word for each in rules for word in each.reads.split()),
        tuple(rule.writes.split()),
        matrix_passes(name, target) if unit is Unit.MATRIX else 0,
        issue_cycles(name, target),
        latency(name, target),
    )
