// The softmax of each row, by 32 lanes that exchange their values.
#include "common.h"

KERNEL softmax(global const float *x, global float *y, int rows, int width) {
    int row = (GROUP_X * THREADS + THREAD) / 32;
    if (row >= rows) return;
    x += row * width;
    y += row * width;
    float peak = -__builtin_inff(), weight = 0;
    for (int at = THREAD % 32; at < width; at += 32) peak = __builtin_fmaxf(peak, x[at]);
    for (int mask = 16; mask; mask /= 2) peak = __builtin_fmaxf(peak, partner(peak, mask));
    for (int at = THREAD % 32; at < width; at += 32) weight += exponential(x[at] - peak);
    for (int mask = 16; mask; mask /= 2) weight += partner(weight, mask);
    for (int at = THREAD % 32; at < width; at += 32) y[at] = exponential(x[at] - peak) / weight;
}
