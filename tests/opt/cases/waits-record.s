# RUN: opt --arch gfx950 %s --passes waits
# No register shows that the barrier needs the first copy and not the second. The old wait does.
buffer_load_dwordx4 v0, s[0:3], 0 offen lds
buffer_load_dwordx4 v1, s[0:3], 0 offen lds
s_waitcnt vmcnt(1)
v_mov_b32 v2, 0
s_barrier
ds_read_b32 v3, v2
s_waitcnt lgkmcnt(0)
# A release: the flag must follow the data.
global_store_dword v2, v3, s[4:5]
s_waitcnt vmcnt(0)
v_mov_b32 v4, 1
global_atomic_add v2, v4, s[6:7]
s_endpgm
# CHECK: cannot know which LDS accesses must be complete for the barriers at line 7
# CHECK: v_mov_b32 v2, 0
# CHECK-NEXT: s_waitcnt vmcnt(1)
# CHECK-NEXT: s_barrier
# CHECK-NEXT: ds_read_b32
# CHECK: v_mov_b32 v4, 1
# CHECK-NEXT: s_waitcnt vmcnt(0)
# CHECK-NEXT: global_atomic_add
