# RUN: opt --arch gfx942 %s --passes schedule
# An instruction that ends up below a new value of its symbol is written with numbers.
.set t, 2
.rept 40
v_add_f32 v[t], v[t], v1
.endr
.set t, 8
ds_read_b32 v[t], v0
s_waitcnt lgkmcnt(0)
.rept 8
v_mul_f32 v9, v[t], v9
.endr
s_endpgm
# CHECK: .set t, 8
# CHECK-NEXT: ds_read_b32 v[t], v0
# CHECK-NOT: v_add_f32 v[t]
# CHECK: v_add_f32 v2, v2, v1
