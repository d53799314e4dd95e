# RUN: opt --arch gfx1250 %s --passes bank-order
.irp n, 0, 1, 2
s_set_vgpr_msb 0x00
v_mov_b32 v\n, s0
s_set_vgpr_msb 0x40
v_mov_b32 v\n, s1
.endr
s_endpgm
# CHECK-NEXT: v_mov_b32 v0, s0
# CHECK-NEXT: v_mov_b32 v1, s0
# CHECK-NEXT: v_mov_b32 v2, s0
# CHECK-NEXT: s_set_vgpr_msb 0x0040
# CHECK-NOT: s_set_vgpr_msb
