# RUN: opt --arch gfx1250 %s --passes expert,entry,prefetch
# CHECK: kernel:
# CHECK: global_prefetch_b8 v0, s[64:65]
# CHECK: s_setreg_imm32_b32 hwreg(26, 0, 2), 2
# CHECK: v_lshlrev_b32
# CHECK-NEXT: s_wait_alu depctr_va_vdst(0)
# CHECK-NEXT: global_store_b32
# CHECK-NOT: s_prefetch
# CHECK: tail:
# CHECK: s_prefetch_inst_pc_rel 0, null, 31
# CHECK: s_endpgm
kernel:
v_lshlrev_b32 v1, 2, v0
global_store_b32 v1, v0, s[0:1]
.rept 3500
v_add3_u32 v2, v2, v3, v4
.endr
tail:
.rept 1200
v_add3_u32 v2, v2, v3, v4
.endr
s_endpgm
.rodata
.amdhsa_kernel kernel
  .amdhsa_next_free_vgpr 8
  .amdhsa_next_free_sgpr 66
  .amdhsa_wavefront_size32 1
.end_amdhsa_kernel
