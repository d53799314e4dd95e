"""A kernel that stores each thread's number plus an argument."""

TARGET = '.amdgcn_target "amdgcn-amd-amdhsa--gfx942"\n'
KERNEL = """\
.text
.globl count
.p2align 8
count:
    s_load_dwordx4 s[4:7], s[0:1], 0
    v_lshl_add_u32 v0, s2, 7, v0
    v_lshlrev_b32 v1, 2, v0
    s_waitcnt lgkmcnt(0)
    v_add_u32 v0, s6, v0
    global_store_dword v1, v0, s[4:5]
    s_endpgm
.rodata
.p2align 6
.amdhsa_kernel count
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size 16
    .amdhsa_next_free_vgpr 4
    .amdhsa_next_free_sgpr 8
    .amdhsa_accum_offset 4
.end_amdhsa_kernel
"""
