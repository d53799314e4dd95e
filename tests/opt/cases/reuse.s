# RUN: opt --arch gfx1250 %s --passes reuse
# An operand is kept only for the same instruction, and only if nothing overwrites it first.
# CHECK: v[0:7] matrix_a_reuse{{$}}
# CHECK: v[8:15] matrix_b_reuse{{$}}
# CHECK: v[16:23]{{$}}
# CHECK: v[24:31]{{$}}
# CHECK: v[0:7] matrix_a_reuse matrix_b_reuse neg_lo:[1,1,0]
# CHECK: v[8:15] neg_lo
v_wmma_f32_16x16x32_f16 v[0:7], v[32:39], v[48:55], v[0:7]
v_wmma_f32_16x16x32_f16 v[8:15], v[32:39], v[56:63], v[8:15]
v_wmma_f32_16x16x32_f16 v[16:23], v[40:47], v[56:63], v[16:23] matrix_a_reuse
ds_load_b128 v[44:47], v64
s_wait_dscnt 0
v_wmma_f32_16x16x32_f16 v[24:31], v[40:47], v[48:55], v[24:31]
v_wmma_i32_16x16x64_iu8 v[0:7], v[40:47], v[48:55], v[0:7] neg_lo:[1,1,0]
v_wmma_i32_16x16x64_iu8 v[8:15], v[40:47], v[48:55], v[8:15] neg_lo:[1,1,0]
s_endpgm
