# RUN: opt --arch gfx942 %s --passes fold,dead-code
s_mov_b32 s4, 3
s_lshl_b32 s5, s4, 2
v_add_u32 v1, s5, v0
ds_read_b32 v2, v1 offset:4
# The carry of this sum is used.
s_add_u32 s6, s4, 5
s_addc_u32 s7, s7, 0
# This sum may wrap, and the one after it cannot.
v_add_u32 v3, 16, v9
global_store_dword v3, v0, s[6:7]
v_and_b32 v4, 0xff, v9
v_add_u32 v4, 16, v4
s_waitcnt lgkmcnt(0)
global_store_dword v4, v2, s[0:1]
s_endpgm
# CHECK-NEXT: ds_read_b32 v2, v0 offset:16
# CHECK-NEXT: s_add_u32 s6, 3, 5
# CHECK: global_store_dword v3, v0, s[6:7]
# CHECK: global_store_dword v4, v2, s[0:1] offset:16
