# RUN: opt --arch gfx1250 %s --passes sink-stores
# The store passes arithmetic until its data would be overwritten, and then waits for less.
# CHECK: v_mul_f32 v5
# CHECK-NEXT: s_wait_alu depctr_va_vdst(2)
# CHECK-NEXT: global_store_b32 v0, v1
# CHECK: v_mov_b32 v1, 0
s_setreg_imm32_b32 hwreg(26, 0, 2), 2
v_mul_f32 v1, v2, v2
s_wait_alu depctr_va_vdst(0)
global_store_b32 v0, v1, s[0:1]
v_mul_f32 v3, v2, v2
v_mul_f32 v5, v2, v2
v_mov_b32 v1, 0
s_endpgm
