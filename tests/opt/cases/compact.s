# RUN: opt --arch gfx942 %s --passes compact
# RUN: opt --arch gfx942 %s --passes waits | FileCheck %s --check-prefix=KEPT
k:
global_load_dwordx2 v[200:201], v0, s[0:1]
s_waitcnt vmcnt(0)
v_add_u32 v150, v200, v201
global_store_dword v0, v150, s[0:1]
s_endpgm
.rodata
.amdhsa_kernel k
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_next_free_vgpr 256
.amdhsa_next_free_sgpr 16
.amdhsa_accum_offset 256
.end_amdhsa_kernel
# CHECK: global_load_dwordx2 v[2:3], v0
# CHECK: v_add_u32 v1, v2, v3
# CHECK: .amdhsa_next_free_vgpr 4
# CHECK: .amdhsa_accum_offset 4
# KEPT: .amdhsa_next_free_vgpr 256
