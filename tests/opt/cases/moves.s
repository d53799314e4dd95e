# RUN: opt --arch gfx942 %s --passes moves
s_mov_b32 s4, 7
s_mov_b32 s4, 7
v_mov_b32 v1, v0
v_mul_f32 v2, v1, v1
# The second one fills other lanes, and the copy of VCC to itself refreshes VCCZ.
v_mov_b32 v3, 0
s_mov_b64 exec, -1
v_mov_b32 v3, 0
s_mov_b64 vcc, vcc
buffer_store_dwordx2 v[2:3], off, s[0:3], s4
s_endpgm
# CHECK-NEXT: s_mov_b32 s4, 7
# CHECK-NEXT: v_mul_f32 v2, v0, v0
# CHECK-NEXT: v_mov_b32 v3, 0
# CHECK-NEXT: s_mov_b64 exec
# CHECK-NEXT: v_mov_b32 v3, 0
# CHECK-NEXT: s_mov_b64 vcc, vcc
