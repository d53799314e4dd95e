// Calls, an array in scratch memory, and flat pointers to scratch, LDS and global memory.
#include "common.h"

__attribute__((noinline)) static void insertion_sort(int *values, int count) {
    for (int next = 1; next < count; next++) {
        int value = values[next], at = next;
        for (; at > 0 && values[at - 1] > value; at--) values[at] = values[at - 1];
        values[at] = value;
    }
}

// Each thread sorts its own row, in one of the three kinds of memory.
KERNEL calls(global int *x, int count) {
    local int shared[THREADS][8];
    int own[8];
    global int *row = x + THREAD * count;
    int *place = THREAD % 3 == 0 ? (int *)own : THREAD % 3 == 1 ? (int *)shared[THREAD] : (int *)row;
    for (int at = 0; at < count; at++) place[at] = row[at];
    insertion_sort(place, count);
    for (int at = 0; at < count; at++) row[at] = place[at];
}
