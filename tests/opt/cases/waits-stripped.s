# RUN: opt --arch gfx1250 %s --passes waits
# With no record to go by, a barrier waits for all of LDS and for no global load.
tensor_load_to_lds s[0:3], s[4:11]
global_load_b32 v9, v0, s[12:13]
s_barrier_signal -1
s_barrier_wait -1
ds_load_b32 v1, v0
s_barrier_signal -1
s_barrier_wait -1
s_endpgm
# CHECK: the barriers at lines 5, 8 {{.*}}Waits are missing
# CHECK: global_load_b32
# CHECK-NEXT: s_wait_tensorcnt 0
# CHECK-NEXT: s_barrier_signal -1
# CHECK: ds_load_b32
# CHECK-NEXT: s_wait_dscnt 0
