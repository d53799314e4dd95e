// Accesses of 1, 2 and 12 bytes, by pointer and by descriptor, and atomics that count and sum.
#include "common.h"

typedef uint uint3 __attribute__((ext_vector_type(3)));
typedef struct { uint x, y, z; } triple;

#define GPU(name, ...) __builtin_amdgcn_##name(__VA_ARGS__)
#define ADD(place, value, scope) \
    __scoped_atomic_fetch_add(place, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_##scope)
// The last word of a descriptor, as Triton and Composable Kernel set it.
#ifdef __GFX9__
#define BUFFER(pointer, size) GPU(make_buffer_rsrc, (void *)pointer, 0, size, 0x27000)
#elif defined(__gfx1250__)
#define BUFFER(pointer, size) GPU(make_buffer_rsrc, (void *)pointer, 0, size, 0)
#else
#define BUFFER(pointer, size) GPU(make_buffer_rsrc, (void *)pointer, 0, size, 0x31027000)
#endif

KERNEL accesses(global const triple *x, global triple *restrict words, global uchar *restrict bytes,
                global uint *counts, global float *sum, global double *wide_sum, ulong number) {
    local uint tickets, owners[THREADS];
    __amdgpu_buffer_rsrc_t source = BUFFER(x, 12 * (THREADS - 1));
    triple one = x[THREAD];
    uint3 other = GPU(raw_buffer_load_b96, source, 12 * THREAD, 0, 0);
    uint narrow = ((global const uchar *)x)[THREAD] * ((global const ushort *)x)[THREAD];
    narrow += GPU(raw_buffer_load_b8, source, THREAD + 1, 0, 0);
    __builtin_amdgcn_s_setprio(1);
    words[THREAD] = (triple){one.x + other.z, one.y + other.x, one.z + other.y + narrow};
    GPU(raw_buffer_store_b96, other, BUFFER(words, 24 * THREADS), 12 * (THREADS + THREAD), 0, 0);
    bytes[THREAD] = one.x >> 16;
    bytes[THREADS + THREAD] = one.y + (uint)(number >> (number & 63));
    GPU(raw_buffer_store_b8, one.z, BUFFER(bytes, 3 * THREADS), 2 * THREADS + THREAD, 0, 0);

    if (THREAD == 0) tickets = 0;
    sync();
    owners[ADD(&tickets, 1, WRKGRP)] = THREAD;
    sync();
    ADD(&counts[2 + owners[THREAD]], 1, DEVICE);
    GPU(atomic_inc32, counts, 9, __ATOMIC_RELAXED, "agent");
    __scoped_atomic_fetch_max(&counts[1], one.x, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    __attribute__((atomic(no_fine_grained_memory, no_remote_memory, ignore_denormal_mode))) {
        ADD(&sum[THREAD & 1], (float)(one.x & 255), DEVICE);
        ADD(&wide_sum[THREAD & 1], (double)one.x, DEVICE);
    }
}
