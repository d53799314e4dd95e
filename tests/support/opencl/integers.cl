// Integer arithmetic on type T. With UNIFORM, a workgroup has one value and the scalar unit works.
#include "common.h"

#define BITS (8 * (int)sizeof(T))

KERNEL integers(global const T *restrict x, global const T *restrict y, global T *restrict out) {
    int at = UNIFORM ? GROUP_X : THREAD;
    T a = x[at], b = y[at];
    U bits = a;
    T results[] = {
        bits + (U)b, bits - (U)b, (ulong)bits * (U)b, a / b, a % b,
        a < b ? a : b, a > b ? a : b, a & ~b, a | ~b, ~(a ^ b),
        bits << (b & (BITS - 1)), a >> (b & (BITS - 1)), a >> 2 & 15,
        __builtin_popcountg(bits), __builtin_clzg(bits, BITS), __builtin_ctzg(bits, BITS),
        (a <= b) + 2 * (a == (b | 1)) + 4 * (b >= 9), (float)(a >> (BITS - 7)) * 0.75f,
    };
    int count = sizeof results / sizeof *results;
    if (!UNIFORM || THREAD == 0)
        for (int n = 0; n < count; n++) out[at * count + n] = results[n];
}
