# RUN: opt --arch gfx942 %s --passes dead-code
v_mov_b32 v1, 1
v_mov_b32 v1, 2
ds_read_b32 v5, v0
ds_read_b32 v6, v0 offset:4
s_waitcnt lgkmcnt(1)
loop:
v_add_u32 v9, 1, v9
s_cbranch_scc1 loop
# Under a mask a write does not end the old value.
s_mov_b64 exec, s[2:3]
v_mov_b32 v1, v5
s_mov_b64 exec, -1
global_store_dword v0, v1, s[0:1]
s_endpgm
# CHECK-NEXT: v_mov_b32 v1, 2
# CHECK-NEXT: ds_read_b32 v5
# CHECK-NEXT: s_waitcnt lgkmcnt(0)
# CHECK-NEXT: loop:
# CHECK-NEXT: s_cbranch_scc1 loop
# CHECK: v_mov_b32 v1, v5
