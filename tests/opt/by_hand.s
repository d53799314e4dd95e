// Two kernels, written with as much of the assembler's syntax as people use.
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
# A hash comment.
.set sum, 4          ; a semicolon comment
.equ step, 1 << 2 + 1
width = 16
/* A comment
   over two lines. */

.macro ADD dst:req, a, b=1.0
    v_add_f32 v[\dst], \a, \b // from a macro
.endm
.macro SPIN count, rest:vararg
    s_mov_b32 s8, \count
spin\@:
    s_sub_u32 s8, s8, 1
    s_cbranch_scc0 spin\@
    .ifnb \rest
    v_mov_b32 \rest
    .endif
.endm

.text
.globl first
.p2align 8
.type first,@function
first:  s_load_dwordx2 s[4:5], s[0:1], 0x0
    V_LSHLREV_B32 v1, 2, /* in the middle */ v0
    s_waitcnt lgkmcnt(0) & vmcnt(width - 16)
    global_load_dwordx2 v[sum : sum + 1], v1, s[4:5] offset: 4 * step
    s_waitcnt 0
    ADD sum+1, v[sum+1], -|v[sum]|
    ADD b=2.0, dst=sum, a=v[sum]
.rept 2
    v_fma_f32 v6, neg(v4), abs(v5), 0.5 clamp mul:2
    .set sum, sum + 2
    v_mov_b32 v[sum], 0x3f800000
.endr
.if .amdgcn.gfx_generation_number == 9 && width > 8
    v_mov_b32_dpp v7, v6 quad_perm:[1, 0, 3, 2] row_mask:0xf bank_mask:0xf
.elseif 1
    .error "not taken"
.else
    not even an instruction
.endif
.irpc n, 23
    v_add_u32_sdwa v\n, sext(v1), v2 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_0
.endr
    SPIN 3, v9, -1
    SPIN 2
1:  v_pk_mul_f32 v[2:3], v[4:5], v[6:7] op_sel_hi:[1,0]
    s_cbranch_execz 1f
    s_cbranch_vccz 1b
1:
    v_mfma_f32_16x16x16f16 acc[0:3], [v2,v3], v[4:5], a[0:3]
    s_getreg_b32 s9, hwreg(HW_REG_MODE, 0, width)
    buffer_store_dword v7, v1, s[4:7], 0, offen offset:width sc0 nt
    s_endpgm
.set sum, UNDEF

.globl second
.p2align 8
.type second,@function
second:
    .long 0xbf800000
    s_endpgm

.section .rodata,"a",@progbits
.irp name, first, second
.p2align 6
.amdhsa_kernel \name
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_next_free_vgpr width + 4 // lanes
    .amdhsa_next_free_sgpr 16
    .amdhsa_accum_offset width
.end_amdhsa_kernel
.endr

.amdgpu_metadata
---
custom.config:
  Tile: [64, 0x40]
  Flags: {DirectToLds: false, Name: !str 12, Ratio: 1.5, Word: 'a b: c', Empty: []}
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: first
    .symbol: 'first.kd'
    .args:
      - {.name: out, .size: 8, .offset: 0, .value_kind: global_buffer, .address_space: global}
    .kernarg_segment_size: 8
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .max_flat_workgroup_size: 64
    .sgpr_count: 16
    .vgpr_count: 20
...
.end_amdgpu_metadata
