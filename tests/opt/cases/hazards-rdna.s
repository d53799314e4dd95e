# RUN: opt --arch gfx1100 %s --passes hazards
# RUN: opt --arch gfx1201 %s --passes hazards | FileCheck %s --check-prefix=RDNA4
# RUN: opt --arch gfx1250 %s --passes hazards | FileCheck %s --check-prefix=CDNA5
# RUN: opt --arch gfx1010 %s --passes hazards | FileCheck %s --check-prefix=RDNA1
v_rcp_f32 v1, s0
v_mul_f32 v2, v1, v1
s_mov_b32 s1, 0
v_mov_b32 v3, s1
v_cmpx_eq_u32 v2, v3
v_permlane16_b32 v4, v5, s2, s3
s_endpgm
# CHECK: v_rcp_f32
# CHECK-NEXT: s_waitcnt_depctr depctr_va_vdst(0)
# RDNA4: s_mov_b32 s1, 0
# RDNA4-NEXT: s_wait_alu depctr_sa_sdst(0)
# CDNA5: v_rcp_f32
# CDNA5-NEXT: v_nop
# RDNA1: v_cmpx_eq_u32
# RDNA1-NEXT: v_mov_b32 v5, v5
