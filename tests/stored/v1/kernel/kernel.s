// A GEMM for gfx942, written by gemmsmith. kernel.json says how to launch it.
//
// computes:   f16 x f16 -> f32, layout TN, sums in f32
// tile:       16x16x256 on 1x1x4 waves of 64
// work:       K split 2 ways, gathered in a workspace in the kernel
// multiplier: v_mfma_f32_16x16x16_f16, 1x1 fragments a wave
// feeds:      A staged, B staged
// LDS:        16,384 bytes in 1 buffer
// also takes: bias
// stores:     up to 16 bytes a lane

.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
.amdhsa_code_object_version 5

.set a_sums,           0
.set s_arguments,      0
.set s_group_x,        2
.set s_ldc,            2
.set s_group_y,        3
.set s_stride_a,       4
.set s_stride_b,       6
.set s_lda,            8
.set s_ldb,            9
.set s_alpha,          10
.set s_splits,         11
.set s_m,              12
.set s_n,              13
.set s_k,              14
.set s_batch,          15
.set s_a,              16
.set s_b,              18
.set s_bias,           20
.set s_d_start,        20
.set s_tiles_m,        21
.set s_stride_bias,    22
.set s_tiles_n,        23
.set s_alpha_2,        23
.set s_b_buffer,       24
.set s_d,              24
.set s_arrived_before, 24
.set s_stride_d,       26
.set s_partials,       28
.set s_ldd,            28
.set s_partials_2,     30
.set s_flags,          32
.set s_first_slot,     34
.set s_rows_n,         36
.set s_rows_m,         37
.set s_batch_index,    39
.set s_first_m,        41
.set s_first_n,        42
.set s_k_begin,        43
.set s_k_end,          44
.set s_a_span,         45
.set s_b_span,         46
.set s_k_wide_end,     47
.set s_k_ragged,       48
.set s_k_beyond,       50
.set s_k_next,         51
.set s_beta,           51
.set s_a_buffer,       52
.set s_c,              52
.set s_part,           52
.set s_stride_c,       54
.set s_c_start,        54
.set s_tile,           55
.set s_k_first,        55
.set v_thread,         0
.set v_a_offset,       1
.set v_a_staged,       2
.set v_b_staged,       10
.set v_a_fragments,    18
.set v_window,         18
.set v_b_fragments,    26
.set v_a_offset_2,     34
.set v_b_offset,       35
.set v_b_offset_2,     36
.set v_a_read,         37
.set v_lane_row,       37
.set v_a_read_2,       38
.set v_lane_column,    38
.set v_a_write,        39
.set v_b_read,         40
.set v_b_read_2,       41
.set v_rows_left,      41
.set v_b_write,        42

.text
.globl gemm_f16_to_f32_tn_16x16x256
.protected gemm_f16_to_f32_tn_16x16x256
.p2align 8
.type gemm_f16_to_f32_tn_16x16x256,@function
gemm_f16_to_f32_tn_16x16x256:
    s_load_dwordx8 s[12:19], s[s_arguments:s_arguments+1], 0
    s_load_dwordx8 s[4:11], s[s_arguments:s_arguments+1], 32

// Find this workgroup's tile and its part of K
    s_waitcnt lgkmcnt(0)
    s_add_u32 s20, s[s_m], 15
    s_lshr_b32 s[s_tiles_m], s20, 4
    s_add_u32 s22, s[s_n], 15
    s_lshr_b32 s[s_tiles_n], s22, 4
    s_mul_i32 s24, s[s_tiles_m], s[s_tiles_n]
    s_mul_i32 s25, s24, s[s_batch]
    s_mul_i32 s26, s25, s[s_splits]
    s_lshl_b32 s27, s[s_group_y], 21
    s_add_u32 s28, s[s_group_x], s27
    s_cmp_lt_u32 s28, s26
    s_cbranch_scc1 .Lin_range
    s_endpgm
.Lin_range:
    s_lshr_b32 s29, s28, 3
    s_and_b32 s30, s28, 7
    s_lshr_b32 s31, s26, 3
    s_and_b32 s32, s26, 7
    s_mul_i32 s33, s30, s31
    s_min_u32 s34, s30, s32
    s_add_u32 s35, s33, s34
    s_add_u32 s36, s35, s29
    s_min_u32 s37, s36, 0x1fffff
    v_cvt_f32_u32 v1, s25
    v_rcp_iflag_f32 v2, v1
    v_cvt_f32_u32 v3, s37
    v_add_f32 v4, 0.5, v3
    v_mul_f32 v5, v4, v2
    v_cvt_u32_f32 v6, v5
    s_nop 0
    v_readfirstlane_b32 s38, v6
    s_mov_b32 s39, s38
    s_cmp_lt_u32 s36, 0x200000
    s_cbranch_scc1 .Lsmall
    v_mul_f32 v7, 0x4f7ffffe, v2
    v_cvt_u32_f32 v8, v7
    s_nop 0
    v_readfirstlane_b32 s40, v8
    s_sub_u32 s41, 0, s25
    s_mul_i32 s42, s40, s41
    s_mul_hi_u32 s43, s40, s42
    s_add_u32 s44, s40, s43
    s_mul_hi_u32 s45, s36, s44
    s_mul_i32 s46, s45, s25
    s_sub_u32 s47, s36, s46
    s_add_u32 s48, s45, 1
    s_cmp_ge_u32 s47, s25
    s_cselect_b32 s49, s48, s45
    s_sub_u32 s50, s47, s25
    s_cmp_ge_u32 s47, s25
    s_cselect_b32 s51, s50, s47
    s_add_u32 s52, s49, 1
    s_cmp_ge_u32 s51, s25
    s_cselect_b32 s53, s52, s49
    s_mov_b32 s39, s53
.Lsmall:
    s_mov_b32 s54, s39
    s_mul_i32 s55, s39, s25
    s_sub_u32 s38, s36, s55
    s_add_u32 s2, s[s_k], 255
    s_lshr_b32 s3, s2, 8
    s_max_u32 s20, s3, 1
    s_min_u32 s22, s20, 0x1fffff
    v_cvt_f32_u32 v9, s[s_splits]
    v_rcp_iflag_f32 v10, v9
    v_cvt_f32_u32 v11, s22
    v_add_f32 v12, 0.5, v11
    v_mul_f32 v13, v12, v10
    v_cvt_u32_f32 v14, v13
    s_nop 0
    v_readfirstlane_b32 s25, v14
    s_mov_b32 s26, s25
    s_cmp_lt_u32 s20, 0x200000
    s_cbranch_scc1 .Lsmall.2
    v_mul_f32 v15, 0x4f7ffffe, v10
    v_cvt_u32_f32 v16, v15
    s_nop 0
    v_readfirstlane_b32 s27, v16
    s_sub_u32 s28, 0, s[s_splits]
    s_mul_i32 s29, s27, s28
    s_mul_hi_u32 s30, s27, s29
    s_add_u32 s31, s27, s30
    s_mul_hi_u32 s32, s20, s31
    s_mul_i32 s33, s32, s[s_splits]
    s_sub_u32 s34, s20, s33
    s_add_u32 s35, s32, 1
    s_cmp_ge_u32 s34, s[s_splits]
    s_cselect_b32 s36, s35, s32
    s_sub_u32 s37, s34, s[s_splits]
    s_cmp_ge_u32 s34, s[s_splits]
    s_cselect_b32 s39, s37, s34
    s_add_u32 s40, s36, 1
    s_cmp_ge_u32 s39, s[s_splits]
    s_cselect_b32 s41, s40, s36
    s_mov_b32 s26, s41
.Lsmall.2:
    s_mul_i32 s42, s26, s[s_splits]
    s_sub_u32 s43, s20, s42
    s_add_u32 s44, s54, 1
    s_mul_i32 s45, s54, s26
    s_min_u32 s46, s54, s43
    s_add_u32 s47, s45, s46
    s_mul_i32 s48, s44, s26
    s_min_u32 s49, s44, s43
    s_add_u32 s50, s48, s49
    s_mul_i32 s[s_first_slot], s38, s[s_splits]
    s_add_u32 s40, s[s_first_slot], s54
    s_add_u32 s35, s[s_first_slot], 1
    s_lshl_b32 s[s_k_begin], s47, 8
    s_lshl_b32 s51, s50, 8
    s_lshl_b32 s52, s[s_alpha], 1
    s_cmp_lg_u32 s52, 0
    s_cselect_b32 s53, s[s_k], 0
    s_min_u32 s54, s51, s53
    s_max_u32 s[s_k_end], s54, s[s_k_begin]
    s_mov_b32 s[s_tile], s38
    s_mov_b32 s[s_batch_index], 0
    s_cmp_le_u32 s[s_batch], 1
    s_cbranch_scc1 .Lone_batch
    v_cvt_f32_u32 v17, s24
    v_rcp_iflag_f32 v18, v17
    s_nop 0
    v_mul_f32 v19, 0x4f7ffffe, v18
    v_cvt_u32_f32 v20, v19
    s_nop 0
    v_readfirstlane_b32 s2, v20
    s_sub_u32 s3, 0, s24
    s_mul_i32 s20, s2, s3
    s_mul_hi_u32 s22, s2, s20
    s_add_u32 s25, s2, s22
    s_mul_hi_u32 s26, s[s_tile], s25
    s_mul_i32 s27, s26, s24
    s_sub_u32 s28, s[s_tile], s27
    s_add_u32 s29, s26, 1
    s_cmp_ge_u32 s28, s24
    s_cselect_b32 s30, s29, s26
    s_sub_u32 s31, s28, s24
    s_cmp_ge_u32 s28, s24
    s_cselect_b32 s32, s31, s28
    s_add_u32 s33, s30, 1
    s_cmp_ge_u32 s32, s24
    s_cselect_b32 s36, s33, s30
    s_sub_u32 s37, s32, s24
    s_cmp_ge_u32 s32, s24
    s_cselect_b32 s41, s37, s32
    s_mov_b32 s[s_batch_index], s36
    s_mov_b32 s[s_tile], s41
.Lone_batch:
    s_lshr_b32 s42, s[s_tile], 2
    s_and_b32 s45, s[s_tile], 3
    s_min_u32 s46, s42, 0x1fffff
    v_cvt_f32_u32 v21, s[s_tiles_n]
    v_rcp_iflag_f32 v22, v21
    v_cvt_f32_u32 v23, s46
    v_add_f32 v24, 0.5, v23
    v_mul_f32 v25, v24, v22
    v_cvt_u32_f32 v26, v25
    s_nop 0
    v_readfirstlane_b32 s47, v26
    s_mov_b32 s48, s47
    s_cmp_lt_u32 s42, 0x200000
    s_cbranch_scc1 .Lsmall.3
    v_mul_f32 v27, 0x4f7ffffe, v22
    v_cvt_u32_f32 v28, v27
    s_nop 0
    v_readfirstlane_b32 s49, v28
    s_sub_u32 s50, 0, s[s_tiles_n]
    s_mul_i32 s51, s49, s50
    s_mul_hi_u32 s52, s49, s51
    s_add_u32 s53, s49, s52
    s_mul_hi_u32 s54, s42, s53
    s_mul_i32 s55, s54, s[s_tiles_n]
    s_sub_u32 s2, s42, s55
    s_add_u32 s3, s54, 1
    s_cmp_ge_u32 s2, s[s_tiles_n]
    s_cselect_b32 s20, s3, s54
    s_sub_u32 s22, s2, s[s_tiles_n]
    s_cmp_ge_u32 s2, s[s_tiles_n]
    s_cselect_b32 s24, s22, s2
    s_add_u32 s25, s20, 1
    s_cmp_ge_u32 s24, s[s_tiles_n]
    s_cselect_b32 s26, s25, s20
    s_mov_b32 s48, s26
.Lsmall.3:
    s_mul_i32 s27, s48, s[s_tiles_n]
    s_sub_u32 s28, s42, s27
    s_lshl_b32 s29, s48, 2
    s_lshl_b32 s30, s28, 2
    s_add_u32 s31, s30, s45
    s_mov_b32 s32, s28
    s_mov_b32 s33, s45
    s_sub_u32 s36, s[s_tiles_m], s29
    s_cmp_ge_u32 s36, 4
    s_cbranch_scc1 .Lwhole_band
    v_cvt_f32_u32 v29, s36
    v_rcp_iflag_f32 v30, v29
    s_nop 0
    v_mul_f32 v31, 0x4f7ffffe, v30
    v_cvt_u32_f32 v32, v31
    s_nop 0
    v_readfirstlane_b32 s37, v32
    s_sub_u32 s41, 0, s36
    s_mul_i32 s42, s37, s41
    s_mul_hi_u32 s45, s37, s42
    s_add_u32 s46, s37, s45
    s_mul_hi_u32 s47, s31, s46
    s_mul_i32 s48, s47, s36
    s_sub_u32 s49, s31, s48
    s_add_u32 s50, s47, 1
    s_cmp_ge_u32 s49, s36
    s_cselect_b32 s51, s50, s47
    s_sub_u32 s52, s49, s36
    s_cmp_ge_u32 s49, s36
    s_cselect_b32 s53, s52, s49
    s_add_u32 s54, s51, 1
    s_cmp_ge_u32 s53, s36
    s_cselect_b32 s55, s54, s51
    s_sub_u32 s2, s53, s36
    s_cmp_ge_u32 s53, s36
    s_cselect_b32 s3, s2, s53
    s_mov_b32 s32, s55
    s_mov_b32 s33, s3
.Lwhole_band:
    s_add_u32 s20, s29, s33
    s_lshl_b32 s[s_first_m], s20, 4
    s_sub_u32 s21, s[s_m], s[s_first_m]
    s_min_u32 s[s_rows_m], s21, 16
    s_lshl_b32 s[s_first_n], s32, 4
    s_sub_u32 s22, s[s_n], s[s_first_n]
    s_min_u32 s[s_rows_n], s22, 16

// Addresses of A
    s_mul_i32 s24, s[s_stride_a], s[s_batch_index]
    s_mul_hi_u32 s25, s[s_stride_a], s[s_batch_index]
    s_mul_i32 s26, s[s_stride_a+1], s[s_batch_index]
    s_add_u32 s25, s25, s26
    s_lshl_b64 s[28:29], s[24:25], 1
    s_add_u32 s30, s[s_a], s28
    s_addc_u32 s31, s[s_a+1], s29
    s_mul_i32 s32, s[s_first_m], s[s_lda]
    s_mul_hi_u32 s33, s[s_first_m], s[s_lda]
    s_lshl_b64 s[46:47], s[32:33], 1
    s_add_u32 s2, s30, s46
    s_addc_u32 s3, s31, s47
    s_lshl_b32 s48, s[s_lda], 1
    s_sub_u32 s49, s[s_rows_m], 1
    s_mul_i32 s50, s49, s48
    s_add_u32 s[s_a_span], s50, 512
    v_lshrrev_b32 v33, 5, v[v_thread]
    v_and_b32 v34, 31, v[v_thread]
    v_mul_lo_u32 v35, v33, s48
    v_lshl_add_u32 v[v_a_offset], v34, 4, v35
    s_lshl_b32 s51, s48, 3
    v_add_u32 v[v_a_offset_2], s51, v[v_a_offset]

// Addresses of B
    s_mul_i32 s52, s[s_stride_b], s[s_batch_index]
    s_mul_hi_u32 s53, s[s_stride_b], s[s_batch_index]
    s_mul_i32 s54, s[s_stride_b+1], s[s_batch_index]
    s_add_u32 s53, s53, s54
    s_lshl_b64 s[20:21], s[52:53], 1
    s_add_u32 s22, s[s_b], s20
    s_addc_u32 s23, s[s_b+1], s21
    s_mul_i32 s24, s[s_first_n], s[s_ldb]
    s_mul_hi_u32 s25, s[s_first_n], s[s_ldb]
    s_lshl_b64 s[26:27], s[24:25], 1
    s_add_u32 s20, s22, s26
    s_addc_u32 s21, s23, s27
    s_lshl_b32 s28, s[s_ldb], 1
    s_sub_u32 s29, s[s_rows_n], 1
    s_mul_i32 s30, s29, s28
    s_add_u32 s[s_b_span], s30, 512
    v_lshrrev_b32 v36, 5, v[v_thread]
    v_and_b32 v37, 31, v[v_thread]
    v_mul_lo_u32 v38, v36, s28
    v_lshl_add_u32 v[v_b_offset], v37, 4, v38
    s_lshl_b32 s31, s28, 3
    v_add_u32 v[v_b_offset_2], s31, v[v_b_offset]

// Divide K into whole tiles and ragged ones
    s_cmp_le_u32 s[s_lda], 0x3fffff0
    s_cselect_b32 s32, s[s_k_end], 0
    s_cmp_le_u32 s[s_ldb], 0x3fffff0
    s_cselect_b32 s33, s[s_k_end], 0
    s_min_u32 s47, s32, s33
    s_and_b32 s49, s47, 0xffffff00
    s_max_u32 s[s_k_wide_end], s49, s[s_k_begin]
    s_max_u32 s[s_k_ragged], s49, s[s_k_begin]
.Lsweep:
    s_cmp_lt_u32 s[s_k_ragged], s[s_k_end]
    s_cselect_b32 s50, 1, 0
    s_cmp_eq_u32 s[s_k_wide_end], s[s_k_begin]
    s_cselect_b32 s51, 1, 0
    s_or_b32 s54, s50, s51
    s_cmp_lg_u32 s54, 0
    s_cselect_b32 s[s_k_first], s[s_k_ragged], s[s_k_begin]
    s_add_u32 s52, s[s_k_begin], 256
    s_cmp_lg_u32 s54, 0
    s_cselect_b32 s[s_k_next], s[s_k_begin], s52
    s_add_u32 s[s_k_ragged], s[s_k_ragged], 256
    s_mov_b32 s49, s[s_k_ragged]
    s_sub_u32 s53, s[s_k_wide_end], s[s_k_next]
    s_cmp_ge_u32 s[s_k_ragged], s[s_k_end]
    s_cselect_b32 s22, s53, 0
    s_mov_b32 s[s_k_beyond], s22
    s_add_u32 s52, s[s_k_wide_end], 256
    s_mov_b32 s53, s[s_k_ragged]

// Fetch the first tile
    s_mul_i32 s22, s[s_k_first], 2
    s_mul_hi_u32 s23, s[s_k_first], 2
    s_add_u32 s24, s22, s2
    s_addc_u32 s25, s23, s3
    s_cmp_eq_u32 s54, 0
    s_cbranch_scc1 .La_whole
    s_sub_u32 s26, s[s_k_end], s[s_k_first]
    s_min_u32 s27, s26, 256
    s_lshl_b32 s28, s27, 1
    v_lshrrev_b32 v39, 5, v[v_thread]
    v_and_b32 v40, 31, v[v_thread]
    v_lshlrev_b32 v41, 4, v40
    s_waitcnt vmcnt(3)
    v_mov_b32 v[v_a_staged], 0
    v_mov_b32 v[v_a_staged+1], 0
    v_mov_b32 v[v_a_staged+2], 0
    v_mov_b32 v[v_a_staged+3], 0
    v_add_co_u32 v18, s[30:31], s24, v41
    v_mov_b32 v20, s25
    s_nop 0
    v_addc_co_u32 v19, s[30:31], v20, 0, s[30:31]
    v_lshlrev_b32 v21, 1, v39
    v_mad_u64_u32 v[22:23], s[32:33], v21, s[s_lda], v[18:19]
    v_sub_u32 v24, s28, v41
    v_cmp_lt_u32 s[26:27], v39, s[s_rows_m]
    v_add_u32 v25, 8, v39
    s_waitcnt vmcnt(1)
    v_mov_b32 v[v_a_staged+4], 0
    v_mov_b32 v[v_a_staged+5], 0
    v_mov_b32 v[v_a_staged+6], 0
    v_mov_b32 v[v_a_staged+7], 0
    v_lshlrev_b32 v26, 1, v25
    v_mad_u64_u32 v[28:29], s[28:29], v26, s[s_lda], v[18:19]
    v_cmp_lt_u32 s[30:31], v25, s[s_rows_m]
    s_mov_b64 s[28:29], exec
    v_cmp_ge_i32 s[32:33], v24, 16
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_dwordx4 v[v_a_staged:v_a_staged+3], v[22:23], off
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_dwordx4 v[v_a_staged+4:v_a_staged+7], v[28:29], off
    s_mov_b64 exec, s[28:29]
    v_subrev_u32 v30, 1, v24
    v_cmp_lt_u32 s[32:33], v30, 15
    s_cmp_eq_u64 s[32:33], 0
    s_cbranch_scc1 .Lall_whole
    v_subrev_u32 v31, 4, v24
    v_cmp_lt_u32 s[32:33], v31, 12
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_dword v[v_a_staged], v[22:23], off
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_dword v[v_a_staged+4], v[28:29], off
    s_mov_b64 exec, s[28:29]
    v_subrev_u32 v32, 2, v24
    v_cmp_lt_u32 s[32:33], v32, 2
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_ushort v[v_a_staged], v[22:23], off
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_ushort v[v_a_staged+4], v[28:29], off
    s_mov_b64 exec, s[28:29]
    v_subrev_u32 v33, 8, v24
    v_cmp_lt_u32 s[32:33], v33, 8
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_dword v[v_a_staged+1], v[22:23], off offset:4
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_dword v[v_a_staged+5], v[28:29], off offset:4
    s_mov_b64 exec, s[28:29]
    v_subrev_u32 v37, 6, v24
    v_cmp_lt_u32 s[32:33], v37, 2
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_ushort v[v_a_staged+1], v[22:23], off offset:4
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_ushort v[v_a_staged+5], v[28:29], off offset:4
    s_mov_b64 exec, s[28:29]
    v_subrev_u32 v38, 12, v24
    v_cmp_lt_u32 s[32:33], v38, 4
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_dword v[v_a_staged+2], v[22:23], off offset:8
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_dword v[v_a_staged+6], v[28:29], off offset:8
    s_mov_b64 exec, s[28:29]
    v_subrev_u32 v39, 10, v24
    v_cmp_lt_u32 s[32:33], v39, 2
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_ushort v[v_a_staged+2], v[22:23], off offset:8
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_ushort v[v_a_staged+6], v[28:29], off offset:8
    s_mov_b64 exec, s[28:29]
    v_subrev_u32 v40, 14, v24
    v_cmp_lt_u32 s[32:33], v40, 2
    s_and_b64 exec, s[32:33], s[26:27]
    global_load_ushort v[v_a_staged+3], v[22:23], off offset:12
    s_and_b64 exec, s[32:33], s[30:31]
    global_load_ushort v[v_a_staged+7], v[28:29], off offset:12
    s_mov_b64 exec, s[28:29]
.Lall_whole:
    s_branch .La_whole_done
.La_whole:
    s_mov_b32 s28, s24
    s_mov_b32 s29, s25
    s_mov_b32 s31, 0x20000
    s_mov_b32 s30, s[s_a_span]
    buffer_load_dwordx4 v[v_a_staged:v_a_staged+3], v[v_a_offset], s[28:31], 0 offen
    buffer_load_dwordx4 v[v_a_staged+4:v_a_staged+7], v[v_a_offset_2], s[28:31], 0 offen
.La_whole_done:
    s_add_u32 s32, s22, s20
    s_addc_u32 s33, s23, s21
    s_cmp_eq_u32 s54, 0
    s_cbranch_scc1 .Lb_whole
    s_sub_u32 s54, s[s_k_end], s[s_k_first]
    s_min_u32 s55, s54, 256
    s_lshl_b32 s22, s55, 1
    v_lshrrev_b32 v41, 5, v[v_thread]
    v_and_b32 v42, 31, v[v_thread]
    v_lshlrev_b32 v18, 4, v42
    s_waitcnt vmcnt(2)
    v_mov_b32 v[v_b_staged], 0
    v_mov_b32 v[v_b_staged+1], 0
    v_mov_b32 v[v_b_staged+2], 0
    v_mov_b32 v[v_b_staged+3], 0
    v_add_co_u32 v20, s[24:25], s32, v18
    v_mov_b32 v22, s33
    s_nop 0
    v_addc_co_u32 v21, s[24:25], v22, 0, s[24:25]
    v_lshlrev_b32 v23, 1, v41
    v_mad_u64_u32 v[24:25], s[26:27], v23, s[s_ldb], v[20:21]
    v_sub_u32 v26, s22, v18
    v_cmp_lt_u32 s[28:29], v41, s[s_rows_n]
    v_add_u32 v27, 8, v41
    v_mov_b32 v[v_b_staged+4], 0
    v_mov_b32 v[v_b_staged+5], 0
    v_mov_b32 v[v_b_staged+6], 0
    v_mov_b32 v[v_b_staged+7], 0
    v_lshlrev_b32 v28, 1, v27
    v_mad_u64_u32 v[30:31], s[30:31], v28, s[s_ldb], v[20:21]
    v_cmp_lt_u32 s[54:55], v27, s[s_rows_n]
    s_mov_b64 s[22:23], exec
    v_cmp_ge_i32 s[24:25], v26, 16
    s_and_b64 exec, s[24:25], s[28:29]
    global_load_dwordx4 v[v_b_staged:v_b_staged+3], v[24:25], off
    s_and_b64 exec, s[24:25], s[54:55]
    global_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[30:31], off
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v32, 1, v26
    v_cmp_lt_u32 s[26:27], v32, 15
    s_cmp_eq_u64 s[26:27], 0
    s_cbranch_scc1 .Lall_whole.2
    v_subrev_u32 v33, 4, v26
    v_cmp_lt_u32 s[30:31], v33, 12
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_dword v[v_b_staged], v[24:25], off
    s_and_b64 exec, s[30:31], s[54:55]
    global_load_dword v[v_b_staged+4], v[30:31], off
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v37, 2, v26
    v_cmp_lt_u32 s[24:25], v37, 2
    s_and_b64 exec, s[24:25], s[28:29]
    global_load_ushort v[v_b_staged], v[24:25], off
    s_and_b64 exec, s[24:25], s[54:55]
    global_load_ushort v[v_b_staged+4], v[30:31], off
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v38, 8, v26
    v_cmp_lt_u32 s[26:27], v38, 8
    s_and_b64 exec, s[26:27], s[28:29]
    global_load_dword v[v_b_staged+1], v[24:25], off offset:4
    s_and_b64 exec, s[26:27], s[54:55]
    global_load_dword v[v_b_staged+5], v[30:31], off offset:4
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v39, 6, v26
    v_cmp_lt_u32 s[30:31], v39, 2
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_ushort v[v_b_staged+1], v[24:25], off offset:4
    s_and_b64 exec, s[30:31], s[54:55]
    global_load_ushort v[v_b_staged+5], v[30:31], off offset:4
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v40, 12, v26
    v_cmp_lt_u32 s[24:25], v40, 4
    s_and_b64 exec, s[24:25], s[28:29]
    global_load_dword v[v_b_staged+2], v[24:25], off offset:8
    s_and_b64 exec, s[24:25], s[54:55]
    global_load_dword v[v_b_staged+6], v[30:31], off offset:8
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v41, 10, v26
    v_cmp_lt_u32 s[26:27], v41, 2
    s_and_b64 exec, s[26:27], s[28:29]
    global_load_ushort v[v_b_staged+2], v[24:25], off offset:8
    s_and_b64 exec, s[26:27], s[54:55]
    global_load_ushort v[v_b_staged+6], v[30:31], off offset:8
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v42, 14, v26
    v_cmp_lt_u32 s[30:31], v42, 2
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_ushort v[v_b_staged+3], v[24:25], off offset:12
    s_and_b64 exec, s[30:31], s[54:55]
    global_load_ushort v[v_b_staged+7], v[30:31], off offset:12
    s_mov_b64 exec, s[22:23]
.Lall_whole.2:
    s_branch .Lb_whole_done
.Lb_whole:
    s_mov_b32 s24, s32
    s_mov_b32 s25, s33
    s_mov_b32 s27, 0x20000
    s_mov_b32 s26, s[s_b_span]
    buffer_load_dwordx4 v[v_b_staged:v_b_staged+3], v[v_b_offset], s[24:27], 0 offen
    buffer_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[v_b_offset_2], s[24:27], 0 offen

// While it is on its way: clear the sums, and find each lane's places in LDS
.Lb_whole_done:
    s_cmp_lg_u32 s53, s52
    s_cbranch_scc1 .Lsums_begun
    v_accvgpr_write_b32 a[a_sums], 0
    v_accvgpr_write_b32 a[a_sums+1], 0
    v_accvgpr_write_b32 a[a_sums+2], 0
    v_accvgpr_write_b32 a[a_sums+3], 0
.Lsums_begun:
    v_and_b32 v18, 15, v[v_thread]
    v_lshlrev_b32 v19, 9, v18
    v_bfe_u32 v20, v[v_thread], 4, 2
    v_lshl_add_u32 v21, v20, 4, v19
    v_lshrrev_b32 v22, 6, v[v_thread]
    v_lshl_add_u32 v23, v22, 7, v21
    v_lshrrev_b32 v24, 4, v23
    v_and_b32 v25, 96, v24
    v_xor_b32 v[v_a_read], v23, v25
    v_xor_b32 v[v_a_read_2], 64, v[v_a_read]
    v_lshlrev_b32 v26, 4, v[v_thread]
    v_lshrrev_b32 v27, 4, v26
    v_and_b32 v28, 96, v27
    v_xor_b32 v[v_a_write], v26, v28
    s_mul_i32 s28, s[s_k_next], 2
    s_mul_hi_u32 s29, s[s_k_next], 2
    s_add_u32 s30, s28, s2
    s_addc_u32 s31, s29, s3
    s_mov_b32 s[s_a_buffer], s30
    s_mov_b32 s[s_a_buffer+1], s31
    s_mov_b32 s[s_a_buffer+3], 0x20000
    s_mov_b32 s[s_a_buffer+2], s[s_a_span]
    v_add_u32 v[v_b_read], 8192, v[v_a_read]
    v_add_u32 v[v_b_read_2], 8192, v[v_a_read_2]
    v_add_u32 v[v_b_write], 8192, v[v_a_write]
    s_add_u32 s22, s28, s20
    s_addc_u32 s23, s29, s21
    s_mov_b32 s[s_b_buffer], s22
    s_mov_b32 s[s_b_buffer+1], s23
    s_mov_b32 s[s_b_buffer+3], 0x20000
    s_mov_b32 s[s_b_buffer+2], s[s_b_span]

// Fill the pipeline
    s_waitcnt vmcnt(3)
    ds_write_b128 v[v_a_write], v[v_a_staged:v_a_staged+3]
    s_cmp_gt_i32 s[s_k_beyond], 0
    s_cselect_b32 s[s_a_buffer+2], s[s_a_span], 0
    buffer_load_dwordx4 v[v_a_staged:v_a_staged+3], v[v_a_offset], s[s_a_buffer:s_a_buffer+3], 0 offen
    s_waitcnt vmcnt(2)
    ds_write_b128 v[v_b_write], v[v_b_staged:v_b_staged+3]
    s_cmp_gt_i32 s[s_k_beyond], 0
    s_cselect_b32 s[s_b_buffer+2], s[s_b_span], 0
    buffer_load_dwordx4 v[v_b_staged:v_b_staged+3], v[v_b_offset], s[s_b_buffer:s_b_buffer+3], 0 offen
    ds_write_b128 v[v_a_write], v[v_a_staged+4:v_a_staged+7] offset:4096
    buffer_load_dwordx4 v[v_a_staged+4:v_a_staged+7], v[v_a_offset_2], s[s_a_buffer:s_a_buffer+3], 0 offen
    s_add_u32 s[s_a_buffer], s[s_a_buffer], 512
    s_addc_u32 s[s_a_buffer+1], s[s_a_buffer+1], 0
    s_waitcnt vmcnt(3)
    ds_write_b128 v[v_b_write], v[v_b_staged+4:v_b_staged+7] offset:4096
    buffer_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[v_b_offset_2], s[s_b_buffer:s_b_buffer+3], 0 offen
    s_add_u32 s[s_b_buffer], s[s_b_buffer], 512
    s_addc_u32 s[s_b_buffer+1], s[s_b_buffer+1], 0
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // the next tile is in LDS
    ds_read_b128 v[v_a_fragments:v_a_fragments+3], v[v_a_read]
    ds_read_b128 v[v_b_fragments:v_b_fragments+3], v[v_b_read]

// Main loop
.p2align 6
.Lmain_loop:
    ds_read_b128 v[v_a_fragments+4:v_a_fragments+7], v[v_a_read_2]
    ds_read_b128 v[v_b_fragments+4:v_b_fragments+7], v[v_b_read_2]
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // every wave has read this tile
    s_waitcnt vmcnt(3)
    ds_write_b128 v[v_a_write], v[v_a_staged:v_a_staged+3]
    s_cmp_gt_i32 s[s_k_beyond], 256
    s_cselect_b32 s[s_a_buffer+2], s[s_a_span], 0
    buffer_load_dwordx4 v[v_a_staged:v_a_staged+3], v[v_a_offset], s[s_a_buffer:s_a_buffer+3], 0 offen
    s_waitcnt vmcnt(3)
    ds_write_b128 v[v_b_write], v[v_b_staged:v_b_staged+3]
    s_cselect_b32 s[s_b_buffer+2], s[s_b_span], 0
    buffer_load_dwordx4 v[v_b_staged:v_b_staged+3], v[v_b_offset], s[s_b_buffer:s_b_buffer+3], 0 offen
    s_waitcnt vmcnt(3)
    ds_write_b128 v[v_a_write], v[v_a_staged+4:v_a_staged+7] offset:4096
    buffer_load_dwordx4 v[v_a_staged+4:v_a_staged+7], v[v_a_offset_2], s[s_a_buffer:s_a_buffer+3], 0 offen
    s_add_u32 s[s_a_buffer], s[s_a_buffer], 512
    s_addc_u32 s[s_a_buffer+1], s[s_a_buffer+1], 0
    s_waitcnt vmcnt(3)
    ds_write_b128 v[v_b_write], v[v_b_staged+4:v_b_staged+7] offset:4096
    buffer_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[v_b_offset_2], s[s_b_buffer:s_b_buffer+3], 0 offen
    s_add_u32 s[s_b_buffer], s[s_b_buffer], 512
    s_addc_u32 s[s_b_buffer+1], s[s_b_buffer+1], 0
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // the next tile is in LDS
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments:v_a_fragments+1], v[v_b_fragments:v_b_fragments+1], a[a_sums:a_sums+3]
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments+2:v_a_fragments+3], v[v_b_fragments+2:v_b_fragments+3], a[a_sums:a_sums+3]
    ds_read_b128 v[v_a_fragments:v_a_fragments+3], v[v_a_read]
    ds_read_b128 v[v_b_fragments:v_b_fragments+3], v[v_b_read]
    s_sub_u32 s[s_k_beyond], s[s_k_beyond], 256
    s_cmp_gt_i32 s[s_k_beyond], 0xffffff00
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments+4:v_a_fragments+5], v[v_b_fragments+4:v_b_fragments+5], a[a_sums:a_sums+3]
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments+6:v_a_fragments+7], v[v_b_fragments+6:v_b_fragments+7], a[a_sums:a_sums+3]
    s_cbranch_scc1 .Lmain_loop
.Lmain_loop_done:
    s_cmp_ge_u32 s49, s[s_k_end]
    s_cbranch_scc1 .Lsweep_done
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // the next sweep fills LDS afresh
    s_branch .Lsweep

// LDS passes to the epilogue
.Lsweep_done:
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // the main loop is done with it
    v_lshlrev_b32 v29, 4, v[v_thread]
    s_nop 0
    v_accvgpr_read_b32 v30, a[a_sums]
    v_accvgpr_read_b32 v31, a[a_sums+1]
    v_accvgpr_read_b32 v32, a[a_sums+2]
    v_accvgpr_read_b32 v33, a[a_sums+3]
    ds_write_b128 v29, v[30:33]
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // every slice of K is in LDS
    v_and_b32 v34, 63, v[v_thread]
    v_lshlrev_b32 v35, 4, v34
    ds_read_b128 v[36:39], v35
    s_waitcnt vmcnt(3)
    ds_read_b128 v[2:5], v35 offset:1024
    s_waitcnt vmcnt(1)
    ds_read_b128 v[6:9], v35 offset:2048
    ds_read_b128 v[10:13], v35 offset:3072
    s_waitcnt vmcnt(0) lgkmcnt(2)
    v_add_f32 v14, v36, v2
    s_waitcnt lgkmcnt(1)
    v_add_f32 v15, v14, v6
    s_waitcnt lgkmcnt(0)
    v_add_f32 v16, v15, v10
    v_accvgpr_write_b32 a[a_sums], v16
    v_add_f32 v17, v37, v3
    v_add_f32 v18, v17, v7
    v_add_f32 v19, v18, v11
    v_accvgpr_write_b32 a[a_sums+1], v19
    v_add_f32 v20, v38, v4
    v_add_f32 v21, v20, v8
    v_add_f32 v22, v21, v12
    v_accvgpr_write_b32 a[a_sums+2], v22
    v_add_f32 v23, v39, v5
    v_add_f32 v24, v23, v9
    v_add_f32 v25, v24, v13
    v_accvgpr_write_b32 a[a_sums+3], v25

// If the tile is shared, hand these sums over
    s_cmp_le_u32 s[s_splits], 1
    s_cbranch_scc1 .Lalone
    s_load_dwordx2 s[s_partials:s_partials+1], s[s_arguments:s_arguments+1], 136
    s_mul_i32 s30, s40, 1024
    s_mul_hi_u32 s31, s40, 1024
    s_waitcnt lgkmcnt(0)
    s_add_u32 s32, s30, s[s_partials]
    s_addc_u32 s33, s31, s[s_partials+1]
    s_mov_b32 s44, s32
    s_mov_b32 s45, s33
    s_mov_b32 s47, 0x20000
    s_mov_b32 s46, 0x80000000
    v_and_b32 v26, 63, v[v_thread]
    v_lshlrev_b32 v27, 4, v26
    v_lshrrev_b32 v28, 6, v[v_thread]
    v_cmp_eq_u32 s[48:49], v28, 0
    s_mov_b32 s50, 0x80000000
    v_mov_b32 v29, s50
    v_cndmask_b32 v30, v29, v27, s[48:49]
    v_accvgpr_read_b32 v32, a[a_sums]
    v_accvgpr_read_b32 v33, a[a_sums+1]
    v_accvgpr_read_b32 v34, a[a_sums+2]
    v_accvgpr_read_b32 v35, a[a_sums+3]
    buffer_store_dwordx4 v[32:35], v30, s[44:47], 0 offen sc1
    s_add_u32 s44, s44, 1024
    s_addc_u32 s45, s45, 0

// Epilogue, a column of fragments at a time
.Lalone:
    s_load_dword s[s_beta], s[s_arguments:s_arguments+1], 64
    s_load_dwordx2 s[s_c:s_c+1], s[s_arguments:s_arguments+1], 72
    s_load_dwordx2 s[s_stride_c:s_stride_c+1], s[s_arguments:s_arguments+1], 80
    s_load_dword s[s_ldc], s[s_arguments:s_arguments+1], 88
    s_load_dwordx2 s[s_bias:s_bias+1], s[s_arguments:s_arguments+1], 96
    s_load_dwordx2 s[s_stride_bias:s_stride_bias+1], s[s_arguments:s_arguments+1], 104
    s_load_dwordx2 s[s_d:s_d+1], s[s_arguments:s_arguments+1], 112
    s_load_dwordx2 s[s_stride_d:s_stride_d+1], s[s_arguments:s_arguments+1], 120
    s_load_dword s[s_ldd], s[s_arguments:s_arguments+1], 128
    s_load_dwordx2 s[s_partials_2:s_partials_2+1], s[s_arguments:s_arguments+1], 136
    s_load_dwordx2 s[s_flags:s_flags+1], s[s_arguments:s_arguments+1], 144
    v_bfe_u32 v36, v[v_thread], 4, 2
    v_lshlrev_b32 v[v_lane_row], 2, v36
    v_and_b32 v[v_lane_column], 15, v[v_thread]
    v_lshrrev_b32 v39, 6, v[v_thread]
    v_cmp_eq_u32 s[44:45], v39, 0
    v_sub_u32 v40, s[s_rows_m], v[v_lane_row]
    s_nop 0
    v_cndmask_b32 v[v_rows_left], 0, v40, s[44:45]
    s_waitcnt lgkmcnt(0)
    s_mul_i32 s46, s[s_stride_c], s[s_batch_index]
    s_mul_hi_u32 s47, s[s_stride_c], s[s_batch_index]
    s_mul_i32 s48, s[s_stride_c+1], s[s_batch_index]
    s_add_u32 s47, s47, s48
    s_lshl_b64 s[54:55], s[46:47], 2
    s_add_u32 s0, s[s_c], s54
    s_addc_u32 s1, s[s_c+1], s55
    s_mul_i32 s46, s[s_first_n], s[s_ldc]
    s_mul_hi_u32 s47, s[s_first_n], s[s_ldc]
    s_add_u32 s48, s46, s[s_first_m]
    s_addc_u32 s49, s47, 0
    s_lshl_b64 s[52:53], s[48:49], 2
    s_add_u32 s[s_c_start], s0, s52
    s_addc_u32 s[s_c_start+1], s1, s53
    s_mul_i32 s0, s[s_stride_bias], s[s_batch_index]
    s_mul_hi_u32 s1, s[s_stride_bias], s[s_batch_index]
    s_mul_i32 s3, s[s_stride_bias+1], s[s_batch_index]
    s_add_u32 s1, s1, s3
    s_lshl_b64 s[22:23], s[0:1], 2
    s_add_u32 s46, s[s_bias], s22
    s_addc_u32 s47, s[s_bias+1], s23
    s_mul_i32 s48, s[s_first_m], 4
    s_mul_hi_u32 s49, s[s_first_m], 4
    s_add_u32 s52, s48, s46
    s_addc_u32 s53, s49, s47
    v_lshlrev_b32 v42, 4, v36
    v_add_co_u32 v2, s[0:1], s52, v42
    v_mov_b32 v4, s53
    s_nop 0
    v_addc_co_u32 v3, s[0:1], v4, 0, s[0:1]
    v_lshlrev_b32 v5, 2, v[v_rows_left]
    s_mov_b64 s[20:21], exec
    v_cmp_ge_i32 s[22:23], v5, 16
    s_and_b64 exec, s[22:23], s[20:21]
    global_load_dwordx4 v[6:9], v[2:3], off
    s_mov_b64 exec, s[20:21]
    v_subrev_u32 v10, 1, v5
    v_cmp_lt_u32 s[46:47], v10, 15
    s_cmp_eq_u64 s[46:47], 0
    s_cbranch_scc1 .Lall_whole.3
    v_subrev_u32 v11, 4, v5
    v_cmp_lt_u32 s[48:49], v11, 12
    s_and_b64 exec, s[48:49], s[20:21]
    global_load_dword v6, v[2:3], off
    s_mov_b64 exec, s[20:21]
    v_subrev_u32 v12, 8, v5
    v_cmp_lt_u32 s[52:53], v12, 8
    s_and_b64 exec, s[52:53], s[20:21]
    global_load_dword v7, v[2:3], off offset:4
    s_mov_b64 exec, s[20:21]
    v_subrev_u32 v13, 12, v5
    v_cmp_lt_u32 s[0:1], v13, 4
    s_and_b64 exec, s[0:1], s[20:21]
    global_load_dword v8, v[2:3], off offset:8
    s_mov_b64 exec, s[20:21]
.Lall_whole.3:
    s_mul_i32 s20, s[s_stride_d], s[s_batch_index]
    s_mul_hi_u32 s21, s[s_stride_d], s[s_batch_index]
    s_mul_i32 s22, s[s_stride_d+1], s[s_batch_index]
    s_add_u32 s21, s21, s22
    s_lshl_b64 s[26:27], s[20:21], 2
    s_add_u32 s46, s[s_d], s26
    s_addc_u32 s47, s[s_d+1], s27
    s_mul_i32 s48, s[s_first_n], s[s_ldd]
    s_mul_hi_u32 s49, s[s_first_n], s[s_ldd]
    s_add_u32 s52, s48, s[s_first_m]
    s_addc_u32 s53, s49, 0
    s_lshl_b64 s[0:1], s[52:53], 2
    s_add_u32 s[s_d_start], s46, s0
    s_addc_u32 s[s_d_start+1], s47, s1
    s_cmp_lg_u32 s[s_k], 0
    s_cselect_b32 s22, s[s_alpha], 0
    s_mov_b32 s[s_alpha_2], s22
    s_mov_b32 s[s_arrived_before], 0
    s_cmp_le_u32 s[s_splits], 1
    s_cbranch_scc1 .Luncounted
    s_lshl_b32 s25, s38, 2
    v_readfirstlane_b32 s26, v[v_thread]
    s_lshr_b32 s27, s26, 6
    s_add_u32 s29, s25, s27
    s_mul_i32 s38, s29, 4
    s_mul_hi_u32 s39, s29, 4
    s_add_u32 s40, s38, s[s_flags]
    s_addc_u32 s41, s39, s[s_flags+1]
    s_waitcnt vmcnt(0)
    s_sub_u32 s42, s[s_splits], 1
    v_mov_b32 v14, 0
    v_and_b32 v15, 63, v[v_thread]
    v_cmp_eq_u32 s[46:47], v15, 0
    s_mov_b64 s[48:49], exec
    s_and_b64 exec, s[46:47], s[48:49]
    s_cbranch_execz .Lskip
    v_mov_b32 v16, 0
    v_mov_b32 v17, s42
    global_atomic_inc v14, v16, v17, s[40:41] sc0
.Lskip:
    s_mov_b64 exec, s[48:49]
    s_waitcnt vmcnt(0)
    v_readfirstlane_b32 s[s_arrived_before], v14
.Luncounted:
    s_add_u32 s50, s[s_arrived_before], 1
    s_cmp_lg_u32 s50, s[s_splits]
    s_cbranch_scc1 .Lnot_last
    s_cmp_le_u32 s[s_splits], 1
    s_cbranch_scc1 .Lown_sums
    v_mov_b32 v[v_window], 0
    v_mov_b32 v[v_window+1], 0
    v_mov_b32 v[v_window+2], 0
    v_mov_b32 v[v_window+3], 0
    s_mov_b32 s[s_part], 0
.Ladd_parts:
    s_mov_b32 s53, s[s_part]
    s_add_u32 s0, s35, s[s_part]
    s_sub_u32 s1, s0, 1
    s_cmp_eq_u32 s[s_part], 0
    s_cselect_b32 s3, s[s_first_slot], s1
    s_mul_i32 s12, s3, 1024
    s_mul_hi_u32 s13, s3, 1024
    s_add_u32 s14, s12, s[s_partials_2]
    s_addc_u32 s15, s13, s[s_partials_2+1]
    s_mov_b32 s16, s14
    s_mov_b32 s17, s15
    s_mov_b32 s19, 0x20000
    s_mov_b32 s18, 0x80000000
    s_cmp_lt_u32 s53, s[s_splits]
    s_cselect_b32 s18, 0x80000000, 0
    v_and_b32 v22, 63, v[v_thread]
    v_lshlrev_b32 v23, 4, v22
    s_mov_b32 s22, 0x80000000
    v_mov_b32 v24, s22
    v_cndmask_b32 v25, v24, v23, s[44:45]
    buffer_load_dwordx4 v[26:29], v25, s[16:19], 0 offen sc1
    s_add_u32 s24, s[s_part], 1
    s_add_u32 s25, s35, s24
    s_sub_u32 s26, s25, 1
    s_cmp_eq_u32 s24, 0
    s_cselect_b32 s27, s[s_first_slot], s26
    s_mul_i32 s32, s27, 1024
    s_mul_hi_u32 s33, s27, 1024
    s_add_u32 s38, s32, s[s_partials_2]
    s_addc_u32 s39, s33, s[s_partials_2+1]
    s_mov_b32 s40, s38
    s_mov_b32 s41, s39
    s_mov_b32 s43, 0x20000
    s_mov_b32 s42, 0x80000000
    s_cmp_lt_u32 s24, s[s_splits]
    s_cselect_b32 s42, 0x80000000, 0
    buffer_load_dwordx4 v[30:33], v25, s[40:43], 0 offen sc1
    s_waitcnt vmcnt(1)
    v_add_f32 v[v_window], v[v_window], v26
    v_add_f32 v[v_window+1], v[v_window+1], v27
    v_add_f32 v[v_window+2], v[v_window+2], v28
    v_add_f32 v[v_window+3], v[v_window+3], v29
    s_waitcnt vmcnt(0)
    v_add_f32 v[v_window], v[v_window], v30
    v_add_f32 v[v_window+1], v[v_window+1], v31
    v_add_f32 v[v_window+2], v[v_window+2], v32
    v_add_f32 v[v_window+3], v[v_window+3], v33
    s_add_u32 s[s_part], s[s_part], 2
    s_cmp_lt_u32 s[s_part], s[s_splits]
    s_cbranch_scc1 .Ladd_parts
.Ladd_parts_done:
    s_branch .Lown_sums_done
.Lown_sums:
    v_accvgpr_read_b32 v[v_window], a[a_sums]
    v_accvgpr_read_b32 v[v_window+1], a[a_sums+1]
    v_accvgpr_read_b32 v[v_window+2], a[a_sums+2]
    v_accvgpr_read_b32 v[v_window+3], a[a_sums+3]
.Lcolumns_done:
.Lown_sums_done:
    s_cmp_eq_u32 s[s_alpha_2], 0x3f800000
    s_cbranch_scc1 .Lwithout_alpha
    v_mul_f32 v[v_window], s[s_alpha_2], v[v_window]
    v_mul_f32 v[v_window+1], s[s_alpha_2], v[v_window+1]
    v_mul_f32 v[v_window+2], s[s_alpha_2], v[v_window+2]
    v_mul_f32 v[v_window+3], s[s_alpha_2], v[v_window+3]
.Lwithout_alpha:
    s_lshl_b32 s46, s[s_beta], 1
    s_cmp_eq_u32 s46, 0
    s_cbranch_scc1 .Lwithout_beta
    s_sub_u32 s47, s[s_ldc], 16
    s_cmp_lt_u32 s47, 0x1e1e1d1
    s_cselect_b32 s48, 1, 0
    s_cmp_eq_u32 s[s_rows_m], 16
    s_cselect_b32 s49, 1, 0
    s_and_b32 s50, s48, s49
    s_cmp_eq_u32 s50, 0
    s_cbranch_scc1 .Lc_edge
    s_lshl_b32 s52, s[s_ldc], 2
    s_mul_i32 s53, s[s_rows_n], s52
    s_mov_b32 s4, s[s_c_start]
    s_mov_b32 s5, s[s_c_start+1]
    s_mov_b32 s7, 0x20000
    s_mov_b32 s6, s53
    v_mul_lo_u32 v34, v[v_lane_column], s52
    v_lshl_add_u32 v35, v36, 4, v34
    s_mov_b32 s8, 0x80000000
    v_mov_b32 v37, s8
    v_cndmask_b32 v39, v37, v35, s[44:45]
    buffer_load_dwordx4 v[0:3], v39, s[4:7], 0 offen
    s_branch .Lc_edge_done
.Lc_edge:
    v_cmp_lt_u32 s[10:11], v[v_lane_column], s[s_rows_n]
    v_add_co_u32 v10, s[12:13], s[s_c_start], v42
    v_mov_b32 v12, s[s_c_start+1]
    s_nop 0
    v_addc_co_u32 v11, s[12:13], v12, 0, s[12:13]
    v_lshlrev_b32 v13, 2, v[v_lane_column]
    v_mad_u64_u32 v[14:15], s[14:15], v13, s[s_ldc], v[10:11]
    s_mov_b64 s[16:17], exec
    v_cmp_ge_i32 s[18:19], v5, 16
    s_and_b64 exec, s[18:19], s[10:11]
    global_load_dwordx4 v[0:3], v[14:15], off
    s_mov_b64 exec, s[16:17]
    v_subrev_u32 v16, 1, v5
    v_cmp_lt_u32 s[22:23], v16, 15
    s_cmp_eq_u64 s[22:23], 0
    s_cbranch_scc1 .Lall_whole.4
    v_subrev_u32 v17, 4, v5
    v_cmp_lt_u32 s[24:25], v17, 12
    s_and_b64 exec, s[24:25], s[10:11]
    global_load_dword v0, v[14:15], off
    s_mov_b64 exec, s[16:17]
    v_subrev_u32 v22, 8, v5
    v_cmp_lt_u32 s[26:27], v22, 8
    s_and_b64 exec, s[26:27], s[10:11]
    global_load_dword v1, v[14:15], off offset:4
    s_mov_b64 exec, s[16:17]
    v_subrev_u32 v23, 12, v5
    v_cmp_lt_u32 s[30:31], v23, 4
    s_and_b64 exec, s[30:31], s[10:11]
    global_load_dword v2, v[14:15], off offset:8
    s_mov_b64 exec, s[16:17]
.Lall_whole.4:
.Lc_edge_done:
    s_waitcnt vmcnt(0)
    v_fma_f32 v[v_window], v0, s[s_beta], v[v_window]
    v_fma_f32 v[v_window+1], v1, s[s_beta], v[v_window+1]
    v_fma_f32 v[v_window+2], v2, s[s_beta], v[v_window+2]
    v_fma_f32 v[v_window+3], v3, s[s_beta], v[v_window+3]
.Lwithout_beta:
    s_waitcnt vmcnt(0)
    v_add_f32 v[v_window], v[v_window], v6
    v_add_f32 v[v_window+1], v[v_window+1], v7
    v_add_f32 v[v_window+2], v[v_window+2], v8
    v_add_f32 v[v_window+3], v[v_window+3], v9
    v_mov_b32 v24, 0
    v_max_f32 v[v_window], v[v_window], v24
    v_max_f32 v[v_window+1], v[v_window+1], v24
    v_max_f32 v[v_window+2], v[v_window+2], v24
    v_max_f32 v[v_window+3], v[v_window+3], v24
    s_sub_u32 s32, s[s_ldd], 16
    s_cmp_lt_u32 s32, 0x1e1e1d1
    s_cselect_b32 s33, 1, 0
    s_cmp_eq_u32 s[s_rows_m], 16
    s_cselect_b32 s34, 1, 0
    s_and_b32 s35, s33, s34
    s_cmp_eq_u32 s35, 0
    s_cbranch_scc1 .Ld_edge
    s_lshl_b32 s37, s[s_ldd], 2
    s_mul_i32 s38, s[s_rows_n], s37
    s_mov_b32 s40, s[s_d_start]
    s_mov_b32 s41, s[s_d_start+1]
    s_mov_b32 s43, 0x20000
    s_mov_b32 s42, s38
    v_mul_lo_u32 v25, v[v_lane_column], s37
    v_lshl_add_u32 v26, v36, 4, v25
    s_mov_b32 s46, 0x80000000
    v_mov_b32 v27, s46
    v_cndmask_b32 v28, v27, v26, s[44:45]
    buffer_store_dwordx4 v[v_window:v_window+3], v28, s[40:43], 0 offen
    s_branch .Ld_edge_done
.Ld_edge:
    v_cmp_lt_u32 s[48:49], v[v_lane_column], s[s_rows_n]
    v_add_co_u32 v30, s[50:51], s[s_d_start], v42
    v_mov_b32 v32, s[s_d_start+1]
    s_nop 0
    v_addc_co_u32 v31, s[50:51], v32, 0, s[50:51]
    v_lshlrev_b32 v33, 2, v[v_lane_column]
    v_mad_u64_u32 v[34:35], s[52:53], v33, s[s_ldd], v[30:31]
    s_mov_b64 s[54:55], exec
    v_cmp_ge_i32 s[0:1], v5, 16
    s_and_b64 exec, s[0:1], s[48:49]
    global_store_dwordx4 v[34:35], v[v_window:v_window+3], off
    s_mov_b64 exec, s[54:55]
    v_subrev_u32 v36, 1, v5
    v_cmp_lt_u32 s[2:3], v36, 15
    s_cmp_eq_u64 s[2:3], 0
    s_cbranch_scc1 .Lall_whole.5
    v_subrev_u32 v37, 4, v5
    v_cmp_lt_u32 s[4:5], v37, 12
    s_and_b64 exec, s[4:5], s[48:49]
    global_store_dword v[34:35], v[v_window], off
    s_mov_b64 exec, s[54:55]
    v_subrev_u32 v38, 8, v5
    v_cmp_lt_u32 s[6:7], v38, 8
    s_and_b64 exec, s[6:7], s[48:49]
    global_store_dword v[34:35], v[v_window+1], off offset:4
    s_mov_b64 exec, s[54:55]
    v_subrev_u32 v39, 12, v5
    v_cmp_lt_u32 s[8:9], v39, 4
    s_and_b64 exec, s[8:9], s[48:49]
    global_store_dword v[34:35], v[v_window+2], off offset:8
    s_mov_b64 exec, s[54:55]
.Lall_whole.5:
.Ld_edge_done:
.Lnot_last:
    s_endpgm
.Lgemm_f16_to_f32_tn_16x16x256_end:
.size gemm_f16_to_f32_tn_16x16x256, .Lgemm_f16_to_f32_tn_16x16x256_end-gemm_f16_to_f32_tn_16x16x256

.rodata
.p2align 6
.amdhsa_kernel gemm_f16_to_f32_tn_16x16x256
    .amdhsa_group_segment_fixed_size 16384
    .amdhsa_private_segment_fixed_size 0
    .amdhsa_kernarg_size 152
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_system_sgpr_workgroup_id_x 1
    .amdhsa_system_sgpr_workgroup_id_y 1
    .amdhsa_system_sgpr_workgroup_id_z 0
    .amdhsa_system_vgpr_workitem_id 0
    .amdhsa_next_free_vgpr 48
    .amdhsa_next_free_sgpr 56
    .amdhsa_accum_offset 44
    .amdhsa_float_denorm_mode_32 3
    .amdhsa_float_denorm_mode_16_64 3
.end_amdhsa_kernel

.text
// Instruction prefetch reads past the end.
.p2alignl 6, 0xbf800000
.fill 256, 4, 0xbf800000

.amdgpu_metadata
---
amdhsa.version:
  - 1
  - 2
amdhsa.target: amdgcn-amd-amdhsa--gfx942
amdhsa.kernels:
  - .name: gemm_f16_to_f32_tn_16x16x256
    .symbol: gemm_f16_to_f32_tn_16x16x256.kd
    .kernarg_segment_size: 152
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 16384
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .max_flat_workgroup_size: 256
    .sgpr_count: 62
    .vgpr_count: 48
    .agpr_count: 4
    .args:
      - .name: m
        .offset: 0
        .size: 4
        .value_kind: by_value
      - .name: !str "n"
        .offset: 4
        .size: 4
        .value_kind: by_value
      - .name: k
        .offset: 8
        .size: 4
        .value_kind: by_value
      - .name: batch
        .offset: 12
        .size: 4
        .value_kind: by_value
      - .name: a
        .offset: 16
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: b
        .offset: 24
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: stride_a
        .offset: 32
        .size: 8
        .value_kind: by_value
      - .name: stride_b
        .offset: 40
        .size: 8
        .value_kind: by_value
      - .name: lda
        .offset: 48
        .size: 4
        .value_kind: by_value
      - .name: ldb
        .offset: 52
        .size: 4
        .value_kind: by_value
      - .name: alpha
        .offset: 56
        .size: 4
        .value_kind: by_value
      - .name: splits
        .offset: 60
        .size: 4
        .value_kind: by_value
      - .name: beta
        .offset: 64
        .size: 4
        .value_kind: by_value
      - .name: c
        .offset: 72
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: stride_c
        .offset: 80
        .size: 8
        .value_kind: by_value
      - .name: ldc
        .offset: 88
        .size: 4
        .value_kind: by_value
      - .name: bias
        .offset: 96
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: stride_bias
        .offset: 104
        .size: 8
        .value_kind: by_value
      - .name: d
        .offset: 112
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: stride_d
        .offset: 120
        .size: 8
        .value_kind: by_value
      - .name: ldd
        .offset: 128
        .size: 4
        .value_kind: by_value
      - .name: partials
        .offset: 136
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: flags
        .offset: 144
        .size: 8
        .value_kind: global_buffer
        .address_space: global
    .reqd_workgroup_size:
      - 256
      - 1
      - 1
...
.end_amdgpu_metadata
