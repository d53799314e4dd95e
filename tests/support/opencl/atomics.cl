// Each kind of atomic, in LDS and then in global memory, on 8 bins.
#include "common.h"

#define UPDATE(name, place, value, scope) \
    __scoped_atomic_fetch_##name(place, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_##scope)
#define EVERY_KIND(bins, bin, value, scope)        \
    UPDATE(add, &bins[0][bin], value(0), scope);   \
    UPDATE(min, &bins[1][bin], value(1), scope);   \
    UPDATE(max, &bins[2][bin], value(2), scope);   \
    UPDATE(or, &bins[3][bin], value(3), scope);    \
    UPDATE(xor, &bins[4][bin], value(4), scope);
#define MINE(kind) mine
#define OURS(kind) ours[kind][THREAD]

KERNEL atomics(global const T *x, global T (*all)[8], global float *sums) {
    local T ours[5][8];
    if (THREAD < 40) ours[THREAD / 8][THREAD % 8] = 0;
    sync();
    T mine = x[GROUP_X * THREADS + THREAD];
    EVERY_KIND(ours, mine & 7, MINE, WRKGRP)
    sync();
    if (THREAD < 8) {
        EVERY_KIND(all, THREAD, OURS, DEVICE)
        UPDATE(add, &sums[THREAD], (float)(GROUP_X + THREAD), DEVICE);
    }
}
