# RUN: opt --arch gfx1250 %s --passes banks
# One setting serves all three, so it is made once, before the loop.
v_mov_b32 v0, 0
loop:
s_set_vgpr_msb 0x40
v_mov_b32 v1, s0
s_set_vgpr_msb 0x02
v_readfirstlane_b32 s1, v2
s_set_vgpr_msb 0x4e
v_add_nc_u32 v3, v4, v5
s_cbranch_scc1 loop
s_endpgm
# CHECK: v_mov_b32 v0, 0
# CHECK-NEXT: s_set_vgpr_msb 0x004e
# CHECK-NEXT: loop:
# CHECK-NOT: s_set_vgpr_msb
