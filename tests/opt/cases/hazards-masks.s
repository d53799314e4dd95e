# RUN: opt --arch gfx1100 --wave 64 %s --passes hazards
# A load into a lane mask's registers does not settle the mask's last read.
v_cndmask_b32 v0, v1, v2, s[4:5]
s_load_b64 s[4:5], s[0:1], 0
s_waitcnt lgkmcnt(0)
s_mul_i32 s4, s2, s3
s_add_u32 s6, s4, 1
s_endpgm
# CHECK: s_mul_i32
# CHECK-NEXT: s_waitcnt_depctr
# CHECK-NEXT: s_add_u32
