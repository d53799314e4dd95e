# RUN: opt --arch gfx942 %s --passes waits
# Reads that have long since arrived cost one wait.
.irp n, 1, 2, 3, 4
ds_read_b32 v\n, v0 offset:4*\n
.endr
.rept 32
v_mfma_f32_16x16x16_f16 a[0:3], v[10:11], v[12:13], a[0:3]
.endr
.irp n, 1, 2, 3, 4
v_add_u32 v5, v5, v\n
.endr
s_endpgm
# CHECK: s_waitcnt lgkmcnt(0)
# CHECK-NEXT: v_add_u32 v5, v5, v1
# CHECK-NOT: s_waitcnt
