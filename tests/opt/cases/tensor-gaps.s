# RUN: opt %s --arch gfx1250 --passes hazards
# RUN: opt %s --arch gfx1250 -O | FileCheck %s --check-prefix=ALL
# A tensor instruction stands eight cycles after a scalar write to its descriptor, on every path.
# CHECK: s_add_co_u32 s10
# CHECK-NEXT: v_mov_b32 v1, v2
# CHECK-NEXT: s_nop 6
# CHECK-NEXT: tensor_load_to_lds s[8:11]
# CHECK-NEXT: s_mov_b32 s2, 1
# CHECK-NEXT: tensor_load_to_lds s[8:11]
# CHECK: again:
# CHECK: s_nop 5
# CHECK-NEXT: tensor_store_from_lds
# CHECK: s_mov_b32 m0, s3
# CHECK-NEXT: s_wait_alu depctr_sa_sdst(0)
# CHECK-NEXT: s_barrier_signal m0
# ALL: s_add_co_u32 s10
# ALL: s_nop
# ALL-NEXT: tensor_load_to_lds
s_add_co_u32 s10, s10, 64
v_mov_b32 v1, v2
tensor_load_to_lds s[8:11], s[16:23]
s_mov_b32 s2, 1
tensor_load_to_lds s[8:11], s[16:23]
again:
s_wait_tensorcnt 0
tensor_store_from_lds s[12:15], s[16:23]
s_add_co_u32 s14, s14, 64
s_cbranch_scc0 again
s_mov_b32 m0, s3
s_wait_alu depctr_sa_sdst(0)
s_barrier_signal m0
s_endpgm
