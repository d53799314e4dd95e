# RUN: opt --arch gfx942 %s --passes hazards
v_readfirstlane_b32 s4, v0
s_mov_b32 s9, 0
buffer_load_dword v1, v0, s[0:3], s4 offen
s_mov_b32 m0, s9
buffer_load_dword v0, s[0:3], 0 offen lds
v_rcp_f32 v2, v3
v_mul_f32 v2, v2, v2
global_store_dwordx4 v0, v[4:7], s[0:1]
v_mov_b32 v4, 0
s_endpgm
# CHECK: s_mov_b32 s9, 0
# CHECK-NEXT: s_nop 3
# CHECK: s_mov_b32 m0
# CHECK-NEXT: s_nop 0
# CHECK: v_rcp_f32
# CHECK-NEXT: s_nop 0
# CHECK: global_store_dwordx4
# CHECK-NEXT: s_nop 1
