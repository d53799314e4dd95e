# RUN: opt --arch gfx942 %s --passes schedule
# The read goes above the matrix instructions that do not need it, but not above the write to EXEC.
s_mov_b64 exec, s[0:1]
.irp n, 0, 4, 8, 12, 16, 20
v_mfma_f32_16x16x16_f16 a[\n:\n+3], v[2:3], v[4:5], a[\n:\n+3]
.endr
ds_read_b64 v[6:7], v0
s_waitcnt lgkmcnt(0)
v_mfma_f32_16x16x16_f16 a[24:27], v[6:7], v[4:5], a[24:27]
s_endpgm
# CHECK: s_mov_b64 exec
# CHECK-NEXT: v_mfma
# CHECK-NEXT: ds_read_b64
# CHECK: a[20:20+3]
# CHECK-NEXT: s_waitcnt lgkmcnt(0)
# CHECK-NEXT: v_mfma_f32_16x16x16_f16 a[24:27]
