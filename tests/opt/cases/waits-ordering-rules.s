# RUN: opt --arch gfx942 %s --passes waits
# Scalar loads return in any order, so no count but zero covers one.
s_load_dword s4, s[0:1], 0
s_load_dword s5, s[0:1], 64
s_mov_b32 s6, s4
# CHECK: s_load_dword s5
# CHECK-NEXT: s_waitcnt lgkmcnt(0)

# A store that a branch may skip cannot be counted on.
global_load_dword v1, v0, s[0:1]
s_cbranch_scc1 skipped
global_store_dword v0, v0, s[2:3]
skipped:
v_mov_b32 v2, v1
# CHECK: skipped:
# CHECK-NEXT: s_waitcnt vmcnt(0)

# An atomic that returns a value is a load.
global_atomic_add v3, v0, v2, s[2:3] sc0
global_store_dword v0, v0, s[2:3]
v_mov_b32 v2, v3
s_endpgm
# CHECK: global_store_dword
# CHECK-NEXT: s_waitcnt vmcnt(1)
