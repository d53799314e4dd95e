// The sum of a vector. The last workgroup to finish adds up the partial sums of all.
#include "common.h"

static float sum_of_group(float value, local float *sums) {
    sums[THREAD] = value;
    sync();
    for (int reach = THREADS / 2; reach; reach /= 2) {
        if (THREAD < reach) sums[THREAD] += sums[THREAD + reach];
        sync();
    }
    return sums[0];
}

KERNEL reduction(global const float *x, global float *partial, global int *finished,
                 global float *total, int length) {
    local float first[THREADS], second[THREADS];
    local int arrival;
    int groups = __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x();
    float mine = 0;
    for (int at = GROUP_X * THREADS + THREAD; at < length; at += groups * THREADS) mine += x[at];
    float sum = sum_of_group(mine, first);
    if (THREAD == 0) {
        partial[GROUP_X] = sum;
        arrival = __scoped_atomic_fetch_add(finished, 1, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE);
    }
    sync();
    if (arrival != groups - 1) return;
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
    sum = sum_of_group(THREAD < groups ? partial[THREAD] : 0, second);
    if (THREAD == 0) *total = sum;
}
