# RUN: opt --arch gfx1100 %s --passes clauses,delays
s_clause 5
global_load_b32 v1, v0, s[0:1]
global_load_b32 v2, v0, s[2:3]
s_waitcnt vmcnt(0)
v_add_f32 v3, v1, v2
v_add_f32 v4, v1, v1
v_mul_f32 v5, v3, v3
v_mul_f32 v6, v5, v5
s_endpgm
# CHECK: s_clause 1
# CHECK-NEXT: global_load_b32 v1
# CHECK: v_add_f32 v4
# CHECK-NEXT: s_delay_alu instid0(VALU_DEP_2) | instskip(NEXT) | instid1(VALU_DEP_1)
# CHECK-NEXT: v_mul_f32 v5
