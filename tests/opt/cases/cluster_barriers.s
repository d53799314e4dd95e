# RUN: opt --arch gfx1250 %s --passes barriers
# A cluster's barrier does not stand in for the workgroup's, nor the other way round.
# CHECK: s_barrier_signal -3
# CHECK-NEXT: s_barrier_wait -3
# CHECK-NEXT: s_barrier_signal -1
# CHECK-NEXT: s_barrier_wait -1
# CHECK-NEXT: s_barrier_signal -3
# CHECK-NEXT: s_barrier_wait -3
s_barrier_signal -3
s_barrier_wait -3
s_barrier_signal -1
s_barrier_wait -1
s_barrier_signal -3
s_barrier_wait -3
s_endpgm
