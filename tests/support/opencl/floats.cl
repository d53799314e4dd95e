// Arithmetic, comparisons and conversions on pairs of type T. With UNIFORM, as in integers.cl.
#include "common.h"

#pragma OPENCL FP_CONTRACT OFF
#define EACH(name, ...) __builtin_elementwise_##name(__VA_ARGS__)
#define VIA(type, value) __builtin_convertvector(__builtin_convertvector(value, type##_pair), pair)
#define PAIR_OF(type) typedef type type##_pair __attribute__((ext_vector_type(2)));

typedef T pair __attribute__((ext_vector_type(2)));
PAIR_OF(half) PAIR_OF(float) PAIR_OF(double) PAIR_OF(short) PAIR_OF(uint) PAIR_OF(long)

KERNEL floats(global const pair *restrict x, global const pair *restrict y,
              global pair *restrict out) {
    int at = UNIFORM ? GROUP_X : THREAD;
    pair a = x[at], b = y[at], size = EACH(abs, a), one = 1;
    pair results[] = {
        a + b, a - b.yx, -a * b, EACH(fma, a, (pair)4, b), a.xx + b.yy,
        EACH(min, a, b), EACH(max, a, b), EACH(max, EACH(max, a, b), a.yx),
        EACH(min, EACH(max, a, (pair)0), one), EACH(min, EACH(max, b, -one), (pair)2),
        EACH(floor, a), EACH(ceil, a), EACH(trunc, a), EACH(roundeven, a), EACH(copysign, a, b),
        a < b ? a : one, a >= b ? b : one, !(a > b) ? size : b, EACH(floor, a) == 0 ? b : a,
        VIA(half, a), VIA(float, a), VIA(double, a), VIA(short, a), VIA(uint, size), VIA(long, a),
    };
    int count = sizeof results / sizeof *results;
    if (!UNIFORM || THREAD == 0)
        for (int n = 0; n < count; n++) out[at * count + n] = results[n];
}
