# RUN: opt --arch gfx1250 %s --passes margins
# RUN: opt --arch gfx1250 %s --passes hazards
# A kernel that ends its own groups of accesses keeps StinkyTofu's margins without being asked.
# CHECK: global_load_b32 v1
# CHECK-NEXT: s_wait_xcnt 0
# CHECK-NEXT: s_sleep 0x8000
# CHECK: v_exp_f32
# CHECK-NEXT: v_nop
# CHECK-NEXT: v_rcp_f32
# CHECK-NEXT: v_log_f32
# CHECK: global_store_b32
# CHECK-NEXT: s_wait_xcnt 0
# CHECK-NEXT: s_set_vgpr_msb
s_wait_xcnt 0
global_load_b32 v1, v2, s[0:1]
s_sleep 0x8000
v_exp_f32 v4, v5
v_rcp_f32 v6, v4
v_log_f32 v7, v8
v_mov_b32 v9, 0
global_store_b32 v2, v3, s[0:1]
s_set_vgpr_msb 0x40
v_mov_b32 v0, 0
s_endpgm
