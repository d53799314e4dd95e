# RUN: opt --arch gfx90a %s --passes waits
# Counts hold round the back edge, and what the loop only reads is waited for before it.
global_load_dword v9, v0, s[0:1]
global_load_dword v1, v0, s[0:1]
global_load_dword v2, v0, s[0:1]
loop:
v_add_u32 v3, v9, v1
global_load_dword v1, v3, s[0:1]
v_add_u32 v4, v9, v2
global_load_dword v2, v4, s[0:1]
s_cbranch_scc1 loop
s_endpgm
# CHECK: s_waitcnt vmcnt(2)
# CHECK-NEXT: loop:
# CHECK-NEXT: s_waitcnt vmcnt(1)
# CHECK-NEXT: v_add_u32 v3
# CHECK-NEXT: global_load_dword v1
# CHECK-NEXT: s_waitcnt vmcnt(1)
