// What GEMM kernels do with narrow numbers: conversions, dot products and mixed precision.
#include "common.h"

typedef ushort ushort2 __attribute__((ext_vector_type(2)));
typedef short short2 __attribute__((ext_vector_type(2)));
typedef half half2 __attribute__((ext_vector_type(2)));
typedef float float2 __attribute__((ext_vector_type(2)));

#define AS(type, value) __builtin_astype(value, type)
#define BITS(value) AS(uint, value)
#define GPU(name, ...) __builtin_amdgcn_##name(__VA_ARGS__)
#define SMALL(kind)                                                                     \
    BITS(GPU(cvt_f32_##kind, codes, 1)), BITS(GPU(cvt_pk_f32_##kind, codes, true)[1]),   \
    GPU(cvt_pk_##kind##_f32, f, g, a, true)
#define SCALED(kind, part)                                                              \
    BITS(GPU(cvt_scalef32_pk_f16_##kind, codes, 4.0f, part)),                           \
    BITS(GPU(cvt_scalef32_pk_bf16_##kind, codes, 4.0f, part)),                          \
    BITS(GPU(cvt_scalef32_pk_f32_##kind, codes, 4.0f, part)[1])

uint write_lane(uint value, uint lane, uint others) __asm("llvm.amdgcn.writelane.i32");

#ifdef __GFX11__
__attribute__((target("no-real-true16")))  // as older compilers do, which pack halves
#endif
KERNEL narrow(global const uint *words, global const float2 *floats, global const half2 *halves,
              global const short2 *bfloats, global uint *restrict out, float same) {
    uint a = words[THREAD], b = words[THREADS + THREAD], codes = a & 0xb7b7b7b7 | 0x01010101;
    float f = floats[THREAD].x, g = floats[THREAD].y;
    half2 p = halves[THREAD], q = halves[THREADS + THREAD];
    short2 r = bfloats[THREAD], s = bfloats[THREADS + THREAD];
    uint results[] = {
        BITS((float)(a >> 8 & 255)), BITS((float)(a >> 16 & 255)), BITS((float)(a >> 24)),
        BITS(AS(ushort2, a) >> (AS(ushort2, b) & (ushort)15)), BITS(f - same), f <= g ? a : b,
        (int)a >= (int)b ? BITS(f) : 1, ((ulong)a << 32 | b) >> (b & 63),
        (ulong)(a & 0xffffff) * (b & 0xffffff) >> 32, BITS(GPU(cvt_pkrtz, f, g)),
        BITS(((half2)((half)__builtin_fmaf(p.x, same, q.y), (half)__builtin_fmaf(p.y, same, q.x)))),
        BITS(((half2)(p.x, (half)__builtin_fmaf(q.x, same, q.y)))),
        AS(ushort, (half)__builtin_fmaf(q.y, same, p.x)), AS(ushort, (half)(g - same)),
        BITS(((half2)((half)(f * g), (half)(f + g)))),
#ifndef __gfx1250__
        BITS(GPU(fdot2, p, q, same, false)), BITS(GPU(fdot2, p / (half)128, q, 0.5f, true)),
#endif
        BITS(__builtin_fminf(__builtin_fminf(f, g), same)), write_lane(BITS(same), 5, a),
#if WAVE == 64 && !defined(__GFX9__)
        GPU(permlane64, a),
#endif
#ifdef __GFX9__
        GPU(sdot4, a, b, a, true),
#else
        GPU(sudot4, true, a, true, b, a, true),
#endif
#if BF16_DOT
        BITS(GPU(fdot2_f32_bf16, r, s, p.x, false)), BITS(GPU(fdot2_f32_bf16, r, s, 0.5f, true)),
#endif
#if FP8
        SMALL(fp8), SMALL(bf8),
#endif
#ifdef __gfx950__
        SCALED(fp4, 1), SCALED(fp8, false), SCALED(bf8, false),
        GPU(cvt_scalef32_pk_fp4_f32, a, f, g, 0.5f, 2),
#endif
    };
    int count = sizeof results / sizeof *results;
    for (int n = 0; n < count; n++) out[THREAD * count + n] = results[n];
}
