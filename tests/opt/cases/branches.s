# RUN: opt --arch gfx942 %s --passes branches
# SCC is live at the label, so the long form keeps it.
s_cbranch_vccz far
s_endpgm
.fill 40000, 4, 0xbf800000
far:
s_cselect_b32 s2, s0, s1
s_store_dword s2, s[0:1], 0
s_endpgm
# CHECK-NEXT: s_cbranch_vccnz .Lfar0_skip
# CHECK-NEXT: s_cselect_b32 s4, 1, 0
# CHECK-NEXT: s_getpc_b64 s[2:3]
# CHECK-NEXT: .Lfar0:
# CHECK-NEXT: s_add_u32 s2, s2, (far-.Lfar0)&0xffffffff
# CHECK: s_cmp_lg_u32 s4, 0
# CHECK-NEXT: s_setpc_b64 s[2:3]
# CHECK-NEXT: .Lfar0_skip:
