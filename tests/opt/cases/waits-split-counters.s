# RUN: opt --arch gfx1201 %s --passes waits
# Stores have a counter of their own here, and one instruction waits for loads and LDS.
global_load_b32 v1, v0, s[0:1]
global_store_b32 v0, v0, s[2:3]
v_mov_b32 v2, v1
global_load_b32 v3, v0, s[0:1]
ds_load_b32 v4, v0
ds_load_b32 v5, v0
v_add_nc_u32 v3, v3, v4
s_endpgm
# CHECK: global_store_b32
# CHECK-NEXT: s_wait_loadcnt 0
# CHECK: s_wait_loadcnt_dscnt 0x0000
# CHECK-NEXT: v_add_nc_u32
