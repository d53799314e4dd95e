// A GEMM for gfx942, written by gemmsmith. kernel.json says how to launch it.
//
// computes:   f16 x f16 -> f16, layout TN, sums in f32
// tile:       16x32x64 on 1x2 waves of 64
// work:       one workgroup for each tile
// multiplier: v_mfma_f32_16x16x16_f16, 1x1 fragments a wave
// feeds:      A staged, B staged
// LDS:        6,144 bytes in 1 buffer
// stores:     up to 8 bytes a lane

.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
.amdhsa_code_object_version 5

.set a_sums,        0
.set s_arguments,   0
.set s_c_start,     0
.set s_group_x,     2
.set s_c,           2
.set s_group_y,     3
.set s_m,           4
.set s_n,           5
.set s_k,           6
.set s_batch,       7
.set s_a,           8
.set s_b,           10
.set s_stride_a,    12
.set s_stride_b,    14
.set s_lda,         16
.set s_ldb,         17
.set s_alpha,       18
.set s_rows_n,      19
.set s_tiles_m,     20
.set s_stride_c,    20
.set s_tiles_n,     22
.set s_ldc,         22
.set s_a_buffer,    24
.set s_d,           24
.set s_stride_d,    26
.set s_ldd,         28
.set s_batch_index, 32
.set s_rows_m,      33
.set s_k_end,       35
.set s_first_m,     36
.set s_first_n,     37
.set s_tile,        38
.set s_a_span,      38
.set s_b_span,      39
.set s_k_wide_end,  40
.set s_k_ragged,    41
.set s_d_start,     42
.set s_k_beyond,    43
.set s_k_next,      44
.set s_b_buffer,    44
.set s_alpha_2,     45
.set s_k_first,     48
.set s_beta,        48
.set v_thread,      0
.set v_a_offset,    1
.set v_b_staged,    2
.set v_a_fragments, 10
.set v_lane_row,    17
.set v_b_fragments, 18
.set v_lane_column, 20
.set v_rows_left,   21
.set v_window,      22
.set v_a_staged,    26
.set v_b_offset,    30
.set v_b_offset_2,  31
.set v_a_read,      32
.set v_a_read_2,    33
.set v_a_write,     34
.set v_b_read,      35
.set v_b_read_2,    36
.set v_b_write,     37

.text
.globl gemm_f16_to_f16_tn_16x32x64
.protected gemm_f16_to_f16_tn_16x32x64
.p2align 8
.type gemm_f16_to_f16_tn_16x32x64,@function
gemm_f16_to_f16_tn_16x32x64:
    s_load_dwordx8 s[4:11], s[s_arguments:s_arguments+1], 0
    s_load_dwordx4 s[12:15], s[s_arguments:s_arguments+1], 32
    s_load_dwordx2 s[16:17], s[s_arguments:s_arguments+1], 48
    s_load_dword s18, s[s_arguments:s_arguments+1], 56

// Find this workgroup's tile
    s_waitcnt lgkmcnt(0)
    s_add_u32 s19, s[s_m], 15
    s_lshr_b32 s[s_tiles_m], s19, 4
    s_add_u32 s21, s[s_n], 31
    s_lshr_b32 s[s_tiles_n], s21, 5
    s_mul_i32 s23, s[s_tiles_m], s[s_tiles_n]
    s_mul_i32 s24, s23, s[s_batch]
    s_lshl_b32 s25, s[s_group_y], 21
    s_add_u32 s26, s[s_group_x], s25
    s_cmp_lt_u32 s26, s24
    s_cbranch_scc1 .Lin_range
    s_endpgm
.Lin_range:
    s_lshr_b32 s27, s26, 3
    s_and_b32 s28, s26, 7
    s_lshr_b32 s29, s24, 3
    s_and_b32 s30, s24, 7
    s_mul_i32 s31, s28, s29
    s_min_u32 s32, s28, s30
    s_add_u32 s33, s31, s32
    s_add_u32 s36, s33, s27
    s_mov_b32 s34, 0
    s_lshl_b32 s37, s[s_alpha], 1
    s_cmp_lg_u32 s37, 0
    s_cselect_b32 s[s_k_end], s[s_k], 0
    s_mov_b32 s[s_tile], s36
    s_mov_b32 s[s_batch_index], 0
    s_cmp_le_u32 s[s_batch], 1
    s_cbranch_scc1 .Lone_batch
    v_cvt_f32_u32 v1, s23
    v_rcp_iflag_f32 v2, v1
    s_nop 0
    v_mul_f32 v3, 0x4f7ffffe, v2
    v_cvt_u32_f32 v4, v3
    s_nop 0
    v_readfirstlane_b32 s39, v4
    s_sub_u32 s40, 0, s23
    s_mul_i32 s41, s39, s40
    s_mul_hi_u32 s42, s39, s41
    s_add_u32 s43, s39, s42
    s_mul_hi_u32 s44, s[s_tile], s43
    s_mul_i32 s45, s44, s23
    s_sub_u32 s46, s[s_tile], s45
    s_add_u32 s47, s44, 1
    s_cmp_ge_u32 s46, s23
    s_cselect_b32 s48, s47, s44
    s_sub_u32 s2, s46, s23
    s_cmp_ge_u32 s46, s23
    s_cselect_b32 s3, s2, s46
    s_add_u32 s19, s48, 1
    s_cmp_ge_u32 s3, s23
    s_cselect_b32 s21, s19, s48
    s_sub_u32 s24, s3, s23
    s_cmp_ge_u32 s3, s23
    s_cselect_b32 s25, s24, s3
    s_mov_b32 s[s_batch_index], s21
    s_mov_b32 s[s_tile], s25
.Lone_batch:
    s_lshr_b32 s26, s[s_tile], 3
    s_and_b32 s27, s[s_tile], 7
    s_min_u32 s28, s26, 0x1fffff
    v_cvt_f32_u32 v5, s[s_tiles_n]
    v_rcp_iflag_f32 v6, v5
    v_cvt_f32_u32 v7, s28
    v_add_f32 v8, 0.5, v7
    v_mul_f32 v9, v8, v6
    v_cvt_u32_f32 v10, v9
    s_nop 0
    v_readfirstlane_b32 s29, v10
    s_mov_b32 s30, s29
    s_cmp_lt_u32 s26, 0x200000
    s_cbranch_scc1 .Lsmall
    v_mul_f32 v11, 0x4f7ffffe, v6
    v_cvt_u32_f32 v12, v11
    s_nop 0
    v_readfirstlane_b32 s31, v12
    s_sub_u32 s33, 0, s[s_tiles_n]
    s_mul_i32 s36, s31, s33
    s_mul_hi_u32 s37, s31, s36
    s_add_u32 s38, s31, s37
    s_mul_hi_u32 s39, s26, s38
    s_mul_i32 s40, s39, s[s_tiles_n]
    s_sub_u32 s41, s26, s40
    s_add_u32 s42, s39, 1
    s_cmp_ge_u32 s41, s[s_tiles_n]
    s_cselect_b32 s43, s42, s39
    s_sub_u32 s44, s41, s[s_tiles_n]
    s_cmp_ge_u32 s41, s[s_tiles_n]
    s_cselect_b32 s45, s44, s41
    s_add_u32 s46, s43, 1
    s_cmp_ge_u32 s45, s[s_tiles_n]
    s_cselect_b32 s47, s46, s43
    s_mov_b32 s30, s47
.Lsmall:
    s_mul_i32 s48, s30, s[s_tiles_n]
    s_sub_u32 s2, s26, s48
    s_lshl_b32 s3, s30, 3
    s_lshl_b32 s19, s2, 3
    s_add_u32 s21, s19, s27
    s_mov_b32 s22, s2
    s_mov_b32 s23, s27
    s_sub_u32 s24, s[s_tiles_m], s3
    s_cmp_ge_u32 s24, 8
    s_cbranch_scc1 .Lwhole_band
    v_cvt_f32_u32 v13, s24
    v_rcp_iflag_f32 v14, v13
    s_nop 0
    v_mul_f32 v15, 0x4f7ffffe, v14
    v_cvt_u32_f32 v16, v15
    s_nop 0
    v_readfirstlane_b32 s25, v16
    s_sub_u32 s26, 0, s24
    s_mul_i32 s27, s25, s26
    s_mul_hi_u32 s28, s25, s27
    s_add_u32 s29, s25, s28
    s_mul_hi_u32 s30, s21, s29
    s_mul_i32 s31, s30, s24
    s_sub_u32 s33, s21, s31
    s_add_u32 s36, s30, 1
    s_cmp_ge_u32 s33, s24
    s_cselect_b32 s37, s36, s30
    s_sub_u32 s38, s33, s24
    s_cmp_ge_u32 s33, s24
    s_cselect_b32 s39, s38, s33
    s_add_u32 s40, s37, 1
    s_cmp_ge_u32 s39, s24
    s_cselect_b32 s41, s40, s37
    s_sub_u32 s42, s39, s24
    s_cmp_ge_u32 s39, s24
    s_cselect_b32 s43, s42, s39
    s_mov_b32 s22, s41
    s_mov_b32 s23, s43
.Lwhole_band:
    s_add_u32 s44, s3, s23
    s_lshl_b32 s[s_first_m], s44, 4
    s_sub_u32 s45, s[s_m], s[s_first_m]
    s_min_u32 s[s_rows_m], s45, 16
    s_lshl_b32 s[s_first_n], s22, 5
    s_sub_u32 s46, s[s_n], s[s_first_n]
    s_min_u32 s[s_rows_n], s46, 32

// Addresses of A
    s_mul_i32 s2, s[s_stride_a], s[s_batch_index]
    s_mul_hi_u32 s3, s[s_stride_a], s[s_batch_index]
    s_mul_i32 s20, s[s_stride_a+1], s[s_batch_index]
    s_add_u32 s3, s3, s20
    s_lshl_b64 s[22:23], s[2:3], 1
    s_add_u32 s24, s[s_a], s22
    s_addc_u32 s25, s[s_a+1], s23
    s_mul_i32 s26, s[s_first_m], s[s_lda]
    s_mul_hi_u32 s27, s[s_first_m], s[s_lda]
    s_lshl_b64 s[28:29], s[26:27], 1
    s_add_u32 s2, s24, s28
    s_addc_u32 s3, s25, s29
    s_lshl_b32 s30, s[s_lda], 1
    s_sub_u32 s31, s[s_rows_m], 1
    s_mul_i32 s39, s31, s30
    s_add_u32 s[s_a_span], s39, 128
    v_lshrrev_b32 v17, 3, v[v_thread]
    v_and_b32 v18, 7, v[v_thread]
    v_mul_lo_u32 v19, v17, s30
    v_lshl_add_u32 v[v_a_offset], v18, 4, v19

// Addresses of B
    s_mul_i32 s40, s[s_stride_b], s[s_batch_index]
    s_mul_hi_u32 s41, s[s_stride_b], s[s_batch_index]
    s_mul_i32 s42, s[s_stride_b+1], s[s_batch_index]
    s_add_u32 s41, s41, s42
    s_lshl_b64 s[44:45], s[40:41], 1
    s_add_u32 s46, s[s_b], s44
    s_addc_u32 s47, s[s_b+1], s45
    s_mul_i32 s20, s[s_first_n], s[s_ldb]
    s_mul_hi_u32 s21, s[s_first_n], s[s_ldb]
    s_lshl_b64 s[22:23], s[20:21], 1
    s_add_u32 s20, s46, s22
    s_addc_u32 s21, s47, s23
    s_lshl_b32 s24, s[s_ldb], 1
    s_sub_u32 s25, s[s_rows_n], 1
    s_mul_i32 s26, s25, s24
    s_add_u32 s[s_b_span], s26, 128
    v_lshrrev_b32 v20, 3, v[v_thread]
    v_and_b32 v21, 7, v[v_thread]
    v_mul_lo_u32 v22, v20, s24
    v_lshl_add_u32 v[v_b_offset], v21, 4, v22
    s_lshl_b32 s27, s24, 4
    v_add_u32 v[v_b_offset_2], s27, v[v_b_offset]

// Divide K into whole tiles and ragged ones
    s_cmp_le_u32 s[s_lda], 0x3fffffc
    s_cselect_b32 s28, s[s_k_end], 0
    s_cmp_le_u32 s[s_ldb], 0x1fffffe
    s_cselect_b32 s29, s[s_k_end], 0
    s_min_u32 s30, s28, s29
    s_and_b32 s31, s30, 0xffffffc0
    s_max_u32 s[s_k_wide_end], s31, 0
    s_max_u32 s[s_k_ragged], s31, 0
.Lsweep:
    s_cmp_lt_u32 s[s_k_ragged], s[s_k_end]
    s_cselect_b32 s42, 1, 0
    s_cmp_eq_u32 s[s_k_wide_end], 0
    s_cselect_b32 s43, 1, 0
    s_or_b32 s47, s42, s43
    s_cmp_lg_u32 s47, 0
    s_cselect_b32 s[s_k_first], s[s_k_ragged], 0
    s_mov_b32 s45, 64
    s_cmp_lg_u32 s47, 0
    s_cselect_b32 s[s_k_next], s34, s45
    s_add_u32 s[s_k_ragged], s[s_k_ragged], 64
    s_mov_b32 s42, s[s_k_ragged]
    s_sub_u32 s46, s[s_k_wide_end], s[s_k_next]
    s_cmp_ge_u32 s[s_k_ragged], s[s_k_end]
    s_cselect_b32 s22, s46, 0
    s_mov_b32 s[s_k_beyond], s22
    s_add_u32 s45, s[s_k_wide_end], 64
    s_mov_b32 s46, s[s_k_ragged]

// Fetch the first tile
    s_mul_i32 s22, s[s_k_first], 2
    s_mul_hi_u32 s23, s[s_k_first], 2
    s_add_u32 s24, s22, s2
    s_addc_u32 s25, s23, s3
    s_cmp_eq_u32 s47, 0
    s_cbranch_scc1 .La_whole
    s_sub_u32 s26, s[s_k_end], s[s_k_first]
    s_min_u32 s27, s26, 64
    s_lshl_b32 s28, s27, 1
    v_lshrrev_b32 v23, 3, v[v_thread]
    v_and_b32 v24, 7, v[v_thread]
    v_lshlrev_b32 v25, 4, v24
    s_waitcnt vmcnt(1)
    v_mov_b32 v[v_a_staged], 0
    v_mov_b32 v[v_a_staged+1], 0
    v_mov_b32 v[v_a_staged+2], 0
    v_mov_b32 v[v_a_staged+3], 0
    v_add_co_u32 v32, s[30:31], s24, v25
    v_mov_b32 v34, s25
    s_nop 0
    v_addc_co_u32 v33, s[30:31], v34, 0, s[30:31]
    v_lshlrev_b32 v35, 1, v23
    v_mad_u64_u32 v[36:37], s[26:27], v35, s[s_lda], v[32:33]
    v_sub_u32 v10, s28, v25
    v_cmp_lt_u32 s[28:29], v23, s[s_rows_m]
    s_mov_b64 s[26:27], exec
    v_cmp_ge_i32 s[30:31], v10, 16
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_dwordx4 v[v_a_staged:v_a_staged+3], v[36:37], off
    s_mov_b64 exec, s[26:27]
    v_subrev_u32 v11, 1, v10
    v_cmp_lt_u32 s[30:31], v11, 15
    s_cmp_eq_u64 s[30:31], 0
    s_cbranch_scc1 .Lall_whole
    v_subrev_u32 v12, 4, v10
    v_cmp_lt_u32 s[30:31], v12, 12
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_dword v[v_a_staged], v[36:37], off
    s_mov_b64 exec, s[26:27]
    v_subrev_u32 v13, 2, v10
    v_cmp_lt_u32 s[30:31], v13, 2
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_ushort v[v_a_staged], v[36:37], off
    s_mov_b64 exec, s[26:27]
    v_subrev_u32 v14, 8, v10
    v_cmp_lt_u32 s[30:31], v14, 8
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_dword v[v_a_staged+1], v[36:37], off offset:4
    s_mov_b64 exec, s[26:27]
    v_subrev_u32 v15, 6, v10
    v_cmp_lt_u32 s[30:31], v15, 2
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_ushort v[v_a_staged+1], v[36:37], off offset:4
    s_mov_b64 exec, s[26:27]
    v_subrev_u32 v16, 12, v10
    v_cmp_lt_u32 s[30:31], v16, 4
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_dword v[v_a_staged+2], v[36:37], off offset:8
    s_mov_b64 exec, s[26:27]
    v_subrev_u32 v17, 10, v10
    v_cmp_lt_u32 s[30:31], v17, 2
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_ushort v[v_a_staged+2], v[36:37], off offset:8
    s_mov_b64 exec, s[26:27]
    v_subrev_u32 v18, 14, v10
    v_cmp_lt_u32 s[30:31], v18, 2
    s_and_b64 exec, s[30:31], s[28:29]
    global_load_ushort v[v_a_staged+3], v[36:37], off offset:12
    s_mov_b64 exec, s[26:27]
.Lall_whole:
    s_branch .La_whole_done
.La_whole:
    s_mov_b32 s28, s24
    s_mov_b32 s29, s25
    s_mov_b32 s31, 0x20000
    s_mov_b32 s30, s[s_a_span]
    buffer_load_dwordx4 v[v_a_staged:v_a_staged+3], v[v_a_offset], s[28:31], 0 offen
.La_whole_done:
    s_add_u32 s24, s22, s20
    s_addc_u32 s25, s23, s21
    s_cmp_eq_u32 s47, 0
    s_cbranch_scc1 .Lb_whole
    s_sub_u32 s26, s[s_k_end], s[s_k_first]
    s_min_u32 s27, s26, 64
    s_lshl_b32 s28, s27, 1
    v_lshrrev_b32 v19, 3, v[v_thread]
    v_and_b32 v20, 7, v[v_thread]
    v_lshlrev_b32 v21, 4, v20
    s_waitcnt vmcnt(3)
    v_mov_b32 v[v_b_staged], 0
    v_mov_b32 v[v_b_staged+1], 0
    v_mov_b32 v[v_b_staged+2], 0
    v_mov_b32 v[v_b_staged+3], 0
    v_add_co_u32 v22, s[30:31], s24, v21
    v_mov_b32 v24, s25
    s_nop 0
    v_addc_co_u32 v23, s[30:31], v24, 0, s[30:31]
    v_lshlrev_b32 v25, 1, v19
    v_mad_u64_u32 v[32:33], s[22:23], v25, s[s_ldb], v[22:23]
    v_sub_u32 v34, s28, v21
    v_cmp_lt_u32 s[26:27], v19, s[s_rows_n]
    v_add_u32 v35, 16, v19
    s_waitcnt vmcnt(1)
    v_mov_b32 v[v_b_staged+4], 0
    v_mov_b32 v[v_b_staged+5], 0
    v_mov_b32 v[v_b_staged+6], 0
    v_mov_b32 v[v_b_staged+7], 0
    v_lshlrev_b32 v36, 1, v35
    v_mad_u64_u32 v[10:11], s[28:29], v36, s[s_ldb], v[22:23]
    v_cmp_lt_u32 s[30:31], v35, s[s_rows_n]
    s_mov_b64 s[22:23], exec
    v_cmp_ge_i32 s[28:29], v34, 16
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_dwordx4 v[v_b_staged:v_b_staged+3], v[32:33], off
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[10:11], off
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v12, 1, v34
    v_cmp_lt_u32 s[28:29], v12, 15
    s_cmp_eq_u64 s[28:29], 0
    s_cbranch_scc1 .Lall_whole.2
    v_subrev_u32 v13, 4, v34
    v_cmp_lt_u32 s[28:29], v13, 12
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_dword v[v_b_staged], v[32:33], off
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_dword v[v_b_staged+4], v[10:11], off
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v14, 2, v34
    v_cmp_lt_u32 s[28:29], v14, 2
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_ushort v[v_b_staged], v[32:33], off
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_ushort v[v_b_staged+4], v[10:11], off
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v15, 8, v34
    v_cmp_lt_u32 s[28:29], v15, 8
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_dword v[v_b_staged+1], v[32:33], off offset:4
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_dword v[v_b_staged+5], v[10:11], off offset:4
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v16, 6, v34
    v_cmp_lt_u32 s[28:29], v16, 2
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_ushort v[v_b_staged+1], v[32:33], off offset:4
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_ushort v[v_b_staged+5], v[10:11], off offset:4
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v17, 12, v34
    v_cmp_lt_u32 s[28:29], v17, 4
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_dword v[v_b_staged+2], v[32:33], off offset:8
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_dword v[v_b_staged+6], v[10:11], off offset:8
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v18, 10, v34
    v_cmp_lt_u32 s[28:29], v18, 2
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_ushort v[v_b_staged+2], v[32:33], off offset:8
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_ushort v[v_b_staged+6], v[10:11], off offset:8
    s_mov_b64 exec, s[22:23]
    v_subrev_u32 v19, 14, v34
    v_cmp_lt_u32 s[28:29], v19, 2
    s_and_b64 exec, s[28:29], s[26:27]
    global_load_ushort v[v_b_staged+3], v[32:33], off offset:12
    s_and_b64 exec, s[28:29], s[30:31]
    global_load_ushort v[v_b_staged+7], v[10:11], off offset:12
    s_mov_b64 exec, s[22:23]
.Lall_whole.2:
    s_branch .Lb_whole_done
.Lb_whole:
    s_mov_b32 s28, s24
    s_mov_b32 s29, s25
    s_mov_b32 s31, 0x20000
    s_mov_b32 s30, s[s_b_span]
    buffer_load_dwordx4 v[v_b_staged:v_b_staged+3], v[v_b_offset], s[28:31], 0 offen
    buffer_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[v_b_offset_2], s[28:31], 0 offen

// While it is on its way: clear the sums, and find each lane's places in LDS
.Lb_whole_done:
    s_cmp_lg_u32 s46, s45
    s_cbranch_scc1 .Lsums_begun
    v_accvgpr_write_b32 a[a_sums], 0
    v_accvgpr_write_b32 a[a_sums+1], 0
    v_accvgpr_write_b32 a[a_sums+2], 0
    v_accvgpr_write_b32 a[a_sums+3], 0
.Lsums_begun:
    v_and_b32 v20, 15, v[v_thread]
    v_lshlrev_b32 v21, 7, v20
    v_bfe_u32 v22, v[v_thread], 4, 2
    v_lshl_add_u32 v23, v22, 4, v21
    v_lshrrev_b32 v24, 2, v23
    v_and_b32 v25, 96, v24
    v_xor_b32 v[v_a_read], v23, v25
    v_xor_b32 v[v_a_read_2], 64, v[v_a_read]
    v_lshlrev_b32 v35, 4, v[v_thread]
    v_lshrrev_b32 v36, 2, v35
    v_and_b32 v37, 96, v36
    v_xor_b32 v[v_a_write], v35, v37
    s_mul_i32 s46, s[s_k_next], 2
    s_mul_hi_u32 s47, s[s_k_next], 2
    s_add_u32 s22, s46, s2
    s_addc_u32 s23, s47, s3
    s_mov_b32 s[s_a_buffer], s22
    s_mov_b32 s[s_a_buffer+1], s23
    s_mov_b32 s[s_a_buffer+3], 0x20000
    s_mov_b32 s[s_a_buffer+2], s[s_a_span]
    v_lshrrev_b32 v10, 6, v[v_thread]
    v_lshl_add_u32 v11, v10, 11, v23
    v_lshrrev_b32 v12, 2, v11
    v_and_b32 v13, 96, v12
    v_xor_b32 v14, v11, v13
    v_add_u32 v[v_b_read], 2048, v14
    v_xor_b32 v15, 64, v14
    v_add_u32 v[v_b_read_2], 2048, v15
    v_add_u32 v[v_b_write], 2048, v[v_a_write]
    s_add_u32 s28, s46, s20
    s_addc_u32 s29, s47, s21
    s_mov_b32 s[s_b_buffer], s28
    s_mov_b32 s[s_b_buffer+1], s29
    s_mov_b32 s[s_b_buffer+3], 0x20000
    s_mov_b32 s[s_b_buffer+2], s[s_b_span]

// Fill the pipeline
    s_waitcnt vmcnt(1)
    ds_write_b128 v[v_b_write], v[v_b_staged:v_b_staged+3]
    s_cmp_gt_i32 s[s_k_beyond], 0
    s_cselect_b32 s[s_b_buffer+2], s[s_b_span], 0
    buffer_load_dwordx4 v[v_b_staged:v_b_staged+3], v[v_b_offset], s[s_b_buffer:s_b_buffer+3], 0 offen
    ds_write_b128 v[v_a_write], v[v_a_staged:v_a_staged+3]
    s_cmp_gt_i32 s[s_k_beyond], 0
    s_cselect_b32 s[s_a_buffer+2], s[s_a_span], 0
    buffer_load_dwordx4 v[v_a_staged:v_a_staged+3], v[v_a_offset], s[s_a_buffer:s_a_buffer+3], 0 offen
    s_add_u32 s[s_a_buffer], s[s_a_buffer], 128
    s_addc_u32 s[s_a_buffer+1], s[s_a_buffer+1], 0
    s_waitcnt vmcnt(2)
    ds_write_b128 v[v_b_write], v[v_b_staged+4:v_b_staged+7] offset:2048
    buffer_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[v_b_offset_2], s[s_b_buffer:s_b_buffer+3], 0 offen
    s_add_u32 s[s_b_buffer], s[s_b_buffer], 128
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
    s_waitcnt vmcnt(2)
    ds_write_b128 v[v_b_write], v[v_b_staged:v_b_staged+3]
    s_cmp_gt_i32 s[s_k_beyond], 64
    s_cselect_b32 s[s_b_buffer+2], s[s_b_span], 0
    buffer_load_dwordx4 v[v_b_staged:v_b_staged+3], v[v_b_offset], s[s_b_buffer:s_b_buffer+3], 0 offen
    s_waitcnt vmcnt(2)
    ds_write_b128 v[v_a_write], v[v_a_staged:v_a_staged+3]
    s_cselect_b32 s[s_a_buffer+2], s[s_a_span], 0
    buffer_load_dwordx4 v[v_a_staged:v_a_staged+3], v[v_a_offset], s[s_a_buffer:s_a_buffer+3], 0 offen
    s_add_u32 s[s_a_buffer], s[s_a_buffer], 128
    s_addc_u32 s[s_a_buffer+1], s[s_a_buffer+1], 0
    s_waitcnt vmcnt(2)
    ds_write_b128 v[v_b_write], v[v_b_staged+4:v_b_staged+7] offset:2048
    buffer_load_dwordx4 v[v_b_staged+4:v_b_staged+7], v[v_b_offset_2], s[s_b_buffer:s_b_buffer+3], 0 offen
    s_add_u32 s[s_b_buffer], s[s_b_buffer], 128
    s_addc_u32 s[s_b_buffer+1], s[s_b_buffer+1], 0
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // the next tile is in LDS
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments:v_a_fragments+1], v[v_b_fragments:v_b_fragments+1], a[a_sums:a_sums+3]
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments+2:v_a_fragments+3], v[v_b_fragments+2:v_b_fragments+3], a[a_sums:a_sums+3]
    ds_read_b128 v[v_a_fragments:v_a_fragments+3], v[v_a_read]
    ds_read_b128 v[v_b_fragments:v_b_fragments+3], v[v_b_read]
    s_sub_u32 s[s_k_beyond], s[s_k_beyond], 64
    s_cmp_gt_i32 s[s_k_beyond], 0xffffffc0
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments+4:v_a_fragments+5], v[v_b_fragments+4:v_b_fragments+5], a[a_sums:a_sums+3]
    v_mfma_f32_16x16x16_f16 a[a_sums:a_sums+3], v[v_a_fragments+6:v_a_fragments+7], v[v_b_fragments+6:v_b_fragments+7], a[a_sums:a_sums+3]
    s_cbranch_scc1 .Lmain_loop
.Lmain_loop_done:
    s_cmp_ge_u32 s42, s[s_k_end]
    s_cbranch_scc1 .Lsweep_done
    s_waitcnt lgkmcnt(0)
    s_barrier                                                           // the next sweep fills LDS afresh
    s_branch .Lsweep

// Epilogue, a column of fragments at a time
.Lsweep_done:
    s_load_dword s[s_beta], s[s_arguments:s_arguments+1], 60
    s_load_dwordx2 s[s_c:s_c+1], s[s_arguments:s_arguments+1], 64
    s_load_dwordx2 s[s_stride_c:s_stride_c+1], s[s_arguments:s_arguments+1], 72
    s_load_dword s[s_ldc], s[s_arguments:s_arguments+1], 80
    s_load_dwordx2 s[s_d:s_d+1], s[s_arguments:s_arguments+1], 88
    s_load_dwordx2 s[s_stride_d:s_stride_d+1], s[s_arguments:s_arguments+1], 96
    s_load_dword s[s_ldd], s[s_arguments:s_arguments+1], 104
    v_bfe_u32 v16, v[v_thread], 4, 2
    v_lshlrev_b32 v[v_lane_row], 2, v16
    s_waitcnt lgkmcnt(0)
    v_and_b32 v18, 15, v[v_thread]
    v_lshrrev_b32 v19, 6, v[v_thread]
    v_lshl_add_u32 v[v_lane_column], v19, 4, v18
    v_sub_u32 v[v_rows_left], s[s_rows_m], v[v_lane_row]
    s_mul_i32 s30, s[s_stride_c], s[s_batch_index]
    s_mul_hi_u32 s31, s[s_stride_c], s[s_batch_index]
    s_mul_i32 s34, s[s_stride_c+1], s[s_batch_index]
    s_add_u32 s31, s31, s34
    s_lshl_b64 s[38:39], s[30:31], 1
    s_add_u32 s40, s[s_c], s38
    s_addc_u32 s41, s[s_c+1], s39
    s_mul_i32 s42, s[s_first_n], s[s_ldc]
    s_mul_hi_u32 s43, s[s_first_n], s[s_ldc]
    s_add_u32 s44, s42, s[s_first_m]
    s_addc_u32 s45, s43, 0
    s_lshl_b64 s[46:47], s[44:45], 1
    s_add_u32 s[s_c_start], s40, s46
    s_addc_u32 s[s_c_start+1], s41, s47
    s_mul_i32 s2, s[s_stride_d], s[s_batch_index]
    s_mul_hi_u32 s3, s[s_stride_d], s[s_batch_index]
    s_mul_i32 s20, s[s_stride_d+1], s[s_batch_index]
    s_add_u32 s3, s3, s20
    s_lshl_b64 s[26:27], s[2:3], 1
    s_add_u32 s30, s[s_d], s26
    s_addc_u32 s31, s[s_d+1], s27
    s_mul_i32 s34, s[s_first_n], s[s_ldd]
    s_mul_hi_u32 s35, s[s_first_n], s[s_ldd]
    s_add_u32 s38, s34, s[s_first_m]
    s_addc_u32 s39, s35, 0
    s_lshl_b64 s[40:41], s[38:39], 1
    s_add_u32 s[s_d_start], s30, s40
    s_addc_u32 s[s_d_start+1], s31, s41
    s_cmp_lg_u32 s[s_k], 0
    s_cselect_b32 s44, s[s_alpha], 0
    s_mov_b32 s[s_alpha_2], s44
    v_accvgpr_read_b32 v[v_window], a[a_sums]
    v_accvgpr_read_b32 v[v_window+1], a[a_sums+1]
    v_accvgpr_read_b32 v[v_window+2], a[a_sums+2]
    v_accvgpr_read_b32 v[v_window+3], a[a_sums+3]
.Lcolumns_done:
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
    s_cmp_lt_u32 s47, 0x1f07c0f
    s_cselect_b32 s2, 1, 0
    s_cmp_eq_u32 s[s_rows_m], 16
    s_cselect_b32 s3, 1, 0
    s_and_b32 s4, s2, s3
    s_cmp_eq_u32 s4, 0
    s_cbranch_scc1 .Lc_edge
    s_lshl_b32 s5, s[s_ldc], 1
    s_mul_i32 s6, s[s_rows_n], s5
    s_mov_b32 s8, s[s_c_start]
    s_mov_b32 s9, s[s_c_start+1]
    s_mov_b32 s11, 0x20000
    s_mov_b32 s10, s6
    s_waitcnt vmcnt(1)
    v_mul_lo_u32 v26, v[v_lane_column], s5
    v_lshl_add_u32 v27, v16, 3, v26
    buffer_load_dwordx2 v[28:29], v27, s[8:11], 0 offen
    s_branch .Lc_edge_done
.Lc_edge:
    v_lshlrev_b32 v30, 1, v[v_rows_left]
    v_cmp_lt_u32 s[12:13], v[v_lane_column], s[s_rows_n]
    v_lshlrev_b32 v31, 3, v16
    v_add_co_u32 v32, s[14:15], s[s_c_start], v31
    v_mov_b32 v34, s[s_c_start+1]
    s_nop 0
    v_addc_co_u32 v33, s[14:15], v34, 0, s[14:15]
    v_lshlrev_b32 v35, 1, v[v_lane_column]
    v_mad_u64_u32 v[36:37], s[16:17], v35, s[s_ldc], v[32:33]
    s_mov_b64 s[20:21], exec
    v_cmp_ge_i32 s[22:23], v30, 8
    s_and_b64 exec, s[22:23], s[12:13]
    global_load_dwordx2 v[28:29], v[36:37], off
    s_mov_b64 exec, s[20:21]
    v_subrev_u32 v0, 1, v30
    v_cmp_lt_u32 s[24:25], v0, 7
    s_cmp_eq_u64 s[24:25], 0
    s_cbranch_scc1 .Lall_whole.3
    v_subrev_u32 v1, 4, v30
    v_cmp_lt_u32 s[26:27], v1, 4
    s_and_b64 exec, s[26:27], s[12:13]
    global_load_dword v28, v[36:37], off
    s_mov_b64 exec, s[20:21]
    s_waitcnt vmcnt(2)
    v_subrev_u32 v2, 2, v30
    v_cmp_lt_u32 s[30:31], v2, 2
    s_and_b64 exec, s[30:31], s[12:13]
    global_load_ushort v28, v[36:37], off
    s_mov_b64 exec, s[20:21]
    v_subrev_u32 v3, 6, v30
    v_cmp_lt_u32 s[34:35], v3, 2
    s_and_b64 exec, s[34:35], s[12:13]
    global_load_ushort v29, v[36:37], off offset:4
    s_mov_b64 exec, s[20:21]
.Lall_whole.3:
.Lc_edge_done:
    s_waitcnt vmcnt(0)
    v_cvt_f32_f16 v4, v28
    v_lshrrev_b32 v5, 16, v28
    v_cvt_f32_f16 v6, v5
    v_cvt_f32_f16 v7, v29
    v_lshrrev_b32 v8, 16, v29
    v_cvt_f32_f16 v9, v8
    v_fma_f32 v[v_window], v4, s[s_beta], v[v_window]
    v_fma_f32 v[v_window+1], v6, s[s_beta], v[v_window+1]
    v_fma_f32 v[v_window+2], v7, s[s_beta], v[v_window+2]
    v_fma_f32 v[v_window+3], v9, s[s_beta], v[v_window+3]
.Lwithout_beta:
    v_cvt_f16_f32 v10, v[v_window]
    v_cvt_f16_f32 v11, v[v_window+1]
    v_pack_b32_f16 v12, v10, v11
    v_cvt_f16_f32 v14, v[v_window+2]
    v_cvt_f16_f32 v15, v[v_window+3]
    v_pack_b32_f16 v13, v14, v15
    s_sub_u32 s36, s[s_ldd], 16
    s_cmp_lt_u32 s36, 0x1f07c0f
    s_cselect_b32 s37, 1, 0
    s_cmp_eq_u32 s[s_rows_m], 16
    s_cselect_b32 s38, 1, 0
    s_and_b32 s39, s37, s38
    s_cmp_eq_u32 s39, 0
    s_cbranch_scc1 .Ld_edge
    s_lshl_b32 s40, s[s_ldd], 1
    s_mul_i32 s41, s[s_rows_n], s40
    s_mov_b32 s44, s[s_d_start]
    s_mov_b32 s45, s[s_d_start+1]
    s_mov_b32 s47, 0x20000
    s_mov_b32 s46, s41
    v_mul_lo_u32 v17, v[v_lane_column], s40
    v_lshl_add_u32 v18, v16, 3, v17
    buffer_store_dwordx2 v[12:13], v18, s[44:47], 0 offen
    s_branch .Ld_edge_done
.Ld_edge:
    v_lshlrev_b32 v19, 1, v[v_rows_left]
    v_cmp_lt_u32 s[0:1], v[v_lane_column], s[s_rows_n]
    v_lshlrev_b32 v21, 3, v16
    v_add_co_u32 v22, s[2:3], s[s_d_start], v21
    v_mov_b32 v24, s[s_d_start+1]
    s_nop 0
    v_addc_co_u32 v23, s[2:3], v24, 0, s[2:3]
    v_lshlrev_b32 v25, 1, v[v_lane_column]
    s_waitcnt vmcnt(1)
    v_mad_u64_u32 v[26:27], s[4:5], v25, s[s_ldd], v[22:23]
    s_mov_b64 s[6:7], exec
    v_cmp_ge_i32 s[8:9], v19, 8
    s_and_b64 exec, s[8:9], s[0:1]
    global_store_dwordx2 v[26:27], v[12:13], off
    s_mov_b64 exec, s[6:7]
    v_subrev_u32 v28, 1, v19
    v_cmp_lt_u32 s[10:11], v28, 7
    s_cmp_eq_u64 s[10:11], 0
    s_cbranch_scc1 .Lall_whole.4
    v_subrev_u32 v29, 4, v19
    v_cmp_lt_u32 s[12:13], v29, 4
    s_and_b64 exec, s[12:13], s[0:1]
    global_store_dword v[26:27], v12, off
    s_mov_b64 exec, s[6:7]
    v_subrev_u32 v30, 2, v19
    v_cmp_lt_u32 s[14:15], v30, 2
    s_and_b64 exec, s[14:15], s[0:1]
    global_store_short v[26:27], v12, off
    s_mov_b64 exec, s[6:7]
    v_subrev_u32 v31, 6, v19
    v_cmp_lt_u32 s[16:17], v31, 2
    s_and_b64 exec, s[16:17], s[0:1]
    global_store_short v[26:27], v13, off offset:4
    s_mov_b64 exec, s[6:7]
.Lall_whole.4:
.Ld_edge_done:
    s_endpgm
.Lgemm_f16_to_f16_tn_16x32x64_end:
.size gemm_f16_to_f16_tn_16x32x64, .Lgemm_f16_to_f16_tn_16x32x64_end-gemm_f16_to_f16_tn_16x32x64

.rodata
.p2align 6
.amdhsa_kernel gemm_f16_to_f16_tn_16x32x64
    .amdhsa_group_segment_fixed_size 6144
    .amdhsa_private_segment_fixed_size 0
    .amdhsa_kernarg_size 108
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_system_sgpr_workgroup_id_x 1
    .amdhsa_system_sgpr_workgroup_id_y 1
    .amdhsa_system_sgpr_workgroup_id_z 0
    .amdhsa_system_vgpr_workitem_id 0
    .amdhsa_next_free_vgpr 44
    .amdhsa_next_free_sgpr 49
    .amdhsa_accum_offset 40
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
  - .name: gemm_f16_to_f16_tn_16x32x64
    .symbol: gemm_f16_to_f16_tn_16x32x64.kd
    .kernarg_segment_size: 108
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 6144
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .max_flat_workgroup_size: 128
    .sgpr_count: 55
    .vgpr_count: 44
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
      - .name: beta
        .offset: 60
        .size: 4
        .value_kind: by_value
      - .name: c
        .offset: 64
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: stride_c
        .offset: 72
        .size: 8
        .value_kind: by_value
      - .name: ldc
        .offset: 80
        .size: 4
        .value_kind: by_value
      - .name: d
        .offset: 88
        .size: 8
        .value_kind: global_buffer
        .address_space: global
      - .name: stride_d
        .offset: 96
        .size: 8
        .value_kind: by_value
      - .name: ldd
        .offset: 104
        .size: 4
        .value_kind: by_value
    .reqd_workgroup_size:
      - 128
      - 1
      - 1
...
.end_amdgpu_metadata
