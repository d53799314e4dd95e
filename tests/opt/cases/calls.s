# RUN: opt --arch gfx942 %s -O
# A subroutine's registers are live across the call, and the address sum stays behind s_getpc_b64.
s_load_dword s6, s[0:1], 0
s_getpc_b64 s[4:5]
s_add_i32 s6, double, 4
s_add_u32 s4, s4, s6
s_addc_u32 s5, s5, 0
v_mul_f32 v1, v0, v0
v_mov_b32 v2, 4
s_swappc_b64 s[8:9], s[4:5]
global_store_dword v0, v3, s[0:1]
s_endpgm
double:
v_add_u32 v3, v1, v1
s_setpc_b64 s[8:9]
# CHECK: s_getpc_b64
# CHECK-NEXT: s_add_i32 s6, double, 4
# CHECK: v_mul_f32 v1, v0, v0
# CHECK-NOT: v_mov_b32 v2
# CHECK: double:
# CHECK-NEXT: v_add_u32 v3, v1, v1
