// Causal attention with a running softmax: a thread to a query, keys and values through LDS.
#include "common.h"

#define KEYS (THREADS / WIDTH)

KERNEL attention(global const half *q, global const half *k, global const half *v,
                 global half *out, int length) {
    local half keys[KEYS][WIDTH], values[KEYS][WIDTH];
    int row = GROUP_X * THREADS + THREAD;
    float query[WIDTH], total[WIDTH] = {0}, peak = -__builtin_inff(), weight = 0;
    for (int at = 0; at < WIDTH; at++) query[at] = row < length ? q[row * WIDTH + at] : 0;
    for (int start = 0; start < length; start += KEYS) {
        if (start + THREAD / WIDTH < length) {
            keys[THREAD / WIDTH][THREAD % WIDTH] = k[start * WIDTH + THREAD];
            values[THREAD / WIDTH][THREAD % WIDTH] = v[start * WIDTH + THREAD];
        }
        sync();
        for (int key = 0; key < KEYS && start + key <= row && row < length; key++) {
            float score = 0;
            for (int at = 0; at < WIDTH; at++) score += query[at] * keys[key][at];
            score /= __builtin_sqrtf(WIDTH);
            float new_peak = __builtin_fmaxf(peak, score);
            float share = exponential(score - new_peak), decay = exponential(peak - new_peak);
            for (int at = 0; at < WIDTH; at++) total[at] = total[at] * decay + share * values[key][at];
            weight = weight * decay + share;
            peak = new_peak;
        }
        sync();
    }
    if (row < length)
        for (int at = 0; at < WIDTH; at++) out[row * WIDTH + at] = total[at] / weight;
}
