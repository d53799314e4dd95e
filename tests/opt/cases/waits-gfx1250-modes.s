# RUN: opt --arch gfx1250 %s --passes waits
# Replay mode protects the sources of memory instructions, and expert mode their vector operands.
s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1
s_setreg_imm32_b32 hwreg(26, 0, 2), 2
v_mov_b32 v1, 0
v_mov_b32 v2, 0
global_store_b32 v0, v1, s[0:1]
s_mov_b32 s0, 0
v_mov_b32 v1, 1
.rept 12
tensor_load_to_lds s[0:3], s[4:11]
.endr
s_endpgm
# CHECK: s_wait_alu depctr_va_vdst(1)
# CHECK-NEXT: global_store_b32
# CHECK-NEXT: s_wait_xcnt 0
# CHECK-NEXT: s_mov_b32 s0, 0
# CHECK-NEXT: s_wait_alu depctr_vm_vsrc(0)
# CHECK: s_wait_tensorcnt 10
# CHECK-NEXT: tensor_load_to_lds
# CHECK-NEXT: s_endpgm
