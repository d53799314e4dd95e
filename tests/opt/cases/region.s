# RUN: opt --arch gfx942 %s -O --from-label begin --to-label end
# Nothing outside changes, and what the code after the region relies on is still done.
v_mov_b32 v7, v7
begin:
ds_read_b32 v1, v0
s_waitcnt lgkmcnt(0)
v_mov_b32 v7, v7
v_mov_b32 v8, 1
s_sub_u32 s0, s0, 1
s_cbranch_scc0 begin
end:
s_waitcnt vmcnt(0)
global_store_dword v0, v1, s[2:3]
global_store_dword v0, v8, s[2:3] offset:8
s_endpgm
# CHECK: v_mov_b32 v7, v7
# CHECK: begin:
# CHECK-NOT: v_mov_b32 v7
# CHECK: v_mov_b32 v8, 1
# CHECK: s_cbranch_scc0 begin
# CHECK-NEXT: s_waitcnt lgkmcnt(0)
# CHECK-NEXT: end:
# CHECK-NEXT: s_waitcnt vmcnt(0)
