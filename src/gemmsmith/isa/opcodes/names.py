"""One name for an operation on every target: gfx12's spelling, where gfx12 has it."""

import re
from functools import cache

_RENAMED = {
    "exp": "export",
    "s_add_i32": "s_add_co_i32",
    "s_add_u32": "s_add_co_u32",
    "s_addc_u32": "s_add_co_ci_u32",
    "s_addk_i32": "s_addk_co_i32",
    "s_sub_i32": "s_sub_co_i32",
    "s_sub_u32": "s_sub_co_u32",
    "s_subb_u32": "s_sub_co_ci_u32",
    "s_ff1_i32_b32": "s_ctz_i32_b32",
    "s_ff1_i32_b64": "s_ctz_i32_b64",
    "s_flbit_i32": "s_cls_i32",
    "s_flbit_i32_b32": "s_clz_i32_u32",
    "s_flbit_i32_b64": "s_clz_i32_u64",
    "s_flbit_i32_i64": "s_cls_i32_i64",
    "s_get_pc_i64": "s_getpc_b64",
    "s_set_pc_i64": "s_setpc_b64",
    "s_swap_pc_i64": "s_swappc_b64",
    "s_call_i64": "s_call_b64",
    "s_rfe_i64": "s_rfe_b64",
    "s_waitcnt_depctr": "s_wait_alu",
    "s_inst_prefetch": "s_set_inst_prefetch_distance",
    "v_addc_co_u32": "v_add_co_ci_u32",
    "v_subb_co_u32": "v_sub_co_ci_u32",
    "v_subbrev_co_u32": "v_subrev_co_ci_u32",
    "v_cvt_flr_i32_f32": "v_cvt_floor_i32_f32",
    "v_cvt_rpi_i32_f32": "v_cvt_nearest_i32_f32",
    "v_cvt_pkrtz_f16_f32": "v_cvt_pk_rtz_f16_f32",
    "v_ffbh_i32": "v_cls_i32",
    "v_ffbh_u32": "v_clz_i32_u32",
    "v_ffbl_b32": "v_ctz_i32_b32",
    "v_mad_i64_i32": "v_mad_co_i64_i32",
    "v_mad_u64_u32": "v_mad_co_u64_u32",
}
_DATA = {
    "ubyte": "u8", "sbyte": "i8", "ushort": "u16", "sshort": "i16", "byte": "b8", "short": "b16",
    "dword": "b32", "dwordx2": "b64", "dwordx3": "b96", "dwordx4": "b128", "dwordx8": "b256",
    "dwordx16": "b512",
}  # fmt: skip
_ATOMICS = {
    "swap": "swap_b", "cmpswap": "cmpswap_b", "add": "add_u", "sub": "sub_u", "smin": "min_i",
    "umin": "min_u", "smax": "max_i", "umax": "max_u", "and": "and_b", "or": "or_b",
    "xor": "xor_b", "inc": "inc_u", "dec": "dec_u", "fmin": "min_f", "fmax": "max_f",
    "fcmpswap": "cmpswap_f", "csub": "csub_u",
}  # fmt: skip
_RESPELLED = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^v_dual_", "v_"),
        (r"^ds_read", "ds_load"),
        (r"^ds_write", "ds_store"),
        (r"^ds_wrxchg", "ds_storexchg"),
        (r"^ds_cmpst_", "ds_cmpstore_"),
        (r"^(ds_[a-z]+)2st64_", r"\1_2addr_stride64_"),
        (r"^(ds_[a-z]+)2_", r"\1_2addr_"),
        (r"_format_d16(_hi)?_", r"_d16\1_format_"),
        (r"_atomic_csub_", "_atomic_sub_clamp_"),
        (r"^s_(and|or)n2_", r"s_\1_not1_"),
        (r"^s_(and|or)n1_", r"s_\1_not0_"),
        (r"^v_(add|sub|subrev)_([iu](?:16|32))$", r"v_\1_nc_\2"),
        (r"^v_cvt_pknorm_", "v_cvt_pk_norm_"),
        (r"^v_(mul|fma|fmac|mad|mac)_legacy_f32$", r"v_\1_dx9_zero_f32"),
        (r"^v_dot(\d)c_", r"v_dot\1acc_"),
        (r"^(v_cmpx?)_tru_", r"\1_t_"),
        (r"_(min3?|max3?|med3|minmax|maxmin)((?:_rtn)?_f\d\d)$", r"_\1_num\2"),
    )
]
_SIZED = re.compile(rf"_({'|'.join(_DATA)})(_d16(?:_hi)?|_addtid)?$")
_ATOMIC = re.compile(rf"_atomic_({'|'.join(_ATOMICS)})(_x2)?$")


@cache
def canonical_name(mnemonic: str) -> str:
    """The name that all targets share, such as `ds_load_b32` for `ds_read_b32`."""
    if mnemonic in _RENAMED or mnemonic.startswith("image_"):
        return _RENAMED.get(mnemonic, mnemonic)
    name = _SIZED.sub(lambda match: f"{match[2] or ''}_{_DATA[match[1]]}", mnemonic)
    name = _ATOMIC.sub(lambda m: f"_atomic_{_ATOMICS[m[1]]}{64 if m[2] else 32}", name)
    for pattern, replacement in _RESPELLED:
        name = pattern.sub(replacement, name)
    return name
