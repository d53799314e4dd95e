# RUN: opt --arch gfx950 %s --passes hazards
# RUN: opt --arch gfx942 %s --passes hazards | FileCheck %s --check-prefix=CDNA3
# A 16-pass result needs 20 wait states on gfx950 and 19 before it, but 18 from f32 inputs.
v_mfma_f32_32x32x4_2b_f16 a[0:31], v[0:1], v[2:3], a[0:31]
s_nop 3
v_mfma_f32_32x32x4_2b_f16 a[0:31], v[0:1], v[2:3], a[0:31]
v_accvgpr_read_b32 v4, a0
v_mfma_f32_32x32x2_f32 a[32:47], v0, v1, a[32:47]
s_cbranch_scc1 next
s_mov_b32 s0, 0
next:
v_accvgpr_read_b32 v4, a32
s_endpgm
# CHECK: v_mfma
# CHECK-NEXT: v_mfma
# CHECK-NEXT: s_nop 7
# CHECK-NEXT: s_nop 7
# CHECK-NEXT: s_nop 3
# CHECK-NEXT: v_accvgpr_read_b32 v4, a0
# CHECK: next:
# CHECK-NEXT: s_nop 7
# CHECK-NEXT: s_nop 7
# CHECK-NEXT: s_nop 0
# CDNA3: s_nop 2
# CDNA3-NEXT: v_accvgpr_read_b32 v4, a0
