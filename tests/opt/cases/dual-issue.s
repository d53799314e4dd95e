# RUN: opt --arch gfx1100 %s --passes dual-issue
# RUN: opt --arch gfx1100 --wave 64 %s --passes dual-issue | FileCheck %s --check-prefix=WIDE
v_add_nc_u32 v0, 1, v4
s_mov_b32 s0, 0
v_mul_f32 v1, s1, v5
# One bank cannot feed both, and the last depends on them.
v_add_f32 v10, v20, v24
v_add_f32 v11, v24, v21
v_add_f32 v13, v10, v11
s_endpgm
# CHECK-NEXT: v_dual_mul_f32 v1, s1, v5 :: v_dual_add_nc_u32 v0, 1, v4
# CHECK-NOT: v_dual
# WIDE: dual-issue has no work on gfx1100 in wave64
# WIDE-NOT: v_dual
