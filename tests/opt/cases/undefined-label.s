# RUN: opt --arch gfx942 %s --passes dead-code
v_mov_b32 v1, 1
s_cbranch_scc1 elsewhere
v_mov_b32 v2, 2
s_endpgm
# CHECK: elsewhere is not defined, so everything is taken to be live there
# CHECK-NEXT: v_mov_b32 v1, 1
# CHECK-NOT: v_mov_b32 v2
