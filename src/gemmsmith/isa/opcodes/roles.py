"""What each operand is for, and whether the instruction reads or writes it."""

import re
from collections.abc import Sequence

_SOURCES = frozenset({"src0", "src1", "src2", "src3", "ssrc0", "ssrc1", "ssrc2", "literal"})
_SCALAR_FIELD_IS_READ = re.compile(r"s_cmpk_|s_setreg|s_waitcnt_|s_cbranch_i_fork")
_LOADS = re.compile(r"_load|_sample|_gather|_get_|_bvh|s_mem(real)?time|s_get_waveid")
_READS_RESULT = re.compile(
    r"_f?mac_|_dot\dacc_|_smfmac_|_swmmac_|_pkaccum_|v_writelane|v_swap|v_permlane.*(16|swap)_"
    r"|s_addk_|s_mulk_|s_cmov|s_bitset|s_subvector|load_.*d16|_mixlo_|_mixhi_"
    r"|v_cvt_(scalef32_)?(sr_)?(pk_)?(fp8|bf8|fp4)_|v_cvt_scalef32_f16_|v_cvt_sr_b?f16_"
)
_WRITES_SOURCE = re.compile(r"v_swap|v_permlane\d+_swap")


def operand_roles(mnemonic: str, name: str, fields: Sequence[str]) -> list[str]:
    """The role of each field of an instruction, given in printed order."""
    roles: list[str] = []
    for place, field in enumerate(fields):
        if field in _SOURCES or (field == "vcc" and place > 1):
            roles.append(f"src{sum(role.startswith('src') for role in roles)}")
        elif field == "vcc":
            roles.append("sdst" if place else "dst")
        else:
            roles.append(_role(mnemonic, name, field))
    return roles


def _role(mnemonic: str, name: str, field: str) -> str:
    match field:
        case "carry":
            return "sdst"
        case "sdst":
            return "src0" if _SCALAR_FIELD_IS_READ.match(name) else "dst"
        case "vdst":
            return "lds_addr" if "async_to_lds" in name else "dst"
        case "sdata" | "vdata":
            return "dst" if _LOADS.search(name) else "data"
        case "data" if "async_from_lds" in name:
            return "lds_addr"
        case "data" | "data1" if mnemonic.startswith("ds_cmpst_"):
            # Before gfx11 the value to compare with came first.
            return "data1" if field == "data" else "data"
    return field


def is_written(name: str, role: str) -> bool:
    """Whether an instruction writes the operand in this role."""
    return role in ("dst", "sdst") or (role == "src0" and bool(_WRITES_SOURCE.match(name)))


def is_read(name: str, role: str) -> bool:
    """Whether it reads the operand. A result that is added to, or partly kept, counts."""
    return role not in ("dst", "sdst") or (role == "dst" and bool(_READS_RESULT.search(name)))
