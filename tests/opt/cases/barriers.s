# RUN: opt --arch gfx1250 %s --passes barriers
# Of two barriers with no access between them the second stays, behind the wait.
# CHECK: ds_store_b32
# CHECK-NEXT: v_mov_b32
# CHECK-NEXT: s_wait_dscnt 0
# CHECK-NEXT: s_barrier_signal
# CHECK-NEXT: s_barrier_wait
# CHECK-NEXT: s_barrier_signal
# CHECK-NEXT: ds_load_b32
# CHECK-NEXT: s_barrier_wait
ds_store_b32 v0, v1
s_barrier_signal -1
s_barrier_wait -1
v_mov_b32 v2, 0
s_wait_dscnt 0
s_barrier_signal -1
s_barrier_wait -1
s_barrier_signal -1
ds_load_b32 v3, v2
s_barrier_wait -1
s_endpgm
