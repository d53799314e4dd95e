# RUN: opt --arch gfx942 %s --passes waits
# A wait moves to the first use, and lets younger loads stay in flight.
global_load_dword v1, v0, s[0:1]
global_load_dword v2, v0, s[0:1] offset:256
s_waitcnt vmcnt(0)
v_mov_b32 v3, 0
v_add_u32 v3, v3, v1
v_add_u32 v3, v3, v2
s_endpgm
# CHECK: global_load_dword v2
# CHECK-NEXT: v_mov_b32 v3, 0
# CHECK-NEXT: s_waitcnt vmcnt(1)
# CHECK-NEXT: v_add_u32 v3, v3, v1
# CHECK-NEXT: s_waitcnt vmcnt(0)
